//! The functions with which a host makes and reads errors.

use std::error::Error as _;
use std::ffi::c_char;
use std::fmt;

use crate::arguments::lossy_text;
use crate::boundary::ignore_panic;
use crate::status::{MILLPOND_OK, millpond_error, millpond_status, status_name};
use crate::user_data::UserData;

/// The object that a host attached to an error. The address of `destroy` identifies the object's
/// type.
struct HostSource {
    user: UserData,
    destroy: Option<usize>,
}

impl fmt::Debug for HostSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for HostSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the host's own error")
    }
}

impl std::error::Error for HostSource {}

/// Returns a short name for a status. The text is static. Any thread may call this.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_status_name(status: millpond_status) -> *const c_char {
    status_name(status).as_ptr()
}

/// Makes an error for a callback to return. The result is never NULL. MILLPOND_OK, or a number that
/// is not a status, becomes MILLPOND_SINK. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_error_new(
    status: millpond_status,
    message: *const c_char,
) -> Box<millpond_error> {
    // SAFETY: the header requires `message` to be null or a C string.
    millpond_error::new(status, &unsafe { lossy_text(message) })
}

/// Attaches an object of your own to an error that a callback will return. millpond_error_source
/// returns the object from every error that this error causes. `destroy` may be NULL. It runs once,
/// on any thread, when the last of those errors is freed, and it must not call the pipeline.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_error_set_source(
    error: Option<&mut millpond_error>,
    user_data: usize,
    destroy: Option<extern "C" fn(user_data: usize)>,
) {
    let user = UserData::new(user_data, destroy);
    let source = HostSource { user, destroy: destroy.map(|destroy| destroy as usize) };
    ignore_panic(|| error.map(|error| error.error = error.error.clone().with_source(source)));
}

/// The error's status.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_error_status(error: Option<&millpond_error>) -> millpond_status {
    error.map_or(MILLPOND_OK, |error| error.status)
}

/// The error's message, which is valid until the error is freed.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_error_message(error: Option<&millpond_error>) -> *const c_char {
    error.map_or(c"", |error| &error.message).as_ptr()
}

/// The name of the egress that failed, is full or was waited for, or "". After an incomplete close,
/// it names the first egress that failed. The text is valid until the error is freed.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_error_egress(error: Option<&millpond_error>) -> *const c_char {
    error.map_or(c"", |error| &error.egress).as_ptr()
}

/// The dotted path of the setting that is wrong, such as "egress.0.batch_size", or "". The text is
/// valid until the error is freed.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_error_key(error: Option<&millpond_error>) -> *const c_char {
    error.map_or(c"", |error| &error.key).as_ptr()
}

/// The configuration file or the input that has the fault, or "". The text is valid until the error
/// is freed.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_error_file(error: Option<&millpond_error>) -> *const c_char {
    error.map_or(c"", |error| &error.file).as_ptr()
}

/// The line of the configuration or of the input, counted from 1, or 0.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_error_line(error: Option<&millpond_error>) -> u64 {
    error.and_then(|error| error.error.line()).unwrap_or(0)
}

/// The `user_data` that millpond_error_set_source attached to this error's cause, or 0. It is
/// returned only if it was attached with this same `destroy`, so that no code mistakes another's
/// object for its own. The object stays alive until the error is freed.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_error_source(
    error: Option<&millpond_error>,
    destroy: Option<extern "C" fn(user_data: usize)>,
) -> usize {
    let source = error.and_then(|error| error.error.source()?.downcast_ref::<HostSource>());
    let own = source.filter(|source| source.destroy == destroy.map(|destroy| destroy as usize));
    own.and_then(|source| source.user.get()).unwrap_or(0)
}

/// Frees an error.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_error_free(error: Option<Box<millpond_error>>) {
    ignore_panic(|| drop(error));
}
