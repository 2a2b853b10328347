//! How a sink says what became of a flush, and what follows from it.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;

use super::queue::{Phase, State};
use super::{Queue, REJECTED_TABLE, Rejected, rejected_batch};
use crate::ack::Share;
use crate::sync::{self, MutexGuard};
use crate::{Ack, Error, Result};

/// A flush that the sink has been given. It leaves the queue's list once its acks have run.
pub(super) struct Given {
    pub cut: u64,
    /// The rows that are in doubt: all until the sink confirms, then those that wait for
    /// `error_output`, then none.
    pub rows: u64,
    pub shares: VecDeque<Share>,
    pub confirmed: bool,
}

/// The receipt for one flush. The sink may keep it, and settle it later on any thread.
///
/// Nothing is confirmed by default: dropping a ticket ends the egress, unless the write that it
/// came with returns a transient error.
#[must_use = "a ticket that is dropped ends the egress"]
pub struct Ticket {
    queue: Option<Arc<Queue>>,
    number: u64,
    discarded: u64,
    rejected: Vec<Rejected>,
}

impl Ticket {
    pub(super) fn new(queue: Arc<Queue>, number: u64) -> Self {
        Self { queue: Some(queue), number, discarded: 0, rejected: Vec::new() }
    }

    /// Marks one row, whose bytes are `raw`, as one that the sink will never take. When the ticket
    /// is confirmed the row goes to `error_output`; without one, the egress ends.
    pub fn reject(&mut self, reason: impl Into<String>, raw: impl Into<Vec<u8>>) {
        let source = self.queue.as_ref().map_or(String::new(), |queue| queue.name.clone());
        self.rejected.push(Rejected { error: reason.into(), source, line: None, raw: raw.into() });
    }

    /// Whether rejected rows have somewhere to go. If not, confirming them ends the egress.
    #[doc(hidden)]
    pub fn has_error_output(&self) -> bool {
        self.queue.as_ref().is_some_and(|queue| queue.errors.is_some())
    }

    /// Marks `rows` rows as left out on purpose. They count as dropped.
    pub fn discard(&mut self, rows: usize) {
        self.discarded = self.discarded.saturating_add(rows as u64);
    }

    /// Some of the rows have moved on, and the sink is at work on the rest. The stall limit starts
    /// anew, as with [`SinkContext::note_progress`](crate::SinkContext::note_progress).
    pub fn note_progress(&self) {
        self.queue.iter().for_each(|queue| queue.note_progress());
    }

    /// Every row that was not rejected or discarded is safe.
    pub fn confirm(mut self) {
        if let Some(queue) = self.queue.take().filter(|queue| !queue.context.is_forked()) {
            queue.confirm(self.number, self.discarded, &self.rejected);
        }
    }

    /// The rows will never be confirmed. This ends the egress.
    pub fn fail(mut self, error: Error) {
        if let Some(queue) = self.queue.take().filter(|queue| !queue.context.is_forked()) {
            queue.fail(queue.lock(), &error);
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        // The worker judges this once the sink's call has returned, which may explain it.
        if let Some(queue) = self.queue.take().filter(|queue| !queue.context.is_forked()) {
            let mut state = queue.lock();
            if state.given.contains_key(&self.number) {
                state.dropped_ticket =
                    Some(state.dropped_ticket.map_or(self.number, |other| other.min(self.number)));
                queue.work.notify_all();
            }
        }
    }
}

impl std::fmt::Debug for Ticket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Ticket").field(&self.number).finish()
    }
}

impl Queue {
    fn confirm(self: &Arc<Self>, number: u64, discarded: u64, rejected: &[Rejected]) {
        let mut state = self.lock();
        // A ticket is not listed if the egress has ended, or if its write is being tried again.
        let Some(given) = state.given.get_mut(&number) else { return };
        let Some(delivered) = given.rows.checked_sub(discarded.saturating_add(rejected.len() as u64)) else {
            return self
                .fail(state, &Error::fatal("the sink rejected or discarded more rows than the flush had"));
        };
        (given.rows, given.confirmed) = (rejected.len() as u64, true);
        let cut = given.cut;
        state.counts.delivered += delivered;
        state.counts.dropped += discarded;
        state.last_progress = sync::now();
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
            (Some(_), Some((errors, slot))) => {
                self.work.notify_all();
                drop(state);
                let queue = self.clone();
                errors.take_rejected(
                    *slot,
                    rejected,
                    Ack::on_settled(move |outcome| queue.dead_lettered(number, outcome)),
                );
                // A sync that is asked for after this look is passed on by the worker.
                if cut < self.lock().sync_asked {
                    errors.request_sync();
                }
            }
        }
    }

    /// Takes another egress's rejected rows. That one's worker waits while they find no room.
    fn take_rejected(&self, slot: u64, rejected: &[Rejected], ack: Ack) {
        let share = Share::new(ack);
        let refused = rejected_batch(rejected).map_or_else(Some, |batch| {
            let mut state = self.lock();
            if state.phase != Phase::Open {
                return Some(self.why_ended(&state));
            }
            self.append(&mut state, slot, (&REJECTED_TABLE.into(), &batch, None), &share)
        });
        match refused {
            Some(error) => share.abort(&error),
            None => _ = share.commit(),
        }
    }

    fn dead_lettered(&self, number: u64, outcome: Result<()>) {
        let mut state = self.lock();
        let Some(given) = state.given.get_mut(&number) else { return };
        if let Err(error) = outcome {
            return self.fail(state, &error.at("error_output did not take its rejected rows"));
        }
        state.counts.dead_lettered += take(&mut given.rows);
        state.last_progress = sync::now();
        self.settle(state, number);
    }

    /// Commits the acks of a flush none of whose rows is in doubt.
    fn settle<'a>(&'a self, mut state: MutexGuard<'a, State>, number: u64) {
        let shares = state.given.get_mut(&number).map(|given| take(&mut given.shares)).unwrap_or_default();
        if !shares.is_empty() {
            state.settling += 1;
            drop(state);
            for error in shares.into_iter().filter_map(|share| share.commit().err()) {
                self.context.log.warn(format_args!(
                    "egress {:?} delivered a batch whose ack then failed to commit: {error}",
                    self.name
                ));
            }
            state = self.lock();
            state.settling -= 1;
        }
        state.given.remove(&number);
        self.progress.notify_all();
        self.work.notify_all();
    }
}
