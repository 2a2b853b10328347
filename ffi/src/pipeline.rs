//! Opening and closing a pipeline.

use std::ffi::c_char;
use std::time::Duration;

use millpond::{Config, Pipeline};

use crate::arguments::{checked_text, not_null, timeout_from_ns};
use crate::boundary::{create_handle, ignore_panic};
use crate::report::{ReportOut, with_report};
use crate::{millpond_config, millpond_error, millpond_report, millpond_status};

/// A set of egresses with their threads. Any number of threads may use it at once.
pub struct millpond_pipeline(pub(crate) Pipeline);

/// Lets Rust code hand a pipeline that it opened to C code.
impl From<Pipeline> for millpond_pipeline {
    fn from(pipeline: Pipeline) -> Self {
        Self(pipeline)
    }
}

/// Opens the sinks under `egress`, and starts their threads. Fails with MILLPOND_CONFIG, or with a
/// sink's error.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_pipeline_open(
    config: Option<&millpond_config>,
    out: Option<&mut *mut millpond_pipeline>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create_handle(out, error, || Ok(millpond_pipeline(not_null(config, "config")?.builder.open()?)))
}

/// Like millpond_pipeline_open, straight from YAML text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_pipeline_open_yaml(
    yaml: *const c_char,
    out: Option<&mut *mut millpond_pipeline>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create_handle(out, error, || {
        // SAFETY: the header requires `yaml` to be null or a C string.
        let yaml = unsafe { checked_text(yaml, "yaml") }?;
        Ok(millpond_pipeline(Config::from_yaml(yaml)?.open()?))
    })
}

/// Gives the report so far, with the depth of each queue. It does not wait.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_pipeline_stats(
    pipeline: Option<&millpond_pipeline>,
    out: Option<&mut *mut millpond_report>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    with_report(out, error, ReportOut::Required, || {
        let pipeline = &not_null(pipeline, "pipeline")?.0;
        Ok(pipeline.check_process().map(|()| pipeline.stats()))
    })
}

/// Stops accepting records, and writes all the records that were accepted. The call gives up on a
/// sink after `drain_stall_seconds` without progress, and on all sinks after `timeout_ns`, which
/// may be MILLPOND_FOREVER. Other threads may still be publishing. A second close gives the same
/// report.
///
/// Fails with MILLPOND_INCOMPLETE unless every record is accounted for as safe, and with
/// MILLPOND_WOULD_DEADLOCK inside a sink or an ack hook. With MILLPOND_OK and with
/// MILLPOND_INCOMPLETE, `report` receives the final report, which the caller frees. `report` may be
/// NULL.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_pipeline_close(
    pipeline: Option<&millpond_pipeline>,
    timeout_ns: i64,
    report: Option<&mut *mut millpond_report>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    with_report(report, error, ReportOut::Optional, || {
        Ok(not_null(pipeline, "pipeline")?
            .0
            .close_within(timeout_from_ns(timeout_ns).unwrap_or(Duration::MAX)))
    })
}

/// Stops at once, aborts the acks of all unconfirmed records, and ends a close that another thread
/// is waiting in. Lost records do not make this call fail. `report` may be NULL, and otherwise
/// receives the final report. Fails with MILLPOND_WOULD_DEADLOCK inside a sink or an ack hook.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_pipeline_cancel(
    pipeline: Option<&millpond_pipeline>,
    report: Option<&mut *mut millpond_report>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    with_report(report, error, ReportOut::Optional, || Ok(not_null(pipeline, "pipeline")?.0.cancel()))
}

/// Frees the handle. A pipeline that is still open is closed first, and a loss is then only logged.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_pipeline_free(pipeline: Option<Box<millpond_pipeline>>) {
    ignore_panic(|| drop(pipeline));
}
