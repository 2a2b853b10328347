//! Finds the places of a batch's rows a column at a time, without spelling each row's path.
//!
//! A row's *key* is the raw values that its path is made of, with a time cut down to what its format
//! shows. Rows with one key have one path, so only the first of them has it spelled.

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{DataType, TimeUnit};
use millpond_core::{Result, Template};

use super::interner::Interner;
use super::placement::Place;

/// Past this much memory the keys are forgotten, which costs only some spelling.
const MAX_MEMORY: usize = 4 << 20;

/// The keys that one table's rows have had.
#[derive(Default)]
pub(super) struct PathKeys {
    /// The types of the columns that they were made of.
    types: Vec<DataType>,
    keys: Interner,
    /// By the key's id.
    places: Vec<Place>,
}

enum Part {
    Text(ArrayRef),
    /// 64-bit integers, of which those with the same quotient by the number are spelled alike.
    Integers(ArrayRef, i64),
}

impl Part {
    /// None for a column that has to be spelled row by row.
    fn new(column: &ArrayRef, grain_nanos: Option<i128>) -> Option<Self> {
        let grain = match (column.data_type(), grain_nanos) {
            (DataType::Utf8, None) => return Some(Self::Text(column.clone())),
            (DataType::Timestamp(unit, zone), Some(grain))
                if matches!(zone.as_deref(), None | Some("UTC" | "+00:00")) =>
            {
                let unit_nanos = match unit {
                    TimeUnit::Second => 1_000_000_000,
                    TimeUnit::Millisecond => 1_000_000,
                    TimeUnit::Microsecond => 1000,
                    TimeUnit::Nanosecond => 1,
                };
                // A time that no calendar has is spelled as its number.
                let integers = arrow_cast::cast(column, &DataType::Int64).ok()?;
                let limit = i64::try_from(250_000_000_000 * 1_000_000_000 / unit_nanos).unwrap_or(i64::MAX);
                let (least, most) = bounds(&integers);
                return (-limit < least && most < limit)
                    .then(|| Self::Integers(integers, (grain / unit_nanos).max(1) as i64));
            }
            (integer, None) if integer.is_integer() && *integer != DataType::UInt64 => 1,
            _ => return None,
        };
        Some(Self::Integers(arrow_cast::cast(column, &DataType::Int64).ok()?, grain))
    }

    /// Whether it is the same in every row, as the day of a batch mostly is.
    fn is_constant(&self) -> bool {
        let Self::Integers(integers, grain) = self else { return false };
        let (least, most) = bounds(integers);
        integers.null_count() == 0 && least.div_euclid(*grain) == most.div_euclid(*grain)
    }

    fn write(&self, row: usize, key: &mut Vec<u8>) {
        match self {
            Self::Text(column) | Self::Integers(column, _) if column.is_null(row) => key.push(0),
            Self::Text(texts) => {
                let text = texts.as_string::<i32>().value(row);
                key.push(1);
                key.extend_from_slice(&(text.len() as u32).to_le_bytes());
                key.extend_from_slice(text.as_bytes());
            }
            Self::Integers(integers, grain) => {
                key.push(1);
                key.extend_from_slice(
                    &integers.as_primitive::<Int64Type>().value(row).div_euclid(*grain).to_le_bytes(),
                );
            }
        }
    }
}

fn bounds(integers: &ArrayRef) -> (i64, i64) {
    super::vectors::bounds(integers.as_primitive::<Int64Type>().values())
}

impl PathKeys {
    /// The place of each row of `batch`, or none if its columns make no keys. `spell` finds the place of a
    /// row whose key is new.
    pub(super) fn places(
        &mut self,
        template: &Template,
        batch: &RecordBatch,
        mut spell: impl FnMut(usize) -> Result<Place>,
    ) -> Result<Option<Vec<Place>>> {
        let column = |(path, grain): (&[String], _)| {
            Some((batch.column_by_name(&path[0]).filter(|_| path.len() == 1)?, grain))
        };
        let Some(columns) = template.fields_and_grains().map(column).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let Some(parts) =
            columns.iter().map(|(column, grain)| Part::new(column, *grain)).collect::<Option<Vec<_>>>()
        else {
            return Ok(None);
        };
        let types = columns.iter().map(|(column, _)| column.data_type());
        if self.keys.memory() > MAX_MEMORY || !self.types.iter().eq(types.clone()) {
            *self = Self { types: types.cloned().collect(), ..Self::default() };
        }
        let (rows, mut key) = (batch.num_rows(), Vec::new());
        let mut places = Vec::with_capacity(rows);
        if let [Part::Text(texts)] = &parts[..]
            && texts.null_count() == 0
        {
            let texts = texts.as_string::<i32>();
            self.keys.add_ids(texts.value_offsets(), texts.value_data(), &mut places);
            // Each id gives way to its place. New ids come in the order of their rows.
            for (row, id) in places.iter_mut().enumerate() {
                if *id as usize == self.places.len() {
                    self.places.push(spell(row)?);
                }
                *id = self.places[*id as usize];
            }
            return Ok(Some(places));
        }
        let mut place = |row, window: &[u8], length| -> Result<Place> {
            let id = self.keys.id(window, length) as usize;
            if id == self.places.len() {
                self.places.push(spell(row)?);
            }
            Ok(self.places[id])
        };
        if let [Part::Text(texts)] = &parts[..] {
            // The text itself is the key. No text is the byte 0xFF, which stands for null.
            let texts = texts.as_string::<i32>();
            for (row, ends) in texts.value_offsets().windows(2).enumerate() {
                let text = (&texts.value_data()[ends[0] as usize..], (ends[1] - ends[0]) as usize);
                let (window, length) = if texts.is_null(row) { (&[0xFF][..], 1) } else { text };
                places.push(place(row, window, length)?);
            }
            return Ok(Some(places));
        }
        for row in 0..if parts.iter().all(Part::is_constant) { rows.min(1) } else { rows } {
            key.clear();
            parts.iter().for_each(|part| part.write(row, &mut key));
            let length = key.len();
            key.extend_from_slice(&[0; 16]);
            places.push(place(row, &key, length)?);
        }
        places.resize(rows, places.first().copied().unwrap_or_default());
        Ok(Some(places))
    }
}
