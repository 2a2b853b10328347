//! The `delta` sink: the Parquet lake, with a table's log as its last stage.
//!
//! ```text
//! flush ─► evolve, fit ─► ledger ──────► partitions ─► lake ──► publish
//!          the table's    rows that the                files    one commit has the files,
//!          columns        table has are                         the new columns and the
//!                         left out                              sources' positions
//! ```
//!
//! The Delta kernel reads snapshots, lists a table's files and writes checkpoints. Commits are written
//! here, since the kernel can neither make a table of protocol 1 and 2 nor change a column's type.

mod actions;
mod definition;
mod evolve;
mod fit;
mod ledger;
mod log;
mod options;
mod partitions;
mod publish;
mod rewrite;
mod schema;
mod statistics;
mod storage;
mod table;
mod tables;

use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use millpond_core::{Logger, Result, Sink, Template};

use self::log::Log;
pub use self::options::DeltaOptions;
use self::partitions::Partitioning;
use self::storage::Root;
use self::tables::Tables;
use super::files::Files;
use super::folder::Folder;
use super::parquet::Lake;
use super::settings::{InheritedSettings, PositionStore, SinkSettings};
use super::shelf::Shelf;
use super::store::Store;
use super::{disk, s3};
use crate::recorded;
use crate::source::Output;

/// Opens a `delta` sink. A store or a table that it cannot write to is refused here.
pub fn delta(options: &DeltaOptions, log: &Logger) -> Result<Box<dyn Sink>> {
    options.check()?;
    let (files, root) = (options.files(), options.root());
    let store: Box<dyn Store> = if s3::is_url(root) {
        files.s3.open(root, log)?
    } else {
        Box::new(Folder::for_rolled_files(root, log)?)
    };
    let mut tables = Tables::new(options, Root::open(options, log)?, log);
    if files.s3.connect_timeout.is_some() {
        tables.open_now().map_err(disk::at_open)?;
    }
    Ok(Files::whole(Lake::new(tables, &files, Shelf::new(root)?), store, log))
}

/// The log of the sink's Delta table for the rows of `table`, unless its folder is missing.
fn existing_log(options: &DeltaOptions, table: &str) -> Result<Option<Log>> {
    let storage = Root::open(options, &Logger::new(|_, _| {}))?.existing_table(&options.folder_of(table))?;
    storage.map(|storage| Log::open(storage, options.app_id())).transpose()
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

    fn recorded_positions(&self, table: &str, may_wait: bool) -> Option<Result<recorded::Table>> {
        let log = if may_wait { existing_log(self, table).map_err(disk::at_open) } else { Ok(None) };
        let positions = log.map(|log| log.map(|log| log.recorded().clone()).unwrap_or_default());
        Some(positions.map(|positions| (positions, self.findings.clone())))
    }
}
