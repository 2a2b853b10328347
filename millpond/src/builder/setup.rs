//! The low-level form of the settings: lists that are matched to the sinks by position.

use super::sections::Predicate;

/// The arguments of [`Builder::setup_egress`](crate::Builder::setup_egress). Times are in seconds.
///
/// A list is either empty, or has one entry per egress, in which `None` is the default.
///
/// ```
/// use millpond::{Builder, Egress, EgressSetup};
///
/// let mut setup = EgressSetup::default();
/// setup.batch_sizes = vec![Some(100), None];
/// setup.predicates = vec![Some("stream_type == 'event'".into()), None];
/// setup.lag_monitor_interval = None;
/// let config = Builder::new().setup_egress([Egress::stdout(), Egress::jsonl("audit.ndjson")], setup).build()?;
/// # Ok::<(), millpond::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EgressSetup {
    /// The default of `batch_sizes`.
    pub batch_size: usize,
    /// The default of `flush_intervals`.
    pub flush_interval: f64,
    /// How many batches each queue holds.
    pub max_queued_batches: usize,
    /// How long publish and close wait for a sink that makes no progress.
    pub drain_stall_seconds: f64,
    /// The simulation time between lag records. With `None` or 0 there are none.
    pub lag_monitor_interval: Option<f64>,
    /// Each egress's `batch_size`.
    pub batch_sizes: Vec<Option<usize>>,
    /// Each egress's `flush_interval`.
    pub flush_intervals: Vec<Option<f64>>,
    /// Each egress's `when`.
    pub predicates: Vec<Option<Predicate>>,
}

impl Default for EgressSetup {
    fn default() -> Self {
        let batching = millpond_core::BatchingOptions::default();
        let lag_monitor_interval = millpond_core::SimulationOptions::default().lag_monitor_interval;
        Self {
            batch_size: batching.batch_size,
            flush_interval: batching.flush_interval.unwrap_or_default().as_secs_f64(),
            max_queued_batches: batching.max_queued_batches,
            drain_stall_seconds: batching.drain_stall.as_secs_f64(),
            lag_monitor_interval: lag_monitor_interval.map(|interval| interval.as_secs_f64()),
            batch_sizes: Vec::new(),
            flush_intervals: Vec::new(),
            predicates: Vec::new(),
        }
    }
}

impl EgressSetup {
    /// Refuses a list that is not empty and does not have one entry for each of the `egresses`.
    pub(super) fn check_lengths(&self, egresses: usize) -> Result<(), String> {
        let lengths = [
            ("batch_sizes", self.batch_sizes.len()),
            ("flush_intervals", self.flush_intervals.len()),
            ("predicates", self.predicates.len()),
        ];
        match lengths.into_iter().find(|(_, length)| ![0, egresses].contains(length)) {
            Some((list, length)) => {
                Err(format!("{list} needs one entry per egress, which is {egresses}, and has {length}"))
            }
            None => Ok(()),
        }
    }
}
