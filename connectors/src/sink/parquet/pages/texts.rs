//! Encodes the values of a leaf of text or bytes. Each value waits for its page as an id in a dictionary.
//!
//! fastparquet silently loses plainly encoded text in a list, and in a column that has a dictionary anywhere
//! in the folder. With compatible encodings, text therefore keeps its dictionary however seldom it repeats.
//! Other values abandon their dictionary when it does not pay off.

use std::mem::take;

use arrow_array::cast::AsArray;
use arrow_array::types::{ByteArrayType, Int32Type};
use arrow_array::{Array, GenericByteArray};
use arrow_buffer::ArrowNativeType;
use arrow_schema::DataType;
use parquet::basic::Encoding;

use super::chunk::{PageValues, PlainDictionary, ValueBound};
use super::packing;
use super::slots::Positions;
use crate::sink::interner::Interner;
use crate::sink::parquet::options::Encodings;

/// A dictionary that may be abandoned is abandoned at this size.
const MAX_DICTIONARY_BYTES: usize = 512 << 10;
/// Longer values are cut short in statistics.
const MAX_BOUND_BYTES: usize = 64;

pub(super) struct TextEncoder {
    /// The encoding of pages without the dictionary, or `None` if the dictionary must be kept.
    other_encoding: Option<Encoding>,
    /// All the values of the dictionary while it is in use. Afterwards, only the waiting values.
    values: Interner,
    ids: Vec<u32>,
    has_abandoned_dictionary: bool,
    /// The dictionary as it was when it was abandoned, if earlier pages use it.
    abandoned: Option<PlainDictionary>,
    pages: u32,
    /// For each id, the last page whose bounds took that value into account.
    seen_in: Vec<u32>,
}

impl TextEncoder {
    /// Returns `None` if the type is neither text nor bytes. `is_string` says whether Parquet marks it as
    /// text.
    pub(super) fn new(data_type: &DataType, is_string: bool, encodings: Encodings) -> Option<Self> {
        use DataType::*;
        let other_encoding = match (data_type, encodings) {
            (Dictionary(..), _) => None,
            (_, Encodings::Compatible) => Some(Encoding::PLAIN).filter(|_| !is_string),
            _ => Some(Encoding::DELTA_LENGTH_BYTE_ARRAY),
        };
        let is_bytes = matches!(
            data_type,
            Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView | Dictionary(..)
        );
        let (values, ids, seen_in) = Default::default();
        is_bytes.then_some(Self {
            other_encoding,
            values,
            ids,
            has_abandoned_dictionary: false,
            abandoned: None,
            pages: 0,
            seen_in,
        })
    }

    pub(super) fn add(&mut self, array: &dyn Array, picked: &Positions) {
        if let (Some(texts), Positions::Range(rows), false) =
            (array.as_string_opt::<i32>(), picked, self.has_abandoned_dictionary)
        {
            let offsets = &texts.value_offsets()[rows.start..=rows.end];
            return self.values.add_ids(offsets, texts.value_data(), &mut self.ids);
        }
        match array.data_type() {
            DataType::Utf8 => self.add_bytes(array.as_string::<i32>(), picked, |row| row),
            DataType::LargeUtf8 => self.add_bytes(array.as_string::<i64>(), picked, |row| row),
            DataType::Binary => self.add_bytes(array.as_binary::<i32>(), picked, |row| row),
            DataType::LargeBinary => self.add_bytes(array.as_binary::<i64>(), picked, |row| row),
            DataType::Utf8View => {
                self.add_each(picked, |row| whole(array.as_string_view().value(row).as_bytes()))
            }
            DataType::BinaryView => self.add_each(picked, |row| whole(array.as_binary_view().value(row))),
            _ => {
                let dictionary = array.as_dictionary::<Int32Type>();
                let (values, key) = (dictionary.values(), |row| dictionary.keys().value(row) as usize);
                match values.as_string_opt::<i32>() {
                    Some(texts) => self.add_bytes(texts, picked, key),
                    None => self.add_bytes(values.as_binary::<i32>(), picked, key),
                }
            }
        }
    }

    /// Adds the value of `array` at `index(row)` for each row.
    fn add_bytes<T: ByteArrayType>(
        &mut self,
        array: &GenericByteArray<T>,
        picked: &Positions,
        index: impl Fn(usize) -> usize,
    ) {
        let (ends, bytes) = (array.value_offsets(), array.value_data());
        self.add_each(picked, |row| {
            let (start, end) = (ends[index(row)].as_usize(), ends[index(row) + 1].as_usize());
            (&bytes[start..], end - start)
        });
    }

    /// For each row, `value` returns a slice that starts with the row's bytes, and their length.
    fn add_each<'a>(&mut self, picked: &Positions, value: impl Fn(usize) -> (&'a [u8], usize)) {
        let has_abandoned = self.has_abandoned_dictionary;
        picked.map_into(
            &mut self.ids,
            #[inline(always)]
            |row| {
                let (window, length) = value(row);
                if has_abandoned {
                    self.values.new_id(window, length)
                } else {
                    self.values.id(window, length)
                }
            },
        );
    }

    /// Estimates how many bytes the waiting values will take in a page.
    pub(super) fn waiting_bytes(&self) -> usize {
        2 * self.ids.len() + self.other_encoding.map_or(0, |_| self.values.plain_bytes())
    }

    pub(super) fn dictionary_bytes(&self) -> usize {
        let in_use = if self.other_encoding.is_none() { self.values.plain_bytes() } else { 0 };
        in_use + self.abandoned.as_ref().map_or(0, |abandoned| abandoned.page.len())
    }

    pub(super) fn memory(&self) -> usize {
        let abandoned = self.abandoned.as_ref().map_or(0, |abandoned| abandoned.page.len());
        self.values.memory() + 4 * (self.ids.capacity() + self.seen_in.len()) + abandoned
    }

    /// Moves the waiting values to `page`.
    pub(super) fn write(&mut self, page: &mut Vec<u8>) -> PageValues {
        self.pages += 1;
        let bounds = self.bounds();
        let hardly_repeat = self.pages == 1 && 2 * self.values.len() > self.ids.len();
        let encoding = match self.other_encoding {
            Some(encoding) if self.has_abandoned_dictionary || hardly_repeat => {
                self.has_abandoned_dictionary = true;
                self.write_each(encoding, page)
            }
            other => {
                packing::dictionary_ids(&self.ids, self.values.len(), page);
                if other.is_some() && self.values.plain_bytes() >= MAX_DICTIONARY_BYTES {
                    (self.abandoned, self.has_abandoned_dictionary) =
                        (Some(dictionary(take(&mut self.values))), true);
                }
                Encoding::RLE_DICTIONARY
            }
        };
        self.ids.clear();
        PageValues { encoding, bounds, nans: 0 }
    }

    fn write_each(&mut self, encoding: Encoding, page: &mut Vec<u8>) -> Encoding {
        let values = take(&mut self.values);
        let texts = || self.ids.iter().map(|&id| values.text(id));
        if encoding == Encoding::PLAIN || self.ids.is_empty() {
            for text in texts() {
                page.extend_from_slice(&(text.len() as u32).to_le_bytes());
                page.extend_from_slice(text);
            }
            return Encoding::PLAIN;
        }
        // Lengths are below 2^31, so their differences always fit.
        packing::differences(&Vec::from_iter(texts().map(|text| text.len() as i64)), true, 32, page);
        texts().for_each(|text| page.extend_from_slice(text));
        encoding
    }

    /// Returns the dictionary, if any page uses it.
    pub(super) fn into_dictionary(self) -> Option<PlainDictionary> {
        if self.has_abandoned_dictionary { self.abandoned } else { Some(dictionary(self.values)) }
    }

    fn bounds(&mut self) -> Option<[ValueBound; 2]> {
        let (mut least, mut most) = self.ids.first().map(|&id| (id, id))?;
        self.seen_in.resize(self.values.len(), 0);
        let mut widen = |id: u32| {
            if self.values.compare(id, least).is_lt() {
                least = id;
            } else if self.values.compare(id, most).is_gt() {
                most = id;
            }
        };
        // Each distinct value is compared once. The page's distinct values are found by going through the
        // dictionary or the page's ids, whichever is shorter.
        let (page, seen_in) = (self.pages, &mut self.seen_in[..]);
        if seen_in.len() < self.ids.len() {
            self.ids.iter().for_each(|&id| seen_in[id as usize] = page);
            (0..).zip(seen_in).filter(|(_, seen_in)| **seen_in == page).for_each(|(id, _)| widen(id));
        } else {
            let is_new = |&id: &u32| std::mem::replace(&mut seen_in[id as usize], page) != page;
            self.ids.iter().copied().filter(is_new).for_each(widen);
        }
        Some([bound(self.values.text(least), lower), bound(self.values.text(most), upper)])
    }
}

fn whole(value: &[u8]) -> (&[u8], usize) {
    (value, value.len())
}

fn dictionary(values: Interner) -> PlainDictionary {
    PlainDictionary { size: values.len(), page: values.into_plain() }
}

/// Returns `value` as a bound. A long value is replaced with the result of `shorten` on its first bytes.
fn bound(value: &[u8], shorten: fn(&[u8]) -> Option<Vec<u8>>) -> ValueBound {
    let short = value.get(..MAX_BOUND_BYTES).filter(|start| start.len() < value.len()).and_then(shorten);
    ValueBound { order: 0, is_exact: short.is_none(), bytes: short.unwrap_or_else(|| value.to_vec()) }
}

/// Returns `start` without a last character that is cut in half, or `None` if it is not UTF-8.
fn whole_characters(start: &[u8]) -> Option<&str> {
    match str::from_utf8(start) {
        Err(error) if error.error_len().is_none() => str::from_utf8(&start[..error.valid_up_to()]).ok(),
        text => text.ok(),
    }
}

/// Returns a lower bound of all values that begin with `start`. It is valid UTF-8 if `start` is text.
fn lower(start: &[u8]) -> Option<Vec<u8>> {
    Some(whole_characters(start).map_or(start, str::as_bytes).to_vec())
}

/// Returns an upper bound of all values that begin with `start`, if there is a short one. It is valid UTF-8
/// if `start` is text.
fn upper(start: &[u8]) -> Option<Vec<u8>> {
    let Some(text) = whole_characters(start) else {
        let last = start.iter().rposition(|&byte| byte < u8::MAX)?;
        return Some([&start[..last], &[start[last] + 1]].concat());
    };
    let (at, next) =
        text.char_indices().rev().find_map(|(at, last)| Some((at, (last..=char::MAX).nth(1)?)))?;
    Some(format!("{}{next}", &text[..at]).into_bytes())
}
