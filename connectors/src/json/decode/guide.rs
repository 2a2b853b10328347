//! What a decoder is told before it reads: the pins, and the types of rows that were written earlier.

use std::collections::HashMap;

use arrow_schema::{DataType, Field, Schema, TimeUnit};
use millpond_core::metadata;

use super::path::{Path, Step};
use super::pin::{Pin, PinnedSchema};
use super::types::{INEXACT, Kind, NANOSECONDS, NEGATIVE, Origin, Shape};

/// A type that a column takes with its first value.
#[derive(Clone, Copy, Debug)]
pub(super) struct Expected {
    pub(super) kind: Kind,
    pub(super) seen: u8,
    pub(super) pin: Option<Pin>,
}

impl Expected {
    fn learned(kind: Kind) -> Self {
        Self { kind, seen: 0, pin: None }
    }

    fn pinned(pin: Pin) -> Self {
        let kind = match pin {
            Pin::Bool => Kind::Bool,
            Pin::Integer { signed: true, bits: 64 } => Kind::Int64,
            Pin::Float64 => Kind::Float64,
            Pin::Text => Kind::Utf8,
            Pin::Json => Kind::Json,
            _ => Kind::Converted,
        };
        Self { kind, seen: NEGATIVE | INEXACT, pin: Some(pin) }
    }

    /// None for a type that no JSON value is read as.
    fn of(field: &Field, data_type: &DataType) -> Option<Self> {
        use DataType::*;
        let integer = |signed, bits| Self::pinned(Pin::Integer { signed, bits });
        Some(match data_type {
            Utf8 | LargeUtf8 | Utf8View if metadata::is_json(field) => Self::pinned(Pin::Json),
            Utf8 | LargeUtf8 | Utf8View => Self::learned(Kind::Utf8),
            Dictionary(_, values) => return Self::of(field, values),
            Boolean => Self::learned(Kind::Bool),
            Int64 => Self::learned(Kind::Int64),
            UInt64 => Self::learned(Kind::UInt64),
            Float64 => Self::learned(Kind::Float64),
            Struct(_) => Self::learned(Kind::Struct),
            List(_) | LargeList(_) => Self::learned(Kind::List),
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

    pub(super) fn apply(self, shape: &mut Shape, origin: Origin) {
        (shape.kind, shape.seen, shape.pin, shape.origin) = (self.kind, self.seen, self.pin, origin);
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Guide {
    pub(super) pins: Vec<(Path, Pin)>,
    /// The numbers of the pins, by their paths with no quotes.
    by_plain_path: HashMap<String, Vec<usize>>,
    earlier: HashMap<Path, Expected>,
    /// The bytes of the keys of its longest path, and a dot for each. No longer path need be looked up.
    pub(super) longest: usize,
}

impl Guide {
    pub(super) fn new(pinned: &PinnedSchema, known: Option<&Schema>) -> Self {
        let mut guide = Self { pins: pinned.pins.clone(), ..Self::default() };
        for (number, (path, _)) in pinned.pins.iter().enumerate() {
            guide.by_plain_path.entry(path.plain()).or_default().push(number);
            guide.longest = guide.longest.max(path.bytes());
        }
        for field in known.iter().flat_map(|schema| schema.fields()) {
            guide.expect_field(Path(vec![Step::Key(field.name().clone())]), field);
        }
        guide
    }

    fn expect_field(&mut self, path: Path, field: &Field) {
        let below = |step| Path([&path.0[..], &[step]].concat());
        match field.data_type() {
            DataType::Struct(fields) => fields
                .iter()
                .for_each(|child| self.expect_field(below(Step::Key(child.name().clone())), child)),
            DataType::List(item) | DataType::LargeList(item) => self.expect_field(below(Step::Item), item),
            _ => {}
        }
        if let Some(expected) = Expected::of(field, field.data_type()) {
            self.expect(path, expected);
        }
    }

    /// Records that earlier rows have this type at `path`.
    pub(super) fn expect(&mut self, path: Path, expected: Expected) {
        self.longest = self.longest.max(path.bytes());
        self.earlier.insert(path, expected);
    }

    /// The type that earlier rows have at `path`.
    pub(super) fn earlier(&self, path: &Path) -> Option<Expected> {
        self.earlier.get(path).copied()
    }

    /// The numbers of the pins whose paths spell that of a column, which may have keys with dots.
    pub(super) fn pins_spelling(&self, column: &Path) -> impl Iterator<Item = usize> {
        let numbers = self.by_plain_path.get(&column.plain()).into_iter().flatten();
        numbers.copied().filter(|&number| self.pins[number].0.spells(column))
    }

    /// Gives the column at `path` the type of the pin of this `number`.
    pub(super) fn pin(&self, shape: &mut Shape, path: &Path, number: usize) {
        Expected::pinned(self.pins[number].1).apply(shape, Origin::Pin(number as u32));
        // A `timestamp` that has widened in earlier rows stays wide.
        shape.seen |= self.earlier(path).map_or(0, |earlier| earlier.seen & NANOSECONDS);
    }
}
