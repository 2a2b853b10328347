//! One message of a chunk, and the reasons for which a source can refuse it.

use std::ops::Range;

use millpond_core::{Error, ErrorKind, Result};

use crate::json::decode::too_long;

/// How many bytes are kept of a message that is too long.
const KEPT_OF_TOO_LONG: usize = 1024;
/// The most bytes that the copies of a message's key and headers may take, over all the message's records.
pub(super) const MAX_REPEATED_BYTES: usize = 64 << 20;

/// What the bytes of a [`Message`] hold. Every variant but `Whole` and `Absent` makes a rejected message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// The whole message.
    Whole,
    /// No bytes, because the message has no value, like a Kafka tombstone. It becomes a row of nulls.
    Absent,
    /// The start of a message that is longer than this limit.
    TooLong(u32),
    /// No bytes. The input ended inside an array of messages.
    OpenArray,
    /// A document that lacks the path of `records`. There are no bytes if the document was too long to keep.
    NoRecords,
    /// A document that is cut off or malformed outside its records. There are no bytes if it had any records.
    BrokenWrapper,
    /// A message that has the Schema Registry's prefix with this schema id, followed by something other than JSON.
    RegistryBinary(u32),
    /// A message with so many records that the copies of its key and headers would take too much memory.
    TooManyRecords,
}

impl Content {
    /// Returns the error with which such a message is rejected before it is decoded, if there is one.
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
                     {MAX_REPEATED_BYTES} bytes; put fewer records into each message"
                ),
            )),
        }
    }
}

/// One message of a [`Chunk`](super::Chunk).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    start: u32,
    end: u32,
    /// The line on which the message starts, from 1. For Kafka this is the message's offset.
    pub line: u64,
    /// What the message's bytes hold.
    pub content: Content,
}

impl Message {
    /// `range` must lie in the first 4 GiB of the chunk's bytes.
    pub(super) fn new(range: Range<usize>, line: u64, content: Content) -> Self {
        Self { start: range.start as u32, end: range.end as u32, line, content }
    }

    pub(super) fn too_long(start: usize, line: u64, limit: usize) -> Self {
        Self::new(start..start + limit.min(KEPT_OF_TOO_LONG), line, Content::TooLong(limit as u32))
    }

    #[inline]
    pub(super) fn range(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    #[inline]
    pub(super) fn value(&self) -> Result<Option<Range<usize>>> {
        match self.content {
            Content::Whole => Ok(Some(self.range())),
            other => other.error().map_or(Ok(None), Err),
        }
    }
}
