//! Encodes the values of a leaf of booleans, integers or floats. Each value waits for its page as one 64-bit
//! word.
//!
//! The values of the first page decide the encoding. A dictionary of values that seldom repeat costs time and
//! makes the file larger. Integers that lie close to their neighbours are smallest as differences.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use arrow_array::{Array, downcast_primitive_array};
use arrow_buffer::{ArrowNativeType, ScalarBuffer, ToByteSlice};
use arrow_schema::DataType;
use parquet::basic::{Encoding, Type};

use super::chunk::{PageValues, PlainDictionary, ValueBound};
use super::packing::{self, bits};
use super::slots::Positions;
use crate::sink::parquet::options::Encodings;
use crate::sink::vectors;

/// The encoding is chosen from this many values.
const SAMPLE: usize = 1024;
/// No dictionary is used if it is expected to be larger than this, since it would not fit the processor's
/// cache. A dictionary that grows to twice this size takes no more values.
const MAX_DICTIONARY_BYTES: usize = 512 << 10;
/// fastparquet misreads wider differences, with no error.
const COMPATIBLE_DELTA_BITS: u32 = 28;

#[derive(Clone, Copy, Debug, PartialEq)]
enum NumberEncoding {
    Dictionary,
    Differences,
    Plain,
}

pub(super) struct NumberEncoder {
    physical: Type,
    is_u64: bool,
    max_delta_bits: u32,
    /// The waiting values. An integer is stored as its value, except that `u64` wraps. A float is stored as
    /// its bits.
    words: Vec<i64>,
    choice: Option<NumberEncoding>,
    ids: HashMap<i64, u32, ahash::RandomState>,
    dictionary: Vec<i64>,
}

impl NumberEncoder {
    /// Returns `None` if the type is not a boolean or a number that fits 64 bits.
    pub(super) fn new(data_type: &DataType, physical: Type, encodings: Encodings) -> Option<Self> {
        let is_word =
            matches!(physical, Type::BOOLEAN | Type::INT32 | Type::INT64 | Type::FLOAT | Type::DOUBLE);
        let max_delta_bits = match (encodings, physical) {
            (Encodings::Compatible, _) => COMPATIBLE_DELTA_BITS,
            (_, Type::INT32) => 31,
            _ => 63,
        };
        (is_word && !matches!(data_type, DataType::Decimal256(..))).then(|| Self {
            physical,
            is_u64: *data_type == DataType::UInt64,
            max_delta_bits,
            words: Vec::new(),
            choice: None,
            ids: HashMap::default(),
            dictionary: Vec::new(),
        })
    }

    fn width(&self) -> usize {
        if matches!(self.physical, Type::INT64 | Type::DOUBLE) { 8 } else { 4 }
    }

    pub(super) fn add(&mut self, array: &dyn Array, picked: &Positions) {
        if let Some(flags) = array.as_boolean_opt() {
            let flags = flags.values();
            return picked.map_into(&mut self.words, |row| flags.value(row).into());
        }
        let buffer = downcast_primitive_array!(array => array.values().inner().clone(), _ => return);
        let is_unsigned = array.data_type().is_unsigned_integer();
        match array.data_type().primitive_width() {
            Some(1) if is_unsigned => self.widen::<u8>(buffer.into(), picked, i64::from),
            Some(1) => self.widen::<i8>(buffer.into(), picked, i64::from),
            Some(2) if is_unsigned => self.widen::<u16>(buffer.into(), picked, i64::from),
            Some(2) => self.widen::<i16>(buffer.into(), picked, i64::from),
            Some(4) if is_unsigned => self.widen::<u32>(buffer.into(), picked, i64::from),
            Some(4) => self.widen::<i32>(buffer.into(), picked, i64::from),
            Some(8) => self.widen::<i64>(buffer.into(), picked, |word| word),
            _ => self.widen::<i128>(buffer.into(), picked, |decimal| decimal as i64),
        }
    }

    fn widen<T: ArrowNativeType>(
        &mut self,
        values: ScalarBuffer<T>,
        picked: &Positions,
        word: impl Fn(T) -> i64,
    ) {
        match picked {
            Positions::Range(range) => {
                self.words.extend(values[range.clone()].iter().map(|&value| word(value)))
            }
            list => list.map_into(&mut self.words, |row| word(values[row])),
        }
    }

    /// Estimates how many bytes the waiting values will take in a page.
    pub(super) fn waiting_bytes(&self) -> usize {
        self.words.len() * self.width()
    }

    pub(super) fn dictionary_bytes(&self) -> usize {
        self.dictionary.len() * self.width()
    }

    pub(super) fn memory(&self) -> usize {
        8 * (self.words.capacity() + self.dictionary.capacity()) + 17 * self.ids.capacity()
    }

    /// Moves the waiting values to `page`. The chunk is expected to have `pages` pages like this one.
    pub(super) fn write(&mut self, pages: usize, page: &mut Vec<u8>) -> PageValues {
        let (bounds, nans) = self.statistics();
        let choice = match self.choice {
            _ if self.words.is_empty() && self.choice != Some(NumberEncoding::Dictionary) => {
                NumberEncoding::Plain
            }
            Some(choice) => choice,
            None => *self.choice.insert(self.choose(pages * self.words.len())),
        };
        let is_32_bit = self.width() == 4;
        let encoding = match choice {
            NumberEncoding::Dictionary => self.write_ids(page),
            NumberEncoding::Differences
                if packing::differences(&self.words, is_32_bit, self.max_delta_bits, page) =>
            {
                Encoding::DELTA_BINARY_PACKED
            }
            _ => self.write_plain(&self.words, page),
        };
        self.words.clear();
        PageValues { encoding, bounds, nans }
    }

    fn write_ids(&mut self, page: &mut Vec<u8>) -> Encoding {
        let id = |&word: &i64| {
            *self.ids.entry(word).or_insert_with(|| {
                self.dictionary.push(word);
                self.dictionary.len() as u32 - 1
            })
        };
        let ids: Vec<_> = self.words.iter().map(id).collect();
        packing::dictionary_ids(&ids, self.dictionary.len(), page);
        if self.dictionary_bytes() > 2 * MAX_DICTIONARY_BYTES {
            (self.choice, self.ids) = (Some(NumberEncoding::Plain), HashMap::default());
        }
        Encoding::RLE_DICTIONARY
    }

    fn write_plain(&self, words: &[i64], page: &mut Vec<u8>) -> Encoding {
        if self.physical == Type::BOOLEAN {
            page.extend(
                words.chunks(8).map(|flags| flags.iter().rev().fold(0, |byte, &flag| byte << 1 | flag as u8)),
            );
        } else if self.width() == 4 {
            page.extend(words.iter().flat_map(|&word| (word as i32).to_le_bytes()));
        } else {
            page.extend_from_slice(words.to_byte_slice());
        }
        Encoding::PLAIN
    }

    /// Returns the dictionary, if any page uses it.
    pub(super) fn into_dictionary(self) -> Option<PlainDictionary> {
        let mut page = Vec::new();
        self.write_plain(&self.dictionary, &mut page);
        (!self.dictionary.is_empty()).then_some(PlainDictionary { page, size: self.dictionary.len() })
    }

    /// Returns the bounds of the waiting values, and how many of them are NaN. Floats follow IEEE's total
    /// order, in which -0 comes before 0. NaN is a bound only if there is no other value.
    fn statistics(&self) -> (Option<[ValueBound; 2]>, usize) {
        // Flipping the magnitude bits of a negative float makes its word sort in the same order as the float.
        let (magnitude, infinity) = match self.physical {
            Type::DOUBLE => (i64::MAX, f64::INFINITY.to_bits() as i64),
            Type::FLOAT => (i32::MAX.into(), f32::INFINITY.to_bits().into()),
            _ => (0, 0),
        };
        let sign = if self.is_u64 { i64::MIN } else { 0 };
        // `key` turns a word into its sort key, and a sort key back into its word.
        let key = move |word: i64| word ^ (word >> 63 & magnitude) ^ sign;
        let is_nan = |word: i64| word & magnitude > infinity;
        let mut bounds = vectors::run(
            #[inline(always)]
            || vectors::bounds_of(self.words.iter().map(|&word| key(word))),
        );
        let mut nans = 0;
        if is_nan(key(bounds.0)) || is_nan(key(bounds.1)) {
            nans = self.words.iter().filter(|&&word| is_nan(word)).count();
            if nans < self.words.len() {
                bounds = vectors::bounds_of(
                    self.words.iter().filter(|&&word| !is_nan(word)).map(|&word| key(word)),
                );
            }
        }
        let width = if self.physical == Type::BOOLEAN { 1 } else { self.width() };
        let bound = |order: i64| ValueBound {
            order,
            bytes: key(order).to_le_bytes()[..width].to_vec(),
            is_exact: true,
        };
        ((!self.words.is_empty()).then(|| [bound(bounds.0), bound(bounds.1)]), nans)
    }

    /// Chooses the encoding for `expected` values that resemble the waiting ones.
    fn choose(&self, expected: usize) -> NumberEncoding {
        let (sample, width) = (&self.words[..self.words.len().min(SAMPLE)], self.width());
        match self.physical {
            Type::BOOLEAN => return NumberEncoding::Plain,
            Type::FLOAT | Type::DOUBLE => {
                return dictionary_size(sample, width, expected)
                    .map_or(NumberEncoding::Plain, |_| NumberEncoding::Dictionary);
            }
            _ => {}
        }
        // Differences are packed in blocks, each with the width that its own spread needs.
        let spread_bits = |block: &[i64]| {
            let (least, most) =
                vectors::bounds_of(block.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])));
            if block.len() > 1 { bits(most.abs_diff(least)) as usize } else { 0 }
        };
        let delta_bits = sample.chunks(64).map(spread_bits).sum::<usize>() / sample.len().div_ceil(64);
        let fits = delta_bits <= self.max_delta_bits as usize;
        // Differences are much quicker to encode, so a dictionary has to save more than two bits.
        let saves = |size: usize| bits(size as u64) as usize + size * width * 8 / expected + 2 < delta_bits;
        if delta_bits > 3 && dictionary_size(sample, width, expected).is_some_and(|size| !fits || saves(size))
        {
            NumberEncoding::Dictionary
        } else if fits {
            NumberEncoding::Differences
        } else {
            NumberEncoding::Plain
        }
    }
}

/// Estimates the number of distinct values. Returns `None` if there are too many for a dictionary to pay off.
fn dictionary_size(sample: &[i64], width: usize, expected: usize) -> Option<usize> {
    let mut sample = sample.to_vec();
    sample.sort_unstable();
    let (mut seen, mut once, mut twice) = (0, 0_usize, 0);
    for equal in sample.chunk_by(|a, b| a == b) {
        seen += 1;
        once += usize::from(equal.len() == 1);
        twice += usize::from(equal.len() == 2);
    }
    // Chao's estimate: values that were seen only once or twice tell how many were not seen.
    let size = seen + once * once.saturating_sub(1) / (2 * (twice + 1));
    // The few values of a sparse column would look like all that there are, so at least one must have
    // repeated.
    (once < seen && size <= expected / 4 && size * width <= MAX_DICTIONARY_BYTES).then_some(size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_are_differences_unless_they_are_few_and_far_apart_or_random() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut of = |value: fn(i64, i64) -> i64| {
            let mut numbers =
                NumberEncoder::new(&DataType::Int64, Type::INT64, Encodings::Compatible).unwrap();
            numbers.words.extend((0..4096).map(|row| value(row, random.i64(..))));
            numbers.choose(1 << 18)
        };
        assert_eq!(of(|row, random| row * 1000 + random % 100), NumberEncoding::Differences);
        assert_eq!(of(|_, random| (random % 5) << 40), NumberEncoding::Dictionary);
        assert_eq!(of(|_, random| random), NumberEncoding::Plain);
    }
}
