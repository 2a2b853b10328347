//! The configuration: how settings are read and checked, and how pipelines are opened from them.
//!
//! ```text
//! YAML ─► yaml.rs ─┐                                                   ┌─► pipelines and streams
//!                  ├─► tree.rs ─► validate.rs ─► serde ─► `Settings` ──┼─► printed settings
//! Builder's calls ─┘                   ▲                  (file.rs)    └─► schema.rs ─► editors
//!                                      └───────────────────────────────────────┘
//! ```
//!
//! Each key is a field of a struct that derives serde's traits and `JsonSchema`. The structs of sinks, of
//! sources and of the log are those that the connectors themselves use. `sinks.rs` lists the sinks.

mod egress;
mod file;
pub(crate) mod host;
mod identities;
mod limits;
pub(crate) mod metrics;
mod mistake;
mod processors;
mod schema;
mod simulation;
pub(crate) mod sinks;
mod stream;
pub(crate) mod tree;
mod validate;
mod variables;
pub(crate) mod yaml;

use std::fmt;

use arrow_schema::SchemaRef;
use millpond_connectors::wal;
use millpond_connectors::widening::FactsByPath;
use millpond_core::{Error, ErrorKind, Logger, Observer, Options, Pipeline, Result, union_schema};

use self::egress::EgressConfig;
pub(crate) use self::file::{PipelineConfig, Settings};
use self::identities::identities;
use self::simulation::SimulationConfig;
use crate::metrics::MetricsServer;
use crate::streams::{OpenStream, Streams};

/// Settings that have been checked. Making one opens no sink and starts no thread.
///
/// The builder, YAML and [`Builder::setup_egress`](crate::Builder::setup_egress) all make this one value. `Display` writes it as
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
    /// Opens the sinks under `egress`, and starts their threads.
    pub fn open(&self) -> Result<Pipeline> {
        if self.settings.egress.is_empty() {
            return Err(Error::new(ErrorKind::Config, "a pipeline needs at least one entry under `egress`"));
        }
        let server = self.bind_metrics()?;
        let pipeline = self.open_pipeline(self.settings.host_pipeline())?;
        if let Some(server) = server {
            server.serve(pipeline.stats_reader());
            pipeline.keep_until_closed(server);
        }
        Ok(pipeline)
    }

    /// Opens the sinks of everything under `streams`. [`Streams::run`] then reads the sources.
    pub fn open_streams(&self) -> Result<Streams> {
        if self.settings.streams.is_empty() {
            return Err(Error::new(ErrorKind::Config, "there is no entry under `streams`"));
        }
        let server = self.bind_metrics()?;
        let mut streams = Vec::new();
        for stream in &self.settings.streams {
            let mut settings = stream.settings.clone();
            settings.known = known_columns(stream.egress.iter(), &settings.table);
            settings.selection.recorded = stream.recorded_positions()?;
            streams.push(OpenStream { settings, pipeline: self.open_pipeline(stream.into())? });
        }
        Ok(Streams::new(streams, server))
    }

    /// A JSON Schema of the YAML form, for editors.
    pub fn json_schema() -> String {
        format!("{:#}\n", Settings::schema_for_editors().as_value())
    }

    /// The columns that every row of `table` must agree with, because a destination that gets every row
    /// already has them.
    #[doc(hidden)]
    pub fn folder_columns(&self, table: &str) -> Option<SchemaRef> {
        known_columns(self.strict_egresses(), table)
    }

    /// What those destinations know about the values in the columns of [`Self::folder_columns`].
    #[doc(hidden)]
    pub fn folder_facts(&self, table: &str) -> FactsByPath {
        let mut all = FactsByPath::new();
        let required = self.strict_egresses().filter(|egress| egress.is_required());
        for (path, facts) in required.filter_map(|egress| egress.sink.known_facts(table)).flatten() {
            *all.entry(path).or_default() |= facts;
        }
        all
    }

    /// Whether each publish waits for the write-ahead log to be synced.
    #[doc(hidden)]
    pub fn syncs_each_record(&self) -> bool {
        self.settings.durability.as_ref().is_some_and(|log| log.sync != wal::SyncMode::Periodic)
    }

    /// The egresses that get every record, and that fail at a record whose types conflict with their columns.
    fn strict_egresses(&self) -> impl Iterator<Item = &EgressConfig> {
        self.settings
            .egress
            .iter()
            .filter(|egress| egress.takes_every_record() && !egress.sink.keeps_conflicts())
    }

    /// Call this before any sink is opened, so that an address which is taken leaves nothing behind.
    pub(crate) fn bind_metrics(&self) -> Result<Option<MetricsServer>> {
        self.settings
            .metrics
            .as_ref()
            .map(|metrics| MetricsServer::bind(&metrics.listen, &self.log))
            .transpose()
    }

    pub(crate) fn open_pipeline(&self, pipeline: PipelineConfig) -> Result<Pipeline> {
        let PipelineConfig { egress, error_output, durability, simulation } = pipeline;
        let mut options = Options::default();
        options.simulation = simulation
            .map(SimulationConfig::options)
            .transpose()
            .map_err(|mistake| mistake.into_error(None))?;
        // The log is opened before the sinks, so that a second process on the same log touches none of them.
        options.wal = durability.map(|log| wal::open(log, identities(egress), &self.log)).transpose()?;
        options.egress = egress.iter().map(|egress| egress.open(&self.log)).collect::<Result<_>>()?;
        options.error_output = error_output.map(|egress| egress.open(&self.log)).transpose()?;
        options.limits = self.settings.limits.engine.clone();
        options.log = self.log.clone();
        options.on_flush = self.on_flush.clone();
        options.json_lines = Some(millpond_connectors::json::json_lines);
        Pipeline::open(options)
    }
}

impl PartialEq for Config {
    fn eq(&self, other: &Self) -> bool {
        self.settings == other.settings
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.settings, f)
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.settings, f)
    }
}

/// The columns that the destinations of `egresses` already have. Where two disagree, the first wins.
fn known_columns<'a>(egresses: impl Iterator<Item = &'a EgressConfig>, table: &str) -> Option<SchemaRef> {
    // Looking into the destination of a best-effort egress could hold up the open.
    let schemas = egresses.filter(|egress| egress.is_required()).filter_map(|egress| {
        let written = egress.sink.known_columns(table)?;
        Some(SchemaRef::new(egress.columns.with_old_names(&written)))
    });
    schemas.reduce(|first, next| union_schema(&first, &next).map_or(first, SchemaRef::new))
}
