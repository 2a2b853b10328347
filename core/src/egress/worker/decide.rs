//! The worker's first step: choosing, under the lock, what to do next.

use std::time::Duration;

use super::{FIRST_BACKOFF, LONGEST_BACKOFF, Worker, WorkerCall, WorkerStep};
use crate::egress::phase::Phase;
use crate::egress::queue::ErrorLane;
use crate::egress::state::QueueState;
use crate::sync::{self, NEVER};
use crate::{Error, FlushReason};

/// With this many flushes unconfirmed the sink is told to confirm, and gets no more until it has.
const MAX_UNCONFIRMED_FLUSHES: usize = 1 << 16;
/// How often a worker checks whether `error_output` has room again.
const ERROR_OUTPUT_POLL: Duration = Duration::from_millis(5);

impl Worker {
    pub(super) fn decide(&mut self, state: &mut QueueState) -> WorkerStep {
        state.activity_mut().resume();
        if state.phase().has_ended() {
            return WorkerStep::Exit;
        }
        let now = sync::now();
        match self.choose(state, now) {
            WorkerStep::Sleep(until) => WorkerStep::Sleep(state.activity_mut().rest(now, until)),
            call => {
                state.activity_mut().begin_call(now);
                call
            }
        }
    }

    fn choose(&mut self, state: &mut QueueState, now: Duration) -> WorkerStep {
        if now >= self.next_tick {
            self.tick(state, now);
        }
        if state.unconfirmed().has_dropped_ticket() {
            // The sink gets one chance to report the cause. Whatever it returns, `conclude` ends the egress.
            return WorkerStep::Call(WorkerCall::Poll);
        }
        let down_at = state.health().down_at();
        if let Some(down_at) = down_at {
            let gives_up = self.has_failed_to_open && state.phase() == Phase::Draining;
            self.retry_at =
                if gives_up { NEVER } else { down_at + pause_before_open(state.health().failures()) };
        }
        if self.must_discard(state, now) {
            return self.discard(state);
        }
        if down_at.is_some() && state.phase() == Phase::Draining && state.cuts().is_empty() {
            // No rows are left, and there is no sink to close.
            state.close();
            return WorkerStep::Exit;
        }
        if now < self.retry_at {
            return WorkerStep::Sleep(self.retry_at.min(self.next_tick));
        }
        if down_at.is_some() {
            state.count_retry();
        }
        if down_at.is_some() || std::mem::take(&mut self.is_unopened) {
            return WorkerStep::Call(WorkerCall::Open);
        }
        if let Some(ticket) = self.retried.take() {
            return WorkerStep::Call(WorkerCall::Write { ticket, is_retry: true });
        }
        let holds_too_many = state.unconfirmed().len() >= MAX_UNCONFIRMED_FLUSHES;
        if state.wants_sync() && self.sync_after.is_none() {
            self.sync_after = Some(state.share_sync());
        }
        let asked = self.sync_after.is_some_and(|cuts| state.cuts().written() >= cuts);
        if asked || now >= self.sync_at || (holds_too_many && self.unsynced) {
            (self.sync_after, self.sync_at, self.unsynced) = (None, NEVER, false);
            if state.begin_sync() {
                return WorkerStep::Call(WorkerCall::Sync);
            }
        }
        if now >= self.poll_at {
            return WorkerStep::Call(WorkerCall::Poll);
        }
        if now >= self.review_at {
            return WorkerStep::Call(WorkerCall::ReviewNames);
        }
        let mut until = self.next_tick.min(self.poll_at).min(self.sync_at).min(self.review_at);
        if !state.cuts().is_empty() && !holds_too_many {
            if self.ready.is_empty() {
                return WorkerStep::Call(WorkerCall::Assemble(state.take_work()));
            }
            if self.error_output_has_room() {
                return self.give(state, now);
            }
            if state.health().failure().is_none() {
                let error = Error::transient("error_output has no room for its rejected rows");
                state.health_mut().note_failure(error, now);
            }
            until = until.min(now + ERROR_OUTPUT_POLL);
        }
        if state.phase() == Phase::Draining && state.cuts().is_empty() && state.unconfirmed().is_empty() {
            return WorkerStep::Call(WorkerCall::Close);
        }
        WorkerStep::Sleep(until)
    }

    /// Takes the open rows of every lane.
    fn tick(&mut self, state: &mut QueueState, now: Duration) {
        let interval = self.queue.batching.tick_interval();
        // Ticks stay on their schedule, and missed ticks count as one.
        let late = Duration::from_nanos(((now - self.next_tick).as_nanos() % interval.as_nanos()) as u64);
        self.next_tick = (now - late).saturating_add(interval);
        state.cut_together(FlushReason::Timer);
    }

    /// Whether the records at the front of the queue are to be dropped.
    fn must_discard(&self, state: &QueueState, now: Duration) -> bool {
        if self.queue.batching.required || state.cuts().is_empty() {
            return state.is_first_too_old(now);
        }
        // A flush that was waiting for a retry is dropped when the sink goes down. Other records are dropped
        // only between two tries, since the sink needs a record to show that it works again.
        let is_down = state.health().down_at().is_some();
        let is_unusable = self.unusable_cut == Some(state.cuts().written());
        let went_down_with_sink = is_down && self.retried.is_some();
        let is_between_tries = now < self.retry_at && (is_down || state.is_stalled(now));
        is_unusable || went_down_with_sink || is_between_tries || state.is_first_too_old(now)
    }

    /// Drops the first flush, or all of the first cut if that has not been assembled.
    fn discard(&mut self, state: &mut QueueState) -> WorkerStep {
        let (rows, deliveries) = match self.ready.front() {
            Some(first) => (first.rows(), first.shares),
            None => state.cuts().rest_of_first(),
        };
        let ticket = self.retried.take().unwrap_or_else(|| state.take_from_first_cut(rows, deliveries));
        state.discard(ticket);
        WorkerStep::Call(WorkerCall::Discard { ticket, work: state.take_work() })
    }

    /// Takes the lock of `error_output` while holding this egress's lock. No code takes them in the other
    /// order.
    fn error_output_has_room(&self) -> bool {
        self.queue.errors.as_ref().is_none_or(|ErrorLane { queue: errors, slot }| {
            let mut state = errors.lock();
            state.phase().has_ended() || errors.has_admitted(state.buffer(*slot).cuts())
        })
    }

    /// Gives the sink the first flush.
    fn give(&mut self, state: &mut QueueState, now: Duration) -> WorkerStep {
        if state.unconfirmed().is_empty() || !self.unsynced {
            let limit = if self.confirms_on_schedule { NEVER } else { self.queue.batching.max_unconfirmed };
            (self.sync_at, self.unsynced) = (now.saturating_add(limit), true);
        }
        let first = &self.ready[0];
        WorkerStep::Call(WorkerCall::Write {
            ticket: state.give(first.rows(), first.shares),
            is_retry: false,
        })
    }
}

/// How long a sink stays down after this many consecutive `failures`. After the first failure it is reopened
/// at once, so that a single error costs none of the records in the queue.
fn pause_before_open(failures: u32) -> Duration {
    match failures {
        0 | 1 => Duration::ZERO,
        _ => FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(failures)).min(LONGEST_BACKOFF),
    }
}
