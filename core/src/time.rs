//! Times and durations as people write them.

use std::fmt;
use std::time::{Duration, SystemTime};

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, SecondsFormat};

use crate::{Error, Result, Timestamp};

/// A moment between the years 1677 and 2262. A time without an offset is written without one. In a comparison
/// it takes the offset of the other time, or else UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Time {
    /// Nanoseconds since 1970. They are in UTC if there is an offset, and otherwise in local clock time.
    pub nanos: i64,
    /// Seconds east of UTC.
    pub offset: Option<i32>,
}

impl Time {
    /// The wall clock, in UTC.
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// Reads ISO 8601 with or without an offset, `now`, or a distance from it such as `-10m`.
    pub fn parse(text: &str, now: Time) -> Result<Self> {
        let text = text.trim();
        let from_now = text
            .get(..3)
            .filter(|word| word.eq_ignore_ascii_case("now"))
            .map_or(text, |_| text[3..].trim_start());
        let shifted = |distance: &str, sign: i128| {
            let nanos = i128::from(now.nanos) + sign * parse_duration(distance).ok()?.as_nanos() as i128;
            Some(Self { nanos: nanos.try_into().ok()?, ..now })
        };
        let time = match from_now.split_at_checked(1) {
            None if from_now.is_empty() && !text.is_empty() => Some(now),
            Some(("-", distance)) => shifted(distance, -1),
            Some(("+", distance)) => shifted(distance, 1),
            _ => Self::parse_iso(text),
        };
        time.ok_or_else(|| {
            Error::config(format!(
                "{text:?} is not a time between the years 1677 and 2262; write one like 2026-01-31T09:30:00, \
                 2026-01-31T09:30:00+09:00, now or -10m"
            ))
        })
    }

    pub(crate) fn parse_iso(text: &str) -> Option<Self> {
        let (date, rest) = NaiveDate::parse_and_remainder(text, "%Y-%m-%d").ok()?;
        let (clock, zone) = match rest.strip_prefix(['T', 't', ' ']) {
            None => (chrono::NaiveTime::MIN, rest),
            Some(rest) => {
                let clock = |format| chrono::NaiveTime::parse_and_remainder(rest, format).ok();
                clock("%H:%M:%S%.f").or_else(|| clock("%H:%M"))?
            }
        };
        let local = NaiveDateTime::new(date, clock).and_utc().timestamp_nanos_opt()?;
        let offset = match zone.trim_start() {
            "" => None,
            zone => Some(parse_offset(zone)?),
        };
        Some(Self { nanos: local.checked_sub(i64::from(offset.unwrap_or(0)) * 1_000_000_000)?, offset })
    }

    /// Nanoseconds since 1970, for a comparison with a time whose offset is `other`.
    pub(crate) fn nanos_beside(self, other: Option<i32>) -> i128 {
        let shift = if self.offset.is_none() { other.unwrap_or(0) } else { 0 };
        i128::from(self.nanos) - i128::from(shift) * 1_000_000_000
    }

    /// The offset as Arrow names a zone.
    pub(crate) fn zone(self) -> Option<String> {
        self.offset.and_then(FixedOffset::east_opt).map(|offset| offset.to_string())
    }
}

/// Seconds east, from `Z`, `UTC`, `+09`, `+0900` or `+09:00`.
pub(crate) fn parse_offset(zone: &str) -> Option<i32> {
    if zone.eq_ignore_ascii_case("z") || zone.eq_ignore_ascii_case("utc") {
        return Some(0);
    }
    let whole = if zone.len() == 3 { format!("{zone}:00") } else { zone.to_owned() };
    let offset: FixedOffset = whole.parse().ok().filter(|_| whole.len() <= 6)?;
    Some(offset.local_minus_utc())
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self { nanos: Timestamp::from(time).0, offset: Some(0) }
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = DateTime::from_timestamp_nanos(self.nanos);
        match self.offset.and_then(FixedOffset::east_opt) {
            Some(offset) => {
                f.write_str(&time.with_timezone(&offset).to_rfc3339_opts(SecondsFormat::AutoSi, false))
            }
            None => write!(f, "{}", time.format("%Y-%m-%dT%H:%M:%S%.f")),
        }
    }
}

/// Reads seconds (`1.5`), or numbers with units such as `ms`, `s`, `m`, `h` and `d` (`500ms`, `1h30m`).
pub fn parse_duration(text: &str) -> Result<Duration> {
    // humantime reads `M` as months, which nobody means here. It also panics on a sum that just passes
    // `Duration::MAX`, and no such sum can be written in 24 bytes.
    let duration = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) if text.contains('M') || text.trim().len() > 24 => None,
        Err(_) => humantime::parse_duration(text).ok(),
    };
    duration.ok_or_else(|| {
        Error::config(format!("{text:?} is not a duration; write seconds, or one like 500ms, 10m or 1h30m"))
    })
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn times_read_as_people_write_them() {
        let now = Time::parse_iso("2026-03-08T12:00:00Z").unwrap();
        for (written, meant) in [
            ("now", "2026-03-08T12:00:00+00:00"),
            ("-10m", "2026-03-08T11:50:00+00:00"),
            ("now - 7d", "2026-03-01T12:00:00+00:00"),
            ("+1h30m", "2026-03-08T13:30:00+00:00"),
            ("2026-01-31", "2026-01-31T00:00:00"),
            ("2026-01-31 09:30", "2026-01-31T09:30:00"),
            ("2028-02-28T23:59:58.250+09:00", "2028-02-28T23:59:58.250+09:00"),
            ("2026-01-31T09:30:00-0330", "2026-01-31T09:30:00-03:30"),
            ("2026-01-31 09:30:00 +02", "2026-01-31T09:30:00+02:00"),
        ] {
            assert_eq!(Time::parse(written, now).unwrap().to_string(), meant);
        }
        for wrong in ["", "yesterday", "2026-02-30", "2026-01-01T00:00:00+02:00x", "9999-01-01", "-1e30", "é"]
        {
            assert!(Time::parse(wrong, now).unwrap_err().message().contains("is not a time"), "{wrong}");
        }
    }

    #[test]
    fn durations_take_units_and_refuse_nonsense() {
        for (written, millis) in
            [("1.5", 1500), ("0.7", 700), ("500ms", 500), ("2 s", 2000), ("1h 30m", 5_400_000)]
        {
            assert_eq!(parse_duration(written).unwrap(), Duration::from_millis(millis));
        }
        for wrong in ["", "-1", "nan", "inf", "5x", "ms", "1h30", "-5s", "10M", "18446744073709551615s1000ms"]
        {
            assert!(parse_duration(wrong).is_err(), "{wrong}");
        }
    }
}
