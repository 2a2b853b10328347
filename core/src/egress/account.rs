//! An egress's counts of the records that it accepted, and of those whose outcome is known.

use crate::{EgressReport, Error};

/// The counts that only grow. Records that are still on their way are counted where they are held, so the sum
/// in a report checks these counts against those.
pub(super) struct RecordCounts(EgressReport);

impl RecordCounts {
    pub(super) fn new(egress: &str, best_effort: bool) -> Self {
        Self(EgressReport { name: egress.into(), best_effort, ..EgressReport::default() })
    }

    /// Counts records that have entered an open buffer.
    pub(super) fn accept(&mut self, rows: u64) {
        self.0.accepted += rows;
    }

    /// Counts accepted records that were left out on purpose.
    pub(super) fn drop_rows(&mut self, rows: u64) {
        self.0.dropped += rows;
    }

    /// Counts records that the sink's table already had.
    pub(super) fn skip(&mut self, rows: u64) {
        self.0.skipped += rows;
    }

    pub(super) fn deliver(&mut self, rows: u64) {
        self.0.delivered += rows;
    }

    pub(super) fn dead_letter(&mut self, rows: u64) {
        self.0.dead_lettered += rows;
    }

    /// Counts records that the sink was given and will never confirm.
    pub(super) fn leave_in_doubt(&mut self, rows: u64) {
        self.0.in_doubt += rows;
    }

    /// Counts records that will never be given to the sink. A best-effort egress counts them as dropped.
    pub(super) fn lose(&mut self, rows: u64) {
        if self.0.best_effort {
            self.0.dropped += rows;
        } else {
            self.0.lost += rows;
        }
    }

    pub(super) fn count_written(&mut self, bytes: u64, files: u64) {
        self.0.bytes = self.0.bytes.saturating_add(bytes);
        self.0.files = self.0.files.saturating_add(files);
    }

    pub(super) fn count_retry(&mut self) {
        self.0.retries += 1;
    }

    pub(super) fn count_flush(&mut self) {
        self.0.batches += 1;
    }

    /// Returns true the first time, and the caller must then log the warning.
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
