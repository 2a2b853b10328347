//! The ways in which an egress ends: drained, failed, or given up.

use std::time::Duration;

use super::Queue;
use super::queue::{Phase, State};
use crate::ack::Share;
use crate::sync::{self, MutexGuard};
use crate::{Error, ErrorKind, FlushReason};

/// How long a worker that was given up gets to drop its sink, and with it any unfinished file.
pub(crate) const GRACE: Duration = Duration::from_millis(250);

impl Queue {
    /// Ends the egress because of its sink.
    pub(super) fn fail(&self, state: MutexGuard<'_, State>, cause: &Error) {
        let kind = if cause.kind() == ErrorKind::Panic { ErrorKind::Panic } else { ErrorKind::Sink };
        self.end(state, &cause.reworded(kind, format!("egress {:?} failed: {cause}", self.name)));
    }

    /// Ends the egress at once, unless it has ended.
    pub(crate) fn give_up(&self, error: &Error) {
        self.end(self.lock(), error);
    }

    /// Counts all that the egress holds as in doubt or lost, and aborts its acks.
    fn end(&self, mut guard: MutexGuard<'_, State>, error: &Error) {
        let (state, error) = (&mut *guard, &error.clone().with_egress(&self.name));
        if state.phase == Phase::Ended {
            return;
        }
        (state.phase, state.ended_at) = (Phase::Ended, Some(sync::now()));
        self.context.gate.shut(self.bit);
        let unconfirmed = state.given.values().find(|given| given.rows > 0);
        state.failed_from = Some(unconfirmed.map_or(state.written, |given| given.cut));

        let mut shares: Vec<Share> = Vec::new();
        // What has no rows in doubt is having its acks committed, and leaves the list then.
        state.given.retain(|_, given| {
            state.counts.in_doubt += given.rows;
            shares.extend(given.shares.drain(..));
            given.rows == 0
        });
        let cuts = state.cut_count() + 1;
        let mut held: Vec<_> = state.cuts.drain(..).map(|cut| cut.records).collect();
        for slot in state.slots(|_| true) {
            let buffer = state.buffer(slot);
            if buffer.open.rows > 0 {
                buffer.cuts = cuts;
                held.push(buffer.take());
            }
        }
        for records in &mut held {
            state.counts.lost += records.rows as u64;
            shares.extend(records.shares.drain(..).chain(records.receipts.drain(..)));
        }
        state.admitted = (0, 0);
        let (in_doubt, lost) = (state.counts.in_doubt, state.counts.lost);
        let harmless = error.kind() == ErrorKind::Cancelled && in_doubt + lost == 0;
        state.counts.error = (!harmless).then(|| error.clone());
        state.settling += 1;
        self.work.notify_all();
        drop(guard);

        // Dropping a delivery may run the host's release callback, so that too is done unlocked.
        drop(held);
        shares.into_iter().for_each(|share| share.abort(error));
        if !harmless {
            let whose = if error.kind() == ErrorKind::Cancelled {
                format!("egress {:?}: ", self.name)
            } else {
                String::new()
            };
            let fate = if self.context.layouts.logged && self.bit >> self.context.layouts.filters.len() == 0 {
                "what it has not confirmed stays in the log".into()
            } else {
                format!("{lost} records were never written and {in_doubt} are in doubt")
            };
            self.context.log.warn(format_args!("{whose}{error}; {fate}"));
        }
        self.lock().settling -= 1;
        self.progress.notify_all();
    }

    /// Cuts every open buffer, and lets the worker finish. No publisher may be writing.
    pub(crate) fn begin_drain(&self) {
        let mut state = self.lock();
        if state.phase == Phase::Open {
            state.stir(sync::now());
            self.cut_together(&mut state, FlushReason::Close);
            for slot in state.slots(|buffer| !buffer.wall_ticks) {
                self.cut(&mut state, slot, FlushReason::Close);
            }
            self.ask_sync(&mut state);
            state.phase = Phase::Draining;
        }
        self.progress.notify_all();
    }

    /// Waits for the worker while the sink makes progress, in a close that began at `start` and
    /// must end by `deadline`. After this the egress has ended. Says whether its worker is gone.
    pub(crate) fn finish(&self, start: Duration, deadline: Duration) -> bool {
        let mut state = self.lock();
        let mut last_call = None;
        while !(state.worker_gone && state.settling == 0) {
            let now = sync::now();
            let stall = start.max(state.last_progress).saturating_add(self.batching.drain_stall);
            if self.context.is_cancelled() || now >= stall.min(deadline) {
                last_call = last_call.or(Some(state.ended_at.unwrap_or(now) + GRACE));
            }
            if last_call.is_some() && state.phase != Phase::Ended {
                let error = if self.context.is_cancelled() {
                    crate::context::Context::cancelled()
                } else if now >= stall {
                    self.stalled(&state, "was given up at close, having made no progress")
                } else {
                    self.held_up(&state, ErrorKind::TimedOut, "was given up at the deadline of close")
                };
                self.end(state, &error);
                state = self.lock();
                continue;
            }
            // A sink that has used up its time is not waited for again. One that has only just
            // begun another try may be back in a moment, and clean up.
            let has_a_moment = now < state.call_began + GRACE && now + GRACE <= deadline;
            let stuck = state.in_call && !has_a_moment && state.settling == 0 && !self.context.is_cancelled();
            if last_call.is_some_and(|until| stuck || now >= until) {
                return false;
            }
            state = self.progress.wait(&self.state, state, last_call.unwrap_or(stall.min(deadline)));
        }
        true
    }
}
