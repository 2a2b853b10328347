//! A layout compiled: its table, its schema and the plan of its rows.

use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};

use super::check::check;
use super::field::{Form, Nulls, RawField};
use super::plan::{Column, Node, Place, Plan, Source, WORD};
use crate::Result;

/// What a layout's parts have in common. The encoder is compiled once for each of these, with the cases
/// left out that cannot occur. In all but the last, no part is null and the struct has a whole word.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Texts {
    /// There are no parts, and no value can be wrong.
    None,
    Slices,
    CStrings,
    Mixed,
}

/// The values of [`Texts`] as generic arguments, which an enum cannot be.
pub(crate) const NO_TEXTS: u8 = Texts::None as u8;
pub(crate) const SLICES: u8 = Texts::Slices as u8;
pub(crate) const C_STRINGS: u8 = Texts::CStrings as u8;
pub(crate) const MIXED: u8 = Texts::Mixed as u8;

impl Texts {
    fn of(plan: &Plan) -> Self {
        let are_all = |form: Form| {
            plan.parts.iter().all(|part| part.source == Source::Bytes(form) && part.nulls == Nulls::Never)
        };
        if plan.size < WORD {
            Self::Mixed
        } else if plan.parts.is_empty() && !plan.is_always_verified {
            Self::None
        } else if are_all(Form::Slice) {
            Self::Slices
        } else if are_all(Form::CString) {
            Self::CStrings
        } else {
            Self::Mixed
        }
    }
}

#[derive(Debug)]
pub(crate) struct Shape {
    pub id: u32,
    pub table: Arc<str>,
    pub schema: SchemaRef,
    pub plan: Plan,
    pub texts: Texts,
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
        Ok(Self {
            id,
            table: table.into(),
            schema: Arc::new(Schema::new(Vec::from_iter(fields.iter().map(RawField::arrow)))),
            texts: Texts::of(&plan),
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
