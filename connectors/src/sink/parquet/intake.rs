//! Which rows of a flush can join their dataset's files, and with which columns.

mod rescue;

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{Array, RecordBatch};
use millpond_core::{OnConflict, Result, SinkContext, TableBatch};

use self::rescue::Rescuer;
use super::dataset::{Context, Dataset};
use super::failure;
use super::values::{self, Values};
use crate::sink::commit::Receipt;
use crate::sink::placement::{NOWHERE, Place};

#[derive(Default)]
pub(super) struct Intake {
    /// For each of a simulation's two tables.
    values: HashMap<Arc<str>, Values>,
    /// Made for the first rows, under `on_conflict: rescue`.
    rescuer: Option<Rescuer>,
}

impl Intake {
    /// The table's rows as they are gathered. A row with a value that conflicts is rejected, and its
    /// place becomes [`NOWHERE`].
    pub(super) fn admit(
        &mut self,
        table: &TableBatch,
        places: &mut [Place],
        dataset: &mut Dataset,
        context: &mut Context,
        receipt: &mut Receipt,
    ) -> Result<RecordBatch> {
        let mut batch = table.batch.clone();
        let mut proposal = if values::are_in(batch.schema_ref()) {
            let values = self
                .values
                .entry(table.table.clone())
                .or_insert_with(|| Values::new(dataset.columns.fields()));
            batch = values.spread(&table.batch)?;
            match dataset.propose(&batch, context)? {
                proposal if proposal.conflicts.is_empty() => proposal,
                // Another table or another run has given a member of `value` another type.
                _ => {
                    *values = Values::new(dataset.columns.fields());
                    batch = values.spread(&table.batch)?;
                    dataset.propose(&batch, context)?
                }
            }
        } else {
            dataset.propose(&batch, context)?
        };
        if context.options.on_conflict == OnConflict::Rescue {
            // Once the rows are gathered, it is too late to learn that another process has given a new
            // column another type.
            if proposal.changed.as_ref().is_some_and(|changed| changed.fields() != dataset.columns.fields()) {
                dataset.look(context);
            }
            let rescuer = self.rescuer.get_or_insert_with(|| Rescuer::new(context));
            let rows;
            (batch, rows) = rescuer.rescue(&table.table, &batch, &dataset.columns, context)?;
            SinkContext::current().inspect(|egress| egress.count_rescued(rows));
            proposal = dataset.propose(&batch, context)?;
        }
        let conflicts = dataset.accept(proposal);
        for (column, reason) in &conflicts {
            let nulls = batch.column(*column).logical_nulls();
            let has_value = |row: &usize| {
                places[*row] != NOWHERE && nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row))
            };
            let rows: Vec<_> = (0..places.len()).filter(has_value).collect();
            rows.iter().for_each(|&row| places[row] = NOWHERE);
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
        let others =
            (0..batch.num_columns()).filter(|index| conflicts.iter().all(|(column, _)| column != index));
        batch.project(&Vec::from_iter(others)).map_err(failure)
    }
}
