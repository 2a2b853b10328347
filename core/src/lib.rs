//! The engine of Millpond. It has no files, sockets or YAML.
//!
//! Programs depend on the `millpond` crate, which re-exports what they need. What is public only
//! here serves the other crates of the workspace, and may change in any release.

mod ack;
mod batch;
mod column;
mod context;
mod delivery;
mod egress;
mod egresses;
mod error;
mod exit;
#[cfg(all(test, not(loom)))]
mod faults;
mod flush;
mod gate;
mod layout;
mod limits;
mod logger;
mod merge;
pub mod metadata;
mod options;
mod pipeline;
pub mod pool;
pub mod position;
mod projection;
mod publisher;
mod report;
mod route;
pub mod settings;
mod sim;
mod stopwatch;
mod sync;
mod time;
pub mod wal;

use error::catch_panic;
use millpond_platform::{lock, os};

pub use ack::{Ack, AckHooks, Cursor};
pub use batch::{Batcher, BatcherSettings, OnConflict, Pushed};
pub use column::{Date, Decimal, Decimal128, Items, Uuid, Visit, Walker};
pub use column::{FieldType, Form, Integer, Json, MAX_DEPTH, Nulls, RawField, RawRows, Row, Timestamp};
pub use context::{Observer, TableCheck};
pub use delivery::{Delivery, Refused};
pub use egress::{BatchingOptions, OnFull, Rejected, Sink, SinkContext, SinkOpener, Ticket, sink_fn};
pub use error::{Error, ErrorKind, Result};
pub use flush::{Flush, FlushReason, Run, TableBatch};
pub use layout::{Layout, RawLayout};
pub use limits::Limits;
pub use logger::{Level, Logger, one_line};
pub use merge::{Merger, batch_bytes, conform, merge, union_schema};
pub use options::{EgressOptions, Options};
pub use pipeline::Pipeline;
pub use projection::Projection;
pub use publisher::{Interrupter, Partial, Publisher};
pub use report::{EgressReport, EgressState, LogReport, PartitionLag, Report, Unread};
pub use route::{
    BoundTemplate, Escape, Expression, FolderKey, HostPredicate, Missing, Record, Router, Template, Value,
    When,
};
pub use sim::{SimValue, Simulation, SimulationOptions, StreamType};
pub use stopwatch::Stopwatch;
pub use time::{Time, parse_duration};

/// What the code that `#[derive(Row)]` writes refers to.
#[doc(hidden)]
pub mod __derive {
    pub use crate::column::cells::Pair;
    pub use crate::column::row::{Column, Row};
    pub use crate::column::row::{Item, StructCell, Variant, Variants};
}
