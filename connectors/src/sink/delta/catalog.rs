//! Presents a sink's Delta tables to the lake as its catalog.

use std::sync::Arc;

use millpond_core::{Error, Flush, Logger, Result};

use super::actions::DataFile;
use super::pending::{PartitionLocation, PendingRows};
use super::prepare::{PreparedFlush, WantedColumns};
use super::publish::WideningRefusal;
use super::statistics;
use super::table::NewFile;
use super::tables::OpenTables;
use crate::sink::commit::{Committer, FlushReceipt, WrittenFile};
use crate::sink::name;
use crate::sink::parquet::{Admitted, Catalog, FileFooter, FileLayout, FileLayouts, types};
use crate::sink::partition_id::{NO_PARTITION, PartitionId};
use crate::sink::warnings::Warnings;

pub(super) struct DeltaCatalog {
    tables: OpenTables,
    max_partitions: usize,
    /// The flush that `splits_at` has seen, and that `admit` gets next.
    prepared: PreparedFlush,
    pending: PendingRows,
    /// An error after which the ledgers no longer match the files, so that nothing may be committed.
    broken: Option<Error>,
    log: Logger,
    warnings: Warnings,
}

impl DeltaCatalog {
    pub(super) fn new(tables: OpenTables, max_partitions: usize, log: &Logger) -> Self {
        Self {
            tables,
            max_partitions,
            prepared: PreparedFlush::default(),
            pending: PendingRows::default(),
            broken: None,
            log: log.clone(),
            warnings: Warnings::new(log),
        }
    }

    /// Prepares a flush, and returns a table that must be widened for it, if there is one.
    fn prepare(&mut self, flush: &Flush) -> Result<Option<WantedColumns>> {
        self.prepared = PreparedFlush::new(flush, &mut self.tables)?;
        Ok(self.prepared.next_to_widen(&self.tables.list))
    }

    fn location(&self, partition_id: PartitionId) -> PartitionLocation {
        self.pending.locations[partition_id as usize]
    }

    fn layout(&mut self, partition_id: PartitionId) -> Result<Arc<FileLayout>> {
        let PartitionLocation { table, .. } = self.location(partition_id);
        self.tables.list[table].layout()
    }
}

impl Catalog for DeltaCatalog {
    /// A column is widened in a commit of its own, after the rows that came with its old type.
    fn splits_at(&mut self, flush: &Flush) -> Result<bool> {
        Ok(self.prepare(flush)?.is_some())
    }

    fn start_split(&mut self, flush: &Flush, commit: &mut Committer<FileFooter>) -> Result<()> {
        self.reset();
        // A column that cannot be widened is frozen, so the next round no longer asks for it.
        while let Some(WantedColumns { table, fields }) = self.prepare(flush)? {
            let table = &mut self.tables.list[table];
            match table.widen(&fields, commit)? {
                Some(WideningRefusal { path: Some(path), reason })
                    if !table.frozen.by_path.contains_key(&path) =>
                {
                    table.frozen.by_path.insert(path, reason);
                }
                Some(WideningRefusal { reason, .. }) => table.frozen.all = Some(reason),
                None => self
                    .log
                    .info(format_args!("widened columns of the Delta table {}", table.log.storage.shown)),
            }
            table.reset();
        }
        Ok(())
    }

    fn admit(&mut self, flush: &Flush, receipt: &mut FlushReceipt) -> Result<Vec<Admitted>> {
        self.prepared.check_columns(&self.tables.list, flush)?;
        let prepared = std::mem::take(&mut self.prepared);
        let mut admitted = Vec::with_capacity(prepared.batches.len());
        for (rows, fitted) in flush.tables().iter().zip(&prepared.batches) {
            let table = &mut self.tables.list[fitted.table];
            let fields = prepared.wanted_for(fitted.table).unwrap_or(table.fields()).clone();
            let mut partition_ids = if table.has_file_columns(&fields) {
                self.pending.divide(table, rows, fitted, &fields, self.max_partitions)?
            } else {
                let message =
                    "a Delta table needs a column, so rows that have none are dropped until one is known";
                self.warnings.once("blank", message);
                receipt.discard(rows.batch.num_rows());
                vec![NO_PARTITION; rows.batch.num_rows()]
            };
            if self.pending.had_empty_text {
                self.warnings.once(
                    "empty",
                    "Delta has no partition for empty text, so such a value reads back as null",
                );
            }
            fitted.reject_misfits(table, rows, &mut partition_ids, receipt)?;
            if let Some(path) = &fitted.fit.lost_digits {
                let message = format_args!(
                    "a time in column {path:?} has digits finer than a microsecond, which a Delta table cuts off"
                );
                self.warnings.once("digits", message);
            }
            let key = Some(table.log.storage.folder.as_str().into());
            admitted.push(Admitted { key, batch: fitted.batch.clone(), partition_ids });
        }
        prepared.apply_columns(&mut self.tables.list, flush);
        self.pending
            .record(&mut self.tables.list, flush, &prepared.batches, &mut admitted, receipt)
            .inspect_err(|error| self.broken = Some(error.clone()))?;
        Ok(admitted)
    }

    fn partition_count(&self) -> usize {
        self.pending.locations.len()
    }

    fn leaves(&self) -> Option<usize> {
        let [only] = &self.tables.list[..] else { return None };
        Some(only.fields().iter().map(|field| types::leaves(field.data_type())).sum())
    }

    fn layouts(&mut self, partition_id: PartitionId) -> Result<Option<FileLayouts>> {
        let layout = self.layout(partition_id)?;
        Ok(Some(FileLayouts { groups: layout.clone(), file: layout }))
    }

    fn fix_layout(
        &mut self,
        partition_id: PartitionId,
        _: &mut Committer<FileFooter>,
    ) -> Result<Arc<FileLayout>> {
        self.layout(partition_id)
    }

    fn new_path(&self, partition_id: PartitionId) -> String {
        let PartitionLocation { table, partition } = self.location(partition_id);
        let table = &self.tables.list[table];
        let name = name::rolled(None, "parquet");
        format!("{}{}{name}", table.log.storage.folder, table.partitions[partition].folder)
    }

    fn add_file(&mut self, written: &WrittenFile<FileFooter>, layout: &Arc<FileLayout>) {
        let PartitionLocation { table, partition } = self.location(written.partition_id);
        let (table, schema) = (&mut self.tables.list[table], layout.schema.clone());
        let file = DataFile {
            path: written.output.path()[table.log.storage.folder.len()..].into(),
            bytes: written.output.bytes(),
            partition: table.partitions[partition].values.clone(),
            statistics: statistics::of(&written.statistics.0, schema.fields(), table.indexed_columns()),
        };
        table.partitions[partition].files.push(NewFile {
            file,
            rows: written.rows,
            schema,
            replacement: None,
        });
    }

    fn end_roll(&mut self, commit: &mut Committer<FileFooter>) -> Result<()> {
        if let Some(error) = &self.broken {
            return Err(error.clone());
        }
        for table in &mut self.tables.list {
            if let Some(version) = table.publish(commit)? {
                self.log.info(format_args!(
                    "the Delta table {} is at version {version}",
                    table.log.storage.shown
                ));
                table.log.checkpoint_if_due(&self.log);
            }
        }
        self.pending.oldest_flush = None;
        Ok(())
    }

    fn oldest_flush(&self) -> Option<u64> {
        self.pending.oldest_flush
    }

    fn is_full(&self) -> bool {
        self.pending.is_full()
    }

    fn reset(&mut self) {
        self.tables.reset();
        self.pending.reset();
    }

    fn close(&mut self) -> Result<()> {
        self.tables.list.iter_mut().for_each(|table| table.log.wait_for_checkpoint());
        self.tables.list.iter().try_for_each(|table| table.ledger.close())
    }
}
