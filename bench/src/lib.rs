//! Millpond's benchmarks, beside their peers.

pub mod digest;
pub mod event8;
pub mod host;
pub mod member;
pub mod pair;
pub mod rows;
pub mod shapes;
