//! Writes the values of each Arrow type as JSON.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, GenericListArray, GenericListViewArray, MapArray, OffsetSizeTrait};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, NullBuffer};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{DataType, Field, Fields, TimeUnit};
use millpond_core::metadata::{JSON_KEY, is_json, is_uuid};
use millpond_core::{Error, ErrorKind, Result};

use super::text::{self, PaddedText};
use super::time::TimestampEncoder;

/// Writes named columns as a JSON object, and leaves out the members that are null.
pub(super) struct ObjectEncoder<'a>(Vec<MemberEncoder<'a>>);

struct MemberEncoder<'a> {
    /// The text before the value, such as `,"name":`.
    key: PaddedText,
    column: ColumnEncoder<'a>,
}

impl<'a> ObjectEncoder<'a> {
    pub(super) fn new(fields: &Fields, arrays: &'a [ArrayRef]) -> Result<Self> {
        let mut members = Vec::with_capacity(fields.len());
        for (field, array) in fields.iter().zip(arrays) {
            if array.null_count() < array.len() {
                let mut key = vec![b','];
                text::string(field.metadata().get(JSON_KEY).unwrap_or(field.name()).as_bytes(), &mut key);
                key.push(b':');
                members.push(MemberEncoder {
                    key: PaddedText::new(key),
                    column: ColumnEncoder::new(field, array)?,
                });
            }
        }
        Ok(Self(members))
    }

    pub(super) fn write(&mut self, row: usize, out: &mut Vec<u8>) {
        let start = out.len();
        for MemberEncoder { key, column } in &mut self.0 {
            if column.is_valid(row) {
                key.write(out);
                column.values.write(row, out);
            }
        }
        enclose(start, *b"{}", out);
    }
}

/// Puts brackets around the items from `start` on. Each item begins with a comma, and the opening bracket
/// replaces the first comma.
#[inline]
fn enclose(start: usize, [open, close]: [u8; 2], out: &mut Vec<u8>) {
    match out.get_mut(start) {
        Some(comma) => *comma = open,
        None => out.push(open),
    }
    out.push(close);
}

pub(super) struct ColumnEncoder<'a> {
    nulls: Option<NullBuffer>,
    values: ValueEncoder<'a>,
}

impl<'a> ColumnEncoder<'a> {
    pub(super) fn new(field: &Field, array: &'a dyn Array) -> Result<Self> {
        let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        Ok(Self { nulls, values: ValueEncoder::new(field, array)? })
    }

    #[inline]
    pub(super) fn is_valid(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    pub(super) fn write(&mut self, row: usize, out: &mut Vec<u8>) {
        if self.is_valid(row) { self.values.write(row, out) } else { out.extend_from_slice(b"null") }
    }
}

/// Appends the value of the given row.
type WriteValue<'a> = Box<dyn FnMut(usize, &mut Vec<u8>) + 'a>;

/// The most common types are written inline, and the others through a boxed function.
enum ValueEncoder<'a> {
    Bool(&'a BooleanBuffer),
    Int32(&'a [i32]),
    Int64(&'a [i64]),
    Float64(&'a [f64]),
    /// The offsets and the bytes of a text column in which no value needs an escape.
    Plain(&'a [i32], &'a [u8]),
    Other(WriteValue<'a>),
}

impl<'a> ValueEncoder<'a> {
    #[inline(always)]
    fn write(&mut self, row: usize, out: &mut Vec<u8>) {
        match self {
            Self::Bool(values) => {
                // Both words are copied as five bytes, so that no branch depends on the value.
                let end = out.len() + 5 - usize::from(values.value(row));
                out.extend_from_slice([b"false", b"true "][usize::from(values.value(row))]);
                out.truncate(end);
            }
            Self::Int32(values) => integer(values[row], out),
            Self::Int64(values) => integer(values[row], out),
            Self::Float64(values) => float(values[row], values[row].is_finite(), out),
            Self::Plain(offsets, bytes) => {
                let (start, end) = (offsets[row] as usize, offsets[row + 1] as usize);
                out.push(b'"');
                text::append(&bytes[start..], end - start, out);
                out.push(b'"');
            }
            Self::Other(write) => write(row, out),
        }
    }

    fn new(field: &Field, array: &'a dyn Array) -> Result<Self> {
        Ok(match array.data_type() {
            DataType::Boolean => Self::Bool(array.as_boolean().values()),
            DataType::Int32 => Self::Int32(values::<Int32Type>(array)),
            DataType::Int64 => Self::Int64(values::<Int64Type>(array)),
            DataType::Float64 => Self::Float64(values::<Float64Type>(array)),
            DataType::Utf8 if !is_json(field) && is_plain(array) => {
                Self::Plain(array.as_string().value_offsets(), array.as_string::<i32>().value_data())
            }
            _ => Self::Other(writer(field, array)?),
        })
    }
}

fn values<T: ArrowPrimitiveType>(array: &dyn Array) -> &[T::Native] {
    array.as_primitive::<T>().values()
}

fn is_plain(array: &dyn Array) -> bool {
    let strings = array.as_string::<i32>();
    let offsets = strings.value_offsets();
    let bytes = &strings.value_data()[offsets[0] as usize..offsets[strings.len()] as usize];
    text::plain_prefix(bytes) == bytes.len()
}

#[inline]
fn integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

#[inline]
fn float(value: impl zmij::Float, finite: bool, out: &mut Vec<u8>) {
    let mut buffer = zmij::Buffer::new();
    out.extend_from_slice(if finite { buffer.format_finite(value).as_bytes() } else { b"null" });
}

fn writer<'a>(field: &Field, array: &'a dyn Array) -> Result<WriteValue<'a>> {
    let quote = if is_json(field) { text::json } else { text::string };
    let timestamps = |values, unit, zone: Option<&str>| -> WriteValue<'a> {
        let mut timestamps = TimestampEncoder::new(values, unit, zone, field);
        Box::new(move |row, out| timestamps.write(row, out))
    };
    Ok(match array.data_type() {
        DataType::Null => Box::new(|_, out| out.extend_from_slice(b"null")),
        DataType::Int8 => primitives(values::<Int8Type>(array), integer),
        DataType::Int16 => primitives(values::<Int16Type>(array), integer),
        DataType::UInt8 => primitives(values::<UInt8Type>(array), integer),
        DataType::UInt16 => primitives(values::<UInt16Type>(array), integer),
        DataType::UInt32 => primitives(values::<UInt32Type>(array), integer),
        DataType::UInt64 => primitives(values::<UInt64Type>(array), integer),
        DataType::Float16 => {
            primitives(values::<Float16Type>(array), |v, out| float(v.to_f32(), v.is_finite(), out))
        }
        DataType::Float32 => primitives(values::<Float32Type>(array), |v, out| float(v, v.is_finite(), out)),
        DataType::Utf8 => bytes(array.as_string::<i32>(), quote),
        DataType::LargeUtf8 => bytes(array.as_string::<i64>(), quote),
        DataType::Utf8View => bytes(array.as_string_view(), quote),
        DataType::Binary => bytes(array.as_binary::<i32>(), text::hex),
        DataType::LargeBinary => bytes(array.as_binary::<i64>(), text::hex),
        DataType::BinaryView => bytes(array.as_binary_view(), text::hex),
        DataType::FixedSizeBinary(_) if is_uuid(field) => bytes(array.as_fixed_size_binary(), text::uuid),
        DataType::FixedSizeBinary(_) => bytes(array.as_fixed_size_binary(), text::hex),
        DataType::Timestamp(unit, zone) => {
            let values = match unit {
                TimeUnit::Second => values::<TimestampSecondType>(array),
                TimeUnit::Millisecond => values::<TimestampMillisecondType>(array),
                TimeUnit::Microsecond => values::<TimestampMicrosecondType>(array),
                TimeUnit::Nanosecond => values::<TimestampNanosecondType>(array),
            };
            timestamps(values, *unit, zone.as_deref())
        }
        DataType::Struct(fields) => {
            let mut object = ObjectEncoder::new(fields, array.as_struct().columns())?;
            Box::new(move |row, out| object.write(row, out))
        }
        DataType::List(item) => list::<i32>(item, array.as_list())?,
        DataType::LargeList(item) => list::<i64>(item, array.as_list())?,
        DataType::ListView(item) => list_view::<i32>(item, array.as_list_view())?,
        DataType::LargeListView(item) => list_view::<i64>(item, array.as_list_view())?,
        DataType::FixedSizeList(item, size) => {
            let size = size.as_usize();
            items(item, array.as_fixed_size_list().values(), move |row| row * size..(row + 1) * size)?
        }
        DataType::Map(..) => map(array.as_map())?,
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            // With no values every row is null, and the keys mean nothing.
            let keys = if dictionary.values().is_empty() { Vec::new() } else { dictionary.normalized_keys() };
            indirect(field, dictionary.values(), move |row| keys[row])?
        }
        DataType::RunEndEncoded(ends, _) => match ends.data_type() {
            DataType::Int16 => runs::<Int16Type>(field, array)?,
            DataType::Int32 => runs::<Int32Type>(field, array)?,
            _ => runs::<Int64Type>(field, array)?,
        },
        DataType::Union(fields, _) => {
            let union = array.as_union();
            let variants =
                fields.iter().map(|(id, field)| Ok((id, ColumnEncoder::new(field, union.child(id))?)));
            let mut variants = variants.collect::<Result<Vec<_>>>()?;
            Box::new(move |row, out| match variants.iter_mut().find(|(id, _)| *id == union.type_id(row)) {
                Some((_, column)) => column.write(union.value_offset(row), out),
                None => out.extend_from_slice(b"null"),
            })
        }
        _ => formatted(field, array)?,
    })
}

fn primitives<'a, T: Copy>(values: &'a [T], write: impl Fn(T, &mut Vec<u8>) + 'a) -> WriteValue<'a> {
    Box::new(move |row, out| write(values[row], out))
}

fn bytes<'a>(
    array: impl arrow_array::ArrayAccessor<Item: AsRef<[u8]>> + 'a,
    write: fn(&[u8], &mut Vec<u8>),
) -> WriteValue<'a> {
    Box::new(move |row, out| write(array.value(row).as_ref(), out))
}

fn list<'a, O: OffsetSizeTrait>(item: &Field, lists: &'a GenericListArray<O>) -> Result<WriteValue<'a>> {
    let offsets = lists.value_offsets();
    items(item, lists.values(), |row| offsets[row].as_usize()..offsets[row + 1].as_usize())
}

fn list_view<'a, O: OffsetSizeTrait>(
    item: &Field,
    lists: &'a GenericListViewArray<O>,
) -> Result<WriteValue<'a>> {
    items(item, lists.values(), |row| {
        let start = lists.value_offset(row).as_usize();
        start..start + lists.value_size(row).as_usize()
    })
}

fn items<'a>(
    item: &Field,
    all: &'a ArrayRef,
    items_of_row: impl Fn(usize) -> Range<usize> + 'a,
) -> Result<WriteValue<'a>> {
    let mut column = ColumnEncoder::new(item, all)?;
    Ok(Box::new(move |row, out| {
        let start = out.len();
        for index in items_of_row(row) {
            out.push(b',');
            column.write(index, out);
        }
        enclose(start, *b"[]", out);
    }))
}

fn map<'a>(maps: &'a MapArray) -> Result<WriteValue<'a>> {
    let fields = maps.entries().fields();
    let mut keys = ColumnEncoder::new(&fields[0], maps.keys())?;
    let mut values = ColumnEncoder::new(&fields[1], maps.values())?;
    Ok(Box::new(move |row, out| {
        let start = out.len();
        for entry in maps.value_offsets()[row].as_usize()..maps.value_offsets()[row + 1].as_usize() {
            out.push(b',');
            let key = out.len();
            keys.write(entry, out);
            // JSON's keys are strings, so any other key becomes a string of its JSON.
            if out[key] != b'"' {
                text::string(&out.split_off(key), out);
            }
            out.push(b':');
            values.write(entry, out);
        }
        enclose(start, *b"{}", out);
    }))
}

fn runs<'a, R: RunEndIndexType>(field: &Field, array: &'a dyn Array) -> Result<WriteValue<'a>> {
    let runs = array.as_run::<R>();
    indirect(field, runs.values(), |row| runs.get_physical_index(row))
}

/// Writes a column whose rows refer to `values` by `index`, as a dictionary's rows do.
fn indirect<'a>(
    field: &Field,
    values: &'a ArrayRef,
    index: impl Fn(usize) -> usize + 'a,
) -> Result<WriteValue<'a>> {
    let mut column = ColumnEncoder::new(field, values)?;
    Ok(Box::new(move |row, out| column.write(index(row), out)))
}

/// Uses Arrow's formatter. Decimals become numbers. Dates, times of day, durations and intervals become
/// strings.
fn formatted<'a>(field: &Field, array: &'a dyn Array) -> Result<WriteValue<'a>> {
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new()).map_err(|error| {
        Error::new(
            ErrorKind::Invalid,
            format!("column {:?} cannot be written as JSON: {error}", field.name()),
        )
    })?;
    let is_number = array.data_type().is_numeric();
    let mut shown = String::new();
    Ok(Box::new(move |row, out| {
        shown.clear();
        if formatter.value(row).write(&mut shown).is_err() || shown == "<invalid>" {
            stored_integer(array, row, out);
        } else if is_number {
            // A negative scale pads even a zero with zeros, which JSON does not allow.
            out.extend_from_slice(if shown.bytes().all(|b| b == b'0') { b"0" } else { shown.as_bytes() });
        } else {
            text::string(shown.as_bytes(), out);
        }
    }))
}

/// Writes the integer that Arrow stores, for a date or a time that is outside the range of the calendar.
#[cold]
fn stored_integer(array: &dyn Array, row: usize, out: &mut Vec<u8>) {
    let data = array.to_data();
    match array.data_type().primitive_width() {
        Some(4) => integer(data.buffer::<i32>(0)[row], out),
        Some(8) => integer(data.buffer::<i64>(0)[row], out),
        _ => out.extend_from_slice(b"null"),
    }
}
