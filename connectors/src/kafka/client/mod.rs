//! What the producer and the consumer share: their properties, their first contact with the
//! brokers, and what librdkafka has to say.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::time::{Duration, Instant};

use millpond_core::{Error, Logger, Result, Stopwatch};
use millpond_platform::lock::Mutex;
use millpond_platform::os;
use rdkafka::client::{Client, DefaultClientContext};
use rdkafka::config::RDKafkaLogLevel as Level;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaType;
use rdkafka::{ClientConfig, ClientContext};

use super::Cluster;
use super::options::{HIDDEN, config, is_secret};

/// How often one kind of librdkafka's warnings is passed on.
const REPEAT_WARNING: Duration = Duration::from_secs(60);
const ASK_AGAIN: Duration = Duration::from_millis(50);
/// Well inside `drain_stall_seconds`, so that a broker that is back is found in time.
const MAX_RECONNECT_BACKOFF: Duration = Duration::from_secs(2);
/// The properties of a topic for which Millpond has defaults.
const TOPIC_PROPERTIES: [&str; 4] =
    ["auto.offset.reset", "delivery.timeout.ms", "message.timeout.ms", "partitioner"];

/// Millpond's `defaults`, then the user's properties. Those that are `reserved` are refused, each
/// with its reason.
pub(super) fn settings(
    cluster: &Cluster,
    defaults: &[(&str, &str)],
    reserved: &[(&str, &str)],
) -> Result<ClientConfig> {
    // Started by librdkafka, OpenSSL would clean up at exit, before the open pipelines are closed.
    openssl_sys::init();
    // librdkafka also takes a topic's properties with `topic.` in front. Under one name, the user's
    // value replaces the default, and does not compete with it.
    let plain = |name: &'_ String| match name.strip_prefix("topic.") {
        Some(rest) if TOPIC_PROPERTIES.contains(&rest) => rest.to_owned(),
        _ => name.clone(),
    };
    let given: BTreeMap<_, _> =
        cluster.properties.0.iter().map(|(name, value)| (plain(name), value.clone())).collect();
    let brokers = ["bootstrap.servers", "metadata.broker.list"].map(|name| (name, "use `brokers`"));
    if let Some((name, reason)) = brokers.iter().chain(reserved).find(|(name, _)| given.contains_key(*name)) {
        return Err(config(format!("the property {name} cannot be set: {reason}")));
    }
    let shared = [
        ("bootstrap.servers", &*cluster.brokers.join(",")),
        ("client.id", "millpond"),
        ("allow.auto.create.topics", "false"),
        ("socket.keepalive.enable", "true"),
        ("topic.metadata.propagation.max.ms", "5000"),
    ];
    let mut settings = ClientConfig::new();
    settings.extend(shared.iter().chain(defaults).map(|&(name, value)| (name.into(), value.into())));
    settings.extend(given.clone());
    settings.set_log_level(if given.contains_key("debug") { Level::Debug } else { Level::Info });
    let backoff = MAX_RECONNECT_BACKOFF.max(duration(&settings, "reconnect.backoff.ms"));
    set_default(&mut settings, "reconnect.backoff.max.ms", backoff.as_millis());
    match settings.create_native_config() {
        Ok(_) => Ok(settings),
        // The error's own text ends with the value.
        Err(KafkaError::ClientConfig(_, problem, name, _)) => {
            Err(config(format!("the property {name}: {}", hide(&secrets(cluster), &problem))))
        }
        Err(_) => Err(config("a property holds a NUL character")),
    }
}

/// What librdkafka makes of a property, under whichever of its names it was set.
pub(super) fn effective(settings: &ClientConfig, name: &str) -> Option<String> {
    settings.create_native_config().ok()?.get(name).ok()
}

/// The value of a property that is a number.
pub(super) fn number(settings: &ClientConfig, name: &str) -> f64 {
    effective(settings, name).and_then(|text| text.parse().ok()).unwrap_or_default()
}

/// The value of a property that is a number of milliseconds.
pub(super) fn duration(settings: &ClientConfig, name: &str) -> Duration {
    Duration::try_from_secs_f64(number(settings, name) / 1000.0).unwrap_or_default()
}

pub(super) fn set_default(settings: &mut ClientConfig, name: &str, value: impl Display) {
    if settings.get(name).is_none() {
        settings.set(name, value.to_string());
    }
}

/// Refuses properties that do not go together. librdkafka compares them only when it makes a client,
/// so this makes one that knows no broker. It leaves out TLS, whose files may be on another machine.
pub(super) fn check(cluster: &Cluster, settings: &ClientConfig, kind: RDKafkaType) -> Result<()> {
    let is_left_out =
        |name: &str| matches!(name, "bootstrap.servers" | "group.id" | "debug") || name.starts_with("ssl.");
    let kept = settings.config_map().into_iter().filter(|(name, _)| !is_left_out(name));
    let trial: ClientConfig = kept.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    let make = || Client::new(&trial, trial.create_native_config()?, kind, DefaultClientContext);
    os::without_signals(make).map(drop).map_err(|error| {
        let problem =
            if let KafkaError::ClientCreation(problem) = error { problem } else { error.to_string() };
        config(format!("the Kafka properties cannot work: {}", hide(&secrets(cluster), &problem)))
    })
}

fn secrets(cluster: &Cluster) -> Vec<String> {
    let secret = cluster.properties.0.iter().filter(|(name, value)| is_secret(name) && !value.is_empty());
    secret.map(|(_, value)| value.clone()).collect()
}

fn hide(secrets: &[String], text: &str) -> String {
    secrets.iter().fold(text.into(), |text, secret| text.replace(secret, HIDDEN))
}

pub(super) fn no_topic(name: &str) -> String {
    format!("there is no topic {name:?}; create it, or set the property allow.auto.create.topics")
}

/// Takes in a client's errors and log, and words messages about its brokers.
pub(super) struct Voice {
    brokers: String,
    user: Option<String>,
    secrets: Vec<String>,
    log: Logger,
    heard: Mutex<Heard>,
}

#[derive(Default)]
struct Heard {
    trouble: Option<(Code, String)>,
    warned: HashMap<String, Instant>,
}

impl Heard {
    fn note(&mut self, code: Code, reason: &str) {
        // That all brokers are down follows the error that says why.
        if code != Code::PartitionEOF && (code != Code::AllBrokersDown || self.trouble.is_none()) {
            self.trouble = Some((code, reason.into()));
        }
    }
}

impl Voice {
    pub(super) fn new(cluster: &Cluster, log: &Logger) -> Self {
        Self {
            brokers: cluster.brokers.join(","),
            user: cluster.properties.0.get("sasl.username").cloned(),
            secrets: secrets(cluster),
            log: log.clone(),
            heard: Mutex::default(),
        }
    }

    /// `message`, after the brokers' address and with no secret.
    pub(super) fn say(&self, message: impl Display) -> String {
        format!("Kafka at {}: {}", self.brokers, hide(&self.secrets, &message.to_string()))
    }

    pub(super) fn warn(&self, message: impl Display) {
        self.log.warn(self.say(message));
    }

    pub(super) fn info(&self, message: impl Display) {
        self.log.info(self.say(message));
    }

    /// The client's latest error since [`Self::recovered`].
    pub(super) fn trouble(&self) -> Option<String> {
        self.heard.lock().trouble.as_ref().map(|(_, reason)| reason.clone())
    }

    pub(super) fn recovered(&self) {
        self.heard.lock().trouble = None;
    }

    pub(super) fn hear_error(&self, error: &KafkaError, reason: &str) {
        self.heard.lock().note(error.rdkafka_error_code().unwrap_or(Code::Unknown), reason);
    }

    pub(super) fn hear_log(&self, level: Level, facility: &str, line: &str) {
        // Each line starts with the name of a thread.
        let line = line.strip_prefix("[thrd:").and_then(|rest| rest.split_once("]: ")).map_or(line, |x| x.1);
        // A connection that the broker closed is told only here. The source tells of an offset
        // that was reset, in its own words.
        let is_due = match facility {
            _ if matches!(level, Level::Debug) => true,
            "FAIL" | "GETPID" => {
                self.heard.lock().note(Code::BrokerTransportFailure, line);
                false
            }
            "ERROR" | "FATAL" | "OFFSET" => false,
            _ if matches!(level, Level::Info | Level::Notice) => false,
            "CONFWARN" => true,
            _ => {
                let warned = &mut self.heard.lock().warned;
                let is_due = warned.get(facility).is_none_or(|last| last.elapsed() > REPEAT_WARNING);
                warned.extend(is_due.then(|| (facility.into(), Instant::now())));
                is_due
            }
        };
        if is_due {
            self.warn(line);
        }
    }

    /// The error of a client that could not be made, or could not start.
    pub(super) fn unusable(&self, error: &KafkaError) -> Error {
        config(self.say(error))
    }

    /// Waits until the brokers answer and know `topic`, and counts its partitions. `serve` takes in
    /// the client's events.
    pub(super) fn reach<C: ClientContext>(
        &self,
        client: &Client<C>,
        topic: Option<&str>,
        timeout: Duration,
        serve: impl Fn(),
    ) -> Result<usize> {
        let start = Stopwatch::start();
        // Short at first, so that a refused login is seen at once.
        let mut patience = Duration::from_millis(250);
        // What a broker last said, which a slow answer after it must not hide.
        let mut said = None;
        loop {
            let answer = client.fetch_metadata(topic, patience.min(timeout.saturating_sub(start.elapsed())));
            serve();
            let found = answer.as_ref().ok().map(|metadata| topic.zip(metadata.topics().first()));
            let (problem, is_final) = match (found, self.heard.lock().trouble.clone()) {
                (Some(None), _) => break Ok(0),
                (Some(Some((name, found))), _) => match found.error().map(Code::from) {
                    None => break Ok(found.partitions().len()),
                    // It may be in the making.
                    Some(Code::UnknownTopicOrPartition) => (no_topic(name), false),
                    Some(code) => (format!("the topic {name:?}: {code}"), code != Code::LeaderNotAvailable),
                },
                (None, Some((Code::Authentication, reason))) => {
                    let user = self.user.as_ref().map_or(String::new(), |user| format!(" of {user:?}"));
                    let advice = "check sasl.username, sasl.password and sasl.mechanism";
                    (format!("the login{user} failed; {advice}: {reason}"), true)
                }
                (None, Some((Code::SSL, reason))) => (format!("TLS failed: {reason}"), true),
                (None, trouble) => {
                    patience *= 2;
                    let cause = trouble.map_or(String::new(), |(_, reason)| format!(": {reason}"));
                    let advice = "check `brokers`, `connect_timeout` and the property security.protocol";
                    (format!("no broker answered within {timeout:?}{cause}; {advice}"), false)
                }
            };
            if answer.is_ok() || is_final {
                said = Some(problem.clone());
            }
            if is_final || start.elapsed() + 5 * ASK_AGAIN >= timeout {
                break Err(config(self.say(said.unwrap_or(problem))));
            }
            std::thread::sleep(ASK_AGAIN);
        }
        .inspect(|_| self.recovered())
    }
}
