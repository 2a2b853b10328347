//! The `jsonl` sink: a line of JSON for each row.

use std::path::Path;
use std::time::Duration;

use millpond_core::settings::HostRef;
use millpond_core::{Error, ErrorKind, Logger, Result, Router, Sink, Template};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::append::AppendStore;
use super::file_sink::FileSink;
use super::folder::FolderStore;
use super::lines::JsonLinesFormat;
use super::placement::{self, Placement};
use super::rolling::Rolling;
use super::s3::{self, S3Options};
use super::settings::SinkSettings;
use super::spool::{self, Spool};
use super::store::Store;
use super::{disk, pipe};
use crate::source::Output;

/// How long appended rows wait for others to share a sync with.
const SYNC_AFTER: Duration = Duration::from_secs(1);

/// A sink that writes a line of JSON for each row.
#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
#[schemars(extend("required" = ["path"]))]
#[non_exhaustive]
pub struct JsonlOptions {
    /// Where to write: a template of a file to append to or, if it ends in `/`, of a folder of rolled files.
    pub path: Template,
    /// A host function that chooses each record's folder under `path`, or drops the record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path_router: Option<HostRef<Router>>,
    /// When rolled files end. Only `max_open_files` and `max_partitions` apply to appended files.
    #[serde(flatten)]
    pub rolling: Rolling,
    /// The options for a path that starts with `s3://`.
    #[serde(flatten, skip_serializing_if = "S3Options::is_default")]
    pub s3: S3Options,
}

impl Default for JsonlOptions {
    fn default() -> Self {
        Self::new(Template::default())
    }
}

impl JsonlOptions {
    /// The defaults, for `path`.
    pub fn new(path: Template) -> Self {
        Self { path, path_router: None, rolling: Rolling::default(), s3: S3Options::default() }
    }

    fn names_folders(&self) -> bool {
        self.path.to_string().ends_with('/')
    }

    fn router(&self) -> Option<&Router> {
        self.path_router.as_ref()?.target.as_ref()
    }
}

impl SinkSettings for JsonlOptions {
    fn open(&self, log: &Logger) -> Result<Box<dyn Sink>> {
        jsonl(self, log)
    }

    fn check(&self) -> Result<()> {
        self.rolling.check()?;
        let path = self.path.to_string();
        if [".gz", ".zst"].iter().any(|extension| path.ends_with(extension)) {
            let message = format!("the path {path:?} names a compressed file, and jsonl writes plain text");
            return Err(Error::new(ErrorKind::Config, message));
        }
        self.s3.check(&self.path, self.names_folders(), &self.rolling)?;
        placement::check(&self.path, self.router(), self.names_folders())
    }

    fn memory_bound(&self) -> Option<u64> {
        let varies = !self.path.is_literal() || self.path_router.is_some();
        let open_files = if varies { self.rolling.max_open_files } else { 1 } as u64;
        let waiting = if varies { spool::memory_bound(self.rolling.max_partitions) } else { 0 };
        let each = JsonLinesFormat::OPEN_FILE_BYTES
            + if s3::is_url(self.path.prefix()) { s3::UPLOAD_BYTES } else { 0 };
        Some(waiting.saturating_add(open_files.saturating_mul(each)))
    }

    fn templates(&self) -> Vec<Template> {
        vec![self.path.clone()]
    }

    fn router_mut(&mut self) -> Option<&mut HostRef<Router>> {
        self.path_router.as_mut()
    }

    fn output(&self, table: &str) -> Option<Output> {
        Some(if self.names_folders() {
            Output::rolled(&self.path, table, self.path_router.is_some(), "jsonl")
        } else {
            Output::appended(&self.path, table)
        })
    }

    fn appended_file(&self) -> Option<&str> {
        let path = self.path.prefix();
        let is_device = path == "-" || path.starts_with("/dev/");
        (self.path.is_literal() && !self.names_folders() && !is_device).then_some(path)
    }
}

/// Opens a `jsonl` sink. It makes its folder or file now, so a path that cannot work fails here.
pub fn jsonl(options: &JsonlOptions, log: &Logger) -> Result<Box<dyn Sink>> {
    options.check()?;
    let placement = Placement::new(
        &options.path,
        options.router(),
        options.names_folders(),
        options.rolling.max_partitions,
    );
    let root = placement.root();
    let spool = Spool::new(root)?;
    if placement.names_folders() {
        let store = if s3::is_url(root) {
            options.s3.open(root, log)?
        } else {
            Box::new(FolderStore::for_rolled_files(root, log)?)
        };
        let lines = JsonLinesFormat::new(placement, options.rolling.clone(), spool, log);
        return Ok(FileSink::whole(lines, store, log));
    }
    let mut store = Box::new(AppendStore::open(root, log)?);
    match placement.fixed() {
        Some(path) if Path::new(path).is_dir() => {
            let message = format!("{path} is a folder; end the path with / to write rolled files into it");
            return Err(Error::new(ErrorKind::Config, message));
        }
        Some(path) => match pipe::special(Path::new(path)) {
            Some(sink) => return Ok(sink),
            None => drop(store.create(&path[root.len()..]).map_err(disk::at_open)?),
        },
        None => drop(FolderStore::for_named_files(root, log)?),
    }
    let rolling = Rolling { max_file_age: SYNC_AFTER, ..options.rolling.unlimited() };
    Ok(FileSink::appended(JsonLinesFormat::new(placement, rolling, spool, log), store))
}
