//! The engine's side of a write-ahead log.
//!
//! ```text
//! Publisher ─► WalWriter ─► files ─► Feeder ─► Feed (a lane) ─► queue ─► sink
//!                                 ▲                                           │
//!                                 └────────── how many are confirmed ─────────┘
//! ```
//!
//! With a log, publishers write to the log and not to their lanes. Each egress reads the log at its own pace,
//! so an egress whose sink is down falls behind on disk, and holds up nobody until the log is full. The
//! connectors own the files. The engine knows only these traits, and the [`Handover`] between a log's
//! threads.

mod feed;
mod handover;
mod stored;

pub use feed::{FedLayout, Feed, Feeder};
pub use handover::{FeederWaker, Handover, WakeCount};
pub(crate) use stored::store;

pub use crate::egress::Receipts;
pub use crate::gate::each;
pub use crate::publisher::{Appended, Entry, WalWriter};
use crate::{LogReport, Result};

/// A write-ahead log that has been opened for the pipeline's egresses, in their order.
pub trait Wal: Send + Sync {
    /// Starts to feed each egress: first the records that earlier runs left for it, then new records.
    fn start(&self, feeders: Vec<Feeder>) -> Result<()>;

    /// A writer for a new publisher.
    fn writer(&self, simulation: bool) -> Result<Box<dyn WalWriter>>;

    /// The number of records that earlier runs left for an egress, and the number that this run has added.
    fn totals(&self, egress: usize) -> (u64, u64);

    /// The log's size and its limit.
    fn report(&self) -> LogReport;

    /// Syncs soon, without waiting.
    fn request_sync(&self);

    /// Announces that no more entries will come. Each feeder finishes when it has fed all the entries.
    fn drain(&self);

    /// Syncs the log, removes the confirmed records and releases the folder. The egresses have ended by now.
    /// It first waits until no writer is appending, or until `gives_up` returns true.
    fn close(&self, gives_up: &dyn Fn() -> bool);
}
