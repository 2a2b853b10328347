//! Finds the partitions of a batch's rows a column at a time, without rendering each row's path.
//!
//! A row's *key* consists of the raw values that its path is made of, with each time rounded down to the
//! precision that its format shows. Rows with the same key have the same path, so the path is rendered only
//! for the first of them.

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{DataType, TimeUnit};
use millpond_core::{Result, Template};

use super::interner::Interner;
use super::partition_id::PartitionId;

/// Past this much memory the keys are forgotten. That only causes some paths to be rendered again.
const MAX_MEMORY: usize = 4 << 20;

/// The keys that one table's rows have had.
#[derive(Default)]
pub(super) struct PathKeys {
    /// The types of the columns that the keys were made of.
    types: Vec<DataType>,
    keys: Interner,
    /// The partition of each key, indexed by the key's id.
    partition_ids: Vec<PartitionId>,
}

/// A column that contributes to the keys.
enum KeyColumn {
    Text(ArrayRef),
    /// A column of 64-bit integers, and a divisor. Values with the same quotient give the same path.
    Integers(ArrayRef, i64),
}

impl KeyColumn {
    /// Returns `None` for a column whose paths must be rendered row by row.
    fn new(column: &ArrayRef, grain_nanos: Option<i128>) -> Option<Self> {
        let divisor = match (column.data_type(), grain_nanos) {
            (DataType::Utf8, None) => return Some(Self::Text(column.clone())),
            (DataType::Timestamp(unit, zone), Some(divisor))
                if matches!(zone.as_deref(), None | Some("UTC" | "+00:00")) =>
            {
                let unit_nanos = match unit {
                    TimeUnit::Second => 1_000_000_000,
                    TimeUnit::Millisecond => 1_000_000,
                    TimeUnit::Microsecond => 1000,
                    TimeUnit::Nanosecond => 1,
                };
                // A time beyond the calendar's range is rendered as its number, so it must not be rounded.
                let integers = arrow_cast::cast(column, &DataType::Int64).ok()?;
                let limit = i64::try_from(250_000_000_000 * 1_000_000_000 / unit_nanos).unwrap_or(i64::MAX);
                let (least, most) = bounds(&integers);
                return (-limit < least && most < limit)
                    .then(|| Self::Integers(integers, (divisor / unit_nanos).max(1) as i64));
            }
            (integer, None) if integer.is_integer() && *integer != DataType::UInt64 => 1,
            _ => return None,
        };
        Some(Self::Integers(arrow_cast::cast(column, &DataType::Int64).ok()?, divisor))
    }

    /// Whether the column gives the same path in every row, as the day of a batch usually does.
    fn is_constant(&self) -> bool {
        let Self::Integers(integers, divisor) = self else { return false };
        let (least, most) = bounds(integers);
        integers.null_count() == 0 && least.div_euclid(*divisor) == most.div_euclid(*divisor)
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
            Self::Integers(integers, divisor) => {
                key.push(1);
                key.extend_from_slice(
                    &integers.as_primitive::<Int64Type>().value(row).div_euclid(*divisor).to_le_bytes(),
                );
            }
        }
    }
}

fn bounds(integers: &ArrayRef) -> (i64, i64) {
    super::vectors::bounds(integers.as_primitive::<Int64Type>().values())
}

impl PathKeys {
    /// Returns the partition of each row of `batch`, or `None` if its columns cannot be used as keys.
    /// `render` finds the partition of a row whose key is new.
    pub(super) fn partitions(
        &mut self,
        template: &Template,
        batch: &RecordBatch,
        mut render: impl FnMut(usize) -> Result<PartitionId>,
    ) -> Result<Option<Vec<PartitionId>>> {
        let column = |(path, divisor): (&[String], _)| {
            Some((batch.column_by_name(&path[0]).filter(|_| path.len() == 1)?, divisor))
        };
        let Some(columns) = template.fields_and_grains().map(column).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let Some(parts) = columns
            .iter()
            .map(|(column, divisor)| KeyColumn::new(column, *divisor))
            .collect::<Option<Vec<_>>>()
        else {
            return Ok(None);
        };
        let types = columns.iter().map(|(column, _)| column.data_type());
        if self.keys.memory() > MAX_MEMORY || !self.types.iter().eq(types.clone()) {
            *self = Self { types: types.cloned().collect(), ..Self::default() };
        }
        let (rows, mut key) = (batch.num_rows(), Vec::new());
        let mut partition_ids = Vec::with_capacity(rows);
        if let [KeyColumn::Text(texts)] = &parts[..]
            && texts.null_count() == 0
        {
            let texts = texts.as_string::<i32>();
            self.keys.add_ids(texts.value_offsets(), texts.value_data(), &mut partition_ids);
            // Each id is replaced with its partition. New ids appear in the order of their rows.
            for (row, id) in partition_ids.iter_mut().enumerate() {
                if *id as usize == self.partition_ids.len() {
                    self.partition_ids.push(render(row)?);
                }
                *id = self.partition_ids[*id as usize];
            }
            return Ok(Some(partition_ids));
        }
        let mut partition_id = |row, window: &[u8], length| -> Result<PartitionId> {
            let id = self.keys.id(window, length) as usize;
            if id == self.partition_ids.len() {
                self.partition_ids.push(render(row)?);
            }
            Ok(self.partition_ids[id])
        };
        if let [KeyColumn::Text(texts)] = &parts[..] {
            // The text itself is the key. Null is the byte 0xFF, which is not valid UTF-8.
            let texts = texts.as_string::<i32>();
            for (row, ends) in texts.value_offsets().windows(2).enumerate() {
                let text = (&texts.value_data()[ends[0] as usize..], (ends[1] - ends[0]) as usize);
                let (window, length) = if texts.is_null(row) { (&[0xFF][..], 1) } else { text };
                partition_ids.push(partition_id(row, window, length)?);
            }
            return Ok(Some(partition_ids));
        }
        let distinct_rows = if parts.iter().all(KeyColumn::is_constant) { rows.min(1) } else { rows };
        for row in 0..distinct_rows {
            key.clear();
            parts.iter().for_each(|part| part.write(row, &mut key));
            let length = key.len();
            // The padding lets the interner read the key's head with one load.
            key.extend_from_slice(&[0; 16]);
            partition_ids.push(partition_id(row, &key, length)?);
        }
        partition_ids.resize(rows, partition_ids.first().copied().unwrap_or_default());
        Ok(Some(partition_ids))
    }
}
