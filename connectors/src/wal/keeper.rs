//! The log's background thread: it syncs, makes segments ahead, removes confirmed ones, and tends the reserve.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use millpond_core::Result;

use super::folder::{self, Lock, cannot};
use super::mapped::Mapped;
use super::track::{Tail, Track};
use super::{Shared, Stage};

/// The longest time between two looks at the disk's free room.
const LOOK: Duration = Duration::from_secs(1);

pub(super) fn keep(shared: &Shared, lock: Lock) {
    let (interval, mut last_sync) = (shared.options.sync_interval, Instant::now());
    loop {
        let left = interval.saturating_sub(last_sync.elapsed()).min(LOOK);
        let mut signals =
            shared.keeper.wait_while(shared.signals.lock(), left, |signals| !signals.keeper_called);
        signals.keeper_called = false;
        let (closing, asked) = (signals.stage >= Stage::Closing, std::mem::take(&mut signals.sync_asked));
        drop(signals);

        let tracks = shared.tracks.lock().clone();
        let syncs = asked || closing || last_sync.elapsed() >= interval;
        if syncs {
            last_sync = Instant::now();
        }
        let outcome = if closing { close(shared, &tracks) } else { round(shared, &tracks, syncs) };
        shared.room.tend_reserve(shared.all_tracks().iter().any(|track| !track.segments.lock().is_empty()));
        shared.room.warn_of_limit(&shared.log);
        match outcome {
            Ok(()) => shared.set_back.store(false, Ordering::Relaxed),
            Err(error) if closing => shared.fail(&error),
            Err(error) => shared.note_setback(&error),
        }
        tracks.iter().for_each(|track| shared.settle_acks(track));
        if closing {
            drop(lock);
            return shared.advance(Stage::Closed);
        }
    }
}

/// A step that fails keeps no other from being tried.
fn round(shared: &Shared, tracks: &[Arc<Track>], syncs: bool) -> Result<()> {
    for track in tracks {
        track.mark_age();
        make_spare(track);
    }
    let reclaimed = shared.replayed.iter().chain(tracks).map(|track| shared.reclaim(track));
    let removed = shared.replayed.iter().map(|track| track.remove_if_empty());
    let synced = tracks.iter().filter(|_| syncs).map(|track| {
        shared.sync(track, track.committed(), true)?;
        if track.is_saved() { Ok(()) } else { track.save_cursors() }
    });
    reclaimed.chain(removed).chain(synced).reduce(Result::and).unwrap_or(Ok(()))
}

/// If this fails, the publisher will try for itself, and be told why.
fn make_spare(track: &Track) {
    let mut spare = track.spare.lock();
    if let Some((number, size)) = spare.wanted.take()
        && let Ok(made) = Mapped::create(&track.folder.segment(&track.name, number), size)
    {
        spare.made.insert(made).fault_in();
    }
}

/// Leaves only what is unconfirmed, synced, and with no unused room.
fn close(shared: &Shared, tracks: &[Arc<Track>]) -> Result<()> {
    for track in tracks {
        shared.seal(track);
        *track.spare.lock() = Default::default();
    }
    round(shared, tracks, true)?;
    for track in tracks {
        let (last, _) = super::format::segment_and_offset(track.committed());
        folder::remove(&track.folder.segment(&track.name, last + 1))?;
        track.remove_if_empty()?;
        if let Some(segment) = track.segments.lock().back()
            && let Tail::Sealed(len, _) = segment.tail
        {
            let path = track.folder.segment(&track.name, segment.number);
            folder::open_private(&path)
                .and_then(|file| file.set_len(len as u64))
                .map_err(cannot("shorten", &path))?;
        }
    }
    let kept = shared.replayed.iter().chain(tracks).filter(|track| !track.segments.lock().is_empty());
    kept.into_iter().try_for_each(|track| {
        track.save_cursors().and_then(|()| folder::sync(&track.folder.cursors(&track.name)))
    })
}
