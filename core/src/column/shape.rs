//! A layout compiled: what to copy from the struct, and where each column lies in the frame.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};

use super::quick::Quick;
use super::{FieldType, Form, Nulls, RawField};
use crate::{Error, Result, metadata};

pub(super) const HEADER: usize = 8;
pub(super) const WORD: usize = 8;
/// The top bit of an end.
pub(super) const NULL_END: u32 = 1 << 31;
const MAX_STRUCT_BYTES: usize = 1 << 30;

/// What a simulation puts around a value.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Envelope {
    pub stream_type: &'static str,
    pub key_name: &'static str,
    pub zone: Option<Arc<str>>,
    /// Whether the fields go into a struct named `value`. Otherwise each is a kind of value.
    pub nested: bool,
}

const UTC_OFFSET: &str = "+00:00";

impl Envelope {
    fn time_type(&self, unit: TimeUnit) -> DataType {
        let zone = self.zone.clone().map(|zone| if *zone == *UTC_OFFSET { "UTC".into() } else { zone });
        DataType::Timestamp(unit, zone)
    }
}

/// Where a column's value lies in a frame.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Place {
    Fixed { at: usize, width: usize, flag: Option<Flag> },
    Bool { at: usize, flag: Option<Flag> },
    Var { index: usize, nullable: bool },
    Constant(&'static str),
}

impl Place {
    /// Where it lies, if it is a whole word and never null.
    #[inline]
    pub(super) fn word(self) -> Option<usize> {
        if let Self::Fixed { at, width: WORD, flag: None } = self { Some(at) } else { None }
    }
}

/// A byte that says whether a value is null.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Flag {
    pub at: usize,
    pub zero_is_null: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Check {
    None,
    Utf8,
    Json,
}

/// A field of text or bytes, as staging needs it.
#[derive(Clone, Debug)]
pub(super) struct Var {
    pub offset: usize,
    pub form: Form,
    pub nulls: Nulls,
    pub check: Check,
    pub name: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Shape {
    pub id: u32,
    pub table: Arc<str>,
    pub schema: SchemaRef,
    /// One for each column that is not a struct, in the schema's order, with the type that it has in a frame.
    pub(crate) places: Vec<(Place, DataType)>,
    pub(crate) envelope: Option<Envelope>,
    pub(crate) size: usize,
    /// The struct's offset of each word.
    pub(super) words: Box<[u32]>,
    pub(super) vars: Box<[Var]>,
    pub(crate) ends_at: usize,
    /// The length of a frame without its text.
    pub(crate) fixed_len: usize,
    pub(crate) quick: Quick,
    pub(super) block_row_bytes: usize,
    /// The bytes of the words that belong to no column.
    pub(super) padding: Vec<usize>,
    /// The flag, offset and width of each value that can be null and shares no byte with another.
    pub(super) nullable: Vec<(Flag, usize, usize)>,
}

/// The fewest words that hold each of `spans` whole.
fn cover(mut spans: Vec<(usize, usize)>, size: usize) -> Vec<usize> {
    spans.sort_unstable();
    let mut words: Vec<usize> = Vec::new();
    for (offset, width) in spans {
        if words.last().is_none_or(|&start| offset + width > start + WORD) {
            words.push(offset.min(size.saturating_sub(WORD)));
        }
    }
    words
}

/// The `padding` and `nullable` of a shape whose words lie at `words`.
fn unset_bytes(places: &[Place], words: Range<usize>) -> (Vec<usize>, Vec<(Flag, usize, usize)>) {
    let values = places.iter().filter_map(|place| match *place {
        Place::Fixed { at, width, flag } => Some((flag, at, width)),
        Place::Bool { at, flag } => Some((flag, at, 1)),
        Place::Var { .. } | Place::Constant(_) => None,
    });
    let mut users = vec![0u32; words.end];
    for (flag, at, width) in values.clone() {
        (at..at + width).chain(flag.map(|flag| flag.at)).for_each(|byte| users[byte] += 1);
    }
    let own = values.filter(|&(_, at, width)| users[at..at + width].iter().all(|&count| count == 1));
    (
        words.filter(|&byte| users[byte] == 0).collect(),
        own.filter_map(|(flag, at, width)| Some((flag?, at, width))).collect(),
    )
}

impl Shape {
    /// The envelope's columns, which come before the value's.
    pub(crate) const ENVELOPE_COLUMNS: usize = 4;
    const STAMP_COLUMN: usize = 2;

    pub(crate) fn compile(
        id: u32,
        table: &str,
        fields: &[RawField],
        size: usize,
        envelope: Option<Envelope>,
    ) -> Result<Self> {
        check(fields, size).map_err(|error| error.at(format_args!("layout of table {table:?}")))?;
        let fixed = || fields.iter().filter(|field| field.kind.form().is_none());
        let spans = fixed()
            .map(|field| (field.offset, field.kind.width()))
            .chain(fixed().filter_map(|field| Some((field.flag()?, 1))));
        let words = cover(spans.collect(), size);
        let words_at = HEADER + if envelope.is_some() { 16 } else { 0 };
        let in_frame = |offset: usize| {
            let word = words.partition_point(|&start| start <= offset) - 1;
            words_at + word * WORD + offset - words[word]
        };

        let mut columns = Vec::new();
        let mut places = Vec::new();
        let mut ends = 0;
        if let Some(envelope) = &envelope {
            let time = Field::new("timestamp", envelope.time_type(TimeUnit::Microsecond), false);
            let time = metadata::with(time, metadata::JSON_UTC, UTC_OFFSET);
            columns = vec![
                Field::new("stream_type", DataType::Utf8, false),
                Field::new("sim_ts", DataType::Float64, false),
                metadata::with(time, metadata::JSON_DIGITS, "3"),
                Field::new(envelope.key_name, DataType::Utf8, false),
            ];
            places = vec![
                Place::Constant(envelope.stream_type),
                Place::Fixed { at: HEADER, width: 8, flag: None },
                Place::Fixed { at: HEADER + 8, width: 8, flag: None },
                Place::Var { index: 0, nullable: false },
            ];
            ends = 1;
        }
        let mut vars = Vec::new();
        for field in fields {
            columns.push(field.arrow());
            if let Some(form) = field.kind.form() {
                places.push(Place::Var { index: ends, nullable: field.nulls != Nulls::Never });
                vars.push(Var::new(field, form));
                ends += 1;
                continue;
            }
            let zero_is_null = matches!(field.nulls, Nulls::ValidFlag(_));
            let (at, flag) =
                (in_frame(field.offset), field.flag().map(|at| Flag { at: in_frame(at), zero_is_null }));
            places.push(match field.kind {
                FieldType::Bool => Place::Bool { at, flag },
                kind => Place::Fixed { at, width: kind.width(), flag },
            });
        }
        let block_row_bytes = super::block::row_bytes(&places);
        let (padding, nullable) = unset_bytes(&places, words_at..words_at + words.len() * WORD);
        let mut places: Vec<_> =
            places.into_iter().zip(columns.iter().map(|column| column.data_type().clone())).collect();
        if let Some(envelope) = &envelope {
            places[Self::STAMP_COLUMN].1 = envelope.time_type(TimeUnit::Nanosecond);
            let value = columns.split_off(Self::ENVELOPE_COLUMNS);
            if envelope.nested {
                columns.push(Field::new_struct("value", value, true));
            } else {
                columns.extend(
                    value
                        .into_iter()
                        .map(|kind| metadata::with(kind.with_nullable(true), metadata::JSON_KEY, "value")),
                );
            }
        }
        let ends_at = words_at + words.len() * WORD;
        let (words, fixed_len) =
            (Box::from_iter(words.into_iter().map(|offset| offset as u32)), ends_at + 4 * ends);
        Ok(Self {
            block_row_bytes,
            padding,
            nullable,
            quick: Quick::new(&words, &vars, size, fixed_len, envelope.is_some()),
            id,
            table: table.into(),
            schema: Arc::new(Schema::new(columns)),
            places,
            envelope,
            size,
            words,
            vars: vars.into(),
            ends_at,
            fixed_len,
        })
    }

    /// A simulation's `timestamp`. A frame has it in nanoseconds, as the clock and the log do, and the
    /// column in whole microseconds, which every reader of Parquet takes.
    pub(crate) fn stamp_column(&self) -> Option<usize> {
        self.envelope.as_ref().map(|_| Self::STAMP_COLUMN)
    }

    pub(crate) fn is_nested(&self) -> bool {
        self.envelope.as_ref().is_some_and(|envelope| envelope.nested)
    }
}

impl Var {
    fn new(field: &RawField, form: Form) -> Self {
        let check = match field.kind {
            FieldType::Text(_) => Check::Utf8,
            FieldType::Json(_) => Check::Json,
            _ => Check::None,
        };

        Self { offset: field.offset, form, nulls: field.nulls, check, name: field.name.clone() }
    }
}

fn check(fields: &[RawField], size: usize) -> Result<()> {
    if fields.is_empty() {
        return Err(Error::invalid("it has no fields"));
    }
    if size > MAX_STRUCT_BYTES {
        return Err(Error::limit(format!(
            "the struct's size of {size} is past the limit of {MAX_STRUCT_BYTES} bytes"
        )));
    }
    let mut names = HashSet::new();
    for (index, field) in fields.iter().enumerate() {
        let twice = || (!names.insert(&field.name)).then(|| "has the name of an earlier field".into());
        if let Some(fault) = field.fault(size).or_else(twice) {
            return Err(Error::invalid(format!("field {index} ({:?}) {fault}", field.name)));
        }
    }
    Ok(())
}
