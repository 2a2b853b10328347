//! An expression compiled against a layout, so that a row costs a load and a comparison for each field.

use std::cmp::Ordering;

use arrow_schema::DataType;

use super::expression::{BoundExpression, combine};
use super::parse::Operand;
use super::steps::{PredicateStep, TypedLiteral, order_in};
use super::value::Value;
use crate::column::{ColumnReader, FieldType, Frame, FrameValue, Integer, LayoutShape};

pub(crate) struct FramePredicate(PredicateStep<ColumnReader>);

impl FramePredicate {
    /// Returns `None` unless each comparison is between a plain column of `shape` and a literal of the same
    /// kind.
    pub(super) fn new(bound: &BoundExpression, shape: &LayoutShape) -> Option<Self> {
        let find = |field: usize| {
            let (reader, column) = ColumnReader::new(shape, bound.access(field).only_column()?)?;
            // An enum's column is text, but a frame has its integer.
            let staged = match column.field.kind {
                FieldType::Enum { .. } => &DataType::Null,
                FieldType::Decimal64 { .. } => &DataType::Int64,
                _ => &column.data_type,
            };
            let order = move |literal: &Operand, bytes: &[u8]| {
                literal.order_of(&Value::of_cell(FrameValue::Bytes(bytes), column), &|_| Value::Null)
            };
            Some((reader, staged, order))
        };
        PredicateStep::compile(bound.root(), &find).map(Self)
    }

    #[inline(always)]
    pub(crate) fn accepts(&self, frame: Frame) -> bool {
        self.0.truth(frame) == Some(true)
    }
}

impl TypedLiteral {
    /// Whether `cell` is less than, equal to or greater than this literal.
    #[inline(always)]
    fn order_of(&self, cell: FrameValue) -> Option<Ordering> {
        match (self, cell) {
            (&Self::Integer { signed, first, past }, FrameValue::Bytes(bytes)) => {
                let int = Integer { bytes: bytes.len(), signed }.value(bytes);
                Some(order_in(int, first, past))
            }
            (Self::Float(number), FrameValue::Bytes(bytes)) => match bytes.try_into() {
                Ok(bytes) => f64::from_ne_bytes(bytes).partial_cmp(number),
                Err(_) => f64::from(f32::from_ne_bytes(bytes.try_into().ok()?)).partial_cmp(number),
            },
            (Self::Text(text), FrameValue::Bytes(bytes)) => Some(bytes.cmp(text.as_bytes())),
            (Self::Bool(truth), FrameValue::Bool(value)) => Some(value.cmp(truth)),
            _ => None,
        }
    }
}

impl PredicateStep<ColumnReader> {
    #[inline(always)]
    fn truth(&self, frame: Frame) -> Option<bool> {
        match self {
            Self::Compare(reader, wanted, literal) => {
                Some(wanted.contains(literal.order_of(reader.read(frame))?))
            }
            _ => self.combined_truth(frame),
        }
    }

    #[inline(never)]
    fn combined_truth(&self, frame: Frame) -> Option<bool> {
        match self {
            Self::All(steps) => combine(steps.iter().map(|step| step.truth(frame)), false),
            Self::Any(steps) => combine(steps.iter().map(|step| step.truth(frame)), true),
            Self::Not(step) => step.truth(frame).map(|truth| !truth),
            Self::IsNull(reader) => Some(matches!(reader.read(frame), FrameValue::Null)),
            Self::Compare(..) => self.truth(frame),
        }
    }
}
