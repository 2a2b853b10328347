//! Reading a host's structs, and following their pointers.

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;

use super::fault::FaultCause;
use super::field::{FieldType, Form, Integer, Items, Nulls, RawField};
use super::plan::{NULL_END, PartPlan, PartSource};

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
    /// During `'a`, each struct must be readable for the size of the layout that it is published with, and
    /// must match that layout: its fields are initialised and their pointers are readable, except where a
    /// flag says null. The same holds for each struct that it contains or points to. Nothing may write to any
    /// of that memory meanwhile.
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

    /// Skips the first `count` rows.
    #[inline(always)]
    pub(crate) fn skip(&mut self, count: usize) {
        self.count = self.count.checked_sub(count).expect("no more rows are skipped than there are");
        self.first = self.row(count);
    }
}

/// One row of a [`RawRows`], small enough to pass in a register.
#[derive(Clone, Copy)]
pub(crate) struct RawRow<'a>(*const u8, PhantomData<&'a [u8]>);

impl<'a> From<RawRow<'a>> for RawRows<'a> {
    #[inline(always)]
    fn from(row: RawRow<'a>) -> Self {
        Self { first: row.0, stride: 0, count: 1, arena: &[] }
    }
}

/// Receives `count` adjacent items, and returns whether the walk should go on. The items need to live only
/// during the call.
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

/// A pointer to the first of some bytes or items, and their count.
pub(super) type RawSlice = (*const u8, usize);

/// The value of a field that has an inner plan.
pub(super) enum InnerValue<'a> {
    /// Adjacent structs.
    Structs(RawSlice),
    /// The frames of a stored row, one after another.
    Frames(&'a [u8]),
    Walk(Walker),
}

/// One host struct that meets the requirements of [`RawRows::new`].
#[derive(Clone, Copy)]
pub(super) struct HostStruct<'a> {
    pub start: *const u8,
    pub arena: &'a [u8],
}

impl<'a> HostStruct<'a> {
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
    /// `offset` and `nulls` belong to one of the struct's fields, and that field is not framed.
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

    /// Checks a pointer and a count. The pointer may be null only if the count is 0.
    #[inline(always)]
    fn checked_slice(self, first: *const u8, count: usize) -> Result<RawSlice, FaultCause> {
        match (first.is_null(), count) {
            (false, _) => Ok((first, count)),
            (true, 0) => Ok((self.start, 0)),
            (true, _) => Err(FaultCause::NullPointer),
        }
    }

    /// # Safety
    /// The struct has a pointer at `offset`, and a `usize` at `count_at`.
    #[inline(always)]
    pub(super) unsafe fn slice(self, offset: usize, count_at: usize) -> Result<RawSlice, FaultCause> {
        // SAFETY: both are inside the struct.
        unsafe { self.checked_slice(self.read(offset), self.read(count_at)) }
    }

    /// # Safety
    /// The struct has a pointer at `offset`, which is null or leads to text that ends in NUL.
    #[inline(always)]
    pub(super) unsafe fn c_string(self, offset: usize) -> Result<RawSlice, FaultCause> {
        // SAFETY: the text is read only if the pointer is not null.
        unsafe {
            let (text, _) = self.checked_slice(self.read(offset), 1)?;
            Ok((text, CStr::from_ptr(text.cast()).count_bytes()))
        }
    }

    /// Returns the items of `stride` bytes that a field refers to in the arena.
    ///
    /// # Safety
    /// At `offset` the struct has two `u32`s: an offset into the arena, and a count.
    #[inline(always)]
    pub(super) unsafe fn span(self, offset: usize, stride: usize) -> Result<RawSlice, FaultCause> {
        // SAFETY: both are inside the struct.
        let [start, count] = unsafe { self.read::<[u32; 2]>(offset) }.map(|n| n as usize);
        let span = self.arena.get(start..start.saturating_add(count.saturating_mul(stride)));
        span.map(|span| (span.as_ptr(), count)).ok_or(FaultCause::OutsideArena(self.arena.len()))
    }

    /// Returns the part of a stored row whose end offset is at `end_at`, or `None` if the part is null. For a
    /// stored row, the arena is the row's own frame.
    #[inline(always)]
    fn framed(
        self,
        end_at: usize,
        start: Option<usize>,
        nulls: Nulls,
    ) -> Result<Option<&'a [u8]>, FaultCause> {
        let read_end = |at: usize| Some(u32::from_ne_bytes(*self.arena.get(at..)?.first_chunk()?));
        let find = || {
            let end = read_end(end_at)?;
            if nulls != Nulls::Never && end & NULL_END != 0 {
                return Some(None);
            }
            let start = start.or_else(|| Some((read_end(end_at.checked_sub(4)?)? & !NULL_END) as usize))?;
            self.arena.get(start..end as usize).map(Some)
        };
        find().ok_or(FaultCause::OutsideArena(self.arena.len()))
    }

    /// Returns a field's text or bytes, or `None` if the field is null.
    ///
    /// # Safety
    /// `part` belongs to the struct's plan, and has no inner plan.
    #[inline(always)]
    pub(super) unsafe fn bytes(self, part: &PartPlan) -> Result<Option<RawSlice>, FaultCause> {
        let PartPlan { offset, source, nulls, .. } = *part;
        if let PartSource::Bytes(Form::Framed(start)) = source {
            return Ok(self.framed(offset, start, nulls)?.map(|bytes| (bytes.as_ptr(), bytes.len())));
        }
        // SAFETY: The field is inside the struct and has this form. It is read only if it is not null, in
        // which case the host has initialised it, and a C string ends in NUL.
        unsafe {
            if self.is_null(offset, nulls) {
                return Ok(None);
            }
            let field = self.start.add(offset);
            Ok(Some(match source {
                PartSource::Bytes(Form::CString) => self.c_string(offset)?,
                PartSource::Bytes(Form::Slice | Form::Counted(_)) => self.slice(offset, part.length_at)?,
                PartSource::Bytes(Form::Arena) => self.span(offset, 1)?,
                PartSource::Bytes(Form::Array(len)) => (field, len),
                // Miri has no `strnlen`.
                PartSource::Terminated(len) if cfg!(miri) => {
                    (field, (0..len).take_while(|&at| *field.add(at) != 0).count())
                }
                PartSource::Terminated(len) => (field, libc::strnlen(field.cast(), len)),
                PartSource::Bytes(Form::Framed(_)) | PartSource::Packed(_) | PartSource::Inner => (field, 0),
            }))
        }
    }

    /// Returns the value of a field that has an inner plan, or `None` if the field is null.
    ///
    /// # Safety
    /// `field` belongs to a column of the struct's plan.
    pub(super) unsafe fn inner(self, field: &RawField) -> Result<Option<InnerValue<'a>>, FaultCause> {
        let RawField { offset, nulls, ref kind, .. } = *field;
        if let FieldType::StructFrame { start, .. } = *kind {
            return Ok(self.framed(offset, start, nulls)?.map(InnerValue::Frames));
        }
        if let Some((Items::Framed { start, packed }, stride)) = kind.items() {
            let items = |bytes: &'a [u8]| match packed {
                true => InnerValue::Structs((bytes.as_ptr(), bytes.len() / stride)),
                false => InnerValue::Frames(bytes),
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
            Ok(Some(InnerValue::Structs(self.checked_slice(start, 1)?)))
        }
    }

    /// # Safety
    /// At `offset` the struct has a list that is not null, and that `items` and `stride` describe.
    unsafe fn items(self, offset: usize, items: Items, stride: usize) -> Result<InnerValue<'a>, FaultCause> {
        // SAFETY: the layout's check put the list's members and its count inside the struct.
        unsafe {
            let read_count = |at: usize, count: Integer| {
                let count = count.value(std::slice::from_raw_parts(self.start.add(at), count.bytes));
                usize::try_from(count).map_err(|_| FaultCause::Other(format!("has a count of {count}")))
            };
            Ok(InnerValue::Structs(match items {
                Items::Array(count) => (self.start.add(offset), count),
                Items::Filled { capacity, count_at, count } => match read_count(count_at, count)? {
                    count if count <= capacity => (self.start.add(offset), count),
                    count => {
                        return Err(FaultCause::Other(format!(
                            "has a count of {count}, and room for {capacity}"
                        )));
                    }
                },
                Items::Counted { count_at, count } => {
                    self.checked_slice(self.read(offset), read_count(count_at, count)?)?
                }
                Items::Slice => self.slice(offset, offset + size_of::<usize>())?,
                Items::Range => {
                    let [begin, end] = self.read::<[*const u8; 2]>(offset);
                    let bytes = end.addr().checked_sub(begin.addr()).filter(|bytes| bytes % stride == 0);
                    let wrong = || FaultCause::Other("ends before it begins, or inside an item".into());
                    self.checked_slice(begin, bytes.ok_or_else(wrong)? / stride)?
                }
                Items::Arena => self.span(offset, stride)?,
                Items::Walk => {
                    // Refuse a null function pointer before it is read as a `Walker`.
                    let walk = offset + std::mem::offset_of!(Walker, walk);
                    self.checked_slice(self.read(walk), 1)?;
                    return Ok(InnerValue::Walk(self.read(offset)));
                }
                Items::Framed { .. } => (self.start, 0),
            }))
        }
    }
}
