//! A plain folder of Parquet files, whose schema is whatever its files have.

use std::collections::HashMap;
use std::sync::Arc;

use millpond_core::{Flush, OnConflict, Result};

use super::assemble::{self, Footer};
use super::catalog::{Admitted, Catalog};
use super::columns::Columns;
use super::dataset::{Context, Dataset};
use super::intake::Intake;
use super::layout::{Layout, Layouts};
use crate::sink::commit::{Commit, Outlet, Receipt, Written};
use crate::sink::placement::{NOWHERE, Place, Placement};

/// With more datasets than this, those that a roll did not touch are forgotten.
const KEPT_DATASETS: usize = 1024;

pub(super) struct PlainFolder {
    context: Context,
    placement: Placement,
    /// Whether each table is a dataset of its own.
    per_table: bool,
    datasets: HashMap<Option<Arc<str>>, Dataset>,
    intake: Intake,
    /// A schema file that the store has yet to take.
    schema_file: Option<(Outlet, Arc<Layout>)>,
    last_flush: u64,
}

impl PlainFolder {
    pub(super) fn new(context: Context, placement: Placement) -> Self {
        Self {
            per_table: context.options.keeps_tables_apart(),
            context,
            placement,
            datasets: HashMap::new(),
            intake: Intake::default(),
            schema_file: None,
            last_flush: 0,
        }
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

    /// Has the store take the schema file that waits, if there is one.
    fn store_schema_file(&mut self, commit: &mut Commit<Footer>) -> Result<()> {
        let Some((mut outlet, layout)) = self.schema_file.take() else { return Ok(()) };
        match assemble::write_empty(&layout, &mut outlet, commit) {
            Ok(statistics) => {
                commit.add(Written { outlet, place: NOWHERE, rows: 0, statistics, first_flush: None });
                // A reader must never find files with the new columns before it finds the schema file.
                commit.finish()
            }
            Err(error) => {
                self.schema_file = Some((outlet, layout));
                Err(error)
            }
        }
    }
}

impl Catalog for PlainFolder {
    fn splits_at(&mut self, flush: &Flush) -> Result<bool> {
        if self.context.options.on_conflict != OnConflict::Split {
            return Ok(false);
        }
        // Tables that share their files may also conflict with each other.
        let mut shared: Option<Columns> = None;
        for table in flush.tables() {
            let (per_table, own) = (self.per_table, &self.dataset_of(Some(&table.table)).0.columns);
            let Ok(proposal) = shared.as_ref().unwrap_or(own).propose(&table.batch) else { continue };
            if let Some((_, reason)) = proposal.conflicts.first() {
                let result = "so new files start, which cannot be read together with the earlier ones";
                self.context.warn_once("split", format_args!("{reason}, {result}"));
                return Ok(true);
            }
            shared = proposal.changed.filter(|_| !per_table).or(shared);
        }
        Ok(false)
    }

    fn start_anew(&mut self, flush: &Flush, _: &mut Commit<Footer>) -> Result<()> {
        if !self.per_table {
            // The folder has no one schema any more, so its tables need not agree either.
            (self.context.contents, self.per_table) = (None, !self.rewrites_files());
            self.datasets.clear();
        }
        for table in flush.tables() {
            let (dataset, context) = self.dataset_of(Some(&table.table));
            if dataset.columns.propose(&table.batch).is_ok_and(|proposal| !proposal.conflicts.is_empty()) {
                dataset.split(context);
            }
        }
        self.datasets.values_mut().for_each(Dataset::rest);
        self.placement.clear();
        self.placement.rename_files();
        Ok(())
    }

    fn admit(&mut self, flush: &Flush, receipt: &mut Receipt) -> Result<Vec<Admitted>> {
        let (by_table, known_places) = (self.per_table || !self.rewrites_files(), self.places());
        let places = self.placement.divide(flush, by_table, receipt, &self.context.log)?;
        self.last_flush = receipt.flush;
        for place in known_places..self.places() {
            self.dataset(place as Place).0.partitions += 1;
            receipt.note_progress();
        }

        let mut admitted = Vec::new();
        for (table, mut places) in flush.tables().iter().zip(places) {
            let key = Some(table.table.clone()).filter(|_| self.per_table);
            let has_rows = places.iter().any(|&place| place != NOWHERE);
            let Some(dataset) = self.datasets.get_mut(&key).filter(|_| has_rows) else { continue };
            let batch = self.intake.admit(table, &mut places, dataset, &mut self.context, receipt);
            let batch = batch.map_err(|error| error.at(format_args!("table {:?}", table.table)))?;
            admitted.push(Admitted { key: by_table.then(|| table.table.clone()), batch, places });
        }
        for Admitted { key, places, .. } in &admitted {
            if let (dataset, _) = self.dataset_of(key.as_ref())
                && dataset.is_blank()
            {
                let rows = places.iter().filter(|&&place| place != NOWHERE).count();
                dataset.blank_rows.push((receipt.flush, rows));
            }
        }
        Ok(admitted)
    }

    fn places(&self) -> usize {
        self.placement.partitions().len()
    }

    fn leaves(&self) -> Option<usize> {
        self.datasets.values().next().filter(|_| self.datasets.len() == 1).map(|only| only.columns.leaves())
    }

    fn layouts(&mut self, place: Place) -> Result<Option<Layouts>> {
        let (dataset, context) = self.dataset(place);
        (!dataset.is_blank()).then(|| dataset.layouts(context)).transpose()
    }

    fn drop_blank_rows(&mut self, place: Place, commit: &mut Commit<Footer>) {
        let (dataset, context) = self.dataset(place);
        for (flush, rows) in dataset.blank_rows.drain(..) {
            commit.discard(flush, rows);
            let message =
                "a Parquet file needs a column, so rows that have none are dropped until one is known";
            context.warn_once("blank", message);
        }
    }

    /// Gives the folder a schema file first, if it needs one.
    fn settle(&mut self, place: Place, commit: &mut Commit<Footer>) -> Result<Arc<Layout>> {
        self.store_schema_file(commit)?;
        let flush = self.last_flush;
        let (dataset, context) = self.dataset(place);
        let schema_file = dataset.settle(flush, context)?;
        let layout = dataset.layouts(context)?.file;
        if let Some(path) = schema_file {
            dataset.add_file(&path, &layout);
            self.schema_file = Some((Outlet::new(path), layout.clone()));
            self.store_schema_file(commit)?;
        }
        Ok(layout)
    }

    fn new_path(&self, place: Place) -> String {
        self.placement.new_path(place, "parquet")
    }

    fn add_file(&mut self, file: &Written<Footer>, layout: &Arc<Layout>) {
        self.dataset(file.place).0.add_file(file.outlet.path(), layout);
    }

    /// Covers what other writers have ended beside the roll's files.
    fn end_roll(&mut self, commit: &mut Commit<Footer>) -> Result<()> {
        self.store_schema_file(commit)?;
        for table in Vec::from_iter(self.datasets.keys().cloned()) {
            commit.note_progress();
            let (dataset, context) = self.dataset_of(table.as_ref());
            dataset.blank_rows.clear();
            if let Some(path) = dataset.review(context)? {
                let layout = dataset.layouts(context)?.file;
                dataset.add_file(&path, &layout);
                self.schema_file = Some((Outlet::new(path), layout));
                self.store_schema_file(commit)?;
            }
        }
        Ok(())
    }

    fn rewrites_files(&self) -> bool {
        !self.placement.names_folders()
    }

    fn rest(&mut self) {
        if self.datasets.len() > KEPT_DATASETS {
            self.datasets.retain(|_, dataset| dataset.partitions > 0);
        }
        self.datasets.values_mut().for_each(Dataset::rest);
        self.placement.clear();
    }
}
