//! What the sink asks of a file format.

use std::fmt::Display;
use std::time::Duration;

use millpond_core::{Flush, Result};

use super::commit::{Commit, Receipt};

/// Gathers rows by partition, encodes them, and stores them as files.
///
/// After a transient error from `advance` or `roll`, the same call goes on from where it was. No
/// flush is gathered in between.
pub(super) trait Format: Send + 'static {
    /// What a finished file says of its values. It is shown after the file's path.
    type Statistics: Display + Send;

    /// Whether `flush` cannot share files with the rows before it. If so, a roll follows, and then
    /// [`Self::start_anew`].
    fn splits_at(&mut self, _flush: &Flush) -> Result<bool> {
        Ok(false)
    }

    /// Forgets or changes the columns that `flush` conflicts with.
    fn start_anew(&mut self, _flush: &Flush, _commit: &mut Commit<Self::Statistics>) -> Result<()> {
        Ok(())
    }

    /// Takes a flush into memory, whole or not at all, and says whether it kept any row. It
    /// writes nothing, so none of its errors is transient.
    fn gather(&mut self, flush: &Flush, receipt: &mut Receipt) -> Result<bool>;

    /// Stores the files that are full, and brings memory back under the budget. False if only a
    /// roll can do that.
    fn advance(&mut self, commit: &mut Commit<Self::Statistics>) -> Result<bool>;

    /// Stores every row that waits.
    fn roll(&mut self, commit: &mut Commit<Self::Statistics>) -> Result<()>;

    /// The number of the earliest flush that has rows waiting.
    fn oldest_flush(&self) -> Option<u64>;

    /// Called when every row is confirmed, so that the partitions can be forgotten.
    fn rest(&mut self);

    /// Called last. It ends any work in the background, and reports what only the end can show.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }

    /// How long a row may wait for a roll, given how long the last one took.
    fn max_age(&self, last_roll: Duration) -> Duration;
}
