//! The choice of an encoding for each leaf column, from a sample of its values.
//!
//! A dictionary of values that hardly repeat costs time and makes the file larger, and integers
//! that lie close to their neighbours are smallest and fastest as differences.
//!
//! Not every reader gets every encoding right. Neither fastparquet nor Spark 3.3 knows
//! `DELTA_LENGTH_BYTE_ARRAY`. With no error, fastparquet misreads differences that need more than 28
//! bits, plain text in a list, and plain text in a column that has a dictionary anywhere in the folder.

use std::hash::{DefaultHasher, Hasher};

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayAccessor, ArrayRef, make_array};
use arrow_buffer::{ArrowNativeType, NullBuffer};
use arrow_schema::DataType;
use parquet::basic::Encoding;
use parquet::file::properties::WriterPropertiesBuilder;
use parquet::schema::types::ColumnPath;

use super::{Encodings, join, types};

const SAMPLE: usize = 1024;
/// A dictionary that is expected to be larger falls out of the processor's cache.
const MAX_DICTIONARY_BYTES: usize = 512 << 10;
const SAFE_DELTA_BITS: usize = 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Choice {
    /// Until it has a megabyte of values. The rest are plain.
    Dictionary,
    /// However many values it gets.
    OnlyDictionary,
    Delta,
    /// The lengths of strings apart from their bytes, which then compress better and sooner.
    Lengths,
    Plain,
}

/// A leaf's encoding.
pub(super) struct Chosen {
    choice: Choice,
    /// For differences that must stay narrow.
    steps: Option<Steps>,
}

impl Chosen {
    pub(super) fn apply(
        &self,
        leaf: &ColumnPath,
        properties: WriterPropertiesBuilder,
    ) -> WriterPropertiesBuilder {
        let encoding = match self.choice {
            Choice::Dictionary => return properties,
            Choice::OnlyDictionary => {
                return properties.set_column_dictionary_page_size_limit(leaf.clone(), i32::MAX as usize);
            }
            Choice::Delta => Encoding::DELTA_BINARY_PACKED,
            Choice::Lengths => Encoding::DELTA_LENGTH_BYTE_ARRAY,
            Choice::Plain => Encoding::PLAIN,
        };
        properties
            .set_column_dictionary_enabled(leaf.clone(), false)
            .set_column_encoding(leaf.clone(), encoding)
    }
}

/// The values of one leaf column.
struct Leaf {
    array: ArrayRef,
    /// Its own nulls, and those of the structs above it.
    nulls: Option<NullBuffer>,
    /// If so, it may have values that belong to no row.
    in_list: bool,
}

/// Adds the leaves of `array` in Parquet's order.
fn find_leaves(array: &ArrayRef, above: Option<&NullBuffer>, in_list: bool, leaves: &mut Vec<Leaf>) {
    let nulls = NullBuffer::union(above, array.nulls());
    if let Some(parent) = array.as_struct_opt() {
        parent.columns().iter().for_each(|member| find_leaves(member, nulls.as_ref(), in_list, leaves));
    } else if types::item(array.data_type()).is_some() {
        find_leaves(&make_array(array.to_data().child_data()[0].clone()), None, true, leaves);
    } else {
        leaves.push(Leaf { array: array.clone(), nulls, in_list });
    }
}

fn leaves(column: &ArrayRef) -> Vec<Leaf> {
    let mut leaves = Vec::new();
    find_leaves(column, None, false, &mut leaves);
    leaves
}

/// How far apart the differences between a leaf's neighbouring values are.
struct Steps {
    last: Option<i64>,
    least: i64,
    most: i64,
}

impl Steps {
    const NONE: Self = Self { last: None, least: i64::MAX, most: i64::MIN };

    /// Adds the values of `leaf`, and says whether the differences so far are all narrow.
    fn stay_narrow(&mut self, leaf: &Leaf) -> bool {
        if leaf.array.data_type().primitive_width() == Some(4) {
            self.add::<i32>(leaf)
        } else {
            self.add::<i64>(leaf)
        }
        // In a list the bounds are those of the values, since any two may be neighbours.
        self.most < self.least
            || bits(self.most.abs_diff(self.least)) + usize::from(leaf.in_list) <= SAFE_DELTA_BITS
    }

    fn add<T: ArrowNativeType + Into<i64>>(&mut self, leaf: &Leaf) {
        let data = leaf.array.to_data();
        let values = &data.buffer::<T>(0)[..data.len()];
        let mut add = |value: i64| {
            let last = if leaf.in_list { Some(0) } else { self.last.replace(value) };
            if let Some(step) = last.map(|last| value.wrapping_sub(last)) {
                (self.least, self.most) = (self.least.min(step), self.most.max(step));
            }
        };
        match &leaf.nulls {
            Some(nulls) => nulls.valid_indices().for_each(|row| add(values[row].into())),
            None => values.iter().for_each(|&value| add(value.into())),
        }
    }
}

/// An encoding for each leaf of `column`, for a row group of about `rows` rows that starts with it. With
/// no `encodings`, each is one that all readers get right whatever values follow.
pub(super) fn choose(column: &ArrayRef, rows: usize, encodings: Option<Encodings>) -> Vec<Chosen> {
    let growth = rows.div_ceil(column.len().max(1));
    let choose = |leaf: Leaf| {
        if encodings != Some(Encodings::Smallest) && join::is_text(leaf.array.data_type()) {
            return Chosen { choice: Choice::OnlyDictionary, steps: None };
        }
        let mut steps = Steps::NONE;
        let (smallest, instead) = smallest(&leaf.array, growth);
        match (smallest, encodings) {
            (Choice::Delta, Some(Encodings::Compatible)) if steps.stay_narrow(&leaf) => {
                Chosen { choice: Choice::Delta, steps: Some(steps) }
            }
            (choice, Some(Encodings::Smallest)) => Chosen { choice, steps: None },
            _ => Chosen { choice: instead, steps: None },
        }
    };
    leaves(column).into_iter().map(choose).collect()
}

/// Whether readers still get the encodings right if `column` follows what they have had.
pub(super) fn still_suit(chosen: &mut [Chosen], column: &ArrayRef) -> bool {
    chosen.iter().all(|chosen| chosen.steps.is_none())
        || chosen
            .iter_mut()
            .zip(leaves(column))
            .all(|(chosen, leaf)| chosen.steps.as_mut().is_none_or(|steps| steps.stay_narrow(&leaf)))
}

/// The best encoding for a leaf that will have `growth` times these values, and the best of the two
/// that every reader knows.
fn smallest(array: &ArrayRef, growth: usize) -> (Choice, Choice) {
    use DataType::*;
    let expected = (array.len() - array.null_count()).saturating_mul(growth);
    let choice = match array.data_type() {
        _ if expected == 0 => Choice::Plain,
        Boolean => Choice::Plain,
        Utf8 => of_bytes(array.as_string::<i32>(), expected),
        LargeUtf8 => of_bytes(array.as_string::<i64>(), expected),
        Utf8View => of_bytes(array.as_string_view(), expected),
        Binary => of_bytes(array.as_binary::<i32>(), expected),
        LargeBinary => of_bytes(array.as_binary::<i64>(), expected),
        BinaryView => of_bytes(array.as_binary_view(), expected),
        Int32 | UInt32 | Date32 | Time32(_) => return of_integers(words::<i32>(array), 4, expected),
        Int64 | UInt64 | Timestamp(..) | Time64(_) | Duration(_) => {
            return of_integers(words::<i64>(array), 8, expected);
        }
        Float32 => of_floats(words::<i32>(array), 4, expected),
        Float64 => of_floats(words::<i64>(array), 8, expected),
        _ => Choice::Dictionary,
    };
    (choice, if choice == Choice::Lengths { Choice::Plain } else { choice })
}

/// The first rows that have a value.
fn sampled_rows(array: &dyn Array) -> Vec<usize> {
    match array.nulls() {
        Some(nulls) => nulls.valid_indices().take(SAMPLE).collect(),
        None => (0..array.len().min(SAMPLE)).collect(),
    }
}

fn words<T: ArrowNativeType + Into<i64>>(array: &dyn Array) -> Vec<i64> {
    let data = array.to_data();
    let values = data.buffer::<T>(0);
    sampled_rows(array).into_iter().map(|row| values[row].into()).collect()
}

fn of_bytes(array: impl ArrayAccessor<Item: AsRef<[u8]>>, expected: usize) -> Choice {
    let (mut hashes, mut bytes) = (Vec::new(), 0);
    for row in sampled_rows(&array) {
        let (value, mut hasher) = (array.value(row), DefaultHasher::new());
        hasher.write(value.as_ref());
        hashes.push(hasher.finish() as i64);
        bytes += value.as_ref().len();
    }
    let width = bytes / hashes.len().max(1) + 4;
    dictionary_size(hashes, width, expected).map_or(Choice::Lengths, |_| Choice::Dictionary)
}

fn of_floats(sample: Vec<i64>, width: usize, expected: usize) -> Choice {
    dictionary_size(sample, width, expected).map_or(Choice::Plain, |_| Choice::Dictionary)
}

fn of_integers(sample: Vec<i64>, width: usize, expected: usize) -> (Choice, Choice) {
    // Differences are packed in blocks, each as wide as its own spread needs.
    let spread_bits = |block: &[i64]| {
        let steps = || block.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]));
        bits(steps().max().unwrap_or(0).abs_diff(steps().min().unwrap_or(0)))
    };
    let delta_bits = sample.chunks(64).map(spread_bits).sum::<usize>() / sample.len().div_ceil(64).max(1);
    // Differences are much quicker to encode, so a dictionary has to save more than two bits.
    let dictionary = dictionary_size(sample, width, expected);
    let instead = dictionary.map_or(Choice::Plain, |_| Choice::Dictionary);
    match dictionary {
        Some(size) if bits(size as u64) + size * width * 8 / expected.max(1) + 2 < delta_bits => {
            (instead, instead)
        }
        _ if delta_bits < width * 8 => (Choice::Delta, instead),
        _ => (Choice::Plain, instead),
    }
}

fn bits(value: u64) -> usize {
    (u64::BITS - value.leading_zeros()) as usize
}

/// About how many distinct values there will be, if so few that a dictionary pays.
fn dictionary_size(mut sample: Vec<i64>, width: usize, expected: usize) -> Option<usize> {
    sample.sort_unstable();
    let (mut seen, mut once, mut twice) = (0, 0_usize, 0);
    for equal in sample.chunk_by(|a, b| a == b) {
        seen += 1;
        once += usize::from(equal.len() == 1);
        twice += usize::from(equal.len() == 2);
    }
    // Chao's estimate: values that were seen only once or twice tell how many were not seen.
    let size = seen + once * once.saturating_sub(1) / (2 * (twice + 1));
    // The few values of a sparse column would pass for all that there are, so one must have repeated.
    (once < seen && size <= expected / 4 && size * width <= MAX_DICTIONARY_BYTES).then_some(size)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{Float64Array, Int64Array, StringArray};

    use super::*;

    fn choice(array: impl Array + 'static) -> Choice {
        choose(&(Arc::new(array) as ArrayRef), 1 << 18, Some(Encodings::Smallest))[0].choice
    }

    #[test]
    fn only_values_that_repeat_get_a_dictionary() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut names =
            |count| StringArray::from_iter_values((0..4096).map(|_| random.u64(..count).to_string()));
        assert_eq!(choice(names(5_000)), Choice::Dictionary);
        assert_eq!(choice(names(u64::MAX)), Choice::Lengths);
        assert_eq!(choice(Float64Array::from_iter_values((0..4096).map(|_| random.f64()))), Choice::Plain);
        for values in [1, 3] {
            let sparse = (0..1000).map(|row| (row < values).then(|| row.to_string()));
            assert_eq!(choice(StringArray::from_iter(sparse)), Choice::Lengths);
        }
    }

    #[test]
    fn integers_are_differences_unless_they_are_few_and_far_apart_or_random() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut of = |value: fn(i64, i64) -> i64| {
            choice(Int64Array::from_iter_values((0..4096).map(|row| value(row, random.i64(..)))))
        };
        assert_eq!(of(|row, random| row * 1000 + random % 100), Choice::Delta);
        assert_eq!(of(|_, random| (random % 5) << 40), Choice::Dictionary);
        assert_eq!(of(|_, random| random), Choice::Plain);
    }
}
