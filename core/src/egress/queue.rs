//! The part of an egress that all threads share: its [`QueueState`] behind one lock, and its condition
//! variables.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use super::buffer::{LaneBuffer, LaneSlot};
use super::phase::Phase;
use super::ring::RingWriter;
use super::state::QueueState;
use super::{BatchingOptions, Streak};
use crate::context::Context;
use crate::sync::{self, AtomicU64, Condvar, Mutex, MutexGuard, Ordering};
use crate::{EgressReport, Error, ErrorKind, Result};

pub(crate) struct Queue {
    pub(crate) name: String,
    pub(crate) batching: BatchingOptions,
    /// The egress's index among the pipeline's egresses.
    pub(super) index: usize,
    pub(crate) context: Arc<Context>,
    /// Where rejected rows go, if the pipeline has an `error_output`.
    pub(super) errors: Option<ErrorLane>,
    state: Mutex<QueueState>,
    /// The worker waits on this condition variable.
    work: Condvar,
    /// Publishers and closing threads wait on this condition variable.
    progress: Condvar,
    /// How many cuts have ever been admitted. Lanes read this copy without the lock.
    admitted: AtomicU64,
    /// The rows in which the sink has rescued a value. It is only a count, so its accesses are relaxed.
    pub(crate) rescued: std::sync::atomic::AtomicU64,
}

/// One egress's lane into the queue of `error_output`.
pub(super) struct ErrorLane {
    pub queue: Arc<Queue>,
    pub slot: LaneSlot,
}

/// Holds a queue's lock. Releasing it wakes the threads that the state's transitions have asked to wake.
pub(super) struct Locked<'a> {
    queue: &'a Queue,
    /// This is `None` only during a wait, and during the drop.
    guard: Option<MutexGuard<'a, QueueState>>,
    /// How many cuts had been admitted when the lock was taken.
    admitted: u64,
}

impl<'a> Locked<'a> {
    fn new(queue: &'a Queue, guard: MutexGuard<'a, QueueState>) -> Self {
        Self { queue, admitted: guard.cuts().admitted(), guard: Some(guard) }
    }

    /// Publishes the admitted count, passes the guard to `last`, and then wakes the threads that need waking.
    fn release<T>(&mut self, last: impl FnOnce(MutexGuard<'a, QueueState>) -> T) -> Option<T> {
        let mut state = self.guard.take()?;
        if cfg!(debug_assertions) && !std::thread::panicking() {
            state.assert_sum();
        }
        if state.cuts().admitted() > self.admitted {
            self.queue.admitted.store(state.cuts().admitted(), Ordering::Relaxed);
        }
        let wake = state.take_wake();
        let result = last(state);
        if wake.worker {
            self.queue.work.notify_all();
        }
        if wake.waiters {
            self.queue.progress.notify_all();
        }
        Some(result)
    }

    fn wait(mut self, condvar: &Condvar, until: Duration) -> Self {
        let guard = self.release(|guard| guard).expect("the lock is held");
        Self::new(self.queue, condvar.wait(&self.queue.state, guard, until))
    }

    /// Sleeps until the worker is woken or until `until`, and may return sooner.
    pub(super) fn wait_for_work(self, until: Duration) -> Self {
        let queue = self.queue;
        self.wait(&queue.work, until)
    }

    /// Sleeps until the egress makes progress or until `until`, and may return sooner. It is for every thread
    /// but the worker.
    pub(super) fn wait_for_progress(self, until: Duration) -> Self {
        let queue = self.queue;
        self.wait(&queue.progress, until)
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        // The lock is released first, or a thread that is woken would find it held.
        self.release(drop);
    }
}

impl Deref for Locked<'_> {
    type Target = QueueState;

    fn deref(&self) -> &QueueState {
        self.guard.as_ref().expect("the lock is held")
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut QueueState {
        self.guard.as_mut().expect("the lock is held")
    }
}

impl Queue {
    pub(crate) fn new(
        name: String,
        batching: BatchingOptions,
        index: usize,
        context: Arc<Context>,
        errors: Option<&Arc<Queue>>,
    ) -> Arc<Self> {
        let add_lane = |errors: &Arc<Queue>| {
            // The lane carries only deliveries, so its ring stays empty.
            let buffer = LaneBuffer::new(RingWriter::new().ring().clone(), true, None);
            let slot = errors.lock().add_lane(buffer);
            ErrorLane { queue: errors.clone(), slot }
        };
        Arc::new(Self {
            state: Mutex::new(QueueState::new(&name, &batching, context.clone())),
            name,
            batching,
            index,
            context,
            errors: errors.map(add_lane),
            work: Condvar::default(),
            progress: Condvar::default(),
            admitted: AtomicU64::new(0),
            rescued: 0.into(),
        })
    }

    pub(super) fn lock(&self) -> Locked<'_> {
        Locked::new(self, self.state.lock())
    }

    /// Whether the first `cuts` cuts have been admitted.
    #[inline]
    pub(super) fn has_admitted(&self, cuts: u64) -> bool {
        // The count only grows, and guards no memory.
        self.admitted.load(Ordering::Relaxed) >= cuts
    }

    /// Cuts the open buffers, and asks the sink to confirm every cut so far. It does not wait.
    pub(crate) fn request_sync(&self) {
        let mut state = self.lock();
        if state.phase() == Phase::Open {
            state.sync_all();
        }
    }

    /// Counts a simulation's tick that took `rows` rows, and warns once after a streak of small ticks.
    pub(crate) fn count_tick(&self, streak: &mut Streak, rows: usize) {
        if streak.tick(rows, self.batching.batch_size) && self.lock().count_timer_warning() {
            self.warn_of_timer();
        }
    }

    fn warn_of_timer(&self) {
        self.context.log.warn(format_args!(
            "egress {:?} flushed on its timer {} times in a row with under a quarter of batch_size ({}), so \
             flush_interval decides the size of its batches; raise flush_interval for larger ones",
            self.name,
            Streak::WARNING_AT,
            self.batching.batch_size
        ));
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.lock().phase().has_ended()
    }

    /// Fails if the egress has ended, or has made no progress for too long in a wait that began at `since`.
    pub(crate) fn check_progress(&self, since: Duration, now: Duration, what: &str) -> Result<()> {
        let state = self.lock();
        if state.phase().has_ended() {
            return Err(state.why_ended());
        }
        if now >= state.stalls_at(since) { Err(self.stalled(&state, what)) } else { Ok(()) }
    }

    /// The error of an egress that has ended.
    pub(crate) fn error(&self) -> Error {
        self.lock().why_ended()
    }

    pub(super) fn stalled(&self, state: &QueueState, what: &str) -> Error {
        let seconds = self.batching.drain_stall.as_secs_f64();
        self.held_up(state, ErrorKind::Stalled, &format!("{what} for {seconds} s (drain_stall_seconds)"))
    }

    /// An error about a sink that makes no progress, with the reason that the sink last gave.
    pub(super) fn held_up(&self, state: &QueueState, kind: ErrorKind, what: &str) -> Error {
        let message = format!("egress {:?} {what}", self.name);
        let error = match state.health().failure() {
            Some(failure) => failure.reworded(kind, format!("{message}; its last error: {failure}")),
            None => Error::new(kind, message),
        };
        error.with_egress(&self.name)
    }

    /// Restarts the stall limit.
    pub(super) fn note_progress(&self) {
        if !self.context.is_forked() {
            self.lock().activity_mut().note_progress(sync::now());
        }
    }

    pub(super) fn count_written(&self, bytes: u64, files: u64) {
        if !self.context.is_forked() {
            self.lock().count_written(bytes, files);
        }
    }

    /// Wakes the threads that wait for this egress, so that they check for an interrupt, a close or a cancel.
    pub(crate) fn wake(&self) {
        self.lock().wake_waiters();
    }

    /// Makes the egress's report. `logged` returns a log's totals for this egress: the records that the log
    /// had at the start, and those added since.
    pub(crate) fn report(&self, logged: impl FnOnce() -> Option<(u64, u64)>) -> EgressReport {
        let mut state = self.lock();
        let now = sync::now();
        let mut report = state.report(now);
        if state.is_stalled(now) && state.health().failure().is_none() {
            report.last_error =
                Some(self.stalled(&state, "has been in one call of its sink, with no progress,"));
        }
        // A log counts a record before it can be fed, so its figure is never behind the queue's.
        if let Some((replayed, added)) = logged() {
            let unfed = replayed + added - report.accepted;
            report.accepted = replayed + added;
            report.replayed = replayed;
            if state.phase().has_ended() && report.best_effort {
                // The log frees a record as soon as it has fed the record to a best-effort egress.
                report.retained = unfed;
            } else if state.phase().has_ended() {
                report.retained =
                    unfed + std::mem::take(&mut report.lost) + std::mem::take(&mut report.in_doubt);
            } else {
                report.pending += unfed;
            }
        }
        debug_assert_eq!(report.accepted, report.sum_of_fates(), "{report}");
        report
    }

    /// For the fault simulation, which stands in for the worker's thread.
    #[cfg(all(test, not(loom)))]
    pub(super) fn times_worker_was_woken(&self) -> u64 {
        self.work.notified.load(Ordering::Relaxed)
    }
}
