//! A compiled layout: its table, its schema and the plan of its rows.

use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};

use super::check::check;
use super::field::{Form, Nulls, RawField};
use super::plan::{PartSource, PlanColumn, PlanNode, StructPlan, ValuePlace, WORD};
use crate::Result;

/// The form that all of a layout's parts have. The encoder is compiled once for each variant, without the
/// cases that cannot occur. Except in `Mixed`, no part is null and the struct is at least a word long.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TextForms {
    /// There are no parts, and no value can be invalid.
    None,
    Slices,
    CStrings,
    Mixed,
}

/// The values of [`TextForms`] as integers, since an enum cannot be a const generic argument.
pub(crate) const NO_TEXTS: u8 = TextForms::None as u8;
pub(crate) const SLICES: u8 = TextForms::Slices as u8;
pub(crate) const C_STRINGS: u8 = TextForms::CStrings as u8;
pub(crate) const MIXED: u8 = TextForms::Mixed as u8;

impl TextForms {
    fn of(plan: &StructPlan) -> Self {
        let are_all = |form: Form| {
            plan.parts.iter().all(|part| part.source == PartSource::Bytes(form) && part.nulls == Nulls::Never)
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
pub(crate) struct LayoutShape {
    pub id: u32,
    pub table: Arc<str>,
    pub schema: SchemaRef,
    pub plan: StructPlan,
    pub texts: TextForms,
    /// The bytes that a row takes in a block, without its text. `None` if the layout cannot use blocks.
    pub(super) block_row_bytes: Option<usize>,
}

impl LayoutShape {
    /// Checks and compiles a layout. No field may contain more than `max_fields` leaf fields.
    pub(crate) fn compile(
        id: u32,
        table: &str,
        fields: &[RawField],
        size: usize,
        max_fields: usize,
    ) -> Result<Self> {
        check(fields, size, max_fields)
            .map_err(|error| error.at(format_args!("layout of table {table:?}")))?;
        let plan = StructPlan::framed(fields, size);
        Ok(Self {
            id,
            table: table.into(),
            schema: Arc::new(Schema::new(Vec::from_iter(fields.iter().map(RawField::arrow)))),
            texts: TextForms::of(&plan),
            block_row_bytes: plan.columns.iter().map(block_bytes).sum(),
            plan,
        })
    }

    /// The column that holds each row's own time in seconds, if rows have one.
    pub(crate) fn clock(&self) -> Option<&PlanColumn> {
        self.plan.columns.iter().find(|column| column.field.notes.is_clock)
    }

    /// Returns the column at a path: the schema's field `indices[0]`, its member `indices[1]`, and so on.
    /// Returns `None` if the path leads through a struct that has an inner plan.
    pub(crate) fn column(&self, indices: &[usize]) -> Option<&PlanColumn> {
        find(&self.plan, indices).and_then(|(column, rest)| rest.is_empty().then_some(column))
    }
}

/// Follows `indices` to the first column of `plan`, and returns that column and the remaining indices.
pub(super) fn find<'p, 'i>(
    plan: &'p StructPlan,
    mut indices: &'i [usize],
) -> Option<(&'p PlanColumn, &'i [usize])> {
    let mut nodes = &plan.nodes;
    loop {
        match &nodes[*indices.split_off_first()?] {
            PlanNode::Column(column) => return Some((&plan.columns[*column], indices)),
            PlanNode::Group { members, .. } => nodes = members,
        }
    }
}

fn block_bytes(column: &PlanColumn) -> Option<usize> {
    let value = match column.place {
        ValuePlace::Fixed { width, .. } => width,
        ValuePlace::Bool { .. } => 1,
        ValuePlace::Part(_) if column.inner.is_none() => 4,
        _ => return None,
    };
    Some(value + usize::from(column.is_nullable()))
}
