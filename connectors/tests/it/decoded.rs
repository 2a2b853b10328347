//! Runs the decoder, and turns its columns back into values that tests can compare.

use std::path::PathBuf;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type, UInt64Type};
use arrow_array::{Array, RecordBatch, StructArray, make_array};
use arrow_cast::display::array_value_to_string;
use arrow_schema::DataType;
use millpond_connectors::json::decode::{DecodeOptions, Decoder};
use millpond_core::Error;
use serde_json::Value;

/// Converts one Arrow value to JSON. A null field is left out, and a value of a type that JSON lacks becomes
/// Arrow's text for that value.
fn value(array: &dyn Array, row: usize) -> Value {
    match array.data_type() {
        _ if array.data_type().is_null() || array.is_null(row) => Value::Null,
        DataType::Boolean => array.as_boolean().value(row).into(),
        DataType::Int64 => array.as_primitive::<Int64Type>().value(row).into(),
        DataType::UInt64 => array.as_primitive::<UInt64Type>().value(row).into(),
        DataType::Float64 => match array.as_primitive::<Float64Type>().value(row) {
            finite if finite.is_finite() => finite.into(),
            other => other.to_string().into(),
        },
        DataType::List(_) => {
            let items = array.as_list::<i32>().value(row);
            (0..items.len()).map(|item| value(&items, item)).collect()
        }
        DataType::Struct(fields) => {
            let fields = fields.iter().zip(array.as_struct().columns());
            fields
                .map(|(field, column)| (field.name(), value(column, row)))
                .filter(|(_, v)| !v.is_null())
                .collect()
        }
        // Arrow writes a time only in a zone that is an offset.
        DataType::Timestamp(unit, Some(zone)) if &**zone == "UTC" => {
            let times =
                array.to_data().into_builder().data_type(DataType::Timestamp(*unit, Some("+00:00".into())));
            value(&make_array(times.build().unwrap()), row)
        }
        _ => array_value_to_string(array, row).unwrap().into(),
    }
}

/// Validates a batch in full, and returns its rows.
pub fn rows(batch: &RecordBatch) -> Vec<Value> {
    let array = StructArray::from(batch.clone());
    array.to_data().validate_full().unwrap();
    (0..batch.num_rows()).map(|row| value(&array, row)).collect()
}

#[derive(Default)]
pub struct Decoded {
    pub batches: Vec<RecordBatch>,
    pub rows: Vec<Value>,
    /// The rejected lines, each with its number from 1.
    pub rejected: Vec<(usize, Error)>,
}

impl Decoded {
    pub fn rejected_lines(&self) -> Vec<usize> {
        self.rejected.iter().map(|(line, _)| *line).collect()
    }

    pub fn type_of(&self, column: &str) -> DataType {
        self.batches.last().unwrap().schema().field_with_name(column).unwrap().data_type().clone()
    }

    /// The message of the only rejected line.
    pub fn error(&self) -> &str {
        assert_eq!(self.rejected.len(), 1, "{:?}", self.rejected);
        self.rejected[0].1.message()
    }
}

pub fn decode(lines: &[impl AsRef<[u8]>]) -> Decoded {
    decode_with(&DecodeOptions::default(), lines, usize::MAX)
}

pub fn pinned(pins: &[(&str, &str)], lines: &[impl AsRef<[u8]>]) -> Decoded {
    let mut options = DecodeOptions::default();
    pins.iter().for_each(|(path, name)| options.schema.pin(path, name).unwrap());
    decode_with(&options, lines, usize::MAX)
}

/// Decodes `lines` from one shared buffer, giving the decoder at most `group` lines in each call.
pub fn decode_with(options: &DecodeOptions, lines: &[impl AsRef<[u8]>], group: usize) -> Decoded {
    let (mut bytes, mut ranges) = (Vec::new(), Vec::new());
    for line in lines {
        ranges.push(bytes.len()..bytes.len() + line.as_ref().len());
        bytes.extend(line.as_ref());
    }
    let (mut decoder, mut decoded, mut done) = (Decoder::new(options), Decoded::default(), 0);
    while done < lines.len() {
        let part =
            decoder.decode(&bytes, ranges[done..].iter().take(group).map(|range| Ok(Some(range.clone()))));
        assert_eq!(part.taken, part.batch.num_rows() + part.rejected.len());
        decoded.rows.extend(rows(&part.batch));
        decoded.batches.push(part.batch);
        decoded.rejected.extend(part.rejected.into_iter().map(|(index, error)| (done + index + 1, error)));
        done += part.taken;
    }
    decoded
}

/// Whether a decoded value equals `expected`, ignoring null fields and the difference between 1 and 1.0.
pub fn same(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::Object(found), Value::Object(expected)) => {
            found.keys().all(|key| expected.contains_key(key))
                && expected.iter().all(|(key, value)| same(found.get(key).unwrap_or(&Value::Null), value))
        }
        (Value::Array(found), Value::Array(expected)) => {
            found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| same(a, b))
        }
        (Value::Number(found), Value::Number(expected)) => {
            let float = |number: &serde_json::Number| number.as_f64().unwrap();
            match (found.as_i128(), expected.as_i128()) {
                (None, None) => float(found) == float(expected),
                (a, b) => {
                    a.unwrap_or(float(found) as i128) == b.unwrap_or(float(expected) as i128)
                        && float(found) == float(expected)
                }
            }
        }
        _ => found == expected,
    }
}

/// A path in the public test data, if that is beside the repository.
pub fn public_data(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../shared/data").join(name);
    if !path.exists() {
        assert!(std::env::var_os("CI").is_none(), "CI needs {}", path.display());
        eprintln!("skipped: {} is absent", path.display());
    }
    path.exists().then_some(path)
}
