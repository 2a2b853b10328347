//! Checked settings, and the one reader that makes them.
//!
//! ```text
//! YAML ─► yaml.rs ─┐
//!                  ├─► tree of nodes ─► key tables ─► Config ─► Pipeline, Streams
//! Builder's calls ─┘                        └─► printed settings, JSON Schema
//! ```

mod columns;
#[cfg(feature = "delta")]
mod delta;
mod durability;
mod egress;
pub(crate) mod forms;
pub(crate) mod host;
mod kafka;
mod keys;
mod metrics;
pub(crate) mod node;
#[cfg(feature = "parquet")]
mod parquet;
mod s3;
mod simulation;
mod sink;
mod stream;
pub(crate) mod yaml;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::Path;

use arrow_schema::SchemaRef;
use millpond_connectors::json::widening::FactsByPath;
use millpond_connectors::source::SourceOptions;
use millpond_connectors::wal;
use millpond_core::{
    Batching, Error, ErrorKind, Limits, Logger, Observer, Options, Pipeline, Result, union_schema,
};
use serde_json::json;

use self::durability::DurabilityConfig;
use self::egress::{EgressConfig, Role};
use self::forms::{Bytes, Count};
use self::host::Registry;
use self::keys::{Context, Fields, Form, Key, List, Maybe, Nested, Section, key};
use self::metrics::MetricsConfig;
use self::node::{Fault, Node};
use self::simulation::SimulationConfig;
use self::stream::StreamConfig;
use crate::metrics::MetricsServer;
use crate::stream::StreamSettings;
use crate::{Builder, Streams};

/// Settings that have been checked. Making one opens no sink and starts no thread.
///
/// The builder, YAML and [`Builder::setup_egress`] all make this one value. `Display` writes it as
/// YAML, with every default filled in. Two are equal if their settings are; host functions are
/// compared by their registered names, and those with no name by identity.
///
/// ```
/// use millpond::{Builder, Config, Egress};
///
/// let read = Config::from_yaml("egress: [{type: stdout, batch_size: 10_000}]")?;
/// let built = Builder::new().add_egress(Egress::stdout().batch_size(10_000)).build()?;
/// assert_eq!(read, built);
/// # Ok::<(), millpond::Error>(())
/// ```
#[derive(Clone)]
pub struct Config {
    pub(crate) settings: Settings,
    pub(crate) log: Logger,
    pub(crate) on_flush: Option<Observer>,
}

impl Config {
    /// Reads YAML text. To register host functions or change a setting, use [`Builder::from_yaml`].
    pub fn from_yaml(text: &str) -> Result<Self> {
        Builder::from_yaml(text)?.build()
    }

    /// Reads a YAML file. Paths in it count from the working directory.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Builder::from_file(path)?.build()
    }

    /// Opens the sinks under `egress`, and starts their threads.
    pub fn open(&self) -> Result<Pipeline> {
        let Settings { egress, error_output, simulation, durability, .. } = &self.settings;
        if egress.is_empty() {
            return Err(Error::new(ErrorKind::Config, "a pipeline needs at least one entry under `egress`"));
        }
        let server = self.bind_metrics()?;
        let pipeline =
            self.open_pipeline(egress, error_output.as_ref(), simulation.as_ref(), durability.as_ref())?;
        if let Some(server) = server {
            server.serve(pipeline.stats_reader());
            pipeline.keep_until_closed(server);
        }
        Ok(pipeline)
    }

    /// It comes before the sinks, so that an address which is taken leaves nothing behind.
    fn bind_metrics(&self) -> Result<Option<MetricsServer>> {
        self.settings.metrics.as_ref().map(|metrics| metrics.bind(&self.log)).transpose()
    }

    /// The columns that every row of `table` must agree with, since a folder that gets them all has those.
    #[doc(hidden)]
    pub fn folder_columns(&self, table: &str) -> Option<SchemaRef> {
        known_columns(&Vec::from_iter(self.strict_egresses().cloned()), table)
    }

    /// The facts of the values that the folders of [`Self::folder_columns`] have.
    #[doc(hidden)]
    pub fn folder_facts(&self, table: &str) -> FactsByPath {
        let mut all = FactsByPath::new();
        let required = self.strict_egresses().filter(|egress| egress.required);
        for (path, facts) in required.filter_map(|egress| egress.sink.known_facts(table)).flatten() {
            *all.entry(path).or_default() |= facts;
        }
        all
    }

    /// The egresses that get every record, and end at one whose types conflict with their columns.
    fn strict_egresses(&self) -> impl Iterator<Item = &EgressConfig> {
        self.settings
            .egress
            .iter()
            .filter(|egress| egress.takes_every_record() && !egress.sink.takes_conflicts())
    }

    /// Whether each publish waits for the write-ahead log to be synced.
    #[doc(hidden)]
    pub fn syncs_each_record(&self) -> bool {
        self.settings.durability.as_ref().is_some_and(|log| log.options().sync != wal::SyncMode::Periodic)
    }

    /// Opens the sinks of everything under `streams`. [`Streams::run`] then reads the sources.
    pub fn open_streams(&self) -> Result<Streams> {
        let Settings { streams, limits, .. } = &self.settings;
        if streams.is_empty() {
            return Err(Error::new(ErrorKind::Config, "there is no entry under `streams`"));
        }
        let open = |stream: &StreamConfig| {
            let mut settings = stream.settings(limits);
            settings.known = known_columns(&stream.egress, &settings.table);
            settings.selection.recorded = stream.recorded_positions()?;
            Ok((
                settings,
                self.open_pipeline(
                    &stream.egress,
                    stream.error_output.as_ref(),
                    None,
                    stream.durability.as_ref(),
                )?,
            ))
        };
        let server = self.bind_metrics()?;
        Ok(Streams::new(streams.iter().map(open).collect::<Result<_>>()?, server))
    }

    /// Opens each pipeline that has a log, as a stream whose source is empty. Also says whether
    /// damage was passed over.
    #[cfg(feature = "command")]
    pub(crate) fn open_logs(&self, skip_damage: bool) -> Result<(Streams, bool)> {
        let Settings { egress, error_output, simulation, durability, streams, .. } = &self.settings;
        let streams =
            streams.iter().map(|stream| (&stream.egress, &stream.error_output, None, &stream.durability));
        let (mut opened, mut damaged, server) = (Vec::new(), 0, self.bind_metrics()?);
        for (egress, errors, simulation, log) in
            [(egress, error_output, simulation.as_ref(), durability)].into_iter().chain(streams)
        {
            let Some(log) = log else { continue };
            if !log.options().path.is_dir() {
                return Err(Error::new(
                    ErrorKind::Config,
                    format!("there is no log in {}", log.options().path.display()),
                ));
            }
            if skip_damage {
                damaged += wal::salvage(&log.options(), &self.log)?;
            }
            let nothing = StreamSettings::new(SourceOptions::Memory { messages: Vec::new() });
            opened.push((nothing, self.open_pipeline(egress, errors.as_ref(), simulation, Some(log))?));
        }
        if opened.is_empty() {
            return Err(Error::new(ErrorKind::Config, "the configuration has no `durability` section"));
        }
        Ok((Streams::new(opened, server), damaged > 0))
    }

    /// Puts the `address` of `--metrics`, if there is one, in place of the `metrics` section.
    #[cfg(feature = "command")]
    pub(crate) fn with_metrics_flag(mut self, address: Option<&str>) -> Result<Self> {
        if let Some(address) = address {
            self.settings.metrics = Some(MetricsConfig::of_flag(address)?);
        }
        Ok(self)
    }

    /// Opens each pipeline with sinks that discard, to meet whatever only the engine refuses.
    #[cfg(feature = "command")]
    pub(crate) fn rehearse(&self) -> Result<()> {
        let Settings { egress, simulation, streams, .. } = &self.settings;
        let streams = streams.iter().map(|stream| (&stream.egress, None));
        for (egress, simulation) in [(egress, simulation.as_ref())].into_iter().chain(streams) {
            let mut harmless = egress.clone();
            harmless.iter_mut().for_each(|egress| egress.sink = sink::SinkConfig::Drop);
            if !harmless.is_empty() {
                self.open_pipeline(&harmless, None, simulation, None)?;
            }
        }
        Ok(())
    }

    fn open_pipeline(
        &self,
        egress: &[EgressConfig],
        error_output: Option<&EgressConfig>,
        simulation: Option<&SimulationConfig>,
        durability: Option<&DurabilityConfig>,
    ) -> Result<Pipeline> {
        let mut options = Options::default();
        options.simulation = simulation.map(SimulationConfig::settings).transpose()?;
        // Before the sinks, so that a second process on the same log touches none of them.
        options.wal = durability
            .map(|log| wal::open(&log.options(), egress::identities(egress), &self.log))
            .transpose()?;
        options.egress = egress.iter().map(|egress| egress.open(&self.log)).collect::<Result<_>>()?;
        options.error_output = error_output.map(|egress| egress.open(&self.log)).transpose()?;
        options.limits = self.settings.limits.engine.clone();
        options.log = self.log.clone();
        options.on_flush = self.on_flush.clone();
        Pipeline::open(options)
    }

    /// A JSON Schema of the YAML form, for editors.
    pub fn json_schema() -> String {
        let mut schema = keys::object_schema(&Settings::default().keys());
        schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
        schema["title"] = "Millpond configuration".into();
        schema["patternProperties"] = json!({"^x-": {"description": "A place for anchors. It is not read."}});
        schema["definitions"] = egress::definitions();
        format!("{schema:#}\n")
    }
}

impl PartialEq for Config {
    fn eq(&self, other: &Self) -> bool {
        self.settings == other.settings
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.fmt(f)
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        keys::show(None, &self.settings.clone().keys()).write_yaml(&mut text, 0)?;
        f.write_str(&text)
    }
}

/// The top level of a file. A new section is a field and a key.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Settings {
    pub simulation: Option<SimulationConfig>,
    batching: Batching,
    pub limits: LimitsConfig,
    pub egress: Vec<EgressConfig>,
    error_output: Option<EgressConfig>,
    pub durability: Option<DurabilityConfig>,
    pub streams: Vec<StreamConfig>,
    metrics: Option<MetricsConfig>,
}

impl Section for Settings {
    #[rustfmt::skip]
    fn keys(&mut self) -> Vec<Key<'_>> {
        vec![
            key("simulation", Maybe(Nested), &mut self.simulation, "The clock of a simulation."),
            key("batching", Nested, &mut self.batching, "The defaults of every egress."),
            key("limits", Nested, &mut self.limits, "The largest input that is accepted."),
            key("egress", List(Role::Pipeline), &mut self.egress,
                "The egresses of the pipeline that a host, or `millpond replay`, opens."),
            key("error_output", Maybe(Role::Errors), &mut self.error_output,
                "Where that pipeline's rejected records go."),
            key("durability", Maybe(Nested), &mut self.durability, "That pipeline's write-ahead log."),
            key("streams", List(Nested), &mut self.streams, "What `millpond run` runs."),
            key("metrics", Maybe(Nested), &mut self.metrics, "An HTTP endpoint for Prometheus and for health checks."),
        ]
    }

    fn finish(&mut self) -> Result<(), String> {
        if self.egress.is_empty() && self.streams.is_empty() {
            return Err("the configuration has neither `egress` nor `streams`".into());
        }
        if self.egress.is_empty() && self.error_output.is_some() {
            return Err("a stream's `error_output` belongs inside the stream, beside its `input`".into());
        }
        if self.egress.is_empty() && self.durability.is_some() {
            return Err("a stream's `durability` belongs inside the stream, beside its `input`".into());
        }
        self.name_egresses();
        let opaque = self.streams.iter().filter(|stream| stream.settings(&self.limits).decode.is_none());
        opaque
            .flat_map(|stream| &stream.egress)
            .try_for_each(|egress| columns::check_for_opaque_messages(&egress.name, &egress.columns))
    }
}

impl Settings {
    pub fn read(root: &Node, registry: &Registry) -> Result<Self, Fault> {
        let mut fields = Fields::of(root)?;
        fields.retain(|key| !key.starts_with("x-"));
        // Egresses depend on these two sections, wherever they stand.
        let mut context = Context::new(registry);
        if let Some(node) = root.get("batching") {
            context.batching = Nested.read(node, &context).map_err(|fault| fault.within("batching"))?;
        }
        let go_live_at = root.get("simulation").and_then(|section| section.get("go_live_at"));
        context.goes_live = go_live_at.is_some_and(|node| !node.is_null());
        context.simulates = root.get("simulation").is_some_and(|node| !node.is_null());
        let mut settings = Self::default();
        fields.read(settings.keys(), &context)?;
        settings.finish().map_err(|message| root.fault(message))?;
        Ok(settings)
    }

    /// Every egress of the pipeline and of the streams, error outputs included.
    pub fn egresses(&self) -> impl Iterator<Item = &EgressConfig> {
        let streams = self.streams.iter().flat_map(|stream| stream.egress.iter().chain(&stream.error_output));
        self.egress.iter().chain(&self.error_output).chain(streams)
    }

    /// The settings of each stream, in order.
    #[cfg(feature = "command")]
    pub fn stream_settings(&self) -> Vec<StreamSettings> {
        self.streams.iter().map(|stream| stream.settings(&self.limits)).collect()
    }

    /// The files that the pipeline's own egresses write the rows of `tables` to.
    #[cfg(feature = "command")]
    pub fn outputs(&self, tables: &[&str]) -> Vec<millpond_connectors::source::Output> {
        let egresses = self.egress.iter().chain(&self.error_output);
        egresses.flat_map(|egress| tables.iter().filter_map(|table| stream::output(egress, table))).collect()
    }

    /// Calls an egress that has no name by its type: `parquet`, `parquet-2` and so on.
    fn name_egresses(&mut self) {
        let mut taken: HashSet<_> = self.egresses().map(|egress| egress.name.clone()).collect();
        let mut counts = HashMap::<String, usize>::new();
        let mut name = |egress: &mut EgressConfig, stem: String| {
            while egress.name.is_empty() {
                let count = counts.entry(stem.clone()).or_default();
                *count += 1;
                let candidate = if *count == 1 { stem.clone() } else { format!("{stem}-{count}") };
                if taken.insert(candidate.clone()) {
                    egress.name = candidate;
                }
            }
        };
        let streams = self.streams.iter_mut().map(|stream| (&mut stream.egress, &mut stream.error_output));
        for (egresses, errors) in [(&mut self.egress, &mut self.error_output)].into_iter().chain(streams) {
            for egress in egresses {
                let stem = egress.kind().into();
                name(egress, stem);
            }
            if let Some(egress) = errors {
                name(egress, "error_output".into());
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LimitsConfig {
    engine: Limits,
    pub max_line_bytes: usize,
    pub max_depth: usize,
}

impl Default for LimitsConfig {
    fn default() -> Self {
        let StreamSettings { max_line_bytes, max_depth, .. } = StreamSettings::new(SourceOptions::Stdin);
        Self { engine: Limits::default(), max_line_bytes, max_depth }
    }
}

impl Section for LimitsConfig {
    #[rustfmt::skip]
    fn keys(&mut self) -> Vec<Key<'_>> {
        vec![
            key("max_line_bytes", Bytes, &mut self.max_line_bytes, "The longest message of a source."),
            key("max_row_bytes", Bytes, &mut self.engine.max_row_bytes, "The largest row that a host may publish."),
            key("max_depth", Count, &mut self.max_depth, "How deep JSON objects and arrays may nest."),
            key("max_columns", Count, &mut self.engine.max_columns, "The most columns, nested ones included."),
            key("max_layouts", Count, &mut self.engine.max_layouts, "The most layouts in one pipeline."),
        ]
    }

    fn finish(&mut self) -> Result<(), String> {
        self.engine
            .check()
            .and(StreamConfig::default().settings(self).check())
            .map_err(|error| error.to_string())
    }
}

/// The columns that the folders of `egresses` already have. Where two folders disagree, the first wins.
fn known_columns(egresses: &[EgressConfig], table: &str) -> Option<SchemaRef> {
    // Looking into the folder of a best-effort egress could hold up the open.
    let schemas = egresses
        .iter()
        .filter(|egress| egress.required)
        .filter_map(|egress| Some(egress.columns.with_old_names(&*egress.sink.known_columns(table)?).into()));
    schemas.reduce(|first: SchemaRef, next| union_schema(&first, &next).map_or(first, Into::into))
}
