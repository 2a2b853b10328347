//! Cuts a batch down to the bytes of its own rows, before it is written as Arrow IPC.
//!
//! Arrow's writer trims most types by itself. For a slice of a view or dictionary column, it would write all
//! the values of the whole column, and do so again for each slice.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array, make_array};
use arrow_schema::{ArrowError, DataType};
use arrow_select::dictionary::garbage_collect_any_dictionary;
use arrow_select::take::take;

pub(crate) fn compact(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    if !batch.columns().iter().any(|column| shares_values(column.data_type())) {
        return Ok(batch.clone());
    }
    let columns = batch.columns().iter().map(compact_array).collect::<Result<_, _>>()?;
    RecordBatch::try_new_with_options(
        batch.schema(),
        columns,
        &RecordBatchOptions::new().with_match_field_names(false),
    )
}

/// Whether a slice of this type can refer to values of other rows, which the writer would not trim.
fn shares_values(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        Utf8View | BinaryView | Dictionary(..) => true,
        Struct(fields) => fields.iter().any(|field| shares_values(field.data_type())),
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => {
            shares_values(item.data_type())
        }
        _ => false,
    }
}

fn compact_array(whole: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let own = match whole.data_type() {
        other if !shares_values(other) => return Ok(whole.clone()),
        DataType::Utf8View => return Ok(Arc::new(whole.as_string_view().gc())),
        DataType::BinaryView => return Ok(Arc::new(whole.as_binary_view().gc())),
        DataType::Dictionary(..) => garbage_collect_any_dictionary(whole.as_any_dictionary())?,
        DataType::Struct(_) => whole.clone(),
        // Taking every row leaves a list with only the items of its own rows.
        _ => take(whole, &UInt64Array::from_iter_values(0..whole.len() as u64), None)?,
    };
    let data = own.to_data();
    let children =
        data.child_data().iter().map(|child| Ok(compact_array(&make_array(child.clone()))?.to_data()));
    let children = children.collect::<Result<_, ArrowError>>()?;
    data.into_builder().child_data(children).build().map(make_array)
}

#[cfg(test)]
mod tests {
    use arrow_array::types::Int32Type;
    use arrow_array::{DictionaryArray, ListArray, StringViewArray, StructArray};
    use arrow_buffer::OffsetBuffer;
    use arrow_schema::Field;

    use super::*;

    #[test]
    fn a_slice_keeps_its_values_and_sheds_those_of_the_other_rows() {
        let texts = Vec::from_iter((0..1000).map(|n| (n % 7 != 0).then(|| format!("{n:01000}"))));
        let texts = || texts.iter().map(Option::as_deref);
        let flat: [ArrayRef; 2] = [
            Arc::new(StringViewArray::from_iter(texts())),
            Arc::new(DictionaryArray::<Int32Type>::from_iter(texts())),
        ];
        for flat in flat {
            let field = Arc::new(Field::new("item", flat.data_type().clone(), true));
            let list =
                ListArray::new(field.clone(), OffsetBuffer::from_lengths([2; 500]), flat.clone(), None);
            let columns: [ArrayRef; 3] =
                [flat.clone(), Arc::new(list), Arc::new(StructArray::from(vec![(field, flat)]))];
            for column in columns {
                let slice = RecordBatch::try_from_iter([("c", column)]).unwrap().slice(5, 4);
                let compacted = compact(&slice).unwrap();
                assert_eq!(compacted, slice);
                assert!(
                    compacted.get_array_memory_size() < 20_000 && slice.get_array_memory_size() > 800_000
                );
            }
        }
    }
}
