//! An expression compiled against a schema, and evaluated a column at a time.

use std::cmp::Ordering;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{Array, RecordBatch, make_array};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Schema};

use super::expression::BoundExpression;
use super::parse::{Operand, Orderings};
use super::steps::{PredicateStep, TypedLiteral, order_in};
use super::value::Value;

/// The steps refer to columns by their indices in the schema.
pub(crate) struct BatchPredicate(PredicateStep<usize>);

/// The rows for which a condition is true, and those for which it is false. For other rows it is unknown.
struct Truths {
    is_true: BooleanBuffer,
    is_false: BooleanBuffer,
}

impl Truths {
    /// Makes the condition unknown for the rows outside `known`.
    fn only_where(self, known: &BooleanBuffer) -> Self {
        Self { is_true: &self.is_true & known, is_false: &self.is_false & known }
    }
}

impl BatchPredicate {
    /// Returns `None` unless each comparison is between a top-level column and a literal of the same kind.
    pub(super) fn new(bound: &BoundExpression, schema: &Schema) -> Option<Self> {
        let find = |field: usize| {
            let &[index] = bound.access(field).only_column()? else { return None };
            let data_type = schema.field(index).data_type();
            let order = move |literal: &Operand, bytes: &[u8]| {
                let data =
                    ArrayData::builder(data_type.clone()).len(1).add_buffer(Buffer::from_slice_ref(bytes));
                literal.order_of(&Value::of_array(&make_array(data.build().ok()?), 0), &|_| Value::Null)
            };
            let is_plain =
                data_type.is_primitive() || matches!(data_type, DataType::Utf8 | DataType::Boolean);
            is_plain.then_some((index, data_type, order))
        };
        PredicateStep::compile(bound.root(), &find).map(Self)
    }

    /// `batch` must have the schema that this was compiled against.
    pub(super) fn accepted(&self, batch: &RecordBatch) -> BooleanBuffer {
        truths(&self.0, batch).is_true
    }
}

fn truths(step: &PredicateStep<usize>, batch: &RecordBatch) -> Truths {
    let rows = batch.num_rows();
    let (all, none) = (|| BooleanBuffer::new_set(rows), || BooleanBuffer::new_unset(rows));
    let valid = |column: usize| batch.column(column).nulls().map_or_else(all, |nulls| nulls.inner().clone());
    match step {
        PredicateStep::All(steps) => steps.iter().map(|step| truths(step, batch)).fold(
            Truths { is_true: all(), is_false: none() },
            |a, b| Truths { is_true: &a.is_true & &b.is_true, is_false: &a.is_false | &b.is_false },
        ),
        PredicateStep::Any(steps) => steps.iter().map(|step| truths(step, batch)).fold(
            Truths { is_true: none(), is_false: all() },
            |a, b| Truths { is_true: &a.is_true | &b.is_true, is_false: &a.is_false & &b.is_false },
        ),
        PredicateStep::Not(step) => {
            let inner = truths(step, batch);
            Truths { is_true: inner.is_false, is_false: inner.is_true }
        }
        &PredicateStep::IsNull(column) => Truths { is_true: !&valid(column), is_false: valid(column) },
        &PredicateStep::Compare(column, wanted, ref literal) => {
            compare(batch.column(column), wanted, literal).only_where(&valid(column))
        }
    }
}

/// Compares each value with `literal`. The caller must mask out the nulls.
fn compare(array: &dyn Array, wanted: Orderings, literal: &TypedLiteral) -> Truths {
    fn total(rows: usize, wanted: Orderings, order: impl Fn(usize) -> Ordering) -> Truths {
        let is_true = BooleanBuffer::collect_bool(rows, |row| wanted.contains(order(row)));
        let is_false = !&is_true;
        Truths { is_true, is_false }
    }
    fn integers<T: ArrowNativeType + Into<i128>>(
        data: &ArrayData,
        wanted: Orderings,
        first: i128,
        past: i128,
    ) -> Truths {
        let values = data.buffer::<T>(0);
        total(data.len(), wanted, |row| order_in(values[row].into(), first, past))
    }
    fn floats<T: Copy + Into<f64>>(values: &[T], wanted: Orderings, number: f64) -> Truths {
        let order = |row: usize| values[row].into().partial_cmp(&number);
        let ordered = BooleanBuffer::collect_bool(values.len(), |row| order(row).is_some());
        total(values.len(), wanted, |row| order(row).unwrap_or(Ordering::Equal)).only_where(&ordered)
    }
    match *literal {
        TypedLiteral::Integer { signed, first, past } => {
            let compare = match (array.data_type().primitive_width(), signed) {
                (Some(1), true) => integers::<i8>,
                (Some(1), false) => integers::<u8>,
                (Some(2), true) => integers::<i16>,
                (Some(2), false) => integers::<u16>,
                (Some(4), true) => integers::<i32>,
                (Some(4), false) => integers::<u32>,
                (_, true) => integers::<i64>,
                (_, false) => integers::<u64>,
            };
            compare(&array.to_data(), wanted, first, past)
        }
        TypedLiteral::Float(number) => match array.as_primitive_opt::<Float32Type>() {
            Some(array) => floats(array.values(), wanted, number),
            None => floats(array.as_primitive::<Float64Type>().values(), wanted, number),
        },
        TypedLiteral::Text(ref text) => {
            let texts = array.as_string::<i32>();
            let (ends, bytes) = (texts.value_offsets(), texts.value_data());
            total(array.len(), wanted, |row| {
                bytes[ends[row] as usize..ends[row + 1] as usize].cmp(text.as_bytes())
            })
        }
        TypedLiteral::Bool(truth) => {
            let values = array.as_boolean().values();
            total(array.len(), wanted, |row| values.value(row).cmp(&truth))
        }
    }
}
