//! How large arrays are, and how large they may get.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, GenericListArray, OffsetSizeTrait, RecordBatch, downcast_run_array};
use arrow_schema::{DataType, UnionMode};

use super::schema::child_types;

/// The greatest 32-bit offset.
pub(super) const MAX_OFFSET: usize = i32::MAX as usize;

/// The bytes of a batch's own rows, also where it is a slice of a larger one. Values that rows may
/// share, as in a dictionary, are counted in proportion.
pub fn batch_bytes(batch: &RecordBatch) -> usize {
    sum(batch.columns().iter().map(|column| array_bytes(column.as_ref())))
}

fn sum(sizes: impl Iterator<Item = usize>) -> usize {
    sizes.fold(0, usize::saturating_add)
}

fn array_bytes(array: &dyn Array) -> usize {
    use DataType::*;
    let len = array.len();
    let children = || sum(children(array).iter().map(|child| array_bytes(child.as_ref())));
    // The bytes of `used` child values, assuming that all child values have the same size.
    let share = |used: usize| {
        let all = sum(self::children(array).iter().map(|child| child.len()));
        (children() as f64 * (used as f64 / all.max(1) as f64).min(1.0)) as usize
    };
    let values = match array.data_type() {
        Null => 0,
        Boolean => len.div_ceil(8),
        Utf8 => 4 * len + span(array.as_string::<i32>().value_offsets()),
        Binary => 4 * len + span(array.as_binary::<i32>().value_offsets()),
        LargeUtf8 => 8 * len + span(array.as_string::<i64>().value_offsets()),
        LargeBinary => 8 * len + span(array.as_binary::<i64>().value_offsets()),
        Utf8View => 16 * len + array.as_string_view().total_buffer_bytes_used(),
        BinaryView => 16 * len + array.as_binary_view().total_buffer_bytes_used(),
        List(_) | Map(..) => 4 * len + children(),
        LargeList(_) => 8 * len + children(),
        ListView(_) => 8 * len + share(sum(array.as_list_view::<i32>().sizes().iter().map(|&n| n as usize))),
        LargeListView(_) => {
            16 * len + share(sum(array.as_list_view::<i64>().sizes().iter().map(|&n| n as usize)))
        }
        Struct(_) | FixedSizeList(..) | RunEndEncoded(..) => children(),
        Union(_, UnionMode::Sparse) => len + children(),
        Union(_, UnionMode::Dense) => 5 * len + share(len),
        Dictionary(keys, _) => null_width(keys) * len + share(len),
        fixed => null_width(fixed) * len,
    };
    values + array.nulls().map_or(0, |_| len.div_ceil(8))
}

/// The number of bytes or items that these offsets cover.
pub(super) fn span<O: OffsetSizeTrait>(offsets: &[O]) -> usize {
    (offsets[offsets.len() - 1] - offsets[0]).as_usize()
}

/// The items of a list's own rows.
pub(super) fn items<O: OffsetSizeTrait>(list: &GenericListArray<O>) -> ArrayRef {
    match span(list.value_offsets()) {
        all if all == list.values().len() => list.values().clone(),
        some => list.values().slice(list.value_offsets()[0].as_usize(), some),
    }
}

/// An array's children, sliced to the array's own rows where those are contiguous.
pub(super) fn children(array: &dyn Array) -> Vec<ArrayRef> {
    use DataType::*;
    match array.data_type() {
        Struct(_) => array.as_struct().columns().to_vec(),
        List(_) => vec![items(array.as_list::<i32>())],
        LargeList(_) => vec![items(array.as_list::<i64>())],
        ListView(_) => vec![array.as_list_view::<i32>().values().clone()],
        LargeListView(_) => vec![array.as_list_view::<i64>().values().clone()],
        FixedSizeList(..) => vec![array.as_fixed_size_list().values().clone()],
        Map(..) => {
            let (entries, offsets) = (array.as_map().entries(), array.as_map().value_offsets());
            vec![Array::slice(entries, offsets[0] as usize, span(offsets))]
        }
        Union(fields, _) => fields.iter().map(|(id, _)| array.as_union().child(id).clone()).collect(),
        Dictionary(..) => vec![array.as_any_dictionary().values().clone()],
        _ => downcast_run_array!(array => vec![array.values_slice()], _ => Vec::new()),
    }
}

/// About how many bytes one null of this type takes.
pub(super) fn null_width(data_type: &DataType) -> usize {
    use DataType::*;
    match data_type {
        Null | RunEndEncoded(..) => 0,
        Boolean => 1,
        Utf8 | Binary | List(_) | Map(..) => 4,
        LargeUtf8 | LargeBinary | LargeList(_) | ListView(_) => 8,
        Utf8View | BinaryView | LargeListView(_) => 16,
        FixedSizeBinary(width) => *width as usize,
        FixedSizeList(item, size) => null_width(item.data_type()).saturating_mul(*size as usize),
        Dictionary(keys, _) => null_width(keys),
        Struct(_) | Union(..) => sum(child_types(data_type).into_iter().map(null_width)).max(1),
        primitive => primitive.primitive_width().unwrap_or_default(),
    }
}

/// The most rows that an array of this type can have, even if all are null.
pub(super) fn max_len(data_type: &DataType) -> usize {
    use DataType::*;
    let of_children = || child_types(data_type).into_iter().map(max_len).min().unwrap_or(usize::MAX);
    match data_type {
        RunEndEncoded(ends, _) => max_integer(ends.data_type()),
        Struct(_) | Union(_, UnionMode::Sparse) => of_children(),
        Union(_, UnionMode::Dense) => of_children().min(MAX_OFFSET),
        FixedSizeList(_, size) => of_children().checked_div(*size as usize).unwrap_or(usize::MAX),
        _ => usize::MAX,
    }
}

/// How many values dictionary keys of this type can tell apart.
pub(super) fn max_values(keys: &DataType) -> usize {
    max_integer(keys).saturating_add(1)
}

fn max_integer(integer: &DataType) -> usize {
    let bits = 8 * null_width(integer) - usize::from(integer.is_signed_integer());
    usize::try_from((1u128 << bits) - 1).unwrap_or(usize::MAX)
}
