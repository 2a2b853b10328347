//! The interface between the file sink and a file format.

use std::fmt::Display;
use std::time::Duration;

use millpond_core::{Flush, Result};

use super::commit::{Committer, FlushReceipt};

/// Gathers rows by partition, encodes them, and stores them as files.
///
/// After a transient error from `advance` or `roll`, the same call is made again and continues where it
/// stopped. No flush is gathered in between.
pub(super) trait FileFormat: Send + 'static {
    /// A summary of a finished file. The log shows it after the file's path.
    type Statistics: Display + Send;

    /// Whether `flush` cannot share files with the rows before it. If so, a roll follows, and then
    /// [`Self::start_split`].
    fn splits_at(&mut self, _flush: &Flush) -> Result<bool> {
        Ok(false)
    }

    /// Forgets or changes the columns that `flush` conflicts with.
    fn start_split(&mut self, _flush: &Flush, _commit: &mut Committer<Self::Statistics>) -> Result<()> {
        Ok(())
    }

    /// Takes a flush into memory, whole or not at all, and returns whether it kept any row. It writes
    /// nothing, so none of its errors is transient.
    fn gather(&mut self, flush: &Flush, receipt: &mut FlushReceipt) -> Result<bool>;

    /// Stores the files that are full, and brings memory back under the budget. Returns false if only a roll
    /// can free enough memory.
    fn advance(&mut self, commit: &mut Committer<Self::Statistics>) -> Result<bool>;

    /// Stores every waiting row, and ends every file.
    fn roll(&mut self, commit: &mut Committer<Self::Statistics>) -> Result<()>;

    /// The number of the earliest flush that has rows waiting.
    fn oldest_flush(&self) -> Option<u64>;

    /// Forgets the partitions. It is called when every row has been confirmed.
    fn reset(&mut self);

    /// Ends any background work, and reports the errors that show only at the end. It is called last.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }

    /// How long a row may wait for a roll, given how long the last one took.
    fn max_age(&self, last_roll: Duration) -> Duration;
}
