//! The hot loop. It handles members whose key was guessed correctly and whose value is a plain one of the
//! column's type.
//!
//! Each function reads through a fixed-size window, so one bounds check covers all its reads. When a function
//! meets anything unusual or wrong, it appends nothing and leaves the member to the slow path.

use super::column::JsonColumn;
use super::column_info::{INEXACT, JsonKind, NEGATIVE};
use super::scan::{self, BLOCK};
use super::text;

/// The bytes at the start of a value. There is room for a sign, two runs of digits and the bytes around them.
pub(super) type ValueWindow = [u8; 64];

/// Every integer up to this one is exact in a Float64.
const ALWAYS_EXACT: u64 = 1 << 53;
const ONES: u64 = u64::from_ne_bytes([1; 8]);
const POWERS_OF_TEN: [u64; 20] = {
    let mut powers = [1; 20];
    let mut index = 1;
    while index < powers.len() {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

/// The members that [`members`] has appended.
pub(super) struct MemberRun {
    /// The column of the last member, or 0 if no member was appended.
    pub(super) last_column: usize,
    /// The offset after the last member.
    pub(super) end: usize,
}

/// Appends members until one needs the slow path or the object ends. `at` is the offset of the brace or comma
/// before the first member, and `guess` is that member's likely column.
#[inline(never)]
pub(super) fn members(
    columns: &mut [JsonColumn],
    bytes: &[u8],
    mut at: usize,
    mut guess: usize,
    row: usize,
) -> MemberRun {
    let (mut last, mut end) = (0, 0);
    while let Some(ahead) = scan::array::<{ 1 + BLOCK + size_of::<ValueWindow>() }>(bytes, at)
        && let Some(column) = columns.get_mut(guess)
        && let Some(key_prefix) =
            ahead[1..].first_chunk().and_then(|block| column.key_prefix.short_len(block))
        && let Some(window) = ahead[1 + key_prefix..].first_chunk()
        && column.pad_to_row(row)
        && let Some(after) = value(column, bytes, at + 1 + key_prefix, window)
    {
        last = guess;
        end = after;
        at = after;
        guess = column.next[0] as usize;
        if scan::byte(bytes, at) != b',' {
            break;
        }
    }
    MemberRun { last_column: last, end }
}

/// Appends the value at `at`, where `window` starts, and returns the offset after the value.
// In a debug build, inlining would only enlarge the stack frames of the parser's recursion.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn value(column: &mut JsonColumn, bytes: &[u8], at: usize, window: &ValueWindow) -> Option<usize> {
    let kind = column.info.kind;
    if kind == JsonKind::Utf8 && window[0] == b'"' {
        let before = column.text.len();
        let end =
            text::read(bytes, at, &mut column.text).inspect_err(|_| column.text.truncate(before)).ok()?;
        column.end_text();
        return Some(end);
    }
    let length = if window.starts_with(b"null") {
        column.pad(column.len + 1);
        4
    } else if kind == JsonKind::Int64 {
        let (value, length) = integer(window, column.info.seen)?;
        column.push(value);
        length
    } else if kind == JsonKind::Float64 {
        let (value, length) = float(window)?;
        column.push(value);
        length
    } else if kind == JsonKind::Bool {
        // The last four letters are compared, so that no branch depends on whether the value is true or
        // false.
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

/// Eight bytes of input, with the first byte in the lowest bits.
struct DigitWord {
    /// Each byte that was a digit holds that digit's value.
    digits: u64,
    /// The top bit is set in each byte that is not a digit.
    non_digits: u64,
}

#[inline(always)]
fn read_word(window: &ValueWindow, at: usize) -> DigitWord {
    let digits = window[at..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes)) ^ (ONES * 0x30);
    // Adding 0x76 sets the top bit of a byte above 9. Only a byte that is not ASCII can carry into the next.
    DigitWord { digits, non_digits: (digits.wrapping_add(ONES * 0x76) | digits) & (ONES * 0x80) }
}

/// Returns the number that eight digits spell, by joining them into pairs, then fours, then all eight.
#[inline(always)]
fn join(digits: u64) -> u64 {
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}

/// Returns the number that the first `count` digits of a word spell. `count` must be less than eight.
#[inline(always)]
fn join_first(word: u64, count: usize) -> u64 {
    join((word << 8) << (56 - 8 * count))
}

/// Returns the index of the first byte that is marked in `non_digits`, or 0 if none is.
#[inline(always)]
fn first_marked_byte(non_digits: u64) -> usize {
    (non_digits.trailing_zeros() as usize / 8) & 7
}

/// Returns the value and the length of the run of digits at `at`, or `None` if the run has more than 19
/// digits.
#[inline(always)]
fn digits(window: &ValueWindow, at: usize) -> Option<(u64, usize)> {
    let mut value = 0;
    for done in [0, 8, 16] {
        let DigitWord { digits: word, non_digits } = read_word(window, at + done);
        if non_digits != 0 {
            let count = first_marked_byte(non_digits);
            return (done + count <= 19)
                .then(|| (value * POWERS_OF_TEN[count] + join_first(word, count), done + count));
        }
        value = value.wrapping_mul(POWERS_OF_TEN[8]).wrapping_add(join(word));
    }
    None
}

/// Whether `count` digits that start with `first` are a valid integer part of at most 19 digits. JSON
/// requires at least one digit, and allows no leading zero.
#[inline(always)]
fn is_whole_part(first: u8, count: usize) -> bool {
    count.wrapping_sub(1) <= if first == b'0' { 0 } else { 18 }
}

/// Returns an integer and its length. Returns `None` if the integer would add a bit to the column's `seen`
/// bits.
#[inline(always)]
fn integer(window: &ValueWindow, seen: u8) -> Option<(i64, usize)> {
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

/// Returns a finite fraction or a small integer, and its length.
#[inline(always)]
fn float(window: &ValueWindow) -> Option<(f64, usize)> {
    let sign = usize::from(window[0] == b'-');
    let DigitWord { digits: word, non_digits } = read_word(window, sign);
    let point = first_marked_byte(non_digits);
    // Clearing the lowest mark leaves the marks that come after the point.
    let later = non_digits & non_digits.wrapping_sub(1);
    if later == 0 || window[sign + point] != b'.' {
        return long_float(window, sign);
    }
    // The whole number is in one word.
    let length = first_marked_byte(later);
    let whole_mask = (1 << (8 * point)) - 1;
    let decimals = length.wrapping_sub(point + 1);
    if !is_whole_part(window[sign], point) || decimals == 0 || window[sign + length] | 0x20 == b'e' {
        return long_float(window, sign);
    }
    // The digits before the point move up by one byte to replace it, which leaves a leading zero.
    let digits = (word & whole_mask) << 8 | word & (!whole_mask << 8);
    Some((divided(join_first(digits, length), decimals & 7, sign), sign + length))
}

/// Divides `magnitude` by ten to the power of `decimals`, and applies the sign. Both operands are exact in a
/// Float64, so the division's single rounding gives the nearest value.
#[inline(always)]
fn divided(magnitude: u64, decimals: usize, sign: usize) -> f64 {
    let value = magnitude as i64 as f64 / POWERS_OF_TEN[decimals] as i64 as f64;
    f64::from_bits(value.to_bits() | (sign as u64) << 63)
}

/// Like [`float`], for a number that has an exponent, has no point or does not fit in one word.
#[inline(never)]
fn long_float(window: &ValueWindow, sign: usize) -> Option<(f64, usize)> {
    let (whole, count) = digits(window, sign).filter(|(_, count)| is_whole_part(window[sign], *count))?;
    let (mut end, mut fraction, mut decimals) = (sign + count, 0, 0);
    if window[end] == b'.' {
        (fraction, decimals) = digits(window, end + 1).filter(|(_, count)| *count > 0)?;
        end += 1 + decimals;
    }
    if window[end] | 0x20 != b'e' {
        let magnitude = (count + decimals <= 19).then(|| whole * POWERS_OF_TEN[decimals] + fraction);
        match magnitude {
            Some(magnitude @ ..=ALWAYS_EXACT) => return Some((divided(magnitude, decimals, sign), end)),
            _ if decimals == 0 => return None,
            _ => {}
        }
    }
    // An `e` without digits is left unread. The parser then refuses it, because it expects a comma there.
    let (value, length): (f64, _) = fast_float2::parse_partial(window).ok()?;
    // A zero may be a number that is too small for a Float64, so the slow path must check it.
    (value.is_finite() && value != 0.0 && length + 2 < window.len()).then_some((value, length))
}
