//! JSON lines to Arrow on one thread. Millpond learns the schema; the peer is given it.

use std::rc::Rc;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Schema};
use millpond_connectors::json::decode::{DecodeOptions, Decoder};

use crate::event8::{BATCH_ROWS, Events};
use crate::pair::Pair;

pub(super) fn event8() -> Pair {
    pair(Events::new(16 * BATCH_ROWS).json_lines(), &Events::schema())
}

/// The lines of `count` batches like `batch`.
pub(super) fn batches(batch: RecordBatch, count: usize) -> Pair {
    let mut writer = arrow_json::LineDelimitedWriter::new(Vec::new());
    writer.write(&batch).and_then(|()| writer.finish()).expect("a vector takes all");
    pair(writer.into_inner().repeat(count), batch.schema_ref())
}

fn pair(lines: Vec<u8>, schema: &Schema) -> Pair {
    let (rows, lines) = (memchr::memchr_iter(b'\n', &lines).count(), Rc::new(lines));
    // The types that JSON's values have, so that both sides make the same columns.
    let fields = Vec::from_iter(schema.fields().iter().map(|field| match field.data_type() {
        DataType::Timestamp(..) | DataType::Int32 => Field::new(field.name(), DataType::Int64, true),
        other => Field::new(field.name(), other.clone(), true),
    }));
    let schema = Arc::new(Schema::new(fields));
    let peers_lines = lines.clone();
    let peer = move || {
        let reader = arrow_json::ReaderBuilder::new(schema.clone()).with_batch_size(BATCH_ROWS);
        let batches = reader.build(&peers_lines[..]).expect("the schema is supported");
        batches.collect::<Result<Vec<_>, _>>().expect("the lines are sound")
    };
    Pair::new(rows, move || decode(&lines), peer, |ours, peer| ours == peer)
}

/// The time includes splitting the input into lines, which a source also has to do.
fn decode(lines: &[u8]) -> Vec<RecordBatch> {
    let mut decoder = Decoder::new(&DecodeOptions::default());
    let mut start = 0;
    let mut messages = memchr::memchr2_iter(b'\n', b'\r', lines)
        .map(|end| Ok(Some(std::mem::replace(&mut start, end + 1)..end)));
    let parts = std::iter::repeat_with(|| decoder.decode(lines, messages.by_ref().take(BATCH_ROWS)));
    parts.take_while(|part| part.taken > 0).map(|part| part.batch).collect()
}
