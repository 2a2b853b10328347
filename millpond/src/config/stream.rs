//! The settings of a stream.

use millpond_connectors::kafka::MessageFormat;
use millpond_connectors::recorded;
use millpond_connectors::source::{Output, SourceOptions};
use millpond_connectors::wal::WalOptions;
use millpond_core::metadata::OPAQUE_COLUMN;
use millpond_core::settings::quote;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::egress::{EgressConfig, EgressContext, EgressRole};
use super::limits::LimitsConfig;
use super::mistake::Mistake;
use super::processors::ProcessorsConfig;
use super::sinks::SinkConfig;
use crate::stream::StreamSettings;

/// The table of the rows that `error_output` gets.
const REJECTED_TABLE: &str = "rejected";

/// A source, its processors and its egresses.
#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
#[schemars(extend("required" = ["input"]))]
pub(crate) struct StreamConfig {
    /// The source of the stream's messages.
    input: SourceOptions,
    /// Where in the input to go on, as an earlier run has printed it: FILE:LINE, or end.
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<String>,
    /// The table that the rows carry.
    table: String,
    /// The most messages that may be read and not yet confirmed.
    window: usize,
    /// How messages become batches.
    pipeline: ProcessorsConfig,
    /// The stream's egress.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    output: Vec<EgressConfig>,
    /// The stream's egresses, in place of `output`.
    pub egress: Vec<EgressConfig>,
    /// Where rejected records go. Without this egress, a rejected record stops the stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("not" = {"type": "object", "required": ["when"]}))]
    pub error_output: Option<EgressConfig>,
    /// The stream's write-ahead log.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-reads-null" = true))]
    pub durability: Option<WalOptions>,
    /// What the stream runs with. `resolve` works this out from the keys above.
    #[serde(skip)]
    pub settings: StreamSettings,
}

impl Default for StreamConfig {
    fn default() -> Self {
        let settings = StreamSettings::new(SourceOptions::Stdin);
        Self {
            input: settings.input.clone(),
            from: None,
            table: settings.table.clone(),
            window: settings.window,
            pipeline: ProcessorsConfig::default(),
            output: Vec::new(),
            egress: Vec::new(),
            error_output: None,
            durability: None,
            settings,
        }
    }
}

impl StreamConfig {
    /// Checks the stream, moves `output` to `egress`, and fills in `settings`.
    pub(super) fn resolve(
        &mut self,
        limits: &LimitsConfig,
        context: &mut EgressContext,
    ) -> Result<(), Mistake> {
        if let SourceOptions::Kafka(source) = &self.input {
            source.check().map_err(|error| Mistake::at("input", error))?;
            if self.from.is_some() {
                return Err(
                    "a kafka source takes no `from`, since it goes on from its group's offsets".into()
                );
            }
        }
        self.settings = limits.stream_from(self.input.clone());
        self.settings.table = self.table.clone();
        self.settings.window = self.window;
        self.settings.selection.from =
            self.from.as_deref().map(str::parse).transpose().map_err(|cause| Mistake::at("from", cause))?;
        let on_conflict =
            self.pipeline.resolve(&mut self.settings).map_err(|mistake| mistake.within("pipeline"))?;

        if self.output.is_empty() == self.egress.is_empty() {
            return Err("a stream needs either `output` or `egress`".into());
        }
        let key = if self.output.is_empty() { "egress" } else { "output" };
        self.egress.append(&mut self.output);
        for (position, egress) in self.egress.iter_mut().enumerate() {
            let resolved = egress.resolve(EgressRole::Stream(on_conflict), context);
            resolved.map_err(|mistake| mistake.within(position).within(key))?;
        }
        if let Some(egress) = &mut self.error_output {
            egress
                .resolve(EgressRole::ErrorOutput, context)
                .map_err(|mistake| mistake.within("error_output"))?;
        }
        if let Some(log) = &self.durability {
            log.check().map_err(|error| Mistake::at("durability", error))?;
        }
        self.refuse_topic_loop()?;
        self.check_position_stores()?;
        self.adapt_to_egresses();
        Ok(self.settings.check()?)
    }

    /// Each egress, the error output included, with the table of the rows that it gets.
    fn egresses_with_tables(&self) -> impl Iterator<Item = (&EgressConfig, &str)> {
        let rejected = self.error_output.iter().map(|egress| (egress, REJECTED_TABLE));
        self.egress.iter().map(|egress| (egress, &*self.table)).chain(rejected)
    }

    /// Tells the stream what its egresses need, and which files it must not read.
    fn adapt_to_egresses(&mut self) {
        let mut outputs = Vec::from_iter(
            self.egresses_with_tables().filter_map(|(egress, table)| egress.sink.output(table)),
        );
        let (stream, sinks) = (&mut self.settings, || self.egress.iter().map(|egress| &egress.sink));
        // With a log, the source waits for the log and not for the egresses.
        stream.rolls_files =
            outputs.iter().any(|output| matches!(output, Output::Folders(..))) && self.durability.is_none();
        outputs.extend(self.durability.iter().flat_map(|log| Output::log(&log.path)));
        stream.selection.outputs = outputs;
        stream.keeps_text = sinks().any(|sink| sink.may_write_json());
        if let SourceOptions::Kafka(source) = &mut stream.input {
            source.has_positions = sinks().any(|sink| sink.position_store().is_some());
            source.is_copied = sinks()
                .any(|sink| matches!(sink, SinkConfig::Kafka(sink) if sink.format == MessageFormat::Json));
        }
    }

    fn refuse_topic_loop(&self) -> Result<(), String> {
        let SourceOptions::Kafka(source) = &self.input else { return Ok(()) };
        for (egress, table) in self.egresses_with_tables() {
            let SinkConfig::Kafka(sink) = &egress.sink else { continue };
            let is_same_cluster =
                sink.cluster.brokers.iter().any(|broker| source.cluster.brokers.contains(broker));
            let topic = sink.topic.to_string().replace("{table}", table);
            if is_same_cluster && !source.stop_at_end && source.topics.contains(&topic) {
                return Err(format!(
                    "the topic {topic:?} is both an input and an output, so the stream would never end"
                ));
            }
        }
        Ok(())
    }

    /// Refuses settings with which a Delta table would take new rows for repeats.
    fn check_position_stores(&self) -> Result<(), &'static str> {
        let stores = Vec::from_iter(self.egress.iter().filter_map(|egress| egress.sink.position_store()));
        if (1..stores.len()).any(|index| stores[..index].contains(&stores[index])) {
            return Err("two egresses write to one Delta table under one app_id; give each its own");
        }
        let has_positions = matches!(self.input, SourceOptions::Kafka(_) | SourceOptions::File { .. });
        if !stores.is_empty() && self.durability.is_some() && has_positions {
            return Err(
                "a stream from a topic or from files into a Delta table takes no `durability`: the source keeps \
                        its rows until the table has them, and the table's position could pass rows that wait in a log",
            );
        }
        Ok(())
    }

    /// Refuses `columns` that name a field of a message that is not decoded, since the message would be
    /// written whole.
    pub(super) fn check_columns_of_opaque_messages(&self) -> Result<(), String> {
        for egress in self.egress.iter().filter(|_| self.settings.decode.is_none()) {
            let is_field = |path: &&str| *path != OPAQUE_COLUMN && !path.starts_with("kafka_");
            if let Some(path) = egress.columns.paths().find(is_field) {
                let (name, path) = (&egress.name, quote(path));
                return Err(format!(
                    "the `columns` of egress {name:?} names the field {path}, so its stream needs json_to_arrow"
                ));
            }
        }
        Ok(())
    }

    /// How far the stream's Delta tables have come in each file, if the stream reads files.
    pub(super) fn recorded_positions(&self) -> millpond_core::Result<Vec<recorded::TableProgress>> {
        let egresses = self.egress.iter().filter(|_| matches!(self.input, SourceOptions::File { .. }));
        let read = |egress: &EgressConfig| {
            // Opening never waits for the store of an egress that is not required.
            let positions = egress.sink.recorded_positions(&self.table, egress.is_required())?;
            Some(positions.map_err(|error| error.at_egress(&egress.name)))
        };
        egresses.filter_map(read).collect()
    }
}
