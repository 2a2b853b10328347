//! How long a track's records have waited. A frame holds no time, since a publisher reads no clock.
//! So the keeper notes about once a second how far the track has been written.

use std::collections::VecDeque;
use std::time::Duration;

use millpond_core::Stopwatch;

/// Marks are at least this far apart.
const SPACING: Duration = Duration::from_millis(250);
/// At this many marks every second one goes, so a long outage makes old ages coarser and takes no more memory.
const MAX_MARKS: usize = 4096;

/// Positions of one track in rising order, each with the time since it was reached.
#[derive(Default)]
pub(super) struct Ages(VecDeque<(u64, Stopwatch)>);

impl Ages {
    /// Notes that the track is written up to `end`, and that it has nothing left before `start`.
    pub(super) fn mark(&mut self, start: u64, end: u64) {
        self.0.drain(..self.0.partition_point(|(position, _)| *position <= start));
        if end > start && self.0.back().is_none_or(|(last, since)| *last < end && since.elapsed() >= SPACING)
        {
            self.0.push_back((end, Stopwatch::start()));
        }
        if self.0.len() > MAX_MARKS {
            self.0 = self.0.drain(..).step_by(2).collect();
        }
    }

    /// The least that the frame at `position` has waited, and the position up to which that holds.
    pub(super) fn at(&self, position: u64) -> (Duration, u64) {
        let next = self.0.get(self.0.partition_point(|(end, _)| *end <= position));
        next.map_or((Duration::ZERO, u64::MAX), |(end, since)| (since.elapsed(), *end))
    }
}
