//! Folders that last, and what an I/O error means for a sink.

use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use millpond_core::{Error, ErrorKind, Result};

/// Transient if the system lacks something that may come back: space, descriptors or memory.
pub(super) fn failure(action: &str, place: impl Display, error: &io::Error) -> Error {
    let message = format!("cannot {action} {place}: {error}");
    match error.raw_os_error() {
        Some(libc::ENOSPC | libc::EDQUOT | libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::EAGAIN) => {
            Error::transient(message)
        }
        _ => Error::fatal(message),
    }
}

/// For `map_err`: the [`failure`] of an action on a path.
pub(super) fn cannot<'a>(action: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Error + 'a {
    move |error| failure(action, path.display(), &error)
}

/// An error while a sink opens. Nothing retries it, and it is the path that has to change.
pub(super) fn at_open(error: Error) -> Error {
    Error::new(ErrorKind::Config, error.message())
}

/// A failed sync is always fatal: the system may have dropped the pages, and a second sync would
/// then succeed without them.
pub(super) fn sync_bytes(file: &File, path: &Path) -> Result<()> {
    file.sync_all().map_err(|error| Error::fatal(format!("cannot sync {}: {error}", path.display())))
}

/// [`sync_bytes`] for a file that has a name.
pub(super) fn sync(file: &File, path: &Path) -> Result<()> {
    sync_bytes(file, path)?;
    // Writes to a file that has lost its name succeed, and nobody can read them.
    if file.metadata().is_ok_and(|file| file.nlink() == 0) {
        let path = path.display();
        return Err(Error::fatal(format!("{path} or its folder was removed while it was being written")));
    }
    Ok(())
}

/// Opens a file in `folder` that has no name, where the system can give it one later.
#[cfg(target_os = "linux")]
pub(super) fn create_unnamed(folder: &Path) -> Option<File> {
    use std::os::unix::fs::OpenOptionsExt;
    let file = File::options().write(true).custom_flags(libc::O_TMPFILE).open(folder).ok();
    file.filter(|file| by_descriptor(file).exists())
}

#[cfg(not(target_os = "linux"))]
pub(super) fn create_unnamed(_: &Path) -> Option<File> {
    None
}

/// Gives a file from [`create_unnamed`] a name, unless that is taken.
pub(super) fn link(file: &File, to: &Path) -> io::Result<()> {
    use rustix::fs::{AtFlags, CWD, linkat};
    Ok(linkat(CWD, by_descriptor(file), CWD, to, AtFlags::SYMLINK_FOLLOW)?)
}

fn by_descriptor(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file)).into()
}

/// Has the system begin to write the file's pages out, and does not wait. An error stays with the
/// file, and [`sync`] gets it.
pub(super) fn start_write_back(_file: &File) {
    #[cfg(target_os = "linux")]
    // SAFETY: the call takes no pointer, and the descriptor is open.
    unsafe {
        libc::sync_file_range(std::os::fd::AsRawFd::as_raw_fd(_file), 0, 0, libc::SYNC_FILE_RANGE_WRITE);
    }
}

/// The folder that holds `path`, which is absolute.
pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Runs `change` on an entry of `folder`, and syncs the folder. The folder is opened first, so
/// that no transient error can follow a change that was made.
pub(super) fn change_folder<T>(folder: &Path, change: impl FnOnce() -> Result<T>) -> Result<T> {
    let handle = File::open(folder).map_err(cannot("open the folder", folder))?;
    let changed = change()?;
    match handle.sync_all() {
        // Some network file systems have no such call for folders, and need none.
        Err(error) if !matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOTSUP)) => {
            Err(Error::fatal(format!("cannot sync the folder {}: {error}", folder.display())))
        }
        _ => Ok(changed),
    }
}

/// Makes `folder` and what is missing above it, and syncs each new entry.
pub(super) fn make_folder(folder: &Path) -> Result<()> {
    missing_folders(folder)
        .try_for_each(|folder| change_folder(folder_of(folder), || make_one_folder(folder)))
}

/// `folder` and those above it that do not exist, outermost first.
pub(super) fn missing_folders(folder: &Path) -> impl Iterator<Item = &Path> {
    Vec::from_iter(folder.ancestors().take_while(|folder| !folder.is_dir())).into_iter().rev()
}

pub(super) fn make_one_folder(folder: &Path) -> Result<()> {
    match fs::create_dir(folder) {
        Err(_) if folder.is_dir() => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            Err(Error::fatal(format!("cannot make the folder {}: a file has that name", folder.display())))
        }
        made => made.map_err(cannot("make the folder", folder)),
    }
}

/// Fixes what a relative folder means, since the host may change its working folder later.
pub(super) fn absolute(folder: &str) -> Result<PathBuf> {
    let folder = Path::new(if folder.is_empty() { "." } else { folder });
    std::path::absolute(folder).map_err(cannot("find the folder", folder))
}

/// Gives a file another name, unless that is taken. The old name may remain as well.
pub(super) fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    let is_missing = |error: &io::Error| {
        matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOSYS | libc::ENOTSUP | libc::EPERM))
    };
    #[cfg(target_os = "linux")]
    {
        let text = |path: &Path| std::ffi::CString::new(path.as_os_str().as_encoded_bytes());
        let (from, to, here) = (text(from)?, text(to)?, libc::AT_FDCWD);
        // SAFETY: both strings end in NUL and outlive the call.
        let status = unsafe {
            libc::syscall(libc::SYS_renameat2, here, from.as_ptr(), here, to.as_ptr(), libc::RENAME_NOREPLACE)
        };
        match io::Error::last_os_error() {
            _ if status == 0 => return Ok(()),
            error if is_missing(&error) => {}
            error => return Err(error),
        }
    }
    match fs::hard_link(from, to) {
        Err(error) if is_missing(&error) && to.symlink_metadata().is_ok() => {
            Err(io::ErrorKind::AlreadyExists.into())
        }
        Err(error) if is_missing(&error) => fs::rename(from, to),
        linked => linked,
    }
}
