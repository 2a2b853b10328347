//! Keeps the values that their columns cannot hold, for `on_conflict: rescue`.
//!
//! Such a value leaves a null in its column. The row gets a JSON object in the column `_rescued`, which has
//! the value under its path: `{"items[2].price": "n/a"}`.

use std::fmt::Write;
use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::Schema;
use millpond_core::metadata;
use millpond_core::pool::Bytes;

use super::column_info::{JsonKind, ROW};
use super::syntax;
use super::tree::ColumnTree;

/// The rescued values of one batch.
#[derive(Default)]
pub(super) struct RescuedValues {
    /// One JSON object for each entry of `rows`, with nothing between the objects.
    text: Bytes,
    rows: Vec<RescuedRow>,
}

struct RescuedRow {
    row: usize,
    /// The offset in `text` at which the row's object starts.
    start: usize,
}

impl RescuedValues {
    /// The size of all the rows' objects.
    pub(super) fn bytes(&self) -> usize {
        self.text.len()
    }

    /// Adds `value`, which the column `id` has just refused, to the tree's last row. Returns the size
    /// that the row's object now has.
    pub(super) fn add(&mut self, tree: &ColumnTree, id: usize, value: &[u8]) -> usize {
        let row = tree.rows() - 1;
        let start = match self.rows.last() {
            Some(last) if last.row == row => {
                // A comma takes the place of the closing brace.
                self.text.truncate(self.text.len() - 1);
                self.text.push(b',');
                last.start
            }
            _ => {
                self.rows.push(RescuedRow { row, start: self.text.len() });
                self.text.push(b'{');
                self.text.len() - 1
            }
        };
        self.text.extend(serde_json::Value::from(path_of_value(tree, id)).to_string().as_bytes());
        self.text.push(b':');
        syntax::append_compact(value, &mut self.text);
        self.text.push(b'}');
        self.text.len() - start
    }

    /// Forgets the values of a row that was rolled back. `rows` is the number of rows that remain in the
    /// batch.
    pub(super) fn roll_back(&mut self, rows: usize) {
        if let Some(last) = self.rows.pop_if(|last| last.row >= rows) {
            self.text.truncate(last.start);
        }
    }

    /// Returns `batch` with the column `_rescued` added at its end, and the indices of the rows that have a
    /// value there.
    pub(super) fn finish(&mut self, batch: &RecordBatch) -> (RecordBatch, Vec<usize>) {
        let mut column = StringBuilder::with_capacity(batch.num_rows(), self.text.len());
        let ends = self.rows.iter().skip(1).map(|next| next.start).chain([self.text.len()]);
        let mut filled = 0;
        for (rescued, end) in self.rows.iter().zip(ends) {
            column.append_nulls(rescued.row - filled);
            column.append_value(String::from_utf8_lossy(&self.text[rescued.start..end]));
            filled = rescued.row + 1;
        }
        column.append_nulls(batch.num_rows() - filled);
        self.text.truncate(0);

        let fields = batch.schema_ref().fields().iter().cloned().chain([metadata::rescued_field().into()]);
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        let columns = [batch.columns(), &[Arc::new(column.finish())]].concat();
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let batch = RecordBatch::try_new_with_options(schema, columns, &options);
        let rescued_rows = self.rows.drain(..).map(|rescued| rescued.row).collect();
        (batch.expect("the column has a value for each row"), rescued_rows)
    }
}

/// The path of the value that the column `id` is reading, with the index of each item on the way.
fn path_of_value(tree: &ColumnTree, id: usize) -> String {
    let upwards = std::iter::successors(Some(id), |&id| Some(tree.columns[id].info.parent));
    let steps = Vec::from_iter(upwards.take_while(|&id| id != ROW));
    let mut path = String::new();
    for info in steps.into_iter().rev().map(|id| &tree.columns[id].info) {
        let parent = &tree.columns[info.parent];
        if parent.info.kind == JsonKind::List {
            // The list's last offset is where the array that is being read starts.
            let first = parent.values.last_chunk().map_or(0, |offset| i32::from_ne_bytes(*offset));
            let _ = write!(path, "[{}]", parent.items - 1 - first as usize);
        } else {
            path += if info.parent == ROW { "" } else { "." };
            path += &metadata::spell_key(&info.name);
        }
    }
    path
}
