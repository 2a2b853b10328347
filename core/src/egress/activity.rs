//! What an egress's thread is doing, and when its sink last made progress.

use std::time::Duration;

/// While full batches arrive more often than this, the worker polls for them at this interval and is not
/// woken. Waking it would cost the publisher a system call for each batch.
const POLL_INTERVAL: Duration = Duration::from_micros(100);

#[derive(Clone, Copy, Default, PartialEq)]
enum WorkerStatus {
    /// The worker will check the state before it sleeps.
    #[default]
    Awake,
    /// The worker has been in a call, without the lock, since this time.
    InCall(Duration),
    /// The worker sleeps for no longer than [`POLL_INTERVAL`].
    Polling,
    Asleep,
    /// The worker has dropped its sink.
    Gone,
}

#[derive(Default)]
pub(super) struct Activity {
    worker: WorkerStatus,
    /// The last time that a write returned, a confirmation arrived, or an idle sink got work.
    last_progress: Duration,
    /// When the last full batch arrived.
    last_batch: Option<Duration>,
    /// The next full batch is expected before this time.
    poll_until: Duration,
}

impl Activity {
    pub(super) fn last_progress(&self) -> Duration {
        self.last_progress
    }

    pub(super) fn in_call_since(&self) -> Option<Duration> {
        if let WorkerStatus::InCall(since) = self.worker { Some(since) } else { None }
    }

    pub(super) fn is_polling(&self) -> bool {
        self.worker == WorkerStatus::Polling
    }

    pub(super) fn is_gone(&self) -> bool {
        self.worker == WorkerStatus::Gone
    }

    pub(super) fn note_progress(&mut self, now: Duration) {
        self.last_progress = now;
    }

    /// Notes that work has arrived in an empty queue. The stall limit counts from now, or from the start of
    /// the sink's current call.
    pub(super) fn note_work(&mut self, now: Duration) {
        self.last_progress = self.in_call_since().map_or(now, |since| since.max(self.last_progress));
    }

    /// Notes the arrival of a full batch for which nobody waits.
    pub(super) fn note_batch(&mut self, now: Duration) {
        if self.last_batch.replace(now).is_some_and(|last| now.saturating_sub(last) < POLL_INTERVAL) {
            self.poll_until = now + POLL_INTERVAL;
        }
    }

    pub(super) fn begin_call(&mut self, now: Duration) {
        self.worker = WorkerStatus::InCall(now);
    }

    /// Notes that the worker has the lock again, after a call or a sleep.
    pub(super) fn resume(&mut self) {
        self.worker = WorkerStatus::Awake;
    }

    /// Notes that the worker has nothing to do before `until`. Returns the time until which it should sleep.
    pub(super) fn rest(&mut self, now: Duration, until: Duration) -> Duration {
        let polls = now < self.poll_until;
        self.worker = if polls { WorkerStatus::Polling } else { WorkerStatus::Asleep };
        if polls { until.min(self.poll_until) } else { until }
    }

    /// Returns whether the worker was asleep, in which case the caller must notify it.
    pub(super) fn wake(&mut self) -> bool {
        let sleeps = matches!(self.worker, WorkerStatus::Polling | WorkerStatus::Asleep);
        if sleeps {
            self.worker = WorkerStatus::Awake;
        }
        sleeps
    }

    pub(super) fn leave(&mut self) {
        self.worker = WorkerStatus::Gone;
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::sync::NEVER;

    #[test]
    fn the_worker_polls_only_while_batches_come_quickly_and_is_woken_once() {
        let mut activity = Activity::default();
        activity.note_batch(POLL_INTERVAL);
        activity.note_batch(3 * POLL_INTERVAL);
        assert_eq!(activity.rest(3 * POLL_INTERVAL, NEVER), NEVER);
        assert_eq!([activity.wake(), activity.wake()], [true, false]);

        activity.note_batch(3 * POLL_INTERVAL);
        assert_eq!(
            (activity.rest(3 * POLL_INTERVAL, NEVER), activity.is_polling()),
            (4 * POLL_INTERVAL, true)
        );
        assert_eq!((activity.rest(4 * POLL_INTERVAL, NEVER), activity.is_polling()), (NEVER, false));
    }
}
