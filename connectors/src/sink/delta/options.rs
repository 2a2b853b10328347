//! The options of a `delta` sink.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use millpond_core::{Error, ErrorKind, Escape, Result, Template};

use super::ledger::MAX_LEDGER_BYTES;
use super::partitions::Partitioning;
use crate::recorded::Findings;
use crate::sink::{ParquetOptions, shelf};

/// The options of a `delta` sink.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DeltaOptions {
    /// The table's path, and how its files are written. `max_file_age` is the time between commits, which
    /// is 10 seconds by default. The options about a folder's schema do not apply.
    pub files: ParquetOptions,
    /// The partition columns: each is a column's name, or a new column such as `day={time:%F}`.
    pub partition_by: Vec<String>,
    /// Sinks that share it and a table take each row of a topic or a file once between them.
    pub app_id: String,
    /// A column is widened only in a table of up to this size. The default is 1 GiB.
    pub max_rewrite_bytes: u64,
    /// Through these, a stream of files tells the sink which source each file is.
    #[doc(hidden)]
    pub findings: Findings,
}

impl DeltaOptions {
    /// The defaults, for `path`.
    pub fn new(path: Template) -> Self {
        let mut files = ParquetOptions::new(path);
        files.rolling.max_file_age = Duration::from_secs(10);
        Self {
            files,
            partition_by: Vec::new(),
            app_id: "default".into(),
            max_rewrite_bytes: 1 << 30,
            findings: Findings::default(),
        }
    }

    /// Refuses options that cannot work, without touching a file.
    pub fn check(&self) -> Result<()> {
        let path = &self.files.path;
        if path.varies_by_row() || self.files.path_router.is_some() {
            let message = format!(
                "the path {path:?} of a Delta table can have only {{table}} in it; list the fields under \
                 partition_by, such as region or day={{time:%F}}"
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        Partitioning::parse(&self.partition_by)?;
        // A table is a folder, whatever its name looks like.
        let mut files = self.files.clone();
        if !path.to_string().ends_with('/') && path.to_string() != "-" {
            files.path = Template::parse(&format!("{path}/"))?;
        }
        files.check()
    }

    /// The fields that the partitions are made of, so that a misspelt one is noticed.
    #[doc(hidden)]
    pub fn partition_template(&self) -> Option<Template> {
        Partitioning::parse(&self.partition_by).ok().map(|partitioning| partitioning.template)
    }

    /// The most memory that the sink takes, beside a copy of the flush and a file that it is rewriting.
    #[doc(hidden)]
    pub fn memory_bound(&self) -> u64 {
        let partitions = shelf::memory_bound(self.files.rolling.max_partitions) - shelf::memory_bound(1);
        self.files.memory_bound().saturating_add(partitions).saturating_add(MAX_LEDGER_BYTES as u64)
    }

    /// The deepest folder that holds all of the sink's tables.
    pub(super) fn root(&self) -> &str {
        let (path, prefix) = (&self.files.path, self.files.path.prefix());
        if path.is_literal() { prefix } else { &prefix[..prefix.rfind('/').map_or(0, |slash| slash + 1)] }
    }

    /// The folder, below the root, of the Delta table for the rows of `table`. It is empty or ends in `/`.
    pub(super) fn folder_of(&self, table: &str) -> String {
        let no_rows = RecordBatch::new_empty(Arc::new(Schema::empty()));
        let mut path = self.files.path.bind(table, &no_rows);
        let below = &path.render(0, Escape::Path).unwrap_or_default()[self.root().len()..];
        below.split('/').filter(|name| !name.is_empty()).map(|name| format!("{name}/")).collect()
    }
}
