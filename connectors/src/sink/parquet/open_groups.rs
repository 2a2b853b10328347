//! The row groups that still take rows. A partition has at most one.
//!
//! While several partitions have rows to encode, each encoder goes to the pool with its rows, and is taken
//! back when it is next needed. A single busy partition is encoded on the sink's thread, and only its pages
//! go to the pool to be compressed. Its rows are in that thread's cache, which on two cores is worth more
//! than the overlap.

use std::collections::BTreeMap;
use std::sync::Arc;

use millpond_core::Result;

use super::errors::failure;
use super::group::{EncodedGroup, GroupEncoder};
use super::layout::FileLayout;
use super::limits::{MAX_BYTES_IN_POOL, MAX_GROUP_MEMORY};
use super::pieces::TakenPieces;
use super::workers::{PendingJob, Workers};
use crate::sink::partition_id::PartitionId;

enum GroupState {
    Encoding(GroupEncoder),
    Ended(EncodedGroup),
}

pub(super) struct OpenGroup {
    pub layout: Arc<FileLayout>,
    pub rows: usize,
    /// Whether the group has been given its last rows.
    pub is_complete: bool,
    /// The group's size in a file and in memory, when its encoder was last taken back from the pool.
    bytes: usize,
    memory: usize,
    /// The Arrow bytes of the rows that have been added since.
    bytes_in_pool: usize,
    /// The memory that one page of the group's rows is expected to take.
    page_memory: usize,
    /// `None` only after a failure.
    state: Option<PendingJob<GroupState>>,
}

impl OpenGroup {
    pub(super) fn new(encoder: GroupEncoder, page_memory: usize) -> Self {
        Self {
            layout: encoder.layout.clone(),
            rows: 0,
            is_complete: false,
            bytes: encoder.bytes,
            memory: 0,
            bytes_in_pool: 0,
            page_memory,
            state: Some(PendingJob::Ready(GroupState::Encoding(encoder))),
        }
    }

    /// Estimates the group's size in a file. Rows that are in the pool count with their Arrow size.
    pub(super) fn bytes(&self) -> usize {
        self.bytes + self.bytes_in_pool
    }

    fn take_state(&mut self, workers: &mut Workers) -> Result<GroupState> {
        workers.wait(self.state.take().ok_or_else(|| failure("a row group has failed"))?)
    }

    /// Waits until all the rows that the group has been given are encoded.
    pub(super) fn catch_up(&mut self, workers: &mut Workers) -> Result<()> {
        let state = self.take_state(workers)?;
        (self.bytes, self.memory) = match &state {
            GroupState::Encoding(encoder) => (encoder.bytes, encoder.memory),
            GroupState::Ended(encoded) => (encoded.file.len(), encoded.file.len()),
        };
        (self.state, self.bytes_in_pool) = (Some(PendingJob::Ready(state)), 0);
        Ok(())
    }

    /// Encodes rows on this thread.
    pub(super) fn add(&mut self, taken: TakenPieces, workers: &mut Workers) -> Result<()> {
        let job = self.job(taken, false, workers)?;
        self.state = Some(PendingJob::Ready(job(workers)?));
        self.catch_up(workers)
    }

    /// Encodes rows in the pool, and also finishes the group if they are its last rows.
    pub(super) fn add_in_pool(
        &mut self,
        taken: TakenPieces,
        are_last: bool,
        workers: &mut Workers,
    ) -> Result<()> {
        let job = self.job(taken, are_last, workers)?;
        workers.start(job).map(|pending| self.state = Some(pending))
    }

    fn job(
        &mut self,
        taken: TakenPieces,
        are_last: bool,
        workers: &mut Workers,
    ) -> Result<impl FnOnce(&mut Workers) -> Result<GroupState> + use<>> {
        self.catch_up(workers)?;
        let GroupState::Encoding(mut encoder) = self.take_state(workers)? else {
            return Err(failure("a row group got rows after its last"));
        };
        (self.rows, self.bytes_in_pool, self.is_complete) = (self.rows + taken.rows, taken.bytes, are_last);
        Ok(move |workers: &mut Workers| {
            taken.for_each(|batch, bytes| encoder.add(batch, bytes, workers))?;
            if are_last {
                encoder.finish(workers).map(GroupState::Ended)
            } else {
                Ok(GroupState::Encoding(encoder))
            }
        })
    }

    pub(super) fn finish(mut self, workers: &mut Workers) -> Result<EncodedGroup> {
        match self.take_state(workers)? {
            GroupState::Encoding(encoder) => encoder.finish(workers),
            GroupState::Ended(encoded) => Ok(encoded),
        }
    }
}

#[derive(Default)]
pub(super) struct OpenGroups {
    pub by_partition: BTreeMap<PartitionId, OpenGroup>,
}

impl OpenGroups {
    fn sum(&self, figure: fn(&OpenGroup) -> usize) -> usize {
        self.by_partition.values().map(figure).sum()
    }

    /// Whether there is memory for one more group, of which one page takes `page_memory`.
    pub(super) fn has_room(&self, page_memory: usize) -> bool {
        self.by_partition.is_empty() || self.sum(|group| group.page_memory) + page_memory <= MAX_GROUP_MEMORY
    }

    /// Waits until the pool has room for another batch of rows.
    pub(super) fn limit_pool(&mut self, bytes: usize, workers: &mut Workers) -> Result<()> {
        let mut in_pool = self.sum(|group| group.bytes_in_pool);
        for group in self.by_partition.values_mut() {
            if in_pool + bytes <= MAX_BYTES_IN_POOL {
                break;
            }
            in_pool -= group.bytes_in_pool;
            group.catch_up(workers)?;
        }
        Ok(())
    }

    /// Returns the partition with the largest group, if the groups take too much memory together.
    pub(super) fn too_large(&self) -> Option<PartitionId> {
        if self.sum(|group| group.memory) < MAX_GROUP_MEMORY {
            return None;
        }
        self.by_partition.iter().max_by_key(|(_, group)| group.memory).map(|(&partition_id, _)| partition_id)
    }
}
