//! The JSON encoder, which writes Arrow rows as JSON text.

mod original;
mod text;
mod time;
mod value;

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, BinaryArray, RecordBatch};
use millpond_core::metadata::OPAQUE_COLUMN;
use millpond_core::{Flush, Result, TableBatch};

pub(crate) use original::{OriginalMessage, json_text};
use value::ObjectEncoder;

/// Writes the rows of one batch as JSON objects. Opaque messages are written unchanged.
///
/// Creating an encoder costs about as much as reading the batch's text once. Writing rows cannot fail.
pub struct Encoder<'a>(EncoderInput<'a>);

enum EncoderInput<'a> {
    Objects(ObjectEncoder<'a>),
    Opaque(&'a BinaryArray),
    /// The rows' original JSON text. The encoder for the columns is there only if some rows have no such
    /// text.
    Text(&'a BinaryArray, Option<ObjectEncoder<'a>>),
}

impl<'a> Encoder<'a> {
    /// An encoder for the rows of `batch`.
    pub fn new(batch: &'a RecordBatch) -> Result<Self> {
        let fields = batch.schema_ref().fields();
        if let [column] = batch.columns()
            && fields[0].name() == OPAQUE_COLUMN
            && let Some(messages) = column.as_binary_opt()
        {
            return Ok(Self(EncoderInput::Opaque(messages)));
        }
        Ok(Self(EncoderInput::Objects(ObjectEncoder::new(fields, batch.columns())?)))
    }

    /// An encoder for a table of a flush. Rows that were decoded from JSON keep their own text.
    pub fn for_table(table: &'a TableBatch) -> Result<Self> {
        let Some(text) = table.json_text() else { return Self::new(&table.batch) };
        let columns = || ObjectEncoder::new(table.batch.schema_ref().fields(), table.batch.columns());
        Ok(Self(EncoderInput::Text(text, (text.null_count() > 0).then(columns).transpose()?)))
    }

    /// An encoder for each of [`Flush::tables`].
    pub fn for_tables(flush: &'a Flush) -> Result<Vec<Self>> {
        flush.tables().iter().map(Self::for_table).collect()
    }

    /// Appends one row, with no line end. An opaque message keeps every byte.
    pub fn row(&mut self, row: usize, out: &mut Vec<u8>) {
        match &mut self.0 {
            EncoderInput::Objects(object) => object.write(row, out),
            EncoderInput::Text(text, Some(object)) if text.is_null(row) => object.write(row, out),
            EncoderInput::Text(text, _) => out.extend_from_slice(text.value(row)),
            EncoderInput::Opaque(messages) if messages.is_null(row) => out.extend_from_slice(b"null"),
            EncoderInput::Opaque(messages) => out.extend_from_slice(messages.value(row)),
        }
    }

    /// Appends exactly one line for each of `rows`.
    pub fn lines(&mut self, rows: Range<usize>, out: &mut Vec<u8>) {
        self.lines_until(rows, usize::MAX, out);
    }

    /// Like [`Self::lines`], but stops after the line that brings `out` to `length` bytes. Returns how many
    /// rows it wrote.
    pub fn lines_until(&mut self, rows: Range<usize>, length: usize, out: &mut Vec<u8>) -> usize {
        for row in rows.clone() {
            match &self.0 {
                EncoderInput::Opaque(messages) if messages.is_valid(row) => {
                    text::message(messages.value(row), out)
                }
                _ => self.row(row, out),
            }
            out.push(b'\n');
            if out.len() >= length {
                return row + 1 - rows.start;
            }
        }
        rows.len()
    }
}

/// Returns every row of `flush` as a line of JSON, in publish order, as the `jsonl` sink writes them.
pub fn json_lines(flush: &Flush) -> Result<Vec<u8>> {
    let mut encoders = Encoder::for_tables(flush)?;
    let mut lines = Vec::new();
    for run in flush.runs() {
        encoders[run.table].lines(run.start..run.start + run.rows, &mut lines);
    }
    Ok(lines)
}
