//! Removes the hidden files that a killed process left behind.
//!
//! An unfinished file has a name only where the system cannot create a file without one. Its writer holds a
//! lock on it, which the kernel releases when the process dies.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::name;

/// A file that changed more recently may have a writer whose lock cannot be seen from here.
const MIN_AGE: Duration = Duration::from_secs(120);
/// A sweep stops after this many entries, so that a large lake does not delay the start.
const MAX_ENTRIES: usize = 100_000;

/// A new name for an unfinished file in `folder`.
pub(super) fn hidden_name(folder: &Path) -> PathBuf {
    folder.join(format!(".{}.tmp", name::unique()))
}

/// Removes dead writers' files from `root`, and from the folders under it if `deep`.
pub(super) fn sweep(root: &Path, deep: bool) {
    let (mut folders, mut seen) = (vec![root.to_owned()], 0);
    while let Some(folder) = folders.pop().filter(|_| seen < MAX_ENTRIES) {
        let known = folders.len();
        for entry in folder.read_dir().into_iter().flatten().flatten().take(MAX_ENTRIES) {
            seen += 1;
            let name = entry.file_name();
            match name.to_string_lossy().strip_prefix('.') {
                Some(rest) if rest.ends_with(".tmp") && name::starts_unique(rest) => {
                    remove_if_dead(&entry.path())
                }
                None if deep && entry.file_type().is_ok_and(|kind| kind.is_dir()) => {
                    folders.push(entry.path())
                }
                _ => {}
            }
        }
        // The folders that sort last are visited first, since in a lake that is partitioned by time they were
        // written last.
        folders[known..].sort();
    }
}

fn remove_if_dead(path: &Path) {
    let age = path
        .symlink_metadata()
        .ok()
        .filter(|file| file.is_file())
        .and_then(|file| file.modified().ok()?.elapsed().ok());
    if age.is_some_and(|age| age >= MIN_AGE)
        && File::open(path).is_ok_and(|file| file.try_lock_shared().is_ok())
    {
        _ = fs::remove_file(path);
    }
}
