//! Gives a batch a wider schema, sharing its buffers.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, RecordBatch, RecordBatchOptions, StructArray, make_array, new_null_array,
};
use arrow_schema::{DataType, Fields, SchemaRef};

use super::mismatch::arrow_error;
use super::schema::{child_types, holds_only_nulls, union_schema, unite_types};
use super::size::max_len;
use crate::{Error, Result, catch_panic};

/// Returns the rows of `batch` under `schema`, which must cover the batch's own schema, as a result of
/// [`union_schema`] does. Columns are reordered and null-filled at any depth, and no
/// values are copied.
///
/// # Errors
/// `Invalid` or `Conflict` if `schema` has no place for some column of the batch.
pub fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let (fields, rows) = (batch.schema_ref().fields(), batch.num_rows());
    let columns = if fields == schema.fields() {
        batch.columns().to_vec()
    } else {
        union_schema(schema, batch.schema_ref())?;
        catch_panic("the merge", || by_name(fields, batch.columns(), schema.fields(), rows))?
    };
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.clone(), columns, &options).map_err(arrow_error)
}

fn by_name(from: &Fields, arrays: &[ArrayRef], to: &Fields, len: usize) -> Result<Vec<ArrayRef>> {
    let mut unplaced: HashMap<_, _> = from.iter().map(|field| field.name()).zip(arrays).collect();
    // Missing columns of one type share one array, so a wide schema costs little memory.
    let mut missing: HashMap<&DataType, ArrayRef> = HashMap::new();
    let mut placed = Vec::with_capacity(to.len());
    for field in to {
        let data_type = field.data_type();
        let array = match (unplaced.remove(field.name()), missing.get(data_type)) {
            (Some(array), _) => conform_array(array, data_type),
            (None, Some(array)) => Ok(array.clone()),
            (None, None) => {
                nulls(data_type, len).inspect(|array| _ = missing.insert(data_type, array.clone()))
            }
        };
        placed.push(array.map_err(|error| error.at(format_args!("column `{}`", field.name())))?);
    }
    match from.iter().find(|field| unplaced.contains_key(field.name())) {
        Some(field) => Err(Error::invalid(format!("the schema has no column `{}`", field.name()))),
        None => Ok(placed),
    }
}

pub(super) fn nulls(data_type: &DataType, len: usize) -> Result<ArrayRef> {
    match max_len(data_type) {
        most if len > most => Err(Error::limit(format!("{data_type} cannot have more than {most} rows"))),
        _ => Ok(new_null_array(data_type, len)),
    }
}

pub(super) fn conform_array(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    match (array.data_type(), to) {
        (from, _) if from == to => Ok(array.clone()),
        (from, _) if holds_only_nulls(from) => nulls(to, array.len()),
        (DataType::Struct(from), DataType::Struct(fields)) => {
            let members = by_name(from, array.as_struct().columns(), fields, array.len())?;
            struct_array(fields, members, array)
        }
        (from, _) => {
            let child_types = child_types(to);
            if child_types.is_empty() || unite_types(to, from).is_err() {
                return Err(Error::invalid(format!("{from} does not fit {to}")));
            }
            let data = array.to_data();
            let children = data.child_data().iter().zip(child_types).map(|(child, child_type)| {
                let child = make_array(child.clone());
                let conformed = match (to, child_type) {
                    (DataType::Map(..), DataType::Struct(pair)) => by_position(&child, pair),
                    _ => conform_array(&child, child_type),
                };
                conformed.map(|child| child.to_data())
            });
            let children = children.collect::<Result<_>>()?;
            let data = data.into_builder().data_type(to.clone()).child_data(children).build();
            data.map(make_array).map_err(arrow_error)
        }
    }
}

fn by_position(entries: &ArrayRef, pair: &Fields) -> Result<ArrayRef> {
    let members = entries.as_struct().columns().iter().zip(pair);
    let members = members.map(|(member, field)| conform_array(member, field.data_type()));
    struct_array(pair, members.collect::<Result<_>>()?, entries)
}

fn struct_array(fields: &Fields, members: Vec<ArrayRef>, like: &ArrayRef) -> Result<ArrayRef> {
    let array = StructArray::try_new_with_length(fields.clone(), members, like.nulls().cloned(), like.len());
    Ok(Arc::new(array.map_err(arrow_error)?))
}
