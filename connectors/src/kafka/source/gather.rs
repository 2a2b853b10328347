//! One partition's messages, on their way into a chunk.

use std::sync::Arc;

use arrow_array::builder::{BinaryBuilder, TimestampMillisecondBuilder};
use arrow_array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray};
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use crate::kafka::Column;
use crate::source::Chunk;

pub(super) struct Gather {
    chunk: Chunk,
    keys: Option<BinaryBuilder>,
    times: Option<TimestampMillisecondBuilder>,
    /// Whether a key was not UTF-8, and so lost bytes in the text column.
    pub mangled_key: bool,
}

impl Gather {
    pub(super) fn new(topic: &str, partition: i32, columns: &[Column]) -> Self {
        let has = |column| columns.contains(&column);
        Self {
            chunk: Chunk::new(format!("topic {topic}, partition {partition}")),
            keys: (has(Column::Key) || has(Column::KeyBytes)).then(|| BinaryBuilder::with_capacity(0, 0)),
            times: has(Column::Timestamp).then(|| TimestampMillisecondBuilder::with_capacity(0)),
            mangled_key: false,
        }
    }

    pub(super) fn push(&mut self, message: &BorrowedMessage<'_>, max_line_bytes: usize) {
        self.chunk.push(message.payload(), message.offset() as u64, max_line_bytes);
        if let Some(keys) = &mut self.keys {
            keys.append_option(message.key());
        }
        if let Some(times) = &mut self.times {
            times.append_option(message.timestamp().to_millis());
        }
    }

    /// The chunk, with its columns and without an ack.
    pub(super) fn finish(&mut self, topic: &str, partition: i32, columns: &[Column]) -> Chunk {
        let mut chunk = std::mem::replace(&mut self.chunk, Chunk::new(""));
        let rows = chunk.messages().len();
        let keys = self.keys.take().unwrap_or_default().finish();
        let columns = columns.iter().map(|column| {
            let (values, is_nullable): (ArrayRef, _) = match column {
                Column::Topic => (Arc::new(StringArray::new_repeated(topic, rows)), false),
                Column::Partition => (Arc::new(Int32Array::from_value(partition, rows)), false),
                Column::Offset => {
                    let offsets = chunk.messages().iter().map(|message| message.line as i64);
                    (Arc::new(Int64Array::from_iter_values(offsets)), false)
                }
                Column::Key => {
                    let text = StringArray::try_from_binary(keys.clone()).unwrap_or_else(|_| {
                        self.mangled_key = true;
                        keys.iter().map(|key| key.map(String::from_utf8_lossy)).collect()
                    });
                    (Arc::new(text), true)
                }
                Column::KeyBytes => (Arc::new(keys.clone()), true),
                Column::Timestamp => {
                    (Arc::new(self.times.take().unwrap_or_default().finish().with_timezone("UTC")), true)
                }
            };
            (column.name(), values, is_nullable)
        });
        let columns: Vec<_> = columns.collect();
        chunk.columns = (!columns.is_empty()).then(|| {
            RecordBatch::try_from_iter_with_nullable(columns).expect("each column has a row for each message")
        });
        chunk
    }
}
