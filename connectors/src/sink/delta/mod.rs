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
use millpond_core::{Logger, Result, Sink};

use self::log::Log;
pub use self::options::DeltaOptions;
use self::storage::Root;
use self::tables::Tables;
use super::files::Files;
use super::folder::Folder;
use super::parquet::Lake;
use super::shelf::Shelf;
use super::store::Store;
use super::{disk, s3};
use crate::recorded::Recorded;

/// Opens a `delta` sink. A store or a table that it cannot write to is refused here.
pub fn delta(options: &DeltaOptions, log: &Logger) -> Result<Box<dyn Sink>> {
    options.check()?;
    let (files, root) = (&options.files, options.root());
    let store: Box<dyn Store> = if s3::is_url(root) {
        files.s3.open(root, log)?
    } else {
        Box::new(Folder::for_rolled_files(root, log)?)
    };
    let mut tables = Tables::new(options, Root::open(options, log)?, log);
    if files.s3.connect_timeout.is_some() {
        tables.open_now().map_err(disk::at_open)?;
    }
    Ok(Files::whole(Lake::new(tables, files, Shelf::new(root)?), store, log))
}

/// The log of the sink's Delta table for the rows of `table`, unless its folder is missing.
fn existing_log(options: &DeltaOptions, table: &str) -> Result<Option<Log>> {
    let storage = Root::open(options, &Logger::new(|_, _| {}))?.existing_table(&options.folder_of(table))?;
    storage.map(|storage| Log::open(storage, &options.app_id)).transpose()
}

/// The columns that the sink's Delta table has for the rows of `table`. It says nothing of a table that
/// cannot be read, since the sink will.
#[doc(hidden)]
pub fn delta_schema(options: &DeltaOptions, table: &str) -> Option<SchemaRef> {
    let log = options.files.s3.connect_timeout.and_then(|_| existing_log(options, table).ok()?)?;
    Some(Arc::new(Schema::new(Vec::from_iter(
        log.definition()?.fields.iter().map(|field| schema::for_decoder(field)),
    ))))
}

/// How far that table has come in each source.
#[doc(hidden)]
pub fn delta_positions(options: &DeltaOptions, table: &str) -> Result<Recorded> {
    Ok(existing_log(options, table)
        .map_err(disk::at_open)?
        .map(|log| log.recorded().clone())
        .unwrap_or_default())
}
