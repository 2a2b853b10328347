//! The predicate language, and the evaluator that defines its meaning.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use arrow_schema::Schema;

use super::parse::{ExpressionNode, FieldName, Operand, ParsedExpression};
use super::record::FieldAccess;
use super::{Names, Record, Value};
use crate::column::LayoutShape;
use crate::{Result, Time};

/// A condition on a record: `kind == "alarm" and value.temp > 30`.
///
/// A comparison with a null or missing field, or with a value of another kind, is unknown, as in SQL. A
/// record is accepted only if the whole expression is true.
#[derive(Clone)]
pub struct Expression(Arc<ParsedExpression>);

impl Expression {
    /// Reads an expression. The error gives the column at which it goes wrong.
    pub fn parse(source: &str) -> Result<Self> {
        super::parse::expression(source).map(|parsed| Self(Arc::new(parsed)))
    }

    pub(super) fn fields(&self) -> &[FieldName] {
        &self.0.fields
    }

    pub(super) fn root(&self) -> &ExpressionNode {
        &self.0.root
    }

    /// Whether the expression is only the name of a field.
    pub(super) fn is_one_field(&self) -> bool {
        matches!(self.fields(), [field] if field.path == [self.0.source.trim()])
    }

    pub(super) fn bind(&self, schema: &Schema, names: &Arc<Names>) -> BoundExpression {
        let accesses =
            Vec::from_iter(self.fields().iter().map(|field| FieldAccess::new(schema, &field.path)));
        let names = accesses.iter().any(FieldAccess::enters_json).then(|| names.clone());
        BoundExpression { expression: self.clone(), accesses, names }
    }
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.0.source == other.0.source
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.source)
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.source.fmt(f)
    }
}

/// An expression compiled for one schema.
pub(crate) struct BoundExpression {
    expression: Expression,
    accesses: Vec<FieldAccess>,
    /// Set if a field lies inside JSON text, where only the records show whether it exists.
    names: Option<Arc<Names>>,
}

impl BoundExpression {
    pub(super) fn root(&self) -> &ExpressionNode {
        self.expression.root()
    }

    pub(super) fn access(&self, field: usize) -> &FieldAccess {
        &self.accesses[field]
    }

    /// Whether a path means the table's name, because the schema has no field called `table`.
    fn is_table(&self, path: usize) -> bool {
        self.accesses[path].is_missing() && self.expression.fields()[path].path == ["table"]
    }

    pub(super) fn accepts(&self, record: &Record) -> bool {
        if let Some(names) = &self.names {
            names.see_record(record);
        }
        let field = |path| {
            if self.is_table(path) {
                Value::Text(record.table().into())
            } else {
                record.read(&self.accesses[path])
            }
        };
        self.expression.0.root.truth(&field) == Some(true)
    }

    /// The answer for every row of `shape`, if it depends on none of their fields.
    pub(super) fn constant(&self, shape: &LayoutShape) -> Option<bool> {
        let field = |path| {
            if self.is_table(path) {
                Some(Value::Text((*shape.table).into()))
            } else {
                self.accesses[path].constant(shape)
            }
        };
        let values: Vec<Value> = (0..self.accesses.len()).map(field).collect::<Option<_>>()?;
        Some(self.expression.0.root.truth(&|path| values[path].clone()) == Some(true))
    }
}

/// Three-valued `or` if `decisive` is true, and `and` if it is false.
pub(super) fn combine(truths: impl Iterator<Item = Option<bool>>, decisive: bool) -> Option<bool> {
    let mut result = Some(!decisive);
    for truth in truths {
        match truth {
            Some(truth) if truth == decisive => return Some(decisive),
            Some(_) => {}
            None => result = None,
        }
    }
    result
}

impl ExpressionNode {
    fn truth<'a>(&'a self, field: &impl Fn(usize) -> Value<'a>) -> Option<bool> {
        match self {
            Self::All(nodes) => combine(nodes.iter().map(|node| node.truth(field)), false),
            Self::Any(nodes) => combine(nodes.iter().map(|node| node.truth(field)), true),
            Self::Not(node) => node.truth(field).map(|truth| !truth),
            Self::IsNull(operand) => Some(matches!(operand.value(field, &Value::Null), Value::Null)),
            Self::Compare(left, wanted, right) => {
                let left = left.value(field, &Value::Null);
                Some(wanted.contains(right.order_of(&left, field)?))
            }
            Self::In(left, items) => {
                let left = left.value(field, &Value::Null);
                combine(items.iter().map(|item| item.order_of(&left, field).map(Ordering::is_eq)), true)
            }
        }
    }
}

impl Operand {
    /// Whether `left` is less than, equal to or greater than this operand.
    #[inline]
    pub(super) fn order_of<'a>(
        &'a self,
        left: &Value,
        field: &impl Fn(usize) -> Value<'a>,
    ) -> Option<Ordering> {
        if let (Value::Text(text), Self::Time(time)) = (left, self) {
            // JSON has its times as text, unless they are pinned.
            let spelled = Time::parse_iso(text)?;
            return Some(i128::from(spelled.nanos).cmp(&time.nanos_beside(spelled.offset)));
        }
        if let (Value::Bytes(uuid), Self::Text(text, _)) = (left, self)
            && (uuid.len(), text.len()) == (16, 36)
        {
            return Some(
                crate::metadata::spell_uuid(uuid)
                    .cmp(text.bytes().map(|character| character.to_ascii_lowercase())),
            );
        }
        left.compare(&self.value(field, left))
    }

    /// The operand's value, in the form in which it is compared with `other`.
    #[inline]
    fn value<'a>(&'a self, field: &impl Fn(usize) -> Value<'a>, other: &Value) -> Value<'a> {
        match (self, other) {
            (Self::Field(path), _) => field(*path),
            (Self::Constant(value), _) => value.clone(),
            (&Self::Number { exact: Some(exact), .. }, Value::Decimal(_) | Value::Integer(_)) => {
                Value::Decimal(exact)
            }
            (&Self::Number { nearest, .. }, _) => Value::Number(nearest),
            (Self::Time(time) | Self::Text(_, Some(time)), &Value::Timestamp { utc_offset, .. }) => {
                Value::Timestamp { nanos: time.nanos_beside(utc_offset), utc_offset }
            }
            (Self::Time(time), _) => Value::Timestamp { nanos: time.nanos.into(), utc_offset: time.offset },
            (Self::Text(text, _), _) => Value::Text(text.into()),
        }
    }
}
