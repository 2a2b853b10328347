//! The names of rolled files.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicI64, Ordering};

use chrono::{DateTime, Utc};

const TIME: &str = "%Y%m%dT%H%M%S%.6fZ";

/// Returns a name such as `20260102T030405.678901Z-3f9a0c1d5e7b2a64`. It sorts after every earlier name from
/// this process, even if the clock steps back. Its 64 random bits distinguish it from the names of other
/// processes and machines.
pub(super) fn unique() -> String {
    static LAST: AtomicI64 = AtomicI64::new(0);
    let now = Utc::now().timestamp_micros();
    // Relaxed: the counter guards no other memory.
    LAST.fetch_max(now, Ordering::Relaxed);
    let time = DateTime::from_timestamp_micros(LAST.fetch_add(1, Ordering::Relaxed)).unwrap_or_default();
    format!("{}-{:016x}", time.format(TIME), random())
}

pub(super) fn random() -> u64 {
    // The hasher's keys are random. A forked child inherits the keys, but has another process id.
    RandomState::new().hash_one(std::process::id())
}

/// Whether `name` starts with a name that [`unique`] could have returned.
pub(crate) fn starts_unique(name: &str) -> bool {
    let random = chrono::NaiveDateTime::parse_and_remainder(name, TIME).map(|(_, rest)| rest.as_bytes());
    matches!(random, Ok([b'-', rest @ ..]) if rest.len() >= 16 && rest[..16].iter().all(u8::is_ascii_hexdigit))
}

/// Returns a new name for a rolled file. `table` is given if all the file's rows are of one table.
pub(super) fn rolled(table: Option<&str>, extension: &str) -> String {
    unique() + &ending(table, extension)
}

/// Returns the end of the name that all files of a table share, such as `-trades.parquet`.
pub(super) fn ending(table: Option<&str>, extension: &str) -> String {
    let plain = table.unwrap_or("").chars().take(48).map(|c| if c.is_alphanumeric() { c } else { '_' });
    format!("{}{}.{extension}", table.map_or("", |_| "-"), String::from_iter(plain))
}
