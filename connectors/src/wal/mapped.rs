//! A segment that is being written: a file mapped into memory.
//!
//! A store into a shared mapping reaches the kernel's page cache at once, with no system call. That is why a
//! record survives the death of its process.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use memmap2::MmapRaw;
use millpond_core::Result;

use super::folder::{cannot, open_private, remove};

/// Allocates the file's blocks. Without them, a store into the mapping on a full disk would raise SIGBUS.
pub(super) fn allocate(file: &File, len: usize) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    loop {
        // SAFETY: the call takes no pointer, and the descriptor is open.
        match unsafe { libc::posix_fallocate(std::os::fd::AsRawFd::as_raw_fd(file), 0, len as libc::off_t) } {
            0 => return Ok(()),
            libc::EINTR => {}
            code => return Err(io::Error::from_raw_os_error(code)),
        }
    }
    #[cfg(not(target_os = "linux"))]
    io::copy(&mut io::Read::take(io::repeat(0), len as u64), &mut { file }).map(drop)
}

/// The only way to write into a segment.
pub(super) struct MappedSegment {
    map: Arc<MmapRaw>,
    used: usize,
}

impl MappedSegment {
    /// Creates a file of `len` zeros, and maps it.
    pub(super) fn create(path: &Path, len: usize) -> Result<Self> {
        let map = || {
            let file = open_private(path)?;
            allocate(&file, len)?;
            MmapRaw::map_raw(&file)
        };
        let map = map().map_err(cannot("make", path)).inspect_err(|_| drop(remove(path)))?;
        Ok(Self { map: Arc::new(map), used: 0 })
    }

    /// Takes the page faults now, so that the publisher does not have to.
    pub(super) fn fault_in(&self) {
        #[cfg(target_os = "linux")]
        let _ = self.map.advise(memmap2::Advice::PopulateWrite);
    }

    /// Returns the mapping, for another thread to sync. `MmapRaw` gives no safe access to the bytes.
    pub(super) fn map(&self) -> Arc<MmapRaw> {
        self.map.clone()
    }

    pub(super) fn len(&self) -> usize {
        self.map.len()
    }

    #[inline]
    pub(super) fn used(&self) -> usize {
        self.used
    }

    #[inline]
    pub(super) fn room(&self) -> usize {
        self.map.len() - self.used
    }

    /// Hands out the next `len` bytes to be written.
    #[inline]
    pub(super) fn take(&mut self, len: usize) -> &mut [u8] {
        assert!(len <= self.room());
        self.used += len;
        // SAFETY: the assertion keeps the range inside the mapping, and `used` only grows, so no byte is
        // handed out twice. Readers go through the file, and the folder's lock keeps other writers out.
        unsafe { std::slice::from_raw_parts_mut(self.map.as_mut_ptr().add(self.used - len), len) }
    }
}
