//! Converts JSON to Arrow columns, and Arrow columns to JSON.

pub mod decode;
mod encode;

pub use decode::PinnedSchema;
pub use encode::{Encoder, json_lines};
pub(crate) use encode::{OriginalMessage, json_text};
