//! Turns messages into batches. This file decides which messages are rejected, and where a batch ends.

use std::ops::Range;

use millpond_core::{Error, ErrorKind, Result};

use super::column_info::{JsonKind, TypeOrigin, path_within};
use super::hints::{HintedType, TypeHints};
use super::learn::type_name;
use super::options::DecodeOptions;
use super::parse::{ColumnRefusal, JsonParser, ParseFailure};
use super::part::{DecodedPart, Split};
use super::rescue::RescuedValues;
use super::tree::ColumnTree;
use super::types::Types;
use super::usage::{ColumnUsage, SchemaRejection, SchemaRejectionCause};
use super::{syntax, text};

/// A part ends once it has this many values and nulls, so that sparse rows take bounded memory. That many
/// 8-byte numbers and their validity bits just fit a pooled block of 16 MiB.
const PART_CELLS: usize = 2_000_000;
/// A part ends once it has read this many bytes. Even after one more message of the largest size, and with
/// each `NaN` written as `null`, the part's text then fits Arrow's 31-bit offsets.
const PART_BYTES: usize = 256 << 20;
const PART_REJECTIONS: usize = 4096;
const LONGEST_LINE: usize = 1 << 30;
/// When the decoder drops its columns to make room, it forgets the type of any column with a longer path.
/// That bounds the memory of the remembered types.
const LONGEST_KEPT_PATH: usize = 4096;

/// The fate of a message that did not become a row at the first attempt.
enum MessageFate {
    /// The message became a row after its duplicate keys were dropped.
    Rewritten,
    /// The message became a row after each lone surrogate was replaced with U+FFFD.
    Repaired,
    /// The message is rejected, whatever other messages there are.
    Reject(Error),
    /// The message is rejected because of the columns that other messages have created.
    RejectForSchema(Error, SchemaRejectionCause),
    /// The part ends before the message, and the decoder forgets its columns.
    Split(Split),
    /// The part is full, so the message starts the next part.
    NextPart,
}

/// Turns JSON objects into rows, and remembers each column's type from one call to the next.
///
/// ```
/// use millpond_connectors::json::decode::{DecodeOptions, Decoder};
///
/// let bytes = br#"{"a": 1}{"a": "one"}{"a": 1.5}"#;
/// let messages = [0..8, 8..20, 20..30].map(|range| Ok(Some(range)));
/// let part = Decoder::new(&DecodeOptions::default()).decode(bytes, messages.into_iter());
/// assert_eq!((part.batch.num_rows(), part.rejected[0].0), (2, 1));
/// ```
pub struct Decoder {
    options: DecodeOptions,
    /// The types with which the decoder starts again after a split.
    pinned: Types,
    parser: JsonParser,
}

impl Decoder {
    /// A decoder that knows only the types that its options give.
    pub fn new(options: &DecodeOptions) -> Self {
        let options =
            DecodeOptions { max_line_bytes: options.max_line_bytes.min(LONGEST_LINE), ..options.clone() };
        let pinned = ColumnTree::initial_types(TypeHints::new(&options.schema, None));
        let first = ColumnTree::initial_types(TypeHints::new(&options.schema, options.known.as_deref()));
        Self { parser: JsonParser::new(&first, &options), options, pinned }
    }

    /// Returns the types as they were at the end of the last part.
    pub fn types(&self) -> &Types {
        self.parser.tree.types()
    }

    /// Replaces this decoder's types with those of a decoder that has the same options.
    pub fn adopt(&mut self, types: &Types) {
        if !self.types().is(types) {
            self.parser.tree = ColumnTree::new(types);
        }
    }

    /// Decodes as many of `messages` as fit in one batch. Call it again for the rest. Each message is a range
    /// of `bytes`, `None` for a row of nulls, or the error with which its source has already refused it.
    pub fn decode(
        &mut self,
        bytes: &[u8],
        messages: impl Iterator<Item = Result<Option<Range<usize>>>>,
    ) -> DecodedPart {
        let most_rejected = if self.options.end_at_rejection { 1 } else { PART_REJECTIONS };
        let mut taken = 0;
        let mut bytes_read = 0;
        let mut split = None;
        let mut rejected = Vec::new();
        let mut rewritten = Vec::new();
        let mut repaired = Vec::new();
        let mut schema_rejections = Vec::new();
        for message in messages {
            let outcome = match message {
                Ok(Some(range)) => {
                    bytes_read += range.len();
                    self.row(bytes, range)
                }
                Ok(None) => self.row(b"{}", 0..2),
                Err(error) => Err(MessageFate::Reject(error)),
            };
            match outcome {
                Ok(()) => {}
                Err(MessageFate::Reject(error)) => rejected.push((taken, error)),
                Err(MessageFate::RejectForSchema(error, cause)) => {
                    rejected.push((taken, error));
                    schema_rejections.push(SchemaRejection {
                        message: taken,
                        rows: self.parser.tree.rows(),
                        cause,
                    });
                }
                Err(MessageFate::Rewritten) => rewritten.push(taken),
                Err(MessageFate::Repaired) => {
                    rewritten.push(taken);
                    repaired.push(taken - rejected.len());
                }
                Err(MessageFate::NextPart) => break,
                Err(MessageFate::Split(conflict)) => {
                    split = Some(conflict);
                    break;
                }
            }
            taken += 1;
            let bytes = bytes_read + self.parser.rescued.as_ref().map_or(0, RescuedValues::bytes);
            if self.parser.tree.cells >= PART_CELLS || bytes >= PART_BYTES || rejected.len() >= most_rejected
            {
                break;
            }
        }
        let tree = &mut self.parser.tree;
        let values = tree.first_values();
        let widest = std::mem::take(&mut tree.widest);
        let batch = tree.finish();
        let usage = Some(ColumnUsage { types: tree.types().clone(), values, schema_rejections, widest });
        match &split {
            Some(split) if split.error.kind() == ErrorKind::Limit => {
                *tree = ColumnTree::new(&without_columns(tree.types()))
            }
            Some(_) => *tree = ColumnTree::new(&self.pinned),
            None => {}
        }
        let (batch, rescued) = match &mut self.parser.rescued {
            Some(rescued) => rescued.finish(&batch),
            None => (batch, Vec::new()),
        };
        DecodedPart { taken, batch, rejected, rewritten, rescued, repaired, split, usage }
    }

    #[inline(always)]
    fn row(&mut self, bytes: &[u8], range: Range<usize>) -> Result<(), MessageFate> {
        if range.len() > self.options.max_line_bytes {
            return Err(MessageFate::Reject(too_long(self.options.max_line_bytes)));
        }
        self.parser.row(bytes, range.clone()).or_else(|failure| self.diagnose(&bytes[range], failure))
    }

    /// Finds out why the parser gave up on a message, and parses the message again if it can be repaired.
    #[cold]
    fn diagnose(&mut self, message: &[u8], mut failure: ParseFailure) -> Result<(), MessageFate> {
        if let Some(repaired) = text::without_lone_surrogates(message) {
            return match self.row(&repaired, 0..repaired.len()) {
                Ok(()) | Err(MessageFate::Rewritten) => Err(MessageFate::Repaired),
                Err(fate) => Err(fate),
            };
        }
        syntax::check(message, self.options.max_depth).map_err(MessageFate::Reject)?;
        // The refused value may belong to a duplicate key, which a later member overrides.
        let rewritten = syntax::without_duplicate_keys(message);
        let message = rewritten.as_deref().unwrap_or(message);
        if rewritten.is_some() {
            match self.parser.row(message, 0..message.len()) {
                Ok(()) => return Err(MessageFate::Rewritten),
                Err(again) => failure = again,
            }
        }
        Err(match (failure, self.parser.refusal.take()) {
            (ParseFailure::Cells, _) if self.parser.tree.rows() > 0 => MessageFate::NextPart,
            (ParseFailure::Cells, _) => MessageFate::Reject(line_limit_error(format!(
                "the message's arrays would fill more than {} cells (their items times their columns); pin \
                 the array to `json`, or raise max_line_bytes",
                self.parser.max_cells
            ))),
            (ParseFailure::RescuedBytes, _) => MessageFate::Reject(line_limit_error(format!(
                "the message's rescued values take more than {} bytes with their paths; pin their array to \
                 `json`, or raise max_line_bytes",
                self.parser.max_rescued_bytes
            ))),
            (ParseFailure::Refused, Some(refusal)) => self.diagnose_refusal(message, refusal),
            _ => MessageFate::Reject(Error::new(ErrorKind::Invalid, "invalid JSON")),
        })
    }

    /// Decides the fate of a message that is valid JSON but does not fit the columns.
    fn diagnose_refusal(&self, message: &[u8], refusal: ColumnRefusal) -> MessageFate {
        let ColumnRefusal { error, id, path, info, found } = refusal;
        let tree = &self.parser.tree;
        let lacks_room = error.kind() == ErrorKind::Limit;
        let may_split = match error.kind() {
            ErrorKind::Limit => {
                tree.wide_message_columns.is_some_and(|columns| columns > self.options.max_columns / 2)
            }
            ErrorKind::Conflict => self.options.split,
            _ => false,
        };
        // A split helps only if the message fits a decoder that has learned nothing.
        if may_split && JsonParser::new(&self.pinned, &self.options).row(message, 0..message.len()).is_ok() {
            return MessageFate::Split(Split { column: path, error });
        }
        // The message has been rolled back, so a column that still has a type got it from other messages.
        let id = tree.columns.get(id).filter(|column| column.info.kind != JsonKind::Null).map(|_| id);
        let is_earlier = info.origin == TypeOrigin::Earlier;
        match found {
            Some(found) if is_earlier || info.origin == TypeOrigin::Learned && id.is_some() => {
                MessageFate::RejectForSchema(
                    error,
                    SchemaRejectionCause::Type { id, path, known: type_name(&info), found, is_earlier },
                )
            }
            _ if lacks_room => {
                MessageFate::RejectForSchema(error, SchemaRejectionCause::Columns(tree.columns.len() - 1))
            }
            _ => MessageFate::Reject(error),
        }
    }
}

/// Drops all learned columns, to make room after wide messages. Their types become hints, so a column has its
/// old type again if a later message brings it back.
fn without_columns(types: &Types) -> Types {
    let mut hints = TypeHints::clone(&types.hints);
    for (id, info) in types.columns.iter().enumerate().skip(1).filter(|(_, info)| info.kind != JsonKind::Null)
    {
        if let Some(path) = path_within(id, LONGEST_KEPT_PATH, |id| &types.columns[id]) {
            hints.add_earlier(path, HintedType { kind: info.kind, seen: info.seen, pin: info.pin });
        }
    }
    Types { wide_message_columns: None, ..ColumnTree::initial_types(hints) }
}

/// The error for a message that is longer than `limit`.
#[cold]
pub(crate) fn too_long(limit: usize) -> Error {
    line_limit_error(format!("the message is longer than max_line_bytes ({limit})"))
}

/// An error that a larger `max_line_bytes` would prevent.
fn line_limit_error(message: String) -> Error {
    Error::new(ErrorKind::Limit, message).with_key("limits.max_line_bytes")
}
