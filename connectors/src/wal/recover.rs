//! Opening what earlier runs left.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::io::ErrorKind::{QuotaExceeded, StorageFull};
use std::path::Path;
use std::sync::Arc;

use millpond_core::{Logger, Result, one_line};

use super::folder::{self, Folder, cannot, track_number, wal_error};
use super::format::{position, segment_and_offset};
use super::roster::Roster;
use super::scan::{Files, Scanned};
use super::track::{Segment, Tail, Track};

const INSPECTIONS: usize = 5;

fn backlogs(scans: &[Scanned]) -> BTreeMap<String, u64> {
    let mut backlogs = BTreeMap::new();
    for (name, records) in scans.iter().flat_map(Scanned::labelled_backlog) {
        let total: &mut u64 = backlogs.entry(name).or_default();
        *total = total.saturating_add(records);
    }
    backlogs
}

/// The tracks that have unconfirmed records, oldest first, and the number for the next new one.
/// Nothing is changed unless all can be opened.
pub(super) fn recover(folder: &Folder, today: &Roster, log: &Logger) -> Result<(Vec<Arc<Track>>, u64)> {
    let names = folder.tracks()?;
    let mut scans = Vec::new();
    for (name, numbers) in &names {
        let scanned = Files { folder, name, numbers }.scan()?;
        if let Some(broken) = scanned.broken.as_ref().filter(|broken| broken.damage) {
            return Err(broken.error());
        }
        scans.push(scanned);
    }
    let place = |scanned: &Scanned| {
        let Some(start) = &scanned.start else { return Ok(vec![None; today.egresses.len()]) };
        let owed: Vec<_> = scanned.backlog().map(|records| records > 0).collect();
        start.roster.places(&owed, today).map_err(|orphan| {
            let records = backlogs(&scans)[&start.roster.label(orphan)];
            let explanation = start.roster.explain_orphan(orphan);
            wal_error(format!("the log in {} has {records} records for {explanation}", folder.0.display()))
        })
    };
    let places = scans.iter().map(place).collect::<Result<Vec<_>>>()?;
    let mut tracks = Vec::new();
    for (((name, numbers), scanned), places) in names.iter().zip(scans).zip(places) {
        tracks.extend(adopt(Files { folder, name, numbers }, scanned, places, log)?);
    }
    Ok((tracks, names.keys().filter_map(|name| track_number(name)).max().unwrap_or(0) + 1))
}

/// Cuts a track to its sound frames, and removes what is confirmed.
fn adopt(
    Files { folder, name, numbers }: Files,
    scanned: Scanned,
    places: Vec<Option<usize>>,
    log: &Logger,
) -> Result<Option<Arc<Track>>> {
    if let Some(broken) = &scanned.broken {
        let loss = if broken.was_synced { "; what stood there had been synced, and is lost" } else { "" };
        log.warn(format_args!(
            "the log's tail was torn, and has been cut in {} at offset {}{loss}",
            broken.path.display(),
            broken.offset
        ));
    }
    let (roster, simulation) =
        scanned.start.map(|start| (start.roster, start.simulation)).unwrap_or_default();
    let mut track = Track::new(folder.clone(), name.into(), roster, simulation);
    track.places = places;
    // What the cursors have passed goes now, and a run that was killed may not have synced them.
    let cursors = folder.cursors(name);
    if cursors.exists() {
        folder::write_again(&cursors, 0).map_err(cannot("write", &cursors))?;
        folder::sync(&cursors)?;
    }
    // From the end, so that a kill in between leaves no gap.
    for &number in numbers
        .iter()
        .rev()
        .filter(|&&number| scanned.segments.binary_search_by_key(&number, |sound| sound.number).is_err())
    {
        folder::remove(&folder.segment(name, number))?;
    }
    for sound in scanned.segments {
        let path = folder.segment(name, sound.number);
        folder::open_private(&path)
            .and_then(|file| file.set_len(sound.len as u64))
            .map_err(cannot("shorten", &path))?;
        track.handover.restore(&sound.records);
        track.handover.commit(position(sound.number, sound.len));
        track.segments.lock().push_back(Segment {
            number: sound.number,
            size: sound.len as u64,
            tail: Tail::Sealed(sound.len, sound.records),
        });
    }
    for (egress, records) in scanned.confirmed.into_iter().take(track.roster.egresses.len()).enumerate() {
        track.handover.confirm(egress, records, || ());
    }
    track.reclaim(drop)?;
    track.remove_if_empty()?;
    if track.segments.lock().is_empty() {
        return Ok(None);
    }
    if write_again(&track, scanned.synced)? {
        track.sync(track.committed(), true)?;
    }
    track.save_cursors()?;
    Ok(Some(Arc::new(track)))
}

/// Writes all of a track from the position `synced` on again, since the last run may have tried in
/// vain to sync it. False if the disk has no room for that. The track then stays unsynced, so that it
/// can still be drained.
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

/// Describes the log in a folder, and says whether it is free of damage. It changes nothing, and
/// takes no lock.
pub fn inspect(path: &Path) -> Result<(String, bool)> {
    let folder = &Folder(path.into());
    // In a log that is in use, a segment that is removed meanwhile looks like damage.
    for _ in 0..INSPECTIONS {
        let listed = folder.tracks()?;
        let (text, is_sound) = describe(folder, &listed)?;
        if is_sound || folder.tracks()? == listed {
            return Ok((text, is_sound));
        }
    }
    Err(wal_error(format!("the log in {} is changing too quickly to be read; stop its host", path.display())))
}

fn describe(folder: &Folder, tracks: &BTreeMap<String, Vec<u32>>) -> Result<(String, bool)> {
    let (mut text, mut scans) = (String::new(), Vec::new());
    for (name, numbers) in tracks {
        let scanned = Files { folder, name, numbers }.scan()?;
        let bytes: u64 = numbers
            .iter()
            .filter_map(|&number| fs::metadata(folder.segment(name, number)).ok())
            .map(|file| file.len())
            .sum();
        let plural = if numbers.len() == 1 { "" } else { "s" };
        let _ = writeln!(text, "track {name}: {} segment{plural}, {bytes} bytes", numbers.len());
        for ((egress, backlog), confirmed) in scanned.labelled_backlog().zip(&scanned.confirmed) {
            let _ = writeln!(text, "  {}: {confirmed} confirmed, {backlog} to replay", one_line(&egress));
        }
        if let Some(broken) = &scanned.broken {
            let what = if broken.damage {
                "damage, with sound records after it that are not counted,"
            } else {
                "a torn tail"
            };
            let _ = writeln!(
                text,
                "  {what} in {} at offset {}",
                one_line(&broken.path.to_string_lossy()),
                broken.offset
            );
        }
        scans.push(scanned);
    }
    let backlogs: Vec<_> = backlogs(&scans)
        .into_iter()
        .map(|(name, records)| format!("{records} for {}", one_line(&name)))
        .collect();
    let _ = writeln!(
        text,
        "to replay: {}",
        if backlogs.is_empty() { "nothing".into() } else { backlogs.join(", ") }
    );
    Ok((text, !scans.iter().any(|scanned| scanned.broken.as_ref().is_some_and(|broken| broken.damage))))
}
