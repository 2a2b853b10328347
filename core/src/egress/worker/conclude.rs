//! The worker's third step: handling the outcome of a call, under the lock again.

use std::time::Duration;

use super::{FIRST_BACKOFF, LONGEST_BACKOFF, Worker, WorkerCall};
use crate::egress::queue::{Locked, Queue};
use crate::egress::state::QueueState;
use crate::sync::{self, NEVER};
use crate::{Error, ErrorKind, Result};

impl Worker {
    /// Handles the outcome of a call, and returns holding the lock.
    pub(super) fn conclude<'a>(
        &mut self,
        queue: &'a Queue,
        call: &WorkerCall,
        mut outcome: Result<()>,
    ) -> Locked<'a> {
        let transient = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Transient)
            && !matches!(call, WorkerCall::Open);
        // Free the rows before taking the lock, since a host's release callback may run.
        if matches!(call, WorkerCall::Write { .. }) && !transient {
            self.ready.pop_front();
        }
        if matches!(call, WorkerCall::Sync)
            && outcome.is_ok()
            && let Some(errors) = &queue.errors
            && queue.lock().unconfirmed().waits_for_error_output()
        {
            errors.queue.request_sync();
        }
        let mut state = queue.lock();
        if let &WorkerCall::Write { ticket, .. } = call
            && transient
            && !state.phase().has_ended()
        {
            // The flush gets a new ticket, so that the ticket of the failed try cannot confirm it.
            self.retried = state.reissue(ticket);
            if self.retried.is_none() {
                // The sink confirmed the flush and then failed, so there is nothing to write again.
                drop(state);
                return self.conclude(queue, call, Ok(()));
            }
        } else if state.unconfirmed().has_dropped_ticket()
            && (transient || outcome.is_ok())
            && !matches!(call, WorkerCall::Assemble(_) | WorkerCall::Discard { .. })
        {
            let dropped = "the sink dropped a ticket without settling it";
            outcome = Err(match outcome {
                Ok(()) => Error::fatal(dropped),
                Err(error) => {
                    error.reworded(ErrorKind::Sink, format!("{dropped}, after this error: {error}"))
                }
            });
        }
        state.activity_mut().resume();
        if state.phase().has_ended() {
            return state;
        }
        // The cut of a write that ends the egress must not look written, even for a moment.
        let has_left_queue = outcome.is_ok() || !queue.batching.required;
        match call {
            WorkerCall::Open => {
                self.has_failed_to_open = outcome.is_err();
                state.health_mut().come_up();
            }
            WorkerCall::Write { .. } | WorkerCall::Discard { .. }
                if self.ready.is_empty() && has_left_queue =>
            {
                state.finish_cut()
            }
            _ => {}
        }
        match outcome {
            Ok(()) => {
                if !self.succeeded(&mut state, call) {
                    return state;
                }
                drop(state);
                queue.context.log.info(format_args!("egress {:?} works again", queue.name));
            }
            Err(error) if transient => {
                let now = sync::now();
                self.schedule_retry(now);
                if matches!(call, WorkerCall::Sync) {
                    state.retry_sync();
                }
                state.count_retry();
                if !state.health_mut().note_failure(error.clone(), now) {
                    return state;
                }
                drop(state);
                queue.context.log.info(format_args!("egress {:?} will try again: {error}", queue.name));
            }
            // The cut's records are at fault. A panic may have left a ring half read, so that ends the
            // egress.
            Err(error)
                if matches!(call, WorkerCall::Assemble(_))
                    && !queue.batching.required
                    && error.kind() != ErrorKind::Panic =>
            {
                self.unusable_cut = Some(state.cuts().written());
                queue.note_dropped(state, "a batch that it cannot prepare for its sink", error);
            }
            // These are not the sink's errors, so opening it again would not help.
            Err(error) if matches!(call, WorkerCall::Assemble(_) | WorkerCall::Discard { .. }) => {
                queue.end(state, &error)
            }
            Err(error) => queue.fail(state, &error),
        }
        queue.lock()
    }

    /// Doubles the pause before the next try, up to a limit, and picks a time in its second half.
    fn schedule_retry(&mut self, now: Duration) {
        let doubled = (2 * self.backoff).clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
        self.backoff = doubled.min(self.queue.batching.drain_stall / 4);
        self.retry_at = now + self.backoff.mul_f64(0.5 + self.jitter.f64() / 2.0);
    }

    /// Handles a successful call. Returns whether it has ended a run of failures.
    fn succeeded(&mut self, state: &mut QueueState, call: &WorkerCall) -> bool {
        match call {
            WorkerCall::Assemble(_) | WorkerCall::Discard { .. } | WorkerCall::ReviewNames => return false,
            WorkerCall::Poll => {}
            // A sink may have nothing to do for a sync, so only the poll that follows shows that it works.
            WorkerCall::Sync => {
                self.poll_at = Duration::ZERO;
                return false;
            }
            WorkerCall::Open => {
                state.set_confirms_on_schedule(self.confirms_on_schedule);
                (self.poll_at, self.sync_at) = (NEVER, NEVER);
                if self.opener.is_none() {
                    return false;
                }
            }
            WorkerCall::Close => state.close(),
            WorkerCall::Write { .. } => {
                state.activity_mut().note_progress(sync::now());
                self.poll_at = Duration::ZERO;
            }
        }
        self.backoff = Duration::ZERO;
        state.health_mut().recover()
    }
}
