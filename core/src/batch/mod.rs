//! The batch processor, as a state machine with no thread, clock or I/O.

#[cfg(all(test, not(loom)))]
mod tests;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::merge::{Merger, batch_bytes};
use crate::{Ack, Delivery, Error, ErrorKind, FlushReason, Logger, Refused, Result};

/// The most columns that get a warning about a conflict. Conflicts in further columns end batches silently.
const MAX_WARNED_COLUMNS: usize = 1000;

/// What to do with rows that give a column a second type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnConflict {
    /// Refuse them, and keep the rows that came before.
    #[default]
    Fail,
    /// End the batch early, and start the next with them.
    Split,
    /// Keep the rows, and move the values of the second type to a JSON column `_rescued`. The JSON decoder
    /// and the Parquet sink do this. A [`Batcher`] does not, and refuses the setting.
    Rescue,
}

/// When a [`Batcher`] ends a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BatcherSettings {
    /// A batch leaves once it has this many rows or more.
    pub count: usize,
    /// The longest that a row waits.
    pub timeout: Duration,
    /// A batch leaves once it takes this many bytes or more, nulls for missing columns included.
    pub max_bytes: usize,
    /// What to do with a delivery that gives a column a second type.
    pub on_conflict: OnConflict,
}

impl BatcherSettings {
    /// Batches of `count` rows and at most about 64 MiB, in which a conflict fails.
    pub fn new(count: usize, timeout: Duration) -> Self {
        Self { count, timeout, max_bytes: 64 << 20, on_conflict: OnConflict::Fail }
    }
}

/// What became of a delivery that a [`Batcher`] took.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pushed {
    /// The delivery is buffered, and its ack waits for the batch.
    Deferred,
    /// The delivery ended a batch, and is in that batch.
    Emitted,
    /// The delivery had no rows and nothing was buffered, so its ack is committed.
    Committed,
}

/// Collects deliveries, and merges them into larger deliveries. The ack of a merged delivery settles the acks
/// of all its members.
///
/// Time is an argument, counted from any fixed origin. Call [`tick`](Self::tick) when the
/// [`deadline`](Self::deadline) comes, and [`pop`](Self::pop) until it gives nothing after *every*
/// `push`, `tick` and `drain`: a push may end the batch before its own.
///
/// ```
/// use std::{sync::Arc, time::Duration};
/// use arrow_array::{ArrayRef, Int64Array, RecordBatch};
/// # use millpond_core as millpond;
/// use millpond::{Ack, Batcher, BatcherSettings, Delivery, Logger, Pushed};
///
/// let second = Duration::from_secs(1);
/// let mut batcher = Batcher::new(BatcherSettings::new(1000, second), Logger::default())?;
/// let batch = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![1, 2])) as ArrayRef)])?;
/// let pushed = batcher.push(Delivery::new("events", batch, Ack::none()), Duration::ZERO)?;
/// assert_eq!(pushed, Pushed::Deferred);
/// batcher.tick(second);
/// assert_eq!(batcher.pop().unwrap().batch.num_rows(), 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Batcher {
    settings: BatcherSettings,
    log: Logger,
    merger: Merger,
    /// The batch that is being collected. It exists if and only if the merger has rows.
    open: Option<OpenBatch>,
    /// The finished batches, each with the number of deliveries in it.
    emitted: VecDeque<(Delivery, usize)>,
    pushes: u64,
    warned: HashSet<String>,
}

struct OpenBatch {
    table: Arc<str>,
    deadline: Duration,
    acks: Vec<Ack>,
    bytes: usize,
}

impl Batcher {
    /// An empty batcher.
    ///
    /// # Errors
    /// `Config` if `count` or `max_bytes` is 0, or `on_conflict` is `Rescue`.
    pub fn new(settings: BatcherSettings, log: Logger) -> Result<Self> {
        for (name, value) in [("count", settings.count), ("max_bytes", settings.max_bytes)] {
            if value == 0 {
                return Err(Error::config(format!("the batch processor's `{name}` must be at least 1")));
            }
        }
        if settings.on_conflict == OnConflict::Rescue {
            return Err(Error::config(
                "a Batcher cannot rescue values; set on_conflict: rescue on the Parquet sink",
            ));
        }
        let merger = Merger::with_max_null_bytes(settings.max_bytes);
        Ok(Self {
            settings,
            log,
            merger,
            open: None,
            emitted: VecDeque::new(),
            pushes: 0,
            warned: HashSet::new(),
        })
    }

    /// Takes a whole delivery. The open batch ends first if it is due, belongs to another table, or has no
    /// room for these rows.
    ///
    /// # Errors
    /// The delivery is handed back if it has a column name twice, or has a conflict under
    /// [`OnConflict::Fail`]. If it has no rows and its commit fails, it is handed back with that error and
    /// with its ack settled.
    pub fn push(&mut self, mut delivery: Delivery, now: Duration) -> Result<Pushed, Box<Refused>> {
        self.pushes += 1;
        self.tick(now);
        let taken = match delivery.batch.num_rows() {
            0 if self.open.is_none() => match std::mem::take(&mut delivery.ack).commit() {
                Ok(()) => return Ok(Pushed::Committed),
                failed => failed,
            },
            0 => Ok(()),
            _ => self.merge(&delivery),
        };
        if let Err(error) = taken {
            return Err(Box::new(Refused { error, delivery }));
        }

        let deadline = now.saturating_add(self.settings.timeout);
        let open = self.open.get_or_insert(OpenBatch {
            table: delivery.table,
            deadline,
            acks: Vec::new(),
            bytes: 0,
        });
        open.acks.push(delivery.ack);
        open.bytes = open.bytes.saturating_add(batch_bytes(&delivery.batch));
        if self.merger.rows() >= self.settings.count {
            self.drain_for(FlushReason::Size);
        } else if open.bytes.saturating_add(self.merger.null_bytes()) >= self.settings.max_bytes {
            self.drain_for(FlushReason::Bytes);
        } else {
            self.tick(now);
        }
        Ok(if self.open.is_some() { Pushed::Deferred } else { Pushed::Emitted })
    }

    fn merge(&mut self, delivery: &Delivery) -> Result<()> {
        if self.open.as_ref().is_some_and(|open| open.table != delivery.table) {
            self.drain_for(FlushReason::Conflict);
        }
        let Err(mismatch) = self.merger.try_add(&delivery.batch) else { return Ok(()) };
        let error = mismatch.blame(format_args!("delivery {}", self.pushes));
        let reason = match (mismatch.kind(), self.settings.on_conflict) {
            (ErrorKind::Limit, _) => FlushReason::Bytes,
            (ErrorKind::Conflict, OnConflict::Split) => FlushReason::Conflict,
            _ => return Err(error),
        };
        if reason == FlushReason::Conflict
            && self.warned.len() < MAX_WARNED_COLUMNS
            && self.warned.insert(mismatch.column)
        {
            self.log.warn(format_args!("{error}; the batch ends early each time that its type changes"));
        }
        self.drain_for(reason);
        self.merger.add(&delivery.batch)
    }

    /// Takes the oldest finished batch. Its ack covers every delivery in it, and its `reason` is set.
    pub fn pop(&mut self) -> Option<Delivery> {
        self.emitted.pop_front().map(|(emission, _)| emission)
    }

    /// The time at which the oldest buffered row will have waited for the timeout, if any row is buffered.
    pub fn deadline(&self) -> Option<Duration> {
        self.open.as_ref().map(|open| open.deadline)
    }

    /// Ends the batch if its deadline has come.
    pub fn tick(&mut self, now: Duration) {
        if self.deadline().is_some_and(|deadline| now >= deadline) {
            self.drain_for(FlushReason::Timer);
        }
    }

    /// Ends the batch now, if it has rows.
    pub fn drain(&mut self) {
        self.drain_for(FlushReason::Close);
    }

    #[doc(hidden)]
    pub fn drain_for(&mut self, reason: FlushReason) {
        let Some(open) = self.open.take() else { return };
        let (rows, deliveries, ack) = (self.merger.rows(), open.acks.len(), Ack::composite(open.acks));
        match self.merger.finish() {
            Ok(batch) => {
                let emission = Delivery { table: open.table, batch, ack, reason: Some(reason) };
                self.emitted.push_back((emission, deliveries));
            }
            Err(error) => self.abort([ack], rows, deliveries, &error),
        }
    }

    /// Aborts every delivery that has not been popped, and warns once if there was any.
    pub fn cancel(&mut self) {
        let buffered = self.open.take().map(|open| open.acks).unwrap_or_default();
        let (mut rows, mut deliveries, mut acks) = (self.merger.rows(), buffered.len(), Vec::new());
        self.merger = Merger::with_max_null_bytes(self.settings.max_bytes);
        for (emission, members) in self.emitted.drain(..) {
            rows = rows.saturating_add(emission.batch.num_rows());
            deliveries += members;
            acks.push(emission.ack);
        }
        if deliveries > 0 {
            let reason = Error::new(ErrorKind::Cancelled, "the batch processor was cancelled");
            self.abort(acks.into_iter().chain(buffered), rows, deliveries, &reason);
        }
    }

    fn abort(&self, acks: impl IntoIterator<Item = Ack>, rows: usize, deliveries: usize, reason: &Error) {
        self.log.warn(format_args!("{reason}; aborted deliveries: {deliveries}, rows in them: {rows}"));
        acks.into_iter().for_each(|ack| ack.abort(reason));
    }
}
