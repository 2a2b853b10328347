//! A chunk of messages that arrived together, and how those messages become rows.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow_array::builder::BinaryBuilder;
use arrow_array::{ArrayRef, BooleanArray, RecordBatch};
use arrow_schema::{DataType, Field, Schema};
use millpond_core::metadata::{JSON_TEXT_COLUMN, OPAQUE_COLUMN};
use millpond_core::pool::Bytes;
use millpond_core::position::{Position, with_positions};
use millpond_core::{Ack, Error, ErrorKind, Result};

use super::message::{Content, Message};
use crate::json::decode::{DecodedPart, Decoder};
use crate::json::{OriginalMessage, json_text};

/// Messages of one origin that arrived together, in one buffer.
pub struct Chunk {
    /// The name of the file or other input, for error messages and rejected records.
    pub origin: Arc<str>,
    /// The columns that the source adds, with one row for each message.
    pub columns: Option<RecordBatch>,
    /// The position of each message. It is empty if no sink needs positions.
    pub positions: Vec<Position>,
    /// The ack that is committed once every message is confirmed, either as a row or as a rejected record.
    pub ack: Ack,
    /// If a bad message stops the stream, the stream stores that message's `line` here, and `ack` then covers
    /// only the messages before it. If this is `None`, the stream aborts `ack` instead.
    pub stopped_at: Option<Arc<OnceLock<u64>>>,
    /// How many of the first messages come before the position at which the stream is to start.
    pub earlier: usize,
    /// How many bytes were read since the previous chunk, counted before decompression.
    pub bytes_read: u64,
    /// Whether the source now waits until all its messages are confirmed, so that the stream must sync its
    /// sinks.
    pub then_sync: bool,
    pub(super) bytes: Bytes,
    pub(super) messages: Vec<Message>,
}

impl Chunk {
    /// The size at which a source should end a chunk. Chunks are large because each chunk costs some time for
    /// every column, and deeply nested records have thousands of columns.
    pub const FULL_BYTES: usize = 4 << 20;

    /// A chunk with no messages and no ack.
    pub fn new(origin: impl Into<Arc<str>>) -> Self {
        Self {
            origin: origin.into(),
            columns: None,
            positions: Vec::new(),
            ack: Ack::none(),
            stopped_at: None,
            earlier: 0,
            bytes_read: 0,
            then_sync: false,
            bytes: Bytes::default(),
            messages: Vec::new(),
        }
    }

    /// Adds a message, for a source that receives its messages one by one. `None` is a message with no value.
    pub fn push(&mut self, value: Option<&[u8]>, line: u64, max_line_bytes: usize) {
        let (start, bytes) = (self.bytes.len(), value.unwrap_or_default());
        let message = match value {
            None => Message::new(start..start, line, Content::Absent),
            Some(_) if bytes.len() > max_line_bytes => Message::too_long(start, line, max_line_bytes),
            Some(_) => Message::new(start..start + bytes.len(), line, Content::Whole),
        };
        self.bytes.extend(&bytes[..message.range().len()]);
        self.bytes_read += bytes.len() as u64;
        self.messages.push(message);
    }

    /// Adds a message whose content is known already.
    pub(super) fn push_as(&mut self, bytes: &[u8], line: u64, content: Content) {
        self.messages.push(Message::new(self.bytes.len()..self.bytes.len() + bytes.len(), line, content));
        self.bytes.extend(bytes);
        self.bytes_read += bytes.len() as u64;
    }

    /// Whether the chunk has reached [`Self::FULL_BYTES`].
    pub fn is_full(&self) -> bool {
        self.bytes.len() + size_of_val(self.messages()) >= Self::FULL_BYTES
    }

    /// The messages, in order.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// Returns the bytes of one of this chunk's messages.
    pub fn raw(&self, message: &Message) -> &[u8] {
        &self.bytes[message.range()]
    }

    /// Turns as many messages as fit in one batch into rows, starting at the index `first`. Without a
    /// decoder, the rows are opaque.
    pub fn part(&self, first: usize, decoder: Option<&mut Decoder>) -> Result<DecodedPart> {
        let messages = &self.messages[first..];
        let mut part = match decoder {
            Some(decoder) => decoder.decode(&self.bytes, messages.iter().map(Message::value)),
            None => self.opaque(messages),
        };
        if let Some(columns) = &self.columns {
            part.batch = with_source_columns(&part, &columns.slice(first, part.taken))
                .map_err(|error| error.at(&self.origin))?;
        }
        Ok(part)
    }

    /// Adds a column with each row's JSON text to the decoded `part`, which starts at the message `first`.
    pub fn add_json_text(&self, first: usize, part: &mut DecodedPart) -> Result<()> {
        let (Some(usage), messages @ [start, ..]) = (&part.usage, &self.messages[first..][..part.taken])
        else {
            return Ok(());
        };
        let end = messages.iter().map(|message| message.range().end).max().unwrap_or(start.range().end);
        let mut rejected = part.rejected.iter().map(|(index, _)| *index).peekable();
        let mut rewritten = part.rewritten.iter().copied().peekable();
        let rows = messages.iter().enumerate().filter(|(index, _)| rejected.next_if_eq(index).is_none());
        let originals = rows.map(|(index, message)| OriginalMessage {
            text: if message.content == Content::Absent { b"{}" } else { self.raw(message) },
            was_rewritten: rewritten.next_if_eq(&index).is_some(),
        });
        let bytes = &self.bytes[start.range().start..end];
        let added = self.columns.as_ref().map_or(0, RecordBatch::num_columns);
        let text = json_text(bytes, originals, &part.batch, &usage.types.pinned_columns(), added)?;

        let field = Arc::new(Field::new(JSON_TEXT_COLUMN, DataType::Binary, true));
        let fields = Vec::from_iter(part.batch.schema_ref().fields().iter().cloned().chain([field]));
        let columns = [part.batch.columns(), &[Arc::new(text)]].concat();
        part.batch = RecordBatch::try_new(Schema::new(fields).into(), columns)
            .map_err(|error| Error::new(ErrorKind::Source, error.to_string()))?;
        Ok(())
    }

    /// Adds a column with each row's position to `part`, which starts at the message `first`. It does nothing
    /// if the messages have no positions.
    pub fn add_positions(&self, first: usize, part: &mut DecodedPart) -> Result<()> {
        if !self.positions.is_empty() {
            let mut rejected = part.rejected.iter().map(|(index, _)| *index).peekable();
            let each = self.positions[first..][..part.taken].iter().enumerate();
            let rows =
                each.filter(|(index, _)| rejected.next_if_eq(index).is_none()).take(part.batch.num_rows());
            part.batch = with_positions(&part.batch, rows.map(|(_, position)| position))?;
        }
        Ok(())
    }

    /// Makes a part with one binary column from `messages`. The part ends at the first rejected message.
    fn opaque(&self, messages: &[Message]) -> DecodedPart {
        let good = messages.iter().take_while(|message| message.value().is_ok()).count();
        let bytes = messages[..good].iter().map(|message| message.range().len()).sum();
        let mut values = BinaryBuilder::with_capacity(good, bytes);
        for message in &messages[..good] {
            values.append_option((message.content == Content::Whole).then(|| self.raw(message)));
        }
        let column = (OPAQUE_COLUMN, Arc::new(values.finish()) as ArrayRef, true);
        let batch = RecordBatch::try_from_iter_with_nullable([column]).expect("one column makes a batch");
        let error = messages.get(good).and_then(|message| message.content.error());
        let rejected = Vec::from_iter(error.map(|error| (good, error)));
        DecodedPart {
            taken: good + rejected.len(),
            batch,
            rejected,
            rewritten: Vec::new(),
            rescued: Vec::new(),
            repaired: Vec::new(),
            split: None,
            usage: None,
        }
    }
}

/// Returns the batch of `part` with the source's `columns` added, leaving out the rows of rejected messages.
fn with_source_columns(part: &DecodedPart, columns: &RecordBatch) -> Result<RecordBatch> {
    let failed = |cause: String| Error::new(ErrorKind::Source, cause);
    let (own, added) = (part.batch.schema_ref().fields(), columns.schema_ref().fields());
    if let Some(field) = added.iter().find(|field| own.find(field.name()).is_some()) {
        return Err(failed(format!(
            "a message has a key `{}`, and the source adds a column of that name; take that column out of the \
             source's `columns`",
            field.name()
        )));
    }
    let mut kept = vec![true; part.taken];
    part.rejected.iter().for_each(|(index, _)| kept[*index] = false);
    let schema = Schema::new(own.iter().chain(added).cloned().collect::<Vec<_>>());
    arrow_select::filter::filter_record_batch(columns, &BooleanArray::from(kept))
        .and_then(|kept| RecordBatch::try_new(schema.into(), [part.batch.columns(), kept.columns()].concat()))
        .map_err(|error| failed(error.to_string()))
}

impl fmt::Debug for Chunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} messages of {}", self.messages.len(), self.origin)
    }
}
