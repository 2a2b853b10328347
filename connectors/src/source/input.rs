//! The bytes of a file or a pipe, decompressed. Text comes as UTF-8, whatever it was stored as.
//!
//! No read waits for long: it fails with `WouldBlock`, and each layer goes on later where it was.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use encoding_rs::{Encoding, UTF_8};

use super::listing::Entry;
use super::utf16::Utf16;
use super::{PATIENCE, foreign};

const COMPRESSED_BUFFER: usize = 128 << 10;
/// A file that was compressed twice is a slip. One that unpacks to itself must not run for ever.
const MOST_COMPRESSIONS: usize = 2;

type Reader = Box<dyn Read + Send>;

struct Stored {
    file: File,
    /// Whether the last read gave bytes. If so, they should not wait long for company.
    flowing: bool,
    read: Arc<AtomicU64>,
}

impl Read for Stored {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let millis = if std::mem::take(&mut self.flowing) { 1 } else { PATIENCE.as_millis() as i32 };
        let mut wanted = libc::pollfd { fd: self.file.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: the pointer is to one valid entry.
        match unsafe { libc::poll(&mut wanted, 1, millis) } {
            0 => return Err(io::ErrorKind::WouldBlock.into()),
            ..0 => return Err(io::Error::last_os_error()),
            _ => {}
        }
        let read = self.file.read(out)?;
        self.flowing = true;
        // Only a count: it guards no other memory.
        self.read.fetch_add(read as u64, Ordering::Relaxed);
        Ok(read)
    }
}

pub(super) struct Input {
    reader: Reader,
    /// The first bytes of `reader`, until they have shown what it is.
    head: Option<Vec<u8>>,
    compressions: usize,
    /// False for opaque messages, whose bytes stay as they are.
    is_text: bool,
    read: Arc<AtomicU64>,
    /// Whether what was read is gone from its origin.
    pub(super) is_pipe: bool,
}

impl Input {
    pub(super) fn open(entry: &Entry, is_text: bool) -> io::Result<Self> {
        let file = match &entry.path {
            None => File::from(io::stdin().as_fd().try_clone_to_owned()?),
            // Opening a named pipe would otherwise wait for its writer.
            Some(path) => File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?,
        };
        let (is_pipe, read) = (!file.metadata()?.is_file(), Arc::<AtomicU64>::default());
        let reader = Box::new(Stored { file, flowing: false, read: read.clone() });
        Ok(Self { reader, head: Some(Vec::new()), compressions: 0, is_text, read, is_pipe })
    }

    /// How many stored bytes were read since the last call.
    pub(super) fn take_count(&self) -> u64 {
        self.read.swap(0, Ordering::Relaxed)
    }

    /// Puts on the layer that the first bytes call for.
    fn recognise(&mut self) -> io::Result<()> {
        let Some(head) = &mut self.head else { return Ok(()) };
        while head.len() < 4 && !head.contains(&b'\n') || foreign::may_be_signature(head) {
            let mut more = [0; 16];
            match self.reader.read(&mut more)? {
                0 => {
                    // A terminal reports its end only once.
                    self.reader = Box::new(io::empty());
                    break;
                }
                read => head.extend_from_slice(&more[..read]),
            }
        }
        foreign::check_signature(head, self.is_text)?;
        let head = self.head.take().unwrap_or_default();
        let whole =
            Cursor::new(head.clone()).chain(std::mem::replace(&mut self.reader, Box::new(io::empty())));
        let mut compressed = |whole| {
            self.compressions += 1;
            self.head = Some(Vec::new());
            BufReader::with_capacity(COMPRESSED_BUFFER, whole)
        };
        self.reader = match head[..] {
            [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(compressed(whole))),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                Box::new(zstd::Decoder::with_buffer(compressed(whole))?)
            }
            _ if !self.is_text => Box::new(whole),
            _ => match Encoding::for_bom(&head) {
                Some((encoding, _)) if encoding != UTF_8 => Box::new(Utf16::new(whole, encoding)),
                _ => Box::new(whole),
            },
        };
        if self.compressions > MOST_COMPRESSIONS {
            return Err(io::Error::other(format!(
                "it is compressed more than {MOST_COMPRESSIONS} times over"
            )));
        }
        self.recognise()
    }
}

impl Read for Input {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let read = self.recognise().and_then(|()| self.reader.read(out));
        read.map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => io::Error::other("the compressed data is cut off"),
            _ => error,
        })
    }
}
