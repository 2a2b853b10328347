//! What a decoder has learned, apart from any rows.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use millpond_core::metadata;

use super::guide::Guide;
use super::pin::Pin;
use super::tree::ROW;

/// How a column's values are read and held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Only null so far.
    Null,
    Bool,
    Int64,
    UInt64,
    Float64,
    Utf8,
    Struct,
    List,
    /// Pinned to `json`.
    Json,
    /// Pinned to a type of fixed width that is never learned.
    Converted,
}

/// An integer column has held a negative value, so it cannot become UInt64.
pub(super) const NEGATIVE: u8 = 1;
/// An integer column has held a value that Float64 would round, so it cannot become Float64.
pub(super) const INEXACT: u8 = 2;
/// A `timestamp` column has held a value that is finer than a microsecond.
pub(super) const NANOSECONDS: u8 = 4;

/// Where a column's type comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Learned,
    /// The rows that were written before this decoder's columns.
    Earlier,
    /// The pin of this number.
    Pin(u32),
    /// It is an object or a list on the way to a pin.
    AbovePin,
}

/// Whether a message has had a column's key. Only a pin makes a column before that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Presence {
    Came,
    Awaited,
    /// A key that holds dots has taken its pin, so it is not in the schema.
    Withdrawn,
    /// It stands for the messages' own key `_rescued`, whose values are all rescued. It is not in the schema.
    Displaced,
}

/// All that is known about one column. Columns are numbered in the order in which they were first
/// seen, so a parent comes before its children. Column 0 is the row.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Shape {
    pub(super) kind: Kind,
    pub(super) seen: u8,
    /// Set if its values are converted to a type that is given.
    pub(super) pin: Option<Pin>,
    pub(super) origin: Origin,
    pub(super) presence: Presence,
    pub(super) parent: usize,
    pub(super) name: Arc<str>,
}

impl Shape {
    pub(super) fn unknown(parent: usize, name: &str) -> Self {
        Self {
            kind: Kind::Null,
            seen: 0,
            pin: None,
            origin: Origin::Learned,
            presence: Presence::Came,
            parent,
            name: name.into(),
        }
    }

    pub(super) fn is_in_schema(&self) -> bool {
        matches!(self.presence, Presence::Came | Presence::Awaited)
    }

    /// Whether it is a `timestamp` whose values are all whole microseconds.
    pub(super) fn has_microseconds(&self) -> bool {
        self.pin == Some(Pin::Timestamp(None)) && self.seen & NANOSECONDS == 0
    }

    /// The type that its values are converted to, if one is given.
    pub(super) fn given_type(&self) -> Option<DataType> {
        let has_widened = self.pin? == Pin::Timestamp(None) && !self.has_microseconds();
        Some(if has_widened { Pin::Timestamp(Some(TimeUnit::Nanosecond)) } else { self.pin? }.data_type())
    }

    fn field(&self, mut children: Vec<FieldRef>) -> Field {
        let data_type = match (self.given_type(), self.kind) {
            (Some(given), _) => given,
            (_, Kind::Bool) => DataType::Boolean,
            (_, Kind::Int64) => DataType::Int64,
            (_, Kind::UInt64) => DataType::UInt64,
            (_, Kind::Float64) => DataType::Float64,
            (_, Kind::Utf8) => DataType::Utf8,
            (_, Kind::Struct) => DataType::Struct(children.into()),
            (_, Kind::List) => DataType::List(children.swap_remove(0)),
            (_, Kind::Null | Kind::Json | Kind::Converted) => DataType::Null,
        };
        let field = Field::new(&*self.name, data_type, true);
        if self.kind == Kind::Json { metadata::json_field(field) } else { field }
    }
}

/// A decoder's knowledge at one moment. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Types {
    pub(super) shapes: Arc<[Shape]>,
    pub(super) schema: SchemaRef,
    pub(super) guide: Arc<Guide>,
    /// How many columns were brought by messages that each brought a crowd of them. None once the
    /// decoder has made room after such messages, which it does only once.
    pub(super) crowd: Option<usize>,
}

impl Types {
    pub(super) fn new(shapes: Vec<Shape>, guide: Arc<Guide>, crowd: Option<usize>) -> Self {
        let mut children = vec![Vec::new(); shapes.len()];
        let take = |fields: &mut Vec<FieldRef>| fields.drain(..).rev().collect::<Vec<_>>();
        for (id, shape) in shapes.iter().enumerate().skip(1).rev() {
            if !shape.is_in_schema() {
                continue;
            }
            let field = shape.field(take(&mut children[id]));
            children[shape.parent].push(Arc::new(field));
        }
        Self { schema: Arc::new(Schema::new(take(&mut children[0]))), shapes: shapes.into(), guide, crowd }
    }

    /// Where each pinned column lies in the schema: the index of its field at each level, and 0 for the
    /// items of a list.
    pub fn pinned_columns(&self) -> Vec<Vec<usize>> {
        // Each column's index among its parent's fields, and how many fields it has itself.
        let (mut index, mut fields) = (vec![0; self.shapes.len()], vec![0; self.shapes.len()]);
        let mut pinned = Vec::new();
        for (id, shape) in self.shapes.iter().enumerate().skip(1) {
            if !shape.is_in_schema() {
                continue;
            }
            index[id] = fields[shape.parent];
            fields[shape.parent] += 1;
            if matches!(shape.origin, Origin::Pin(_)) {
                let upwards = std::iter::successors(Some(id), |&id| Some(self.shapes[id].parent));
                let mut indices = Vec::from_iter(upwards.take_while(|&id| id != ROW).map(|id| index[id]));
                indices.reverse();
                pinned.push(indices);
            }
        }
        pinned
    }

    /// Whether one is a clone of the other: nothing was learned between them.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shapes, &other.shapes)
    }
}
