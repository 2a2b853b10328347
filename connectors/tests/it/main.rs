//! The integration tests of the connectors.

// The derive names the crate that users depend on.
extern crate millpond_core as millpond;

mod decode;
mod decode_guided;
mod decode_property;
mod decoded;
mod input_checks;
mod input_forms;
mod json_encode;
#[cfg(feature = "kafka")]
mod kafka;
mod sink;
mod source;
mod wal;

/// Says why a test cannot run here. In CI that is a failure.
fn skip(reason: impl std::fmt::Display) {
    assert!(std::env::var_os("CI").is_none(), "a test may not be skipped in CI: {reason}");
    eprintln!("skipped: {reason}");
}
