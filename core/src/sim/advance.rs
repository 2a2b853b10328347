//! Moving a simulation's clock: ticks, going live, the lag monitor and the pace.

use std::time::Duration;

use super::clock::NEVER;
use super::simulation::Simulation;
use crate::context::Pause;
use crate::egress::WaitLimit;
use crate::publisher::PublisherShared;
use crate::{Error, Result, sync};

const LAG_PATH: &str = "system.simulation.lag_seconds";

/// Rounds seconds to the nearest nanosecond. Returns `NEVER` if they are out of range.
#[inline(always)]
fn to_nanos(seconds: f64) -> u64 {
    // Every event waits for this result, so the usual case avoids a cast. Adding 2^52 rounds a float to a
    // whole number, which is then in its low bits. Compared as bits, negative numbers and NaN are above a
    // million, so one comparison excludes them too.
    const WHOLE: f64 = (1u64 << 52) as f64;
    if seconds.to_bits() < 1e6f64.to_bits() {
        return (seconds * 1e9 + WHOLE).to_bits() - WHOLE.to_bits();
    }
    if !(0.0..1e10).contains(&seconds) {
        return NEVER;
    }
    // Above a million seconds, a float soon cannot tell neighbouring nanoseconds apart. If a whole number of
    // microseconds converts to exactly this float, the caller meant that number.
    let micros = (seconds * 1e6 + 0.5) as i64;
    if micros as f64 / 1e6 == seconds {
        return micros as u64 * 1000;
    }
    let whole = seconds as i64;
    whole as u64 * 1_000_000_000 + ((seconds - whole as f64) * 1e9 + 0.5) as i64 as u64
}

fn sleep_until(due: Duration, shared: &PublisherShared, wait_limit: &mut WaitLimit) -> Result<()> {
    let Pause { lock, woken } = &shared.context.pause;
    let mut guard = lock.lock();
    loop {
        shared.check_open()?;
        let left = due.saturating_sub(sync::wall());
        if left.is_zero() {
            return Ok(());
        }
        sync::may_wait("advance_to")?;
        let now = sync::now();
        let until = wait_limit.until(now, format_args!("the simulation's next time to be due"))?;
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
    /// After an error the clock stays at the time that it had reached, and the call can be made again.
    #[inline]
    pub fn advance_to(&mut self, seconds: f64) -> Result<()> {
        let target = to_nanos(seconds);
        if (self.clock.now..self.clock.quiet_until).contains(&target) {
            self.clock.set(target, &self.publisher.shared);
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
            let (clock, publisher, shared) = (&mut self.clock, &self.publisher, &self.publisher.shared);
            shared.check_open()?;
            // The ticks of an empty lane send nothing, so a long jump does not stop at them.
            let ticks = clock.timers.iter().enumerate().filter(|(egress, _)| !publisher.is_empty(*egress));
            let next = clock.first_of(ticks.map(|(_, timer)| timer)).min(target);
            if clock.sleeps() {
                let mut wait_limit = WaitLimit { deadline, ..shared.wait_limit(true) };
                sleep_until(clock.due(next), shared, &mut wait_limit)?;
                deadline = wait_limit.deadline;
            }
            clock.set(next, shared);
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

    /// Runs everything that is due at the current time: ticks, then going live, then the lag record.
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
            let last_tick = clock.now - (clock.now - timer.next) % timer.interval;
            timer.next = last_tick.saturating_add(timer.interval);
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
