//! The sinks that write to standard output and to files.
//!
//! ```text
//! flush ─► placement ─► gather ───────► encode ──────► store ─────────► commit
//!          a partition  rows wait, on   rows to bytes  bytes to a file  files made final,
//!          for each row the shelf       lines, parquet folder, append,  tickets confirmed
//!                                                      s3
//! ```

mod append;
mod commit;
#[cfg(feature = "delta")]
mod delta;
mod disk;
mod files;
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
mod path_keys;
mod pipe;
mod placement;
mod rolling;
mod s3;
mod shelf;
mod store;
mod vectors;

use millpond_core::{Flush, Sink, sink_fn};

#[cfg(feature = "delta")]
pub use self::delta::{DeltaOptions, delta, delta_positions, delta_schema};
#[cfg(feature = "parquet")]
pub use self::parquet::{
    Compression, Encodings, ParquetOptions, Timestamps, batch_facts, folder_facts, folder_schema,
    join_columns, parquet,
};
pub use jsonl::{JsonlOptions, jsonl};
pub use last_line::prepare_stdout;
pub(crate) use name::starts_unique;
pub use pipe::stdout;
pub use rolling::Rolling;
pub use s3::S3Options;

/// A sink that confirms every row and keeps none.
pub fn discard() -> Box<dyn Sink> {
    Box::new(sink_fn(|_: &Flush| Ok(())))
}
