//! A layout compiled: its table, its schema and the plan of its rows.

use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};

use super::check::check;
use super::field::{Form, Nulls, RawField};
use super::plan::{Column, Node, Place, Plan, Source, WORD};
use crate::Result;

#[derive(Debug)]
pub(crate) struct Shape {
    pub id: u32,
    pub table: Arc<str>,
    pub schema: SchemaRef,
    pub plan: Plan,
    /// Whether each part is a pointer and a length that are never null, and the struct has a whole
    /// word. The encoder is compiled a second time for such layouts, with the other cases left out.
    pub has_only_slices: bool,
    /// What a row takes in a block apart from its text, if the layout's rows can go as blocks.
    pub(super) block_row_bytes: Option<usize>,
}

impl Shape {
    /// None of the layout's columns may hold more than `max_fields` others.
    pub(crate) fn compile(
        id: u32,
        table: &str,
        fields: &[RawField],
        size: usize,
        max_fields: usize,
    ) -> Result<Self> {
        check(fields, size, max_fields)
            .map_err(|error| error.at(format_args!("layout of table {table:?}")))?;
        let plan = Plan::framed(fields, size);
        let mut parts = plan.parts.iter();
        Ok(Self {
            id,
            table: table.into(),
            schema: Arc::new(Schema::new(Vec::from_iter(fields.iter().map(RawField::arrow)))),
            has_only_slices: size >= WORD
                && parts.all(|part| part.source == Source::Bytes(Form::Slice) && part.nulls == Nulls::Never),
            block_row_bytes: plan.columns.iter().map(block_bytes).sum(),
            plan,
        })
    }

    /// The column that holds each row's own time in seconds, if rows have one.
    pub(crate) fn clock(&self) -> Option<&Column> {
        self.plan.columns.iter().find(|column| column.field.notes.is_clock)
    }

    /// The column at the schema's field `indices[0]`, its member `indices[1]` and so on, unless the way
    /// leads through a struct that has a plan of its own.
    pub(crate) fn column(&self, indices: &[usize]) -> Option<&Column> {
        find(&self.plan, indices).and_then(|(column, rest)| rest.is_empty().then_some(column))
    }
}

/// The first column of `plan` on the way of `indices`, and the indices that are left.
pub(super) fn find<'p, 'i>(plan: &'p Plan, mut indices: &'i [usize]) -> Option<(&'p Column, &'i [usize])> {
    let mut nodes = &plan.nodes;
    loop {
        match &nodes[*indices.split_off_first()?] {
            Node::Column(column) => return Some((&plan.columns[*column], indices)),
            Node::Group(_, _, members) => nodes = members,
        }
    }
}

fn block_bytes(column: &Column) -> Option<usize> {
    let value = match column.place {
        Place::Fixed { width, .. } => width,
        Place::Bool { .. } => 1,
        Place::Part(_) if column.inner.is_none() => 4,
        _ => return None,
    };
    Some(value + usize::from(column.is_nullable()))
}
