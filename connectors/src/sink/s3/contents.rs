//! What a folder of a bucket holds already.

use std::ops::Range;

use millpond_core::Result;

/// A file in a store.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::sink) struct Object {
    /// Relative to the root, with `/` between its parts.
    pub path: String,
    pub size: u64,
}

/// What lies directly in one folder. Both lists are sorted.
#[derive(Debug, Default, PartialEq, Eq)]
pub(in crate::sink) struct Level {
    /// Relative to the root. Each ends in `/`.
    pub folders: Vec<String>,
    pub objects: Vec<Object>,
}

/// Reads below one root. A `folder` is relative to it, and is empty or ends in `/`.
///
/// Empty objects, with which some tools mark folders, are not listed. Each call blocks, and fails
/// within a few seconds if the store is down. The error is `Transient` if a later try could succeed.
pub(in crate::sink) trait Contents: Send {
    /// The folders and objects directly in `folder`.
    fn level(&self, folder: &str) -> Result<Level>;

    /// The objects at any depth below `folder`, in the order of their keys. They are fetched a page at
    /// a time, and end after an error.
    fn objects(&self, folder: &str) -> Box<dyn Iterator<Item = Result<Object>> + '_>;

    /// The bytes of the object at `path` in `range`, which lies within it.
    fn read(&self, path: &str, range: Range<u64>) -> Result<Vec<u8>>;
}
