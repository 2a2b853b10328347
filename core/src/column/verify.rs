//! Checking the values of a frame that has been written and not yet committed.

use super::fault::{Cause, Fault};
use super::field::FieldType;
use super::frame::{Cell, Frame};
use super::plan::Plan;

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

/// Checks some frames a column at a time. A fault comes with the index of its frame. Text that
/// `is_ascii` is known to be UTF-8.
///
/// # Safety
/// The frames are of `plan`.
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
                        (structs, true) => verify(inner, structs, is_ascii)
                            .map_err(|(item, fault)| (row, fault.within(plan, index, item))),
                        _ => Ok(()),
                    })?
                }
                (None, FieldType::Text(_)) if is_ascii => {}
                (None, kind) => frames.try_for_each(|(row, frame)| match frame.cell_at(column.place) {
                    Cell::Bytes(text) => check_text(text, kind).map_err(|cause| (row, cause.of(Some(index)))),
                    _ => Ok(()),
                })?,
            }
        }
    }
    Ok(())
}
