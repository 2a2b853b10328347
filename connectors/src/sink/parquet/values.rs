//! Spreads a simulation's values over typed columns.
//!
//! A flush has a column only for each kind of value that it contains. A file has all those columns from the
//! start, so a new kind needs no new file. JSON text is moved to the column of its kind. It stays in
//! `value_json` if that column would lose some of its information.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{
    Array, ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray, StructArray,
    UInt64Array, new_null_array,
};
use arrow_schema::{DataType, Field, Fields, Schema};
use millpond_core::metadata::{self, VARIANT};
use millpond_core::{Result, merge};

use super::errors::failure;
use crate::json::decode::{DecodeOptions, Decoder, widen};

/// The most fields that `value` learns, nested ones included, and how deep they may lie.
const MAX_FIELDS: usize = 128;
const MAX_DEPTH: usize = 8;
/// A Float64 cannot hold more significant digits than this.
const FLOAT_DIGITS: usize = 17;

const STRUCT: &str = "value";
const KINDS: [(&str, DataType); 5] = [
    ("value_number", DataType::Float64),
    ("value_integer", DataType::Int64),
    ("value_bool", DataType::Boolean),
    ("value_text", DataType::Utf8),
    ("value_json", DataType::Utf8),
];
// The indices of the columns in `KINDS`.
const NUMBER: usize = 0;
const INTEGER: usize = 1;
const BOOL: usize = 2;
const TEXT: usize = 3;
const JSON: usize = 4;

/// Whether the rows hold a simulation's `value`, as the metadata of its columns shows.
pub(in crate::sink) fn are_in(schema: &Schema) -> bool {
    let field = |name| schema.field_with_name(name).ok();
    schema.fields().iter().any(|field| field.metadata().get(VARIANT).is_some_and(|name| name == STRUCT))
        && KINDS.iter().all(|(name, kind)| field(name).is_none_or(|field| field.data_type() == kind))
}

/// Spreads the values of one table, and learns the types of the JSON objects among them.
pub(in crate::sink) struct ValueSpreader {
    /// `None` once the table has had typed values. The column `value` then belongs to those, and JSON might
    /// conflict with it.
    decoder: Option<Decoder>,
}

impl ValueSpreader {
    /// Starts with the types that `value` has among the `known` columns.
    pub(in crate::sink) fn new(known: &Fields) -> Self {
        let known = known.find(STRUCT).and_then(|(_, value)| match value.data_type() {
            DataType::Struct(members) => Some(Arc::new(Schema::new(members.clone()))),
            _ => None,
        });
        let options = DecodeOptions {
            max_columns: MAX_FIELDS,
            max_depth: MAX_DEPTH,
            known,
            ..DecodeOptions::default()
        };
        Self { decoder: Some(Decoder::new(&options)) }
    }

    /// Returns `batch` with a column for every kind of value, and with its JSON text spread over them.
    pub(in crate::sink) fn spread(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let column = |name, kind| {
            batch.column_by_name(name).cloned().unwrap_or_else(|| new_null_array(kind, batch.num_rows()))
        };
        let mut kinds = KINDS.each_ref().map(|(name, kind)| column(name, kind));
        if batch.column_by_name(STRUCT).is_some() {
            self.decoder = None;
        }
        let mut objects = None;
        if kinds[JSON].null_count() < batch.num_rows() {
            let texts = kinds[JSON].as_string::<i32>().clone();
            if let Some(decoder) = &mut self.decoder {
                objects = decode_objects(decoder, &texts)?;
            }
            kinds = spread_scalars(&kinds, &texts, objects.as_deref());
        }

        let others = batch.schema_ref().fields().iter().cloned().zip(batch.columns().iter().cloned());
        let mut columns: Vec<_> =
            others.filter(|(field, _)| KINDS.iter().all(|kind| kind.0 != field.name())).collect();
        let named = objects
            .map(|objects| (STRUCT, objects))
            .into_iter()
            .chain(KINDS.map(|kind| kind.0).into_iter().zip(kinds));
        columns.extend(named.map(|(name, array)| {
            let field = Field::new(name, array.data_type().clone(), true);
            (Arc::new(if name == KINDS[JSON].0 { metadata::json_field(field) } else { field }), array)
        }));
        Ok(StructArray::from(columns).into())
    }
}

/// Decodes the objects among `texts` that fit the types which `decoder` has learned. Every other row is null.
fn decode_objects(decoder: &mut Decoder, texts: &StringArray) -> Result<Option<ArrayRef>> {
    let is_object =
        |&row: &usize| texts.is_valid(row) && texts.value(row).trim_ascii_start().starts_with('{');
    let rows: Vec<_> = (0..texts.len()).filter(is_object).collect();
    let offsets = texts.value_offsets();
    let (mut rest, mut parts) = (&rows[..], Vec::new());
    let (mut places, mut decoded) = (vec![None; texts.len()], 0..);
    while !rest.is_empty() {
        let messages = rest.iter().map(|&row| Ok(Some(offsets[row] as usize..offsets[row + 1] as usize)));
        let part = decoder.decode(texts.value_data(), messages);
        let mut rejected = part.rejected.iter().map(|(index, _)| *index).peekable();
        for (index, &row) in rest[..part.taken].iter().enumerate() {
            if rejected.next_if_eq(&index).is_none() {
                places[row] = decoded.next();
            }
        }
        rest = &rest[part.taken..];
        parts.push(part.batch);
    }
    let Some(last) = parts.last().filter(|last| last.num_columns() > 0 && decoded.start > 0) else {
        return Ok(None);
    };
    let parts: Vec<_> = parts.iter().map(|part| widen(part, last.schema_ref())).collect();
    let objects = StructArray::from(merge(&parts)?);
    if objects.len() == texts.len() {
        return Ok(Some(Arc::new(objects)));
    }
    arrow_select::take::take(&objects, &UInt64Array::from(places), None).map(Some).map_err(failure)
}

/// Returns the columns of [`KINDS`], with each of `texts` moved to the column that holds it exactly.
fn spread_scalars(kinds: &[ArrayRef; 5], texts: &StringArray, objects: Option<&dyn Array>) -> [ArrayRef; 5] {
    let mut numbers: Vec<_> = kinds[NUMBER].as_primitive::<Float64Type>().iter().collect();
    let mut integers: Vec<_> = kinds[INTEGER].as_primitive::<Int64Type>().iter().collect();
    let mut flags: Vec<_> = kinds[BOOL].as_boolean().iter().collect();
    let mut strings: Vec<_> =
        kinds[TEXT].as_string::<i32>().iter().map(|text| text.map(Into::into)).collect();
    let rest = texts.iter().enumerate().map(|(row, text)| {
        let json = text?.trim_ascii();
        let moved = match json.as_bytes().first()? {
            b'{' => objects.is_some_and(|objects| objects.is_valid(row)) && !says_more_than_a_struct(json),
            b'[' => false,
            // Every record has a value, so a row that is null in all the columns stands for JSON's null.
            b'n' => true,
            b't' | b'f' => set(&mut flags[row], json.parse().ok()),
            b'"' => set(&mut strings[row], string(json)),
            _ if json.contains(['.', 'e', 'E']) => set(&mut numbers[row], fraction(json)),
            _ => set(&mut integers[row], json.parse().ok().filter(|_| json != "-0")),
        };
        text.filter(|_| !moved)
    });
    let rest: StringArray = rest.collect();
    [
        Arc::new(Float64Array::from(numbers)),
        Arc::new(Int64Array::from(integers)),
        Arc::new(BooleanArray::from(flags)),
        Arc::new(StringArray::from_iter(strings)),
        Arc::new(rest),
    ]
}

/// Stores `value` in `cell`, and returns whether there was a value.
fn set<T>(cell: &mut Option<T>, value: Option<T>) -> bool {
    *cell = value;
    cell.is_some()
}

fn string(json: &str) -> Option<std::borrow::Cow<'_, str>> {
    serde_json::from_str::<&str>(json)
        .map(Into::into)
        .or_else(|_| serde_json::from_str::<String>(json).map(Into::into))
        .ok()
}

fn fraction(json: &str) -> Option<f64> {
    let digits = significant_digits(json.split(['e', 'E']).next()?.trim_start_matches('-').as_bytes());
    json.parse().ok().filter(|number: &f64| digits == 0 || digits <= FLOAT_DIGITS && number.is_normal())
}

/// Counts the digits of a decimal number from its first non-zero digit to its last.
fn significant_digits(number: &[u8]) -> usize {
    let counts = |byte: &u8| matches!(byte, b'1'..=b'9');
    match (number.iter().position(counts), number.iter().rposition(counts)) {
        (Some(first), Some(last)) => number[first..=last].iter().filter(|byte| byte.is_ascii_digit()).count(),
        _ => 0,
    }
}

/// Whether a struct would lose something of this object. A struct cannot tell a null member from a missing
/// one, and cannot hold an empty object or a long fraction. Text inside a string can cause a false positive,
/// which only keeps a spare copy in `value_json`.
fn says_more_than_a_struct(json: &str) -> bool {
    let bytes = json.as_bytes();
    memchr::memchr3_iter(b'n', b'{', b'.', bytes).any(|at| match bytes[at] {
        b'n' => bytes[at..].starts_with(b"null"),
        b'{' => bytes[at + 1..].trim_ascii_start().starts_with(b"}"),
        _ => {
            let before = bytes[..at].iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
            let after = bytes[at + 1..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            before + after > FLOAT_DIGITS
                && significant_digits(&bytes[at - before..=at + after]) > FLOAT_DIGITS
        }
    })
}
