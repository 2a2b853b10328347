//! The transitions that move records from the queue through the sink.

use std::time::Duration;

use super::QueueState;
use crate::ack::Share;
use crate::egress::cuts::CutRecords;
use crate::egress::unconfirmed::Confirmation;
use crate::{Error, sync};

/// The rows of a flush that its sink left out on purpose.
#[derive(Clone, Copy, Default)]
pub(in crate::egress) struct LeftOut {
    pub discarded: u64,
    /// Rows that the sink's table already had.
    pub skipped: u64,
}

impl QueueState {
    pub(in crate::egress) fn take_work(&mut self) -> CutRecords {
        self.cuts.take_work()
    }

    /// Moves a flush's rows and acks from the first cut to the unconfirmed flushes, and returns its ticket.
    pub(in crate::egress) fn give(&mut self, rows: usize, deliveries: usize) -> u64 {
        self.account.count_flush();
        self.take_from_first_cut(rows, deliveries)
    }

    /// Like [`Self::give`], for rows that the sink will not get. The caller must then call [`Self::discard`].
    pub(in crate::egress) fn take_from_first_cut(&mut self, rows: usize, deliveries: usize) -> u64 {
        let (cut, published) = (self.cuts.written(), self.cuts.first_published());
        self.unconfirmed.add(cut, rows as u64, self.cuts.give(rows, deliveries), published)
    }

    /// Counts a flush as dropped, which is not progress of the sink. The caller must then call
    /// [`Self::take_acks`].
    pub(in crate::egress) fn discard(&mut self, ticket: u64) {
        self.account.drop_rows(self.unconfirmed.take_rows(ticket));
    }

    /// Records how a newly opened sink confirms its flushes.
    pub(in crate::egress) fn set_confirms_on_schedule(&mut self, confirms_on_schedule: bool) {
        self.confirms_on_schedule = confirms_on_schedule;
    }

    /// Handles a fatal error of a best-effort egress's sink. The rows that it held stay in doubt, and have no
    /// acks.
    pub(in crate::egress) fn lose_sink(&mut self, error: Error, now: Duration) {
        let (in_doubt, _) = self.unconfirmed.abandon();
        self.account.leave_in_doubt(in_doubt);
        self.health.go_down(error, now);
        self.wake_worker();
    }

    pub(in crate::egress) fn count_retry(&mut self) {
        self.account.count_retry();
    }

    /// A final report does not change, so output that a sink writes after the end is not counted.
    pub(in crate::egress) fn count_written(&mut self, bytes: u64, files: u64) {
        if !self.phase.has_ended() {
            self.account.count_written(bytes, files);
        }
    }

    /// See [`Unconfirmed::reissue`](crate::egress::unconfirmed::Unconfirmed::reissue).
    pub(in crate::egress) fn reissue(&mut self, ticket: u64) -> Option<u64> {
        self.unconfirmed.reissue(ticket)
    }

    /// Removes the first cut, whose last flush has been written.
    pub(in crate::egress) fn finish_cut(&mut self) {
        self.sync_wanted |= self.cuts.finish_first();
        self.wake_waiters();
    }

    pub(in crate::egress) fn drop_ticket(&mut self, ticket: u64) {
        if self.unconfirmed.drop_ticket(ticket) {
            self.wake_worker();
        }
    }

    /// Counts a sink's confirmation. If the result is `Taken`, the caller must send the rejected rows to
    /// `error_output`, or call [`Self::take_acks`] if there are none.
    pub(in crate::egress) fn confirm(
        &mut self,
        ticket: u64,
        left_out: LeftOut,
        rejected: u64,
    ) -> Confirmation {
        let LeftOut { discarded, skipped } = left_out;
        let confirmation = self.unconfirmed.confirm(ticket, discarded.saturating_add(skipped), rejected);
        if let Confirmation::Taken { delivered, .. } = confirmation {
            self.account.deliver(delivered);
            self.account.drop_rows(discarded);
            self.account.skip(skipped);
            self.health.note_confirmation();
            self.activity.note_progress(sync::now());
            self.wake_worker();
        }
        confirmation
    }

    /// Counts a flush's rejected rows, which `error_output` has confirmed. The caller must then call
    /// [`Self::take_acks`].
    pub(in crate::egress) fn dead_letter(&mut self, ticket: u64) {
        self.account.dead_letter(self.unconfirmed.take_rows(ticket));
        self.activity.note_progress(sync::now());
    }

    /// Takes a flush's acks. The caller must commit them, and then call [`Self::finish_flush`].
    pub(in crate::egress) fn take_acks(&mut self, ticket: u64) -> Vec<Share> {
        self.in_hooks += 1;
        self.unconfirmed.take_acks(ticket)
    }

    pub(in crate::egress) fn finish_flush(&mut self, ticket: u64) {
        self.unconfirmed.remove(ticket);
        self.end_hooks();
        self.wake_worker();
    }

    pub(in crate::egress) fn end_hooks(&mut self) {
        self.in_hooks -= 1;
        self.wake_waiters();
    }
}
