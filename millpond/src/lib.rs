//! Millpond gets the records of a fast program out. It collects them in columns, cuts them into
//! Arrow batches, and delivers the batches to several sinks, with backpressure, acknowledgements
//! and a truthful account at the end.
//!
//! ```
//! use millpond::{Builder, Egress, Row};
//!
//! #[derive(Row)]
//! struct Reading {
//!     sensor: u32,
//!     celsius: f64,
//! }
//!
//! let pipeline = Builder::new().add_egress(Egress::stdout().when("celsius > 30")).open()?;
//! let readings = pipeline.layout::<Reading>("readings")?;
//! let mut publisher = pipeline.publisher()?;
//! publisher.publish(&readings, &Reading { sensor: 1, celsius: 21.5 })?;
//! publisher.publish(&readings, &Reading { sensor: 2, celsius: 34.0 })?;
//!
//! let report = pipeline.close()?;
//! assert_eq!((report.egress[0].delivered, report.unrouted), (1, 1));
//! # Ok::<(), millpond::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | choose sinks and batches | [`Builder`], [`Egress`], [`Config`] |
//! | publish structs or Arrow batches | [`Pipeline`], [`Publisher`], [`Row`](macro@Row), [`Delivery`], [`Ack`] |
//! | publish a simulation's events | [`Simulation`], [`SimulationSettings`] |
//! | read JSON lines | [`Streams`] |
//! | write a sink | [`Sink`], [`sink_fn`], [`Flush`], [`Ticket`], [`SinkContext`], [`json_lines`] |
//! | batch and merge with no threads | [`Batcher`], [`merge()`] |
//! | see what arrived | [`Report`], [`prometheus_text`] |
//!
//! What these pages show keeps working in later releases. Items that they hide serve Millpond's
//! own crates, and may change.

mod builder;
#[cfg(feature = "command")]
#[doc(hidden)]
pub mod command;
mod config;
mod metrics;
#[doc(hidden)]
pub mod stream;
mod streams;

pub use millpond_connectors::json::json_lines;
#[doc(hidden)]
pub use millpond_core::__derive;
pub use millpond_core::{
    Ack, AckHooks, Batcher, BatcherSettings, Cursor, Delivery, EgressReport, EgressState, Error, ErrorKind,
    Flush, FlushReason, Interrupter, Json, Layout, Level, LogReport, Logger, OnConflict, Partial,
    PartitionLag, Pipeline, Publisher, Pushed, Record, Refused, Report, Result, Row, Run, SimValue,
    Simulation, Sink, SinkContext, TableBatch, TableCheck, Ticket, Timestamp, Unread, Value, merge, sink_fn,
};
pub use millpond_core::{Date, Decimal, Decimal128, Uuid};
pub use millpond_derive::Row;
pub use {arrow_array, arrow_schema};

pub use crate::builder::{Batching, Builder, Durability, Egress, EgressSetup, Predicate, SimulationSettings};
pub use crate::config::Config;
pub use crate::metrics::prometheus_text;
pub use crate::streams::Streams;

#[cfg(all(doctest, feature = "parquet"))]
#[doc = include_str!("../../docs/rust.md")]
struct RustPage;

#[cfg(all(doctest, feature = "parquet"))]
#[doc = include_str!("../../README.md")]
struct Readme;

#[cfg(all(doctest, feature = "parquet"))]
#[doc = include_str!("../../docs/simulation.md")]
struct SimulationPage;
