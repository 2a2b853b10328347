//! Dictionaries of flat values. Each value that some row uses is kept once, so keys overflow only
//! when the rows really have too many distinct values.

use std::collections::HashMap;

use arrow_array::{AnyDictionaryArray, Array, ArrayRef, UInt64Array};
use arrow_buffer::Buffer;
use arrow_schema::DataType;

use super::flat::{FixedWidthValues, TextValues};
use super::mismatch::{MergeCheck, Mismatch};
use super::size::max_values;

/// The keys of a merged dictionary. The caller keeps the values in a separate column.
pub(super) struct DictionaryKeys {
    keys: FixedWidthValues,
    max_values: usize,
    reader: ValueReader,
    /// The key of each value. A null is stored as no bytes, and any other value as a 1 followed by its bytes.
    known: HashMap<Vec<u8>, usize>,
}

enum ValueReader {
    Fixed(FixedWidthValues),
    Text(TextValues<i32>),
    LargeText(TextValues<i64>),
}

impl ValueReader {
    fn new(data_type: &DataType) -> Option<Self> {
        (FixedWidthValues::new(data_type).map(Self::Fixed))
            .or_else(|| TextValues::new(data_type).map(Self::Text))
            .or_else(|| TextValues::new(data_type).map(Self::LargeText))
    }

    fn value<'a>(&self, values: &'a dyn Array, index: usize) -> Option<&'a [u8]> {
        match self {
            _ if values.is_null(index) => None,
            Self::Fixed(fixed) => fixed.value(values, index),
            Self::Text(text) => text.value(values, index),
            Self::LargeText(text) => text.value(values, index),
        }
    }
}

/// One input, translated to the keys of the merged dictionary.
#[derive(Default)]
struct TranslatedKeys {
    keys: Vec<usize>,
    new_values: HashMap<Vec<u8>, usize>,
    /// The index of each new value in the input's dictionary, in the order of the new keys.
    sources: Vec<u64>,
}

impl DictionaryKeys {
    pub(super) fn new(data_type: &DataType) -> Option<Self> {
        let DataType::Dictionary(keys, values) = data_type else { return None };
        Some(Self {
            keys: FixedWidthValues::new(keys)?,
            max_values: max_values(keys),
            reader: ValueReader::new(values)?,
            known: HashMap::new(),
        })
    }

    fn translate(&self, array: &dyn AnyDictionaryArray) -> TranslatedKeys {
        let values = array.values().as_ref();
        if values.is_empty() {
            return TranslatedKeys { keys: vec![0; array.len()], ..TranslatedKeys::default() };
        }
        let mut out = TranslatedKeys { keys: array.normalized_keys(), ..TranslatedKeys::default() };
        // The cache is bounded by the rows, so that a few rows of a large dictionary stay cheap.
        let mut cache = vec![None; values.len().min(4 * array.len())];
        let (nulls, mut value) = (array.nulls(), Vec::new());
        for (row, key) in out.keys.iter_mut().enumerate() {
            let source = std::mem::take(key);
            if nulls.is_some_and(|nulls| nulls.is_null(row)) {
                continue;
            }
            let mut look_up = || {
                value.clear();
                if let Some(bytes) = self.reader.value(values, source) {
                    value.push(1);
                    value.extend_from_slice(bytes);
                }
                self.known.get(&value).or_else(|| out.new_values.get(&value)).copied().unwrap_or_else(|| {
                    let new = self.known.len() + out.sources.len();
                    out.new_values.insert(value.clone(), new);
                    out.sources.push(source as u64);
                    new
                })
            };
            *key = match cache.get_mut(source) {
                Some(remembered) => *remembered.get_or_insert_with(look_up),
                None => look_up(),
            };
        }
        out
    }

    /// Refuses an array whose values would overflow the keys. `check_values` checks that values fit their
    /// column when appended at a given row.
    pub(super) fn check(
        &self,
        array: &dyn AnyDictionaryArray,
        check_values: impl Fn(usize, &ArrayRef) -> MergeCheck,
    ) -> MergeCheck {
        let fits = |values: &ArrayRef| {
            if values.len() > self.max_values - self.known.len() {
                return Err(Mismatch::overflow(self.max_values, "dictionary values"));
            }
            check_values(self.known.len(), values)
        };
        // Translating is costly, so first try whether the input's whole dictionary fits.
        fits(array.values()).or_else(|_| fits(&pick(array, self.translate(array).sources)))
    }

    /// Appends the keys. If there are new values, returns the number of earlier values and the new ones.
    pub(super) fn append(
        &mut self,
        at: usize,
        array: &dyn AnyDictionaryArray,
        growth: usize,
    ) -> Option<(usize, ArrayRef)> {
        let (translated, known) = (self.translate(array), self.known.len());
        self.keys.append_keys(at, &translated.keys, growth);
        self.known.extend(translated.new_values);
        (!translated.sources.is_empty()).then(|| (known, pick(array, translated.sources)))
    }

    /// The keys, and the number of values.
    pub(super) fn finish(self, len: usize) -> (Buffer, usize) {
        (self.keys.finish(len), self.known.len())
    }
}

fn pick(array: &dyn AnyDictionaryArray, sources: Vec<u64>) -> ArrayRef {
    arrow_select::take::take(array.values(), &UInt64Array::from(sources), None)
        .expect("distinct values of one flat array fit another")
}
