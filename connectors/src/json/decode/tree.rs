//! A decoder's columns, with a journal of what the current line has taught them.

use std::sync::Arc;

use arrow_array::{ArrayRef, ListArray, NullArray, RecordBatch, RecordBatchOptions, StructArray};
use arrow_buffer::Buffer;
use arrow_schema::{DataType, Fields};

use super::column::Column;
use super::layout::{Laid, Slab};
use super::path::Path;
use super::types::{Kind, Presence, Shape, Types};

pub(super) const ROW: usize = 0;
/// This many new columns in one message are a crowd.
const CROWD: usize = 1000;

pub(super) struct Tree {
    pub(super) columns: Vec<Column>,
    /// The values and nulls that the batch would have if it ended now.
    pub(super) cells: usize,
    /// See [`Types::crowd`].
    pub(super) crowd: Option<usize>,
    /// The row of this batch that brought the most new columns, and how many.
    pub(super) widest: (usize, usize),
    types: Types,
    /// Whether `columns` know more than `types`.
    learned: bool,
    /// Each column that the current line changed, with the shape that it had.
    journal: Vec<(usize, Shape)>,
    slab: Slab,
}

/// The state before a line.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    rows: usize,
    columns: usize,
    cells: usize,
}

impl Tree {
    pub(super) fn new(types: &Types) -> Self {
        let mut tree = Self {
            columns: vec![Column::new(types.shapes[ROW].clone(), ROW)],
            cells: 0,
            crowd: types.crowd,
            widest: (0, 0),
            types: types.clone(),
            learned: false,
            journal: Vec::new(),
            slab: Slab::default(),
        };
        tree.columns.reserve(types.shapes.len());
        types.shapes[1..].iter().for_each(|shape| _ = tree.add(shape.clone()));
        tree
    }

    pub(super) fn snapshot(&self) -> Types {
        let shapes = self.columns.iter().map(|column| column.shape.clone()).collect();
        Types::new(shapes, self.types.guide.clone(), self.crowd)
    }

    /// The types of the last batch.
    pub(super) fn types(&self) -> &Types {
        &self.types
    }

    pub(super) fn rows(&self) -> usize {
        self.columns[ROW].items
    }

    /// Adds a column, and returns its number.
    pub(super) fn add(&mut self, shape: Shape) -> usize {
        let id = self.columns.len();
        let parent = &mut self.columns[shape.parent];
        parent.children.push(id);
        let replaced = parent.by_name.insert(shape.name.as_bytes().into(), id);
        let level = if parent.shape.kind == Kind::List { shape.parent } else { parent.level };
        self.columns[level].width += 1;
        self.cells += self.columns[level].items;
        self.columns.push(Column::new(shape, level));
        self.columns[id].replaced = replaced;
        id
    }

    /// A column's shape, to be changed in a way that can be taken back.
    pub(super) fn change(&mut self, id: usize) -> &mut Shape {
        let shape = &mut self.columns[id].shape;
        self.journal.push((id, shape.clone()));
        shape
    }

    /// Changes what is known of a column.
    pub(super) fn teach(&mut self, id: usize, kind: Kind, seen: u8) {
        let column = &mut self.columns[id];
        let before = column.shape.kind;
        if (before, column.shape.seen) == (kind, seen) {
            return;
        }
        self.journal.push((id, column.shape.clone()));
        (column.shape.kind, column.shape.seen) = (kind, seen);
        if before == Kind::Null {
            column.clear();
        } else if kind == Kind::Float64 {
            column.integers = Some((column.len - column.null_count, before));
        }
    }

    #[inline(always)]
    pub(super) fn mark(&self) -> Mark {
        Mark { rows: self.rows(), columns: self.columns.len(), cells: self.cells }
    }

    /// Keeps the line since `mark`.
    #[inline(always)]
    pub(super) fn keep(&mut self, mark: Mark) {
        if !self.journal.is_empty() | (self.columns.len() > mark.columns) {
            self.keep_lessons(mark);
        }
    }

    #[cold]
    fn keep_lessons(&mut self, mark: Mark) {
        self.learned = true;
        self.journal.clear();
        let added = self.columns.len() - mark.columns;
        if added > self.widest.1 {
            self.widest = (mark.rows, added);
        }
        if added >= CROWD {
            self.crowd = self.crowd.map(|crowd| crowd + added);
        }
    }

    /// Takes back the line since `mark`: its values, its new columns and its widenings.
    pub(super) fn roll_back(&mut self, mark: Mark) {
        self.truncate(ROW, mark.rows, mark.columns as u32);
        (self.columns[ROW].items, self.cells) = (mark.rows, mark.cells);
        while let Some((id, shape)) = self.journal.pop() {
            let column = &mut self.columns[id];
            (column.shape, column.integers) = (shape, None);
            if column.shape.kind == Kind::Null {
                column.clear();
            }
            if column.shape.presence == Presence::Awaited {
                // A key that is guessed is not seen to come.
                column.lead.forget();
            }
        }
        while self.columns.len() > mark.columns
            && let Some(column) = self.columns.pop()
        {
            self.columns[column.level].width -= 1;
            let parent = &mut self.columns[column.shape.parent];
            parent.children.pop();
            match column.replaced {
                Some(replaced) => parent.by_name.insert(column.shape.name.as_bytes().into(), replaced),
                None => parent.by_name.remove(column.shape.name.as_bytes()),
            };
        }
    }

    /// Cuts a column and those below it to `len`, and drops their guesses at columns from `kept` on.
    fn truncate(&mut self, id: usize, len: usize, kept: u32) {
        let column = &mut self.columns[id];
        let touched = column.len > len || column.shape.kind == Kind::List;
        column.truncate(len);
        for guess in column.next.iter_mut().chain(&mut column.first).filter(|guess| **guess >= kept) {
            *guess = 0;
        }
        let len = if column.shape.kind == Kind::List { column.items } else { len };
        for index in 0..if touched { column.children.len() } else { 0 } {
            self.truncate(self.columns[id].children[index], len, kept);
        }
    }

    /// The path of the column `id`, unless it has more than `most` bytes.
    pub(super) fn path_within(&self, id: usize, most: usize) -> Option<Path> {
        Path::within(id, most, |id| &self.columns[id].shape)
    }

    /// Takes out the rows, with every column known so far.
    pub(super) fn finish(&mut self) -> RecordBatch {
        if std::mem::take(&mut self.learned) {
            let mut types = self.snapshot();
            if types.schema == self.types.schema {
                // Later stages compare schemas by address first.
                types.schema = self.types.schema.clone();
            }
            self.types = types;
        }
        let (schema, rows) = (self.types.schema.clone(), self.rows());
        // Children first, since a list's count of items goes when it is taken.
        let mut laid = Vec::from_iter((1..self.columns.len()).rev().map(|id| {
            let len = self.columns[self.columns[id].level].items;
            self.slab.take(&mut self.columns[id], len)
        }));
        laid.push(Laid::default());
        laid.reverse();
        let slab = self.slab.close();
        let arrays = self.arrays(ROW, schema.fields(), &mut laid, &slab);
        self.columns[ROW].clear();
        self.cells = 0;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(schema, arrays, &options)
            .expect("the schema is that of the columns")
    }

    fn arrays(&self, parent: usize, fields: &Fields, laid: &mut [Laid], slab: &Buffer) -> Vec<ArrayRef> {
        let in_schema = |id: &&usize| self.columns[**id].shape.is_in_schema();
        let children = self.columns[parent].children.iter().filter(in_schema).zip(fields);
        children.map(|(&id, field)| self.array(id, field.data_type(), laid, slab)).collect()
    }

    fn array(&self, id: usize, data_type: &DataType, laid: &mut [Laid], slab: &Buffer) -> ArrayRef {
        let mut own = std::mem::take(&mut laid[id]);
        match data_type {
            DataType::Null => Arc::new(NullArray::new(own.len)),
            DataType::Struct(fields) => {
                let arrays = self.arrays(id, fields, laid, slab);
                let array =
                    StructArray::try_new_with_length(fields.clone(), arrays, own.nulls(slab), own.len);
                Arc::new(array.expect("the fields are those of the columns"))
            }
            DataType::List(item) => {
                let items = self.array(self.columns[id].children[0], item.data_type(), laid, slab);
                Arc::new(ListArray::new(item.clone(), own.offsets(slab), items, own.nulls(slab)))
            }
            _ => own.into_leaf(data_type, slab),
        }
    }
}
