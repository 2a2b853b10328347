//! An expression compiled into comparisons of plain columns with literals of their own types.
//!
//! The steps give the same answers as the evaluator. For a field that is stored as an integer, whatever the
//! integer means, the evaluator itself is asked once which integers are less than the literal and which are
//! equal to it.

use std::cmp::Ordering;

use arrow_schema::DataType;

use super::parse::{ExpressionNode, Operand, Orderings};
use super::value::Value;

/// One step of a compiled expression. `C` identifies a column.
pub(super) enum PredicateStep<C> {
    All(Vec<Self>),
    Any(Vec<Self>),
    Not(Box<Self>),
    IsNull(C),
    /// True if the order of the field to the literal is among the orderings.
    Compare(C, Orderings, TypedLiteral),
}

pub(super) enum TypedLiteral {
    /// The integers that equal the literal, from `first` to before `past`. The range may be empty.
    Integer {
        signed: bool,
        first: i128,
        past: i128,
    },
    Float(f64),
    Text(String),
    Bool(bool),
}

/// Whether `int` is below the range from `first` to before `past`, in it, or above it.
#[inline(always)]
pub(super) fn order_in(int: i128, first: i128, past: i128) -> Ordering {
    let (is_above, is_below) = (int >= past, int < first);
    // Comparing the two flags gives the answer without a branch.
    is_above.cmp(&is_below)
}

impl<C> PredicateStep<C> {
    /// Returns `None` unless each comparison is between a plain column and a literal of the same kind.
    ///
    /// Given a field, `find` returns its column, its type, and a function with which the evaluator compares
    /// the bytes of an integer with a literal.
    pub(super) fn compile<'t, O: Fn(&Operand, &[u8]) -> Option<Ordering>>(
        node: &ExpressionNode,
        find: &impl Fn(usize) -> Option<(C, &'t DataType, O)>,
    ) -> Option<Self> {
        let each = |nodes: &[ExpressionNode]| {
            nodes.iter().map(|node| Self::compile(node, find)).collect::<Option<_>>()
        };
        let column =
            |operand: &Operand| if let &Operand::Field(field) = operand { find(field) } else { None };
        let compare = |field: &Operand, wanted: Orderings, literal: &Operand| {
            let (column, data_type, order) = column(field)?;
            Some(Self::Compare(
                column,
                wanted,
                TypedLiteral::new(literal, data_type, |int| order(literal, int))?,
            ))
        };
        Some(match node {
            ExpressionNode::All(nodes) => Self::All(each(nodes)?),
            ExpressionNode::Any(nodes) => Self::Any(each(nodes)?),
            ExpressionNode::Not(node) => Self::Not(Self::compile(node, find)?.into()),
            ExpressionNode::IsNull(field) => Self::IsNull(column(field)?.0),
            ExpressionNode::Compare(field, wanted, literal) => compare(field, *wanted, literal)?,
            ExpressionNode::In(field, items) => Self::Any(
                items.iter().map(|item| compare(field, Orderings::EQUAL, item)).collect::<Option<_>>()?,
            ),
        })
    }
}

impl TypedLiteral {
    fn new(
        literal: &Operand,
        data_type: &DataType,
        order: impl Fn(&[u8]) -> Option<Ordering>,
    ) -> Option<Self> {
        use DataType::*;
        Some(match (data_type, literal) {
            (_, Operand::Field(_)) => return None,
            (Utf8, Operand::Text(text, _)) => Self::Text(text.clone()),
            (Boolean, &Operand::Constant(Value::Bool(truth))) => Self::Bool(truth),
            (Float32 | Float64, &Operand::Number { nearest, .. }) => Self::Float(nearest),
            (Float32 | Float64, &Operand::Constant(Value::Integer(int))) if int.unsigned_abs() <= 1 << 53 => {
                Self::Float(int as f64)
            }
            _ if data_type.is_integer() || matches!(data_type, Timestamp(..) | Date32 | Duration(_)) => {
                Self::integer(data_type.primitive_width()?, !data_type.is_unsigned_integer(), order)?
            }
            _ => return None,
        })
    }

    /// Finds the integers that equal a literal. A column's value never falls as its integer rises, so two
    /// binary searches are enough.
    fn integer(width: usize, signed: bool, order: impl Fn(&[u8]) -> Option<Ordering>) -> Option<Self> {
        let least = if signed { -(1i128 << (8 * width - 1)) } else { 0 };
        let first_of = |wanted: Ordering| {
            let (mut low, mut high) = (least, least + (1 << (8 * width)));
            while low < high {
                let middle = low + (high - low) / 2;
                let bytes = middle.to_ne_bytes();
                let bytes =
                    if cfg!(target_endian = "little") { &bytes[..width] } else { &bytes[16 - width..] };
                if order(bytes)? >= wanted { high = middle } else { low = middle + 1 }
            }
            Some(low)
        };
        Some(Self::Integer { signed, first: first_of(Ordering::Equal)?, past: first_of(Ordering::Greater)? })
    }
}
