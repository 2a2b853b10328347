//! Rows wait here, by partition, until they are encoded.
//!
//! A flush may have one row for each of hundreds of partitions, and keeping each row apart would cost far
//! more than the row itself. Flushes are therefore merged as they come, and a few megabytes of them are then
//! sorted by partition at once. After that, a partition's rows wait as `pieces`.

use std::collections::{HashMap, VecDeque};
use std::iter::once;
use std::sync::Arc;

use arrow_array::RecordBatch;
use millpond_core::{Error, Merger, Result, batch_bytes};

use super::limits::{BATCH_BYTES, MAX_BYTES_IN_POOL};
use super::pieces::{COLUMN_BYTES, PackedPieces, RowPiece, SortedBatch, TakenPieces};
use super::regroup::RowMoves;
use super::workers::{PendingJob, Workers};
use crate::sink::partition_id::PartitionId;
use crate::sink::spool::Spool;

/// How many jobs the pool has at once while the sink writes the spill file.
const SPILL_JOBS: usize = 16;

/// Flushes that have been merged, and not yet sorted by partition.
struct UnsortedRows {
    rows: Merger,
    partition_ids: Vec<PartitionId>,
    first_flush: u64,
}

/// The rows of one partition that wait to be encoded.
#[derive(Default)]
pub(super) struct PartitionRows {
    pieces: VecDeque<RowPiece>,
    /// The rows and the bytes of `pieces` together.
    pub rows: usize,
    pub bytes: usize,
    /// The number of the partition's rows that are not yet sorted.
    pub unsorted_rows: usize,
    /// During a sort, the position that the partition's next row gets.
    next_position: usize,
}

#[derive(Default)]
pub(super) struct WaitingRows {
    /// The unsorted rows of each table that has files of its own.
    unsorted_by_table: HashMap<Option<Arc<str>>, UnsortedRows>,
    unsorted_bytes: usize,
    last_sorted_rows: usize,
    /// A sort that fails has lost rows of earlier flushes. Every later sort then fails too, so that no roll
    /// can confirm those flushes.
    failed_sort: Option<Error>,
    /// Indexed by the partition's id.
    waiting: Vec<PartitionRows>,
    /// The partitions that have received a piece. The caller empties this list.
    pub with_new_rows: Vec<PartitionId>,
}

impl WaitingRows {
    pub(super) fn grow_to(&mut self, partitions: usize) {
        self.waiting.resize_with(partitions, PartitionRows::default);
    }

    pub(super) fn waiting(&self, partition_id: PartitionId) -> &PartitionRows {
        &self.waiting[partition_id as usize]
    }

    /// The approximate memory of the unsorted rows.
    pub(super) fn unsorted_bytes(&self) -> usize {
        self.unsorted_bytes
    }

    pub(super) fn oldest_flush(&self) -> Option<u64> {
        let pieces =
            self.waiting.iter().filter_map(|waiting| waiting.pieces.front()).map(|piece| piece.first_flush);
        pieces.chain(self.unsorted_by_table.values().map(|unsorted| unsorted.first_flush)).min()
    }

    /// Adds the rows of `batch`. `partition_ids` has the partition of each row.
    pub(super) fn add(
        &mut self,
        table: Option<&Arc<str>>,
        batch: &RecordBatch,
        partition_ids: &[PartitionId],
        flush: u64,
        spool: &Spool,
        workers: &mut Workers,
    ) -> Result<()> {
        let table = table.cloned();
        let mut unsorted = self.unsorted_by_table.remove(&table);
        let null_bytes = unsorted.as_ref().map_or(0, |unsorted| unsorted.rows.null_bytes());
        // Rows that cannot be merged, as when a number has widened, start a batch of their own.
        if let Some(unmergeable) = unsorted.take_if(|unsorted| unsorted.rows.add(batch).is_err()) {
            self.sort_rows(unmergeable, spool, workers)
                .inspect_err(|error| self.failed_sort = Some(error.clone()))?;
        }
        let mut unsorted = match unsorted {
            Some(unsorted) => unsorted,
            None => {
                let mut rows = Merger::with_max_null_bytes(BATCH_BYTES);
                // With a single table, the next batch is likely to be as long as the last.
                if self.unsorted_by_table.is_empty() {
                    rows.expect_rows(self.last_sorted_rows);
                }
                rows.add(batch)?;
                self.unsorted_bytes += COLUMN_BYTES * batch.num_columns();
                UnsortedRows { rows, partition_ids: Vec::new(), first_flush: flush }
            }
        };
        unsorted.partition_ids.extend(partition_ids);
        self.unsorted_bytes += batch_bytes(batch)
            + size_of_val(partition_ids)
            + unsorted.rows.null_bytes().saturating_sub(null_bytes);
        // `NO_PARTITION` is past the last partition, so a row that goes nowhere is not counted.
        for &partition_id in partition_ids {
            if let Some(waiting) = self.waiting.get_mut(partition_id as usize) {
                waiting.unsorted_rows += 1;
            }
        }
        self.unsorted_by_table.insert(table, unsorted);
        Ok(())
    }

    /// Sorts all unsorted rows, and gives each partition its piece of them.
    pub(super) fn sort(&mut self, spool: &Spool, workers: &mut Workers) -> Result<()> {
        if let Some(error) = &self.failed_sort {
            return Err(error.clone());
        }
        self.unsorted_bytes = 0;
        let mut unsorted_by_table = std::mem::take(&mut self.unsorted_by_table).into_values();
        let sorted = unsorted_by_table.try_for_each(|unsorted| self.sort_rows(unsorted, spool, workers));
        sorted.inspect_err(|error| self.failed_sort = Some(error.clone()))
    }

    fn sort_rows(
        &mut self,
        UnsortedRows { mut rows, partition_ids, first_flush }: UnsortedRows,
        spool: &Spool,
        workers: &mut Workers,
    ) -> Result<()> {
        let mut batch = rows.finish()?;
        self.last_sorted_rows = batch.num_rows();
        // Each partition gets a range of positions, in the order of the partitions' first rows. The range's
        // length is `unsorted_rows`, which is cleared so that the partition gets only one range.
        let (mut ranges, mut kept) = (Vec::new(), 0);
        for &partition_id in &partition_ids {
            if let Some(waiting) =
                self.waiting.get_mut(partition_id as usize).filter(|waiting| waiting.unsorted_rows > 0)
            {
                let count = std::mem::take(&mut waiting.unsorted_rows);
                (waiting.next_position, kept) = (kept, kept + count);
                ranges.push((partition_id, kept - count..kept));
            }
        }
        if ranges.len() > 1 || kept < partition_ids.len() {
            // Rows that go nowhere have the last range, which no partition gets.
            let mut next_unwanted = kept;
            let position = |&partition_id: &PartitionId| {
                let waiting = self.waiting.get_mut(partition_id as usize);
                let next = waiting.map_or(&mut next_unwanted, |waiting| &mut waiting.next_position);
                *next += 1;
                *next as u32 - 1
            };
            let all_ranges =
                ranges.iter().map(|(_, range)| range.clone()).chain(once(kept..partition_ids.len()));
            let moves = RowMoves::new(partition_ids.iter().map(position).collect(), all_ranges.collect());
            batch = moves.apply(&batch, workers)?;
        }
        let sorted = SortedBatch::new(batch, ranges.len(), spool);
        for (partition_id, rows) in ranges {
            let piece = RowPiece::new(&sorted, rows, first_flush);
            self.waiting[partition_id as usize].count(&piece).pieces.push_back(piece);
            self.with_new_rows.push(partition_id);
        }
        Ok(())
    }

    /// Adds rows that all belong to one partition, without copying them. The partition must have no unsorted
    /// rows.
    pub(super) fn add_whole(
        &mut self,
        partition_id: PartitionId,
        batch: RecordBatch,
        flush: u64,
        spool: &Spool,
    ) {
        let piece = RowPiece::whole(batch, flush, spool);
        self.waiting[partition_id as usize].count(&piece).pieces.push_back(piece);
        self.with_new_rows.push(partition_id);
    }

    /// Puts rows in front of a partition's waiting rows.
    pub(super) fn put_back(
        &mut self,
        partition_id: PartitionId,
        batch: RecordBatch,
        first_flush: u64,
        spool: &Spool,
    ) {
        let piece = RowPiece::whole(batch, first_flush, spool);
        self.waiting[partition_id as usize].count(&piece).pieces.push_front(piece);
    }

    /// Takes a partition's first rows: at most `rows` of them and about `bytes`, but at least one if any is
    /// waiting.
    pub(super) fn take(
        &mut self,
        partition_id: PartitionId,
        rows: usize,
        bytes: usize,
        spool: &Spool,
    ) -> Result<TakenPieces> {
        let (waiting, mut taken) = (&mut self.waiting[partition_id as usize], TakenPieces::default());
        while let Some(piece) = waiting.pieces.front_mut() {
            let fitting = bytes.min(BATCH_BYTES).saturating_sub(taken.bytes) / piece.row_bytes;
            let at_least = usize::from(taken.rows == 0);
            match fitting.max(at_least).min(rows - taken.rows) {
                0 => break,
                count if count < piece.rows.len() => taken.push(piece.split_off_front(count, spool)?),
                _ => waiting.pieces.drain(..1).for_each(|piece| taken.push(piece)),
            }
        }
        (waiting.rows, waiting.bytes) = (waiting.rows - taken.rows, waiting.bytes - taken.bytes);
        Ok(taken)
    }

    /// Moves every piece that is in memory to the spill file. The pool merges neighbours on the way.
    pub(super) fn spill(&mut self, spool: &mut Spool, workers: &mut Workers) -> Result<()> {
        // A partition has only one job at a time, so its pieces keep their indices while that job runs.
        let mut unspilled =
            VecDeque::from_iter((0..self.waiting.len()).map(|partition_id| (partition_id, 0)));
        let (mut jobs, mut bytes_in_pool) = (VecDeque::<SpillJob>::new(), 0);
        loop {
            if bytes_in_pool + BATCH_BYTES <= MAX_BYTES_IN_POOL
                && jobs.len() < SPILL_JOBS
                && let Some((partition_id, from)) = unspilled.pop_front()
            {
                let Some((start, pieces)) = self.waiting[partition_id].next_in_memory(from) else { continue };
                let bytes = pieces.iter().map(RowPiece::bytes).sum();
                bytes_in_pool += bytes;
                jobs.push_back(SpillJob {
                    partition_id,
                    start,
                    bytes,
                    packed: workers.start(move |_| PackedPieces::new(&pieces))?,
                });
            } else if let Some(SpillJob { partition_id, start, bytes, packed }) = jobs.pop_front() {
                let packed = workers.wait(packed)?;
                self.waiting[partition_id].replace(start, packed.pieces, packed.spill(spool)?);
                bytes_in_pool -= bytes;
                unspilled.push_front((partition_id, start + 1));
            } else {
                return Ok(());
            }
        }
    }
}

/// Neighbouring pieces of one partition, from the index `start`, that the pool is packing.
struct SpillJob {
    partition_id: usize,
    start: usize,
    bytes: usize,
    packed: PendingJob<PackedPieces>,
}

impl PartitionRows {
    /// Adds a piece's rows and bytes to the totals.
    fn count(&mut self, piece: &RowPiece) -> &mut Self {
        (self.rows, self.bytes) = (self.rows + piece.rows.len(), self.bytes + piece.bytes());
        self
    }

    /// Returns about a batch of neighbouring pieces that are in memory, at or after the index `from`, and the
    /// index of the first of them.
    fn next_in_memory(&self, from: usize) -> Option<(usize, Vec<RowPiece>)> {
        let start = from + self.pieces.range(from..).position(|piece| !piece.is_spilled())?;
        let (mut pieces, mut bytes) = (Vec::new(), 0);
        for piece in self.pieces.range(start..).take_while(|piece| !piece.is_spilled()) {
            if bytes >= BATCH_BYTES {
                break;
            }
            bytes += piece.bytes();
            pieces.push(piece.clone());
        }
        Some((start, pieces))
    }

    /// Replaces `count` pieces with one piece that has the same rows.
    fn replace(&mut self, start: usize, count: usize, piece: RowPiece) {
        let before: usize = self.pieces.range(start..start + count).map(RowPiece::bytes).sum();
        self.bytes = self.bytes - before + piece.bytes();
        self.pieces.drain(start + 1..start + count);
        self.pieces[start] = piece;
        self.pieces.shrink_to_fit();
    }
}
