//! What every entry point does: stop panics, and check what C passed.

use std::cell::UnsafeCell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{ptr, slice};

use millpond_platform::catch_panic;
use millpond_platform::os::{self, Process};

use crate::{MILLPOND_FORKED, MILLPOND_INVALID, MILLPOND_OK, millpond_error, millpond_status};

pub(crate) type Failure = Box<millpond_error>;
pub(crate) type Outcome<T = ()> = Result<T, Failure>;

/// As a timeout: no limit. Any other negative number is a time that has run out, as 0 is.
pub const MILLPOND_FOREVER: i64 = -1;

/// No struct will grow past this, so a larger `struct_size` was never set.
const MAX_STRUCT_SIZE: usize = 4096;

/// The body of a function that returns a status.
#[inline(always)]
pub(crate) fn guard(
    error: Option<&mut *mut millpond_error>,
    body: impl FnOnce() -> Outcome,
) -> millpond_status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => MILLPOND_OK,
        Ok(Err(failure)) => report(failure, error),
        Err(payload) => report(panicked(payload), error),
    }
}

#[cold]
fn panicked(payload: Box<dyn std::any::Any + Send>) -> Failure {
    let Err(error) = catch_panic::<std::convert::Infallible, millpond::Error>("Millpond", || {
        std::panic::resume_unwind(payload)
    });
    error.into()
}

#[cold]
#[inline(never)]
fn report(failure: Failure, error: Option<&mut *mut millpond_error>) -> millpond_status {
    let status = failure.status;
    if let Some(error) = error {
        *error = Box::into_raw(failure);
    }
    status
}

/// The body of a function that makes a handle.
pub(crate) fn create<T>(
    out: Option<&mut *mut T>,
    error: Option<&mut *mut millpond_error>,
    make: impl FnOnce() -> Outcome<T>,
) -> millpond_status {
    guard(error, || {
        let out = need(out, "out")?;
        *out = ptr::null_mut();
        *out = Box::into_raw(Box::new(make()?));
        Ok(())
    })
}

/// The body of a function that has no way to report a failure.
pub(crate) fn quietly<T: Default>(body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_default()
}

#[cold]
pub(crate) fn invalid(message: impl Into<String>) -> Failure {
    millpond_error::new(MILLPOND_INVALID, &message.into())
}

#[cold]
#[inline(never)]
pub(crate) fn null(name: &str) -> Failure {
    invalid(format!("`{name}` is NULL"))
}

#[inline(always)]
pub(crate) fn need<T>(argument: Option<T>, name: &str) -> Outcome<T> {
    argument.ok_or_else(|| null(name))
}

/// Stores a result that the caller need not ask for.
#[inline(always)]
pub(crate) fn store<T>(out: Option<&mut T>, value: T) {
    if let Some(out) = out {
        *out = value;
    }
}

/// # Safety
/// `first` is null, or readable for `count` items for `'a`.
#[inline(always)]
pub(crate) unsafe fn items<'a, T>(first: *const T, count: usize, name: &str) -> Outcome<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    if first.is_null() {
        return Err(null(name));
    }
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(invalid(format!("`{name}` cannot have a length of {count}")));
    }
    // SAFETY: as the caller vouches.
    Ok(unsafe { slice::from_raw_parts(first, count) })
}

/// The bytes of `length`, or up to a NUL if that is `SIZE_MAX`.
///
/// # Safety
/// `first` is null, or readable that far for `'a`.
#[inline(always)]
pub(crate) unsafe fn bytes<'a>(first: *const c_void, length: usize, name: &str) -> Outcome<&'a [u8]> {
    // SAFETY: as the caller vouches.
    unsafe {
        if length == usize::MAX && !first.is_null() {
            return Ok(CStr::from_ptr(first.cast()).to_bytes());
        }
        items(first.cast(), length, name)
    }
}

#[inline(always)]
pub(crate) fn utf8<'a>(bytes: &'a [u8], name: &str) -> Outcome<&'a str> {
    if bytes.iter().fold(0, |all, byte| all | byte) < 0x80 {
        // SAFETY: ASCII is UTF-8.
        return Ok(unsafe { str::from_utf8_unchecked(bytes) });
    }
    str::from_utf8(bytes)
        .map_err(|error| invalid(format!("`{name}` is not UTF-8 at byte {}", error.valid_up_to())))
}

/// # Safety
/// As for [`bytes`].
#[inline(always)]
pub(crate) unsafe fn counted_text<'a>(first: *const c_char, length: usize, name: &str) -> Outcome<&'a str> {
    // SAFETY: as the caller vouches.
    utf8(unsafe { bytes(first.cast(), length, name) }?, name)
}

/// # Safety
/// `first` is null, or a C string that lasts for `'a`.
pub(crate) unsafe fn text<'a>(first: *const c_char, name: &str) -> Outcome<&'a str> {
    // SAFETY: as the caller vouches.
    unsafe { counted_text(first, usize::MAX, name) }
}

/// A host's account of a failure, which must not itself fail.
///
/// # Safety
/// As for [`text`].
pub(crate) unsafe fn reason(first: *const c_char) -> String {
    // SAFETY: as the caller vouches.
    let bytes = unsafe { bytes(first.cast(), usize::MAX, "") };
    String::from_utf8_lossy(bytes.unwrap_or(b"no reason was given")).into_owned()
}

/// A NUL inside is escaped, so that nothing after it is lost.
pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// A struct that starts with its `struct_size`.
///
/// # Safety
/// Zero is a valid value of each member.
pub(crate) unsafe trait Growing: Sized {
    /// Its size in the first release.
    const FIRST_SIZE: usize;
}

/// Each struct comes with the last member that it had in the first release, and that member's type.
macro_rules! growing {
    ($($name:ident.$last:ident: $type:ty),+ $(,)?) => {$(
        // SAFETY: its members are numbers, pointers and optional functions.
        unsafe impl Growing for crate::$name {
            const FIRST_SIZE: usize = std::mem::offset_of!(Self, $last) + size_of::<$type>();
        }
    )+};
}
growing! {
    millpond_ack_hooks.destroy: usize,
    millpond_batcher_settings.reserved: u32,
    millpond_field.flag_offset: usize,
    millpond_logger.destroy: usize,
    millpond_predicate.destroy: usize,
    millpond_router.destroy: usize,
    millpond_sink.destroy: usize,
}

/// Copies such a struct. What a program of an earlier header lacks is zero. One of a later header
/// may pass more, if it leaves zero what this library does not know.
///
/// # Safety
/// `from` is null, or readable for as many bytes as it says, and they are the start of a valid `T`.
pub(crate) unsafe fn sized<T: Growing>(from: *const T, name: &str) -> Outcome<T> {
    // SAFETY: as the caller vouches; the size is checked before more is read.
    unsafe {
        let (size, known) = (*need(from.cast::<usize>().as_ref(), name)?, size_of::<T>());
        if !(T::FIRST_SIZE..=MAX_STRUCT_SIZE).contains(&size) {
            return Err(invalid(format!(
                "`{name}` has a struct_size of {size}; set it to its sizeof, {known}"
            )));
        }
        let (from, shared) = (from.cast::<u8>(), size.min(known));
        if slice::from_raw_parts(from.add(shared), size - shared).iter().any(|&byte| byte != 0) {
            return Err(invalid(format!("`{name}` sets a member that needs a later version of Millpond")));
        }
        let mut copy = std::mem::MaybeUninit::<T>::zeroed();
        copy.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(from, shared);
        Ok(copy.assume_init())
    }
}

/// For a handle that has locks and no pipeline of its own to ask.
pub(crate) fn check_process(maker: Process) -> Outcome {
    if !maker.is_current() {
        return Err(millpond_error::new(MILLPOND_FORKED, "the handle belongs to the parent of this process"));
    }
    Ok(())
}

pub(crate) fn limit(nanoseconds: i64) -> Option<Duration> {
    (nanoseconds != MILLPOND_FOREVER).then(|| Duration::from_nanos(nanoseconds.max(0) as u64))
}

const EXITING: &str =
    "the process is exiting, so the host's callbacks are not called; close the pipeline first";

/// A host's `user_data`, which is destroyed with this.
pub(crate) struct UserData(usize, Option<extern "C" fn(usize)>);

impl UserData {
    pub(crate) fn new(value: usize, destroy: Option<extern "C" fn(usize)>) -> Self {
        Self(value, destroy)
    }

    /// The value for a callback, or None if no callback may be called because the process is exiting.
    /// The value may then point into the frame of `main`, or to an object that has been destroyed.
    pub(crate) fn get(&self) -> Option<usize> {
        (!os::is_exiting()).then_some(self.0)
    }

    /// Like [`Self::get`], for a callback without which records cannot go on.
    pub(crate) fn need(&self) -> millpond_core::Result<usize> {
        self.get().ok_or_else(|| millpond_core::Error::fatal(EXITING))
    }

    /// Like [`Self::need`], for a function that can fail only by unwinding into the engine, which catches that.
    pub(crate) fn need_or_unwind(&self) -> usize {
        self.get().unwrap_or_else(|| resume_unwind(Box::new(EXITING)))
    }
}

impl Drop for UserData {
    fn drop(&mut self) {
        if let Some((destroy, value)) = self.1.zip(self.get()) {
            destroy(value);
        }
    }
}

/// The inside of a handle that one call uses at a time.
pub(crate) struct Exclusive<T> {
    value: UnsafeCell<T>,
    busy: AtomicBool,
}

impl<T> Exclusive<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: UnsafeCell::new(value), busy: AtomicBool::new(false) }
    }

    /// Fails if another call is inside, on another thread or further up this one's stack.
    #[inline]
    pub(crate) fn with<R>(&self, body: impl FnOnce(&mut T) -> Outcome<R>) -> Outcome<R> {
        struct Leave<'a>(&'a AtomicBool);
        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                // Pairs with the swap of the next call.
                self.0.store(false, Ordering::Release);
            }
        }
        if self.busy.swap(true, Ordering::Acquire) {
            return Err(invalid("another call is using this handle, which serves one at a time"));
        }
        let _leave = Leave(&self.busy);
        // SAFETY: the flag lets one call in.
        body(unsafe { &mut *self.value.get() })
    }

    /// For the path of a row, where only a debug build can afford the check.
    ///
    /// # Safety
    /// No other call is using the handle.
    #[inline(always)]
    pub(crate) unsafe fn with_unchecked<R>(&self, body: impl FnOnce(&mut T) -> Outcome<R>) -> Outcome<R> {
        if cfg!(debug_assertions) {
            return self.with(body);
        }
        // SAFETY: as the caller vouches.
        body(unsafe { &mut *self.value.get() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_and_leaves_the_handle_usable() {
        let (handle, mut error) = (Exclusive::new(()), ptr::null_mut());
        let status = guard(Some(&mut error), || handle.with(|()| panic!("a bug")));
        assert_eq!(status, crate::MILLPOND_PANIC);
        // SAFETY: `guard` has just boxed it.
        assert_eq!(unsafe { Box::from_raw(error) }.to_error().message(), "Millpond panicked: a bug");
        assert_eq!(guard(None, || handle.with(|()| Ok(()))), MILLPOND_OK);
    }
}
