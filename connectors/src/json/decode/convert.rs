//! Values of pinned columns. Each is kept exactly or refused; only a fraction may round, to a float.

use arrow_cast::parse::string_to_datetime;
use arrow_schema::TimeUnit;
use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use millpond_core::ErrorKind;

use super::column::Column;
use super::learn::{describe, excerpt, kind_of};
use super::number::Number;
use super::parse::{Parsed, Parser, Stop};
use super::pin::Pin;
use super::scan::byte;
use super::text;
use super::types::{Kind, NANOSECONDS, Origin};

impl Parser {
    pub(super) fn convert(&mut self, bytes: &[u8], at: usize, id: usize, pin: Pin) -> Parsed {
        let column = &mut self.tree.columns[id];
        // Earlier rows do not say whether their numbers counted seconds or the column's unit.
        let lacks_unit = matches!(pin, Pin::Timestamp(_)) && column.shape.origin == Origin::Earlier;
        let (end, found, pushed) = match (kind_of(byte(bytes, at)), pin) {
            (Some(Kind::Utf8), Pin::Timestamp(_) | Pin::Decimal { .. }) => {
                self.scratch.truncate(0);
                let end = text::read(bytes, at, &mut self.scratch).map_err(|_| Stop::Syntax)?;
                let text = String::from_utf8_lossy(&self.scratch);
                let pushed = match (number_in(&text), pin) {
                    (Some(_), _) if lacks_unit => return self.refuse_count(id),
                    (Some(_), Pin::Timestamp(_)) if spells_a_date(&text) => None,
                    (Some(number), _) => push_number(column, pin, number),
                    (None, Pin::Timestamp(unit)) => push_time(column, unit, &text),
                    (None, _) => None,
                };
                (end, Kind::Utf8, pushed)
            }
            (Some(other), _) => return self.conflict(id, other, ""),
            (None, _) => {
                let number = Number::read(bytes, at).ok_or(Stop::Syntax)?;
                let found = if number.is_integer() { Kind::Int64 } else { Kind::Float64 };
                if matches!(pin, Pin::Bool | Pin::Text) {
                    return self.conflict(id, found, "");
                }
                if lacks_unit {
                    return self.refuse_count(id);
                }
                (at + number.text().len(), found, push_number(column, pin, number))
            }
        };
        if pushed.is_some() {
            let nanos = column.values.last_chunk().filter(|_| column.shape.has_microseconds());
            if nanos.is_some_and(|nanos| i64::from_ne_bytes(*nanos) % 1000 != 0) {
                let seen = column.shape.seen | NANOSECONDS;
                self.tree.teach(id, Kind::Converted, seen);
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
        let cause = format!("{}, which cannot hold {value}{advice}", describe(&column.shape));
        self.refuse(ErrorKind::Conflict, id, Some(found), &cause)
    }

    /// Refuses a number for a timestamp column whose type comes from earlier rows.
    fn refuse_count(&mut self, id: usize) -> Parsed {
        let cause = format!(
            "{}, but this value is a number of no known unit; pin it to `timestamp` for seconds, or to one such \
             as `timestamp[ms]`",
            describe(&self.tree.columns[id].shape)
        );
        self.refuse(ErrorKind::Conflict, id, Some(Kind::Converted), &cause)
    }
}

fn push_number(column: &mut Column, pin: Pin, number: Number<'_>) -> Option<()> {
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
            column.push(i64::try_from(number.scaled(if unit.is_some() { 0 } else { 9 })?).ok()?)
        }
        Pin::Decimal { precision, scale } => {
            column.push(number.scaled(scale).filter(|value| value.abs() < 10i128.pow(precision.into()))?)
        }
        Pin::Bool | Pin::Text | Pin::Json => return None,
    }
    Some(())
}

/// The number that is all of `text`.
fn number_in(text: &str) -> Option<Number<'_>> {
    Number::read(text.as_bytes(), 0).filter(|number| number.text() == text)
}

/// Whether digits such as `20240301` or `20240301120000` are more likely a date than a count since 1970.
fn spells_a_date(digits: &str) -> bool {
    (digits.starts_with("19") || digits.starts_with("20"))
        && (digits.len() == 8 && NaiveDate::parse_from_str(digits, "%Y%m%d").is_ok()
            || digits.len() == 14 && NaiveDateTime::parse_from_str(digits, "%Y%m%d%H%M%S").is_ok())
}

fn push_time(column: &mut Column, unit: Option<TimeUnit>, text: &str) -> Option<()> {
    // The parser would drop the digits past nanoseconds.
    let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
    if fraction.bytes().take_while(u8::is_ascii_digit).skip(9).any(|digit| digit != b'0') {
        return None;
    }
    let time = parse_time(text.trim())?;
    let nanos = i128::from(time.timestamp()) * 1_000_000_000 + i128::from(time.timestamp_subsec_nanos());
    let step = match unit.unwrap_or(TimeUnit::Nanosecond) {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    };
    column.push(i64::try_from(nanos / step).ok().filter(|_| nanos % step == 0)?);
    Some(())
}

/// ISO 8601 as programs and databases write it, or the dates of mail and HTTP. No offset means UTC.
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
