//! Reads JSON strings. It finds the end of a string, resolves its escapes and copies it.

use millpond_core::pool::Bytes;

use super::scan::{self, BLOCK};
use super::syntax_error::JsonSyntaxError;

/// Appends the string whose opening quote is at `at`, and returns the offset after its closing quote.
#[inline(always)]
pub(super) fn read(bytes: &[u8], mut at: usize, out: &mut Bytes) -> Result<usize, JsonSyntaxError> {
    at += 1;
    while let Some(block) = scan::array(bytes, at) {
        let plain = scan::string_stops::<true>(block).trailing_zeros() as usize;
        append_first(block, plain, out);
        at += plain;
        match block.get(plain) {
            None => {}
            Some(b'"') => return Ok(at + 1),
            Some(_) => break,
        }
    }
    read_rest(bytes, at, out)
}

/// Appends the first `count` bytes of `block`. It copies the whole block, because a copy of a fixed size
/// takes two instructions and a copy of a variable size is a function call.
#[inline(always)]
fn append_first(block: &scan::ScanBlock, count: usize, out: &mut Bytes) {
    out.reserve(BLOCK);
    // SAFETY: `reserve` has made room for `BLOCK` bytes after the end of `out`. All of those bytes are
    // written, and the length grows by at most `BLOCK`.
    unsafe {
        out.end().cast::<scan::ScanBlock>().write(*block);
        out.advance(count.min(BLOCK));
    }
}

/// Continues a string from its first escape or non-ASCII byte, or from near the end of the input. It
/// validates the UTF-8 from `start` on.
#[inline(never)]
fn read_rest(bytes: &[u8], start: usize, out: &mut Bytes) -> Result<usize, JsonSyntaxError> {
    let mut at = start;
    loop {
        // Stepping by whole blocks lets the processor load the next block before it has tested this one.
        let plain_start = at;
        while let Some(block) = scan::array(bytes, at) {
            let stops = scan::string_stops::<false>(block);
            if stops != 0 {
                at += stops.trailing_zeros() as usize;
                break;
            }
            at += BLOCK;
        }
        match scan::array(bytes, plain_start) {
            Some(block) if at - plain_start <= BLOCK => append_first(block, at - plain_start, out),
            _ => out.extend(&bytes[plain_start..at]),
        }
        match scan::byte(bytes, at) {
            b'"' => break,
            b'\\' => at = unescape(bytes, at, out)?,
            ..0x20 => return Err(JsonSyntaxError::new(at, "a control character in a string is not escaped")),
            other => {
                out.push(other);
                at += 1;
            }
        }
    }
    if simdutf8::basic::from_utf8(&bytes[start..at]).is_ok() {
        return Ok(at + 1);
    }
    let valid = str::from_utf8(&bytes[start..at]).err().map_or(0, |error| error.valid_up_to());
    Err(JsonSyntaxError::new(start + valid, "the text is not UTF-8"))
}

fn unescape(bytes: &[u8], at: usize, out: &mut Bytes) -> Result<usize, JsonSyntaxError> {
    out.push(match scan::byte(bytes, at + 1) {
        same @ (b'"' | b'\\' | b'/') => same,
        b'b' => 8,
        b'f' => 12,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'u' => return unescape_code(bytes, at, out),
        _ => return Err(JsonSyntaxError::new(at + 1, "a backslash starts no known escape")),
    });
    Ok(at + 2)
}

/// The UTF-16 code unit of the `\u` escape at `at`.
fn code_unit(bytes: &[u8], at: usize) -> Option<u16> {
    let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
}

/// Returns the character of the escape at `at`, whose code unit is `first`. Returns `None` for a lone
/// surrogate.
fn escaped_character(bytes: &[u8], at: usize, first: u16) -> Option<char> {
    let second = if (0xd800..0xdc00).contains(&first) { code_unit(bytes, at + 6) } else { None };
    char::decode_utf16([first].into_iter().chain(second)).next()?.ok()
}

fn unescape_code(bytes: &[u8], at: usize, out: &mut Bytes) -> Result<usize, JsonSyntaxError> {
    let first = code_unit(bytes, at).ok_or(JsonSyntaxError::new(at, "\\u needs four hexadecimal digits"))?;
    let character = escaped_character(bytes, at, first)
        .ok_or(JsonSyntaxError::new(at, "\\u gives half of a surrogate pair"))?;
    out.extend(character.encode_utf8(&mut [0; 4]).as_bytes());
    Ok(at + 6 * character.len_utf16())
}

/// Replaces each escape of a lone surrogate with `\ufffd`, or returns `None` if there is no such escape.
/// Programs write lone surrogates when they cut text in the middle of an emoji. Every other byte keeps its
/// offset.
pub(super) fn without_lone_surrogates(message: &[u8]) -> Option<Vec<u8>> {
    let (mut repaired, mut at) = (None, 0);
    while let Some(distance) = message.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += distance;
        at += match code_unit(message, at).map(|first| escaped_character(message, at, first)) {
            Some(Some(character)) => 6 * character.len_utf16(),
            Some(None) => {
                repaired.get_or_insert_with(|| message.to_vec())[at..at + 6].copy_from_slice(br"\ufffd");
                6
            }
            None => 2,
        };
    }
    repaired
}
