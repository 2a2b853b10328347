//! The result of one call of the decoder.

use arrow_array::RecordBatch;
use millpond_core::Error;

use super::usage::ColumnUsage;

/// The batch that was made from the first few of the given messages, and the fate of each of those messages.
#[derive(Debug)]
#[non_exhaustive]
pub struct DecodedPart {
    /// How many messages this part covers. The count is 0 only if there were no messages, or if `split` is set.
    pub taken: usize,
    /// One row for each message that was not rejected, with every column known so far.
    pub batch: RecordBatch,
    /// The rejected messages in order, each with its index among the `taken` messages.
    pub rejected: Vec<(usize, Error)>,
    /// The indices of the messages that became rows only after duplicate keys were dropped or lone surrogates
    /// were replaced.
    pub rewritten: Vec<usize>,
    /// The rows of `batch` that have a value in `_rescued`.
    pub rescued: Vec<usize>,
    /// The rows of `batch` in which a lone surrogate became U+FFFD.
    pub repaired: Vec<usize>,
    /// Set if the next message does not fit this part's columns, so that the decoder has forgotten them.
    pub split: Option<Split>,
    /// `None` if the messages were kept as bytes and not decoded.
    pub(crate) usage: Option<ColumnUsage>,
}

impl DecodedPart {
    /// Cuts the part off after its first `taken` messages.
    pub(super) fn truncate(&mut self, taken: usize) {
        self.rejected.retain(|(index, _)| *index < taken);
        self.rewritten.retain(|index| *index < taken);
        self.taken = taken;
        self.batch = self.batch.slice(0, taken - self.rejected.len());
        self.split = None;
    }

    /// Returns the index of the message that became the given row of the batch.
    pub(super) fn message_of_row(&self, row: usize) -> usize {
        let mut message = row;
        for (rejected, _) in &self.rejected {
            if *rejected <= message {
                message += 1;
            }
        }
        message
    }
}

/// Why a part ended before a message: a conflict of types or, if the error's kind is `Limit`, too many columns.
#[derive(Debug)]
#[non_exhaustive]
pub struct Split {
    /// The path of the column.
    pub column: String,
    /// The error with which the message would otherwise have been rejected.
    pub error: Error,
}
