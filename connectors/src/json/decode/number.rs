//! JSON numbers of any size, read exactly.

use super::scan::byte;

/// The text of a well-formed number, or of `NaN`, `Infinity` or `-Infinity`.
#[derive(Clone, Copy)]
pub(super) struct JsonNumber<'a>(&'a str);

impl<'a> JsonNumber<'a> {
    /// Reads the number that starts at `at`.
    pub(super) fn read(bytes: &'a [u8], at: usize) -> Option<Self> {
        let rest = bytes.get(at..)?;
        let end_of_digits = |start: usize| {
            let count = rest.get(start..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
            (count > 0).then_some(start + count)
        };
        let sign = usize::from(byte(rest, 0) == b'-');
        let Some(mut end) = end_of_digits(sign).filter(|&end| end == sign + 1 || rest[sign] != b'0') else {
            let mut words = ["NaN", "Infinity", "-Infinity"].into_iter();
            return words.find(|word| rest.starts_with(word.as_bytes())).map(Self);
        };
        if byte(rest, end) == b'.' {
            end = end_of_digits(end + 1)?;
        }
        if matches!(byte(rest, end), b'e' | b'E') {
            end = end_of_digits(end + 1 + usize::from(matches!(byte(rest, end + 1), b'+' | b'-')))?;
        }
        str::from_utf8(&rest[..end]).ok().map(Self)
    }

    /// Returns the number if `text` is one number and nothing else.
    pub(super) fn from_text(text: &'a str) -> Option<Self> {
        Self::read(text.as_bytes(), 0).filter(|number| number.text() == text)
    }

    pub(super) fn text(self) -> &'a str {
        self.0
    }

    pub(super) fn is_integer(self) -> bool {
        self.0.bytes().all(|byte| byte == b'-' || byte.is_ascii_digit())
    }

    /// Whether this is `NaN`, `Infinity` or `-Infinity`.
    pub(super) fn is_non_finite(self) -> bool {
        !self.0.ends_with(|c: char| c.is_ascii_digit())
    }

    /// Whether `float`, which was parsed from this number, is close enough to stand for it. A fraction may be
    /// rounded, though not to zero or infinity. An integer must be exact.
    pub(super) fn is_kept_by(self, float: f64) -> bool {
        if !self.is_integer() {
            let mut digits = self.0.bytes().take_while(|byte| !matches!(byte, b'e' | b'E'));
            let has_vanished = float == 0.0 && digits.any(|digit| matches!(digit, b'1'..=b'9'));
            return float.is_finite() && !has_vanished || self.is_non_finite();
        }
        match self.0.parse::<i128>() {
            Ok(integer) if integer != i128::MAX => float.is_finite() && float as i128 == integer,
            _ => format!("{float:.0}") == self.0,
        }
    }

    pub(super) fn to_f64(self) -> Option<f64> {
        self.0.parse().ok().filter(|&float| self.is_kept_by(float))
    }

    /// Returns the number times ten to the power of `scale`, if the result is whole and fits an `i128`.
    pub(super) fn scaled(self, scale: u8) -> Option<i128> {
        if self.is_non_finite() {
            return None;
        }
        let (mantissa, exponent) = self.0.split_once(['e', 'E']).unwrap_or((self.0, "0"));
        let decimals = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        // Trailing zeros are counted and not multiplied in, so that `1.000…0` cannot overflow.
        let (mut value, mut zeros) = (0i128, 0);
        for digit in mantissa.bytes().filter(u8::is_ascii_digit) {
            zeros += 1;
            if digit != b'0' {
                let shifted = if value == 0 { 0 } else { value.checked_mul(10i128.checked_pow(zeros)?)? };
                (value, zeros) = (shifted.checked_add(i128::from(digit - b'0'))?, 0);
            }
        }
        if value == 0 {
            return Some(0);
        }
        let shift = i64::from(exponent.parse::<i32>().ok()?) + i64::from(zeros) + i64::from(scale);
        let value = value.checked_mul(10i128.checked_pow((shift - decimals as i64).try_into().ok()?)?)?;
        Some(if mantissa.starts_with('-') { -value } else { value })
    }
}

/// Returns the JSON number `text` times ten to the power of `scale`, if the result is whole and fits an
/// `i128`.
pub fn scaled_number(text: &str, scale: u8) -> Option<i128> {
    JsonNumber::from_text(text)?.scaled(scale)
}
