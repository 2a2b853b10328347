//! Decides which rows of a flush can join their dataset's files, and with which columns.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{Array, RecordBatch};
use millpond_core::{OnConflict, Result, SinkContext, TableBatch};

use super::columns::ColumnConflict;
use super::dataset::{Dataset, DatasetContext};
use super::errors::failure;
use super::rescue::Rescuer;
use super::values::{self, ValueSpreader};
use crate::sink::commit::FlushReceipt;
use crate::sink::partition_id::{NO_PARTITION, PartitionId};

#[derive(Default)]
pub(super) struct Admission {
    /// One for each of a simulation's two tables.
    values: HashMap<Arc<str>, ValueSpreader>,
    /// Created for the first rows, under `on_conflict: rescue`.
    rescuer: Option<Rescuer>,
}

impl Admission {
    /// Returns the table's rows in the form in which they are gathered. A row with a conflicting value is
    /// rejected, and its partition becomes [`NO_PARTITION`].
    pub(super) fn admit(
        &mut self,
        table: &TableBatch,
        partition_ids: &mut [PartitionId],
        dataset: &mut Dataset,
        context: &mut DatasetContext,
        receipt: &mut FlushReceipt,
    ) -> Result<RecordBatch> {
        let mut batch = table.batch.clone();
        let mut proposal = if values::are_in(batch.schema_ref()) {
            let values = self
                .values
                .entry(table.table.clone())
                .or_insert_with(|| ValueSpreader::new(dataset.columns.fields()));
            batch = values.spread(&table.batch)?;
            match dataset.propose(&batch, context)? {
                proposal if proposal.conflicts.is_empty() => proposal,
                // Another table or another run has given a member of `value` another type.
                _ => {
                    *values = ValueSpreader::new(dataset.columns.fields());
                    batch = values.spread(&table.batch)?;
                    dataset.propose(&batch, context)?
                }
            }
        } else {
            dataset.propose(&batch, context)?
        };
        if context.options.on_conflict == OnConflict::Rescue {
            // Another process may have given a new column another type. Once the rows are gathered, it is too
            // late to find that out, so the folder is checked now.
            if proposal.changed.as_ref().is_some_and(|changed| changed.fields() != dataset.columns.fields()) {
                dataset.check_folder(context);
            }
            let rescuer = self.rescuer.get_or_insert_with(|| Rescuer::new(context));
            let rows;
            (batch, rows) = rescuer.rescue(&table.table, &batch, &dataset.columns, context)?;
            SinkContext::current().inspect(|egress| egress.count_rescued(rows));
            proposal = dataset.propose(&batch, context)?;
        }
        let conflicts = dataset.accept(proposal);
        for ColumnConflict { column, reason } in &conflicts {
            let nulls = batch.column(*column).logical_nulls();
            let has_value = |row: &usize| {
                partition_ids[*row] != NO_PARTITION && nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row))
            };
            let rows: Vec<_> = (0..partition_ids.len()).filter(has_value).collect();
            rows.iter().for_each(|&row| partition_ids[row] = NO_PARTITION);
            let reason = format!(
                "table {:?} conflicts with {:?}: {reason}; set on_conflict: rescue, give the column one type, \
                 give these rows a folder of their own, as {{table}} in the path does, or set on_conflict: split",
                table.table, context.root
            );
            receipt.reject(&reason, table, rows)?;
        }
        if conflicts.is_empty() {
            return Ok(batch);
        }
        let others = (0..batch.num_columns())
            .filter(|&index| conflicts.iter().all(|conflict| conflict.column != index));
        batch.project(&Vec::from_iter(others)).map_err(failure)
    }
}
