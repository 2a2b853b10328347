//! Encodes the pages of a column straight from its Arrow buffers.
//!
//! This encoder handles booleans, numbers, times, text and bytes, also inside structs, lists and maps. A
//! column with any other type is left to the parquet crate, which takes several times as long.

mod chunk;
mod numbers;
mod packing;
mod slots;
#[cfg(test)]
mod tests;
mod texts;

use arrow_array::Array;
use arrow_schema::{DataType, Field};
use bytes::Bytes;
use millpond_core::Result;
use parquet::basic::{Compression, LogicalType};
use parquet::column::writer::ColumnCloseResult;
use parquet::schema::types::ColumnDescPtr;

use super::options::Encodings;
use super::types;
use super::workers::Workers;
use chunk::{ColumnChunk, DictionaryPage, PageCounts};
use numbers::NumberEncoder;
use packing::Levels;
use slots::{Positions, Slots};
use texts::TextEncoder;

/// A page ends at this many rows, or with the rows that bring it to this many bytes.
pub(super) const PAGE_ROWS: usize = 16_384;
const PAGE_BYTES: usize = 1 << 20;

enum LeafValues {
    NumberEncoder(NumberEncoder),
    TextEncoder(TextEncoder),
}

/// Calls a method that both kinds of values have.
macro_rules! either {
    ($values:expr, $name:ident => $call:expr) => {
        match $values {
            LeafValues::NumberEncoder($name) => $call,
            LeafValues::TextEncoder($name) => $call,
        }
    };
}

/// The encoder of one leaf, which is a column of primitive values in Parquet's schema.
struct LeafEncoder {
    descriptor: ColumnDescPtr,
    /// This field and the next three are the page that is being filled.
    counts: PageCounts,
    repetitions: Levels,
    definitions: Levels,
    values: LeafValues,
    chunk: ColumnChunk,
}

impl LeafEncoder {
    fn new(data_type: &DataType, descriptor: &ColumnDescPtr, encodings: Encodings) -> Option<Self> {
        let is_string = descriptor.logical_type_ref() == Some(&LogicalType::String);
        let texts = || TextEncoder::new(data_type, is_string, encodings).map(LeafValues::TextEncoder);
        let level = |level: i16| u8::try_from(level).ok().filter(|&level| level < u8::MAX).map(Levels::new);
        Some(Self {
            descriptor: descriptor.clone(),
            counts: PageCounts::default(),
            repetitions: level(descriptor.max_rep_level())?,
            definitions: level(descriptor.max_def_level())?,
            values: NumberEncoder::new(data_type, descriptor.physical_type(), encodings)
                .map(LeafValues::NumberEncoder)
                .or_else(texts)?,
            chunk: ColumnChunk::default(),
        })
    }

    fn add(&mut self, array: &dyn Array, slots: Slots<'_>, rows: usize) {
        match slots.repetitions {
            Some(levels) => self.repetitions.extend(levels, u8::MAX),
            None => self.repetitions.repeat(0, slots.count),
        }
        match slots.definitions {
            Some(levels) => self.definitions.extend(levels, slots.depth),
            None => self.definitions.repeat(slots.depth, slots.count),
        }
        if let Some(picked) = slots.live {
            either!(&mut self.values, values => values.add(array, picked));
            self.counts.values += picked.len();
        }
        (self.counts.rows, self.counts.slots) = (self.counts.rows + rows, self.counts.slots + slots.count);
    }

    fn waiting_bytes(&self) -> usize {
        self.repetitions.bytes()
            + self.definitions.bytes()
            + either!(&self.values, values => values.waiting_bytes())
    }

    /// Ends the page. Its chunk is expected to have `expected_rows` rows.
    fn end_page(&mut self, expected_rows: usize, workers: &mut Workers) -> Result<()> {
        let mut page = Vec::new();
        self.repetitions.write(&mut page);
        self.definitions.write(&mut page);
        let values = match &mut self.values {
            LeafValues::NumberEncoder(numbers) => {
                numbers.write(expected_rows.div_ceil(self.counts.rows).max(1), &mut page)
            }
            LeafValues::TextEncoder(texts) => texts.write(&mut page),
        };
        self.chunk.add(page, std::mem::take(&mut self.counts), values, workers)
    }
}

/// Appends the type of each leaf of `data_type`. Returns `None` at a list view, which [`Slots`] cannot
/// follow.
fn find_leaves<'a>(data_type: &'a DataType, found: &mut Vec<&'a DataType>) -> Option<()> {
    match (data_type, types::item(data_type)) {
        (DataType::ListView(_) | DataType::LargeListView(_), _) => return None,
        (DataType::Struct(members), _) => {
            members.iter().try_for_each(|member| find_leaves(member.data_type(), found))?
        }
        (_, Some(item)) => find_leaves(item.data_type(), found)?,
        _ => found.push(data_type),
    }
    Some(())
}

/// The encoder of one top-level column of a row group.
pub(super) struct Pages {
    leaves: Vec<LeafEncoder>,
    rows: usize,
    expected_rows: usize,
}

/// A leaf whose pages are all encoded. Some may still be being compressed.
pub(super) struct EndedLeaf {
    descriptor: ColumnDescPtr,
    chunk: ColumnChunk,
    dictionary: Option<DictionaryPage>,
}

impl EndedLeaf {
    pub(super) fn finish(
        self,
        codec: Compression,
        workers: &mut Workers,
    ) -> Result<(Bytes, ColumnCloseResult)> {
        self.chunk.finish(self.descriptor, self.dictionary, codec, workers)
    }
}

impl Pages {
    /// `descriptors` are the column's leaves. Returns `None` if the column has a type that this encoder does
    /// not handle.
    pub(super) fn new(
        field: &Field,
        descriptors: &[ColumnDescPtr],
        encodings: Encodings,
        expected_rows: usize,
    ) -> Option<Self> {
        let mut types = Vec::new();
        find_leaves(field.data_type(), &mut types)?;
        let leaves = types
            .iter()
            .zip(descriptors)
            .map(|(data_type, descriptor)| LeafEncoder::new(data_type, descriptor, encodings));
        Some(Self { leaves: leaves.collect::<Option<_>>()?, rows: 0, expected_rows })
    }

    /// Adds the rows of `array`. Text may have any of Arrow's text types.
    pub(super) fn add(&mut self, field: &Field, array: &dyn Array, workers: &mut Workers) -> Result<()> {
        let mut start = 0;
        while start < array.len() {
            let end = array.len().min(start + PAGE_ROWS - self.rows % PAGE_ROWS);
            self.add_rows(field, array, &Positions::Range(start..end));
            start = end;
            for leaf in &mut self.leaves {
                if self.rows.is_multiple_of(PAGE_ROWS) || leaf.waiting_bytes() >= PAGE_BYTES {
                    leaf.end_page(self.expected_rows, workers)?;
                }
                leaf.chunk.count_compressed()?;
            }
        }
        Ok(())
    }

    fn add_rows(&mut self, field: &Field, array: &dyn Array, rows: &Positions) {
        let (count, mut leaves) = (rows.len(), self.leaves.iter_mut());
        Slots::of_rows(rows).walk(field, array, &mut |array, slots| {
            if let Some(leaf) = leaves.next() {
                leaf.add(array, slots, count);
            }
        });
        self.rows += count;
    }

    /// Estimates the column's size in a file.
    pub(super) fn bytes(&self) -> usize {
        let bytes = |leaf: &LeafEncoder| {
            leaf.chunk.bytes()
                + leaf.waiting_bytes()
                + either!(&leaf.values, values => values.dictionary_bytes())
        };
        self.leaves.iter().map(bytes).sum()
    }

    pub(super) fn memory(&self) -> usize {
        let levels = |leaf: &LeafEncoder| leaf.repetitions.bytes() + leaf.definitions.bytes();
        let memory = |leaf: &LeafEncoder| {
            leaf.chunk.bytes() + levels(leaf) + either!(&leaf.values, values => values.memory())
        };
        self.leaves.iter().map(memory).sum()
    }

    pub(super) fn end(self, workers: &mut Workers) -> Result<Vec<EndedLeaf>> {
        let end = |mut leaf: LeafEncoder| {
            if leaf.counts.rows > 0 {
                leaf.end_page(self.rows, workers)?;
            }
            let dictionary = either!(leaf.values, values => values.into_dictionary());
            let dictionary = dictionary.map(|plain| DictionaryPage::new(plain, workers)).transpose()?;
            Ok(EndedLeaf { descriptor: leaf.descriptor, chunk: leaf.chunk, dictionary })
        };
        self.leaves.into_iter().map(end).collect()
    }
}
