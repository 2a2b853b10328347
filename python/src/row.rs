//! Writing a record as a row of its table's columns, which the engine stages as it does a C struct.

use arrow_schema::TimeUnit;
use millpond_connectors::widening::{Facts, of_integers};
use millpond_core::RawRows;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyList, PyString};

use crate::columns::{LearnedColumn, LearnedType, ScalarType, StructColumns, decimal_digits, time_facts};
use crate::value::{PythonValue, for_each_member, plain_integer};

/// No setting lets a row be larger, and an offset into it fits 32 bits.
const MAX_BYTES: usize = 1 << 30;
/// A buffer that a large record has grown past this size is freed.
const KEPT_BYTES: usize = 1 << 20;

/// Why a record was not written.
pub enum RowError {
    /// The record does not fit the table's current columns.
    Columns,
    TooLarge,
    Raised(Box<PyErr>),
}

impl From<PyErr> for RowError {
    #[cold]
    fn from(exception: PyErr) -> Self {
        Self::Raised(exception.into())
    }
}

/// The struct of one record, followed by the items of its lists.
#[derive(Default)]
pub struct RowBuffer {
    bytes: Vec<u8>,
    /// The `str` and `bytes` objects that the row points into.
    held: Vec<Py<PyAny>>,
}

impl RowBuffer {
    /// Writes `record` as a struct of `size` bytes, for which `members` have been laid out.
    #[inline]
    pub fn write(
        &mut self,
        members: &StructColumns,
        size: usize,
        record: &Bound<PyDict>,
    ) -> Result<(), RowError> {
        self.bytes.clear();
        self.bytes.resize(size, 0);
        self.members(members, 0, record)
    }

    /// The row, for the engine.
    ///
    /// # Safety
    /// The last `write` succeeded, `release` has not been called since, and the row is published with the
    /// layout of the members that it was written for.
    #[inline]
    pub unsafe fn raw_rows(&self) -> RawRows<'_> {
        // SAFETY: every byte is initialised. Each pointer is null with a length of 0, or points into an
        // immutable object in `held`. The engine checks the offsets of lists against the arena.
        unsafe { RawRows::new(self.bytes.as_ptr(), 0, 1, &self.bytes) }
    }

    /// Drops the references to the objects of the last record.
    #[inline]
    pub fn release(&mut self, py: Python) {
        self.held.drain(..).for_each(|object| object.drop_ref(py));
        if self.bytes.capacity() > KEPT_BYTES {
            *self = Self::default();
        }
    }

    fn members(
        &mut self,
        members: &StructColumns,
        start: usize,
        dict: &Bound<PyDict>,
    ) -> Result<(), RowError> {
        let (mut next, mut required) = (0, 0);
        for_each_member(
            dict,
            #[inline(always)]
            |key, value| {
                // Records of one table nearly always have the same key objects in the same order.
                if members.list.get(next).is_none_or(|member| member.key_address != key.as_ptr().addr()) {
                    next = find(members, next, key).ok_or(RowError::Columns)?;
                }
                let column = &members.list[next].column;
                next += 1;
                required += usize::from(!column.is_optional);
                self.column(column, start, value)
            },
        )?;
        if required == members.required { Ok(()) } else { Err(RowError::Columns) }
    }

    #[inline(always)]
    fn put<const N: usize>(&mut self, at: usize, bytes: [u8; N]) {
        self.bytes[at..at + N].copy_from_slice(&bytes);
    }

    #[inline(always)]
    fn put_slice(&mut self, at: usize, bytes: &[u8]) {
        self.put(at, bytes.as_ptr().expose_provenance().to_ne_bytes());
        self.put(at + size_of::<usize>(), bytes.len().to_ne_bytes());
    }

    /// Writes one column of the struct or the item at `start`.
    #[inline(always)]
    fn column(
        &mut self,
        column: &LearnedColumn,
        start: usize,
        object: Borrowed<PyAny>,
    ) -> Result<(), RowError> {
        let at = start + column.at;
        // Most values have exactly the class of their column's type, and are written without making a
        // `PythonValue`.
        if let LearnedType::Scalar(ScalarType::Int64) = column.kind
            && let Some(number) = plain_integer(object)
        {
            self.put_integer(column, at, number)?;
        } else if let LearnedType::Scalar(ScalarType::Float64) = column.kind
            && let Ok(number) = object.cast_exact::<PyFloat>()
        {
            self.put(at, number.value().to_ne_bytes());
        } else if let LearnedType::Scalar(ScalarType::Text) = column.kind
            && let Ok(text) = object.cast_exact::<PyString>()
        {
            self.put_text(at, text.to_owned())?;
        } else if let LearnedType::Scalar(ScalarType::Bool) = column.kind
            && let Ok(truth) = object.cast_exact::<PyBool>()
        {
            self.put(at, [truth.is_true().into()]);
        } else if object.is_none() || !self.put_any(column, at, object)? {
            return if column.is_optional { Ok(()) } else { Err(RowError::Columns) };
        }
        if column.is_optional {
            self.bytes[start + column.flag_at] = 1;
        }
        Ok(())
    }

    #[inline(always)]
    fn put_integer(&mut self, column: &LearnedColumn, at: usize, number: i64) -> Result<(), RowError> {
        check_facts(column, of_integers(number.into(), number.into()))?;
        self.put(at, number.to_ne_bytes());
        Ok(())
    }

    #[inline(always)]
    fn put_text(&mut self, at: usize, text: Bound<PyString>) -> Result<(), RowError> {
        self.put_slice(at, text.to_str()?.as_bytes());
        self.held.push(text.into_any().unbind());
        Ok(())
    }

    /// Writes a value of any class. Returns false, and writes nothing, if `object` stands for null.
    #[inline(never)]
    fn put_any(
        &mut self,
        column: &LearnedColumn,
        at: usize,
        object: Borrowed<PyAny>,
    ) -> Result<bool, RowError> {
        match (PythonValue::of(object)?, &column.kind) {
            (PythonValue::Null, _) => return Ok(false),
            (PythonValue::Text(text), LearnedType::Scalar(ScalarType::Text))
            | (PythonValue::Json(text), LearnedType::Scalar(ScalarType::Json)) => self.put_text(at, text)?,
            (PythonValue::Integer(number), LearnedType::Scalar(ScalarType::Int64)) => {
                self.put_integer(column, at, number)?
            }
            (PythonValue::Float(number), LearnedType::Scalar(ScalarType::Float64)) => {
                self.put(at, number.to_ne_bytes())
            }
            (PythonValue::Bool(truth), LearnedType::Scalar(ScalarType::Bool)) => self.put(at, [truth.into()]),
            (PythonValue::Struct(dict), LearnedType::Struct(members)) => self.members(members, at, &dict)?,
            (PythonValue::List(items), LearnedType::List(item, stride)) => {
                self.list(item, *stride, at, &items)?
            }
            (
                PythonValue::Integer(number),
                LearnedType::Scalar(flat @ (ScalarType::Float64 | ScalarType::UInt64)),
            ) => {
                check_facts(column, of_integers(number.into(), number.into()))?;
                let is_float = *flat == ScalarType::Float64;
                self.put(at, if is_float { (number as f64).to_ne_bytes() } else { number.to_ne_bytes() });
            }
            (PythonValue::LargeInteger(number), LearnedType::Scalar(ScalarType::UInt64)) => {
                self.put(at, number.extract::<u64>()?.to_ne_bytes());
            }
            (PythonValue::Time(time), &LearnedType::Scalar(ScalarType::Time { unit, has_zone }))
                if has_zone == time.has_zone =>
            {
                check_facts(column, time_facts(time))?;
                let count = match (time.unit, unit) {
                    (TimeUnit::Microsecond, TimeUnit::Nanosecond) => time.count.checked_mul(1000),
                    (given, _) => (given == unit).then_some(time.count),
                };
                self.put(at, count.ok_or(RowError::Columns)?.to_ne_bytes());
            }
            (PythonValue::Bytes(bytes), LearnedType::Scalar(ScalarType::Bytes)) => {
                self.put_slice(at, bytes.as_bytes());
                self.held.push(bytes.into_any().unbind());
            }
            (PythonValue::Date(days), LearnedType::Scalar(ScalarType::Date)) => {
                self.put(at, days.to_ne_bytes())
            }
            (PythonValue::Duration(length), LearnedType::Scalar(ScalarType::Duration)) => {
                self.put(at, length.to_ne_bytes())
            }
            (PythonValue::Decimal(text), LearnedType::Scalar(ScalarType::Decimal)) => {
                self.put(at, decimal_digits(text.to_str()?).ok_or(RowError::Columns)?.to_ne_bytes());
            }
            (PythonValue::Uuid(bytes), LearnedType::Scalar(ScalarType::Uuid)) => self.put(at, bytes),
            _ => return Err(RowError::Columns),
        }
        Ok(true)
    }

    fn list(
        &mut self,
        item: &LearnedColumn,
        stride: usize,
        at: usize,
        items: &Bound<PyList>,
    ) -> Result<(), RowError> {
        let (start, count) = (self.bytes.len(), items.len());
        let end = count.saturating_mul(stride).saturating_add(start);
        if end > MAX_BYTES {
            return Err(RowError::TooLarge);
        }
        self.bytes.resize(end, 0);
        self.put(at, (start as u32).to_ne_bytes());
        self.put(at + 4, (count as u32).to_ne_bytes());
        (0..count).try_for_each(|index| {
            self.column(item, start + index * stride, items.get_item(index)?.as_borrowed())
        })
    }
}

/// Fails if a value has a fact that is new to its column. The fact must be learned, since it limits how the
/// column may widen.
#[inline(always)]
fn check_facts(column: &LearnedColumn, facts: Facts) -> Result<(), RowError> {
    if facts & !column.facts == 0 { Ok(()) } else { Err(RowError::Columns) }
}

/// Finds the index of the member that `key` names. It tries `guess` first.
fn find(members: &StructColumns, guess: usize, key: Borrowed<PyAny>) -> Option<usize> {
    let key = key.cast::<PyString>().ok()?;
    let name = key.to_str().ok()?;
    if members.list.get(guess).is_some_and(|member| *member.name == *name) {
        return Some(guess);
    }
    members.by_name.get(name).copied()
}
