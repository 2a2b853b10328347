//! `millpond pipe`: turns the flags into the configuration of one stream.

use std::fmt::Display;

use millpond_core::settings::quote;
use millpond_core::{Error, Result};

use super::args::PipeArgs;
use super::status::wrong_call;
use crate::builder::{Batching, Builder};
use crate::config::Config;

/// Two batches keep a sink busy while the next one is decoded. More would only cost memory.
const QUEUED_BATCHES: usize = 2;
/// The sinks gain nothing from larger batches, and faulting in their memory is slow.
const BATCH_BYTES: &str = "16MiB";

pub(super) fn config(pipe: &PipeArgs) -> Result<Config> {
    let mut builder = Builder::new();
    builder.with_batching(Batching::new().max_queued_batches(QUEUED_BATCHES));
    let stream = &mut StreamKeys(&mut builder);
    stream.set("input.type", if pipe.input.is_empty() { "stdin" } else { "file" });
    stream.set_list("input.path", &pipe.input);
    stream.set_if_given("table", pipe.table.as_ref());
    set_processors(stream, pipe)?;
    for (position, target) in pipe.to.iter().enumerate() {
        set_egress(stream, &format!("egress.{position}"), target, pipe)?;
    }
    let is_delta = |target: &String| target.to_ascii_lowercase().starts_with("delta:");
    if !pipe.partition_by.is_empty() && !pipe.to.iter().any(is_delta) {
        return Err(wrong_call(
            "--partition-by needs --to delta:PATH; other sinks take their partitions from their paths",
        ));
    }
    if let Some(path) = &pipe.rejects {
        stream.set("error_output.type", "jsonl");
        stream.set("error_output.name", "rejects");
        stream.set("error_output.path", path);
    }
    pipe.overrides.apply(stream.0);
    stream.set_if_given("from", pipe.from.as_ref());
    builder.build().map_err(|error| in_terms_of_flags(pipe, &error))
}

/// Sets the keys of a builder's only stream.
struct StreamKeys<'a>(&'a mut Builder);

impl StreamKeys<'_> {
    fn set(&mut self, key: &str, value: impl Display) {
        self.0.set(&format!("streams.0.{key}"), value);
    }

    fn set_if_given(&mut self, key: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.set(key, value);
        }
    }

    fn set_list(&mut self, key: &str, items: &[String]) {
        for (position, item) in items.iter().enumerate() {
            self.set(&format!("{key}.{position}"), item);
        }
    }
}

fn set_processors(stream: &mut StreamKeys, pipe: &PipeArgs) -> Result<()> {
    stream.set_if_given("pipeline.thread_num", pipe.threads);
    stream.set("pipeline.processors.0.type", "json_to_arrow");
    stream.set("pipeline.processors.0.on_conflict", &pipe.on_conflict);
    stream.set_if_given("pipeline.processors.0.records", pipe.records.as_ref());
    for pin in pipe.schema.iter().flat_map(|pins| split_pins(pins)) {
        let malformed = || wrong_call(format!("--schema takes PATH=TYPE, not {}", quote(pin)));
        let (path, type_name) = pin.rsplit_once('=').ok_or_else(malformed)?;
        stream.set(&format!("pipeline.processors.0.schema.{}", path.trim()), type_name.trim());
    }
    stream.set("pipeline.processors.1.type", "batch");
    stream.set("pipeline.processors.1.count", pipe.count);
    stream.set("pipeline.processors.1.max_bytes", BATCH_BYTES);
    stream.set("pipeline.processors.1.timeout_ms", pipe.timeout_ms);
    Ok(())
}

/// Sets the keys under `egress` from one `--to`, whose value is `target`.
fn set_egress(stream: &mut StreamKeys, egress: &str, target: &str, pipe: &PipeArgs) -> Result<()> {
    let (sink_type, destination) = match target.split_once(':') {
        Some((sink_type, destination)) => (sink_type, Some(destination)),
        None => (target, None),
    };
    if sink_type.contains(['/', '.']) {
        return Err(wrong_call(format!(
            "--to starts with a type, as in parquet:lake/; {} has none",
            quote(target)
        )));
    }
    stream.set(&format!("{egress}.type"), sink_type);
    let is = |name: &str| sink_type.eq_ignore_ascii_case(name);
    if let Some(destination) = destination.filter(|_| is("kafka")) {
        let malformed = || wrong_call(format!("--to takes kafka:HOST:PORT/TOPIC, not {}", quote(target)));
        let (brokers, topic) = destination.trim_start_matches("//").split_once('/').ok_or_else(malformed)?;
        stream.set(&format!("{egress}.brokers"), brokers);
        stream.set(&format!("{egress}.topic"), topic);
    } else {
        stream.set_if_given(&format!("{egress}.path"), destination);
    }
    if is("parquet") || is("delta") {
        stream.set_if_given(&format!("{egress}.compression"), pipe.compression.as_ref());
    }
    if is("delta") {
        stream.set_list(&format!("{egress}.partition_by"), &pipe.partition_by);
    }
    Ok(())
}

/// Splits at commas, but not at the one in `decimal(10,2)`.
fn split_pins(pins: &str) -> impl Iterator<Item = &str> {
    let mut open = 0;
    pins.split(move |c| {
        open += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && open == 0
    })
}

/// Replaces the key in an error with the flag that the user wrote for that key.
fn in_terms_of_flags(pipe: &PipeArgs, error: &Error) -> Error {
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
        ["streams", "0", "error_output"] | ["streams", "0", "error_output", "path"] => "--rejects".into(),
        ["streams", "0", "pipeline", "processors", "0", "schema", ..] => "--schema".into(),
        ["streams", "0", "pipeline", "processors", "0", "records"] => "--records".into(),
        _ => key.into(),
    };
    wrong_call(format!("{flag}: {}", error.reason()))
}
