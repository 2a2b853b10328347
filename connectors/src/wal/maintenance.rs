//! The log's background thread. It syncs, creates spare segments, removes confirmed ones, and manages the
//! reserve.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use millpond_core::Result;

use super::folder::{self, FolderLock, cannot};
use super::format::segment_and_offset;
use super::mapped::MappedSegment;
use super::shared::{LogPhase, LogShared};
use super::track::{SegmentState, Track};

/// The longest time between two rounds, and so between two checks of the disk's free space.
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// A track with this many unsynced bytes is synced without waiting for `sync_interval`. The disk then works while
/// the publisher writes, instead of getting a whole interval's bytes at once.
const EARLY_SYNC_BYTES: u64 = 16 << 20;

/// Runs rounds until the log closes, and then releases the folder's lock.
pub(super) fn run(shared: &LogShared, lock: FolderLock) {
    let (interval, mut last_sync) = (shared.options.sync_interval, Instant::now());
    loop {
        let left = interval.saturating_sub(last_sync.elapsed()).min(MAX_PAUSE);
        let mut signals =
            shared.maintenance.wait_while(shared.signals.lock(), left, |signals| !signals.round_requested);
        signals.round_requested = false;
        let (closing, asked) =
            (signals.phase >= LogPhase::Closing, std::mem::take(&mut signals.sync_requested));
        drop(signals);

        let tracks = shared.tracks.lock().clone();
        let syncs = asked || closing || last_sync.elapsed() >= interval;
        if syncs {
            last_sync = Instant::now();
        }
        let outcome = if closing { close(shared, &tracks) } else { round(shared, &tracks, syncs) };
        shared
            .budget
            .update_reserve(shared.all_tracks().iter().any(|track| !track.segments.lock().is_empty()));
        shared.budget.warn_of_limit(&shared.log);
        match outcome {
            Ok(()) => shared.warned_of_retry.store(false, Ordering::Relaxed),
            Err(error) if closing => shared.fail(&error),
            Err(error) => shared.warn_of_retry(&error),
        }
        tracks.iter().for_each(|track| shared.settle_acks(track));
        if closing {
            drop(lock);
            return shared.advance(LogPhase::Closed);
        }
    }
}

/// Does one round of upkeep. Every step is tried even if an earlier one fails, and the first error is
/// returned.
fn round(shared: &LogShared, tracks: &[Arc<Track>], syncs: bool) -> Result<()> {
    let prepare_tracks = || {
        for track in tracks {
            track.mark_age();
            make_spare(track);
        }
    };
    // Syncing many segments takes long. Meanwhile the writers still need spares, and a segment that has been
    // confirmed need not be synced. The next round reports a segment that could not be removed.
    let meanwhile = || {
        prepare_tracks();
        tracks.iter().for_each(|track| _ = shared.budget.reclaim(track));
    };
    prepare_tracks();
    let reclaimed = shared.replayed.iter().chain(tracks).map(|track| shared.budget.reclaim(track));
    let removed = shared.replayed.iter().map(|track| track.remove_if_empty());
    let due = tracks.iter().filter(|track| syncs || track.unsynced_bytes() >= EARLY_SYNC_BYTES);
    let synced = due.map(|track| {
        shared.sync(track, track.committed(), true, meanwhile)?;
        if track.is_saved() { Ok(()) } else { track.save_cursors() }
    });
    reclaimed.chain(removed).chain(synced).reduce(Result::and).unwrap_or(Ok(()))
}

/// Creates the segment that a writer has asked for. If that fails, the writer will try for itself and get the
/// error.
fn make_spare(track: &Track) {
    let mut spare = track.spare.lock();
    if let Some((number, size)) = spare.wanted.take()
        && let Ok(made) = MappedSegment::create(&track.folder.segment(&track.name, number), size)
    {
        spare.made.insert(made).fault_in();
    }
}

/// Leaves only the unconfirmed segments on the disk, synced and cut to the length in use.
fn close(shared: &LogShared, tracks: &[Arc<Track>]) -> Result<()> {
    for track in tracks {
        shared.seal(track);
        *track.spare.lock() = Default::default();
    }
    round(shared, tracks, true)?;
    for track in tracks {
        // The segment after the last one is the spare.
        let (last, _) = segment_and_offset(track.committed());
        folder::remove(&track.folder.segment(&track.name, last + 1))?;
        track.remove_if_empty()?;
        if let Some(segment) = track.segments.lock().back()
            && let SegmentState::Sealed { len, .. } = segment.state
        {
            let path = track.folder.segment(&track.name, segment.number);
            folder::open_private(&path)
                .and_then(|file| file.set_len(len as u64))
                .map_err(cannot("shorten", &path))?;
        }
    }
    let mut kept = shared.replayed.iter().chain(tracks).filter(|track| !track.segments.lock().is_empty());
    kept.try_for_each(|track| {
        track.save_cursors().and_then(|()| folder::sync(&track.folder.cursors(&track.name)))
    })
}
