//! Keeps a stream from reading what it writes.

use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::Schema;
use glob::{MatchOptions, Pattern};
use millpond_core::{Escape, Template};
use millpond_platform::lock::Mutex;

use crate::sink::starts_unique;

/// A place that a run writes to.
#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    /// One file, which is appended to or replaced.
    File(PathBuf),
    /// Files that are appended to, and that the records name.
    NamedByRecords(Paths),
    /// Folders that get new files with this extension.
    Folders(Paths, &'static str),
}

/// The paths that a template can give.
#[derive(Clone, Debug, PartialEq)]
pub struct Paths {
    /// The folder that all of them are in.
    root: PathBuf,
    /// A glob for the rest.
    below: String,
}

impl Output {
    /// What a `jsonl` sink writes whose path names no folder.
    pub fn appended(path: &Template, table: &str) -> Self {
        match fixed(path, table) {
            Some(path) => Self::file(Path::new(&path)),
            None => Self::NamedByRecords(Paths::of(path, table)),
        }
    }

    /// The file at `path`, where `-` is standard output.
    pub fn file(path: &Path) -> Self {
        Self::File(if path == Path::new("-") { "/dev/stdout".into() } else { path.into() })
    }

    /// What a sink writes that rolls files. A router may add folders below `path`.
    pub fn rolled(path: &Template, table: &str, has_router: bool, extension: &'static str) -> Self {
        let mut paths = Paths::of(path, table);
        if !paths.below.is_empty() && !paths.below.ends_with('/') {
            paths.below.push('/');
        }
        paths.below.push_str(if has_router { "**/*" } else { "*" });
        Self::Folders(paths, extension)
    }

    /// The files of the write-ahead log in `folder`.
    pub fn log(folder: &Path) -> [Self; 2] {
        ["wal", "cursors"]
            .map(|extension| Self::Folders(Paths { root: folder.into(), below: "*".into() }, extension))
    }

    /// Whether `file` is one that such a run has put into its folders.
    pub(super) fn has_made(&self, file: &Path) -> bool {
        let (Self::Folders(paths, extension), Some(name)) = (self, file.file_name()) else { return false };
        let name = name.to_string_lossy();
        let is_ours = if file.extension().is_some_and(|own| own == *extension) {
            // Of these formats only JSON lines can be an input, so only they need a closer look.
            *extension != "jsonl" || starts_unique(&name)
        } else if *extension == "wal" {
            name == crate::wal::RESERVE
        } else {
            name.strip_prefix(['.', '_']).is_some_and(starts_unique)
        };
        is_ours && paths.include(file)
    }
}

/// The one path that `template` gives to all rows of `table`, if there is just one.
fn fixed(template: &Template, table: &str) -> Option<String> {
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let row = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row).ok()?;
    let path = template.bind(table, &row).render(0, Escape::Path).map(String::from);
    path.filter(|_| !template.varies_by_row())
}

impl Paths {
    fn of(template: &Template, table: &str) -> Self {
        let (start, pattern) = match fixed(template, table) {
            Some(path) => (path.clone(), Pattern::escape(&path)),
            None => (template.prefix().into(), with_wildcards(&template.to_string())),
        };
        let root = &start[..start.rfind('/').map_or(0, |slash| slash + 1)];
        let below = pattern[Pattern::escape(root).len()..].into();
        Self { root: Path::new(".").join(root), below }
    }

    pub(super) fn include(&self, file: &Path) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let (Ok(root), Ok(file), Ok(below)) =
            (self.root.canonicalize(), file.canonicalize(), Pattern::new(&self.below))
        else {
            return false;
        };
        file.strip_prefix(root).is_ok_and(|rest| below.matches_path_with(rest, options))
    }
}

/// A template as a glob. A value holds no slash, apart from those in a time's format.
fn with_wildcards(mut template: &str) -> String {
    let mut pattern = String::new();
    while let Some(brace) = template.find(['{', '}']) {
        pattern += &Pattern::escape(&template[..brace]);
        template = &template[brace..];
        if template.starts_with("{{") || template.starts_with("}}") {
            pattern += &template[..1];
            template = &template[2..];
            continue;
        }
        let (field, rest) = template.split_once('}').unwrap_or((template, ""));
        // Two stars in a row would mean something else.
        pattern += if pattern.ends_with('*') { "" } else { "*" };
        pattern += &"/*".repeat(field.matches('/').count());
        template = rest;
    }
    pattern + &Pattern::escape(template)
}

/// A device and an inode, which a file keeps under all its names.
pub(super) type Identity = (u64, u64);

/// None for a terminal or a socket, which does not give back what is written to it.
pub(super) fn identity(file: &Metadata) -> Option<Identity> {
    (file.is_file() || file.file_type().is_fifo()).then(|| (file.dev(), file.ino()))
}

type Claimed = Vec<(Identity, PathBuf)>;

static CLAIMS: Mutex<Vec<Weak<Claimed>>> = Mutex::new(Vec::new());

/// While this lives, no sink of the process appends to the files that it was made for.
#[derive(Debug)]
pub struct Claim {
    _files: Arc<Claimed>,
}

impl Claim {
    pub(super) fn new(files: impl Iterator<Item = PathBuf>) -> Self {
        let files = files.filter_map(|path| Some((identity(&path.metadata().ok()?)?, path)));
        let files = Arc::new(files.collect());
        let mut claims = CLAIMS.lock();
        claims.retain(|claim| claim.strong_count() > 0);
        claims.push(Arc::downgrade(&files));
        Self { _files: files }
    }
}

/// Whether a stream has claimed `file` as its input.
pub(crate) fn is_claimed(file: &Metadata) -> bool {
    let Some(wanted) = identity(file) else { return false };
    // The inode of an input that was deleted may since have gone to another file.
    let is_it = |(claimed, path): &(Identity, PathBuf)| {
        *claimed == wanted && path.metadata().is_ok_and(|file| identity(&file) == Some(wanted))
    };
    CLAIMS.lock().iter().filter_map(Weak::upgrade).any(|files| files.iter().any(is_it))
}
