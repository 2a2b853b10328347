//! Takes a nested column apart into its leaves.
//!
//! Each row gives a leaf at least one *slot*, and a list gives one slot for each of its items. A slot has a
//! value, or else a *definition level*, which says at what depth it met a null or an empty list. Its
//! *repetition level* says which list it continues. A slot is *live* while it has met neither.

use std::ops::Range;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_schema::{DataType, Field};

/// The definition level of a slot that has met no null so far.
const LIVE: u8 = u8::MAX;

/// Positions in an array. In a nested column they are in rising order.
pub(super) enum Positions {
    Range(Range<usize>),
    List(Vec<u32>),
}

impl Positions {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::List(list) => list.len(),
        }
    }

    fn get(&self, index: usize) -> usize {
        match self {
            Self::Range(range) => range.start + index,
            Self::List(list) => list[index] as usize,
        }
    }

    /// Appends `value(position)` to `out` for each position.
    #[inline(always)]
    pub(super) fn map_into<T>(&self, out: &mut Vec<T>, mut value: impl FnMut(usize) -> T) {
        match self {
            Self::Range(range) => out.extend(range.clone().map(value)),
            Self::List(list) => out.extend(list.iter().map(|&position| value(position as usize))),
        }
    }
}

/// Some rows' slots, as far as they have been followed into a column.
#[derive(Clone, Copy)]
pub(super) struct Slots<'a> {
    pub count: usize,
    /// The definition levels, or `None` while every slot is live. A live slot has [`LIVE`], which stands for
    /// `depth`.
    pub definitions: Option<&'a [u8]>,
    pub depth: u8,
    /// The repetition levels, or `None` outside lists.
    pub repetitions: Option<&'a [u8]>,
    /// The number of lists that the slots have entered.
    lists: u8,
    /// The position of each live slot in the array, or `None` if they have all met a null at `depth`.
    pub live: Option<&'a Positions>,
}

impl<'a> Slots<'a> {
    pub(super) fn of_rows(rows: &'a Positions) -> Self {
        Self { count: rows.len(), definitions: None, depth: 0, repetitions: None, lists: 0, live: Some(rows) }
    }

    fn definition(&self, slot: usize) -> u8 {
        self.definitions.map_or(LIVE, |definitions| definitions[slot])
    }

    /// Follows the slots into `array`, and calls `leaf` with each leaf's array and slots, in Parquet's order.
    pub(super) fn walk(self, field: &Field, array: &dyn Array, leaf: &mut dyn FnMut(&dyn Array, Slots<'_>)) {
        let Some(live) = self.live.filter(|_| field.is_nullable()) else {
            return self.enter(field, array, leaf);
        };
        let nulls = match array.logical_nulls() {
            Some(nulls) if nulls.null_count() == nulls.len() => {
                return Self { live: None, ..self }.enter(field, array, leaf);
            }
            Some(nulls) if nulls.null_count() > 0 => nulls,
            _ => return Self { depth: self.depth + 1, ..self }.enter(field, array, leaf),
        };
        let (mut definitions, mut valid) = (vec![self.depth; self.count], Vec::new());
        if let (None, Positions::Range(range)) = (self.definitions, live) {
            for slot in nulls.inner().slice(range.start, range.len()).set_indices() {
                definitions[slot] = LIVE;
                valid.push((range.start + slot) as u32);
            }
        } else {
            let mut positions = (0..).map(|index| live.get(index));
            for (slot, definition) in definitions.iter_mut().enumerate() {
                if self.definition(slot) != LIVE {
                    *definition = self.definition(slot);
                } else if let Some(position) = positions.next().filter(|&position| nulls.is_valid(position)) {
                    *definition = LIVE;
                    valid.push(position as u32);
                }
            }
        }
        let valid = Positions::List(valid);
        let live = Some(&valid).filter(|valid| valid.len() > 0);
        Slots { definitions: Some(&definitions), depth: self.depth + 1, live, ..self }
            .enter(field, array, leaf);
    }

    /// Continues [`Self::walk`] after the nulls of `array` itself have been applied to the slots.
    fn enter(self, field: &Field, array: &dyn Array, leaf: &mut dyn FnMut(&dyn Array, Slots<'_>)) {
        match field.data_type() {
            DataType::Struct(members) => {
                members
                    .iter()
                    .zip(array.as_struct().columns())
                    .for_each(|(member, array)| self.walk(member, array, leaf));
            }
            DataType::List(item) => {
                let (list, ends) = (array.as_list::<i32>(), array.as_list::<i32>().value_offsets());
                self.enter_list(item, list.values(), |row| ends[row] as usize..ends[row + 1] as usize, leaf);
            }
            DataType::LargeList(item) => {
                let (list, ends) = (array.as_list::<i64>(), array.as_list::<i64>().value_offsets());
                self.enter_list(item, list.values(), |row| ends[row] as usize..ends[row + 1] as usize, leaf);
            }
            DataType::FixedSizeList(item, size) => {
                let size = *size as usize;
                self.enter_list(
                    item,
                    array.as_fixed_size_list().values(),
                    |row| row * size..(row + 1) * size,
                    leaf,
                );
            }
            DataType::Map(entry, _) => {
                let (map, ends) = (array.as_map(), array.as_map().value_offsets());
                self.enter_list(entry, map.entries(), |row| ends[row] as usize..ends[row + 1] as usize, leaf);
            }
            _ => leaf(array, self),
        }
    }

    fn enter_list(
        self,
        item: &Field,
        items: &dyn Array,
        items_of: impl Fn(usize) -> Range<usize>,
        leaf: &mut dyn FnMut(&dyn Array, Slots<'_>),
    ) {
        let Some(live) = self.live else { return self.walk(item, items, leaf) };
        let (mut definitions, mut repetitions, mut positions) = (Vec::new(), Vec::new(), Vec::new());
        let (mut lists, depth) = ((0..).map(|index| items_of(live.get(index))), self.lists + 1);
        for slot in 0..self.count {
            repetitions.push(self.repetitions.map_or(0, |repetitions| repetitions[slot]));
            if self.definition(slot) != LIVE {
                definitions.push(self.definition(slot));
            } else if let Some(list) = lists.next().filter(|list| !list.is_empty()) {
                definitions.resize(definitions.len() + list.len(), LIVE);
                repetitions.resize(definitions.len(), depth);
                positions.extend(list.start as u32..list.end as u32);
            } else {
                definitions.push(self.depth);
            }
        }
        let are_all_live = positions.len() == definitions.len();
        let live = match positions[..] {
            [first, .., last] if (last - first) as usize + 1 == positions.len() => {
                Positions::Range(first as usize..last as usize + 1)
            }
            _ => Positions::List(positions),
        };
        let slots = Slots {
            count: definitions.len(),
            definitions: Some(&definitions[..]).filter(|_| !are_all_live),
            depth: self.depth + 1,
            repetitions: Some(&repetitions),
            lists: depth,
            live: Some(&live).filter(|live| live.len() > 0),
        };
        slots.walk(item, items, leaf);
    }
}
