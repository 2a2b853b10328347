//! Recovers the tracks that earlier runs left, when the log is opened.

use std::io::ErrorKind::{QuotaExceeded, StorageFull};
use std::sync::Arc;

use millpond_core::{Logger, Result};

use super::egresses::EgressList;
use super::folder::{self, LogFolder, cannot, track_number, wal_error};
use super::format::{position, segment_and_offset};
use super::scan::{ScannedTrack, TrackFiles, backlogs};
use super::track::{LogSegment, SegmentState, Track};

pub(super) struct Recovered {
    /// The tracks that have unconfirmed records, oldest first.
    pub tracks: Vec<Arc<Track>>,
    /// The number for the next new track.
    pub next_track: u64,
    /// At least this many synced bytes were missing or invalid at the ends of the tracks.
    pub lost_bytes: u64,
}

/// Recovers the log for `current`, the egresses of this run. No file is changed unless every track can be opened.
pub(super) fn recover(folder: &LogFolder, current: &EgressList, log: &Logger) -> Result<Recovered> {
    let names = folder.tracks()?;
    let mut scans = Vec::new();
    for (name, numbers) in &names {
        let scanned = TrackFiles { folder, name, numbers }.scan()?;
        if let Some(broken) = scanned.broken.as_ref().filter(|broken| broken.damage) {
            return Err(broken.error());
        }
        scans.push(scanned);
    }
    let place = |scanned: &ScannedTrack| {
        let Some(start) = &scanned.start else { return Ok(vec![None; current.names.len()]) };
        let owed: Vec<_> = scanned.backlog().map(|records| records > 0).collect();
        start.egress_list.match_to(&owed, current).map_err(|orphan| {
            let records = backlogs(&scans)[&start.egress_list.label(orphan)];
            let explanation = start.egress_list.explain_orphan(orphan);
            wal_error(format!("the log in {} has {records} records for {explanation}", folder.0.display()))
        })
    };
    let logged_as = scans.iter().map(place).collect::<Result<Vec<_>>>()?;
    let breaks = scans.iter().filter_map(|scanned| scanned.broken.as_ref());
    let lost_bytes = breaks.map(|broken| broken.synced_bytes).sum();
    let mut tracks = Vec::new();
    for (((name, numbers), scanned), logged_as) in names.iter().zip(scans).zip(logged_as) {
        tracks.extend(recover_track(TrackFiles { folder, name, numbers }, scanned, logged_as, log)?);
    }
    let last_track = names.keys().filter_map(|name| track_number(name)).max().unwrap_or(0);
    Ok(Recovered { tracks, next_track: last_track + 1, lost_bytes })
}

/// Cuts a track down to its valid frames, and removes its confirmed segments. Returns `None` if no segment is
/// left.
fn recover_track(
    TrackFiles { folder, name, numbers }: TrackFiles,
    scanned: ScannedTrack,
    logged_as: Vec<Option<usize>>,
    log: &Logger,
) -> Result<Option<Arc<Track>>> {
    if let Some(broken) = &scanned.broken {
        let loss =
            if broken.synced_bytes > 0 { "; what stood there had been synced, and is lost" } else { "" };
        log.warn(format_args!(
            "the log's tail was torn, and has been cut in {} at offset {}{loss}",
            broken.path.display(),
            broken.offset
        ));
    }
    let (egress_list, simulation) =
        scanned.start.map(|start| (start.egress_list, start.simulation)).unwrap_or_default();
    let mut track = Track::new(folder.clone(), name.into(), egress_list, simulation);
    track.logged_as = logged_as;
    // Confirmed segments are removed next, so the cursors must be on the disk. A run that was killed may not
    // have synced them.
    let cursors = folder.cursors(name);
    if cursors.exists() {
        folder::write_again(&cursors, 0).map_err(cannot("write", &cursors))?;
        folder::sync(&cursors)?;
    }
    // Segments are removed from the end, so that a kill in between leaves no gap.
    let is_kept =
        |number: u32| scanned.segments.binary_search_by_key(&number, |segment| segment.number).is_ok();
    for &number in numbers.iter().rev().filter(|&&number| !is_kept(number)) {
        folder::remove(&folder.segment(name, number))?;
    }
    for segment in scanned.segments {
        let path = folder.segment(name, segment.number);
        folder::open_private(&path)
            .and_then(|file| file.set_len(segment.len as u64))
            .map_err(cannot("shorten", &path))?;
        track.handover.restore(&segment.records);
        track.handover.commit(position(segment.number, segment.len));
        track.segments.lock().push_back(LogSegment {
            number: segment.number,
            size: segment.len as u64,
            state: SegmentState::Sealed { len: segment.len, records: segment.records },
        });
    }
    for (egress, records) in scanned.confirmed.into_iter().take(track.egress_list.names.len()).enumerate() {
        track.handover.confirm(egress, records, || ());
    }
    track.reclaim(drop)?;
    track.remove_if_empty()?;
    if track.segments.lock().is_empty() {
        return Ok(None);
    }
    if write_again(&track, scanned.synced)? {
        track.sync(track.committed(), true, || {})?;
    }
    track.save_cursors()?;
    Ok(Some(Arc::new(track)))
}

/// Rewrites a track from the position `synced` to its end, since a sync by the last run may have failed.
/// Returns false if the disk has no room for that. The track then stays unsynced, so that it can still be
/// drained.
fn write_again(track: &Track, synced: u64) -> Result<bool> {
    let (first, offset) = segment_and_offset(synced);
    for segment in track.segments.lock().iter().filter(|segment| segment.number >= first) {
        let path = track.folder.segment(&track.name, segment.number);
        match folder::write_again(&path, if segment.number == first { offset as u64 } else { 0 }) {
            Err(error) if matches!(error.kind(), StorageFull | QuotaExceeded) => return Ok(false),
            outcome => outcome.map_err(cannot("write", &path))?,
        }
    }
    Ok(true)
}
