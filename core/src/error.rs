//! The one error type.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::Report;

/// The result of a call into Millpond.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for a program to branch on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The configuration is wrong.
    Config,
    /// An argument, a layout or a record is wrong. Nothing was accepted.
    Invalid,
    /// One column name has two types.
    Conflict,
    /// The input is past a stated limit.
    Limit,
    /// A queue is full, and the call was one that does not wait.
    Full,
    /// A sink made no progress for `drain_stall_seconds`.
    Stalled,
    /// The pipeline is closed.
    Closed,
    /// The pipeline was cancelled.
    Cancelled,
    /// The call's own timeout passed.
    TimedOut,
    /// Another thread interrupted the wait.
    Interrupted,
    /// A sink or an ack hook made a call that would wait for itself.
    WouldDeadlock,
    /// A sink failed for good.
    Sink,
    /// A sink failed, and the same call may succeed later.
    Transient,
    /// A source failed.
    Source,
    /// The write-ahead log failed, or is damaged.
    Wal,
    /// An ack was dropped unsettled, or its commit failed.
    Aborted,
    /// The handle belongs to the parent of this process.
    Forked,
    /// Millpond or the host's code panicked.
    Panic,
    /// A pipeline has closed, and not every record arrived. [`Error::report`] has the figures.
    Incomplete,
}

/// A kind, and a message that says what happened and where. Cloning is cheap.
#[derive(Clone, PartialEq)]
pub struct Error(Arc<Details>);

#[derive(PartialEq)]
struct Details {
    kind: ErrorKind,
    message: String,
    report: Option<Report>,
}

impl Eq for Error {}

impl Error {
    /// An error of any kind.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details { kind, message: message.into(), report: None }))
    }

    /// What a sink returns when it cannot go on.
    pub fn fatal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Sink, message)
    }

    /// What a sink returns to have the call made again, after a pause.
    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Transient, message)
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The message, as `Display` writes it.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The final report, if this is the error of a close or a run that was not complete.
    pub fn report(&self) -> Option<&Report> {
        self.0.report.as_ref()
    }

    /// The report that this error carries, or else the error. `close().or_else(Error::into_report)`
    /// gives the final report whether or not it is complete.
    pub fn into_report(self) -> Result<Report> {
        self.report().cloned().ok_or(self)
    }

    /// A final report as the outcome of a close.
    #[doc(hidden)]
    pub fn unless_complete(report: Report) -> Result<Report> {
        if report.is_complete() {
            return Ok(report);
        }
        let message = format!("not everything arrived: {report}");
        Err(Self(Arc::new(Details { kind: ErrorKind::Incomplete, message, report: Some(report) })))
    }

    /// The same error, with `place` and a colon before its message.
    #[must_use]
    #[doc(hidden)]
    pub fn at(&self, place: impl fmt::Display) -> Self {
        let message = format!("{place}: {}", self.message());
        Self(Arc::new(Details { kind: self.kind(), message, report: self.0.report.clone() }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn limit(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Limit, message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind(), self.message())
    }
}

impl std::error::Error for Error {}

/// Runs `call`, and turns a panic into an error that blames `who`.
pub fn catch_panic<T>(who: &str, call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|payload| Err(panicked(who, &*payload)))
}

#[cold]
fn panicked(who: &str, payload: &(dyn Any + Send)) -> Error {
    let text = (payload.downcast_ref::<&str>().copied())
        .or_else(|| payload.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("no message");
    Error::new(ErrorKind::Panic, format!("{who} panicked: {text}"))
}
