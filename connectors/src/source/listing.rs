//! Expands the paths, globs and folders of a source into a list of inputs.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use millpond_core::{Error, ErrorKind, Logger, Result};

use super::outputs::{InodeId, Output};

pub(super) struct ListedInput {
    /// `None` for standard input.
    pub(super) path: Option<PathBuf>,
    /// The input's name in error messages and positions. It is unique within the list.
    pub(super) origin: String,
}

impl ListedInput {
    /// A path under which the operating system knows the input.
    pub(super) fn file(&self) -> &Path {
        self.path.as_deref().unwrap_or(Path::new("/dev/stdin"))
    }
}

/// Lists the files of each path in turn. The files of a glob or a folder are sorted by name.
///
/// A glob or a folder leaves out the files that the `outputs` have written. Any other input that is also an
/// output is refused.
pub(super) fn list(paths: &[String], outputs: &[Output], log: &Logger) -> Result<Vec<ListedInput>> {
    let config = |message| Error::new(ErrorKind::Config, message);
    let written = Vec::from_iter(outputs.iter().filter_map(|output| match output {
        Output::File(path) => InodeId::at(path),
        _ => None,
    }));
    let (mut entries, mut times_listed) = (Vec::new(), HashMap::<String, usize>::new());
    for path in paths {
        let mut files = expand(path).map_err(|error| config(format!("cannot read {path}: {error}")))?;
        let is_named = path == "-" || files == [Path::new(path)];
        let is_made = |file: &Path| outputs.iter().any(|output| output.has_made(file));
        let found = files.len();
        files.retain(|file| is_named || !is_made(file));
        match found - files.len() {
            0 => {}
            all if all == found => return Err(input_is_output(path)),
            some => {
                log.warn(format_args!("{path} holds this stream's output; {some} of its files are left out"))
            }
        }
        for file in files {
            let name = if path == "-" { "stdin".into() } else { file.display().to_string() };
            let times = times_listed.entry(name.clone()).and_modify(|times| *times += 1).or_insert(1);
            let origin = if *times == 1 { name } else { format!("{name} ({times})") };
            let entry = ListedInput { path: (path != "-").then_some(file), origin };
            let file = entry.file();
            let is_written = InodeId::at(file).is_some_and(|id| written.contains(&id));
            // A file that the user has named is not refused just because records could name it too. If they
            // do, the sink finds the stream's `Claim`.
            let records_may_name =
                |output: &Output| matches!(output, Output::NamedByRecords(paths) if paths.include(file));
            let is_in_output = if is_named { is_made(file) } else { outputs.iter().any(records_may_name) };
            if is_written || is_in_output {
                return Err(input_is_output(&entry.origin));
            }
            entries.push(entry);
        }
    }
    Ok(entries)
}

fn input_is_output(name: &str) -> Error {
    Error::new(ErrorKind::Config, format!("{name} is both an input and an output; write to another path"))
}

fn expand(path: &str) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    if path == "-" {
        files.push(path.into());
    } else if path.contains(['*', '?', '[']) && !Path::new(path).exists() {
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let mut last_folder: Option<PathBuf> = None;
        for found in glob::glob_with(path, options).map_err(io::Error::other)? {
            let found = found.map_err(io::Error::other)?;
            // `**` matches a folder and then the files in that folder, which must not be read twice.
            if !last_folder.as_ref().is_some_and(|folder| found.starts_with(folder)) {
                last_folder = found.is_dir().then(|| found.clone());
                add_existing(found, &mut files)?;
            }
        }
    } else {
        add_existing(path.into(), &mut files)?;
    }
    if files.is_empty() { Err(io::Error::other("no file matches it or is in it")) } else { Ok(files) }
}

fn add_existing(path: PathBuf, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if !fs::metadata(&path)?.is_dir() {
        files.push(path);
        return Ok(());
    }
    let mut inside = fs::read_dir(&path)?.collect::<io::Result<Vec<_>>>()?;
    inside.sort_by_key(fs::DirEntry::file_name);
    for entry in inside {
        // In data lakes, such names are by convention markers and unfinished files.
        let hidden = matches!(entry.file_name().as_encoded_bytes().first(), Some(b'.' | b'_'));
        // A link to a folder may lead in a circle.
        let linked_folder = entry.file_type()?.is_symlink() && entry.path().is_dir();
        if !hidden && !linked_folder {
            add_existing(entry.path(), files)?;
        }
    }
    Ok(())
}
