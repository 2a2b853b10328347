//! The interface through which a publisher writes to a write-ahead log.

use arrow_array::RecordBatch;

use crate::{Ack, FlushReason, Result};

/// One entry that a publisher appends to the log. A set of egresses has one bit for each egress.
#[derive(Clone, Copy)]
pub enum Entry<'a> {
    /// A row.
    Row {
        /// The set of egresses that take the row.
        egresses: u64,
        /// The number of the row's layout, and the description that
        /// [`Feeder::layout`](crate::wal::Feeder::layout) reads.
        layout: (u32, &'a str),
        /// The staged frame. [`Feed::row`](crate::wal::Feed::row) ignores its first four bytes.
        frame: &'a [u8],
    },
    /// A delivery, from [`WalWriter::encode`].
    Delivery(&'a [u8]),
    /// The end of a batch.
    Cut {
        /// The set of egresses whose batches end.
        egresses: u64,
        /// Why the batches end.
        reason: FlushReason,
        /// The time that their flushes report.
        at: f64,
    },
}

/// The outcome of appending an entry.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Appended {
    /// The entry will survive the death of the process.
    Done,
    /// The log is at its limit, and the egress with this index holds the largest part of it.
    Full(usize),
}

/// One publisher's writer to the log.
pub trait WalWriter: Send {
    /// Appends an entry whole, or not at all. It does not wait for any egress.
    fn append(&mut self, entry: &Entry) -> Result<Appended>;

    /// Encodes the rows of a delivery that each egress takes. `rows` is the length of the whole delivery.
    fn encode(
        &self,
        table: &str,
        rows: usize,
        parts: &[(usize, RecordBatch)],
        reason: Option<FlushReason>,
    ) -> Result<Vec<u8>>;

    /// Syncs the appended entries, if the log's mode requires a sync for each call.
    fn settle(&mut self) -> Result<()>;

    /// Commits `ack` once the entries appended so far are synced.
    fn acknowledge(&mut self, ack: Ack);

    /// Syncs now if any ack is waiting for a sync, and settles those acks.
    fn settle_acks(&mut self) -> Result<()>;

    /// How many records this writer's track has for an egress, and how many of them are confirmed.
    fn progress(&self, egress: usize) -> (u64, u64);
}
