//! The number by which the stages of a file sink refer to a partition.

/// The ids of partitions count up from zero in each roll.
pub(super) type PartitionId = u32;
/// Stands in for the partition of a row that goes to no file.
pub(super) const NO_PARTITION: PartitionId = PartitionId::MAX;
