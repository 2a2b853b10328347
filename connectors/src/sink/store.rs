//! The interfaces to the places that keep files: a local folder, appended files, or a bucket.

use millpond_core::Result;

/// A place that keeps files.
///
/// Here and in [`StoreFile`], a transient error means that the call can safely be repeated. It is repeated
/// with the same arguments, except that more bytes may have been added.
pub(super) trait Store: Send {
    /// Starts the file at `path`, which is relative to the store and has `/` between its parts.
    fn create(&mut self, path: &str) -> Result<Box<dyn StoreFile>>;

    /// Makes the names of all finished files survive a power cut.
    fn sync(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Reads the files that a store already holds. Paths are relative to the store, and the path of a folder is
/// empty or ends in `/`.
#[cfg_attr(not(feature = "parquet"), allow(dead_code))]
pub(super) trait StoreReader: Send {
    /// Lists the names in `folder`, in any order. The names of folders end in `/`. A missing folder is empty.
    fn list(&self, folder: &str) -> Result<Vec<String>>;

    /// The last `bytes` bytes of a file, or all of a shorter one.
    fn tail(&self, path: &str, bytes: u64) -> Result<Vec<u8>>;
}

/// A file that is being written. Dropping it unfinished aborts it.
pub(super) trait StoreFile: Send {
    /// Adds all of `bytes`, or none of them.
    fn write(&mut self, bytes: &[u8]) -> Result<()>;

    /// Makes the file final: it gets its name, and its bytes survive a power cut.
    fn finish(&mut self) -> Result<()>;
}
