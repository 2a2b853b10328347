//! What a publisher asks of a write-ahead log.

use arrow_array::RecordBatch;

use crate::{Ack, FlushReason, Result};

/// One thing that a publisher did. A set of egresses has a bit for each.
#[derive(Clone, Copy)]
pub enum Entry<'a> {
    /// A row.
    Row {
        /// Who takes it.
        egresses: u64,
        /// Its layout's number, and the description that [`Feeder::layout`](crate::wal::Feeder::layout) reads.
        layout: (u32, &'a str),
        /// Its staged frame. The first four bytes mean nothing to [`Feed::row`](crate::wal::Feed::row).
        frame: &'a [u8],
    },
    /// A delivery, from [`WalWriter::encode`].
    Delivery(&'a [u8]),
    /// The end of a batch.
    Cut {
        /// Whose.
        egresses: u64,
        /// Why.
        reason: FlushReason,
        /// The time that its flush reports.
        at: f64,
    },
}

/// What became of an entry.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Appended {
    /// It will survive the death of the process.
    Done,
    /// The log is at its limit, and this egress holds the most of it.
    Full(usize),
}

/// One publisher's way into the log.
pub trait WalWriter: Send {
    /// Appends an entry whole, or not at all. It does not wait for any egress.
    fn append(&mut self, entry: &Entry) -> Result<Appended>;

    /// Encodes the rows of a delivery that each egress takes. `rows` is the length of the whole.
    fn encode(
        &self,
        table: &str,
        rows: usize,
        parts: &[(usize, RecordBatch)],
        reason: Option<FlushReason>,
    ) -> Result<Vec<u8>>;

    /// Syncs what has been appended, if the log's mode says so.
    fn settle(&mut self) -> Result<()>;

    /// Commits `ack` once what has been appended and settled is synced.
    fn acknowledge(&mut self, ack: Ack);

    /// Syncs now if any ack waits for that, and settles it.
    fn settle_acks(&mut self) -> Result<()>;

    /// How many records this writer's track has for an egress, and how many of them are confirmed.
    fn progress(&self, egress: usize) -> (u64, u64);
}
