//! Reads UTF-16 as UTF-8.

use std::io::{self, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding};

/// Stands for half of a character. The JSON decoder replaces and counts it as it does any such escape.
const LONE_SURROGATE: &[u8] = br"\udc00";

pub(super) struct Utf16<R> {
    inner: R,
    /// None once the input has ended.
    decoder: Option<Decoder>,
    converted: Cursor<Vec<u8>>,
}

impl<R> Utf16<R> {
    pub(super) fn new(inner: R, encoding: &'static Encoding) -> Self {
        Self { inner, decoder: Some(encoding.new_decoder_with_bom_removal()), converted: Cursor::default() }
    }
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let given = self.converted.read(out)?;
            let Some(decoder) = self.decoder.as_mut().filter(|_| given == 0 && !out.is_empty()) else {
                return Ok(given);
            };
            let length = self.inner.read(out)?;
            let (mut rest, mut converted, mut piece) = (&out[..length], Vec::new(), [0; 4096]);
            loop {
                let (result, read, written) =
                    decoder.decode_to_utf8_without_replacement(rest, &mut piece, length == 0);
                converted.extend_from_slice(&piece[..written]);
                rest = &rest[read..];
                match result {
                    DecoderResult::InputEmpty => break,
                    DecoderResult::OutputFull => {}
                    DecoderResult::Malformed(..) => converted.extend_from_slice(LONE_SURROGATE),
                }
            }
            self.converted = Cursor::new(converted);
            self.decoder.take_if(|_| length == 0);
        }
    }
}
