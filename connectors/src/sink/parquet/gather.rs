//! Rows wait here, by partition, until they are encoded.
//!
//! A flush may have one row for each of hundreds of partitions, and keeping each apart would cost
//! far more than the row. So flushes are first merged as they come, and some megabytes of them are
//! then sorted by partition at once. A partition's rows then wait as `pieces`.

use std::collections::{HashMap, VecDeque};
use std::iter::once;
use std::sync::Arc;

use arrow_array::RecordBatch;
use millpond_core::{Error, Merger, Result, batch_bytes};

use super::BATCH_BYTES;
use super::open_groups::MAX_BYTES_IN_POOL;
use super::pieces::{COLUMN_BYTES, Packed, Piece, Sorted, Taken};
use super::regroup::Moves;
use super::workers::{Pending, Workers};
use crate::sink::placement::Place;
use crate::sink::shelf::Shelf;

/// How many jobs the pool has at once while the sink writes the spill file.
const SPILL_JOBS: usize = 16;

/// Flushes that are merged, and not yet sorted.
struct Inflow {
    rows: Merger,
    places: Vec<Place>,
    first_flush: u64,
}

#[derive(Default)]
pub(super) struct Waiting {
    pieces: VecDeque<Piece>,
    /// These two count the pieces.
    pub rows: usize,
    pub bytes: usize,
    /// Rows that are not sorted yet.
    pub inflowing: usize,
    /// While they are being sorted, where the next one goes.
    next_position: usize,
}

#[derive(Default)]
pub(super) struct Gather {
    /// One for each table that has files of its own.
    inflows: HashMap<Option<Arc<str>>, Inflow>,
    inflow_bytes: usize,
    last_sorted_rows: usize,
    /// A sort that fails has lost rows of earlier flushes, so every later one fails too, and no roll can
    /// confirm those flushes.
    failed_sort: Option<Error>,
    /// By place.
    waiting: Vec<Waiting>,
    /// The partitions that have got a piece since their caller last looked.
    pub news: Vec<Place>,
}

impl Gather {
    pub(super) fn grow_to(&mut self, partitions: usize) {
        self.waiting.resize_with(partitions, Waiting::default);
    }

    pub(super) fn waiting(&self, place: Place) -> &Waiting {
        &self.waiting[place as usize]
    }

    /// About how much memory the rows that are not sorted yet take.
    pub(super) fn inflow_bytes(&self) -> usize {
        self.inflow_bytes
    }

    pub(super) fn oldest_flush(&self) -> Option<u64> {
        let pieces =
            self.waiting.iter().filter_map(|waiting| waiting.pieces.front()).map(|piece| piece.first_flush);
        pieces.chain(self.inflows.values().map(|inflow| inflow.first_flush)).min()
    }

    /// Adds the rows of `batch`, each to its place.
    pub(super) fn add(
        &mut self,
        table: Option<&Arc<str>>,
        batch: &RecordBatch,
        places: &[Place],
        flush: u64,
        shelf: &Shelf,
        workers: &mut Workers,
    ) -> Result<()> {
        let table = table.cloned();
        let mut inflow = self.inflows.remove(&table);
        let null_bytes = inflow.as_ref().map_or(0, |inflow| inflow.rows.null_bytes());
        // Rows that do not merge, as when a number has widened, start a batch of their own.
        if let Some(unmergeable) = inflow.take_if(|inflow| inflow.rows.add(batch).is_err()) {
            self.sort_inflow(unmergeable, shelf, workers)
                .inspect_err(|error| self.failed_sort = Some(error.clone()))?;
        }
        let mut inflow = match inflow {
            Some(inflow) => inflow,
            None => {
                let mut rows = Merger::with_max_null_bytes(BATCH_BYTES);
                // Of one table, the next batch is likely to be as long as the last.
                if self.inflows.is_empty() {
                    rows.expect_rows(self.last_sorted_rows);
                }
                rows.add(batch)?;
                self.inflow_bytes += COLUMN_BYTES * batch.num_columns();
                Inflow { rows, places: Vec::new(), first_flush: flush }
            }
        };
        inflow.places.extend(places);
        self.inflow_bytes +=
            batch_bytes(batch) + size_of_val(places) + inflow.rows.null_bytes().saturating_sub(null_bytes);
        // A row that goes nowhere has a place past the last.
        for &place in places {
            if let Some(waiting) = self.waiting.get_mut(place as usize) {
                waiting.inflowing += 1;
            }
        }
        self.inflows.insert(table, inflow);
        Ok(())
    }

    /// Gives every row that has come to its partition.
    pub(super) fn sort(&mut self, shelf: &Shelf, workers: &mut Workers) -> Result<()> {
        self.failed_sort.clone().map_or(Ok(()), Err)?;
        self.inflow_bytes = 0;
        let mut inflows = std::mem::take(&mut self.inflows).into_values();
        let sorted = inflows.try_for_each(|inflow| self.sort_inflow(inflow, shelf, workers));
        sorted.inspect_err(|error| self.failed_sort = Some(error.clone()))
    }

    fn sort_inflow(
        &mut self,
        Inflow { mut rows, places, first_flush }: Inflow,
        shelf: &Shelf,
        workers: &mut Workers,
    ) -> Result<()> {
        let mut batch = rows.finish()?;
        self.last_sorted_rows = batch.num_rows();
        // Each partition gets a range, in the order of first rows. `inflowing` is its length, and is cleared.
        let (mut ranges, mut kept) = (Vec::new(), 0);
        for &place in &places {
            if let Some(waiting) =
                self.waiting.get_mut(place as usize).filter(|waiting| waiting.inflowing > 0)
            {
                let count = std::mem::take(&mut waiting.inflowing);
                (waiting.next_position, kept) = (kept, kept + count);
                ranges.push((place, kept - count..kept));
            }
        }
        if ranges.len() > 1 || kept < places.len() {
            // Rows that go nowhere have the last range, which no partition gets.
            let mut next_unwanted = kept;
            let position = |&place: &Place| {
                let waiting = self.waiting.get_mut(place as usize);
                let next = waiting.map_or(&mut next_unwanted, |waiting| &mut waiting.next_position);
                *next += 1;
                *next as u32 - 1
            };
            let all_ranges = ranges.iter().map(|(_, range)| range.clone()).chain(once(kept..places.len()));
            let moves = Moves::new(places.iter().map(position).collect(), all_ranges.collect());
            batch = moves.apply(&batch, workers)?;
        }
        let sorted = Sorted::new(batch, ranges.len(), shelf);
        for (place, rows) in ranges {
            let piece = Piece::new(&sorted, rows, first_flush);
            self.waiting[place as usize].count(&piece).pieces.push_back(piece);
            self.news.push(place);
        }
        Ok(())
    }

    /// Adds rows that are all of one partition, which has none that are not sorted yet. They are not copied.
    pub(super) fn add_whole(&mut self, place: Place, batch: RecordBatch, flush: u64, shelf: &Shelf) {
        let piece = Piece::whole(batch, flush, shelf);
        self.waiting[place as usize].count(&piece).pieces.push_back(piece);
        self.news.push(place);
    }

    /// Puts rows in front of those that wait.
    pub(super) fn put_back(&mut self, place: Place, batch: RecordBatch, first_flush: u64, shelf: &Shelf) {
        let piece = Piece::whole(batch, first_flush, shelf);
        self.waiting[place as usize].count(&piece).pieces.push_front(piece);
    }

    /// Takes a partition's first rows: at least one if it has any, and no more than `rows` or about `bytes`.
    pub(super) fn take(&mut self, place: Place, rows: usize, bytes: usize, shelf: &Shelf) -> Result<Taken> {
        let (waiting, mut taken) = (&mut self.waiting[place as usize], Taken::default());
        while let Some(piece) = waiting.pieces.front_mut() {
            let fitting = bytes.min(BATCH_BYTES).saturating_sub(taken.bytes) / piece.row_bytes;
            match fitting.max(usize::from(taken.rows == 0)).min(rows - taken.rows) {
                0 => break,
                count if count < piece.rows.len() => taken.push(piece.split_off_front(count, shelf)?),
                _ => waiting.pieces.drain(..1).for_each(|piece| taken.push(piece)),
            }
        }
        (waiting.rows, waiting.bytes) = (waiting.rows - taken.rows, waiting.bytes - taken.bytes);
        Ok(taken)
    }

    /// Moves every piece that is in memory to the spill file. The pool merges neighbours on the way.
    pub(super) fn spill(&mut self, shelf: &mut Shelf, workers: &mut Workers) -> Result<()> {
        // A partition has one job at a time, so its pieces keep their indices while that runs.
        let mut unspilled = VecDeque::from_iter((0..self.waiting.len()).map(|place| (place, 0)));
        let (mut jobs, mut bytes_in_pool) = (VecDeque::<SpillJob>::new(), 0);
        loop {
            if bytes_in_pool + BATCH_BYTES <= MAX_BYTES_IN_POOL
                && jobs.len() < SPILL_JOBS
                && let Some((place, from)) = unspilled.pop_front()
            {
                let Some((start, pieces)) = self.waiting[place].next_in_memory(from) else { continue };
                let bytes = pieces.iter().map(Piece::bytes).sum();
                bytes_in_pool += bytes;
                jobs.push_back(SpillJob {
                    place,
                    start,
                    bytes,
                    packed: workers.start(move |_| Packed::new(&pieces))?,
                });
            } else if let Some(SpillJob { place, start, bytes, packed }) = jobs.pop_front() {
                let packed = workers.wait(packed)?;
                self.waiting[place].replace(start, packed.pieces, packed.spill(shelf)?);
                bytes_in_pool -= bytes;
                unspilled.push_front((place, start + 1));
            } else {
                return Ok(());
            }
        }
    }
}

/// Neighbouring pieces of one partition, from the index `start`, that the pool is packing.
struct SpillJob {
    place: usize,
    start: usize,
    bytes: usize,
    packed: Pending<Packed>,
}

impl Waiting {
    fn count(&mut self, piece: &Piece) -> &mut Self {
        (self.rows, self.bytes) = (self.rows + piece.rows.len(), self.bytes + piece.bytes());
        self
    }

    /// About a batch of neighbouring pieces that are in memory, at or after `from`, and the index of the first.
    fn next_in_memory(&self, from: usize) -> Option<(usize, Vec<Piece>)> {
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

    /// Puts one piece in the place of `count` that have the same rows.
    fn replace(&mut self, start: usize, count: usize, piece: Piece) {
        let before: usize = self.pieces.range(start..start + count).map(Piece::bytes).sum();
        self.bytes = self.bytes - before + piece.bytes();
        self.pieces.drain(start + 1..start + count);
        self.pieces[start] = piece;
        self.pieces.shrink_to_fit();
    }
}
