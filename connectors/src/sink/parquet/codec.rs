//! Compresses one page.

use std::io::{self, Write};

use millpond_core::Result;

use super::errors::failure;
use super::options::Compression;

/// One thread's compressor.
pub(super) struct PageCompressor {
    pub compression: Compression,
    zstd: Option<zstd::bulk::Compressor<'static>>,
}

impl PageCompressor {
    pub(super) fn new(compression: Compression) -> Self {
        Self { compression, zstd: None }
    }

    /// Wraps `page` in the codec's format without compressing it, if the format allows that.
    pub(super) fn store(&self, page: &[u8]) -> Option<Vec<u8>> {
        matches!(self.compression, Compression::Zstd(_)).then(|| stored_as_zstd(page))
    }

    pub(super) fn compress(&mut self, page: Vec<u8>) -> Result<Vec<u8>> {
        let mut compressed = self.run(page).map_err(failure)?;
        compressed.shrink_to_fit();
        Ok(compressed)
    }

    fn run(&mut self, page: Vec<u8>) -> io::Result<Vec<u8>> {
        match self.compression {
            // For so short a page, the frame's header would take more than compression could save.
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

/// Returns a Zstandard frame that holds `page` uncompressed (RFC 8878, 3.1.1). The page must be under 4 GiB.
fn stored_as_zstd(page: &[u8]) -> Vec<u8> {
    const BLOCK_BYTES: usize = 128 << 10;
    let blocks = page.len().div_ceil(BLOCK_BYTES).max(1);
    let mut frame = Vec::with_capacity(9 + 3 * blocks + page.len());
    frame.extend(0xFD2F_B528_u32.to_le_bytes());
    // The header declares a single segment, whose size follows in one byte or in four.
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
