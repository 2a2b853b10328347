//! Writes JSON lines to standard output, a FIFO or a device, none of which can be synced or truncated.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use millpond_core::{Flush, Result, Sink, SinkContext, Ticket};

use super::disk;
use crate::json::Encoder;

/// Lines are written in pieces of about this size.
const PIECE_BYTES: usize = 64 << 10;

/// A sink that writes JSON lines to standard output. Rows are confirmed when the write returns.
pub fn stdout() -> Box<dyn Sink> {
    PipeSink::boxed(PipeTarget::Stdout)
}

/// The sink for `path`, if that is a standard stream, a FIFO or a device.
pub(super) fn special(path: &Path) -> Option<Box<dyn Sink>> {
    // The standard streams are not opened again. That would fail on a socket, and lose the position in a
    // file.
    let target = match path.to_str()? {
        "-" | "/dev/stdout" | "/dev/fd/1" => PipeTarget::Stdout,
        "/dev/stderr" | "/dev/fd/2" => PipeTarget::Stderr,
        _ if path
            .metadata()
            .is_ok_and(|found| found.file_type().is_fifo() || found.file_type().is_char_device()) =>
        {
            PipeTarget::Path(std::path::absolute(path).ok()?, None)
        }
        _ => return None,
    };
    Some(PipeSink::boxed(target))
}

enum PipeTarget {
    Stdout,
    Stderr,
    /// A FIFO or a device. The first write opens it, since opening a FIFO waits for its reader.
    Path(PathBuf, Option<File>),
}

impl PipeTarget {
    /// Writes `bytes` from the offset `*done` on, and advances `*done` by the number written.
    fn write(&mut self, bytes: &[u8], done: &mut usize) -> Result<()> {
        // The stream's lock keeps the lines of several sinks apart. The bytes bypass the stream's buffer,
        // which would hide how many of them were written.
        fn locked(mut stream: impl Write + AsFd, bytes: &[u8], done: &mut usize) -> io::Result<()> {
            stream.flush()?;
            write_from(&stream.as_fd().try_clone_to_owned()?.into(), bytes, done)
        }
        let failed = |place| move |error| disk::failure("write to", place, &error);
        match self {
            Self::Stdout => locked(io::stdout().lock(), bytes, done).map_err(failed("standard output")),
            Self::Stderr => locked(io::stderr().lock(), bytes, done).map_err(failed("standard error")),
            Self::Path(path, opened) => {
                let file = match opened.take() {
                    Some(file) => file,
                    None => File::options().append(true).open(&path).map_err(disk::cannot("open", path))?,
                };
                write_from(opened.insert(file), bytes, done).map_err(disk::cannot("write to", path))
            }
        }
    }
}

fn write_from(mut file: &File, bytes: &[u8], done: &mut usize) -> io::Result<()> {
    while *done < bytes.len() {
        match file.write(&bytes[*done..]) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(count) => *done += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            // Another program that shares the descriptor has made it non-blocking.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                std::thread::sleep(Duration::from_millis(1))
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

struct PipeSink {
    target: PipeTarget,
    piece: Vec<u8>,
    /// How many rows of the current flush are encoded. After a transient error, the same flush is written
    /// again and continues from here.
    rows_encoded: usize,
    /// How many bytes of `piece` have been written.
    piece_written: usize,
}

impl PipeSink {
    fn boxed(target: PipeTarget) -> Box<dyn Sink> {
        Box::new(Self { target, piece: Vec::new(), rows_encoded: 0, piece_written: 0 })
    }

    fn write_piece(&mut self) -> Result<()> {
        if !self.piece.is_empty() {
            self.target.write(&self.piece, &mut self.piece_written)?;
            SinkContext::current().inspect(|context| context.count_written(self.piece.len() as u64, 0));
            self.piece.clear();
            self.piece.shrink_to(4 * PIECE_BYTES);
            self.piece_written = 0;
        }
        Ok(())
    }
}

impl Sink for PipeSink {
    fn write(&mut self, flush: &Flush, ticket: Ticket) -> Result<()> {
        let mut encoders = Encoder::for_tables(flush)?;
        if !ticket.is_retry() {
            // The flush that was under way may have been dropped.
            self.rows_encoded = 0;
        }
        self.write_piece()?;
        let mut skip = self.rows_encoded;
        for run in flush.runs() {
            let mut rows = run.start + skip.min(run.rows)..run.start + run.rows;
            skip = skip.saturating_sub(run.rows);
            while !rows.is_empty() {
                let count = encoders[run.table].lines_until(rows.clone(), PIECE_BYTES, &mut self.piece);
                rows.start += count;
                self.rows_encoded += count;
                if self.piece.len() >= PIECE_BYTES {
                    self.write_piece()?;
                    // A slow reader may take longer over one flush than the stall limit.
                    ticket.note_progress();
                }
            }
        }
        self.write_piece()?;
        self.rows_encoded = 0;
        ticket.confirm();
        Ok(())
    }
}
