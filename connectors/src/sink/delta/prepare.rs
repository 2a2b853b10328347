//! Works out the columns that a flush needs in its Delta tables, and converts its rows to those columns.

use arrow_array::RecordBatch;
use arrow_schema::{FieldRef, Fields};
use millpond_core::{Error, Flush, Result, TableBatch};

use super::fit::Fit;
use super::partitions::PartitionColumn;
use super::table::DeltaTable;
use super::tables::OpenTables;
use super::{evolve, schema};
use crate::sink::commit::FlushReceipt;
use crate::sink::parquet::types;
use crate::sink::partition_id::{NO_PARTITION, PartitionId};

const MAX_COLUMNS: usize = 100_000;
/// Batches usually alternate between a few schemas. A table remembers this many that fit it as they are.
const RECENT_SCHEMAS: usize = 8;

/// A batch in the types of its Delta table.
pub(super) struct FittedBatch {
    /// The table's index.
    pub table: usize,
    pub batch: RecordBatch,
    pub fit: Fit,
}

/// The columns that one table needs for a flush.
#[derive(Clone)]
pub(super) struct WantedColumns {
    /// The table's index.
    pub table: usize,
    pub fields: Fields,
}

#[derive(Default)]
pub(super) struct PreparedFlush {
    /// One for each of the flush's batches.
    pub batches: Vec<FittedBatch>,
    /// A table has no entry here if its batches are already known to fit it as they are.
    wanted: Vec<WantedColumns>,
}

impl PreparedFlush {
    /// Prepares a flush. It opens the flush's tables, but does not change their columns.
    pub(super) fn new(flush: &Flush, tables: &mut OpenTables) -> Result<Self> {
        let routed = flush.tables().iter().map(|rows| tables.route(rows)).collect::<Result<Vec<_>>>()?;
        let mut prepared = Self::default();
        for (index, batch) in &routed {
            let table = &tables.list[*index];
            if table.fitting_schemas.contains(batch.schema_ref()) {
                continue;
            }
            // An earlier batch of the flush may have added columns to the same table.
            let known = match prepared.wanted.iter().position(|wanted| wanted.table == *index) {
                Some(earlier) => prepared.wanted.swap_remove(earlier).fields,
                None => table.fields().clone(),
            };
            let mut fields = evolve::for_rows(&known, batch, &table.frozen)?;
            if !table.has_file_columns(&fields) {
                fields = evolve::with_untyped(&fields, batch)?;
            }
            prepared.wanted.push(WantedColumns { table: *index, fields });
        }
        for WantedColumns { table, fields } in &mut prepared.wanted {
            *fields = tables.list[*table].with_partition_columns(fields);
        }
        for (table, mut batch) in routed {
            let mut fit = Fit::default();
            if let Some(fields) = prepared.wanted_for(table) {
                batch = fit.batch(&batch, fields)?;
            }
            prepared.batches.push(FittedBatch { table, batch, fit });
        }
        Ok(prepared)
    }

    /// The columns that the table with this index needs, unless its batches fit it as they are.
    pub(super) fn wanted_for(&self, table: usize) -> Option<&Fields> {
        self.wanted.iter().find(|wanted| wanted.table == table).map(|wanted| &wanted.fields)
    }

    /// Finds a table whose files must be rewritten with wider types before the flush can join it.
    pub(super) fn next_to_widen(&self, tables: &[DeltaTable]) -> Option<WantedColumns> {
        self.wanted
            .iter()
            .rfind(|wanted| !schema::covers(&wanted.fields, tables[wanted.table].fields()))
            .cloned()
    }

    /// Fails if a table could not be written with the columns that it would get.
    pub(super) fn check_columns(&self, tables: &[DeltaTable], flush: &Flush) -> Result<()> {
        let has_any_column = self.batches.iter().any(|fitted| fitted.batch.num_columns() > 0);
        for WantedColumns { table, fields } in &self.wanted {
            let table = &tables[*table];
            let columns: usize = fields.iter().map(|field| types::leaves(field.data_type())).sum();
            let clash = table.partitioning.columns.iter().find(|column| clashes(column, fields, flush));
            let problem = if columns > MAX_COLUMNS {
                format!(
                    "{columns} columns, past the limit of {MAX_COLUMNS}; if keys are really data, pin their object \
                     to json"
                )
            } else if let Some(PartitionColumn { name, .. }) = clash {
                format!("the partition column {name:?} beside a field of that name; change partition_by")
            } else if !table.has_file_columns(fields) && has_any_column {
                "no column but those under partition_by, and needs one".into()
            } else {
                continue;
            };
            return Err(Error::fatal(format!(
                "the Delta table {} would have {problem}",
                table.log.storage.shown
            )));
        }
        Ok(())
    }

    /// Gives the tables the wanted columns, and has them remember the schemas that needed no conversion.
    pub(super) fn apply_columns(&self, tables: &mut [DeltaTable], flush: &Flush) {
        for WantedColumns { table, fields } in &self.wanted {
            if tables[*table].has_file_columns(fields) {
                tables[*table].set_fields(fields.clone());
            }
        }
        for (rows, FittedBatch { table, fit, .. }) in flush.tables().iter().zip(&self.batches) {
            let (schemas, schema) = (&mut tables[*table].fitting_schemas, rows.batch.schema_ref());
            if !fit.has_looked_at_values && !schema.fields().is_empty() && !schemas.contains(schema) {
                schemas.truncate(RECENT_SCHEMAS - 1);
                schemas.insert(0, schema.clone());
            }
        }
    }
}

/// Whether a partition column has the name of another field. Delta ignores the case of names.
fn clashes(column: &PartitionColumn, fields: &Fields, flush: &Flush) -> bool {
    let is_same = |field: &FieldRef| field.name().to_lowercase() == column.name.to_lowercase();
    match column.made_of {
        Some(_) => flush.tables().iter().any(|rows| rows.batch.schema_ref().fields().iter().any(is_same)),
        None => fields.iter().filter(|field| is_same(field)).count() > 1,
    }
}

impl FittedBatch {
    /// Rejects the rows that do not fit `table`, and takes them out of their partitions.
    ///
    /// Such a row is rejected again if it comes again, whatever its position. The commit that passes the row
    /// may have been made before `error_output` had it.
    pub(super) fn reject_misfits(
        &self,
        table: &DeltaTable,
        rows: &TableBatch,
        partition_ids: &mut [PartitionId],
        receipt: &mut FlushReceipt,
    ) -> Result<()> {
        for misfit in &self.fit.misfits {
            let advice = match table.frozen.reason(&misfit.path) {
                Some(reason) => format!(
                    "it cannot be widened, since {reason}; rewrite the table with the wider type in another tool, \
                     raise max_rewrite_bytes, or start a new table with the column's type pinned"
                ),
                None => "give the column one type and one spelling, or give these rows a table of their own"
                    .into(),
            };
            let reason = format!(
                "a row conflicts with the Delta table {}: {}; {advice}",
                table.log.storage.shown, misfit.reason
            );
            let refused =
                Vec::from_iter(misfit.rows.set_indices().filter(|&row| partition_ids[row] != NO_PARTITION));
            refused.iter().for_each(|&row| partition_ids[row] = NO_PARTITION);
            receipt.reject(&reason, rows, refused)?;
            if receipt.ends_egress() {
                // No row of this flush may be committed, or the table's position would pass the refused row.
                return Err(Error::fatal(format!(
                    "{reason}; with an error_output the egress would go on past such a row"
                )));
            }
        }
        Ok(())
    }
}
