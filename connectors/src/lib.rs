//! Sinks, sources and the JSON codec of Millpond.

mod compact;
pub mod json;
pub mod kafka;
pub mod recorded;
pub mod sink;
pub mod source;
pub mod wal;
pub mod widening;
