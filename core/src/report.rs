//! The account of every record.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::{Error, ErrorKind, Result};

/// What became of the records of a pipeline.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Records whose publish or push succeeded.
    pub published: u64,
    /// Those of them that no egress's `when` took.
    pub unrouted: u64,
    /// Input that never became a record, and went to `error_output`.
    pub rejected: u64,
    /// A line for each egress, and for `error_output` last.
    pub egress: Vec<EgressReport>,
    /// Messages that a stream's source never read, because their retention had ended.
    pub expired: u64,
    /// An entry for each stream that ended before its input did.
    pub unread: Vec<Unread>,
}

/// Where a stream stopped reading an input that has an end.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Unread {
    /// The stream's index under `streams`.
    pub stream: usize,
    /// The file, or whatever else the stream was reading.
    pub input: String,
    /// The line of the first message that was not read, if the input has lines.
    pub line: Option<u64>,
    /// The value of the stream's `from` key with which another run goes on there. It is given
    /// only if no message before that place is missing.
    pub from: Option<String>,
}

/// What became of the records that one egress took. At any time,
/// `accepted = delivered + dead_lettered + dropped + in_doubt + lost + retained + pending`,
/// and after close nothing is pending.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct EgressReport {
    /// The egress.
    pub name: String,
    /// Counted on the way in.
    pub accepted: u64,
    /// Confirmed by the sink.
    pub delivered: u64,
    /// Rejected by the sink, and confirmed by `error_output`.
    pub dead_lettered: u64,
    /// Left out on purpose, by `on_full: drop` or a router.
    pub dropped: u64,
    /// Given to the sink, and not confirmed.
    pub in_doubt: u64,
    /// Never given to the sink, and never will be.
    pub lost: u64,
    /// Found in the write-ahead log at open. They are among the accepted.
    pub replayed: u64,
    /// Left in the write-ahead log, unconfirmed, for the next run.
    pub retained: u64,
    /// Still to be given to the sink.
    #[serde(skip_serializing_if = "is_zero")]
    pub pending: u64,
    /// Flushes given to the sink.
    pub batches: u64,
    /// 1 if the timer warning was given.
    pub timer_warnings: u64,
    /// The depth of the queue.
    #[serde(skip_serializing_if = "is_zero")]
    pub queued_batches: u64,
    /// The bytes in the queue.
    #[serde(skip_serializing_if = "is_zero")]
    pub queued_bytes: u64,
    /// What ended the egress, if it did not end well.
    #[serde(serialize_with = "message")]
    pub error: Option<Error>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

fn message<S: Serializer>(error: &Option<Error>, serializer: S) -> Result<S::Ok, S::Error> {
    error.as_ref().map(Error::message).serialize(serializer)
}

impl Report {
    /// Whether every record was delivered, dead-lettered or dropped on purpose, no sink failed, and
    /// no stream left input unread.
    pub fn is_complete(&self) -> bool {
        // The child of a fork gets a report with no lines, which vouches for nothing.
        !self.egress.is_empty()
            && self.unread.is_empty()
            && self.egress.iter().all(|egress| {
                egress.in_doubt + egress.lost + egress.retained + egress.pending == 0
                    && egress.error.is_none()
            })
    }
}

impl EgressReport {
    /// What `accepted` must equal.
    pub(crate) fn sum_of_fates(&self) -> u64 {
        let Self { delivered, dead_lettered, dropped, in_doubt, lost, retained, pending, .. } = self;
        delivered + dead_lettered + dropped + in_doubt + lost + retained + pending
    }
}

impl Error {
    /// The final report, if this is the error of a close or a run that was not complete.
    pub fn report(&self) -> Option<&Report> {
        self.attachment()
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
        let error = match report.egress.iter().find_map(|line| Some((&line.name, line.error.as_ref()?))) {
            Some((name, first)) => first.reworded(ErrorKind::Incomplete, message).with_egress(name),
            None => Self::new(ErrorKind::Incomplete, message),
        };
        Err(error.with_attachment(report))
    }
}

/// Writes the counts that are not zero.
fn counts(f: &mut fmt::Formatter<'_>, counts: &[(u64, &str)]) -> fmt::Result {
    counts.iter().filter(|(count, _)| *count > 0).try_for_each(|(count, what)| write!(f, ", {count} {what}"))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} published", self.published)?;
        counts(f, &[(self.unrouted, "unrouted"), (self.rejected, "rejected"), (self.expired, "expired")])?;
        self.egress.iter().try_for_each(|egress| write!(f, "; {egress}"))?;
        self.unread.iter().try_for_each(|unread| write!(f, "; {unread}"))
    }
}

impl fmt::Display for Unread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let input = crate::one_line(&self.input);
        match self.line {
            Some(line) => write!(f, "reading stopped at {input}, line {line}"),
            None => write!(f, "reading stopped before the end of {input}"),
        }
    }
}

impl fmt::Display for EgressReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} delivered", crate::one_line(&self.name), self.delivered)?;
        let (dead, doubt) = ((self.dead_lettered, "dead-lettered"), (self.in_doubt, "in doubt"));
        counts(f, &[dead, (self.dropped, "dropped"), doubt, (self.lost, "lost")])?;
        counts(
            f,
            &[(self.replayed, "replayed"), (self.retained, "retained in the log"), (self.pending, "pending")],
        )?;
        self.error.as_ref().map_or(Ok(()), |error| write!(f, " ({})", crate::one_line(error.message())))
    }
}
