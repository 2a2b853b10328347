//! Messages to batches: which are rejected, and where a batch ends.

use std::ops::Range;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use millpond_core::{Error, ErrorKind, Limits, Result};

use super::evidence::{Evidence, Ground, Objection};
use super::guide::{Expected, Guide};
use super::learn::{Refusal, type_name};
use super::parse::{Parser, Stop};
use super::path::Path;
use super::rescue::Rescued;
use super::tree::Tree;
use super::types::{Kind, Origin};
use super::{PinnedSchema, Types, syntax, text};

/// A part ends once it has this many values and nulls, so that sparse rows take bounded memory.
/// With their validity, that many numbers just fit a pooled block of 16 MiB.
const PART_CELLS: usize = 2_000_000;
/// With one more line, a part's text still fits Arrow's 31-bit offsets, even where `NaN` became `null`.
const PART_BYTES: usize = 256 << 20;
const PART_REJECTIONS: usize = 4096;
const LONGEST_LINE: usize = 1 << 30;
/// When columns leave to make room, the type of one with a longer path is forgotten. That bounds the memory.
const LONGEST_KEPT_PATH: usize = 4096;

/// The settings of a [`Decoder`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DecodeOptions {
    /// The columns whose types are declared.
    pub schema: PinnedSchema,
    /// The columns of rows that were written before, as by an earlier run. When a message brings one of
    /// them, it starts with that type, as if it had been learned. A pin counts for more.
    pub known: Option<SchemaRef>,
    /// Keys that a message may not have at its top, since its source adds columns of those names.
    pub reserved: Vec<String>,
    /// Whether a conflict with earlier messages starts learning anew, instead of rejecting the message.
    pub split: bool,
    /// Whether a value that is in conflict goes to a last column `_rescued`, and its row is kept.
    pub rescue: bool,
    /// Whether a part ends at its first rejected message, so that no later one shapes it.
    pub end_at_rejection: bool,
    /// The longest message, up to 1 GiB.
    pub max_line_bytes: usize,
    /// How deep objects and arrays may nest. The row is the first level.
    pub max_depth: usize,
    /// The most columns, nested ones included.
    pub max_columns: usize,
}

impl Default for DecodeOptions {
    fn default() -> Self {
        Self {
            schema: PinnedSchema::default(),
            known: None,
            reserved: Vec::new(),
            split: false,
            rescue: false,
            end_at_rejection: false,
            max_line_bytes: 64 << 20,
            max_depth: 64,
            max_columns: Limits::default().max_columns,
        }
    }
}

/// What became of the first of some messages.
#[derive(Debug)]
#[non_exhaustive]
pub struct Part {
    /// How many messages this covers. It is 0 only with no messages, or with a `split`.
    pub taken: usize,
    /// A row for each that was not rejected, with every column known so far.
    pub batch: RecordBatch,
    /// The others, in order, each by its index among the `taken`.
    pub rejected: Vec<(usize, Error)>,
    /// The indices among the `taken` of those that became rows only once their doubled keys were dropped,
    /// or their halves of surrogate pairs were replaced.
    pub rewritten: Vec<usize>,
    /// The rows of `batch` that have a value in `_rescued`.
    pub rescued: Vec<usize>,
    /// The rows of `batch` in which half a surrogate pair became U+FFFD.
    pub repaired: Vec<usize>,
    /// Set if the next message does not go with these, and their columns have been forgotten.
    pub split: Option<Split>,
    /// None if the messages were not decoded.
    pub(crate) evidence: Option<Evidence>,
}

impl Part {
    /// Keeps only what became of its first `taken` messages.
    pub(super) fn truncate(&mut self, taken: usize) {
        self.rejected.retain(|(index, _)| *index < taken);
        self.rewritten.retain(|index| *index < taken);
        (self.taken, self.batch, self.split) =
            (taken, self.batch.slice(0, taken - self.rejected.len()), None);
    }
}

/// The conflict that ended a part, or with an error of the kind `Limit`, the lack of room for a column.
#[derive(Debug)]
#[non_exhaustive]
pub struct Split {
    /// The path of the column.
    pub column: String,
    /// What the message would have been rejected with.
    pub error: Error,
}

/// What to do about a message that did not become a row.
enum Verdict {
    /// It is a row after all, without its doubled keys.
    Rewritten,
    /// It is a row after all, with U+FFFD for each half of a surrogate pair.
    Repaired,
    Reject(Error),
    /// It is rejected for what other messages have taught.
    Object(Error, Ground),
    Split(Split),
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
    /// What it knows after a conflict has split the batch.
    pinned: Types,
    parser: Parser,
}

impl Decoder {
    /// A decoder that knows only the types that its options give.
    pub fn new(options: &DecodeOptions) -> Self {
        let options =
            DecodeOptions { max_line_bytes: options.max_line_bytes.min(LONGEST_LINE), ..options.clone() };
        let pinned = Tree::pinned(Guide::new(&options.schema, None));
        let first = Tree::pinned(Guide::new(&options.schema, options.known.as_deref()));
        Self { parser: Parser::new(&first, &options), options, pinned }
    }

    /// What it knows now.
    pub fn types(&self) -> &Types {
        self.parser.tree.types()
    }

    /// Replaces what it knows with what a decoder of the same options knew.
    pub fn adopt(&mut self, types: &Types) {
        if !self.types().is(types) {
            self.parser.tree = Tree::new(types);
        }
    }

    /// Decodes as many of `messages` as make one batch; call it again for the rest. Each is a range of
    /// `bytes`, `None` for a row of nulls, or an error for one that its source has already refused.
    pub fn decode(
        &mut self,
        bytes: &[u8],
        messages: impl Iterator<Item = Result<Option<Range<usize>>>>,
    ) -> Part {
        let most_rejected = if self.options.end_at_rejection { 1 } else { PART_REJECTIONS };
        let (mut taken, mut rejected, mut split, mut read) = (0, Vec::new(), None, 0);
        let (mut rewritten, mut repaired, mut objections) = (Vec::new(), Vec::new(), Vec::new());
        for message in messages {
            let outcome = match message {
                Ok(Some(range)) => {
                    read += range.len();
                    self.row(bytes, range)
                }
                Ok(None) => self.row(b"{}", 0..2),
                Err(error) => Err(Verdict::Reject(error)),
            };
            match outcome {
                Ok(()) => {}
                Err(Verdict::Reject(error)) => rejected.push((taken, error)),
                Err(Verdict::Object(error, ground)) => {
                    rejected.push((taken, error));
                    objections.push(Objection { message: taken, rows: self.parser.tree.rows(), ground });
                }
                Err(Verdict::Rewritten) => rewritten.push(taken),
                Err(Verdict::Repaired) => {
                    rewritten.push(taken);
                    repaired.push(taken - rejected.len());
                }
                Err(Verdict::NextPart) => break,
                Err(Verdict::Split(conflict)) => {
                    split = Some(conflict);
                    break;
                }
            }
            taken += 1;
            let bytes = read + self.parser.rescued.as_ref().map_or(0, Rescued::bytes);
            if self.parser.tree.cells >= PART_CELLS || bytes >= PART_BYTES || rejected.len() >= most_rejected
            {
                break;
            }
        }
        let tree = &mut self.parser.tree;
        let (values, widest, batch) = (tree.first_values(), std::mem::take(&mut tree.widest), tree.finish());
        let evidence = Some(Evidence { types: tree.types().clone(), values, objections, widest });
        match &split {
            Some(split) if split.error.kind() == ErrorKind::Limit => {
                *tree = Tree::new(&without_columns(tree.types()))
            }
            Some(_) => *tree = Tree::new(&self.pinned),
            None => {}
        }
        let (batch, rescued) = match &mut self.parser.rescued {
            Some(rescued) => rescued.finish(&batch),
            None => (batch, Vec::new()),
        };
        Part { taken, batch, rejected, rewritten, rescued, repaired, split, evidence }
    }

    #[inline(always)]
    fn row(&mut self, bytes: &[u8], range: Range<usize>) -> Result<(), Verdict> {
        if range.len() > self.options.max_line_bytes {
            return Err(Verdict::Reject(too_long(self.options.max_line_bytes)));
        }
        self.parser.row(bytes, range.clone()).or_else(|stop| self.judge(&bytes[range], stop))
    }

    /// Finds out why the hot loop gave up a message.
    #[cold]
    fn judge(&mut self, message: &[u8], mut stop: Stop) -> Result<(), Verdict> {
        if let Some(repaired) = text::without_lone_surrogates(message) {
            return match self.row(&repaired, 0..repaired.len()) {
                Ok(()) | Err(Verdict::Rewritten) => Err(Verdict::Repaired),
                Err(verdict) => Err(verdict),
            };
        }
        syntax::check(message, self.options.max_depth).map_err(Verdict::Reject)?;
        // The value at fault may be one that a later key overrides.
        let rewritten = syntax::without_doubled_keys(message);
        let message = rewritten.as_deref().unwrap_or(message);
        if rewritten.is_some() {
            match self.parser.row(message, 0..message.len()) {
                Ok(()) => return Err(Verdict::Rewritten),
                Err(again) => stop = again,
            }
        }
        Err(match (stop, self.parser.refusal.take()) {
            (Stop::Cells, _) if self.parser.tree.rows() > 0 => Verdict::NextPart,
            (Stop::Cells, _) => Verdict::Reject(Error::new(
                ErrorKind::Limit,
                format!(
                    "the items of its arrays times their columns are more than the {} cells that a line may \
                     fill; pin the array to `json`, or raise max_line_bytes",
                    self.parser.max_cells
                ),
            ).with_key("limits.max_line_bytes")),
            (Stop::RescuedBytes, _) => Verdict::Reject(Error::new(
                ErrorKind::Limit,
                format!(
                    "its rescued values take more than {} bytes with their paths; pin their array to `json`, \
                     or raise max_line_bytes",
                    self.parser.max_rescued_bytes
                ),
            ).with_key("limits.max_line_bytes")),
            (Stop::Refused, Some(refusal)) => self.judge_refusal(message, refusal),
            _ => Verdict::Reject(Error::new(ErrorKind::Invalid, "invalid JSON")),
        })
    }

    /// Decides on a message that is valid JSON, and does not fit the columns.
    fn judge_refusal(&self, message: &[u8], refusal: Refusal) -> Verdict {
        let (Refusal { error, id, path, shape, found }, tree) = (refusal, &self.parser.tree);
        let lacks_room = error.kind() == ErrorKind::Limit;
        let may_split = match error.kind() {
            ErrorKind::Limit => tree.crowd.is_some_and(|crowd| crowd > self.options.max_columns / 2),
            ErrorKind::Conflict => self.options.split,
            _ => false,
        };
        if may_split && Parser::new(&self.pinned, &self.options).row(message, 0..message.len()).is_ok() {
            return Verdict::Split(Split { column: path, error });
        }
        // The message has been taken back, so a type that is still there came from others.
        let id = tree.columns.get(id).filter(|column| column.shape.kind != Kind::Null).map(|_| id);
        let is_earlier = shape.origin == Origin::Earlier;
        match found {
            Some(found) if is_earlier || shape.origin == Origin::Learned && id.is_some() => {
                Verdict::Object(error, Ground::Type { id, path, known: type_name(&shape), found, is_earlier })
            }
            _ if lacks_room => Verdict::Object(error, Ground::Columns(tree.columns.len() - 1)),
            _ => Verdict::Reject(error),
        }
    }
}

/// Makes room after crowds of columns: all leave, and each has its type again if a message brings it back.
fn without_columns(types: &Types) -> Types {
    let mut guide = Guide::clone(&types.guide);
    for (id, shape) in types.shapes.iter().enumerate().skip(1).filter(|(_, shape)| shape.kind != Kind::Null) {
        if let Some(path) = Path::within(id, LONGEST_KEPT_PATH, |id| &types.shapes[id]) {
            guide.expect(path, Expected { kind: shape.kind, seen: shape.seen, pin: shape.pin });
        }
    }
    Types { crowd: None, ..Tree::pinned(guide) }
}

/// What a message longer than `limit` is rejected with.
#[cold]
pub(crate) fn too_long(limit: usize) -> Error {
    Error::new(ErrorKind::Limit, format!("the message is longer than max_line_bytes ({limit})"))
        .with_key("limits.max_line_bytes")
}
