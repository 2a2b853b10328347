//! Staging: from a host's structs to verified frames or blocks, in a ring or in scratch memory.

use std::iter::once;
use std::mem::MaybeUninit;
use std::slice;

use super::block::encode_block;
use super::copy::{ShortCopy, prefetch, prefetch_rest};
use super::encode::{Output, SLACK, encode};
use super::fault::{Cause, Fault};
use super::frame::Frame;
use super::host::{RawRows, Struct};
use super::plan::{NULL_END, Part, Plan};
use super::shape::{MIXED, NO_TEXTS, SLICES, Shape, Texts};
use super::verify::{are_within, verify};
use crate::Result;

/// Writes and verifies the frame of the first of `rows`, and returns its length.
///
/// # Safety
/// As for [`stage_row`].
#[inline(always)]
unsafe fn stage<C: ShortCopy, const TEXTS: u8>(
    shape: &Shape,
    rows: &RawRows,
    to: *mut u8,
    room: usize,
    is_last_try: bool,
) -> Result<usize, Fault> {
    prefetch(to);
    // SAFETY: the output has its room, the row is of the shape, and the frame is whole once it is encoded.
    unsafe {
        let mut out = Output::new(to, room, is_last_try);
        let row = Struct::of(rows, 0);
        encode::<C, TEXTS>(&shape.plan, shape.id, row, &mut out)?;
        if TEXTS != NO_TEXTS
            && (!out.is_ascii || shape.plan.is_always_verified)
            && let Some(fault) = find_fault::<TEXTS>(&shape.plan, row.start, Frame::new(to), out.is_ascii)
        {
            return Err(*fault);
        }
        prefetch_rest(to, out.len);
        Ok(out.len)
    }
}

/// Out of line, and with a result that fits a register, so that a row that needs none of it pays nothing.
///
/// # Safety
/// The frame is of `plan`, and was staged from the struct at `row`. `TEXTS` is as for [`stage_row`].
#[cold]
#[inline(never)]
unsafe fn find_fault<const TEXTS: u8>(
    plan: &Plan,
    row: *const u8,
    frame: Frame,
    is_ascii: bool,
) -> Option<Box<Fault>> {
    // SAFETY: the frame is of the plan, and the plan's limited integers are fields of the struct that are
    // never null. With `SLICES`, each part is a slice that is never null, and that has just been read.
    unsafe {
        // The struct is read and not the frame, whose stores are still on their way.
        let are_right = |all: &Vec<_>| all.iter().all(|limited| are_within(row, limited));
        let is_utf8 = |part: &Part| {
            let text = Struct { start: row, arena: &[] }.slice(part.offset, part.length_at);
            text.is_ok_and(|(text, len)| simdutf8::basic::from_utf8(slice::from_raw_parts(text, len)).is_ok())
        };
        if plan.limited.as_ref().is_some_and(are_right)
            && (is_ascii || TEXTS == SLICES && plan.parts.iter().all(is_utf8))
        {
            return None;
        }
        verify(plan, once(frame), is_ascii).err().map(|(_, fault)| Box::new(fault))
    }
}

/// Stages the first of `rows` as a frame, and returns its length unless it is bad or does not fit.
///
/// # Safety
/// There is a row. `room` is below 2 GiB, and unless it is 0, `to` is writable for `room + SLACK` bytes.
/// `TEXTS` is `MIXED`, or else the shape's `texts`.
#[inline(always)]
pub(crate) unsafe fn stage_row<C: ShortCopy, const TEXTS: u8>(
    _: C,
    shape: &Shape,
    rows: &RawRows,
    to: *mut u8,
    room: usize,
) -> Option<usize> {
    // SAFETY: the conditions are the same, and the first argument shows that a `C` exists.
    unsafe { stage::<C, TEXTS>(shape, rows, to, room, false) }.ok()
}

/// Stages up to `most` rows, as blocks and then as frames, and stops before one that is bad or does
/// not fit. Returns how many rows and bytes it wrote.
///
/// # Safety
/// `room` is below 2 GiB, and unless it is 0, `to` is writable for `room + SLACK` bytes.
#[inline(always)]
pub(crate) unsafe fn stage_rows<C: ShortCopy>(
    copier: C,
    shape: &Shape,
    rows: &RawRows,
    most: usize,
    to: *mut u8,
    room: usize,
) -> (usize, usize) {
    let (mut rows, most) = (*rows, most.min(rows.count()));
    let (mut staged, mut bytes, mut tries_blocks) = (0, 0, true);
    while staged < most {
        let (to, room) = (to.wrapping_add(bytes), room - bytes);
        // SAFETY: a row is left, and `to` and `room` are what is left of the room.
        let written = unsafe {
            let block =
                if tries_blocks { encode_block::<C>(shape, &rows, most - staged, to, room) } else { None };
            tries_blocks = block.is_some();
            match block {
                Some(block) => Some(block),
                None if shape.texts == Texts::Slices => {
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

/// A publisher's own room for one frame, for a row that cannot be staged where it will stay.
#[derive(Default)]
pub(crate) struct Scratch {
    bytes: Vec<MaybeUninit<u8>>,
    /// The layout of the whole frame that it holds, if it does.
    layout: Option<u32>,
}

impl Scratch {
    /// Stages the first of `rows`, or says what is wrong with it.
    #[inline(always)]
    pub(crate) fn stage<C: ShortCopy>(
        &mut self,
        _: C,
        shape: &Shape,
        rows: &RawRows,
        max_row_bytes: usize,
    ) -> Result<Frame<'_>> {
        assert!(rows.count() > 0 && max_row_bytes < NULL_END as usize);
        self.layout = None;
        let mut is_last_try = false;
        loop {
            let room = self.bytes.len().saturating_sub(SLACK).min(max_row_bytes);
            let to = self.bytes.as_mut_ptr().cast();
            // SAFETY: the vector has the room and the slack, or the room is 0. A frame that was
            // staged whole stays as it is while `self` is borrowed.
            let staged = unsafe {
                match shape.texts {
                    Texts::Slices => stage::<C, SLICES>(shape, rows, to, room, is_last_try),
                    _ => stage::<C, MIXED>(shape, rows, to, room, is_last_try),
                }
                .map(|_| Frame::new(to))
            };
            match staged {
                Ok(frame) => {
                    self.layout = Some(shape.id);
                    return Ok(frame);
                }
                Err(Fault { cause: Cause::NeedsRoom(bytes), .. }) if bytes <= max_row_bytes => {
                    self.bytes =
                        vec![MaybeUninit::uninit(); (2 * bytes).max(1024).min(max_row_bytes) + SLACK];
                }
                Err(Fault { cause: Cause::NeedsRoom(_), .. }) if !is_last_try => is_last_try = true,
                Err(fault) => return Err(fault.into_error(&shape.plan, &shape.table, max_row_bytes)),
            }
        }
    }

    /// The frame that was just staged for `shape`, with zero for padding and for the values of nulls.
    /// The host need not have set those, and they must not reach a file.
    #[inline]
    pub(crate) fn scrubbed(&mut self, shape: &Shape) -> &[u8] {
        assert_eq!(self.layout, Some(shape.id));
        let start = self.bytes.as_mut_ptr().cast::<u8>();
        // SAFETY: a whole frame of the shape lies there, and once it is scrubbed each of its bytes is set.
        unsafe {
            scrub(&shape.plan, start);
            slice::from_raw_parts(start, Frame::new(start).len())
        }
    }
}

/// # Safety
/// A staged struct of `plan` lies at `start`, and may be written.
unsafe fn scrub(plan: &Plan, start: *mut u8) {
    // SAFETY: each offset and column is of the plan, so it lies inside the struct.
    unsafe {
        let frame = Frame::new(start);
        plan.padding.iter().for_each(|&at| start.add(at).write(0));
        for column in plan.maybe_unset.iter().map(|&index| &plan.columns[index]) {
            if let Some(inner) = &column.inner {
                frame.inner(column.place, inner).0.for_each(|item| scrub(inner, item.start().cast_mut()));
            } else if let Some((bytes, Some(flag))) = column.fixed_bytes()
                && !frame.is_valid(flag)
            {
                start.add(bytes.start).write_bytes(0, bytes.len());
            }
        }
    }
}
