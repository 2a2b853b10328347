//! Where rows wait for their files: in memory up to a budget, and past it in a spill file.
//!
//! The spill file has no name, so it goes with the process however that ends. It is closed when
//! nothing in it is needed any more.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use millpond_core::{Error, Result};

use super::disk::{self, cannot};
use super::s3;

/// The memory for all that waits in one sink.
const BUDGET: usize = 128 << 20;
/// Each piece of the spill file has an entry in memory, of about this size.
const MAX_SPILLED_PIECES: usize = 1 << 19;
const PIECE_ENTRY_BYTES: u64 = 96;
/// About what a partition takes with no rows: its path, and its place in a few lists.
const PARTITION_BYTES: u64 = 1 << 10;

/// The most memory that a shelf and its index take.
pub(super) fn memory_bound(partitions: usize) -> u64 {
    let index = MAX_SPILLED_PIECES as u64 * PIECE_ENTRY_BYTES;
    (BUDGET as u64 + index).saturating_add(PARTITION_BYTES.saturating_mul(partitions as u64))
}

// The counters are atomic only so that the sink can be sent to its thread. They guard nothing.

pub(super) struct Shelf {
    /// Where the spill file is made.
    folder: PathBuf,
    in_memory: Arc<AtomicUsize>,
    spill: Weak<Spill>,
}

/// Bytes that count against the budget until this is dropped.
pub(super) struct Charge(Arc<AtomicUsize>, usize);

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

struct Spill {
    file: File,
    folder: PathBuf,
    length: AtomicU64,
    needed_bytes: AtomicU64,
}

/// Bytes on the shelf.
pub(super) enum Blob {
    InMemory { bytes: Bytes, _charge: Charge },
    Spilled(Extent),
}

/// A piece of the spill file.
pub(super) struct Extent {
    spill: Arc<Spill>,
    start: u64,
    length: u64,
}

impl Shelf {
    /// A shelf that spills into the sink's `root`, or for a bucket into the temporary folder.
    pub(super) fn new(root: &str) -> Result<Self> {
        let folder = if s3::is_url(root) {
            std::env::temp_dir()
        } else {
            disk::absolute(root).map_err(disk::at_open)?
        };
        Ok(Self { folder, in_memory: Arc::default(), spill: Weak::new() })
    }

    pub(super) fn charge(&self, bytes: usize) -> Charge {
        self.in_memory.fetch_add(bytes, Relaxed);
        Charge(self.in_memory.clone(), bytes)
    }

    pub(super) fn keep(&self, mut bytes: Vec<u8>) -> Blob {
        bytes.shrink_to_fit();
        Blob::InMemory { _charge: self.charge(bytes.len()), bytes: bytes.into() }
    }

    /// Whether what it has been charged with, and `more` bytes, pass the budget.
    pub(super) fn is_full(&self, more: usize) -> bool {
        self.in_memory.load(Relaxed) + more > BUDGET
    }

    /// Whether a budget's worth can be spilled, and leave as much room as the spill file takes. The
    /// files that it waits for need that room.
    pub(super) fn can_spill(&self) -> bool {
        let spilled = self.spill.upgrade().map_or(0, |spill| spill.needed_bytes.load(Relaxed));
        let free = rustix::fs::statvfs(&self.folder).map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        self.spill.strong_count() < MAX_SPILLED_PIECES
            && free.ok().is_none_or(|free| free >= spilled + 2 * BUDGET as u64)
    }

    /// Writes `bytes` to the spill file.
    pub(super) fn spill(&mut self, bytes: &[u8]) -> Result<Extent> {
        let (folder, length) = (&self.folder, bytes.len() as u64);
        let spill = match self.spill.upgrade() {
            Some(spill) => spill,
            None => {
                disk::make_folder(folder)?;
                let file = tempfile::tempfile_in(folder).map_err(cannot("make a spill file in", folder))?;
                Arc::new(Spill { file, folder: folder.clone(), length: 0.into(), needed_bytes: 0.into() })
            }
        };
        let start = spill.length.load(Relaxed);
        spill.file.write_all_at(bytes, start).map_err(cannot("write the spill file in", folder))?;
        spill.length.fetch_add(length, Relaxed);
        spill.needed_bytes.fetch_add(length, Relaxed);
        self.spill = Arc::downgrade(&spill);
        Ok(Extent { spill, start, length })
    }

    /// Moves `blob` to the spill file, unless it is there.
    pub(super) fn put_away(&mut self, blob: &mut Blob) -> Result<()> {
        if let Blob::InMemory { bytes, .. } = blob {
            *blob = Blob::Spilled(self.spill(bytes)?);
        }
        Ok(())
    }
}

impl Blob {
    pub(super) fn read(&self) -> Result<Bytes> {
        match self {
            Self::InMemory { bytes, .. } => Ok(bytes.clone()),
            Self::Spilled(extent) => extent.read(),
        }
    }
}

impl Extent {
    pub(super) fn read(&self) -> Result<Bytes> {
        let mut bytes = vec![0; self.length as usize];
        self.spill.file.read_exact_at(&mut bytes, self.start).map_err(|error| {
            Error::fatal(format!("cannot read the spill file in {}: {error}", self.spill.folder.display()))
        })?;
        Ok(bytes.into())
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        self.spill.needed_bytes.fetch_sub(self.length, Relaxed);
        // The disk gets a large piece's room back now. Where it cannot, it does when the file is closed.
        #[cfg(target_os = "linux")]
        if self.length >= 64 << 10 {
            use rustix::fs::{FallocateFlags as Flags, fallocate};
            _ = fallocate(&self.spill.file, Flags::PUNCH_HOLE | Flags::KEEP_SIZE, self.start, self.length);
        }
    }
}
