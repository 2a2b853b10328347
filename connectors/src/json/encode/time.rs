//! Writes timestamps as ISO 8601 strings.

use arrow_array::timezone::Tz;
use arrow_schema::{Field, TimeUnit};
use chrono::{DateTime, Datelike, Offset, TimeZone};
use millpond_core::metadata::{JSON_DIGITS, JSON_UTC};

use super::text::{PaddedText, append};

const SECONDS_PER_DAY: i64 = 86_400;

pub(super) struct TimestampEncoder<'a> {
    values: &'a [i64],
    unit: TimeUnit,
    /// How many digits follow the decimal point of the seconds.
    digits: usize,
    /// Seconds east of UTC.
    offset: i64,
    /// The zone and the closing quote.
    end: PaddedText,
    /// The day of the last value, counted from 1970.
    day: Option<i64>,
    /// The text of that day, from the opening quote to the `T`.
    date: Vec<u8>,
}

impl<'a> TimestampEncoder<'a> {
    pub(super) fn new(values: &'a [i64], unit: TimeUnit, zone: Option<&str>, field: &Field) -> Self {
        let unit_digits = match unit {
            TimeUnit::Second => 0,
            TimeUnit::Millisecond => 3,
            TimeUnit::Microsecond => 6,
            TimeUnit::Nanosecond => 9,
        };
        let requested_digits =
            field.metadata().get(JSON_DIGITS).and_then(|digits| digits.parse::<usize>().ok());
        // A named zone is written as the same instant in UTC, which needs no zone database.
        let fixed = zone.filter(|zone| zone.starts_with(['+', '-'])).and_then(|zone| zone.parse::<Tz>().ok());
        let (offset, end) = match (fixed, zone) {
            (Some(fixed), _) => {
                let offset = fixed.offset_from_utc_datetime(&DateTime::UNIX_EPOCH.naive_utc()).fix();
                (offset.local_minus_utc().into(), format!("{offset}\""))
            }
            (None, Some("UTC")) if field.metadata().contains_key(JSON_UTC) => (0, "+00:00\"".into()),
            (None, Some(zone)) if !zone.is_empty() => (0, "Z\"".into()),
            (None, _) => (0, "\"".into()),
        };
        let digits = requested_digits.unwrap_or(unit_digits).min(9);
        Self { values, unit, digits, offset, end: PaddedText::new(end.into()), day: None, date: Vec::new() }
    }

    pub(super) fn write(&mut self, row: usize, out: &mut Vec<u8>) {
        let value = self.values[row];
        let (seconds, nanos) = match self.unit {
            TimeUnit::Second => (value, 0),
            TimeUnit::Millisecond => seconds_and_nanos::<1_000>(value),
            TimeUnit::Microsecond => seconds_and_nanos::<1_000_000>(value),
            TimeUnit::Nanosecond => seconds_and_nanos::<1_000_000_000>(value),
        };
        let local = seconds.saturating_add(self.offset);
        let day = local.div_euclid(SECONDS_PER_DAY);
        if self.day != Some(day) && !self.set_day(day, local) {
            return out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
        }
        out.extend_from_slice(&self.date);

        let second = local.rem_euclid(SECONDS_PER_DAY) as u32;
        // The spaces pad the text to one block, so that `append` can use its fixed-size copy.
        let mut clock = *b"00:00:00.000000000              ";
        let mut put_two_digits = |at: usize, pair: u32| {
            clock[at] = b'0' + (pair / 10) as u8;
            clock[at + 1] = b'0' + (pair % 10) as u8;
        };
        put_two_digits(0, second / 3600);
        put_two_digits(3, second / 60 % 60);
        put_two_digits(6, second % 60);
        put_two_digits(9, nanos / 10_000_000);
        put_two_digits(11, nanos / 100_000 % 100);
        put_two_digits(13, nanos / 1_000 % 100);
        put_two_digits(15, nanos / 10 % 100);
        put_two_digits(17, nanos % 10 * 10);
        append(&clock, if self.digits == 0 { 8 } else { 9 + self.digits }, out);
        self.end.write(out);
    }

    /// Writes the text of `day` to `self.date`. Returns false if the day is outside the range of the
    /// calendar.
    fn set_day(&mut self, day: i64, seconds: i64) -> bool {
        let Some(date) = DateTime::from_timestamp(seconds, 0).map(|time| time.date_naive()) else {
            return false;
        };
        self.day = Some(day);
        self.date.clear();
        if let Ok(year @ 0..=9999) = u32::try_from(date.year()) {
            let [y1, y2, y3, y4] = [1000, 100, 10, 1].map(|place| b'0' + (year / place % 10) as u8);
            let two_digits = |number: u32| [number / 10, number % 10].map(|digit| b'0' + digit as u8);
            let [m1, m2] = two_digits(date.month());
            let [d1, d2] = two_digits(date.day());
            self.date.extend_from_slice(&[b'"', y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2, b'T']);
        } else {
            self.date = format!("\"{date}T").into();
        }
        true
    }
}

fn seconds_and_nanos<const PER_SECOND: i64>(value: i64) -> (i64, u32) {
    (value.div_euclid(PER_SECOND), (value.rem_euclid(PER_SECOND) * (1_000_000_000 / PER_SECOND)) as u32)
}
