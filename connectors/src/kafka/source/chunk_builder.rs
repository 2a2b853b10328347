//! Collects the messages of one partition into a chunk, with the columns that the source adds.

use std::sync::Arc;

use arrow_array::builder::{BinaryBuilder, StringBuilder, TimestampMillisecondBuilder};
use arrow_array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray};
use arrow_schema::{Field, Schema};
use millpond_core::metadata::{self, KAFKA_MESSAGE_COLUMN};
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::positions;
use crate::kafka::copied::CopiedMetadataBuilder;
use crate::kafka::headers::{self, MessageHeader};
use crate::kafka::{KafkaSourceOptions, MetadataColumn};
use crate::source::{self, Chunk, Framing};

pub(super) struct PartitionChunkBuilder {
    chunk: Chunk,
    keys: Option<BinaryBuilder>,
    times: Option<TimestampMillisecondBuilder>,
    headers: Option<StringBuilder>,
    copied: Option<CopiedMetadataBuilder>,
    has_positions: bool,
    /// Whether a key was not UTF-8, so that the text column has replacement characters in place of some of
    /// its bytes.
    pub has_non_utf8_key: bool,
}

impl PartitionChunkBuilder {
    pub(super) fn new(topic: &str, partition: i32, options: &KafkaSourceOptions) -> Self {
        let has = |column| options.columns.contains(&column);
        Self {
            chunk: Chunk::new(format!("topic {topic}, partition {partition}")),
            keys: (has(MetadataColumn::Key) || has(MetadataColumn::KeyBytes))
                .then(|| BinaryBuilder::with_capacity(0, 0)),
            times: has(MetadataColumn::Timestamp).then(|| TimestampMillisecondBuilder::with_capacity(0)),
            headers: has(MetadataColumn::Headers).then(|| StringBuilder::with_capacity(0, 0)),
            copied: options.is_copied.then(CopiedMetadataBuilder::new),
            has_positions: options.has_positions,
            has_non_utf8_key: false,
        }
    }

    /// Adds a row for each record in `message`. Returns about how many bytes they take.
    pub(super) fn push(&mut self, message: &BorrowedMessage<'_>, framing: &Framing) -> usize {
        let wants_headers = self.headers.is_some() || self.copied.is_some();
        let headers = if wants_headers { headers::of(message) } else { Vec::new() };
        let json = self.headers.as_ref().map(|_| headers::to_json(&headers)).unwrap_or_default();
        let key_bytes = if self.keys.is_some() || self.copied.is_some() { message.key_len() } else { 0 };
        // Each copied header also has two offsets.
        let header_bytes = headers.iter().map(MessageHeader::bytes).sum::<usize>() + 8 * headers.len();
        let repeated = key_bytes + json.len() + header_bytes;

        let offset = message.offset() as u64;
        let rows = source::push_records(&mut self.chunk, message.payload(), offset, framing, repeated);
        if self.has_positions {
            self.chunk.positions.extend(positions::of_rows(message, rows));
        }
        for _ in 0..rows {
            if let Some(keys) = &mut self.keys {
                keys.append_option(message.key());
            }
            if let Some(times) = &mut self.times {
                times.append_option(message.timestamp().to_millis());
            }
            if let Some(column) = &mut self.headers {
                column.append_value(&json);
            }
            if let Some(copied) = &mut self.copied {
                copied.push(message, &headers);
            }
        }
        message.payload_len() + rows * (repeated + size_of::<source::Message>())
    }

    /// Returns the chunk with its columns. It has no ack yet.
    pub(super) fn finish(&mut self, topic: &str, partition: i32, columns: &[MetadataColumn]) -> Chunk {
        let mut chunk = std::mem::replace(&mut self.chunk, Chunk::new(""));
        let rows = chunk.messages().len();
        let keys = self.keys.take().unwrap_or_default().finish();
        let added = columns.iter().map(|column| {
            let (values, is_nullable): (ArrayRef, _) = match column {
                MetadataColumn::Topic => (Arc::new(StringArray::new_repeated(topic, rows)), false),
                MetadataColumn::Partition => (Arc::new(Int32Array::from_value(partition, rows)), false),
                MetadataColumn::Offset => {
                    let offsets = chunk.messages().iter().map(|message| message.line as i64);
                    (Arc::new(Int64Array::from_iter_values(offsets)), false)
                }
                MetadataColumn::Key => {
                    let text = StringArray::try_from_binary(keys.clone()).unwrap_or_else(|_| {
                        self.has_non_utf8_key = true;
                        keys.iter().map(|key| key.map(String::from_utf8_lossy)).collect()
                    });
                    (Arc::new(text), true)
                }
                MetadataColumn::KeyBytes => (Arc::new(keys.clone()), true),
                MetadataColumn::Timestamp => {
                    (Arc::new(self.times.take().unwrap_or_default().finish().with_timezone("UTC")), true)
                }
                MetadataColumn::Headers => (Arc::new(self.headers.take().unwrap_or_default().finish()), true),
            };
            let field = Field::new(column.name(), values.data_type().clone(), is_nullable);
            (if *column == MetadataColumn::Headers { metadata::json_field(field) } else { field }, values)
        });
        let (mut fields, mut arrays): (Vec<_>, Vec<_>) = added.unzip();
        if let Some(copied) = self.copied.take() {
            let copied: ArrayRef = Arc::new(copied.finish());
            fields.push(Field::new(KAFKA_MESSAGE_COLUMN, copied.data_type().clone(), true));
            arrays.push(copied);
        }
        chunk.columns = (!fields.is_empty()).then(|| {
            RecordBatch::try_new(Schema::new(fields).into(), arrays)
                .expect("each column has a row for each message")
        });
        chunk
    }
}
