//! Measures how far the group is behind the end of each partition that this member owns.
//!
//! Each fetch tells the client where a partition ends. But a stream that has no room fetches nothing, just
//! when its lag matters most. So the ends of paused partitions are requested from the brokers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millpond_core::PartitionLag;
use millpond_platform::lock::Mutex;
use rdkafka::consumer::Consumer;
use rdkafka::{Offset, TopicPartitionList};

use super::background_call::BackgroundCall;
use super::member::{GroupMember, PartitionKey};
use super::watermarks;

const MEASURE_INTERVAL: Duration = Duration::from_millis(200);
const ASK_INTERVAL: Duration = Duration::from_secs(1);
const ASK_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct LagWatch {
    /// The latest known end offset of each partition, from a fetch or from a request.
    ends: Arc<Mutex<BTreeMap<PartitionKey, i64>>>,
    /// The end offset that the client's fetches had given for each partition at the last measurement.
    fetched_ends: BTreeMap<PartitionKey, i64>,
    request: Option<BackgroundCall>,
    last_asked: Option<Instant>,
    last_measured: Option<Instant>,
}

/// Returns whether `interval` has passed since `last`, and if so sets `last` to now.
fn is_due(last: &mut Option<Instant>, interval: Duration) -> bool {
    let is_due = last.is_none_or(|last| last.elapsed() >= interval);
    if is_due {
        *last = Some(Instant::now());
    }
    is_due
}

impl LagWatch {
    /// Returns the lag of each partition if a measurement is due. It never waits.
    pub(super) fn measure(&mut self, member: &mut GroupMember) -> Option<Vec<PartitionLag>> {
        if !is_due(&mut self.last_measured, MEASURE_INTERVAL) {
            return None;
        }
        self.ask_for_paused(member);
        let mut ends = self.ends.lock();
        let mut lags = Vec::new();
        for (&key, owned) in &mut member.owned {
            let (number, topic) = (key.number, &member.topics[key.topic]);
            let held = watermarks::last_fetched(&member.consumer, topic, number);
            // The client keeps reporting the end from before a pause, so only a changed value is news.
            if let Some(held) = &held
                && self.fetched_ends.insert(key, held.end) != Some(held.end)
            {
                ends.insert(key, held.end);
            }
            // Messages that retention has removed are not waiting to be read.
            let start = owned.progress.offset().max(held.map(|held| held.start));
            let mut lag = PartitionLag::default();
            lag.topic = topic.to_string();
            lag.partition = number;
            if let (Some(start), Some(end)) = (start, ends.get(&key)) {
                lag.lag = (end - start).max(0) as u64;
            }
            lags.push(lag);
        }
        Some(lags)
    }

    fn ask_for_paused(&mut self, member: &GroupMember) {
        self.request.take_if(|request| request.outcome().is_some());
        let paused = member.owned.iter().filter(|(_, owned)| owned.is_paused() && !owned.is_done);
        let paused = Vec::from_iter(paused.map(|(&key, _)| (key, member.topics[key.topic].clone())));
        if paused.is_empty() || self.request.is_some() || !is_due(&mut self.last_asked, ASK_INTERVAL) {
            return;
        }
        let (consumer, ends) = (member.consumer.clone(), self.ends.clone());
        self.request = Some(BackgroundCall::start("millpond-lag", move || {
            let mut asked = TopicPartitionList::new();
            for (key, topic) in &paused {
                asked.add_partition_offset(topic, key.number, Offset::End)?;
            }
            let answer = consumer.offsets_for_times(asked, ASK_TIMEOUT)?;
            for (key, topic) in paused {
                if let Some(Offset::Offset(end)) =
                    answer.find_partition(&topic, key.number).map(|each| each.offset())
                {
                    ends.lock().insert(key, end);
                }
            }
            Ok(())
        }));
    }
}
