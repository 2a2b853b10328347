//! Names for files.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicI64, Ordering};

use chrono::{DateTime, Utc};

const TIME: &str = "%Y%m%dT%H%M%S%.6fZ";

/// A name such as `20260102T030405.678901Z-3f9a0c1d5e7b2a64`. It sorts after every earlier one of
/// this process, even if the clock steps back, and its 64 random bits set it apart from those of
/// other processes and machines.
pub(super) fn unique() -> String {
    static LAST: AtomicI64 = AtomicI64::new(0);
    let now = Utc::now().timestamp_micros();
    // Relaxed: the counter guards no other memory.
    LAST.fetch_max(now, Ordering::Relaxed);
    let time = DateTime::from_timestamp_micros(LAST.fetch_add(1, Ordering::Relaxed)).unwrap_or_default();
    format!("{}-{:016x}", time.format(TIME), random())
}

pub(super) fn random() -> u64 {
    // The hasher's keys come from the system. A forked child has the same keys, but another id.
    RandomState::new().hash_one(std::process::id())
}

/// Whether `name` starts with what [`unique`] gives.
pub(crate) fn starts_unique(name: &str) -> bool {
    let random = chrono::NaiveDateTime::parse_and_remainder(name, TIME).map(|(_, rest)| rest.as_bytes());
    matches!(random, Ok([b'-', rest @ ..]) if rest.len() >= 16 && rest[..16].iter().all(u8::is_ascii_hexdigit))
}

/// The name of a rolled file. It shows the table, if the file has only one.
pub(super) fn rolled(table: Option<&str>, extension: &str) -> String {
    unique() + &ending(table, extension)
}

/// How the names of a table's files end.
pub(super) fn ending(table: Option<&str>, extension: &str) -> String {
    let plain = table.unwrap_or("").chars().take(48).map(|c| if c.is_alphanumeric() { c } else { '_' });
    format!("{}{}.{extension}", table.map_or("", |_| "-"), String::from_iter(plain))
}
