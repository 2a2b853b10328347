//! Stages many rows of one call at once, a column at a time.
//!
//! Transposing frames is most of an egress's work, so it limits a caller that publishes whole slices. Such a
//! caller can write columns as cheaply as frames, and the egress then only copies those columns.
//! ```text
//! block:  length │ layout and BLOCK │ rows │ each column in turn
//!          u32   │       u32        │ u32  │
//!
//! number or boolean:  a byte a row for validity, if it can be null │ the values
//! text or bytes:      the same                                     │ the end of each row's text, a u32 │ the texts
//! ```

use std::mem::MaybeUninit;
use std::slice;

use super::copy::{SHORT, ShortCopy};
use super::encode::FrameOutput;
use super::fault::FaultCause;
use super::field::{FieldType, Form, Nulls};
use super::frame::Frame;
use super::host::{HostStruct, RawRows, RawSlice};
use super::plan::{FlagByte, HEADER, PartPlan, PartSource, PlanColumn, ValuePlace};
use super::shape::LayoutShape;
use super::verify::check_text;
use super::verify::is_within;

/// The bit of the layout number that marks a frame as a block.
const BLOCK: u32 = 1 << 31;
const BLOCK_HEADER: usize = HEADER + 4;
/// The smallest block. Fewer rows are quicker to stage as frames.
pub(super) const FEWEST_ROWS: usize = if cfg!(any(loom, miri)) { 2 } else { 16 };
/// The most bytes of structs that go into one block. The structs are read once for each column, so they must
/// stay in the first-level cache.
pub(super) const STRUCT_BYTES: usize = 12 << 10;

/// A complete block that staging wrote.
#[derive(Clone, Copy)]
pub(crate) struct Block<'a>(Frame<'a>);

impl<'a> Block<'a> {
    #[inline(always)]
    pub(crate) fn of(frame: Frame<'a>) -> Option<Self> {
        (frame.layout() & BLOCK != 0).then_some(Self(frame))
    }

    pub(crate) fn layout(self) -> u32 {
        self.0.layout() & !BLOCK
    }

    pub(crate) fn rows(self) -> usize {
        // SAFETY: The third `u32` of every block is its row count.
        unsafe { self.0.read::<u32>(HEADER) as usize }
    }

    pub(crate) fn columns(self) -> &'a [u8] {
        // SAFETY: staging initialised every byte of the block.
        unsafe { slice::from_raw_parts(self.0.start().add(BLOCK_HEADER), self.0.len() - BLOCK_HEADER) }
    }
}

/// Writes one block. Its methods return `None` if a value is invalid or does not fit.
struct BlockWriter<'a> {
    rows: RawRows<'a>,
    count: usize,
    out: FrameOutput,
}

impl BlockWriter<'_> {
    /// Appends the integer that `value` reads from each struct, and returns the bytes that were appended.
    #[inline(always)]
    fn gather<T>(&mut self, value: impl Fn(HostStruct) -> T) -> Option<&[u8]> {
        let bytes = self.count * size_of::<T>();
        let (to, rows) = (self.out.claim(bytes).ok()?, self.rows);
        // SAFETY: Room for one value per row was claimed, and each value is written.
        unsafe {
            // The loop is unrolled by four, since its own overhead would cost as much as the values.
            let (values, grouped) = (to.cast::<T>(), self.count & !3);
            for first in (0..grouped).step_by(4) {
                for index in [first, first + 1, first + 2, first + 3] {
                    values.add(index).write_unaligned(value(HostStruct::of(&rows, index)));
                }
            }
            for index in grouped..self.count {
                values.add(index).write_unaligned(value(HostStruct::of(&rows, index)));
            }
            Some(slice::from_raw_parts(to, bytes))
        }
    }

    /// Appends a fixed-width column, passing each value through `map`.
    ///
    /// # Safety
    /// `column` belongs to the rows' plan and is as wide as `T`, which is an integer type.
    #[inline(always)]
    unsafe fn fixed<T: Copy + Default>(&mut self, column: &PlanColumn, map: impl Fn(T) -> T) -> Option<()> {
        let at = column.field.offset;
        // SAFETY: The value and its flag are inside each struct. The value of a null may be uninitialised, so
        // zero is selected in its place before the value is used.
        let values = unsafe {
            match FlagByte::of(column.field.nulls) {
                None => self.gather(move |row| map(row.read(at))),
                Some(flag) => {
                    let is_valid = move |row: HostStruct| (row.read::<u8>(flag.at) == 0) != flag.zero_is_null;
                    self.gather(move |row| u8::from(is_valid(row)))?;
                    let zero = MaybeUninit::new(T::default());
                    self.gather(move |row| {
                        map(std::hint::select_unpredictable(is_valid(row), row.read(at), zero).assume_init())
                    })
                }
            }
        };
        let mut values = values?.chunks_exact(size_of::<T>());
        column.largest.is_none_or(|largest| values.all(|value| is_within(value, largest))).then_some(())
    }

    /// Appends and validates a column of text or bytes.
    ///
    /// # Safety
    /// `find` returns the column's readable text in each struct, and the processor supports `C`.
    #[inline(always)]
    unsafe fn texts<C: ShortCopy>(
        &mut self,
        column: &PlanColumn,
        is_nullable: bool,
        find: impl Fn(HostStruct) -> Result<Option<RawSlice>, FaultCause>,
    ) -> Option<()> {
        let (count, kind) = (self.count, &column.field.kind);
        let validity = self.out.claim(if is_nullable { count } else { 0 }).ok()?;
        let ends = self.out.claim(4 * count).ok()?.cast::<u32>();
        let (texts, mut out, rows) = (self.out.claim(0).ok()?, self.out.rest(), self.rows);
        // SAFETY: Room for the validity bytes and the ends was claimed, and `append` claims room for the
        // texts. No byte is read back before it is written.
        unsafe {
            let mut next = HostStruct::of(&rows, 0);
            for row in 0..count {
                let text = find(next).ok()?;
                next.start = next.start.wrapping_add(rows.stride());
                if let Some(text) = text {
                    out.append::<C>(text).ok()?;
                }
                if is_nullable {
                    validity.add(row).write(text.is_some().into());
                }
                ends.add(row).write_unaligned(out.len as u32);
            }
            self.out.len += out.len;
            let whole = slice::from_raw_parts(texts, out.len);
            let end = move |row: usize| ends.add(row).read_unaligned() as usize;
            let is_valid = match kind {
                FieldType::Json(_) => (0..count).all(move |row| {
                    let is_null = is_nullable && *validity.add(row) == 0;
                    let start = if row == 0 { 0 } else { end(row - 1) };
                    is_null || check_text(&whole[start..end(row)], kind).is_ok()
                }),
                // If the concatenation is UTF-8, so is each text that ends on a character boundary.
                FieldType::Text(_) if !out.is_ascii() => simdutf8::basic::from_utf8(whole)
                    .is_ok_and(|whole| (0..count).all(|row| whole.is_char_boundary(end(row)))),
                _ => true,
            };
            is_valid.then_some(())
        }
    }

    /// [`Self::texts`] for a column that is never null, which is the usual case and gets a loop of its own.
    ///
    /// # Safety
    /// `find` returns the column's text in each struct, and the processor supports `C`.
    #[inline(always)]
    unsafe fn required_texts<C: ShortCopy>(
        &mut self,
        column: &PlanColumn,
        find: impl Fn(HostStruct) -> Result<RawSlice, FaultCause>,
    ) -> Option<()> {
        // SAFETY: The processor supports `C`, and `find` returns each struct's text.
        unsafe {
            C::in_own_function(
                #[inline(always)]
                move || self.texts::<C>(column, false, move |row| find(row).map(Some)),
            )
        }
    }
}

/// Writes up to `most` of `rows` as one block, and returns the number of rows and of bytes.
///
/// Returns `None` if a field of the layout has an inner plan, if too few rows fit, or if any row is invalid.
/// The caller then stages row by row.
///
/// # Safety
/// `room` is below 2 GiB, and unless it is 0, `to` is writable for `room + SLACK` bytes. The processor
/// supports `C`.
#[inline(always)]
pub(super) unsafe fn encode_block<C: ShortCopy>(
    shape: &LayoutShape,
    rows: &RawRows,
    most: usize,
    to: *mut u8,
    room: usize,
) -> Option<(usize, usize)> {
    let (plan, fixed_bytes, most) = (&shape.plan, shape.block_row_bytes?, most.min(rows.count()));
    if most < FEWEST_ROWS {
        return None;
    }
    // SAFETY: The output has `room` bytes. There are `count` rows, each a struct of the plan, and no part has
    // an inner plan. Each column is read at its own width, and each part in its own form.
    unsafe {
        let mut writer = BlockWriter { rows: *rows, count: 0, out: FrameOutput::new(to, room, false) };
        writer.out.claim(BLOCK_HEADER).ok()?;
        // Estimate the size of the texts from the first row, so that a block seldom runs out of room.
        let length =
            |part: &PartPlan| HostStruct::of(rows, 0).bytes(part).ok().flatten().map_or(0, |(_, len)| len);
        let text_bytes: usize = plan.parts.iter().map(|part| SHORT.max(2 * length(part).min(room))).sum();
        let fitting = (room - BLOCK_HEADER) / (fixed_bytes + text_bytes);
        writer.count = most.min(fitting).min(FEWEST_ROWS.max(STRUCT_BYTES / plan.size));
        if writer.count < FEWEST_ROWS {
            return None;
        }
        let mut parts = plan.parts.iter();
        for column in &plan.columns {
            match column.place {
                ValuePlace::Fixed { width: 16, .. } => writer.fixed(column, |value: u128| value),
                ValuePlace::Fixed { width: 8, .. } => writer.fixed(column, |value: u64| value),
                ValuePlace::Fixed { width: 4, .. } => writer.fixed(column, |value: u32| value),
                ValuePlace::Fixed { width: 2, .. } => writer.fixed(column, |value: u16| value),
                ValuePlace::Fixed { .. } => writer.fixed(column, |value: u8| value),
                ValuePlace::Bool { .. } => writer.fixed(column, |value: u8| u8::from(value != 0)),
                _ => match *parts.next()? {
                    PartPlan {
                        source: PartSource::Bytes(Form::Slice),
                        nulls: Nulls::Never,
                        offset,
                        length_at,
                        ..
                    } => writer.required_texts::<C>(column, move |row| row.slice(offset, length_at)),
                    PartPlan {
                        source: PartSource::Bytes(Form::Arena), nulls: Nulls::Never, offset, ..
                    } => writer.required_texts::<C>(column, move |row| row.span(offset, 1)),
                    ref part => writer.texts::<C>(
                        column,
                        column.is_nullable(),
                        #[inline(always)]
                        |row| row.bytes(part),
                    ),
                },
            }?;
        }
        to.cast::<[u32; 3]>().write_unaligned([writer.out.len as u32, shape.id | BLOCK, writer.count as u32]);
        Some((writer.count, writer.out.len))
    }
}
