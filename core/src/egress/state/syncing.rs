//! The transitions that ask the sink to confirm its flushes.

use super::QueueState;
use crate::FlushReason;
use crate::egress::buffer::LaneSlot;

impl QueueState {
    /// Asks the sink to confirm every cut so far, once it has written them.
    pub(super) fn ask_sync(&mut self) {
        self.sync_asked = self.cuts.made();
        self.sync_wanted |= !self.cuts.sync_after_last();
        self.wake_worker();
    }

    /// Starts a lane's barrier, and returns how many cuts must be confirmed for it.
    pub(in crate::egress) fn begin_barrier(&mut self, slot: LaneSlot, at: Option<f64>) -> u64 {
        self.cut(slot, FlushReason::Barrier, at);
        let cuts = self.buffer(slot).cuts();
        if cuts > self.sync_asked {
            self.ask_sync();
        }
        cuts
    }

    /// Cuts the open buffers, and asks the sink to confirm every cut so far.
    pub(in crate::egress) fn sync_all(&mut self) {
        self.cut_together(FlushReason::Barrier);
        self.ask_sync();
    }

    pub(in crate::egress) fn wants_sync(&self) -> bool {
        self.sync_wanted
    }

    /// Widens the sync that is due to every record published so far, so that the barriers of other threads
    /// need no sync of their own. Returns how many cuts must be written before the sync.
    pub(in crate::egress) fn share_sync(&mut self) -> u64 {
        // A sink that holds nothing needs no sync, and a failing sink gets no more rows before the sync.
        if !self.unconfirmed.waits_for_sink() || self.health.failure().is_some() {
            return self.cuts.written();
        }
        self.sync_all();
        self.cuts.made()
    }

    /// Returns whether the sink holds any flush, in which case the caller must call its `sync`.
    pub(in crate::egress) fn begin_sync(&mut self) -> bool {
        self.sync_wanted = false;
        if !self.unconfirmed.is_empty() {
            self.sync_asked = self.sync_asked.max(self.cuts.written());
        }
        !self.unconfirmed.is_empty()
    }

    pub(in crate::egress) fn retry_sync(&mut self) {
        self.sync_wanted = true;
    }
}
