//! The frame encoder, which copies a struct and everything that it points to. `verify` then checks the
//! values.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;

use super::copy::{Portable, SHORT, ShortCopy};
use super::fault::{FaultCause, RowFault};
use super::host::{HostStruct, InnerValue, RawSlice};
use super::plan::{HEADER, LAST_WORD, NULL_END, PartSource, StructPlan, WORD};
use super::shape::{C_STRINGS, MIXED, NO_TEXTS, SLICES};

/// How many bytes past the end of its room staging may write.
pub(crate) const SLACK: usize = SHORT;

/// The memory into which a frame or a block is being written.
pub(super) struct FrameOutput {
    start: *mut u8,
    /// The number of bytes written. It never exceeds `room`.
    pub len: usize,
    room: usize,
    /// Zero while all the text and bytes so far are ASCII.
    high_bits: u32,
    /// Whether running out of room is final. Only then is the field's path worth allocating for the error.
    is_last_try: bool,
}

impl FrameOutput {
    /// # Safety
    /// `room` is below 2 GiB. Unless `room` is 0, `start` is writable for `room + SLACK` bytes while the
    /// output lives. No source of a copy lies in that memory.
    #[inline(always)]
    pub(super) unsafe fn new(start: *mut u8, room: usize, is_last_try: bool) -> Self {
        Self { start, len: 0, room, high_bits: 0, is_last_try }
    }

    #[inline(always)]
    pub(super) fn is_ascii(&self) -> bool {
        self.high_bits == 0
    }

    /// Returns the unused room as an empty output. The caller must add the bytes that it writes there to
    /// `len`.
    #[inline(always)]
    pub(super) fn rest(&self) -> Self {
        Self {
            start: self.start.wrapping_add(self.len),
            len: 0,
            room: self.room - self.len,
            high_bits: 0,
            ..*self
        }
    }

    /// Counts `bytes` as written, and returns their address. The `SLACK` bytes after them may be written too.
    #[inline(always)]
    pub(super) fn claim(&mut self, bytes: usize) -> Result<*mut u8, FaultCause> {
        if bytes > self.room - self.len {
            return Err(FaultCause::NeedsRoom(self.len.saturating_add(bytes)));
        }
        let at = self.start.wrapping_add(self.len);
        self.len += bytes;
        Ok(at)
    }

    /// Appends text or bytes.
    ///
    /// # Safety
    /// The slice is readable and initialised, a claim has succeeded before, and the processor supports `C`.
    #[inline(always)]
    pub(super) unsafe fn append<C: ShortCopy>(&mut self, (from, len): RawSlice) -> Result<(), FaultCause> {
        let to = self.claim(len)?;
        // SAFETY: the bytes fit what was claimed, and a short copy's overshoot fits the slack.
        self.high_bits |=
            unsafe { if len <= SHORT { C::copy(from, to, len) } else { C::copy_long(from, to, len) } };
        Ok(())
    }

    /// Sets aside [`SHORT`] bytes for each of `texts` texts, so that short ones need no check for room. Returns
    /// the length that a longer text may bring the output to.
    #[inline(always)]
    fn set_aside(&self, texts: usize) -> Result<usize, FaultCause> {
        if texts * SHORT > self.room - self.len {
            return Err(FaultCause::NeedsRoom(self.len + texts * SHORT));
        }
        Ok(self.room - texts * SHORT)
    }

    /// Appends one of the texts that [`Self::set_aside`] returned `long_limit` for. If the text `has_nul` after
    /// it, a short copy includes the NUL. Three letters then make a whole word, and take the same branch as
    /// longer text.
    ///
    /// # Safety
    /// The slice and its NUL are readable and initialised, and the processor supports `C`. Since room was set
    /// aside, only this method has appended, and for fewer texts than were named.
    #[inline(always)]
    unsafe fn append_set_aside<C: ShortCopy>(
        &mut self,
        (from, len): RawSlice,
        has_nul: bool,
        long_limit: usize,
    ) -> Result<(), FaultCause> {
        let to = self.start.wrapping_add(self.len);
        // SAFETY: Long texts end within `long_limit`. The room after that has `SHORT` bytes for every text, which
        // is the most that a short copy writes.
        self.high_bits |= unsafe {
            if len <= SHORT - usize::from(has_nul) {
                C::copy(from, to, len + usize::from(has_nul))
            } else if len == SHORT {
                C::copy(from, to, len)
            } else if len <= long_limit.saturating_sub(self.len) {
                C::copy_long(from, to, len)
            } else {
                return Err(FaultCause::NeedsRoom(self.len.saturating_add(len)));
            }
        };
        self.len += len;
        Ok(())
    }

    /// Appends bytes without inspecting them, so some may be uninitialised.
    ///
    /// # Safety
    /// The slice is readable, and a claim has succeeded before.
    #[inline(always)]
    unsafe fn append_unchecked(&mut self, (from, len): RawSlice) -> Result<(), FaultCause> {
        let to = self.claim(len)?;
        // SAFETY: the bytes fit what was claimed.
        unsafe { ptr::copy_nonoverlapping(from, to, len) };
        Ok(())
    }
}

/// Appends the frame of one struct, with `id` as its layout number. Only `MIXED` uses the room to its last byte.
/// The other forms may refuse a row that would just fit.
///
/// # Safety
/// `row` is a struct of `plan`, the plan is not packed, and the processor supports `C`. `TEXTS` is either
/// `MIXED` or the `texts` of the plan's shape.
#[inline(always)]
pub(super) unsafe fn encode<C: ShortCopy, const TEXTS: u8>(
    plan: &StructPlan,
    id: u32,
    row: HostStruct,
    out: &mut FrameOutput,
) -> Result<(), RowFault> {
    let before = out.len;
    let frame = out.claim(plan.fixed_len).map_err(|cause| cause.of(None))?;
    // SAFETY: The header, the words and the ends lie in the `fixed_len` bytes that were claimed. The filler
    // word lies in those bytes or in the slack. The words lie inside the struct if the struct is at least a
    // word long, and they are moved as `MaybeUninit`, since they may hold padding. Each part is read in its
    // declared form.
    unsafe {
        let (mut word, mut offset) = (frame.add(HEADER).cast::<MaybeUninit<u64>>(), plan.words.as_ptr());
        if TEXTS != MIXED || plan.size >= WORD {
            while *offset != LAST_WORD {
                (0..2)
                    .for_each(|index| word.add(index).write_unaligned(row.read(*offset.add(index) as usize)));
                (word, offset) = (word.add(2), offset.add(2));
            }
        } else if *offset != LAST_WORD {
            ptr::copy_nonoverlapping(row.start, word.cast(), plan.size);
        }
        let mut end = frame.add(plan.ends_at).cast::<u32>();
        let is_alike = TEXTS == SLICES || TEXTS == C_STRINGS;
        let long_limit =
            out.set_aside(if is_alike { plan.parts.len() } else { 0 }).map_err(|cause| cause.of(None))?;
        for part in if TEXTS == NO_TEXTS { &[] } else { &*plan.parts } {
            let fault = |cause: FaultCause| cause.of(Some(part.column));
            let is_valid = if is_alike {
                let text = if TEXTS == SLICES {
                    row.slice(part.offset, part.length_at)
                } else {
                    row.c_string(part.offset)
                };
                out.append_set_aside::<C>(text.map_err(fault)?, TEXTS == C_STRINGS, long_limit)
                    .map_err(fault)?;
                true
            } else if let PartSource::Packed(len) = part.source {
                out.append_unchecked((row.start.add(part.offset), len)).map_err(fault)?;
                true
            } else if matches!(part.source, PartSource::Inner) {
                // The call gets a copy, so that `out` itself can stay in registers.
                let mut inner = FrameOutput { ..*out };
                let is_valid = encode_inner(plan, part.column, row, &mut inner)?;
                (out.len, out.high_bits) = (inner.len, inner.high_bits);
                is_valid
            } else if let Some(bytes) = row.bytes(part).map_err(fault)? {
                out.append::<C>(bytes).map_err(fault)?;
                true
            } else {
                false
            };
            end.write_unaligned((out.len - before) as u32 | if is_valid { 0 } else { NULL_END });
            end = end.add(1);
        }
        frame.cast::<[u32; 2]>().write_unaligned([(out.len - before) as u32, id]);
    }
    Ok(())
}

/// Appends the value of a column that has an inner plan. Returns false if the value is null.
///
/// # Safety
/// `row` is a struct of `plan`, and the fixed part of its frame has been claimed in `out`.
#[inline(never)]
unsafe fn encode_inner(
    plan: &StructPlan,
    column: usize,
    row: HostStruct,
    out: &mut FrameOutput,
) -> Result<bool, RowFault> {
    let (holder, fault) = (&plan.columns[column], |cause: FaultCause| cause.of(Some(column)));
    let mut appender =
        StructAppender { outer: plan, column, arena: row.arena, out, count: 0, outcome: Ok(()) };
    // SAFETY: The column belongs to the struct's plan, so its value consists of structs of its inner plan.
    unsafe {
        match row.inner(&holder.field).map_err(fault)? {
            None => {
                let blank = holder.blank();
                appender.out.append_unchecked((blank.as_ptr(), blank.len())).map_err(fault)?;
                return Ok(false);
            }
            Some(InnerValue::Structs(run)) => appender.outcome = appender.append(run),
            Some(InnerValue::Frames(frames)) => appender.outcome = appender.append_frames(frames),
            Some(InnerValue::Walk(walker)) => {
                (walker.walk)(walker.data, walker.length, visit, ptr::from_mut(&mut appender).cast());
            }
        }
    }
    appender.outcome?;
    if appender.count != 1 && holder.field.kind.members().is_some() {
        return Err(fault(FaultCause::Other("is not one struct".into())));
    }
    Ok(true)
}

/// Appends the structs of one column's value: the items of a list or map, or a single nested struct.
struct StructAppender<'a> {
    /// The plan that contains the column.
    outer: &'a StructPlan,
    /// The index of the column in `outer`.
    column: usize,
    arena: &'a [u8],
    out: &'a mut FrameOutput,
    count: usize,
    outcome: Result<(), RowFault>,
}

impl<'a> StructAppender<'a> {
    fn plan(&self) -> &'a StructPlan {
        self.outer.columns[self.column].inner.as_ref().expect("the column has a plan of its own")
    }

    /// # Safety
    /// The slice holds structs of the column's inner plan, unless their count is too large for the room.
    unsafe fn append(&mut self, (first, count): RawSlice) -> Result<(), RowFault> {
        let (plan, outer, column) = (self.plan(), self.outer, self.column);
        let out = &mut *self.out;
        // A count that is far too large is refused before any struct is read.
        let least = count.saturating_mul(plan.fixed_len);
        if least > out.room - out.len {
            return Err(FaultCause::NeedsRoom(least.saturating_add(out.len)).of(Some(column)));
        }
        if plan.is_packed {
            self.count += count;
            // SAFETY: The `fixed_len` of a packed item is its stride, so `least` is the length of the slice
            // in bytes.
            return unsafe { out.append_unchecked((first, least)) }.map_err(|cause| cause.of(Some(column)));
        }
        for index in 0..count {
            let row = HostStruct { start: first.wrapping_add(index * plan.size), arena: self.arena };
            // SAFETY: `row` is one of the structs of the slice.
            let outcome = unsafe { encode::<Portable, MIXED>(plan, 0, row, out) };
            outcome.map_err(|fault| match fault.cause {
                FaultCause::NeedsRoom(_) if !out.is_last_try => fault.cause.of(Some(column)),
                _ => fault.within(outer, column, self.count),
            })?;
            self.count += 1;
        }
        Ok(())
    }

    /// Appends the structs of a stored row, each of which is a frame.
    ///
    /// # Safety
    /// The column's inner plan comes from a stored layout, so it has no pointers.
    unsafe fn append_frames(&mut self, mut frames: &'a [u8]) -> Result<(), RowFault> {
        while !frames.is_empty() {
            let len = frames.first_chunk().map_or(0, |len| u32::from_ne_bytes(*len) as usize);
            let frame = frames.split_off(..len).filter(|_| len >= self.plan().size.max(HEADER));
            self.arena = frame.ok_or_else(|| FaultCause::OutsideArena(frames.len()).of(Some(self.column)))?;
            // SAFETY: The frame is at least as long as the plan's struct, and its parts are looked up only
            // inside it.
            unsafe { self.append((self.arena.as_ptr(), 1)) }?;
        }
        Ok(())
    }
}

/// The [`Visit`](super::host::Visit) callback that a host's walker calls for each run of items.
///
/// # Safety
/// `state` is the [`StructAppender`] that was given to the walker, and the items are structs of its inner
/// plan.
unsafe extern "C-unwind" fn visit(state: *mut c_void, items: *const c_void, count: usize) -> bool {
    // SAFETY: nothing else uses the state until the walk returns.
    unsafe {
        let appender = &mut *state.cast::<StructAppender>();
        if appender.outcome.is_ok() && count > 0 {
            appender.outcome = match items.is_null() {
                true => Err(FaultCause::NullPointer.of(Some(appender.column))),
                false => appender.append((items.cast(), count)),
            };
        }
        appender.outcome.is_ok()
    }
}
