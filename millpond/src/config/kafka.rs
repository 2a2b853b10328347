//! The keys of the Kafka sink and source.

use millpond_connectors::kafka::{Cluster, Column, Format, Properties, SinkOptions, SourceOptions, Start};
use millpond_core::Template;
use serde_json::{Value as Json, json};

use super::forms::{Choice, Flag, Interval, Named, Text};
use super::keys::{Context, Form, Key, List, Maybe, Section, key};
use super::node::{Entry, Fault, Node, Value};

const OR_OFF: Interval = Interval { zero_is_off: false };
const FORMATS: Choice<Format> = Choice(&[("json", Format::Json), ("arrow", Format::Arrow)]);
const STARTS: Choice<Start> = Choice(&[("earliest", Start::Earliest), ("latest", Start::Latest)]);
const COLUMNS: Choice<Column> = Choice(&[
    ("topic", Column::Topic),
    ("partition", Column::Partition),
    ("offset", Column::Offset),
    ("key", Column::Key),
    ("key_bytes", Column::KeyBytes),
    ("timestamp", Column::Timestamp),
    ("headers", Column::Headers),
]);

pub(super) fn sink() -> SinkOptions {
    SinkOptions::new(Template::parse("{table}").expect("the braces are closed"))
}

/// The keys of the cluster, around those of the sink or the source.
#[rustfmt::skip]
fn with_cluster<'a>(cluster: &'a mut Cluster, own: Vec<Key<'a>>) -> Vec<Key<'a>> {
    let brokers = key("brokers", List(Text), &mut cluster.brokers, "A broker's host:port, or a list of them.");
    let last = [
        key("connect_timeout", OR_OFF, &mut cluster.connect_timeout,
            "How long opening waits for the brokers and the topic, or off to open without them."),
        key("properties", Librdkafka, &mut cluster.properties,
            "Properties of librdkafka, such as security.protocol and sasl.username."),
    ];
    [brokers.required()].into_iter().chain(own).chain(last).collect()
}

impl Section for SinkOptions {
    #[rustfmt::skip]
    fn keys(&mut self) -> Vec<Key<'_>> {
        with_cluster(&mut self.cluster, vec![
            key("topic", Text, &mut self.topic, "Each message's topic: a template such as sim-{table}.").required(),
            key("key", Maybe(Text), &mut self.key, "Each message's key: a template such as {customer.id}."),
            key("headers", Named("a mapping of names to templates"), &mut self.headers, "Headers for each message: a template for each name."),
            key("timestamp", Maybe(Text), &mut self.timestamp, "The field that has each message's time, as in {time}."),
            key("format", FORMATS, &mut self.format, "json for a message per row, arrow for one per batch."),
        ])
    }
}

impl Section for SourceOptions {
    #[rustfmt::skip]
    fn keys(&mut self) -> Vec<Key<'_>> {
        with_cluster(&mut self.cluster, vec![
            key("topics", List(Text), &mut self.topics, "A topic to read, or a list of them.").required(),
            key("group", Text, &mut self.group, "The consumer group, which keeps the offsets.").required(),
            key("start", STARTS, &mut self.start, "Where to start in a partition for which the group has no offset."),
            key("stop_at_end", Flag, &mut self.stop_at_end, "Whether to end at the offsets that the topics had at open."),
            key("columns", List(COLUMNS), &mut self.columns, "What to add to each row, as columns named kafka_…."),
            key("handover_timeout", OR_OFF, &mut self.handover_timeout,
                "How long a rebalance waits for what was read to be confirmed, or off."),
            key("max_outage", OR_OFF, &mut self.max_outage,
                "The source fails once no broker has answered for this long, or off."),
        ])
    }
}

/// A mapping of names to single values.
struct Librdkafka;

impl Form<Properties> for Librdkafka {
    fn read(&self, node: &Node, _: &Context) -> Result<Properties, Fault> {
        let Value::Map(entries) = &node.value else {
            return Err(node.expected("a mapping of names to values"));
        };
        let mut properties = Properties::default();
        for Entry { key, node, .. } in entries.iter().filter(|entry| !entry.node.is_null()) {
            properties.set(key, node.scalar("a single value").map_err(|fault| fault.within(key))?);
        }
        Ok(properties)
    }

    fn show(&self, properties: &Properties) -> Option<Node> {
        let entries: Vec<_> =
            properties.shown().map(|(name, value)| Entry::new(name, Node::text(value))).collect();
        (!entries.is_empty()).then(|| Value::Map(entries).into())
    }

    fn schema(&self) -> Json {
        json!({"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}})
    }
}
