//! Applies an egress's `columns` to its flushes.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{FieldRef, Schema};

use super::Projection;
use super::arrays;
use super::rules::{Rule, Scope};
use super::settings::replaced_fields;
use crate::{Error, ErrorKind, Flush, Rejected, Result, Run, TableBatch};

/// Encodes the rows of a flush as lines of JSON.
pub(crate) type JsonLines = fn(&Flush) -> Result<Vec<u8>>;

pub(crate) struct Projector {
    rules: Rule,
    /// Rules that drop each field whose name another field takes. A template that uses a new name must never
    /// get the field that had that name before.
    replaced: Rule,
    keeps_others: bool,
    /// Gives a rejected record its `raw` text.
    json_lines: Option<JsonLines>,
}

impl Projector {
    /// Returns `None` if the settings change nothing.
    pub(crate) fn new(projection: &Projection, json_lines: Option<JsonLines>) -> Result<Option<Self>> {
        let rules = projection.rules()?;
        let projector = Self {
            replaced: replaced_fields(&rules),
            rules,
            keeps_others: projection.keep.is_empty(),
            json_lines,
        };
        Ok((!projection.is_empty()).then_some(projector))
    }

    /// Whether any record has had the field with these keys, which the settings name.
    pub(crate) fn has_matched(&self, keys: &[String]) -> bool {
        let rule = keys.iter().try_fold(&self.rules, |rule, key| rule.below.get(key));
        rule.is_some_and(|rule| rule.has_matched.load(Ordering::Relaxed))
    }

    /// Projects a flush of the egress named `egress`. Each record in which two fields would get one name is
    /// removed from the flush and returned, which may leave the flush empty.
    pub(crate) fn apply(&self, flush: &mut Flush, egress: &str) -> Result<Vec<Rejected>> {
        match self.project_all(flush) {
            Err(error) if error.kind() == ErrorKind::Conflict => {}
            outcome => return outcome.map(|()| Vec::new()),
        }
        let (mut rejected, mut removed) = (Vec::new(), HashSet::new());
        for (index, table) in flush.tables.iter().enumerate() {
            let mut clashes = Vec::new();
            self.find_clashes(table, 0..table.batch.num_rows(), &mut clashes)?;
            for (row, error) in clashes {
                let raw = self.text_without_renames(flush, table.take_rows(row..row + 1)?)?;
                rejected.push(Rejected {
                    error: error.message().into(),
                    source: egress.into(),
                    line: None,
                    raw,
                });
                removed.insert((index, row));
            }
        }
        flush.retain(|table, row| !removed.contains(&(table, row)))?;
        self.project_all(flush)?;
        Ok(rejected)
    }

    /// Projects every table, or else leaves the flush unchanged.
    fn project_all(&self, flush: &mut Flush) -> Result<()> {
        flush.tables =
            flush.tables.iter().map(|table| self.project(table.clone(), true)).collect::<Result<_>>()?;
        Ok(())
    }

    /// Finds the rows in which two fields would get one name, by halving the ranges that cannot be projected.
    fn find_clashes(
        &self,
        table: &TableBatch,
        rows: Range<usize>,
        found: &mut Vec<(usize, Error)>,
    ) -> Result<()> {
        match self.project(table.take_rows(rows.clone())?, true) {
            Ok(_) => {}
            Err(error) if error.kind() != ErrorKind::Conflict => return Err(error),
            Err(error) if rows.len() <= 1 => found.push((rows.start, error)),
            Err(_) => {
                let middle = rows.start + rows.len() / 2;
                self.find_clashes(table, rows.start..middle, found)?;
                self.find_clashes(table, middle..rows.end, found)?;
            }
        }
        Ok(())
    }

    /// The JSON text of one record of `flush`, with its old names but without the fields that are dropped.
    fn text_without_renames(&self, flush: &Flush, record: TableBatch) -> Result<Vec<u8>> {
        let Some(json_lines) = self.json_lines else { return Ok(Vec::new()) };
        let (tables, runs) = (vec![self.project(record, false)?], vec![Run { table: 0, start: 0, rows: 1 }]);
        let line =
            json_lines(&Flush { tables, runs, reason: flush.reason, at: flush.at, logged: Vec::new() })?;
        Ok(line.trim_ascii_end().to_vec())
    }

    fn project(&self, mut table: TableBatch, applies_renames: bool) -> Result<TableBatch> {
        let mut scope = Scope::of_record(&self.rules, self.keeps_others);
        scope.applies_renames = applies_renames;
        let whole = table.batch.clone();
        let fields = whole.schema_ref().fields();
        let left = arrays::members(fields, whole.columns(), None, scope)?;
        let column = |it: &arrays::ProjectedColumn| (it.field.clone(), it.array.clone());
        table.batch = with_columns(&whole, left.iter().map(column))?;
        let old = arrays::members(fields, whole.columns(), None, Scope::of_record(&self.replaced, true))?;
        let renamed = left.iter().filter(|it| it.has_rename).map(column);
        table.unprojected = Some(with_columns(&whole, old.iter().map(column).chain(renamed))?);

        if let Some(text) = &mut table.json_text {
            *text = arrays::json_texts(text, scope)?.into();
        }
        if let Some(messages) = &mut table.kafka_messages {
            // A message's key, headers and time are not fields of its record, so only `drop` applies to them.
            let mut scope = Scope::of_record(&self.rules, true);
            scope.applies_renames = false;
            *messages = arrays::structs(messages, None, scope)?;
        }
        Ok(table)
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
