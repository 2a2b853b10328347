//! Closing the pipelines that are still open when the process exits normally.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::egresses::Egresses;
use crate::lock::Mutex;
use crate::os::{self, PerProcess};
use crate::sync::NEVER;
use crate::{Logger, catch_panic};

/// After this many pauses, a pipeline's locks are assumed to be held for good.
const LOCK_PAUSES: usize = 3000;
const LOCK_PAUSE: Duration = Duration::from_millis(1);

/// The open pipelines, oldest first. The child of a fork starts with none, so it leaves its parent's
/// pipelines alone.
static OPEN: PerProcess<Mutex<Vec<Weak<Egresses>>>> = PerProcess::new();

pub(crate) fn close_at_exit(egresses: &Arc<Egresses>) {
    if !cfg!(loom) {
        os::at_exit(close_all);
    }
    let mut open = OPEN.get().lock();
    open.retain(|other| other.strong_count() > 0);
    open.push(Arc::downgrade(egresses));
}

fn close_all() {
    let open = std::mem::take(&mut *OPEN.get().lock());
    // Newest first, since a sink may publish to a pipeline that was there before its own.
    for egresses in open.iter().rev().filter_map(Weak::upgrade).filter(|egresses| !egresses.has_closed()) {
        os::begin_exit();
        if !catch_panic("the exit", || Ok(close(egresses))).unwrap_or(false) {
            Logger::default().warn(
                "a pipeline could not be closed at exit, so what it has not confirmed may be lost; \
                 close it before calling exit, and not from a signal handler",
            );
        }
    }
}

/// Closes a pipeline, and returns whether that worked. If it did, each egress that lost records has logged a
/// warning.
///
/// Another thread does the work, because `exit` may have been called inside a sink, or from a signal
/// handler that interrupted this thread while it held one of the pipeline's locks.
fn close(egresses: Arc<Egresses>) -> bool {
    let locks_are_free = Arc::new(AtomicBool::new(false));
    let found_free = locks_are_free.clone();
    let work = move || {
        // A report takes each of the locks.
        egresses.report();
        found_free.store(true, Ordering::Relaxed);
        egresses.close(NEVER, false).is_ok()
    };
    let Ok(thread) = os::without_signals(|| os::thread("millpond-close").spawn(work)) else { return false };
    for _ in 0..LOCK_PAUSES {
        if locks_are_free.load(Ordering::Relaxed) {
            return thread.join().unwrap_or(false);
        }
        std::thread::sleep(LOCK_PAUSE);
    }
    false
}
