//! Statuses and errors.

use std::error::Error as _;
use std::ffi::{CStr, CString, c_char};
use std::fmt;

use millpond_core::{Error, ErrorKind};

use crate::boundary::{Failure, UserData, c_string, quietly, reason};

/// MILLPOND_OK, or what went wrong. The numbers are permanent, and more may be added.
pub type millpond_status = i32;

/// Success.
pub const MILLPOND_OK: millpond_status = 0;
/// An argument, a layout or a record is wrong. Nothing was accepted.
pub const MILLPOND_INVALID: millpond_status = 1;
/// The configuration is wrong.
pub const MILLPOND_CONFIG: millpond_status = 2;
/// One column name has two types.
pub const MILLPOND_CONFLICT: millpond_status = 3;
/// The input is past a stated limit.
pub const MILLPOND_LIMIT: millpond_status = 4;
/// A queue is full, and the call was one that does not wait.
pub const MILLPOND_FULL: millpond_status = 5;
/// A sink made no progress for `drain_stall_seconds`.
pub const MILLPOND_STALLED: millpond_status = 6;
/// The pipeline is closed.
pub const MILLPOND_CLOSED: millpond_status = 7;
/// The pipeline was cancelled.
pub const MILLPOND_CANCELLED: millpond_status = 8;
/// The call's own timeout passed.
pub const MILLPOND_TIMED_OUT: millpond_status = 9;
/// Another thread interrupted the wait.
pub const MILLPOND_INTERRUPTED: millpond_status = 10;
/// A sink or an ack hook made a call that would wait for itself.
pub const MILLPOND_WOULD_DEADLOCK: millpond_status = 11;
/// A sink failed for good.
pub const MILLPOND_SINK: millpond_status = 12;
/// A sink failed, and the same call may succeed later.
pub const MILLPOND_TRANSIENT: millpond_status = 13;
/// A source failed.
pub const MILLPOND_SOURCE: millpond_status = 14;
/// The write-ahead log failed, or is damaged.
pub const MILLPOND_WAL: millpond_status = 15;
/// An ack was freed unsettled, or its commit failed.
pub const MILLPOND_ABORTED: millpond_status = 16;
/// The handle belongs to the parent of this process.
pub const MILLPOND_FORKED: millpond_status = 17;
/// A bug in Millpond, or a failure of the host's predicate or router.
pub const MILLPOND_PANIC: millpond_status = 18;
/// The pipeline is closed, and its report shows records in doubt or lost, or a sink that failed.
pub const MILLPOND_INCOMPLETE: millpond_status = 19;

const STATUSES: &[(millpond_status, &CStr, Option<ErrorKind>)] = &[
    (MILLPOND_OK, c"ok", None),
    (MILLPOND_INVALID, c"invalid", Some(ErrorKind::Invalid)),
    (MILLPOND_CONFIG, c"config", Some(ErrorKind::Config)),
    (MILLPOND_CONFLICT, c"conflict", Some(ErrorKind::Conflict)),
    (MILLPOND_LIMIT, c"limit", Some(ErrorKind::Limit)),
    (MILLPOND_FULL, c"full", Some(ErrorKind::Full)),
    (MILLPOND_STALLED, c"stalled", Some(ErrorKind::Stalled)),
    (MILLPOND_CLOSED, c"closed", Some(ErrorKind::Closed)),
    (MILLPOND_CANCELLED, c"cancelled", Some(ErrorKind::Cancelled)),
    (MILLPOND_TIMED_OUT, c"timed out", Some(ErrorKind::TimedOut)),
    (MILLPOND_INTERRUPTED, c"interrupted", Some(ErrorKind::Interrupted)),
    (MILLPOND_WOULD_DEADLOCK, c"would deadlock", Some(ErrorKind::WouldDeadlock)),
    (MILLPOND_SINK, c"sink", Some(ErrorKind::Sink)),
    (MILLPOND_TRANSIENT, c"transient", Some(ErrorKind::Transient)),
    (MILLPOND_SOURCE, c"source", Some(ErrorKind::Source)),
    (MILLPOND_WAL, c"wal", Some(ErrorKind::Wal)),
    (MILLPOND_ABORTED, c"aborted", Some(ErrorKind::Aborted)),
    (MILLPOND_FORKED, c"forked", Some(ErrorKind::Forked)),
    (MILLPOND_PANIC, c"panic", Some(ErrorKind::Panic)),
    (MILLPOND_INCOMPLETE, c"incomplete", Some(ErrorKind::Incomplete)),
];

/// A status, with a message that says what happened and where. Any thread may read it.
pub struct millpond_error {
    pub(crate) status: millpond_status,
    error: Error,
    message: CString,
    egress: CString,
    key: CString,
    file: CString,
}

/// What a host attached to an error. The address of its `destroy` says which of the host's types it has.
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

fn status_of(error: &Error) -> millpond_status {
    STATUSES.iter().find(|(.., kind)| *kind == Some(error.kind())).map_or(MILLPOND_PANIC, |row| row.0)
}

impl millpond_error {
    pub(crate) fn new(status: millpond_status, message: &str) -> Failure {
        let kind = STATUSES.iter().find(|row| row.0 == status).and_then(|row| row.2);
        Error::new(kind.unwrap_or(ErrorKind::Sink), message).into()
    }

    pub(crate) fn to_error(&self) -> Error {
        self.error.clone()
    }

    /// What a callback returned.
    pub(crate) fn returned(error: Option<Box<Self>>) -> millpond_core::Result<()> {
        error.map_or(Ok(()), |error| Err(error.error))
    }
}

impl From<Error> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: Error) -> Self {
        Box::new(millpond_error {
            status: status_of(&error),
            message: c_string(error.message()),
            egress: c_string(error.egress().unwrap_or_default()),
            key: c_string(error.key().unwrap_or_default()),
            file: c_string(error.file().unwrap_or_default()),
            error,
        })
    }
}

/// A word or two for a status. The text is static. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_status_name(status: millpond_status) -> *const c_char {
    STATUSES.iter().find(|row| row.0 == status).map_or(c"unknown", |row| row.1).as_ptr()
}

/// Makes an error for a callback to return. It is never NULL. MILLPOND_OK, or a number that is no
/// status, becomes MILLPOND_SINK. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_error_new(
    status: millpond_status,
    message: *const c_char,
) -> Box<millpond_error> {
    let known = status != MILLPOND_OK && STATUSES.iter().any(|row| row.0 == status);
    // SAFETY: the header's contract.
    millpond_error::new(if known { status } else { MILLPOND_SINK }, &unsafe { reason(message) })
}

/// Attaches an object of your own to an error that a callback will return. millpond_error_source gives it
/// back from each error that follows from this one. `destroy` may be NULL. It runs once, on any thread,
/// when the last of those is gone, and must not call the pipeline.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_error_set_source(
    error: Option<&mut millpond_error>,
    user_data: usize,
    destroy: Option<extern "C" fn(user_data: usize)>,
) {
    let user = UserData::new(user_data, destroy);
    let source = HostSource { user, destroy: destroy.map(|destroy| destroy as usize) };
    quietly(|| error.map(|error| error.error = error.error.clone().with_source(source)));
}

/// The error's status.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_error_status(error: Option<&millpond_error>) -> millpond_status {
    error.map_or(MILLPOND_OK, |error| error.status)
}

/// The error's message, which lasts until the error is freed.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_error_message(error: Option<&millpond_error>) -> *const c_char {
    error.map_or(c"", |error| &error.message).as_ptr()
}

/// The name of the egress that failed, is full or was waited for, or "". After a close that was not complete
/// it is the first that failed. This text, and that of the next two, lasts until the error is freed.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_error_egress(error: Option<&millpond_error>) -> *const c_char {
    error.map_or(c"", |error| &error.egress).as_ptr()
}

/// The dotted path of the setting that is wrong, such as "egress.0.batch_size", or "".
#[unsafe(no_mangle)]
pub extern "C" fn millpond_error_key(error: Option<&millpond_error>) -> *const c_char {
    error.map_or(c"", |error| &error.key).as_ptr()
}

/// The configuration file or the input in which the fault lies, or "".
#[unsafe(no_mangle)]
pub extern "C" fn millpond_error_file(error: Option<&millpond_error>) -> *const c_char {
    error.map_or(c"", |error| &error.file).as_ptr()
}

/// The line of the configuration or of the input, counted from 1, or 0.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_error_line(error: Option<&millpond_error>) -> u64 {
    error.and_then(|error| error.error.line()).unwrap_or(0)
}

/// The `user_data` that millpond_error_set_source attached to this error's cause, or 0. It is given only if
/// it came with this same `destroy`, so that no code takes another's object for its own. It lasts until the
/// error is freed.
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
    quietly(|| drop(error));
}
