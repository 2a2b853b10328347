//! The keys of a stream: its source and its processors.

use std::path::Path;
use std::time::Duration;

use millpond_connectors::json::PinnedSchema;
use millpond_connectors::kafka::Format;
use millpond_connectors::recorded;
use millpond_connectors::source::{Output, SourceOptions, Start};
use millpond_core::{BatcherSettings, OnConflict};
use serde_json::{Value as Json, json};

use super::LimitsConfig;
use super::durability::DurabilityConfig;
use super::egress::{EgressConfig, Role};
use super::forms::{Bytes, Count, Span, Text};
use super::keys::{ByType, Context, Form, Key, List, Make, Maybe, Nested, Section, Typed, key};
use super::node::{Entry, Fault, Node, Value};
use super::sink::{ON_CONFLICT, SinkConfig};
use crate::stream::{DecodeSettings, StreamSettings};

/// A new source is a row of `TYPES` and an arm in `keys`.
impl Typed for SourceOptions {
    const NOUN: &'static str = "source";
    const TYPES: &'static [(&'static str, Make<Self>)] = &[
        ("memory", || Self::Memory { messages: Vec::new() }),
        ("stdin", || Self::Stdin),
        ("file", || Self::File { paths: Vec::new() }),
        ("kafka", || Self::Kafka(Default::default())),
    ];
}

impl Section for SourceOptions {
    fn keys(&mut self) -> Vec<Key<'_>> {
        match self {
            Self::Memory { messages } => {
                vec![key("messages", List(Text), messages, "The messages, as text.")]
            }
            Self::Stdin => Vec::new(),
            Self::File { paths } => {
                vec![
                    key("path", List(Text), paths, "A file, a folder or a glob, or a list of them.")
                        .required(),
                ]
            }
            Self::Kafka(options) => options.keys(),
        }
    }

    fn finish(&mut self) -> Result<(), String> {
        let Self::Kafka(options) = self else { return Ok(()) };
        options.check().map_err(|error| error.to_string())
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Processor {
    JsonToArrow { schema: PinnedSchema, records: Option<String>, on_conflict: Option<OnConflict> },
    Batch { settings: BatcherSettings, on_conflict: Option<OnConflict> },
}

impl Typed for Processor {
    const NOUN: &'static str = "processor";
    const TYPES: &'static [(&'static str, Make<Self>)] = &[
        ("json_to_arrow", || Self::JsonToArrow {
            schema: PinnedSchema::default(),
            records: None,
            on_conflict: None,
        }),
        ("batch", || Self::Batch {
            settings: BatcherSettings::new(1, Duration::from_secs(1)),
            on_conflict: None,
        }),
    ];
}

fn on_conflict_key(field: &mut Option<OnConflict>) -> Key<'_> {
    let help = "When a column comes with a second type: fail that record (the default), rescue the value into \
                the column _rescued, or split the batch.";
    key("on_conflict", Maybe(ON_CONFLICT), field, help)
}

impl Section for Processor {
    #[rustfmt::skip]
    fn keys(&mut self) -> Vec<Key<'_>> {
        match self {
            Self::JsonToArrow { schema, records, on_conflict } => vec![
                key("schema", Pins, schema, "The types of some or all fields, by their dotted paths."),
                key("records", Maybe(Text), records,
                    "The dotted path of the array in each document whose items are the rows, such as Records."),
                on_conflict_key(on_conflict),
            ],
            Self::Batch { settings, on_conflict } => vec![
                key("count", Count, &mut settings.count, "A batch leaves once it has this many rows.").required(),
                key("timeout_ms", Span::Milliseconds, &mut settings.timeout,
                    "A batch leaves once its oldest row has waited this long.").required(),
                key("max_bytes", Bytes, &mut settings.max_bytes, "A batch leaves once it has this size."),
                on_conflict_key(on_conflict),
            ],
        }
    }
}

impl Processor {
    fn on_conflict(&mut self) -> &mut Option<OnConflict> {
        let (Self::JsonToArrow { on_conflict, .. } | Self::Batch { on_conflict, .. }) = self;
        on_conflict
    }
}

/// Paths and their types. `a.b: T` and `a: {b: T}` mean the same.
struct Pins;

/// Each pin is checked against all the others.
const MAX_PINS: usize = 16_384;

fn pin(schema: &mut PinnedSchema, prefix: &str, node: &Node) -> Result<(), Fault> {
    let Value::Map(entries) = &node.value else { return Err(node.expected("a mapping of paths to types")) };
    entries.iter().try_for_each(|Entry { key, node, .. }| match &node.value {
        Value::Map(_) => pin(schema, &format!("{prefix}{key}."), node),
        _ if schema.iter().size_hint().0 >= MAX_PINS => {
            Err(node.fault(format!("the limit is {MAX_PINS} pinned types")))
        }
        _ => (schema.pin(&format!("{prefix}{key}"), node.scalar("a type's name")?))
            .map_err(|error| node.fault(error.message())),
    })
}

impl Form<PinnedSchema> for Pins {
    fn read(&self, node: &Node, _: &Context) -> Result<PinnedSchema, Fault> {
        let mut schema = PinnedSchema::default();
        pin(&mut schema, "", node)?;
        Ok(schema)
    }

    fn show(&self, schema: &PinnedSchema) -> Option<Node> {
        let pins: Vec<_> = schema.iter().map(|(path, kind)| Entry::new(path, Node::text(kind))).collect();
        (!pins.is_empty()).then(|| Value::Map(pins).into())
    }

    fn schema(&self) -> Json {
        json!({"type": "object", "additionalProperties": {"type": ["string", "object"]}})
    }
}

impl Form<Start> for Text {
    fn read(&self, node: &Node, _: &Context) -> Result<Start, Fault> {
        node.scalar("a place in the input")?.parse().map_err(|cause: &str| node.fault(cause))
    }

    fn show(&self, start: &Start) -> Option<Node> {
        Some(Node::text(start))
    }

    fn schema(&self) -> Json {
        json!({"type": "string", "pattern": "^end$|:[0-9]+(\\+[0-9]+)?$"})
    }
}

/// A stream's `pipeline` key.
#[derive(Clone, Debug, Default, PartialEq)]
struct Processing {
    thread_num: Option<usize>,
    processors: Vec<Processor>,
}

impl Section for Processing {
    #[rustfmt::skip]
    fn keys(&mut self) -> Vec<Key<'_>> {
        vec![
            key("thread_num", Maybe(Count), &mut self.thread_num,
                "How many threads decode; by default one per core, up to 8. Rows keep their order."),
            key("processors", List(ByType), &mut self.processors, "json_to_arrow, then batch. Each is optional."),
        ]
    }

    fn finish(&mut self) -> Result<(), String> {
        if !matches!(self.processors[..], [] | [_] | [Processor::JsonToArrow { .. }, Processor::Batch { .. }])
        {
            return Err("the processors are json_to_arrow, then batch, each at most once".into());
        }
        // Either processor may be the one that meets a conflict, so they share the setting.
        let mut given: Vec<_> = self.processors.iter_mut().filter_map(|each| *each.on_conflict()).collect();
        given.dedup();
        if given.len() > 1 {
            return Err(
                "the processors disagree on `on_conflict`; set it on one, and it holds for both".into()
            );
        }
        for processor in &mut self.processors {
            *processor.on_conflict() = Some(given.first().copied().unwrap_or(OnConflict::Fail));
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StreamConfig {
    /// The source, the start, the table and the window. `settings` adds the rest.
    base: StreamSettings,
    pipeline: Processing,
    /// Moved to `egress` once it is read.
    output: Vec<EgressConfig>,
    pub egress: Vec<EgressConfig>,
    pub error_output: Option<EgressConfig>,
    pub durability: Option<DurabilityConfig>,
}

impl Default for StreamConfig {
    fn default() -> Self {
        let base = StreamSettings::new(SourceOptions::Stdin);
        Self {
            base,
            pipeline: Processing::default(),
            output: Vec::new(),
            egress: Vec::new(),
            error_output: None,
            durability: None,
        }
    }
}

impl Section for StreamConfig {
    #[rustfmt::skip]
    fn keys(&mut self) -> Vec<Key<'_>> {
        vec![
            key("input", ByType, &mut self.base.input, "The source of the stream's messages.").required(),
            key("from", Maybe(Text), &mut self.base.selection.from,
                "Where in the input to go on, as an earlier run has printed it: FILE:LINE, or end."),
            key("table", Text, &mut self.base.table, "The table that the rows carry."),
            key("window", Count, &mut self.base.window, "The most messages that may be read and not yet confirmed."),
            key("pipeline", Nested, &mut self.pipeline, "How messages become batches."),
            key("output", List(Role::Stream), &mut self.output, "The stream's egress."),
            key("egress", List(Role::Stream), &mut self.egress, "The stream's egresses, in place of output."),
            key("error_output", Maybe(Role::Errors), &mut self.error_output,
                "Where rejected records go. Without it, one stops the stream."),
            key("durability", Maybe(Nested), &mut self.durability, "The stream's write-ahead log."),
        ]
    }

    fn finish(&mut self) -> Result<(), String> {
        if self.output.is_empty() == self.egress.is_empty() {
            return Err("a stream needs either `output` or `egress`".into());
        }
        if self.base.selection.from.is_some() && matches!(self.base.input, SourceOptions::Kafka(_)) {
            return Err("a kafka source takes no `from`, since it goes on from its group's offsets".into());
        }
        self.egress.append(&mut self.output);
        if let Some(topic) = self.topic_read_and_written() {
            return Err(format!(
                "the topic {topic:?} is both an input and an output, so the stream would never end"
            ));
        }
        for egress in &mut self.egress {
            let when = Role::Stream.show(egress).and_then(|shown| match &shown.get("when")?.value {
                Value::Text(text) | Value::Registered(text) => Some(text.clone()),
                _ => None,
            });
            egress.sink.inherit_app_id(when);
        }
        self.check_delta_tables()?;
        if let Some(on_conflict) = self.pipeline.processors.iter_mut().find_map(|each| *each.on_conflict()) {
            self.egress.iter_mut().for_each(|egress| egress.sink.inherit_on_conflict(on_conflict));
        }
        self.pipeline.thread_num.get_or_insert(self.base.thread_num);
        self.settings(&LimitsConfig::default()).check().map_err(|error| error.to_string())
    }
}

/// The table of the rows that `error_output` gets.
const REJECTED_TABLE: &str = "rejected";

/// The files that an egress writes the rows of `table` to.
pub(crate) fn output(egress: &EgressConfig, table: &str) -> Option<Output> {
    let Some((path, has_router)) = egress.sink.path() else {
        return matches!(egress.sink, SinkConfig::Stdout).then(|| Output::file(Path::new("-")));
    };
    Some(match egress.kind() {
        "parquet" | "delta" => Output::rolled(path, table, has_router, "parquet"),
        _ if path.to_string().ends_with('/') => Output::rolled(path, table, has_router, "jsonl"),
        _ => Output::appended(path, table),
    })
}

impl StreamConfig {
    /// Refuses what would have a Delta table take new rows for repeats.
    fn check_delta_tables(&self) -> Result<(), String> {
        let writers = Vec::from_iter(self.egress.iter().filter_map(|egress| egress.sink.delta_writer()));
        if (1..writers.len()).any(|index| writers[..index].contains(&writers[index])) {
            return Err("two egresses write to one Delta table under one app_id; give each its own".into());
        }
        let has_positions = matches!(self.base.input, SourceOptions::Kafka(_) | SourceOptions::File { .. });
        if !writers.is_empty() && self.durability.is_some() && has_positions {
            return Err("a stream from a topic or from files into a Delta table takes no `durability`: the source keeps \
                        its rows until the table has them, and the table's position could pass rows that wait in a log"
                .into());
        }
        Ok(())
    }

    /// How far the stream's Delta tables have come in each file, if it reads files.
    pub fn recorded_positions(&self) -> millpond_core::Result<Vec<recorded::Table>> {
        let egresses = self.egress.iter().filter(|_| matches!(self.base.input, SourceOptions::File { .. }));
        let read = |egress: &EgressConfig| {
            // Opening never waits for the store of an egress that is not required.
            let positions = egress.sink.recorded_positions(&self.base.table, egress.required)?;
            Some(positions.map_err(|error| error.at_egress(&egress.name)))
        };
        egresses.filter_map(read).collect()
    }

    fn topic_read_and_written(&self) -> Option<&String> {
        let SourceOptions::Kafka(source) = &self.base.input else { return None };
        let rejected = self.error_output.iter().map(|egress| (egress, REJECTED_TABLE));
        let mut written = self.egress.iter().map(|egress| (egress, &*self.base.table)).chain(rejected);
        written.find_map(|(egress, table)| {
            let SinkConfig::Kafka(sink) = &egress.sink else { return None };
            let is_same_cluster =
                sink.cluster.brokers.iter().any(|broker| source.cluster.brokers.contains(broker));
            let topic = sink.topic.to_string().replace("{table}", table);
            source.topics.iter().find(|read| is_same_cluster && !source.stop_at_end && **read == topic)
        })
    }

    pub fn settings(&self, limits: &LimitsConfig) -> StreamSettings {
        let mut stream = self.base.clone();
        stream.thread_num = self.pipeline.thread_num.unwrap_or(stream.thread_num);
        stream.max_line_bytes = limits.max_line_bytes;
        stream.max_depth = limits.max_depth;
        stream.max_columns = limits.engine.max_columns;
        let outputs = &mut stream.selection.outputs;
        outputs.extend(self.egress.iter().filter_map(|egress| output(egress, &self.base.table)));
        outputs.extend(self.error_output.iter().filter_map(|egress| output(egress, REJECTED_TABLE)));
        // With a log, the source waits for the log and not for the egresses.
        stream.rolls_files =
            outputs.iter().any(|output| matches!(output, Output::Folders(..))) && self.durability.is_none();
        outputs.extend(self.durability.iter().flat_map(|log| Output::log(&log.options().path)));
        stream.keeps_text =
            self.egress.iter().any(|egress| !matches!(egress.kind(), "parquet" | "delta" | "drop"));
        if let SourceOptions::Kafka(source) = &mut stream.input {
            source.has_positions = self.egress.iter().any(|egress| egress.sink.delta_writer().is_some());
            source.is_copied = self.egress.iter().any(|egress| match &egress.sink {
                SinkConfig::Kafka(sink) => sink.format == Format::Json,
                _ => false,
            });
        }
        for mut processor in self.pipeline.processors.iter().cloned() {
            let on_conflict = processor.on_conflict().unwrap_or(OnConflict::Fail);
            match processor {
                Processor::JsonToArrow { schema, records, .. } => {
                    stream.decode = Some(DecodeSettings { schema, on_conflict, records })
                }
                Processor::Batch { mut settings, .. } => {
                    // A decoder that rescues leaves the Batcher no conflict to meet.
                    if on_conflict != OnConflict::Rescue {
                        settings.on_conflict = on_conflict;
                    }
                    stream.batch = Some(settings);
                }
            }
        }
        stream
    }
}
