//! The `kafka` source.
//!
//! The stream's reader polls the client, gathers a chunk for each partition, and commits the offsets
//! that the cursors have reached. Acks outlive the source, so whichever goes last, the source or an
//! ack, commits the final offsets and leaves the group.

mod bounds;
mod commits;
mod errand;
mod events;
mod gather;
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

use super::client::{self, Voice};
use super::options::config;
use super::{SourceOptions, Start};
use crate::source::{Framing, Next, Source};
use bounds::Bounds;
use events::{Client, Events};
use lag::LagWatch;
use member::Member;
use reader::Reader;

const OFFSET_RESET: &str = "auto.offset.reset";

pub(super) fn check(options: &SourceOptions) -> Result<()> {
    client::check(&options.cluster, &settings(options)?, RDKafkaType::RD_KAFKA_CONSUMER)
}

fn settings(options: &SourceOptions) -> Result<ClientConfig> {
    let own = "offsets move only over messages that were delivered";
    let reserved = [
        ("group.id", "use `group`"),
        ("enable.auto.commit", own),
        ("enable.auto.offset.store", own),
        ("enable.partition.eof", "use `stop_at_end`"),
    ];
    let defaults = [
        ("group.id", &*options.group),
        ("enable.auto.commit", "false"),
        ("enable.auto.offset.store", "false"),
        ("auto.commit.interval.ms", "1000"),
        (OFFSET_RESET, if options.start == Start::Earliest { "earliest" } else { "latest" }),
        ("enable.partition.eof", if options.stop_at_end { "true" } else { "false" }),
        // The client's own second would leave a fast stream waiting each time its queue had filled.
        ("fetch.queue.backoff.ms", "20"),
    ];
    let settings = client::settings(&options.cluster, &defaults, &reserved)?;
    // Under these a member gets its partitions in rounds, and cannot know which round is the last.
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

/// Opens a `kafka` source. It reaches the brokers now, so an address, a login or a topic that cannot
/// work fails here.
pub fn source(options: &SourceOptions, framing: Framing, log: &Logger) -> Result<Box<dyn Source>> {
    options.check()?;
    let events = Events { voice: Voice::new(&options.cluster, log), changes: Default::default() };
    let mut settings = settings(options)?;
    let starts_at_end =
        matches!(client::effective(&settings, OFFSET_RESET).as_deref(), Some("largest" | "latest" | "end"));
    if starts_at_end {
        // `Bounds` finds the end. The client would also go there from an offset that is out of range.
        settings.set(OFFSET_RESET, "earliest");
    }
    let consumer: Client = os::without_signals(|| settings.create_with_context(events))
        .map_err(|error| Voice::new(&options.cluster, log).unusable(&error))?;
    let bounds = Bounds::find(&consumer, options, starts_at_end)?;
    let topics: Vec<_> = options.topics.iter().map(String::as_str).collect();
    consumer.subscribe(&topics).map_err(|error| consumer.context().voice.unusable(&error))?;
    let member = Member::new(Arc::new(consumer), options, &settings, bounds);
    let reader = Reader::new(member, options, framing);
    Ok(Box::new(Kafka { lag: LagWatch::default(), reader: Some(reader), farewell: Arc::default() }))
}

/// Holds the member from when the source is dropped until the last ack is settled.
#[derive(Default)]
struct Farewell(OnceLock<Mutex<Member>>);

impl Drop for Farewell {
    fn drop(&mut self) {
        if let Some(member) = self.0.take() {
            member.into_inner().leave();
        }
    }
}

struct Kafka {
    lag: LagWatch,
    /// None only while it is dropped.
    reader: Option<Reader>,
    farewell: Arc<Farewell>,
}

impl Source for Kafka {
    fn next(&mut self) -> Result<Next> {
        let mut next = self.reader.as_mut().map_or(Ok(Next::End), Reader::next)?;
        if let Next::Chunk(chunk) = &mut next {
            let (ack, farewell) = (std::mem::take(&mut chunk.ack), self.farewell.clone());
            chunk.ack = Ack::on_settled(move |outcome| {
                match outcome {
                    Ok(()) => drop(ack.commit()),
                    Err(error) => ack.abort(&error),
                }
                drop(farewell);
            });
        }
        Ok(next)
    }

    fn pause(&mut self) -> Result<()> {
        self.reader.as_mut().map_or(Ok(()), Reader::pause)
    }

    fn lag(&mut self) -> Option<Vec<PartitionLag>> {
        self.lag.measure(&mut self.reader.as_mut()?.member)
    }

    fn take_expired(&mut self) -> u64 {
        self.reader.as_mut().map_or(0, |reader| std::mem::take(&mut reader.expired))
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        if let Some(reader) = self.reader.take() {
            let _ = self.farewell.0.set(Mutex::new(reader.member));
        }
    }
}
