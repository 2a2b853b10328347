//! The frame encoder: it copies a struct and all that it leads to. `verify` then checks the values.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;

use super::copy::{Portable, SHORT, ShortCopy};
use super::fault::{Cause, Fault};
use super::host::{Inner, Run, Struct};
use super::plan::{HEADER, LAST_WORD, NULL_END, Plan, Source, WORD};
use super::shape::{C_STRINGS, MIXED, NO_TEXTS, SLICES};

/// How far past the room that it was given staging may write.
pub(crate) const SLACK: usize = SHORT;

/// Memory that is being filled.
pub(super) struct Output {
    start: *mut u8,
    /// How much is filled. It never passes `room`.
    pub len: usize,
    room: usize,
    /// Whether all the text and bytes so far are ASCII.
    pub is_ascii: bool,
    /// Whether a lack of room is an error, and so worth the allocation of its path.
    is_last_try: bool,
}

impl Output {
    /// # Safety
    /// `room` is below 2 GiB. Unless it is 0, `start` is writable for `room + SLACK` bytes while this
    /// lives, and nothing that is copied to it lies there.
    #[inline(always)]
    pub(super) unsafe fn new(start: *mut u8, room: usize, is_last_try: bool) -> Self {
        Self { start, len: 0, room, is_ascii: true, is_last_try }
    }

    /// The room that is left, as an empty output. What is filled of that must be added to `len`.
    #[inline(always)]
    pub(super) fn rest(&self) -> Self {
        Self {
            start: self.start.wrapping_add(self.len),
            len: 0,
            room: self.room - self.len,
            is_ascii: true,
            ..*self
        }
    }

    /// Counts `bytes` as filled, and says where they go. `SLACK` more after them may be written too.
    #[inline(always)]
    pub(super) fn claim(&mut self, bytes: usize) -> Result<*mut u8, Cause> {
        if bytes > self.room - self.len {
            return Err(Cause::NeedsRoom(self.len.saturating_add(bytes)));
        }
        let at = self.start.wrapping_add(self.len);
        self.len += bytes;
        Ok(at)
    }

    /// Appends text or bytes.
    ///
    /// # Safety
    /// The run is readable and initialised, something has been claimed, and a `C` exists.
    #[inline(always)]
    pub(super) unsafe fn append<C: ShortCopy>(&mut self, (from, len): Run) -> Result<(), Cause> {
        let to = self.claim(len)?;
        // SAFETY: the bytes fit what was claimed, and a short copy's overshoot fits the slack.
        self.is_ascii &=
            unsafe { if len <= SHORT { C::copy(from, to, len) } else { C::copy_long(from, to, len) } };
        Ok(())
    }

    /// Appends text that a NUL follows. A short copy takes the NUL along, so that three letters are a
    /// whole word, and go the same way as longer text.
    ///
    /// # Safety
    /// As for [`Self::append`], and the byte after the run is readable and zero.
    #[inline(always)]
    unsafe fn append_c_string<C: ShortCopy>(&mut self, (from, len): Run) -> Result<(), Cause> {
        if len >= SHORT {
            // SAFETY: the conditions are the same.
            return unsafe { self.append::<C>((from, len)) };
        }
        let to = self.claim(len)?;
        // SAFETY: the text and its NUL are readable, and a short copy's overshoot fits the slack.
        self.is_ascii &= unsafe { C::copy(from, to, len + 1) };
        Ok(())
    }

    /// Appends bytes without looking at them, so some may be unset.
    ///
    /// # Safety
    /// The run is readable, and something has been claimed.
    #[inline(always)]
    unsafe fn append_unseen(&mut self, (from, len): Run) -> Result<(), Cause> {
        let to = self.claim(len)?;
        // SAFETY: the bytes fit what was claimed.
        unsafe { ptr::copy_nonoverlapping(from, to, len) };
        Ok(())
    }
}

/// Appends the frame of one struct, with the layout's number `id`.
///
/// # Safety
/// `row` is a struct of `plan`, which is not packed, and a `C` exists. `TEXTS` is `MIXED`, or else
/// the `texts` of the plan's shape.
#[inline(always)]
pub(super) unsafe fn encode<C: ShortCopy, const TEXTS: u8>(
    plan: &Plan,
    id: u32,
    row: Struct,
    out: &mut Output,
) -> Result<(), Fault> {
    let before = out.len;
    let frame = out.claim(plan.fixed_len).map_err(|cause| cause.of(None))?;
    // SAFETY: the header, the words and the ends lie in the `fixed_len` bytes that were claimed, and
    // the filler word in those or the slack. The words lie inside the struct if it has a whole one, and
    // move as `MaybeUninit`, since they may hold padding. Each part is read in its declared form.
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
        for part in if TEXTS == NO_TEXTS { &[] } else { &*plan.parts } {
            let fault = |cause: Cause| cause.of(Some(part.column));
            let is_valid = if TEXTS == SLICES {
                out.append::<C>(row.slice(part.offset, part.length_at).map_err(fault)?).map_err(fault)?;
                true
            } else if TEXTS == C_STRINGS {
                out.append_c_string::<C>(row.c_string(part.offset).map_err(fault)?).map_err(fault)?;
                true
            } else if let Source::Packed(len) = part.source {
                out.append_unseen((row.start.add(part.offset), len)).map_err(fault)?;
                true
            } else if matches!(part.source, Source::Inner) {
                // The call gets a copy, so that `out` itself can stay in registers.
                let mut inner = Output { ..*out };
                let is_valid = encode_inner(plan, part.column, row, &mut inner)?;
                (out.len, out.is_ascii) = (inner.len, inner.is_ascii);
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

/// Appends what a column with a plan of its own holds, and says whether it is not null.
///
/// # Safety
/// `row` is a struct of `plan`, and its frame has been begun.
#[inline(never)]
unsafe fn encode_inner(plan: &Plan, column: usize, row: Struct, out: &mut Output) -> Result<bool, Fault> {
    let (holder, fault) = (&plan.columns[column], |cause: Cause| cause.of(Some(column)));
    let mut structs = Structs { holder: (plan, column), arena: row.arena, out, count: 0, outcome: Ok(()) };
    // SAFETY: the column is of the struct's plan, so what it holds are structs of its inner plan.
    unsafe {
        match row.inner(&holder.field).map_err(fault)? {
            None => {
                let blank = holder.blank();
                return structs
                    .out
                    .append_unseen((blank.as_ptr(), blank.len()))
                    .map(|()| false)
                    .map_err(fault);
            }
            Some(Inner::Structs(run)) => structs.outcome = structs.append(run),
            Some(Inner::Frames(frames)) => structs.outcome = structs.append_frames(frames),
            Some(Inner::Walk(walker)) => {
                (walker.walk)(walker.data, walker.length, visit, ptr::from_mut(&mut structs).cast());
            }
        }
    }
    structs.outcome?;
    if structs.count != 1 && holder.field.kind.members().is_some() {
        return Err(fault(Cause::Other("is not one struct".into())));
    }
    Ok(true)
}

/// The structs of one column's value, while they are appended.
struct Structs<'a> {
    /// The plan that has the column, and its index there.
    holder: (&'a Plan, usize),
    arena: &'a [u8],
    out: &'a mut Output,
    count: usize,
    outcome: Result<(), Fault>,
}

impl<'a> Structs<'a> {
    fn plan(&self) -> &'a Plan {
        self.holder.0.columns[self.holder.1].inner.as_ref().expect("the column has a plan of its own")
    }

    /// # Safety
    /// The run is of structs of the column's plan, unless they are too many for the room.
    unsafe fn append(&mut self, (first, count): Run) -> Result<(), Fault> {
        let (plan, (outer, column), out) = (self.plan(), self.holder, &mut *self.out);
        // A count that is far too great is refused before anything is read.
        let least = count.saturating_mul(plan.fixed_len);
        if least > out.room - out.len {
            return Err(Cause::NeedsRoom(least.saturating_add(out.len)).of(Some(column)));
        }
        if plan.is_packed {
            self.count += count;
            // SAFETY: a packed item's `fixed_len` is its stride, so these are the run's bytes.
            return unsafe { out.append_unseen((first, least)) }.map_err(|cause| cause.of(Some(column)));
        }
        for index in 0..count {
            let row = Struct { start: first.wrapping_add(index * plan.size), arena: self.arena };
            // SAFETY: that is one of the run's structs.
            let outcome = unsafe { encode::<Portable, MIXED>(plan, 0, row, out) };
            outcome.map_err(|fault| match fault.cause {
                Cause::NeedsRoom(_) if !out.is_last_try => fault.cause.of(Some(column)),
                _ => fault.within(outer, column, self.count),
            })?;
            self.count += 1;
        }
        Ok(())
    }

    /// # Safety
    /// The column's plan is a stored one, which has no pointers.
    unsafe fn append_frames(&mut self, mut frames: &'a [u8]) -> Result<(), Fault> {
        while !frames.is_empty() {
            let len = frames.first_chunk().map_or(0, |len| u32::from_ne_bytes(*len) as usize);
            let frame = frames.split_off(..len).filter(|_| len >= self.plan().size.max(HEADER));
            self.arena = frame.ok_or_else(|| Cause::OutsideArena(frames.len()).of(Some(self.holder.1)))?;
            // SAFETY: the frame is as long as the plan's struct, and its parts are looked for inside it.
            unsafe { self.append((self.arena.as_ptr(), 1)) }?;
        }
        Ok(())
    }
}

/// The [`Visit`](super::host::Visit) of a walk.
///
/// # Safety
/// `state` is the [`Structs`] that was given to the walk, and the items are structs of its plan.
unsafe extern "C-unwind" fn visit(state: *mut c_void, items: *const c_void, count: usize) -> bool {
    // SAFETY: nothing else uses the state until the walk returns.
    unsafe {
        let structs = &mut *state.cast::<Structs>();
        if structs.outcome.is_ok() && count > 0 {
            structs.outcome = match items.is_null() {
                true => Err(Cause::NullPointer.of(Some(structs.holder.1))),
                false => structs.append((items.cast(), count)),
            };
        }
        structs.outcome.is_ok()
    }
}
