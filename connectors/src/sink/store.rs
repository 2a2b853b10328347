//! Where the bytes of files go.

use millpond_core::Result;

/// A place that keeps files.
///
/// Here and in [`Draft`], a transient error means that the call had no effect that would harm its
/// repeat. It is made again with the same arguments, save that more bytes may have been added.
pub(super) trait Store: Send {
    /// Starts the file at `path`, which is relative to the store and has `/` between its parts.
    fn create(&mut self, path: &str) -> Result<Box<dyn Draft>>;

    /// Makes the names of all finished files safe from a loss of power.
    fn sync(&mut self) -> Result<()> {
        Ok(())
    }
}

/// What a place already holds. Paths are relative to it, and a folder's is empty or ends in `/`.
#[cfg_attr(not(feature = "parquet"), allow(dead_code))]
pub(super) trait Contents: Send {
    /// The names in `folder`, in any order. Those of folders end in `/`. A missing folder is empty.
    fn list(&self, folder: &str) -> Result<Vec<String>>;

    /// The last `bytes` bytes of a file, or all of a shorter one.
    fn tail(&self, path: &str, bytes: u64) -> Result<Vec<u8>>;
}

/// A file that is being written. Dropping it unfinished aborts it.
pub(super) trait Draft: Send {
    /// Adds all of `bytes`, or none.
    fn write(&mut self, bytes: &[u8]) -> Result<()>;

    /// Makes the file final: under its name, and with its bytes safe from a loss of power.
    fn finish(&mut self) -> Result<()>;
}
