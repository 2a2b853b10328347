//! What `millpond check` prints.

use indicatif::BinaryBytes;
use millpond_connectors::source::Chunk;
use millpond_connectors::wal;
use millpond_core::{one_line, pool};

use crate::Config;
use crate::stream::StreamSettings;

/// The effective settings, which read back as the same configuration, and then the memory bounds.
pub(super) fn describe(config: &Config) -> String {
    let line =
        |name: &str, bytes: u64| format!("#   {}: {bytes} bytes ({})", one_line(name), BinaryBytes(bytes));
    let mut text =
        format!("{config}\n# Memory bound of each egress, queue and buffer together, with one publisher:\n");
    let mut total = 0u64;
    for egress in config.settings.egresses() {
        let bound = egress.batching.memory_bound(1);
        let further = BinaryBytes(egress.batching.memory_bound(2) - bound);
        text += &format!("{}; each further publisher adds {further}\n", line(&egress.name, bound));
        total = total.saturating_add(bound);
    }

    text += "# What their sinks hold:\n";
    for egress in config.settings.egresses() {
        if let Some(bound) = egress.sink.memory_bound(egress.batching.batch_bytes as u64) {
            text += &format!("{}\n", line(&format!("the sink of {}", egress.name), bound));
            total = total.saturating_add(bound);
        }
    }

    text += "# Beside the egresses:\n";
    let streams = config.settings.streams.iter().enumerate().map(|(position, stream)| {
        (
            format!("streams.{position}, reading and batching"),
            stream_bytes(&stream.settings(&config.settings.limits)),
        )
    });
    let stream_logs = config.settings.streams.iter().map(|stream| (&stream.egress, &stream.durability));
    let logs = [(&config.settings.egress, &config.settings.durability)].into_iter().chain(stream_logs);
    let logs = logs.filter_map(|(egresses, log)| {
        // A publisher maps two segments. It, and the reader for each egress, may hold a delivery twice.
        let batch = egresses.iter().map(|egress| egress.batching.batch_bytes as u64).max()?;
        let bytes = 2 * wal::LARGEST_SEGMENT as u64 + 2 * batch * (egresses.len() as u64 + 1);
        Some((format!("the log in {}", log.as_ref()?.options().path.display()), bytes))
    });
    for (name, bytes) in
        streams.chain(logs).chain([("memory kept for reuse".into(), pool::MAX_IDLE_BYTES as u64)])
    {
        text += &format!("{}\n", line(&name, bytes));
        total = total.saturating_add(bytes);
    }
    text + &format!("# In all: {total} bytes ({})\n", BinaryBytes(total))
}

/// What a stream holds before its egresses, if its rows take no more room as columns than as text.
fn stream_bytes(stream: &StreamSettings) -> u64 {
    // One for each worker, and one each being read, waiting for its place in the order, and being batched.
    let chunks = stream.thread_num as u64 + 3;
    // A chunk is there as text and as columns, and a growing buffer may be twice its contents. For a JSON
    // sink its text is there once more.
    let read_ahead = chunks * (4 + u64::from(stream.keeps_text)) * Chunk::FULL_BYTES as u64;
    let batch = stream.batch.as_ref().map_or(0, |batch| batch.max_bytes as u64);
    read_ahead.saturating_add(batch.saturating_mul(2))
}
