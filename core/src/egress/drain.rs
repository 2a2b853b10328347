//! The ways in which an egress ends: drained, failed, or given up.

use std::time::Duration;

use super::queue::{Locked, Queue};
use super::state::Abandoned;
use crate::context::Context;
use crate::{EgressReport, Error, ErrorKind, sync};

/// How long close waits for a worker that was given up to drop its sink, and with it any unfinished file.
pub(crate) const GRACE: Duration = Duration::from_millis(250);

impl Queue {
    /// Handles a fatal error of the sink. It ends the egress, unless the egress is best-effort.
    pub(super) fn fail(&self, state: Locked<'_>, cause: &Error) {
        if self.batching.required { self.end(state, cause) } else { self.take_sink_down(state, cause) }
    }

    /// Ends the egress because of an error in its sink or its thread.
    pub(super) fn end(&self, state: Locked<'_>, cause: &Error) {
        let kind = if cause.kind() == ErrorKind::Panic { ErrorKind::Panic } else { ErrorKind::Sink };
        self.abandon(state, cause.reworded(kind, format!("egress {:?} failed: {cause}", self.name)));
    }

    /// Ends the egress at once, unless it has ended.
    pub(crate) fn give_up(&self, error: &Error) {
        self.abandon(self.lock(), error.clone());
    }

    /// Counts all the records that the egress holds as in doubt or lost, aborts their acks, and warns.
    fn abandon(&self, mut state: Locked<'_>, error: Error) {
        if state.phase().has_ended() {
            return;
        }
        let error = error.with_egress(&self.name);
        if self.batching.required {
            self.context.gate.shut(1 << self.index);
        }
        let Abandoned { records, acks } = state.abandon(&error);
        let figures = state.figures().clone();
        drop(state);

        // Dropping a delivery may run the host's release callback, so it happens without the lock too.
        drop(records);
        acks.into_iter().for_each(|share| share.abort(&error));
        if figures.best_effort && error.kind() != ErrorKind::Cancelled {
            self.context.log.warn(format_args!("{error}; it is not required, and has dropped what it held"));
        }
        self.warn_of_loss(&figures);
        self.lock().end_hooks();
    }

    fn warn_of_loss(&self, EgressReport { name, error, lost, in_doubt, .. }: &EgressReport) {
        let Some(error) = error else { return };
        let whose =
            if error.kind() == ErrorKind::Cancelled { format!("egress {name:?}: ") } else { String::new() };
        let fate = if self.context.layouts.logged && self.index < self.context.routed() {
            "what it has not confirmed stays in the log".into()
        } else {
            format!("{lost} records were never written and {in_doubt} are in doubt")
        };
        self.context.log.warn(format_args!("{whose}{error}; {fate}"));
    }

    /// Cuts every open buffer, and lets the worker finish. No publisher may be writing.
    pub(crate) fn begin_drain(&self) {
        self.lock().begin_drain();
    }

    /// Waits for the worker as long as the sink makes progress, in a close that began at `start` and must end
    /// by `deadline`. The egress has ended when this returns. Returns whether the worker has exited.
    pub(crate) fn finish(&self, start: Duration, deadline: Duration) -> bool {
        let mut state = self.lock();
        // Once the egress is to be given up: the time until which its worker may still exit.
        let mut grace_end = None;
        while !state.activity().is_gone() || state.is_running_hooks() {
            let (now, required) = (sync::now(), self.batching.required);
            let stall =
                if required { state.stalls_at(start) } else { self.best_effort_ends_at(&state, start) };
            if self.context.is_cancelled() || now >= stall.min(deadline) {
                grace_end = grace_end.or(Some(state.phase().abandoned_at().unwrap_or(now) + GRACE));
            }
            if grace_end.is_some() && !state.phase().has_ended() {
                let error = if self.context.is_cancelled() {
                    Context::cancelled()
                } else if !required {
                    self.held_up(&state, ErrorKind::TimedOut, "was given up at close")
                } else if now >= stall {
                    self.stalled(&state, "was given up at close, having made no progress")
                } else {
                    self.held_up(&state, ErrorKind::TimedOut, "was given up at the deadline of close")
                };
                self.abandon(state, error);
                state = self.lock();
                continue;
            }
            // A sink that has used up its time is not waited for again. A sink that has only just begun
            // another try may return in a moment and clean up.
            let has_no_grace_left = |began| now >= began + GRACE || now + GRACE > deadline;
            let stuck = state.activity().in_call_since().is_some_and(has_no_grace_left)
                && !state.is_running_hooks()
                && !self.context.is_cancelled();
            if grace_end.is_some_and(|until| stuck || now >= until) {
                return false;
            }
            state = state.wait_for_progress(grace_end.unwrap_or(stall.min(deadline)));
        }
        true
    }
}
