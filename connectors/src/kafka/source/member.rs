//! This process's place in the consumer group: which partitions it owns, and their offsets.
//!
//! Each partition gets a new cursor whenever it is assigned, and offsets are read from the cursors
//! of the partitions that are owned now. So an ack that comes after its partition was revoked moves
//! a cursor that nobody reads.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use millpond_core::{Error, ErrorKind, Stopwatch};
use rdkafka::consumer::{Consumer, RebalanceProtocol};
use rdkafka::error::KafkaResult;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::bounds::Bounds;
use super::commits::{Commits, Offsets};
use super::errand::Errand;
use super::events::{Change, Client};
use super::outage::OutageWatch;
use super::progress::Progress;
use crate::kafka::SourceOptions;
use crate::kafka::client::{self, Voice};

/// How long a commit is waited for. The last one shares this time with leaving the group.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

/// A partition's number and the index of its topic.
pub(super) type Key = (i32, usize);

pub(super) struct Partition {
    pub progress: Progress,
    /// Where the client was last seen to stand. It also passes what it does not hand on.
    pub position: Option<i64>,
    /// Whether it has been read to where the source stops.
    pub is_done: bool,
    /// What the client was last told.
    is_paused: Option<bool>,
}

impl Partition {
    pub(super) fn is_paused(&self) -> bool {
        self.is_paused == Some(true)
    }
}

pub(super) struct Member {
    pub consumer: Arc<Client>,
    pub topics: Vec<Arc<str>>,
    pub owned: BTreeMap<Key, Partition>,
    pub outage: OutageWatch,
    bounds: Bounds,
    commits: Commits,
    /// The rebalances that wait until it is known where the partitions of the first one start.
    pending: VecDeque<Change>,
    has_warned_of_starts: bool,
    /// Partitions that the group has asked for, and how long ago.
    leaving: Option<(TopicPartitionList, Stopwatch)>,
    /// Whether the group has settled on what this member owns.
    is_assigned: bool,
    is_closing: bool,
}

fn offsets(owned: &mut BTreeMap<Key, Partition>, topics: &[Arc<str>]) -> Offsets {
    let each = owned.iter_mut();
    each.filter_map(|(&(number, topic), owned)| {
        Some((topics[topic].clone(), number, owned.progress.offset()?))
    })
    .collect()
}

impl Member {
    pub(super) fn new(
        consumer: Arc<Client>,
        options: &SourceOptions,
        settings: &ClientConfig,
        bounds: Bounds,
    ) -> Self {
        let topics: Vec<Arc<str>> = options.topics.iter().map(|topic| topic.as_str().into()).collect();
        let fetch_wait = client::duration(settings, "fetch.wait.max.ms");
        Self {
            outage: OutageWatch::new(consumer.clone(), topics[0].clone(), options.max_outage, fetch_wait),
            commits: Commits::new(consumer.clone(), client::duration(settings, "auto.commit.interval.ms")),
            consumer,
            topics,
            owned: BTreeMap::new(),
            bounds,
            pending: VecDeque::new(),
            has_warned_of_starts: false,
            leaving: None,
            is_assigned: false,
            is_closing: false,
        }
    }

    pub(super) fn voice(&self) -> &Voice {
        &self.consumer.context().voice
    }

    pub(super) fn failure(&self, message: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Source, self.voice().say(message))
    }

    pub(super) fn key(&self, topic: &str, partition: i32) -> Option<Key> {
        Some((partition, self.topics.iter().position(|known| **known == *topic)?))
    }

    fn keys(&self, list: &TopicPartitionList) -> Vec<Key> {
        list.elements().iter().filter_map(|each| self.key(each.topic(), each.partition())).collect()
    }

    fn is_cooperative(&self) -> bool {
        matches!(self.consumer.rebalance_protocol(), RebalanceProtocol::Cooperative)
    }

    pub(super) fn has_changes(&self) -> bool {
        !self.consumer.context().changes.lock().is_empty()
    }

    /// Applies the rebalances that have come, and says whether one asks for partitions back.
    pub(super) fn rebalance(&mut self) -> KafkaResult<bool> {
        self.pending.extend(std::mem::take(&mut *self.consumer.context().changes.lock()));
        let has_changed = !self.pending.is_empty();
        while let Some(change) = self.pending.pop_front() {
            self.hand_over(None)?;
            match change {
                Change::Assign(list) if self.is_closing => self.assign(&list)?,
                Change::Assign(list) => match self.bounds.starts(&self.consumer, &list) {
                    Ok(starts) => self.take_on(&starts)?,
                    Err(error) => {
                        if !std::mem::replace(&mut self.has_warned_of_starts, true) {
                            self.voice().warn(format_args!(
                                "cannot find where the new partitions start, so they wait: {error}"
                            ));
                        }
                        self.pending.push_front(Change::Assign(list));
                        break;
                    }
                },
                Change::Revoke(list) => {
                    (self.leaving, self.is_assigned) = (Some((list, Stopwatch::start())), false)
                }
            }
        }
        Ok(has_changed && self.leaving.is_some())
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
                self.voice()
                    .info(format_args!("this member {verb} the topic {topic:?}, partitions {partitions}"));
            }
        }
    }

    fn take_on(&mut self, starts: &TopicPartitionList) -> KafkaResult<()> {
        for each in starts.elements() {
            let Some(key) = self.key(each.topic(), each.partition()) else { continue };
            let start = if let Offset::Offset(offset) = each.offset() { Some(offset) } else { None };
            let progress = Progress::new(start, self.bounds.stop(each.topic(), each.partition()));
            self.owned.insert(key, Partition { progress, position: None, is_done: false, is_paused: None });
        }
        self.log_partitions("reads", starts);
        (self.is_assigned, self.has_warned_of_starts) = (true, false);
        self.commits.forget();
        if self.bounds.starts_at_end {
            self.commit_now("the new partitions' next owner may start at their end again");
        }
        // Last, since the next round of a rebalance may begin here, and a commit would wait for that.
        self.assign(starts)
    }

    /// Gives up the partitions that the group has asked for, once all that was read from them is
    /// confirmed or `patience` has run out.
    pub(super) fn hand_over(&mut self, patience: Option<Duration>) -> KafkaResult<()> {
        let Some((list, since)) = &self.leaving else { return Ok(()) };
        let keys = self.keys(list);
        let is_open = keys.iter().filter_map(|key| self.owned.get(key)).any(|owned| owned.progress.is_open());
        let is_lost = self.consumer.assignment_lost();
        if is_open && !is_lost && patience.is_some_and(|patience| since.elapsed() < patience) {
            return Ok(());
        }
        if is_open {
            self.voice().warn(
                "partitions were revoked before all their messages were confirmed, so their next owner \
                 reads those again",
            );
        }
        if !is_lost {
            self.commit_now("the partitions' next owner may read some messages again");
        }
        keys.iter().for_each(|key| drop(self.owned.remove(key)));
        match self.leaving.take().inspect(|(list, _)| self.log_partitions("gives up", list)) {
            Some((list, _)) if self.is_cooperative() => self.consumer.incremental_unassign(&list),
            _ => self.consumer.unassign(),
        }
    }

    /// Has the client fetch only what is wanted: nothing if `is_blocked`, and no partition that is done.
    ///
    /// The client names the end of a partition by its number alone. So with `one_per_number`,
    /// partitions of different topics that share a number take turns.
    pub(super) fn steer(&mut self, is_blocked: bool, one_per_number: bool) -> KafkaResult<()> {
        let mut numbers = HashSet::new();
        let (mut paused, mut resumed) = (Vec::new(), Vec::new());
        for (&(number, topic), owned) in &mut self.owned {
            let pause = is_blocked || owned.is_done || one_per_number && !numbers.insert(number);
            if owned.is_paused.replace(pause) != Some(pause) {
                if pause { &mut paused } else { &mut resumed }.push((&self.topics[topic], number));
            }
        }
        let list = |partitions: &[(&Arc<str>, i32)]| {
            let mut list = TopicPartitionList::new();
            partitions.iter().for_each(|(topic, number)| _ = list.add_partition(topic, *number));
            list
        };
        if !paused.is_empty() {
            self.consumer.pause(&list(&paused))?;
        }
        if resumed.is_empty() { Ok(()) } else { self.consumer.resume(&list(&resumed)) }
    }

    /// Marks the partition of this number that is being fetched as done.
    pub(super) fn reached_end(&mut self, number: i32) {
        let mut of_number = self.owned.range_mut((number, 0)..=(number, usize::MAX));
        if let Some((_, owned)) = of_number.find(|(_, owned)| owned.is_paused == Some(false)) {
            owned.is_done = true;
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.is_assigned && self.pending.is_empty() && self.owned.values().all(|owned| owned.is_done)
    }

    /// Commits in the background, if that is due.
    pub(super) fn commit_when_due(&mut self) {
        self.commits.attend(|| offsets(&mut self.owned, &self.topics));
    }

    /// Commits and waits. If that fails, it warns of the `consequence`.
    pub(super) fn commit_now(&mut self, consequence: &str) {
        let offsets = offsets(&mut self.owned, &self.topics);
        if let Err(cause) = self.commits.now(offsets, &Stopwatch::start(), COMMIT_TIMEOUT) {
            self.voice()
                .warn(format_args!("a commit of the group's offsets failed, so {consequence}: {cause}"));
        }
    }

    /// Commits, and leaves the group. The client would wait for absent brokers for most of a
    /// minute, so it leaves on a thread that can be left behind.
    pub(super) fn leave(mut self) {
        let waited = Stopwatch::start();
        self.commit_now("the next start may read some messages again");
        // What was left unconfirmed has been reported by the pipeline.
        self.owned.clear();
        self.is_closing = true;
        let leaving = Errand::start("millpond-leave", move || {
            self.consumer.close_queue()?;
            while !self.consumer.closed() {
                let _ = (self.rebalance(), self.hand_over(None));
                self.consumer.poll(Duration::from_millis(5));
            }
            Ok(())
        });
        if leaving.wait(&waited, COMMIT_TIMEOUT).is_none() {
            leaving.abandon();
        }
    }
}
