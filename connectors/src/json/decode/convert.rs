//! Converts the values of pinned columns. Each value is either kept exactly or refused, except that a
//! fraction may be rounded to a float.

use arrow_cast::parse::string_to_datetime;
use arrow_schema::TimeUnit;
use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use millpond_core::ErrorKind;

use super::column::JsonColumn;
use super::column_info::{JsonKind, NANOSECONDS, TypeOrigin};
use super::learn::{describe, excerpt, kind_of};
use super::number::JsonNumber;
use super::parse::{JsonParser, ParseFailure, ParseResult};
use super::pin::Pin;
use super::scan::byte;
use super::text;

impl JsonParser {
    /// Appends the value at `at` to the pinned column `id`, and returns the offset after the value.
    pub(super) fn convert(&mut self, bytes: &[u8], at: usize, id: usize, pin: Pin) -> ParseResult {
        let column = &mut self.tree.columns[id];
        // Earlier rows do not say whether their numbers counted seconds or the column's unit.
        let lacks_unit = matches!(pin, Pin::Timestamp(_)) && column.info.origin == TypeOrigin::Earlier;
        let (end, found, pushed) = match (kind_of(byte(bytes, at)), pin) {
            (Some(JsonKind::Utf8), Pin::Timestamp(_) | Pin::Decimal { .. }) => {
                self.scratch.truncate(0);
                let end = text::read(bytes, at, &mut self.scratch).map_err(|_| ParseFailure::Syntax)?;
                let text = String::from_utf8_lossy(&self.scratch);
                let pushed = match (JsonNumber::from_text(&text), pin) {
                    (Some(_), _) if lacks_unit => return self.refuse_unitless_number(id),
                    (Some(_), Pin::Timestamp(_)) if spells_a_date(&text) => None,
                    (Some(number), _) => push_number(column, pin, number),
                    (None, Pin::Timestamp(unit)) => push_time(column, unit, &text),
                    (None, _) => None,
                };
                (end, JsonKind::Utf8, pushed)
            }
            (Some(other), _) => return self.conflict(id, other, ""),
            (None, _) => {
                let number = JsonNumber::read(bytes, at).ok_or(ParseFailure::Syntax)?;
                let found = if number.is_integer() { JsonKind::Int64 } else { JsonKind::Float64 };
                if matches!(pin, Pin::Bool | Pin::Text) {
                    return self.conflict(id, found, "");
                }
                if lacks_unit {
                    return self.refuse_unitless_number(id);
                }
                (at + number.text().len(), found, push_number(column, pin, number))
            }
        };
        if pushed.is_some() {
            let nanos = column.values.last_chunk().filter(|_| column.info.has_microseconds());
            if nanos.is_some_and(|nanos| i64::from_ne_bytes(*nanos) % 1000 != 0) {
                let seen = column.info.seen | NANOSECONDS;
                self.tree.set_kind(id, JsonKind::Converted, seen);
            }
            return Ok(end);
        }
        let advice = match pin {
            Pin::Timestamp(None) => {
                "; it takes ISO 8601 or seconds since 1970, to the nanosecond and in the years 1678 to 2261, \
                 and timestamp[ms] or timestamp[us] take other numbers and years"
            }
            Pin::Timestamp(_) => "; it takes ISO 8601 or a count since 1970, in whole units",
            _ => "",
        };
        let value = excerpt(&String::from_utf8_lossy(&bytes[at..end]));
        let cause = format!("{}, which cannot hold {value}{advice}", describe(&column.info));
        self.refuse(ErrorKind::Conflict, id, Some(found), &cause)
    }

    /// Refuses a number for a timestamp column whose type comes from earlier rows.
    fn refuse_unitless_number(&mut self, id: usize) -> ParseResult {
        let cause = format!(
            "{}, but this value is a number of no known unit; pin it to `timestamp` for seconds, or to one such \
             as `timestamp[ms]`",
            describe(&self.tree.columns[id].info)
        );
        self.refuse(ErrorKind::Conflict, id, Some(JsonKind::Converted), &cause)
    }
}

/// Appends `number` as the pinned type. Returns `None` if that type cannot hold the number.
fn push_number(column: &mut JsonColumn, pin: Pin, number: JsonNumber<'_>) -> Option<()> {
    match pin {
        Pin::Integer { signed, bits } => {
            let range = if signed { -(1 << (bits - 1))..1 << (bits - 1) } else { 0..1 << bits };
            let value = number.scaled(0).filter(|value| range.contains(value))?;
            match bits {
                8 => column.push(value as u8),
                16 => column.push(value as u16),
                32 => column.push(value as u32),
                _ => column.push(value as u64),
            }
        }
        Pin::Float32 => {
            column.push(number.text().parse::<f32>().ok().filter(|&value| number.is_kept_by(value.into()))?)
        }
        Pin::Float64 => column.push(number.to_f64()?),
        Pin::Timestamp(unit) => {
            // Without a unit, the number counts seconds and is stored as nanoseconds.
            let scale = if unit.is_some() { 0 } else { 9 };
            column.push(i64::try_from(number.scaled(scale)?).ok()?)
        }
        Pin::Decimal { precision, scale } => {
            column.push(number.scaled(scale).filter(|value| value.abs() < 10i128.pow(precision.into()))?)
        }
        Pin::Bool | Pin::Text | Pin::Json => return None,
    }
    Some(())
}

/// Whether digits such as `20240301` or `20240301120000` are more likely a date than a count since 1970.
fn spells_a_date(digits: &str) -> bool {
    (digits.starts_with("19") || digits.starts_with("20"))
        && (digits.len() == 8 && NaiveDate::parse_from_str(digits, "%Y%m%d").is_ok()
            || digits.len() == 14 && NaiveDateTime::parse_from_str(digits, "%Y%m%d%H%M%S").is_ok())
}

/// Appends the time in `text`. Returns `None` if the text is not a time, or if `unit` cannot hold it exactly.
fn push_time(column: &mut JsonColumn, unit: Option<TimeUnit>, text: &str) -> Option<()> {
    // `parse_time` would silently drop digits that are finer than nanoseconds.
    let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
    if fraction.bytes().take_while(u8::is_ascii_digit).skip(9).any(|digit| digit != b'0') {
        return None;
    }
    let time = parse_time(text.trim())?;
    let nanos = i128::from(time.timestamp()) * 1_000_000_000 + i128::from(time.timestamp_subsec_nanos());
    let nanos_per_unit = match unit.unwrap_or(TimeUnit::Nanosecond) {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    };
    column.push(i64::try_from(nanos / nanos_per_unit).ok().filter(|_| nanos % nanos_per_unit == 0)?);
    Some(())
}

/// Parses ISO 8601, as programs and databases write it, or RFC 2822. A time without an offset is in UTC.
pub(crate) fn parse_time(text: &str) -> Option<DateTime<Utc>> {
    let text = text.strip_suffix(" UTC").unwrap_or(text);
    let iso = |text: &str| string_to_datetime(&Utc, text).ok();
    let with_seconds = || {
        text.split_at_checked("2024-03-01T12:00".len())
            .map(|(to_minute, zone)| format!("{to_minute}:00{zone}"))
    };
    iso(text)
        .or_else(|| iso(&with_seconds()?))
        .or_else(|| Some(DateTime::parse_from_rfc2822(text).ok()?.to_utc()))
}
