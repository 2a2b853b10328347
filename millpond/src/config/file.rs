//! The top level of a configuration: one typed value, from which reading, printing and the schema come.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;
use std::{fmt, iter};

use millpond_connectors::wal::WalOptions;
use millpond_core::BatchingOptions;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::egress::{EgressConfig, EgressContext, EgressRole, inherit_batching};
use super::host::HostObjects;
use super::limits::LimitsConfig;
use super::metrics::MetricsConfig;
use super::mistake::Mistake;
use super::simulation::SimulationConfig;
use super::stream::StreamConfig;
use super::tree::ConfigNode;
use super::{schema, validate};

/// The settings of a pipeline, of streams, or of both.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Settings {
    /// The clock of a simulation.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-reads-null" = true))]
    pub simulation: Option<SimulationConfig>,
    /// The defaults of every egress.
    batching: BatchingOptions,
    /// The largest input that is accepted.
    pub limits: LimitsConfig,
    /// The egresses of the pipeline that a host, or `millpond replay`, opens.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub egress: Vec<EgressConfig>,
    /// Where that pipeline's rejected records go.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("not" = {"type": "object", "required": ["when"]}))]
    pub error_output: Option<EgressConfig>,
    /// That pipeline's write-ahead log.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-reads-null" = true))]
    pub durability: Option<WalOptions>,
    /// The streams that `millpond run` runs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub streams: Vec<StreamConfig>,
    /// An HTTP endpoint for Prometheus and for health checks.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-reads-null" = true))]
    pub metrics: Option<MetricsConfig>,
}

/// The parts of the settings that make one pipeline: the host's, or a stream's.
#[derive(Clone, Copy)]
pub(crate) struct PipelineConfig<'a> {
    pub egress: &'a [EgressConfig],
    pub error_output: Option<&'a EgressConfig>,
    pub durability: Option<&'a WalOptions>,
    pub simulation: Option<&'a SimulationConfig>,
}

impl<'a> From<&'a StreamConfig> for PipelineConfig<'a> {
    fn from(stream: &'a StreamConfig) -> Self {
        Self {
            egress: &stream.egress,
            error_output: stream.error_output.as_ref(),
            durability: stream.durability.as_ref(),
            simulation: None,
        }
    }
}

static DERIVED_SCHEMA: LazyLock<Schema> = LazyLock::new(schema::derived::<Settings>);

impl Settings {
    pub fn read(root: &ConfigNode, host: &HostObjects) -> Result<Self, Mistake> {
        let mut json = validate::file(root, DERIVED_SCHEMA.as_value())?;
        let batching = json["batching"].clone();
        for_each_egress(&mut json, false, &|egress, is_in_stream| {
            inherit_batching(egress, &batching, is_in_stream)
        });
        let mut settings: Self =
            serde_json::from_value(json).map_err(|error| root.mistake(error.to_string()))?;
        settings.resolve(host).map_err(|mistake| root.locate(mistake))?;
        Ok(settings)
    }

    pub(super) fn schema_for_editors() -> Schema {
        schema::for_editors(DERIVED_SCHEMA.clone(), schema::derived::<EgressConfig>())
    }

    /// Checks the rules that concern several keys, and fills in the values that follow from other keys.
    fn resolve(&mut self, host: &HostObjects) -> Result<(), Mistake> {
        if let Some(simulation) = &self.simulation {
            simulation.options().map_err(|mistake| mistake.within("simulation"))?;
        }
        self.batching.check().map_err(|error| Mistake::at("batching", error))?;
        self.limits.check().map_err(|error| Mistake::at("limits", error))?;
        if let Some(log) = &self.durability {
            log.check().map_err(|error| Mistake::at("durability", error))?;
        }
        if let Some(metrics) = &mut self.metrics {
            *metrics = MetricsConfig::listening_at(&metrics.listen)
                .map_err(|message| Mistake::at("listen", message).within("metrics"))?;
        }
        let context = &mut EgressContext {
            host,
            simulates: self.simulation.is_some(),
            goes_live: self.simulation.as_ref().is_some_and(|simulation| simulation.go_live_at.is_some()),
            claims: HashSet::new(),
        };
        for (position, egress) in self.egress.iter_mut().enumerate() {
            egress
                .resolve(EgressRole::Pipeline, context)
                .map_err(|mistake| mistake.within(position).within("egress"))?;
        }
        if let Some(egress) = &mut self.error_output {
            egress
                .resolve(EgressRole::ErrorOutput, context)
                .map_err(|mistake| mistake.within("error_output"))?;
        }
        for (position, stream) in self.streams.iter_mut().enumerate() {
            stream
                .resolve(&self.limits, context)
                .map_err(|mistake| mistake.within(position).within("streams"))?;
        }
        if self.egress.is_empty() {
            if self.streams.is_empty() {
                return Err("the configuration has neither `egress` nor `streams`".into());
            } else if self.error_output.is_some() {
                return Err("a stream's `error_output` belongs inside the stream, beside its `input`".into());
            } else if self.durability.is_some() {
                return Err("a stream's `durability` belongs inside the stream, beside its `input`".into());
            }
        }
        self.name_egresses();
        Ok(self.streams.iter().try_for_each(StreamConfig::check_columns_of_opaque_messages)?)
    }

    /// Names each egress that has no name after its type: `parquet`, `parquet-2` and so on.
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
        for (egresses, error_output) in iter::once((&mut self.egress, &mut self.error_output)).chain(streams)
        {
            for egress in egresses {
                let stem = egress.sink.type_name().into();
                name(egress, stem);
            }
            if let Some(egress) = error_output {
                name(egress, "error_output".into());
            }
        }
    }

    /// The pipeline that a host opens. It has no egress if the configuration has only streams.
    pub fn host_pipeline(&self) -> PipelineConfig<'_> {
        PipelineConfig {
            egress: &self.egress,
            error_output: self.error_output.as_ref(),
            durability: self.durability.as_ref(),
            simulation: self.simulation.as_ref(),
        }
    }

    /// The host's pipeline, and then that of each stream.
    pub fn pipelines(&self) -> impl Iterator<Item = PipelineConfig<'_>> {
        iter::once(self.host_pipeline()).chain(self.streams.iter().map(PipelineConfig::from))
    }

    /// Every egress of every pipeline, error outputs included.
    pub fn egresses(&self) -> impl Iterator<Item = &EgressConfig> {
        self.pipelines().flat_map(|pipeline| pipeline.egress.iter().chain(pipeline.error_output))
    }
}

/// Calls `visit` with each egress in the JSON of a file or a stream, and with whether it gets a stream's rows.
fn for_each_egress(section: &mut Json, is_stream: bool, visit: &dyn Fn(&mut Json, bool)) {
    for (key, value) in section.as_object_mut().into_iter().flatten() {
        match (key.as_str(), value) {
            ("streams", Json::Array(streams)) => {
                streams.iter_mut().for_each(|stream| for_each_egress(stream, true, visit))
            }
            ("egress" | "output", Json::Array(egresses)) => {
                egresses.iter_mut().for_each(|egress| visit(egress, is_stream))
            }
            ("error_output", egress) => visit(egress, false),
            _ => {}
        }
    }
}

/// YAML that reads back as the same settings, apart from the secrets.
impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = serde_saphyr::ser_options! { prefer_block_scalars: false, compact_list_indent: false };
        let yaml = serde_saphyr::to_string_with_options(self, options).map_err(|_| fmt::Error)?;
        // Without the escape, text that looks like a variable would be filled in when it is read again.
        f.write_str(&yaml.replace("${", "$${"))
    }
}
