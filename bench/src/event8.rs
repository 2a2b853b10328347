//! The row that most benchmarks use: as a C struct, as Arrow, and as JSON lines.

use std::ffi::CStr;
use std::io::Write;
use std::mem::offset_of;
use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, Float64Array, Int32Array, Int64Array, RecordBatch, StringArray,
    TimestampNanosecondArray,
};
use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
use fastrand::Rng;
use millpond_ffi::*;

use crate::member::Member;

/// The number of rows in one batch.
pub const BATCH_ROWS: usize = 8192;

/// Text as C passes it.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Text {
    /// The first byte.
    pub ptr: *const u8,
    /// The length in bytes.
    pub len: usize,
}

impl Text {
    /// The text, if it is UTF-8.
    ///
    /// # Safety
    /// The text is readable for `'a`.
    #[inline(always)]
    pub unsafe fn checked<'a>(self) -> Option<&'a str> {
        // SAFETY: `ptr` is readable for `len` bytes during `'a`, and ASCII is UTF-8.
        unsafe {
            let bytes = std::slice::from_raw_parts(self.ptr, self.len);
            if bytes.is_ascii() {
                Some(str::from_utf8_unchecked(bytes))
            } else {
                simdutf8::basic::from_utf8(bytes).ok()
            }
        }
    }
}

/// Eight fields in 72 bytes. Its text belongs to the [`Events`] that it came from.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Event8 {
    /// Nanoseconds since 1970.
    pub ts: i64,
    /// The number of the row.
    pub id: i64,
    /// A price with up to two decimal places.
    pub price: f64,
    /// Null unless `has_fee` is 1.
    pub fee: f64,
    /// 5 to 11 bytes, one of 200 values.
    pub sym: Text,
    /// 12 to 20 bytes, nearly all distinct.
    pub note: Text,
    /// From 1 to 999.
    pub qty: i32,
    /// As often true as false.
    pub buy: bool,
    /// 1 in nine rows of ten, else 0.
    pub has_fee: u8,
}

const _: () = assert!(size_of::<Event8>() == 72 || size_of::<usize>() < 8);

impl Event8 {
    /// The fields of the struct.
    pub fn members() -> Vec<Member> {
        let member = |name: &CStr, kind, offset| Member { name: name.into(), kind, offset, valid: None };
        let valid = Some(offset_of!(Self, has_fee));
        vec![
            member(c"ts", MILLPOND_TYPE_TIMESTAMP_NS, offset_of!(Self, ts)),
            member(c"id", MILLPOND_TYPE_I64, offset_of!(Self, id)),
            member(c"price", MILLPOND_TYPE_F64, offset_of!(Self, price)),
            Member { valid, ..member(c"fee", MILLPOND_TYPE_F64, offset_of!(Self, fee)) },
            member(c"sym", MILLPOND_TYPE_TEXT_SLICE, offset_of!(Self, sym)),
            member(c"note", MILLPOND_TYPE_TEXT_SLICE, offset_of!(Self, note)),
            member(c"qty", MILLPOND_TYPE_I32, offset_of!(Self, qty)),
            member(c"buy", MILLPOND_TYPE_BOOL, offset_of!(Self, buy)),
        ]
    }
}

/// Rows, and the text that they point to. Every run gets the same ones.
pub struct Events {
    rows: Vec<Event8>,
    text: String,
}

// SAFETY: the rows point only into `text`, which never changes.
unsafe impl Send for Events {}
// SAFETY: the rows and their text are never changed, so any number of threads may read them.
unsafe impl Sync for Events {}

impl Events {
    /// Makes `count` rows.
    pub fn new(count: usize) -> Self {
        let mut rng = Rng::with_seed(8);
        let symbols: Vec<String> =
            (0..200).map(|_| (0..rng.usize(5..=11)).map(|_| rng.uppercase()).collect()).collect();
        // The capacity allows for the longest rows, so the text is never reallocated.
        let mut text = String::with_capacity(count * (11 + 20));
        let mut keep = |value: &str| {
            let ptr = text.as_ptr().wrapping_add(text.len());
            text.push_str(value);
            Text { ptr, len: value.len() }
        };
        let mut ts = 1_760_000_000_000_000_000;
        let row = |id| {
            ts += rng.i64(1..2_000_000);
            let has_fee = rng.u8(..10) > 0;
            Event8 {
                ts,
                id,
                price: f64::from(rng.u32(100..100_000)) / 100.0,
                fee: if has_fee { f64::from(rng.u32(1..1000)) / 100.0 } else { 0.0 },
                sym: keep(&symbols[rng.usize(..symbols.len())]),
                note: keep(&(0..rng.usize(12..=20)).map(|_| rng.alphanumeric()).collect::<String>()),
                qty: rng.i32(1..1000),
                buy: rng.bool(),
                has_fee: has_fee.into(),
            }
        };
        Self { rows: (0..count as i64).map(row).collect(), text }
    }

    /// The structs.
    pub fn rows(&self) -> &[Event8] {
        &self.rows
    }

    /// The text of all the rows, end to end.
    pub fn all_text(&self) -> &str {
        &self.text
    }

    /// The text that a field of one of these rows points to.
    pub fn text(&self, text: Text) -> &str {
        &self.text[text.ptr.addr() - self.text.as_ptr().addr()..][..text.len]
    }

    /// The columns, in the order of the struct's fields.
    pub fn schema() -> SchemaRef {
        Arc::new(Schema::new(vec![
            Field::new("ts", DataType::Timestamp(TimeUnit::Nanosecond, None), false),
            Field::new("id", DataType::Int64, false),
            Field::new("price", DataType::Float64, false),
            Field::new("fee", DataType::Float64, true),
            Field::new("sym", DataType::Utf8, false),
            Field::new("note", DataType::Utf8, false),
            Field::new("qty", DataType::Int32, false),
            Field::new("buy", DataType::Boolean, false),
        ]))
    }

    /// The rows in batches of [`BATCH_ROWS`].
    pub fn batches(&self) -> Vec<RecordBatch> {
        let schema = Self::schema();
        let batch = |rows: &[Event8]| {
            let rows = || rows.iter();
            let columns: Vec<ArrayRef> = vec![
                Arc::new(TimestampNanosecondArray::from_iter_values(rows().map(|row| row.ts))),
                Arc::new(Int64Array::from_iter_values(rows().map(|row| row.id))),
                Arc::new(Float64Array::from_iter_values(rows().map(|row| row.price))),
                Arc::new(Float64Array::from_iter(rows().map(|row| (row.has_fee == 1).then_some(row.fee)))),
                Arc::new(StringArray::from_iter_values(rows().map(|row| self.text(row.sym)))),
                Arc::new(StringArray::from_iter_values(rows().map(|row| self.text(row.note)))),
                Arc::new(Int32Array::from_iter_values(rows().map(|row| row.qty))),
                Arc::new(BooleanArray::from_iter(rows().map(|row| Some(row.buy)))),
            ];
            RecordBatch::try_new(schema.clone(), columns).expect("the columns are the schema's")
        };
        self.rows.chunks(BATCH_ROWS).map(batch).collect()
    }

    /// A line of about 130 bytes for each row. `ts` is an integer, and a null `fee` is `null`.
    pub fn json_lines(&self) -> Vec<u8> {
        let mut lines = Vec::new();
        for &Event8 { ts, id, price, fee, sym, note, qty, buy, has_fee } in &self.rows {
            let (sym, note) = (self.text(sym), self.text(note));
            let fee = if has_fee == 1 { format!("{fee:?}") } else { "null".into() };
            let numbers = format!(r#""ts":{ts},"id":{id},"price":{price:?},"fee":{fee}"#);
            writeln!(lines, r#"{{{numbers},"sym":"{sym}","note":"{note}","qty":{qty},"buy":{buy}}}"#)
                .expect("a vector takes all");
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_json_lines_hold_the_same_rows_as_the_batches_in_about_130_bytes_each() {
        let events = Events::new(BATCH_ROWS + 10);
        let lines = events.json_lines();
        let reader = arrow_json::ReaderBuilder::new(Events::schema()).with_batch_size(BATCH_ROWS);
        let read: Result<Vec<_>, _> = reader.build(&lines[..]).unwrap().collect();
        assert!(read.unwrap() == events.batches());
        assert!((122..=135).contains(&(lines.len() / events.rows().len())));
    }
}
