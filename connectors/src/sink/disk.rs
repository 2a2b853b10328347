//! Durable changes to local files and folders, and the errors that a sink makes of I/O errors.

use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use millpond_core::{Error, ErrorKind, Result};

/// Converts an I/O error. The result is transient if the system lacks space, descriptors or memory, which may
/// come back.
pub(super) fn failure(action: &str, place: impl Display, error: &io::Error) -> Error {
    let message = format!("cannot {action} {place}: {error}");
    match error.raw_os_error() {
        Some(libc::ENOSPC | libc::EDQUOT | libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::EAGAIN) => {
            Error::transient(message)
        }
        _ => Error::fatal(message),
    }
}

/// Returns a function for `map_err` that gives the [`failure`] of an action on a path.
pub(super) fn cannot<'a>(action: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Error + 'a {
    move |error| failure(action, path.display(), &error)
}

/// Converts an error met while a sink opens into a configuration error. Nothing retries it, and the user has
/// to change the path.
pub(super) fn at_open(error: Error) -> Error {
    Error::new(ErrorKind::Config, error.message())
}

/// Syncs a file. A failure is always fatal, because the kernel may have dropped the pages, and a second sync
/// would then succeed without them.
pub(super) fn sync_bytes(file: &File, path: &Path) -> Result<()> {
    file.sync_all().map_err(|error| Error::fatal(format!("cannot sync {}: {error}", path.display())))
}

/// Syncs a file that has a name, and fails if that name has been removed.
pub(super) fn sync(file: &File, path: &Path) -> Result<()> {
    sync_bytes(file, path)?;
    // Writes to a removed file succeed, but nobody can read them.
    if file.metadata().is_ok_and(|file| file.nlink() == 0) {
        let path = path.display();
        return Err(Error::fatal(format!("{path} or its folder was removed while it was being written")));
    }
    Ok(())
}

/// Creates a file with no name in `folder`. Returns `None` unless the system can give it a name later.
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

/// Gives a file from [`create_unnamed`] a name. Fails if the name is taken.
pub(super) fn link(file: &File, to: &Path) -> io::Result<()> {
    use rustix::fs::{AtFlags, CWD, linkat};
    Ok(linkat(CWD, by_descriptor(file), CWD, to, AtFlags::SYMLINK_FOLLOW)?)
}

fn by_descriptor(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file)).into()
}

/// Asks the kernel to start writing the file's pages to the disk, and does not wait. The next [`sync`]
/// reports any error.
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

/// Runs `change` on an entry of `folder`, and syncs the folder. The folder is opened first, so that a change
/// which has been made is never followed by a transient error.
pub(super) fn change_folder<T>(folder: &Path, change: impl FnOnce() -> Result<T>) -> Result<T> {
    let handle = File::open(folder).map_err(cannot("open the folder", folder))?;
    let changed = change()?;
    match handle.sync_all() {
        // Some network file systems cannot sync a folder, and do not need to.
        Err(error) if !matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOTSUP)) => {
            Err(Error::fatal(format!("cannot sync the folder {}: {error}", folder.display())))
        }
        _ => Ok(changed),
    }
}

/// Creates `folder` and its missing parents, and syncs each new entry.
pub(super) fn make_folder(folder: &Path) -> Result<()> {
    missing_folders(folder)
        .try_for_each(|folder| change_folder(folder_of(folder), || make_one_folder(folder)))
}

/// Lists `folder` and its parents, as far as they do not exist, outermost first.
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

/// Makes a folder's path absolute, since the host may change its working folder later.
pub(super) fn absolute(folder: &str) -> Result<PathBuf> {
    let folder = Path::new(if folder.is_empty() { "." } else { folder });
    std::path::absolute(folder).map_err(cannot("find the folder", folder))
}

/// Renames a file, and fails if the new name is taken. Where a hard link has to be used, the old name
/// remains.
pub(super) fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    let is_unsupported = |error: &io::Error| {
        matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOSYS | libc::ENOTSUP | libc::EPERM))
    };
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE).map_err(io::Error::from) {
            Err(error) if is_unsupported(&error) => {}
            renamed => return renamed,
        }
    }
    match fs::hard_link(from, to) {
        Err(error) if is_unsupported(&error) && to.symlink_metadata().is_ok() => {
            Err(io::ErrorKind::AlreadyExists.into())
        }
        Err(error) if is_unsupported(&error) => fs::rename(from, to),
        linked => linked,
    }
}
