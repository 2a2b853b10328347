//! A source's position among its deliveries.

use std::time::Duration;

use millpond_core::{Cursor, Error, ErrorKind};
use millpond_platform::os::Process;

use crate::boundary::{Failure, Outcome, check_process, create, guard, limit, need, quietly, store};
use crate::{MILLPOND_TIMED_OUT, millpond_ack, millpond_error, millpond_status};

/// How far a source of the host's own may forget. It passes a delivery only when that one and all
/// before it are committed for good. Any number of threads may use it at once.
pub struct millpond_cursor(Cursor, Process);

fn inside(cursor: Option<&millpond_cursor>) -> Outcome<&Cursor> {
    let millpond_cursor(cursor, process) = need(cursor, "cursor")?;
    check_process(*process).map(|()| cursor)
}

/// Makes a cursor that has passed nothing.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_cursor_new(
    out: Option<&mut *mut millpond_cursor>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create(out, error, || Ok(millpond_cursor(Cursor::new(), Process::current())))
}

/// Makes the ack of the source's next delivery, after which the source stands at `position`.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_cursor_track(
    cursor: Option<&millpond_cursor>,
    position: u64,
    out: Option<&mut *mut millpond_ack>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create(out, error, || Ok(millpond_ack(inside(cursor)?.track(position))))
}

/// Says whether the cursor has passed a delivery. If so, `position` gets that of the last.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_cursor_position(
    cursor: Option<&millpond_cursor>,
    position: Option<&mut u64>,
) -> bool {
    quietly(|| inside(cursor).ok()?.position().map(|passed| store(position, passed))).is_some()
}

/// How many deliveries the cursor has not passed.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_cursor_open_count(cursor: Option<&millpond_cursor>) -> usize {
    quietly(|| inside(cursor).map_or(0, Cursor::open_count))
}

/// Waits until fewer than `window` deliveries are open. Fails with MILLPOND_TIMED_OUT, or, for good,
/// with MILLPOND_ABORTED and the reason for which a delivery was aborted.
///
/// A file sink confirms when a file ends. millpond_publisher_flush makes it do so now.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_cursor_wait_below(
    cursor: Option<&millpond_cursor>,
    window: usize,
    timeout_ns: i64,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    guard(error, || {
        let cursor = inside(cursor)?;
        // An abort's own status may be MILLPOND_TIMED_OUT, for which a caller would wait again.
        let explain = |error: Error| match cursor.error() {
            Some(reason) => Failure::from(reason.reworded(ErrorKind::Aborted, reason.message())),
            None => error.into(),
        };
        if cursor.wait_below(window, limit(timeout_ns).unwrap_or(Duration::MAX)).map_err(explain)? {
            return Ok(());
        }
        Err(millpond_error::new(MILLPOND_TIMED_OUT, &format!("{window} deliveries or more are still open")))
    })
}

/// Frees the handle. Its acks stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_cursor_free(cursor: Option<Box<millpond_cursor>>) {
    quietly(|| drop(cursor));
}
