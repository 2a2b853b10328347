//! The handle through which another thread stops streams and watches them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use millpond_core::{Interrupter, PartitionLag};
use millpond_platform::lock::Mutex;

use super::StreamOutcome;

/// A handle on the streams that are run with it. Clones share one state.
#[derive(Clone, Default)]
pub struct Control(Arc<ControlState>);

// Each atomic stands alone and guards no other memory, so all accesses are relaxed.
#[derive(Default)]
struct ControlState {
    stopped: AtomicBool,
    cancelled: AtomicBool,
    bytes_read: AtomicU64,
    expired: AtomicU64,
    publishers: Mutex<Vec<Interrupter>>,
    outcomes: Mutex<BTreeMap<usize, StreamOutcome>>,
    /// The Kafka partitions, by the index of the stream that reads them.
    partitions: Mutex<BTreeMap<usize, Vec<PartitionLag>>>,
}

impl Control {
    /// A handle that has been neither stopped nor cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stops reading. The messages that have been read are still delivered.
    pub fn stop(&self) {
        self.0.stopped.store(true, Ordering::Relaxed);
    }

    /// Stops reading, and aborts the rows that have not reached the pipeline.
    pub fn cancel(&self) {
        self.0.cancelled.store(true, Ordering::Relaxed);
        self.stop();
        self.0.publishers.lock().iter().for_each(Interrupter::interrupt);
    }

    /// How many bytes the sources have read, before decompression.
    pub fn bytes_read(&self) -> u64 {
        self.0.bytes_read.load(Ordering::Relaxed)
    }

    /// How many messages passed their retention before the sources could read them.
    pub fn expired(&self) -> u64 {
        self.0.expired.load(Ordering::Relaxed)
    }

    pub(super) fn count_expired(&self, messages: u64) {
        self.0.expired.fetch_add(messages, Ordering::Relaxed);
    }

    /// The partitions that the streams are reading, each with its lag.
    pub(crate) fn partitions(&self) -> Vec<PartitionLag> {
        self.0.partitions.lock().values().flatten().cloned().collect()
    }

    pub(super) fn note_partitions(&self, stream: usize, mut partitions: Vec<PartitionLag>) {
        partitions.iter_mut().for_each(|partition| partition.stream = stream);
        self.0.partitions.lock().insert(stream, partitions);
    }

    /// The outcome of each stream that has ended, by the stream's index.
    pub(crate) fn outcomes(&self) -> BTreeMap<usize, StreamOutcome> {
        self.0.outcomes.lock().clone()
    }

    pub(super) fn note_outcome(&self, stream: usize, outcome: StreamOutcome) {
        self.0.outcomes.lock().insert(stream, outcome);
    }

    /// Registers a stream's publisher, so that a later cancel interrupts its waits.
    pub(super) fn watch(&self, publisher: Interrupter) {
        self.0.publishers.lock().push(publisher);
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.0.stopped.load(Ordering::Relaxed)
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.0.cancelled.load(Ordering::Relaxed)
    }

    pub(super) fn count_read(&self, bytes: u64) {
        self.0.bytes_read.fetch_add(bytes, Ordering::Relaxed);
    }
}

impl std::fmt::Debug for Control {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Control")
    }
}
