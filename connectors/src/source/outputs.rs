//! Prevents a stream from reading the files that its own run writes.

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
    /// Files that are appended to, whose names come from the records.
    NamedByRecords(TemplatePaths),
    /// Folders that get new files with this extension.
    Folders(TemplatePaths, &'static str),
}

/// All the paths that a template can produce.
#[derive(Clone, Debug, PartialEq)]
pub struct TemplatePaths {
    /// The folder that contains all the paths.
    root: PathBuf,
    /// A glob for the part of a path below `root`.
    below: String,
}

impl Output {
    /// The output of a `jsonl` sink whose path names a file and not a folder.
    pub fn appended(path: &Template, table: &str) -> Self {
        match fixed_path(path, table) {
            Some(path) => Self::file(Path::new(&path)),
            None => Self::NamedByRecords(TemplatePaths::of(path, table)),
        }
    }

    /// The file at `path`, where `-` is standard output.
    pub fn file(path: &Path) -> Self {
        Self::File(if path == Path::new("-") { "/dev/stdout".into() } else { path.into() })
    }

    /// The output of a sink that rolls files. A router may add folders below `path`.
    pub fn rolled(path: &Template, table: &str, has_router: bool, extension: &'static str) -> Self {
        let mut paths = TemplatePaths::of(path, table);
        if !paths.below.is_empty() && !paths.below.ends_with('/') {
            paths.below.push('/');
        }
        paths.below.push_str(if has_router { "**/*" } else { "*" });
        Self::Folders(paths, extension)
    }

    /// The files of the write-ahead log in `folder`.
    pub fn log(folder: &Path) -> [Self; 2] {
        ["wal", "cursors"].map(|extension| {
            Self::Folders(TemplatePaths { root: folder.into(), below: "*".into() }, extension)
        })
    }

    /// Whether a run with this output has written `file`, judging by the file's folder and name.
    pub(super) fn has_made(&self, file: &Path) -> bool {
        let (Self::Folders(paths, extension), Some(name)) = (self, file.file_name()) else { return false };
        let name = name.to_string_lossy();
        let is_ours = if file.extension().is_some_and(|own| own == *extension) {
            // A user's own input can have the extension `jsonl` too, so such a file must also have a sink's
            // name.
            *extension != "jsonl" || starts_unique(&name)
        } else if *extension == "wal" {
            name == crate::wal::RESERVE
        } else {
            name.strip_prefix(['.', '_']).is_some_and(starts_unique)
        };
        is_ours && paths.include(file)
    }
}

/// Returns the path that `template` gives to the rows of `table`, if it is the same for all rows.
fn fixed_path(template: &Template, table: &str) -> Option<String> {
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let row = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row).ok()?;
    let path = template.bind(table, &row).render(0, Escape::Path).map(String::from);
    path.filter(|_| !template.varies_by_row())
}

impl TemplatePaths {
    fn of(template: &Template, table: &str) -> Self {
        let (start, pattern) = match fixed_path(template, table) {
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

/// Turns a template into a glob. A field's value has no slash, except for the slashes in a time format.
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
        // In a glob, `**` would match any number of folders.
        pattern += if pattern.ends_with('*') { "" } else { "*" };
        pattern += &"/*".repeat(field.matches('/').count());
        template = rest;
    }
    pattern + &Pattern::escape(template)
}

/// Identifies a file under any of its names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct InodeId {
    device: u64,
    inode: u64,
}

impl InodeId {
    /// Returns `None` for a terminal or a socket, from which a program cannot read back what it wrote.
    fn of(file: &Metadata) -> Option<Self> {
        (file.is_file() || file.file_type().is_fifo()).then(|| Self { device: file.dev(), inode: file.ino() })
    }

    pub(super) fn at(path: &Path) -> Option<Self> {
        Self::of(&path.metadata().ok()?)
    }
}

#[derive(Debug)]
struct ClaimedFile {
    id: InodeId,
    path: PathBuf,
}

static CLAIMS: Mutex<Vec<Weak<Vec<ClaimedFile>>>> = Mutex::new(Vec::new());

/// While a claim exists, no sink in this process appends to the claimed input files.
#[derive(Debug)]
pub struct Claim {
    _files: Arc<Vec<ClaimedFile>>,
}

impl Claim {
    pub(super) fn new(files: impl Iterator<Item = PathBuf>) -> Self {
        let files = files.filter_map(|path| Some(ClaimedFile { id: InodeId::at(&path)?, path }));
        let files = Arc::new(files.collect());
        let mut claims = CLAIMS.lock();
        claims.retain(|claim| claim.strong_count() > 0);
        claims.push(Arc::downgrade(&files));
        Self { _files: files }
    }
}

/// Whether a stream has claimed `file` as its input.
pub(crate) fn is_claimed(file: &Metadata) -> bool {
    let Some(wanted) = InodeId::of(file) else { return false };
    // The inode of an input that was deleted may since have gone to another file.
    let is_wanted =
        |claimed: &ClaimedFile| claimed.id == wanted && InodeId::at(&claimed.path) == Some(wanted);
    CLAIMS.lock().iter().filter_map(Weak::upgrade).any(|files| files.iter().any(is_wanted))
}
