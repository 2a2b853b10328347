//! Applies an egress's `columns` to its flushes.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{FieldRef, Schema};

use super::Projection;
use super::arrays;
use super::rules::{Rule, Scope};
use super::settings::replaced_fields;
use crate::{Flush, Result, TableBatch};

pub(crate) struct Projector {
    rules: Rule,
    /// A template that names a new name must never get the field that had that name before.
    replaced: Rule,
    keeps_others: bool,
}

impl Projector {
    /// None if the settings change nothing.
    pub(crate) fn new(projection: &Projection) -> Result<Option<Self>> {
        let rules = projection.rules()?;
        let projector =
            Self { replaced: replaced_fields(&rules), rules, keeps_others: projection.keep.is_empty() };
        Ok((!projection.is_empty()).then_some(projector))
    }

    /// Whether some record has had the field with these keys, which the settings name.
    pub(crate) fn has_matched(&self, keys: &[String]) -> bool {
        let rule = keys.iter().try_fold(&self.rules, |rule, key| rule.below.get(key));
        rule.is_some_and(|rule| rule.has_matched.load(Ordering::Relaxed))
    }

    pub(crate) fn apply(&self, flush: &mut Flush) -> Result<()> {
        flush.tables.iter_mut().try_for_each(|table| self.apply_to_table(table))
    }

    fn apply_to_table(&self, table: &mut TableBatch) -> Result<()> {
        let (scope, whole) = (Scope::of_record(&self.rules, self.keeps_others), table.batch.clone());
        let fields = whole.schema_ref().fields();
        let left = arrays::members(fields, whole.columns(), scope)?;
        let column = |it: &arrays::Projected| (it.field.clone(), it.array.clone());
        table.batch = with_columns(&whole, left.iter().map(column))?;
        let old = arrays::members(fields, whole.columns(), Scope::of_record(&self.replaced, true))?;
        let renamed = left.iter().filter(|it| it.has_rename).map(column);
        table.unprojected = Some(with_columns(&whole, old.iter().map(column).chain(renamed))?);

        if let Some(text) = &mut table.json_text {
            *text = arrays::json_texts(text, scope)?.into();
        }
        if let Some(messages) = &mut table.kafka_messages {
            // A message's key, headers and time are no fields of its record, so only `drop` applies to them.
            let mut scope = Scope::of_record(&self.rules, true);
            scope.applies_renames = false;
            *messages = arrays::structs(messages, scope)?;
        }
        Ok(())
    }
}

/// The rows of `batch`, with other columns.
fn with_columns(
    batch: &RecordBatch,
    columns: impl Iterator<Item = (FieldRef, ArrayRef)>,
) -> Result<RecordBatch> {
    let (fields, arrays): (Vec<_>, _) = columns.unzip();
    let schema = Arc::new(Schema::new_with_metadata(fields, batch.schema_ref().metadata().clone()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(schema, arrays, &options).map_err(arrays::failure)
}
