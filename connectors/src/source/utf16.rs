//! Adapts the UTF-16 decoder of `encoding_rs` to `Read`.

use std::io::{self, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding};

/// What a lone surrogate is converted to. The JSON decoder replaces this escape with U+FFFD and counts the
/// row as repaired, just as it does in UTF-8 input.
const LONE_SURROGATE: &[u8] = br"\udc00";

pub(super) struct Utf16Reader<R> {
    inner: R,
    decoder: Decoder,
    has_ended: bool,
    /// The UTF-8 that has not been read yet.
    converted: Cursor<Vec<u8>>,
}

impl<R> Utf16Reader<R> {
    pub(super) fn new(inner: R, encoding: &'static Encoding) -> Self {
        let decoder = encoding.new_decoder_with_bom_removal();
        Self { inner, decoder, has_ended: false, converted: Cursor::default() }
    }

    fn convert(&mut self, mut utf16: &[u8]) -> Vec<u8> {
        let mut utf8 = Vec::new();
        let mut piece = [0; 4096];
        loop {
            let (result, read, written) =
                self.decoder.decode_to_utf8_without_replacement(utf16, &mut piece, self.has_ended);
            utf8.extend_from_slice(&piece[..written]);
            utf16 = &utf16[read..];
            match result {
                DecoderResult::InputEmpty => return utf8,
                DecoderResult::OutputFull => {}
                DecoderResult::Malformed(..) => utf8.extend_from_slice(LONE_SURROGATE),
            }
        }
    }
}

impl<R: Read> Read for Utf16Reader<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let given = self.converted.read(out)?;
            if given > 0 || out.is_empty() || self.has_ended {
                return Ok(given);
            }
            // `out` serves as the buffer for the UTF-16.
            let length = self.inner.read(out)?;
            self.has_ended = length == 0;
            self.converted = Cursor::new(self.convert(&out[..length]));
        }
    }
}
