//! An egress's report, which counts its records wherever they are.

use std::time::Duration;

use super::QueueState;
use crate::egress::age::earliest;
use crate::{EgressReport, EgressState};

impl QueueState {
    fn egress_state(&self, now: Duration) -> EgressState {
        if self.figures().error.is_some() || self.health.down_at().is_some() {
            EgressState::Failed
        } else if self.health.failure().is_some() && !self.phase.has_ended() || self.is_stalled(now) {
            EgressState::Retrying
        } else {
            EgressState::Healthy
        }
    }

    pub(in crate::egress) fn report(&mut self, now: Duration) -> EgressReport {
        let lateness = self.lateness();
        let buffers = self.buffers.collect_all(&mut self.account);
        let oldest_open = buffers.filter_map(|buffer| buffer.report_published(now, lateness)).min();
        let (mut report, depth) = (self.figures().clone(), self.cuts.depth());
        report.state = self.egress_state(now);
        report.last_error = self.health.last_error().cloned();
        report.queued_batches = depth.batches as u64;
        report.queued_bytes = depth.bytes as u64;
        let unwritten = self.buffers.rows() + self.cuts.rows();
        if self.phase.has_ended() {
            if report.best_effort {
                report.dropped += unwritten;
            } else {
                report.lost += unwritten;
            }
            return report;
        }
        report.pending += unwritten;
        // Rows that wait for the planned end of their file are on their way, and nobody can have read them.
        let waits_as_planned = self.confirms_on_schedule && report.state == EgressState::Healthy;
        if waits_as_planned {
            report.pending += self.unconfirmed.rows_in_doubt();
        } else {
            report.in_doubt += self.unconfirmed.rows_in_doubt();
        }
        let oldest = earliest(oldest_open, earliest(self.cuts.oldest(), self.unconfirmed.oldest()));
        report.oldest_unconfirmed = oldest.map_or(Duration::ZERO, |published| published.age(now));
        report
    }

    /// Asserts the report's sum, unless the queue is so deep that counting would slow a test down.
    pub(in crate::egress) fn assert_sum(&self) {
        if self.cuts.made() - self.cuts.written() + self.unconfirmed.len() as u64 <= 32 {
            let held = self.buffers.rows() + self.cuts.rows() + self.unconfirmed.rows_in_doubt();
            let figures = self.figures();
            assert_eq!(figures.accepted, figures.sum_of_fates() + held, "{figures}, and {held} held");
        }
    }
}
