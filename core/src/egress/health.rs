//! Whether an egress's sink works, and what its last error was.
//!
//! ```text
//!  healthy ── note_failure ──► failing ── recover ──► healthy
//!     └────── go_down ─────────────┴──► down ── come_up ──► failing
//! ```
//!
//! Only the sink of a best-effort egress goes down. The same error ends a required egress.

use std::time::Duration;

use crate::Error;

/// A sink that keeps failing gets at most one warning in this interval.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Health {
    /// The time of the first error since the last successful call.
    failing_since: Option<Duration>,
    last_error: Option<Error>,
    /// When the sink failed for good, unless it has been opened again since.
    down_at: Option<Duration>,
    /// How often the sink has failed for good since it last confirmed a flush.
    failures: u32,
    warned_at: Option<Duration>,
}

impl Health {
    /// The error because of which the worker is waiting to try again.
    pub(super) fn failure(&self) -> Option<&Error> {
        self.failing_since.and(self.last_error.as_ref())
    }

    pub(super) fn failing_since(&self) -> Option<Duration> {
        self.failing_since
    }

    pub(super) fn last_error(&self) -> Option<&Error> {
        self.last_error.as_ref()
    }

    pub(super) fn down_at(&self) -> Option<Duration> {
        self.down_at
    }

    pub(super) fn failures(&self) -> u32 {
        self.failures
    }

    /// Records an error that does not hold the sink up.
    pub(super) fn note_error(&mut self, error: Error) {
        self.last_error = Some(error);
    }

    /// Records a transient error. Returns whether the sink was healthy until now.
    pub(super) fn note_failure(&mut self, error: Error, now: Duration) -> bool {
        self.last_error = Some(error);
        let was_healthy = self.failing_since.is_none();
        self.failing_since.get_or_insert(now);
        was_healthy
    }

    /// Notes that a call has succeeded. Returns whether that ends a run of failures.
    pub(super) fn recover(&mut self) -> bool {
        self.down_at.is_none() && self.failing_since.take().is_some()
    }

    pub(super) fn go_down(&mut self, error: Error, now: Duration) {
        self.note_failure(error, now);
        self.down_at = Some(now);
        self.failures = self.failures.saturating_add(1);
    }

    pub(super) fn come_up(&mut self) {
        self.down_at = None;
    }

    pub(super) fn note_confirmation(&mut self) {
        self.failures = 0;
    }

    /// Returns whether a warning is due, in which case the caller must log it.
    pub(super) fn take_warning(&mut self, now: Duration) -> bool {
        let is_due = self.warned_at.is_none_or(|last| now >= last + WARNING_INTERVAL);
        if is_due {
            self.warned_at = Some(now);
        }
        is_due
    }
}
