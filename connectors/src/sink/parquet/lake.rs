//! Takes each partition's rows through the stages, from gathering to a stored file.
//!
//! One row group is open at a time, however many partitions there are. A partition gets it when
//! enough of its rows wait, and otherwise when its file ends.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use millpond_core::{Flush, OnConflict, Result};
use parquet::arrow::ProjectionMask;

use super::assemble::{self, Footer};
use super::dataset::{Context, Dataset};
use super::gather::{BATCH_BYTES, Gather};
use super::group::{Encoder, Group, Layout};
use super::intake::Intake;
use super::types;
use crate::sink::Rolling;
use crate::sink::commit::{Commit, Outlet, Receipt, Written};
use crate::sink::format::Format;
use crate::sink::placement::{NOWHERE, Place, Placement};
use crate::sink::rolling::Room;
use crate::sink::shelf::Shelf;

/// With this many bytes waiting, a partition opens a row group if no other has one open.
const WORTH_A_GROUP: usize = BATCH_BYTES / 2;
/// With this many, it ends another partition's row group to open its own.
const MAX_WAITING_BYTES: usize = 256 << 20;
/// A rolled file ends at this many column chunks. Its footer takes about a kilobyte for each, in memory.
pub(super) const MAX_CHUNKS: usize = 65_536;
/// With more datasets than this, those that a roll did not touch are forgotten.
const KEPT_DATASETS: usize = 1024;

/// The encoded part of a partition's file.
#[derive(Default)]
struct File {
    groups: Vec<Group>,
    /// These count the groups.
    rows: u64,
    bytes: u64,
    /// The earliest flush that waits for its encoded rows, those of an open group included.
    first_flush: Option<u64>,
    /// For a file with a given name: the layout that it was last written with.
    written_as: Option<Arc<Layout>>,
}

/// A file on its way to the store.
struct Storing {
    /// None for a schema file.
    place: Option<Place>,
    layout: Arc<Layout>,
    outlet: Outlet,
}

pub(super) struct Lake {
    context: Context,
    placement: Placement,
    rolling: Rolling,
    /// Whether each table is a dataset of its own.
    per_table: bool,
    datasets: HashMap<Option<Arc<str>>, Dataset>,
    intake: Intake,
    shelf: Shelf,
    gather: Gather,
    /// By place.
    files: Vec<File>,
    open: Option<(Place, Encoder)>,
    storing: Option<Storing>,
    /// Whether some partition may have enough rows to encode.
    has_ripe: bool,
    last_flush: u64,
}

impl Lake {
    pub(super) fn new(context: Context, placement: Placement, shelf: Shelf) -> Self {
        let rolling = &context.options.rolling;
        Self {
            rolling: if placement.names_folders() { rolling.clone() } else { rolling.unlimited() },
            per_table: context.options.keeps_tables_apart(),
            context,
            placement,
            datasets: HashMap::new(),
            intake: Intake::default(),
            shelf,
            gather: Gather::default(),
            files: Vec::new(),
            open: None,
            storing: None,
            has_ripe: false,
            last_flush: 0,
        }
    }

    /// A file with a given name is written again, whole, at each roll that has brought it rows.
    fn names_files(&self) -> bool {
        !self.placement.names_folders()
    }

    fn dataset(&mut self, place: Place) -> (&mut Dataset, &mut Context) {
        self.dataset_of(self.placement.partitions()[place as usize].table.clone().as_ref())
    }

    fn dataset_of(&mut self, table: Option<&Arc<str>>) -> (&mut Dataset, &mut Context) {
        let table = table.filter(|_| self.per_table).cloned();
        let dataset = self
            .datasets
            .entry(table)
            .or_insert_with_key(|table| Dataset::open(table.clone(), &mut self.context));
        (dataset, &mut self.context)
    }

    fn open_group(&self, place: Place) -> Option<&Encoder> {
        self.open.as_ref().filter(|(owner, _)| *owner == place).map(|(_, encoder)| encoder)
    }

    /// What a partition's file can take beyond its encoded rows.
    fn room(&self, place: Place) -> Room {
        let (file, open) = (&self.files[place as usize], self.open_group(place));
        let (rows, bytes) = open.map_or((0, 0), |open| (open.rows as u64, open.bytes as u64));
        self.rolling.room(file.rows + rows, file.bytes + bytes)
    }

    fn is_ripe(&self, place: Place) -> bool {
        let waiting = self.gather.waiting(place);
        self.open_group(place).is_some()
            || self.open.is_none() && waiting.bytes >= WORTH_A_GROUP
            || waiting.rows >= self.context.options.row_group_rows.min(self.room(place).rows)
            || waiting.bytes as u64 >= self.rolling.max_file_bytes.min(MAX_WAITING_BYTES as u64)
    }

    /// Under `max_file_rows`, whether rows that go to `places` may complete a row group or a file. Other
    /// limits can wait for the next sorted batch.
    fn may_complete(&self, places: &[Place]) -> bool {
        self.rolling.max_file_rows.is_some()
            && places.chunk_by(|a, b| a == b).filter(|same| same[0] != NOWHERE).any(|same| {
                let (waiting, group_rows) =
                    (self.gather.waiting(same[0]), self.context.options.row_group_rows);
                waiting.rows + waiting.inflowing + places.len() >= group_rows.min(self.room(same[0]).rows)
            })
    }

    /// Encodes a partition's waiting rows, either `all` or while it is ripe, and stores each file that fills.
    fn encode(&mut self, place: Place, all: bool, commit: &mut Commit<Footer>) -> Result<()> {
        while !self.dataset(place).0.is_blank() {
            let file = &self.files[place as usize];
            let chunks =
                file.groups.last().map_or(0, |last| file.groups.len() * last.layout.columns.num_columns());
            if self.room(place).is_used_up() || chunks >= MAX_CHUNKS && !self.names_files() {
                self.end_file(place, commit)?;
            }
            if self.gather.waiting(place).rows == 0 || !all && !self.is_ripe(place) {
                break;
            }
            if self.shelf.is_full(0) && (self.names_files() || self.shelf.can_spill()) {
                self.spill()?;
            }
            self.encode_batch(place, all)?;
            commit.note_progress();
        }
        Ok(())
    }

    fn encode_batch(&mut self, place: Place, is_last_group: bool) -> Result<()> {
        let (dataset, context) = self.dataset(place);
        let layout = dataset.layouts(context)?.groups;
        if self.open_group(place).is_none_or(|open| !Arc::ptr_eq(&open.layout, &layout)) {
            self.end_group()?;
        }
        let (room, options) = (self.room(place), &self.context.options);
        let (group_rows, encodings) = (options.row_group_rows, Some(options.encodings));
        let rows = room.rows.min(group_rows - self.open_group(place).map_or(0, |open| open.rows));
        let expected_rows = if is_last_group { self.gather.waiting(place).rows.min(rows) } else { rows };
        let Some((batch, flush)) = self.gather.take(place, rows.max(1), room.bytes, &self.shelf)? else {
            return Ok(());
        };
        self.files[place as usize].first_flush.get_or_insert(flush);
        let batch = types::convert(&batch, &layout.schema)?;
        if self.open.as_mut().is_some_and(|(_, open)| !open.takes(&batch)) {
            self.end_group()?;
        }
        match &mut self.open {
            Some((_, open)) => open.add(&batch)?,
            none => *none = Some((place, Encoder::new(&layout, &batch, expected_rows, encodings)?)),
        }
        if self.open_group(place).is_some_and(|open| open.rows >= group_rows || open.is_full()) {
            self.end_group()?;
        }
        Ok(())
    }

    fn end_group(&mut self) -> Result<()> {
        let Some((place, encoder)) = self.open.take() else { return Ok(()) };
        let (layout, rows, arrow_bytes) = (encoder.layout.clone(), encoder.rows, encoder.arrow_bytes);
        let (bytes, file) = (encoder.finish()?, &mut self.files[place as usize]);
        (file.rows, file.bytes) = (file.rows + rows as u64, file.bytes + bytes.len() as u64);
        file.groups.push(Group { file: self.shelf.keep(bytes), layout, rows, arrow_bytes });
        Ok(())
    }

    /// Has a small last row group of a file with a given name wait again, in front of the rows that
    /// follow it. Otherwise each roll would leave a group of its own.
    fn reopen_last_group(&mut self, place: Place) -> Result<()> {
        let has_more = self.open_group(place).is_none() && self.gather.waiting(place).rows > 0;
        let (file, group_rows) = (&mut self.files[place as usize], self.context.options.row_group_rows);
        let is_small = |group: &mut Group| group.arrow_bytes < WORTH_A_GROUP && group.rows < group_rows;
        let Some(group) = file.groups.pop_if(|group| has_more && is_small(group)) else { return Ok(()) };
        let bytes = group.file.read()?;
        (file.rows, file.bytes) = (file.rows - group.rows as u64, file.bytes - bytes.len() as u64);
        let batches = group.decode(bytes, ProjectionMask::all())?.collect::<Result<Vec<_>>>()?;
        // Which flushes these rows and those behind them are of is not known here, so all wait.
        batches.into_iter().rev().for_each(|batch| self.gather.put_back(place, batch, 0, &self.shelf));
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        self.gather.spill(&mut self.shelf)?;
        let mut groups = self.files.iter_mut().flat_map(|file| &mut file.groups);
        groups.try_for_each(|group| self.shelf.put_away(&mut group.file))
    }

    /// Settles the schema of a partition's file, and gives the folder a schema file if it needs one.
    fn settle(&mut self, place: Place, commit: &mut Commit<Footer>) -> Result<Arc<Layout>> {
        let flush = self.last_flush;
        let (dataset, context) = self.dataset(place);
        let schema_file = dataset.settle(flush, context)?;
        let layout = dataset.layouts(context)?.file;
        if let Some(path) = schema_file {
            dataset.add_file(&path, &layout, context);
            self.storing = Some(Storing { place: None, layout: layout.clone(), outlet: Outlet::new(path) });
            self.store(commit)?;
        }
        Ok(layout)
    }

    fn end_file(&mut self, place: Place, commit: &mut Commit<Footer>) -> Result<()> {
        if self.open_group(place).is_some() {
            self.end_group()?;
        }
        let (layout, path) = (self.settle(place, commit)?, self.placement.new_path(place, "parquet"));
        let (dataset, context) = self.dataset(place);
        dataset.add_file(&path, &layout, context);
        self.storing = Some(Storing { place: Some(place), layout, outlet: Outlet::new(path) });
        self.store(commit)
    }

    /// Writes the file that is on its way to the store, if there is one.
    fn store(&mut self, commit: &mut Commit<Footer>) -> Result<()> {
        let Some(Storing { place, layout, mut outlet }) = self.storing.take() else { return Ok(()) };
        let (names_files, mut no_rows) = (self.names_files(), File::default());
        let file = place.map_or(&mut no_rows, |place| &mut self.files[place as usize]);
        let statistics = match assemble::write(&file.groups, &layout, &mut outlet, commit) {
            Ok(footer) => footer,
            Err(error) => {
                self.storing = Some(Storing { place, layout, outlet });
                return Err(error);
            }
        };
        let first_flush = file.first_flush.take();
        commit.add(Written {
            outlet,
            place: place.unwrap_or(NOWHERE),
            rows: file.rows,
            statistics,
            first_flush,
        });
        if names_files {
            file.written_as = Some(layout);
        } else {
            *file = File::default();
        }
        // A reader must never find files with the new columns before it finds the schema file.
        if place.is_none() { commit.finish() } else { Ok(()) }
    }

    /// Counts the rows that no file can hold, since no column is known, as dropped.
    fn drop_blank_rows(&mut self, place: Place, commit: &mut Commit<Footer>) -> Result<()> {
        while self.gather.take(place, usize::MAX, usize::MAX, &self.shelf)?.is_some() {}
        let (dataset, context) = self.dataset(place);
        for (flush, rows) in dataset.blank_rows.drain(..) {
            commit.discard(flush, rows);
            let message =
                "a Parquet file needs a column, so rows that have none are dropped until one is known";
            context.warn_once("blank", message);
        }
        Ok(())
    }

    fn forget_partitions(&mut self) {
        self.placement.clear();
        self.files.clear();
        self.gather = Gather::default();
    }

    fn places(&self) -> std::ops::Range<Place> {
        0..self.files.len() as Place
    }
}

impl Format for Lake {
    type Statistics = Footer;

    fn splits_at(&mut self, flush: &Flush) -> bool {
        if self.context.options.on_conflict != OnConflict::Split {
            return false;
        }
        let conflict = flush.tables().iter().find_map(|table| {
            let proposal = self.dataset_of(Some(&table.table)).0.columns.propose(&table.batch).ok()?;
            proposal.conflicts.into_iter().next()
        });
        let Some((_, reason)) = conflict else { return false };
        let result = "so new files start, which cannot be read together with the earlier ones";
        self.context.warn_once("split", format_args!("{reason}, {result}"));
        true
    }

    fn start_anew(&mut self) {
        // The folder has no one schema any more.
        self.context.contents = None;
        self.datasets.clear();
        self.forget_partitions();
        self.placement.rename_files();
    }

    fn gather(&mut self, flush: &Flush, receipt: &mut Receipt) -> Result<bool> {
        let by_table = self.per_table || !self.names_files();
        let mut places = self.placement.divide(flush, by_table, receipt, &self.context.log)?;
        self.last_flush = receipt.flush;
        for place in self.files.len()..self.placement.partitions().len() {
            self.dataset(place as Place).0.partitions += 1;
            self.files.push(File::default());
            receipt.note_progress();
        }
        self.gather.grow_to(self.files.len());

        let mut admitted = Vec::new();
        for (table, places) in flush.tables().iter().zip(&mut places) {
            let key = Some(table.table.clone()).filter(|_| self.per_table);
            let has_rows = places.iter().any(|&place| place != NOWHERE);
            let Some(dataset) = self.datasets.get_mut(&key).filter(|_| has_rows) else { continue };
            let batch = self.intake.admit(table, places, dataset, &self.context, receipt);
            let batch = batch.map_err(|error| error.at(format_args!("table {:?}", table.table)))?;
            admitted.push((by_table.then_some(&table.table), key, batch, &*places));
        }

        let mut has_rows = false;
        for (table, key, batch, places) in admitted {
            let rows = places.iter().filter(|&&place| place != NOWHERE).count();
            if let Some(dataset) = self.datasets.get_mut(&key).filter(|dataset| dataset.is_blank()) {
                dataset.blank_rows.push((receipt.flush, rows));
            }
            if self.may_complete(places) {
                // Earlier flushes are kept apart from this one, so that a file which ends confirms them.
                self.gather.sort(&self.shelf)?;
                self.has_ripe = true;
            }
            if rows > 0 {
                self.gather.add(table, &batch, places, receipt.flush, &self.shelf)?;
                has_rows = true;
            }
        }
        Ok(has_rows)
    }

    fn advance(&mut self, commit: &mut Commit<Footer>) -> Result<bool> {
        self.store(commit)?;
        self.has_ripe |=
            self.gather.inflow_bytes() as u64 >= self.rolling.max_file_bytes.min(BATCH_BYTES as u64);
        if self.has_ripe {
            self.gather.sort(&self.shelf)?;
            // The open group takes its rows before another partition ends it.
            for place in self.open.as_ref().map(|(place, _)| *place).into_iter().chain(self.places()) {
                if self.is_ripe(place) {
                    self.encode(place, false, commit)?;
                }
            }
            self.has_ripe = false;
        }
        if !self.shelf.is_full(0) {
            Ok(true)
        } else if self.names_files() || self.shelf.can_spill() {
            self.spill().map(|()| true)
        } else {
            Ok(false)
        }
    }

    fn roll(&mut self, commit: &mut Commit<Footer>) -> Result<()> {
        self.store(commit)?;
        self.gather.sort(&self.shelf)?;
        for place in self.open.as_ref().map(|(place, _)| *place).into_iter().chain(self.places()) {
            let file = &self.files[place as usize];
            if file.groups.is_empty() && file.first_flush.is_none() && self.gather.waiting(place).rows == 0 {
                continue;
            } else if self.dataset(place).0.is_blank() {
                self.drop_blank_rows(place, commit)?;
                continue;
            }
            let layout = self.settle(place, commit)?;
            if self.names_files() {
                self.reopen_last_group(place)?;
            }
            self.encode(place, true, commit)?;
            let file = &self.files[place as usize];
            if file.first_flush.is_some()
                || file.written_as.as_ref().is_some_and(|last| !Arc::ptr_eq(last, &layout))
            {
                self.end_file(place, commit)?;
            }
        }
        self.datasets.values_mut().for_each(|dataset| dataset.blank_rows.clear());
        Ok(())
    }

    fn oldest_flush(&self) -> Option<u64> {
        self.files.iter().filter_map(|file| file.first_flush).chain(self.gather.oldest_flush()).min()
    }

    fn rest(&mut self) {
        if self.names_files() {
            return;
        }
        if self.datasets.len() > KEPT_DATASETS {
            self.datasets.retain(|_, dataset| dataset.partitions > 0);
        }
        self.datasets.values_mut().for_each(Dataset::rest);
        self.forget_partitions();
    }

    fn max_age(&self, last_roll: Duration) -> Duration {
        // Writing a growing file again and again may take a tenth of the time.
        self.rolling.max_file_age.max(if self.names_files() { 10 * last_roll } else { Duration::ZERO })
    }
}
