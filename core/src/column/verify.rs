//! Checking the values of a frame that has been written and not yet committed.

use super::fault::{Cause, Fault};
use super::field::FieldType;
use super::frame::{Cell, Frame, Frames};
use super::plan::{Column, Limited, Place, Plan};

/// What is wrong with the bytes of a field of this type.
pub(super) fn check_text(text: &[u8], kind: &FieldType) -> Result<(), Cause> {
    if matches!(kind, FieldType::Bytes(_)) {
        return Ok(());
    }
    if simdutf8::basic::from_utf8(text).is_err() {
        let at = str::from_utf8(text).err().map_or(0, |error| error.valid_up_to());
        return Err(Cause::Other(format!(
            "is not UTF-8 at byte {at}; declare it as bytes if it is not text"
        )));
    }
    if matches!(kind, FieldType::Json(_))
        && let Err(error) = serde_json::from_slice::<serde::de::IgnoredAny>(text)
    {
        return Err(Cause::Other(format!("is not JSON: {error}")));
    }
    Ok(())
}

/// Whether a signed integer of 8 or 16 bytes is no further from zero than `largest`.
#[inline(always)]
pub(super) fn is_within(value: &[u8], largest: u128) -> bool {
    match value.try_into() {
        Ok(value) => i64::from_ne_bytes(value).unsigned_abs() <= largest as u64,
        Err(_) => value.try_into().is_ok_and(|value| i128::from_ne_bytes(value).unsigned_abs() <= largest),
    }
}

#[cold]
fn out_of_range(column: &Column) -> Cause {
    Cause::Other(match column.field.kind {
        FieldType::Decimal64 { precision, .. } | FieldType::Decimal128 { precision, .. } => {
            format!("has more digits than its precision of {precision}")
        }
        FieldType::Duration(_) => "is longer than 292 years, which is all that its nanoseconds hold".into(),
        _ => "is outside the years 1677 to 2262, which are all that its nanoseconds hold".into(),
    })
}

/// Whether each of some integers is within its limit, by a loop with no branch on their values.
///
/// # Safety
/// An initialised 64-bit integer lies at each of their offsets from `start`.
#[inline(always)]
pub(super) unsafe fn are_within(start: *const u8, Limited { offsets, stride, largest }: &Limited) -> bool {
    let (mut at, mut beyond) = (offsets.start, 0_usize);
    while at < offsets.end {
        // SAFETY: that is one of the offsets.
        let value = unsafe { start.add(at).cast::<u64>().read_unaligned() };
        // The sum is at most twice `largest` exactly if the value is in range.
        beyond += usize::from(value.wrapping_add(*largest) > 2 * largest);
        at += stride;
    }
    beyond == 0
}

/// Whether packed items are sure to be right. If not, [`verify`] looks closer.
///
/// # Safety
/// The items are of `plan`.
#[inline(always)]
unsafe fn are_in_range(plan: &Plan, items: &Frames) -> bool {
    let (start, len) = items.bytes();
    plan.is_packed
        && plan.suspects.iter().all(|&index| match plan.columns[index] {
            Column { place: Place::Fixed { at, width: 8, flag: None }, largest: Some(largest), .. } => {
                let limited = Limited { offsets: at..len, stride: plan.size, largest: largest as u64 };
                // SAFETY: those are the column's values in the items, and it is never null.
                unsafe { are_within(start, &limited) }
            }
            _ => false,
        })
}

/// Checks some frames a column at a time. A fault comes with the index of its frame. Text that
/// `is_ascii` is known to be UTF-8.
///
/// # Safety
/// The frames are of `plan`.
#[inline(never)]
pub(super) unsafe fn verify<'a>(
    plan: &Plan,
    frames: impl Iterator<Item = Frame<'a>> + Clone,
    is_ascii: bool,
) -> Result<(), (usize, Fault)> {
    for &index in &plan.suspects {
        let column = &plan.columns[index];
        let mut frames = frames.clone().enumerate();
        // SAFETY: the column is of the frames' plan, and what it holds is of its own plan.
        unsafe {
            match (&column.inner, &column.field.kind) {
                (Some(inner), _) if is_ascii && !inner.is_always_verified => {}
                (Some(inner), _) => {
                    frames.try_for_each(|(row, frame)| match frame.inner(column.place, inner) {
                        (structs, true) if !are_in_range(inner, &structs) => verify(inner, structs, is_ascii)
                            .map_err(|(item, fault)| (row, fault.within(plan, index, item))),
                        _ => Ok(()),
                    })?
                }
                (None, FieldType::Text(_)) if is_ascii => {}
                (None, _) if column.largest.is_some() => {
                    let largest = column.largest.unwrap_or(u128::MAX);
                    let is_wrong = |frame: Frame| match column.place {
                        Place::Fixed { at, width: 8, flag: None } => {
                            !is_within(&frame.read::<[u8; 8]>(at), largest)
                        }
                        place => {
                            matches!(frame.cell_at(place), Cell::Bytes(value) if !is_within(value, largest))
                        }
                    };
                    if let Some((row, _)) = frames.find(|&(_, frame)| is_wrong(frame)) {
                        return Err((row, out_of_range(column).of(Some(index))));
                    }
                }
                (None, kind) => frames.try_for_each(|(row, frame)| match frame.cell_at(column.place) {
                    Cell::Bytes(text) => check_text(text, kind).map_err(|cause| (row, cause.of(Some(index)))),
                    _ => Ok(()),
                })?,
            }
        }
    }
    Ok(())
}
