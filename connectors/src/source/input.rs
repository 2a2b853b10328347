//! Reads a file or a pipe, decompresses it, and converts UTF-16 to UTF-8.
//!
//! No read waits for long. A read that finds no data fails with `WouldBlock`, and every layer can continue
//! where it was at the next read.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use encoding_rs::{Encoding, UTF_8};

use super::listing::ListedInput;
use super::utf16::Utf16Reader;
use super::{POLL_TIMEOUT, unsupported};

const COMPRESSED_BUFFER: usize = 128 << 10;
/// A file may be compressed twice by accident. The limit stops a file that decompresses to itself.
const MOST_COMPRESSIONS: usize = 2;

type BoxedReader = Box<dyn Read + Send>;

/// A file whose reads time out, and that counts the bytes that are read from it.
struct PolledFile {
    file: File,
    /// Whether the last read returned data. If so, the next read hardly waits, so that the data is not
    /// delayed.
    last_read_had_data: bool,
    read: Arc<AtomicU64>,
}

impl Read for PolledFile {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let millis =
            if std::mem::take(&mut self.last_read_had_data) { 1 } else { POLL_TIMEOUT.as_millis() as i32 };
        let mut wanted = libc::pollfd { fd: self.file.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: `wanted` is one initialised `pollfd`, the count is 1, and `self.file` keeps the descriptor
        // open.
        match unsafe { libc::poll(&mut wanted, 1, millis) } {
            0 => return Err(io::ErrorKind::WouldBlock.into()),
            ..0 => return Err(io::Error::last_os_error()),
            _ => {}
        }
        let read = self.file.read(out)?;
        self.last_read_had_data = true;
        // Relaxed: the counter guards no other memory.
        self.read.fetch_add(read as u64, Ordering::Relaxed);
        Ok(read)
    }
}

pub(super) struct InputReader {
    reader: BoxedReader,
    /// The first bytes of `reader`, while they are being collected to recognise its format.
    head: Option<Vec<u8>>,
    /// How many layers of compression have been found.
    compressions: usize,
    /// False for opaque messages, which are never converted from UTF-16.
    is_text: bool,
    read: Arc<AtomicU64>,
    /// Whether the input is anything but a regular file, so that its data cannot be read again.
    pub(super) is_pipe: bool,
}

impl InputReader {
    pub(super) fn open(entry: &ListedInput, is_text: bool) -> io::Result<Self> {
        let file = match &entry.path {
            None => File::from(io::stdin().as_fd().try_clone_to_owned()?),
            // Opening a named pipe would otherwise wait for its writer.
            Some(path) => File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?,
        };
        let is_pipe = !file.metadata()?.is_file();
        let read = Arc::<AtomicU64>::default();
        let reader = Box::new(PolledFile { file, last_read_had_data: false, read: read.clone() });
        Ok(Self { reader, head: Some(Vec::new()), compressions: 0, is_text, read, is_pipe })
    }

    /// Returns how many bytes were read since the last call, counted before decompression.
    pub(super) fn take_count(&self) -> u64 {
        self.read.swap(0, Ordering::Relaxed)
    }

    /// Wraps `reader` in the decompressor or the UTF-16 decoder that its first bytes call for.
    fn recognise(&mut self) -> io::Result<()> {
        let Some(head) = &mut self.head else { return Ok(()) };
        // Four bytes cover the magic numbers below. A shorter first line must not wait for more input.
        while head.len() < 4 && !head.contains(&b'\n') || unsupported::may_be_signature(head) {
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
        unsupported::check_signature(head, self.is_text)?;
        let head = self.head.take().unwrap_or_default();
        let whole =
            Cursor::new(head.clone()).chain(std::mem::replace(&mut self.reader, Box::new(io::empty())));
        let mut compressed = |whole| {
            self.compressions += 1;
            self.head = Some(Vec::new());
            BufReader::with_capacity(COMPRESSED_BUFFER, whole)
        };
        self.reader = if is_gzip(&head) {
            Box::new(flate2::bufread::MultiGzDecoder::new(compressed(whole)))
        } else if is_zstd(&head) {
            Box::new(zstd::Decoder::with_buffer(compressed(whole))?)
        } else if self.is_text
            && let Some((encoding, _)) = Encoding::for_bom(&head)
            && encoding != UTF_8
        {
            Box::new(Utf16Reader::new(whole, encoding))
        } else {
            Box::new(whole)
        };
        if self.compressions > MOST_COMPRESSIONS {
            return Err(io::Error::other(format!(
                "it is compressed more than {MOST_COMPRESSIONS} times over; decompress it first"
            )));
        }
        self.recognise()
    }
}

fn is_gzip(head: &[u8]) -> bool {
    head.starts_with(&[0x1f, 0x8b])
}

/// Whether `head` starts a zstd frame or a skippable frame.
fn is_zstd(head: &[u8]) -> bool {
    matches!(head, [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..])
}

impl Read for InputReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let read = self.recognise().and_then(|()| self.reader.read(out));
        read.map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => io::Error::other("the compressed data is cut off"),
            _ => error,
        })
    }
}
