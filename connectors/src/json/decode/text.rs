//! JSON strings: finds the end, checks the UTF-8 and resolves escapes while copying.

use millpond_core::pool::Bytes;

use super::scan::{self, BLOCK};
use super::syntax::Fault;

/// Appends the string whose opening quote is at `at`, and returns the place after its closing one.
#[inline(always)]
pub(super) fn read(bytes: &[u8], mut at: usize, out: &mut Bytes) -> Result<usize, Fault> {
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

/// A copy of a fixed size is two instructions, where one of the right size is a call.
#[inline(always)]
fn append_first(block: &scan::Block, count: usize, out: &mut Bytes) {
    out.reserve(BLOCK);
    // SAFETY: a block's room is reserved, and no more is taken in than was written.
    unsafe {
        out.end().cast::<scan::Block>().write(*block);
        out.advance(count.min(BLOCK));
    }
}

/// Goes on from the first byte that is an escape, is not ASCII, or is near the input's end.
#[inline(never)]
fn read_rest(bytes: &[u8], start: usize, out: &mut Bytes) -> Result<usize, Fault> {
    let mut at = start;
    loop {
        while let Some(block) = scan::array(bytes, at) {
            let plain = scan::string_stops::<false>(block).trailing_zeros() as usize;
            append_first(block, plain, out);
            at += plain;
            if plain < BLOCK {
                break;
            }
        }
        match scan::byte(bytes, at) {
            b'"' => break,
            b'\\' => at = unescape(bytes, at, out)?,
            ..0x20 => return Err(Fault::new(at, "a control character in a string is not escaped")),
            other => {
                out.push(other);
                at += 1;
            }
        }
    }
    match simdutf8::compat::from_utf8(&bytes[start..at]) {
        Ok(_) => Ok(at + 1),
        Err(error) => Err(Fault::new(start + error.valid_up_to(), "the text is not UTF-8")),
    }
}

fn unescape(bytes: &[u8], at: usize, out: &mut Bytes) -> Result<usize, Fault> {
    out.push(match scan::byte(bytes, at + 1) {
        same @ (b'"' | b'\\' | b'/') => same,
        b'b' => 8,
        b'f' => 12,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'u' => return unescape_code(bytes, at, out),
        _ => return Err(Fault::new(at + 1, "a backslash starts no known escape")),
    });
    Ok(at + 2)
}

/// The UTF-16 code unit of the `\u` escape at `at`.
fn code_unit(bytes: &[u8], at: usize) -> Option<u16> {
    let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
}

/// The character whose escape at `at` has the unit `first`. None if that is half of a surrogate pair.
fn escaped_character(bytes: &[u8], at: usize, first: u16) -> Option<char> {
    let second = if (0xd800..0xdc00).contains(&first) { code_unit(bytes, at + 6) } else { None };
    char::decode_utf16([first].into_iter().chain(second)).next()?.ok()
}

fn unescape_code(bytes: &[u8], at: usize, out: &mut Bytes) -> Result<usize, Fault> {
    let first = code_unit(bytes, at).ok_or(Fault::new(at, "\\u needs four hexadecimal digits"))?;
    let character =
        escaped_character(bytes, at, first).ok_or(Fault::new(at, "\\u gives half of a surrogate pair"))?;
    out.extend(character.encode_utf8(&mut [0; 4]).as_bytes());
    Ok(at + 6 * character.len_utf16())
}

/// `message` with `\ufffd` for each escape that gives half of a surrogate pair, if it has any. Programs
/// write those when they cut text in the middle of an emoji. Every other byte keeps its place.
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
