//! What an egress's thread is doing, and when its sink last made progress.

use std::time::Duration;

/// While full batches come more often than this, the worker looks for them after as long, and is
/// not woken. Waking it would cost the publisher a system call for each batch.
const NAP: Duration = Duration::from_micros(100);

#[derive(Clone, Copy, Default, PartialEq)]
enum Worker {
    /// It will look at the state before it sleeps.
    #[default]
    Awake,
    /// In a call without the lock, since this time.
    InCall(Duration),
    /// Asleep for no longer than [`NAP`].
    Napping,
    Asleep,
    /// It has dropped its sink.
    Gone,
}

#[derive(Default)]
pub(super) struct Activity {
    worker: Worker,
    /// When a write last returned or a confirmation came, or work came to an idle sink.
    last_progress: Duration,
    /// When the last full batch came.
    last_batch: Option<Duration>,
    /// The next is expected before this time.
    nap_until: Duration,
}

impl Activity {
    pub(super) fn last_progress(&self) -> Duration {
        self.last_progress
    }

    pub(super) fn in_call_since(&self) -> Option<Duration> {
        if let Worker::InCall(since) = self.worker { Some(since) } else { None }
    }

    pub(super) fn is_napping(&self) -> bool {
        self.worker == Worker::Napping
    }

    pub(super) fn is_gone(&self) -> bool {
        self.worker == Worker::Gone
    }

    pub(super) fn note_progress(&mut self, now: Duration) {
        self.last_progress = now;
    }

    /// Work has come to an empty queue. The stall limit counts from now, or from the start of the
    /// call that the sink is in.
    pub(super) fn note_work(&mut self, now: Duration) {
        self.last_progress = self.in_call_since().map_or(now, |since| since.max(self.last_progress));
    }

    /// A full batch has come, for which nobody waits.
    pub(super) fn note_batch(&mut self, now: Duration) {
        if self.last_batch.replace(now).is_some_and(|last| now.saturating_sub(last) < NAP) {
            self.nap_until = now + NAP;
        }
    }

    pub(super) fn begin_call(&mut self, now: Duration) {
        self.worker = Worker::InCall(now);
    }

    /// The worker has the lock again, after a call or a sleep.
    pub(super) fn resume(&mut self) {
        self.worker = Worker::Awake;
    }

    /// The worker has nothing to do before `until`. Returns the time to which it is to sleep.
    pub(super) fn rest(&mut self, now: Duration, until: Duration) -> Duration {
        let naps = now < self.nap_until;
        self.worker = if naps { Worker::Napping } else { Worker::Asleep };
        if naps { until.min(self.nap_until) } else { until }
    }

    /// Says whether the worker was asleep, in which case the caller owes it a notification.
    pub(super) fn rouse(&mut self) -> bool {
        let sleeps = matches!(self.worker, Worker::Napping | Worker::Asleep);
        if sleeps {
            self.worker = Worker::Awake;
        }
        sleeps
    }

    pub(super) fn leave(&mut self) {
        self.worker = Worker::Gone;
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::sync::NEVER;

    #[test]
    fn the_worker_naps_only_while_batches_come_quickly_and_is_roused_once() {
        let mut activity = Activity::default();
        activity.note_batch(NAP);
        activity.note_batch(3 * NAP);
        assert_eq!(activity.rest(3 * NAP, NEVER), NEVER);
        assert_eq!([activity.rouse(), activity.rouse()], [true, false]);

        activity.note_batch(3 * NAP);
        assert_eq!((activity.rest(3 * NAP, NEVER), activity.is_napping()), (4 * NAP, true));
        assert_eq!((activity.rest(4 * NAP, NEVER), activity.is_napping()), (NEVER, false));
    }
}
