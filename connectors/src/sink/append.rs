//! The store for local files of lines that are appended to.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::PathBuf;

use millpond_core::{Error, Logger, Result};

use super::disk::{self, cannot};
use super::last_line;
use super::store::{Store, StoreFile};
use crate::source;

/// A folder whose files are appended to. Finishing a file only syncs it. The file is opened again for the
/// next rows, so the sink moves on to the new file after a log rotation.
pub(super) struct AppendStore {
    root: PathBuf,
    log: Logger,
}

impl AppendStore {
    pub(super) fn open(root: &str, log: &Logger) -> Result<Self> {
        Ok(Self { root: disk::absolute(root).map_err(disk::at_open)?, log: log.clone() })
    }
}

impl Store for AppendStore {
    fn create(&mut self, path: &str) -> Result<Box<dyn StoreFile>> {
        let path = self.root.join(path);
        let open = || {
            File::options().read(true).append(true).create(true).open(&path).map_err(cannot("open", &path))
        };
        let file = if path.exists() {
            open()?
        } else {
            disk::make_folder(disk::folder_of(&path))?;
            disk::change_folder(disk::folder_of(&path), open)?
        };
        let found = file.metadata().map_err(cannot("open", &path))?;
        let refused = |cause| Err(Error::fatal(format!("cannot append to {}: {cause}", path.display())));
        if !found.is_file() {
            return refused("it is not a regular file");
        }
        if source::is_claimed(&found) {
            return refused("it is both an input and an output");
        }
        let needs_newline = last_line::prepare(&file, &path, &self.log)?;
        Ok(Box::new(AppendedFile { file, path, needs_newline }))
    }
}

struct AppendedFile {
    file: File,
    path: PathBuf,
    /// Whether the file ended without a newline when it was opened. Its last line is then either whole or
    /// still being written by another program.
    needs_newline: bool,
}

impl AppendedFile {
    /// Appends all of `bytes`. After a failure it cuts off the part that was written.
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let mut written = 0;
        // The offset at which these bytes begin. It is looked up only after a short write.
        let mut start = None;
        let error = loop {
            match self.file.write(&bytes[written..]) {
                Ok(count) if written + count == bytes.len() => return Ok(()),
                Ok(0) => break io::ErrorKind::WriteZero.into(),
                Ok(count) => {
                    if written == 0 {
                        start =
                            self.file.stream_position().ok().and_then(|end| end.checked_sub(count as u64));
                    }
                    written += count;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => break error,
            }
        };
        let error = cannot("write", &self.path)(error);
        // If another program has appended since, cutting the file would remove its lines too.
        let is_last =
            |start: &u64| self.file.metadata().is_ok_and(|file| file.len() == start + written as u64);
        if written == 0 || start.filter(is_last).is_some_and(|start| self.file.set_len(start).is_ok()) {
            return Err(error);
        }
        Err(Error::fatal(format!("{error}; a part of a line remains, which could not be cut off")))
    }
}

impl StoreFile for AppendedFile {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if self.needs_newline {
            self.append(b"\n")?;
            self.needs_newline = false;
        }
        self.append(bytes)
    }

    fn finish(&mut self) -> Result<()> {
        disk::sync(&self.file, &self.path)
    }
}
