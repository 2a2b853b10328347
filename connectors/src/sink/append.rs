//! Local files of lines that grow at their end.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::PathBuf;

use millpond_core::{Error, Logger, Result};

use super::disk::{self, cannot};
use super::last_line;
use super::store::{Draft, Store};
use crate::source;

/// A folder whose files are appended to. To finish one is to sync it; it is then opened afresh
/// for the next rows, which follows a file that was rotated away.
pub(super) struct Append {
    root: PathBuf,
    log: Logger,
}

impl Append {
    pub(super) fn open(root: &str, log: &Logger) -> Result<Self> {
        Ok(Self { root: disk::absolute(root).map_err(disk::at_open)?, log: log.clone() })
    }
}

impl Store for Append {
    fn create(&mut self, path: &str) -> Result<Box<dyn Draft>> {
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
        let in_a_line = last_line::prepare(&file, &path, &self.log)?;
        Ok(Box::new(Tail { file, path, in_a_line }))
    }
}

struct Tail {
    file: File,
    path: PathBuf,
    /// The file came with a last line that is whole, or still being written, and has no end.
    in_a_line: bool,
}

impl Tail {
    /// Appends all of `bytes`, or cuts off the part that went in.
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let mut written = 0;
        // Where these bytes begin. Only a short write needs to know.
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
        // If another program has appended since, a cut would take its lines too.
        let is_last =
            |start: &u64| self.file.metadata().is_ok_and(|file| file.len() == start + written as u64);
        if written == 0 || start.filter(is_last).is_some_and(|start| self.file.set_len(start).is_ok()) {
            return Err(error);
        }
        Err(Error::fatal(format!("{error}; a part of a line remains, which could not be cut off")))
    }
}

impl Draft for Tail {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if self.in_a_line {
            self.append(b"\n")?;
            self.in_a_line = false;
        }
        self.append(bytes)
    }

    fn finish(&mut self) -> Result<()> {
        disk::sync(&self.file, &self.path)
    }
}
