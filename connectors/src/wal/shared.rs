//! The state that the log's writers, feeders and maintenance thread share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use millpond_core::wal::FeederWaker;
use millpond_core::{Error, Logger, Result};
use millpond_platform::lock::{Condvar, Mutex};

use super::budget::DiskBudget;
use super::egresses::EgressList;
use super::folder::LogFolder;
use super::options::WalOptions;
use super::track::{SegmentState, Track};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LogPhase {
    #[default]
    Open,
    /// No more entries will come.
    Draining,
    /// No more confirmations will come.
    Closing,
    /// The folder's lock has been released.
    Closed,
}

#[derive(Default)]
pub(super) struct LogSignals {
    pub phase: LogPhase,
    /// Whether the maintenance thread should run a round at once.
    pub round_requested: bool,
    /// Whether the next round should sync, even if `sync_interval` has not passed.
    pub sync_requested: bool,
}

/// The state of an open log. Its atomics are counts and hints, and guard no memory.
pub(super) struct LogShared {
    pub options: WalOptions,
    pub folder: LogFolder,
    pub egress_list: EgressList,
    pub log: Logger,
    /// The tracks of earlier runs.
    pub replayed: Vec<Arc<Track>>,
    /// The tracks of this run. There are as many as the most publishers that have existed at one time.
    pub tracks: Mutex<Vec<Arc<Track>>>,
    pub budget: DiskBudget,
    failure: OnceLock<Error>,
    /// Whether a transient error has been logged since the last maintenance round that succeeded.
    pub warned_of_retry: AtomicBool,
    pub signals: Mutex<LogSignals>,
    /// Wakes the maintenance thread.
    pub maintenance: Condvar,
    /// Wakes the thread that waits in close when the phase changes.
    pub phase_changed: Condvar,
    pub feeders: FeederWaker,
}

impl LogShared {
    pub(super) fn new(
        options: WalOptions,
        folder: LogFolder,
        egress_list: EgressList,
        budget: DiskBudget,
        replayed: Vec<Arc<Track>>,
        log: Logger,
    ) -> Self {
        budget.add(replayed.iter().map(|track| track.size()).sum());
        Self {
            options,
            folder,
            egress_list,
            log,
            replayed,
            tracks: Mutex::default(),
            budget,
            warned_of_retry: false.into(),
            failure: OnceLock::new(),
            signals: Mutex::default(),
            maintenance: Condvar::default(),
            phase_changed: Condvar::default(),
            feeders: FeederWaker::default(),
        }
    }

    /// Returns the log's fatal error, if it has had one.
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Records a fatal error, after which the log takes no more records.
    pub(super) fn fail(&self, error: &Error) {
        if self.failure.set(error.clone()).is_ok() {
            self.log.warn(format_args!("{error}; it takes no more records"));
        }
    }

    /// Warns once about an error that loses no record. The caller will try the same step again.
    pub(super) fn warn_of_retry(&self, error: &Error) {
        if self.check().is_ok() && !self.warned_of_retry.swap(true, Ordering::Relaxed) {
            self.log.warn(format_args!("{error}; it will try again"));
        }
    }

    /// Syncs a track as [`Track::sync`] does. If the sync itself fails, so does the log.
    pub(super) fn sync(
        &self,
        track: &Track,
        wanted: u64,
        may_share: bool,
        meanwhile: impl Fn(),
    ) -> Result<()> {
        track.sync(wanted, may_share, meanwhile).inspect_err(|error| {
            if track.has_failed() {
                self.fail(error);
            }
        })
    }

    pub(super) fn seal(&self, track: &Track) {
        self.budget.add(track.seal());
    }

    /// The tracks of earlier runs, then those of this one.
    pub(super) fn all_tracks(&self) -> Vec<Arc<Track>> {
        [&self.replayed[..], &self.tracks.lock()].concat()
    }

    /// Notes that a writer found no room for `size` more bytes, and wakes the feeders to ask for
    /// confirmations.
    pub(super) fn want_room(&self, size: u64) {
        if self.budget.want(size) {
            self.feeders.wake();
        }
    }

    /// Saves the cursors of `track` after one has moved, and wakes the threads that can now free space.
    pub(super) fn on_confirmed(&self, track: &Track) {
        // Once the lock has been released, the folder may belong to another process.
        if self.signals.lock().phase == LogPhase::Closed {
            return;
        }
        if let Err(error) = track.save_cursors() {
            self.warn_of_retry(&error);
        }
        if track
            .segments
            .lock()
            .front()
            .is_some_and(|segment| matches!(segment.state, SegmentState::Sealed { .. }))
        {
            self.wake_maintenance();
        }
        // A different egress may now be the one that keeps the log full.
        if self.budget.is_short() {
            self.feeders.wake();
        }
    }

    /// Commits the acks of the deliveries that are synced. If the log has failed, it aborts the other acks.
    pub(super) fn settle_acks(&self, track: &Track) {
        loop {
            let (mut acks, failure) = (track.acks.lock(), self.failure.get());
            let Some(oldest) = acks.front() else { return };
            let synced = oldest.end <= track.synced();
            if !synced && failure.is_none() {
                return;
            }
            let ack = acks.pop_front().expect("the queue has a front").ack;
            // The ack's hook is the host's code, and must not run under the lock.
            drop(acks);
            match failure.filter(|_| !synced) {
                Some(error) => ack.abort(error),
                None => ack.commit().unwrap_or_else(|error| {
                    self.log.warn(format_args!("the ack of a logged delivery failed to commit: {error}"))
                }),
            }
        }
    }

    /// Moves the log to a later phase, and wakes all of its threads.
    pub(super) fn advance(&self, phase: LogPhase) {
        let mut signals = self.signals.lock();
        (signals.phase, signals.round_requested) = (signals.phase.max(phase), true);
        // A source that waits for its acks should not wait for the sinks to drain as well.
        signals.sync_requested |= phase == LogPhase::Draining
            && self.tracks.lock().iter().any(|track| !track.acks.lock().is_empty());
        self.maintenance.notify_all();
        self.phase_changed.notify_all();
        self.feeders.wake_for_last_scan();
    }

    pub(super) fn wake_maintenance(&self) {
        self.signals.lock().round_requested = true;
        self.maintenance.notify_all();
    }

    /// Whether the pipeline has begun to close, so that no more entries may be appended.
    pub(super) fn is_draining(&self) -> bool {
        self.signals.lock().phase >= LogPhase::Draining
    }
}
