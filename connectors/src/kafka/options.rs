//! The options of the Kafka sink and the Kafka source.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

pub(super) use millpond_core::settings::HIDDEN;
use millpond_core::settings::{Notation, Scalar, SecondsOrOff, as_mapping};
use millpond_core::{Error, ErrorKind, Result, Template};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

const MAX_TOPIC_BYTES: usize = 249;
/// The default size of the producer's queue, which bounds its memory. It is raised if one message may be larger.
pub(super) const QUEUE_KBYTES: u64 = 65536;

pub(super) fn config(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, message)
}

/// Properties of librdkafka, by its own names. Debug output and printed settings hide the secret ones.
#[derive(Clone, Default, PartialEq, Eq, JsonSchema, Deserialize)]
#[schemars(extend("format" = "properties"))]
pub struct Properties(pub(super) BTreeMap<String, String>);

impl Properties {
    /// Sets a property. The options' `check` finds out whether librdkafka knows it.
    pub fn set(&mut self, name: &str, value: &str) {
        self.0.insert(name.into(), value.into());
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns each property, with a placeholder in place of a secret value.
    pub fn shown(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, if is_secret(name) { HIDDEN } else { &**value }))
    }
}

pub(super) fn is_secret(property: &str) -> bool {
    ["password", "passphrase", "secret", "key.pem"].iter().any(|word| property.contains(word))
        || property.ends_with(".config")
}

impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.shown()).finish()
    }
}

impl Serialize for Properties {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // Text that is a number would be printed in quotes. `007` must keep them, and `20` need not.
        let scalar = |value: &str| match value.parse::<u64>() {
            Ok(number) if number.to_string() == value => Scalar::Whole(number),
            _ => Scalar::Text(value.into()),
        };
        serializer.collect_map(self.shown().map(|(name, value)| (name, scalar(value))))
    }
}

/// How to reach the brokers.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Cluster {
    /// A broker's host:port, or a list of them.
    pub brokers: Vec<String>,
    /// Properties of librdkafka, such as security.protocol and sasl.username.
    #[serde(skip_serializing_if = "Properties::is_empty")]
    pub properties: Properties,
    /// How long opening waits for the brokers and the topic, or off to open without them.
    #[serde(with = "SecondsOrOff")]
    pub connect_timeout: Option<Duration>,
}

impl Default for Cluster {
    fn default() -> Self {
        let connect_timeout = Some(Duration::from_secs(5));
        Self { brokers: Vec::new(), properties: Properties::default(), connect_timeout }
    }
}

impl Cluster {
    fn check(&self) -> Result<()> {
        if self.brokers.is_empty() {
            return Err(config("`brokers` is empty; give at least one host:port"));
        }
        for broker in self.brokers.iter().flat_map(|list| list.split(',')).map(str::trim) {
            if broker.contains('@') {
                return Err(config(
                    "a broker's address cannot hold a login; set sasl.username and sasl.password",
                ));
            }
            let (host, port) = match broker.rsplit_once(':') {
                Some(parts) if !broker.ends_with(']') => parts,
                _ => (broker, "9092"),
            };
            let is_forbidden = |c: char| c.is_whitespace() || c.is_control() || c == '/';
            if host.is_empty() || host.contains(is_forbidden) || !matches!(port.parse::<u16>(), Ok(1..)) {
                return Err(config(format!("the broker {broker:?} is not of the form host:port")));
            }
        }
        Ok(())
    }
}

/// What one message holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MessageFormat {
    /// A row as a JSON object, or an opaque message as it came.
    Json,
    /// A batch as an Arrow IPC stream.
    Arrow,
}

/// A sink that writes messages to Kafka.
#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
#[schemars(extend("required" = ["brokers", "topic"]))]
#[non_exhaustive]
pub struct KafkaSinkOptions {
    /// How to reach the brokers.
    #[serde(flatten)]
    pub cluster: Cluster,
    /// Each message's topic: a template such as `sim-{table}`.
    pub topic: Template,
    /// Each message's key, which chooses its partition: a template such as `{customer.id}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Template>,
    /// A template for the value of each header. These take the place of copied headers of the same names.
    #[serde(serialize_with = "as_mapping", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "BTreeMap<String, Template>")]
    pub headers: Vec<(String, Template)>,
    /// The field that has each message's time, as in `{time}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<Template>,
    /// json for a message per row, or arrow for a message per batch.
    pub format: MessageFormat,
    /// The egress's `max_age`. The client drops a JSON message that it has held for that long.
    #[serde(skip)]
    pub max_age: Option<Duration>,
}

impl Default for KafkaSinkOptions {
    fn default() -> Self {
        Self::new(Template::default())
    }
}

impl KafkaSinkOptions {
    /// Returns the default options for `topic`. The caller must still set the brokers.
    pub fn new(topic: Template) -> Self {
        Self {
            cluster: Cluster::default(),
            topic,
            key: None,
            headers: Vec::new(),
            timestamp: None,
            format: MessageFormat::Json,
            max_age: None,
        }
    }

    /// The templates that the sink fills in for each message.
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        let headers = self.headers.iter().map(|(_, value)| value);
        self.key.iter().chain([&self.topic]).chain(&self.timestamp).chain(headers)
    }

    /// Makes the checks that do not need librdkafka.
    pub(super) fn check_values(&self) -> Result<()> {
        self.cluster.check()?;
        // Only a template's fixed prefix can be checked now. The `x` stands for the rest.
        let prefix = self.topic.prefix();
        let example = if self.topic.is_literal() { prefix.into() } else { format!("{prefix}x") };
        check_topic(&example).map_err(|problem| config(format!("the topic {:?} {problem}", self.topic)))?;
        self.topic.check_names()?;
        if self.format == MessageFormat::Arrow && self.templates().any(Template::varies_by_row) {
            return Err(config(
                "an `arrow` message holds many rows, so topic and key can use only {table}, and so can \
                 headers; it takes no timestamp",
            ));
        }
        if let Some(timestamp) = self.timestamp.as_ref().filter(|timestamp| only_field(timestamp).is_none()) {
            return Err(config(format!(
                "the timestamp {timestamp:?} must be one field and no format, as in {{time}}"
            )));
        }
        Ok(())
    }
}

/// Returns the dotted path of a field if `template` consists of that one field, with no format.
pub(super) fn only_field(template: &Template) -> Option<String> {
    let [(path, None)] = Vec::from_iter(template.fields_and_grains())[..] else { return None };
    let path = path.join(".");
    let text = template.to_string().replace('`', "");
    (text == format!("{{{path}}}")).then_some(path)
}

/// Checks a topic's name. The error continues a sentence that starts with "the topic NAME".
pub(super) fn check_topic(name: &str) -> Result<(), String> {
    if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
        Err("may hold only ASCII letters, digits, `.`, `_` and `-`".into())
    } else if name.len() > MAX_TOPIC_BYTES {
        Err(format!("is past Kafka's limit of {MAX_TOPIC_BYTES} characters"))
    } else if matches!(name, "" | "." | "..") {
        Err("is not a name".into())
    } else {
        Ok(())
    }
}

/// Where a group starts in a partition for which it has no offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StartOffset {
    /// At the oldest message.
    Earliest,
    /// After the newest.
    Latest,
}

/// What the source can add to each row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MetadataColumn {
    /// `kafka_topic`, text.
    Topic,
    /// `kafka_partition`, a 32-bit integer.
    Partition,
    /// `kafka_offset`, a 64-bit integer.
    Offset,
    /// `kafka_key`, text.
    Key,
    /// `kafka_key_bytes`, binary.
    KeyBytes,
    /// `kafka_timestamp`, in milliseconds.
    Timestamp,
    /// `kafka_headers`, a JSON object.
    Headers,
}

impl MetadataColumn {
    /// The name of the column.
    pub fn name(self) -> &'static str {
        match self {
            Self::Topic => "kafka_topic",
            Self::Partition => "kafka_partition",
            Self::Offset => "kafka_offset",
            Self::Key => "kafka_key",
            Self::KeyBytes => "kafka_key_bytes",
            Self::Timestamp => "kafka_timestamp",
            Self::Headers => "kafka_headers",
        }
    }
}

/// A source that reads Kafka topics, as one member of a consumer group.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
#[schemars(extend("required" = ["brokers", "topics", "group"]))]
#[non_exhaustive]
pub struct KafkaSourceOptions {
    /// How to reach the brokers.
    #[serde(flatten)]
    pub cluster: Cluster,
    /// A topic to read, or a list of them.
    pub topics: Vec<String>,
    /// The consumer group, which keeps the offsets and whose members share the partitions.
    pub group: String,
    /// Where to start in a partition for which the group has no offset.
    pub start: StartOffset,
    /// Whether the source ends at the offsets that the partitions had when it opened.
    pub stop_at_end: bool,
    /// What to add to each row, as columns whose names start with `kafka_`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<MetadataColumn>,
    /// How long a rebalance waits for the messages that were read to be confirmed, or off.
    #[serde(with = "SecondsOrOff")]
    pub handover_timeout: Option<Duration>,
    /// The source fails once no broker has answered for this long, or never with off.
    #[serde(with = "SecondsOrOff")]
    pub max_outage: Option<Duration>,
    /// Whether a Kafka sink gets the rows, and so wants the key, the headers and the time of each message.
    #[serde(skip)]
    pub is_copied: bool,
    /// Whether a Delta table gets the rows, and so wants the position of each message.
    #[serde(skip)]
    pub has_positions: bool,
}

impl Default for KafkaSourceOptions {
    fn default() -> Self {
        Self {
            cluster: Cluster::default(),
            topics: Vec::new(),
            group: String::new(),
            start: StartOffset::Earliest,
            stop_at_end: false,
            columns: Vec::new(),
            handover_timeout: Some(Duration::from_secs(10)),
            max_outage: Some(Duration::from_secs(300)),
            is_copied: false,
            has_positions: false,
        }
    }
}

impl KafkaSourceOptions {
    /// Makes the checks that do not need librdkafka.
    pub(super) fn check_values(&self) -> Result<()> {
        self.cluster.check()?;
        for topic in &self.topics {
            check_topic(topic).map_err(|problem| config(format!("the topic {topic:?} {problem}")))?;
        }
        if self.topics.is_empty() || self.group.is_empty() {
            return Err(config("a Kafka source needs `topics` and a `group`"));
        } else if has_duplicates(&self.topics) || has_duplicates(&self.columns) {
            return Err(config("`topics` and `columns` may name each only once"));
        } else if self.stop_at_end && self.cluster.connect_timeout.is_none() {
            return Err(config(
                "stop_at_end reads the end offsets at open, so connect_timeout cannot be off",
            ));
        }
        Ok(())
    }
}

fn has_duplicates<T: PartialEq>(items: &[T]) -> bool {
    items.iter().enumerate().any(|(index, item)| items[..index].contains(item))
}
