//! `millpond check`: validates a configuration, and prints it with its memory bounds.

use indicatif::BinaryBytes;
use millpond_connectors::sink::DropOptions;
use millpond_connectors::source::Chunk;
use millpond_connectors::wal;
use millpond_core::{Result, one_line, pool};

use crate::config::sinks::SinkConfig;
use crate::config::{Config, PipelineConfig};
use crate::stream::StreamSettings;

/// Opens each pipeline with sinks that discard, to find the mistakes that only the engine refuses.
pub(super) fn open_without_sinks(config: &Config) -> Result<()> {
    for pipeline in config.settings.pipelines().filter(|pipeline| !pipeline.egress.is_empty()) {
        let mut egresses = pipeline.egress.to_vec();
        egresses.iter_mut().for_each(|egress| egress.sink = SinkConfig::Drop(DropOptions {}));
        config.open_pipeline(PipelineConfig {
            egress: &egresses,
            error_output: None,
            durability: None,
            ..pipeline
        })?;
    }
    Ok(())
}

/// The effective settings, which read back as the same configuration, and then the memory bounds.
pub(super) fn describe(config: &Config) -> String {
    let mut total = 0u64;
    let mut line = |name: &str, bytes: u64, note: &str| {
        total = total.saturating_add(bytes);
        format!("#   {}: {bytes} bytes ({}){note}\n", one_line(name), BinaryBytes(bytes))
    };
    let mut text = format!("{config}\n");

    text += "# Memory bound of each egress, queue and buffer together, with one publisher:\n";
    for egress in config.settings.egresses() {
        let bound = egress.batching.memory_bound(1);
        let further = BinaryBytes(egress.batching.memory_bound(2) - bound);
        text += &line(&egress.name, bound, &format!("; each further publisher adds {further}"));
    }

    text += "# What their sinks hold:\n";
    for egress in config.settings.egresses() {
        let Some(bound) = egress.sink.memory_bound() else { continue };
        // A sink may hold a flush twice in a buffer that has doubled, and once more sorted.
        let flush_copies = 3 * egress.batching.batch_bytes as u64;
        text += &line(&format!("the sink of {}", egress.name), bound.saturating_add(flush_copies), "");
    }

    text += "# Beside the egresses:\n";
    for (position, stream) in config.settings.streams.iter().enumerate() {
        text +=
            &line(&format!("streams.{position}, reading and batching"), stream_bytes(&stream.settings), "");
    }
    for pipeline in config.settings.pipelines() {
        let Some(log) = pipeline.durability else { continue };
        text += &line(&format!("the log in {}", log.path.display()), log_bytes(pipeline), "");
    }
    text += &line("memory kept for reuse", pool::MAX_IDLE_BYTES as u64, "");
    text + &format!("# In all: {total} bytes ({})\n", BinaryBytes(total))
}

/// The memory of a pipeline's log. A publisher maps two segments. The publisher, and the reader for each
/// egress, may hold a delivery twice.
fn log_bytes(pipeline: PipelineConfig) -> u64 {
    let batch = pipeline.egress.iter().map(|egress| egress.batching.batch_bytes as u64).max().unwrap_or(0);
    2 * wal::LARGEST_SEGMENT as u64 + 2 * batch * (pipeline.egress.len() as u64 + 1)
}

/// What a stream holds before its egresses, if its rows take no more room as columns than as text.
fn stream_bytes(stream: &StreamSettings) -> u64 {
    // Each worker has a chunk. One more is being read, one waits for its turn, and one is being batched.
    let chunks = stream.thread_num as u64 + 3;
    // A chunk is there as text and as columns, and a growing buffer may be twice its contents. For a JSON
    // sink its text is there once more.
    let read_ahead = chunks * (4 + u64::from(stream.keeps_text)) * Chunk::FULL_BYTES as u64;
    let batch = stream.batch.as_ref().map_or(0, |batch| batch.max_bytes as u64);
    read_ahead.saturating_add(batch.saturating_mul(2))
}
