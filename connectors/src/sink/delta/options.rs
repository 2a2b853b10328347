//! The options of a `delta` sink.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use millpond_core::settings::{Notation, Seconds, Size};
use millpond_core::{Error, ErrorKind, Escape, Result, Template};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ledger::MAX_LEDGER_BYTES;
use super::log_state::LogCache;
use super::partitions::Partitioning;
use crate::recorded::Findings;
use crate::sink::parquet::{Compression, ParquetOptions};
use crate::sink::s3::S3Options;
use crate::sink::spool;

/// A sink that writes to a Delta Lake table.
#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
#[schemars(extend("required" = ["path"]))]
#[non_exhaustive]
pub struct DeltaOptions {
    /// The table's folder, or `s3://bucket/folder`. It may have `{table}` in it.
    pub path: Template,
    /// The partition columns: each is a column's name, or a new column such as `day={time:%F}`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub partition_by: Vec<String>,
    /// How long a row may wait for its commit.
    #[serde(with = "Seconds")]
    pub commit_interval: Duration,
    /// The name under which the table keeps its positions in topics and files. Sinks that share a name and a
    /// table take each row once between them. The default is the text of `when`, or `default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app_id: Option<String>,
    /// A column is widened only in a table of up to this size.
    #[serde(with = "Size")]
    pub max_rewrite_bytes: u64,
    /// A file ends at this size.
    #[serde(with = "Size")]
    pub max_file_bytes: u64,
    /// A file ends at this many rows. By default there is no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_file_rows: Option<u64>,
    /// The most partitions that one commit may have.
    pub max_partitions: usize,
    /// zstd, zstd-1 to zstd-22, snappy, lz4, gzip or none.
    pub compression: Compression,
    /// The most rows in a row group.
    pub row_group_rows: usize,
    /// How many threads encode and compress. The default is one for each core, and at most 4.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threads: Option<usize>,
    /// The options for a path that starts with `s3://`.
    #[serde(flatten, skip_serializing_if = "S3Options::is_default")]
    pub s3: S3Options,
    /// Through this shared map, a stream of files tells the sink which source each file is.
    #[serde(skip)]
    pub(super) findings: Findings,
    #[serde(skip)]
    pub(super) log_cache: LogCache,
}

impl Default for DeltaOptions {
    fn default() -> Self {
        let files = ParquetOptions::default();
        Self {
            path: files.path,
            partition_by: Vec::new(),
            commit_interval: Duration::from_secs(10),
            app_id: None,
            max_rewrite_bytes: 1 << 30,
            max_file_bytes: files.rolling.max_file_bytes,
            max_file_rows: files.rolling.max_file_rows,
            max_partitions: files.rolling.max_partitions,
            compression: files.compression,
            row_group_rows: files.row_group_rows,
            threads: files.threads,
            s3: files.s3,
            findings: Findings::default(),
            log_cache: LogCache::default(),
        }
    }
}

impl DeltaOptions {
    pub(super) fn app_id(&self) -> &str {
        self.app_id.as_deref().unwrap_or("default")
    }

    /// The options with which the table's Parquet files are written. Each roll ends with a commit.
    pub(super) fn files(&self) -> ParquetOptions {
        let mut files = ParquetOptions::new(self.path.clone());
        files.rolling.max_file_age = self.commit_interval;
        files.rolling.max_file_bytes = self.max_file_bytes;
        files.rolling.max_file_rows = self.max_file_rows;
        files.rolling.max_partitions = self.max_partitions;
        files.compression = self.compression;
        files.row_group_rows = self.row_group_rows;
        files.threads = self.threads;
        files.s3 = self.s3.clone();
        files
    }

    /// Refuses options that cannot work, without touching a file.
    pub fn check(&self) -> Result<()> {
        let path = &self.path;
        if path.varies_by_row() {
            let message = format!(
                "the path {path:?} of a Delta table can have only {{table}} in it; list the fields under \
                 partition_by, such as region or day={{time:%F}}"
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        Partitioning::parse(&self.partition_by)?;
        // A table is a folder, whatever its name looks like.
        let mut files = self.files();
        if !path.to_string().ends_with('/') && path.to_string() != "-" {
            files.path = Template::parse(&format!("{path}/"))?;
        }
        files.check()
    }

    /// The most memory that the sink takes, beside a copy of the flush and a file that it is rewriting.
    pub(super) fn memory_bound(&self) -> u64 {
        let partitions = spool::memory_bound(self.max_partitions) - spool::memory_bound(1);
        self.files().memory_bound().saturating_add(partitions).saturating_add(MAX_LEDGER_BYTES as u64)
    }

    /// The deepest folder that holds all of the sink's tables.
    pub(super) fn root(&self) -> &str {
        let (path, prefix) = (&self.path, self.path.prefix());
        if path.is_literal() { prefix } else { &prefix[..prefix.rfind('/').map_or(0, |slash| slash + 1)] }
    }

    /// The folder, below the root, of the Delta table for the rows of `table`. It is empty or ends in `/`.
    pub(super) fn folder_of(&self, table: &str) -> String {
        let no_rows = RecordBatch::new_empty(Arc::new(Schema::empty()));
        let mut path = self.path.bind(table, &no_rows);
        let below = &path.render(0, Escape::Path).unwrap_or_default()[self.root().len()..];
        below.split('/').filter(|name| !name.is_empty()).map(|name| format!("{name}/")).collect()
    }
}
