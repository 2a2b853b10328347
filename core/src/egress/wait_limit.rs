//! How long a call may wait, and what ends its wait early.

use std::time::Duration;

use crate::sync::{AtomicBool, NEVER, Ordering};
use crate::{Error, ErrorKind, Result};

/// How long one call may wait, over all the lanes that it needs.
pub(crate) struct WaitLimit<'a> {
    /// False for `try_publish`.
    pub waits: bool,
    pub timeout: Option<Duration>,
    pub interrupted: &'a AtomicBool,
    /// Set at the first wait, since most calls never need the clock.
    pub deadline: Option<Duration>,
}

impl WaitLimit<'_> {
    /// Returns the time until which the caller may sleep. Fails if the call was interrupted or has timed out.
    pub(crate) fn until(&mut self, now: Duration, waiting_for: std::fmt::Arguments) -> Result<Duration> {
        // The interrupter takes each lock that a waiter holds here, which orders the flag.
        if self.interrupted.swap(false, Ordering::Relaxed) {
            return Err(Error::new(
                ErrorKind::Interrupted,
                format!("interrupted while waiting for {waiting_for}"),
            ));
        }
        let deadline = *self
            .deadline
            .get_or_insert_with(|| self.timeout.map_or(NEVER, |timeout| now.saturating_add(timeout)));
        if now >= deadline {
            return Err(Error::new(
                ErrorKind::TimedOut,
                format!("timed out while waiting for {waiting_for}"),
            ));
        }
        Ok(deadline)
    }
}
