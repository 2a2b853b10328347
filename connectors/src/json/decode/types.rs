//! The types that a decoder has learned, without any rows.

use std::sync::Arc;

use arrow_schema::{FieldRef, Schema, SchemaRef};

use super::column_info::{ColumnInfo, ROW, TypeOrigin};
use super::hints::TypeHints;

/// A snapshot of all the column types that a decoder knows. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Types {
    pub(super) columns: Arc<[ColumnInfo]>,
    pub(super) schema: SchemaRef,
    pub(super) hints: Arc<TypeHints>,
    /// How many columns came from wide messages, which each brought a thousand or more new columns. `None`
    /// after the decoder has dropped its columns to make room, which it does only once.
    pub(super) wide_message_columns: Option<usize>,
}

impl Types {
    pub(super) fn new(
        columns: Vec<ColumnInfo>,
        hints: Arc<TypeHints>,
        wide_message_columns: Option<usize>,
    ) -> Self {
        // Children have higher numbers than their parents, so the reverse order builds children first.
        let mut children = vec![Vec::new(); columns.len()];
        let take = |fields: &mut Vec<FieldRef>| fields.drain(..).rev().collect::<Vec<_>>();
        for (id, info) in columns.iter().enumerate().skip(1).rev() {
            if !info.is_in_schema() {
                continue;
            }
            let field = info.field(take(&mut children[id]));
            children[info.parent].push(Arc::new(field));
        }
        let schema = Arc::new(Schema::new(take(&mut children[ROW])));
        Self { schema, columns: columns.into(), hints, wide_message_columns }
    }

    /// Where each pinned column lies in the schema: the index of its field at each level, and 0 for the
    /// items of a list.
    pub fn pinned_columns(&self) -> Vec<Vec<usize>> {
        // `index` has each column's position among its parent's fields. `fields` counts each column's own
        // fields.
        let (mut index, mut fields) = (vec![0; self.columns.len()], vec![0; self.columns.len()]);
        let mut pinned = Vec::new();
        for (id, info) in self.columns.iter().enumerate().skip(1) {
            if !info.is_in_schema() {
                continue;
            }
            index[id] = fields[info.parent];
            fields[info.parent] += 1;
            if matches!(info.origin, TypeOrigin::Pin(_)) {
                let upwards = std::iter::successors(Some(id), |&id| Some(self.columns[id].parent));
                let mut indices = Vec::from_iter(upwards.take_while(|&id| id != ROW).map(|id| index[id]));
                indices.reverse();
                pinned.push(indices);
            }
        }
        pinned
    }

    /// Whether `other` is a clone of this snapshot, which means that nothing was learned between the two.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.columns, &other.columns)
    }
}
