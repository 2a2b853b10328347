//! What a host's sink may tell its egress: that it is making progress, and messages for the logger.

use std::ffi::c_char;

use millpond_core::{Level, SinkContext};

use crate::boundary::{quietly, reason};
use crate::{MILLPOND_LEVEL_INFO, millpond_level};

/// A sink's way to its egress. Any number of threads may use it at once, and it may outlive its pipeline.
pub struct millpond_sink_context(SinkContext);

/// Makes the context of the sink that this thread is calling, for the caller to free. Outside a sink's
/// `write`, `poll`, `sync` and `close` it may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_sink_context_current() -> Option<Box<millpond_sink_context>> {
    quietly(|| Some(Box::new(millpond_sink_context(SinkContext::current()?))))
}

/// Says that a long call, or the work on a ticket, is getting somewhere. A sink that says so at least once
/// in each `drain_stall_seconds` does not count as stalled.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_sink_context_note_progress(context: Option<&millpond_sink_context>) {
    quietly(|| context.map(|context| context.0.note_progress()));
}

/// Adds to the egress's `bytes` and `files` in the stats.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_sink_context_count_written(
    context: Option<&millpond_sink_context>,
    bytes: u64,
    files: u64,
) {
    quietly(|| context.map(|context| context.0.count_written(bytes, files)));
}

/// Sends a message to the pipeline's logger, after the egress's name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_sink_context_log(
    context: Option<&millpond_sink_context>,
    level: millpond_level,
    message: *const c_char,
) {
    let level = if level == MILLPOND_LEVEL_INFO { Level::Info } else { Level::Warning };
    // SAFETY: the header's contract.
    quietly(|| context.map(|context| context.0.log(level, unsafe { reason(message) })));
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_sink_context_free(context: Option<Box<millpond_sink_context>>) {
    quietly(|| drop(context));
}
