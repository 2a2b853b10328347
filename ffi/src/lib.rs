//! The C ABI of Millpond. It has a module for each kind of handle, and leaves all logic to the
//! other crates.
//!
//! The doc comments of the public items become those of `include/millpond.h`. The rules at the top
//! of that header are the safety contract of every `unsafe extern` function here. In short, each
//! pointer is null, or valid for what it names until the call returns. A "live" handle is one that
//! has not been freed.

#![allow(rustdoc::broken_intra_doc_links, reason = "the comments are written for the C header")]
#![allow(non_camel_case_types, reason = "these are the C names")]
#![allow(clippy::missing_safety_doc, reason = "the header states one contract for all")]

mod ack;
mod arguments;
mod arrow;
mod batcher;
mod boundary;
mod c_string;
mod config;
mod cursor;
mod describe;
mod error;
mod exclusive;
mod field;
mod flush;
mod growing;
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
mod status;
mod streams;
mod ticket;
mod user_data;
mod version;

pub use ack::*;
pub use arguments::MILLPOND_FOREVER;
pub use arrow::{ArrowArray, ArrowArrayStream, ArrowSchema, MILLPOND_COPY, StreamReader, copy_batch};
pub use batcher::*;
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
pub use status::*;
pub use streams::*;
pub use ticket::*;
pub use version::*;
