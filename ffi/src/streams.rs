//! Running the streams of a configuration.

use millpond::Streams;
use millpond_platform::os::Process;

use crate::arguments::{check_process, not_null};
use crate::boundary::{create_handle, ignore_panic};
use crate::report::{ReportOut, with_report};
use crate::status::FfiResult;
use crate::{millpond_config, millpond_error, millpond_report, millpond_status};

/// The streams of a configuration, with their sinks open. Any number of threads may use the handle
/// at once, but a signal handler may not.
pub struct millpond_streams {
    streams: Streams,
    process: Process,
}

fn checked_streams(streams: Option<&millpond_streams>) -> FfiResult<&Streams> {
    let millpond_streams { streams, process } = not_null(streams, "streams")?;
    check_process(*process).map(|()| streams)
}

/// Opens the sinks of everything under `streams`. Fails with MILLPOND_CONFIG, or with a sink's error.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_streams_open(
    config: Option<&millpond_config>,
    out: Option<&mut *mut millpond_streams>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create_handle(out, error, || {
        let streams = not_null(config, "config")?.builder.build()?.open_streams()?;
        Ok(millpond_streams { streams, process: Process::current() })
    })
}

/// Reads each source until it ends or is stopped, and closes the pipelines. Call it once.
///
/// Fails with the error of the first stream that failed, which stops the others, or with
/// MILLPOND_INCOMPLETE. `report` is as in millpond_pipeline_close. After any failure,
/// millpond_streams_stats has the final figures.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_streams_run(
    streams: Option<&millpond_streams>,
    report: Option<&mut *mut millpond_report>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    with_report(report, error, ReportOut::Optional, || Ok(checked_streams(streams)?.run()))
}

/// Stops reading, and returns at once. millpond_streams_run delivers what has been read, and then
/// returns.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_streams_stop(streams: Option<&millpond_streams>) {
    ignore_panic(|| checked_streams(streams).map(Streams::stop).ok());
}

/// Stops reading, and gives up on the records that have not been delivered. `report` may be NULL,
/// and otherwise receives the report. Fails with MILLPOND_WOULD_DEADLOCK inside a sink.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_streams_cancel(
    streams: Option<&millpond_streams>,
    report: Option<&mut *mut millpond_report>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    with_report(report, error, ReportOut::Optional, || Ok(checked_streams(streams)?.cancel()))
}

/// Gives the figures of all the streams together. It does not wait.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_streams_stats(
    streams: Option<&millpond_streams>,
    out: Option<&mut *mut millpond_report>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    with_report(out, error, ReportOut::Required, || Ok(Ok(checked_streams(streams)?.stats())))
}

/// Frees the handle, and closes the sinks if millpond_streams_run was never called.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_streams_free(streams: Option<Box<millpond_streams>>) {
    ignore_panic(|| drop(streams));
}
