//! The wrappers that keep a panic from crossing into C, and turn a result into a status.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use millpond_platform::catch_panic;

use crate::arguments::not_null;
use crate::status::{FfiError, FfiResult, MILLPOND_OK, millpond_error, millpond_status};

/// Runs the body of a function that returns a status. A failure or a panic is stored in `error`.
#[inline(always)]
pub(crate) fn catch_errors(
    error: Option<&mut *mut millpond_error>,
    body: impl FnOnce() -> FfiResult,
) -> millpond_status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => MILLPOND_OK,
        Ok(Err(failure)) => store_failure(failure, error),
        Err(payload) => store_failure(panicked(payload), error),
    }
}

#[cold]
fn panicked(payload: Box<dyn std::any::Any + Send>) -> FfiError {
    let Err(error) = catch_panic::<std::convert::Infallible, millpond::Error>("Millpond", || {
        std::panic::resume_unwind(payload)
    });
    error.into()
}

#[cold]
#[inline(never)]
fn store_failure(failure: FfiError, error: Option<&mut *mut millpond_error>) -> millpond_status {
    let status = failure.status;
    if let Some(error) = error {
        *error = Box::into_raw(failure);
    }
    status
}

/// Runs the body of a function that makes a handle. `out` receives the handle, or null after a
/// failure.
pub(crate) fn create_handle<T>(
    out: Option<&mut *mut T>,
    error: Option<&mut *mut millpond_error>,
    make: impl FnOnce() -> FfiResult<T>,
) -> millpond_status {
    catch_errors(error, || {
        let out = not_null(out, "out")?;
        *out = ptr::null_mut();
        *out = Box::into_raw(Box::new(make()?));
        Ok(())
    })
}

/// Runs the body of a function that has no way to report a failure. A panic gives the default
/// value.
pub(crate) fn ignore_panic<T: Default>(body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::exclusive::Exclusive;

    #[test]
    fn a_panic_becomes_an_error_and_leaves_the_handle_usable() {
        let (handle, mut error) = (Exclusive::new(()), ptr::null_mut());
        let status = catch_errors(Some(&mut error), || handle.with(|()| panic!("a bug")));
        assert_eq!(status, crate::MILLPOND_PANIC);
        // SAFETY: `catch_errors` has just boxed it.
        assert_eq!(unsafe { Box::from_raw(error) }.to_error().message(), "Millpond panicked: a bug");
        assert_eq!(catch_errors(None, || handle.with(|()| Ok(()))), MILLPOND_OK);
    }
}
