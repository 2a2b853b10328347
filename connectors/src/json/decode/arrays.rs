//! Turns filled columns into Arrow arrays, in which each null has a slot.
//!
//! Nested records can have thousands of columns with a few values each. So every buffer that is small, or
//! that must be copied anyway to make room for nulls, is copied into one slab for the whole batch. The column
//! then keeps its own memory for the next batch.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Float64Array, Int64Array, StringArray, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer, OffsetBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;
use millpond_core::pool::Bytes;

use super::column::JsonColumn;
use super::column_info::JsonKind;

/// From this size on, a column's memory is handed over instead of copied.
const LARGE: usize = 16 << 10;
const ALIGN: usize = align_of::<i128>();

/// One buffer of a finished column.
#[derive(Default)]
enum FinishedBuffer {
    #[default]
    None,
    Own(Buffer),
    InSlab(Range<usize>),
}

impl FinishedBuffer {
    fn buffer(self, slab: &Buffer) -> Buffer {
        match self {
            Self::None => slab.slice_with_length(0, 0),
            Self::Own(buffer) => buffer,
            Self::InSlab(range) => slab.slice_with_length(range.start, range.len()),
        }
    }
}

#[derive(Default)]
pub(super) struct Slab {
    bytes: Bytes,
    /// The one buffer behind all the columns that have no value in a batch.
    zeros: Buffer,
}

impl Slab {
    /// Moves the values out of `column`, padded with nulls to the length `len`, and leaves the column empty.
    pub(super) fn take(&mut self, column: &mut JsonColumn, len: usize) -> FinishedColumn {
        let kind = column.info.kind;
        let width = column.value_bytes();
        let leading_offsets = usize::from(column.has_offsets());
        let mut finished = FinishedColumn { len, ..FinishedColumn::default() };
        if kind == JsonKind::Null {
            column.clear();
            return finished;
        }
        if column.len == column.null_count {
            finished.values = self.zeros((leading_offsets + len) * width);
            finished.validity = self.zeros(len.div_ceil(8));
            column.clear();
            return finished;
        }
        column.pad(len);
        column.convert_values();
        if column.null_count > 0 {
            finished.validity =
                self.add(len.div_ceil(8), |bits| column.value_runs().for_each(|run| set_bits(bits, run)));
        }
        finished.values = match kind {
            JsonKind::Struct => FinishedBuffer::None,
            JsonKind::Bool => self.add_booleans(column),
            _ if column.null_count == 0 => self.copy_or_take(&mut column.values),
            _ if column.has_offsets() => self.add((1 + len) * 4, |out| spread_offsets(column, out)),
            _ => self.add(len * width, |out| spread(column, width, out)),
        };
        finished.text = self.copy_or_take(&mut column.text);
        column.clear();
        finished
    }

    /// Ends the batch, and returns the buffer that every [`FinishedBuffer::InSlab`] so far refers to.
    pub(super) fn close(&mut self) -> Buffer {
        self.bytes.take_buffer()
    }

    fn zeros(&mut self, bytes: usize) -> FinishedBuffer {
        if bytes > self.zeros.len() {
            self.zeros = MutableBuffer::from_len_zeroed(bytes.next_power_of_two()).into();
        }
        FinishedBuffer::Own(self.zeros.slice_with_length(0, bytes))
    }

    /// Appends `bytes` zero bytes to the slab, and lets `write` fill them.
    fn add(&mut self, bytes: usize, write: impl FnOnce(&mut [u8])) -> FinishedBuffer {
        let start = self.bytes.len().next_multiple_of(ALIGN);
        self.bytes.fill(0, start + bytes - self.bytes.len());
        write(&mut self.bytes[start..]);
        FinishedBuffer::InSlab(start..start + bytes)
    }

    fn copy_or_take(&mut self, bytes: &mut Bytes) -> FinishedBuffer {
        match bytes.len() {
            0 => FinishedBuffer::None,
            small @ ..LARGE => self.add(small, |out| out.copy_from_slice(bytes)),
            _ => FinishedBuffer::Own(bytes.take_buffer()),
        }
    }

    /// Writes one byte for each slot, and then packs those bytes into bits in place.
    fn add_booleans(&mut self, column: &JsonColumn) -> FinishedBuffer {
        self.add(column.len.next_multiple_of(8), |out| {
            spread(column, 1, out);
            for index in 0..out.len() / 8 {
                let eight = u64::from_le_bytes(out.as_chunks().0[index]);
                // The multiplication gathers the lowest bit of each of the eight bytes in the top byte.
                out[index] = (eight.wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
            }
        })
    }
}

fn set_bits(bits: &mut [u8], run: Range<usize>) {
    let (first, last) = (run.start / 8, (run.end - 1) / 8);
    let (from_start, to_end) = (0xff << (run.start % 8), 0xff >> (7 - (run.end - 1) % 8));
    if first == last {
        bits[first] |= from_start & to_end;
    } else {
        bits[first] |= from_start;
        bits[first + 1..last].fill(0xff);
        bits[last] |= to_end;
    }
}

/// Copies each value to its slot in `out`, and skips the slots of nulls.
fn spread(column: &JsonColumn, width: usize, out: &mut [u8]) {
    let mut values = &column.values[..];
    for run in column.value_runs() {
        let (these, rest) = values.split_at(run.len() * width);
        out[run.start * width..run.end * width].copy_from_slice(these);
        values = rest;
    }
}

/// Writes an offset for each slot. A null repeats the offset before it.
fn spread_offsets(column: &JsonColumn, out: &mut [u8]) {
    // The first offset is 0 on both sides.
    let out = &mut out.as_chunks_mut::<4>().0[1..];
    let mut ends = &column.values.as_chunks().0[1..];
    let (mut filled, mut last_end) = (0, [0; 4]);
    for run in column.value_runs() {
        let (these, rest) = ends.split_at(run.len());
        out[filled..run.start].fill(last_end);
        filled = run.end;
        last_end = these[these.len() - 1];
        ends = rest;
        out[run].copy_from_slice(these);
    }
    out[filled..].fill(last_end);
}

/// The buffers of a finished column. They can become an array once the slab is closed.
#[derive(Default)]
pub(super) struct FinishedColumn {
    pub(super) len: usize,
    values: FinishedBuffer,
    text: FinishedBuffer,
    validity: FinishedBuffer,
}

impl FinishedColumn {
    pub(super) fn nulls(&mut self, slab: &Buffer) -> Option<NullBuffer> {
        match std::mem::take(&mut self.validity) {
            FinishedBuffer::None => None,
            validity => Some(NullBuffer::new(BooleanBuffer::new(validity.buffer(slab), 0, self.len))),
        }
    }

    pub(super) fn offsets(&mut self, slab: &Buffer) -> OffsetBuffer<i32> {
        // SAFETY: The offsets start at 0 and never decrease, because each is the length of a text buffer or a
        // count of items that has only grown since the offset before. The decoder's limits keep those lengths
        // within 31 bits.
        unsafe { OffsetBuffer::new_unchecked(std::mem::take(&mut self.values).buffer(slab).into()) }
    }

    /// The array of a column with no children.
    pub(super) fn into_leaf(mut self, data_type: &DataType, slab: &Buffer) -> ArrayRef {
        let nulls = self.nulls(slab);
        if matches!(data_type, DataType::Utf8) {
            let offsets = self.offsets(slab);
            // SAFETY: Each value was validated as UTF-8 when it was read, and each offset is the end of a
            // value.
            return Arc::new(unsafe { StringArray::new_unchecked(offsets, self.text.buffer(slab), nulls) });
        }
        let values = self.values.buffer(slab);
        match data_type {
            DataType::Int64 => Arc::new(Int64Array::new(values.into(), nulls)),
            DataType::Float64 => Arc::new(Float64Array::new(values.into(), nulls)),
            DataType::Boolean => Arc::new(BooleanArray::new(BooleanBuffer::new(values, 0, self.len), nulls)),
            _ => {
                let data = ArrayData::builder(data_type.clone()).len(self.len).add_buffer(values);
                make_array(data.nulls(nulls).build().expect("there is a value for each row"))
            }
        }
    }
}
