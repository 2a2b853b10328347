//! Tests of the crate as its users see it.

mod columns;
mod ending;
mod error_places;
mod forms;
#[cfg(feature = "metrics")]
mod metrics;
mod recorder;
mod remote;
mod stream;
mod stream_rig;
mod vectors;
mod yaml;
