//! Staging: from a host's structs to verified frames or blocks, in a ring or in scratch memory.

use std::iter::once;
use std::mem::MaybeUninit;
use std::slice;

use super::block::encode_block;
use super::copy::{ShortCopy, prefetch, prefetch_rest};
use super::encode::{FrameOutput, SLACK, encode};
use super::fault::{FaultCause, RowFault};
use super::frame::Frame;
use super::host::{HostStruct, RawRows};
use super::plan::{NULL_END, PartPlan, StructPlan};
use super::shape::{LayoutShape, MIXED, NO_TEXTS, SLICES, TextForms};
use super::verify::{are_within, verify};
use crate::Result;

/// Writes and verifies the frame of the first of `rows`, and returns its length.
///
/// # Safety
/// The conditions of [`stage_row`] hold, and the processor supports `C`.
#[inline(always)]
unsafe fn stage<C: ShortCopy, const TEXTS: u8>(
    shape: &LayoutShape,
    rows: &RawRows,
    to: *mut u8,
    room: usize,
    is_last_try: bool,
) -> Result<usize, RowFault> {
    prefetch(to);
    // SAFETY: The output has `room` bytes, the row matches the shape, and the frame is complete once encoded.
    unsafe {
        let mut out = FrameOutput::new(to, room, is_last_try);
        let row = HostStruct::of(rows, 0);
        encode::<C, TEXTS>(&shape.plan, shape.id, row, &mut out)?;
        if TEXTS != NO_TEXTS
            && (!out.is_ascii() || shape.plan.is_always_verified)
            && let Some(fault) = find_fault::<TEXTS>(&shape.plan, row.start, Frame::new(to), out.is_ascii())
        {
            return Err(*fault);
        }
        prefetch_rest(to, out.len);
        Ok(out.len)
    }
}

/// Verifies a frame. The function is not inlined and its result fits a register, so that rows which need no
/// verification pay nothing for it.
///
/// # Safety
/// The frame belongs to `plan`, and was staged from the struct at `row`. `TEXTS` is either `MIXED` or the
/// shape's `texts`.
#[cold]
#[inline(never)]
unsafe fn find_fault<const TEXTS: u8>(
    plan: &StructPlan,
    row: *const u8,
    frame: Frame,
    is_ascii: bool,
) -> Option<Box<RowFault>> {
    // SAFETY: The frame belongs to the plan, and the plan's bounded integers are fields of the struct that
    // are never null. With `SLICES`, each part is a slice that is never null and has just been read.
    unsafe {
        // Read the struct and not the frame, since loads from the frame would wait for the recent stores.
        let are_in_range = |all: &Vec<_>| all.iter().all(|bounded| are_within(row, bounded));
        let is_utf8 = |part: &PartPlan| {
            let text = HostStruct { start: row, arena: &[] }.slice(part.offset, part.length_at);
            text.is_ok_and(|(text, len)| simdutf8::basic::from_utf8(slice::from_raw_parts(text, len)).is_ok())
        };
        if plan.bounded.as_ref().is_some_and(are_in_range)
            && (is_ascii || TEXTS == SLICES && plan.parts.iter().all(is_utf8))
        {
            return None;
        }
        verify(plan, once(frame), is_ascii).err().map(|(_, fault)| Box::new(fault))
    }
}

/// Stages the first of `rows` as a frame, and returns its length. Returns `None` if the row is invalid or
/// does not fit.
///
/// # Safety
/// There is a row. `room` is below 2 GiB, and unless it is 0, `to` is writable for `room + SLACK` bytes.
/// `TEXTS` is `MIXED`, or else the shape's `texts`.
#[inline(always)]
pub(crate) unsafe fn stage_row<C: ShortCopy, const TEXTS: u8>(
    _: C,
    shape: &LayoutShape,
    rows: &RawRows,
    to: *mut u8,
    room: usize,
) -> Option<usize> {
    // SAFETY: There is a row, `to` has the room and the slack, and `TEXTS` matches the shape. The first
    // argument shows that the processor supports `C`.
    unsafe { stage::<C, TEXTS>(shape, rows, to, room, false) }.ok()
}

/// Stages up to `most` rows, first as blocks and then as frames, and stops before a row that is invalid or
/// does not fit. Returns the number of rows and of bytes written.
///
/// # Safety
/// `room` is below 2 GiB, and unless it is 0, `to` is writable for `room + SLACK` bytes.
#[inline(always)]
pub(crate) unsafe fn stage_rows<C: ShortCopy>(
    copier: C,
    shape: &LayoutShape,
    rows: &RawRows,
    most: usize,
    to: *mut u8,
    room: usize,
) -> (usize, usize) {
    let (mut rows, most) = (*rows, most.min(rows.count()));
    let (mut staged, mut bytes, mut tries_blocks) = (0, 0, true);
    while staged < most {
        let (to, room) = (to.wrapping_add(bytes), room - bytes);
        // SAFETY: A row remains, and `to` and `room` describe the unused part of the caller's room.
        let written = unsafe {
            let block =
                if tries_blocks { encode_block::<C>(shape, &rows, most - staged, to, room) } else { None };
            tries_blocks = block.is_some();
            match block {
                Some(block) => Some(block),
                None if shape.texts == TextForms::Slices => {
                    stage_row::<C, SLICES>(copier, shape, &rows, to, room).map(|len| (1, len))
                }
                None => stage_row::<C, MIXED>(copier, shape, &rows, to, room).map(|len| (1, len)),
            }
        };
        let Some((count, len)) = written else { break };
        rows.skip(count);
        (staged, bytes) = (staged + count, bytes + len);
    }
    (staged, bytes)
}

/// A publisher's own memory for one frame, for a row that cannot be staged directly into a ring.
#[derive(Default)]
pub(crate) struct Scratch {
    bytes: Vec<MaybeUninit<u8>>,
    /// The layout number of the frame in `bytes`, if a complete frame is there.
    layout: Option<u32>,
}

impl Scratch {
    /// Stages the first of `rows`. The error names the field at fault.
    #[inline(always)]
    pub(crate) fn stage<C: ShortCopy>(
        &mut self,
        _: C,
        shape: &LayoutShape,
        rows: &RawRows,
        max_row_bytes: usize,
    ) -> Result<Frame<'_>> {
        assert!(rows.count() > 0 && max_row_bytes < NULL_END as usize);
        self.layout = None;
        let mut is_last_try = false;
        loop {
            let room = self.bytes.len().saturating_sub(SLACK).min(max_row_bytes);
            let to = self.bytes.as_mut_ptr().cast();
            // SAFETY: The vector has the room and the slack, or else the room is 0. A complete frame does not
            // change while `self` is borrowed.
            let staged =
                unsafe { stage::<C, MIXED>(shape, rows, to, room, is_last_try).map(|_| Frame::new(to)) };
            match staged {
                Ok(frame) => {
                    self.layout = Some(shape.id);
                    return Ok(frame);
                }
                Err(RowFault { cause: FaultCause::NeedsRoom(bytes), .. }) if bytes <= max_row_bytes => {
                    self.bytes =
                        vec![MaybeUninit::uninit(); (2 * bytes).max(1024).min(max_row_bytes) + SLACK];
                }
                Err(RowFault { cause: FaultCause::NeedsRoom(_), .. }) if !is_last_try => is_last_try = true,
                Err(fault) => return Err(fault.into_error(&shape.plan, &shape.table, max_row_bytes)),
            }
        }
    }

    /// Returns the frame that was just staged for `shape`, after zeroing its padding and the values of its
    /// nulls. The host need not have initialised those bytes, and they must not reach a file.
    #[inline]
    pub(crate) fn scrubbed(&mut self, shape: &LayoutShape) -> &[u8] {
        assert_eq!(self.layout, Some(shape.id));
        let start = self.bytes.as_mut_ptr().cast::<u8>();
        // SAFETY: The vector holds a complete frame of the shape, and scrubbing initialises its remaining
        // bytes.
        unsafe {
            scrub(&shape.plan, start);
            slice::from_raw_parts(start, Frame::new(start).len())
        }
    }
}

/// Zeroes the padding of a staged struct and the values of its nulls.
///
/// # Safety
/// A writable staged struct of `plan` lies at `start`.
unsafe fn scrub(plan: &StructPlan, start: *mut u8) {
    // SAFETY: Each offset and column belongs to the plan, so it lies inside the struct.
    unsafe {
        let frame = Frame::new(start);
        plan.padding.iter().for_each(|&at| start.add(at).write(0));
        for column in plan.maybe_uninit.iter().map(|&index| &plan.columns[index]) {
            if let Some(inner) = &column.inner {
                let (items, _) = frame.inner(column.place, inner);
                items.for_each(|item| scrub(inner, item.start().cast_mut()));
            } else if let Some((bytes, Some(flag))) = column.fixed_bytes()
                && !frame.is_valid(flag)
            {
                start.add(bytes.start).write_bytes(0, bytes.len());
            }
        }
    }
}
