//! What the log's writers, feeders and keeper share: its room, its failure, and their signals.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use millpond_core::wal::FeederBell;
use millpond_core::{Error, Logger, Result};
use millpond_platform::lock::{Condvar, Mutex};

use super::WalOptions;
use super::folder::Folder;
use super::room::Room;
use super::roster::Roster;
use super::track::{Tail, Track};
use super::writer::TrackWriter;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    #[default]
    Open,
    /// No more entries will come.
    Draining,
    /// No more confirmations will come.
    Closing,
    /// The folder has been let go of.
    Closed,
}

#[derive(Default)]
pub(super) struct Signals {
    pub stage: Stage,
    pub keeper_called: bool,
    pub sync_asked: bool,
}

/// The atomics here are counts and hints, and guard no memory.
pub(super) struct Shared {
    pub options: WalOptions,
    pub folder: Folder,
    pub roster: Roster,
    pub log: Logger,
    /// The tracks of earlier runs.
    pub replayed: Vec<Arc<Track>>,
    /// Those of this run, of which there are as many as publishers at one time.
    pub tracks: Mutex<Vec<Arc<Track>>>,
    pub idle: Mutex<Vec<TrackWriter>>,
    pub room: Room,
    failure: OnceLock<Error>,
    /// Whether a setback has been logged since the keeper's last good round.
    pub set_back: AtomicBool,
    pub signals: Mutex<Signals>,
    pub keeper: Condvar,
    pub closer: Condvar,
    pub feeders: FeederBell,
}

impl Shared {
    pub(super) fn new(
        options: WalOptions,
        folder: Folder,
        roster: Roster,
        room: Room,
        replayed: Vec<Arc<Track>>,
        log: Logger,
    ) -> Self {
        let size = |track: &Arc<Track>| track.segments.lock().iter().map(|segment| segment.size).sum::<u64>();
        room.add(replayed.iter().map(size).sum());
        Self {
            options,
            folder,
            roster,
            log,
            replayed,
            tracks: Mutex::default(),
            idle: Mutex::default(),
            room,
            set_back: false.into(),
            failure: OnceLock::new(),
            signals: Mutex::default(),
            keeper: Condvar::default(),
            closer: Condvar::default(),
            feeders: FeederBell::default(),
        }
    }

    /// Fails once the log can no longer keep its promise.
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    pub(super) fn fail(&self, error: &Error) {
        if self.failure.set(error.clone()).is_ok() {
            self.log.warn(format_args!("{error}; it takes no more records"));
        }
    }

    /// Warns of an error that costs no record, and after which the same step is tried again.
    pub(super) fn note_setback(&self, error: &Error) {
        if self.check().is_ok() && !self.set_back.swap(true, Ordering::Relaxed) {
            self.log.warn(format_args!("{error}; it will try again"));
        }
    }

    /// Syncs a track as [`Track::sync`] does. If the sync itself fails, so does the log.
    pub(super) fn sync(&self, track: &Track, wanted: u64, shared: bool) -> Result<()> {
        track.sync(wanted, shared).inspect_err(|error| {
            if track.has_failed() {
                self.fail(error);
            }
        })
    }

    pub(super) fn seal(&self, track: &Track) {
        self.room.add(track.seal());
    }

    pub(super) fn reclaim(&self, track: &Track) -> Result<()> {
        self.room.reclaim(track)
    }

    /// The tracks of earlier runs, then those of this one.
    pub(super) fn all_tracks(&self) -> Vec<Arc<Track>> {
        [&self.replayed[..], &self.tracks.lock()].concat()
    }

    /// A writer has found no room for `size` more bytes.
    pub(super) fn want_room(&self, size: u64) {
        if self.room.want(size) {
            self.feeders.ring();
        }
    }

    /// A cursor of `track` has moved.
    pub(super) fn confirmed(&self, track: &Track) {
        // Once the folder has been let go of, it may be another process's.
        if self.signals.lock().stage == Stage::Closed {
            return;
        }
        if let Err(error) = track.save_cursors() {
            self.note_setback(&error);
        }
        if track.segments.lock().front().is_some_and(|segment| matches!(segment.tail, Tail::Sealed(..))) {
            self.wake_keeper();
        }
        // Another egress may be the one that holds the log from here on.
        if self.room.is_short() {
            self.feeders.ring();
        }
    }

    /// Commits the acks of what is synced, and after a failure aborts the others.
    pub(super) fn settle_acks(&self, track: &Track) {
        loop {
            let (mut acks, failure) = (track.acks.lock(), self.failure.get());
            let Some(synced) = acks
                .front()
                .map(|(end, _)| *end <= track.synced())
                .filter(|&synced| synced || failure.is_some())
            else {
                return;
            };
            let (_, ack) = acks.pop_front().expect("it has a front");
            drop(acks);
            match failure.filter(|_| !synced) {
                Some(error) => ack.abort(error),
                None => ack.commit().unwrap_or_else(|error| {
                    self.log.warn(format_args!("the ack of a logged delivery failed to commit: {error}"))
                }),
            }
        }
    }

    pub(super) fn advance(&self, stage: Stage) {
        let mut signals = self.signals.lock();
        (signals.stage, signals.keeper_called) = (signals.stage.max(stage), true);
        // A source that waits for its acks should not wait for the sinks to drain as well.
        signals.sync_asked |=
            stage == Stage::Draining && self.tracks.lock().iter().any(|track| !track.acks.lock().is_empty());
        self.keeper.notify_all();
        self.closer.notify_all();
        self.feeders.ring_last();
    }

    pub(super) fn wake_keeper(&self) {
        self.signals.lock().keeper_called = true;
        self.keeper.notify_all();
    }

    /// Whether the pipeline has stopped waiting for entries.
    pub(super) fn is_draining(&self) -> bool {
        self.signals.lock().stage >= Stage::Draining
    }
}
