//! The report, as structs that C reads in place.

use std::ffi::{CString, c_char};
use std::ptr;

use millpond_core::{EgressReport, Error, Report, Result};

use crate::boundary::{Failure, Outcome, c_string, guard, invalid, null, quietly};
use crate::{millpond_error, millpond_error_message, millpond_error_status, millpond_status};

/// What became of the records that one egress took:
/// accepted = delivered + dead_lettered + dropped + in_doubt + lost + retained + pending.
#[repr(C)]
pub struct millpond_egress_report {
    /// How much of this struct the library filled in.
    pub struct_size: usize,
    /// The egress.
    pub name: *const c_char,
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
    /// Still to be given to the sink. It is 0 after close.
    pub pending: u64,
    /// Flushes given to the sink.
    pub batches: u64,
    /// 1 if the timer warning was given.
    pub timer_warnings: u64,
    /// The depth of the queue.
    pub queued_batches: u64,
    /// The bytes in the queue.
    pub queued_bytes: u64,
    /// What ended the egress, or NULL.
    pub error: *const c_char,
    /// The status of `error`.
    pub status: millpond_status,
    /// Found in the write-ahead log at open. They are among the accepted.
    pub replayed: u64,
    /// Left in the write-ahead log, unconfirmed, for the next run.
    pub retained: u64,
    /// `error` with its place and its source, or NULL. It belongs to the report.
    pub failure: *const millpond_error,
}

/// What became of the records of a pipeline. Only the library makes one, and all that it points to
/// lasts until it is freed. Any thread may read it.
#[repr(C)]
pub struct millpond_report {
    /// How much of this struct the library filled in.
    pub struct_size: usize,
    /// Records whose publish or push succeeded.
    pub published: u64,
    /// Those of them that no egress's `when` took.
    pub unrouted: u64,
    /// Input that never became a record, and went to `error_output`.
    pub rejected: u64,
    /// A line for each egress, and for `error_output` last.
    pub egress: *const *const millpond_egress_report,
    /// How many lines there are.
    pub egress_count: usize,
    /// Whether every record was delivered, dead-lettered or dropped on purpose, and no sink failed.
    pub complete: bool,
    /// All of it on one line, for people.
    pub summary: *const c_char,
    /// All of it as JSON, in the form of the command's `--report`.
    pub json: *const c_char,
}

/// A report, followed by the memory that it points to.
#[repr(C)]
struct Backed {
    report: millpond_report,
    texts: Texts,
    failures: Vec<Option<millpond_error>>,
    lines: Vec<millpond_egress_report>,
    pointers: Vec<*const millpond_egress_report>,
}

#[derive(Default)]
struct Texts(Vec<CString>);

impl Texts {
    fn keep(&mut self, text: &str) -> *const c_char {
        self.0.push(c_string(text));
        self.0[self.0.len() - 1].as_ptr()
    }
}

fn line(
    egress: &EgressReport,
    failure: Option<&millpond_error>,
    texts: &mut Texts,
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
    }
}

fn export(report: &Report) -> Outcome<*mut millpond_report> {
    let json = serde_json::to_string(report).map_err(|error| invalid(error.to_string()))?;
    let mut texts = Texts::default();
    let failures: Vec<_> =
        report.egress.iter().map(|egress| Some(*Failure::from(egress.error.clone()?))).collect();
    let both = report.egress.iter().zip(&failures);
    let lines: Vec<_> = both.map(|(egress, failure)| line(egress, failure.as_ref(), &mut texts)).collect();
    let pointers: Vec<_> = lines.iter().map(ptr::from_ref).collect();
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
    };
    Ok(Box::into_raw(Box::new(Backed { report, texts, failures, lines, pointers })).cast())
}

/// What a call makes of its report.
#[derive(PartialEq)]
pub(crate) enum Verdict {
    /// The report is the call's whole purpose, so it needs somewhere to go.
    Live,
    /// The call ends a pipeline, and the caller may do without the report.
    Final,
}

/// The body of a function that gives a report. The report of an incomplete close is given with its error.
pub(crate) fn reporting(
    mut out: Option<&mut *mut millpond_report>,
    error: Option<&mut *mut millpond_error>,
    verdict: Verdict,
    body: impl FnOnce() -> Outcome<Result<Report>>,
) -> millpond_status {
    guard(error, || {
        match &mut out {
            Some(out) => **out = ptr::null_mut(),
            None if verdict == Verdict::Live => return Err(null("out")),
            None => {}
        }
        let outcome = body()?;
        if let Some((out, report)) = out.zip(outcome.as_ref().map_or_else(Error::report, Some)) {
            *out = export(report)?;
        }
        Ok(outcome.map(drop)?)
    })
}

/// Frees a report, with all that it points to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_report_free(report: *mut millpond_report) {
    if !report.is_null() {
        // SAFETY: every report is the head of a `Backed` that `export` boxed.
        quietly(|| drop(unsafe { Box::from_raw(report.cast::<Backed>()) }));
    }
}
