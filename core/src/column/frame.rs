//! Reading one staged row.

use std::marker::PhantomData;

use super::field::FieldType;
use super::plan::{FlagByte, NULL_END, PartBounds, PlanColumn, StructPlan, ValuePlace};
use super::shape::{LayoutShape, find};

/// A complete frame that staging wrote.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Frame<'a>(*const u8, PhantomData<&'a [u8]>);

/// One value in a frame.
pub(crate) enum FrameValue<'a> {
    Null,
    Bool(bool),
    /// The bytes of a native-endian number, of text, or of a binary value.
    Bytes(&'a [u8]),
    /// A value that has fields or items.
    Nested,
}

impl<'a> Frame<'a> {
    /// # Safety
    /// `start` points to a frame that does not change during `'a`. Its layout number must name the same shape
    /// for its reader as it did for its writer.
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

    /// The number of the frame's layout.
    #[inline(always)]
    pub(crate) fn layout(self) -> u32 {
        // SAFETY: The second `u32` of every frame is its layout number.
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
    /// `flag` belongs to this frame's plan.
    #[inline(always)]
    pub(super) unsafe fn is_valid(self, flag: FlagByte) -> bool {
        // SAFETY: the plan's words hold the flag, which the host always sets.
        (unsafe { self.read::<u8>(flag.at) } == 0) != flag.zero_is_null
    }

    /// Returns the start of a part, its length, and whether it is valid (not null).
    ///
    /// # Safety
    /// `bounds` belongs to this frame's plan.
    #[inline(always)]
    pub(super) unsafe fn part(self, bounds: PartBounds) -> (*const u8, usize, bool) {
        // SAFETY: The frame stores an end offset for each part, and each part lies inside the frame.
        unsafe {
            let start =
                bounds.start.unwrap_or_else(|| (self.read::<u32>(bounds.end_at - 4) & !NULL_END) as usize);
            let end = self.read::<u32>(bounds.end_at);
            (self.0.add(start), (end & !NULL_END) as usize - start, end & NULL_END == 0)
        }
    }

    /// Returns the staged structs of a column's value, and whether the value is valid (not null). A null
    /// struct is staged as the blank frame of its plan.
    ///
    /// # Safety
    /// `place` belongs to a column of this frame's plan, and `inner` is that column's inner plan.
    #[inline(always)]
    pub(super) unsafe fn inner(self, place: ValuePlace, inner: &StructPlan) -> (InnerFrames<'a>, bool) {
        let (next, len, is_valid) = match place {
            // SAFETY: The bounds belong to this frame's plan.
            ValuePlace::Part(bounds) => unsafe { self.part(bounds) },
            ValuePlace::Array { at, count } => (self.0.wrapping_add(at), count * inner.size, true),
            _ => (self.0, 0, false),
        };
        let frames = InnerFrames {
            next: Self(next, PhantomData),
            end: next.addr() + len,
            stride: inner.is_packed.then_some(inner.size),
        };
        (frames, is_valid)
    }

    /// # Safety
    /// `place` belongs to a column of this frame's plan, and that column has no inner plan.
    #[inline(always)]
    pub(super) unsafe fn cell_at(self, place: ValuePlace) -> FrameValue<'a> {
        // SAFETY: the place lies inside the frame. A value that is not null was set by the host.
        unsafe {
            match place {
                ValuePlace::Fixed { flag: Some(flag), .. } | ValuePlace::Bool { flag: Some(flag), .. }
                    if !self.is_valid(flag) =>
                {
                    FrameValue::Null
                }
                ValuePlace::Fixed { at, width, .. } => {
                    FrameValue::Bytes(std::slice::from_raw_parts(self.0.add(at), width))
                }
                ValuePlace::Bool { at, .. } => FrameValue::Bool(self.read::<u8>(at) != 0),
                ValuePlace::Part(bounds) => match self.part(bounds) {
                    (start, len, true) => FrameValue::Bytes(std::slice::from_raw_parts(start, len)),
                    _ => FrameValue::Null,
                },
                _ => FrameValue::Nested,
            }
        }
    }

    /// Returns the value and the column at a path: the schema's field `indices[0]`, its member `indices[1]`,
    /// and so on. Returns `None` if the path ends at an inline struct that is never null, which has no
    /// column.
    pub(crate) fn cell(
        mut self,
        shape: &'a LayoutShape,
        mut indices: &[usize],
    ) -> Option<(FrameValue<'a>, &'a PlanColumn)> {
        assert_eq!(self.layout(), shape.id);
        let mut plan = &shape.plan;
        loop {
            let column;
            (column, indices) = find(plan, indices)?;
            // SAFETY: The frame belongs to `plan`. The assertion shows that for the row, and each later frame
            // is the single struct of a column whose inner plan is `plan`.
            let cell = unsafe {
                match (&column.inner, &column.field.kind) {
                    (None, FieldType::Constant(text)) => FrameValue::Bytes(text.as_bytes()),
                    (None, FieldType::Null) => FrameValue::Null,
                    (None, _) => self.cell_at(column.place),
                    (Some(inner), kind) => match self.inner(column.place, inner) {
                        (_, false) => FrameValue::Null,
                        _ if indices.is_empty() || kind.members().is_none() => FrameValue::Nested,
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

/// Iterates over the staged structs of one column's value. A packed item has no header, so only its columns
/// may be read.
#[derive(Clone)]
pub(super) struct InnerFrames<'a> {
    next: Frame<'a>,
    end: usize,
    stride: Option<usize>,
}

impl InnerFrames<'_> {
    /// The start and the length in bytes of the remaining structs.
    #[inline(always)]
    pub(super) fn bytes(&self) -> (*const u8, usize) {
        (self.next.0, self.end - self.next.0.addr())
    }
}

impl<'a> Iterator for InnerFrames<'a> {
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

/// Reads one column from the frames of one layout, at a place that was looked up beforehand.
#[derive(Clone, Copy)]
pub(crate) struct ColumnReader {
    layout: u32,
    place: ValuePlace,
}

impl ColumnReader {
    /// Makes a reader for the column that [`LayoutShape::column`] finds. Returns `None` for a nested or
    /// constant
    /// column.
    pub(crate) fn new<'s>(shape: &'s LayoutShape, indices: &[usize]) -> Option<(Self, &'s PlanColumn)> {
        let column = shape.column(indices)?;
        let is_plain = column.inner.is_none() && !matches!(column.place, ValuePlace::Constant);
        is_plain.then_some((Self { layout: shape.id, place: column.place }, column))
    }

    #[inline(always)]
    pub(crate) fn read<'a>(&self, frame: Frame<'a>) -> FrameValue<'a> {
        assert!(frame.layout() == self.layout);
        // SAFETY: The frame has the layout that contains this column.
        unsafe { frame.cell_at(self.place) }
    }
}
