//! The `kafka` sink.
//!
//! ```text
//! flush ─► messages ─► outbox ─► librdkafka ─► broker
//!          topic, key  backlog   queue, retries   │
//!          and value   and tickets ◄─── reports ──┘
//! ```
//!
//! A flush is taken whole or not at all. What the client has no room for stays in the outbox, and
//! the next write is refused until that has gone. So the engine's retry never doubles a row, and
//! retries toward the broker are the client's alone, which its idempotence makes safe.

mod keyless;
mod messages;
mod outbox;
mod reports;
mod stamp;
mod tables;
mod topic_limits;

use std::time::Duration;

use millpond_core::{Flush, Logger, Result, Sink, TableCheck, Ticket};
use rdkafka::ClientConfig;
use rdkafka::producer::Producer;
use rdkafka::types::RDKafkaType;

use super::options::config;
use super::{SinkOptions, client};
use messages::Messages;
use outbox::Outbox;
use tables::TableTopics;

/// How soon reports are looked for while messages are on their way.
const BUSY_POLL: Duration = Duration::from_millis(1);
/// An idle client still has errors and log lines to be taken off its queue.
const IDLE_POLL: Duration = Duration::from_secs(1);
/// With less, messages would expire during the first contact with a broker.
const LEAST_MESSAGE_TIMEOUT: Duration = Duration::from_secs(1);
/// Bounds the client's memory, unless one message may be larger.
const QUEUE_KBYTES: u64 = 65536;

pub(super) fn check(options: &SinkOptions) -> Result<()> {
    client::check(&options.cluster, &settings(options)?, RDKafkaType::RD_KAFKA_PRODUCER)
}

fn settings(options: &SinkOptions) -> Result<ClientConfig> {
    let reserved = [
        ("delivery.report.only.error", "a row is delivered only when its report says so"),
        ("transactional.id", "the sink makes no transactions"),
    ];
    let mut settings = client::settings(&options.cluster, &[("partitioner", "murmur2_random")], &reserved)?;
    if client::effective(&settings, "acks").as_deref() == Some("0") {
        return Err(config("the property acks cannot be 0: a row is delivered only when a broker says so"));
    }
    let is_idempotent = allows_idempotence(&settings);
    client::set_default(&mut settings, "enable.idempotence", is_idempotent);
    let message_kbytes = (client::number(&settings, "message.max.bytes") as u64).div_ceil(1024);
    client::set_default(&mut settings, "queue.buffering.max.kbytes", QUEUE_KBYTES.max(message_kbytes));
    // The engine decides how long an outage may last, so only `max_age` has the client give a message up.
    if ["message.timeout.ms", "delivery.timeout.ms"].iter().all(|name| settings.get(name).is_none()) {
        let least = client::duration(&settings, "linger.ms") + LEAST_MESSAGE_TIMEOUT;
        let timeout = outbox::message_max_age(options).map_or(0, |age| age.max(least).as_millis());
        settings.set("message.timeout.ms", timeout.min(i32::MAX as u128).to_string());
    }
    Ok(settings)
}

/// Whether librdkafka would take `enable.idempotence` beside the user's properties.
fn allows_idempotence(settings: &ClientConfig) -> bool {
    let number = |name| client::number(settings, name);
    // Its own default for this is far above 5, and is lowered as needed.
    let limits_requests = ["max.in.flight", "max.in.flight.requests.per.connection"]
        .iter()
        .any(|name| settings.get(name).is_some());
    number("acks") < 0.0
        && number("retries") >= 1.0
        && (!limits_requests || number("max.in.flight") <= 5.0)
        && number("queue.buffering.backpressure.threshold") <= 1.0
        && client::effective(settings, "queuing.strategy").as_deref() != Some("lifo")
}

/// Opens a `kafka` sink. It reaches the brokers now, so an address, a login or a fixed topic that
/// cannot work fails here.
pub fn sink(options: &SinkOptions, log: &Logger) -> Result<Box<dyn Sink>> {
    options.check()?;
    let mut settings = settings(options)?;
    let mut outbox = Outbox::open(options, &settings, log)?;
    let batch_bytes = client::number(&settings, "batch.size") as u64;
    if let Some(limit) = topic_limits::lowest(&outbox.producer, options).filter(|&limit| limit < batch_bytes)
    {
        outbox
            .producer
            .context()
            .voice
            .info(format_args!("a topic's max.message.bytes limits batches to {limit} bytes"));
        // A client's properties cannot change, so another one takes its place.
        outbox = Outbox::open(options, settings.set("batch.size", limit.max(1).to_string()), log)?;
    }
    Ok(Box::new(Kafka {
        messages: Messages::new(options, outbox.max_message_bytes),
        outbox,
        options: options.clone(),
    }))
}

struct Kafka {
    messages: Messages,
    outbox: Outbox,
    options: SinkOptions,
}

impl Sink for Kafka {
    fn write(&mut self, flush: &Flush, ticket: Ticket) -> Result<()> {
        self.outbox.catch_up()?;
        self.outbox.take(ticket, |outbox| self.messages.send(flush, outbox))
    }

    fn poll(&mut self) -> Result<Option<Duration>> {
        self.outbox.attend()?;
        self.outbox.check_progress()?;
        Ok(Some(if self.outbox.is_empty() { IDLE_POLL } else { BUSY_POLL }))
    }

    fn table_check(&self) -> Option<TableCheck> {
        let topics = TableTopics::new(&self.options, &self.outbox.producer)?;
        Some(Box::new(move |table| topics.check(table)))
    }
}

#[cfg(test)]
mod tests {
    use millpond_core::Template;

    use super::*;

    #[test]
    fn it_is_idempotent_and_waits_for_all_replicas_unless_told_otherwise() {
        let mut options = SinkOptions::new(Template::parse("t").unwrap());
        let effective = |options: &SinkOptions| {
            ["acks", "enable.idempotence"]
                .map(|name| client::effective(&settings(options).unwrap(), name).unwrap())
        };
        assert_eq!(effective(&options), ["-1", "true"]);
        options.cluster.properties.set("acks", "1");
        assert_eq!(effective(&options), ["1", "false"]);
    }
}
