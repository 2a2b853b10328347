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
//! text or bytes:      the end of each row's text, a u32            │ the texts
//! ```

use std::mem::MaybeUninit;
use std::slice;

use super::copy::{SHORT, ShortCopy};
use super::shape::{Check, Flag, HEADER, Var, WORD};
use super::stage::{append, slice_at, span_at};
use super::{Form, Frame, Place, RawRows, Shape};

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

/// A block while it is written.
struct Draft<'a> {
    rows: RawRows<'a>,
    count: usize,
    at: *mut u8,
    /// The room for text that is left.
    spare: usize,
}

impl Draft<'_> {
    /// Appends what `value` reads from each struct.
    ///
    /// # Safety
    /// There is room for that.
    #[inline(always)]
    unsafe fn gather<T>(&mut self, value: impl Fn(*const u8) -> T) {
        let to = self.at.cast::<T>();
        // SAFETY: as the caller vouches.
        unsafe {
            (0..self.count).for_each(|row| to.add(row).write_unaligned(value(self.rows.row(row))));
            self.at = to.add(self.count).cast();
        }
    }

    /// # Safety
    /// A `T` lies at `at` in each struct, and so does the flag. There is room for both.
    #[inline(always)]
    unsafe fn fixed<T: Copy + Default>(&mut self, at: usize, flag: Option<Flag>, map: impl Fn(T) -> T) {
        // SAFETY: as the caller vouches. A null need not be initialised, so zero takes its place unseen.
        unsafe {
            let read = |row: *const u8| row.add(at).cast::<MaybeUninit<T>>().read_unaligned();
            let Some(flag) = flag else { return self.gather(|row| map(read(row).assume_init())) };
            let is_valid = |row: *const u8| (*row.add(flag.at) == 0) != flag.zero_is_null;
            self.gather(|row| u8::from(is_valid(row)));
            let zero = MaybeUninit::new(T::default());
            self.gather(|row| {
                map(std::hint::select_unpredictable(is_valid(row), read(row), zero).assume_init())
            });
        }
    }

    /// Gives nothing if a text is bad, or does not fit.
    ///
    /// # Safety
    /// `find` gives each struct's text. There is room for the ends, `spare` and the slack, and a `C` exists.
    #[inline(always)]
    unsafe fn texts<C: ShortCopy>(
        &mut self,
        var: &Var,
        find: impl Fn(*const u8) -> Option<(*const u8, usize)>,
    ) -> Option<()> {
        // SAFETY: as the caller vouches, and each length is checked against the room.
        unsafe {
            let Self { rows, count, spare, .. } = *self;
            let (ends, texts, mut len) = (self.at.cast::<u32>(), self.at.add(4 * count), 0);
            for row in 0..count {
                let (from, bytes) = find(rows.row(row).add(var.offset))?;
                append::<C>(from, bytes, texts, len, spare).ok()?;
                len += bytes;
                ends.add(row).write_unaligned(len as u32);
            }
            let whole = slice::from_raw_parts(texts, len);
            if var.check == Check::Utf8 && !whole.is_ascii() {
                // If the whole is UTF-8, so is each piece that ends between two characters.
                let whole = simdutf8::basic::from_utf8(whole).ok()?;
                let is_whole = |row| whole.is_char_boundary(ends.add(row).read_unaligned() as usize);
                (0..count).all(is_whole).then_some(())?;
            }
            (self.at, self.spare) = (texts.add(len), spare - len);
        }
        Some(())
    }
}

impl Shape {
    /// Writes up to `most` of `rows` as one block, and returns how many, and its length. It declines
    /// what the quick way of a frame would for its layout, and rows among which one is bad.
    ///
    /// # Safety
    /// `to` is writable for `room + SLACK` bytes, `room` is below 2 GiB, and a `C` exists.
    #[inline(always)]
    pub(crate) unsafe fn stage_block<C: ShortCopy>(
        &self,
        rows: &RawRows,
        most: usize,
        to: *mut u8,
        room: usize,
    ) -> Option<(usize, usize)> {
        if most.min(rows.count()) < FEWEST_ROWS || self.envelope.is_some() || self.quick.longest > room {
            return None;
        }
        // A guess from the first row, so that a block is seldom begun in vain.
        // SAFETY: the layout was checked against the struct's size, and the text is of these two forms.
        let length = |var: &Var| unsafe {
            let field = rows.row(0).add(var.offset);
            let text = if var.form == Form::Arena { span_at(field, rows.arena) } else { slice_at(field) };
            text.map_or(0, |(_, len)| len)
        };
        let text_bytes: usize = self.vars.iter().map(|var| SHORT.max(2 * length(var).min(room))).sum();
        let row_bytes = (self.block_row_bytes + text_bytes).max(1);
        let room = room.checked_sub(BLOCK_HEADER)?;
        let count =
            most.min(rows.count()).min(room / row_bytes).min(FEWEST_ROWS.max(STRUCT_BYTES / self.size));
        if count < FEWEST_ROWS {
            return None;
        }
        let in_struct = |at: usize| self.words[(at - HEADER) / WORD] as usize + at % WORD;
        let own = |flag: Option<Flag>| flag.map(|flag| Flag { at: in_struct(flag.at), ..flag });
        // SAFETY: `block_row_bytes` covers all but the text, which gets the rest of the room. The
        // layout was checked against the struct's size, and `RawRows` vouches for its contents.
        unsafe {
            let spare = room - count * self.block_row_bytes;
            let mut draft = Draft { rows: *rows, count, at: to.add(BLOCK_HEADER), spare };
            for (place, _) in &self.places {
                match *place {
                    Place::Fixed { at, width: 8, flag } => {
                        draft.fixed(in_struct(at), own(flag), |value: u64| value)
                    }
                    Place::Fixed { at, width: 4, flag } => {
                        draft.fixed(in_struct(at), own(flag), |value: u32| value)
                    }
                    Place::Fixed { at, width: 2, flag } => {
                        draft.fixed(in_struct(at), own(flag), |value: u16| value)
                    }
                    Place::Fixed { at, flag, .. } => draft.fixed(in_struct(at), own(flag), |value: u8| value),
                    Place::Bool { at, flag } => {
                        draft.fixed(in_struct(at), own(flag), |value: u8| u8::from(value != 0))
                    }
                    Place::Var { index, .. } if self.vars[index].form == Form::Arena => {
                        draft.texts::<C>(&self.vars[index], |field| span_at(field, rows.arena))?
                    }
                    Place::Var { index, .. } => {
                        draft.texts::<C>(&self.vars[index], |field| slice_at(field))?
                    }
                    Place::Constant(_) => {}
                }
            }
            let len = draft.at.offset_from_unsigned(to);
            to.cast::<[u32; 3]>().write_unaligned([len as u32, self.id | BLOCK, count as u32]);
            Some((count, len))
        }
    }
}

/// What a row takes in a block, apart from its text.
pub(super) fn row_bytes(places: &[Place]) -> usize {
    let bytes = |place: &Place| match *place {
        Place::Fixed { width, flag, .. } => width + usize::from(flag.is_some()),
        Place::Bool { flag, .. } => 1 + usize::from(flag.is_some()),
        Place::Var { .. } => 4,
        Place::Constant(_) => 0,
    };
    places.iter().map(bytes).sum()
}
