//! All the columns of a decoder, with a journal that can undo the changes that the current message made.

use std::sync::Arc;

use arrow_array::{ArrayRef, ListArray, NullArray, RecordBatch, RecordBatchOptions, StructArray};
use arrow_buffer::Buffer;
use arrow_schema::{DataType, Fields};

use super::arrays::{FinishedColumn, Slab};
use super::column::{JsonColumn, UnconvertedIntegers};
use super::column_info::{self, ColumnInfo, JsonKind, KeyState, ROW};
use super::path::ColumnPath;
use super::types::Types;

/// A message that brings this many new columns is called wide.
const WIDE_MESSAGE_COLUMNS: usize = 1000;

/// The row of a batch that brought the most new columns.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct WidestRow {
    pub(super) row: usize,
    pub(super) new_columns: usize,
}

pub(super) struct ColumnTree {
    pub(super) columns: Vec<JsonColumn>,
    /// The number of values and nulls that the batch would have if it ended now.
    pub(super) cells: usize,
    /// See [`Types::wide_message_columns`].
    pub(super) wide_message_columns: Option<usize>,
    pub(super) widest: WidestRow,
    types: Types,
    /// Whether the columns' types have changed since the snapshot in `types` was taken.
    types_changed: bool,
    /// The number and the previous description of each column that the current message has changed.
    journal: Vec<(usize, ColumnInfo)>,
    slab: Slab,
}

/// The size of the tree before a message.
#[derive(Clone, Copy)]
pub(super) struct TreeCheckpoint {
    rows: usize,
    columns: usize,
    cells: usize,
}

impl ColumnTree {
    pub(super) fn new(types: &Types) -> Self {
        let mut tree = Self {
            columns: vec![JsonColumn::new(types.columns[ROW].clone(), ROW)],
            cells: 0,
            wide_message_columns: types.wide_message_columns,
            widest: WidestRow::default(),
            types: types.clone(),
            types_changed: false,
            journal: Vec::new(),
            slab: Slab::default(),
        };
        tree.columns.reserve(types.columns.len());
        for info in &types.columns[1..] {
            tree.add(info.clone());
        }
        tree
    }

    pub(super) fn snapshot(&self) -> Types {
        let columns = self.columns.iter().map(|column| column.info.clone()).collect();
        Types::new(columns, self.types.hints.clone(), self.wide_message_columns)
    }

    /// The types of the last batch.
    pub(super) fn types(&self) -> &Types {
        &self.types
    }

    pub(super) fn rows(&self) -> usize {
        self.columns[ROW].items
    }

    /// Adds a column, and returns its number.
    pub(super) fn add(&mut self, info: ColumnInfo) -> usize {
        let id = self.columns.len();
        let parent = &mut self.columns[info.parent];
        parent.children.push(id);
        let replaced = parent.by_name.insert(info.name.as_bytes().into(), id);
        let level = if parent.info.kind == JsonKind::List { info.parent } else { parent.level };
        self.columns[level].width += 1;
        self.cells += self.columns[level].items;
        self.columns.push(JsonColumn::new(info, level));
        self.columns[id].replaced = replaced;
        id
    }

    /// Returns a column's description for changing, and saves the old description in the journal.
    pub(super) fn change(&mut self, id: usize) -> &mut ColumnInfo {
        let info = &mut self.columns[id].info;
        self.journal.push((id, info.clone()));
        info
    }

    /// Sets a column's kind and its `seen` bits, and saves the old ones in the journal.
    pub(super) fn set_kind(&mut self, id: usize, kind: JsonKind, seen: u8) {
        let column = &mut self.columns[id];
        let before = column.info.kind;
        if (before, column.info.seen) == (kind, seen) {
            return;
        }
        self.journal.push((id, column.info.clone()));
        (column.info.kind, column.info.seen) = (kind, seen);
        if before == JsonKind::Null {
            column.clear();
        } else if kind == JsonKind::Float64 {
            column.integers =
                Some(UnconvertedIntegers { count: column.len - column.null_count, kind: before });
        }
    }

    #[inline(always)]
    pub(super) fn checkpoint(&self) -> TreeCheckpoint {
        TreeCheckpoint { rows: self.rows(), columns: self.columns.len(), cells: self.cells }
    }

    /// Makes the changes since `checkpoint` permanent.
    #[inline(always)]
    pub(super) fn commit(&mut self, checkpoint: TreeCheckpoint) {
        if !self.journal.is_empty() | (self.columns.len() > checkpoint.columns) {
            self.commit_type_changes(checkpoint);
        }
    }

    #[cold]
    fn commit_type_changes(&mut self, checkpoint: TreeCheckpoint) {
        self.types_changed = true;
        self.journal.clear();
        let added = self.columns.len() - checkpoint.columns;
        if added > self.widest.new_columns {
            self.widest = WidestRow { row: checkpoint.rows, new_columns: added };
        }
        if added >= WIDE_MESSAGE_COLUMNS
            && let Some(columns) = &mut self.wide_message_columns
        {
            *columns += added;
        }
    }

    /// Undoes the message that began at `checkpoint`: its values, its new columns and its changes of type.
    pub(super) fn roll_back(&mut self, checkpoint: TreeCheckpoint) {
        self.truncate(ROW, checkpoint.rows, checkpoint.columns as u32);
        (self.columns[ROW].items, self.cells) = (checkpoint.rows, checkpoint.cells);
        while let Some((id, info)) = self.journal.pop() {
            let column = &mut self.columns[id];
            (column.info, column.integers) = (info, None);
            if column.info.kind == JsonKind::Null {
                column.clear();
            }
            if column.info.key_state == KeyState::Unseen {
                // A correct guess skips `column_of_key`, so the key would never be marked as seen again.
                column.key_prefix.forget();
            }
        }
        while self.columns.len() > checkpoint.columns
            && let Some(column) = self.columns.pop()
        {
            self.columns[column.level].width -= 1;
            let parent = &mut self.columns[column.info.parent];
            parent.children.pop();
            match column.replaced {
                Some(replaced) => parent.by_name.insert(column.info.name.as_bytes().into(), replaced),
                None => parent.by_name.remove(column.info.name.as_bytes()),
            };
        }
    }

    /// Truncates a column and its descendants to `len`, and drops their guesses of columns numbered `kept` or
    /// higher.
    fn truncate(&mut self, id: usize, len: usize, kept: u32) {
        let column = &mut self.columns[id];
        let touched = column.len > len || column.info.kind == JsonKind::List;
        column.truncate(len);
        for guess in column.next.iter_mut().chain(&mut column.first).filter(|guess| **guess >= kept) {
            *guess = 0;
        }
        let len = if column.info.kind == JsonKind::List { column.items } else { len };
        let children_to_truncate = if touched { column.children.len() } else { 0 };
        for index in 0..children_to_truncate {
            self.truncate(self.columns[id].children[index], len, kept);
        }
    }

    /// Returns the path of the column `id`, or `None` if the path's size exceeds `max_size`.
    pub(super) fn path_within(&self, id: usize, max_size: usize) -> Option<ColumnPath> {
        column_info::path_within(id, max_size, |id| &self.columns[id].info)
    }

    /// Returns the rows as a batch that has every column known so far, and empties the columns.
    pub(super) fn finish(&mut self) -> RecordBatch {
        if std::mem::take(&mut self.types_changed) {
            let mut types = self.snapshot();
            if types.schema == self.types.schema {
                // Later stages compare schemas by address first.
                types.schema = self.types.schema.clone();
            }
            self.types = types;
        }
        let (schema, rows) = (self.types.schema.clone(), self.rows());
        // Children are taken first, because taking a list resets the count of items that its children need.
        let mut finished = Vec::from_iter((1..self.columns.len()).rev().map(|id| {
            let len = self.columns[self.columns[id].level].items;
            self.slab.take(&mut self.columns[id], len)
        }));
        finished.push(FinishedColumn::default());
        finished.reverse();
        let slab = self.slab.close();
        let arrays = self.arrays(ROW, schema.fields(), &mut finished, &slab);
        self.columns[ROW].clear();
        self.cells = 0;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(schema, arrays, &options)
            .expect("the schema is that of the columns")
    }

    fn arrays(
        &self,
        parent: usize,
        fields: &Fields,
        finished: &mut [FinishedColumn],
        slab: &Buffer,
    ) -> Vec<ArrayRef> {
        let in_schema = |id: &&usize| self.columns[**id].info.is_in_schema();
        let children = self.columns[parent].children.iter().filter(in_schema).zip(fields);
        children.map(|(&id, field)| self.array(id, field.data_type(), finished, slab)).collect()
    }

    fn array(
        &self,
        id: usize,
        data_type: &DataType,
        finished: &mut [FinishedColumn],
        slab: &Buffer,
    ) -> ArrayRef {
        let mut column = std::mem::take(&mut finished[id]);
        match data_type {
            DataType::Null => Arc::new(NullArray::new(column.len)),
            DataType::Struct(fields) => {
                let arrays = self.arrays(id, fields, finished, slab);
                let array =
                    StructArray::try_new_with_length(fields.clone(), arrays, column.nulls(slab), column.len);
                Arc::new(array.expect("the fields are those of the columns"))
            }
            DataType::List(item) => {
                let items = self.array(self.columns[id].children[0], item.data_type(), finished, slab);
                Arc::new(ListArray::new(item.clone(), column.offsets(slab), items, column.nulls(slab)))
            }
            _ => column.into_leaf(data_type, slab),
        }
    }
}
