//! Text arrays that have bytes under their nulls.
//!
//! The format leaves a null's bytes unspecified, while arrow-rs needs all of a text array to be UTF-8.

use arrow_array::OffsetSizeTrait;
use arrow_buffer::{Buffer, NullBuffer};
use arrow_schema::DataType;

/// Returns the buffers of a text or view array with every null made empty, or `None` for another
/// type. The offsets must already have been checked against the length of the data.
pub(super) fn with_empty_nulls(
    data_type: &DataType,
    buffers: &[Buffer],
    nulls: &NullBuffer,
) -> Option<Vec<Buffer>> {
    match data_type {
        DataType::Utf8 => Some(valid_texts::<i32>(buffers[0].typed_data(), &buffers[1], nulls)),
        DataType::LargeUtf8 => Some(valid_texts::<i64>(buffers[0].typed_data(), &buffers[1], nulls)),
        DataType::Utf8View | DataType::BinaryView => {
            let views = buffers[0].typed_data::<u128>().iter().zip(nulls);
            let views = views.map(|(&view, is_valid)| if is_valid { view } else { 0 });
            Some([&[Buffer::from_vec(views.collect())], &buffers[1..]].concat())
        }
        _ => None,
    }
}

fn valid_texts<T: OffsetSizeTrait>(offsets: &[T], bytes: &[u8], nulls: &NullBuffer) -> Vec<Buffer> {
    let (mut ends, mut kept) = (vec![T::default()], Vec::new());
    for (span, is_valid) in offsets.windows(2).zip(nulls) {
        if is_valid {
            kept.extend_from_slice(&bytes[span[0].as_usize()..span[1].as_usize()]);
        }
        ends.push(T::usize_as(kept.len()));
    }
    vec![Buffer::from_vec(ends), Buffer::from_vec(kept)]
}
