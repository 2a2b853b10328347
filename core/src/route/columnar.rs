//! An expression compiled against a schema, and evaluated a column at a time.

use std::cmp::Ordering;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{Array, RecordBatch, make_array};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Schema};

use super::expression::Bound;
use super::parse::Operand;
use super::steps::{Literal, Step, order_in};
use super::value::Value;

/// Its columns are indices into the schema.
pub(crate) struct Columnar(Step<usize>);

/// The rows for which something is true, and those for which it is false. For the rest it is unknown.
type Truths = (BooleanBuffer, BooleanBuffer);

impl Columnar {
    /// None unless each comparison is of one of the schema's own columns with a literal of its kind.
    pub(super) fn new(bound: &Bound, schema: &Schema) -> Option<Self> {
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
        Step::compile(bound.root(), &find).map(Self)
    }

    /// `batch` must have the schema that this was compiled against.
    pub(super) fn accepted(&self, batch: &RecordBatch) -> BooleanBuffer {
        truths(&self.0, batch).0
    }
}

fn truths(step: &Step<usize>, batch: &RecordBatch) -> Truths {
    let rows = batch.num_rows();
    let (all, none) = (|| BooleanBuffer::new_set(rows), || BooleanBuffer::new_unset(rows));
    let valid = |column: usize| batch.column(column).nulls().map_or_else(all, |nulls| nulls.inner().clone());
    match step {
        Step::All(steps) => steps
            .iter()
            .map(|step| truths(step, batch))
            .fold((all(), none()), |a, b| (&a.0 & &b.0, &a.1 | &b.1)),
        Step::Any(steps) => steps
            .iter()
            .map(|step| truths(step, batch))
            .fold((none(), all()), |a, b| (&a.0 | &b.0, &a.1 & &b.1)),
        Step::Not(step) => {
            let (is_true, is_false) = truths(step, batch);
            (is_false, is_true)
        }
        &Step::IsNull(column) => (!&valid(column), valid(column)),
        &Step::Compare(column, wanted, ref literal) => {
            let (is_true, is_false) = compare(batch.column(column), wanted, literal);
            let valid = valid(column);
            (&is_true & &valid, &is_false & &valid)
        }
    }
}

/// Takes no notice of nulls.
fn compare(array: &dyn Array, wanted: [bool; 3], literal: &Literal) -> Truths {
    fn total(rows: usize, wanted: [bool; 3], order: impl Fn(usize) -> Ordering) -> Truths {
        let is_true = BooleanBuffer::collect_bool(rows, |row| wanted[(order(row) as i8 + 1) as usize]);
        let is_false = !&is_true;
        (is_true, is_false)
    }
    fn integers<T: ArrowNativeType + Into<i128>>(
        data: &ArrayData,
        wanted: [bool; 3],
        first: i128,
        past: i128,
    ) -> Truths {
        let values = data.buffer::<T>(0);
        total(data.len(), wanted, |row| order_in(values[row].into(), first, past))
    }
    fn floats<T: Copy + Into<f64>>(values: &[T], wanted: [bool; 3], number: f64) -> Truths {
        let order = |row: usize| values[row].into().partial_cmp(&number);
        let ordered = BooleanBuffer::collect_bool(values.len(), |row| order(row).is_some());
        let (is_true, is_false) = total(values.len(), wanted, |row| order(row).unwrap_or(Ordering::Equal));
        (&is_true & &ordered, &is_false & &ordered)
    }
    match *literal {
        Literal::Integer { signed, first, past } => {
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
        Literal::Float(number) => match array.as_primitive_opt::<Float32Type>() {
            Some(array) => floats(array.values(), wanted, number),
            None => floats(array.as_primitive::<Float64Type>().values(), wanted, number),
        },
        Literal::Text(ref text) => {
            let texts = array.as_string::<i32>();
            let (ends, bytes) = (texts.value_offsets(), texts.value_data());
            total(array.len(), wanted, |row| {
                bytes[ends[row] as usize..ends[row + 1] as usize].cmp(text.as_bytes())
            })
        }
        Literal::Bool(truth) => {
            let values = array.as_boolean().values();
            total(array.len(), wanted, |row| values.value(row).cmp(&truth))
        }
    }
}
