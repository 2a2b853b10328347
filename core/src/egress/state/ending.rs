//! The transitions that end an egress.

use super::QueueState;
use crate::ack::Share;
use crate::egress::buffer::BufferedRecords;
use crate::egress::phase::Phase;
use crate::{Error, ErrorKind, FlushReason, sync};

/// The records and acks that an abandoned egress held. The caller drops the records, aborts the acks, and
/// then calls [`QueueState::end_hooks`].
pub(in crate::egress) struct Abandoned {
    pub records: Vec<BufferedRecords>,
    pub acks: Vec<Share>,
}

impl QueueState {
    /// Cuts every open buffer, and lets the worker finish. No publisher may be writing.
    pub(in crate::egress) fn begin_drain(&mut self) {
        if self.phase == Phase::Open {
            self.note_work(sync::now());
            self.cut_together(FlushReason::Close);
            for slot in self.buffers.slots(|buffer| !buffer.has_wall_ticks()) {
                self.cut(slot, FlushReason::Close, None);
            }
            self.ask_sync();
            self.phase.drain();
        }
        self.wake_waiters();
    }

    /// Notes that the sink has been closed.
    pub(in crate::egress) fn close(&mut self) {
        self.phase.close();
    }

    /// Counts all the records that the egress holds as in doubt or lost. A cancel that costs no record leaves
    /// no error in the report, and nor does a best-effort egress.
    pub(in crate::egress) fn abandon(&mut self, error: &Error) -> Abandoned {
        let (now, lateness) = (sync::now(), self.lateness());
        let first_cut = self.unconfirmed.first_cut_in_doubt().unwrap_or(self.cuts.written());
        self.phase.abandon(now, first_cut);
        let (in_doubt, mut acks) = self.unconfirmed.abandon();
        self.account.leave_in_doubt(in_doubt);

        let cuts = self.cuts.made() + 1;
        let mut records = self.cuts.abandon();
        records.extend(
            self.buffers.collect_all(&mut self.account).filter_map(|buffer| buffer.take(cuts, now, lateness)),
        );
        for records in &mut records {
            self.account.lose(records.rows as u64);
            acks.extend(records.shares.drain(..).chain(records.receipts.drain(..)));
        }
        let is_cancel = error.kind() == ErrorKind::Cancelled;
        if !self.batching.required {
            if !is_cancel {
                self.health.go_down(error.clone(), now);
            }
        } else if !is_cancel || self.figures().in_doubt + self.figures().lost > 0 {
            self.account.fail(error);
        }
        self.in_hooks += 1;
        self.wake_worker();
        Abandoned { records, acks }
    }
}
