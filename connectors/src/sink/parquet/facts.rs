//! *Facts* record which values a column has had, as far as that limits the types that can hold them.

use arrow_array::cast::AsArray;
use arrow_array::types::{TimestampMicrosecondType, TimestampMillisecondType, TimestampSecondType};
use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, PrimitiveArray, RecordBatch, downcast_integer_array, make_array,
};
use arrow_cast::cast;
use arrow_schema::{DataType, TimeUnit};

use super::types::{item, item_path, member_path};
use crate::sink::vectors;
pub(super) use crate::widening::{Facts, FactsByPath, of_integers};
use crate::widening::{PAST_FLOAT, PAST_INT64, PAST_NANOSECONDS, bit};

/// The column is also in the path, and has had a value that readers would not get right from the path alone.
pub(super) const NEEDS_COLUMN: Facts = 4;
/// The column is also in the path, and has had empty text.
pub(super) const EMPTY_TEXT: Facts = 8;
/// The facts that are stored in the files. If the next run ignored them, readers would silently get wrong
/// values.
pub(super) const LASTING: Facts = PAST_FLOAT | PAST_INT64 | NEEDS_COLUMN | EMPTY_TEXT;

/// Longer text may be shortened in a path, where each byte may be escaped as three.
const PATH_TEXT_BYTES: usize = 40;

/// Returns the least and the greatest of the values and zero.
fn range<T: ArrowPrimitiveType<Native: Ord + Into<i128>>>(array: &PrimitiveArray<T>) -> (i128, i128) {
    let widen = |(least, most): (T::Native, T::Native), value: T::Native| (least.min(value), most.max(value));
    let (least, most) = match array.nulls() {
        None => vectors::run(
            #[inline(always)]
            || {
                let mut bounds = Default::default();
                for &value in array.values() {
                    bounds = widen(bounds, value);
                }
                bounds
            },
        ),
        Some(nulls) => nulls.valid_indices().map(|row| array.value(row)).fold(Default::default(), widen),
    };
    (least.into(), most.into())
}

fn integer_range(array: &dyn Array) -> Option<(i128, i128)> {
    downcast_integer_array!(array => Some(range(array)), _ => None)
}

/// The facts of the values in `batch`.
#[doc(hidden)]
pub fn batch_facts(batch: &RecordBatch) -> FactsByPath {
    let mut found = FactsByPath::new();
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        collect(array, field.name(), &mut found);
    }
    found
}

/// Adds the facts of `array` and of all its children to `found`, and returns how many values it has.
pub(super) fn collect(array: &ArrayRef, path: &str, found: &mut FactsByPath) -> usize {
    let values = array.len() - array.logical_null_count();
    let past_nanoseconds = |(least, most): (i128, i128), unit: i128| {
        bit(most.max(-least) * unit > i64::MAX.into(), PAST_NANOSECONDS)
    };
    let child = |index: usize| make_array(array.to_data().child_data()[index].clone());
    let facts = match array.data_type() {
        _ if values == 0 => 0,
        DataType::Struct(fields) => {
            let members = fields.iter().zip(array.as_struct().columns());
            return members
                .map(|(field, member)| collect(member, &member_path(path, field.name()), found))
                .sum();
        }
        DataType::Map(..) => {
            let parts = [("key", array.as_map().keys()), ("value", array.as_map().values())];
            return parts
                .iter()
                .map(|(name, part)| collect(part, &member_path(&item_path(path), name), found))
                .sum();
        }
        DataType::Dictionary(..) => {
            return collect(array.as_any_dictionary().values(), path, found).max(values);
        }
        DataType::RunEndEncoded(..) => return collect(&child(1), path, found),
        list if item(list).is_some() => return collect(&child(0), &item_path(path), found),
        DataType::Timestamp(TimeUnit::Second, _) => {
            past_nanoseconds(range(array.as_primitive::<TimestampSecondType>()), 1_000_000_000)
        }
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            past_nanoseconds(range(array.as_primitive::<TimestampMillisecondType>()), 1_000_000)
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            past_nanoseconds(range(array.as_primitive::<TimestampMicrosecondType>()), 1000)
        }
        _ => integer_range(array).map_or(0, |(least, most)| of_integers(least, most)),
    };
    add(found, path, facts);
    values
}

/// Returns the additional facts of a column whose value is also in a folder's name.
pub(super) fn in_path(array: &ArrayRef) -> Facts {
    if let Some((least, most)) = integer_range(array) {
        // pyarrow takes a folder's value for text unless it fits 32 bits.
        return bit(least < i32::MIN.into() || most > i32::MAX.into(), NEEDS_COLUMN);
    }
    let Ok(texts) = cast(array, &DataType::Utf8) else { return 0 };
    let of_text = |text: &str| match text {
        "" => EMPTY_TEXT,
        _ => bit(text.len() > PATH_TEXT_BYTES || text == "__HIVE_DEFAULT_PARTITION__", NEEDS_COLUMN),
    };
    texts.as_string::<i32>().iter().flatten().fold(0, |facts, text| facts | of_text(text))
}

pub(super) fn add(all: &mut FactsByPath, path: &str, facts: Facts) {
    if facts != 0 {
        *all.entry(path.into()).or_default() |= facts;
    }
}
