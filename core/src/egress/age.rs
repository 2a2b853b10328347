//! When records were published, for their age in the stats and for `max_age`.

use std::time::Duration;

/// A time on the engine's clock, in nanoseconds. It is negative for a record that a log has kept
/// from before the start of the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PublishTime(i64);

fn nanos(time: Duration) -> i64 {
    time.as_nanos().try_into().unwrap_or(i64::MAX)
}

impl PublishTime {
    pub(super) fn at(time: Duration) -> Self {
        Self(nanos(time))
    }

    /// The time that lies `age` before `now`.
    pub(super) fn before(now: Duration, age: Duration) -> Self {
        Self(nanos(now) - nanos(age))
    }

    pub(super) fn age(self, now: Duration) -> Duration {
        Duration::from_nanos(nanos(now).saturating_sub(self.0).try_into().unwrap_or(0))
    }
}

/// The earlier of two times, of which either may be missing.
pub(super) fn earliest(first: Option<PublishTime>, second: Option<PublishTime>) -> Option<PublishTime> {
    first.into_iter().chain(second).min()
}
