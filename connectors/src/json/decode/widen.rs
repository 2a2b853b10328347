//! Converts rows that were decoded before a column widened to the column's new type.
//!
//! The decoder widens a column only if every value that it has held fits the new type, so the conversion is
//! exact.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Float64Type, Int64Type, TimestampMicrosecondType, TimestampNanosecondType, UInt64Type,
};
use arrow_array::{Array, ArrayRef, ListArray, RecordBatch, StructArray};
use arrow_schema::{DataType, FieldRef, Fields, Schema, TimeUnit};

/// Returns the type that `field` has in `later`, or its own type if `later` lacks it. The field is usually at
/// the same `index` in `later`.
fn later_type<'a>(field: &'a FieldRef, index: usize, later: &'a Fields) -> &'a DataType {
    let same_name = |other: &&FieldRef| other.name() == field.name();
    let later_field = later.get(index).filter(same_name).or_else(|| later.iter().find(same_name));
    later_field.unwrap_or(field).data_type()
}

/// Whether an integer or `timestamp` column of `earlier` has a wider type in `later`.
pub fn widens(earlier: &Schema, later: &Schema) -> bool {
    any_widens(earlier.fields(), later.fields())
}

fn any_widens(earlier: &Fields, later: &Fields) -> bool {
    earlier.iter().enumerate().any(|(n, field)| type_widens(field.data_type(), later_type(field, n, later)))
}

fn type_widens(earlier: &DataType, later: &DataType) -> bool {
    use DataType::*;
    match (earlier, later) {
        (Int64, UInt64 | Float64) | (UInt64, Float64) => true,
        (Timestamp(TimeUnit::Microsecond, _), Timestamp(TimeUnit::Nanosecond, _)) => true,
        (Struct(earlier), Struct(later)) => any_widens(earlier, later),
        (List(earlier), List(later)) => type_widens(earlier.data_type(), later.data_type()),
        _ => false,
    }
}

/// Converts each column of `batch` that has a wider type in `later`.
pub fn widen(batch: &RecordBatch, later: &Schema) -> RecordBatch {
    if !widens(batch.schema_ref(), later) {
        return batch.clone();
    }
    widen_struct(&batch.clone().into(), later.fields()).into()
}

fn retyped(field: &FieldRef, array: &ArrayRef) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(array.data_type().clone()))
}

fn widen_struct(array: &StructArray, later: &Fields) -> StructArray {
    let columns = array.fields().iter().zip(array.columns()).enumerate().map(|(n, (field, column))| {
        let column = widen_array(column, later_type(field, n, later));
        (retyped(field, &column), column)
    });
    let (fields, columns): (Vec<_>, Vec<_>) = columns.unzip();
    StructArray::new(fields.into(), columns, array.nulls().cloned())
}

fn widen_array(array: &ArrayRef, later: &DataType) -> ArrayRef {
    use DataType::*;
    match (array.data_type(), later) {
        (earlier, _) if !type_widens(earlier, later) => array.clone(),
        (_, Struct(later)) => Arc::new(widen_struct(array.as_struct(), later)),
        (List(item), List(later)) => {
            let list = array.as_list::<i32>();
            let values = widen_array(list.values(), later.data_type());
            Arc::new(ListArray::new(
                retyped(item, &values),
                list.offsets().clone(),
                values,
                list.nulls().cloned(),
            ))
        }
        (Timestamp(_, zone), _) => {
            let micros = array.as_primitive::<TimestampMicrosecondType>();
            let nanos = micros.unary::<_, TimestampNanosecondType>(|v| v.wrapping_mul(1000));
            Arc::new(nanos.with_timezone_opt(zone.clone()))
        }
        (Int64, UInt64) => Arc::new(array.as_primitive::<Int64Type>().unary::<_, UInt64Type>(|v| v as u64)),
        (Int64, _) => Arc::new(array.as_primitive::<Int64Type>().unary::<_, Float64Type>(|v| v as f64)),
        _ => Arc::new(array.as_primitive::<UInt64Type>().unary::<_, Float64Type>(|v| v as f64)),
    }
}
