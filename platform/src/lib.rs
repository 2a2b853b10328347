//! What any library needs to live inside a host's process: locks that survive a fork, threads that
//! leave signals alone, a boundary for panics, and hints to the processor's cache.
//!
//! It serves the other crates of Millpond, and may change in any release.

pub mod cache;
pub mod lock;
pub mod os;
mod panic;

pub use panic::{Panicked, catch_panic};
