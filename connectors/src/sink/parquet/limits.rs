//! The limits on the memory of the lake's stages. The sink's memory bound is computed from them.

/// Rows are sorted, spilled and encoded in batches of up to about this many bytes.
pub(super) const BATCH_BYTES: usize = 8 << 20;
/// When the open row groups take this much memory together, the largest one ends.
pub(super) const MAX_GROUP_MEMORY: usize = 64 << 20;
/// The most bytes of rows that the pool may be encoding. They do not yet count toward `MAX_GROUP_MEMORY`.
pub(super) const MAX_BYTES_IN_POOL: usize = 2 * BATCH_BYTES;
/// A rolled file ends at this many column chunks. Its footer takes about a kilobyte of memory for each.
pub(super) const MAX_CHUNKS: usize = 65_536;
