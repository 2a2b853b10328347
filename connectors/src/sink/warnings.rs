//! Warnings that a sink gives only once.

use std::fmt::Display;

use millpond_core::Logger;

pub(super) struct Warnings {
    log: Logger,
    given: Vec<&'static str>,
}

impl Warnings {
    pub(super) fn new(log: &Logger) -> Self {
        Self { log: log.clone(), given: Vec::new() }
    }

    /// Logs `message`, unless a warning about `subject` has already been given.
    pub(super) fn once(&mut self, subject: &'static str, message: impl Display) {
        if !self.given.contains(&subject) {
            self.given.push(subject);
            self.log.warn(message);
        }
    }
}
