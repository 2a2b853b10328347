//! Turns the rows of a flush into Kafka messages.

use std::collections::HashSet;

use arrow_array::cast::AsArray;
use arrow_array::{Array, BinaryArray, RecordBatch};
use arrow_buffer::NullBuffer;
use arrow_ipc::writer::StreamWriter;
use millpond_core::metadata::OPAQUE_COLUMN;
use millpond_core::{BoundTemplate, Error, Escape, Flush, Result, TableBatch, Template, batch_bytes};

use super::outbox::Outbox;
use super::time_and_headers::{TimeAndHeaders, TimeAndHeadersSource};
use crate::compact::compact;
use crate::json::Encoder;
use crate::kafka::copied::CopiedMetadata;
use crate::kafka::options::check_topic;
use crate::kafka::{KafkaSinkOptions, MessageFormat};

/// The client keeps state for every topic that it has ever been given, so their number must be bounded.
const MAX_TOPICS: usize = 10_000;
/// The most bytes that Kafka's protocol adds to a message.
const FRAMING_BYTES: usize = 128;

pub(super) struct MessageWriter {
    options: KafkaSinkOptions,
    max_bytes: usize,
    topics: UsedTopics,
}

/// The topics that have been written to.
#[derive(Default)]
struct UsedTopics {
    known: HashSet<String>,
    last: Option<String>,
}

impl UsedTopics {
    /// Checks a topic's name and the limit on topics. The error is the reason to reject the row.
    fn admit(&mut self, topic: &str) -> Result<(), String> {
        if self.last.as_deref() == Some(topic) {
            return Ok(());
        }
        if !self.known.contains(topic) {
            check_topic(topic).map_err(|problem| format!("the topic {topic:?} {problem}"))?;
            if self.known.len() == MAX_TOPICS {
                return Err(format!(
                    "the topic {topic:?} is past the limit of {MAX_TOPICS} topics for one sink; make `topic` from \
                     a field with fewer values"
                ));
            }
            self.known.insert(topic.into());
        }
        topic.clone_into(self.last.get_or_insert_default());
        Ok(())
    }
}

/// Where a key comes from.
enum KeySource<'a> {
    /// A binary column, whose bytes are sent unchanged.
    Bytes(&'a BinaryArray),
    Template(BoundTemplate<'a>),
}

fn bytes_at(column: &BinaryArray, row: usize) -> Option<&[u8]> {
    column.is_valid(row).then(|| column.value(row))
}

/// The opaque messages of a table. The table may also have typed rows that were merged with them.
struct OpaqueMessages<'a> {
    messages: &'a BinaryArray,
    /// The nulls of the columns that only typed rows fill.
    typed: Vec<Option<NullBuffer>>,
}

impl<'a> OpaqueMessages<'a> {
    fn of(batch: &'a RecordBatch) -> Option<Self> {
        let messages = batch.column_by_name(OPAQUE_COLUMN)?.as_binary_opt()?;
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let typed =
            columns.filter(|(field, _)| !field.name().starts_with("kafka_") && field.name() != OPAQUE_COLUMN);
        Some(Self { messages, typed: typed.map(|(_, column)| column.logical_nulls()).collect() })
    }

    /// Whether the row is an opaque message or a tombstone, and not a typed row.
    fn has(&self, row: usize) -> bool {
        let is_null = |nulls: &Option<NullBuffer>| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        self.messages.is_valid(row) || self.typed.iter().all(is_null)
    }
}

/// One table of a flush, with its templates bound and its encoder prepared.
struct PreparedTable<'a> {
    topic: BoundTemplate<'a>,
    key: Option<KeySource<'a>>,
    opaque: Option<OpaqueMessages<'a>>,
    encoder: Encoder<'a>,
    copied: CopiedMetadata<'a>,
    times_and_headers: TimeAndHeadersSource<'a>,
}

impl<'a> PreparedTable<'a> {
    fn new(options: &'a KafkaSinkOptions, table: &'a TableBatch) -> Result<Self> {
        let encoder = Encoder::for_table(table)?;
        let opaque = OpaqueMessages::of(&table.batch);
        let times_and_headers = TimeAndHeadersSource::new(options, table);
        let copied = CopiedMetadata::new(table.kafka_messages());
        let (table, batch) = (&table.table, table.unprojected());
        let key = options.key.as_ref().map(|key| {
            let text = key.to_string();
            let field = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
            match field.and_then(|field| batch.column_by_name(field)?.as_binary_opt()) {
                Some(column) => KeySource::Bytes(column),
                None => KeySource::Template(key.bind(table, batch)),
            }
        });
        let key = key.or(copied.keys.map(KeySource::Bytes));
        Ok(Self { topic: options.topic.bind(table, batch), key, opaque, encoder, copied, times_and_headers })
    }
}

impl MessageWriter {
    pub(super) fn new(options: &KafkaSinkOptions, max_bytes: usize) -> Self {
        Self { options: options.clone(), max_bytes, topics: UsedTopics::default() }
    }

    pub(super) fn send(&mut self, flush: &Flush, outbox: &mut Outbox) -> Result<()> {
        match self.options.format {
            MessageFormat::Json => self.send_rows(flush, outbox),
            MessageFormat::Arrow => {
                flush.tables().iter().try_for_each(|table| self.send_table(table, outbox))
            }
        }
    }

    fn send_rows(&mut self, flush: &Flush, outbox: &mut Outbox) -> Result<()> {
        let tables = flush.tables().iter().map(|table| PreparedTable::new(&self.options, table));
        let mut tables = tables.collect::<Result<Vec<_>>>()?;
        if tables.iter().filter_map(|rows| rows.copied.keys).any(|keys| keys.null_count() < keys.len()) {
            outbox.keyless.expect_keys();
        }
        let mut json = Vec::new();
        for run in flush.runs() {
            let rows = &mut tables[run.table];
            for row in run.start..run.start + run.rows {
                let value = match &rows.opaque {
                    Some(opaque) if opaque.has(row) => bytes_at(opaque.messages, row),
                    _ => {
                        json.clear();
                        rows.encoder.row(row, &mut json);
                        // A copied tombstone is sent without a value, unless the source has added columns to
                        // its row.
                        Some(&json[..]).filter(|json| *json != b"{}" || !rows.copied.is_tombstone(row))
                    }
                };
                let key = rows.key.as_mut().and_then(|key| match key {
                    KeySource::Bytes(column) => bytes_at(column, row),
                    KeySource::Template(template) => template.render(row, Escape::None).map(str::as_bytes),
                });
                let topic = rows.topic.render(row, Escape::Topic).unwrap_or_default();
                match self.topics.admit(topic).and_then(|()| rows.times_and_headers.for_row(row)) {
                    Ok(time_and_headers) => outbox.send(topic, key, value, &time_and_headers)?,
                    Err(problem) => outbox.reject(problem, value.unwrap_or_default()),
                }
            }
        }
        Ok(())
    }

    fn send_table(&mut self, table: &TableBatch, outbox: &mut Outbox) -> Result<()> {
        let mut times_and_headers = TimeAndHeadersSource::new(&self.options, table);
        let TableBatch { table, batch, .. } = table;
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let render =
            |template: &Template, escape| template.bind(table, batch).render(0, escape).map(String::from);
        let topic = render(&self.options.topic, Escape::Topic).unwrap_or_default();
        self.topics.admit(&topic).map_err(Error::fatal)?;
        let key = self.options.key.as_ref().and_then(|key| render(key, Escape::None));
        let time_and_headers = times_and_headers.for_row(0).map_err(Error::fatal)?;
        self.send_batch(&topic, key.as_deref().map(str::as_bytes), &time_and_headers, batch, outbox)
    }

    /// Sends a batch as one message, or in halves if that is too large.
    fn send_batch(
        &self,
        topic: &str,
        key: Option<&[u8]>,
        time_and_headers: &TimeAndHeaders<'_>,
        batch: &RecordBatch,
        outbox: &mut Outbox,
    ) -> Result<()> {
        let room = self
            .max_bytes
            .saturating_sub(FRAMING_BYTES + time_and_headers.header_bytes() + key.map_or(0, <[u8]>::len));
        let rows = batch.num_rows();
        if rows == 1 || batch_bytes(batch) <= room {
            let stream =
                ipc_stream(batch).map_err(|error| Error::fatal(format!("cannot encode Arrow: {error}")))?;
            if stream.len() <= room {
                return outbox.send(topic, key, Some(&stream), time_and_headers);
            } else if rows == 1 {
                let mut raw = Vec::new();
                Encoder::new(batch)?.row(0, &mut raw);
                let (bytes, limit) = (stream.len(), self.max_bytes);
                let problem = format!(
                    "as Arrow the row has {bytes} bytes, and message.max.bytes is {limit}; raise that property"
                );
                outbox.reject(problem, &raw);
                return Ok(());
            }
        }
        self.send_batch(topic, key, time_and_headers, &batch.slice(0, rows / 2), outbox)?;
        self.send_batch(topic, key, time_and_headers, &batch.slice(rows / 2, rows - rows / 2), outbox)
    }
}

fn ipc_stream(batch: &RecordBatch) -> Result<Vec<u8>, arrow_schema::ArrowError> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(&compact(batch)?)?;
    writer.into_inner()
}
