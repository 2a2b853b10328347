//! The settings of an egress.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use millpond_connectors::sink::InheritedSettings;
use millpond_core::settings::{HostRef, Notation, Optional, Seconds};
use millpond_core::{
    BatchingOptions, EgressOptions, Expression, HostPredicate, Logger, OnConflict, Projection, Record,
    Result, When, one_line,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value as Json;

use super::host::{HostObjects, look_up};
use super::mistake::Mistake;
use super::sinks::SinkConfig;

/// An egress of a stream that has none of these keys passes its batches on as they are.
const REBATCHING_KEYS: [&str; 2] = ["batch_size", "flush_interval"];

/// A sink, with the records that it takes and the batches that it gets.
#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
pub(crate) struct EgressConfig {
    /// What reports and messages call the egress. The default is its type.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip)]
    pub is_named: IsNamed,
    #[serde(flatten)]
    pub sink: SinkConfig,
    /// Which records the egress takes: history, live, an expression or `!host NAME`. By default it takes all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("format" = "predicate"))]
    when: Option<String>,
    /// `when`, once it has been parsed. It stays `Always` for a host's predicate.
    #[serde(skip)]
    condition: When,
    #[serde(skip)]
    host_predicate: Option<HostRef<HostPredicate>>,
    /// If false, the egress drops records while its sink is down, and holds up or fails nothing else.
    #[serde(skip_serializing_if = "Option::is_none")]
    required: Option<bool>,
    /// Records that have waited longer than this many seconds are dropped.
    #[serde(default, with = "Optional::<Seconds>", skip_serializing_if = "Option::is_none")]
    max_age: Option<Duration>,
    /// The fields that the sink gets: those to keep, drop or rename, or just a list of those to keep.
    #[serde(default, skip_serializing_if = "Projection::is_empty")]
    #[schemars(extend("format" = "columns"))]
    pub columns: Projection,
    #[serde(flatten, serialize_with = "print_batching")]
    pub batching: BatchingOptions,
}

/// Whether the user gave an egress its name. Comparisons ignore this, because printed settings show every
/// name and must equal the settings that they were printed from.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct IsNamed(pub bool);

impl PartialEq for IsNamed {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// Where an egress stands in the configuration.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum EgressRole {
    Pipeline,
    /// In a stream whose processors have this `on_conflict`.
    Stream(OnConflict),
    ErrorOutput,
}

/// What the egresses of one configuration are checked against.
pub(super) struct EgressContext<'a> {
    pub host: &'a HostObjects,
    /// Whether there is a simulation. Without one, `when: labels` is about a field of that name.
    pub simulates: bool,
    /// Whether the simulation has a `go_live_at`, which `history` and `live` need.
    pub goes_live: bool,
    /// The names and the appended files of the egresses so far, each as the end of an error's sentence.
    pub claims: HashSet<String>,
}

/// Gives the JSON of an egress those keys of the `batching` section that it lacks.
pub(super) fn inherit_batching(egress: &mut Json, batching: &Json, is_in_stream: bool) {
    let Json::Object(egress) = egress else { return };
    let passes_through = is_in_stream && !REBATCHING_KEYS.iter().any(|&key| egress.contains_key(key));
    egress.insert("pass_through".into(), passes_through.into());
    for (key, value) in batching.as_object().into_iter().flatten() {
        egress.entry(key).or_insert_with(|| value.clone());
    }
}

/// Leaves out the keys that would stop an egress from passing batches on, if the output were read again.
fn print_batching<S: Serializer>(batching: &BatchingOptions, serializer: S) -> Result<S::Ok, S::Error> {
    let json = serde_json::json!(batching);
    let entries = json.as_object().into_iter().flatten();
    serializer.collect_map(
        entries.filter(|(key, _)| !batching.pass_through || !REBATCHING_KEYS.contains(&key.as_str())),
    )
}

impl EgressConfig {
    pub fn is_required(&self) -> bool {
        self.batching.required
    }

    pub fn takes_every_record(&self) -> bool {
        self.when.is_none()
    }

    /// Looks up the host's objects, fills in what follows from other settings, and checks the result.
    pub(super) fn resolve(&mut self, role: EgressRole, context: &mut EgressContext) -> Result<(), Mistake> {
        self.is_named = IsNamed(!self.name.is_empty());
        if let SinkConfig::Host(options) = &mut self.sink {
            look_up(&mut options.sink, &context.host.sinks, "host sink")
                .map_err(|text| Mistake::at("type", text))?;
        }
        if let Some(router) = self.sink.router_mut() {
            look_up(router, &context.host.routers, "host router")
                .map_err(|text| Mistake::at("path_router", text))?;
        }
        if role == EgressRole::ErrorOutput {
            let keys = [
                ("when", self.when.is_some()),
                ("required", self.required.is_some()),
                ("max_age", self.max_age.is_some()),
            ];
            if let Some((key, _)) = keys.into_iter().find(|(_, is_given)| *is_given) {
                return Err(Mistake::at(
                    key,
                    format!("`error_output` must get every rejected record, so it takes no `{key}`"),
                ));
            }
        } else {
            self.batching.required = *self.required.get_or_insert(true);
            self.batching.max_age = self.max_age;
        }
        self.resolve_when(context).map_err(|mistake| mistake.within("when"))?;

        let mut inherited = InheritedSettings {
            is_best_effort: !self.is_required(),
            max_age: self.max_age,
            ..Default::default()
        };
        if let EgressRole::Stream(on_conflict) = role {
            if matches!(self.condition, When::History | When::Live | When::Labels) {
                return Err(
                    "a stream has no simulation, so its `when` cannot be `history` or `live`, nor `labels`"
                        .into(),
                );
            }
            inherited.on_conflict = on_conflict;
            inherited.stream_predicate = match &self.host_predicate {
                Some(predicate) => Some(predicate.shown_name().into()),
                None => self.when.clone(),
            };
        }
        self.sink.inherit(&inherited);

        self.columns.check().map_err(|error| Mistake::at("columns", error))?;
        self.batching.check()?;
        self.sink.check()?;
        self.claim_name_and_file(&mut context.claims)
    }

    /// Parses `when`, and replaces it with its usual spelling.
    fn resolve_when(&mut self, context: &EgressContext) -> Result<(), Mistake> {
        let Some(text) = &mut self.when else { return Ok(()) };
        if let Some(mut predicate) = HostRef::<HostPredicate>::parse(text) {
            if context.host.accepts_any_predicate {
                predicate.target = Some(Arc::new(|_: &Record| true));
            } else {
                look_up(&mut predicate, &context.host.predicates, "host predicate")?;
            }
            *text = format!("!host {}", predicate.shown_name());
            self.host_predicate = Some(predicate);
            return Ok(());
        }
        self.condition = match text.trim() {
            word @ ("history" | "live") if !context.goes_live => {
                return Err(format!("`{word}` needs `go_live_at` under `simulation`").into());
            }
            "history" => When::History,
            "live" => When::Live,
            "labels" if context.simulates => When::Labels,
            expression => When::Expression(Expression::parse(expression)?),
        };
        *text = self.condition.to_string();
        Ok(())
    }

    fn claim_name_and_file(&self, claims: &mut HashSet<String>) -> Result<(), Mistake> {
        let name = self.is_named.0.then(|| format!("has the name `{}`", self.name));
        let file = self.sink.appended_file().map(|path| {
            let path: PathBuf =
                Path::new(path).components().filter(|part| *part != Component::CurDir).collect();
            format!("appends to `{}`", path.display())
        });
        match name.into_iter().chain(file).find(|claim| !claims.insert(claim.clone())) {
            Some(claim) => Err(format!("another egress already {}", one_line(&claim)).into()),
            None => Ok(()),
        }
    }

    pub(super) fn open(&self, log: &Logger) -> Result<EgressOptions> {
        // A host's sink exists already, so it cannot be opened again after a failure.
        let mut egress = if self.is_required() || matches!(self.sink, SinkConfig::Host(_)) {
            EgressOptions::new(&self.name, self.sink.open(log).map_err(|error| error.at_egress(&self.name))?)
        } else {
            let (sink, log) = (self.sink.clone(), log.clone());
            EgressOptions::best_effort(&self.name, Box::new(move || sink.open(&log)))
        };
        let host_predicate = self.host_predicate.as_ref().and_then(|predicate| predicate.target.clone());
        egress.when = host_predicate.map_or_else(|| self.condition.clone(), When::Host);
        egress.batching = self.batching.clone();
        egress.columns = self.columns.clone();
        egress.templates = self.sink.templates();
        Ok(egress)
    }
}
