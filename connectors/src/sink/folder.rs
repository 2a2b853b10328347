//! The store for a local folder, in which files appear only when they are whole.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};
use std::thread::JoinHandle;

use millpond_core::{Error, ErrorKind, Logger, Result};
use millpond_platform::lock::Mutex;
use millpond_platform::os;

use super::disk::{self, cannot};
use super::store::{Store, StoreFile, StoreReader};
use super::{leftovers, name, parallel};

/// Write-back is started after each step of this size, so that little is left for the final sync.
const WRITE_BACK_BYTES: u64 = 4 << 20;
/// After each step of this size, a background thread syncs the file, which also empties the disk's own cache.
const EARLY_SYNC_BYTES: u64 = 16 << 20;
const SYNCS_AT_ONCE: usize = 16;

pub(super) struct FolderStore {
    root: PathBuf,
    shared: Arc<FolderShared>,
}

/// Where a file with a given name was last written. The path differs from the given one if that was taken.
#[derive(Clone)]
struct LastVersion {
    path: PathBuf,
    inode: u64,
}

/// The state that a folder shares with its unfinished files.
struct FolderShared {
    /// The folders that have an entry which is not yet synced.
    changed: Mutex<BTreeSet<PathBuf>>,
    /// The last version of each file, if the files have given names.
    last_versions: Option<Mutex<HashMap<PathBuf, LastVersion>>>,
    /// Gives the warning about a name that was taken only once.
    name_taken: Once,
    log: Logger,
}

impl FolderStore {
    /// Opens a folder in which every file gets a new name.
    pub(super) fn for_rolled_files(root: &str, log: &Logger) -> Result<Self> {
        Self::open(root, false, log).map_err(disk::at_open)
    }

    /// Opens a folder in which a file replaces the one that the same sink wrote under that name.
    pub(super) fn for_named_files(root: &str, log: &Logger) -> Result<Self> {
        Self::open(root, true, log).map_err(disk::at_open)
    }

    /// Creates the folder, and checks that a file can be created in it.
    fn open(root: &str, replaces: bool, log: &Logger) -> Result<Self> {
        let last_versions = replaces.then(|| Mutex::new(HashMap::new()));
        let shared = FolderShared {
            changed: Mutex::new(BTreeSet::new()),
            last_versions,
            name_taken: Once::new(),
            log: log.clone(),
        };
        let mut folder = Self { root: disk::absolute(root)?, shared: Arc::new(shared) };
        leftovers::sweep(&folder.root, !replaces);
        folder.create("probe")?;
        folder.sync()?;
        Ok(folder)
    }
}

impl FolderShared {
    fn make_folder(&self, folder: &Path) -> Result<()> {
        for missing in disk::missing_folders(folder) {
            disk::make_one_folder(missing)?;
            self.changed.lock().insert(disk::folder_of(missing).into());
        }
        Ok(())
    }
}

impl Store for FolderStore {
    fn create(&mut self, path: &str) -> Result<Box<dyn StoreFile>> {
        let (path, shared) = (self.root.join(path), self.shared.clone());
        let folder = disk::folder_of(&path);
        shared.make_folder(folder)?;
        // No naming convention hides a file from every reader, so the file gets no name if the system allows.
        let (file, hidden) = match disk::create_unnamed(folder) {
            Some(file) => (file, None),
            None => {
                let hidden = leftovers::hidden_name(folder);
                let file = File::create_new(&hidden).map_err(cannot("make a file in", folder))?;
                _ = file.try_lock();
                (file, Some(hidden))
            }
        };
        Ok(Box::new(UnfinishedFile { file, length: 0, early_sync: None, hidden, path, shared }))
    }

    fn sync(&mut self) -> Result<()> {
        let mut changed = self.shared.changed.lock();
        let sync = |folder: &PathBuf| disk::change_folder(folder, || Ok(()));
        // The disk serves concurrent syncs with one flush of its cache.
        let errors = parallel::map(changed.iter().collect(), SYNCS_AT_ONCE, |folder| Ok(sync(folder).err()))?;
        for (folder, error) in changed.iter().zip(errors) {
            match error {
                // The concurrent syncs may have used up the descriptors, so this one is tried again alone.
                Some(error) if error.kind() == ErrorKind::Transient => sync(folder)?,
                Some(error) => return Err(error),
                None => {}
            }
        }
        changed.clear();
        Ok(())
    }
}

/// A file with no name, or with a hidden one. Dropping it removes the file.
struct UnfinishedFile {
    file: File,
    length: u64,
    early_sync: Option<JoinHandle<Result<()>>>,
    hidden: Option<PathBuf>,
    path: PathBuf,
    shared: Arc<FolderShared>,
}

impl UnfinishedFile {
    /// Starts a background sync of the bytes written so far. It does nothing while the last such sync is
    /// running, or if the system has no thread or descriptor to spare.
    fn start_early_sync(&mut self) -> Result<()> {
        if self.early_sync.as_ref().is_some_and(|thread| !thread.is_finished()) {
            return Ok(());
        }
        self.end_early_sync()?;
        let path = self.path.clone();
        let spawn = |file: File| os::thread("millpond-files").spawn(move || disk::sync_bytes(&file, &path));
        self.early_sync = os::without_signals(|| self.file.try_clone().and_then(spawn)).ok();
        Ok(())
    }

    /// Waits for the background sync. The kernel reports a lost write to only one sync, so the error of this
    /// one must not be missed.
    fn end_early_sync(&mut self) -> Result<()> {
        let panicked = |_| Err(Error::fatal(format!("the sync of {} panicked", self.path.display())));
        self.early_sync.take().map_or(Ok(()), |thread| thread.join().unwrap_or_else(panicked))
    }

    fn name_as(&self, path: &Path) -> io::Result<()> {
        match &self.hidden {
            Some(hidden) => disk::rename_new(hidden, path),
            None => disk::link(&self.file, path),
        }
    }

    /// Gives the file its final name or, if that is taken, a name that sorts after it. Returns the path.
    fn give_name(&self) -> io::Result<PathBuf> {
        let path = &self.path;
        match self.name_as(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            named => return named.map(|()| path.clone()),
        }
        let mut other = path.file_stem().unwrap_or_default().to_owned();
        other.push(format!("_{}.", name::unique()));
        other.push(path.extension().unwrap_or_default());
        self.name_as(&path.with_file_name(&other))?;
        self.shared.name_taken.call_once(|| {
            self.shared.log.warn(format_args!(
                "{} exists and is never replaced, so this run's rows are beside it, in {}; a path that ends \
                 in / keeps the files of many runs in one folder",
                path.display(),
                other.display()
            ));
        });
        Ok(path.with_file_name(other))
    }

    /// Replaces the last version of the file that this sink wrote, if it is still there. Returns the path.
    fn replace(&mut self, last: Option<LastVersion>) -> io::Result<PathBuf> {
        let is_there =
            |last: &LastVersion| last.path.symlink_metadata().is_ok_and(|file| file.ino() == last.inode);
        let Some(LastVersion { path, .. }) = last.filter(is_there) else { return self.give_name() };
        // Only a rename replaces a file in one step, and it needs a name to start from.
        let hidden = match &mut self.hidden {
            Some(hidden) => hidden,
            none => {
                let hidden = leftovers::hidden_name(disk::folder_of(&path));
                disk::link(&self.file, &hidden)?;
                none.insert(hidden)
            }
        };
        fs::rename(hidden, &path).map(|()| path)
    }
}

impl StoreFile for UnfinishedFile {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        // A retry starts at the same offset, and so overwrites whatever a failed write left.
        self.file.write_all_at(bytes, self.length).map_err(cannot("write", &self.path))?;
        let before = self.length;
        self.length += bytes.len() as u64;
        if before / WRITE_BACK_BYTES < self.length / WRITE_BACK_BYTES {
            disk::start_write_back(&self.file);
        }
        if before / EARLY_SYNC_BYTES < self.length / EARLY_SYNC_BYTES {
            self.start_early_sync()?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.end_early_sync()?;
        let (path, shared) = (self.path.clone(), self.shared.clone());
        if self.hidden.is_some() {
            disk::sync(&self.file, &path)?;
        } else {
            disk::sync_bytes(&self.file, &path)?;
        }
        // A file with no name does not keep its folder from being removed.
        shared.make_folder(disk::folder_of(&path))?;
        let inode = self.file.metadata().map_err(cannot("name the file", &path))?.ino();
        let last =
            shared.last_versions.as_ref().and_then(|last_versions| last_versions.lock().get(&path).cloned());
        let named = self.replace(last).map_err(cannot("name the file", &path))?;
        shared.changed.lock().insert(disk::folder_of(&path).into());
        if let Some(last_versions) = &shared.last_versions {
            last_versions.lock().insert(path, LastVersion { path: named, inode });
        }
        Ok(())
    }
}

impl Drop for UnfinishedFile {
    fn drop(&mut self) {
        _ = self.end_early_sync();
        // After a rename this removes nothing, since no other file ever gets the hidden name.
        _ = self.hidden.as_ref().map(fs::remove_file);
    }
}

/// The contents of a local folder.
impl StoreReader for PathBuf {
    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let folder = self.join(folder);
        let name = |entry: fs::DirEntry| {
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            entry.file_name().into_string().ok().map(|name| if is_folder { name + "/" } else { name })
        };
        match folder.read_dir() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries
                .and_then(|entries| entries.filter_map(|entry| entry.map(name).transpose()).collect())
                .map_err(cannot("list", &folder)),
        }
    }

    fn tail(&self, path: &str, bytes: u64) -> Result<Vec<u8>> {
        let (path, mut tail) = (self.join(path), Vec::new());
        let read = File::open(&path).and_then(|mut file| {
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes)))?;
            file.read_to_end(&mut tail)
        });
        read.map(|_| tail).map_err(cannot("read", &path))
    }
}
