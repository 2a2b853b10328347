//! Reads a track that an earlier run left, and tells a torn tail from damage. It changes no file.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf};

use millpond_core::wal::each;
use millpond_core::{Error, Result};

use super::delivery::StoredDelivery;
use super::folder::{LogFolder, cannot, wal_error};
use super::format::{
    self, ChecksumSeed, Cursors, HEAD, LogFrame, PREAMBLE, SegmentStart, segment_and_offset, u32_at, u64_at,
};

/// The unit in which a disk keeps or loses data that was not synced.
const SECTOR: usize = 512;
/// No segment is larger than this, which allows for the largest frame and a start frame.
const MAX_SEGMENT: u64 = 2 * format::MAX_FRAME as u64;
/// The search for a valid frame checks every candidate of up to this length.
const SHORT_FRAME: usize = 2048;
/// The search hashes this many bytes of longer candidates, plus four times the size of the segment.
const LONG_FRAMES_BUDGET: usize = 1 << 30;

/// The valid frames at the start of a segment.
pub(super) struct ScannedSegment {
    pub number: u32,
    pub len: usize,
    /// For each egress, the number of records that the track has up to the end of these frames.
    pub records: Vec<u64>,
}

/// The place of the first frame in a track that is missing or invalid.
pub(super) struct TrackBreak {
    pub path: PathBuf,
    pub offset: usize,
    /// Whether valid frames follow, and a power cut cannot explain the gap. Otherwise this is a torn tail.
    pub damage: bool,
    /// At least this many bytes from this place on had been synced. No crash explains their loss.
    pub synced_bytes: u64,
}

impl TrackBreak {
    pub(super) fn error(&self) -> Error {
        wal_error(format!(
            "the log is damaged in {} at offset {}, before its tail, and nothing has been deleted; \
             `millpond wal drain --skip-damage` delivers all that can be read",
            self.path.display(),
            self.offset
        ))
    }
}

/// The result of scanning one track.
#[derive(Default)]
pub(super) struct ScannedTrack {
    /// The start frame of the first segment, or `None` if the track has no valid segment.
    pub start: Option<SegmentStart>,
    pub segments: Vec<ScannedSegment>,
    /// For each egress, the number of confirmed records. It is at least the number in the segments that have
    /// been removed, and at most the number that the track has.
    pub confirmed: Vec<u64>,
    /// The synced position that the cursor file gives.
    pub synced: u64,
    pub broken: Option<TrackBreak>,
}

impl ScannedTrack {
    /// For each egress, the number of records that it has yet to confirm.
    pub(super) fn backlog(&self) -> impl Iterator<Item = u64> {
        let records = self.segments.last().into_iter().flat_map(|segment| &segment.records);
        records.zip(&self.confirmed).map(|(records, confirmed)| records - confirmed)
    }

    /// Each egress's label for messages, with its backlog.
    pub(super) fn labelled_backlog(&self) -> impl Iterator<Item = (String, u64)> {
        self.start.iter().flat_map(|start| start.egress_list.labels()).zip(self.backlog())
    }
}

/// The place where the scan of a track stopped.
struct ScanEnd {
    segment: u32,
    offset: usize,
    /// Whether a write that a power cut lost would explain a break at this place.
    is_hole: bool,
}

/// Adds a frame's records to the count of each egress. Returns `None` if the frame is malformed, or names an
/// unknown egress or kind.
pub(super) fn count_records(frame: &LogFrame, records: &mut [u64]) -> Option<()> {
    let mut add = |egresses: u64, rows: u64| {
        for egress in each(egresses) {
            let count = records.get_mut(egress)?;
            *count = count.saturating_add(rows);
        }
        Some(())
    };
    match frame.kind {
        format::ROW => add(frame.egresses, 1),
        format::DELIVERY => StoredDelivery::read(frame.payload())?
            .parts
            .iter()
            .try_for_each(|part| add(part.egresses, part.rows)),
        format::START | format::LAYOUT | format::CUT => Some(()),
        _ => None,
    }
}

fn is_all_zero(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

/// Whether every egress has confirmed at least its count in `records`.
fn has_confirmed(cursors: &Cursors, records: &[u64]) -> bool {
    cursors.confirmed.len() == records.len()
        && cursors.confirmed.iter().zip(records).all(|(confirmed, records)| confirmed >= records)
}

/// The files of one track.
pub(super) struct TrackFiles<'a> {
    pub folder: &'a LogFolder,
    pub name: &'a str,
    /// The numbers of the track's segments, in rising order.
    pub numbers: &'a [u32],
}

impl TrackFiles<'_> {
    /// Reads a whole file. A missing file reads as empty. Fails for a file of a later format version, which
    /// this release must not touch.
    fn read(&self, path: &Path, magic: [u8; 8]) -> Result<Vec<u8>> {
        if fs::metadata(path).is_ok_and(|file| file.len() > MAX_SEGMENT) {
            return Err(wal_error(format!("{} is larger than any file of a log", path.display())));
        }
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == NotFound => Vec::new(),
            bytes => bytes.map_err(cannot("read", path))?,
        };
        match u32_at(&bytes, 8).filter(|&version| bytes.starts_with(&magic) && version > format::VERSION) {
            Some(version) => Err(wal_error(format!(
                "{} has format version {version} at offset 8, and this Millpond reads up to {}; nothing has been deleted",
                path.display(),
                format::VERSION
            ))),
            None => Ok(bytes),
        }
    }

    pub(super) fn segment(&self, number: u32) -> Result<Vec<u8>> {
        self.read(&self.folder.segment(self.name, number), format::SEGMENT_MAGIC)
    }

    /// Returns `None` if the cursor file is missing or torn. Records are then repeated, but none is lost.
    pub(super) fn cursors(&self) -> Result<Option<Cursors>> {
        Ok(Cursors::read(
            &self.read(&self.folder.cursors(self.name), format::CURSOR_MAGIC)?,
            ChecksumSeed::of(self.name),
        ))
    }

    /// Returns the first valid frame at or after `from`, and its offset.
    pub(super) fn next_frame<'b>(&self, bytes: &'b [u8], from: usize) -> Option<(usize, LogFrame<'b>)> {
        let seed = ChecksumSeed::of(self.name);
        // Checking the kind and the sequence first avoids computing a checksum at every offset.
        let plausible = |&at: &usize| {
            u32_at(bytes, at + HEAD).is_some_and(|kind| (1..=format::CUT).contains(&kind))
                && u64_at(bytes, at + 8) < Some(1 << 48)
        };
        let end = bytes.iter().rposition(|&byte| byte != 0)?;
        // The numbers in a torn delivery can still look like many long frames, so hashing those has a budget.
        let mut budget = LONG_FRAMES_BUDGET + 4 * bytes.len();
        let affordable = |&at: &usize| {
            let len = u32_at(bytes, at).unwrap_or(0) as usize;
            if len <= SHORT_FRAME {
                return true;
            }
            let fits = len <= bytes.len() - at && len <= budget;
            if fits {
                budget -= len;
            }
            fits
        };
        (from..end)
            .filter(plausible)
            .filter(affordable)
            .find_map(|at| Some((at, LogFrame::read(&bytes[at..], seed)?)))
    }

    /// Follows the track's frames from its first segment up to the first one that is missing or invalid.
    pub(super) fn scan(&self) -> Result<ScannedTrack> {
        let (seed, cursors) = (ChecksumSeed::of(self.name), self.cursors()?);
        let synced = cursors.as_ref().map_or(0, |cursors| cursors.synced);
        let mut scanned = ScannedTrack { synced, ..ScannedTrack::default() };
        let mut next_sequence = None;
        let mut end = None;
        // Whether only zeros follow the last valid frame in its segment.
        let mut is_clean = true;
        let mut unread = self.numbers;
        while is_clean && let Some((&number, later)) = unread.split_first() {
            let bytes = self.segment(number)?;
            let first = format::after_preamble(&bytes, format::SEGMENT_MAGIC)
                .and_then(|frames| LogFrame::read(frames, seed));
            let Some((first, start)) = first.and_then(|first| Some((first, first.start()?))) else {
                // A segment of zeros with no frames after it is a spare that was never used.
                is_clean = is_all_zero(&bytes);
                if !is_clean || end.is_none() || later.iter().any(|&number| self.holds_frames(number)) {
                    end = Some(ScanEnd { segment: number, offset: 0, is_hole: self.is_hole(&bytes, 0) });
                }
                break;
            };
            let is_earlier_confirmed = match &cursors {
                Some(cursors) => has_confirmed(cursors, &start.records),
                None => scanned.start.is_none(),
            };
            let continues_previous = next_sequence == Some(first.sequence)
                && scanned.segments.last().is_some_and(|previous| previous.records == start.records);
            if is_earlier_confirmed {
                // It does not matter which of the confirmed segments before this one are left.
                scanned.segments.clear();
            } else if !continues_previous {
                end = end.or(Some(ScanEnd { segment: number, offset: 0, is_hole: false }));
                break;
            }

            let (mut sequence, mut records, mut offset) = (first.sequence, start.records.clone(), PREAMBLE);
            while let Some(frame) = LogFrame::read(&bytes[offset..], seed)
                && (frame.kind != format::START || offset == PREAMBLE)
                && frame.sequence == sequence
                && count_records(&frame, &mut records).is_some()
            {
                sequence = sequence.wrapping_add(1);
                offset += frame.len();
            }
            if scanned.segments.is_empty() {
                scanned.start = Some(start);
            }
            scanned.segments.push(ScannedSegment { number, len: offset, records });
            next_sequence = Some(sequence);
            end = Some(ScanEnd { segment: number, offset, is_hole: self.is_hole(&bytes, offset) });
            is_clean = is_all_zero(&bytes[offset..]);
            unread = later;
        }

        if let Some(ScanEnd { segment, offset, is_hole }) = end {
            let frames_follow = self.next_frame(&self.segment(segment)?, offset).is_some()
                || unread.iter().any(|&number| self.holds_frames(number));
            let (synced_segment, synced_offset) = segment_and_offset(synced);
            // A power cut can undo the removal of a confirmed segment, and keep the removal of a later one.
            let rest_was_removed = is_clean
                && !frames_follow
                && !self.numbers.contains(&synced_segment)
                && scanned
                    .segments
                    .last()
                    .zip(cursors.as_ref())
                    .is_some_and(|(last, cursors)| has_confirmed(cursors, &last.records));
            let synced_bytes = if rest_was_removed || synced_segment < segment {
                0
            } else if synced_segment == segment {
                synced_offset.saturating_sub(offset) as u64
            } else {
                synced_offset as u64
            };
            let was_synced = synced_bytes > 0;
            if frames_follow || !is_clean || was_synced {
                let path = self.folder.segment(self.name, segment);
                let damage = frames_follow && (was_synced || !is_hole);
                scanned.broken = Some(TrackBreak { path, offset, damage, synced_bytes });
            }
        }
        if let Some((start, last)) = scanned.start.as_ref().zip(scanned.segments.last()) {
            let saved = cursors.unwrap_or_default().confirmed;
            let confirmed = |egress: usize| {
                saved.get(egress).copied().unwrap_or(0).max(start.records[egress]).min(last.records[egress])
            };
            scanned.confirmed = (0..start.records.len()).map(confirmed).collect();
        }
        Ok(scanned)
    }

    /// Whether a segment has a valid frame anywhere. A segment that cannot be read is assumed to have one.
    fn holds_frames(&self, number: u32) -> bool {
        self.segment(number).map_or(true, |bytes| self.next_frame(&bytes, 0).is_some())
    }

    /// Whether a write that a power cut lost could explain the break at `offset`. Segments start as zeros and
    /// are filled in order. A sector whose last write was lost therefore ends in a zero, or has a frame whose
    /// length is still zero.
    fn is_hole(&self, bytes: &[u8], offset: usize) -> bool {
        let end = self.next_frame(bytes, offset).map_or(bytes.len(), |(at, _)| at);
        let mut sector_ends = (offset / SECTOR + 1..=end / SECTOR).map(|sector| sector * SECTOR - 1);
        u32_at(bytes, offset.max(PREAMBLE)).unwrap_or(0) == 0 || sector_ends.any(|last| bytes[last] == 0)
    }
}

/// Adds up the backlogs of several tracks, by the label of each egress.
pub(super) fn backlogs(scans: &[ScannedTrack]) -> BTreeMap<String, u64> {
    let mut backlogs = BTreeMap::new();
    for (label, records) in scans.iter().flat_map(ScannedTrack::labelled_backlog) {
        let total: &mut u64 = backlogs.entry(label).or_default();
        *total = total.saturating_add(records);
    }
    backlogs
}
