//! Staging: from a host's struct to a frame, validated on the way.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::{ptr, slice};

use super::copy::{Portable, SHORT, ShortCopy, prefetch, prefetch_rest};
use super::shape::{Check, HEADER, NULL_END, Var, WORD};
use super::{Form, Frame, Nulls, Shape};
use crate::{Error, Result};

/// How far past the room that it was given staging may write.
pub(crate) const SLACK: usize = SHORT;

/// Structs in a host's memory.
#[derive(Clone, Copy)]
pub struct RawRows<'a> {
    pub(super) first: *const u8,
    stride: usize,
    count: usize,
    pub(super) arena: &'a [u8],
    memory: PhantomData<&'a [u8]>,
}

impl<'a> RawRows<'a> {
    /// `count` structs, `stride` bytes apart, whose `Form::Arena` fields point into `arena`.
    ///
    /// # Safety
    /// For `'a`, each struct must be readable for the size of the layout that it is published with,
    /// and be what that layout says: its fields initialised and their pointers readable, except
    /// where a flag says null. Nothing may write to any of it meanwhile.
    #[inline(always)]
    pub unsafe fn new(first: *const u8, stride: usize, count: usize, arena: &'a [u8]) -> Self {
        Self { first, stride, count, arena, memory: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn count(&self) -> usize {
        self.count
    }

    #[inline(always)]
    pub(super) fn row(&self, index: usize) -> *const u8 {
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
        self.first = self.first.wrapping_add(count * self.stride);
    }
}

/// One of some [`RawRows`], small enough to pass in a register.
#[derive(Clone, Copy)]
pub(crate) struct RawRow<'a>(*const u8, PhantomData<&'a [u8]>);

impl<'a> From<RawRow<'a>> for RawRows<'a> {
    #[inline(always)]
    fn from(row: RawRow<'a>) -> Self {
        Self { first: row.0, stride: 0, count: 1, arena: &[], memory: PhantomData }
    }
}

/// The values of a simulation's envelope.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stamp<'a> {
    pub sim_ts: f64,
    pub timestamp: i64,
    pub key: &'a str,
}

/// Why a row was not staged. A number is that of the field among the layout's texts.
#[derive(Clone, Copy)]
pub(super) enum Fault {
    NeedsRoom(usize),
    NotUtf8(usize),
    NotJson(usize),
    NullPointer(usize),
    OutsideArena(usize),
}

/// The bytes of a pointer and a length. The pointer may be null only if there are none.
///
/// # Safety
/// `field` is a `Form::Slice` of a struct as [`RawRows::new`] requires.
#[inline(always)]
pub(super) unsafe fn slice_at(field: *const u8) -> Option<(*const u8, usize)> {
    // SAFETY: as the caller vouches.
    let (from, len) = unsafe {
        (field.cast::<*const u8>().read_unaligned(), field.cast::<usize>().add(1).read_unaligned())
    };
    if from.is_null() { (len == 0).then_some((field, 0)) } else { Some((from, len)) }
}

/// The bytes of a start and a length, if they are in the arena.
///
/// # Safety
/// `field` is a `Form::Arena` of a struct as [`RawRows::new`] requires.
#[inline(always)]
pub(super) unsafe fn span_at(field: *const u8, arena: &[u8]) -> Option<(*const u8, usize)> {
    // SAFETY: as the caller vouches.
    let [start, len] = unsafe { field.cast::<[u32; 2]>().read_unaligned() }.map(|n| n as usize);
    Some((arena.get(start..start.wrapping_add(len))?.as_ptr(), len))
}

/// Finds a field's bytes, or none if it is null.
///
/// # Safety
/// `row` is a struct as [`RawRows::new`] requires.
#[inline(always)]
unsafe fn locate(
    var: &Var,
    index: usize,
    row: *const u8,
    arena: &[u8],
) -> Result<Option<(*const u8, usize)>, Fault> {
    // SAFETY: the layout was checked against the struct's size, and the caller vouches for the rest.
    unsafe {
        let field = row.add(var.offset);
        let pointer = || field.cast::<*const u8>().read_unaligned();

        if let Form::Framed(start) = var.form {
            return framed(arena, var.offset, start, var.nulls != Nulls::Never)
                .ok_or(Fault::OutsideArena(index));
        }
        let null = match var.nulls {
            Nulls::Never => false,
            Nulls::ValidFlag(at) => *row.add(at) == 0,
            Nulls::NullFlag(at) => *row.add(at) != 0,
            Nulls::NullPointer => pointer().is_null(),
        };
        if null {
            return Ok(None);
        }
        Ok(Some(match var.form {
            Form::Arena => span_at(field, arena).ok_or(Fault::OutsideArena(index))?,
            Form::Array(len) if var.check == Check::None => (field, len),
            // Miri has no `strnlen`.
            Form::Array(len) if cfg!(miri) => (field, (0..len).take_while(|&at| *field.add(at) != 0).count()),
            Form::Array(len) => (field, libc::strnlen(field.cast(), len)),
            Form::Slice => slice_at(field).ok_or(Fault::NullPointer(index))?,
            Form::CString if !pointer().is_null() => {
                (pointer(), CStr::from_ptr(pointer().cast()).count_bytes())
            }
            Form::CString | Form::Framed(_) => return Err(Fault::NullPointer(index)),
        }))
    }
}

/// What [`locate`] finds for a text whose end is at `at`, or nothing if that is not in the frame.
#[inline(always)]
fn framed(
    frame: &[u8],
    at: usize,
    start: Option<usize>,
    nullable: bool,
) -> Option<Option<(*const u8, usize)>> {
    let end_at = |at: usize| Some(u32::from_ne_bytes(*frame.get(at..)?.first_chunk()?));
    let end = end_at(at)?;
    if nullable && end & NULL_END != 0 {
        return Some(None);
    }
    let start = start.or_else(|| Some((end_at(at.checked_sub(4)?)? & !NULL_END) as usize))?;
    frame.get(start..end as usize).map(|text| Some((text.as_ptr(), text.len())))
}

fn parse_json(text: &[u8]) -> serde_json::Result<()> {
    serde_json::from_slice::<serde::de::IgnoredAny>(text).map(drop)
}

#[inline(never)]
fn validate(text: &[u8], check: Check, index: usize) -> Result<(), Fault> {
    if check != Check::None && simdutf8::basic::from_utf8(text).is_err() {
        return Err(Fault::NotUtf8(index));
    }
    if check == Check::Json && parse_json(text).is_err() {
        return Err(Fault::NotJson(index));
    }
    Ok(())
}

/// Copies `len` bytes to offset `at` of a frame. Says whether they are known to be ASCII.
///
/// # Safety
/// `from` is readable for `len` bytes, `frame` is writable for `room + SLACK`, and `at <= room`.
#[inline(always)]
pub(super) unsafe fn append<C: ShortCopy>(
    from: *const u8,
    len: usize,
    frame: *mut u8,
    at: usize,
    room: usize,
) -> Result<bool, Fault> {
    if len > room - at {
        return Err(Fault::NeedsRoom(at.saturating_add(len)));
    }
    // SAFETY: the bytes fit the room, and a short copy's overshoot fits the slack.
    unsafe {
        if len <= SHORT {
            return Ok(C::copy(from, frame.add(at), len));
        }
        ptr::copy_nonoverlapping(from, frame.add(at), len);
    }
    Ok(false)
}

impl Shape {
    /// Writes one frame, and returns its length.
    ///
    /// # Safety
    /// There is a row, `frame` is writable for `room + SLACK` bytes unless `room` is 0, `room` is
    /// below 2 GiB, and a `C` exists.
    #[inline(always)]
    unsafe fn stage_inline<C: ShortCopy>(
        &self,
        rows: &RawRows,
        stamp: &Stamp,
        frame: *mut u8,
        room: usize,
    ) -> Result<usize, Fault> {
        let (row, arena) = (rows.first, rows.arena);
        let mut len = self.fixed_len;
        if len > room {
            return Err(Fault::NeedsRoom(len));
        }
        // SAFETY: all but the text lies in the first `fixed_len` bytes, and `append` checks the
        // text. Words lie inside the struct, and are moved as `MaybeUninit` for its padding.
        unsafe {
            prefetch(frame);
            let mut word = frame.add(HEADER).cast::<MaybeUninit<u64>>();
            let mut end = frame.add(self.ends_at).cast::<u32>();
            if self.envelope.is_some() {
                word.cast::<f64>().write_unaligned(stamp.sim_ts);
                word.add(1).cast::<i64>().write_unaligned(stamp.timestamp);
                word = word.add(2);
                append::<C>(stamp.key.as_ptr(), stamp.key.len(), frame, len, room)?;
                len += stamp.key.len();
                end.write_unaligned(len as u32);
                end = end.add(1);
            }
            if self.size >= WORD {
                for (index, &offset) in self.words.iter().enumerate() {
                    word.add(index).write_unaligned(
                        row.add(offset as usize).cast::<MaybeUninit<u64>>().read_unaligned(),
                    );
                }
            } else if !self.words.is_empty() {
                ptr::copy_nonoverlapping(row, word.cast(), self.size);
            }
            for (index, var) in self.vars.iter().enumerate() {
                let Some((from, count)) = locate(var, index, row, arena)? else {
                    end.add(index).write_unaligned(len as u32 | NULL_END);
                    continue;
                };
                if !append::<C>(from, count, frame, len, room)? || var.check == Check::Json {
                    validate(slice::from_raw_parts(from, count), var.check, index)?;
                }
                len += count;
                end.add(index).write_unaligned(len as u32);
            }
            frame.cast::<[u32; 2]>().write_unaligned([len as u32, self.id]);
        }
        prefetch_rest(frame, len);
        Ok(len)
    }

    /// [`Self::stage_inline`] for any processor, out of line.
    ///
    /// # Safety
    /// The same.
    #[inline(never)]
    unsafe fn stage_row(
        &self,
        rows: &RawRows,
        stamp: &Stamp,
        frame: *mut u8,
        room: usize,
    ) -> Result<usize, Fault> {
        // SAFETY: as the caller vouches.
        unsafe { self.stage_inline::<Portable>(rows, stamp, frame, room) }
    }

    /// Stages the first of `rows`, of any kind, and returns its length unless it is bad or does not fit.
    ///
    /// # Safety
    /// As for [`Self::stage_inline`].
    #[inline(always)]
    pub(crate) unsafe fn stage_one<C: ShortCopy>(
        &self,
        rows: &RawRows,
        stamp: &Stamp,
        frame: *mut u8,
        room: usize,
    ) -> Option<usize> {
        // SAFETY: as the caller vouches.
        unsafe { self.stage_inline::<C>(rows, stamp, frame, room) }.ok()
    }

    /// Stages up to `most` rows one after another, and stops before one that is bad or does not
    /// fit. Returns how many rows and bytes it wrote.
    ///
    /// # Safety
    /// `to` is writable for `room + SLACK` bytes, unless `room` is 0, and `room` is below 2 GiB.
    #[inline(always)]
    pub(crate) unsafe fn stage<C: ShortCopy>(
        &self,
        _: C,
        rows: &RawRows,
        stamp: &Stamp,
        most: usize,
        to: *mut u8,
        room: usize,
    ) -> (usize, usize) {
        let (mut rows, mut bytes, mut in_blocks) = (*rows, 0, 0);
        let (most, enveloped) = (most.min(rows.count), self.envelope.is_some());
        while let Some((count, len)) =
            // SAFETY: `bytes` never passes `room`, and the caller vouches for the rest.
            unsafe {
                self.stage_block::<C>(&rows, most - in_blocks, to.wrapping_add(bytes), room - bytes)
            }
        {
            rows.skip(count);
            (in_blocks, bytes) = (in_blocks + count, bytes + len);
        }
        for staged in in_blocks..most {
            // SAFETY: `bytes` never passes `room`, and the caller vouches for the rest.
            unsafe {
                let (frame, room) = (to.wrapping_add(bytes), room - bytes);
                let quick = !enveloped && self.quick.longest <= room;
                bytes += match if quick { self.stage_quickly::<C>(&rows, None, frame) } else { None } {
                    Some(len) => len,
                    None => match self.stage_row(&rows, stamp, frame, room) {
                        Ok(len) => len,
                        Err(_) => return (staged, bytes),
                    },
                };
            }
            rows.first = rows.first.wrapping_add(rows.stride);
        }
        (most, bytes)
    }

    #[cold]
    fn explain(&self, fault: Fault, rows: &RawRows, max_row_bytes: usize) -> Error {
        let text = |index: usize| {
            // SAFETY: staging has just read these same bytes.
            unsafe {
                let found = locate(&self.vars[index], index, rows.first, rows.arena);
                found.ok().flatten().map_or(&[][..], |(from, len)| slice::from_raw_parts(from, len))
            }
        };
        let (index, cause) = match fault {
            Fault::NeedsRoom(bytes) => {
                let table = &self.table;
                return Error::limit(format!(
                    "a row of table {table:?} takes {bytes} bytes or more, past max_row_bytes ({max_row_bytes})"
                ));
            }
            Fault::NotUtf8(index) => {
                let at = str::from_utf8(text(index)).err().map_or(0, |error| error.valid_up_to());
                (index, format!("is not UTF-8 at byte {at}; declare it as bytes if it is not text"))
            }
            Fault::NotJson(index) => (
                index,
                format!(
                    "is not JSON: {}",
                    parse_json(text(index)).err().map_or(String::new(), |error| error.to_string())
                ),
            ),
            Fault::NullPointer(index) => {
                (index, "is a null pointer, and the layout does not allow that".into())
            }
            Fault::OutsideArena(index) => {
                (index, format!("points outside the arena of {} bytes", rows.arena.len()))
            }
        };
        Error::invalid(format!("field {:?} of table {:?} {cause}", self.vars[index].name, self.table))
    }
}

/// A publisher's own room for one frame, for rows that predicates must see or several lanes want.
#[derive(Default)]
pub(crate) struct Scratch(Vec<MaybeUninit<u8>>);

impl Scratch {
    /// The frame that was staged last, of `shape`, with zero for the struct's padding and for
    /// the values of nulls. The host need not have set those, and they must not reach a file.
    ///
    /// # Safety
    /// The last call of [`Self::stage`] succeeded, and was for `shape`.
    #[inline]
    pub(crate) unsafe fn scrubbed(&mut self, shape: &Shape) -> &[u8] {
        let start = self.0.as_mut_ptr().cast::<u8>();
        // SAFETY: all those offsets lie in the frame, and every other byte of it was written.
        unsafe {
            shape.padding.iter().for_each(|&at| start.add(at).write(0));
            for &(flag, at, width) in &shape.nullable {
                if !Frame::new(start).is_valid(flag) {
                    start.add(at).write_bytes(0, width);
                }
            }
            slice::from_raw_parts(start, Frame::new(start).len())
        }
    }

    /// Stages the first of `rows`.
    #[inline(always)]
    pub(crate) fn stage<C: ShortCopy>(
        &mut self,
        _: C,
        shape: &Shape,
        rows: &RawRows,
        stamp: &Stamp,
        max_row_bytes: usize,
    ) -> Result<Frame<'_>> {
        assert!(rows.count > 0 && max_row_bytes < NULL_END as usize);
        loop {
            let room = self.0.len().saturating_sub(SLACK).min(max_row_bytes);
            let to = self.0.as_mut_ptr().cast();
            // SAFETY: the vector has the room and the slack, or the room is 0. A frame that was
            // staged whole stays as it is while `self` is borrowed.
            let fault = unsafe {
                let stamped = shape.envelope.is_some().then_some(stamp);
                if shape.quick.longest <= room && shape.stage_quickly::<C>(rows, stamped, to).is_some() {
                    return Ok(Frame::new(to));
                }
                match shape.stage_row(rows, stamp, to, room) {
                    Ok(_) => return Ok(Frame::new(to)),
                    Err(fault) => fault,
                }
            };
            match fault {
                Fault::NeedsRoom(bytes) if bytes <= max_row_bytes => {
                    self.0 = vec![MaybeUninit::uninit(); (2 * bytes).max(1024).min(max_row_bytes) + SLACK];
                }
                fault => return Err(shape.explain(fault, rows, max_row_bytes)),
            }
        }
    }
}
