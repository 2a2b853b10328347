//! The ticket through which a sink reports the outcome of a flush, and the handling of that outcome.

use std::sync::Arc;

use super::buffer::{DeliveryRows, LaneSlot};
use super::phase::Phase;
use super::queue::{ErrorLane, Locked, Queue};
use super::state::LeftOut;
use super::unconfirmed::Confirmation;
use super::{REJECTED_TABLE, Rejected, rejected_batch};
use crate::ack::Share;
use crate::{Ack, Error, Result};

/// The receipt for one flush. The sink may keep it, and settle it later on any thread.
///
/// Nothing is confirmed by default: dropping a ticket ends the egress, unless the write that it
/// came with returns a transient error.
#[must_use = "a ticket that is dropped ends the egress"]
pub struct Ticket {
    queue: Option<Arc<Queue>>,
    number: u64,
    is_retry: bool,
    left_out: LeftOut,
    rejected: Vec<Rejected>,
}

impl Ticket {
    pub(super) fn new(queue: Arc<Queue>, number: u64, is_retry: bool) -> Self {
        Self { queue: Some(queue), number, is_retry, left_out: LeftOut::default(), rejected: Vec::new() }
    }

    /// Whether this write repeats the previous write, which returned a transient error.
    #[doc(hidden)]
    pub fn is_retry(&self) -> bool {
        self.is_retry
    }

    /// Marks one row, whose bytes are `raw`, as a row that the sink will never take. When the ticket is
    /// confirmed, the row goes to `error_output`. Without an `error_output`, a required egress ends, and a
    /// best-effort egress drops the row.
    pub fn reject(&mut self, reason: impl Into<String>, raw: impl Into<Vec<u8>>) {
        let source = self.queue.as_ref().map_or(String::new(), |queue| queue.name.clone());
        self.rejected.push(Rejected { error: reason.into(), source, line: None, raw: raw.into() });
    }

    /// Whether the egress goes on past rejected rows. If not, confirming them ends it.
    #[doc(hidden)]
    pub fn has_error_output(&self) -> bool {
        self.queue.as_ref().is_some_and(|queue| queue.errors.is_some() || !queue.batching.required)
    }

    /// Marks `rows` rows as left out on purpose. They count as dropped.
    pub fn discard(&mut self, rows: usize) {
        self.left_out.discarded = self.left_out.discarded.saturating_add(rows as u64);
    }

    /// Marks `rows` rows as ones that the sink's table already has. They count as skipped.
    #[doc(hidden)]
    pub fn skip(&mut self, rows: usize) {
        self.left_out.skipped = self.left_out.skipped.saturating_add(rows as u64);
    }

    /// Reports that some of the rows are done and the sink is working on the rest. This restarts the stall
    /// limit, as [`SinkContext::note_progress`](crate::SinkContext::note_progress) does.
    pub fn note_progress(&self) {
        self.queue.iter().for_each(|queue| queue.note_progress());
    }

    /// Confirms that every row that was not rejected or discarded is safe.
    pub fn confirm(mut self) {
        if let Some(queue) = self.queue.take().filter(|queue| !queue.context.is_forked()) {
            queue.confirm(self.number, self.left_out, &self.rejected);
        }
    }

    /// Reports that the rows will never be confirmed. This ends the egress.
    pub fn fail(mut self, error: Error) {
        if let Some(queue) = self.queue.take().filter(|queue| !queue.context.is_forked()) {
            let state = queue.lock();
            // A void ticket may come from a sink that a best-effort egress has since replaced.
            if queue.batching.required || state.unconfirmed().has(self.number) {
                queue.fail(state, &error);
            }
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        // The worker handles the dropped ticket once the sink's call has returned, since the call's error may
        // explain it.
        if let Some(queue) = self.queue.take().filter(|queue| !queue.context.is_forked()) {
            queue.lock().drop_ticket(self.number);
        }
    }
}

impl std::fmt::Debug for Ticket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Ticket").field(&self.number).finish()
    }
}

impl Queue {
    fn confirm(self: &Arc<Self>, number: u64, mut left_out: LeftOut, rejected: &[Rejected]) {
        if let Some(first) = rejected.first()
            && self.errors.is_none()
            && !self.batching.required
        {
            let what = "the rows that its sink rejects, since there is no error_output";
            self.note_dropped(self.lock(), what, Error::fatal(&first.error));
            left_out.discarded = left_out.discarded.saturating_add(rejected.len() as u64);
            return self.confirm(number, left_out, &[]);
        }
        let mut state = self.lock();
        let cut = match state.confirm(number, left_out, rejected.len() as u64) {
            Confirmation::Taken { cut, .. } => cut,
            Confirmation::Void => return,
            Confirmation::TooManyRows => {
                let error = Error::fatal("the sink rejected or discarded more rows than the flush had");
                return self.fail(state, &error);
            }
        };
        match (rejected.first(), &self.errors) {
            (None, _) => self.settle(state, number),
            (Some(first), None) => {
                self.fail(
                    state,
                    &Error::fatal(format!(
                        "{}; with an error_output the egress would go on past such a row",
                        first.error
                    )),
                );
            }
            (Some(_), Some(ErrorLane { queue: errors, slot })) => {
                drop(state);
                let queue = self.clone();
                errors.take_rejected(
                    *slot,
                    rejected,
                    Ack::on_settled(move |outcome| queue.dead_lettered(number, outcome)),
                );
                // If a sync is requested after this check, the worker passes it on.
                if self.lock().is_sync_asked_for(cut) {
                    errors.request_sync();
                }
            }
        }
    }

    /// Takes another egress's rejected rows. That egress's worker waits while this queue has no room for
    /// them.
    fn take_rejected(&self, slot: LaneSlot, rejected: &[Rejected], ack: Ack) {
        let share = Share::new(ack);
        let refused = rejected_batch(rejected).map_or_else(Some, |batch| {
            let mut state = self.lock();
            if state.phase() != Phase::Open {
                return Some(state.why_ended());
            }
            state.append(
                slot,
                DeliveryRows { table: &REJECTED_TABLE.into(), batch: &batch, reason: None },
                &share,
                None,
            )
        });
        match refused {
            Some(error) => share.abort(&error),
            None => _ = share.commit(),
        }
    }

    fn dead_lettered(&self, number: u64, outcome: Result<()>) {
        let mut state = self.lock();
        if !state.unconfirmed().has(number) {
            return;
        }
        if let Err(error) = outcome {
            return self.fail(state, &error.at("error_output did not take its rejected rows"));
        }
        state.dead_letter(number);
        self.settle(state, number);
    }

    /// Commits the acks of a flush that has no row in doubt any more.
    pub(super) fn settle<'a>(&'a self, mut state: Locked<'a>, number: u64) {
        let shares = state.take_acks(number);
        if !shares.is_empty() {
            drop(state);
            for error in shares.into_iter().filter_map(|share| share.commit().err()) {
                self.context.log.warn(format_args!(
                    "egress {:?} delivered a batch whose ack then failed to commit: {error}",
                    self.name
                ));
            }
            state = self.lock();
        }
        state.finish_flush(number);
    }
}
