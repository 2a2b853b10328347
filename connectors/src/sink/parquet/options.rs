//! The options of a `parquet` sink.

use std::fmt;

use millpond_core::{OnConflict, Result, Router, Template};
use parquet::basic::{self, GzipLevel, ZstdLevel};

use super::lake::MAX_CHUNKS;
use super::open_groups::{MAX_BYTES_IN_POOL, MAX_GROUP_MEMORY};
use super::{BATCH_BYTES, columns, config};
use crate::sink::s3::{self, S3Options};
use crate::sink::{Rolling, placement, shelf};

const MAX_THREADS: usize = 64;

/// How the pages of a Parquet file are compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encodings {
    /// Those that all common readers get right.
    #[default]
    Compatible,
    /// Also wide differences, and text with no dictionary, which fastparquet cannot read.
    Smallest,
}

/// The unit that timestamps have in a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Timestamps {
    /// Their own, except that seconds become milliseconds.
    #[default]
    Keep,
    /// Microseconds, which every reader takes. Finer digits are cut off.
    Microseconds,
}

/// The options of a `parquet` sink.
#[derive(Clone)]
#[non_exhaustive]
pub struct ParquetOptions {
    /// A folder of rolled files or, if it ends in an extension such as `.parquet`, a file.
    pub path: Template,
    /// Chooses each record's folder under `path`, or drops the record.
    pub path_router: Option<Router>,
    /// When files end.
    pub rolling: Rolling,
    /// For a path that starts with `s3://`.
    pub s3: S3Options,
    /// The default is Zstandard at level 1.
    pub compression: Compression,
    /// No row group has more rows. The default is 262,144.
    pub row_group_rows: usize,
    /// Which encodings files may have.
    pub encodings: Encodings,
    /// The unit of timestamps.
    pub timestamps: Timestamps,
    /// For files of more than 1,000 columns: by how much a roll's files times their columns may
    /// exceed its values. The default is 200,000.
    pub max_empty_cells: usize,
    /// Whether rows whose column has another type than the files' are rejected, or start new files.
    pub on_conflict: OnConflict,
    /// How many threads encode and compress, the egress's own included. The default is one for each core,
    /// and at most 4.
    pub threads: Option<usize>,
    /// Whether a file with the given name may exist at open. The rows then go into a new file beside it.
    pub may_write_beside: bool,
}

impl ParquetOptions {
    /// The defaults, for `path`.
    pub fn new(path: Template) -> Self {
        let (rolling, s3, compression, encodings, timestamps) = Default::default();
        let (row_group_rows, max_empty_cells) = (1 << 18, 200_000);
        Self {
            path,
            path_router: None,
            rolling,
            s3,
            compression,
            row_group_rows,
            encodings,
            timestamps,
            max_empty_cells,
            on_conflict: OnConflict::Fail,
            threads: None,
            may_write_beside: false,
        }
    }

    /// Refuses options that cannot work, without touching a file.
    pub fn check(&self) -> Result<()> {
        self.rolling.check()?;
        self.compression.codec()?;
        if self.row_group_rows == 0 {
            return Err(config("row_group_rows must be above 0".into()));
        }
        if self.threads.is_some_and(|threads| !(1..=MAX_THREADS).contains(&threads)) {
            return Err(config(format!("threads must be from 1 to {MAX_THREADS}")));
        }
        if self.path.to_string() == "-" {
            return Err(config("Parquet cannot go to standard output; give a file or a folder".into()));
        }
        let source = self.path.to_string();
        let formats_itself = |key: &str| source.contains(&format!("{key}={{{key}:"));
        if let Some((key, _)) = self.folder_keys().iter().find(|(key, _)| formats_itself(key)) {
            return Err(columns::hidden_column(key, key));
        }
        let is_passed_over =
            |name: &&str| name.starts_with(['_', '.']) && name.contains('{') && !name.contains("{table}");
        if let Some(name) = source.split('/').find(is_passed_over) {
            return Err(config(format!(
                "readers pass over a name that starts with `_` or `.`, as {name:?} in the path does; start it with a letter"
            )));
        }
        self.s3.check(&self.path, self.names_folders(), &self.rolling)?;
        placement::check(&self.path, self.path_router.as_ref(), self.names_folders())
    }

    /// The most memory that the sink takes, beside a copy of the flush that it is writing.
    #[doc(hidden)]
    pub fn memory_bound(&self) -> u64 {
        let varies = !self.path.is_literal() || self.path_router.is_some();
        let waiting = shelf::memory_bound(if varies { self.rolling.max_partitions } else { 1 });
        // A batch is there as merged, in a buffer that has doubled, as sorted, and as converted. Rows
        // that the pool has are there as they came and as it leaves them. A row
        // group is there in its encoders, finished, and read back with a changed column.
        let in_stages = 4 * BATCH_BYTES + 2 * MAX_BYTES_IN_POOL + 3 * MAX_GROUP_MEMORY + (MAX_CHUNKS << 10);
        let open_files = if varies { self.rolling.max_open_files } else { 1 } as u64;
        let upload = if s3::is_url(self.path.prefix()) {
            (open_files + 1).saturating_mul(s3::UPLOAD_BYTES)
        } else {
            0
        };
        waiting.saturating_add(in_stages as u64).saturating_add(upload)
    }

    /// The threads beside the egress's own.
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

    /// The key of each `key=value` folder, and whether its value is the column of that name.
    pub(super) fn folder_keys(&self) -> Vec<(String, bool)> {
        let keys = self.path.folder_keys(self.names_folders()).into_iter();
        let own_column = |key: &str, field: Option<Vec<String>>| {
            field.is_some_and(|path| path.join(".").eq_ignore_ascii_case(key))
        };
        keys.map(|folder| (folder.key.clone(), own_column(&folder.key, folder.field))).collect()
    }
}

impl fmt::Debug for ParquetOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ParquetOptions")
            .field("path", &self.path)
            .field("path_router", &self.path_router.is_some())
            .field("rolling", &self.rolling)
            .field("s3", &self.s3)
            .field("compression", &self.compression)
            .field("row_group_rows", &self.row_group_rows)
            .field("encodings", &self.encodings)
            .field("timestamps", &self.timestamps)
            .field("max_empty_cells", &self.max_empty_cells)
            .field("on_conflict", &self.on_conflict)
            .field("threads", &self.threads)
            .finish()
    }
}

impl PartialEq for ParquetOptions {
    fn eq(&self, other: &Self) -> bool {
        let place = |o: &Self| (o.path.clone(), o.rolling.clone(), o.s3.clone());
        let form = |o: &Self| {
            (
                o.compression,
                o.row_group_rows,
                o.encodings,
                o.timestamps,
                o.max_empty_cells,
                o.on_conflict,
                o.threads,
            )
        };
        (place(self), form(self)) == (place(other), form(other))
            && placement::same_router(&self.path_router, &other.path_router)
    }
}
