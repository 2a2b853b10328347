//! What the decoder knows about one column: its name, its parent, its type, and where the type came from.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, TimeUnit};
use millpond_core::metadata;

use super::path::{ColumnPath, ColumnPathStep};
use super::pin::Pin;

/// The number of the root column, a struct whose members are the top-level keys of a message.
pub(super) const ROW: usize = 0;

/// How a column's values are read and held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum JsonKind {
    /// The column has had only nulls so far.
    Null,
    Bool,
    Int64,
    UInt64,
    Float64,
    Utf8,
    Struct,
    List,
    /// The column is pinned to `json`.
    Json,
    /// The column is pinned to a fixed-width type that the decoder never learns by itself, such as a
    /// timestamp.
    Converted,
}

// The bits of `ColumnInfo::seen`.
/// An integer column has held a negative value, so it cannot become UInt64.
pub(super) const NEGATIVE: u8 = 1;
/// An integer column has held a value that Float64 would round, so it cannot become Float64.
pub(super) const INEXACT: u8 = 2;
/// A `timestamp` column has held a value that is finer than a microsecond.
pub(super) const NANOSECONDS: u8 = 4;

/// Where a column's type comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TypeOrigin {
    Learned,
    /// Rows that were written earlier have this type.
    Earlier,
    /// The pin with this index gives the type.
    Pin(u32),
    /// The column is an object or a list that contains a pinned column.
    AbovePin,
}

/// Whether any message has had a column's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum KeyState {
    Seen,
    /// A pin created the column, and no message has had the key yet.
    Unseen,
    /// A pin created this nested column, but a key with dots in its name has taken over the pin. The column is
    /// not in the schema.
    Superseded,
    /// The column stands for a message's own key `_rescued`, all of whose values are rescued. The column is
    /// not in the schema.
    AlwaysRescued,
}

/// The description of one column. Columns are numbered in the order in which they were first seen, so a
/// parent comes before its children.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct ColumnInfo {
    pub(super) kind: JsonKind,
    /// The bits [`NEGATIVE`], [`INEXACT`] and [`NANOSECONDS`], for the values that the column has held.
    pub(super) seen: u8,
    /// Set if the column's values are converted to a given type, and the type is not learned.
    pub(super) pin: Option<Pin>,
    pub(super) origin: TypeOrigin,
    pub(super) key_state: KeyState,
    pub(super) parent: usize,
    pub(super) name: Arc<str>,
}

impl ColumnInfo {
    pub(super) fn unknown(parent: usize, name: &str) -> Self {
        Self {
            kind: JsonKind::Null,
            seen: 0,
            pin: None,
            origin: TypeOrigin::Learned,
            key_state: KeyState::Seen,
            parent,
            name: name.into(),
        }
    }

    pub(super) fn is_in_schema(&self) -> bool {
        matches!(self.key_state, KeyState::Seen | KeyState::Unseen)
    }

    /// Whether the column is a `timestamp` whose values are all whole microseconds.
    pub(super) fn has_microseconds(&self) -> bool {
        self.pin == Some(Pin::Timestamp(None)) && self.seen & NANOSECONDS == 0
    }

    /// The Arrow type that the column's values are converted to, if the column has a pin.
    pub(super) fn given_type(&self) -> Option<DataType> {
        let pin = match self.pin? {
            Pin::Timestamp(None) if !self.has_microseconds() => Pin::Timestamp(Some(TimeUnit::Nanosecond)),
            pin => pin,
        };
        Some(pin.data_type())
    }

    pub(super) fn field(&self, mut children: Vec<FieldRef>) -> Field {
        let data_type = match (self.given_type(), self.kind) {
            (Some(given), _) => given,
            (_, JsonKind::Bool) => DataType::Boolean,
            (_, JsonKind::Int64) => DataType::Int64,
            (_, JsonKind::UInt64) => DataType::UInt64,
            (_, JsonKind::Float64) => DataType::Float64,
            (_, JsonKind::Utf8) => DataType::Utf8,
            (_, JsonKind::Struct) => DataType::Struct(children.into()),
            (_, JsonKind::List) => DataType::List(children.swap_remove(0)),
            (_, JsonKind::Null | JsonKind::Json | JsonKind::Converted) => DataType::Null,
        };
        let field = Field::new(&*self.name, data_type, true);
        if self.kind == JsonKind::Json { metadata::json_field(field) } else { field }
    }
}

/// Returns the path of the column `id`, or `None` if the path's [size](Path::size) exceeds `max_size`.
/// `info_of` looks up a column by its number.
pub(super) fn path_within<'a>(
    mut id: usize,
    mut max_size: usize,
    info_of: impl Fn(usize) -> &'a ColumnInfo,
) -> Option<ColumnPath> {
    let mut steps = Vec::new();
    while id != ROW {
        let ColumnInfo { parent, name, .. } = info_of(id);
        let is_item = info_of(*parent).kind == JsonKind::List;
        let step_size = if is_item { 1 } else { 1 + name.len() };
        max_size = max_size.checked_sub(step_size)?;
        steps.push(if is_item { ColumnPathStep::Item } else { ColumnPathStep::Key(name.to_string()) });
        id = *parent;
    }
    steps.reverse();
    Some(ColumnPath(steps))
}
