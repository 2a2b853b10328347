//! How the messages of one part used the columns, for an [`Audit`](super::Audit) to add up.
//!
//! These counts are kept apart from the [`Types`]. Decoders on other threads work ahead with a recent
//! snapshot of the types, and their work is thrown away whenever the types change.

use super::column_info::{JsonKind, ROW};
use super::tree::{ColumnTree, WidestRow};
use super::types::Types;

/// A column's type is established once this many messages have had a value of that type.
pub(super) const ESTABLISHED: usize = 10;

#[derive(Debug)]
pub(crate) struct ColumnUsage {
    /// The types at the end of the part, before any split.
    pub(crate) types: Types,
    /// For each column, the first [`ESTABLISHED`] rows that have a value in it. Sorted by column, then row.
    pub(super) values: Vec<FilledCell>,
    pub(super) schema_rejections: Vec<SchemaRejection>,
    pub(super) widest: WidestRow,
}

/// A row that has a value in a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FilledCell {
    pub(super) column: u32,
    pub(super) row: u32,
}

/// A valid message that was rejected only because of the columns that other messages had created.
#[derive(Debug)]
pub(super) struct SchemaRejection {
    /// The message's index within the part.
    pub(super) message: usize,
    /// How many rows the part had before the message.
    pub(super) rows: usize,
    pub(super) cause: SchemaRejectionCause,
}

#[derive(Debug)]
pub(super) enum SchemaRejectionCause {
    /// A value did not fit the type of its column.
    Type {
        /// `None` if the type is that of earlier rows, and no message has brought the column since.
        id: Option<usize>,
        path: String,
        /// The name of the column's type.
        known: String,
        /// The kind of the value.
        found: JsonKind,
        /// Whether the type came from rows that were written earlier.
        is_earlier: bool,
    },
    /// There were this many columns, and `max_columns` left no room for the message's new ones.
    Columns(usize),
}

impl ColumnUsage {
    /// Counts the rows before `end` that have a value in the column `id`, up to [`ESTABLISHED`].
    pub(super) fn rows_with_value(&self, id: usize, end: usize) -> usize {
        let cells_before = |row: usize| {
            let limit = FilledCell { column: id as u32, row: row as u32 };
            self.values.partition_point(|&cell| cell < limit)
        };
        cells_before(end) - cells_before(0)
    }
}

impl ColumnTree {
    /// Collects [`ColumnUsage::values`].
    pub(super) fn first_values(&self) -> Vec<FilledCell> {
        let mut values = Vec::new();
        for (id, column) in self.columns.iter().enumerate().skip(1) {
            let list = &self.columns[column.level];
            let end = values.len() + ESTABLISHED;
            // The column's first slot that belongs to a later row than the last row found.
            let mut next = 0;
            for run in column.value_runs() {
                next = next.max(run.start);
                while next < run.end && values.len() < end {
                    let is_in_list = column.level != ROW;
                    let row = if is_in_list { list.row_of_item(next) } else { next as u32 };
                    next = if is_in_list { list.first_item_after(row) } else { next + 1 };
                    values.push(FilledCell { column: id as u32, row });
                }
                if values.len() == end {
                    break;
                }
            }
        }
        values
    }
}
