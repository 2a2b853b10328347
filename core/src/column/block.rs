//! Staging many rows of one call at once, a column at a time.
//!
//! Transposing frames is most of an egress's work, and holds back a caller that has whole slices.
//! Such a caller can make the columns as cheaply as frames, and the egress then only copies them.
//!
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
use super::encode::Output;
use super::fault::Cause;
use super::field::{FieldType, Form, Nulls};
use super::frame::Frame;
use super::host::{RawRows, Run, Struct};
use super::plan::{Column, Flag, HEADER, Part, Place, Source};
use super::shape::Shape;
use super::verify::check_text;
use super::verify::is_within;

/// The bit of a layout's number that makes a frame a block.
const BLOCK: u32 = 1 << 31;
const BLOCK_HEADER: usize = HEADER + 4;
/// Fewer rows are quicker as frames.
pub(super) const FEWEST_ROWS: usize = if cfg!(any(loom, miri)) { 2 } else { 16 };
/// The structs are read once for each column, so they must stay in the first-level cache.
pub(super) const STRUCT_BYTES: usize = 12 << 10;

/// A whole block, as staging wrote it.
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
        // SAFETY: that is every block's third word.
        unsafe { self.0.read::<u32>(HEADER) as usize }
    }

    pub(crate) fn columns(self) -> &'a [u8] {
        // SAFETY: staging initialised every byte of the block.
        unsafe { slice::from_raw_parts(self.0.start().add(BLOCK_HEADER), self.0.len() - BLOCK_HEADER) }
    }
}

/// A block while it is written. Its methods return `None` if a value is bad or does not fit.
struct Draft<'a> {
    rows: RawRows<'a>,
    count: usize,
    out: Output,
}

impl Draft<'_> {
    /// Appends the integer that `value` reads from each struct, and returns the bytes of them all.
    #[inline(always)]
    fn gather<T>(&mut self, value: impl Fn(Struct) -> T) -> Option<&[u8]> {
        let bytes = self.count * size_of::<T>();
        let (to, rows) = (self.out.claim(bytes).ok()?, self.rows);
        // SAFETY: room for a value a row was claimed, and each is written.
        unsafe {
            // Four at a time, since the loop would cost as much as the values.
            let (values, grouped) = (to.cast::<T>(), self.count & !3);
            for first in (0..grouped).step_by(4) {
                for index in [first, first + 1, first + 2, first + 3] {
                    values.add(index).write_unaligned(value(Struct::of(&rows, index)));
                }
            }
            for index in grouped..self.count {
                values.add(index).write_unaligned(value(Struct::of(&rows, index)));
            }
            Some(slice::from_raw_parts(to, bytes))
        }
    }

    /// # Safety
    /// The column is of the rows' plan, and is as wide as `T`, which is an integer.
    #[inline(always)]
    unsafe fn fixed<T: Copy + Default>(&mut self, column: &Column, map: impl Fn(T) -> T) -> Option<()> {
        let at = column.field.offset;
        // SAFETY: the value and its flag are inside each struct. A null need not be initialised, so
        // zero takes its place unseen.
        let values = unsafe {
            match Flag::of(column.field.nulls) {
                None => self.gather(move |row| map(row.read(at))),
                Some(flag) => {
                    let is_valid = move |row: Struct| (row.read::<u8>(flag.at) == 0) != flag.zero_is_null;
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

    /// # Safety
    /// `find` gives the column's text in each struct, and a `C` exists.
    #[inline(always)]
    unsafe fn texts<C: ShortCopy>(
        &mut self,
        column: &Column,
        is_nullable: bool,
        find: impl Fn(Struct) -> Result<Option<Run>, Cause>,
    ) -> Option<()> {
        let (count, kind) = (self.count, &column.field.kind);
        let validity = self.out.claim(if is_nullable { count } else { 0 }).ok()?;
        let ends = self.out.claim(4 * count).ok()?.cast::<u32>();
        let (texts, mut out, rows) = (self.out.claim(0).ok()?, self.out.rest(), self.rows);
        // SAFETY: room for the validity and the ends was claimed, and `append` claims that of the texts.
        // Nothing is read back before it is written.
        unsafe {
            let mut next = Struct::of(&rows, 0);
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
            let is_right = match kind {
                FieldType::Json(_) => (0..count).all(move |row| {
                    is_nullable && *validity.add(row) == 0
                        || check_text(&whole[row.checked_sub(1).map_or(0, end)..end(row)], kind).is_ok()
                }),
                // If the whole is UTF-8, so is each piece that ends between two characters.
                FieldType::Text(_) if !out.is_ascii => simdutf8::basic::from_utf8(whole)
                    .is_ok_and(|whole| (0..count).all(|row| whole.is_char_boundary(end(row)))),
                _ => true,
            };
            is_right.then_some(())
        }
    }
}

/// Writes up to `most` of `rows` as one block, and returns how many, and its length.
///
/// Returns `None` if the layout has fields with plans of their own, if too few rows fit, or if any of
/// them is invalid. The caller then stages row by row.
///
/// # Safety
/// `room` is below 2 GiB, and unless it is 0, `to` is writable for `room + SLACK` bytes. A `C` exists.
#[inline(always)]
pub(super) unsafe fn encode_block<C: ShortCopy>(
    shape: &Shape,
    rows: &RawRows,
    most: usize,
    to: *mut u8,
    room: usize,
) -> Option<(usize, usize)> {
    let (plan, fixed_bytes, most) = (&shape.plan, shape.block_row_bytes?, most.min(rows.count()));
    if most < FEWEST_ROWS {
        return None;
    }
    // SAFETY: the output has its room. There are `count` rows, each a struct of the plan, and no part
    // has a plan of its own. Each column is read at its own width, and each part in its own form.
    unsafe {
        let mut draft = Draft { rows: *rows, count: 0, out: Output::new(to, room, false) };
        draft.out.claim(BLOCK_HEADER).ok()?;
        // A guess from the first row, so that a block is seldom begun in vain.
        let length = |part: &Part| Struct::of(rows, 0).bytes(part).ok().flatten().map_or(0, |(_, len)| len);
        let text_bytes: usize = plan.parts.iter().map(|part| SHORT.max(2 * length(part).min(room))).sum();
        let fitting = (room - BLOCK_HEADER) / (fixed_bytes + text_bytes);
        draft.count = most.min(fitting).min(FEWEST_ROWS.max(STRUCT_BYTES / plan.size));
        if draft.count < FEWEST_ROWS {
            return None;
        }
        let mut parts = plan.parts.iter();
        for column in &plan.columns {
            match column.place {
                Place::Fixed { width: 16, .. } => draft.fixed(column, |value: u128| value),
                Place::Fixed { width: 8, .. } => draft.fixed(column, |value: u64| value),
                Place::Fixed { width: 4, .. } => draft.fixed(column, |value: u32| value),
                Place::Fixed { width: 2, .. } => draft.fixed(column, |value: u16| value),
                Place::Fixed { .. } => draft.fixed(column, |value: u8| value),
                Place::Bool { .. } => draft.fixed(column, |value: u8| u8::from(value != 0)),
                _ => match *parts.next()? {
                    Part {
                        source: Source::Bytes(Form::Slice),
                        nulls: Nulls::Never,
                        offset,
                        length_at,
                        ..
                    } => draft.texts::<C>(column, false, |row| row.slice(offset, length_at).map(Some)),
                    Part { source: Source::Bytes(Form::Arena), nulls: Nulls::Never, offset, .. } => {
                        draft.texts::<C>(column, false, |row| row.span(offset, 1).map(Some))
                    }
                    ref part => draft.texts::<C>(
                        column,
                        column.is_nullable(),
                        #[inline(always)]
                        |row| row.bytes(part),
                    ),
                },
            }?;
        }
        to.cast::<[u32; 3]>().write_unaligned([draft.out.len as u32, shape.id | BLOCK, draft.count as u32]);
        Some((draft.count, draft.out.len))
    }
}
