//! The `jsonl` sink: a line of JSON for each row.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use millpond_core::{Error, ErrorKind, Flush, Logger, Result, Router, Sink, Template};

use super::append::Append;
use super::files::Files;
use super::folder::Folder;
use super::format::{Encoding, Format, Room, Spans};
use super::placement::{self, Placement};
use super::s3::{self, S3Options};
use super::store::Store;
use super::{Rolling, disk, pipe};
use crate::json::Encoder;

/// Lines go to the store in pieces of about this size.
const PIECE_BYTES: usize = 128 << 10;
/// How long appended rows wait for others to share a sync with.
const SYNC_AFTER: Duration = Duration::from_secs(1);

/// The options of a `jsonl` sink.
#[derive(Clone)]
#[non_exhaustive]
pub struct JsonlOptions {
    /// A folder of rolled files if it ends in `/`, and otherwise a file to append to.
    pub path: Template,
    /// Chooses each record's folder under `path`, or drops the record.
    pub path_router: Option<Router>,
    /// When rolled files end. Only `max_open_files` applies to appended ones.
    pub rolling: Rolling,
    /// For a path that starts with `s3://`.
    pub s3: S3Options,
}

impl JsonlOptions {
    /// The defaults, for `path`.
    pub fn new(path: Template) -> Self {
        Self { path, path_router: None, rolling: Rolling::default(), s3: S3Options::default() }
    }

    /// Refuses options that cannot work, without touching a file.
    pub fn check(&self) -> Result<()> {
        self.rolling.check()?;
        let path = self.path.to_string();
        if [".gz", ".zst"].iter().any(|extension| path.ends_with(extension)) {
            let message = format!("the path {path:?} names a compressed file, and jsonl writes plain text");
            return Err(Error::new(ErrorKind::Config, message));
        }
        self.s3.check(&self.path, self.names_folders(), &self.rolling)?;
        placement::check(&self.path, self.path_router.as_ref(), self.names_folders())
    }

    fn names_folders(&self) -> bool {
        self.path.to_string().ends_with('/')
    }
}

impl fmt::Debug for JsonlOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JsonlOptions")
            .field("path", &self.path)
            .field("path_router", &self.path_router.is_some())
            .field("rolling", &self.rolling)
            .field("s3", &self.s3)
            .finish()
    }
}

impl PartialEq for JsonlOptions {
    fn eq(&self, other: &Self) -> bool {
        (&self.path, &self.rolling, &self.s3) == (&other.path, &other.rolling, &other.s3)
            && placement::same_router(&self.path_router, &other.path_router)
    }
}

/// Opens a `jsonl` sink. It makes its folder or file now, so a path that cannot work fails here.
pub fn jsonl(options: &JsonlOptions, log: &Logger) -> Result<Box<dyn Sink>> {
    options.check()?;
    let placement = Placement::new(&options.path, options.path_router.as_ref(), options.names_folders());
    let root = placement.root();
    if placement.names_folders() {
        let store =
            if s3::is_url(root) { options.s3.open(root, log)? } else { Box::new(Folder::open(root, log)?) };
        return Ok(Files::boxed(Lines, placement, store, options.rolling.clone(), log));
    }
    let mut store = Box::new(Append::open(root, log)?);
    match placement.fixed() {
        Some(path) if Path::new(path).is_dir() => {
            let message = format!("{path} is a folder; end the path with / to write rolled files into it");
            return Err(Error::new(ErrorKind::Config, message));
        }
        Some(path) => match pipe::special(Path::new(path)) {
            Some(sink) => return Ok(sink),
            None => drop(store.create(&path[root.len()..]).map_err(disk::at_open)?),
        },
        None => drop(Folder::open(root, log)?),
    }
    let rolling = Rolling {
        max_file_bytes: u64::MAX,
        max_file_rows: None,
        max_file_age: SYNC_AFTER,
        ..options.rolling
    };
    Ok(Files::boxed(Lines, placement, store, rolling, log))
}

struct Lines;

impl Format for Lines {
    const EXTENSION: &str = "jsonl";
    const FILE_PER_TABLE: bool = false;
    type Tables<'a> = Vec<Encoder<'a>>;
    type File = Vec<u8>;

    fn prepare<'a>(&mut self, flush: &'a Flush) -> Result<Vec<Encoder<'a>>> {
        Encoder::for_tables(flush)
    }

    fn start(&self, _: &Vec<Encoder<'_>>, _: usize) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn encode(
        out: &mut Vec<u8>,
        tables: &mut Vec<Encoder<'_>>,
        spans: &mut Spans,
        room: Room,
    ) -> Result<usize> {
        let length = out.len() + room.bytes.min(PIECE_BYTES);
        let mut rows = 0;
        while out.len() < length
            && let Some(span) = spans.first(room.rows - rows)
        {
            let count = tables[span.table].lines_until(span.rows, length, out);
            spans.advance(count);
            rows += count;
        }
        Ok(rows)
    }
}

impl Encoding for Vec<u8> {
    fn output(&mut self) -> &mut Vec<u8> {
        self
    }

    fn end(self) -> Result<Vec<u8>> {
        Ok(self)
    }
}
