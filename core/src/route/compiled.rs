//! An expression compiled against a layout, so that a row costs a load and a comparison for each field.
//!
//! It gives the evaluator's answers. Where a field is an integer of any meaning, the evaluator itself is
//! asked, once, which integers are less than the literal and which are equal to it.

use std::cmp::Ordering;

use super::expression::{Bound, combine};
use super::parse::{Node, Operand};
use super::value::Value;
use crate::column::{Cell, Column, FieldType, Frame, Probe, Shape};

pub(crate) struct Compiled(Step);

enum Step {
    All(Vec<Step>),
    Any(Vec<Step>),
    Not(Box<Step>),
    IsNull(Probe),
    /// True if the order of the field and the literal is one of those marked: less, equal, greater.
    Compare(Probe, [bool; 3], Literal),
}

enum Literal {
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

impl Compiled {
    /// None unless each comparison is of a plain column of `shape` with a literal of its kind.
    pub(super) fn new(bound: &Bound, shape: &Shape) -> Option<Self> {
        let probe = |operand: &Operand| match operand {
            &Operand::Field(field) => Probe::new(shape, bound.access(field).only_column()?),
            _ => None,
        };
        compile(bound.root(), &probe).map(Self)
    }

    #[inline(always)]
    pub(crate) fn accepts(&self, frame: Frame) -> bool {
        self.0.truth(frame) == Some(true)
    }
}

fn compile<'s>(node: &Node, probe: &impl Fn(&Operand) -> Option<(Probe, &'s Column)>) -> Option<Step> {
    let each = |nodes: &[Node]| nodes.iter().map(|node| compile(node, probe)).collect::<Option<_>>();
    let compare = |field: &Operand, wanted: [bool; 3], literal: &Operand| {
        let (probe, column) = probe(field)?;
        Some(Step::Compare(probe, wanted, Literal::new(literal, column)?))
    };
    Some(match node {
        Node::All(nodes) => Step::All(each(nodes)?),
        Node::Any(nodes) => Step::Any(each(nodes)?),
        Node::Not(node) => Step::Not(compile(node, probe)?.into()),
        Node::IsNull(field) => Step::IsNull(probe(field)?.0),
        Node::Compare(field, wanted, literal) => compare(field, *wanted, literal)?,
        Node::In(field, items) => Step::Any(
            items.iter().map(|item| compare(field, [false, true, false], item)).collect::<Option<_>>()?,
        ),
    })
}

impl Literal {
    fn new(literal: &Operand, column: &Column) -> Option<Self> {
        use FieldType::*;
        Some(match (&column.field.kind, literal) {
            (_, Operand::Field(_)) => return None,
            (Text(_), Operand::Text(text, _)) => Self::Text(text.clone()),
            (Bool, &Operand::Constant(Value::Bool(truth))) => Self::Bool(truth),
            (F32 | F64, &Operand::Constant(Value::Number(number))) => Self::Float(number),
            (F32 | F64, &Operand::Constant(Value::Integer(int))) if int.unsigned_abs() <= 1 << 53 => {
                Self::Float(int as f64)
            }
            (U8 | U16 | U32 | U64, _) => Self::integer(literal, column, false)?,
            (I8 | I16 | I32 | I64 | Timestamp(_) | ZonedTime(_), _) => Self::integer(literal, column, true)?,
            (Date | Duration(_) | Decimal64 { .. }, _) => Self::integer(literal, column, true)?,
            _ => return None,
        })
    }

    /// A column's value never falls as its integer rises, so two binary searches find the equal ones.
    fn integer(literal: &Operand, column: &Column, signed: bool) -> Option<Self> {
        let width = column.field.kind.width();
        let least = if signed { -(1i128 << (8 * width - 1)) } else { 0 };
        let order = |int: i128| {
            let bytes = int.to_ne_bytes();
            let low = if cfg!(target_endian = "little") { &bytes[..width] } else { &bytes[16 - width..] };
            literal.order_of(&Value::of_cell(Cell::Bytes(low), column), &|_| Value::Null)
        };
        let first_of = |wanted: Ordering| {
            let (mut low, mut high) = (least, least + (1 << (8 * width)));
            while low < high {
                let middle = low + (high - low) / 2;
                if order(middle)? >= wanted { high = middle } else { low = middle + 1 }
            }
            Some(low)
        };
        Some(Self::Integer { signed, first: first_of(Ordering::Equal)?, past: first_of(Ordering::Greater)? })
    }

    /// Whether `cell` is less than, equal to or greater than this.
    #[inline(always)]
    fn order_of(&self, cell: Cell) -> Option<Ordering> {
        match (self, cell) {
            (&Self::Integer { signed, first, past }, Cell::Bytes(bytes)) => {
                let int = crate::column::Integer { bytes: bytes.len(), signed }.value(bytes);
                Some((int >= past).cmp(&(int < first)))
            }
            (Self::Float(number), Cell::Bytes(bytes)) => match bytes.try_into() {
                Ok(bytes) => f64::from_ne_bytes(bytes).partial_cmp(number),
                Err(_) => f64::from(f32::from_ne_bytes(bytes.try_into().ok()?)).partial_cmp(number),
            },
            (Self::Text(text), Cell::Bytes(bytes)) => Some(bytes.cmp(text.as_bytes())),
            (Self::Bool(truth), Cell::Bool(value)) => Some(value.cmp(truth)),
            _ => None,
        }
    }
}

impl Step {
    #[inline(always)]
    fn truth(&self, frame: Frame) -> Option<bool> {
        match self {
            Self::Compare(probe, wanted, literal) => {
                Some(wanted[(literal.order_of(probe.read(frame))? as i8 + 1) as usize])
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
            Self::IsNull(probe) => Some(matches!(probe.read(frame), Cell::Null)),
            Self::Compare(..) => self.truth(frame),
        }
    }
}
