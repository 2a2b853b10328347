//! Checking the values of a frame that has been written and not yet committed.

use super::fault::{FaultCause, RowFault};
use super::field::FieldType;
use super::frame::{Frame, FrameValue, InnerFrames};
use super::plan::{BoundedIntegers, PlanColumn, StructPlan, ValuePlace};

/// Checks the bytes of a text, JSON or binary field.
pub(super) fn check_text(text: &[u8], kind: &FieldType) -> Result<(), FaultCause> {
    if matches!(kind, FieldType::Bytes(_)) {
        return Ok(());
    }
    if simdutf8::basic::from_utf8(text).is_err() {
        let at = str::from_utf8(text).err().map_or(0, |error| error.valid_up_to());
        return Err(FaultCause::Other(format!(
            "is not UTF-8 at byte {at}; declare it as bytes if it is not text"
        )));
    }
    if matches!(kind, FieldType::Json(_))
        && let Err(error) = serde_json::from_slice::<serde::de::IgnoredAny>(text)
    {
        return Err(FaultCause::Other(format!("is not JSON: {error}")));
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
fn out_of_range(column: &PlanColumn) -> FaultCause {
    FaultCause::Other(match column.field.kind {
        FieldType::Decimal64 { precision, .. } | FieldType::Decimal128 { precision, .. } => {
            format!("has more digits than its precision of {precision}")
        }
        FieldType::Duration(_) => "is longer than 292 years, which is all that its nanoseconds hold".into(),
        _ => "is outside the years 1677 to 2262, which are all that its nanoseconds hold".into(),
    })
}

/// Whether each of the integers is within its bound. The loop does not branch on their values.
///
/// # Safety
/// An initialised 64-bit integer lies at each of the offsets from `start`.
#[inline(always)]
pub(super) unsafe fn are_within(
    start: *const u8,
    BoundedIntegers { offsets, stride, largest }: &BoundedIntegers,
) -> bool {
    let (mut at, mut beyond) = (offsets.start, 0_usize);
    while at < offsets.end {
        // SAFETY: `at` is one of the offsets.
        let value = unsafe { start.add(at).cast::<u64>().read_unaligned() };
        // The wrapping sum is at most twice `largest` if and only if the value is in range.
        beyond += usize::from(value.wrapping_add(*largest) > 2 * largest);
        at += stride;
    }
    beyond == 0
}

/// A quick check of packed items. If it returns false, [`verify`] must check them one by one.
///
/// # Safety
/// The items belong to `plan`.
#[inline(always)]
unsafe fn are_in_range(plan: &StructPlan, items: &InnerFrames) -> bool {
    let (start, len) = items.bytes();
    plan.is_packed
        && plan.checked_columns.iter().all(|&index| match plan.columns[index] {
            PlanColumn {
                place: ValuePlace::Fixed { at, width: 8, flag: None },
                largest: Some(largest),
                ..
            } => {
                let bounded =
                    BoundedIntegers { offsets: at..len, stride: plan.size, largest: largest as u64 };
                // SAFETY: The offsets are those of the column's values in the items, and the column is never
                // null.
                unsafe { are_within(start, &bounded) }
            }
            _ => false,
        })
}

/// Checks frames one column at a time, and returns a fault with the index of its frame. If `is_ascii`, all
/// text is known to be valid UTF-8.
///
/// # Safety
/// The frames belong to `plan`.
#[inline(never)]
pub(super) unsafe fn verify<'a>(
    plan: &StructPlan,
    frames: impl Iterator<Item = Frame<'a>> + Clone,
    is_ascii: bool,
) -> Result<(), (usize, RowFault)> {
    for &index in &plan.checked_columns {
        let column = &plan.columns[index];
        let mut frames = frames.clone().enumerate();
        // SAFETY: The column belongs to the frames' plan, and its nested structs belong to its inner plan.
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
                        ValuePlace::Fixed { at, width: 8, flag: None } => {
                            !is_within(&frame.read::<[u8; 8]>(at), largest)
                        }
                        place => {
                            matches!(frame.cell_at(place), FrameValue::Bytes(value) if !is_within(value, largest))
                        }
                    };
                    if let Some((row, _)) = frames.find(|&(_, frame)| is_wrong(frame)) {
                        return Err((row, out_of_range(column).of(Some(index))));
                    }
                }
                (None, kind) => frames.try_for_each(|(row, frame)| match frame.cell_at(column.place) {
                    FrameValue::Bytes(text) => {
                        check_text(text, kind).map_err(|cause| (row, cause.of(Some(index))))
                    }
                    _ => Ok(()),
                })?,
            }
        }
    }
    Ok(())
}
