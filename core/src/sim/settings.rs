//! A simulation's settings.

use std::time::Duration;

use crate::{Error, Result, Time};

/// How a simulation's time relates to the wall clock and the calendar.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SimulationOptions {
    /// Wall seconds for each simulation second. At 0 it runs as fast as it can, with no ticks.
    pub factor: f64,
    /// Whether `advance_to` sleeps to keep that pace. Without it the host does, and nothing else changes.
    pub pace: bool,
    /// The `timestamp` of simulation time 0.
    pub logical_start_time: Time,
    /// The `timestamp` from which the factor is 1, and records are `live`.
    pub go_live_at: Option<Time>,
    /// The simulation time between lag records. None or zero is off.
    pub lag_monitor_interval: Option<Duration>,
}

impl Default for SimulationOptions {
    /// Real time, from now.
    fn default() -> Self {
        Self {
            factor: 1.0,
            pace: true,
            logical_start_time: Time::now(),
            go_live_at: None,
            lag_monitor_interval: Some(Duration::from_secs(1)),
        }
    }
}

impl SimulationOptions {
    /// Fails, naming the setting, if one is out of range.
    pub fn check(&self) -> Result<()> {
        if !(self.factor.is_finite() && self.factor >= 0.0) {
            return Err(Error::config(format!(
                "factor must be zero or a positive number, not {}",
                self.factor
            )));
        }
        let offsets = [Some(self.logical_start_time), self.go_live_at].map(|time| time?.offset);
        if offsets.into_iter().flatten().any(|offset| offset % 60 != 0 || offset.unsigned_abs() >= 86_400) {
            return Err(Error::config("a time's offset must be whole minutes, and less than a day"));
        }
        Ok(())
    }
}
