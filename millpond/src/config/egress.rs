//! The keys of an egress, and of the `batching` section that gives their defaults.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use millpond_connectors::wal::Identity;
use millpond_core::{Batching, Egress, Expression, HostPredicate, Logger, OnFull, Projection, Result, When};
use serde_json::{Value as Json, json};

use super::columns::KeptFields;
use super::forms::{Bytes, Choice, Count, Flag, Interval, Span, Text};
use super::host::Hosted;
use super::keys::{self, Context, Fields, Form, Key, Maybe, Section, Typed, key};
use super::node::{Fault, Node, Value};
use super::sink::SinkConfig;

#[derive(Clone, Debug)]
pub(crate) struct EgressConfig {
    /// Empty until the whole configuration is read, if none was given.
    pub name: String,
    /// Whether the user gave the name.
    is_named: bool,
    pub sink: SinkConfig,
    when: Condition,
    pub columns: Projection,
    pub required: bool,
    max_age: Option<Duration>,
    pub batching: Batching,
}

/// Printed settings show every name, and are equal to the settings that they were printed from.
impl PartialEq for EgressConfig {
    fn eq(&self, other: &Self) -> bool {
        let Self { name, is_named: _, sink, when, columns, required, max_age, batching } = self;
        (columns, required, max_age) == (&other.columns, &other.required, &other.max_age)
            && (name, sink, when, batching) == (&other.name, &other.sink, &other.when, &other.batching)
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Condition {
    Builtin(When),
    Host(Hosted<HostPredicate>),
}

const ON_FULL: Choice<OnFull> = Choice(&[("wait", OnFull::Wait), ("drop", OnFull::Drop)]);

impl Section for Batching {
    #[rustfmt::skip]
    fn keys(&mut self) -> Vec<Key<'_>> {
        vec![
            key("batch_size", Count, &mut self.batch_size, "The most rows in one flush."),
            key("batch_bytes", Bytes, &mut self.batch_bytes, "A buffer of this size is flushed."),
            key("flush_interval", Interval { zero_is_off: false }, &mut self.flush_interval,
                "Seconds between ticks that flush whatever is buffered, or off."),
            key("max_queued_batches", Count, &mut self.max_queued_batches, "The queue is full at this many batches."),
            key("max_queued_bytes", Bytes, &mut self.max_queued_bytes, "The queue is full at this size."),
            key("on_full", ON_FULL, &mut self.on_full,
                "Whether a publisher waits for a full queue, or this egress drops the record."),
            key("drain_stall_seconds", Span::Seconds, &mut self.drain_stall,
                "How long publish and close wait for a sink that makes no progress."),
            key("max_unconfirmed_seconds", Span::Seconds, &mut self.max_unconfirmed,
                "A sink must confirm what it holds after this long."),
        ]
    }

    fn finish(&mut self) -> Result<(), String> {
        self.check().map_err(|error| error.to_string())
    }
}

impl EgressConfig {
    /// Whether it has no `when`.
    pub fn takes_every_record(&self) -> bool {
        self.when == Condition::Builtin(When::Always)
    }

    fn new(sink: SinkConfig, batching: Batching) -> Self {
        Self {
            name: String::new(),
            is_named: false,
            sink,
            when: Condition::Builtin(When::Always),
            columns: Projection::default(),
            required: true,
            max_age: None,
            batching,
        }
    }

    fn keys(&mut self, role: Role) -> Vec<Key<'_>> {
        let mut keys = vec![key("name", Text, &mut self.name, "What reports and messages call the egress.")];
        if role != Role::Errors {
            let help = "Which records it takes: history, live, an expression or `!host NAME`.";
            keys.push(key("when", Predicate, &mut self.when, help));
            let help =
                "If false, the egress drops records while it is down, and holds up or fails nothing else.";
            keys.push(key("required", Flag, &mut self.required, help));
            let help = "Records that have waited longer than this many seconds are dropped.";
            keys.push(key("max_age", Maybe(Span::Seconds), &mut self.max_age, help));
        }
        let help =
            "The fields that the sink gets: those to keep, drop or rename, or just a list of those to keep.";
        keys.push(key("columns", KeptFields, &mut self.columns, help));
        keys.extend(self.sink.keys());
        keys.extend(self.batching.keys());
        keys
    }

    /// What the egress is called if it has no name of its own.
    pub fn kind(&self) -> &str {
        match &self.sink {
            SinkConfig::Host(sink) => sink.name(),
            sink => sink.type_name().unwrap_or_default(),
        }
    }

    pub fn open(&self, log: &Logger) -> Result<Egress> {
        let (mut sink, name) = (self.sink.clone(), self.name.clone());
        match &mut sink {
            SinkConfig::Kafka(options) => options.max_age = self.max_age,
            #[cfg(feature = "parquet")]
            SinkConfig::Parquet(_, options) => options.may_write_beside = !self.required,
            _ => {}
        }
        // A host's sink exists already, and cannot be made again.
        let mut egress = if self.required || matches!(sink, SinkConfig::Host(_)) {
            Egress::new(name, sink.open(log).map_err(|error| error.at_egress(&self.name))?)
        } else {
            let log = log.clone();
            Egress::best_effort(name, Box::new(move || sink.open(&log)))
        };
        egress.batching = self.batching.clone();
        (egress.batching.required, egress.batching.max_age) = (self.required, self.max_age);
        egress.columns = self.columns.clone();
        egress.templates = self.sink.templates();
        egress.when = match &self.when {
            Condition::Builtin(when) => when.clone(),
            Condition::Host(predicate) => When::Host(predicate.value.clone()),
        };
        Ok(egress)
    }

    /// The type and the keys that decide where a record goes. Logs store this text, so its form must stay.
    fn destination(&self) -> String {
        let mut sink = self.sink.clone();
        let shown = keys::show(None, &sink.keys());
        let kind = if matches!(self.sink, SinkConfig::Host(_)) { "!host " } else { "" };
        let values = DESTINATION_KEYS.iter().filter_map(|&key| {
            let text = destination_text(shown.get(key)?);
            // A login in a URL is a secret, and does not change the destination.
            let text = if key == "endpoint" { text.rsplit('@').next().unwrap_or_default() } else { &text };
            Some(format!(", {key}: {text}"))
        });
        format!("type: {kind}{}{}", self.kind(), String::from_iter(values))
    }

    fn claim(&self, context: &Context) -> Result<(), String> {
        let name = (!self.name.is_empty()).then(|| format!("has the name `{}`", self.name));
        let file = self.sink.appended_file().map(|path| {
            let path: PathBuf =
                Path::new(path).components().filter(|part| *part != Component::CurDir).collect();
            format!("appends to `{}`", path.display())
        });
        let taken =
            name.into_iter().chain(file).find(|claim| !context.claimed.borrow_mut().insert(claim.clone()));
        taken.map_or(Ok(()), |claim| {
            Err(format!("another egress already {}", millpond_core::one_line(&claim)))
        })
    }
}

const DESTINATION_KEYS: [&str; 7] = ["path", "path_router", "endpoint", "brokers", "topic", "key", "format"];
/// How a destination shows a sink or a router that was not registered under a name.
const ANONYMOUS: &str = "!host host";

fn destination_text(node: &Node) -> String {
    match &node.value {
        Value::Text(text) => text.clone(),
        Value::Registered(name) => format!("!host {name}"),
        Value::List(items) => {
            let mut items = Vec::from_iter(items.iter().map(destination_text));
            items.sort();
            items.join(" ")
        }
        _ => String::new(),
    }
}

/// What a log knows the egresses of one pipeline by.
pub(super) fn identities(egresses: &[EgressConfig]) -> Vec<Identity> {
    let identity = |egress: &EgressConfig| {
        let destination = egress.destination();
        // Host functions with no name all look alike, so a log can follow only a lone one.
        let alike = egresses.iter().filter(|other| !other.is_named && other.destination() == destination);
        let is_known = !destination.contains(ANONYMOUS) || !egress.is_named && alike.count() == 1;
        Identity {
            name: egress.name.clone(),
            is_named: egress.is_named,
            destination: is_known.then_some(destination),
        }
    };
    egresses.iter().map(identity).collect()
}

/// Where an egress stands in the configuration.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Pipeline,
    Stream,
    Errors,
}

/// An egress of a stream that has none of these keys passes batches on as they are.
const CADENCE: [&str; 2] = ["batch_size", "flush_interval"];

impl Form<EgressConfig> for Role {
    fn read(&self, node: &Node, context: &Context) -> Result<EgressConfig, Fault> {
        let (kind, fields) = Fields::typed::<SinkConfig>(node)?;
        let sink = match context.registry.sink(&kind)? {
            Some(sink) => SinkConfig::Host(sink),
            None => SinkConfig::of_type(&kind)?,
        };
        let mut egress = EgressConfig::new(sink, context.batching.clone());
        fields.read(egress.keys(*self), context)?;
        egress.is_named = !egress.name.is_empty();
        if *self == Self::Stream
            && matches!(egress.when, Condition::Builtin(When::History | When::Live | When::Labels))
        {
            return Err(node.fault(
                "a stream has no simulation, so its `when` cannot be `history` or `live`, nor `labels`",
            ));
        }
        egress.batching.pass_through = *self == Self::Stream && !CADENCE.iter().any(|key| fields.has(key));
        (egress.batching.finish())
            .and_then(|()| egress.sink.finish())
            .and_then(|()| egress.claim(context))
            .map_err(|message| node.fault(message))?;
        Ok(egress)
    }

    fn show(&self, egress: &EgressConfig) -> Option<Node> {
        let kind = match &egress.sink {
            SinkConfig::Host(sink) => sink.show(),
            _ => Node::text(egress.kind()),
        };
        let mut copy = egress.clone();
        let mut keys = copy.keys(*self);
        keys.retain(|key| !(egress.batching.pass_through && CADENCE.contains(&key.name)));
        Some(keys::show(Some(kind), &keys))
    }

    fn schema(&self) -> Json {
        let egress = json!({"$ref": "#/definitions/egress"});
        if *self == Self::Errors {
            json!({"allOf": [egress, {"not": {"required": ["when"]}}]})
        } else {
            json!({"allOf": [egress]})
        }
    }
}

/// The parts of the JSON Schema that each egress refers to.
pub(super) fn definitions() -> Json {
    let mut egress = EgressConfig::new(SinkConfig::Drop, Batching::default());
    let keys = egress.keys(Role::Pipeline);
    // An editor sees `type: !host NAME` as the bare name, so these keys alone describe a host's sink.
    let mut shared = keys::object_schema(&keys);
    shared["properties"]["type"] =
        json!({"type": "string", "not": {"enum": keys::type_names::<SinkConfig>()}});
    shared["required"] = json!(["type"]);
    let builtin = keys::typed_schema::<SinkConfig>(&keys);
    json!({"egress": {"anyOf": [builtin, {"$ref": "#/definitions/shared"}]}, "shared": shared})
}

struct Predicate;

impl Form<Condition> for Predicate {
    fn read(&self, node: &Node, context: &Context) -> Result<Condition, Fault> {
        if let Some(predicate) = context.registry.predicate(node)? {
            return Ok(Condition::Host(predicate));
        }
        let when = match node.scalar("history, live, an expression or `!host NAME`")?.trim() {
            word @ ("history" | "live") if !context.goes_live => {
                return Err(node.fault(format!("`{word}` needs `go_live_at` under `simulation`")));
            }
            "history" => When::History,
            "live" => When::Live,
            "labels" if context.simulates => When::Labels,
            text => When::Expression(Expression::parse(text).map_err(|error| node.fault(error.message()))?),
        };
        Ok(Condition::Builtin(when))
    }

    fn show(&self, value: &Condition) -> Option<Node> {
        match value {
            Condition::Host(predicate) => Some(predicate.show()),
            Condition::Builtin(When::History) => Some(Node::text("history")),
            Condition::Builtin(When::Live) => Some(Node::text("live")),
            Condition::Builtin(When::Labels) => Some(Node::text("labels")),
            Condition::Builtin(When::Expression(expression)) => Some(Node::text(expression)),
            Condition::Builtin(_) => None,
        }
    }

    fn schema(&self) -> Json {
        json!({"type": ["string", "null"], "examples": ["history", "live", "kind == \"alarm\""]})
    }
}
