//! The `delta` sink: the Parquet lake, with a table's log as its last stage.
//!
//! ```text
//! flush ─► prepare ─────────► pending ──────────► lake ──► publish
//!          rows get the       rows get their      files    one commit has the files,
//!          table's columns    partitions, and              the new columns and the
//!                             repeats are skipped          sources' positions
//! ```
//!
//! The Delta kernel reads snapshots, lists a table's files and writes checkpoints. Commits are written here,
//! since the kernel can neither create a table with reader version 1 and writer version 2, nor change a
//! column's type.

mod actions;
mod catalog;
mod definition;
mod evolve;
mod fit;
mod ledger;
mod log;
mod log_state;
mod options;
mod partitions;
mod pending;
mod prepare;
mod publish;
mod rewrite;
mod schema;
mod statistics;
mod storage;
mod table;
mod tables;

use std::sync::Arc;
use std::time::Duration;

use arrow_schema::{Schema, SchemaRef};
use millpond_core::{ErrorKind, Logger, Result, Sink, Stopwatch, Template};

use self::catalog::DeltaCatalog;
use self::log::DeltaLog;
pub use self::options::DeltaOptions;
use self::partitions::Partitioning;
use self::storage::StorageRoot;
use self::tables::OpenTables;
use super::file_sink::FileSink;
use super::folder::FolderStore;
use super::parquet::Lake;
use super::settings::{InheritedSettings, PositionStore, SinkSettings};
use super::spool::Spool;
use super::store::Store;
use super::{disk, s3};
use crate::recorded;
use crate::source::Output;

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Opens a `delta` sink. A store or a table that it cannot write to is refused here.
pub fn delta(options: &DeltaOptions, log: &Logger) -> Result<Box<dyn Sink>> {
    options.check()?;
    let (files, root) = (options.files(), options.root());
    let store: Box<dyn Store> = if s3::is_url(root) {
        files.s3.open(root, log)?
    } else {
        Box::new(FolderStore::for_rolled_files(root, log)?)
    };
    let mut tables = OpenTables::new(options, StorageRoot::open(options, log)?);
    if files.s3.connect_timeout.is_some() {
        retry_at_open(options, || tables.open_now()).map_err(disk::at_open)?;
    }
    let catalog = DeltaCatalog::new(tables, options.max_partitions, log);
    Ok(FileSink::whole(Lake::new(catalog, &files, Spool::new(root)?), store, log))
}

/// Opens the log of the Delta table that gets the rows of `table`. Returns `None` if its folder is missing.
fn existing_log(options: &DeltaOptions, table: &str) -> Result<Option<DeltaLog>> {
    let storage =
        StorageRoot::open(options, &Logger::new(|_, _| {}))?.existing_table(&options.folder_of(table))?;
    let Some(storage) = storage else { return Ok(None) };
    retry_at_open(options, || DeltaLog::open(storage.clone(), options.app_id(), &options.log_cache)).map(Some)
}

/// Repeats `attempt` after each transient error, for up to `connect_timeout`. The engine retries only once
/// the sink is open.
fn retry_at_open<T>(options: &DeltaOptions, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let (timeout, waited) = (options.s3.connect_timeout.unwrap_or_default(), Stopwatch::start());
    loop {
        match attempt() {
            Err(error)
                if error.kind() == ErrorKind::Transient && waited.elapsed() + RETRY_PAUSE < timeout =>
            {
                std::thread::sleep(RETRY_PAUSE);
            }
            outcome => return outcome,
        }
    }
}

impl SinkSettings for DeltaOptions {
    fn open(&self, log: &Logger) -> Result<Box<dyn Sink>> {
        delta(self, log)
    }

    fn check(&self) -> Result<()> {
        DeltaOptions::check(self)
    }

    /// Egresses that take different rows of a source must not share a position in that source, so the
    /// default `app_id` is the egress's predicate.
    fn inherit(&mut self, inherited: &InheritedSettings) {
        if self.app_id.is_none() {
            self.app_id = inherited.stream_predicate.clone();
        }
    }

    fn memory_bound(&self) -> Option<u64> {
        Some(DeltaOptions::memory_bound(self))
    }

    fn templates(&self) -> Vec<Template> {
        Vec::from_iter(Partitioning::parse(&self.partition_by).map(|partitioning| partitioning.template))
    }

    fn may_write_json(&self) -> bool {
        false
    }

    fn output(&self, table: &str) -> Option<Output> {
        // The partitions add folders below the path, as a router would.
        Some(Output::rolled(&self.path, table, true, "parquet"))
    }

    fn known_columns(&self, table: &str) -> Option<SchemaRef> {
        // With `connect_timeout: off`, opening must not wait for the store.
        self.s3.connect_timeout?;
        let log = existing_log(self, table).ok()??;
        let fields = log.definition()?.fields.iter().map(|field| schema::for_decoder(field));
        Some(Arc::new(Schema::new(Vec::from_iter(fields))))
    }

    fn position_store(&self) -> Option<PositionStore<'_>> {
        Some(PositionStore { path: self.path.prefix().trim_end_matches('/'), app_id: self.app_id() })
    }

    fn recorded_positions(&self, table: &str, may_wait: bool) -> Option<Result<recorded::TableProgress>> {
        let log = if may_wait { existing_log(self, table).map_err(disk::at_open) } else { Ok(None) };
        let positions = log.map(|log| log.map(|log| log.recorded().clone()).unwrap_or_default());
        Some(positions.map(|recorded| recorded::TableProgress { recorded, findings: self.findings.clone() }))
    }
}
