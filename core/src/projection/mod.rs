//! An egress's `columns`: the fields that its sink gets, and their names.
//!
//! It is applied to each flush on the egress's thread, so it serves every sink, and a `when` sees the whole
//! record. A field is also taken out of each copy of it that travels with the rows: out of JSON columns,
//! out of `_rescued`, and out of the text that JSON sinks pass along.

mod arrays;
mod json;
mod path;
mod projector;
mod rules;
mod settings;

pub(crate) use projector::Projector;
pub use settings::Projection;
