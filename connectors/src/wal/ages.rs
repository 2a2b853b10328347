//! Estimates how long a track's records have waited. A frame holds no time, since a publisher reads no clock.
//! The maintenance thread therefore notes about once a second how far the track has been written.

use std::collections::VecDeque;
use std::time::Duration;

use millpond_core::Stopwatch;

/// Marks are at least this far apart.
const SPACING: Duration = Duration::from_millis(250);
/// Past this many marks, every second mark is dropped. A long outage then makes old ages coarser, and takes
/// no more memory.
const MAX_MARKS: usize = 4096;

/// A position in a track, and the time since the writer reached it.
struct AgeMark {
    position: u64,
    since: Stopwatch,
}

/// The marks of one track, in rising order.
#[derive(Default)]
pub(super) struct Ages(VecDeque<AgeMark>);

impl Ages {
    /// Notes that the track is written up to `end`, and that it has nothing left before `start`.
    pub(super) fn mark(&mut self, start: u64, end: u64) {
        self.0.drain(..self.0.partition_point(|mark| mark.position <= start));
        let is_due = self.0.back().is_none_or(|last| last.position < end && last.since.elapsed() >= SPACING);
        if end > start && is_due {
            self.0.push_back(AgeMark { position: end, since: Stopwatch::start() });
        }
        if self.0.len() > MAX_MARKS {
            self.0 = self.0.drain(..).step_by(2).collect();
        }
    }

    /// Returns the least time that the frame at `position` has waited, and the position up to which the
    /// same answer holds.
    pub(super) fn at(&self, position: u64) -> (Duration, u64) {
        let next = self.0.get(self.0.partition_point(|mark| mark.position <= position));
        next.map_or((Duration::ZERO, u64::MAX), |mark| (mark.since.elapsed(), mark.position))
    }
}
