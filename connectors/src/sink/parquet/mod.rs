//! The `parquet` sink. `lake` takes each partition through these stages:
//!
//! ```text
//! intake ───────────► gather ─────► group ───────► assemble
//! rows join their     they wait by  a row group    groups become a file, under
//! dataset's columns   partition     is encoded     the columns that it ends with
//! ```
//!
//! A `catalog` says where the rows go and which columns their files have. `plain` is that of a folder.

mod assemble;
mod catalog;
mod codec;
mod columns;
mod dataset;
mod facts;
mod gather;
mod group;
mod intake;
mod join;
mod lake;
mod layout;
mod open_groups;
mod options;
mod pages;
mod pieces;
mod plain;
mod regroup;
mod survey;
pub(super) mod types;
pub(super) mod values;
mod workers;

use std::collections::HashSet;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use millpond_core::settings::HostRef;
use millpond_core::{Error, ErrorKind, Logger, OnConflict, Result, Router, Sink, Template};

use super::files::Files;
use super::folder::Folder;
use super::placement::Placement;
use super::settings::{InheritedSettings, SinkSettings};
use super::shelf::Shelf;
use super::store::{Contents, Store};
use super::{disk, s3};
use crate::source::Output;
use columns::{Columns, Rules};
use dataset::{Context, Dataset};
use facts::FactsByPath;
pub use facts::batch_facts;
pub use join::join_columns;
pub(super) use lake::Lake;
pub use options::{Compression, Encodings, ParquetOptions, Timestamps};
use plain::PlainFolder;
#[cfg(feature = "delta")]
pub(super) use {assemble::Footer, catalog::Admitted, catalog::Catalog, layout::Layout, layout::Layouts};

/// Rows are sorted, spilled and encoded in batches of up to about this many bytes.
const BATCH_BYTES: usize = 8 << 20;

fn config(message: String) -> Error {
    Error::new(ErrorKind::Config, message)
}

fn failure(error: impl fmt::Display) -> Error {
    Error::fatal(format!("cannot encode Parquet: {error}"))
}

/// Opens a `parquet` sink. It makes its folder now, so a path that cannot work fails here.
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
        Box::new(Folder::for_rolled_files(root, log)?)
    } else {
        Box::new(Folder::for_named_files(root, log)?)
    };
    let (context, shelf) = (context(options, root, log)?, Shelf::new(root)?);
    Ok(Files::whole(Lake::new(PlainFolder::new(context, placement), options, shelf), store, log))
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

fn columns_in_folder(options: &ParquetOptions, table: &str) -> Option<Columns> {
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
    placement.shows_blanks = true;
    placement
}

fn context(options: &ParquetOptions, root: &str, log: &Logger) -> Result<Context> {
    let contents: Option<Box<dyn Contents>> = if !options.names_folders() {
        None
    } else if s3::is_url(root) {
        Some(options.s3.contents(root, log)?)
    } else {
        Some(Box::new(disk::absolute(root).map_err(disk::at_open)?))
    };
    Ok(Context {
        options: options.clone(),
        root: root.into(),
        rules: Rules { timestamps: options.timestamps, folder_keys: options.folder_keys().into() },
        codec: options.compression.codec()?,
        contents,
        log: log.clone(),
        said: HashSet::new(),
    })
}
