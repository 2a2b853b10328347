//! The C ABI of Millpond: a module for each object, and no logic of its own.
//!
//! The doc comments here become those of `include/millpond.h`. The rules at the head of that file
//! are the safety contract of every `unsafe` function, and "the header's contract" in a `SAFETY`
//! comment means them: a pointer is null or valid for what it names, until the call returns.

#![allow(rustdoc::broken_intra_doc_links, reason = "the comments are written for the C header")]
#![allow(non_camel_case_types, reason = "these are the C names")]
#![allow(clippy::missing_safety_doc, reason = "the header states one contract for all")]

mod ack;
mod arrow;
mod batcher;
mod boundary;
mod config;
mod cursor;
mod describe;
mod error;
mod field;
mod flush;
mod layout;
mod logger;
mod merge;
mod pipeline;
mod publisher;
mod record;
mod report;
mod simulation;
mod sink;
mod sink_context;
mod streams;
mod version;

pub use ack::*;
pub use arrow::{ArrowArray, ArrowArrayStream, ArrowSchema, MILLPOND_COPY, StreamReader, copy_batch};
pub use batcher::*;
pub use boundary::MILLPOND_FOREVER;
pub use config::*;
pub use cursor::*;
pub use error::*;
pub use field::*;
pub use flush::*;
pub use layout::*;
pub use logger::*;
pub use merge::*;
pub use pipeline::*;
pub use publisher::*;
pub use record::*;
pub use report::*;
pub use simulation::*;
pub use sink::*;
pub use sink_context::*;
pub use streams::*;
pub use version::*;
