//! A simulation's value as JSON text. The values of one table differ in shape from record to record, so the
//! engine takes them as JSON from every language.

use std::io::Write;

use arrow_schema::TimeUnit;
use chrono::{DateTime, SecondsFormat};
use millpond_core::metadata::spell_uuid;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::call::call1;
use crate::value::PythonValue;

const MAX_DEPTH: usize = 64;
/// No setting lets a row be larger.
const MAX_BYTES: usize = 1 << 30;

/// `value` as JSON. Floats that are not finite become `null`, as they do in the JSON sinks.
pub fn to_json(value: PythonValue) -> PyResult<String> {
    let mut out = Vec::with_capacity(128);
    write(value, 0, &mut out)?;
    Ok(String::from_utf8(out)?)
}

fn write(value: PythonValue, depth: usize, out: &mut Vec<u8>) -> PyResult<()> {
    if depth > MAX_DEPTH || out.len() > MAX_BYTES {
        return Err(PyValueError::new_err(format!("it is past {MAX_DEPTH} levels or {MAX_BYTES} bytes")));
    }
    let no_calendar = || PyValueError::new_err("no calendar has this time");
    let number =
        |out: &mut Vec<u8>, number: f64| serde_json::to_writer(out, &number).map_err(std::io::Error::from);
    match value {
        PythonValue::Null => out.extend(b"null"),
        PythonValue::Bool(truth) => write!(out, "{truth}")?,
        PythonValue::Integer(number) => write!(out, "{number}")?,
        PythonValue::LargeInteger(number) => out.extend(number.str()?.to_str()?.as_bytes()),
        PythonValue::Float(float) => number(out, float)?,
        PythonValue::Duration(microseconds) => number(out, microseconds as f64 / 1e6)?,
        PythonValue::Text(text) => {
            serde_json::to_writer(out, text.to_str()?).map_err(std::io::Error::from)?
        }
        PythonValue::Decimal(text) if text.to_str()?.ends_with("Infinity") => out.extend(b"null"),
        PythonValue::Decimal(text) => out.extend(text.to_str()?.as_bytes()),
        PythonValue::Json(text) => {
            // The text is parsed by itself first, so that it cannot add members to the object around it.
            let raw: &serde_json::value::RawValue = serde_json::from_str(text.to_str()?)
                .map_err(|error| PyValueError::new_err(format!("the text is not JSON: {error}")))?;
            out.extend(raw.get().as_bytes());
        }
        PythonValue::Bytes(bytes) => {
            out.push(b'"');
            bytes.as_bytes().iter().try_for_each(|byte| write!(out, "{byte:02x}"))?;
            out.push(b'"');
        }
        PythonValue::Uuid(bytes) => {
            out.push(b'"');
            out.extend(spell_uuid(&bytes));
            out.push(b'"');
        }
        PythonValue::Date(days) => {
            let midnight = DateTime::from_timestamp(i64::from(days) * 86_400, 0).ok_or_else(no_calendar)?;
            write!(out, "\"{}\"", midnight.date_naive())?;
        }
        PythonValue::Time(time) => {
            let moment = match time.unit {
                TimeUnit::Nanosecond => DateTime::from_timestamp_nanos(time.count),
                _ => DateTime::from_timestamp_micros(time.count).ok_or_else(no_calendar)?,
            };
            let text = moment.to_rfc3339_opts(SecondsFormat::AutoSi, true);
            write!(out, "\"{}\"", if time.has_zone { &text } else { text.trim_end_matches('Z') })?;
        }
        PythonValue::List(items) => {
            out.push(b'[');
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                write(PythonValue::of(item.as_borrowed())?, depth + 1, out)?;
            }
            out.push(b']');
        }
        PythonValue::Struct(members) => {
            out.push(b'{');
            // The loop is over a copy, since a value's own code might change the dict.
            for (index, (key, member)) in members.copy()?.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                match PythonValue::of(key.as_borrowed())? {
                    text @ PythonValue::Text(_) => write(text, depth, out)?,
                    PythonValue::Integer(number) => write!(out, "\"{number}\"")?,
                    _ => return Err(PyTypeError::new_err(format!("the key {key:?} is not a str or an int"))),
                }
                out.push(b':');
                write(PythonValue::of(member.as_borrowed())?, depth + 1, out)?;
            }
            out.push(b'}');
        }
    }
    Ok(())
}

/// The Python object that JSON `text` stands for.
pub fn from_json<'py>(py: Python<'py>, text: &str) -> PyResult<Bound<'py, PyAny>> {
    call1(&py.import(intern!(py, "json"))?.getattr(intern!(py, "loads"))?, &PyString::new(py, text))
}
