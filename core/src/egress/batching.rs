//! An egress's limits.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ring::IDLE_BYTES;
use crate::settings::{Notation, Seconds, SecondsOrOff, Size};
use crate::{Error, Result};

/// The greatest `batch_bytes`. A batch is cut after the row that passes `batch_bytes`, and `max_row_bytes`
/// has the same bound, so a column's text stays under Arrow's 2 GiB.
pub(crate) const MAX_BATCH_BYTES: usize = 1 << 30;

/// What an egress does with a new record while its queue is full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnFull {
    /// The publisher waits.
    #[default]
    Wait,
    /// The record is accepted, left out for this egress alone, and counted as dropped.
    Drop,
}

/// When an egress cuts a batch, and how many batches it lets wait.
#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct BatchingOptions {
    /// The most rows in a flush. Each publisher counts its own.
    pub batch_size: usize,
    /// A batch is also cut when it has this many bytes.
    #[serde(with = "Size")]
    pub batch_bytes: usize,
    /// The time between the ticks that flush whatever is buffered, or off.
    #[serde(with = "SecondsOrOff")]
    pub flush_interval: Option<Duration>,
    /// The queue is full at this many batches that are cut and not yet written.
    pub max_queued_batches: usize,
    /// The queue is also full at this size. An empty queue lets in one batch of any size.
    #[serde(with = "Size")]
    pub max_queued_bytes: usize,
    /// How long the sink may make no progress before publish fails and close gives up.
    #[serde(with = "Seconds", rename = "drain_stall_seconds")]
    pub drain_stall: Duration,
    /// How long the sink may hold a written batch before it is told to confirm the batch.
    #[serde(with = "Seconds", rename = "max_unconfirmed_seconds")]
    pub max_unconfirmed: Duration,
    /// What becomes of a new record while the queue is full.
    pub on_full: OnFull,
    /// Makes each delivery one flush, whatever its size. The reader of configurations sets this, not the
    /// user.
    #[serde(skip_serializing)]
    #[schemars(skip)]
    pub pass_through: bool,
    /// If false, the egress is best-effort: it drops records where it would fail or hold up others.
    #[serde(skip)]
    pub required: bool,
    /// A batch whose oldest record has waited longer than this is dropped.
    #[serde(skip)]
    pub max_age: Option<Duration>,
}

impl Default for BatchingOptions {
    fn default() -> Self {
        Self {
            batch_size: 500,
            batch_bytes: 64 << 20,
            flush_interval: Some(Duration::from_secs(1)),
            max_queued_batches: 2000,
            max_queued_bytes: 256 << 20,
            drain_stall: Duration::from_secs(30),
            max_unconfirmed: Duration::from_secs(60),
            on_full: OnFull::Wait,
            pass_through: false,
            required: true,
            max_age: None,
        }
    }
}

impl BatchingOptions {
    /// Fails, naming the setting, if one is out of range.
    pub fn check(&self) -> Result<()> {
        let zero = [
            ("batch_size", self.batch_size == 0),
            ("batch_bytes", self.batch_bytes == 0),
            ("flush_interval", self.flush_interval == Some(Duration::ZERO)),
            ("max_queued_batches", self.max_queued_batches == 0),
            ("max_queued_bytes", self.max_queued_bytes == 0),
            ("drain_stall_seconds", self.drain_stall.is_zero()),
            ("max_unconfirmed_seconds", self.max_unconfirmed.is_zero()),
            ("max_age", self.max_age == Some(Duration::ZERO)),
        ];
        if let Some((name, _)) = zero.iter().find(|(_, zero)| *zero) {
            return Err(Error::config(format!("{name} must be above zero")));
        }
        if self.batch_bytes > MAX_BATCH_BYTES {
            return Err(Error::config(format!("batch_bytes must be at most {MAX_BATCH_BYTES} (1 GiB)")));
        }
        Ok(())
    }

    /// The time between the worker's ticks. With `max_age`, ticks come often enough that no record spends
    /// more than a quarter of that age in an open buffer.
    pub(super) fn tick_interval(&self) -> Duration {
        let for_max_age = self.max_age.map(|age| (age / 4).max(Duration::from_millis(1)));
        self.flush_interval.into_iter().chain(for_max_age).min().unwrap_or(Duration::MAX)
    }

    pub(super) fn drops_when_full(&self) -> bool {
        self.on_full == OnFull::Drop || !self.required
    }

    /// The most bytes of records that the egress holds for this many publishers. That is the queue and the
    /// columns of the batch being written, and for each publisher an open buffer, a batch that waits for
    /// room, and spare segments. A single row or delivery that is larger than `batch_bytes` counts with its
    /// own size. The sink's own buffers are not included.
    pub fn memory_bound(&self, publishers: usize) -> u64 {
        let batch = self.batch_bytes as u64;
        let queue = (self.max_queued_bytes as u64)
            .min(batch.saturating_mul(self.max_queued_batches as u64))
            .max(batch);
        let lanes = (2 * batch + IDLE_BYTES as u64).saturating_mul(publishers as u64);
        queue.saturating_add(batch).saturating_add(lanes)
    }
}
