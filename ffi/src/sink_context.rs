//! What a host's sink may tell its egress: that it is making progress, and messages for the logger.

use std::ffi::c_char;

use millpond_core::{Level, SinkContext};

use crate::arguments::lossy_text;
use crate::boundary::ignore_panic;
use crate::{MILLPOND_LEVEL_INFO, millpond_level};

/// A handle with which a sink reports to its egress. Any number of threads may use it at once, and
/// it may outlive its pipeline.
pub struct millpond_sink_context(SinkContext);

/// Returns the context of the sink whose callback is running on this thread. The caller frees it.
/// Outside a sink's `write`, `poll`, `sync` and `close`, the result may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_sink_context_current() -> Option<Box<millpond_sink_context>> {
    ignore_panic(|| Some(Box::new(millpond_sink_context(SinkContext::current()?))))
}

/// Reports that a long call, or the work on a ticket, is making progress. A sink that reports this
/// at least once in each `drain_stall_seconds` does not count as stalled.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_sink_context_note_progress(context: Option<&millpond_sink_context>) {
    ignore_panic(|| context.map(|context| context.0.note_progress()));
}

/// Adds to the egress's `bytes` and `files` in the stats.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_sink_context_count_written(
    context: Option<&millpond_sink_context>,
    bytes: u64,
    files: u64,
) {
    ignore_panic(|| context.map(|context| context.0.count_written(bytes, files)));
}

/// Sends a message to the pipeline's logger, with the egress's name in front.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_sink_context_log(
    context: Option<&millpond_sink_context>,
    level: millpond_level,
    message: *const c_char,
) {
    let level = if level == MILLPOND_LEVEL_INFO { Level::Info } else { Level::Warning };
    // SAFETY: the header requires `message` to be null or a C string.
    ignore_panic(|| context.map(|context| context.0.log(level, unsafe { lossy_text(message) })));
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_sink_context_free(context: Option<Box<millpond_sink_context>>) {
    ignore_panic(|| drop(context));
}
