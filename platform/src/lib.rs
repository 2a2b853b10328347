//! What any library needs to live inside a host's process: locks that survive a fork, threads that
//! leave signals alone, and a boundary for panics.
//!
//! It serves the other crates of Millpond, and may change in any release.

pub mod lock;
pub mod os;
mod panic;

pub use panic::{Panicked, catch_panic};
