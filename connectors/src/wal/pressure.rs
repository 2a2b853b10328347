//! Which egress a full log asks to confirm.
//!
//! Each request makes a file sink end its files. So an egress is asked only if its answer brings the
//! removal of a segment nearer, and not again until it has answered.

use std::sync::Arc;

use super::Shared;
use super::track::{Segment, Track};

/// The records that an egress has been asked to confirm: for each track, the egress's place and a count.
#[derive(Default)]
pub(super) struct Request(Vec<(Arc<Track>, usize, u64)>);

impl Request {
    /// All that `tracks`, which no longer grow, have for `egress`.
    pub(super) fn for_all_of(tracks: &[Arc<Track>], egress: usize) -> Self {
        let all =
            |track: &Arc<Track>| track.places[egress].map(|own| (track.clone(), own, track.logged(own)));
        Self(tracks.iter().filter_map(all).collect())
    }

    pub(super) fn add(&mut self, track: &Arc<Track>, own: usize, records: u64) {
        self.0.push((track.clone(), own, records));
    }

    pub(super) fn is_answered(&mut self) -> bool {
        self.0.retain(|(track, own, records)| track.confirmed(*own) < *records);
        self.0.is_empty()
    }
}

fn holds(track: &Track, segment: &Segment, egress: usize) -> bool {
    track.places[egress].is_some_and(|own| track.is_held_by(segment, own))
}

/// For each egress, the size of the sealed segments that cannot go until it confirms more.
fn held_bytes(shared: &Shared, tracks: &[Arc<Track>]) -> Vec<u64> {
    let mut held = vec![0; shared.roster.egresses.len()];
    for track in tracks {
        for segment in track.segments.lock().iter() {
            let holders = held.iter_mut().enumerate().filter(|(egress, _)| holds(track, segment, *egress));
            holders.for_each(|(_, bytes)| *bytes += segment.size);
        }
    }
    held
}

/// Of the egresses that hold the oldest segment of some track, the one that holds the most of the log.
pub(super) fn laggard(shared: &Shared) -> usize {
    let tracks = shared.all_tracks();
    let held = held_bytes(shared, &tracks);
    let holds_oldest = |egress, track: &Track| {
        track.segments.lock().front().is_some_and(|oldest| holds(track, oldest, egress))
    };
    let rank = |&egress: &usize| (tracks.iter().any(|track| holds_oldest(egress, track)), held[egress]);
    (0..held.len()).max_by_key(rank).unwrap_or(0)
}

/// Whether a writer waits for room, and `egress` is the furthest behind of those that hold the oldest
/// segment of some track. While another is further behind, a confirmation by this one frees nothing.
pub(super) fn must_confirm(shared: &Shared, egress: usize) -> bool {
    if !shared.room.is_short() {
        return false;
    }
    let tracks = shared.all_tracks();
    let held = held_bytes(shared, &tracks);
    let mut is_needed = false;
    for track in &tracks {
        let segments = track.segments.lock();
        let Some(oldest) = segments.front() else { continue };
        if track.is_removable(oldest) {
            return false;
        }
        is_needed |= holds(track, oldest, egress)
            && !(0..held.len()).any(|other| held[other] > held[egress] && holds(track, oldest, other));
    }
    // The keeper may have removed segments during the look.
    is_needed && shared.room.is_short()
}
