//! Which files the paths of a source mean.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use millpond_core::{Error, ErrorKind, Logger, Result};

use super::outputs::{Output, identity};

pub(super) struct Entry {
    /// None for standard input.
    pub(super) path: Option<PathBuf>,
    /// What messages and positions call it. No other entry has the same.
    pub(super) origin: String,
}

impl Entry {
    /// A path by which the system knows it.
    pub(super) fn file(&self) -> &Path {
        self.path.as_deref().unwrap_or(Path::new("/dev/stdin"))
    }
}

/// The files of each path in turn, those of a glob or a folder sorted by name.
///
/// A glob or a folder leaves out the files that the `outputs` have made. Any other input that is
/// also an output is refused.
pub(super) fn list(paths: &[String], outputs: &[Output], log: &Logger) -> Result<Vec<Entry>> {
    let config = |message| Error::new(ErrorKind::Config, message);
    let written = Vec::from_iter(outputs.iter().filter_map(|output| match output {
        Output::File(path) => identity(&path.metadata().ok()?),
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
            all if all == found => return Err(config(format!("{path} is both an input and an output"))),
            some => {
                log.warn(format_args!("{path} holds this stream's output; {some} of its files are left out"))
            }
        }
        for file in files {
            let name = if path == "-" { "stdin".into() } else { file.display().to_string() };
            let times = times_listed.entry(name.clone()).and_modify(|times| *times += 1).or_insert(1);
            let origin = if *times == 1 { name } else { format!("{name} ({times})") };
            let entry = Entry { path: (path != "-").then_some(file), origin };
            let file = entry.file();
            // Whether the records name a file that the user has named too shows only when they come.
            let may_be_named =
                |output: &Output| matches!(output, Output::NamedByRecords(paths) if paths.include(file));
            if file
                .metadata()
                .ok()
                .and_then(|file| identity(&file))
                .is_some_and(|file| written.contains(&file))
                || if is_named { is_made(file) } else { outputs.iter().any(may_be_named) }
            {
                return Err(config(format!("{} is both an input and an output", entry.origin)));
            }
            entries.push(entry);
        }
    }
    Ok(entries)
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
            // `**` finds a folder and then what is in it, which must not be read twice.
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
        // By a custom of data lakes, such names are markers and unfinished files.
        let hidden = matches!(entry.file_name().as_encoded_bytes().first(), Some(b'.' | b'_'));
        // A link to a folder may lead in a circle.
        let linked_folder = entry.file_type()?.is_symlink() && entry.path().is_dir();
        if !hidden && !linked_folder {
            add_existing(entry.path(), files)?;
        }
    }
    Ok(())
}
