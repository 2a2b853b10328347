//! An expression as comparisons of plain columns with literals of their own types.
//!
//! The steps give the evaluator's answers. Where a field is an integer of any meaning, the evaluator
//! itself is asked, once, which integers are less than the literal and which are equal to it.

use std::cmp::Ordering;

use arrow_schema::DataType;

use super::parse::{Node, Operand};
use super::value::Value;

/// `C` says where a column is.
pub(super) enum Step<C> {
    All(Vec<Self>),
    Any(Vec<Self>),
    Not(Box<Self>),
    IsNull(C),
    /// True if the order of the field and the literal is one of those marked: less, equal, greater.
    Compare(C, [bool; 3], Literal),
}

pub(super) enum Literal {
    /// The integers that are equal to it, as a range that may be empty.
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
    (int >= past).cmp(&(int < first))
}

impl<C> Step<C> {
    /// None unless each comparison is of a plain column with a literal of its kind.
    ///
    /// `find` gives a field's column, its type, and the evaluator's order of a literal and an integer's bytes.
    pub(super) fn compile<'t, O: Fn(&Operand, &[u8]) -> Option<Ordering>>(
        node: &Node,
        find: &impl Fn(usize) -> Option<(C, &'t DataType, O)>,
    ) -> Option<Self> {
        let each = |nodes: &[Node]| nodes.iter().map(|node| Self::compile(node, find)).collect::<Option<_>>();
        let column =
            |operand: &Operand| if let &Operand::Field(field) = operand { find(field) } else { None };
        let compare = |field: &Operand, wanted: [bool; 3], literal: &Operand| {
            let (column, data_type, order) = column(field)?;
            Some(Self::Compare(column, wanted, Literal::new(literal, data_type, |int| order(literal, int))?))
        };
        Some(match node {
            Node::All(nodes) => Self::All(each(nodes)?),
            Node::Any(nodes) => Self::Any(each(nodes)?),
            Node::Not(node) => Self::Not(Self::compile(node, find)?.into()),
            Node::IsNull(field) => Self::IsNull(column(field)?.0),
            Node::Compare(field, wanted, literal) => compare(field, *wanted, literal)?,
            Node::In(field, items) => Self::Any(
                items.iter().map(|item| compare(field, [false, true, false], item)).collect::<Option<_>>()?,
            ),
        })
    }
}

impl Literal {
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
            (Float32 | Float64, &Operand::Constant(Value::Number(number))) => Self::Float(number),
            (Float32 | Float64, &Operand::Constant(Value::Integer(int))) if int.unsigned_abs() <= 1 << 53 => {
                Self::Float(int as f64)
            }
            _ if data_type.is_integer() || matches!(data_type, Timestamp(..) | Date32 | Duration(_)) => {
                Self::integer(data_type.primitive_width()?, !data_type.is_unsigned_integer(), order)?
            }
            _ => return None,
        })
    }

    /// A column's value never falls as its integer rises, so two binary searches find the equal ones.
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
