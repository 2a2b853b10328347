//! The value of one field of one record, whether the record is a staged row or a row of a batch.

use std::borrow::Cow;
use std::cmp::Ordering;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, downcast_dictionary_array, downcast_run_array};
use arrow_buffer::i256;
use arrow_schema::{DataType, Field, TimeUnit};

use super::decimal::ExactDecimal;
use crate::column::{FieldType, FrameValue, PlanColumn};
use crate::metadata;
use crate::time::parse_offset;

/// A field's value, as a predicate or a router sees it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// The field is null, or the record has none of that name.
    Null,
    /// A boolean.
    Bool(bool),
    /// An integer of any width.
    Integer(i128),
    /// A float, a decimal to a float's precision, or a duration in seconds.
    Number(f64),
    /// A decimal with all its digits, inside the engine's own predicates. A host gets a `Number` instead.
    #[doc(hidden)]
    Decimal(ExactDecimal),
    /// Text.
    Text(Cow<'a, str>),
    /// Bytes.
    Bytes(&'a [u8]),
    /// A timestamp or a date.
    #[non_exhaustive]
    Timestamp {
        /// Nanoseconds since 1970.
        nanos: i128,
        /// Seconds east of UTC, if the column has a zone. A named zone counts as UTC.
        utc_offset: Option<i32>,
    },
    /// A list, a struct, or another value that cannot be compared.
    Other,
}

impl<'a> Value<'a> {
    /// The text, if it is text.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The number, if it is one.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Integer(int) => Some(int as f64),
            Self::Number(float) => Some(float),
            _ => None,
        }
    }

    /// The order of two values of one kind.
    pub(super) fn compare(&self, other: &Value) -> Option<Ordering> {
        // The cast rounds, so if the floats are equal, the integers decide.
        let mixed = |int: i128, float: f64| {
            Some((int as f64).partial_cmp(&float)?.then_with(|| int.cmp(&(float as i128))))
        };
        match (self, other) {
            (Self::Bool(a), Value::Bool(b)) => Some(a.cmp(b)),
            (Self::Integer(a), Value::Integer(b)) => Some(a.cmp(b)),
            (Self::Number(a), Value::Number(b)) => a.partial_cmp(b),
            (Self::Integer(a), Value::Number(b)) => mixed(*a, *b),
            (Self::Number(a), Value::Integer(b)) => mixed(*b, *a).map(Ordering::reverse),
            (Self::Decimal(a), Value::Decimal(b)) => Some(a.compare(*b)),
            (Self::Decimal(a), Value::Integer(b)) => Some(a.compare(ExactDecimal::new(*b, 0))),
            (Self::Decimal(a), Value::Number(b)) => a.to_f64().partial_cmp(b),
            (Self::Integer(_) | Self::Number(_), Value::Decimal(_)) => {
                other.compare(self).map(Ordering::reverse)
            }
            (Self::Text(a), Value::Text(b)) => Some(a.as_bytes().cmp(b.as_bytes())),
            (Self::Bytes(a), Value::Bytes(b)) => Some(a.cmp(b)),
            (Self::Timestamp { nanos: a, .. }, Value::Timestamp { nanos: b, .. }) => Some(a.cmp(b)),
            _ => None,
        }
    }

    fn timestamp(count: i64, unit: TimeUnit, zone: Option<&str>) -> Self {
        let offset =
            |zone: &str| if zone.starts_with(['+', '-']) { parse_offset(zone).unwrap_or(0) } else { 0 };
        Self::Timestamp { nanos: i128::from(count) * nanos_in(unit), utc_offset: zone.map(offset) }
    }

    fn decimal(digits: i128, scale: i8) -> Self {
        if scale == 0 { Self::Integer(digits) } else { Self::Decimal(ExactDecimal::new(digits, scale)) }
    }

    fn date(days: i32) -> Self {
        Self::timestamp(i64::from(days) * 86_400, TimeUnit::Second, None)
    }

    fn duration(count: i64, unit: TimeUnit) -> Self {
        Self::Number(count as f64 / (1e9 / nanos_in(unit) as f64))
    }

    /// The value of a staged row's cell.
    pub(super) fn of_cell(cell: FrameValue<'a>, column: &'a PlanColumn) -> Self {
        let bytes = match cell {
            FrameValue::Null => return Self::Null,
            FrameValue::Bool(value) => return Self::Bool(value),
            FrameValue::Bytes(bytes) => bytes,
            FrameValue::Nested => return Self::Other,
        };
        macro_rules! read {
            ($type:ty) => {
                <$type>::from_ne_bytes(bytes.try_into().expect("a cell has its type's width"))
            };
        }
        match column.field.kind {
            FieldType::Decimal64 { scale, .. } => return Self::decimal(read!(i64).into(), scale as i8),
            FieldType::Enum { integer, .. } => {
                let value = integer.value(bytes);
                return Self::Text(column.name_of(value).map_or_else(|| value.to_string().into(), Cow::from));
            }
            _ => {}
        }
        match &column.data_type {
            DataType::Int8 => Self::Integer(read!(i8).into()),
            DataType::Int16 => Self::Integer(read!(i16).into()),
            DataType::Int32 => Self::Integer(read!(i32).into()),
            DataType::Int64 => Self::Integer(read!(i64).into()),
            DataType::UInt8 => Self::Integer(read!(u8).into()),
            DataType::UInt16 => Self::Integer(read!(u16).into()),
            DataType::UInt32 => Self::Integer(read!(u32).into()),
            DataType::UInt64 => Self::Integer(read!(u64).into()),
            DataType::Float32 => Self::Number(read!(f32).into()),
            DataType::Float64 => Self::Number(read!(f64)),
            DataType::Timestamp(unit, zone) if matches!(column.field.kind, FieldType::ZonedTime(_)) => {
                Self::timestamp(read!(i64).div_euclid(1000), *unit, zone.as_deref())
            }
            DataType::Timestamp(unit, zone) => Self::timestamp(read!(i64), *unit, zone.as_deref()),
            DataType::Date32 => Self::date(read!(i32)),
            DataType::Duration(unit) => Self::duration(read!(i64), *unit),
            DataType::Decimal128(_, scale) => Self::decimal(read!(i128), *scale),
            DataType::Utf8 => str::from_utf8(bytes).map_or(Self::Other, |text| Self::Text(text.into())),
            _ => Self::Bytes(bytes),
        }
    }

    /// The value at a row of an array.
    pub(crate) fn of_array(array: &'a dyn Array, row: usize) -> Self {
        if array.is_null(row) {
            return Self::Null;
        }
        macro_rules! read {
            ($type:ty) => {
                array.as_primitive::<$type>().value(row)
            };
        }
        let decimal = |digits: i256, scale: i8| Self::Decimal(ExactDecimal::new(digits, scale));
        match array.data_type() {
            DataType::Null => Self::Null,
            DataType::Boolean => Self::Bool(array.as_boolean().value(row)),
            DataType::Int8 => Self::Integer(read!(Int8Type).into()),
            DataType::Int16 => Self::Integer(read!(Int16Type).into()),
            DataType::Int32 => Self::Integer(read!(Int32Type).into()),
            DataType::Int64 => Self::Integer(read!(Int64Type).into()),
            DataType::UInt8 => Self::Integer(read!(UInt8Type).into()),
            DataType::UInt16 => Self::Integer(read!(UInt16Type).into()),
            DataType::UInt32 => Self::Integer(read!(UInt32Type).into()),
            DataType::UInt64 => Self::Integer(read!(UInt64Type).into()),
            DataType::Float16 => Self::Number(read!(Float16Type).into()),
            DataType::Float32 => Self::Number(read!(Float32Type).into()),
            DataType::Float64 => Self::Number(read!(Float64Type)),
            DataType::Decimal32(_, scale) => decimal(read!(Decimal32Type).into(), *scale),
            DataType::Decimal64(_, scale) => decimal(read!(Decimal64Type).into(), *scale),
            DataType::Decimal128(_, scale) => Self::decimal(read!(Decimal128Type), *scale),
            DataType::Decimal256(_, scale) => decimal(read!(Decimal256Type), *scale),
            DataType::Date32 => Self::date(read!(Date32Type)),
            DataType::Duration(unit) => {
                let count = match unit {
                    TimeUnit::Second => read!(DurationSecondType),
                    TimeUnit::Millisecond => read!(DurationMillisecondType),
                    TimeUnit::Microsecond => read!(DurationMicrosecondType),
                    TimeUnit::Nanosecond => read!(DurationNanosecondType),
                };
                Self::duration(count, *unit)
            }
            DataType::Date64 => Self::timestamp(read!(Date64Type), TimeUnit::Millisecond, None),
            DataType::Timestamp(unit, zone) => {
                let count = match unit {
                    TimeUnit::Second => read!(TimestampSecondType),
                    TimeUnit::Millisecond => read!(TimestampMillisecondType),
                    TimeUnit::Microsecond => read!(TimestampMicrosecondType),
                    TimeUnit::Nanosecond => read!(TimestampNanosecondType),
                };
                Self::timestamp(count, *unit, zone.as_deref())
            }
            DataType::Utf8 => Self::Text(array.as_string::<i32>().value(row).into()),
            DataType::LargeUtf8 => Self::Text(array.as_string::<i64>().value(row).into()),
            DataType::Utf8View => Self::Text(array.as_string_view().value(row).into()),
            DataType::Binary => Self::Bytes(array.as_binary::<i32>().value(row)),
            DataType::LargeBinary => Self::Bytes(array.as_binary::<i64>().value(row)),
            DataType::BinaryView => Self::Bytes(array.as_binary_view().value(row)),
            DataType::FixedSizeBinary(_) => Self::Bytes(array.as_fixed_size_binary().value(row)),
            DataType::Dictionary(..) => downcast_dictionary_array!(
                array => array.key(row).map_or(Self::Null, |key| Self::of_array(array.values(), key)),
                _ => Self::Other
            ),
            DataType::RunEndEncoded(..) => downcast_run_array!(
                array => Self::of_array(array.values(), array.get_physical_index(row)),
                _ => Self::Other
            ),
            _ => Self::Other,
        }
    }
}

fn nanos_in(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// The text of a decimal with all its digits, of a date with no time, or of a UUID. Returns `None` for any
/// other type, and for a null.
pub(super) fn exact_text(field: &Field, array: &dyn Array, row: usize) -> Option<String> {
    if array.is_null(row) {
        return None;
    }
    Some(match array.data_type() {
        DataType::Decimal32(..) => array.as_primitive::<Decimal32Type>().value_as_string(row),
        DataType::Decimal64(..) => array.as_primitive::<Decimal64Type>().value_as_string(row),
        DataType::Decimal128(..) => array.as_primitive::<Decimal128Type>().value_as_string(row),
        DataType::Decimal256(..) => array.as_primitive::<Decimal256Type>().value_as_string(row),
        DataType::Date32 => array.as_primitive::<Date32Type>().value_as_date(row)?.to_string(),
        DataType::Date64 => array.as_primitive::<Date64Type>().value_as_date(row)?.to_string(),
        DataType::FixedSizeBinary(16) if metadata::is_uuid(field) => {
            metadata::spell_uuid(array.as_fixed_size_binary().value(row)).map(char::from).collect()
        }
        DataType::Dictionary(..) => downcast_dictionary_array!(
            array => exact_text(field, array.values(), array.key(row)?)?,
            _ => return None
        ),
        DataType::RunEndEncoded(..) => downcast_run_array!(
            array => exact_text(field, array.values(), array.get_physical_index(row))?,
            _ => return None
        ),
        _ => return None,
    })
}
