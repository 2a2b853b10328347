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
use super::plan::{Bounds, Column, Flag};
use crate::pool::Bytes;

/// A buffer that starts each batch at the size at which it ended the last.
#[derive(Default)]
pub(super) struct Growing {
    pub bytes: Bytes,
    expected: usize,
}

impl Growing {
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

    /// Appends what `value` reads from each frame.
    #[inline(always)]
    pub(super) fn gather<F: Copy, T: Copy>(&mut self, frames: &[F], value: impl Fn(F) -> T) {
        let bytes = frames.len() * size_of::<T>();
        let to = self.reserve(bytes).cast::<T>();
        // SAFETY: there is room for one value a frame, and each is written.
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

    /// Appends the `T` at `at` in each of some packed items, which are `count` in all.
    ///
    /// # Safety
    /// Each run is the start and the length of whole items of `stride` bytes, each with a `T` set at `at`.
    #[inline(always)]
    pub(super) unsafe fn gather_items<T: Copy, U>(
        &mut self,
        runs: &[(*const u8, usize)],
        (count, stride): (usize, usize),
        at: usize,
        map: impl Fn(T) -> U,
    ) {
        let mut to = self.reserve(count * size_of::<U>()).cast::<U>();
        // SAFETY: there is room for one value an item, and each is written.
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
        let pack =
            |group: [u8; 8]| (u64::from_le_bytes(group).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
        let mut bits = Vec::with_capacity(groups.len() + 1);
        bits.extend(groups.iter().map(|&group| pack(group)));
        bits.push(pack(std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0))));
        BooleanBuffer::new(Buffer::from_vec(bits), 0, bytes.len())
    }
}

/// Booleans and validity are a byte a row here, and bits once the batch is whole.
#[derive(Default)]
pub(super) struct Buffers {
    pub values: Growing,
    pub offsets: Growing,
    pub validity: Growing,
}

impl Buffers {
    /// # Safety
    /// A `T` lies at `at` in each frame, and `flag` is of the frames' plan.
    #[inline(always)]
    pub(super) unsafe fn fixed<T: Copy + Default, U: Copy>(
        &mut self,
        frames: &[Frame],
        at: usize,
        flag: Option<Flag>,
        map: impl Fn(T) -> U,
    ) {
        // SAFETY: the value and its flag are inside each frame. The host need not have initialised a null, so zero is
        // chosen in its place before anything looks at it.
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

    /// # Safety
    /// `bounds` is of the frames' plan. They lie in one allocation in the order of their addresses, and all
    /// from the first to the last is readable.
    #[inline(always)]
    pub(super) unsafe fn texts(&mut self, frames: &[Frame], bounds: Bounds, nullable: bool) {
        let (Some(first), Some(last)) = (frames.first(), frames.last()) else { return };
        let readable_end = last.start().addr() + last.len();
        let mut len = self.values.bytes.len();
        let start = len;
        let values = self.values.reserve(readable_end - first.start().addr() + SHORT).wrapping_sub(len);
        self.begin_offsets();
        let offsets = self.offsets.reserve(4 * frames.len()).cast::<i32>();
        // SAFETY: the texts are no longer than their frames, so they fit what was reserved, with
        // `SHORT` to spare. A short one is moved as `SHORT` bytes only where those are readable.
        unsafe {
            // Frames are longer than 8 bytes, so all but the last few have `SHORT` more after them.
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

    /// Takes the `rows` values so far. `children` are the arrays of the column's own plan.
    pub(super) fn finish(&mut self, column: &Column, rows: usize, children: Vec<ArrayData>) -> ArrayData {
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
            FieldType::Enum { integer, .. } => spell(column, *integer, &self.values.take()),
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

/// The offsets and the text of an enum's column, from its staged integers.
fn spell(column: &Column, integer: Integer, values: &[u8]) -> Vec<Buffer> {
    let (mut offsets, mut text) =
        (Bytes::with_capacity(4 * (values.len() / integer.bytes + 1)), Bytes::default());
    offsets.push(0i32);
    for value in values.chunks_exact(integer.bytes).map(|bytes| integer.value(bytes)) {
        match column.name_of(value) {
            Some(name) => text.extend(name.as_bytes()),
            None => {
                let mut digits = std::io::Cursor::new([0u8; 20]);
                write!(digits, "{value}").expect("an integer of 64 bits has 20 signs at most");
                text.extend(&digits.get_ref()[..digits.position() as usize]);
            }
        }
        offsets.push(text.len() as i32);
    }
    vec![offsets.into_buffer(), text.into_buffer()]
}

/// Two neighbouring words at a time, which is half the loads and stores.
///
/// # Safety
/// Two initialised words lie at `at` in each frame.
pub(super) unsafe fn gather_pair(columns: &mut [Buffers; 2], frames: &[Frame], at: usize) {
    let (groups, rest) = frames.as_chunks::<4>();
    let to = columns.each_mut().map(|column| column.values.reserve(8 * frames.len()).cast::<[u64; 4]>());
    // SAFETY: the words are inside each frame. There is room for one value a frame, and each is written.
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

/// Out of line, so that the loop over short texts keeps its values in registers.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[cold]
#[inline(never)]
unsafe fn copy_long(from: *const u8, to: *mut u8, count: usize) {
    // SAFETY: the conditions are the same.
    unsafe { ptr::copy_nonoverlapping(from, to, count) }
}

/// An array of buffers and children that transposing made for this type.
pub(super) fn array(
    data_type: &DataType,
    rows: usize,
    buffers: Vec<Buffer>,
    nulls: Option<NullBuffer>,
    children: Vec<ArrayData>,
) -> ArrayData {
    // Offsets only grow, so if the bytes fit an `i32` then each offset did.
    assert!(buffers.get(1).is_none_or(|text| i32::try_from(text.len()).is_ok()), "a batch's text fits 2 GiB");
    let builder = ArrayData::builder(data_type.clone()).len(rows).buffers(buffers).nulls(nulls);
    // SAFETY: each buffer has one entry a row, each child has the rows that the offsets count, and
    // staging validated the text.
    unsafe { builder.child_data(children).build_unchecked() }
}
