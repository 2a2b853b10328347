//! The one error type.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, RefUnwindSafe, UnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use millpond_platform::Panicked;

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

/// A kind, a message that says what happened and where, and that place in parts for a program to
/// read. Cloning is cheap.
///
/// ```
/// # use millpond_core::Error;
/// use std::error::Error as _;
/// use std::io;
///
/// let error = Error::fatal("cannot send").with_source(io::Error::from(io::ErrorKind::BrokenPipe));
/// let source = error.source().and_then(|source| source.downcast_ref::<io::Error>());
/// assert_eq!(source.map(io::Error::kind), Some(io::ErrorKind::BrokenPipe));
/// ```
#[derive(Clone)]
pub struct Error(Arc<ErrorDetails>);

#[derive(Clone)]
struct ErrorDetails {
    kind: ErrorKind,
    message: String,
    /// The length of the prefixes that [`Error::at`] has put before the original message.
    prefix_len: usize,
    place: ErrorPlace,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
    /// The error that this one rewords.
    made_from: Option<Error>,
    /// The final report. A report holds errors, so its type is known only in `report.rs`.
    attachment: Option<Arc<dyn Any + Send + Sync>>,
}

#[derive(Clone, Default)]
struct ErrorPlace {
    egress: Option<String>,
    key: Option<String>,
    file: Option<String>,
    line: Option<u64>,
    row: Option<usize>,
}

/// Errors are equal if their kinds and their messages are.
impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        self.kind() == other.kind() && self.message() == other.message()
    }
}

impl Eq for Error {}

// Nothing changes an error once it is shared, so a panic cannot leave one half changed.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}

impl Error {
    /// An error of any kind.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(ErrorDetails {
            kind,
            message: message.into(),
            prefix_len: 0,
            place: ErrorPlace::default(),
            source: None,
            made_from: None,
            attachment: None,
        }))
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

    /// The name of the egress that failed, is full, was waited for or could not be opened. After a
    /// close that was not complete, it is the first egress that failed.
    pub fn egress(&self) -> Option<&str> {
        self.0.place.egress.as_deref()
    }

    /// The path of the setting that is wrong, or of the limit that the input has passed, such as
    /// `egress.0.batch_size` or `limits.max_depth`.
    pub fn key(&self) -> Option<&str> {
        self.0.place.key.as_deref()
    }

    /// The configuration file or the input in which the fault lies.
    pub fn file(&self) -> Option<&str> {
        self.0.place.file.as_deref()
    }

    /// The line of the configuration or of the input, counted from 1.
    pub fn line(&self) -> Option<u64> {
        self.0.place.line
    }

    /// The index of the row that failed, in a call that brought several.
    pub fn row(&self) -> Option<usize> {
        self.0.place.row
    }

    /// Attaches an error of your own. [`source`](std::error::Error::source) gives it back from every
    /// error that follows from this one: that of a later publish, flush or close, the one in the
    /// report, and the reason of an ack's abort. The message stays as it is.
    ///
    /// `source` may be dropped on any thread, and its drop must not call the pipeline.
    #[must_use]
    pub fn with_source(self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        self.with(|details| details.source = Some(source.into().into()))
    }

    fn with(mut self, change: impl FnOnce(&mut ErrorDetails)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

/// How Millpond's own crates build errors, and take them apart.
#[doc(hidden)]
impl Error {
    #[must_use]
    pub fn with_egress(self, name: &str) -> Self {
        self.with(|details| details.place.egress = Some(name.into()))
    }

    #[must_use]
    pub fn with_key(self, key: &str) -> Self {
        self.with(|details| details.place.key = Some(key.into()))
    }

    #[must_use]
    pub fn with_line(self, file: Option<&str>, line: Option<u64>) -> Self {
        self.with(|details| (details.place.file, details.place.line) = (file.map(Into::into), line))
    }

    #[must_use]
    pub fn with_row(self, row: usize) -> Self {
        self.with(|details| details.place.row = Some(row))
    }

    /// A new error with another kind and message, and with this error's place and source.
    #[must_use]
    pub fn reworded(&self, kind: ErrorKind, message: impl Into<String>) -> Self {
        let ErrorDetails { place, source, attachment, .. } = ErrorDetails::clone(&self.0);
        let (message, made_from) = (message.into(), Some(self.clone()));
        Self(Arc::new(ErrorDetails { kind, message, prefix_len: 0, place, source, made_from, attachment }))
    }

    /// The same error, with `place` and a colon before its message.
    #[must_use]
    pub fn at(&self, place: impl fmt::Display) -> Self {
        let message = format!("{place}: {}", self.message());
        let prefix_len = message.len() - self.reason().len();
        self.reworded(self.kind(), message).with(|details| details.prefix_len = prefix_len)
    }

    /// The same error, attributed to an egress.
    #[must_use]
    pub fn at_egress(&self, name: &str) -> Self {
        self.at(format_args!("egress {name:?}")).with_egress(name)
    }

    /// The same error, attributed to a line of an input.
    #[must_use]
    pub fn at_line(&self, input: &str, line: u64) -> Self {
        self.at(format_args!("{input}, line {line}")).with_line(Some(input), Some(line))
    }

    /// The message, without the places that [`Self::at`] has put before it.
    pub fn reason(&self) -> &str {
        &self.0.message[self.0.prefix_len..]
    }

    /// Whether this is `other`, or was made from it.
    pub fn stems_from(&self, other: &Self) -> bool {
        std::iter::successors(Some(self), |error| error.0.made_from.as_ref()).any(|error| error == other)
    }

    /// Unwinds out of a predicate or a router, which cannot return an error. The engine catches this error,
    /// and fails the publish or the egress with it.
    pub fn unwind(self) -> ! {
        resume_unwind(Box::new(self))
    }

    pub(crate) fn with_attachment(self, attachment: impl Any + Send + Sync) -> Self {
        self.with(|details| details.attachment = Some(Arc::new(attachment)))
    }

    pub(crate) fn attachment<T: Any>(&self) -> Option<&T> {
        self.0.attachment.as_ref()?.downcast_ref()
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

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

#[doc(hidden)]
impl From<Panicked> for Error {
    fn from(Panicked(message): Panicked) -> Self {
        Self::new(ErrorKind::Panic, message)
    }
}

/// Runs `call`, and turns a panic into an error that blames `who`. An error that was thrown by
/// [`Error::unwind`] comes back as it is.
pub(crate) fn catch_panic<T>(who: &str, call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|payload| match payload.downcast::<Error>() {
        Ok(error) => Err(*error),
        Err(payload) => millpond_platform::catch_panic(who, || resume_unwind(payload)),
    })
}
