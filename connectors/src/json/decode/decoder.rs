//! Messages to batches: which are rejected, and where a batch ends.

use std::ops::Range;

use arrow_array::RecordBatch;
use millpond_core::{Error, ErrorKind, Limits, Result};

use super::parse::{Parser, Stop};
use super::tree::Tree;
use super::{PinnedSchema, Types, syntax};

/// A part ends once it has this many values and nulls, so that sparse rows take bounded memory.
/// With their validity, that many numbers just fit a pooled block of 16 MiB.
const PART_CELLS: usize = 2_000_000;
/// With one more line, a part's text still fits Arrow's 31-bit offsets, even where `NaN` became `null`.
const PART_BYTES: usize = 256 << 20;
const PART_REJECTIONS: usize = 4096;
const LONGEST_LINE: usize = 1 << 30;

/// The settings of a [`Decoder`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DecodeOptions {
    /// The columns whose types are declared.
    pub schema: PinnedSchema,
    /// Whether a conflict with earlier messages starts learning anew, instead of rejecting the message.
    pub split: bool,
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
            split: false,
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
    /// Set if the next message is in conflict with these, and their types have been forgotten.
    pub split: Option<Split>,
}

/// The conflict that ended a part.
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
    Reject(Error),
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
    pinned: Types,
    parser: Parser,
}

impl Decoder {
    /// A decoder that knows only the pinned types.
    pub fn new(options: &DecodeOptions) -> Self {
        let options =
            DecodeOptions { max_line_bytes: options.max_line_bytes.min(LONGEST_LINE), ..options.clone() };
        let pinned = Tree::pinned(&options.schema);
        Self { parser: Parser::new(&pinned, &options), options, pinned }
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
                Err(Verdict::NextPart) => break,
                Err(Verdict::Split(conflict)) => {
                    split = Some(conflict);
                    break;
                }
            }
            taken += 1;
            if self.parser.tree.cells >= PART_CELLS || read >= PART_BYTES || rejected.len() >= most_rejected {
                break;
            }
        }
        let batch = self.parser.tree.finish();
        if split.is_some() {
            self.parser.tree = Tree::new(&self.pinned);
        }
        Part { taken, batch, rejected, split }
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
        syntax::check(message, self.options.max_depth).map_err(Verdict::Reject)?;
        // The value at fault may be one that a later key overrides.
        let rewritten = syntax::without_doubled_keys(message);
        let message = rewritten.as_deref().unwrap_or(message);
        if rewritten.is_some() {
            match self.parser.row(message, 0..message.len()) {
                Ok(()) => return Ok(()),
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
            )),
            (Stop::Refused, Some((error, column))) => {
                let fits_alone =
                    || Parser::new(&self.pinned, &self.options).row(message, 0..message.len()).is_ok();
                if self.options.split && error.kind() == ErrorKind::Conflict && fits_alone() {
                    Verdict::Split(Split { column, error })
                } else {
                    Verdict::Reject(error)
                }
            }
            _ => Verdict::Reject(Error::new(ErrorKind::Invalid, "invalid JSON")),
        })
    }
}

/// What a message longer than `limit` is rejected with.
#[cold]
pub(crate) fn too_long(limit: usize) -> Error {
    Error::new(ErrorKind::Limit, format!("the message is longer than max_line_bytes ({limit})"))
}
