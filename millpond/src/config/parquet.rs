//! The keys that only a `parquet` sink has.

use millpond_connectors::sink::{Compression, Encodings, ParquetOptions, Timestamps};
use millpond_core::OnConflict;
use serde_json::{Value as Json, json};

use super::forms::{Choice, Count};
use super::keys::{Context, Form, Key, Maybe, Section, key};
use super::node::{Fault, Node};
use super::sink::{Files, ON_CONFLICT};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Options {
    compression: Compression,
    row_group_rows: usize,
    encodings: Encodings,
    timestamps: Timestamps,
    max_empty_cells: usize,
    threads: Option<usize>,
    pub(super) on_conflict: OnConflict,
    /// It has no key. A best-effort egress sets it, since its sink may meet its own file when it is opened again.
    pub(super) may_write_beside: bool,
}

impl Default for Options {
    fn default() -> Self {
        let ParquetOptions {
            compression,
            row_group_rows,
            encodings,
            timestamps,
            max_empty_cells,
            on_conflict,
            threads,
            may_write_beside,
            ..
        } = ParquetOptions::new(Files::default().path);
        Self {
            compression,
            row_group_rows,
            encodings,
            timestamps,
            max_empty_cells,
            on_conflict,
            threads,
            may_write_beside,
        }
    }
}

impl Section for Options {
    #[rustfmt::skip]
    fn keys(&mut self) -> Vec<Key<'_>> {
        vec![
            key("compression", Codec, &mut self.compression,
                "zstd, zstd-1 to zstd-22, snappy, lz4, gzip or none."),
            key("row_group_rows", Count, &mut self.row_group_rows, "The most rows in a row group."),
            key("encodings", ENCODINGS, &mut self.encodings,
                "Only the encodings that all common readers get right, or the smallest of all."),
            key("timestamps", TIMESTAMPS, &mut self.timestamps,
                "Whether timestamps keep their unit, or become microseconds, which Spark needs."),
            key("max_empty_cells", Count, &mut self.max_empty_cells,
                "Past 1,000 columns: by how much a roll's files times their columns may exceed its values."),
            key("on_conflict", ON_CONFLICT, &mut self.on_conflict,
                "Whether rows whose column has another type than the files' are rejected, have that value rescued, or start new files."),
            key("threads", Maybe(Count), &mut self.threads,
                "How many threads encode and compress. The default is one for each core, and at most 4."),
        ]
    }
}

impl Options {
    pub(super) fn with(&self, files: &Files) -> ParquetOptions {
        let mut options = ParquetOptions::new(files.path.clone());
        options.path_router = files.router();
        options.rolling = files.rolling.clone();
        options.s3 = files.s3.options();
        options.compression = self.compression;
        options.row_group_rows = self.row_group_rows;
        options.encodings = self.encodings;
        options.timestamps = self.timestamps;
        options.max_empty_cells = self.max_empty_cells;
        options.on_conflict = self.on_conflict;
        options.threads = self.threads;
        options.may_write_beside = self.may_write_beside;
        options
    }
}

const ENCODINGS: Choice<Encodings> =
    Choice(&[("compatible", Encodings::Compatible), ("smallest", Encodings::Smallest)]);
const TIMESTAMPS: Choice<Timestamps> =
    Choice(&[("keep", Timestamps::Keep), ("us", Timestamps::Microseconds)]);

pub(super) struct Codec;

const CODECS: Choice<Compression> = Choice(&[
    ("zstd", Compression::Zstd(1)),
    ("snappy", Compression::Snappy),
    ("lz4", Compression::Lz4),
    ("gzip", Compression::Gzip),
    ("none", Compression::None),
]);

impl Form<Compression> for Codec {
    fn read(&self, node: &Node, context: &Context) -> Result<Compression, Fault> {
        match node.scalar("a codec")?.to_ascii_lowercase().strip_prefix("zstd-").map(str::parse) {
            Some(Ok(level @ 1..=22)) => Ok(Compression::Zstd(level)),
            Some(_) => Err(node.fault("the levels are zstd-1 to zstd-22")),
            None => CODECS.read(node, context),
        }
    }

    fn show(&self, value: &Compression) -> Option<Node> {
        match value {
            Compression::Zstd(level) => Some(Node::text(format!("zstd-{level}"))),
            _ => CODECS.show(value),
        }
    }

    fn schema(&self) -> Json {
        json!({"anyOf": [CODECS.schema(), {"type": "string", "pattern": "^zstd-[0-9]+$"}]})
    }
}
