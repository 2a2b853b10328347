//! Where reading begins and ends in each partition.

use std::collections::HashMap;
use std::time::Duration;

use millpond_core::{Result, Stopwatch};
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::callbacks::KafkaConsumer;
use crate::kafka::KafkaSourceOptions;
use crate::kafka::client::connect;
use crate::kafka::options::config;

/// The timeout of each request about a newly assigned partition.
const START_TIMEOUT: Duration = Duration::from_secs(5);

/// The state of a topic when the source opened.
struct TopicAtOpen {
    partitions: usize,
    /// The end offset of each partition. It is empty unless the source stops at the end.
    ends: Vec<i64>,
}

pub(super) struct OffsetBounds {
    /// Whether a partition without a committed offset is read from its end.
    pub starts_at_end: bool,
    stops_at_end: bool,
    /// Empty if `connect_timeout` is off, since the source then opens without contacting the brokers.
    topics: HashMap<String, TopicAtOpen>,
}

impl OffsetBounds {
    /// Finds the topics and, if the source is to stop there, the end of each partition.
    pub(super) fn find(
        consumer: &KafkaConsumer,
        options: &KafkaSourceOptions,
        starts_at_end: bool,
    ) -> Result<Self> {
        let mut bounds = Self { starts_at_end, stops_at_end: options.stop_at_end, topics: HashMap::new() };
        let Some(timeout) = options.cluster.connect_timeout else { return Ok(bounds) };
        let diagnostics = &consumer.context().diagnostics;
        for topic in &options.topics {
            let handle_events = || while consumer.poll(Duration::from_millis(2)).is_some() {};
            let partitions = connect::wait_for_brokers(
                diagnostics,
                consumer.client(),
                Some(topic),
                timeout,
                handle_events,
            )?;
            let mut ends = Vec::new();
            if options.stop_at_end {
                for number in 0..partitions as i32 {
                    let end = end_of(consumer, topic, number, timeout).map_err(|error| {
                        let problem =
                            format!("cannot find the end of {topic:?}, partition {number}: {error}");
                        config(diagnostics.describe(problem))
                    })?;
                    ends.push(end);
                }
            }
            bounds.topics.insert(topic.clone(), TopicAtOpen { partitions, ends });
        }
        Ok(bounds)
    }

    /// Returns `list` with the offset at which each partition starts. A partition that is left without an
    /// offset starts at its oldest message.
    ///
    /// The end is looked up here, and not by the client, so that it can be committed. Otherwise each later
    /// owner of a quiet partition would look up the end again, and skip the messages that had arrived in
    /// between.
    pub(super) fn starts(
        &self,
        consumer: &KafkaConsumer,
        list: &TopicPartitionList,
    ) -> KafkaResult<TopicPartitionList> {
        if list.count() == 0 {
            return Ok(list.clone());
        }
        let starts = consumer.committed_offsets(list.clone(), START_TIMEOUT)?;
        for mut each in starts.elements() {
            each.error()?;
            // A partition that was added after the source opened has only new messages, so none is skipped.
            let is_new = self
                .topics
                .get(each.topic())
                .is_some_and(|topic| each.partition() as usize >= topic.partitions);
            if each.offset() == Offset::Invalid && self.starts_at_end && !is_new {
                let end = end_of(consumer, each.topic(), each.partition(), START_TIMEOUT)?;
                each.set_offset(Offset::Offset(end))?;
            }
        }
        Ok(starts)
    }

    /// The offset before which the source stops.
    pub(super) fn stop(&self, topic: &str, number: i32) -> i64 {
        if !self.stops_at_end {
            return i64::MAX;
        }
        // A partition that was added after open had no messages then.
        self.topics.get(topic).and_then(|topic| topic.ends.get(number as usize)).copied().unwrap_or(0)
    }
}

fn end_of(consumer: &KafkaConsumer, topic: &str, number: i32, timeout: Duration) -> KafkaResult<i64> {
    let waited = Stopwatch::start();
    loop {
        match consumer.fetch_watermarks(topic, number, timeout.saturating_sub(waited.elapsed())) {
            // The partition may be between two leaders, or this process may have been paused.
            Err(_) if waited.elapsed() < timeout => std::thread::sleep(Duration::from_millis(50)),
            outcome => return outcome.map(|(_, end)| end),
        }
    }
}
