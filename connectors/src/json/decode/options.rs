//! The settings of the JSON decoder.

use arrow_schema::SchemaRef;
use millpond_core::Limits;

use super::pin::PinnedSchema;

/// The settings of a [`Decoder`](super::Decoder).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DecodeOptions {
    /// The columns whose types are declared.
    pub schema: PinnedSchema,
    /// The schema of rows that were written before, for example by an earlier run. When a message brings one
    /// of those columns, the column starts with its earlier type, as if the type had been learned. A pin
    /// takes precedence.
    pub known: Option<SchemaRef>,
    /// Top-level keys that a message must not have, because its source adds columns with those names.
    pub reserved: Vec<String>,
    /// Whether a conflict with earlier messages makes the decoder learn all types anew, instead of rejecting
    /// the message.
    pub split: bool,
    /// Whether a conflicting value goes to a last column named `_rescued`, so that its row is kept.
    pub rescue: bool,
    /// Whether a part ends at its first rejected message, so that no later message affects the part's
    /// columns.
    pub end_at_rejection: bool,
    /// The largest size of a message. A value above 1 GiB counts as 1 GiB.
    pub max_line_bytes: usize,
    /// How deep objects and arrays may nest. The row is the first level.
    pub max_depth: usize,
    /// The largest number of columns, including nested ones.
    pub max_columns: usize,
}

impl Default for DecodeOptions {
    fn default() -> Self {
        Self {
            schema: PinnedSchema::default(),
            known: None,
            reserved: Vec::new(),
            split: false,
            rescue: false,
            end_at_rejection: false,
            max_line_bytes: 64 << 20,
            max_depth: 64,
            max_columns: Limits::default().max_columns,
        }
    }
}
