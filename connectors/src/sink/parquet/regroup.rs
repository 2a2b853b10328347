//! Reorders the rows of a batch, so that the rows of each partition lie together.
//!
//! Columns of the common types are read in order, and each value is written to its row's new position. There
//! is one write position for each partition, and those stay in the cache. Reading in the new order would miss
//! the cache for each value.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, StringArray, UInt32Array, make_array,
};
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType};
use arrow_select::take::take;
use millpond_core::Result;
use millpond_core::pool::Bytes;

use super::errors::failure;
use super::workers::{MIN_JOB_BYTES, PendingJob, Workers};

/// Text of up to this length is copied as exactly this many bytes, which needs no branch on its length.
const SHORT: usize = 16;

/// Where each row of a batch goes.
pub(super) struct RowMoves {
    /// The new position of each row.
    positions: Vec<u32>,
    /// The row that goes to each new position.
    rows: UInt32Array,
    /// The range of each partition. The ranges cover all positions, and the rows of one range keep their
    /// order.
    ranges: Vec<Range<usize>>,
}

fn zeros(len: usize) -> Bytes {
    let mut bytes = Bytes::default();
    bytes.fill(0, len);
    bytes
}

impl RowMoves {
    pub(super) fn new(positions: Vec<u32>, ranges: Vec<Range<usize>>) -> Self {
        let mut rows = vec![0; positions.len()];
        positions.iter().zip(0..).for_each(|(&position, row)| rows[position as usize] = row);
        Self { positions, rows: rows.into(), ranges }
    }

    /// Returns the reordered batch. Each long column is a job for the pool.
    pub(super) fn apply(self, batch: &RecordBatch, workers: &mut Workers) -> Result<RecordBatch> {
        let moves = Arc::new(self);
        let start = |column: &ArrayRef| {
            let (moves, column, rows) = (moves.clone(), column.clone(), column.len());
            let job = move |_: &mut Workers| moves.column(&column).map_err(failure);
            if rows < MIN_JOB_BYTES { job(workers).map(PendingJob::Ready) } else { workers.start(job) }
        };
        let pending = batch.columns().iter().map(start).collect::<Result<Vec<_>>>()?;
        let columns = pending.into_iter().map(|column| workers.wait(column)).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        RecordBatch::try_new_with_options(batch.schema(), columns, &options).map_err(failure)
    }

    fn column(&self, column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        let values = match column.data_type() {
            DataType::Utf8 => return self.texts(column.as_string()),
            number if number.primitive_width() == Some(8) => self.numbers::<8>(&column.to_data()),
            number if number.primitive_width() == Some(4) => self.numbers::<4>(&column.to_data()),
            _ => return take(column, &self.rows, None),
        };
        let array = ArrayData::builder(column.data_type().clone()).len(column.len()).add_buffer(values);
        array.nulls(self.nulls(column)?).build().map(make_array)
    }

    fn nulls(&self, column: &dyn Array) -> Result<Option<NullBuffer>, ArrowError> {
        let Some(nulls) = column.nulls().filter(|nulls| nulls.null_count() > 0) else { return Ok(None) };
        let moved = take(&BooleanArray::new(nulls.inner().clone(), None), &self.rows, None)?;
        Ok(Some(NullBuffer::new(moved.as_boolean().values().clone())))
    }

    fn numbers<const WIDTH: usize>(&self, column: &ArrayData) -> Buffer {
        let values = &column.buffers()[0].as_chunks::<WIDTH>().0[column.offset()..];
        let mut moved = zeros(WIDTH * column.len());
        let slots = moved.as_chunks_mut::<WIDTH>().0;
        self.positions.iter().zip(values).for_each(|(&position, value)| slots[position as usize] = *value);
        moved.into_buffer()
    }

    fn texts(&self, column: &StringArray) -> Result<ArrayRef, ArrowError> {
        let (ends, bytes) = (column.value_offsets(), column.value_data());
        let mut offsets = vec![0; ends.len()];
        for (&position, ends) in self.positions.iter().zip(ends.windows(2)) {
            offsets[position as usize + 1] = ends[1] - ends[0];
        }
        let mut total = 0;
        for offset in &mut offsets {
            total += *offset;
            *offset = total;
        }
        let mut moved = zeros(total as usize + SHORT);
        let out = &mut moved[..];
        for (&position, ends) in self.positions.iter().zip(ends.windows(2)) {
            let (from, length) = (&bytes[ends[0] as usize..], (ends[1] - ends[0]) as usize);
            let to = &mut out[offsets[position as usize] as usize..];
            match (from.first_chunk::<SHORT>(), to.first_chunk_mut()) {
                (Some(from), Some(to)) if length <= SHORT => *to = *from,
                _ => to[..length].copy_from_slice(&from[..length]),
            }
        }
        // A short copy writes past the end of its text, and the next rows of the range overwrite those bytes.
        // At the end of a range it has overwritten the first bytes of the next ranges, so those are written
        // again.
        for range in &self.ranges {
            let is_spoilt = |position: &usize| ((offsets[*position] - offsets[range.start]) as usize) < SHORT;
            for position in range.clone().take_while(is_spoilt) {
                let text = column.value(self.rows.value(position) as usize).as_bytes();
                out[offsets[position] as usize..][..text.len()].copy_from_slice(text);
            }
        }
        moved.truncate(total as usize);
        let offsets = OffsetBuffer::new(ScalarBuffer::from(offsets));
        Ok(Arc::new(StringArray::try_new(offsets, moved.into_buffer(), self.nulls(column)?)?))
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::{Float64Array, Int32Array};
    use arrow_select::take::take_record_batch;

    use super::*;

    #[test]
    fn random_rows_arrive_where_a_stable_sort_would_put_them() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (rows, partitions, longest) =
                (random.usize(1..200), random.usize(1..40), random.usize(1..30));
            let text = |_| {
                (random.u8(..9) > 0)
                    .then(|| ["a", "é", "z"][random.usize(..3)].repeat(random.usize(..longest)))
            };
            let texts = StringArray::from_iter((0..=rows).map(text));
            let floats = Float64Array::from_iter((0..=rows).map(|_| random.bool().then(|| random.f64())));
            let columns: [(_, ArrayRef); 3] = [
                ("text", Arc::new(texts)),
                ("float", Arc::new(floats)),
                ("row", Arc::new(Int32Array::from_iter_values(0..=rows as i32))),
            ];
            let batch = RecordBatch::try_from_iter(columns).unwrap().slice(1, rows);
            let places = Vec::from_iter((0..rows).map(|_| random.usize(..partitions)));
            let mut order = Vec::from_iter(0..rows as u32);
            order.sort_by_key(|&row| places[row as usize]);
            let position = |row| order.iter().position(|&other| other == row).unwrap() as u32;
            let start = |place| order.partition_point(|&row| places[row as usize] < place);
            let ranges = (0..partitions).map(|place| start(place)..start(place + 1)).collect();
            let moved = RowMoves::new((0..rows as u32).map(position).collect(), ranges)
                .apply(&batch, &mut Workers::new(Default::default(), 0))
                .unwrap();
            assert_eq!(moved, take_record_batch(&batch, &UInt32Array::from(order)).unwrap(), "seed {seed}");
        }
    }
}
