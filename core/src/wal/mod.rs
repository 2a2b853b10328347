//! The engine's side of a write-ahead log.
//!
//! ```text
//! Publisher ─► WalWriter ─► files ─► Feeder ─► Feed (a lane) ─► queue ─► sink
//!                                 ▲                                           │
//!                                 └────────── how many are confirmed ─────────┘
//! ```
//!
//! With a log, publishers write to it and not to their lanes. Each egress reads it at its own
//! pace, so one whose sink is down falls behind on disk and holds up nobody. The files are the
//! connectors' business; the engine knows only these traits.

mod feed;
mod stored;

use arrow_array::RecordBatch;

pub use feed::{FedLayout, Feed, Feeder, Receipts};
pub(crate) use stored::store;

use crate::{Ack, FlushReason, Result};

/// The numbers in a set of egresses.
#[inline(always)]
pub fn each(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let next = (set != 0).then(|| set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        next
    })
}

/// One thing that a publisher did. A set of egresses has a bit for each.
#[derive(Clone, Copy)]
pub enum Entry<'a> {
    /// A row.
    Row {
        /// Who takes it.
        egresses: u64,
        /// Its layout's number, and the description that [`Feeder::layout`] reads.
        layout: (u32, &'a str),
        /// Its staged frame. The first four bytes mean nothing to [`Feed::row`].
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

/// A write-ahead log that has been opened for the pipeline's egresses, in their order.
pub trait Wal: Send + Sync {
    /// Starts to feed each egress: first what earlier runs left for it, then what comes.
    fn start(&self, feeders: Vec<Feeder>) -> Result<()>;

    /// A writer for a new publisher.
    fn writer(&self, simulation: bool) -> Result<Box<dyn WalWriter>>;

    /// How many records earlier runs left for an egress, and how many this one has added.
    fn totals(&self, egress: usize) -> (u64, u64);

    /// Syncs soon, without waiting.
    fn request_sync(&self);

    /// No more entries will come. Each feeder finishes when it has fed them all.
    fn drain(&self);

    /// The egresses have ended. Syncs, removes what is confirmed and lets go of the folder. No
    /// writer may be appending. The wait for that ends early once `gives_up` returns true.
    fn close(&self, gives_up: &dyn Fn() -> bool);
}
