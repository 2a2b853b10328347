//! Reading one staged row.

use std::marker::PhantomData;

use super::field::FieldType;
use super::plan::{Bounds, Column, Flag, NULL_END, Place, Plan};
use super::shape::{Shape, find};

/// A whole frame, as staging wrote it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Frame<'a>(*const u8, PhantomData<&'a [u8]>);

/// One value in a frame.
pub(crate) enum Cell<'a> {
    Null,
    Bool(bool),
    /// A number in its native form, text, or bytes.
    Bytes(&'a [u8]),
    /// A value that has fields or items.
    Nested,
}

impl<'a> Frame<'a> {
    /// # Safety
    /// `start` points to a frame that stays as it is for `'a`. Its layout's number must mean the
    /// same shape to whoever reads it as to whoever staged it.
    #[inline(always)]
    pub(crate) unsafe fn new(start: *const u8) -> Self {
        Self(start, PhantomData)
    }

    #[inline(always)]
    pub(crate) fn start(self) -> *const u8 {
        self.0
    }

    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        // SAFETY: every frame starts with its length.
        unsafe { self.read::<u32>(0) as usize }
    }

    /// The number of its layout.
    #[inline(always)]
    pub(crate) fn layout(self) -> u32 {
        // SAFETY: that is every frame's second word.
        unsafe { self.read(4) }
    }

    /// # Safety
    /// A `T` lies at offset `at`.
    #[inline(always)]
    pub(super) unsafe fn read<T: Copy>(self, at: usize) -> T {
        // SAFETY: the value is inside the frame, and no alignment is assumed.
        unsafe { self.0.add(at).cast::<T>().read_unaligned() }
    }

    /// # Safety
    /// `flag` is of this frame's plan.
    #[inline(always)]
    pub(super) unsafe fn is_valid(self, flag: Flag) -> bool {
        // SAFETY: the plan's words hold the flag, which the host always sets.
        (unsafe { self.read::<u8>(flag.at) } == 0) != flag.zero_is_null
    }

    /// Where a part starts, its length, and whether it is not null.
    ///
    /// # Safety
    /// `bounds` is of this frame's plan.
    #[inline(always)]
    pub(super) unsafe fn part(self, bounds: Bounds) -> (*const u8, usize, bool) {
        // SAFETY: the frame has an end for each part, and each lies inside it.
        unsafe {
            let start =
                bounds.start.unwrap_or_else(|| (self.read::<u32>(bounds.end_at - 4) & !NULL_END) as usize);
            let end = self.read::<u32>(bounds.end_at);
            (self.0.add(start), (end & !NULL_END) as usize - start, end & NULL_END == 0)
        }
    }

    /// The staged structs that a column holds, and whether it is not null. A null struct has its blank.
    ///
    /// # Safety
    /// `place` is that of a column of this frame's plan, and `inner` is that column's own plan.
    #[inline(always)]
    pub(super) unsafe fn inner(self, place: Place, inner: &Plan) -> (Frames<'a>, bool) {
        let (next, len, is_valid) = match place {
            // SAFETY: the bounds are of this frame's plan.
            Place::Part(bounds) => unsafe { self.part(bounds) },
            Place::Array { at, count } => (self.0.wrapping_add(at), count * inner.size, true),
            _ => (self.0, 0, false),
        };
        let frames = Frames {
            next: Self(next, PhantomData),
            end: next.addr() + len,
            stride: inner.is_packed.then_some(inner.size),
        };
        (frames, is_valid)
    }

    /// # Safety
    /// `place` is that of a column of this frame's plan, which has no plan of its own.
    #[inline(always)]
    pub(super) unsafe fn cell_at(self, place: Place) -> Cell<'a> {
        // SAFETY: the place lies inside the frame. A value that is not null was set by the host.
        unsafe {
            match place {
                Place::Fixed { flag: Some(flag), .. } | Place::Bool { flag: Some(flag), .. }
                    if !self.is_valid(flag) =>
                {
                    Cell::Null
                }
                Place::Fixed { at, width, .. } => {
                    Cell::Bytes(std::slice::from_raw_parts(self.0.add(at), width))
                }
                Place::Bool { at, .. } => Cell::Bool(self.read::<u8>(at) != 0),
                Place::Part(bounds) => match self.part(bounds) {
                    (start, len, true) => Cell::Bytes(std::slice::from_raw_parts(start, len)),
                    _ => Cell::Null,
                },
                _ => Cell::Nested,
            }
        }
    }

    /// The value at the schema's field `indices[0]`, its member `indices[1]` and so on, with its column.
    /// A struct that is never null has no column.
    pub(crate) fn cell(mut self, shape: &'a Shape, mut indices: &[usize]) -> Option<(Cell<'a>, &'a Column)> {
        assert_eq!(self.layout(), shape.id);
        let mut plan = &shape.plan;
        loop {
            let column;
            (column, indices) = find(plan, indices)?;
            // SAFETY: the frame is of `plan`: at first by its number, and then as the one struct of a column.
            let cell = unsafe {
                match (&column.inner, &column.field.kind) {
                    (None, FieldType::Constant(text)) => Cell::Bytes(text.as_bytes()),
                    (None, FieldType::Null) => Cell::Null,
                    (None, _) => self.cell_at(column.place),
                    (Some(inner), kind) => match self.inner(column.place, inner) {
                        (_, false) => Cell::Null,
                        _ if indices.is_empty() || kind.members().is_none() => Cell::Nested,
                        (mut frames, true) => {
                            (self, plan) = (frames.next()?, inner);
                            continue;
                        }
                    },
                }
            };
            return Some((cell, column));
        }
    }
}

/// The staged structs of one column's value.
/// A packed item has no header, so only its columns may be read.
#[derive(Clone)]
pub(super) struct Frames<'a> {
    next: Frame<'a>,
    end: usize,
    stride: Option<usize>,
}

impl Frames<'_> {
    /// Where those that are left start, and their length.
    #[inline(always)]
    pub(super) fn bytes(&self) -> (*const u8, usize) {
        (self.next.0, self.end - self.next.0.addr())
    }
}

impl<'a> Iterator for Frames<'a> {
    type Item = Frame<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Frame<'a>> {
        let frame = self.next;
        (frame.0.addr() < self.end).then(|| {
            self.next.0 = frame.0.wrapping_add(self.stride.unwrap_or_else(|| frame.len()));
            frame
        })
    }
}

/// Reads one column of a layout's frames, with nothing to look up.
#[derive(Clone, Copy)]
pub(crate) struct Probe {
    layout: u32,
    place: Place,
}

impl Probe {
    /// For [`Shape::column`], if that is one plain value in the frame.
    pub(crate) fn new<'s>(shape: &'s Shape, indices: &[usize]) -> Option<(Self, &'s Column)> {
        let column = shape.column(indices)?;
        let is_plain = column.inner.is_none() && !matches!(column.place, Place::Constant);
        is_plain.then_some((Self { layout: shape.id, place: column.place }, column))
    }

    #[inline(always)]
    pub(crate) fn read<'a>(&self, frame: Frame<'a>) -> Cell<'a> {
        assert!(frame.layout() == self.layout);
        // SAFETY: the frame is of the shape that has this column.
        unsafe { frame.cell_at(self.place) }
    }
}
