//! The interface between a lake and the folder or Delta table that its files belong to.

use std::sync::Arc;

use arrow_array::RecordBatch;
use millpond_core::{Flush, Result};

use super::assemble::FileFooter;
use super::layout::{FileLayout, FileLayouts};
use crate::sink::commit::{Committer, FlushReceipt, WrittenFile};
use crate::sink::partition_id::PartitionId;

/// Rows that the catalog has accepted for its files.
pub(in crate::sink) struct Admitted {
    /// Rows with different keys never share a partition. Rows with the same key keep their order in each
    /// partition.
    pub key: Option<Arc<str>>,
    pub batch: RecordBatch,
    /// The partition of each row, which is `NO_PARTITION` for a row that is left out.
    pub partition_ids: Vec<PartitionId>,
}

/// Decides where rows go, which columns their files have, and how readers come to see those files.
///
/// A plain folder shows a file as soon as it has its name. A Delta table shows it once the log lists it.
/// After a transient error, the same call is made again.
pub(in crate::sink) trait Catalog: Send + 'static {
    /// See `FileFormat::splits_at`.
    fn splits_at(&mut self, flush: &Flush) -> Result<bool>;

    /// Changes the columns so that `flush` can be admitted, and forgets the partitions.
    fn start_split(&mut self, flush: &Flush, commit: &mut Committer<FileFooter>) -> Result<()>;

    /// Gives each row of a flush its partition, or marks the row on the receipt as left out.
    fn admit(&mut self, flush: &Flush, receipt: &mut FlushReceipt) -> Result<Vec<Admitted>>;

    /// The number of partitions. Their ids count up from zero.
    fn partition_count(&self) -> usize;

    /// How many leaf columns the files have, if all have the same.
    fn leaves(&self) -> Option<usize>;

    /// The current layouts of a partition, or `None` if its rows have never had a column.
    fn layouts(&mut self, partition_id: PartitionId) -> Result<Option<FileLayouts>>;

    /// Counts the rows of a partition that has no columns as dropped.
    fn drop_blank_rows(&mut self, _place: PartitionId, _commit: &mut Committer<FileFooter>) {}

    /// Fixes and returns the layout of the partition's files that end before the next flush.
    fn fix_layout(
        &mut self,
        partition_id: PartitionId,
        commit: &mut Committer<FileFooter>,
    ) -> Result<Arc<FileLayout>>;

    /// The path of a new file.
    fn new_path(&self, partition_id: PartitionId) -> String;

    /// Notes a file that the store has taken whole, and has not yet made final.
    fn add_file(&mut self, file: &WrittenFile<FileFooter>, layout: &Arc<FileLayout>);

    /// Called when every row of a roll is in a final file.
    fn end_roll(&mut self, commit: &mut Committer<FileFooter>) -> Result<()>;

    /// The earliest flush that cannot be confirmed before the next roll, even if its files are final.
    fn oldest_flush(&self) -> Option<u64> {
        None
    }

    /// Whether the catalog holds so much in memory that a roll must come now.
    fn is_full(&self) -> bool {
        false
    }

    /// Whether each partition has one file, which is rewritten whole at each roll that brings it rows.
    fn rewrites_files(&self) -> bool {
        false
    }

    /// Forgets the partitions. It is called when every row has been confirmed.
    fn reset(&mut self);

    /// Ends any background work, and reports the errors that show only at the end. It is called last.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}
