//! The form of a record in `error_output`.

use std::fmt::Write;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray, UInt64Array};

use crate::{Error, Result};

pub(crate) const REJECTED_TABLE: &str = "rejected";

/// A record that a decoder or a sink would not take.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejected {
    /// Why the record was rejected.
    pub error: String,
    /// The input that the record came from, or the egress that refused it.
    pub source: String,
    /// The record's line in that input.
    pub line: Option<u64>,
    /// The record's bytes.
    pub raw: Vec<u8>,
}

/// Builds the batch for `error_output`. Bytes that are not UTF-8 are replaced in `raw`, and are kept exactly
/// in a further column, `raw_hex`.
pub(crate) fn rejected_batch(rows: &[Rejected]) -> Result<RecordBatch> {
    // A replacement character takes three bytes, so no column grows to more than three times the raw bytes.
    let bytes: usize = rows.iter().map(|row| 3 * row.raw.len() + row.error.len() + row.source.len()).sum();
    if i32::try_from(bytes).is_err() {
        return Err(Error::limit("the rejected records of one batch pass 2 GiB"));
    }
    let hex = |row: &Rejected| {
        if str::from_utf8(&row.raw).is_ok() {
            return None;
        }
        let mut hex = String::with_capacity(2 * row.raw.len());
        row.raw.iter().for_each(|byte| _ = write!(hex, "{byte:02x}"));
        Some(hex)
    };
    let hex: StringArray = rows.iter().map(hex).collect();
    let mut columns: Vec<(&str, ArrayRef, bool)> = vec![
        ("error", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.error))), false),
        ("source", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.source))), false),
        ("line", Arc::new(rows.iter().map(|row| row.line).collect::<UInt64Array>()), true),
        (
            "raw",
            Arc::new(StringArray::from_iter_values(rows.iter().map(|row| String::from_utf8_lossy(&row.raw)))),
            false,
        ),
    ];
    if !hex.value_data().is_empty() {
        columns.push(("raw_hex", Arc::new(hex), true));
    }
    RecordBatch::try_from_iter_with_nullable(columns).map_err(|error| Error::invalid(error.to_string()))
}
