//! Reading a track that an earlier run left, and telling a torn tail from damage. It changes nothing.

use std::fs;
use std::io::ErrorKind::NotFound;
use std::path::PathBuf;

use millpond_core::{Error, Result};

use super::folder::{Folder, cannot, wal_error};
use super::format::{self, Cursors, Frame, HEAD, PREAMBLE, Seed, Start, position, u32_at, u64_at};

/// The unit in which a disk keeps or loses what was not synced.
const SECTOR: usize = 512;
/// No segment is larger: a frame's limit, and room for the start.
const MAX_SEGMENT: u64 = 2 * format::MAX_FRAME as u64;
const SHORT_FRAME: usize = 2048;
const LONG_FRAMES_BUDGET: usize = 1 << 30;

/// A segment's sound frames.
pub(super) struct Sound {
    pub number: u32,
    pub len: usize,
    /// The track's records for each egress at its end.
    pub records: Vec<u64>,
}

/// Where a track stops making sense.
pub(super) struct Break {
    pub path: PathBuf,
    pub offset: usize,
    /// Sound frames follow, so this is no torn tail.
    pub damage: bool,
    /// It lies before the synced position, so no crash explains it.
    pub was_synced: bool,
}

impl Break {
    pub(super) fn error(&self) -> Error {
        wal_error(format!(
            "the log is damaged in {} at offset {}, before its tail, and nothing has been deleted; \
             `millpond wal drain --skip-damage` delivers all that can be read",
            self.path.display(),
            self.offset
        ))
    }
}

#[derive(Default)]
pub(super) struct Scanned {
    /// Of its first segment. None if it has no sound one.
    pub start: Option<Start>,
    pub segments: Vec<Sound>,
    /// Never more than the track has, nor fewer than lay in segments that are gone.
    pub confirmed: Vec<u64>,
    /// The position before which the cursor file says that all is on the disk.
    pub synced: u64,
    pub broken: Option<Break>,
}

impl Scanned {
    /// The records that each egress has yet to confirm.
    pub(super) fn backlog(&self) -> impl Iterator<Item = u64> {
        let records = self.segments.last().into_iter().flat_map(|segment| &segment.records);
        records.zip(&self.confirmed).map(|(records, confirmed)| records - confirmed)
    }

    /// What to call each egress in a message, with its backlog.
    pub(super) fn labelled_backlog(&self) -> impl Iterator<Item = (String, u64)> {
        self.start.iter().flat_map(|start| start.roster.labels()).zip(self.backlog())
    }
}

/// The files of one track.
pub(super) struct Files<'a> {
    pub folder: &'a Folder,
    pub name: &'a str,
    pub numbers: &'a [u32],
}

impl Files<'_> {
    /// Fails for a file of a later version, which this one must not touch.
    fn read(&self, path: &PathBuf, magic: [u8; 8]) -> Result<Vec<u8>> {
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

    /// None if the file is missing or torn, which costs only repeats.
    pub(super) fn cursors(&self) -> Result<Option<Cursors>> {
        Ok(Cursors::read(
            &self.read(&self.folder.cursors(self.name), format::CURSOR_MAGIC)?,
            Seed::of(self.name),
        ))
    }

    /// The first sound frame at or after `from`, and its offset.
    pub(super) fn next_frame<'b>(&self, bytes: &'b [u8], from: usize) -> Option<(usize, Frame<'b>)> {
        let seed = Seed::of(self.name);
        // Looking at the kind and the sequence first keeps this from hashing at every offset.
        let plausible = |&at: &usize| {
            u32_at(bytes, at + HEAD).is_some_and(|kind| (1..=format::CUT).contains(&kind))
                && u64_at(bytes, at + 8) < Some(1 << 48)
        };
        let end = bytes.iter().rposition(|&byte| byte != 0)?;
        // A torn delivery's numbers can still look like many long frames, so those have a budget.
        let mut budget = LONG_FRAMES_BUDGET + 4 * bytes.len();
        let affordable = |&at: &usize| match u32_at(bytes, at).unwrap_or(0) as usize {
            ..=SHORT_FRAME => true,
            len => len <= bytes.len() - at && budget.checked_sub(len).map(|left| budget = left).is_some(),
        };
        (from..end)
            .filter(plausible)
            .filter(affordable)
            .find_map(|at| Some((at, Frame::read(&bytes[at..], seed)?)))
    }

    pub(super) fn scan(&self) -> Result<Scanned> {
        let (seed, cursors) = (Seed::of(self.name), self.cursors()?);
        let synced = cursors.as_ref().map_or(0, |cursors| cursors.synced);
        let mut scanned = Scanned { synced, ..Scanned::default() };
        // The next frame's sequence, and the records before it.
        let mut next: Option<(u64, Vec<u64>)> = None;
        // The place where the last segment's frames ended, and whether a lost write would explain a break there.
        let mut stop = None;
        let (mut clean, mut rest) = (true, self.numbers);
        while let Some((&number, later)) = rest.split_first().filter(|_| clean) {
            let bytes = self.segment(number)?;
            let first = format::after_preamble(&bytes, format::SEGMENT_MAGIC)
                .and_then(|frames| Frame::read(frames, seed));
            let Some((first, start)) = first.and_then(|first| Some((first, first.start()?))) else {
                clean = bytes.iter().all(|&byte| byte == 0);
                if !clean || stop.is_none() || later.iter().any(|&number| self.holds_frames(number)) {
                    stop = Some((number, 0, self.is_hole(&bytes, 0)));
                }
                break;
            };
            let confirmed = cursors.as_ref().is_some_and(|cursors| {
                cursors.confirmed.len() == start.records.len()
                    && cursors
                        .confirmed
                        .iter()
                        .zip(&start.records)
                        .all(|(confirmed, before)| confirmed >= before)
            });
            if confirmed || scanned.start.is_none() && cursors.is_none() {
                // All before this is confirmed, so it does not matter which of those segments are left.
                scanned.segments.clear();
            } else if next
                .as_ref()
                .is_none_or(|(sequence, records)| (first.sequence, &start.records) != (*sequence, records))
            {
                stop = stop.or(Some((number, 0, false)));
                break;
            }
            let (mut sequence, mut records, mut offset) = (first.sequence, start.records.clone(), PREAMBLE);
            while let Some(frame) = Frame::read(&bytes[offset..], seed)
                .filter(|frame| frame.kind != format::START || offset == PREAMBLE)
                .filter(|frame| frame.sequence == sequence && frame.count(&mut records).is_some())
            {
                (sequence, offset) = (sequence.wrapping_add(1), offset + frame.len());
            }
            if scanned.segments.is_empty() {
                scanned.start = Some(start);
            }
            scanned.segments.push(Sound { number, len: offset, records: records.clone() });
            (next, stop) = (Some((sequence, records)), Some((number, offset, self.is_hole(&bytes, offset))));
            (clean, rest) = (bytes[offset..].iter().all(|&byte| byte == 0), later);
        }
        if let Some((number, offset, hole)) = stop {
            let later = |number: &u32| self.holds_frames(*number);
            let follows = self.next_frame(&self.segment(number)?, offset).is_some() || rest.iter().any(later);
            let unsynced = position(number, offset) >= synced;
            if follows || !clean || !unsynced {
                let path = self.folder.segment(self.name, number);
                scanned.broken = Some(Break {
                    path,
                    offset,
                    damage: follows && !(hole && unsynced),
                    was_synced: !unsynced,
                });
            }
        }
        if let Some((start, last)) = scanned.start.as_ref().zip(scanned.segments.last()) {
            let said = |egress: usize| {
                cursors.as_ref().and_then(|cursors| cursors.confirmed.get(egress).copied()).unwrap_or(0)
            };
            scanned.confirmed = (0..start.records.len())
                .map(|egress| said(egress).max(start.records[egress]).min(last.records[egress]))
                .collect();
        }
        Ok(scanned)
    }

    fn holds_frames(&self, number: u32) -> bool {
        self.segment(number).map_or(true, |bytes| self.next_frame(&bytes, 0).is_some())
    }

    /// Whether what is wrong at `offset` could be a write that a power cut lost. Segments start as
    /// zeros and are filled in order, so a sector that missed its last version ends in zero, or
    /// has a frame whose length is still zero.
    fn is_hole(&self, bytes: &[u8], offset: usize) -> bool {
        let end = self.next_frame(bytes, offset).map_or(bytes.len(), |(at, _)| at);
        let ends = (offset / SECTOR + 1..=end / SECTOR).map(|sector| sector * SECTOR - 1);
        u32_at(bytes, offset.max(PREAMBLE)).unwrap_or(0) == 0 || ends.into_iter().any(|last| bytes[last] == 0)
    }
}
