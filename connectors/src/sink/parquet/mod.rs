//! The `parquet` sink. Its *lake* takes the rows of each partition through these stages:
//!
//! ```text
//! admission ────────► gather ─────► group ───────► assemble
//! rows join their     they wait by  a row group    row groups become a file,
//! dataset's columns   partition     is encoded     under its final schema
//! ```
//!
//! A `catalog` decides where the rows go and which columns their files have. `plain` is the catalog of a
//! folder, and the Delta sink has another.

mod admission;
mod assemble;
mod catalog;
mod codec;
mod columns;
mod dataset;
mod errors;
mod facts;
mod gather;
mod group;
mod join;
mod lake;
mod layout;
mod limits;
mod open_groups;
mod options;
mod pages;
mod pieces;
mod plain;
mod regroup;
mod rescue;
mod survey;
pub(super) mod types;
pub(super) mod values;
mod workers;

use std::path::Path;
use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use millpond_core::settings::HostRef;
use millpond_core::{Logger, OnConflict, Result, Router, Sink, Template};

use super::errors::config;
use super::file_sink::FileSink;
use super::folder::FolderStore;
use super::placement::Placement;
use super::settings::{InheritedSettings, SinkSettings};
use super::spool::Spool;
use super::store::{Store, StoreReader};
use super::warnings::Warnings;
use super::{disk, s3};
use crate::source::Output;
use columns::{ColumnRules, DatasetColumns};
use dataset::{Dataset, DatasetContext};
use facts::FactsByPath;
pub use facts::batch_facts;
pub use join::join_columns;
pub(super) use lake::Lake;
pub use options::{Compression, Encodings, ParquetOptions, Timestamps};
use plain::PlainFolder;
#[cfg(feature = "delta")]
pub(super) use {
    assemble::FileFooter, catalog::Admitted, catalog::Catalog, layout::FileLayout, layout::FileLayouts,
};

/// Opens a `parquet` sink. The folder is created now, so a path that cannot work fails here.
pub fn parquet(options: &ParquetOptions, log: &Logger) -> Result<Box<dyn Sink>> {
    options.check()?;
    let placement = placement(options);
    if let Some(path) = placement.fixed().filter(|_| !placement.names_folders() && !options.may_write_beside)
    {
        match Path::new(path).symlink_metadata() {
            Ok(_) => {
                let advice = "remove it, choose another name, or give a folder, ending in /";
                return Err(config(format!("{path} exists, and is never replaced; {advice}")));
            }
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            Err(error) => return Err(config(format!("cannot use {path}: {error}"))),
        }
    }
    let root = placement.root();
    let store: Box<dyn Store> = if s3::is_url(root) {
        options.s3.open(root, log)?
    } else if placement.names_folders() {
        Box::new(FolderStore::for_rolled_files(root, log)?)
    } else {
        Box::new(FolderStore::for_named_files(root, log)?)
    };
    let (context, spool) = (context(options, root, log)?, Spool::new(root)?);
    Ok(FileSink::whole(Lake::new(PlainFolder::new(context, placement), options, spool), store, log))
}

impl SinkSettings for ParquetOptions {
    fn open(&self, log: &Logger) -> Result<Box<dyn Sink>> {
        parquet(self, log)
    }

    fn check(&self) -> Result<()> {
        ParquetOptions::check(self)
    }

    fn inherit(&mut self, inherited: &InheritedSettings) {
        self.may_write_beside = inherited.is_best_effort;
        if self.on_conflict == OnConflict::Fail {
            self.on_conflict = inherited.on_conflict;
        }
    }

    fn memory_bound(&self) -> Option<u64> {
        Some(ParquetOptions::memory_bound(self))
    }

    fn templates(&self) -> Vec<Template> {
        vec![self.path.clone()]
    }

    fn router_mut(&mut self) -> Option<&mut HostRef<Router>> {
        self.path_router.as_mut()
    }

    fn may_write_json(&self) -> bool {
        false
    }

    fn output(&self, table: &str) -> Option<Output> {
        Some(Output::rolled(&self.path, table, self.path_router.is_some(), "parquet"))
    }

    fn keeps_conflicts(&self) -> bool {
        self.on_conflict != OnConflict::Fail
    }

    fn known_columns(&self, table: &str) -> Option<SchemaRef> {
        columns_in_folder(self, table).map(|columns| Arc::new(Schema::new(columns.fields().clone())))
    }

    fn known_facts(&self, table: &str) -> Option<FactsByPath> {
        columns_in_folder(self, table).map(|columns| columns.facts().clone())
    }
}

fn columns_in_folder(options: &ParquetOptions, table: &str) -> Option<DatasetColumns> {
    if s3::is_url(options.path.prefix()) && options.s3.connect_timeout.is_none() {
        return None;
    }
    let mut context = context(options, placement(options).root(), &Logger::new(|_, _| {})).ok()?;
    let dataset = Dataset::open(options.keeps_tables_apart().then(|| table.into()), &mut context);
    (!dataset.is_blank()).then(|| dataset.columns.clone())
}

fn placement(options: &ParquetOptions) -> Placement {
    let mut placement = Placement::new(
        &options.path,
        options.router(),
        options.names_folders(),
        options.rolling.max_partitions,
    );
    placement.escapes_placeholders = true;
    placement
}

fn context(options: &ParquetOptions, root: &str, log: &Logger) -> Result<DatasetContext> {
    let contents: Option<Box<dyn StoreReader>> = if !options.names_folders() {
        None
    } else if s3::is_url(root) {
        Some(options.s3.contents(root, log)?)
    } else {
        Some(Box::new(disk::absolute(root).map_err(disk::at_open)?))
    };
    Ok(DatasetContext {
        options: options.clone(),
        root: root.into(),
        rules: ColumnRules { timestamps: options.timestamps, folder_keys: options.folder_keys().into() },
        codec: options.compression.codec()?,
        contents,
        log: log.clone(),
        warnings: Warnings::new(log),
    })
}
