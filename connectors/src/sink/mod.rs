//! The sinks that write to standard output and to files.
//!
//! ```text
//! flush ─► placement ─► gather ───────► encode ──────► store ─────────► commit
//!          a partition  rows wait in    rows to bytes  bytes to a file  files made final,
//!          for each row the spool       lines, parquet folder, append,  tickets confirmed
//!                                                      s3
//! ```

mod append;
mod commit;
#[cfg(feature = "delta")]
mod delta;
mod disk;
mod errors;
mod file_sink;
mod folder;
mod format;
mod interner;
mod jsonl;
mod last_line;
mod leftovers;
mod lines;
mod name;
mod parallel;
#[cfg(feature = "parquet")]
mod parquet;
mod partition_id;
mod path_keys;
mod pipe;
mod placement;
mod rolling;
mod s3;
mod settings;
mod spool;
mod store;
mod vectors;
#[cfg(feature = "parquet")]
mod warnings;

use std::path::Path;

use millpond_core::{Flush, Logger, Result, Sink, sink_fn};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[cfg(feature = "delta")]
pub use self::delta::{DeltaOptions, delta};
#[cfg(feature = "parquet")]
pub use self::parquet::{
    Compression, Encodings, ParquetOptions, Timestamps, batch_facts, join_columns, parquet,
};
pub use jsonl::{JsonlOptions, jsonl};
pub use last_line::prepare_stdout;
pub(crate) use name::starts_unique;
pub use pipe::stdout;
pub use rolling::Rolling;
pub use s3::S3Options;
pub use settings::{InheritedSettings, PositionStore, SinkSettings};

use crate::source::Output;

/// A sink that confirms every row and keeps none.
pub fn discard() -> Box<dyn Sink> {
    Box::new(sink_fn(|_: &Flush| Ok(())))
}

/// A sink that confirms every row and keeps none.
#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
pub struct DropOptions {}

impl SinkSettings for DropOptions {
    fn open(&self, _: &Logger) -> Result<Box<dyn Sink>> {
        Ok(discard())
    }

    fn may_write_json(&self) -> bool {
        false
    }
}

/// A sink that writes JSON lines to standard output.
#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
pub struct StdoutOptions {}

impl SinkSettings for StdoutOptions {
    fn open(&self, _: &Logger) -> Result<Box<dyn Sink>> {
        Ok(stdout())
    }

    fn memory_bound(&self) -> Option<u64> {
        Some(0)
    }

    fn output(&self, _: &str) -> Option<Output> {
        Some(Output::file(Path::new("-")))
    }
}
