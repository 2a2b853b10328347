//! Compresses pages, on a pool of threads that lasts as long as its sink.
//!
//! The queue is short. When it is full, or while the sink waits for a page, the sink's own thread
//! compresses too. So the work spreads over the cores by itself, and few pages wait uncompressed.

use std::io::{self, Write};
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender, bounded};
use millpond_core::Result;
use millpond_platform::{catch_panic, os};

use super::{Compression, failure};

/// A smaller page is compressed sooner than another thread wakes.
const WORTH_A_THREAD: usize = 4 << 10;
const QUEUED_PER_THREAD: usize = 8;

/// One thread's compressor.
struct Codec {
    compression: Compression,
    zstd: Option<zstd::bulk::Compressor<'static>>,
}

impl Codec {
    fn compress(&mut self, page: Vec<u8>) -> Result<Vec<u8>> {
        let mut compressed = catch_panic("a page's compression", || self.run(page).map_err(failure))?;
        compressed.shrink_to_fit();
        Ok(compressed)
    }

    fn run(&mut self, page: Vec<u8>) -> io::Result<Vec<u8>> {
        match self.compression {
            // A frame's own fields would take more than compression could save.
            Compression::Zstd(_) if page.len() < 32 => Ok(stored_as_zstd(&page)),
            Compression::Zstd(level) => match &mut self.zstd {
                Some(zstd) => zstd.compress(&page),
                none => none.insert(zstd::bulk::Compressor::new(level)?).compress(&page),
            },
            Compression::Snappy => Ok(snap::raw::Encoder::new().compress_vec(&page)?),
            Compression::Lz4 => Ok(lz4_flex::block::compress(&page)),
            Compression::Gzip => {
                let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
                gzip.write_all(&page).and_then(|()| gzip.finish())
            }
            Compression::None => Ok(page),
        }
    }
}

/// A Zstandard frame that holds `page`, which is under 4 GiB, as it is (RFC 8878, 3.1.1).
fn stored_as_zstd(page: &[u8]) -> Vec<u8> {
    const BLOCK_BYTES: usize = 128 << 10;
    let blocks = page.len().div_ceil(BLOCK_BYTES).max(1);
    let mut frame = Vec::with_capacity(9 + 3 * blocks + page.len());
    frame.extend(0xFD2F_B528_u32.to_le_bytes());
    // One segment, whose size follows in one byte or in four.
    match u8::try_from(page.len()) {
        Ok(length) => frame.extend([0x20, length]),
        Err(_) => frame.extend([0xA0].into_iter().chain((page.len() as u32).to_le_bytes())),
    }
    for index in 0..blocks {
        let block = &page[index * BLOCK_BYTES..page.len().min((index + 1) * BLOCK_BYTES)];
        let header = (block.len() as u32) << 3 | u32::from(index + 1 == blocks);
        frame.extend(&header.to_le_bytes()[..3]);
        frame.extend(block);
    }
    frame
}

struct Job {
    page: Vec<u8>,
    reply: Sender<Result<Vec<u8>>>,
}

impl Job {
    fn run(self, codec: &mut Codec) {
        // Nobody waits for the page if its sink has failed.
        _ = self.reply.send(codec.compress(self.page));
    }
}

/// A page that is compressed, or soon will be.
pub(super) enum Compressed {
    Ready(Vec<u8>),
    Coming(Receiver<Result<Vec<u8>>>),
}

impl Compressed {
    /// Its length, if it is ready.
    pub(super) fn poll(&mut self) -> Result<Option<usize>> {
        if let Self::Coming(reply) = self
            && let Ok(page) = reply.try_recv()
        {
            *self = Self::Ready(page?);
        }
        Ok(if let Self::Ready(page) = self { Some(page.len()) } else { None })
    }
}

pub(super) struct Compressors {
    codec: Codec,
    /// How many threads are yet to be started. That happens with the first large page.
    unstarted: usize,
    threads: Vec<JoinHandle<()>>,
    queue: Option<Sender<Job>>,
    queued: Receiver<Job>,
}

impl Compressors {
    pub(super) fn new(compression: Compression, threads: usize) -> Self {
        let (queue, queued) = bounded(QUEUED_PER_THREAD * threads);
        let unstarted = if compression == Compression::None { 0 } else { threads };
        Self {
            codec: Codec { compression, zstd: None },
            unstarted,
            threads: Vec::new(),
            queue: Some(queue),
            queued,
        }
    }

    fn start_threads(&mut self) {
        for _ in 0..std::mem::take(&mut self.unstarted) {
            let (queued, mut codec) =
                (self.queued.clone(), Codec { compression: self.codec.compression, zstd: None });
            let work = move || queued.iter().for_each(|job| job.run(&mut codec));
            // If no thread can be started, the sink's own does the work.
            self.threads.extend(os::without_signals(|| os::thread("millpond-pages").spawn(work)));
        }
    }

    /// Compresses `page` on some thread.
    pub(super) fn start(&mut self, page: Vec<u8>) -> Result<Compressed> {
        if page.len() >= WORTH_A_THREAD {
            self.start_threads();
            if let Some(queue) =
                self.queue.as_ref().filter(|queue| !self.threads.is_empty() && !queue.is_full())
            {
                let (reply, coming) = bounded(1);
                return queue.send(Job { page, reply }).map(|()| Compressed::Coming(coming)).map_err(failure);
            }
        }
        self.now(page).map(Compressed::Ready)
    }

    pub(super) fn now(&mut self, page: Vec<u8>) -> Result<Vec<u8>> {
        self.codec.compress(page)
    }

    /// As [`Self::start`], for a page that would not get smaller.
    pub(super) fn skip(&mut self, page: Vec<u8>) -> Result<Compressed> {
        match self.codec.compression {
            Compression::Zstd(_) => Ok(Compressed::Ready(stored_as_zstd(&page))),
            _ => self.start(page),
        }
    }

    pub(super) fn wait(&mut self, page: Compressed) -> Result<Vec<u8>> {
        let reply = match page {
            Compressed::Ready(page) => return Ok(page),
            Compressed::Coming(reply) => reply,
        };
        while reply.is_empty()
            && let Ok(job) = self.queued.try_recv()
        {
            job.run(&mut self.codec);
        }
        reply.recv().map_err(failure)?
    }
}

impl Drop for Compressors {
    fn drop(&mut self) {
        self.queue = None;
        self.queued.try_iter().for_each(drop);
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}
