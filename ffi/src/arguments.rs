//! Checking the arguments that C passes. Each `name` is the argument's name, for the error message.

use std::ffi::{CStr, c_char, c_void};
use std::slice;
use std::time::Duration;

use millpond_platform::os::Process;

use crate::status::{FfiResult, MILLPOND_FORKED, invalid, millpond_error, null_argument};

/// Pass this as a timeout for no limit. Any other negative timeout has already run out, as 0 has.
pub const MILLPOND_FOREVER: i64 = -1;

#[inline(always)]
pub(crate) fn not_null<T>(argument: Option<T>, name: &str) -> FfiResult<T> {
    argument.ok_or_else(|| null_argument(name))
}

/// Stores a result, unless the caller passed NULL for it.
#[inline(always)]
pub(crate) fn store<T>(out: Option<&mut T>, value: T) {
    if let Some(out) = out {
        *out = value;
    }
}

/// # Safety
/// `first` is null, or readable for `count` items during `'a`.
#[inline(always)]
pub(crate) unsafe fn checked_slice<'a, T>(first: *const T, count: usize, name: &str) -> FfiResult<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    if first.is_null() {
        return Err(null_argument(name));
    }
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(invalid(format!("`{name}` cannot have a length of {count}")));
    }
    // SAFETY: `first` is not null, so it is readable for `count` items, and their size fits an
    // `isize`.
    Ok(unsafe { slice::from_raw_parts(first, count) })
}

/// Returns `length` bytes, or the bytes up to a NUL if `length` is `SIZE_MAX`.
///
/// # Safety
/// `first` is null, or readable for that many bytes during `'a`.
#[inline(always)]
pub(crate) unsafe fn checked_bytes<'a>(
    first: *const c_void,
    length: usize,
    name: &str,
) -> FfiResult<&'a [u8]> {
    // SAFETY: `first` is null, or readable for `length` bytes, or up to a NUL if `length` is
    // `SIZE_MAX`.
    unsafe {
        if length == usize::MAX && !first.is_null() {
            return Ok(CStr::from_ptr(first.cast()).to_bytes());
        }
        checked_slice(first.cast(), length, name)
    }
}

#[inline(always)]
pub(crate) fn utf8<'a>(bytes: &'a [u8], name: &str) -> FfiResult<&'a str> {
    let is_ascii = bytes.iter().fold(0, |all, byte| all | byte) < 0x80;
    if is_ascii {
        // SAFETY: ASCII is UTF-8.
        return Ok(unsafe { str::from_utf8_unchecked(bytes) });
    }
    str::from_utf8(bytes)
        .map_err(|error| invalid(format!("`{name}` is not UTF-8 at byte {}", error.valid_up_to())))
}

/// # Safety
/// `first` is null, or readable during `'a` for `length` bytes, or up to a NUL if `length` is
/// `SIZE_MAX`.
#[inline(always)]
pub(crate) unsafe fn counted_text<'a>(first: *const c_char, length: usize, name: &str) -> FfiResult<&'a str> {
    // SAFETY: `first` is null or readable for `length`.
    utf8(unsafe { checked_bytes(first.cast(), length, name) }?, name)
}

/// # Safety
/// `first` is null, or a C string that is valid during `'a`.
pub(crate) unsafe fn checked_text<'a>(first: *const c_char, name: &str) -> FfiResult<&'a str> {
    // SAFETY: `first` is null or a C string.
    unsafe { counted_text(first, usize::MAX, name) }
}

/// Reads a host's message about a failure. It accepts a null pointer and text that is not UTF-8, so
/// that the failure is still reported.
///
/// # Safety
/// `first` is null or a C string.
pub(crate) unsafe fn lossy_text(first: *const c_char) -> String {
    // SAFETY: `first` is null or a C string.
    let bytes = unsafe { checked_bytes(first.cast(), usize::MAX, "") };
    String::from_utf8_lossy(bytes.unwrap_or(b"no reason was given")).into_owned()
}

/// Fails in the child of a fork. It is for handles that have locks, but no pipeline that makes this
/// check.
pub(crate) fn check_process(creator: Process) -> FfiResult {
    if !creator.is_current() {
        return Err(millpond_error::new(MILLPOND_FORKED, "the handle belongs to the parent of this process"));
    }
    Ok(())
}

/// Converts a timeout. `None` means no limit.
pub(crate) fn timeout_from_ns(nanoseconds: i64) -> Option<Duration> {
    (nanoseconds != MILLPOND_FOREVER).then(|| Duration::from_nanos(nanoseconds.max(0) as u64))
}
