//! The columns that a table has learned from its records, and where each lies in a row.
//!
//! A table has one layout at a time, which has every column so far. When a record does not fit the layout,
//! its types are learned on a copy of the columns. The copy replaces the columns only if the engine accepts
//! the record.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, TimeUnit};
use millpond::{Error, ErrorKind, Result};
use millpond_connectors::widening::{Facts, FactsByPath, of_integers, of_microseconds, wider_type};
use millpond_core::{FieldType, Form, Items, MAX_DEPTH, Nulls, RawField};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::errors::caused_by;
use crate::value::{EpochTime, PythonValue};

/// The scale of every decimal column. A `Decimal`'s scale varies from value to value, but a column's
/// cannot.
const DECIMAL_SCALE: u8 = 18;
const DECIMAL_PRECISION: u8 = 38;
/// The most values that one record may have. It bounds the walk over a record that holds one list many
/// times.
const MAX_VALUES: usize = 1 << 25;

/// A type that has no fields or items.
#[derive(Clone, Copy, PartialEq)]
pub enum ScalarType {
    Bool,
    Int64,
    UInt64,
    Float64,
    Text,
    Json,
    Bytes,
    Time { unit: TimeUnit, has_zone: bool },
    Date,
    Duration,
    Decimal,
    Uuid,
}

impl ScalarType {
    /// The Arrow type, if this is a type that may widen.
    fn widening(self) -> Option<DataType> {
        Some(match self {
            Self::Int64 => DataType::Int64,
            Self::UInt64 => DataType::UInt64,
            Self::Float64 => DataType::Float64,
            Self::Time { unit, has_zone } => DataType::Timestamp(unit, has_zone.then(|| "UTC".into())),
            _ => return None,
        })
    }

    /// Returns whichever of the two types holds the values of both, by the Parquet sink's rule for
    /// widening.
    fn join(self, other: Self, facts: Facts) -> Option<Self> {
        if self == other {
            return Some(self);
        }
        let wider = wider_type(&self.widening()?, &other.widening()?, facts);
        [self, other].into_iter().find(|side| side.widening() == wider)
    }

    fn field_type(self) -> FieldType {
        match self {
            Self::Bool => FieldType::Bool,
            Self::Int64 => FieldType::I64,
            Self::UInt64 => FieldType::U64,
            Self::Float64 => FieldType::F64,
            Self::Text => FieldType::Text(Form::Slice),
            Self::Json => FieldType::Json(Form::Slice),
            Self::Bytes => FieldType::Bytes(Form::Slice),
            Self::Time { unit, has_zone: true } => FieldType::Timestamp(unit),
            Self::Time { unit, has_zone: false } => FieldType::LocalTime(unit),
            Self::Date => FieldType::Date,
            Self::Duration => FieldType::Duration(TimeUnit::Microsecond),
            Self::Decimal => FieldType::Decimal128 { precision: DECIMAL_PRECISION, scale: DECIMAL_SCALE },
            Self::Uuid => FieldType::Uuid,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Bool => "a bool",
            Self::Int64 => "an int",
            Self::UInt64 => "an int above 2**63 - 1",
            Self::Float64 => "a float",
            Self::Text => "a str",
            Self::Json => "a Json",
            Self::Bytes => "bytes",
            Self::Time { unit: TimeUnit::Nanosecond, has_zone: true } => "a time in nanoseconds with a zone",
            Self::Time { unit: TimeUnit::Nanosecond, .. } => "a time in nanoseconds with no zone",
            Self::Time { has_zone: true, .. } => "a datetime with a zone",
            Self::Time { .. } => "a datetime with no zone",
            Self::Date => "a date",
            Self::Duration => "a timedelta",
            Self::Decimal => "a Decimal",
            Self::Uuid => "a UUID",
        }
    }
}

/// The facts of a time, which limit the units that can hold it.
#[inline]
pub fn time_facts(time: EpochTime) -> Facts {
    if time.unit == TimeUnit::Microsecond { of_microseconds(time.count) } else { 0 }
}

/// Returns `text` scaled to a decimal column's scale, or `None` if that is inexact or has too many digits.
pub fn decimal_digits(text: &str) -> Option<i128> {
    let digits = millpond_connectors::json::decode::scaled_number(text, DECIMAL_SCALE)?;
    (digits.unsigned_abs() < 10u128.pow(DECIMAL_PRECISION.into())).then_some(digits)
}

#[derive(Clone, Default)]
pub enum LearnedType {
    /// The column has only been null.
    #[default]
    Null,
    Scalar(ScalarType),
    Struct(StructColumns),
    /// The column of the items, and the size of one item in bytes.
    List(Box<LearnedColumn>, usize),
}

impl LearnedType {
    fn name(&self) -> &'static str {
        match self {
            Self::Null => "None",
            Self::Scalar(scalar) => scalar.name(),
            Self::Struct(_) => "a dict",
            Self::List(..) => "a list",
        }
    }
}

#[derive(Clone, Default)]
pub struct LearnedColumn {
    pub kind: LearnedType,
    /// The properties of its values so far that limit the types to which the column can widen.
    pub facts: Facts,
    /// Whether the column has been null or missing. Only then does a row have a flag for it, which costs
    /// time.
    pub is_optional: bool,
    /// The offsets of the column's value and of its flag, in the struct or the item that holds the column.
    pub at: usize,
    pub flag_at: usize,
}

#[derive(Clone)]
pub struct NamedColumn {
    pub name: Arc<str>,
    /// The interned name, which is the same object as the key in a dict literal.
    _key: Arc<Py<PyString>>,
    /// The address of `_key`. It is compared for every value, so it is stored inline.
    pub key_address: usize,
    pub column: LearnedColumn,
}

/// The columns of a record, or of a dict inside a record, in the order in which they first appeared.
#[derive(Clone, Default)]
pub struct StructColumns {
    pub list: Vec<NamedColumn>,
    pub by_name: HashMap<Arc<str>, usize>,
    /// How many of the columns are not optional.
    pub required: usize,
    has_had_a_value: bool,
}

/// The state of the walk that learns the types of one record.
struct TypeLearner<'a> {
    table: &'a str,
    path: String,
    values: usize,
}

impl TypeLearner<'_> {
    fn place(&self) -> String {
        match &*self.path {
            "" => format!("a record of table {:?}", self.table),
            path => format!("field {path:?} of table {:?}", self.table),
        }
    }

    fn refuse(&self, kind: ErrorKind, cause: impl std::fmt::Display) -> Error {
        Error::new(kind, format!("{} {cause}", self.place()))
    }

    fn unreadable(&self, cause: PyErr) -> Error {
        caused_by(ErrorKind::Invalid, format_args!("{} cannot be read:", self.place()), cause)
    }

    fn conflict(&self, known: &LearnedType, found: &str, why: &str) -> Error {
        let cause = format!("has been {}, and here it is {found}{why}", known.name());
        self.refuse(ErrorKind::Conflict, cause)
    }

    fn members(&mut self, members: &mut StructColumns, dict: &Bound<PyDict>, depth: usize) -> Result<()> {
        let (parent, mut is_present) = (self.path.len(), vec![false; members.list.len()]);
        // The loop is over a copy, since a value's own code might change the dict.
        for (key, value) in dict.copy().map_err(|cause| self.unreadable(cause))? {
            let Ok(key) = key.cast::<PyString>() else {
                let cause = format!("has the key {key:?}, which is not a str");
                return Err(self.refuse(ErrorKind::Invalid, cause));
            };
            let name = key.to_str().map_err(|cause| self.unreadable(cause))?;
            let index = *members.by_name.entry(name.into()).or_insert_with(|| {
                let column =
                    LearnedColumn { is_optional: members.has_had_a_value, ..LearnedColumn::default() };
                let key = Arc::new(PyString::intern(dict.py(), name).unbind());
                let key_address = key.as_ptr().addr();
                members.list.push(NamedColumn { name: name.into(), _key: key, key_address, column });
                members.list.len() - 1
            });
            is_present.resize(members.list.len(), false);
            is_present[index] = true;
            self.path.extend([if depth == 0 { "" } else { "." }, name]);
            self.column(&mut members.list[index].column, &value, depth)?;
            self.path.truncate(parent);
        }
        members
            .list
            .iter_mut()
            .zip(is_present)
            .for_each(|(member, is_present)| member.column.is_optional |= !is_present);
        members.has_had_a_value = true;
        Ok(())
    }

    fn column(&mut self, column: &mut LearnedColumn, object: &Bound<PyAny>, depth: usize) -> Result<()> {
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(self.refuse(ErrorKind::Limit, format_args!("is past a record's {MAX_VALUES} values")));
        }
        if depth > MAX_DEPTH {
            let cause = format!("is nested past the limit of {MAX_DEPTH} levels");
            return Err(self.refuse(ErrorKind::Limit, cause));
        }
        match (PythonValue::of(object.as_borrowed()).map_err(|cause| self.unreadable(cause))?, &column.kind) {
            (PythonValue::Null, _) => column.is_optional = true,
            (PythonValue::Struct(dict), _) => {
                if let LearnedType::Null = column.kind {
                    column.kind = LearnedType::Struct(StructColumns::default());
                }
                let LearnedType::Struct(members) = &mut column.kind else {
                    return Err(self.conflict(&column.kind, "a dict", ""));
                };
                self.members(members, &dict, depth + 1)?;
            }
            (PythonValue::List(items), _) => {
                if let LearnedType::Null = column.kind {
                    column.kind = LearnedType::List(Box::default(), 0);
                }
                let LearnedType::List(item, _) = &mut column.kind else {
                    return Err(self.conflict(&column.kind, "a list", ""));
                };
                let parent = self.path.len();
                for (index, value) in items.iter().enumerate() {
                    self.path += &format!("[{index}]");
                    self.column(item, &value, depth + 1)?;
                    self.path.truncate(parent);
                }
            }
            (value, known) => {
                let (found, facts) = self.scalar(&value)?;
                column.facts |= facts;
                column.kind = LearnedType::Scalar(match known {
                    LearnedType::Null => found,
                    LearnedType::Scalar(scalar) => scalar.join(found, column.facts).ok_or_else(|| {
                        let is_inexact = scalar.join(found, 0).is_some();
                        let why =
                            if is_inexact { ", and no type holds the values of both exactly" } else { "" };
                        self.conflict(known, found.name(), why)
                    })?,
                    _ => return Err(self.conflict(known, found.name(), "")),
                });
            }
        }
        Ok(())
    }

    /// Returns the type and the facts of a scalar that is not null.
    fn scalar(&self, value: &PythonValue) -> Result<(ScalarType, Facts)> {
        let integer = |scalar, number: i128| (scalar, of_integers(number, number));
        let check_text =
            |text: &Bound<PyString>| text.to_str().map(drop).map_err(|cause| self.unreadable(cause));
        Ok(match value {
            PythonValue::Bool(_) => (ScalarType::Bool, 0),
            PythonValue::Integer(number) => integer(ScalarType::Int64, (*number).into()),
            PythonValue::LargeInteger(number) => {
                let too_large = |_| self.refuse(ErrorKind::Invalid, "is an int that does not fit 64 bits");
                integer(ScalarType::UInt64, number.extract::<u64>().map_err(too_large)?.into())
            }
            PythonValue::Float(_) => (ScalarType::Float64, 0),
            PythonValue::Text(text) => check_text(text).map(|()| (ScalarType::Text, 0))?,
            PythonValue::Json(text) => check_text(text).map(|()| (ScalarType::Json, 0))?,
            PythonValue::Bytes(_) => (ScalarType::Bytes, 0),
            PythonValue::Time(time) => {
                (ScalarType::Time { unit: time.unit, has_zone: time.has_zone }, time_facts(*time))
            }
            PythonValue::Date(_) => (ScalarType::Date, 0),
            PythonValue::Duration(_) => (ScalarType::Duration, 0),
            PythonValue::Decimal(text) if text.to_str().ok().and_then(decimal_digits).is_some() => {
                (ScalarType::Decimal, 0)
            }
            PythonValue::Decimal(_) => {
                let whole = DECIMAL_PRECISION - DECIMAL_SCALE;
                let cause = format!(
                    "is a Decimal that does not fit {whole} digits before the point and {DECIMAL_SCALE} after \
                     it; round it with `quantize`, or publish it as text"
                );
                return Err(self.refuse(ErrorKind::Invalid, cause));
            }
            PythonValue::Uuid(_) => (ScalarType::Uuid, 0),
            PythonValue::Null | PythonValue::Struct(_) | PythonValue::List(_) => {
                unreachable!("the caller takes these")
            }
        })
    }
}

/// A row's fields as the engine takes them.
#[derive(Default, PartialEq)]
pub struct LaidOutFields {
    pub list: Vec<RawField>,
    pub size: usize,
    /// How many fields there are, including nested ones.
    pub count: usize,
}

impl StructColumns {
    /// Adds or widens columns so that they can hold `record`, or says why no column can hold a value.
    pub fn learn(&mut self, table: &str, record: &Bound<PyDict>) -> Result<()> {
        TypeLearner { table, path: String::new(), values: 0 }.members(self, record, 0)
    }

    /// The facts of the values that the columns have had.
    pub fn facts(&self) -> FactsByPath {
        let mut found = FactsByPath::new();
        self.list.iter().for_each(|member| member.column.add_facts(&member.name, &mut found));
        found
    }

    /// Gives each column its offset. The values come first, each padded to whole words, and then the flags.
    pub fn lay_out(&mut self) -> LaidOutFields {
        let mut fields = LaidOutFields::default();
        for NamedColumn { name, column, .. } in &mut self.list {
            fields.list.push(column.place(name, &mut fields.size, &mut fields.count));
        }
        for (NamedColumn { column, .. }, field) in self.list.iter_mut().zip(&mut fields.list) {
            column.place_flag(field, &mut fields.size);
        }
        self.required = self.list.iter().filter(|member| !member.column.is_optional).count();
        fields.size = fields.size.max(1).next_multiple_of(8);
        fields
    }
}

impl LearnedColumn {
    fn add_facts(&self, path: &str, found: &mut FactsByPath) {
        match &self.kind {
            LearnedType::Struct(members) => {
                for NamedColumn { name, column, .. } in &members.list {
                    column.add_facts(&format!("{path}.{name}"), found);
                }
            }
            LearnedType::List(item, _) => item.add_facts(&format!("{path}[]"), found),
            _ if self.facts != 0 => *found.entry(path.into()).or_default() |= self.facts,
            _ => {}
        }
    }

    /// Places the column's value at the offset `size`, and adds the value to `size` and to the `count` of
    /// fields.
    fn place(&mut self, name: &str, size: &mut usize, count: &mut usize) -> RawField {
        let kind = match &mut self.kind {
            LearnedType::Null => FieldType::Null,
            LearnedType::Scalar(scalar) => scalar.field_type(),
            LearnedType::Struct(members) => {
                let inner = members.lay_out();
                *count += inner.count;
                FieldType::Struct { fields: inner.list, size: inner.size }
            }
            LearnedType::List(item, stride) => {
                *stride = 0;
                let mut field = item.place("", stride, count);
                item.place_flag(&mut field, stride);
                *stride = (*stride).max(1).next_multiple_of(8);
                FieldType::List { items: Items::Arena, stride: *stride, item: field.into() }
            }
        };
        self.at = *size;
        *size += kind.width().next_multiple_of(8);
        *count += 1;
        RawField::new(name, kind, self.at).learned()
    }

    fn place_flag(&mut self, field: &mut RawField, size: &mut usize) {
        if self.is_optional && !matches!(self.kind, LearnedType::Null) {
            (self.flag_at, field.nulls) = (*size, Nulls::ValidFlag(*size));
            *size += 1;
        }
    }
}
