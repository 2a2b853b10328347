//! The `kafka` sink.
//!
//! ```text
//! flush ─► messages ─► outbox ─► librdkafka ─► broker
//!          topic, key  backlog   queue, retries   │
//!          and value   and tickets ◄─── reports ──┘
//! ```
//!
//! A flush is taken whole or not at all. Messages for which the client has no room stay in the outbox, and
//! the next write is refused until they have gone. So a retry by the engine never duplicates a row. Only the
//! client retries toward the broker, and its idempotence makes those retries safe.

mod keyless;
mod messages;
mod outbox;
mod pending;
mod reports;
mod table_topics;
mod time_and_headers;
mod topic_limits;

use std::time::Duration;

use millpond_core::{Flush, Logger, Result, Sink, TableCheck, Ticket};
use rdkafka::ClientConfig;
use rdkafka::producer::Producer;
use rdkafka::types::RDKafkaType;

use super::options::{QUEUE_KBYTES, config};
use super::{KafkaSinkOptions, client};
use messages::MessageWriter;
use outbox::{BUSY_POLL, Outbox};
use table_topics::TableTopics;

/// How often an idle client is polled, since it still queues errors and log lines.
const IDLE_POLL: Duration = Duration::from_secs(1);
/// With a shorter timeout, messages would expire while the client first connects to a broker.
const LEAST_MESSAGE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn check(options: &KafkaSinkOptions) -> Result<()> {
    options.check_values()?;
    client::check(&options.cluster, &settings(options)?, RDKafkaType::RD_KAFKA_PRODUCER)
}

fn settings(options: &KafkaSinkOptions) -> Result<ClientConfig> {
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
    // The engine decides how long an outage may last, so the client gives up on a message only for `max_age`.
    if ["message.timeout.ms", "delivery.timeout.ms"].iter().all(|name| settings.get(name).is_none()) {
        let least = client::duration(&settings, "linger.ms") + LEAST_MESSAGE_TIMEOUT;
        let timeout = outbox::message_max_age(options).map_or(0, |age| age.max(least).as_millis());
        settings.set("message.timeout.ms", timeout.min(i32::MAX as u128).to_string());
    }
    Ok(settings)
}

/// Whether librdkafka would accept `enable.idempotence` together with the user's properties.
fn allows_idempotence(settings: &ClientConfig) -> bool {
    let number = |name| client::number(settings, name);
    // librdkafka's default for this limit is far above 5, but librdkafka lowers a limit that the user has not
    // set.
    let limits_requests = ["max.in.flight", "max.in.flight.requests.per.connection"]
        .iter()
        .any(|name| settings.get(name).is_some());
    number("acks") < 0.0
        && number("retries") >= 1.0
        && (!limits_requests || number("max.in.flight") <= 5.0)
        && number("queue.buffering.backpressure.threshold") <= 1.0
        && client::effective(settings, "queuing.strategy").as_deref() != Some("lifo")
}

/// Opens a `kafka` sink. It contacts the brokers at once, so a wrong address, login or fixed topic fails
/// here.
pub fn sink(options: &KafkaSinkOptions, log: &Logger) -> Result<Box<dyn Sink>> {
    check(options)?;
    let mut settings = settings(options)?;
    let mut outbox = Outbox::open(options, &settings, log)?;
    let batch_bytes = client::number(&settings, "batch.size") as u64;
    if let Some(limit) = topic_limits::lowest(&outbox.producer, options).filter(|&limit| limit < batch_bytes)
    {
        outbox
            .producer
            .context()
            .diagnostics
            .info(format_args!("a topic's max.message.bytes limits batches to {limit} bytes"));
        // A client's properties cannot be changed, so a new client replaces it.
        outbox = Outbox::open(options, settings.set("batch.size", limit.max(1).to_string()), log)?;
    }
    Ok(Box::new(KafkaSink {
        messages: MessageWriter::new(options, outbox.max_message_bytes),
        outbox,
        options: options.clone(),
    }))
}

struct KafkaSink {
    messages: MessageWriter,
    outbox: Outbox,
    options: KafkaSinkOptions,
}

impl Sink for KafkaSink {
    fn write(&mut self, flush: &Flush, ticket: Ticket) -> Result<()> {
        self.outbox.drain_backlog()?;
        self.outbox.take(ticket, |outbox| self.messages.send(flush, outbox))
    }

    fn poll(&mut self) -> Result<Option<Duration>> {
        self.outbox.send_waiting()?;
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
        let mut options = KafkaSinkOptions::new(Template::parse("t").unwrap());
        let effective = |options: &KafkaSinkOptions| {
            ["acks", "enable.idempotence"]
                .map(|name| client::effective(&settings(options).unwrap(), name).unwrap())
        };
        assert_eq!(effective(&options), ["-1", "true"]);
        options.cluster.properties.set("acks", "1");
        assert_eq!(effective(&options), ["1", "false"]);
    }
}
