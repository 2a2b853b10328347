//! Where reading begins and ends in each partition.

use std::collections::HashMap;
use std::time::Duration;

use millpond_core::{Result, Stopwatch};
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::events::Client;
use crate::kafka::SourceOptions;
use crate::kafka::options::config;

/// How long the brokers may take over one question about a new partition.
const START_TIMEOUT: Duration = Duration::from_secs(5);

/// What a topic was like when the source opened.
struct Topic {
    partitions: usize,
    /// Where each partition ended, if the source stops there.
    ends: Vec<i64>,
}

pub(super) struct Bounds {
    /// Whether a partition that has no offset is read from its end.
    pub starts_at_end: bool,
    stops_at_end: bool,
    /// Empty if the source opened without looking.
    topics: HashMap<String, Topic>,
}

impl Bounds {
    /// Finds the topics and, if the source is to stop there, the end of each partition.
    pub(super) fn find(consumer: &Client, options: &SourceOptions, starts_at_end: bool) -> Result<Self> {
        let mut bounds = Self { starts_at_end, stops_at_end: options.stop_at_end, topics: HashMap::new() };
        let Some(timeout) = options.cluster.connect_timeout else { return Ok(bounds) };
        let voice = &consumer.context().voice;
        for topic in &options.topics {
            let serve = || while consumer.poll(Duration::from_millis(2)).is_some() {};
            let partitions = voice.reach(consumer.client(), Some(topic), timeout, serve)?;
            let ends =
                (0..partitions as i32).filter(|_| options.stop_at_end).map(|number| {
                    end_of(consumer, topic, number, timeout).map_err(|error| {
                        config(voice.say(format_args!(
                            "cannot find the end of {topic:?}, partition {number}: {error}"
                        )))
                    })
                });
            bounds.topics.insert(topic.clone(), Topic { partitions, ends: ends.collect::<Result<_>>()? });
        }
        Ok(bounds)
    }

    /// `list`, with the offset at which each partition is to begin. One with none begins at its oldest.
    ///
    /// The end is looked up here so that it can be committed. Otherwise each later owner of a quiet
    /// partition would look for the end anew, and skip what had come in between.
    pub(super) fn starts(
        &self,
        consumer: &Client,
        list: &TopicPartitionList,
    ) -> KafkaResult<TopicPartitionList> {
        if list.count() == 0 {
            return Ok(list.clone());
        }
        let starts = consumer.committed_offsets(list.clone(), START_TIMEOUT)?;
        for mut each in starts.elements() {
            each.error()?;
            // All the messages of a partition that was added after open are new.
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

fn end_of(consumer: &Client, topic: &str, number: i32, timeout: Duration) -> KafkaResult<i64> {
    let waited = Stopwatch::start();
    loop {
        match consumer.fetch_watermarks(topic, number, timeout.saturating_sub(waited.elapsed())) {
            // The partition may be between two leaders, or this process may have been paused.
            Err(_) if waited.elapsed() < timeout => std::thread::sleep(Duration::from_millis(50)),
            outcome => return outcome.map(|(_, end)| end),
        }
    }
}
