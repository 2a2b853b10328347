//! The append-only buffers of one column, and the Arrow array that they become.

use std::io::Write;
use std::mem::{MaybeUninit, take};
use std::ptr;

use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use super::copy::SHORT;
use super::field::FieldType;
use super::field::Integer;
use super::frame::Frame;
use super::plan::{FlagByte, PartBounds, PlanColumn};
use crate::pool::Bytes;

/// A buffer that reserves, at the start of each batch, as many bytes as the previous batch used.
#[derive(Default)]
pub(super) struct GrowingBuffer {
    pub bytes: Bytes,
    expected: usize,
}

/// The number of packed items in some lists, and the size of each item.
#[derive(Clone, Copy)]
pub(super) struct PackedItems {
    pub count: usize,
    pub stride: usize,
}

impl GrowingBuffer {
    #[inline]
    fn reserve(&mut self, more: usize) -> *mut u8 {
        self.bytes.reserve(if self.bytes.is_empty() { more.max(self.expected) } else { more });
        self.bytes.end()
    }

    #[inline]
    pub(super) fn extend(&mut self, bytes: &[u8]) {
        self.reserve(bytes.len());
        self.bytes.extend(bytes);
    }

    /// Appends the value that `value` reads from each frame.
    #[inline(always)]
    pub(super) fn gather<F: Copy, T: Copy>(&mut self, frames: &[F], value: impl Fn(F) -> T) {
        let bytes = frames.len() * size_of::<T>();
        let to = self.reserve(bytes).cast::<T>();
        // SAFETY: Room for one value per frame was reserved, and each value is written.
        unsafe {
            let (groups, rest) = frames.as_chunks::<4>();
            for (index, group) in groups.iter().enumerate() {
                to.add(4 * index).cast::<[T; 4]>().write_unaligned(group.map(&value));
            }
            for (index, &frame) in rest.iter().enumerate() {
                to.add(4 * groups.len() + index).write_unaligned(value(frame));
            }
            self.bytes.advance(bytes);
        }
    }

    /// Appends the `T` at offset `at` of each packed item in `runs`. There are `count` items in all.
    ///
    /// # Safety
    /// Each run is the start and the byte length of whole items of `stride` bytes. Each item has an
    /// initialised `T` at `at`.
    #[inline(always)]
    pub(super) unsafe fn gather_items<T: Copy, U>(
        &mut self,
        runs: &[(*const u8, usize)],
        PackedItems { count, stride }: PackedItems,
        at: usize,
        map: impl Fn(T) -> U,
    ) {
        let mut to = self.reserve(count * size_of::<U>()).cast::<U>();
        // SAFETY: Room for one value per item was reserved, and each value is written.
        unsafe {
            for &(start, len) in runs {
                let mut at = at;
                while at < len {
                    to.write_unaligned(map(start.add(at).cast::<T>().read_unaligned()));
                    (to, at) = (to.add(1), at + stride);
                }
            }
            self.bytes.advance(count * size_of::<U>());
        }
    }

    fn take(&mut self) -> Bytes {
        self.expected = self.bytes.len();
        take(&mut self.bytes)
    }

    /// Packs bytes of 0 and 1 into bits.
    fn take_bits(&mut self) -> BooleanBuffer {
        let bytes = self.take();
        let (groups, rest) = bytes.as_chunks::<8>();
        // The multiplication moves the low bit of byte `i` to bit `56 + i`.
        const GATHER_LOW_BITS: u64 = 0x0102_0408_1020_4080;
        let pack = |group: [u8; 8]| (u64::from_le_bytes(group).wrapping_mul(GATHER_LOW_BITS) >> 56) as u8;
        let mut bits = Vec::with_capacity(groups.len() + 1);
        bits.extend(groups.iter().map(|&group| pack(group)));
        bits.push(pack(std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0))));
        BooleanBuffer::new(Buffer::from_vec(bits), 0, bytes.len())
    }
}

/// The buffers of one column. Booleans and validity take one byte per row until `finish` packs them.
#[derive(Default)]
pub(super) struct ColumnBuffers {
    pub values: GrowingBuffer,
    pub offsets: GrowingBuffer,
    pub validity: GrowingBuffer,
}

impl ColumnBuffers {
    /// Appends a fixed-width value from each frame, passing it through `map`.
    ///
    /// # Safety
    /// A `T` lies at `at` in each frame, and `flag` belongs to the frames' plan.
    #[inline(always)]
    pub(super) unsafe fn fixed<T: Copy + Default, U: Copy>(
        &mut self,
        frames: &[Frame],
        at: usize,
        flag: Option<FlagByte>,
        map: impl Fn(T) -> U,
    ) {
        // SAFETY: The value and its flag are inside each frame. The value of a null may be uninitialised, so
        // zero is selected in its place before the value is used.
        unsafe {
            let Some(flag) = flag else {
                return self.values.gather(frames, |frame| map(frame.read::<T>(at)));
            };
            self.validity.gather(frames, |frame| u8::from(frame.is_valid(flag)));
            self.values.gather(frames, |frame| {
                let zero = MaybeUninit::new(T::default());
                map(std::hint::select_unpredictable(frame.is_valid(flag), frame.read(at), zero).assume_init())
            });
        }
    }

    /// Appends the text or bytes of one part of each frame.
    ///
    /// # Safety
    /// `bounds` belongs to the frames' plan. The frames lie in one allocation in the order of their
    /// addresses, and all memory from the first frame to the last is readable.
    #[inline(always)]
    pub(super) unsafe fn texts(&mut self, frames: &[Frame], bounds: PartBounds, nullable: bool) {
        let (Some(first), Some(last)) = (frames.first(), frames.last()) else { return };
        let readable_end = last.start().addr() + last.len();
        let mut len = self.values.bytes.len();
        let start = len;
        let values = self.values.reserve(readable_end - first.start().addr() + SHORT).wrapping_sub(len);
        self.begin_offsets();
        let offsets = self.offsets.reserve(4 * frames.len()).cast::<i32>();
        // SAFETY: The texts are no longer than their frames, so they fit the reservation with `SHORT` bytes
        // to spare. A short text is copied as `SHORT` bytes only where that many bytes are readable.
        unsafe {
            // Frames are longer than 8 bytes, so all but the last few are followed by `SHORT` readable bytes.
            let (early, late) = frames.split_at(frames.len().saturating_sub(SHORT / 8));
            for (row, frame) in early.iter().enumerate() {
                let (from, count, _) = frame.part(bounds);
                ptr::copy_nonoverlapping(from, values.add(len), SHORT);
                if count > SHORT {
                    copy_long(from, values.add(len), count);
                }
                len += count;
                offsets.add(row).write_unaligned(len as i32);
            }
            for (row, frame) in late.iter().enumerate() {
                let (from, count, _) = frame.part(bounds);
                copy_long(from, values.add(len), count);
                len += count;
                offsets.add(early.len() + row).write_unaligned(len as i32);
            }
            self.values.bytes.advance(len - start);
            self.offsets.bytes.advance(4 * frames.len());
            if nullable {
                self.validity.gather(frames, |frame| u8::from(frame.part(bounds).2));
            }
        }
    }

    pub(super) fn begin_offsets(&mut self) {
        if self.offsets.bytes.is_empty() {
            self.offsets.reserve(4);
            self.offsets.bytes.push(0i32);
        }
    }

    /// Takes the `rows` values appended so far as an array. `children` are the arrays of the column's inner
    /// plan.
    pub(super) fn finish(&mut self, column: &PlanColumn, rows: usize, children: Vec<ArrayData>) -> ArrayData {
        let buffers = match &column.field.kind {
            FieldType::Bool => vec![self.values.take_bits().into_inner()],
            FieldType::Constant(text) => {
                let offsets = Buffer::from_iter((0..=rows).map(|row| (row * text.len()) as i32));
                vec![offsets, Buffer::from_vec(text.repeat(rows).into_bytes())]
            }
            FieldType::Null => Vec::new(),
            FieldType::ZonedTime(_) => {
                for time in self.values.bytes.as_chunks_mut().0 {
                    *time = i64::from_ne_bytes(*time).div_euclid(1000).to_ne_bytes();
                }
                vec![self.values.take().into_buffer()]
            }
            FieldType::Enum { integer, .. } => enum_names(column, *integer, &self.values.take()),
            FieldType::List { .. } | FieldType::Map { .. } => vec![self.take_offsets()],
            kind if kind.members().is_some() => Vec::new(),
            kind if kind.form().is_some() => vec![self.take_offsets(), self.values.take().into_buffer()],
            _ => vec![self.values.take().into_buffer()],
        };
        let nulls = (!self.validity.bytes.is_empty()).then(|| NullBuffer::new(self.validity.take_bits()));
        array(&column.data_type, rows, buffers, nulls, children)
    }

    fn take_offsets(&mut self) -> Buffer {
        self.begin_offsets();
        self.offsets.take().into_buffer()
    }
}

/// Turns the staged integers of an enum column into the offsets and the text of its names.
fn enum_names(column: &PlanColumn, integer: Integer, values: &[u8]) -> Vec<Buffer> {
    let (mut offsets, mut text) =
        (Bytes::with_capacity(4 * (values.len() / integer.bytes + 1)), Bytes::default());
    offsets.push(0i32);
    for value in values.chunks_exact(integer.bytes).map(|bytes| integer.value(bytes)) {
        match column.name_of(value) {
            Some(name) => text.extend(name.as_bytes()),
            None => {
                let mut digits = std::io::Cursor::new([0u8; 20]);
                write!(digits, "{value}").expect("an integer of 64 bits has 20 characters at most");
                text.extend(&digits.get_ref()[..digits.position() as usize]);
            }
        }
        offsets.push(text.len() as i32);
    }
    vec![offsets.into_buffer(), text.into_buffer()]
}

/// Appends two neighbouring words of each frame to two columns, with half the loads and stores of two passes.
///
/// # Safety
/// Two initialised words lie at `at` in each frame.
pub(super) unsafe fn gather_pair(columns: &mut [ColumnBuffers; 2], frames: &[Frame], at: usize) {
    let (groups, rest) = frames.as_chunks::<4>();
    let to = columns.each_mut().map(|column| column.values.reserve(8 * frames.len()).cast::<[u64; 4]>());
    // SAFETY: The words are inside each frame. Room for one value per frame was reserved, and each is
    // written.
    unsafe {
        for (index, group) in groups.iter().enumerate() {
            let words = group.map(|frame| frame.read::<[u64; 2]>(at));
            (0..2).for_each(|side| to[side].add(index).write_unaligned(words.map(|pair| pair[side])));
        }
        for (side, column) in columns.iter_mut().enumerate() {
            column.values.bytes.advance(32 * groups.len());
            rest.iter().for_each(|frame| column.values.bytes.push(frame.read::<u64>(at + 8 * side)));
        }
    }
}

/// Copies a long text. It is not inlined, so that the loop over short texts keeps its values in registers.
///
/// # Safety
/// `from` is readable and `to` is writable for `count` bytes, and the two ranges do not overlap.
#[cold]
#[inline(never)]
unsafe fn copy_long(from: *const u8, to: *mut u8, count: usize) {
    // SAFETY: Both ranges are valid for `count` bytes, and they do not overlap.
    unsafe { ptr::copy_nonoverlapping(from, to, count) }
}

/// Builds an array from the buffers and children that transposing made for `data_type`.
pub(super) fn array(
    data_type: &DataType,
    rows: usize,
    buffers: Vec<Buffer>,
    nulls: Option<NullBuffer>,
    children: Vec<ArrayData>,
) -> ArrayData {
    // Offsets only grow, so if the total length fits an `i32`, every offset fits too.
    assert!(buffers.get(1).is_none_or(|text| i32::try_from(text.len()).is_ok()), "a batch's text fits 2 GiB");
    let builder = ArrayData::builder(data_type.clone()).len(rows).buffers(buffers).nulls(nulls);
    // SAFETY: Each buffer has one entry per row, each child has as many rows as the offsets count, and
    // staging validated the text.
    unsafe { builder.child_data(children).build_unchecked() }
}
