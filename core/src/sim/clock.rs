//! Simulation time: ticks, going live, the lag monitor and the pace.

use std::time::Duration;

use super::{Simulation, SimulationSettings};
use crate::egress::{Patience, Streak};
use crate::publisher::Door;
use crate::sync::{self, Ordering};
use crate::{Error, Publisher, Result, Time};

const LAG_PATH: &str = "system.simulation.lag_seconds";
/// A simulation time that is never reached.
const NEVER: u64 = u64::MAX;

fn nanos(interval: Option<Duration>) -> u64 {
    interval
        .and_then(|interval| interval.as_nanos().try_into().ok())
        .filter(|&nanos| nanos > 0)
        .unwrap_or(NEVER)
}

/// One egress's ticks.
struct Timer {
    interval: u64,
    next: u64,
    streak: Streak,
}

/// Times are whole nanoseconds since the simulation's start.
pub(super) struct Clock {
    now: u64,
    pub seconds: f64,
    pub live: bool,
    /// Before this, moving the clock has nothing else to do.
    quiet_until: u64,
    start: i64,
    /// The last time that has a timestamp.
    last: u64,
    go_live: u64,
    timers: Vec<Timer>,
    next_lag: u64,
    lag_interval: u64,
    factor: f64,
    pace: bool,
    /// A wall time, and the simulation time that was due at it.
    anchor: (Duration, u64),
}

impl Clock {
    pub(super) fn new(settings: &SimulationSettings, publisher: &Publisher) -> Self {
        let start = settings.logical_start_time;
        let go_live = |at: Time| {
            (at.nanos_beside(start.offset) - i128::from(start.nanos)).clamp(0, NEVER.into()) as u64
        };
        let timer = |interval| Timer {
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
            anchor: (sync::wall(), 0),
        }
    }

    #[inline(always)]
    pub(super) fn timestamp(&self) -> i64 {
        self.start + self.now as i64
    }

    #[inline(always)]
    fn set(&mut self, now: u64, door: &Door) {
        (self.now, self.seconds) = (now, now as i64 as f64 / 1e9);
        if let Some(shared) = &door.context.simulated {
            shared.0.store(now, Ordering::Relaxed);
        }
    }

    /// The wall time at which `time` is due.
    fn due(&self, time: u64) -> Duration {
        let after = Duration::try_from_secs_f64((time - self.anchor.1) as f64 / 1e9 * self.factor);
        self.anchor.0.saturating_add(after.unwrap_or(Duration::MAX))
    }

    fn lag_seconds(&self) -> f64 {
        if self.factor > 0.0 {
            return sync::wall().saturating_sub(self.due(self.now)).as_secs_f64();
        }
        Time::now().nanos.saturating_sub(self.timestamp()).max(0) as f64 / 1e9
    }

    fn go_live(&mut self) {
        if self.factor == 0.0 {
            self.timers.iter_mut().for_each(|timer| timer.next = self.now.saturating_add(timer.interval));
        }
        (self.live, self.go_live, self.factor, self.anchor) = (true, NEVER, 1.0, (sync::wall(), self.now));
    }

    /// The first of `ticks`, going live and the lag record.
    fn first_of<'a>(&self, ticks: impl Iterator<Item = &'a Timer>) -> u64 {
        ticks.map(|timer| timer.next).fold(self.go_live.min(self.next_lag), u64::min)
    }

    fn sleeps(&self) -> bool {
        self.pace && self.factor > 0.0
    }
}

/// Seconds as the nearest nanosecond, or `NEVER` if they are out of range.
#[inline(always)]
fn to_nanos(seconds: f64) -> u64 {
    // Every event waits for this, so the usual case has no cast: a sum with 2^52 is a whole number,
    // which stands in its low bits. As bits, negative numbers and NaN are above a million.
    const WHOLE: f64 = (1u64 << 52) as f64;
    if seconds.to_bits() < 1e6f64.to_bits() {
        return (seconds * 1e9 + WHOLE).to_bits() - WHOLE.to_bits();
    }
    if !(0.0..1e10).contains(&seconds) {
        return NEVER;
    }
    // Out here a float soon tells neighbouring nanoseconds apart no longer. If whole microseconds
    // give this very float, they are what was meant.
    let micros = (seconds * 1e6 + 0.5) as i64;
    if micros as f64 / 1e6 == seconds {
        return micros as u64 * 1000;
    }
    let whole = seconds as i64;
    whole as u64 * 1_000_000_000 + ((seconds - whole as f64) * 1e9 + 0.5) as i64 as u64
}

fn sleep_until(due: Duration, door: &Door, patience: &mut Patience) -> Result<()> {
    let (lock, woken) = &door.context.pause;
    let mut guard = lock.lock();
    loop {
        door.check_open()?;
        let left = due.saturating_sub(sync::wall());
        if left.is_zero() {
            return Ok(());
        }
        sync::may_wait("advance_to")?;
        let now = sync::now();
        let until = patience.until(now, format_args!("the simulation's next time to be due"))?;
        guard = woken.wait(lock, guard, until.min(now.saturating_add(left)));
    }
}

impl Simulation {
    /// Simulation time, in seconds.
    pub fn now(&self) -> f64 {
        self.clock.seconds
    }

    /// Moves the clock forward to `seconds`, rounded to a nanosecond. On the way it fires each tick,
    /// publishes each lag record, and sleeps to keep the pace.
    ///
    /// After an error the clock stands where it had come to, and the call can be made again.
    #[inline]
    pub fn advance_to(&mut self, seconds: f64) -> Result<()> {
        let target = to_nanos(seconds);
        if (self.clock.now..self.clock.quiet_until).contains(&target) {
            self.clock.set(target, &self.publisher.door);
            return Ok(());
        }
        self.advance(seconds, target)
    }

    #[inline(never)]
    fn advance(&mut self, seconds: f64, target: u64) -> Result<()> {
        if !seconds.is_finite() {
            return Err(Error::invalid(format!(
                "cannot advance to {seconds}: simulation time must be finite"
            )));
        }
        if seconds < 0.0 || target < self.clock.now {
            return Err(Error::invalid(format!(
                "cannot advance to {seconds} s: time would go backwards from {} s",
                self.now()
            )));
        }
        if target > self.clock.last {
            return Err(Error::limit(format!(
                "cannot advance to {seconds} s: the timestamp would be past the year 2262"
            )));
        }
        self.clock.quiet_until = 0;
        let mut deadline = None;
        loop {
            let (clock, publisher, door) = (&mut self.clock, &self.publisher, &self.publisher.door);
            door.check_open()?;
            // An empty lane's ticks send nothing, so a long jump does not stop for each.
            let ticks = clock.timers.iter().enumerate().filter(|(egress, _)| !publisher.is_empty(*egress));
            let next = clock.first_of(ticks.map(|(_, timer)| timer)).min(target);
            if clock.sleeps() {
                let mut patience = Patience { deadline, ..door.patience(true) };
                sleep_until(clock.due(next), door, &mut patience)?;
                deadline = patience.deadline;
            }
            clock.set(next, door);
            self.fire()?;
            if next == target {
                break;
            }
        }
        if !self.clock.sleeps() {
            self.clock.quiet_until = self.clock.first_of(self.clock.timers.iter()).min(self.clock.last);
        }
        Ok(())
    }

    /// Does what is due by now: ticks, then going live, then the lag record.
    fn fire(&mut self) -> Result<()> {
        let clock = &mut self.clock;
        for (egress, timer) in
            clock.timers.iter_mut().enumerate().filter(|(_, timer)| timer.next <= clock.now)
        {
            if self.publisher.is_empty(egress) {
                timer.streak.reset();
            } else {
                self.publisher.tick(egress, &mut timer.streak)?;
            }
            timer.next =
                (clock.now - (clock.now - timer.next) % timer.interval).saturating_add(timer.interval);
        }
        if clock.go_live == clock.now {
            clock.go_live();
        }
        if clock.next_lag == clock.now {
            let lag = clock.lag_seconds();
            self.publish_telemetry(LAG_PATH, lag)?;
            self.clock.next_lag = self.clock.next_lag.saturating_add(self.clock.lag_interval);
        }
        Ok(())
    }
}
