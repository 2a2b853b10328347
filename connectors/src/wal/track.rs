//! A track: the segments of one writer, and how far each egress has confirmed them.
//!
//! A record is identified by its number among the track's records for one egress. A cursor is therefore a
//! count, which is exact even in the middle of a delivery. A segment can be removed once the cursor of every
//! egress has reached that egress's count at the end of the segment.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::MmapRaw;
use millpond_core::wal::Handover;
use millpond_core::{Ack, Error, Result};
use millpond_platform::lock::Mutex;

use super::ages::Ages;
use super::egresses::EgressList;
use super::folder::{self, LogFolder, cannot, open_private};
use super::format::{ChecksumSeed, Cursors, position, segment_and_offset};
use super::mapped::MappedSegment;

pub(super) enum SegmentState {
    /// The writer is still appending through this mapping.
    Open(Arc<MmapRaw>),
    Sealed {
        /// The number of bytes in use.
        len: usize,
        /// For each egress, the number of records that the track has up to the end of this segment.
        records: Vec<u64>,
    },
}

pub(super) struct LogSegment {
    pub number: u32,
    /// The size of the file, which counts toward `max_bytes`.
    pub size: u64,
    pub state: SegmentState,
}

/// The next segment, which the maintenance thread creates in advance so that the publisher need not.
#[derive(Default)]
pub(super) struct SpareSegment {
    /// The number and the size of the segment to create.
    pub wanted: Option<(u32, usize)>,
    pub made: Option<MappedSegment>,
}

/// The ack of a delivery, which commits once the track is synced up to the position `end`.
pub(super) struct UnsyncedAck {
    pub end: u64,
    pub ack: Ack,
}

pub(super) struct Track {
    pub folder: LogFolder,
    pub name: String,
    pub seed: ChecksumSeed,
    pub simulation: bool,
    /// The egresses of the run that wrote the track.
    pub egress_list: EgressList,
    /// For each egress of this run, the index in `egress_list` of the egress whose records it gets.
    pub logged_as: Vec<Option<usize>>,
    pub handover: Handover,
    pub segments: Mutex<VecDeque<LogSegment>>,
    pub spare: Mutex<SpareSegment>,
    pub ages: Mutex<Ages>,
    pub acks: Mutex<VecDeque<UnsyncedAck>>,
    /// All frames before this position are on the disk.
    synced: AtomicU64,
    /// Held during a sync, so that threads which arrive meanwhile share the next sync. It keeps the error of
    /// a failed sync, because the kernel reports a failure only once, and the next sync would succeed without
    /// writing those pages.
    syncing: Mutex<Option<Error>>,
    /// The synced position that was last written to the cursor file.
    saved: AtomicU64,
    /// Held while the cursor file is written. It is true once that file has been removed for good.
    removed: Mutex<bool>,
}

impl Track {
    /// Creates a track of this run. Recovery changes `logged_as` for a track of an earlier run.
    pub(super) fn new(folder: LogFolder, name: String, egress_list: EgressList, simulation: bool) -> Self {
        let egresses = &egress_list.names;
        Self {
            logged_as: (0..egresses.len()).map(Some).collect(),
            seed: ChecksumSeed::of(&name),
            handover: Handover::new(egresses.len()),
            segments: Mutex::default(),
            spare: Mutex::default(),
            ages: Mutex::default(),
            acks: Mutex::default(),
            synced: AtomicU64::new(0),
            syncing: Mutex::default(),
            saved: AtomicU64::new(0),
            removed: Mutex::default(),
            folder,
            name,
            egress_list,
            simulation,
        }
    }

    pub(super) fn committed(&self) -> u64 {
        self.handover.committed()
    }

    pub(super) fn logged(&self, egress: usize) -> u64 {
        self.handover.logged(egress)
    }

    pub(super) fn confirmed(&self, egress: usize) -> u64 {
        self.handover.confirmed(egress)
    }

    pub(super) fn backlog(&self, egress: usize) -> u64 {
        self.logged(egress).saturating_sub(self.confirmed(egress))
    }

    /// Whether a segment is sealed, and `egress` has yet to confirm a record in it or before it. `egress` is
    /// an index in `egress_list`.
    pub(super) fn is_held_by(&self, segment: &LogSegment, egress: usize) -> bool {
        matches!(&segment.state, SegmentState::Sealed { records, .. } if self.confirmed(egress) < records[egress])
    }

    /// Whether a segment is sealed, and every egress has confirmed it.
    pub(super) fn is_removable(&self, segment: &LogSegment) -> bool {
        matches!(segment.state, SegmentState::Sealed { .. })
            && !(0..self.egress_list.names.len()).any(|egress| self.is_held_by(segment, egress))
    }

    pub(super) fn records(&self) -> Vec<u64> {
        (0..self.egress_list.names.len()).map(|egress| self.logged(egress)).collect()
    }

    pub(super) fn synced(&self) -> u64 {
        self.synced.load(Ordering::Relaxed)
    }

    /// Seals the open segment and returns its size, or 0 if none is open. The writer must not be appending.
    pub(super) fn seal(&self) -> u64 {
        let mut segments = self.segments.lock();
        let open = segments.back_mut().filter(|segment| matches!(segment.state, SegmentState::Open(_)));
        open.map_or(0, |segment| {
            let (_, len) = segment_and_offset(self.committed());
            segment.state = SegmentState::Sealed { len, records: self.records() };
            segment.size
        })
    }

    /// The total size of the track's segments.
    pub(super) fn size(&self) -> u64 {
        self.segments.lock().iter().map(|segment| segment.size).sum()
    }

    /// Notes how far the track has been written, so that feeders can tell the age of its records.
    pub(super) fn mark_age(&self) {
        let start = self.segments.lock().front().map_or(0, |segment| position(segment.number, 0));
        self.ages.lock().mark(start, self.committed());
    }

    pub(super) fn has_segment(&self, number: u32) -> bool {
        self.segments.lock().iter().any(|segment| segment.number == number)
    }

    /// Whether the cursor file has the current synced position. Recovery needs that position to tell damage
    /// from a torn tail.
    pub(super) fn is_saved(&self) -> bool {
        self.saved.load(Ordering::Relaxed) == self.synced()
    }

    /// Whether a sync has failed, after which no later sync can be trusted.
    pub(super) fn has_failed(&self) -> bool {
        self.syncing.lock().is_some()
    }

    /// Writes the cursor file in place, which needs no new block and so works on a full disk.
    pub(super) fn save_cursors(&self) -> Result<()> {
        let (removed, path) = (self.removed.lock(), self.folder.cursors(&self.name));
        if *removed {
            return Ok(());
        }
        let cursors = Cursors {
            synced: self.synced(),
            confirmed: (0..self.egress_list.names.len()).map(|egress| self.confirmed(egress)).collect(),
        };
        open_private(&path)
            .and_then(|file| file.write_all_at(&cursors.write(self.seed), 0))
            .map_err(cannot("write", &path))?;
        self.saved.store(cursors.synced, Ordering::Relaxed);
        Ok(())
    }

    /// The size of the sealed segments that have not been synced to their end.
    pub(super) fn unsynced_bytes(&self) -> u64 {
        let synced = self.synced();
        let size = |segment: &LogSegment| match segment.state {
            SegmentState::Sealed { len, .. } if position(segment.number, len) > synced => segment.size,
            _ => 0,
        };
        self.segments.lock().iter().map(size).sum()
    }

    /// Makes sure that all frames before the position `wanted` are on the disk. Without `may_share` it
    /// syncs even if another thread's sync has already covered them. `meanwhile` runs before each sealed
    /// segment is synced, and may remove segments.
    pub(super) fn sync(&self, wanted: u64, may_share: bool, meanwhile: impl Fn()) -> Result<()> {
        let mut failure = self.syncing.lock();
        let (from, to) = (self.synced(), self.committed());
        if from >= wanted && may_share {
            return Ok(());
        }
        if let Some(error) = &*failure {
            return Err(error.clone());
        }
        let mut remember_failure = |outcome: io::Result<()>, path: &Path| {
            outcome.map_err(|error| failure.insert(cannot("sync", path)(error)).clone())
        };
        let (first, start) = segment_and_offset(from);
        let (last, end) = segment_and_offset(to);
        // The number of each segment to sync, with its mapping if it is open.
        let mut unsynced = Vec::new();
        for &LogSegment { number, ref state, .. } in self.segments.lock().iter() {
            match state {
                SegmentState::Sealed { len, .. }
                    if position(number, *len) > from || (!may_share && number == last) =>
                {
                    unsynced.push((number, None))
                }
                SegmentState::Open(map) if number <= last => unsynced.push((number, Some(map.clone()))),
                _ => {}
            }
        }
        for (number, map) in unsynced {
            let path = self.folder.segment(&self.name, number);
            match map {
                // Only the used part is synced. Writing back the rest would make its pages fault again.
                Some(map) => {
                    let start = if number == first { start.min(end - 1) } else { 0 };
                    remember_failure(map.flush_range(start, end - start), &path)?;
                }
                None => {
                    meanwhile();
                    match File::open(&path) {
                        // The segment has been confirmed and removed meanwhile.
                        Err(_) if !self.has_segment(number) => {}
                        file => remember_failure(file.map_err(cannot("open", &path))?.sync_all(), &path)?,
                    }
                }
            }
        }
        // The name of a new segment reaches the disk only when the folder is synced. So does the removal of a
        // confirmed segment, which must not come back with less than the synced position says.
        if last != first || !self.has_segment(last) {
            let path = &self.folder.0;
            remember_failure(File::open(path).map_err(cannot("open", path))?.sync_all(), path)?;
        }
        self.synced.store(to, Ordering::Relaxed);
        Ok(())
    }

    /// Removes the segments that every egress has confirmed, and calls `freed` with the size of each.
    ///
    /// The cursors are synced first, so a kill at any step leaves only segments that the next open recognises
    /// as confirmed.
    pub(super) fn reclaim(&self, freed: impl Fn(u64)) -> Result<()> {
        let done = self.segments.lock().iter().take_while(|segment| self.is_removable(segment)).count();
        if done > 0 {
            self.save_cursors()?;
            folder::sync(&self.folder.cursors(&self.name))?;
        }
        for _ in 0..done {
            let segment = self.segments.lock().pop_front().expect("one thread removes segments");
            if let Err(error) = folder::remove(&self.folder.segment(&self.name, segment.number)) {
                self.segments.lock().push_front(segment);
                return Err(error);
            }
            freed(segment.size);
        }
        Ok(())
    }

    /// Removes the cursor file if the track has no segments left. The track must not be written again.
    pub(super) fn remove_if_empty(&self) -> Result<()> {
        let mut removed = self.removed.lock();
        if !*removed && self.segments.lock().is_empty() {
            folder::sync(&self.folder.0)?;
            folder::remove(&self.folder.cursors(&self.name))?;
            *removed = true;
        }
        Ok(())
    }
}
