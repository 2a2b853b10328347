//! The options of a `parquet` sink.

use millpond_core::settings::{HostRef, unknown_name};
use millpond_core::{Error, OnConflict, Result, Router, Template};
use parquet::basic::{self, GzipLevel, ZstdLevel};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::limits::{BATCH_BYTES, MAX_BYTES_IN_POOL, MAX_CHUNKS, MAX_GROUP_MEMORY};
use crate::sink::errors::config;
use crate::sink::rolling::Rolling;
use crate::sink::s3::{self, S3Options};
use crate::sink::{placement, spool};

const MAX_THREADS: usize = 64;

/// How the pages of a Parquet file are compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
#[schemars(extend("format" = "codec", "examples" = ["zstd", "zstd-9", "snappy", "lz4", "gzip", "none"]))]
#[non_exhaustive]
pub enum Compression {
    /// Zstandard, at a level from 1 to 22.
    Zstd(i32),
    /// Snappy.
    Snappy,
    /// LZ4, in the form that Parquet calls `LZ4_RAW`.
    Lz4,
    /// Gzip.
    Gzip,
    /// No compression.
    None,
}

impl Default for Compression {
    fn default() -> Self {
        Self::Zstd(1)
    }
}

impl TryFrom<String> for Compression {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Ok(match &*text.trim().to_ascii_lowercase() {
            "zstd" => Self::default(),
            "snappy" => Self::Snappy,
            "lz4" => Self::Lz4,
            "gzip" => Self::Gzip,
            "none" => Self::None,
            other => match other.strip_prefix("zstd-").map(str::parse) {
                Some(Ok(level @ 1..=22)) => Self::Zstd(level),
                Some(_) => return Err("the levels are zstd-1 to zstd-22".into()),
                None => return Err(unknown_name("value", &text, &["zstd", "snappy", "lz4", "gzip", "none"])),
            },
        })
    }
}

impl From<Compression> for String {
    fn from(compression: Compression) -> Self {
        match compression {
            Compression::Zstd(level) => format!("zstd-{level}"),
            Compression::Snappy => "snappy".into(),
            Compression::Lz4 => "lz4".into(),
            Compression::Gzip => "gzip".into(),
            Compression::None => "none".into(),
        }
    }
}

impl Compression {
    pub(in crate::sink) fn codec(self) -> Result<basic::Compression> {
        Ok(match self {
            Self::Zstd(level) => match ZstdLevel::try_new(level) {
                Ok(checked) if level >= 1 => basic::Compression::ZSTD(checked),
                _ => return Err(config(format!("the zstd level must be from 1 to 22, not {level}"))),
            },
            Self::Snappy => basic::Compression::SNAPPY,
            Self::Lz4 => basic::Compression::LZ4_RAW,
            Self::Gzip => basic::Compression::GZIP(GzipLevel::default()),
            Self::None => basic::Compression::UNCOMPRESSED,
        })
    }
}

/// Which of Parquet's encodings a sink may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Encodings {
    /// Only the encodings that all common readers get right.
    #[default]
    Compatible,
    /// Also delta encoding of wide differences and of text, which fastparquet cannot read.
    Smallest,
}

/// The unit that timestamps have in a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Timestamps {
    /// Timestamps keep their unit, except that seconds become milliseconds.
    #[default]
    Keep,
    /// Microseconds, which every reader takes. Finer digits are cut off.
    #[serde(rename = "us")]
    Microseconds,
}

/// A sink that writes Parquet files.
#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
#[schemars(extend("required" = ["path"]))]
#[non_exhaustive]
pub struct ParquetOptions {
    /// Where to write: a template of a folder, such as `lake/{table}/day={time:%F}/`, or of a file with an extension.
    pub path: Template,
    /// A host function that chooses each record's folder under `path`, or drops the record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path_router: Option<HostRef<Router>>,
    /// When files end.
    #[serde(flatten)]
    pub rolling: Rolling,
    /// The options for a path that starts with `s3://`.
    #[serde(flatten, skip_serializing_if = "S3Options::is_default")]
    pub s3: S3Options,
    /// zstd, zstd-1 to zstd-22, snappy, lz4, gzip or none.
    pub compression: Compression,
    /// The most rows in a row group.
    pub row_group_rows: usize,
    /// Which encodings the files may have.
    pub encodings: Encodings,
    /// Whether timestamps keep their unit, or become microseconds, which Spark needs.
    pub timestamps: Timestamps,
    /// For files of more than 1,000 columns: by how much a roll's files times their columns may exceed the
    /// number of its values.
    pub max_empty_cells: usize,
    /// Whether a row whose column has another type than the files have is rejected, has that value rescued,
    /// or starts new files.
    pub on_conflict: OnConflict,
    /// How many threads encode and compress, the egress's own included. The default is one for each core,
    /// and at most 4.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threads: Option<usize>,
    /// Whether the file that `path` names may exist at open. The rows then go into a new file beside it. A
    /// best-effort egress sets this, since its sink may meet its own file when it is opened again.
    #[serde(skip)]
    pub may_write_beside: bool,
}

impl Default for ParquetOptions {
    fn default() -> Self {
        Self::new(Template::default())
    }
}

impl ParquetOptions {
    /// The defaults, for `path`.
    pub fn new(path: Template) -> Self {
        Self {
            path,
            path_router: None,
            rolling: Rolling::default(),
            s3: S3Options::default(),
            compression: Compression::default(),
            row_group_rows: 1 << 18,
            encodings: Encodings::default(),
            timestamps: Timestamps::default(),
            max_empty_cells: 200_000,
            on_conflict: OnConflict::Fail,
            threads: None,
            may_write_beside: false,
        }
    }

    pub(super) fn router(&self) -> Option<&Router> {
        self.path_router.as_ref()?.target.as_ref()
    }

    /// Refuses options that cannot work, without touching a file.
    pub fn check(&self) -> Result<()> {
        self.rolling.check()?;
        self.compression.codec()?;
        if self.row_group_rows == 0 {
            return Err(config("row_group_rows must be above 0"));
        }
        if self.threads.is_some_and(|threads| !(1..=MAX_THREADS).contains(&threads)) {
            return Err(config(format!("threads must be from 1 to {MAX_THREADS}")));
        }
        if self.path.to_string() == "-" {
            return Err(config("Parquet cannot go to standard output; give a file or a folder"));
        }
        let source = self.path.to_string();
        let formats_itself = |key: &str| source.contains(&format!("{key}={{{key}:"));
        if let Some(PathFolderKey { key, .. }) =
            self.folder_keys().iter().find(|folder| formats_itself(&folder.key))
        {
            return Err(hidden_column(key, key));
        }
        let is_passed_over =
            |name: &&str| name.starts_with(['_', '.']) && name.contains('{') && !name.contains("{table}");
        if let Some(name) = source.split('/').find(is_passed_over) {
            return Err(config(format!(
                "readers pass over a name that starts with `_` or `.`, as {name:?} in the path does; start it with a letter"
            )));
        }
        self.s3.check(&self.path, self.names_folders(), &self.rolling)?;
        placement::check(&self.path, self.router(), self.names_folders())
    }

    /// The most memory that the sink takes, beside a copy of the flush that it is writing.
    pub(in crate::sink) fn memory_bound(&self) -> u64 {
        let varies = !self.path.is_literal() || self.path_router.is_some();
        let waiting = spool::memory_bound(if varies { self.rolling.max_partitions } else { 1 });
        // A batch can be in memory four times: twice in a merge buffer that has doubled, once sorted, and
        // once converted. The pool's rows can be there twice, as its input and its output. A row group can be
        // there three times: in its encoders, finished, and decoded again because a column has changed.
        let in_stages = 4 * BATCH_BYTES + 2 * MAX_BYTES_IN_POOL + 3 * MAX_GROUP_MEMORY + (MAX_CHUNKS << 10);
        let open_files = if varies { self.rolling.max_open_files } else { 1 } as u64;
        let upload = if s3::is_url(self.path.prefix()) {
            (open_files + 1).saturating_mul(s3::UPLOAD_BYTES)
        } else {
            0
        };
        waiting.saturating_add(in_stages as u64).saturating_add(upload)
    }

    /// The number of threads in the pool, which excludes the egress's own thread.
    pub(super) fn further_threads(&self) -> usize {
        let by_cores = || std::thread::available_parallelism().map_or(1, usize::from).min(4);
        self.threads.unwrap_or_else(by_cores) - 1
    }

    pub(super) fn names_folders(&self) -> bool {
        let path = self.path.to_string();
        let extension = path.rsplit_once('.').map_or("", |(_, extension)| extension);
        extension.is_empty() || !extension.bytes().all(|byte| byte.is_ascii_alphabetic())
    }

    /// Whether tables go to different places, and so need not agree on their columns.
    pub(super) fn keeps_tables_apart(&self) -> bool {
        self.path_router.is_some() || self.path.to_string().contains("{table}")
    }

    pub(super) fn folder_keys(&self) -> Vec<PathFolderKey> {
        let keys = self.path.folder_keys(self.names_folders()).into_iter();
        let own_column = |key: &str, field: Option<Vec<String>>| {
            field.is_some_and(|path| path.join(".").eq_ignore_ascii_case(key))
        };
        keys.map(|folder| PathFolderKey { is_column: own_column(&folder.key, folder.field), key: folder.key })
            .collect()
    }
}

/// The key of a `key=value` folder in the sink's path.
pub(super) struct PathFolderKey {
    pub key: String,
    /// Whether the folder's value is the column that has the key's name.
    pub is_column: bool,
}

/// The error for a folder whose key has the name of a column, but not that column's value.
pub(super) fn hidden_column(key: &str, column: &str) -> Error {
    config(format!(
        "the path has a folder {key}=…, whose value readers would show in the place of the column {column:?}; \
         give the folder another key"
    ))
}
