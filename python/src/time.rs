//! Formatting the timestamps of a simulation's records.

use chrono::{DateTime, Datelike, Timelike};

/// Formats microseconds since 1970 as ISO 8601, truncated to milliseconds. With an `offset`, in seconds
/// east of UTC, the text is the local time followed by that offset. Returns `None` outside the years 0 to
/// 9999.
pub fn iso_milliseconds(microseconds: i64, offset: Option<i32>) -> Option<String> {
    let local = microseconds.checked_add(i64::from(offset.unwrap_or(0)) * 1_000_000)?;
    let local = DateTime::from_timestamp_micros(local)?.naive_utc();
    let year = u32::try_from(local.year()).ok().filter(|year| *year <= 9999)?;
    let mut text = String::with_capacity(32);
    let mut write = |separator: &str, number: u32, digits: u32| {
        text.push_str(separator);
        let places = [1000, 100, 10, 1];
        for place in &places[4 - digits as usize..] {
            text.push(char::from(b'0' + (number / place % 10) as u8));
        }
    };
    write("", year, 4);
    write("-", local.month(), 2);
    write("-", local.day(), 2);
    write("T", local.hour(), 2);
    write(":", local.minute(), 2);
    write(":", local.second(), 2);
    write(".", local.nanosecond() / 1_000_000, 3);
    if let Some(offset) = offset {
        write(if offset < 0 { "-" } else { "+" }, offset.unsigned_abs() / 3600, 2);
        write(":", offset.unsigned_abs() / 60 % 60, 2);
    }
    Some(text)
}
