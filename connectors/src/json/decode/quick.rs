//! The usual members of an object: a key that was guessed, and a plain value of its column's type.
//!
//! Each function looks through a window of a fixed size, which one check shows to be inside the input.
//! It gives up on whatever is unusual or wrong, with nothing appended, and the parser then takes over.

use super::column::Column;
use super::scan::{self, BLOCK};
use super::text;
use super::types::{INEXACT, Kind, NEGATIVE};

/// Has room for a sign, two runs of digits and the bytes around them.
pub(super) type Window = [u8; 64];

/// Every integer up to this one is exact in a Float64.
const ALWAYS_EXACT: u64 = 1 << 53;
const ONES: u64 = u64::from_ne_bytes([1; 8]);
const POWERS: [u64; 20] = {
    let mut powers = [1; 20];
    let mut index = 1;
    while index < powers.len() {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

/// Appends members for as long as they are usual. `at` is the brace or the comma before the first, and
/// `guess` its column. Returns the last one's column, or 0 if there was none, and the place after it.
#[inline(never)]
pub(super) fn members(
    columns: &mut [Column],
    bytes: &[u8],
    mut at: usize,
    mut guess: usize,
    row: usize,
) -> (usize, usize) {
    let (mut last, mut end) = (0, 0);
    while let Some(ahead) = scan::array::<{ 1 + BLOCK + size_of::<Window>() }>(bytes, at)
        && let Some(column) = columns.get_mut(guess)
        && let Some(lead) = ahead[1..].first_chunk().and_then(|block| column.lead.short_len(block))
        && let Some(window) = ahead[1 + lead..].first_chunk()
        && column.catch_up(row)
        && let Some(after) = value(column, bytes, at + 1 + lead, window)
    {
        (last, end, at, guess) = (guess, after, after, column.next[0] as usize);
        if scan::byte(bytes, at) != b',' {
            break;
        }
    }
    (last, end)
}

/// Appends the value at `at`, where `window` starts, and returns the place after it.
// Unoptimised, inlining would only swell the frames of the parser's recursion.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn value(column: &mut Column, bytes: &[u8], at: usize, window: &Window) -> Option<usize> {
    let kind = column.shape.kind;
    if kind == Kind::Utf8 && window[0] == b'"' {
        let before = column.text.len();
        let end =
            text::read(bytes, at, &mut column.text).inspect_err(|_| column.text.truncate(before)).ok()?;
        column.end_text();
        return Some(end);
    }
    let length = if window.starts_with(b"null") {
        column.pad(column.len + 1);
        4
    } else if kind == Kind::Int64 {
        let (value, length) = integer(window, column.shape.seen)?;
        column.push(value);
        length
    } else if kind == Kind::Float64 {
        let (value, length) = float(window)?;
        column.push(value);
        length
    } else if kind == Kind::Bool {
        // No branch depends on which of the two it is.
        let is_false = usize::from(window[0] == b'f');
        if window[is_false..is_false + 4] != [*b"true", *b"alse"][is_false] {
            return None;
        }
        column.push(1 - is_false as u8);
        4 + is_false
    } else {
        return None;
    };
    Some(at + length)
}

/// Eight bytes, the first one lowest, with each digit as its value. Also a top bit in the first byte
/// that is no digit, and in later ones.
#[inline(always)]
fn eight(window: &Window, at: usize) -> (u64, u64) {
    let word = window[at..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes)) ^ (ONES * 0x30);
    (word, (word.wrapping_add(ONES * 0x76) | word) & (ONES * 0x80))
}

/// The value of eight digits: joins them in pairs, fours and eights.
#[inline(always)]
fn join(digits: u64) -> u64 {
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}

/// The value of the first `count` digits of a word, which are fewer than eight.
#[inline(always)]
fn join_first(word: u64, count: usize) -> u64 {
    join((word << 8) << (56 - 8 * count))
}

#[inline(always)]
fn before_first(others: u64) -> usize {
    (others.trailing_zeros() as usize / 8) & 7
}

/// The value of the run of digits at `at` and its length, if that is at most 19.
#[inline(always)]
fn digits(window: &Window, at: usize) -> Option<(u64, usize)> {
    let mut value = 0;
    for done in [0, 8, 16] {
        let (word, others) = eight(window, at + done);
        if others != 0 {
            let count = before_first(others);
            return (done + count <= 19)
                .then(|| (value * POWERS[count] + join_first(word, count), done + count));
        }
        value = value.wrapping_mul(POWERS[8]).wrapping_add(join(word));
    }
    None
}

/// Whether JSON allows `count` digits that start with `first` before the point.
#[inline(always)]
fn is_whole_part(first: u8, count: usize) -> bool {
    count.wrapping_sub(1) <= if first == b'0' { 0 } else { 18 }
}

/// An integer that shows nothing that the column has not `seen`, and its length.
#[inline(always)]
fn integer(window: &Window, seen: u8) -> Option<(i64, usize)> {
    let sign = usize::from(window[0] == b'-');
    let (magnitude, count) = digits(window, sign)?;
    let most = if seen & INEXACT == 0 { ALWAYS_EXACT } else { i64::MAX as u64 };
    let next = window[sign + count];
    if !is_whole_part(window[sign], count) || magnitude > most || (sign as u8 * NEGATIVE) & !seen != 0 {
        return None;
    }
    let value = if sign == 1 { -(magnitude as i64) } else { magnitude as i64 };
    (next != b'.' && next | 0x20 != b'e').then_some((value, sign + count))
}

/// A finite fraction or a small integer, and its length.
#[inline(always)]
fn float(window: &Window) -> Option<(f64, usize)> {
    let sign = usize::from(window[0] == b'-');
    let (word, others) = eight(window, sign);
    let (point, later) = (before_first(others), others & others.wrapping_sub(1));
    if later == 0 || window[sign + point] != b'.' {
        return long_float(window, sign);
    }
    // All of it is in one word. The digits before the point move up over it, and leave a leading zero.
    let (length, whole) = (before_first(later), (1 << (8 * point)) - 1);
    let decimals = length.wrapping_sub(point + 1);
    if !is_whole_part(window[sign], point) || decimals == 0 || window[sign + length] | 0x20 == b'e' {
        return long_float(window, sign);
    }
    let digits = (word & whole) << 8 | word & (!whole << 8);
    Some((divided(join_first(digits, length), decimals & 7, sign), sign + length))
}

/// Both sides are exact, so the one rounding is the right one.
#[inline(always)]
fn divided(magnitude: u64, decimals: usize, sign: usize) -> f64 {
    let value = magnitude as i64 as f64 / POWERS[decimals] as i64 as f64;
    f64::from_bits(value.to_bits() | (sign as u64) << 63)
}

#[inline(never)]
fn long_float(window: &Window, sign: usize) -> Option<(f64, usize)> {
    let (whole, count) = digits(window, sign).filter(|(_, count)| is_whole_part(window[sign], *count))?;
    let (mut end, mut fraction, mut decimals) = (sign + count, 0, 0);
    if window[end] == b'.' {
        (fraction, decimals) = digits(window, end + 1).filter(|(_, count)| *count > 0)?;
        end += 1 + decimals;
    }
    if window[end] | 0x20 != b'e' {
        let magnitude = (count + decimals <= 19).then(|| whole * POWERS[decimals] + fraction);
        match magnitude {
            Some(magnitude @ ..=ALWAYS_EXACT) => return Some((divided(magnitude, decimals, sign), end)),
            _ if decimals == 0 => return None,
            _ => {}
        }
    }
    // An exponent with no digits is left unread, and is then no comma to the parser.
    let (value, length): (f64, _) = fast_float2::parse_partial(window).ok()?;
    // A zero may stand for a number that is too small, which the parser finds out.
    (value.is_finite() && value != 0.0 && length + 2 < window.len()).then_some((value, length))
}
