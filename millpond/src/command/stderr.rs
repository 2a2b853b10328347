//! The lines that the command writes to standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use chrono::{SecondsFormat, Utc};
use millpond_core::one_line;

/// Whether lines start with the time. This is set before any other thread starts, so its accesses are relaxed.
static WITH_TIMES: AtomicBool = AtomicBool::new(false);

/// Starts every later line with its time, as the log of a service needs.
pub(super) fn add_times() {
    WITH_TIMES.store(true, Ordering::Relaxed);
}

pub(super) fn has_times() -> bool {
    WITH_TIMES.load(Ordering::Relaxed)
}

/// Writes one line to standard error.
pub(super) fn say(message: impl Display) {
    let time = has_times().then(|| Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true) + " ");
    write_line(&time.unwrap_or_default(), message);
}

/// Writes a hint. A hint never has a time before it, so a script finds it at the start of its line.
pub(super) fn hint(hint: &str) {
    write_line("", format_args!("hint: {hint}"));
}

/// Unlike `eprintln!`, this does not panic if standard error is closed.
fn write_line(time: &str, message: impl Display) {
    let _ =
        io::stderr().write_all(format!("{time}millpond: {}\n", one_line(&message.to_string())).as_bytes());
}
