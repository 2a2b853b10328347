//! Whether an egress's sink works, and what its last error was.
//!
//! ```text
//!  well ── set_back ──► has a setback ── recover ──► well
//!    └───── go_down ─────────┴──► down ── come_up ──► has a setback
//! ```
//!
//! Only the sink of a best-effort egress goes down. An error that would do that ends any other egress.

use std::time::Duration;

use crate::Error;

/// A sink that fails again and again gets a warning no more often than this.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Health {
    /// When the first error came after which no call has succeeded.
    setback_since: Option<Duration>,
    last_error: Option<Error>,
    /// When the sink failed for good, unless it has been opened again since.
    down_at: Option<Duration>,
    /// How often the sink has failed for good since it last confirmed a flush.
    failures: u32,
    warned_at: Option<Duration>,
}

impl Health {
    /// Why the worker is waiting to try again.
    pub(super) fn setback(&self) -> Option<&Error> {
        self.setback_since.and(self.last_error.as_ref())
    }

    pub(super) fn setback_since(&self) -> Option<Duration> {
        self.setback_since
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

    /// Keeps an error that does not hold the sink up.
    pub(super) fn note_error(&mut self, error: Error) {
        self.last_error = Some(error);
    }

    /// Says whether the sink was well until now.
    pub(super) fn set_back(&mut self, error: Error, now: Duration) -> bool {
        self.last_error = Some(error);
        let was_well = self.setback_since.is_none();
        self.setback_since.get_or_insert(now);
        was_well
    }

    /// A call has succeeded. Says whether that ends a setback.
    pub(super) fn recover(&mut self) -> bool {
        self.down_at.is_none() && self.setback_since.take().is_some()
    }

    pub(super) fn go_down(&mut self, error: Error, now: Duration) {
        self.set_back(error, now);
        (self.down_at, self.failures) = (Some(now), self.failures.saturating_add(1));
    }

    pub(super) fn come_up(&mut self) {
        self.down_at = None;
    }

    pub(super) fn note_confirmation(&mut self) {
        self.failures = 0;
    }

    /// Says whether a warning is due, which the caller then owes the log.
    pub(super) fn take_warning(&mut self, now: Duration) -> bool {
        let is_due = self.warned_at.is_none_or(|last| now >= last + WARNING_INTERVAL);
        if is_due {
            self.warned_at = Some(now);
        }
        is_due
    }
}
