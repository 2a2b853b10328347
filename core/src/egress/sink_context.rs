//! How a sink reports progress, counts its output and logs.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use super::queue::Queue;
use crate::Level;
use crate::sync::per_thread;

per_thread! {
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no const form")]
    static CURRENT: RefCell<Option<SinkContext>> = RefCell::new(None);
}

/// A sink's handle on its egress, for reporting its progress and output, and for logging. A sink may keep it,
/// and
/// use it on any thread.
///
/// ```
/// # use millpond_core::{Level, SinkContext, sink_fn};
/// # fn upload(_: &arrow_array::RecordBatch) {}
/// let sink = sink_fn(|flush| {
///     let context = SinkContext::current().expect("a sink runs on the thread of its egress");
///     for table in flush.tables() {
///         upload(&table.batch);
///         context.note_progress();
///         context.log(Level::Info, format_args!("uploaded rows of {}", table.table));
///     }
///     Ok(())
/// });
/// ```
#[derive(Clone)]
pub struct SinkContext(Arc<Queue>);

/// Keeps a context current on its thread until this guard is dropped.
pub(super) struct CurrentContextGuard(());

impl Drop for CurrentContextGuard {
    fn drop(&mut self) {
        CURRENT.with(RefCell::take);
    }
}

impl SinkContext {
    pub(super) fn enter(queue: Arc<Queue>) -> CurrentContextGuard {
        CURRENT.with(|current| current.replace(Some(Self(queue))));
        CurrentContextGuard(())
    }

    /// The context of the egress on whose thread the caller runs. There is one inside a sink's
    /// `write`, `poll`, `sync` and `close`.
    pub fn current() -> Option<Self> {
        CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
    }

    /// The egress's name.
    pub fn egress(&self) -> &str {
        &self.0.name
    }

    /// Reports that a part of the work is done, which restarts the stall limit. A call that takes longer than
    /// `drain_stall_seconds` is not given up while it keeps reporting progress.
    pub fn note_progress(&self) {
        self.0.note_progress();
    }

    /// Adds to the egress's `bytes` and `files` in the stats.
    pub fn count_written(&self, bytes: u64, files: u64) {
        self.0.count_written(bytes, files);
    }

    /// Adds to the report's `rescued`.
    #[doc(hidden)]
    pub fn count_rescued(&self, rows: usize) {
        self.0.rescued.fetch_add(rows as u64, std::sync::atomic::Ordering::Relaxed);
    }

    /// Sends a line to the pipeline's logger, after the egress's name.
    pub fn log(&self, level: Level, message: impl fmt::Display) {
        self.0.context.log.write(level, &format!("egress {:?}: {message}", self.0.name));
    }
}

impl fmt::Debug for SinkContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SinkContext").field(&self.0.name).finish()
    }
}
