//! One record, which is read the same way whether it is a staged row or a row of a batch.

use std::borrow::Cow;
use std::cmp::Reverse;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_schema::{DataType, Fields, Schema};

use super::json::after_key;
use super::value::exact_text;
use super::{Value, json};
use crate::column::{FieldType, Frame, LayoutShape};
use crate::metadata;

/// The columns that a dotted path leads to in one schema. If there are several, the first that is not null is
/// used. That happens for the kinds of a simulation's `value`, and for a nested field beside a key that holds
/// dots.
#[derive(Debug, Default)]
pub(super) struct FieldAccess(Vec<PathColumn>);

#[derive(Debug)]
struct PathColumn {
    /// A column's index, then those of the struct fields under it.
    indices: Vec<usize>,
    /// The rest of the path, if the column holds JSON.
    inside_json: Option<Vec<String>>,
}

impl FieldAccess {
    pub(super) fn new(schema: &Schema, path: &[String]) -> Self {
        let mut columns = Vec::new();
        find_columns(schema.fields(), path, &[], &mut columns);
        Self(columns)
    }

    /// Whether the schema itself shows that the field exists.
    pub(super) fn reaches_a_column(&self) -> bool {
        self.0.iter().any(|column| !column.enters_json())
    }

    /// Whether the path goes on inside JSON text.
    pub(super) fn enters_json(&self) -> bool {
        self.0.iter().any(PathColumn::enters_json)
    }

    pub(super) fn is_missing(&self) -> bool {
        self.0.is_empty()
    }

    /// The value that every row of `shape` has at this path, if that value is constant.
    pub(super) fn constant(&self, shape: &LayoutShape) -> Option<Value<'static>> {
        let Some(column) = self.0.first() else { return Some(Value::Null) };
        match &shape.column(&column.indices)?.field.kind {
            FieldType::Constant(text) => Some(Value::Text(text.clone().into())),
            _ => None,
        }
    }

    /// The indices of the path's column, if there is just one column and it is not JSON.
    pub(super) fn only_column(&self) -> Option<&[usize]> {
        if let [PathColumn { indices, inside_json: None }] = &self.0[..] { Some(indices) } else { None }
    }
}

/// Adds the columns under `fields` that `path` leads to, with the most deeply nested match first.
fn find_columns(fields: &Fields, path: &[String], indices: &[usize], found: &mut Vec<PathColumn>) {
    let matches = fields.iter().enumerate().filter_map(|(index, field)| {
        let json_key = field.metadata().get(metadata::JSON_KEY).filter(|_| indices.is_empty());
        let rest = after_key(path, field.name()).or_else(|| after_key(path, json_key?))?;
        Some((index, field, rest))
    });
    let mut matches = Vec::from_iter(matches);
    matches.sort_by_key(|(_, _, rest)| Reverse(rest.len()));
    for (index, field, rest) in matches {
        let indices = [indices, &[index]].concat();
        match field.data_type() {
            DataType::Struct(children) if !rest.is_empty() => find_columns(children, rest, &indices, found),
            _ if metadata::is_json(field) => {
                found.push(PathColumn { indices, inside_json: Some(rest.to_vec()) })
            }
            _ if rest.is_empty() => found.push(PathColumn { indices, inside_json: None }),
            _ => {}
        }
    }
}

impl PathColumn {
    fn enters_json(&self) -> bool {
        self.inside_json.as_ref().is_some_and(|rest| !rest.is_empty())
    }
}

#[derive(Clone, Copy)]
enum RecordStorage<'a> {
    Staged(&'a LayoutShape, Frame<'a>),
    Batch(&'a RecordBatch, usize),
}

/// A record, as a host's predicate or router sees it.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    table: &'a str,
    storage: RecordStorage<'a>,
}

impl<'a> Record<'a> {
    /// Row `row` of `batch`.
    ///
    /// # Panics
    /// If the batch has no such row.
    pub fn new(table: &'a str, batch: &'a RecordBatch, row: usize) -> Self {
        assert!(row < batch.num_rows(), "row {row} of a batch of {}", batch.num_rows());
        Self { table, storage: RecordStorage::Batch(batch, row) }
    }

    pub(crate) fn staged(shape: &'a LayoutShape, frame: Frame<'a>) -> Self {
        Self { table: &shape.table, storage: RecordStorage::Staged(shape, frame) }
    }

    /// The table that the record belongs to.
    pub fn table(&self) -> &'a str {
        self.table
    }

    /// The batch that holds the record, and its row there. `None` for a row that is being published.
    #[doc(hidden)]
    pub fn in_batch(&self) -> Option<(&'a RecordBatch, usize)> {
        match self.storage {
            RecordStorage::Staged(..) => None,
            RecordStorage::Batch(batch, row) => Some((batch, row)),
        }
    }

    fn schema(&self) -> &'a Schema {
        match self.storage {
            RecordStorage::Staged(shape, _) => &shape.schema,
            RecordStorage::Batch(batch, _) => batch.schema_ref(),
        }
    }

    /// The value of a field, or of a dotted path into structs and JSON: `value.temp`.
    pub fn get(&self, path: &str) -> Value<'a> {
        let schema = self.schema();
        let mut access = FieldAccess::new(schema, &[path.into()]);
        if access.is_missing() {
            access = FieldAccess::new(schema, &path.split('.').map(String::from).collect::<Vec<_>>());
        }
        match self.read(&access) {
            Value::Decimal(decimal) => Value::Number(decimal.to_f64()),
            value => value,
        }
    }

    /// Reads the value at a path. `access` must have been made for this record's schema.
    pub(super) fn read(&self, access: &FieldAccess) -> Value<'a> {
        for column in &access.0 {
            match (self.column(&column.indices), &column.inside_json) {
                (Value::Null, _) => {}
                (Value::Text(Cow::Borrowed(text)), Some(path)) => match json::value(text, path) {
                    Value::Null => {}
                    value => return value,
                },
                (value, _) => return value,
            }
        }
        Value::Null
    }

    /// The exact text of a decimal, a date or a UUID, which the text of its [`Value`] would not give.
    pub(super) fn exact_text(&self, access: &FieldAccess) -> Option<String> {
        let (RecordStorage::Batch(batch, row), Some((&first, rest))) =
            (self.storage, access.only_column()?.split_first())
        else {
            return None;
        };
        let (mut field, mut array) = (batch.schema_ref().field(first), batch.column(first));
        for &child in rest {
            let parent = array.as_struct_opt().filter(|parent| parent.is_valid(row))?;
            (field, array) = (&parent.fields()[child], parent.column(child));
        }
        exact_text(field, array, row)
    }

    /// Calls `each` with the dotted name of every key in the JSON text that `path` leads into, down
    /// to the depth of the path.
    pub(super) fn json_names(&self, path: &[String], each: &mut dyn FnMut(&str)) {
        for column in FieldAccess::new(self.schema(), path).0.iter().filter(|column| column.enters_json()) {
            if let (Value::Text(text), Some(rest)) = (self.column(&column.indices), &column.inside_json) {
                json::names(&text, rest.len(), &mut path[..path.len() - rest.len()].join("."), each);
            }
        }
    }

    fn column(&self, indices: &[usize]) -> Value<'a> {
        match self.storage {
            RecordStorage::Staged(shape, frame) => {
                frame.cell(shape, indices).map_or(Value::Other, |(cell, column)| Value::of_cell(cell, column))
            }
            RecordStorage::Batch(batch, row) => {
                let mut array = batch.column(indices[0]);
                for &child in &indices[1..] {
                    if array.is_null(row) {
                        return Value::Null;
                    }
                    array = array.as_struct().column(child);
                }
                Value::of_array(array, row)
            }
        }
    }
}

impl std::fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Record").field("table", &self.table).finish_non_exhaustive()
    }
}
