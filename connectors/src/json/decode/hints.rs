//! The types that a decoder is given before it reads: the pins, and the types of rows that were written
//! earlier.

use std::collections::HashMap;

use arrow_schema::{DataType, Field, Schema, TimeUnit};
use millpond_core::metadata;

use super::column_info::{ColumnInfo, INEXACT, JsonKind, NANOSECONDS, NEGATIVE, TypeOrigin};
use super::path::{ColumnPath, ColumnPathStep};
use super::pin::{Pin, PinnedSchema};

/// The type that a column gets when its first value arrives.
#[derive(Clone, Copy, Debug)]
pub(super) struct HintedType {
    pub(super) kind: JsonKind,
    pub(super) seen: u8,
    pub(super) pin: Option<Pin>,
}

impl HintedType {
    fn learned(kind: JsonKind) -> Self {
        Self { kind, seen: 0, pin: None }
    }

    fn pinned(pin: Pin) -> Self {
        let kind = match pin {
            Pin::Bool => JsonKind::Bool,
            Pin::Integer { signed: true, bits: 64 } => JsonKind::Int64,
            Pin::Float64 => JsonKind::Float64,
            Pin::Text => JsonKind::Utf8,
            Pin::Json => JsonKind::Json,
            _ => JsonKind::Converted,
        };
        Self { kind, seen: NEGATIVE | INEXACT, pin: Some(pin) }
    }

    /// Returns `None` for an Arrow type that the decoder cannot produce.
    fn of(field: &Field, data_type: &DataType) -> Option<Self> {
        use DataType::*;
        let integer = |signed, bits| Self::pinned(Pin::Integer { signed, bits });
        Some(match data_type {
            Utf8 | LargeUtf8 | Utf8View if metadata::is_json(field) => Self::pinned(Pin::Json),
            Utf8 | LargeUtf8 | Utf8View => Self::learned(JsonKind::Utf8),
            Dictionary(_, values) => return Self::of(field, values),
            Boolean => Self::learned(JsonKind::Bool),
            Int64 => Self::learned(JsonKind::Int64),
            UInt64 => Self::learned(JsonKind::UInt64),
            Float64 => Self::learned(JsonKind::Float64),
            Struct(_) => Self::learned(JsonKind::Struct),
            List(_) | LargeList(_) => Self::learned(JsonKind::List),
            Int8 | Int16 | Int32 => integer(true, 8 * data_type.primitive_width()? as u8),
            UInt8 | UInt16 | UInt32 => integer(false, 8 * data_type.primitive_width()? as u8),
            Float32 => Self::pinned(Pin::Float32),
            &Decimal128(precision, scale @ 0..) => {
                Self::pinned(Pin::Decimal { precision, scale: scale as u8 })
            }
            Timestamp(unit, Some(zone)) if matches!(&**zone, "UTC" | "+00:00") => match unit {
                TimeUnit::Nanosecond => Self { seen: NANOSECONDS, ..Self::pinned(Pin::Timestamp(None)) },
                TimeUnit::Microsecond => Self::pinned(Pin::Timestamp(None)),
                coarse => Self::pinned(Pin::Timestamp(Some(*coarse))),
            },
            _ => return None,
        })
    }

    pub(super) fn apply(self, info: &mut ColumnInfo, origin: TypeOrigin) {
        info.kind = self.kind;
        info.seen = self.seen;
        info.pin = self.pin;
        info.origin = origin;
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct TypeHints {
    pub(super) pins: Vec<(ColumnPath, Pin)>,
    /// The indices into `pins`, by each pin's unquoted path.
    by_unquoted_path: HashMap<String, Vec<usize>>,
    earlier: HashMap<ColumnPath, HintedType>,
    /// The [size](Path::size) of the longest path that has a hint. A longer path need not be looked up.
    pub(super) longest: usize,
}

impl TypeHints {
    pub(super) fn new(pinned: &PinnedSchema, known: Option<&Schema>) -> Self {
        let mut hints = Self { pins: pinned.pins.clone(), ..Self::default() };
        for (number, (path, _)) in pinned.pins.iter().enumerate() {
            hints.by_unquoted_path.entry(path.unquoted()).or_default().push(number);
            hints.longest = hints.longest.max(path.size());
        }
        for field in known.iter().flat_map(|schema| schema.fields()) {
            hints.add_earlier_field(ColumnPath(vec![ColumnPathStep::Key(field.name().clone())]), field);
        }
        hints
    }

    fn add_earlier_field(&mut self, path: ColumnPath, field: &Field) {
        let below = |step| ColumnPath([&path.0[..], &[step]].concat());
        match field.data_type() {
            DataType::Struct(fields) => fields.iter().for_each(|child| {
                self.add_earlier_field(below(ColumnPathStep::Key(child.name().clone())), child)
            }),
            DataType::List(item) | DataType::LargeList(item) => {
                self.add_earlier_field(below(ColumnPathStep::Item), item)
            }
            _ => {}
        }
        if let Some(hint) = HintedType::of(field, field.data_type()) {
            self.add_earlier(path, hint);
        }
    }

    /// Records that earlier rows have this type at `path`.
    pub(super) fn add_earlier(&mut self, path: ColumnPath, hint: HintedType) {
        self.longest = self.longest.max(path.size());
        self.earlier.insert(path, hint);
    }

    /// The type that earlier rows have at `path`.
    pub(super) fn earlier(&self, path: &ColumnPath) -> Option<HintedType> {
        self.earlier.get(path).copied()
    }

    /// The indices of the pins that name `column`, whose keys may contain dots.
    pub(super) fn pins_naming(&self, column: &ColumnPath) -> impl Iterator<Item = usize> {
        let numbers = self.by_unquoted_path.get(&column.unquoted()).into_iter().flatten();
        numbers.copied().filter(|&number| self.pins[number].0.names_column(column))
    }

    /// Gives the column at `path` the type of the pin with the index `number`.
    pub(super) fn pin(&self, info: &mut ColumnInfo, path: &ColumnPath, number: usize) {
        HintedType::pinned(self.pins[number].1).apply(info, TypeOrigin::Pin(number as u32));
        // A `timestamp` that has widened in earlier rows stays wide.
        info.seen |= self.earlier(path).map_or(0, |earlier| earlier.seen & NANOSECONDS);
    }
}
