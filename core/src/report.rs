//! The report that accounts for every record.

use std::fmt;
use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::{Error, ErrorKind, Result};

/// What became of the records of a pipeline.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Records whose publish or push succeeded.
    pub published: u64,
    /// Published records that no egress's `when` took.
    pub unrouted: u64,
    /// Input that never became a record, and went to `error_output`.
    pub rejected: u64,
    /// A line for each egress, and for `error_output` last.
    pub egress: Vec<EgressReport>,
    /// Messages that a stream's source never read, because their retention had ended.
    pub expired: u64,
    /// Rows that have a value in the column `_rescued`.
    pub rescued: u64,
    /// Rows in which half a surrogate pair became U+FFFD.
    pub repaired: u64,
    /// An entry for each stream that ended before its input did.
    pub unread: Vec<Unread>,
    /// An entry for each write-ahead log.
    pub logs: Vec<LogReport>,
    /// An entry for each Kafka partition that a stream is reading.
    pub partitions: Vec<PartitionLag>,
}

/// How full a write-ahead log is.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct LogReport {
    /// The log's folder.
    pub path: String,
    /// The size of the log's files.
    pub bytes: u64,
    /// The size at which publish waits: `max_bytes`, or less on a disk with little room.
    pub max_bytes: u64,
    /// At least this many bytes had been synced, and were missing or damaged at the end of the log when it
    /// was opened. The records in them cannot be counted, so they are in no egress's figures.
    pub lost_bytes: u64,
}

/// How far a stream is behind in one partition of a Kafka topic.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PartitionLag {
    /// The stream's index under `streams`.
    pub stream: usize,
    /// The topic.
    pub topic: String,
    /// The partition's number.
    pub partition: i32,
    /// The offsets from the first message that is not confirmed to the end of the partition.
    pub lag: u64,
}

/// Whether an egress's sink works.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum EgressState {
    /// The sink's last call succeeded.
    #[default]
    Healthy,
    /// The sink's last call gave a transient error, or the sink has been in one call for
    /// `drain_stall_seconds`.
    Retrying,
    /// The sink has failed for good. A best-effort egress keeps trying to open it again.
    Failed,
}

impl fmt::Display for EgressState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Healthy => "healthy",
            Self::Retrying => "retrying",
            Self::Failed => "failed",
        })
    }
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
/// `accepted = delivered + dead_lettered + dropped + skipped + in_doubt + lost + retained + pending`,
/// and after close nothing is pending.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct EgressReport {
    /// The egress's name.
    pub name: String,
    /// Records that the egress has taken.
    pub accepted: u64,
    /// Confirmed by the sink.
    pub delivered: u64,
    /// Rejected by the sink, and confirmed by `error_output`.
    pub dead_lettered: u64,
    /// Left out on purpose, by `on_full: drop`, `required: false`, `max_age` or a router, or because a
    /// `rename` in `columns` would give two fields one name.
    pub dropped: u64,
    /// Left out because the Delta table already had them.
    pub skipped: u64,
    /// Given to the sink, and not confirmed.
    pub in_doubt: u64,
    /// Never given to the sink, and never will be.
    pub lost: u64,
    /// Found in the write-ahead log at open. These records also count as accepted.
    pub replayed: u64,
    /// Left in the write-ahead log, unconfirmed, for the next run.
    pub retained: u64,
    /// Still to be given to the sink, or waiting in a healthy sink for the planned end of its file.
    pub pending: u64,
    /// Flushes given to the sink.
    pub batches: u64,
    /// The bytes that the sink has written.
    pub bytes: u64,
    /// The files that the sink has finished.
    pub files: u64,
    /// How often a call of the sink was retried, or the sink was opened again.
    pub retries: u64,
    /// How long the oldest record that is not confirmed has waited. It is zero if there is none.
    #[serde(rename = "oldest_unconfirmed_seconds", serialize_with = "seconds")]
    pub oldest_unconfirmed: Duration,
    /// 1 if a simulation's timer warning was given.
    pub timer_warnings: u64,
    /// The number of batches in the queue.
    pub queued_batches: u64,
    /// The bytes in the queue.
    pub queued_bytes: u64,
    /// Whether the egress has `required: false`.
    pub best_effort: bool,
    /// Whether the egress's sink works.
    pub state: EgressState,
    /// The latest error that did not end the egress. It stays when the sink works again.
    #[serde(serialize_with = "message")]
    pub last_error: Option<Error>,
    /// The error with which the egress failed, if it did.
    #[serde(serialize_with = "message")]
    pub error: Option<Error>,
}

fn seconds<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(time.as_secs_f64())
}

fn message<S: Serializer>(error: &Option<Error>, serializer: S) -> Result<S::Ok, S::Error> {
    error.as_ref().map(Error::message).serialize(serializer)
}

impl Report {
    /// Whether every record was delivered, dead-lettered or dropped on purpose, no sink failed, no log
    /// lost synced data, and no stream left input unread. The records of a best-effort egress do not count.
    pub fn is_complete(&self) -> bool {
        // The child of a fork gets a report with no lines, which proves nothing.
        !self.egress.is_empty()
            && self.unread.is_empty()
            && self.logs.iter().all(|log| log.lost_bytes == 0)
            && self.egress.iter().all(|egress| {
                let missing = egress.in_doubt + egress.lost + egress.retained + egress.pending;
                (missing == 0 || egress.best_effort) && egress.error.is_none()
            })
    }
}

impl EgressReport {
    /// The sum of all outcomes, which `accepted` must equal.
    pub(crate) fn sum_of_fates(&self) -> u64 {
        let Self { delivered, dead_lettered, dropped, skipped, in_doubt, lost, retained, pending, .. } = self;
        delivered + dead_lettered + dropped + skipped + in_doubt + lost + retained + pending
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

    /// Turns a final report into the result of a close, which is an error unless the report is complete.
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
        counts(f, &[(self.rescued, "rescued"), (self.repaired, "repaired")])?;
        self.egress.iter().try_for_each(|egress| write!(f, "; {egress}"))?;
        for log in self.logs.iter().filter(|log| log.lost_bytes > 0) {
            let path = crate::one_line(&log.path);
            write!(f, "; at least {} synced bytes lost from the log in {path}", log.lost_bytes)?;
        }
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
        let skipped = (self.skipped, "skipped as already in the table");
        counts(f, &[dead, (self.dropped, "dropped"), skipped, doubt, (self.lost, "lost")])?;
        counts(
            f,
            &[(self.replayed, "replayed"), (self.retained, "retained in the log"), (self.pending, "pending")],
        )?;
        match (&self.error, &self.last_error) {
            (Some(error), _) => write!(f, " ({})", crate::one_line(error.message())),
            (None, Some(error))
                if self.state == EgressState::Retrying
                    || self.best_effort && self.state == EgressState::Failed =>
            {
                write!(f, " ({}: {})", self.state, crate::one_line(error.message()))
            }
            (None, _) => Ok(()),
        }
    }
}
