//! The columns that a table has learned from its records, and where each lies in a row.
//!
//! A table has one layout at a time, with every column so far. A record that does not fit it is learned on a
//! copy of the columns, which replaces them only if the engine accepts the record.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, TimeUnit};
use millpond::{Error, ErrorKind, Result};
use millpond_connectors::json::widening::{Facts, FactsByPath, of_integers, of_microseconds, wider_type};
use millpond_core::{FieldType, Form, Items, MAX_DEPTH, Nulls, RawField};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::errors::caused_by;
use crate::value::{Time, Value};

/// The scale of a `Decimal` varies from value to value, and that of a column in a file cannot.
const DECIMAL_SCALE: u8 = 18;
const DECIMAL_PRECISION: u8 = 38;
/// How many values one record may have. It ends the walk over a record that holds one list many times.
const MAX_VALUES: usize = 1 << 25;

/// A type that has no fields or items.
#[derive(Clone, Copy, PartialEq)]
pub enum Flat {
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

impl Flat {
    /// The Arrow type of one that may widen.
    fn widening(self) -> Option<DataType> {
        Some(match self {
            Self::Int64 => DataType::Int64,
            Self::UInt64 => DataType::UInt64,
            Self::Float64 => DataType::Float64,
            Self::Time { unit, has_zone } => DataType::Timestamp(unit, has_zone.then(|| "UTC".into())),
            _ => return None,
        })
    }

    /// The one of the two that holds the values of both, by the rule that the Parquet sink follows.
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

/// The facts of a time that limit the units which can hold it.
#[inline]
pub fn time_facts(time: Time) -> Facts {
    if time.unit == TimeUnit::Microsecond { of_microseconds(time.count) } else { 0 }
}

/// The digits that a decimal's column holds for `text`, if they are exact and few enough.
pub fn decimal_digits(text: &str) -> Option<i128> {
    let digits = millpond_connectors::json::decode::scaled_number(text, DECIMAL_SCALE)?;
    (digits.unsigned_abs() < 10u128.pow(DECIMAL_PRECISION.into())).then_some(digits)
}

#[derive(Clone, Default)]
pub enum Kind {
    /// It has only been null.
    #[default]
    Null,
    Flat(Flat),
    Struct(Members),
    /// With the size of an item.
    List(Box<Column>, usize),
}

impl Kind {
    fn name(&self) -> &'static str {
        match self {
            Self::Null => "None",
            Self::Flat(flat) => flat.name(),
            Self::Struct(_) => "a dict",
            Self::List(..) => "a list",
        }
    }
}

#[derive(Clone, Default)]
pub struct Column {
    pub kind: Kind,
    /// What its values have been, as far as that limits the types to which it can widen.
    pub facts: Facts,
    /// Whether it has been null or missing. Only then does a row have a flag for it, which costs time.
    pub is_optional: bool,
    /// The offsets of its value and its flag, in the struct or the item that holds it.
    pub at: usize,
    pub flag_at: usize,
}

#[derive(Clone)]
pub struct Member {
    pub name: Arc<str>,
    /// The interned name, which is the very object that a dict's literal has as its key.
    _key: Arc<Py<PyString>>,
    /// The address of that object. It is compared for every value, so it must be at hand.
    pub key_address: usize,
    pub column: Column,
}

/// The columns of a record or of a dict inside it, in the order in which they first came.
#[derive(Clone, Default)]
pub struct Members {
    pub list: Vec<Member>,
    pub by_name: HashMap<Arc<str>, usize>,
    /// How many are not optional.
    pub required: usize,
    has_had_a_value: bool,
}

/// A walk over one record.
struct Learner<'a> {
    table: &'a str,
    path: String,
    values: usize,
}

impl Learner<'_> {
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

    fn conflict(&self, known: &Kind, found: &str, why: &str) -> Error {
        let cause = format!("has been {}, and here it is {found}{why}", known.name());
        self.refuse(ErrorKind::Conflict, cause)
    }

    fn members(&mut self, members: &mut Members, dict: &Bound<PyDict>, depth: usize) -> Result<()> {
        let (parent, mut came) = (self.path.len(), vec![false; members.list.len()]);
        // The copy cannot change while a value's own code runs.
        for (key, value) in dict.copy().map_err(|cause| self.unreadable(cause))? {
            let Ok(key) = key.cast::<PyString>() else {
                let cause = format!("has the key {key:?}, which is not a str");
                return Err(self.refuse(ErrorKind::Invalid, cause));
            };
            let name = key.to_str().map_err(|cause| self.unreadable(cause))?;
            let index = *members.by_name.entry(name.into()).or_insert_with(|| {
                let column = Column { is_optional: members.has_had_a_value, ..Column::default() };
                let key = Arc::new(PyString::intern(dict.py(), name).unbind());
                let key_address = key.as_ptr().addr();
                members.list.push(Member { name: name.into(), _key: key, key_address, column });
                members.list.len() - 1
            });
            came.resize(members.list.len(), false);
            came[index] = true;
            self.path.extend([if depth == 0 { "" } else { "." }, name]);
            self.column(&mut members.list[index].column, &value, depth)?;
            self.path.truncate(parent);
        }
        members.list.iter_mut().zip(came).for_each(|(member, came)| member.column.is_optional |= !came);
        members.has_had_a_value = true;
        Ok(())
    }

    fn column(&mut self, column: &mut Column, object: &Bound<PyAny>, depth: usize) -> Result<()> {
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(self.refuse(ErrorKind::Limit, format_args!("is past a record's {MAX_VALUES} values")));
        }
        if depth > MAX_DEPTH {
            let cause = format!("is nested past the limit of {MAX_DEPTH} levels");
            return Err(self.refuse(ErrorKind::Limit, cause));
        }
        match (Value::of(object.as_borrowed()).map_err(|cause| self.unreadable(cause))?, &column.kind) {
            (Value::Null, _) => column.is_optional = true,
            (Value::Struct(dict), _) => {
                if let Kind::Null = column.kind {
                    column.kind = Kind::Struct(Members::default());
                }
                let Kind::Struct(members) = &mut column.kind else {
                    return Err(self.conflict(&column.kind, "a dict", ""));
                };
                self.members(members, &dict, depth + 1)?;
            }
            (Value::List(items), _) => {
                if let Kind::Null = column.kind {
                    column.kind = Kind::List(Box::default(), 0);
                }
                let Kind::List(item, _) = &mut column.kind else {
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
                let (found, facts) = self.flat(&value)?;
                column.facts |= facts;
                column.kind = Kind::Flat(match known {
                    Kind::Null => found,
                    Kind::Flat(flat) => flat.join(found, column.facts).ok_or_else(|| {
                        let is_inexact = flat.join(found, 0).is_some();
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

    /// The type and the facts of a value that is not null, and has no fields or items.
    fn flat(&self, value: &Value) -> Result<(Flat, Facts)> {
        let integer = |flat, number: i128| (flat, of_integers(number, number));
        let check_text =
            |text: &Bound<PyString>| text.to_str().map(drop).map_err(|cause| self.unreadable(cause));
        Ok(match value {
            Value::Bool(_) => (Flat::Bool, 0),
            Value::Integer(number) => integer(Flat::Int64, (*number).into()),
            Value::LargeInteger(number) => {
                let too_large = |_| self.refuse(ErrorKind::Invalid, "is an int that does not fit 64 bits");
                integer(Flat::UInt64, number.extract::<u64>().map_err(too_large)?.into())
            }
            Value::Float(_) => (Flat::Float64, 0),
            Value::Text(text) => check_text(text).map(|()| (Flat::Text, 0))?,
            Value::Json(text) => check_text(text).map(|()| (Flat::Json, 0))?,
            Value::Bytes(_) => (Flat::Bytes, 0),
            Value::Time(time) => (Flat::Time { unit: time.unit, has_zone: time.has_zone }, time_facts(*time)),
            Value::Date(_) => (Flat::Date, 0),
            Value::Duration(_) => (Flat::Duration, 0),
            Value::Decimal(text) if text.to_str().ok().and_then(decimal_digits).is_some() => {
                (Flat::Decimal, 0)
            }
            Value::Decimal(_) => {
                let whole = DECIMAL_PRECISION - DECIMAL_SCALE;
                let cause = format!(
                    "is a Decimal that does not fit {whole} digits before the point and {DECIMAL_SCALE} after \
                     it; round it with `quantize`, or publish it as text"
                );
                return Err(self.refuse(ErrorKind::Invalid, cause));
            }
            Value::Uuid(_) => (Flat::Uuid, 0),
            Value::Null | Value::Struct(_) | Value::List(_) => unreachable!("the caller takes these"),
        })
    }
}

/// A row's fields as the engine takes them.
#[derive(Default, PartialEq)]
pub struct Fields {
    pub list: Vec<RawField>,
    pub size: usize,
    /// How many there are, with those inside others.
    pub count: usize,
}

impl Members {
    /// Takes on the columns and the types that `record` needs, or says why no column can hold a value.
    pub fn learn(&mut self, table: &str, record: &Bound<PyDict>) -> Result<()> {
        Learner { table, path: String::new(), values: 0 }.members(self, record, 0)
    }

    /// The facts of the values that the columns have had.
    pub fn facts(&self) -> FactsByPath {
        let mut found = FactsByPath::new();
        self.list.iter().for_each(|member| member.column.add_facts(&member.name, &mut found));
        found
    }

    /// Gives each column its place. The values come first, each in whole words, and then the flags.
    pub fn lay_out(&mut self) -> Fields {
        let mut fields = Fields::default();
        for Member { name, column, .. } in &mut self.list {
            fields.list.push(column.place(name, &mut fields.size, &mut fields.count));
        }
        for (Member { column, .. }, field) in self.list.iter_mut().zip(&mut fields.list) {
            column.place_flag(field, &mut fields.size);
        }
        self.required = self.list.iter().filter(|member| !member.column.is_optional).count();
        fields.size = fields.size.max(1).next_multiple_of(8);
        fields
    }
}

impl Column {
    fn add_facts(&self, path: &str, found: &mut FactsByPath) {
        match &self.kind {
            Kind::Struct(members) => {
                for Member { name, column, .. } in &members.list {
                    column.add_facts(&format!("{path}.{name}"), found);
                }
            }
            Kind::List(item, _) => item.add_facts(&format!("{path}[]"), found),
            _ if self.facts != 0 => *found.entry(path.into()).or_default() |= self.facts,
            _ => {}
        }
    }

    /// Puts its value at `size`, and adds to that and to the `count` of fields.
    fn place(&mut self, name: &str, size: &mut usize, count: &mut usize) -> RawField {
        let kind = match &mut self.kind {
            Kind::Null => FieldType::Null,
            Kind::Flat(flat) => flat.field_type(),
            Kind::Struct(members) => {
                let inner = members.lay_out();
                *count += inner.count;
                FieldType::Struct { fields: inner.list, size: inner.size }
            }
            Kind::List(item, stride) => {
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
        if self.is_optional && !matches!(self.kind, Kind::Null) {
            (self.flag_at, field.nulls) = (*size, Nulls::ValidFlag(*size));
            *size += 1;
        }
    }
}
