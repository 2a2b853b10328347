//! The report, as structs that C reads in place.

use std::ffi::{CString, c_char};
use std::ptr;

use millpond_core::{EgressReport, EgressState, Report, Result};

use crate::boundary::{catch_errors, ignore_panic};
use crate::c_string::c_string;
use crate::status::{FfiError, FfiResult, invalid, null_argument};
use crate::{millpond_error, millpond_error_message, millpond_error_status, millpond_status};

/// One of MILLPOND_EGRESS_*.
pub type millpond_egress_state = u32;

/// The sink's last call succeeded.
pub const MILLPOND_EGRESS_HEALTHY: millpond_egress_state = 0;
/// The sink's last call gave a transient error, or one call has lasted for `drain_stall_seconds`.
pub const MILLPOND_EGRESS_RETRYING: millpond_egress_state = 1;
/// The sink has failed permanently. A best-effort egress keeps trying to open its sink again.
pub const MILLPOND_EGRESS_FAILED: millpond_egress_state = 2;

/// What became of the records that one egress took:
/// accepted = delivered + dead_lettered + dropped + skipped + in_doubt + lost + retained + pending.
#[repr(C)]
pub struct millpond_egress_report {
    /// How much of this struct the library filled in.
    pub struct_size: usize,
    /// The egress's name.
    pub name: *const c_char,
    /// The records that the egress accepted.
    pub accepted: u64,
    /// Confirmed by the sink.
    pub delivered: u64,
    /// Rejected by the sink, and confirmed by `error_output`.
    pub dead_lettered: u64,
    /// Left out on purpose, by `on_full: drop`, `required: false`, `max_age` or a router.
    pub dropped: u64,
    /// Given to the sink, and not confirmed.
    pub in_doubt: u64,
    /// Never given to the sink, and never will be.
    pub lost: u64,
    /// Still to be given to the sink, or waiting in a healthy sink for the planned end of its file.
    /// It is 0 after close.
    pub pending: u64,
    /// Flushes given to the sink.
    pub batches: u64,
    /// 1 if a simulation's timer warning was given.
    pub timer_warnings: u64,
    /// The depth of the queue.
    pub queued_batches: u64,
    /// The bytes in the queue.
    pub queued_bytes: u64,
    /// The message of the error that ended the egress, or NULL.
    pub error: *const c_char,
    /// The status of `error`.
    pub status: millpond_status,
    /// Found in the write-ahead log when the pipeline opened. These records also count as accepted.
    pub replayed: u64,
    /// Left in the write-ahead log, unconfirmed, for the next run.
    pub retained: u64,
    /// The error that ended the egress, with its location and its source, or NULL. The report owns
    /// it.
    pub failure: *const millpond_error,
    /// Left out because the Delta table already had them.
    pub skipped: u64,
    /// The bytes that the sink has written.
    pub bytes: u64,
    /// The files that the sink has finished.
    pub files: u64,
    /// How often a call of the sink had to be repeated, or the sink was opened again.
    pub retries: u64,
    /// How long the oldest record that is not confirmed has waited. It is 0 if there is none.
    pub oldest_unconfirmed_ns: i64,
    /// The latest error that did not end the egress, or NULL. It stays when the sink works again.
    pub last_error: *const c_char,
    /// Whether the egress's sink is working.
    pub state: millpond_egress_state,
    /// Whether the egress has `required: false`.
    pub best_effort: bool,
}

/// What became of the records of a pipeline. Only the library makes a report, and all the memory
/// that it points to is valid until it is freed. Any thread may read it.
#[repr(C)]
pub struct millpond_report {
    /// How much of this struct the library filled in.
    pub struct_size: usize,
    /// Records whose publish or push succeeded.
    pub published: u64,
    /// Published records that no egress's `when` matched.
    pub unrouted: u64,
    /// Input that never became a record, and went to `error_output`.
    pub rejected: u64,
    /// A report for each egress. If there is an `error_output`, its report comes last.
    pub egress: *const *const millpond_egress_report,
    /// The number of items in `egress`.
    pub egress_count: usize,
    /// Whether every record was delivered, dead-lettered or dropped on purpose, no sink failed, and no
    /// write-ahead log lost synced data. If it is false, `summary` says why.
    pub complete: bool,
    /// The whole report on one line, for people to read.
    pub summary: *const c_char,
    /// The whole report as JSON, in the form of the command's `--report`.
    pub json: *const c_char,
    /// All the figures in Prometheus's text format, version 0.0.4.
    pub prometheus: *const c_char,
    /// Kafka messages that retention removed before they were read.
    pub expired: u64,
    /// Rows that have a value in the column `_rescued`.
    pub rescued: u64,
    /// Rows in which half a surrogate pair became U+FFFD.
    pub repaired: u64,
    /// The size of the write-ahead log, or of the fullest one if streams have several. It is 0 with no log.
    pub log_bytes: u64,
    /// The size of that log at which a publish waits.
    pub log_max_bytes: u64,
    /// The total lag of the Kafka partitions that streams are reading. `json` and `prometheus` list
    /// each partition.
    pub kafka_lag: u64,
}

/// A report, followed by the memory that it points to.
#[repr(C)]
struct OwnedReport {
    report: millpond_report,
    texts: OwnedStrings,
    failures: Vec<Option<millpond_error>>,
    lines: Vec<millpond_egress_report>,
    pointers: Vec<*const millpond_egress_report>,
}

#[derive(Default)]
struct OwnedStrings(Vec<CString>);

impl OwnedStrings {
    fn keep(&mut self, text: &str) -> *const c_char {
        self.0.push(c_string(text));
        self.0[self.0.len() - 1].as_ptr()
    }
}

fn egress_report(
    egress: &EgressReport,
    failure: Option<&millpond_error>,
    texts: &mut OwnedStrings,
) -> millpond_egress_report {
    millpond_egress_report {
        struct_size: size_of::<millpond_egress_report>(),
        name: texts.keep(&egress.name),
        accepted: egress.accepted,
        delivered: egress.delivered,
        dead_lettered: egress.dead_lettered,
        dropped: egress.dropped,
        in_doubt: egress.in_doubt,
        lost: egress.lost,
        pending: egress.pending,
        replayed: egress.replayed,
        retained: egress.retained,
        batches: egress.batches,
        timer_warnings: egress.timer_warnings,
        queued_batches: egress.queued_batches,
        queued_bytes: egress.queued_bytes,
        error: failure.map_or(ptr::null(), |failure| millpond_error_message(Some(failure))),
        status: millpond_error_status(failure),
        failure: failure.map_or(ptr::null(), ptr::from_ref),
        skipped: egress.skipped,
        bytes: egress.bytes,
        files: egress.files,
        retries: egress.retries,
        oldest_unconfirmed_ns: egress.oldest_unconfirmed.as_nanos().try_into().unwrap_or(i64::MAX),
        last_error: egress.last_error.as_ref().map_or(ptr::null(), |error| texts.keep(error.message())),
        state: match egress.state {
            EgressState::Healthy => MILLPOND_EGRESS_HEALTHY,
            EgressState::Retrying => MILLPOND_EGRESS_RETRYING,
            _ => MILLPOND_EGRESS_FAILED,
        },
        best_effort: egress.best_effort,
    }
}

fn export(report: &Report) -> FfiResult<*mut millpond_report> {
    let json = serde_json::to_string(report).map_err(|error| invalid(error.to_string()))?;
    let mut texts = OwnedStrings::default();
    let failures: Vec<_> =
        report.egress.iter().map(|egress| Some(*FfiError::from(egress.error.clone()?))).collect();
    let both = report.egress.iter().zip(&failures);
    let lines: Vec<_> =
        both.map(|(egress, failure)| egress_report(egress, failure.as_ref(), &mut texts)).collect();
    let pointers: Vec<_> = lines.iter().map(ptr::from_ref).collect();
    // The key is the fraction of `max_bytes` that is used, as a fixed-point number.
    let fullest_log =
        report.logs.iter().max_by_key(|log| (u128::from(log.bytes) << 32) / u128::from(log.max_bytes.max(1)));
    let report = millpond_report {
        struct_size: size_of::<millpond_report>(),
        published: report.published,
        unrouted: report.unrouted,
        rejected: report.rejected,
        egress: pointers.as_ptr(),
        egress_count: pointers.len(),
        summary: texts.keep(&report.to_string()),
        json: texts.keep(&json),
        complete: report.is_complete(),
        prometheus: texts.keep(&millpond::prometheus_text(report)),
        expired: report.expired,
        rescued: report.rescued,
        repaired: report.repaired,
        log_bytes: fullest_log.map_or(0, |log| log.bytes),
        log_max_bytes: fullest_log.map_or(0, |log| log.max_bytes),
        kafka_lag: report.partitions.iter().map(|partition| partition.lag).sum(),
    };
    Ok(Box::into_raw(Box::new(OwnedReport { report, texts, failures, lines, pointers })).cast())
}

/// Whether the caller has to pass somewhere to store the report.
#[derive(PartialEq)]
pub(crate) enum ReportOut {
    /// The report is the whole purpose of the call.
    Required,
    /// The call ends a pipeline, and the caller may do without the report.
    Optional,
}

/// Runs the body of a function that gives a report. An incomplete close gives both its report and
/// its error.
pub(crate) fn with_report(
    mut out: Option<&mut *mut millpond_report>,
    error: Option<&mut *mut millpond_error>,
    report_out: ReportOut,
    body: impl FnOnce() -> FfiResult<Result<Report>>,
) -> millpond_status {
    catch_errors(error, || {
        match &mut out {
            Some(out) => **out = ptr::null_mut(),
            None if report_out == ReportOut::Required => return Err(null_argument("out")),
            None => {}
        }
        let outcome = body()?;
        let report = match &outcome {
            Ok(report) => Some(report),
            Err(error) => error.report(),
        };
        if let (Some(out), Some(report)) = (out, report) {
            *out = export(report)?;
        }
        Ok(outcome.map(drop)?)
    })
}

/// Frees a report, with all that it points to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_report_free(report: *mut millpond_report) {
    if !report.is_null() {
        // SAFETY: every report is the first field of an `OwnedReport` that `export` boxed.
        ignore_panic(|| drop(unsafe { Box::from_raw(report.cast::<OwnedReport>()) }));
    }
}
