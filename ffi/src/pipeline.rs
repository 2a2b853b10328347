//! Opening and closing a pipeline.

use std::ffi::c_char;
use std::time::Duration;

use millpond::{Config, Pipeline};

use crate::boundary::{create, limit, need, quietly, text};
use crate::report::{Verdict, reporting};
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
    create(out, error, || Ok(millpond_pipeline(need(config, "config")?.builder.open()?)))
}

/// Like millpond_pipeline_open, straight from YAML text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_pipeline_open_yaml(
    yaml: *const c_char,
    out: Option<&mut *mut millpond_pipeline>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header's contract.
    create(out, error, || Ok(millpond_pipeline(Config::from_yaml(unsafe { text(yaml, "yaml") }?)?.open()?)))
}

/// Gives the report so far, with the depth of each queue. It does not wait.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_pipeline_stats(
    pipeline: Option<&millpond_pipeline>,
    out: Option<&mut *mut millpond_report>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    reporting(out, error, Verdict::Live, || {
        let pipeline = &need(pipeline, "pipeline")?.0;
        Ok(pipeline.check_process().map(|()| pipeline.stats()))
    })
}

/// Stops accepting records, and writes all that were accepted. It gives up on a sink after
/// `drain_stall_seconds` without progress, and on all after `timeout_ns`, which may be
/// MILLPOND_FOREVER. Other threads may be publishing, and a second close gives the same report.
///
/// Fails with MILLPOND_INCOMPLETE unless every record is accounted for as safe, and with
/// MILLPOND_WOULD_DEADLOCK inside a sink or an ack hook. Unless `report` is NULL, it gets the final
/// report with MILLPOND_OK and with MILLPOND_INCOMPLETE, for the caller to free.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_pipeline_close(
    pipeline: Option<&millpond_pipeline>,
    timeout_ns: i64,
    report: Option<&mut *mut millpond_report>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    reporting(report, error, Verdict::Final, || {
        Ok(need(pipeline, "pipeline")?.0.close_within(limit(timeout_ns).unwrap_or(Duration::MAX)))
    })
}

/// Stops at once, aborts the acks of all that is not confirmed, and ends a close that another thread
/// waits in. A loss is no failure here. Unless `report` is NULL, it gets the final report.
/// Fails with MILLPOND_WOULD_DEADLOCK inside a sink or an ack hook.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_pipeline_cancel(
    pipeline: Option<&millpond_pipeline>,
    report: Option<&mut *mut millpond_report>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    reporting(report, error, Verdict::Final, || Ok(need(pipeline, "pipeline")?.0.cancel()))
}

/// Frees the handle. A pipeline that is still open is closed first, and a loss is then only logged.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_pipeline_free(pipeline: Option<Box<millpond_pipeline>>) {
    quietly(|| drop(pipeline));
}
