//! This process's membership of the consumer group: the partitions that it owns, and their offsets.
//!
//! A partition gets a new cursor each time it is assigned, and offsets are read only from the cursors of the
//! partitions that are owned now. An ack that arrives after its partition was revoked therefore has no
//! effect.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use millpond_core::{Error, ErrorKind, Stopwatch};
use rdkafka::consumer::{Consumer, RebalanceProtocol};
use rdkafka::error::KafkaResult;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::background_call::BackgroundCall;
use super::bounds::OffsetBounds;
use super::callbacks::{KafkaConsumer, Rebalance};
use super::commits::{OffsetCommitter, PartitionOffset};
use super::outage::OutageWatch;
use super::progress::PartitionProgress;
use crate::kafka::KafkaSourceOptions;
use crate::kafka::client;
use crate::kafka::client::diagnostics::ClientDiagnostics;

/// How long to wait for a commit. The final commit shares this time with leaving the group.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

/// Identifies a partition. Keys sort by `number` first, which [`GroupMember::reached_end`] relies on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PartitionKey {
    pub number: i32,
    /// The index of the topic in [`GroupMember::topics`].
    pub topic: usize,
}

/// The partitions that the group has revoked, until this member has handed them over.
struct Revocation {
    list: TopicPartitionList,
    since: Stopwatch,
}

pub(super) struct OwnedPartition {
    pub progress: PartitionProgress,
    /// The client's last known position. The client also moves past offsets that it does not deliver, such as
    /// the markers of transactions.
    pub position: Option<i64>,
    /// Whether the partition has been read up to the offset at which the source stops.
    pub is_done: bool,
    /// Whether the client was last told to pause or to resume the partition. `None` if it was told neither.
    is_paused: Option<bool>,
}

impl OwnedPartition {
    pub(super) fn is_paused(&self) -> bool {
        self.is_paused == Some(true)
    }
}

pub(super) struct GroupMember {
    pub consumer: Arc<KafkaConsumer>,
    pub topics: Vec<Arc<str>>,
    pub owned: BTreeMap<PartitionKey, OwnedPartition>,
    pub outage: OutageWatch,
    bounds: OffsetBounds,
    commits: OffsetCommitter,
    /// The rebalances that have not been applied, because the start offsets for the first one are not known
    /// yet.
    pending: VecDeque<Rebalance>,
    has_warned_of_starts: bool,
    revocation: Option<Revocation>,
    /// Whether this member has its assignment, with no rebalance under way.
    is_assigned: bool,
    is_closing: bool,
}

fn confirmed_offsets(
    owned: &mut BTreeMap<PartitionKey, OwnedPartition>,
    topics: &[Arc<str>],
) -> Vec<PartitionOffset> {
    let offsets = owned.iter_mut().filter_map(|(key, partition)| {
        let offset = partition.progress.offset()?;
        Some(PartitionOffset { topic: topics[key.topic].clone(), partition: key.number, offset })
    });
    offsets.collect()
}

impl GroupMember {
    pub(super) fn new(
        consumer: Arc<KafkaConsumer>,
        options: &KafkaSourceOptions,
        settings: &ClientConfig,
        bounds: OffsetBounds,
    ) -> Self {
        let topics: Vec<Arc<str>> = options.topics.iter().map(|topic| topic.as_str().into()).collect();
        let fetch_wait = client::duration(settings, "fetch.wait.max.ms");
        Self {
            outage: OutageWatch::new(consumer.clone(), topics[0].clone(), options.max_outage, fetch_wait),
            commits: OffsetCommitter::new(
                consumer.clone(),
                client::duration(settings, "auto.commit.interval.ms"),
            ),
            consumer,
            topics,
            owned: BTreeMap::new(),
            bounds,
            pending: VecDeque::new(),
            has_warned_of_starts: false,
            revocation: None,
            is_assigned: false,
            is_closing: false,
        }
    }

    pub(super) fn diagnostics(&self) -> &ClientDiagnostics {
        &self.consumer.context().diagnostics
    }

    pub(super) fn failure(&self, message: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Source, self.diagnostics().describe(message))
    }

    pub(super) fn key(&self, topic: &str, partition: i32) -> Option<PartitionKey> {
        Some(PartitionKey {
            number: partition,
            topic: self.topics.iter().position(|known| **known == *topic)?,
        })
    }

    fn keys(&self, list: &TopicPartitionList) -> Vec<PartitionKey> {
        list.elements().iter().filter_map(|each| self.key(each.topic(), each.partition())).collect()
    }

    fn is_cooperative(&self) -> bool {
        matches!(self.consumer.rebalance_protocol(), RebalanceProtocol::Cooperative)
    }

    pub(super) fn has_rebalances(&self) -> bool {
        !self.consumer.context().rebalances.lock().is_empty()
    }

    /// Applies the rebalances that have arrived, and returns whether they have started a revocation.
    pub(super) fn rebalance(&mut self) -> KafkaResult<bool> {
        self.pending.extend(std::mem::take(&mut *self.consumer.context().rebalances.lock()));
        let has_changed = !self.pending.is_empty();
        while let Some(change) = self.pending.pop_front() {
            self.hand_over(None)?;
            match change {
                Rebalance::Assign(list) if self.is_closing => self.assign(&list)?,
                Rebalance::Assign(list) => match self.bounds.starts(&self.consumer, &list) {
                    Ok(starts) => self.start_reading(&starts)?,
                    Err(error) => {
                        if !std::mem::replace(&mut self.has_warned_of_starts, true) {
                            self.diagnostics().warn(format_args!(
                                "cannot find where the new partitions start, so they wait: {error}"
                            ));
                        }
                        self.pending.push_front(Rebalance::Assign(list));
                        break;
                    }
                },
                Rebalance::Revoke(list) => {
                    self.revocation = Some(Revocation { list, since: Stopwatch::start() });
                    self.is_assigned = false;
                }
            }
        }
        Ok(has_changed && self.revocation.is_some())
    }

    fn assign(&self, list: &TopicPartitionList) -> KafkaResult<()> {
        if self.is_cooperative() {
            self.consumer.incremental_assign(list)
        } else {
            self.consumer.assign(list)
        }
    }

    /// Logs a line for each topic in `list`, with the offset of each partition that has one.
    fn log_partitions(&self, verb: &str, list: &TopicPartitionList) {
        for topic in &self.topics {
            let partitions = list.elements_for_topic(topic).into_iter().map(|each| match each.offset() {
                Offset::Offset(offset) => format!("{} at offset {offset}", each.partition()),
                _ => each.partition().to_string(),
            });
            let partitions = Vec::from_iter(partitions).join(", ");
            if !partitions.is_empty() {
                self.diagnostics()
                    .info(format_args!("this member {verb} the topic {topic:?}, partitions {partitions}"));
            }
        }
    }

    fn start_reading(&mut self, starts: &TopicPartitionList) -> KafkaResult<()> {
        for each in starts.elements() {
            let Some(key) = self.key(each.topic(), each.partition()) else { continue };
            let start = if let Offset::Offset(offset) = each.offset() { Some(offset) } else { None };
            let progress = PartitionProgress::new(start, self.bounds.stop(each.topic(), each.partition()));
            self.owned
                .insert(key, OwnedPartition { progress, position: None, is_done: false, is_paused: None });
        }
        self.log_partitions("reads", starts);
        self.is_assigned = true;
        self.has_warned_of_starts = false;
        self.commits.forget();
        if self.bounds.starts_at_end {
            self.commit_now("the new partitions' next owner may start at their end again");
        }
        // This comes last, because it may start the next round of a rebalance, for which a commit would wait.
        self.assign(starts)
    }

    /// Gives up the revoked partitions once all the messages read from them are confirmed, or once `timeout`
    /// has passed since the revocation. With no timeout it gives them up at once.
    pub(super) fn hand_over(&mut self, timeout: Option<Duration>) -> KafkaResult<()> {
        let Some(Revocation { list, since }) = &self.revocation else { return Ok(()) };
        let keys = self.keys(list);
        let is_open = keys.iter().filter_map(|key| self.owned.get(key)).any(|owned| owned.progress.is_open());
        let is_lost = self.consumer.assignment_lost();
        if is_open && !is_lost && timeout.is_some_and(|timeout| since.elapsed() < timeout) {
            return Ok(());
        }
        if is_open {
            self.diagnostics().warn(
                "partitions were revoked before all their messages were confirmed, so their next owner \
                 reads those again",
            );
        }
        if !is_lost {
            self.commit_now("the partitions' next owner may read some messages again");
        }
        for key in &keys {
            self.owned.remove(key);
        }
        let Some(Revocation { list, .. }) = self.revocation.take() else { return Ok(()) };
        self.log_partitions("stops reading", &list);
        if self.is_cooperative() {
            self.consumer.incremental_unassign(&list)
        } else {
            self.consumer.unassign()
        }
    }

    /// Pauses the partitions that are done, or all partitions if `is_blocked`, and resumes the others.
    ///
    /// The client reports the end of a partition by the partition's number alone, without its topic. So with
    /// `one_per_number`, partitions of different topics that share a number are fetched one after another.
    pub(super) fn pause_and_resume(&mut self, is_blocked: bool, one_per_number: bool) -> KafkaResult<()> {
        let mut numbers = HashSet::new();
        let (mut to_pause, mut to_resume) = (Vec::new(), Vec::new());
        for (&key, owned) in &mut self.owned {
            let pause = is_blocked || owned.is_done || one_per_number && !numbers.insert(key.number);
            if owned.is_paused.replace(pause) != Some(pause) {
                let changed = if pause { &mut to_pause } else { &mut to_resume };
                changed.push(key);
            }
        }
        if !to_pause.is_empty() {
            self.consumer.pause(&self.list_of(&to_pause))?;
        }
        if !to_resume.is_empty() {
            self.consumer.resume(&self.list_of(&to_resume))?;
        }
        Ok(())
    }

    fn list_of(&self, keys: &[PartitionKey]) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for key in keys {
            list.add_partition(&self.topics[key.topic], key.number);
        }
        list
    }

    /// Marks as done the one partition with this number that is not paused.
    pub(super) fn reached_end(&mut self, number: i32) {
        let mut of_number = self
            .owned
            .range_mut(PartitionKey { number, topic: 0 }..=PartitionKey { number, topic: usize::MAX });
        if let Some((_, owned)) = of_number.find(|(_, owned)| owned.is_paused == Some(false)) {
            owned.is_done = true;
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.is_assigned && self.pending.is_empty() && self.owned.values().all(|owned| owned.is_done)
    }

    /// Commits in the background, if that is due.
    pub(super) fn commit_when_due(&mut self) {
        self.commits.start_if_due(|| confirmed_offsets(&mut self.owned, &self.topics));
    }

    /// Commits, and waits for the result. If the commit fails, the warning names the `consequence`.
    pub(super) fn commit_now(&mut self, consequence: &str) {
        let offsets = confirmed_offsets(&mut self.owned, &self.topics);
        if let Err(cause) = self.commits.now(offsets, &Stopwatch::start(), COMMIT_TIMEOUT) {
            self.diagnostics()
                .warn(format_args!("a commit of the group's offsets failed, so {consequence}: {cause}"));
        }
    }

    /// Commits the final offsets and leaves the group. If the brokers are down, the client would wait for
    /// most of a minute, so it closes on a thread that can be abandoned.
    ///
    /// librdkafka does not remove a static member (`group.instance.id`) from its group. That member's
    /// partitions stay unread until it returns or its session expires.
    pub(super) fn leave(mut self) {
        let waited = Stopwatch::start();
        self.commit_now("the next start may read some messages again");
        // The pipeline has already reported the messages that were left unconfirmed.
        self.owned.clear();
        self.is_closing = true;
        let closing = BackgroundCall::start("millpond-leave", move || {
            self.consumer.close_queue()?;
            while !self.consumer.closed() {
                let _ = self.rebalance();
                let _ = self.hand_over(None);
                self.consumer.poll(Duration::from_millis(5));
            }
            Ok(())
        });
        if closing.wait(&waited, COMMIT_TIMEOUT).is_none() {
            closing.abandon();
        }
    }
}
