//! The catalog of a plain folder of Parquet files, which has no schema but that of its files.

use std::collections::HashMap;
use std::sync::Arc;

use millpond_core::{Flush, OnConflict, Result};

use super::admission::Admission;
use super::assemble::{self, FileFooter};
use super::catalog::{Admitted, Catalog};
use super::columns::{ColumnConflict, DatasetColumns};
use super::dataset::{BlankRows, Dataset, DatasetContext};
use super::layout::{FileLayout, FileLayouts};
use crate::sink::commit::{Committer, FlushReceipt, OutputFile, WrittenFile};
use crate::sink::partition_id::{NO_PARTITION, PartitionId};
use crate::sink::placement::Placement;

/// With more datasets than this, those that a roll did not touch are forgotten.
const KEPT_DATASETS: usize = 1024;

pub(super) struct PlainFolder {
    context: DatasetContext,
    placement: Placement,
    /// Whether each table is a dataset of its own.
    per_table: bool,
    datasets: HashMap<Option<Arc<str>>, Dataset>,
    admission: Admission,
    /// A schema file that has not yet been written to the store. It is kept across transient errors.
    schema_file: Option<(OutputFile, Arc<FileLayout>)>,
    last_flush: u64,
}

impl PlainFolder {
    pub(super) fn new(context: DatasetContext, placement: Placement) -> Self {
        Self {
            per_table: context.options.keeps_tables_apart(),
            context,
            placement,
            datasets: HashMap::new(),
            admission: Admission::default(),
            schema_file: None,
            last_flush: 0,
        }
    }

    fn dataset(&mut self, partition_id: PartitionId) -> (&mut Dataset, &mut DatasetContext) {
        self.dataset_of(self.placement.partitions()[partition_id as usize].table.clone().as_ref())
    }

    fn dataset_of(&mut self, table: Option<&Arc<str>>) -> (&mut Dataset, &mut DatasetContext) {
        let table = table.filter(|_| self.per_table).cloned();
        let dataset = self
            .datasets
            .entry(table)
            .or_insert_with_key(|table| Dataset::open(table.clone(), &mut self.context));
        (dataset, &mut self.context)
    }

    /// Writes the file in `schema_file` to the store, if there is one.
    fn store_schema_file(&mut self, commit: &mut Committer<FileFooter>) -> Result<()> {
        let Some((mut output, layout)) = self.schema_file.take() else { return Ok(()) };
        match assemble::write_empty(&layout, &mut output, commit) {
            Ok(statistics) => {
                commit.add(WrittenFile {
                    output,
                    partition_id: NO_PARTITION,
                    rows: 0,
                    statistics,
                    first_flush: None,
                });
                // A reader must never find files with the new columns before it finds the schema file.
                commit.finish()
            }
            Err(error) => {
                self.schema_file = Some((output, layout));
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
        let mut shared: Option<DatasetColumns> = None;
        for table in flush.tables() {
            let per_table = self.per_table;
            let (dataset, _) = self.dataset_of(Some(&table.table));
            let Ok(proposal) = shared.as_ref().unwrap_or(&dataset.columns).propose(&table.batch) else {
                continue;
            };
            if let Some(ColumnConflict { reason, .. }) = proposal.conflicts.first() {
                let result = "so new files start, which cannot be read together with the earlier ones";
                self.context.warnings.once("split", format_args!("{reason}, {result}"));
                return Ok(true);
            }
            shared = proposal.changed.filter(|_| !per_table).or(shared);
        }
        Ok(false)
    }

    fn start_split(&mut self, flush: &Flush, _: &mut Committer<FileFooter>) -> Result<()> {
        if !self.per_table {
            // The folder no longer has a single schema, so its tables need not agree with each other either.
            self.context.contents = None;
            self.per_table = !self.rewrites_files();
            self.datasets.clear();
        }
        for table in flush.tables() {
            let (dataset, context) = self.dataset_of(Some(&table.table));
            if dataset.columns.propose(&table.batch).is_ok_and(|proposal| !proposal.conflicts.is_empty()) {
                dataset.split(context);
            }
        }
        self.datasets.values_mut().for_each(Dataset::reset);
        self.placement.clear();
        self.placement.rename_files();
        Ok(())
    }

    fn admit(&mut self, flush: &Flush, receipt: &mut FlushReceipt) -> Result<Vec<Admitted>> {
        let (by_table, known_partitions) = (self.per_table || !self.rewrites_files(), self.partition_count());
        let partition_ids = self.placement.divide(flush, by_table, receipt, &self.context.log)?;
        self.last_flush = receipt.flush;
        for partition_id in known_partitions..self.partition_count() {
            let (dataset, _) = self.dataset(partition_id as PartitionId);
            dataset.partition_count += 1;
            receipt.note_progress();
        }

        let mut admitted = Vec::new();
        for (table, mut partition_ids) in flush.tables().iter().zip(partition_ids) {
            let key = Some(table.table.clone()).filter(|_| self.per_table);
            let has_rows = partition_ids.iter().any(|&partition_id| partition_id != NO_PARTITION);
            let Some(dataset) = self.datasets.get_mut(&key).filter(|_| has_rows) else { continue };
            let batch = self.admission.admit(table, &mut partition_ids, dataset, &mut self.context, receipt);
            let batch = batch.map_err(|error| error.at(format_args!("table {:?}", table.table)))?;
            admitted.push(Admitted { key: by_table.then(|| table.table.clone()), batch, partition_ids });
        }
        for Admitted { key, partition_ids, .. } in &admitted {
            if let (dataset, _) = self.dataset_of(key.as_ref())
                && dataset.is_blank()
            {
                let rows = partition_ids.iter().filter(|&&partition_id| partition_id != NO_PARTITION).count();
                dataset.blank_rows.push(BlankRows { flush: receipt.flush, rows });
            }
        }
        Ok(admitted)
    }

    fn partition_count(&self) -> usize {
        self.placement.partitions().len()
    }

    fn leaves(&self) -> Option<usize> {
        self.datasets.values().next().filter(|_| self.datasets.len() == 1).map(|only| only.columns.leaves())
    }

    fn layouts(&mut self, partition_id: PartitionId) -> Result<Option<FileLayouts>> {
        let (dataset, context) = self.dataset(partition_id);
        (!dataset.is_blank()).then(|| dataset.layouts(context)).transpose()
    }

    fn drop_blank_rows(&mut self, partition_id: PartitionId, commit: &mut Committer<FileFooter>) {
        let (dataset, context) = self.dataset(partition_id);
        for BlankRows { flush, rows } in dataset.blank_rows.drain(..) {
            commit.discard(flush, rows);
            let message =
                "a Parquet file needs a column, so rows that have none are dropped until one is known";
            context.warnings.once("blank", message);
        }
    }

    /// Writes a schema file first, if the folder needs one.
    fn fix_layout(
        &mut self,
        partition_id: PartitionId,
        commit: &mut Committer<FileFooter>,
    ) -> Result<Arc<FileLayout>> {
        self.store_schema_file(commit)?;
        let flush = self.last_flush;
        let (dataset, context) = self.dataset(partition_id);
        let schema_file = dataset.fix_layout(flush, context)?;
        let layout = dataset.layouts(context)?.file;
        if let Some(path) = schema_file {
            dataset.add_file(&path, &layout);
            self.schema_file = Some((OutputFile::new(path), layout.clone()));
            self.store_schema_file(commit)?;
        }
        Ok(layout)
    }

    fn new_path(&self, partition_id: PartitionId) -> String {
        self.placement.new_path(partition_id, "parquet")
    }

    fn add_file(&mut self, file: &WrittenFile<FileFooter>, layout: &Arc<FileLayout>) {
        let (dataset, _) = self.dataset(file.partition_id);
        dataset.add_file(file.output.path(), layout);
    }

    /// Writes a schema file if other writers have finished files with other columns during the roll.
    fn end_roll(&mut self, commit: &mut Committer<FileFooter>) -> Result<()> {
        self.store_schema_file(commit)?;
        for table in Vec::from_iter(self.datasets.keys().cloned()) {
            commit.note_progress();
            let (dataset, context) = self.dataset_of(table.as_ref());
            dataset.blank_rows.clear();
            if let Some(path) = dataset.review(context)? {
                let layout = dataset.layouts(context)?.file;
                dataset.add_file(&path, &layout);
                self.schema_file = Some((OutputFile::new(path), layout));
                self.store_schema_file(commit)?;
            }
        }
        Ok(())
    }

    fn rewrites_files(&self) -> bool {
        !self.placement.names_folders()
    }

    fn reset(&mut self) {
        if self.datasets.len() > KEPT_DATASETS {
            self.datasets.retain(|_, dataset| dataset.partition_count > 0);
        }
        self.datasets.values_mut().for_each(Dataset::reset);
        self.placement.clear();
    }
}
