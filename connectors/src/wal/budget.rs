//! How much of its disk the log may take.
//!
//! A sink may write to the same disk, and the log can remove nothing until that sink has finished a file. The
//! log therefore leaves room for the sink in two ways. It takes only a share of the free space. It also keeps
//! a *reserve*, a file of zeros that it removes when something else has filled the disk.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use millpond_core::{Logger, Result};

use super::folder::{self, LogFolder, open_private};
use super::mapped::allocate;
use super::options::{LARGEST_SEGMENT, WalOptions};
use super::track::Track;

/// The disk space that a sink may need for each byte of the log, if the rows do not compress: one byte in a
/// spill file, and one in the file that is made from the spill file.
const OUTPUT_PER_BYTE: u64 = 2;

/// The size of the reserve of a log that may take `limit` bytes.
fn reserve_size(limit: u64) -> u64 {
    (limit / 8).min(2 * LARGEST_SEGMENT as u64)
}

/// The log's use of its disk. The atomics guard no memory, but [`super::pressure`] relies on the order in
/// which they change.
pub(super) struct DiskBudget {
    folder: LogFolder,
    /// `None` if the log has no limit at all.
    max_bytes: Option<u64>,
    /// The lesser of `max_bytes` and the log's share of the disk when that was last measured.
    limit: AtomicU64,
    /// The total size of the sealed segments, which confirmations can free.
    sealed: AtomicU64,
    /// The size of the reserve, or 0 while there is none.
    reserve: AtomicU64,
    /// The number of bytes that a writer found no room for, or 0.
    wanted: AtomicU64,
    /// Whether segments are being removed at this moment.
    reclaiming: AtomicBool,
    /// Whether a writer has had to wait because the log had used up its share of the disk.
    disk_was_limit: AtomicBool,
    /// Whether the warning about that wait has been logged.
    warned: AtomicBool,
}

impl DiskBudget {
    pub(super) fn new(folder: LogFolder, max_bytes: u64) -> Self {
        let reserve = folder.reserve().metadata().map_or(0, |file| file.len());
        Self {
            max_bytes: Some(max_bytes),
            limit: max_bytes.into(),
            reserve: reserve.into(),
            ..Self::unlimited(folder)
        }
    }

    pub(super) fn unlimited(folder: LogFolder) -> Self {
        Self {
            folder,
            max_bytes: None,
            limit: u64::MAX.into(),
            sealed: 0.into(),
            reserve: 0.into(),
            wanted: 0.into(),
            reclaiming: false.into(),
            disk_was_limit: false.into(),
            warned: false.into(),
        }
    }

    fn used(&self) -> u64 {
        self.sealed.load(SeqCst) + self.reserve.load(SeqCst)
    }

    /// The size of the reserve.
    pub(super) fn reserve(&self) -> u64 {
        self.reserve.load(SeqCst)
    }

    /// The size that the log may have, as of the last call of [`Self::measure`].
    pub(super) fn limit(&self) -> u64 {
        self.limit.load(SeqCst)
    }

    /// Checks the disk's free space, and returns the size that the log may have.
    pub(super) fn measure(&self) -> u64 {
        let Some(max_bytes) = self.max_bytes else { return u64::MAX };
        let share = self.folder.free_bytes().saturating_add(self.used()) / (1 + OUTPUT_PER_BYTE);
        let limit = share.max(WalOptions::MIN_BYTES).min(max_bytes);
        self.limit.store(limit, SeqCst);
        limit
    }

    /// Whether `size` more bytes fit. Open segments do not count, since no confirmation frees them. For the
    /// same reason, a log with no sealed segments has room for any size.
    fn fits(&self, size: u64) -> bool {
        let (sealed, limit) = (self.sealed.load(SeqCst), self.limit());
        // The reserve is created in the background, so its space is kept free before it exists.
        let reserve = self.reserve().max(reserve_size(limit));
        sealed == 0 || (sealed + reserve).saturating_add(size) <= limit
    }

    /// Whether a writer may take `size` more bytes.
    pub(super) fn grant(&self, size: u64) -> bool {
        let fits = self.fits(size);
        if fits {
            self.wanted.store(0, SeqCst);
        } else if Some(self.limit.load(SeqCst)) < self.max_bytes {
            self.disk_was_limit.store(true, SeqCst);
        }
        fits
    }

    /// Notes that a writer lacks `size` bytes. Returns true if no writer lacked room before.
    pub(super) fn want(&self, size: u64) -> bool {
        self.wanted.swap(size, SeqCst) == 0
    }

    /// Whether a writer lacks room. It is false while segments are being removed, since they may free enough.
    pub(super) fn is_short(&self) -> bool {
        if self.reclaiming.load(SeqCst) {
            return false;
        }
        let wanted = self.wanted.load(SeqCst);
        wanted > 0 && !self.fits(wanted)
    }

    /// Counts `size` bytes of newly sealed segments.
    pub(super) fn add(&self, size: u64) {
        self.sealed.fetch_add(size, SeqCst);
    }

    /// Removes a track's confirmed segments. Only the maintenance thread calls this.
    pub(super) fn reclaim(&self, track: &Track) -> Result<()> {
        if !track.segments.lock().front().is_some_and(|segment| track.is_removable(segment)) {
            return Ok(());
        }
        self.reclaiming.store(true, SeqCst);
        let outcome = track.reclaim(|size| {
            self.sealed.fetch_sub(size, SeqCst);
            // A writer that still lacks room will ask again. A writer that has given up would never withdraw
            // its request.
            self.wanted.store(0, SeqCst);
        });
        self.reclaiming.store(false, SeqCst);
        outcome
    }

    /// Whether the disk has room for the output that a sink writes for `bytes` of the log.
    pub(super) fn leaves_room_for_output(&self, bytes: u64) -> bool {
        bytes.saturating_mul(OUTPUT_PER_BYTE) <= self.folder.free_bytes()
    }

    /// Removes the reserve if the disk has less free space than the reserve takes.
    pub(super) fn release_reserve_if_needed(&self) {
        // The reserve is also removed if it dates from a time when the log's limit was much larger.
        if self.reserve.load(SeqCst) > self.folder.free_bytes().min(self.measure() / 4) {
            self.release_reserve();
        }
    }

    fn release_reserve(&self) {
        if folder::remove(&self.folder.reserve()).is_ok() {
            self.reserve.store(0, SeqCst);
        }
    }

    /// Keeps a reserve of two segments' size while the log has segments and the disk can spare it.
    /// A failure here costs no record, and the next call tries again.
    pub(super) fn update_reserve(&self, has_segments: bool) {
        match (has_segments, self.reserve.load(SeqCst) > 0) {
            (true, true) => self.release_reserve_if_needed(),
            (true, false) => self.make_reserve(),
            (false, true) => self.release_reserve(),
            (false, false) => {}
        }
    }

    fn make_reserve(&self) {
        let size = reserve_size(self.measure());
        // No reserve is made while the log is past its share of the disk, because the sinks then need all the
        // free space.
        if self.leaves_room_for_output(self.used() + 2 * size) {
            match open_private(&self.folder.reserve()).and_then(|file| allocate(&file, size as usize)) {
                Ok(()) => self.reserve.store(size, SeqCst),
                Err(_) => self.release_reserve(),
            }
        }
    }

    /// Warns once that the disk has kept the log smaller than `max_bytes`.
    pub(super) fn warn_of_limit(&self, log: &Logger) {
        if self.disk_was_limit.load(SeqCst) && !self.warned.swap(true, SeqCst) {
            log.warn(format_args!(
                "the log in {} is limited to {} bytes, below max_bytes, so that its disk keeps room for the sinks; \
                 it takes at most a third of the room that it finds",
                self.folder.0.display(),
                self.limit.load(SeqCst)
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserve_that_is_created_after_the_log_has_filled_stays_within_max_bytes() {
        let (folder, max_bytes, segment) = (tempfile::tempdir().unwrap(), 64 << 10, 4 << 10);
        let budget = DiskBudget::new(LogFolder(folder.path().into()), max_bytes);
        while budget.grant(segment) {
            budget.add(segment);
        }
        budget.update_reserve(true);
        assert_eq!((budget.reserve(), budget.used()), (max_bytes / 8, max_bytes));
    }
}
