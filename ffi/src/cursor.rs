//! A source's position among its deliveries.

use std::time::Duration;

use millpond_core::{Cursor, Error, ErrorKind};
use millpond_platform::os::Process;

use crate::arguments::{check_process, not_null, store, timeout_from_ns};
use crate::boundary::{catch_errors, create_handle, ignore_panic};
use crate::status::{FfiError, FfiResult};
use crate::{MILLPOND_TIMED_OUT, millpond_ack, millpond_error, millpond_status};

/// Tracks how far a source of your own has been delivered, so that the source knows what it may
/// forget. The cursor passes a delivery only when that delivery and all earlier ones are finally
/// committed. Any number of threads may use a cursor at once.
pub struct millpond_cursor {
    cursor: Cursor,
    process: Process,
}

fn checked_cursor(cursor: Option<&millpond_cursor>) -> FfiResult<&Cursor> {
    let millpond_cursor { cursor, process } = not_null(cursor, "cursor")?;
    check_process(*process).map(|()| cursor)
}

/// Makes a cursor that has passed nothing.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_cursor_new(
    out: Option<&mut *mut millpond_cursor>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create_handle(out, error, || Ok(millpond_cursor { cursor: Cursor::new(), process: Process::current() }))
}

/// Makes the ack for the source's next delivery. `position` is the source's position after that
/// delivery.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_cursor_track(
    cursor: Option<&millpond_cursor>,
    position: u64,
    out: Option<&mut *mut millpond_ack>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create_handle(out, error, || Ok(millpond_ack(checked_cursor(cursor)?.track(position))))
}

/// Returns whether the cursor has passed any delivery. If so, `position` receives the position of
/// the last one.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_cursor_position(
    cursor: Option<&millpond_cursor>,
    position: Option<&mut u64>,
) -> bool {
    ignore_panic(|| checked_cursor(cursor).ok()?.position().map(|passed| store(position, passed))).is_some()
}

/// How many deliveries the cursor has not passed.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_cursor_open_count(cursor: Option<&millpond_cursor>) -> usize {
    ignore_panic(|| checked_cursor(cursor).map_or(0, Cursor::open_count))
}

/// Waits until fewer than `window` deliveries are open, or fails with MILLPOND_TIMED_OUT. Once a
/// delivery has been aborted, every call fails with MILLPOND_ABORTED and the reason for the abort.
///
/// A file sink confirms its rows when a file ends. millpond_publisher_flush ends the file at once.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_cursor_wait_below(
    cursor: Option<&millpond_cursor>,
    window: usize,
    timeout_ns: i64,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    catch_errors(error, || {
        let cursor = checked_cursor(cursor)?;
        // The reason for an abort may itself be a timeout, after which a caller would wait again.
        // So an abort is always reported as MILLPOND_ABORTED.
        let explain = |error: Error| match cursor.error() {
            Some(reason) => FfiError::from(reason.reworded(ErrorKind::Aborted, reason.message())),
            None => error.into(),
        };
        if cursor.wait_below(window, timeout_from_ns(timeout_ns).unwrap_or(Duration::MAX)).map_err(explain)? {
            return Ok(());
        }
        Err(millpond_error::new(MILLPOND_TIMED_OUT, &format!("{window} deliveries or more are still open")))
    })
}

/// Frees the handle. Its acks stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_cursor_free(cursor: Option<Box<millpond_cursor>>) {
    ignore_panic(|| drop(cursor));
}
