//! The code that the producer and the consumer share. This file builds and checks their librdkafka
//! properties.

pub(super) mod connect;
pub(super) mod diagnostics;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use millpond_core::Result;
use millpond_platform::os;
use rdkafka::ClientConfig;
use rdkafka::client::{Client, DefaultClientContext};
use rdkafka::config::RDKafkaLogLevel as Level;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaType;

use self::diagnostics::{hide, secrets};
use super::options::{Cluster, config};

/// This is well below `drain_stall_seconds`, so that the client finds a broker that is back before the egress
/// gives up.
const MAX_RECONNECT_BACKOFF: Duration = Duration::from_secs(2);
/// The properties of a topic for which Millpond has defaults.
const TOPIC_PROPERTIES: [&str; 4] =
    ["auto.offset.reset", "delivery.timeout.ms", "message.timeout.ms", "partitioner"];

/// Returns Millpond's `defaults`, overridden by the user's properties. `reserved` lists the properties that a
/// user may not set, each with the reason.
pub(super) fn settings(
    cluster: &Cluster,
    defaults: &[(&str, &str)],
    reserved: &[(&str, &str)],
) -> Result<ClientConfig> {
    // If librdkafka initialised OpenSSL, OpenSSL would shut down at exit before the open pipelines are
    // closed.
    openssl_sys::init();
    // librdkafka also accepts a topic's properties with the prefix `topic.`. The prefix is removed so that
    // the user's value replaces Millpond's default, and librdkafka does not get both.
    let without_topic_prefix = |name: &'_ String| match name.strip_prefix("topic.") {
        Some(rest) if TOPIC_PROPERTIES.contains(&rest) => rest.to_owned(),
        _ => name.clone(),
    };
    let given: BTreeMap<_, _> = cluster
        .properties
        .0
        .iter()
        .map(|(name, value)| (without_topic_prefix(name), value.clone()))
        .collect();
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
        // The error's own text ends with the property's value, which may be secret.
        Err(KafkaError::ClientConfig(_, problem, name, _)) => {
            Err(config(format!("the property {name}: {}", hide(&secrets(cluster), &problem))))
        }
        Err(_) => Err(config("a property holds a NUL character")),
    }
}

/// Returns the value that librdkafka would use for a property, under whichever of its aliases it was set.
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

/// Refuses properties that contradict each other. librdkafka compares properties only when it creates a
/// client, so this creates a client without brokers. The TLS properties are left out, because the files that
/// they name may exist only on another machine.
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
