//! Takes each partition's rows through the stages, from gathering to a stored file.
//!
//! A partition opens a row group when enough of its rows are waiting and memory allows, and otherwise when
//! its file ends. Once a row group is open, its rows are encoded as they come.

use std::collections::VecDeque;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use millpond_core::{Flush, Result};
use parquet::arrow::ProjectionMask;

use super::assemble::{self, EncodeTools, FileFooter};
use super::catalog::{Admitted, Catalog};
use super::gather::WaitingRows;
use super::group::{GroupEncoder, RowGroup};
use super::layout::FileLayout;
use super::limits::{BATCH_BYTES, MAX_CHUNKS};
use super::open_groups::{OpenGroup, OpenGroups};
use super::options::{Encodings, ParquetOptions};
use super::pages::PAGE_ROWS;
use super::pieces::TakenPieces;
use super::workers::{MIN_JOB_BYTES, Workers};
use crate::sink::Rolling;
use crate::sink::commit::{Committer, FlushReceipt, OutputFile, WrittenFile};
use crate::sink::format::FileFormat;
use crate::sink::partition_id::{NO_PARTITION, PartitionId};
use crate::sink::rolling::FileRoom;
use crate::sink::spool::Spool;

/// Once this many bytes or rows are waiting, a partition opens a row group if there is memory for one.
const MIN_GROUP_BYTES: usize = BATCH_BYTES / 2;
const MIN_GROUP_ROWS: usize = PAGE_ROWS / 2;
/// Once this many bytes are waiting, a partition opens a row group even if there is no memory for one.
const MAX_WAITING_BYTES: usize = 256 << 20;
/// At a roll, the pool encodes this many partitions ahead of the one that is being stored.
const ENCODED_AHEAD: usize = 16;
/// Each column takes kilobytes however few rows it has, so those partitions may have only this many columns
/// together.
const COLUMNS_AHEAD: usize = 4096;

/// The start of a file, which has been sent to the store before the file ends.
struct WrittenAhead {
    output: OutputFile,
    /// How many row groups have been sent.
    groups: usize,
}

/// The encoded part of a partition's file.
#[derive(Default)]
struct PartitionFile {
    groups: Vec<RowGroup>,
    /// The rows and the bytes of `groups` together.
    rows: u64,
    bytes: u64,
    /// The earliest flush that has rows in this file, including the rows of its open row group.
    first_flush: Option<u64>,
    ahead: Option<WrittenAhead>,
    /// The layout that the file was last written with, if the file has a given name.
    written_as: Option<Arc<FileLayout>>,
}

impl PartitionFile {
    fn has_only(&self, layout: &Arc<FileLayout>) -> bool {
        self.groups.iter().all(|group| Arc::ptr_eq(&group.layout, layout))
    }
}

/// A file that has ended and is being written to the store. It is kept across transient errors.
struct EndedFile {
    partition_id: PartitionId,
    layout: Arc<FileLayout>,
    output: OutputFile,
}

pub(in crate::sink) struct Lake<C> {
    catalog: C,
    rolling: Rolling,
    row_group_rows: usize,
    encodings: Encodings,
    workers: Workers,
    spool: Spool,
    gather: WaitingRows,
    /// The file of each partition, indexed by the partition's id.
    files: Vec<PartitionFile>,
    open: OpenGroups,
    storing: Option<EndedFile>,
    /// Whether the unsorted rows must be sorted at the next `advance`, however few they are.
    sorts_now: bool,
}

impl<C: Catalog> Lake<C> {
    pub(in crate::sink) fn new(catalog: C, options: &ParquetOptions, spool: Spool) -> Self {
        let rolling = &options.rolling;
        Self {
            rolling: if catalog.rewrites_files() { rolling.unlimited() } else { rolling.clone() },
            catalog,
            row_group_rows: options.row_group_rows,
            encodings: options.encodings,
            workers: Workers::new(options.compression, options.further_threads()),
            spool,
            gather: WaitingRows::default(),
            files: Vec::new(),
            open: OpenGroups::default(),
            storing: None,
            sorts_now: false,
        }
    }

    fn open_group(&self, partition_id: PartitionId) -> Option<&OpenGroup> {
        self.open.by_partition.get(&partition_id)
    }

    /// How many more rows and bytes a partition's file can take, beyond those already encoded.
    fn room(&self, partition_id: PartitionId) -> FileRoom {
        let (file, open) = (&self.files[partition_id as usize], self.open_group(partition_id));
        let (rows, bytes) = open.map_or((0, 0), |open| (open.rows as u64, open.bytes() as u64));
        self.rolling.room(file.rows + rows, file.bytes + bytes)
    }

    /// The number of bytes to sort at once. It is enough to give each column of each partition a few
    /// kilobytes, and no more, so that the rows stay in the processor's cache.
    fn sort_bytes(&self) -> usize {
        let Some(columns) = self.catalog.leaves() else { return BATCH_BYTES };
        (self.files.len().max(32) * columns).saturating_mul(6 << 10).clamp(BATCH_BYTES / 16, BATCH_BYTES)
    }

    /// Estimates the memory that one page of a partition's waiting rows takes.
    fn page_memory(&self, partition_id: PartitionId) -> usize {
        let waiting = self.gather.waiting(partition_id);
        (waiting.bytes / waiting.rows.max(1)).saturating_mul(PAGE_ROWS)
    }

    /// Whether a partition's waiting rows should be encoded now.
    fn should_encode(&self, partition_id: PartitionId) -> bool {
        let (waiting, room) = (self.gather.waiting(partition_id), self.room(partition_id));
        let has_room = || self.open.has_room(self.page_memory(partition_id));
        self.open_group(partition_id).is_some()
            || (waiting.bytes >= MIN_GROUP_BYTES || waiting.rows >= MIN_GROUP_ROWS) && has_room()
            || waiting.rows >= self.row_group_rows.min(room.rows)
            || waiting.bytes as u64 >= self.rolling.max_file_bytes.min(MAX_WAITING_BYTES as u64)
    }

    /// Whether rows that go to `partition_ids` may complete a row group or a file under `max_file_rows`. The
    /// other limits can wait for the next sorted batch.
    fn may_complete(&self, partition_ids: &[PartitionId]) -> bool {
        self.rolling.max_file_rows.is_some()
            && partition_ids
                .chunk_by(|a, b| a == b)
                .map(|same| same[0])
                .filter(|&partition_id| partition_id != NO_PARTITION)
                .any(|partition_id| {
                    let waiting = self.gather.waiting(partition_id);
                    let most_rows = waiting.rows + waiting.unsorted_rows + partition_ids.len();
                    most_rows >= self.row_group_rows.min(self.room(partition_id).rows)
                })
    }

    /// Returns the partition that all these rows go to, if there is only one and it will encode them at once
    /// or very soon. Such rows need no sorting.
    fn busy_partition(&self, partition_ids: &[PartitionId]) -> Option<PartitionId> {
        let partition_id = *partition_ids.first().filter(|&&first| first != NO_PARTITION)?;
        let waiting = self.gather.waiting(partition_id);
        let reopens = self.open.by_partition.is_empty()
            && !self.files[partition_id as usize].groups.is_empty()
            && partition_ids.len() >= 64;
        // A fold has no early exit, so the compiler can vectorise it.
        let is_same = || partition_ids.iter().fold(true, |same, &other| same & (other == partition_id));
        (waiting.unsorted_rows == 0 && (self.open_group(partition_id).is_some() || reopens) && is_same())
            .then_some(partition_id)
    }

    /// Encodes a partition's waiting rows, and stores each file that fills up. Unless `all` is set, it stops
    /// when too few rows are left to be worth encoding.
    fn encode(
        &mut self,
        partition_id: PartitionId,
        all: bool,
        commit: &mut Committer<FileFooter>,
    ) -> Result<()> {
        while let Some(layouts) = self.catalog.layouts(partition_id)? {
            let has_more = self.gather.waiting(partition_id).rows > 0;
            let must_end = |open: &OpenGroup| {
                open.is_complete && has_more || !Arc::ptr_eq(&open.layout, &layouts.groups)
            };
            if self.open_group(partition_id).is_some_and(must_end) {
                self.end_group(partition_id)?;
            }
            // While the pool has a row group, its size is only an estimate, and a file must not end on an
            // estimate.
            if (has_more || self.room(partition_id).is_used_up())
                && let Some(open) = self.open.by_partition.get_mut(&partition_id)
            {
                open.catch_up(&mut self.workers)?;
            }
            let groups = &self.files[partition_id as usize].groups;
            let chunks = groups.last().map_or(0, |last| groups.len() * last.layout.columns.num_columns());
            if self.room(partition_id).is_used_up() || chunks >= MAX_CHUNKS && !self.catalog.rewrites_files()
            {
                self.end_file(partition_id, commit)?;
                continue;
            }
            self.write_ahead(partition_id, &layouts.file, commit)?;
            if !has_more || !(all || self.should_encode(partition_id)) {
                break;
            }
            if self.spool.is_full(0) && (self.catalog.rewrites_files() || self.spool.can_spill()) {
                self.spill()?;
            }
            self.encode_batch(partition_id, &layouts.groups, all)?;
            if all {
                commit.note_progress();
            }
        }
        Ok(())
    }

    /// Adds a batch of a partition's waiting rows to its open row group, and ends the groups that are full.
    fn encode_batch(
        &mut self,
        partition_id: PartitionId,
        layout: &Arc<FileLayout>,
        is_last_group: bool,
    ) -> Result<()> {
        let (room, group_rows) = (self.room(partition_id), self.row_group_rows);
        let rows = room.rows.min(group_rows - self.open_group(partition_id).map_or(0, |open| open.rows));
        let expected_rows =
            if is_last_group { self.gather.waiting(partition_id).rows.min(rows) } else { rows };
        let page_memory = self.page_memory(partition_id);
        let taken = self.gather.take(partition_id, rows, room.bytes, &self.spool)?;
        let Some(flush) = taken.first_flush() else { return Ok(()) };
        self.files[partition_id as usize].first_flush.get_or_insert(flush);
        let workers = &mut self.workers;
        self.open.limit_pool(taken.bytes, workers)?;
        let open = match self.open.by_partition.entry(partition_id) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(none) => none.insert(OpenGroup::new(
                GroupEncoder::new(layout, self.encodings, expected_rows)?,
                page_memory,
            )),
        };
        if is_last_group && self.files.len() > 1 {
            open.add_in_pool(taken, self.gather.waiting(partition_id).rows == 0, workers)?;
        } else if self.gather.with_new_rows.len() > 1 && taken.bytes >= MIN_JOB_BYTES {
            open.add_in_pool(taken, false, workers)?;
        } else {
            open.add(taken, workers)?;
        }
        if open.rows >= group_rows {
            self.end_group(partition_id)?;
        }
        while let Some(largest) = self.open.too_large() {
            self.end_group(largest)?;
        }
        Ok(())
    }

    fn end_group(&mut self, partition_id: PartitionId) -> Result<()> {
        let Some(open) = self.open.by_partition.remove(&partition_id) else { return Ok(()) };
        let group = open.finish(&mut self.workers)?.into_spool(&self.spool);
        let file = &mut self.files[partition_id as usize];
        (file.rows, file.bytes) = (file.rows + group.rows as u64, file.bytes + group.bytes as u64);
        file.groups.push(group);
        Ok(())
    }

    /// Starts to encode all of a partition's rows for a roll. Returns the layout that its file will have, or
    /// `None` if it needs no file.
    fn encode_for_roll(
        &mut self,
        partition_id: PartitionId,
        commit: &mut Committer<FileFooter>,
    ) -> Result<Option<Arc<FileLayout>>> {
        let file = &self.files[partition_id as usize];
        if file.groups.is_empty() && file.first_flush.is_none() && self.gather.waiting(partition_id).rows == 0
        {
            return Ok(None);
        } else if self.catalog.layouts(partition_id)?.is_none() {
            // The rows have no column, so they are taken out and dropped.
            while self.gather.take(partition_id, usize::MAX, usize::MAX, &self.spool)?.rows > 0 {}
            self.catalog.drop_blank_rows(partition_id, commit);
            return Ok(None);
        }
        let layout = self.catalog.fix_layout(partition_id, commit)?;
        if self.catalog.rewrites_files() {
            self.reopen_last_group(partition_id)?;
        }
        self.encode(partition_id, true, commit)?;
        if let Some(open) = self
            .open
            .by_partition
            .get_mut(&partition_id)
            .filter(|open| !open.is_complete && self.files.len() > 1)
        {
            open.add_in_pool(TakenPieces::default(), true, &mut self.workers)?;
        }
        Ok(Some(layout))
    }

    /// Ends a partition's file if it has new rows, or was last written with another layout.
    fn store_for_roll(
        &mut self,
        partition_id: PartitionId,
        layout: &Arc<FileLayout>,
        commit: &mut Committer<FileFooter>,
    ) -> Result<()> {
        let file = &self.files[partition_id as usize];
        if file.first_flush.is_some()
            || file.written_as.as_ref().is_some_and(|last| !Arc::ptr_eq(last, layout))
        {
            self.end_file(partition_id, commit)?;
        }
        Ok(())
    }

    /// Sends a file's finished row groups to the store, if they all have `layout`, which the file will most
    /// likely end with. Little is then left to write and sync when the file ends.
    fn write_ahead(
        &mut self,
        partition_id: PartitionId,
        layout: &Arc<FileLayout>,
        commit: &mut Committer<FileFooter>,
    ) -> Result<()> {
        let may_be_open =
            (partition_id as usize) < self.rolling.max_open_files && !self.catalog.rewrites_files();
        let file = &mut self.files[partition_id as usize];
        if !may_be_open || file.groups.len() == file.ahead.as_ref().map_or(0, |ahead| ahead.groups) {
            return Ok(());
        } else if !file.has_only(layout) {
            file.ahead = None;
            return Ok(());
        }
        let start =
            || WrittenAhead { output: OutputFile::new(self.catalog.new_path(partition_id)), groups: 0 };
        let ahead = file.ahead.get_or_insert_with(start);
        assemble::write_ahead(&file.groups, &mut ahead.output, commit)?;
        ahead.groups = file.groups.len();
        Ok(())
    }

    /// Decodes the last row group of a file with a given name, if it is small, and puts its rows back in
    /// front of the waiting rows. Otherwise each roll would leave a small row group of its own.
    fn reopen_last_group(&mut self, partition_id: PartitionId) -> Result<()> {
        let has_more = self.open_group(partition_id).is_none() && self.gather.waiting(partition_id).rows > 0;
        let (file, group_rows) = (&mut self.files[partition_id as usize], self.row_group_rows);
        let is_small = |group: &mut RowGroup| group.arrow_bytes < MIN_GROUP_BYTES && group.rows < group_rows;
        let Some(group) = file.groups.pop_if(|group| has_more && is_small(group)) else { return Ok(()) };
        let bytes = group.file.read()?;
        (file.rows, file.bytes) = (file.rows - group.rows as u64, file.bytes - group.bytes as u64);
        let batches = group.decode(bytes, ProjectionMask::all())?.collect::<Result<Vec<_>>>()?;
        // The flushes of these rows are no longer known. Flush number 0 makes every flush wait for the file.
        batches.into_iter().rev().for_each(|batch| self.gather.put_back(partition_id, batch, 0, &self.spool));
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        self.gather.spill(&mut self.spool, &mut self.workers)?;
        let mut groups = self.files.iter_mut().flat_map(|file| &mut file.groups);
        groups.try_for_each(|group| self.spool.spill_blob(&mut group.file))
    }

    fn end_file(&mut self, partition_id: PartitionId, commit: &mut Committer<FileFooter>) -> Result<()> {
        self.end_group(partition_id)?;
        let (layout, file) =
            (self.catalog.fix_layout(partition_id, commit)?, &mut self.files[partition_id as usize]);
        let ahead = file.ahead.take().filter(|_| file.has_only(&layout));
        let output =
            ahead.map_or_else(|| OutputFile::new(self.catalog.new_path(partition_id)), |ahead| ahead.output);
        self.storing = Some(EndedFile { partition_id, layout, output });
        self.store(commit)
    }

    /// Writes the file in `storing` to the store, if there is one.
    fn store(&mut self, commit: &mut Committer<FileFooter>) -> Result<()> {
        let Some(EndedFile { partition_id, layout, mut output }) = self.storing.take() else { return Ok(()) };
        let file = &mut self.files[partition_id as usize];
        let tools = &mut EncodeTools { encodings: self.encodings, workers: &mut self.workers };
        let statistics = match assemble::write(&file.groups, &layout, &mut output, commit, tools) {
            Ok(footer) => footer,
            Err(error) => {
                self.storing = Some(EndedFile { partition_id, layout, output });
                return Err(error);
            }
        };
        let written = WrittenFile {
            output,
            partition_id,
            rows: file.rows,
            statistics,
            first_flush: file.first_flush.take(),
        };
        self.catalog.add_file(&written, &layout);
        commit.add(written);
        if self.catalog.rewrites_files() {
            file.written_as = Some(layout);
        } else {
            *file = PartitionFile::default();
        }
        Ok(())
    }

    fn forget_partitions(&mut self) {
        self.files.clear();
        self.gather = WaitingRows::default();
    }
}

impl<C: Catalog> FileFormat for Lake<C> {
    type Statistics = FileFooter;

    fn splits_at(&mut self, flush: &Flush) -> Result<bool> {
        self.catalog.splits_at(flush)
    }

    fn start_split(&mut self, flush: &Flush, commit: &mut Committer<FileFooter>) -> Result<()> {
        self.forget_partitions();
        self.catalog.start_split(flush, commit)
    }

    fn gather(&mut self, flush: &Flush, receipt: &mut FlushReceipt) -> Result<bool> {
        let admitted = self.catalog.admit(flush, receipt)?;
        self.files.resize_with(self.catalog.partition_count(), PartitionFile::default);
        self.gather.grow_to(self.files.len());

        // If the catalog holds rows back, this flush may repeat some of them, and must wait as long as they
        // do.
        let mut has_rows = self.catalog.oldest_flush().is_some();
        for Admitted { key, batch, partition_ids } in admitted {
            let rows = partition_ids.iter().filter(|&&partition_id| partition_id != NO_PARTITION).count();
            if self.may_complete(&partition_ids) {
                // Earlier flushes are sorted apart from this one, so that they can be confirmed when their
                // file ends.
                self.gather.sort(&self.spool, &mut self.workers)?;
                self.sorts_now = true;
            }
            match self.busy_partition(&partition_ids) {
                Some(partition_id) => self.gather.add_whole(partition_id, batch, receipt.flush, &self.spool),
                None if rows > 0 => self.gather.add(
                    key.as_ref(),
                    &batch,
                    &partition_ids,
                    receipt.flush,
                    &self.spool,
                    &mut self.workers,
                )?,
                None => {}
            }
            has_rows |= rows > 0;
        }
        Ok(has_rows)
    }

    fn advance(&mut self, commit: &mut Committer<FileFooter>) -> Result<bool> {
        self.store(commit)?;
        let is_due =
            self.gather.unsorted_bytes() as u64 >= self.rolling.max_file_bytes.min(self.sort_bytes() as u64);
        if std::mem::take(&mut self.sorts_now) || is_due {
            self.gather.sort(&self.spool, &mut self.workers)?;
        }
        while let Some(&partition_id) = self.gather.with_new_rows.last() {
            if self.should_encode(partition_id) {
                self.encode(partition_id, false, commit)?;
            }
            self.gather.with_new_rows.pop();
        }
        if self.catalog.is_full() {
            Ok(false)
        } else if !self.spool.is_full(0) {
            Ok(true)
        } else if self.catalog.rewrites_files() || self.spool.can_spill() {
            self.spill().map(|()| true)
        } else {
            Ok(false)
        }
    }

    fn roll(&mut self, commit: &mut Committer<FileFooter>) -> Result<()> {
        self.store(commit)?;
        self.gather.sort(&self.spool, &mut self.workers)?;
        self.gather.with_new_rows.clear();
        // Partitions with an open row group go first, which frees memory for the others.
        let mut partition_ids = Vec::from_iter(0..self.files.len() as PartitionId);
        partition_ids.sort_by_key(|&partition_id| self.open_group(partition_id).is_none());
        let mut encoding = VecDeque::new();
        for partition_id in partition_ids {
            encoding.extend(self.encode_for_roll(partition_id, commit)?.map(|layout| (partition_id, layout)));
            let columns = |(_, layout): &(PartitionId, Arc<FileLayout>)| layout.columns.num_columns();
            while (encoding.len() > ENCODED_AHEAD
                || encoding.iter().map(columns).sum::<usize>() > COLUMNS_AHEAD)
                && let Some((partition_id, layout)) = encoding.pop_front()
            {
                self.store_for_roll(partition_id, &layout, commit)?;
            }
        }
        encoding
            .into_iter()
            .try_for_each(|(partition_id, layout)| self.store_for_roll(partition_id, &layout, commit))?;
        commit.finish()?;
        self.catalog.end_roll(commit)
    }

    fn oldest_flush(&self) -> Option<u64> {
        let encoded = self.files.iter().filter_map(|file| file.first_flush);
        encoded.chain(self.gather.oldest_flush()).chain(self.catalog.oldest_flush()).min()
    }

    fn reset(&mut self) {
        if !self.catalog.rewrites_files() {
            self.catalog.reset();
            self.forget_partitions();
        }
    }

    fn close(&mut self) -> Result<()> {
        self.catalog.close()
    }

    fn max_age(&self, last_roll: Duration) -> Duration {
        if self.catalog.rewrites_files() {
            // Rewriting a growing file at every roll may take at most a tenth of the time.
            self.rolling.max_file_age.max(10 * last_roll)
        } else {
            self.rolling.max_file_age
        }
    }
}
