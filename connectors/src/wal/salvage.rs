//! Skips damage, by copying the frames that can still be read from a damaged track to a new one.

use std::collections::HashMap;
use std::fs;
use std::sync::Arc;

use millpond_core::wal::{Appended, Entry, each};
use millpond_core::{Logger, Result};

use super::budget::DiskBudget;
use super::delivery::StoredDelivery;
use super::folder::{self, LogFolder, cannot, track_name, track_number, wal_error};
use super::format::{self, ChecksumSeed, LogFrame, SegmentStart, u32_at};
use super::options::WalOptions;
use super::scan::{TrackFiles, count_records};
use super::shared::LogShared;
use super::track::Track;
use super::writer::TrackWriter;

/// Replaces each damaged track in the log with a valid one, and returns how many there were. The damaged
/// segments are kept, with `.damaged` added to their names.
pub fn salvage(options: &WalOptions, log: &Logger) -> Result<usize> {
    let (folder, _lock) = LogFolder::take(&options.path)?;
    let mut damaged = 0;
    for (name, numbers) in &folder.tracks()? {
        let files = TrackFiles { folder: &folder, name, numbers };
        if let Some(broken) = files.scan()?.broken.filter(|broken| broken.damage) {
            copy(&files, options, log)?;
            // The copy is on the disk, so a kill from here on can repeat records but cannot lose any.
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

/// Calls `take` with each valid frame of a track, and with whether frames are missing just before it.
fn each_frame(files: &TrackFiles, mut take: impl FnMut(LogFrame, bool) -> Result<()>) -> Result<()> {
    let (seed, mut next_sequence) = (ChecksumSeed::of(files.name), None);
    for &number in files.numbers {
        let (bytes, mut offset) = (files.segment(number)?, 0);
        while let Some((at, frame)) = LogFrame::read(&bytes[offset..], seed)
            .map(|frame| (offset, frame))
            .or_else(|| files.next_frame(&bytes, offset))
        {
            take(frame, next_sequence != Some(frame.sequence))?;
            next_sequence = Some(frame.sequence.wrapping_add(1));
            offset = at + frame.len();
        }
    }
    Ok(())
}

/// A layout of the damaged track, with the number that it has in the copy.
struct CopiedLayout {
    number: u32,
    description: String,
}

/// Writes the valid, unconfirmed records of a track to a new track, and syncs that.
fn copy(files: &TrackFiles, options: &WalOptions, log: &Logger) -> Result<()> {
    // Every segment repeats the start frame and the layouts, so any valid copy of them serves the whole track.
    let (mut start, mut layouts) = (None, HashMap::new());
    each_frame(files, |frame, _| {
        start = start.take().or_else(|| frame.start());
        if let Some(id) = u32_at(frame.payload(), 0).filter(|_| frame.kind == format::LAYOUT) {
            let number = layouts.len() as u32;
            layouts.entry(id).or_insert_with(|| CopiedLayout {
                number,
                description: String::from_utf8_lossy(&frame.payload()[4..]).into_owned(),
            });
        }
        Ok(())
    })?;
    let Some(SegmentStart { egress_list, simulation, .. }) = start else {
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
        egress_list.clone(),
        simulation,
    ));
    let shared = LogShared::new(
        options.clone(),
        files.folder.clone(),
        egress_list,
        DiskBudget::unlimited(files.folder.clone()),
        Vec::new(),
        log.clone(),
    );
    let mut writer = TrackWriter::new(track.clone());
    let all = (1u64 << shared.egress_list.names.len()) - 1;
    // Each egress's count of records up to the current frame. After a gap the counts are unknown until the
    // next segment starts, so every record in between is copied.
    let mut records: Option<Vec<u64>> = None;
    each_frame(files, |frame, after_gap| {
        if let Some(start) = frame.start() {
            records = Some(start.records);
        } else if after_gap {
            records = None;
        }
        if let Some(counts) = &mut records
            && count_records(&frame, counts).is_none()
        {
            records = None;
        }
        let done = |egress: usize| {
            let count = records.as_ref().and_then(|records| records.get(egress));
            count.zip(confirmed.get(egress)).is_some_and(|(count, confirmed)| count <= confirmed)
        };
        let wanted = each(all).filter(|&egress| !done(egress)).fold(0, |set, egress| set | 1 << egress);
        let layout = u32_at(frame.payload(), 0).and_then(|id| layouts.get(&id));
        let appended = match (frame.kind, layout) {
            (format::ROW, Some(CopiedLayout { number, description })) if frame.egresses & wanted != 0 => {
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
            (format::DELIVERY, _) => match StoredDelivery::read(frame.payload()) {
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
    track.sync(track.committed(), true, || {})
}
