//! The log's folder: its lock, the names of its files, and the calls that create, sync and remove them.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use millpond_core::{Error, ErrorKind, Result};

pub(super) fn wal_error(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Wal, message)
}

/// The name of the file that sets disk space aside, to be released when the disk is full.
pub(crate) const RESERVE: &str = "reserve";

/// Returns a function for `map_err` that names the failed action and its path.
pub(super) fn cannot<'a>(action: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Error + 'a {
    move |error| wal_error(format!("the log cannot {action} {}: {error}", path.display()))
}

/// The pause before a call is tried again after a shortage. See [`is_shortage`].
pub(super) const SHORTAGE_PAUSE: Duration = Duration::from_millis(10);

/// Whether the process has run out of descriptors or memory, which may be temporary.
pub(super) fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

/// Opens a file for writing. A new file can be read only by its owner.
pub(super) fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

pub(super) fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(cannot("remove", path)(error)),
        _ => Ok(()),
    }
}

pub(super) fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).map_err(cannot("sync", path))
}

/// Rewrites a file's bytes from offset `from` to its end, so that the next sync covers them.
///
/// After a sync has failed, the kernel keeps the pages in its cache and marks them as written. Reads still
/// return them, and a later sync succeeds without writing them, even in another process.
pub(super) fn write_again(path: &Path, from: u64) -> io::Result<()> {
    const STEP: u64 = 1 << 20;
    let (file, mut bytes) = (open_private(path)?, Vec::new());
    let len = file.metadata()?.len();
    (from..len).step_by(STEP as usize).try_for_each(|at| {
        bytes.resize(STEP.min(len - at) as usize, 0);
        file.read_exact_at(&mut bytes, at)?;
        file.write_all_at(&bytes, at)
    })
}

#[derive(Clone)]
pub(super) struct LogFolder(pub PathBuf);

/// The lock that keeps other processes out of the folder. The kernel releases it when the process dies.
pub(super) struct FolderLock(File);

impl Drop for FolderLock {
    fn drop(&mut self) {
        // Closing would not be enough while a forked child has a copy of the descriptor.
        let _ = self.0.unlock();
    }
}

impl LogFolder {
    /// Creates the folder if it is missing, and locks it.
    pub(super) fn take(path: &Path) -> Result<(Self, FolderLock)> {
        // The host may change its working folder later.
        let path = std::path::absolute(path).map_err(cannot("find", path))?;
        let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&path)
            .map_err(cannot("make the folder", &path))?;
        path.ancestors().skip(1).take(missing).try_for_each(sync)?;
        let lock = path.join("lock");
        let file = open_private(&lock).map_err(cannot("open", &lock))?;
        match file.try_lock() {
            Ok(()) => Ok((Self(path), FolderLock(file))),
            Err(TryLockError::WouldBlock) => Err(wal_error(format!(
                "the log in {} is in use by another process or pipeline; give each a folder of its own",
                path.display()
            ))),
            Err(TryLockError::Error(error)) => Err(cannot("lock", &lock)(error)),
        }
    }

    pub(super) fn segment(&self, track: &str, number: u32) -> PathBuf {
        self.0.join(format!("{track}.{number:010}.wal"))
    }

    /// The free bytes of the folder's file system, or `u64::MAX` if the file system does not report them.
    pub(super) fn free_bytes(&self) -> u64 {
        let figures = rustix::fs::statvfs(&self.0).ok().filter(|figures| figures.f_blocks > 0);
        figures.map_or(u64::MAX, |figures| figures.f_bavail.saturating_mul(figures.f_frsize))
    }

    pub(super) fn reserve(&self) -> PathBuf {
        self.0.join(RESERVE)
    }

    pub(super) fn cursors(&self, track: &str) -> PathBuf {
        self.0.join(format!("{track}.cursors"))
    }

    /// Lists each track with the numbers of its segments, both oldest first. Other files are ignored.
    pub(super) fn tracks(&self) -> Result<BTreeMap<String, Vec<u32>>> {
        let mut tracks = BTreeMap::<String, Vec<u32>>::new();
        for entry in fs::read_dir(&self.0).map_err(cannot("list", &self.0))? {
            let name = entry.map_err(cannot("list", &self.0))?.file_name();
            let Some((track, rest)) = name
                .to_str()
                .and_then(|name| name.split_once('.'))
                .filter(|(track, _)| track_number(track).is_some())
            else {
                continue;
            };
            let number = rest
                .strip_suffix(".wal")
                .filter(|digits| digits.len() == 10)
                .and_then(|digits| digits.parse::<u32>().ok());
            if number.is_some() || rest == "cursors" {
                tracks.entry(track.into()).or_default().extend(number);
            }
        }
        tracks.values_mut().for_each(|numbers| numbers.sort_unstable());
        Ok(tracks)
    }
}

/// Returns a name such as `0000000007-3f9a0c1d5e7b2a64`. The number orders the tracks without a clock.
pub(super) fn track_name(number: u64) -> String {
    // A Delta table identifies a track by its name, so the name must be unique. The hasher's keys are random.
    // A forked child inherits the keys, but has another process id.
    format!("{number:010}-{:016x}", RandomState::new().hash_one(std::process::id()))
}

pub(super) fn track_number(name: &str) -> Option<u64> {
    let (number, random) = name.split_once('-')?;
    if number.len() == 10 && random.len() == 16 { number.parse().ok() } else { None }
}
