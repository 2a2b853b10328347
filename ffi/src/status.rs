//! The statuses, and the error that carries one.

use std::ffi::{CStr, CString};

use millpond_core::{Error, ErrorKind};

use crate::c_string::c_string;

pub(crate) type FfiError = Box<millpond_error>;
pub(crate) type FfiResult<T = ()> = Result<T, FfiError>;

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
/// A queue is full, and the function is one that does not wait.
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
/// A sink failed permanently.
pub const MILLPOND_SINK: millpond_status = 12;
/// A sink failed, and the same call may succeed later.
pub const MILLPOND_TRANSIENT: millpond_status = 13;
/// A source failed.
pub const MILLPOND_SOURCE: millpond_status = 14;
/// The write-ahead log failed, or is damaged.
pub const MILLPOND_WAL: millpond_status = 15;
/// An ack was freed without being settled, or its commit failed.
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
    pub(crate) error: Error,
    pub(crate) message: CString,
    pub(crate) egress: CString,
    pub(crate) key: CString,
    pub(crate) file: CString,
}

fn status_of(error: &Error) -> millpond_status {
    let row = STATUSES.iter().find(|(_, _, kind)| *kind == Some(error.kind()));
    row.map_or(MILLPOND_PANIC, |&(status, _, _)| status)
}

/// Returns `None` for MILLPOND_OK, and for a number that is not a status.
fn kind_of(status: millpond_status) -> Option<ErrorKind> {
    STATUSES.iter().find(|&&(number, _, _)| number == status).and_then(|&(_, _, kind)| kind)
}

pub(crate) fn status_name(status: millpond_status) -> &'static CStr {
    STATUSES.iter().find(|&&(number, _, _)| number == status).map_or(c"unknown", |&(_, name, _)| name)
}

impl millpond_error {
    pub(crate) fn new(status: millpond_status, message: &str) -> FfiError {
        Error::new(kind_of(status).unwrap_or(ErrorKind::Sink), message).into()
    }

    pub(crate) fn to_error(&self) -> Error {
        self.error.clone()
    }

    /// Converts the return value of a host's callback, where NULL means success.
    pub(crate) fn from_callback(error: Option<Box<Self>>) -> millpond_core::Result<()> {
        error.map_or(Ok(()), |error| Err(error.error))
    }
}

impl From<Error> for FfiError {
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

#[cold]
pub(crate) fn invalid(message: impl Into<String>) -> FfiError {
    millpond_error::new(MILLPOND_INVALID, &message.into())
}

#[cold]
#[inline(never)]
pub(crate) fn null_argument(name: &str) -> FfiError {
    invalid(format!("`{name}` is NULL"))
}
