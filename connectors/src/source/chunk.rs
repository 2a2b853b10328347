//! Messages that arrived together, and how they become rows.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow_array::builder::BinaryBuilder;
use arrow_array::{ArrayRef, BooleanArray, RecordBatch};
use arrow_schema::{DataType, Field, Schema};
use millpond_core::metadata::{JSON_TEXT_COLUMN, OPAQUE_COLUMN};
use millpond_core::pool::Bytes;
use millpond_core::position::{Position, with_positions};
use millpond_core::{Ack, Error, ErrorKind, Result};

use crate::json::decode::{DecodedPart, Decoder, too_long};
use crate::json::{Original, json_text};

/// How much is kept of a message that is too long.
pub(super) const KEPT_OF_TOO_LONG: usize = 1024;
/// The most that the records of one message may take in copies of its key and headers.
pub(super) const MAX_REPEATED_BYTES: usize = 64 << 20;

/// What a message's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// The message.
    Whole,
    /// Nothing: the message has no value, as a tombstone has none. It becomes a row of nulls.
    Absent,
    /// The start of a message that is longer than this limit.
    TooLong(u32),
    /// Nothing: the input ended where its top-level array should have gone on.
    OpenArray,
    /// A document that lacks the path of `records`. It is nothing if the document is too long to keep.
    NoRecords,
    /// A document that is cut off or malformed outside its records. It is nothing if any were found in it.
    BrokenWrapper,
    /// A message that has the Schema Registry's prefix with this schema's id, and no JSON behind it.
    RegistryBinary(u32),
    /// A message whose key and headers would take too much if each of its records had them.
    TooManyRecords,
}

impl Content {
    /// Why such a message is rejected before it is decoded, if it is.
    #[cold]
    pub fn error(self) -> Option<Error> {
        let invalid = |cause: &str| Some(Error::new(ErrorKind::Invalid, cause));
        match self {
            Self::Whole | Self::Absent => None,
            Self::TooLong(limit) => Some(too_long(limit as usize)),
            Self::OpenArray => invalid("the input is cut off: its array has no closing bracket"),
            Self::NoRecords => {
                invalid("the document has no array or object at the path that `records` gives")
            }
            Self::BrokenWrapper => {
                invalid("the document around the records is cut off, or is not valid JSON")
            }
            Self::RegistryBinary(schema) => invalid(&format!(
                "the message is Avro or Protobuf behind the Schema Registry's prefix (schema id {schema}), and \
                 only JSON can be decoded; without json_to_arrow its bytes are kept as they are"
            )),
            Self::TooManyRecords => Some(Error::new(
                ErrorKind::Limit,
                format!(
                    "copies of the message's key and headers for each of its records would pass the limit of \
                     {MAX_REPEATED_BYTES} bytes"
                ),
            )),
        }
    }
}

/// One message of a [`Chunk`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    start: u32,
    end: u32,
    /// The line on which it starts, from 1, or whatever else its source counts by.
    pub line: u64,
    /// What its bytes are.
    pub content: Content,
}

impl Message {
    /// `range` lies in the first 4 GiB of the chunk's bytes.
    pub(super) fn new(range: Range<usize>, line: u64, content: Content) -> Self {
        Self { start: range.start as u32, end: range.end as u32, line, content }
    }

    pub(super) fn too_long(start: usize, line: u64, limit: usize) -> Self {
        Self::new(start..start + limit.min(KEPT_OF_TOO_LONG), line, Content::TooLong(limit as u32))
    }

    #[inline]
    fn range(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    #[inline]
    fn value(&self) -> Result<Option<Range<usize>>> {
        match self.content {
            Content::Whole => Ok(Some(self.range())),
            other => other.error().map_or(Ok(None), Err),
        }
    }
}

/// Messages of one origin that arrived together, in one buffer.
pub struct Chunk {
    /// The file, or whatever else a rejected message is said to come from.
    pub origin: Arc<str>,
    /// Further columns, with a row for each message.
    pub columns: Option<RecordBatch>,
    /// The position of each message, or none at all.
    pub positions: Vec<Position>,
    /// Committed when every message is confirmed, as a row or as a rejected one.
    pub ack: Ack,
    /// If a bad message stops the stream, this gets that message's `line`, and `ack` then covers only
    /// the messages before it. Where the source gives none, `ack` is aborted.
    pub stopped_at: Option<Arc<OnceLock<u64>>>,
    /// How many of the messages, from the first, lie before the place where the stream is to start.
    pub earlier: usize,
    /// How many bytes were read since the chunk before, as they are stored.
    pub bytes_read: u64,
    /// Whether the source now waits for all that it has given to be confirmed.
    pub then_sync: bool,
    pub(super) bytes: Bytes,
    pub(super) messages: Vec<Message>,
}

impl Chunk {
    /// The size at which a source should end a chunk. Each costs some time for every column, and
    /// deeply nested records have thousands.
    pub const FULL_BYTES: usize = 4 << 20;

    /// A chunk with no messages and no ack.
    pub fn new(origin: impl Into<Arc<str>>) -> Self {
        let (then_sync, bytes, messages) = Default::default();
        Self {
            origin: origin.into(),
            columns: None,
            positions: Vec::new(),
            ack: Ack::none(),
            stopped_at: None,
            earlier: 0,
            bytes_read: 0,
            then_sync,
            bytes,
            messages,
        }
    }

    /// Adds a message, for a source that gets them one by one. `None` is one with no value.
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

    /// Whether it has reached [`Self::FULL_BYTES`].
    pub fn is_full(&self) -> bool {
        self.bytes.len() + size_of_val(self.messages()) >= Self::FULL_BYTES
    }

    /// The messages, in order.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// The bytes of one of them.
    pub fn raw(&self, message: &Message) -> &[u8] {
        &self.bytes[message.range()]
    }

    /// The rows of some messages, from number `first` on: decoded, or opaque if there is no decoder.
    pub fn part(&self, first: usize, decoder: Option<&mut Decoder>) -> Result<DecodedPart> {
        let messages = &self.messages[first..];
        let mut part = match decoder {
            Some(decoder) => decoder.decode(&self.bytes, messages.iter().map(Message::value)),
            None => self.opaque(messages),
        };
        if let Some(columns) = &self.columns {
            part.batch =
                beside(&part, &columns.slice(first, part.taken)).map_err(|error| error.at(&self.origin))?;
        }
        Ok(part)
    }

    /// Gives the decoded `part` that starts at message `first` a column with each row's JSON text.
    pub fn add_json_text(&self, first: usize, part: &mut DecodedPart) -> Result<()> {
        let (Some(usage), messages @ [start, ..]) = (&part.usage, &self.messages[first..][..part.taken])
        else {
            return Ok(());
        };
        let end = messages.iter().map(|message| message.end).max().unwrap_or(start.end);
        let mut rejected = part.rejected.iter().map(|(index, _)| *index).peekable();
        let mut rewritten = part.rewritten.iter().copied().peekable();
        let rows = messages.iter().enumerate().filter(|(index, _)| rejected.next_if_eq(index).is_none());
        let originals = rows.map(|(index, message)| Original {
            text: if message.content == Content::Absent { b"{}" } else { self.raw(message) },
            was_rewritten: rewritten.next_if_eq(&index).is_some(),
        });
        let bytes = &self.bytes[start.start as usize..end as usize];
        let added = self.columns.as_ref().map_or(0, RecordBatch::num_columns);
        let text = json_text(bytes, originals, &part.batch, &usage.types.pinned_columns(), added)?;

        let field = Arc::new(Field::new(JSON_TEXT_COLUMN, DataType::Binary, true));
        let fields = Vec::from_iter(part.batch.schema_ref().fields().iter().cloned().chain([field]));
        let columns = [part.batch.columns(), &[Arc::new(text)]].concat();
        part.batch = RecordBatch::try_new(Schema::new(fields).into(), columns)
            .map_err(|error| Error::new(ErrorKind::Source, error.to_string()))?;
        Ok(())
    }

    /// Gives the `part` that starts at message `first` a column with each row's position, if the messages have any.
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

    /// Ends at the first rejected message.
    fn opaque(&self, messages: &[Message]) -> DecodedPart {
        let good = messages.iter().take_while(|message| message.value().is_ok()).count();
        let bytes = messages[..good].iter().map(|message| message.range().len()).sum();
        let mut values = BinaryBuilder::with_capacity(good, bytes);
        for message in &messages[..good] {
            values.append_option((message.content == Content::Whole).then(|| self.raw(message)));
        }
        let column = (OPAQUE_COLUMN, Arc::new(values.finish()) as ArrayRef, true);
        let batch = RecordBatch::try_from_iter_with_nullable([column]).expect("one column makes a batch");
        let rejected =
            Vec::from_iter(messages.get(good).and_then(|message| Some((good, message.value().err()?))));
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

/// The rows of `part`, followed by the source's `columns` for the messages that were not rejected.
fn beside(part: &DecodedPart, columns: &RecordBatch) -> Result<RecordBatch> {
    let failed = |cause: String| Error::new(ErrorKind::Source, cause);
    let (own, added) = (part.batch.schema_ref().fields(), columns.schema_ref().fields());
    if let Some(field) = added.iter().find(|field| own.find(field.name()).is_some()) {
        return Err(failed(format!(
            "a message has a key `{}`, and the source adds a column of that name",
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
