//! Lays finished columns out as Arrow wants them, with a slot for each null.
//!
//! Nested records have thousands of columns with a few values each. So all that is small, or must be
//! spread out anyway, is copied into one slab for the batch, and the column keeps its own memory.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Float64Array, Int64Array, StringArray, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer, OffsetBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;
use millpond_core::pool::Bytes;

use super::column::Column;
use super::types::Kind;

/// From this size on, a column's memory is handed over instead of copied.
const LARGE: usize = 16 << 10;
const ALIGN: usize = align_of::<i128>();

/// One buffer of a finished column.
#[derive(Default)]
enum Piece {
    #[default]
    None,
    Own(Buffer),
    InSlab(Range<usize>),
}

impl Piece {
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
    /// Takes `len` values out of `column`, and leaves it empty.
    pub(super) fn take(&mut self, column: &mut Column, len: usize) -> Laid {
        let (kind, width, first) =
            (column.shape.kind, column.value_bytes(), usize::from(column.has_offsets()));
        let mut laid = Laid { len, ..Laid::default() };
        if kind == Kind::Null {
            column.clear();
            return laid;
        }
        if column.len == column.null_count {
            (laid.values, laid.valid) = (self.zeros((first + len) * width), self.zeros(len.div_ceil(8)));
            column.clear();
            return laid;
        }
        column.pad(len);
        column.convert_values();
        if column.null_count > 0 {
            laid.valid =
                self.add(len.div_ceil(8), |bits| column.value_runs().for_each(|run| set_bits(bits, run)));
        }
        laid.values = match kind {
            Kind::Struct => Piece::None,
            Kind::Bool => self.add_booleans(column),
            _ if column.null_count == 0 => self.adopt(&mut column.values),
            _ if column.has_offsets() => self.add((1 + len) * 4, |out| spread_offsets(column, out)),
            _ => self.add(len * width, |out| spread(column, width, out)),
        };
        laid.text = self.adopt(&mut column.text);
        column.clear();
        laid
    }

    /// The buffer that the pieces taken so far lie in.
    pub(super) fn close(&mut self) -> Buffer {
        self.bytes.take_buffer()
    }

    fn zeros(&mut self, bytes: usize) -> Piece {
        if bytes > self.zeros.len() {
            self.zeros = MutableBuffer::from_len_zeroed(bytes.next_power_of_two()).into();
        }
        Piece::Own(self.zeros.slice_with_length(0, bytes))
    }

    /// Adds `bytes` zeros, for `write` to change.
    fn add(&mut self, bytes: usize, write: impl FnOnce(&mut [u8])) -> Piece {
        let start = self.bytes.len().next_multiple_of(ALIGN);
        self.bytes.fill(0, start + bytes - self.bytes.len());
        write(&mut self.bytes[start..]);
        Piece::InSlab(start..start + bytes)
    }

    fn adopt(&mut self, bytes: &mut Bytes) -> Piece {
        match bytes.len() {
            0 => Piece::None,
            small @ ..LARGE => self.add(small, |out| out.copy_from_slice(bytes)),
            _ => Piece::Own(bytes.take_buffer()),
        }
    }

    /// Spreads the bytes, then packs them into bits at the start of the same room.
    fn add_booleans(&mut self, column: &Column) -> Piece {
        self.add(column.len.next_multiple_of(8), |out| {
            spread(column, 1, out);
            for index in 0..out.len() / 8 {
                let eight = u64::from_le_bytes(out.as_chunks().0[index]);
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

fn spread(column: &Column, width: usize, out: &mut [u8]) {
    let mut values = &column.values[..];
    for run in column.value_runs() {
        let (these, rest) = values.split_at(run.len() * width);
        out[run.start * width..run.end * width].copy_from_slice(these);
        values = rest;
    }
}

/// A null ends where the value before it does.
fn spread_offsets(column: &Column, out: &mut [u8]) {
    let (out, mut ends) = (&mut out.as_chunks_mut::<4>().0[1..], &column.values.as_chunks().0[1..]);
    let (mut filled, mut end) = (0, [0; 4]);
    for run in column.value_runs() {
        let (these, rest) = ends.split_at(run.len());
        out[filled..run.start].fill(end);
        (filled, end, ends) = (run.end, these[these.len() - 1], rest);
        out[run].copy_from_slice(these);
    }
    out[filled..].fill(end);
}

/// A finished column, until its slab is closed.
#[derive(Default)]
pub(super) struct Laid {
    pub(super) len: usize,
    values: Piece,
    text: Piece,
    valid: Piece,
}

impl Laid {
    pub(super) fn nulls(&mut self, slab: &Buffer) -> Option<NullBuffer> {
        match std::mem::take(&mut self.valid) {
            Piece::None => None,
            valid => Some(NullBuffer::new(BooleanBuffer::new(valid.buffer(slab), 0, self.len))),
        }
    }

    pub(super) fn offsets(&mut self, slab: &Buffer) -> OffsetBuffer<i32> {
        // SAFETY: they start at 0, and each is the length of something that only grew since the last.
        // The decoder's limits keep those lengths within 31 bits.
        unsafe { OffsetBuffer::new_unchecked(std::mem::take(&mut self.values).buffer(slab).into()) }
    }

    /// The array of a column with no children.
    pub(super) fn into_leaf(mut self, data_type: &DataType, slab: &Buffer) -> ArrayRef {
        let nulls = self.nulls(slab);
        if matches!(data_type, DataType::Utf8) {
            let offsets = self.offsets(slab);
            // SAFETY: each value was checked as UTF-8 when it was read, and the offsets are their ends.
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
