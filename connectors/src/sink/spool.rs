//! The *spool* holds the data that waits for its file: in memory up to a budget, and past that in a spill
//! file.
//!
//! The spill file has no name, so it disappears with the process however that ends. It is closed as soon as
//! nothing in it is needed.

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

/// The memory for all the data that waits in one sink.
const BUDGET: usize = 128 << 20;
/// Each piece of the spill file has an entry in memory, so the number of pieces is limited.
const MAX_SPILLED_PIECES: usize = 1 << 19;
/// The approximate size of that entry.
const PIECE_ENTRY_BYTES: u64 = 96;
/// The approximate memory of a partition with no rows: its path, and its entries in a few lists.
const PARTITION_BYTES: u64 = 1 << 10;

/// The most memory that a spool and its index take.
pub(super) fn memory_bound(partitions: usize) -> u64 {
    let index = MAX_SPILLED_PIECES as u64 * PIECE_ENTRY_BYTES;
    (BUDGET as u64 + index).saturating_add(PARTITION_BYTES.saturating_mul(partitions as u64))
}

// The counters are atomic only so that the sink can be sent to its thread. They guard no memory.

pub(super) struct Spool {
    /// The folder in which the spill file is created.
    folder: PathBuf,
    in_memory: Arc<AtomicUsize>,
    spill: Weak<SpillFile>,
}

/// Bytes that count against the memory budget until this is dropped.
pub(super) struct MemoryCharge {
    in_memory: Arc<AtomicUsize>,
    bytes: usize,
}

impl Drop for MemoryCharge {
    fn drop(&mut self) {
        self.in_memory.fetch_sub(self.bytes, Relaxed);
    }
}

struct SpillFile {
    file: File,
    folder: PathBuf,
    length: AtomicU64,
    needed_bytes: AtomicU64,
}

/// Bytes that wait in the spool.
pub(super) enum SpooledBytes {
    InMemory { bytes: Bytes, _charge: MemoryCharge },
    Spilled(SpillExtent),
}

/// A piece of the spill file.
pub(super) struct SpillExtent {
    spill: Arc<SpillFile>,
    start: u64,
    length: u64,
}

impl Spool {
    /// Creates a spool that spills into the sink's `root`, or into the temporary folder if `root` is in a
    /// bucket.
    pub(super) fn new(root: &str) -> Result<Self> {
        let folder = if s3::is_url(root) {
            std::env::temp_dir()
        } else {
            disk::absolute(root).map_err(disk::at_open)?
        };
        Ok(Self { folder, in_memory: Arc::default(), spill: Weak::new() })
    }

    pub(super) fn charge(&self, bytes: usize) -> MemoryCharge {
        self.in_memory.fetch_add(bytes, Relaxed);
        MemoryCharge { in_memory: self.in_memory.clone(), bytes }
    }

    pub(super) fn keep(&self, mut bytes: Vec<u8>) -> SpooledBytes {
        bytes.shrink_to_fit();
        SpooledBytes::InMemory { _charge: self.charge(bytes.len()), bytes: bytes.into() }
    }

    /// Whether the bytes in memory, plus `more`, exceed the budget.
    pub(super) fn is_full(&self, more: usize) -> bool {
        self.in_memory.load(Relaxed) + more > BUDGET
    }

    /// Whether another budget's worth can be spilled. The disk must then still have as much free space as the
    /// spill file takes, since the output files will need that space.
    pub(super) fn can_spill(&self) -> bool {
        let spilled = self.spill.upgrade().map_or(0, |spill| spill.needed_bytes.load(Relaxed));
        let free = rustix::fs::statvfs(&self.folder).map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        self.spill.strong_count() < MAX_SPILLED_PIECES
            && free.ok().is_none_or(|free| free >= spilled + 2 * BUDGET as u64)
    }

    /// Writes `bytes` to the spill file.
    pub(super) fn spill(&mut self, bytes: &[u8]) -> Result<SpillExtent> {
        let (folder, length) = (&self.folder, bytes.len() as u64);
        let spill = match self.spill.upgrade() {
            Some(spill) => spill,
            None => {
                disk::make_folder(folder)?;
                let file = tempfile::tempfile_in(folder).map_err(cannot("make a spill file in", folder))?;
                Arc::new(SpillFile { file, folder: folder.clone(), length: 0.into(), needed_bytes: 0.into() })
            }
        };
        let start = spill.length.load(Relaxed);
        spill.file.write_all_at(bytes, start).map_err(cannot("write the spill file in", folder))?;
        spill.length.fetch_add(length, Relaxed);
        spill.needed_bytes.fetch_add(length, Relaxed);
        self.spill = Arc::downgrade(&spill);
        Ok(SpillExtent { spill, start, length })
    }

    /// Moves `blob` to the spill file, unless it is already there.
    pub(super) fn spill_blob(&mut self, blob: &mut SpooledBytes) -> Result<()> {
        if let SpooledBytes::InMemory { bytes, .. } = blob {
            *blob = SpooledBytes::Spilled(self.spill(bytes)?);
        }
        Ok(())
    }
}

impl SpooledBytes {
    pub(super) fn read(&self) -> Result<Bytes> {
        match self {
            Self::InMemory { bytes, .. } => Ok(bytes.clone()),
            Self::Spilled(extent) => extent.read(),
        }
    }
}

impl SpillExtent {
    pub(super) fn read(&self) -> Result<Bytes> {
        let mut bytes = vec![0; self.length as usize];
        self.spill.file.read_exact_at(&mut bytes, self.start).map_err(|error| {
            Error::fatal(format!("cannot read the spill file in {}: {error}", self.spill.folder.display()))
        })?;
        Ok(bytes.into())
    }
}

impl Drop for SpillExtent {
    fn drop(&mut self) {
        self.spill.needed_bytes.fetch_sub(self.length, Relaxed);
        // A large piece's disk space is freed now. If that fails, it is freed when the file is closed.
        #[cfg(target_os = "linux")]
        if self.length >= 64 << 10 {
            use rustix::fs::{FallocateFlags as Flags, fallocate};
            _ = fallocate(&self.spill.file, Flags::PUNCH_HOLE | Flags::KEEP_SIZE, self.start, self.length);
        }
    }
}
