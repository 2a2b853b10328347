//! Decimal numbers that predicates compare with all their digits.

use std::cmp::Ordering;

use arrow_buffer::i256;

/// The most digits that every `i256` can hold.
const MAX_DIGITS: usize = 76;

/// The number `digits / 10^scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ExactDecimal {
    digits: i256,
    scale: i16,
}

impl ExactDecimal {
    pub(super) fn new(digits: impl Into<i256>, scale: i8) -> Self {
        Self { digits: digits.into(), scale: scale.into() }
    }

    /// Reads a number such as `-12.50` or `1.5e3`. Returns `None` for an infinity, and for a number with
    /// more digits than any decimal column has.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let fraction = fraction.trim_end_matches('0');
        let digits = format!("{}{fraction}", whole.trim_start_matches(['+', '-']));
        let digits = digits.trim_start_matches('0');
        if digits.len() > MAX_DIGITS || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let magnitude = if digits.is_empty() { i256::ZERO } else { i256::from_string(digits)? };
        Some(Self {
            digits: if whole.starts_with('-') { -magnitude } else { magnitude },
            scale: i16::try_from(fraction.len()).ok()?.checked_sub(exponent.parse().ok()?)?,
        })
    }

    pub(super) fn compare(self, other: Self) -> Ordering {
        if self.scale > other.scale {
            return other.compare(self).reverse();
        }
        let factor = i256::from(10).checked_pow(other.scale.abs_diff(self.scale).into());
        match factor.and_then(|factor| self.digits.checked_mul(factor)) {
            Some(rescaled) => rescaled.cmp(&other.digits),
            None if self.digits == i256::ZERO => i256::ZERO.cmp(&other.digits),
            // At the other number's scale, this number is further from zero than any `i256`.
            None => self.digits.cmp(&i256::ZERO),
        }
    }

    /// The number to a float's precision.
    pub(super) fn to_f64(self) -> f64 {
        let digits = match self.digits.to_i128() {
            Some(digits) => digits as f64,
            None => {
                let (low, high) = self.digits.to_parts();
                high as f64 * 2f64.powi(128) + low as f64
            }
        };
        // Repeated multiplication is exact up to 10^22, which `powi` does not promise.
        let power = (0..self.scale.unsigned_abs()).fold(1.0, |power, _| power * 10.0);
        if self.scale < 0 { digits * power } else { digits / power }
    }
}
