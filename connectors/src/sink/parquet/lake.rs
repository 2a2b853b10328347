//! Takes each partition's rows through the stages, from gathering to a stored file.
//!
//! A partition opens a row group when enough of its rows wait and memory allows, and otherwise when its
//! file ends. The rows of an open group are encoded as they come.

use std::collections::VecDeque;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use millpond_core::{Flush, Result};
use parquet::arrow::ProjectionMask;

use super::assemble::{self, Footer, Tools};
use super::catalog::{Admitted, Catalog};
use super::gather::Gather;
use super::group::{Encoder, Group};
use super::layout::Layout;
use super::open_groups::{OpenGroup, OpenGroups};
use super::pages::PAGE_ROWS;
use super::pieces::Taken;
use super::workers::{WORTH_A_THREAD, Workers};
use super::{BATCH_BYTES, Encodings, ParquetOptions};
use crate::sink::Rolling;
use crate::sink::commit::{Commit, Outlet, Receipt, Written};
use crate::sink::format::Format;
use crate::sink::placement::{NOWHERE, Place};
use crate::sink::rolling::Room;
use crate::sink::shelf::Shelf;

/// With either of these waiting, a partition opens a row group if there is room for one.
const WORTH_A_GROUP: usize = BATCH_BYTES / 2;
const WORTH_A_GROUP_ROWS: usize = PAGE_ROWS / 2;
/// With this many bytes waiting, a partition opens a row group even with no room.
const MAX_WAITING_BYTES: usize = 256 << 20;
/// At a roll, the pool encodes this many partitions ahead of the one that is being stored.
const ENCODED_AHEAD: usize = 16;
/// Each column takes kilobytes however few its rows, so those partitions have at most this many together.
const COLUMNS_AHEAD: usize = 4096;
/// A rolled file ends at this many column chunks. Its footer takes about a kilobyte for each, in memory.
pub(super) const MAX_CHUNKS: usize = 65_536;

/// The encoded part of a partition's file.
#[derive(Default)]
struct File {
    groups: Vec<Group>,
    /// These count the groups.
    rows: u64,
    bytes: u64,
    /// The earliest flush that waits for its encoded rows, those of an open group included.
    first_flush: Option<u64>,
    /// The store, if it has been given the first groups ahead of the file's end, and how many.
    ahead: Option<(Outlet, usize)>,
    /// For a file with a given name: the layout that it was last written with.
    written_as: Option<Arc<Layout>>,
}

impl File {
    fn has_only(&self, layout: &Arc<Layout>) -> bool {
        self.groups.iter().all(|group| Arc::ptr_eq(&group.layout, layout))
    }
}

/// A file on its way to the store.
struct Storing {
    place: Place,
    layout: Arc<Layout>,
    outlet: Outlet,
}

pub(in crate::sink) struct Lake<C> {
    catalog: C,
    rolling: Rolling,
    row_group_rows: usize,
    encodings: Encodings,
    workers: Workers,
    shelf: Shelf,
    gather: Gather,
    /// By place.
    files: Vec<File>,
    open: OpenGroups,
    storing: Option<Storing>,
    /// Whether the rows that have come are to be sorted now, however few they are.
    sorts_now: bool,
}

impl<C: Catalog> Lake<C> {
    pub(in crate::sink) fn new(catalog: C, options: &ParquetOptions, shelf: Shelf) -> Self {
        let rolling = &options.rolling;
        Self {
            rolling: if catalog.rewrites_files() { rolling.unlimited() } else { rolling.clone() },
            catalog,
            row_group_rows: options.row_group_rows,
            encodings: options.encodings,
            workers: Workers::new(options.compression, options.further_threads()),
            shelf,
            gather: Gather::default(),
            files: Vec::new(),
            open: OpenGroups::default(),
            storing: None,
            sorts_now: false,
        }
    }

    fn open_group(&self, place: Place) -> Option<&OpenGroup> {
        self.open.by_place.get(&place)
    }

    /// What a partition's file can take beyond its encoded rows.
    fn room(&self, place: Place) -> Room {
        let (file, open) = (&self.files[place as usize], self.open_group(place));
        let (rows, bytes) = open.map_or((0, 0), |open| (open.rows as u64, open.bytes() as u64));
        self.rolling.room(file.rows + rows, file.bytes + bytes)
    }

    /// How much is sorted at once: enough that each column of each partition gets a few kilobytes, and no
    /// more, so that it stays in the processor's cache.
    fn sort_bytes(&self) -> usize {
        let Some(columns) = self.catalog.leaves() else { return BATCH_BYTES };
        (self.files.len().max(32) * columns).saturating_mul(6 << 10).clamp(BATCH_BYTES / 16, BATCH_BYTES)
    }

    /// About what a page of a partition's waiting rows takes in memory.
    fn page_memory(&self, place: Place) -> usize {
        let waiting = self.gather.waiting(place);
        (waiting.bytes / waiting.rows.max(1)).saturating_mul(PAGE_ROWS)
    }

    /// Whether a partition's waiting rows should be encoded now.
    fn is_ripe(&self, place: Place) -> bool {
        let (waiting, room) = (self.gather.waiting(place), self.room(place));
        let has_room = || self.open.has_room(self.page_memory(place));
        self.open_group(place).is_some()
            || (waiting.bytes >= WORTH_A_GROUP || waiting.rows >= WORTH_A_GROUP_ROWS) && has_room()
            || waiting.rows >= self.row_group_rows.min(room.rows)
            || waiting.bytes as u64 >= self.rolling.max_file_bytes.min(MAX_WAITING_BYTES as u64)
    }

    /// Under `max_file_rows`, whether rows that go to `places` may complete a row group or a file. Other
    /// limits can wait for the next sorted batch.
    fn may_complete(&self, places: &[Place]) -> bool {
        self.rolling.max_file_rows.is_some()
            && places.chunk_by(|a, b| a == b).filter(|same| same[0] != NOWHERE).any(|same| {
                let (waiting, group_rows) = (self.gather.waiting(same[0]), self.row_group_rows);
                waiting.rows + waiting.inflowing + places.len() >= group_rows.min(self.room(same[0]).rows)
            })
    }

    /// The one place that all these rows go to, if they will be encoded there at once or nearly so.
    fn busy_place(&self, places: &[Place]) -> Option<Place> {
        let place = *places.first().filter(|&&first| first != NOWHERE)?;
        let waiting = self.gather.waiting(place);
        let reopens = self.open.by_place.is_empty()
            && !self.files[place as usize].groups.is_empty()
            && places.len() >= 64;
        let is_same = || places.iter().fold(true, |same, &other| same & (other == place));
        (waiting.inflowing == 0 && (self.open_group(place).is_some() || reopens) && is_same())
            .then_some(place)
    }

    /// Encodes a partition's waiting rows, either `all` or as far as that is worth it, and stores each file
    /// that fills.
    fn encode(&mut self, place: Place, all: bool, commit: &mut Commit<Footer>) -> Result<()> {
        while let Some(layouts) = self.catalog.layouts(place)? {
            let has_more = self.gather.waiting(place).rows > 0;
            let must_end = |open: &OpenGroup| {
                open.is_complete && has_more || !Arc::ptr_eq(&open.layout, &layouts.groups)
            };
            if self.open_group(place).is_some_and(must_end) {
                self.end_group(place)?;
            }
            // The size of a group is only a guess while the pool has it, and no file may end on a guess.
            if (has_more || self.room(place).is_used_up())
                && let Some(open) = self.open.by_place.get_mut(&place)
            {
                open.catch_up(&mut self.workers)?;
            }
            let groups = &self.files[place as usize].groups;
            let chunks = groups.last().map_or(0, |last| groups.len() * last.layout.columns.num_columns());
            if self.room(place).is_used_up() || chunks >= MAX_CHUNKS && !self.catalog.rewrites_files() {
                self.end_file(place, commit)?;
                continue;
            }
            self.write_ahead(place, &layouts.file, commit)?;
            if !has_more || !(all || self.is_ripe(place)) {
                break;
            }
            if self.shelf.is_full(0) && (self.catalog.rewrites_files() || self.shelf.can_spill()) {
                self.spill()?;
            }
            self.encode_batch(place, &layouts.groups, all)?;
            if all {
                commit.note_progress();
            }
        }
        Ok(())
    }

    fn encode_batch(&mut self, place: Place, layout: &Arc<Layout>, is_last_group: bool) -> Result<()> {
        let (room, group_rows) = (self.room(place), self.row_group_rows);
        let rows = room.rows.min(group_rows - self.open_group(place).map_or(0, |open| open.rows));
        let expected_rows = if is_last_group { self.gather.waiting(place).rows.min(rows) } else { rows };
        let page_memory = self.page_memory(place);
        let taken = self.gather.take(place, rows, room.bytes, &self.shelf)?;
        let Some(flush) = taken.first_flush() else { return Ok(()) };
        self.files[place as usize].first_flush.get_or_insert(flush);
        let workers = &mut self.workers;
        self.open.limit_pool(taken.bytes, workers)?;
        let open = match self.open.by_place.entry(place) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(none) => {
                none.insert(OpenGroup::new(Encoder::new(layout, self.encodings, expected_rows)?, page_memory))
            }
        };
        if is_last_group && self.files.len() > 1 {
            open.add_in_pool(taken, self.gather.waiting(place).rows == 0, workers)?;
        } else if self.gather.news.len() > 1 && taken.bytes >= WORTH_A_THREAD {
            open.add_in_pool(taken, false, workers)?;
        } else {
            open.add(taken, workers)?;
        }
        if open.rows >= group_rows {
            self.end_group(place)?;
        }
        while let Some(largest) = self.open.too_large() {
            self.end_group(largest)?;
        }
        Ok(())
    }

    fn end_group(&mut self, place: Place) -> Result<()> {
        let Some(open) = self.open.by_place.remove(&place) else { return Ok(()) };
        let group = open.finish(&mut self.workers)?.put_on(&self.shelf);
        let file = &mut self.files[place as usize];
        (file.rows, file.bytes) = (file.rows + group.rows as u64, file.bytes + group.bytes as u64);
        file.groups.push(group);
        Ok(())
    }

    /// Has the pool encode all of a partition's rows for a roll. Returns the layout that its file will
    /// have, unless it needs no file.
    fn encode_for_roll(&mut self, place: Place, commit: &mut Commit<Footer>) -> Result<Option<Arc<Layout>>> {
        let file = &self.files[place as usize];
        if file.groups.is_empty() && file.first_flush.is_none() && self.gather.waiting(place).rows == 0 {
            return Ok(None);
        } else if self.catalog.layouts(place)?.is_none() {
            while self.gather.take(place, usize::MAX, usize::MAX, &self.shelf)?.rows > 0 {}
            self.catalog.drop_blank_rows(place, commit);
            return Ok(None);
        }
        let layout = self.catalog.settle(place, commit)?;
        if self.catalog.rewrites_files() {
            self.reopen_last_group(place)?;
        }
        self.encode(place, true, commit)?;
        if let Some(open) =
            self.open.by_place.get_mut(&place).filter(|open| !open.is_complete && self.files.len() > 1)
        {
            open.add_in_pool(Taken::default(), true, &mut self.workers)?;
        }
        Ok(Some(layout))
    }

    /// Ends a partition's file if it has new rows, or was last written with another layout.
    fn store_for_roll(
        &mut self,
        place: Place,
        layout: &Arc<Layout>,
        commit: &mut Commit<Footer>,
    ) -> Result<()> {
        let file = &self.files[place as usize];
        if file.first_flush.is_some()
            || file.written_as.as_ref().is_some_and(|last| !Arc::ptr_eq(last, layout))
        {
            self.end_file(place, commit)?;
        }
        Ok(())
    }

    /// Has the store start on a file whose groups all have `layout`, which it will most likely end with.
    /// Little is then left to write and to sync when it ends.
    fn write_ahead(&mut self, place: Place, layout: &Arc<Layout>, commit: &mut Commit<Footer>) -> Result<()> {
        let may = (place as usize) < self.rolling.max_open_files && !self.catalog.rewrites_files();
        let file = &mut self.files[place as usize];
        if !may || file.groups.len() == file.ahead.as_ref().map_or(0, |(_, groups)| *groups) {
            return Ok(());
        } else if !file.has_only(layout) {
            file.ahead = None;
            return Ok(());
        }
        let (outlet, groups) =
            file.ahead.get_or_insert_with(|| (Outlet::new(self.catalog.new_path(place)), 0));
        assemble::write_ahead(&file.groups, outlet, commit).map(|()| *groups = file.groups.len())
    }

    /// Has a small last row group of a file with a given name wait again, in front of the rows that
    /// follow it. Otherwise each roll would leave a group of its own.
    fn reopen_last_group(&mut self, place: Place) -> Result<()> {
        let has_more = self.open_group(place).is_none() && self.gather.waiting(place).rows > 0;
        let (file, group_rows) = (&mut self.files[place as usize], self.row_group_rows);
        let is_small = |group: &mut Group| group.arrow_bytes < WORTH_A_GROUP && group.rows < group_rows;
        let Some(group) = file.groups.pop_if(|group| has_more && is_small(group)) else { return Ok(()) };
        let bytes = group.file.read()?;
        (file.rows, file.bytes) = (file.rows - group.rows as u64, file.bytes - group.bytes as u64);
        let batches = group.decode(bytes, ProjectionMask::all())?.collect::<Result<Vec<_>>>()?;
        // Which flushes these rows and those behind them are of is not known here, so all wait.
        batches.into_iter().rev().for_each(|batch| self.gather.put_back(place, batch, 0, &self.shelf));
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        self.gather.spill(&mut self.shelf, &mut self.workers)?;
        let mut groups = self.files.iter_mut().flat_map(|file| &mut file.groups);
        groups.try_for_each(|group| self.shelf.put_away(&mut group.file))
    }

    fn end_file(&mut self, place: Place, commit: &mut Commit<Footer>) -> Result<()> {
        self.end_group(place)?;
        let (layout, file) = (self.catalog.settle(place, commit)?, &mut self.files[place as usize]);
        let ahead = file.ahead.take().filter(|_| file.has_only(&layout));
        let outlet = ahead.map_or_else(|| Outlet::new(self.catalog.new_path(place)), |(outlet, _)| outlet);
        self.storing = Some(Storing { place, layout, outlet });
        self.store(commit)
    }

    /// Writes the file that is on its way to the store, if there is one.
    fn store(&mut self, commit: &mut Commit<Footer>) -> Result<()> {
        let Some(Storing { place, layout, mut outlet }) = self.storing.take() else { return Ok(()) };
        let file = &mut self.files[place as usize];
        let tools = &mut Tools { encodings: self.encodings, workers: &mut self.workers };
        let statistics = match assemble::write(&file.groups, &layout, &mut outlet, commit, tools) {
            Ok(footer) => footer,
            Err(error) => {
                self.storing = Some(Storing { place, layout, outlet });
                return Err(error);
            }
        };
        let written =
            Written { outlet, place, rows: file.rows, statistics, first_flush: file.first_flush.take() };
        self.catalog.add_file(&written, &layout);
        commit.add(written);
        if self.catalog.rewrites_files() {
            file.written_as = Some(layout);
        } else {
            *file = File::default();
        }
        Ok(())
    }

    fn forget_partitions(&mut self) {
        self.files.clear();
        self.gather = Gather::default();
    }
}

impl<C: Catalog> Format for Lake<C> {
    type Statistics = Footer;

    fn splits_at(&mut self, flush: &Flush) -> Result<bool> {
        self.catalog.splits_at(flush)
    }

    fn start_anew(&mut self, flush: &Flush, commit: &mut Commit<Footer>) -> Result<()> {
        self.forget_partitions();
        self.catalog.start_anew(flush, commit)
    }

    fn gather(&mut self, flush: &Flush, receipt: &mut Receipt) -> Result<bool> {
        let admitted = self.catalog.admit(flush, receipt)?;
        self.files.resize_with(self.catalog.places(), File::default);
        self.gather.grow_to(self.files.len());

        // A flush that repeats rows which the catalog holds back must wait as long as those do.
        let mut has_rows = self.catalog.oldest_flush().is_some();
        for Admitted { key, batch, places } in admitted {
            let rows = places.iter().filter(|&&place| place != NOWHERE).count();
            if self.may_complete(&places) {
                // Earlier flushes are kept apart from this one, so that a file which ends confirms them.
                self.gather.sort(&self.shelf, &mut self.workers)?;
                self.sorts_now = true;
            }
            match self.busy_place(&places) {
                Some(place) => self.gather.add_whole(place, batch, receipt.flush, &self.shelf),
                None if rows > 0 => self.gather.add(
                    key.as_ref(),
                    &batch,
                    &places,
                    receipt.flush,
                    &self.shelf,
                    &mut self.workers,
                )?,
                None => {}
            }
            has_rows |= rows > 0;
        }
        Ok(has_rows)
    }

    fn advance(&mut self, commit: &mut Commit<Footer>) -> Result<bool> {
        self.store(commit)?;
        let is_due =
            self.gather.inflow_bytes() as u64 >= self.rolling.max_file_bytes.min(self.sort_bytes() as u64);
        if std::mem::take(&mut self.sorts_now) || is_due {
            self.gather.sort(&self.shelf, &mut self.workers)?;
        }
        while let Some(&place) = self.gather.news.last() {
            if self.is_ripe(place) {
                self.encode(place, false, commit)?;
            }
            self.gather.news.pop();
        }
        if self.catalog.is_full() {
            Ok(false)
        } else if !self.shelf.is_full(0) {
            Ok(true)
        } else if self.catalog.rewrites_files() || self.shelf.can_spill() {
            self.spill().map(|()| true)
        } else {
            Ok(false)
        }
    }

    fn roll(&mut self, commit: &mut Commit<Footer>) -> Result<()> {
        self.store(commit)?;
        self.gather.sort(&self.shelf, &mut self.workers)?;
        self.gather.news.clear();
        // Open groups go first, which leaves the others their memory.
        let mut places = Vec::from_iter(0..self.files.len() as Place);
        places.sort_by_key(|&place| self.open_group(place).is_none());
        let mut encoding = VecDeque::new();
        for place in places {
            encoding.extend(self.encode_for_roll(place, commit)?.map(|layout| (place, layout)));
            let columns = |(_, layout): &(Place, Arc<Layout>)| layout.columns.num_columns();
            while (encoding.len() > ENCODED_AHEAD
                || encoding.iter().map(columns).sum::<usize>() > COLUMNS_AHEAD)
                && let Some((place, layout)) = encoding.pop_front()
            {
                self.store_for_roll(place, &layout, commit)?;
            }
        }
        encoding.into_iter().try_for_each(|(place, layout)| self.store_for_roll(place, &layout, commit))?;
        commit.finish()?;
        self.catalog.end_roll(commit)
    }

    fn oldest_flush(&self) -> Option<u64> {
        let encoded = self.files.iter().filter_map(|file| file.first_flush);
        encoded.chain(self.gather.oldest_flush()).chain(self.catalog.oldest_flush()).min()
    }

    fn rest(&mut self) {
        if !self.catalog.rewrites_files() {
            self.catalog.rest();
            self.forget_partitions();
        }
    }

    fn close(&mut self) -> Result<()> {
        self.catalog.close()
    }

    fn max_age(&self, last_roll: Duration) -> Duration {
        // Writing a growing file again and again may take a tenth of the time.
        self.rolling.max_file_age.max(if self.catalog.rewrites_files() {
            10 * last_roll
        } else {
            Duration::ZERO
        })
    }
}
