//! `millpond pipe`: flags to the configuration of one stream.

use millpond_core::{Error, Result};

use super::args::Pipe;
use super::wrong_call;
use crate::config::node::quote;
use crate::{Builder, Config};

/// Enough to keep a sink busy while the next batch is decoded. More would only cost memory.
const QUEUED_BATCHES: usize = 2;
/// The sinks gain nothing from larger batches, and faulting in their memory is slow.
const BATCH_BYTES: &str = "16MiB";

pub(super) fn config(pipe: &Pipe) -> Result<Config> {
    let mut builder = Builder::new();
    builder.set("batching.max_queued_batches", QUEUED_BATCHES);
    let mut set = |key: &str, value: &str| {
        builder.set(&format!("streams.0.{key}"), value);
    };

    set("input.type", if pipe.input.is_empty() { "stdin" } else { "file" });
    for (position, path) in pipe.input.iter().enumerate() {
        set(&format!("input.path.{position}"), path);
    }
    if let Some(table) = &pipe.table {
        set("table", table);
    }
    if let Some(threads) = pipe.threads {
        set("pipeline.thread_num", &threads.to_string());
    }
    set("pipeline.processors.0.type", "json_to_arrow");
    set("pipeline.processors.0.on_conflict", &pipe.on_conflict);
    if let Some(path) = &pipe.records {
        set("pipeline.processors.0.records", path);
    }
    for pin in pipe.schema.iter().flat_map(|pins| split_pins(pins)) {
        let malformed = || wrong_call(format!("--schema takes PATH=TYPE, not {}", quote(pin)));
        let (path, kind) = pin.rsplit_once('=').ok_or_else(malformed)?;
        set(&format!("pipeline.processors.0.schema.{}", path.trim()), kind.trim());
    }
    set("pipeline.processors.1.type", "batch");
    set("pipeline.processors.1.count", &pipe.count.to_string());
    set("pipeline.processors.1.max_bytes", BATCH_BYTES);
    set("pipeline.processors.1.timeout_ms", &pipe.timeout_ms.to_string());

    for (position, target) in pipe.to.iter().enumerate() {
        let (kind, path) =
            target.split_once(':').map_or((&**target, None), |(kind, path)| (kind, Some(path)));
        if kind.contains(['/', '.']) {
            return Err(wrong_call(format!(
                "--to starts with a type, as in parquet:lake/; {} has none",
                quote(target)
            )));
        }
        set(&format!("egress.{position}.type"), kind);
        if let Some(place) = path.filter(|_| kind.eq_ignore_ascii_case("kafka")) {
            let malformed = || wrong_call(format!("--to takes kafka:HOST:PORT/TOPIC, not {}", quote(target)));
            let (brokers, topic) = place.trim_start_matches("//").split_once('/').ok_or_else(malformed)?;
            set(&format!("egress.{position}.brokers"), brokers);
            set(&format!("egress.{position}.topic"), topic);
        } else if let Some(path) = path {
            set(&format!("egress.{position}.path"), path);
        }
        if let Some(codec) = pipe
            .compression
            .as_ref()
            .filter(|_| ["parquet", "delta"].iter().any(|known| known.eq_ignore_ascii_case(kind)))
        {
            set(&format!("egress.{position}.compression"), codec);
        }
    }
    let is_delta = |target: &String| target.to_ascii_lowercase().starts_with("delta:");
    if !pipe.partition_by.is_empty() && !pipe.to.iter().any(is_delta) {
        return Err(wrong_call(
            "--partition-by needs --to delta:PATH; other sinks take their partitions from their paths",
        ));
    }
    for position in (0..pipe.to.len()).filter(|&position| is_delta(&pipe.to[position])) {
        for (index, column) in pipe.partition_by.iter().enumerate() {
            set(&format!("egress.{position}.partition_by.{index}"), column);
        }
    }
    if let Some(path) = &pipe.rejects {
        set("error_output.type", "jsonl");
        set("error_output.name", "rejects");
        set("error_output.path", path);
    }
    pipe.overrides.apply(&mut builder);
    if let Some(from) = &pipe.from {
        builder.set("streams.0.from", from);
    }
    builder.build().map_err(|error| in_terms_of_flags(pipe, &error))
}

/// Splits at commas, but not at the one in `decimal(10,2)`.
fn split_pins(pins: &str) -> impl Iterator<Item = &str> {
    let mut open = 0;
    pins.split(move |c| {
        open += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && open == 0
    })
}

/// The reader blames a key, and the user wrote a flag.
fn in_terms_of_flags(pipe: &Pipe, error: &Error) -> Error {
    let Some(key) = error.key() else { return error.clone() };
    let flag = match key.split('.').collect::<Vec<_>>()[..] {
        ["streams", "0", "egress", _, "compression"] => "--compression".into(),
        ["streams", "0", "egress", position, ..] => {
            match position.parse().ok().and_then(|n: usize| pipe.to.get(n)) {
                Some(target) => format!("--to {target}"),
                None => key.into(),
            }
        }
        ["streams", "0", "from"] => "--from".into(),
        ["streams", "0", "error_output", ..] => "--rejects".into(),
        ["streams", "0", "pipeline", "processors", "0", "schema"] => "--schema".into(),
        ["streams", "0", "pipeline", "processors", "0", "records"] => "--records".into(),
        _ => key.into(),
    };
    wrong_call(format!("{flag}: {}", error.reason()))
}
