//! Chooses the egress that a full log asks to confirm its records.
//!
//! Each request makes a file sink end its files. An egress is therefore asked only if its answer helps to
//! remove a segment, and is not asked again until it has answered. An egress *holds* a segment while the
//! segment cannot be removed for want of that egress's confirmation.

use std::sync::Arc;

use super::shared::LogShared;
use super::track::{LogSegment, Track};

/// A count of records in one track that an egress has been asked to confirm.
struct CursorTarget {
    track: Arc<Track>,
    /// The egress's index in the run that wrote the track.
    egress: usize,
    records: u64,
}

/// The records that an egress has been asked to confirm.
#[derive(Default)]
pub(super) struct ConfirmRequest(Vec<CursorTarget>);

impl ConfirmRequest {
    /// Asks for all the records that `tracks` have for `egress`. The tracks must no longer grow.
    pub(super) fn for_all_of(tracks: &[Arc<Track>], egress: usize) -> Self {
        let mut request = Self::default();
        for track in tracks {
            if let Some(logged_as) = track.logged_as[egress] {
                request.add(track, logged_as, track.logged(logged_as));
            }
        }
        request
    }

    pub(super) fn add(&mut self, track: &Arc<Track>, logged_as: usize, records: u64) {
        self.0.push(CursorTarget { track: track.clone(), egress: logged_as, records });
    }

    pub(super) fn is_answered(&mut self) -> bool {
        self.0.retain(|target| target.track.confirmed(target.egress) < target.records);
        self.0.is_empty()
    }
}

fn holds(track: &Track, segment: &LogSegment, egress: usize) -> bool {
    track.logged_as[egress].is_some_and(|logged_as| track.is_held_by(segment, logged_as))
}

/// For each egress, the total size of the sealed segments that it holds.
fn held_bytes(shared: &LogShared, tracks: &[Arc<Track>]) -> Vec<u64> {
    let mut held = vec![0; shared.egress_list.names.len()];
    for track in tracks {
        for segment in track.segments.lock().iter() {
            let holders = held.iter_mut().enumerate().filter(|(egress, _)| holds(track, segment, *egress));
            holders.for_each(|(_, bytes)| *bytes += segment.size);
        }
    }
    held
}

/// Returns the egress that holds the most of the log, among those that hold the oldest segment of some track.
pub(super) fn furthest_behind(shared: &LogShared) -> usize {
    let tracks = shared.all_tracks();
    let held = held_bytes(shared, &tracks);
    let holds_oldest = |egress, track: &Track| {
        track.segments.lock().front().is_some_and(|oldest| holds(track, oldest, egress))
    };
    let rank = |&egress: &usize| (tracks.iter().any(|track| holds_oldest(egress, track)), held[egress]);
    (0..held.len()).max_by_key(rank).unwrap_or(0)
}

/// Whether a writer waits for room, and `egress` is the furthest behind of the egresses that hold the oldest
/// segment of some track. While another egress is further behind, a confirmation by this one frees nothing.
pub(super) fn must_confirm(shared: &LogShared, egress: usize) -> bool {
    if !shared.budget.is_short() {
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
    // The maintenance thread may have removed segments during the loop above.
    is_needed && shared.budget.is_short()
}
