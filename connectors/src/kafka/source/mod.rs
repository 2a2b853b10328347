//! The `kafka` source.
//!
//! The stream's reader thread polls the client, collects a chunk for each partition, and commits the offsets
//! that are confirmed. Acks can outlive the source. Whichever is dropped last, the source or an ack, commits
//! the final offsets and leaves the group.

mod background_call;
mod bounds;
mod callbacks;
mod chunk_builder;
mod commits;
mod lag;
mod member;
mod outage;
mod positions;
mod progress;
mod reader;
mod watermarks;

use std::sync::{Arc, OnceLock};

use millpond_core::{Ack, Logger, PartitionLag, Result};
use millpond_platform::lock::Mutex;
use millpond_platform::os;
use rdkafka::ClientConfig;
use rdkafka::consumer::Consumer;
use rdkafka::types::RDKafkaType;

use super::client;
use super::client::diagnostics::ClientDiagnostics;
use super::options::config;
use super::{KafkaSourceOptions, StartOffset};
use crate::source::{Framing, Next, Source};
use bounds::OffsetBounds;
use callbacks::{ConsumerCallbacks, KafkaConsumer};
use lag::LagWatch;
use member::GroupMember;
use reader::TopicReader;

const OFFSET_RESET: &str = "auto.offset.reset";

pub(super) fn check(options: &KafkaSourceOptions) -> Result<()> {
    options.check_values()?;
    client::check(&options.cluster, &settings(options)?, RDKafkaType::RD_KAFKA_CONSUMER)
}

fn settings(options: &KafkaSourceOptions) -> Result<ClientConfig> {
    let reason = "offsets move only over messages that were delivered";
    let reserved = [
        ("group.id", "use `group`"),
        ("enable.auto.commit", reason),
        ("enable.auto.offset.store", reason),
        ("enable.partition.eof", "use `stop_at_end`"),
    ];
    let defaults = [
        ("group.id", &*options.group),
        ("enable.auto.commit", "false"),
        ("enable.auto.offset.store", "false"),
        ("auto.commit.interval.ms", "1000"),
        (OFFSET_RESET, if options.start == StartOffset::Earliest { "earliest" } else { "latest" }),
        ("enable.partition.eof", if options.stop_at_end { "true" } else { "false" }),
        // With librdkafka's default of one second, a fast stream would wait each time the client's queue had
        // been full.
        ("fetch.queue.backoff.ms", "20"),
    ];
    let settings = client::settings(&options.cluster, &defaults, &reserved)?;
    // With these settings a member gets its partitions in several rounds, and cannot know which round is the
    // last.
    let in_rounds = [("group.protocol", "consumer"), ("partition.assignment.strategy", "cooperative-sticky")];
    for (name, value) in in_rounds.into_iter().filter(|_| options.stop_at_end) {
        if client::effective(&settings, name).is_some_and(|set| set.contains(value)) {
            return Err(config(format!(
                "stop_at_end does not go with {name} {value}, since a member must learn all its partitions at once"
            )));
        }
    }
    Ok(settings)
}

/// Opens a `kafka` source. It contacts the brokers at once, so a wrong address, login or topic fails here.
pub fn source(options: &KafkaSourceOptions, framing: Framing, log: &Logger) -> Result<Box<dyn Source>> {
    check(options)?;
    let callbacks = ConsumerCallbacks {
        diagnostics: ClientDiagnostics::new(&options.cluster, log),
        rebalances: Default::default(),
    };
    let mut settings = settings(options)?;
    let starts_at_end =
        matches!(client::effective(&settings, OFFSET_RESET).as_deref(), Some("largest" | "latest" | "end"));
    if starts_at_end {
        // `OffsetBounds` looks up the end itself. With `latest`, the client would also jump to the end from
        // an offset that is out of range, and skip messages.
        settings.set(OFFSET_RESET, "earliest");
    }
    let consumer: KafkaConsumer = os::without_signals(|| settings.create_with_context(callbacks))
        .map_err(|error| ClientDiagnostics::new(&options.cluster, log).startup_error(&error))?;
    let bounds = OffsetBounds::find(&consumer, options, starts_at_end)?;
    let topics: Vec<_> = options.topics.iter().map(String::as_str).collect();
    consumer.subscribe(&topics).map_err(|error| consumer.context().diagnostics.startup_error(&error))?;
    let member = GroupMember::new(Arc::new(consumer), options, &settings, bounds);
    let reader = TopicReader::new(member, options, framing);
    Ok(Box::new(KafkaSource {
        lag: LagWatch::default(),
        reader: Some(reader),
        leave_on_drop: Arc::default(),
    }))
}

/// Holds the group member after the source is dropped. The source and every ack share this value, so the
/// member leaves its group only when the last ack is settled.
#[derive(Default)]
struct LeaveOnDrop(OnceLock<Mutex<GroupMember>>);

impl Drop for LeaveOnDrop {
    fn drop(&mut self) {
        if let Some(member) = self.0.take() {
            member.into_inner().leave();
        }
    }
}

struct KafkaSource {
    lag: LagWatch,
    /// `None` only while the source is being dropped.
    reader: Option<TopicReader>,
    leave_on_drop: Arc<LeaveOnDrop>,
}

impl Source for KafkaSource {
    fn next(&mut self) -> Result<Next> {
        let mut next = self.reader.as_mut().map_or(Ok(Next::End), TopicReader::next)?;
        if let Next::Chunk(chunk) = &mut next {
            let ack = std::mem::take(&mut chunk.ack);
            let leave_on_drop = self.leave_on_drop.clone();
            chunk.ack = Ack::on_settled(move |outcome| {
                match outcome {
                    Ok(()) => drop(ack.commit()),
                    Err(error) => ack.abort(&error),
                }
                drop(leave_on_drop);
            });
        }
        Ok(next)
    }

    fn pause(&mut self) -> Result<()> {
        self.reader.as_mut().map_or(Ok(()), TopicReader::pause)
    }

    fn lag(&mut self) -> Option<Vec<PartitionLag>> {
        self.lag.measure(&mut self.reader.as_mut()?.member)
    }

    fn take_expired(&mut self) -> u64 {
        self.reader.as_mut().map_or(0, |reader| std::mem::take(&mut reader.expired))
    }
}

impl Drop for KafkaSource {
    fn drop(&mut self) {
        if let Some(reader) = self.reader.take() {
            let _ = self.leave_on_drop.0.set(Mutex::new(reader.member));
        }
    }
}
