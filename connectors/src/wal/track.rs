//! A track: one writer's run of segments, and how far each egress has confirmed it.
//!
//! A record is known by its number among the track's records for one egress. So a cursor is a
//! count, which is exact even inside a delivery, and a segment may go once every egress's cursor
//! has reached the counts at its end.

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
use super::folder::{self, Folder, cannot, open_private};
use super::format::{Cursors, Seed, position, segment_and_offset};
use super::mapped::Mapped;
use super::roster::Roster;

pub(super) enum Tail {
    Open(Arc<MmapRaw>),
    /// Its length, and the track's records for each egress at its end.
    Sealed(usize, Vec<u64>),
}

pub(super) struct Segment {
    pub number: u32,
    /// What it takes of `max_bytes`.
    pub size: u64,
    pub tail: Tail,
}

/// The next segment, made ahead so that the publisher need not.
#[derive(Default)]
pub(super) struct Spare {
    /// Its number and size.
    pub wanted: Option<(u32, usize)>,
    pub made: Option<Mapped>,
}

pub(super) struct Track {
    pub folder: Folder,
    pub name: String,
    pub seed: Seed,
    pub simulation: bool,
    /// The egresses of the run that wrote it.
    pub roster: Roster,
    /// For each egress of this run, the one of that run whose records it gets.
    pub places: Vec<Option<usize>>,
    pub handover: Handover,
    pub segments: Mutex<VecDeque<Segment>>,
    pub spare: Mutex<Spare>,
    pub ages: Mutex<Ages>,
    /// Acks that wait for the sync of a position.
    pub acks: Mutex<VecDeque<(u64, Ack)>>,
    /// The position before which all is on the disk.
    synced: AtomicU64,
    /// Held during a sync, so that those who come meanwhile share the next. It has the failure of
    /// any sync: the system reports one only once, and the next would succeed without those pages.
    syncing: Mutex<Option<Error>>,
    /// The synced position that the cursor file has.
    saved: AtomicU64,
    /// Held while the cursor file is written, and true once that is gone for good.
    removed: Mutex<bool>,
}

impl Track {
    /// A track of this run, until its `places` are changed.
    pub(super) fn new(folder: Folder, name: String, roster: Roster, simulation: bool) -> Self {
        let egresses = &roster.egresses;
        Self {
            places: (0..egresses.len()).map(Some).collect(),
            seed: Seed::of(&name),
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
            roster,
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

    /// Whether a segment is sealed, and has or follows records that an egress of the roster has yet to confirm.
    pub(super) fn is_held_by(&self, segment: &Segment, egress: usize) -> bool {
        matches!(&segment.tail, Tail::Sealed(_, records) if self.confirmed(egress) < records[egress])
    }

    /// Whether a segment is sealed, and every egress has confirmed it.
    pub(super) fn is_removable(&self, segment: &Segment) -> bool {
        matches!(segment.tail, Tail::Sealed(..))
            && !(0..self.roster.egresses.len()).any(|egress| self.is_held_by(segment, egress))
    }

    pub(super) fn records(&self) -> Vec<u64> {
        (0..self.roster.egresses.len()).map(|egress| self.logged(egress)).collect()
    }

    pub(super) fn synced(&self) -> u64 {
        self.synced.load(Ordering::Relaxed)
    }

    /// Ends the open segment, if there is one, and returns its size. Its writer must not be writing.
    pub(super) fn seal(&self) -> u64 {
        let mut segments = self.segments.lock();
        let open = segments.back_mut().filter(|segment| matches!(segment.tail, Tail::Open(_)));
        open.map_or(0, |segment| {
            segment.tail = Tail::Sealed(segment_and_offset(self.committed()).1, self.records());
            segment.size
        })
    }

    /// The size of its segments.
    pub(super) fn size(&self) -> u64 {
        self.segments.lock().iter().map(|segment| segment.size).sum()
    }

    /// Notes how far the track is written by now.
    pub(super) fn mark_age(&self) {
        let start = self.segments.lock().front().map_or(0, |segment| position(segment.number, 0));
        self.ages.lock().mark(start, self.committed());
    }

    pub(super) fn has_segment(&self, number: u32) -> bool {
        self.segments.lock().iter().any(|segment| segment.number == number)
    }

    /// Whether the cursor file says how far the track is synced, which tells damage from a torn tail.
    pub(super) fn is_saved(&self) -> bool {
        self.saved.load(Ordering::Relaxed) == self.synced()
    }

    /// Whether a sync has failed, after which none can be trusted.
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
            confirmed: (0..self.roster.egresses.len()).map(|egress| self.confirmed(egress)).collect(),
        };
        open_private(&path)
            .and_then(|file| file.write_all_at(&cursors.write(self.seed), 0))
            .map_err(cannot("write", &path))?;
        self.saved.store(cursors.synced, Ordering::Relaxed);
        Ok(())
    }

    /// Makes sure that all before `wanted` is on the disk. Unless `shared`, it syncs even if
    /// another thread's sync has covered that.
    pub(super) fn sync(&self, wanted: u64, shared: bool) -> Result<()> {
        let mut failure = self.syncing.lock();
        let (from, to) = (self.synced(), self.committed());
        if from >= wanted && shared {
            return Ok(());
        }
        failure.clone().map_or(Ok(()), Err)?;
        let mut for_good = |outcome: io::Result<()>, path: &Path| {
            outcome.map_err(|error| failure.insert(cannot("sync", path)(error)).clone())
        };
        let ((first, start), (last, end)) = (segment_and_offset(from), segment_and_offset(to));
        let behind = |segment: &Segment| match &segment.tail {
            Tail::Sealed(len, _) => (position(segment.number, *len) > from
                || !shared && segment.number == last)
                .then_some((segment.number, None)),
            Tail::Open(map) => (segment.number <= last).then(|| (segment.number, Some(map.clone()))),
        };
        let behind: Vec<_> = self.segments.lock().iter().filter_map(behind).collect();
        for (number, map) in behind {
            let path = self.folder.segment(&self.name, number);
            match map {
                // Only what is used: writing the rest back would make its pages fault again.
                Some(map) => {
                    let start = if number == first { start.min(end - 1) } else { 0 };
                    for_good(map.flush_range(start, end - start), &path)?;
                }
                None => match File::open(&path) {
                    // It has been confirmed and removed meanwhile.
                    Err(_) if !self.has_segment(number) => {}
                    file => for_good(file.map_err(cannot("open", &path))?.sync_all(), &path)?,
                },
            }
        }
        if last != first {
            let path = &self.folder.0;
            for_good(File::open(path).map_err(cannot("open", path))?.sync_all(), path)?;
        }
        self.synced.store(to, Ordering::Relaxed);
        Ok(())
    }

    /// Removes the segments that every egress has confirmed. `freed` gets the size of each.
    ///
    /// The cursors are on the disk first. So a kill at any step leaves only segments that the
    /// next open sees to be confirmed.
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

    /// Removes the cursor file of a track that will not be written again, if that is all it has left.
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
