//! The engine's side of a write-ahead log.
//!
//! ```text
//! Publisher ─► WalWriter ─► files ─► Feeder ─► Feed (a lane) ─► queue ─► sink
//!                                 ▲                                           │
//!                                 └────────── how many are confirmed ─────────┘
//! ```
//!
//! With a log, publishers write to it and not to their lanes. Each egress reads it at its own
//! pace, so one whose sink is down falls behind on disk and holds up nobody until the log is full.
//! The files are the connectors' business; the engine knows only these traits, and the [`Handover`] between a log's threads.

mod feed;
mod handover;
mod stored;

pub use feed::{FedLayout, Feed, Feeder};
pub use handover::{FeederBell, Handover, Rings};
pub(crate) use stored::store;

pub use crate::egress::Receipts;
pub use crate::gate::each;
pub use crate::publisher::{Appended, Entry, WalWriter};
use crate::{LogReport, Result};

/// A write-ahead log that has been opened for the pipeline's egresses, in their order.
pub trait Wal: Send + Sync {
    /// Starts to feed each egress: first what earlier runs left for it, then what comes.
    fn start(&self, feeders: Vec<Feeder>) -> Result<()>;

    /// A writer for a new publisher.
    fn writer(&self, simulation: bool) -> Result<Box<dyn WalWriter>>;

    /// How many records earlier runs left for an egress, and how many this one has added.
    fn totals(&self, egress: usize) -> (u64, u64);

    /// Its size and its limit.
    fn report(&self) -> LogReport;

    /// Syncs soon, without waiting.
    fn request_sync(&self);

    /// No more entries will come. Each feeder finishes when it has fed them all.
    fn drain(&self);

    /// The egresses have ended. Syncs, removes what is confirmed and lets go of the folder. No
    /// writer may be appending. The wait for that ends early once `gives_up` returns true.
    fn close(&self, gives_up: &dyn Fn() -> bool);
}
