//! An egress's counts of records: those that came in, and those whose fate is known.

use crate::{EgressReport, Error};

/// The figures that only grow. The records that are still on their way are counted where they lie,
/// so that a report's sum checks the one against the other.
pub(super) struct Account(EgressReport);

impl Account {
    pub(super) fn new(egress: &str, best_effort: bool) -> Self {
        Self(EgressReport { name: egress.into(), best_effort, ..EgressReport::default() })
    }

    /// Records have come into an open buffer.
    pub(super) fn accept(&mut self, rows: u64) {
        self.0.accepted += rows;
    }

    /// Accepted records were left out on purpose.
    pub(super) fn drop_rows(&mut self, rows: u64) {
        self.0.dropped += rows;
    }

    /// The sink's table already had these records.
    pub(super) fn skip(&mut self, rows: u64) {
        self.0.skipped += rows;
    }

    pub(super) fn deliver(&mut self, rows: u64) {
        self.0.delivered += rows;
    }

    pub(super) fn dead_letter(&mut self, rows: u64) {
        self.0.dead_lettered += rows;
    }

    /// Records that the sink was given will never be confirmed.
    pub(super) fn leave_in_doubt(&mut self, rows: u64) {
        self.0.in_doubt += rows;
    }

    /// Records will never be given to the sink. For a best-effort egress that is no loss.
    pub(super) fn lose(&mut self, rows: u64) {
        *if self.0.best_effort { &mut self.0.dropped } else { &mut self.0.lost } += rows;
    }

    pub(super) fn count_written(&mut self, bytes: u64, files: u64) {
        (self.0.bytes, self.0.files) =
            (self.0.bytes.saturating_add(bytes), self.0.files.saturating_add(files));
    }

    pub(super) fn count_retry(&mut self) {
        self.0.retries += 1;
    }

    pub(super) fn count_flush(&mut self) {
        self.0.batches += 1;
    }

    /// Says whether this is the first, which the caller then owes the log.
    pub(super) fn count_timer_warning(&mut self) -> bool {
        std::mem::replace(&mut self.0.timer_warnings, 1) == 0
    }

    pub(super) fn fail(&mut self, error: &Error) {
        self.0.error = Some(error.clone());
    }

    pub(super) fn figures(&self) -> &EgressReport {
        &self.0
    }
}
