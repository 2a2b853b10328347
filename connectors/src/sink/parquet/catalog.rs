//! What a lake asks of the place that its files belong to.

use std::sync::Arc;

use arrow_array::RecordBatch;
use millpond_core::{Flush, Result};

use super::assemble::Footer;
use super::layout::{Layout, Layouts};
use crate::sink::commit::{Commit, Receipt, Written};
use crate::sink::placement::Place;

/// Rows that may join the files.
pub(in crate::sink) struct Admitted {
    /// Rows with different keys never share a place. Those with one key keep their order in each place.
    pub key: Option<Arc<str>>,
    pub batch: RecordBatch,
    /// The place of each row, which is `NOWHERE` for a row that is left out.
    pub places: Vec<Place>,
}

/// Decides where rows go, which columns their files have, and how readers come to see those files.
///
/// A plain folder shows a file as soon as it has its name. A Delta table shows it once the log lists it.
/// After a transient error, the same call is made again.
pub(in crate::sink) trait Catalog: Send + 'static {
    /// See `Format::splits_at`.
    fn splits_at(&mut self, flush: &Flush) -> Result<bool>;

    /// Changes the columns so that `flush` can be admitted, and starts the places anew.
    fn start_anew(&mut self, flush: &Flush, commit: &mut Commit<Footer>) -> Result<()>;

    /// Gives each row of a flush its place, or marks it on the receipt.
    fn admit(&mut self, flush: &Flush, receipt: &mut Receipt) -> Result<Vec<Admitted>>;

    /// How many places there are. They count up from zero.
    fn places(&self) -> usize;

    /// How many leaf columns the files have, if all have the same.
    fn leaves(&self) -> Option<usize>;

    /// The present columns of a place. There are none until its rows have had a column.
    fn layouts(&mut self, place: Place) -> Result<Option<Layouts>>;

    /// Counts the rows of a place that has no columns as dropped.
    fn drop_blank_rows(&mut self, _place: Place, _commit: &mut Commit<Footer>) {}

    /// The columns of the files of this place that end before the next flush.
    fn settle(&mut self, place: Place, commit: &mut Commit<Footer>) -> Result<Arc<Layout>>;

    /// The path of a new file.
    fn new_path(&self, place: Place) -> String;

    /// Notes a file that the store has taken whole, and has not yet made final.
    fn add_file(&mut self, file: &Written<Footer>, layout: &Arc<Layout>);

    /// Called when every row of a roll is in a final file.
    fn end_roll(&mut self, commit: &mut Commit<Footer>) -> Result<()>;

    /// The earliest flush that cannot be confirmed before the next roll, even if its files are final.
    fn oldest_flush(&self) -> Option<u64> {
        None
    }

    /// Whether it holds so much in memory that a roll must come now.
    fn is_full(&self) -> bool {
        false
    }

    /// Whether each place has one file, which is written again, whole, at each roll that brings it rows.
    fn rewrites_files(&self) -> bool {
        false
    }

    /// Starts the places anew, once every row is confirmed.
    fn rest(&mut self);

    /// Called last. It ends any work in the background, and reports what only the end can show.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}
