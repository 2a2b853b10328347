//! Dictionaries of flat values. Each value that some row uses is kept once, so keys overflow only
//! when the rows really have too many distinct values.

use std::collections::HashMap;

use arrow_array::{AnyDictionaryArray, Array, ArrayRef, UInt64Array};
use arrow_buffer::Buffer;
use arrow_schema::DataType;

use super::flat::{Fixed, Text};
use super::size::max_values;
use super::{Checked, Mismatch};

/// The keys. The values are a column of their own, which the caller keeps.
pub(super) struct Dictionary {
    keys: Fixed,
    max_values: usize,
    reader: Reader,
    /// Each value's key. Null is empty here, and any other value has one byte before its own.
    known: HashMap<Vec<u8>, usize>,
}

enum Reader {
    Fixed(Fixed),
    Text(Text<i32>),
    LargeText(Text<i64>),
}

impl Reader {
    fn new(data_type: &DataType) -> Option<Self> {
        (Fixed::new(data_type).map(Self::Fixed))
            .or_else(|| Text::new(data_type).map(Self::Text))
            .or_else(|| Text::new(data_type).map(Self::LargeText))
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

/// An input, in the keys of the merged dictionary.
#[derive(Default)]
struct Translated {
    keys: Vec<usize>,
    fresh: HashMap<Vec<u8>, usize>,
    /// Where each fresh value is in the input's dictionary, in the order of the new keys.
    sources: Vec<u64>,
}

impl Dictionary {
    pub(super) fn new(data_type: &DataType) -> Option<Self> {
        let DataType::Dictionary(keys, values) = data_type else { return None };
        Some(Self {
            keys: Fixed::new(keys)?,
            max_values: max_values(keys),
            reader: Reader::new(values)?,
            known: HashMap::new(),
        })
    }

    fn translate(&self, array: &dyn AnyDictionaryArray) -> Translated {
        let values = array.values().as_ref();
        if values.is_empty() {
            return Translated { keys: vec![0; array.len()], ..Translated::default() };
        }
        let mut out = Translated { keys: array.normalized_keys(), ..Translated::default() };
        // A few rows of a large dictionary must not cost as much as the dictionary.
        let mut memo = vec![None; values.len().min(4 * array.len())];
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
                self.known.get(&value).or_else(|| out.fresh.get(&value)).copied().unwrap_or_else(|| {
                    let new = self.known.len() + out.sources.len();
                    out.fresh.insert(value.clone(), new);
                    out.sources.push(source as u64);
                    new
                })
            };
            *key = match memo.get_mut(source) {
                Some(remembered) => *remembered.get_or_insert_with(look_up),
                None => look_up(),
            };
        }
        out
    }

    /// `check_values` says whether values fit their column after so many others.
    pub(super) fn check(
        &self,
        array: &dyn AnyDictionaryArray,
        check_values: impl Fn(usize, &ArrayRef) -> Checked,
    ) -> Checked {
        let fits = |values: &ArrayRef| {
            if values.len() > self.max_values - self.known.len() {
                return Err(Mismatch::overflow(self.max_values, "dictionary values"));
            }
            check_values(self.known.len(), values)
        };
        fits(array.values()).or_else(|_| fits(&pick(array, self.translate(array).sources)))
    }

    /// Returns the values that are new, if any are, and how many come before them.
    pub(super) fn append(
        &mut self,
        at: usize,
        array: &dyn AnyDictionaryArray,
        growth: usize,
    ) -> Option<(usize, ArrayRef)> {
        let (translated, known) = (self.translate(array), self.known.len());
        self.keys.append_keys(at, &translated.keys, growth);
        self.known.extend(translated.fresh);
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
