//! What a best-effort egress does where a required one would end or make others wait.
//!
//! | when | a best-effort egress |
//! |---|---|
//! | its queue is full | drops new records in the lane |
//! | its sink fails for good | takes the sink down, and opens it again |
//! | its sink is down, or is past the stall limit | drops its cuts between the tries |
//! | its sink rejects rows, with no `error_output` | drops those rows |
//! | a cut cannot be assembled | drops that cut |
//! | the pipeline closes | gets [`CLOSE_LIMIT`] to finish |
//!
//! A best-effort egress never has a share in an ack or a receipt of a log, so nothing waits for its sink.

use std::time::Duration;

use super::queue::{Locked, Queue};
use crate::{Error, sync};

/// How long close waits for a best-effort egress, unless its stall limit is shorter. The limit is just above
/// the sinks' default `connect_timeout`, so that a short run can report why its sink cannot be opened.
const CLOSE_LIMIT: Duration = Duration::from_secs(6);

impl Queue {
    /// Counts the rows that the failed sink held as in doubt, and makes the worker open the sink again.
    pub(super) fn take_sink_down(&self, mut state: Locked<'_>, cause: &Error) {
        if state.phase().has_ended() || state.health().down_at().is_some() {
            return;
        }
        let now = sync::now();
        state.lose_sink(cause.clone().with_egress(&self.name), now);
        if state.health_mut().take_warning(now) {
            drop(state);
            self.context.log.warn(format_args!(
                "egress {:?} is down: {cause}; it is not required, so it drops its records and keeps trying",
                self.name
            ));
        }
    }

    /// Records the error because of which the egress drops `what`, and warns about it.
    pub(super) fn note_dropped(&self, mut state: Locked<'_>, what: &str, cause: Error) {
        if state.phase().has_ended() {
            return;
        }
        state.health_mut().note_error(cause.clone().with_egress(&self.name));
        if state.health_mut().take_warning(sync::now()) {
            drop(state);
            self.context
                .log
                .warn(format_args!("egress {:?} is not required, and drops {what}: {cause}", self.name));
        }
    }

    /// The time at which a close that began at `start` gives up on the egress. Any time for which the sink
    /// had already been stuck counts towards the limit.
    pub(super) fn best_effort_ends_at(&self, state: &Locked<'_>, start: Duration) -> Duration {
        state.stuck_since().map_or(start, |since| since.min(start))
            + CLOSE_LIMIT.min(self.batching.drain_stall)
    }
}
