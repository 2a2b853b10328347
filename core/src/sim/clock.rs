//! Simulation time, and when each tick, going live and the next lag record are due.

use std::time::Duration;

use super::SimulationOptions;
use crate::egress::Streak;
use crate::publisher::PublisherShared;
use crate::sync::{self, Ordering};
use crate::{Publisher, Time};

/// A simulation time that is never reached.
pub(super) const NEVER: u64 = u64::MAX;

fn nanos(interval: Option<Duration>) -> u64 {
    interval
        .and_then(|interval| interval.as_nanos().try_into().ok())
        .filter(|&nanos| nanos > 0)
        .unwrap_or(NEVER)
}

/// The schedule of one egress's ticks.
pub(super) struct TickSchedule {
    pub interval: u64,
    pub next: u64,
    pub streak: Streak,
}

/// A simulation's clock. Its times are whole nanoseconds since the simulation's start.
pub(super) struct SimulationClock {
    pub now: u64,
    pub seconds: f64,
    pub live: bool,
    /// Until this time nothing is due, so advancing only has to set the time.
    pub quiet_until: u64,
    start: i64,
    /// The last time whose timestamp fits an `i64`.
    pub last: u64,
    pub go_live: u64,
    pub timers: Vec<TickSchedule>,
    pub next_lag: u64,
    pub lag_interval: u64,
    factor: f64,
    pace: bool,
    /// The pace is measured from this point.
    anchor: PaceAnchor,
}

/// A wall time, and the simulation time that was due at that wall time.
struct PaceAnchor {
    wall: Duration,
    simulated: u64,
}

impl SimulationClock {
    pub(super) fn new(settings: &SimulationOptions, publisher: &Publisher) -> Self {
        let start = settings.logical_start_time;
        let go_live = |at: Time| {
            (at.nanos_beside(start.offset) - i128::from(start.nanos)).clamp(0, NEVER.into()) as u64
        };
        let timer = |interval| TickSchedule {
            interval,
            next: if settings.factor > 0.0 { interval } else { NEVER },
            streak: Streak::default(),
        };
        let lag_interval = nanos(settings.lag_monitor_interval);
        Self {
            now: 0,
            seconds: 0.0,
            live: false,
            quiet_until: 0,
            start: start.nanos,
            last: i64::MAX.saturating_sub(start.nanos) as u64,
            go_live: settings.go_live_at.map_or(NEVER, go_live),
            timers: publisher
                .lanes
                .iter()
                .map(|lane| timer(nanos(lane.queue().batching.flush_interval)))
                .collect(),
            next_lag: if lag_interval == NEVER { NEVER } else { 0 },
            lag_interval,
            factor: settings.factor,
            pace: settings.pace,
            anchor: PaceAnchor { wall: sync::wall(), simulated: 0 },
        }
    }

    #[inline(always)]
    pub(super) fn timestamp(&self) -> i64 {
        self.start + self.now as i64
    }

    #[inline(always)]
    pub(super) fn set(&mut self, now: u64, shared: &PublisherShared) {
        (self.now, self.seconds) = (now, now as i64 as f64 / 1e9);
        if let Some(shared) = &shared.context.simulated {
            shared.0.store(now, Ordering::Relaxed);
        }
    }

    /// The wall time at which `time` is due.
    pub(super) fn due(&self, time: u64) -> Duration {
        let after = Duration::try_from_secs_f64((time - self.anchor.simulated) as f64 / 1e9 * self.factor);
        self.anchor.wall.saturating_add(after.unwrap_or(Duration::MAX))
    }

    pub(super) fn lag_seconds(&self) -> f64 {
        if self.factor > 0.0 {
            return sync::wall().saturating_sub(self.due(self.now)).as_secs_f64();
        }
        Time::now().nanos.saturating_sub(self.timestamp()).max(0) as f64 / 1e9
    }

    pub(super) fn go_live(&mut self) {
        if self.factor == 0.0 {
            self.timers.iter_mut().for_each(|timer| timer.next = self.now.saturating_add(timer.interval));
        }
        self.live = true;
        self.go_live = NEVER;
        self.factor = 1.0;
        self.anchor = PaceAnchor { wall: sync::wall(), simulated: self.now };
    }

    /// The earliest of the next `ticks`, the time to go live and the next lag record.
    pub(super) fn first_of<'a>(&self, ticks: impl Iterator<Item = &'a TickSchedule>) -> u64 {
        ticks.map(|timer| timer.next).fold(self.go_live.min(self.next_lag), u64::min)
    }

    pub(super) fn sleeps(&self) -> bool {
        self.pace && self.factor > 0.0
    }
}
