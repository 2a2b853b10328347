//! Writes strings and bytes into a line of JSON.

use serde::de::IgnoredAny;

/// How many bytes are tested for escapes at once. The test has no branch, so the compiler vectorises it.
const BLOCK: usize = 32;
const HEX: &[u8; 16] = b"0123456789abcdef";

fn needs_escape(byte: u8) -> bool {
    (byte < 0x20) | (byte == b'"') | (byte == b'\\')
}

/// Returns the length of the longest prefix of `text` that needs no escape.
pub(super) fn plain_prefix(text: &[u8]) -> usize {
    let is_plain =
        |block: &&[u8; BLOCK]| block.iter().fold(0, |any, &b| any | u8::from(needs_escape(b))) == 0;
    let skipped = text.as_chunks().0.iter().take_while(is_plain).count() * BLOCK;
    skipped + text[skipped..].iter().take_while(|&&byte| !needs_escape(byte)).count()
}

/// Appends the first `length` bytes of `bytes`. If `length` is small and `bytes` is long enough, this copies
/// a whole block and drops the excess, because a copy of a fixed size needs no function call.
#[inline(always)]
pub(super) fn append(bytes: &[u8], length: usize, out: &mut Vec<u8>) {
    match bytes.first_chunk::<BLOCK>() {
        Some(block) if length <= BLOCK => {
            let end = out.len() + length;
            out.extend_from_slice(block);
            out.truncate(end);
        }
        _ => out.extend_from_slice(&bytes[..length]),
    }
}

/// Text that is appended many times, padded for [`append`].
pub(super) struct PaddedText {
    padded: Vec<u8>,
    length: usize,
}

impl PaddedText {
    pub(super) fn new(mut text: Vec<u8>) -> Self {
        let length = text.len();
        text.resize(length.max(BLOCK), 0);
        Self { padded: text, length }
    }

    #[inline(always)]
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        append(&self.padded, self.length, out);
    }
}

/// Appends `text` as a JSON string.
pub(super) fn string(mut text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    loop {
        let plain = plain_prefix(text);
        append(text, plain, out);
        let Some((&special, rest)) = text[plain..].split_first() else { break };
        match special {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', special]),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            0x08 => out.extend_from_slice(b"\\b"),
            0x0c => out.extend_from_slice(b"\\f"),
            _ => {
                out.extend_from_slice(b"\\u00");
                out.extend_from_slice(&hex_digits(special));
            }
        }
        text = rest;
    }
    out.push(b'"');
}

fn hex_digits(byte: u8) -> [u8; 2] {
    [HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]]
}

/// Appends `bytes` as a string of hexadecimal digits.
pub(super) fn hex(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend(bytes.iter().flat_map(|&byte| hex_digits(byte)));
    out.push(b'"');
}

/// Appends 16 bytes as a string with the usual spelling of a UUID.
pub(super) fn uuid(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend(millpond_core::metadata::spell_uuid(bytes));
    out.push(b'"');
}

/// Appends JSON text on one line. JSON has line breaks only between tokens, so they can become spaces.
pub(super) fn json(text: &[u8], out: &mut Vec<u8>) {
    match text.trim_ascii() {
        [] => out.extend_from_slice(b"null"),
        text => out.extend(text.iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte })),
    }
}

/// Appends an opaque message as one line. A message of several lines is joined if it is JSON, and is
/// otherwise written as a JSON string.
pub(super) fn message(bytes: &[u8], out: &mut Vec<u8>) {
    let line = bytes.strip_suffix(b"\n").unwrap_or(bytes);
    if memchr::memchr(b'\n', line).is_none() {
        out.extend_from_slice(line);
    } else if serde_json::from_slice::<IgnoredAny>(line).is_ok() {
        json(line, out);
    } else {
        string(bytes, out);
    }
}
