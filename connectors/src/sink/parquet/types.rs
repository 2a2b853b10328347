//! The types that files store. Each Arrow type maps to the nearest type that readers agree on, or is refused.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, RecordBatch, RecordBatchOptions, StructArray, make_array, new_null_array,
};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Fields, IntervalUnit, SchemaRef, TimeUnit};
use millpond_core::{Error, Result, metadata};

use super::errors::failure;
use super::options::Timestamps;

/// Marks a field that has had no value, and has a type only because a file must give it one.
const UNTYPED: &str = "millpond:untyped";

/// The field of a list's items, or of a map's entries.
pub(in crate::sink) fn item(data_type: &DataType) -> Option<&FieldRef> {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => Some(item),
        FixedSizeList(item, _) | Map(item, _) => Some(item),
        _ => None,
    }
}

/// The same kind of list or map, with another [`item`].
pub(in crate::sink) fn with_item(data_type: &DataType, item: Field) -> DataType {
    use DataType::*;
    let item = Arc::new(item);
    match data_type {
        LargeList(_) => LargeList(item),
        ListView(_) => ListView(item),
        LargeListView(_) => LargeListView(item),
        FixedSizeList(_, size) => FixedSizeList(item, *size),
        Map(_, sorted) => Map(item, *sorted),
        _ => List(item),
    }
}

pub(super) fn is_text(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(data_type, Utf8 | LargeUtf8 | Utf8View)
        || matches!(data_type, Dictionary(_, values) if **values == Utf8)
}

/// Whether `test` holds for the type or for any type nested in it.
pub(in crate::sink) fn contains(data_type: &DataType, test: &impl Fn(&DataType) -> bool) -> bool {
    test(data_type)
        || match data_type {
            DataType::Struct(fields) => fields.iter().any(|field| contains(field.data_type(), test)),
            DataType::Dictionary(_, values) => contains(values, test),
            DataType::RunEndEncoded(_, values) => contains(values.data_type(), test),
            other => item(other).is_some_and(|item| contains(item.data_type(), test)),
        }
}

/// How many column chunks a row group has for this type.
pub(in crate::sink) fn leaves(data_type: &DataType) -> usize {
    match data_type {
        DataType::Struct(fields) => fields.iter().map(|field| leaves(field.data_type())).sum(),
        other => item(other).map_or(1, |item| leaves(item.data_type())),
    }
}

/// The path of a struct's member, or of a top-level column if `parent` is empty.
pub(in crate::sink) fn member_path(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.into() } else { format!("{parent}.{name}") }
}

pub(in crate::sink) fn item_path(parent: &str) -> String {
    format!("{parent}[]")
}

/// Returns the placeholder that a file has for `field`, whose type is not known. It is a boolean, because a
/// reader that joins files lets a boolean give way to any other type. Text would turn numbers into text.
pub(super) fn untyped(field: &Field) -> Field {
    metadata::with(Field::new(field.name(), DataType::Boolean, field.is_nullable()), UNTYPED, "")
}

/// Returns `field` as a file stores it. It is nullable at every depth, so that later rows may lack any part
/// of it.
pub(super) fn stored(field: &Field, path: &str, timestamps: Timestamps) -> Result<Field> {
    if field.metadata().contains_key(UNTYPED) {
        return Ok(Field::new(field.name(), DataType::Null, true));
    }
    let data_type = stored_type(field.data_type(), path, timestamps)?;
    Ok(Field::new(field.name(), data_type, true).with_metadata(field.metadata().clone()))
}

fn stored_type(data_type: &DataType, path: &str, timestamps: Timestamps) -> Result<DataType> {
    use DataType::*;
    let member = |field: &Field| stored(field, &member_path(path, field.name()), timestamps);
    Ok(match data_type {
        Struct(fields) => Struct(fields.iter().map(|field| member(field)).collect::<Result<_>>()?),
        Timestamp(unit, zone) => {
            let unit = match (timestamps, unit) {
                (Timestamps::Microseconds, _) => TimeUnit::Microsecond,
                // Readers would see seconds as bare integers. The same holds for `Time32` and `Date64` below.
                (_, TimeUnit::Second) => TimeUnit::Millisecond,
                _ => *unit,
            };
            let is_utc = matches!(zone.as_deref(), Some("+00:00" | "+0000" | "+00" | "Z" | "Etc/UTC"));
            Timestamp(unit, if is_utc { Some("UTC".into()) } else { zone.clone() })
        }
        Time32(TimeUnit::Second) => Time32(TimeUnit::Millisecond),
        Date64 => stored_type(&Timestamp(TimeUnit::Millisecond, None), path, timestamps)?,
        // A row group's dictionary joins those of many batches, and may outgrow their keys.
        Dictionary(_, values) if matches!(**values, Utf8 | Binary) => {
            Dictionary(Box::new(Int32), values.clone())
        }
        Dictionary(_, values) => stored_type(values, path, timestamps)?,
        RunEndEncoded(_, values) => stored_type(values.data_type(), path, timestamps)?,
        Decimal32(_, ..0)
        | Decimal64(_, ..0)
        | Decimal128(_, ..0)
        | Decimal256(_, ..0)
        | Union(..)
        | Interval(IntervalUnit::MonthDayNano)
        | FixedSizeBinary(0) => {
            return Err(Error::fatal(format!(
                "column {path:?} has type {data_type}, which Parquet cannot hold; convert it, or use a JSON sink"
            )));
        }
        Map(entries, sorted) => {
            let Struct(pair) = entries.data_type() else { return Ok(data_type.clone()) };
            let part =
                |index: usize, name| stored(&pair[index], &member_path(&item_path(path), name), timestamps);
            let pair =
                [part(0, "key")?.with_name("key").with_nullable(false), part(1, "value")?.with_name("value")];
            Map(Arc::new(Field::new_struct("key_value", pair.to_vec(), false)), *sorted)
        }
        _ => match item(data_type) {
            Some(item) => {
                with_item(data_type, stored(item, &item_path(path), timestamps)?.with_name("element"))
            }
            None => data_type.clone(),
        },
    })
}

/// Converts the rows of `batch` to `schema`. Columns are matched by name at every depth. Those that the batch
/// lacks are null, and those that the schema lacks are left out.
pub(in crate::sink) fn convert(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let rows = batch.num_rows();
    let columns =
        by_name(batch.schema_ref().fields(), batch.columns(), schema.fields(), rows, &convert_array);
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.clone(), columns.map_err(failure)?, &options).map_err(failure)
}

/// Returns the columns that [`convert`] would, except that text keeps its type. A page is the same for all
/// text types.
pub(super) fn columns_for_pages(batch: &RecordBatch, schema: &SchemaRef) -> Result<Vec<ArrayRef>> {
    let (from, to) = (batch.schema_ref().fields(), schema.fields());
    let is_kept = |from: &DataType, to: &DataType| from == to || *from == DataType::Utf8 && is_text(to);
    let is_same = |(from, to): (&FieldRef, &FieldRef)| {
        from.name() == to.name() && is_kept(from.data_type(), to.data_type())
    };
    if from.len() == to.len() && from.iter().zip(to).all(is_same) {
        return Ok(batch.columns().to_vec());
    }
    let convert = |array: &ArrayRef, field: &Field| {
        if is_kept(array.data_type(), field.data_type()) {
            Ok(array.clone())
        } else {
            convert_array(array, field)
        }
    };
    by_name(from, batch.columns(), to, batch.num_rows(), &convert).map_err(failure)
}

type Convert<'a> = &'a dyn Fn(&ArrayRef, &Field) -> Result<ArrayRef, ArrowError>;

fn by_name(
    from: &Fields,
    arrays: &[ArrayRef],
    to: &Fields,
    rows: usize,
    convert: Convert<'_>,
) -> Result<Vec<ArrayRef>, ArrowError> {
    let present: HashMap<_, _> = from.iter().map(|field| field.name()).zip(arrays).collect();
    // Missing columns of one type share one array, so a wide schema costs little memory.
    let mut nulls = HashMap::new();
    let columns = to.iter().map(|field| match present.get(field.name()) {
        Some(array) => convert(array, field)
            .map_err(|error| ArrowError::CastError(format!("column {:?}: {error}", field.name()))),
        None => Ok(nulls
            .entry(field.data_type())
            .or_insert_with(|| new_null_array(field.data_type(), rows))
            .clone()),
    });
    columns.collect()
}

fn convert_array(array: &ArrayRef, field: &Field) -> Result<ArrayRef, ArrowError> {
    let to = field.data_type();
    let cast = |array: &ArrayRef, to| {
        cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() })
    };
    match (array.data_type(), to) {
        (from, _) if from == to => Ok(array.clone()),
        _ if field.metadata().contains_key(UNTYPED) || array.logical_null_count() == array.len() => {
            Ok(new_null_array(to, array.len()))
        }
        (DataType::Dictionary(_, from), DataType::Dictionary(_, values)) if from == values => cast(array, to),
        (DataType::Dictionary(..), _) => {
            let dictionary = array.as_any_dictionary();
            convert_array(&arrow_select::take::take(dictionary.values(), dictionary.keys(), None)?, field)
        }
        (DataType::RunEndEncoded(_, values), _) => convert_array(&cast(array, values.data_type())?, field),
        (DataType::Struct(from), DataType::Struct(fields)) => {
            let members = by_name(from, array.as_struct().columns(), fields, array.len(), &convert_array)?;
            Ok(Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                members,
                array.nulls().cloned(),
                array.len(),
            )?))
        }
        (from, _) => {
            let (Some(_), Some(item)) = (item(from), item(to)) else { return cast(array, to) };
            let data = array.to_data();
            let items = make_array(data.child_data()[0].clone());
            let items = match (from, item.data_type()) {
                // Writers disagree on the names of a map's key and value, so those are matched by position.
                (DataType::Map(..), DataType::Struct(pair)) => {
                    let parts =
                        by_name(pair, items.as_struct().columns(), pair, items.len(), &convert_array)?;
                    Arc::new(StructArray::try_new(pair.clone(), parts, None)?)
                }
                _ => convert_array(&items, item)?,
            };
            let same_kind = data.into_builder().data_type(with_item(from, Field::clone(item)));
            cast(&make_array(same_kind.child_data(vec![items.to_data()]).build()?), to)
        }
    }
}
