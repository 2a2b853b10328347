//! Running the streams of a configuration.

use millpond::Streams;
use millpond_platform::os::Process;

use crate::boundary::{Outcome, check_process, create, need, quietly};
use crate::report::{Verdict, reporting};
use crate::{millpond_config, millpond_error, millpond_report, millpond_status};

/// The streams of a configuration, with their sinks open. Any number of threads may use it at once,
/// but not a signal handler.
pub struct millpond_streams(Streams, Process);

fn inside(streams: Option<&millpond_streams>) -> Outcome<&Streams> {
    let millpond_streams(streams, process) = need(streams, "streams")?;
    check_process(*process).map(|()| streams)
}

/// Opens the sinks of everything under `streams`. Fails with MILLPOND_CONFIG, or with a sink's error.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_streams_open(
    config: Option<&millpond_config>,
    out: Option<&mut *mut millpond_streams>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create(out, error, || {
        Ok(millpond_streams(need(config, "config")?.builder.build()?.open_streams()?, Process::current()))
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
    reporting(report, error, Verdict::Final, || Ok(inside(streams)?.run()))
}

/// Stops reading, and does not wait. What has been read is delivered, and then the run returns.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_streams_stop(streams: Option<&millpond_streams>) {
    quietly(|| inside(streams).map(Streams::stop).ok());
}

/// Stops reading, and gives up on what has not been delivered. Unless `report` is NULL, it gets
/// the report. Fails with MILLPOND_WOULD_DEADLOCK inside a sink.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_streams_cancel(
    streams: Option<&millpond_streams>,
    report: Option<&mut *mut millpond_report>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    reporting(report, error, Verdict::Final, || Ok(inside(streams)?.cancel()))
}

/// Gives the figures of all the streams together. It does not wait.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_streams_stats(
    streams: Option<&millpond_streams>,
    out: Option<&mut *mut millpond_report>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    reporting(out, error, Verdict::Live, || Ok(Ok(inside(streams)?.stats())))
}

/// Frees the handle, and closes the sinks if there was no run.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_streams_free(streams: Option<Box<millpond_streams>>) {
    quietly(|| drop(streams));
}
