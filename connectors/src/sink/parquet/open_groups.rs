//! The row groups that still take rows, one for each of some partitions.
//!
//! While several partitions have rows to encode, each encoder goes to the pool with its rows, and comes
//! back when it is next needed. A single busy partition is encoded on the sink's thread, and only its pages
//! go to the pool. Its rows are in that thread's cache, which on two cores is worth more than the overlap.

use std::collections::BTreeMap;
use std::sync::Arc;

use millpond_core::Result;

use super::group::{Encoded, Encoder};
use super::layout::Layout;
use super::pieces::Taken;
use super::workers::{Pending, Workers};
use super::{BATCH_BYTES, failure};
use crate::sink::placement::Place;

/// When the open row groups take this much together, the largest ends.
pub(super) const MAX_GROUP_MEMORY: usize = 64 << 20;
/// The most bytes of rows that are with the pool, and so not yet counted in that memory.
pub(super) const MAX_BYTES_IN_POOL: usize = 2 * BATCH_BYTES;

enum Stage {
    Encoding(Encoder),
    Ended(Encoded),
}

pub(super) struct OpenGroup {
    pub layout: Arc<Layout>,
    pub rows: usize,
    /// Whether it has been given its last rows.
    pub is_complete: bool,
    /// Its size in a file and in memory, when its encoder last came back.
    bytes: usize,
    memory: usize,
    /// The Arrow bytes of the rows that have been added since.
    bytes_in_pool: usize,
    /// What a page of its rows is expected to take in memory.
    page_memory: usize,
    /// None only after a failure.
    stage: Option<Pending<Stage>>,
}

impl OpenGroup {
    pub(super) fn new(encoder: Encoder, page_memory: usize) -> Self {
        Self {
            layout: encoder.layout.clone(),
            rows: 0,
            is_complete: false,
            bytes: encoder.bytes,
            memory: 0,
            bytes_in_pool: 0,
            page_memory,
            stage: Some(Pending::Ready(Stage::Encoding(encoder))),
        }
    }

    /// About how large it will be in a file. Rows that are with the pool count as large as they came.
    pub(super) fn bytes(&self) -> usize {
        self.bytes + self.bytes_in_pool
    }

    fn take_stage(&mut self, workers: &mut Workers) -> Result<Stage> {
        workers.wait(self.stage.take().ok_or_else(|| failure("a row group has failed"))?)
    }

    /// Waits until the rows that it has been given are encoded.
    pub(super) fn catch_up(&mut self, workers: &mut Workers) -> Result<()> {
        let stage = self.take_stage(workers)?;
        (self.bytes, self.memory) = match &stage {
            Stage::Encoding(encoder) => (encoder.bytes, encoder.memory),
            Stage::Ended(encoded) => (encoded.file.len(), encoded.file.len()),
        };
        (self.stage, self.bytes_in_pool) = (Some(Pending::Ready(stage)), 0);
        Ok(())
    }

    /// Encodes rows on this thread.
    pub(super) fn add(&mut self, taken: Taken, workers: &mut Workers) -> Result<()> {
        let job = self.job(taken, false, workers)?;
        self.stage = Some(Pending::Ready(job(workers)?));
        self.catch_up(workers)
    }

    /// Has the pool encode rows, and also finish the group if they are its last.
    pub(super) fn add_in_pool(&mut self, taken: Taken, are_last: bool, workers: &mut Workers) -> Result<()> {
        let job = self.job(taken, are_last, workers)?;
        workers.start(job).map(|pending| self.stage = Some(pending))
    }

    fn job(
        &mut self,
        taken: Taken,
        are_last: bool,
        workers: &mut Workers,
    ) -> Result<impl FnOnce(&mut Workers) -> Result<Stage> + use<>> {
        self.catch_up(workers)?;
        let Stage::Encoding(mut encoder) = self.take_stage(workers)? else {
            return Err(failure("a row group got rows after its last"));
        };
        (self.rows, self.bytes_in_pool, self.is_complete) = (self.rows + taken.rows, taken.bytes, are_last);
        Ok(move |workers: &mut Workers| {
            taken.for_each(|batch, bytes| encoder.add(batch, bytes, workers))?;
            if are_last { encoder.finish(workers).map(Stage::Ended) } else { Ok(Stage::Encoding(encoder)) }
        })
    }

    pub(super) fn finish(mut self, workers: &mut Workers) -> Result<Encoded> {
        match self.take_stage(workers)? {
            Stage::Encoding(encoder) => encoder.finish(workers),
            Stage::Ended(encoded) => Ok(encoded),
        }
    }
}

#[derive(Default)]
pub(super) struct OpenGroups {
    pub by_place: BTreeMap<Place, OpenGroup>,
}

impl OpenGroups {
    fn sum(&self, figure: fn(&OpenGroup) -> usize) -> usize {
        self.by_place.values().map(figure).sum()
    }

    /// Whether there is memory for one more group, a page of whose rows takes `page_memory`.
    pub(super) fn has_room(&self, page_memory: usize) -> bool {
        self.by_place.is_empty() || self.sum(|group| group.page_memory) + page_memory <= MAX_GROUP_MEMORY
    }

    /// Waits until the pool has room for another batch of rows.
    pub(super) fn limit_pool(&mut self, bytes: usize, workers: &mut Workers) -> Result<()> {
        let mut in_pool = self.sum(|group| group.bytes_in_pool);
        for group in self.by_place.values_mut() {
            if in_pool + bytes <= MAX_BYTES_IN_POOL {
                break;
            }
            in_pool -= group.bytes_in_pool;
            group.catch_up(workers)?;
        }
        Ok(())
    }

    /// The largest group, if they take too much memory together.
    pub(super) fn too_large(&self) -> Option<Place> {
        let largest = || self.by_place.iter().max_by_key(|(_, group)| group.memory).map(|(&place, _)| place);
        (self.sum(|group| group.memory) >= MAX_GROUP_MEMORY).then(largest)?
    }
}
