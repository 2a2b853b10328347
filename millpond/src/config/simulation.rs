//! The `simulation` section.

use std::time::Duration;

use millpond_core::settings::{Notation, SecondsOrZero};
use millpond_core::{SimulationOptions, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::mistake::Mistake;

/// The clock of a simulation. Its times stay text, so that `now` is the moment when the pipeline opens.
#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SimulationConfig {
    /// Wall seconds per simulation second. At 0 the run never sleeps.
    factor: f64,
    /// Whether `advance_to` sleeps. With false, the host keeps the pace.
    pace: bool,
    /// The timestamp of simulation time 0: ISO 8601, now, or a distance from now such as -7d.
    logical_start_time: String,
    /// The timestamp at which the factor becomes 1, and history ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub go_live_at: Option<String>,
    /// Simulation seconds between lag records. With 0, off or null there are none.
    #[serde(with = "SecondsOrZero")]
    lag_monitor_interval: Option<Duration>,
}

impl Default for SimulationConfig {
    fn default() -> Self {
        let SimulationOptions { factor, pace, lag_monitor_interval, .. } = SimulationOptions::default();
        Self { factor, pace, logical_start_time: "now".into(), go_live_at: None, lag_monitor_interval }
    }
}

impl SimulationConfig {
    /// Both times count from the same `now`, so `-7d` to `now` is seven days to the nanosecond.
    pub(super) fn options(&self) -> Result<SimulationOptions, Mistake> {
        let now = Time::now();
        let parse = |key, text: &str| Time::parse(text, now).map_err(|error| Mistake::at(key, error));
        let mut options = SimulationOptions::default();
        options.factor = self.factor;
        options.pace = self.pace;
        options.logical_start_time = parse("logical_start_time", &self.logical_start_time)?;
        options.go_live_at = self.go_live_at.as_ref().map(|text| parse("go_live_at", text)).transpose()?;
        options.lag_monitor_interval = self.lag_monitor_interval;
        options.check()?;
        Ok(options)
    }
}
