//! Passing over damage: what can be read of a damaged track is copied to a new one.

use std::collections::HashMap;
use std::fs;
use std::sync::Arc;

use millpond_core::wal::{Appended, Entry, each};
use millpond_core::{Logger, Result};

use super::delivery::Stored;
use super::folder::{self, Folder, cannot, track_name, track_number, wal_error};
use super::format::{self, Frame, Seed, Start, u32_at};
use super::room::Room;
use super::scan::Files;
use super::track::Track;
use super::writer::TrackWriter;
use super::{Shared, WalOptions};

/// Replaces each damaged track in the log by a sound one, and returns how many there were. Their
/// files stay, with `.damaged` added to their names.
pub fn salvage(options: &WalOptions, log: &Logger) -> Result<usize> {
    let (folder, _lock) = Folder::take(&options.path)?;
    let mut damaged = 0;
    for (name, numbers) in &folder.tracks()? {
        let files = Files { folder: &folder, name, numbers };
        if let Some(broken) = files.scan()?.broken.filter(|broken| broken.damage) {
            copy(&files, options, log)?;
            // The copy is on the disk, so a kill from here on costs only repeats.
            for path in numbers.iter().rev().map(|&number| folder.segment(name, number)) {
                fs::rename(&path, path.with_extension("wal.damaged")).map_err(cannot("rename", &path))?;
            }
            folder::sync(&folder.0)?;
            log.warn(format_args!(
                "passed over damage from {} at offset {}; the records in it are lost",
                broken.path.display(),
                broken.offset
            ));
            damaged += 1;
        }
    }
    Ok(damaged)
}

/// Calls `take` with each sound frame of a track, and whether any was passed over just before it.
fn each_frame(files: &Files, mut take: impl FnMut(Frame, bool) -> Result<()>) -> Result<()> {
    let (seed, mut sequence) = (Seed::of(files.name), None);
    for &number in files.numbers {
        let (bytes, mut offset) = (files.segment(number)?, 0);
        while let Some((at, frame)) = Frame::read(&bytes[offset..], seed)
            .map(|frame| (offset, frame))
            .or_else(|| files.next_frame(&bytes, offset))
        {
            take(frame, sequence.replace(frame.sequence.wrapping_add(1)) != Some(frame.sequence))?;
            offset = at + frame.len();
        }
    }
    Ok(())
}

fn copy(files: &Files, options: &WalOptions, log: &Logger) -> Result<()> {
    // Every segment repeats these, so any sound copy serves for all.
    let (mut start, mut layouts) = (None, HashMap::new());
    each_frame(files, |frame, _| {
        start = start.take().or_else(|| frame.start());
        if let Some(id) = u32_at(frame.payload(), 0).filter(|_| frame.kind == format::LAYOUT) {
            let number = layouts.len() as u32;
            layouts
                .entry(id)
                .or_insert_with(|| (number, String::from_utf8_lossy(&frame.payload()[4..]).into_owned()));
        }
        Ok(())
    })?;
    let Some(Start { roster, simulation, .. }) = start else {
        log.warn(format_args!(
            "the damage in track {} took the names of its egresses, so none of its records can be delivered",
            files.name
        ));
        return Ok(());
    };
    let confirmed = files.cursors()?.unwrap_or_default().confirmed;
    let track = Arc::new(Track::new(
        files.folder.clone(),
        track_name(track_number(files.name).unwrap_or(0)),
        roster.clone(),
        simulation,
    ));
    let shared = Shared::new(
        options.clone(),
        files.folder.clone(),
        roster,
        Room::unlimited(files.folder.clone()),
        Vec::new(),
        log.clone(),
    );
    let (mut writer, all) = (TrackWriter::new(track.clone()), (1u64 << shared.roster.egresses.len()) - 1);
    // After a gap the records cannot be counted until the next segment, so all go again.
    let mut records: Option<Vec<u64>> = None;
    each_frame(files, |frame, after_gap| {
        records = frame.start().map(|start| start.records).or(records.take().filter(|_| !after_gap));
        records.take_if(|records| frame.count(records).is_none());
        let done = |egress: usize| {
            records
                .as_ref()
                .and_then(|records| records.get(egress))
                .zip(confirmed.get(egress))
                .is_some_and(|(end, confirmed)| end <= confirmed)
        };
        let wanted = each(all).filter(|&egress| !done(egress)).fold(0, |set, egress| set | 1 << egress);
        let layout = u32_at(frame.payload(), 0).and_then(|id| layouts.get(&id));
        let appended = match (frame.kind, layout) {
            (format::ROW, Some((number, description))) if frame.egresses & wanted != 0 => {
                let body = [&frame.body[..4], &number.to_le_bytes(), &frame.body[8..]].concat();
                writer.append(
                    &shared,
                    &Entry::Row {
                        egresses: frame.egresses & wanted,
                        layout: (*number, description),
                        frame: &body,
                    },
                )?
            }
            (format::DELIVERY, _) => match Stored::read(frame.payload()) {
                Some(stored) => writer.append(&shared, &Entry::Delivery(&stored.only_for(wanted)))?,
                None => Appended::Done,
            },
            _ => Appended::Done,
        };
        if appended == Appended::Done {
            Ok(())
        } else {
            Err(wal_error("the copy of a damaged track found no room"))
        }
    })?;
    track.sync(track.committed(), true)
}
