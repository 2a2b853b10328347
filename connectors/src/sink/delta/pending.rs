//! Assigns rows to the partitions of their Delta tables, and records them there until the next commit.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_schema::Fields;
use millpond_core::position::{Ordinal, SourceKind};
use millpond_core::{Error, Flush, Result, Run, TableBatch};

use super::ledger::{CHECKSUM_BYTES, LedgerEntries, LedgerEntry, MAX_LEDGER_BYTES, SourceIndex};
use super::prepare::FittedBatch;
use super::table::{DeltaTable, WaitingPartition};
use crate::sink::commit::FlushReceipt;
use crate::sink::parquet::Admitted;
use crate::sink::partition_id::{NO_PARTITION, PartitionId};
use crate::sink::path_keys::PathKeys;

/// The table that a partition belongs to, and the partition's index in that table.
#[derive(Clone, Copy)]
pub(super) struct PartitionLocation {
    pub table: usize,
    pub partition: usize,
}

/// The position of the first of some rows. Each further row has the next number.
#[derive(Clone, Copy)]
struct FirstPosition {
    source: SourceIndex,
    ordinal: Ordinal,
}

/// Consecutive rows of a batch that have positions which their table has not reached.
#[derive(Clone)]
struct NewRows {
    rows: Range<usize>,
    first: FirstPosition,
}

/// The rows of all of a sink's tables that wait for a commit.
#[derive(Default)]
pub(super) struct PendingRows {
    /// Indexed by the id that the lake knows each partition by.
    pub locations: Vec<PartitionLocation>,
    /// The partition keys of each name that rows have carried.
    keys: HashMap<Arc<str>, PathKeys>,
    /// The first flush that has rows waiting for a commit.
    pub oldest_flush: Option<u64>,
    /// Whether a partition value has been empty text, which Delta reads as null.
    pub had_empty_text: bool,
    ledger_bytes: usize,
}

impl PendingRows {
    /// Returns the partition of each row of a batch. New partitions get the next ids.
    pub(super) fn divide(
        &mut self,
        table: &mut DeltaTable,
        rows: &TableBatch,
        fitted: &FittedBatch,
        fields: &Fields,
        max_partitions: usize,
    ) -> Result<Vec<PartitionId>> {
        let (template, count) = (table.partitioning.template.clone(), rows.batch.num_rows());
        let key_columns = table.partitioning.keys(rows, &fitted.batch);
        let mut partition_of = |row| {
            let mut values = table.partitioning.values(rows, &fitted.batch, row, fields)?;
            for value in values.values_mut().filter(|value| value.as_deref() == Some("")) {
                *value = None;
                self.had_empty_text = true;
            }
            if let Some(&id) = table.partition_ids.get(&values) {
                return Ok(id);
            } else if self.locations.len() >= max_partitions {
                return Err(Error::fatal(format!(
                    "partition_by makes more than max_partitions ({max_partitions}) files for one commit; partition \
                     by something with fewer values, such as a day, or raise max_partitions"
                )));
            }
            let id = self.locations.len() as PartitionId;
            self.locations.push(PartitionLocation { table: fitted.table, partition: table.partitions.len() });
            table.partition_ids.insert(values.clone(), id);
            table.partitions.push(WaitingPartition {
                folder: table.partitioning.folder(&values),
                values,
                rows: 0,
                entries: LedgerEntries::default(),
                files: Vec::new(),
            });
            Ok(id)
        };
        if !template.varies_by_row() {
            return Ok(vec![partition_of(0)?; count]);
        }
        let keys = self.keys.entry(rows.table.clone()).or_default();
        if let Some(columns) = key_columns
            && let Some(ids) = keys.partitions(&template, columns, &mut partition_of)?
        {
            return Ok(ids);
        }
        (0..count).map(partition_of).collect()
    }

    /// Leaves out the rows that their tables already have, and records the other rows. After an error the
    /// ledgers no longer match the files.
    pub(super) fn record(
        &mut self,
        tables: &mut [DeltaTable],
        flush: &Flush,
        batches: &[FittedBatch],
        admitted: &mut [Admitted],
        receipt: &mut FlushReceipt,
    ) -> Result<()> {
        let mut new_rows = vec![Vec::new(); admitted.len()];
        let mut outcome = Ok(());
        flush.for_each_position(|Run { table: batch, start, rows, .. }, first| {
            let table = &mut tables[batches[batch].table];
            let ids = &mut admitted[batch].partition_ids[start..start + rows];
            let kept = ids.iter().any(|&id| id != NO_PARTITION);
            match table.ledger.take(first, rows, kept, table.log.recorded()) {
                Ok((source, repeats)) => {
                    receipt.skip(ids[..repeats].iter().filter(|&&id| id != NO_PARTITION).count());
                    ids[..repeats].fill(NO_PARTITION);
                    if first.source.kind() == SourceKind::File {
                        self.ledger_bytes += (rows - repeats) * CHECKSUM_BYTES;
                    }
                    let first = FirstPosition { source, ordinal: first.ordinal.plus(repeats as u64) };
                    new_rows[batch].push(NewRows { rows: start + repeats..start + rows, first });
                }
                Err(error) => outcome = Err(error),
            }
        });
        outcome?;
        for (Admitted { partition_ids: ids, .. }, new_rows) in admitted.iter().zip(new_rows) {
            // The rows between those with new positions have no position, or have been left out.
            let mut done = 0;
            for NewRows { rows, first } in new_rows {
                self.add(tables, &ids[done..rows.start], None, receipt.flush);
                self.add(tables, &ids[rows.clone()], Some(first), receipt.flush);
                done = rows.end;
            }
            self.add(tables, &ids[done..], None, receipt.flush);
        }
        Ok(())
    }

    /// Adds consecutive rows to their partitions. `ids` has the partition of each row.
    fn add(
        &mut self,
        tables: &mut [DeltaTable],
        ids: &[PartitionId],
        mut first: Option<FirstPosition>,
        flush: u64,
    ) {
        // Usually all rows have one partition. This fold is vectorised, and `chunk_by` is not.
        let is_one_partition = ids.iter().fold(true, |same, id| same & (Some(id) == ids.first()));
        let (whole, mixed) = if is_one_partition { (ids, &[][..]) } else { (&[][..], ids) };
        for same in whole.chunks(u32::MAX as usize).chain(mixed.chunk_by(|a, b| a == b)) {
            if let Some(&PartitionLocation { table, partition }) = self.locations.get(same[0] as usize) {
                let partition = &mut tables[table].partitions[partition];
                if let Some(FirstPosition { source, ordinal }) = first {
                    let entry = LedgerEntry {
                        at: partition.rows,
                        flush,
                        first: ordinal,
                        source,
                        rows: same.len() as u32,
                    };
                    self.ledger_bytes += partition.entries.push(entry);
                }
                partition.rows += same.len() as u64;
                self.oldest_flush.get_or_insert(flush);
            }
            if let Some(first) = &mut first {
                first.ordinal = first.ordinal.plus(same.len() as u64);
            }
        }
    }

    /// Whether the ledgers take so much memory that a commit must come now.
    pub(super) fn is_full(&self) -> bool {
        self.ledger_bytes > MAX_LEDGER_BYTES
    }

    /// Forgets the partitions, whose rows have been committed.
    pub(super) fn reset(&mut self) {
        self.locations.clear();
        self.keys.clear();
        self.ledger_bytes = 0;
    }
}
