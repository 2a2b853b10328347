//! An egress's `columns`: the fields that its sink gets, and their names.
//!
//! The projection is applied to each flush on the egress's thread, so it serves every sink, and a `when` sees
//! the whole record. A dropped field is also removed from each copy that travels with the rows: from JSON
//! columns, from `_rescued`, and from the text that JSON sinks pass along.

mod arrays;
mod json;
mod path;
mod projector;
mod rules;
mod settings;

pub(crate) use projector::{JsonLines, Projector};
pub use settings::Projection;
