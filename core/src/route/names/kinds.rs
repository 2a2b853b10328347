//! Finds a `when` that compares a field only with values of another kind, as `status == "200"` does on
//! integers. Such a comparison is unknown for every record.

use arrow_schema::{DataType, Schema};

use crate::route::Value;
use crate::route::parse::{ExpressionNode, Operand};

/// The kinds of value that compare with each other.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::route) enum ValueKind {
    Boolean,
    Number,
    Text,
    Time,
    Bytes,
    /// A list or a struct, which compares with nothing.
    Nested,
}

impl ValueKind {
    /// The kind of the column that `indices` lead to, or `None` if its type does not determine a kind.
    pub(super) fn of_column(schema: &Schema, indices: &[usize]) -> Option<Self> {
        let (&first, rest) = indices.split_first()?;
        let mut data_type = schema.field(first).data_type();
        for &index in rest {
            let DataType::Struct(members) = data_type else { return None };
            data_type = members[index].data_type();
        }
        Self::of_type(data_type)
    }

    fn of_type(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        Some(match data_type {
            Boolean => Self::Boolean,
            Utf8 | LargeUtf8 | Utf8View => Self::Text,
            Timestamp(..) | Date32 | Date64 => Self::Time,
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Self::Bytes,
            Dictionary(_, values) => return Self::of_type(values),
            RunEndEncoded(_, values) => return Self::of_type(values.data_type()),
            Duration(_) => Self::Number,
            number if number.is_numeric() => Self::Number,
            nested if nested.is_nested() => Self::Nested,
            _ => return None,
        })
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Boolean => "a boolean",
            Self::Number => "a number",
            Self::Text => "text",
            Self::Time => "a time",
            Self::Bytes => "bytes",
            Self::Nested => "a list or an object",
        }
    }
}

/// The kinds that a field must have for some comparison under `node` to be true or false. The kind of the
/// first literal comes first. `is_field` says which field indices refer to the field.
pub(in crate::route) fn compared_kinds(
    node: &ExpressionNode,
    is_field: &impl Fn(usize) -> bool,
) -> Vec<ValueKind> {
    match node {
        ExpressionNode::All(nodes) | ExpressionNode::Any(nodes) => {
            nodes.iter().flat_map(|it| compared_kinds(it, is_field)).collect()
        }
        ExpressionNode::Not(node) => compared_kinds(node, is_field),
        ExpressionNode::Compare(Operand::Field(field), _, literal) if is_field(*field) => {
            kinds_beside(literal)
        }
        ExpressionNode::In(Operand::Field(field), items) if is_field(*field) => {
            items.iter().flat_map(kinds_beside).collect()
        }
        _ => Vec::new(),
    }
}

/// The kinds that `literal` compares with.
fn kinds_beside(literal: &Operand) -> Vec<ValueKind> {
    use ValueKind::*;
    const UUID_LENGTH: usize = 36;
    match literal {
        Operand::Constant(Value::Bool(_)) => vec![Boolean],
        Operand::Constant(Value::Integer(_)) | Operand::Number { .. } => vec![Number],
        Operand::Text(_, Some(_)) => vec![Text, Time],
        Operand::Text(text, None) if text.len() == UUID_LENGTH => vec![Text, Bytes],
        Operand::Text(..) => vec![Text],
        Operand::Time(_) => vec![Time, Text],
        Operand::Constant(_) | Operand::Field(_) => Vec::new(),
    }
}
