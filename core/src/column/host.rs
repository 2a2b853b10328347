//! Reading a host's structs, and following their pointers.

use std::ffi::CStr;
use std::ffi::c_void;
use std::marker::PhantomData;

use super::fault::Cause;
use super::field::{FieldType, Form, Nulls, RawField};
use super::field::{Integer, Items};
use super::plan::{NULL_END, Part, Source};

/// Structs in a host's memory.
#[derive(Clone, Copy)]
pub struct RawRows<'a> {
    first: *const u8,
    stride: usize,
    count: usize,
    arena: &'a [u8],
}

impl<'a> RawRows<'a> {
    /// `count` structs, `stride` bytes apart, whose `Form::Arena` fields point into `arena`.
    ///
    /// # Safety
    /// For `'a`, each struct must be readable for the size of the layout that it is published with,
    /// and be what that layout says: its fields initialised and their pointers readable, except
    /// where a flag says null. The same holds for each struct that it holds or leads to. Nothing may
    /// write to any of it meanwhile.
    #[inline(always)]
    pub unsafe fn new(first: *const u8, stride: usize, count: usize, arena: &'a [u8]) -> Self {
        Self { first, stride, count, arena }
    }

    #[inline(always)]
    pub(crate) fn count(&self) -> usize {
        self.count
    }

    #[inline(always)]
    pub(super) fn stride(&self) -> usize {
        self.stride
    }

    #[inline(always)]
    pub(crate) fn arena(&self) -> &'a [u8] {
        self.arena
    }

    #[inline(always)]
    pub(crate) fn row(&self, index: usize) -> *const u8 {
        self.first.wrapping_add(index * self.stride)
    }

    /// The first row, without the arena.
    #[inline(always)]
    pub(crate) fn first(&self) -> Option<RawRow<'a>> {
        (self.count > 0).then_some(RawRow(self.first, PhantomData))
    }

    /// Leaves out the first `count`.
    #[inline(always)]
    pub(crate) fn skip(&mut self, count: usize) {
        self.count = self.count.checked_sub(count).expect("no more rows are skipped than there are");
        self.first = self.row(count);
    }
}

/// One of some [`RawRows`], small enough to pass in a register.
#[derive(Clone, Copy)]
pub(crate) struct RawRow<'a>(*const u8, PhantomData<&'a [u8]>);

impl<'a> From<RawRow<'a>> for RawRows<'a> {
    #[inline(always)]
    fn from(row: RawRow<'a>) -> Self {
        Self { first: row.0, stride: 0, count: 1, arena: &[] }
    }
}

/// Takes `count` items that lie side by side, and says whether the walk should go on. They need to
/// live only during the call.
pub type Visit = unsafe extern "C-unwind" fn(state: *mut c_void, items: *const c_void, count: usize) -> bool;

/// A container that the host walks itself. One row may be walked more than once.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Walker {
    /// Passed on to `walk`.
    pub data: *const c_void,
    /// Passed on to `walk`.
    pub length: usize,
    /// Calls `visit` with `state` for each run of items, in order.
    pub walk:
        unsafe extern "C-unwind" fn(data: *const c_void, length: usize, visit: Visit, state: *mut c_void),
}

/// The first of some bytes or items, and their count.
pub(super) type Run = (*const u8, usize);

/// What a field with a plan of its own holds.
pub(super) enum Inner<'a> {
    /// Structs at their stride.
    Structs(Run),
    /// The frames of a stored row, one after another.
    Frames(&'a [u8]),
    Walk(Walker),
}

/// One struct that is as [`RawRows::new`] requires.
#[derive(Clone, Copy)]
pub(super) struct Struct<'a> {
    pub start: *const u8,
    pub arena: &'a [u8],
}

impl<'a> Struct<'a> {
    #[inline(always)]
    pub(super) fn of(rows: &RawRows<'a>, index: usize) -> Self {
        Self { start: rows.row(index), arena: rows.arena }
    }

    /// # Safety
    /// The struct has an initialised `T` at `offset`.
    #[inline(always)]
    pub(super) unsafe fn read<T>(self, offset: usize) -> T {
        // SAFETY: the value is inside the struct, which is readable, and no alignment is assumed.
        unsafe { self.start.add(offset).cast::<T>().read_unaligned() }
    }

    /// # Safety
    /// `offset` and `nulls` are those of one of the struct's fields, which is not framed.
    #[inline(always)]
    pub(super) unsafe fn is_null(self, offset: usize, nulls: Nulls) -> bool {
        // SAFETY: the layout's check put the flag inside the struct, and allows `NullPointer` only
        // for a field that starts with a pointer.
        unsafe {
            match nulls {
                Nulls::Never => false,
                Nulls::ValidFlag(at) => self.read::<u8>(at) == 0,
                Nulls::NullFlag(at) => self.read::<u8>(at) != 0,
                Nulls::NullPointer => self.read::<*const u8>(offset).is_null(),
            }
        }
    }

    /// The run of a pointer and a count. The pointer may be null only if the count is 0.
    #[inline(always)]
    fn run(self, first: *const u8, count: usize) -> Result<Run, Cause> {
        match (first.is_null(), count) {
            (false, _) => Ok((first, count)),
            (true, 0) => Ok((self.start, 0)),
            (true, _) => Err(Cause::NullPointer),
        }
    }

    /// # Safety
    /// The struct has a pointer at `offset`, and a `usize` at `count_at`.
    #[inline(always)]
    pub(super) unsafe fn slice(self, offset: usize, count_at: usize) -> Result<Run, Cause> {
        // SAFETY: both are inside the struct.
        unsafe { self.run(self.read(offset), self.read(count_at)) }
    }

    /// # Safety
    /// The struct has a pointer at `offset`, which is null or leads to text that ends in NUL.
    #[inline(always)]
    pub(super) unsafe fn c_string(self, offset: usize) -> Result<Run, Cause> {
        // SAFETY: the text is read only if the pointer is not null.
        unsafe {
            let (text, _) = self.run(self.read(offset), 1)?;
            Ok((text, CStr::from_ptr(text.cast()).count_bytes()))
        }
    }

    /// # Safety
    /// The struct has an offset into the arena and then a count at `offset`.
    #[inline(always)]
    pub(super) unsafe fn span(self, offset: usize, stride: usize) -> Result<Run, Cause> {
        // SAFETY: both are inside the struct.
        let [start, count] = unsafe { self.read::<[u32; 2]>(offset) }.map(|n| n as usize);
        let span = self.arena.get(start..start.saturating_add(count.saturating_mul(stride)));
        span.map(|span| (span.as_ptr(), count)).ok_or(Cause::OutsideArena(self.arena.len()))
    }

    /// The part of a stored row whose end is at `end_at`, or none if it is null. The arena is the row.
    #[inline(always)]
    fn framed(self, end_at: usize, start: Option<usize>, nulls: Nulls) -> Result<Option<&'a [u8]>, Cause> {
        let read_end = |at: usize| Some(u32::from_ne_bytes(*self.arena.get(at..)?.first_chunk()?));
        let find = || {
            let end = read_end(end_at)?;
            if nulls != Nulls::Never && end & NULL_END != 0 {
                return Some(None);
            }
            let start = start.or_else(|| Some((read_end(end_at.checked_sub(4)?)? & !NULL_END) as usize))?;
            self.arena.get(start..end as usize).map(Some)
        };
        find().ok_or(Cause::OutsideArena(self.arena.len()))
    }

    /// A field's text or bytes, or none if it is null.
    ///
    /// # Safety
    /// `part` is of the struct's plan, and has no plan of its own.
    #[inline(always)]
    pub(super) unsafe fn bytes(self, part: &Part) -> Result<Option<Run>, Cause> {
        let Part { offset, source, nulls, .. } = *part;
        if let Source::Bytes(Form::Framed(start)) = source {
            return Ok(self.framed(offset, start, nulls)?.map(|bytes| (bytes.as_ptr(), bytes.len())));
        }
        // SAFETY: the field is inside the struct and has this form. It is read only if it is not
        // null, and then the host has set it, and a C string has its NUL.
        unsafe {
            if self.is_null(offset, nulls) {
                return Ok(None);
            }
            let field = self.start.add(offset);
            Ok(Some(match source {
                Source::Bytes(Form::CString) => self.c_string(offset)?,
                Source::Bytes(Form::Slice | Form::Counted(_)) => self.slice(offset, part.length_at)?,
                Source::Bytes(Form::Arena) => self.span(offset, 1)?,
                Source::Bytes(Form::Array(len)) => (field, len),
                // Miri has no `strnlen`.
                Source::Terminated(len) if cfg!(miri) => {
                    (field, (0..len).take_while(|&at| *field.add(at) != 0).count())
                }
                Source::Terminated(len) => (field, libc::strnlen(field.cast(), len)),
                Source::Bytes(Form::Framed(_)) | Source::Packed(_) | Source::Inner => (field, 0),
            }))
        }
    }

    /// What a field with a plan of its own holds, or none if it is null.
    ///
    /// # Safety
    /// `field` is that of a column of the struct's plan.
    pub(super) unsafe fn inner(self, field: &RawField) -> Result<Option<Inner<'a>>, Cause> {
        let RawField { offset, nulls, ref kind, .. } = *field;
        if let FieldType::StructFrame { start, .. } = *kind {
            return Ok(self.framed(offset, start, nulls)?.map(Inner::Frames));
        }
        if let Some((Items::Framed { start, packed }, stride)) = kind.items() {
            let items = |bytes: &'a [u8]| match packed {
                true => Inner::Structs((bytes.as_ptr(), bytes.len() / stride)),
                false => Inner::Frames(bytes),
            };
            return Ok(self.framed(offset, start, nulls)?.map(items));
        }
        // SAFETY: the field is inside the struct and has this type. It is read only if it is not
        // null, and then the host has set it.
        unsafe {
            if self.is_null(offset, nulls) {
                return Ok(None);
            }
            if let Some((items, stride)) = kind.items() {
                return self.items(offset, items, stride).map(Some);
            }
            let is_pointer = matches!(kind, FieldType::StructPointer { .. });
            let start = if is_pointer { self.read(offset) } else { self.start.add(offset) };
            Ok(Some(Inner::Structs(self.run(start, 1)?)))
        }
    }

    /// # Safety
    /// The struct has such a list at `offset`, which is not null.
    unsafe fn items(self, offset: usize, items: Items, stride: usize) -> Result<Inner<'a>, Cause> {
        // SAFETY: the layout's check put the list's members and its count inside the struct.
        unsafe {
            let read_count = |at: usize, count: Integer| {
                let count = count.value(std::slice::from_raw_parts(self.start.add(at), count.bytes));
                usize::try_from(count).map_err(|_| Cause::Other(format!("has a count of {count}")))
            };
            Ok(Inner::Structs(match items {
                Items::Array(count) => (self.start.add(offset), count),
                Items::Filled { capacity, count_at, count } => match read_count(count_at, count)? {
                    count if count <= capacity => (self.start.add(offset), count),
                    count => {
                        return Err(Cause::Other(format!("has a count of {count}, and room for {capacity}")));
                    }
                },
                Items::Counted { count_at, count } => {
                    self.run(self.read(offset), read_count(count_at, count)?)?
                }
                Items::Slice => self.slice(offset, offset + size_of::<usize>())?,
                Items::Range => {
                    let [begin, end] = self.read::<[*const u8; 2]>(offset);
                    let bytes = end.addr().checked_sub(begin.addr()).filter(|bytes| bytes % stride == 0);
                    let wrong = || Cause::Other("ends before it begins, or inside an item".into());
                    self.run(begin, bytes.ok_or_else(wrong)? / stride)?
                }
                Items::Arena => self.span(offset, stride)?,
                Items::Walk => {
                    let walk = offset + std::mem::offset_of!(Walker, walk);
                    self.run(self.read(walk), 1)?;
                    return Ok(Inner::Walk(self.read(offset)));
                }
                Items::Framed { .. } => (self.start, 0),
            }))
        }
    }
}
