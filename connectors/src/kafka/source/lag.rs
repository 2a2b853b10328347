//! How far the group is behind the end of each partition that this member owns.
//!
//! Each fetch tells the client where a partition ends. A stream that has no room fetches nothing,
//! just when its lag matters most, so the brokers are asked for the ends of paused partitions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millpond_core::PartitionLag;
use millpond_platform::lock::Mutex;
use rdkafka::consumer::Consumer;
use rdkafka::{Offset, TopicPartitionList};

use super::errand::Errand;
use super::member::{Key, Member};
use super::watermarks;

const MEASURE_INTERVAL: Duration = Duration::from_millis(200);
const ASK_INTERVAL: Duration = Duration::from_secs(1);
const ASK_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct LagWatch {
    /// The last that was heard of each partition's end.
    ends: Arc<Mutex<BTreeMap<Key, i64>>>,
    /// What the client said of each when it was last asked.
    fetched_ends: BTreeMap<Key, i64>,
    question: Option<Errand>,
    last_asked: Option<Instant>,
    last_measured: Option<Instant>,
}

/// Says whether `interval` has passed since `last`, and if so starts it anew.
fn is_due(last: &mut Option<Instant>, interval: Duration) -> bool {
    let is_due = last.is_none_or(|last| last.elapsed() >= interval);
    if is_due {
        *last = Some(Instant::now());
    }
    is_due
}

impl LagWatch {
    /// The lag of each partition, if it is time to measure it again. It never waits.
    pub(super) fn measure(&mut self, member: &mut Member) -> Option<Vec<PartitionLag>> {
        if !is_due(&mut self.last_measured, MEASURE_INTERVAL) {
            return None;
        }
        self.ask_for_paused(member);
        let (mut ends, mut lags) = (self.ends.lock(), Vec::new());
        for (&key, owned) in &mut member.owned {
            let (number, topic) = (key.0, &member.topics[key.1]);
            let held = watermarks::last_fetched(&member.consumer, topic, number);
            // Until a fetch brings another end, the client repeats the one from before a pause.
            if let Some(held) = &held
                && self.fetched_ends.insert(key, held.end) != Some(held.end)
            {
                ends.insert(key, held.end);
            }
            // Messages that retention has removed are not waiting to be read.
            let start = owned.progress.offset().max(held.map(|held| held.start));
            let mut each = PartitionLag::default();
            (each.topic, each.partition) = (topic.to_string(), number);
            each.lag = start.zip(ends.get(&key)).map_or(0, |(start, end)| (end - start).max(0) as u64);
            lags.push(each);
        }
        Some(lags)
    }

    fn ask_for_paused(&mut self, member: &Member) {
        self.question.take_if(|question| question.outcome().is_some());
        let paused = member.owned.iter().filter(|(_, owned)| owned.is_paused() && !owned.is_done);
        let paused = Vec::from_iter(paused.map(|(&key, _)| (key, member.topics[key.1].clone())));
        if paused.is_empty() || self.question.is_some() || !is_due(&mut self.last_asked, ASK_INTERVAL) {
            return;
        }
        let (consumer, ends) = (member.consumer.clone(), self.ends.clone());
        self.question = Some(Errand::start("millpond-lag", move || {
            let mut asked = TopicPartitionList::new();
            for (key, topic) in &paused {
                asked.add_partition_offset(topic, key.0, Offset::End)?;
            }
            let answer = consumer.offsets_for_times(asked, ASK_TIMEOUT)?;
            for (key, topic) in paused {
                if let Some(Offset::Offset(end)) =
                    answer.find_partition(&topic, key.0).map(|each| each.offset())
                {
                    ends.lock().insert(key, end);
                }
            }
            Ok(())
        }));
    }
}
