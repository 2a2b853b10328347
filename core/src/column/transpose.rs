//! Transposing: from frames to append-only column buffers, one column at a time.

use std::mem::{MaybeUninit, take};
use std::ptr;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StructArray, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use super::copy::SHORT;
use super::shape::Flag;
use super::{Block, Frame, Place, Shape};
use crate::pool::Bytes;

/// Frames that lie in one allocation, in order, with nothing between them that is being written.
#[derive(Clone, Copy)]
pub(crate) struct Chunk<'a> {
    frames: &'a [Frame<'a>],
    /// The layout of every frame, if they have one.
    layout: Option<u32>,
}

impl<'a> Chunk<'a> {
    /// # Safety
    /// All from the start of the first frame to the end of the last is readable for `'a`, the
    /// frames are in the order of their addresses, and `layout`, if given, is that of each.
    pub(crate) unsafe fn new(frames: &'a [Frame<'a>], layout: Option<u32>) -> Self {
        Self { frames, layout }
    }

    pub(crate) fn frames(&self) -> &'a [Frame<'a>] {
        self.frames
    }

    pub(crate) fn layout(&self) -> Option<u32> {
        self.layout
    }
}

/// A buffer that starts each batch at the size at which it ended the last.
#[derive(Default)]
struct Part {
    bytes: Bytes,
    expected: usize,
}

impl Part {
    #[inline]
    fn reserve(&mut self, more: usize) -> *mut u8 {
        self.bytes.reserve(if self.bytes.is_empty() { more.max(self.expected) } else { more });
        self.bytes.end()
    }

    #[inline]
    fn extend(&mut self, bytes: &[u8]) {
        self.reserve(bytes.len());
        self.bytes.extend(bytes);
    }

    /// Appends what `value` reads from each frame.
    #[inline(always)]
    fn gather<F: Copy, T: Copy>(&mut self, frames: &[F], value: impl Fn(F) -> T) {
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
struct Column {
    values: Part,
    offsets: Part,
    validity: Part,
}

impl Column {
    /// # Safety
    /// A `T` lies at `at` in each frame, and `flag` is of the frames' shape.
    #[inline(always)]
    unsafe fn fixed<T: Copy + Default, U: Copy>(
        &mut self,
        frames: &[Frame],
        at: usize,
        flag: Option<Flag>,
        map: impl Fn(T) -> U,
    ) {
        // SAFETY: as the caller vouches. The host need not have initialised a null, so zero is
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
    /// The frames are of `shape`, which has a text of that index, and are as [`Chunk::new`] requires.
    #[inline(always)]
    unsafe fn var(&mut self, frames: &[Frame], shape: &Shape, index: usize, nullable: bool) {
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
            let texts = shape.texts(index);
            for (row, frame) in early.iter().enumerate() {
                let (from, count, _) = frame.var(texts);
                ptr::copy_nonoverlapping(from, values.add(len), SHORT);
                if count > SHORT {
                    copy_long(from, values.add(len), count);
                }
                len += count;
                offsets.add(row).write_unaligned(len as i32);
            }
            for (row, frame) in late.iter().enumerate() {
                let (from, count, _) = frame.var(texts);
                copy_long(from, values.add(len), count);
                len += count;
                offsets.add(early.len() + row).write_unaligned(len as i32);
            }
            self.values.bytes.advance(len - start);
            self.offsets.bytes.advance(4 * frames.len());
            if nullable {
                self.validity.gather(frames, |frame| u8::from(frame.var(texts).2));
            }
        }
    }

    fn begin_offsets(&mut self) {
        if self.offsets.bytes.is_empty() {
            self.offsets.reserve(4);
            self.offsets.bytes.push(0i32);
        }
    }

    fn finish(&mut self, place: Place, data_type: &DataType, rows: usize) -> ArrayRef {
        let buffers = match place {
            Place::Fixed { .. } => vec![self.values.take().into_buffer()],
            Place::Bool { .. } => vec![self.values.take_bits().into_inner()],
            Place::Var { .. } => vec![self.offsets.take().into_buffer(), self.values.take().into_buffer()],
            Place::Constant(text) => return repeated(text, rows),
        };
        let nulls = (!self.validity.bytes.is_empty()).then(|| NullBuffer::new(self.validity.take_bits()));
        array(data_type.clone(), rows, buffers, nulls)
    }
}

/// Two neighbouring words at a time, which is half the loads and stores.
///
/// # Safety
/// Two initialised words lie at `at` in each frame.
unsafe fn gather_pair(columns: &mut [Column; 2], frames: &[Frame], at: usize) {
    let (groups, rest) = frames.as_chunks::<4>();
    let to = columns.each_mut().map(|column| column.values.reserve(8 * frames.len()).cast::<[u64; 4]>());
    // SAFETY: as the caller vouches. There is room for one value a frame, and each is written.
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
#[cold]
#[inline(never)]
unsafe fn copy_long(from: *const u8, to: *mut u8, count: usize) {
    // SAFETY: as the caller vouches.
    unsafe { ptr::copy_nonoverlapping(from, to, count) }
}

fn array(data_type: DataType, rows: usize, buffers: Vec<Buffer>, nulls: Option<NullBuffer>) -> ArrayRef {
    // Offsets only grow, so if the bytes fit an `i32` then each offset did.
    assert!(buffers.get(1).is_none_or(|text| i32::try_from(text.len()).is_ok()), "a batch's text fits 2 GiB");
    let builder = ArrayData::builder(data_type).len(rows).buffers(buffers).nulls(nulls);
    // SAFETY: each buffer has one entry a row, and staging validated the text.
    make_array(unsafe { builder.build_unchecked() })
}

fn repeated(text: &str, rows: usize) -> ArrayRef {
    let offsets: Vec<i32> = (0..=rows).map(|row| (row * text.len()) as i32).collect();
    array(
        DataType::Utf8,
        rows,
        vec![Buffer::from_vec(offsets), Buffer::from_vec(text.repeat(rows).into_bytes())],
        None,
    )
}

/// The rows of one layout so far.
pub(crate) struct Columns {
    shape: Shape,
    columns: Vec<Column>,
    rows: usize,
}

impl Columns {
    pub(crate) fn new(shape: Shape) -> Self {
        Self { columns: shape.places.iter().map(|_| Column::default()).collect(), shape, rows: 0 }
    }

    pub(crate) fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Appends the frames of `chunk` that are of this layout.
    pub(crate) fn append(&mut self, chunk: Chunk) {
        let id = self.shape.id;
        if chunk.layout == Some(id) {
            // SAFETY: every frame is of this shape.
            return unsafe { self.append_own(chunk.frames) };
        }
        for frames in chunk.frames.chunks(128) {
            let mut own = [frames[0]; 128];
            let mut count = 0;
            for &frame in frames {
                own[count % 128] = frame;
                count += usize::from(frame.layout() == id);
            }
            // SAFETY: these are the chunk's frames of this shape, in its order.
            unsafe { self.append_own(&own[..count]) };
        }
    }

    /// # Safety
    /// The frames are of this shape, and as [`Chunk::new`] requires.
    unsafe fn append_own(&mut self, frames: &[Frame]) {
        self.rows += frames.len();
        let (mut columns, mut places) = (&mut self.columns[..], &self.shape.places[..]);
        while let Some(((place, _), later)) = places.split_first() {
            if let Some(at) = place.word()
                && let Some(next) = later.first_chunk::<1>()
                && next[0].0.word() == Some(at + 8)
            {
                let pair;
                (pair, columns) =
                    take(&mut columns).split_first_chunk_mut().expect("a column for each place");
                // SAFETY: two words lie there in each frame.
                unsafe { gather_pair(pair, frames, at) };
                places = &later[1..];
                continue;
            }
            let column;
            (column, columns) = take(&mut columns).split_first_mut().expect("a column for each place");
            places = later;
            // SAFETY: each place is of the frames' shape, and is read at its own width.
            unsafe {
                match *place {
                    Place::Fixed { at, width: 8, flag } => column.fixed(frames, at, flag, |value: u64| value),
                    Place::Fixed { at, width: 4, flag } => column.fixed(frames, at, flag, |value: u32| value),
                    Place::Fixed { at, width: 2, flag } => column.fixed(frames, at, flag, |value: u16| value),
                    Place::Fixed { at, flag, .. } => column.fixed(frames, at, flag, |value: u8| value),
                    Place::Bool { at, flag } => {
                        column.fixed(frames, at, flag, |value: u8| u8::from(value != 0))
                    }
                    Place::Var { index: 0, nullable } => column.var(frames, &self.shape, 0, nullable),
                    Place::Var { index, nullable } => column.var(frames, &self.shape, index, nullable),
                    Place::Constant(_) => {}
                }
            }
        }
    }

    /// Appends a block of this layout.
    pub(crate) fn append_block(&mut self, block: Block) {
        assert_eq!(block.layout(), self.shape.id);
        let (rows, mut rest) = (block.rows(), block.columns());
        let mut next = |bytes: usize| rest.split_off(..bytes).expect("a block has each of its columns");
        self.rows += rows;
        for (column, (place, _)) in self.columns.iter_mut().zip(&self.shape.places) {
            let (width, flag) = match *place {
                Place::Fixed { width, flag, .. } => (width, flag),
                Place::Bool { flag, .. } => (1, flag),
                Place::Var { .. } => {
                    let (ends, start) = (next(4 * rows).as_chunks().0, column.values.bytes.len() as u32);
                    column.begin_offsets();
                    column.offsets.gather(ends, |end| u32::from_ne_bytes(end).wrapping_add(start));
                    column.values.extend(next(u32::from_ne_bytes(ends[rows - 1]) as usize));
                    continue;
                }
                Place::Constant(_) => continue,
            };
            if flag.is_some() {
                column.validity.extend(next(rows));
            }
            column.values.extend(next(width * rows));
        }
    }

    /// Takes the rows so far, of which there must be some.
    pub(crate) fn finish(&mut self) -> RecordBatch {
        let rows = take(&mut self.rows);
        let places = self.columns.iter_mut().zip(&self.shape.places).enumerate();
        let finish = |(index, (column, (place, data_type))): (_, (&mut Column, &(Place, DataType)))| {
            if self.shape.stamp_column() != Some(index) {
                return column.finish(*place, data_type, rows);
            }
            for time in column.values.bytes.as_chunks_mut().0 {
                *time = i64::from_ne_bytes(*time).div_euclid(1000).to_ne_bytes();
            }
            column.finish(*place, self.shape.schema.field(index).data_type(), rows)
        };
        let mut arrays: Vec<ArrayRef> = places.map(finish).collect();
        if self.shape.is_nested()
            && let DataType::Struct(fields) = self.shape.schema.field(Shape::ENVELOPE_COLUMNS).data_type()
        {
            let value = arrays.split_off(Shape::ENVELOPE_COLUMNS);
            arrays.push(Arc::new(StructArray::new(fields.clone(), value, None)));
        }
        RecordBatch::try_new(self.shape.schema.clone(), arrays)
            .expect("the columns were made from the schema")
    }
}
