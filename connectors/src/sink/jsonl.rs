//! The `jsonl` sink: a line of JSON for each row.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use millpond_core::{Error, ErrorKind, Logger, Result, Router, Sink, Template};

use super::append::Append;
use super::files::Files;
use super::folder::Folder;
use super::lines::Lines;
use super::placement::{self, Placement};
use super::s3::{self, S3Options};
use super::shelf::{self, Shelf};
use super::store::Store;
use super::{Rolling, disk, pipe};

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
    /// When rolled files end. Only `max_open_files` and `max_partitions` apply to appended ones.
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

    /// The most memory that the sink takes, beside the text of the flush that it is writing.
    #[doc(hidden)]
    pub fn memory_bound(&self) -> u64 {
        let varies = !self.path.is_literal() || self.path_router.is_some();
        let open_files = if varies { self.rolling.max_open_files } else { 1 } as u64;
        let waiting = if varies { shelf::memory_bound(self.rolling.max_partitions) } else { 0 };
        let each = Lines::OPEN_FILE_BYTES + if s3::is_url(self.path.prefix()) { s3::UPLOAD_BYTES } else { 0 };
        waiting.saturating_add(open_files.saturating_mul(each))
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
    let (router, most) = (options.path_router.as_ref(), options.rolling.max_partitions);
    let placement = Placement::new(&options.path, router, options.names_folders(), most);
    let root = placement.root();
    let shelf = Shelf::new(root)?;
    if placement.names_folders() {
        let store = if s3::is_url(root) {
            options.s3.open(root, log)?
        } else {
            Box::new(Folder::for_rolled_files(root, log)?)
        };
        let lines = Lines::new(placement, options.rolling.clone(), shelf, log);
        return Ok(Files::whole(lines, store, log));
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
        None => drop(Folder::for_named_files(root, log)?),
    }
    let rolling = Rolling { max_file_age: SYNC_AFTER, ..options.rolling.unlimited() };
    Ok(Files::appended(Lines::new(placement, rolling, shelf, log), store))
}
