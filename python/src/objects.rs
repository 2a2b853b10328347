//! The rows of an Arrow batch as dicts, for predicates, routers and `Flush.records`.

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Float32Type, Float64Type};
use arrow_array::{Array, RecordBatch, downcast_dictionary_array, downcast_integer_array};
use arrow_cast::display::array_value_to_string;
use arrow_schema::{DataType, Field, TimeUnit};
use millpond::{Record, Value};
use millpond_core::metadata::{self, JSON_DIGITS, JSON_KEY, VARIANT};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList};
use pyo3::{IntoPyObjectExt, intern};

use crate::json::from_json;
use crate::time::iso_milliseconds;
use crate::value::{EPOCH_DAY, classes};

/// Converts one row to a dict. A simulation's record has the form that it has in JSON: it has one `value`,
/// and its `timestamp` is text.
pub fn record<'py>(py: Python<'py>, batch: &RecordBatch, row: usize) -> PyResult<Bound<'py, PyDict>> {
    let (dict, fields) = (PyDict::new(py), batch.schema_ref().fields());
    let is_simulated = fields.iter().any(|field| field.metadata().contains_key(VARIANT));
    for (field, array) in fields.iter().zip(batch.columns()) {
        let notes = field.metadata();
        if is_simulated && array.is_null(row) {
            continue;
        }
        let name = notes.get(JSON_KEY).unwrap_or(field.name());
        if name == "timestamp" && notes.contains_key(JSON_DIGITS) {
            dict.set_item(name, timestamp_text(&Record::new("", batch, row)))?;
        } else {
            dict.set_item(name, object(py, field, array, row)?)?;
        }
    }
    Ok(dict)
}

/// The `timestamp` of a simulation's record, as JSON sinks write it.
pub fn timestamp_text(record: &Record) -> Option<String> {
    let Value::Timestamp { nanos, utc_offset, .. } = record.get("timestamp") else { return None };
    iso_milliseconds(nanos.div_euclid(1000).try_into().ok()?, utc_offset)
}

fn object<'py>(py: Python<'py>, field: &Field, array: &dyn Array, row: usize) -> PyResult<Bound<'py, PyAny>> {
    use DataType::*;
    if array.is_null(row) || array.data_type().is_null() {
        return Ok(py.None().into_bound(py));
    }
    let classes = classes(py)?;
    let text =
        |text: &str| if metadata::is_json(field) { from_json(py, text) } else { text.into_bound_py_any(py) };
    let bytes = |bytes: &[u8]| Ok(PyBytes::new(py, bytes).into_any());
    let list = |item: &Field, items: &dyn Array| {
        let items = (0..items.len()).map(|index| object(py, item, items, index));
        Ok(PyList::new(py, items.collect::<PyResult<Vec<_>>>()?)?.into_any())
    };
    let delta = |unit: &TimeUnit| {
        let count = i128::from(array.to_data().buffer::<i64>(0)[row]);
        let microseconds = match unit {
            TimeUnit::Second => count * 1_000_000,
            TimeUnit::Millisecond => count * 1000,
            TimeUnit::Microsecond => count,
            TimeUnit::Nanosecond => count.div_euclid(1000),
        };
        classes.timedelta.bind(py).call1((0, 0, microseconds))
    };
    let as_text =
        || array_value_to_string(array, row).map_err(|error| PyValueError::new_err(error.to_string()));
    match array.data_type() {
        Boolean => array.as_boolean().value(row).into_bound_py_any(py),
        Float32 => array.as_primitive::<Float32Type>().value(row).into_bound_py_any(py),
        Float64 => array.as_primitive::<Float64Type>().value(row).into_bound_py_any(py),
        Utf8 => text(array.as_string::<i32>().value(row)),
        LargeUtf8 => text(array.as_string::<i64>().value(row)),
        Utf8View => text(array.as_string_view().value(row)),
        Binary => bytes(array.as_binary::<i32>().value(row)),
        LargeBinary => bytes(array.as_binary::<i64>().value(row)),
        BinaryView => bytes(array.as_binary_view().value(row)),
        FixedSizeBinary(_) if metadata::is_uuid(field) => {
            classes.uuid.bind(py).call1((py.None(), bytes(array.as_fixed_size_binary().value(row))?))
        }
        FixedSizeBinary(_) => bytes(array.as_fixed_size_binary().value(row)),
        Timestamp(unit, None) => classes.epoch.bind(py).add(delta(unit)?),
        Timestamp(unit, Some(_)) => classes.utc_epoch.bind(py).add(delta(unit)?),
        Duration(unit) => delta(unit),
        Date32 => {
            let day = i64::from(array.as_primitive::<Date32Type>().value(row)) + i64::from(EPOCH_DAY);
            classes.date.bind(py).call_method1(intern!(py, "fromordinal"), (day,))
        }
        Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => {
            classes.decimal.bind(py).call1((as_text()?,))
        }
        List(item) => list(item, &array.as_list::<i32>().value(row)),
        LargeList(item) => list(item, &array.as_list::<i64>().value(row)),
        FixedSizeList(item, _) => list(item, &array.as_fixed_size_list().value(row)),
        Struct(fields) => {
            let dict = PyDict::new(py);
            for (field, member) in fields.iter().zip(array.as_struct().columns()) {
                dict.set_item(field.name(), object(py, field, member, row)?)?;
            }
            Ok(dict.into_any())
        }
        Map(..) => {
            let (dict, entries) = (PyDict::new(py), array.as_map().value(row));
            let part = |side: usize, index| object(py, &entries.fields()[side], entries.column(side), index);
            (0..entries.len()).try_for_each(|index| dict.set_item(part(0, index)?, part(1, index)?))?;
            Ok(dict.into_any())
        }
        Dictionary(..) => downcast_dictionary_array!(
            array => object(py, field, array.values(), array.key(row).expect("the row is not null")),
            _ => unreachable!("the array is a dictionary")
        ),
        _ => downcast_integer_array!(
            array => array.value(row).into_bound_py_any(py),
            _ => as_text()?.into_bound_py_any(py)
        ),
    }
}
