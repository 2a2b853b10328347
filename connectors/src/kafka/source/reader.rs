//! Polls the client, and turns what comes into chunks.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use millpond_core::Result;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};

use super::gather::Gather;
use super::member::{Key, Member};
use super::positions::TopicId;
use super::progress::Jump;
use super::watermarks;
use crate::kafka::SourceOptions;
use crate::source::{Chunk, Framing, Next, PATIENCE};

/// How long chunks grow after their first message.
const GATHER: Duration = Duration::from_millis(10);
/// How often offsets are moved over what holds no message.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);
/// How long a broker may take to confirm that a partition is empty.
const EMPTY_TIMEOUT: Duration = Duration::from_secs(2);
/// Pausing throws away what the client has fetched, so a short wait for room is only sat out.
const PAUSE_AFTER: Duration = Duration::from_millis(500);

pub(super) struct Reader {
    pub member: Member,
    /// The offsets that retention removed unread, since this was last taken.
    pub expired: u64,
    options: SourceOptions,
    framing: Framing,
    /// Chunks that have their acks, in order.
    ready: VecDeque<Chunk>,
    /// The id that each topic had before it was read, by its index.
    first_ids: Vec<TopicId>,
    /// Those that have been seen again. They are forgotten whenever a topic may have been made again.
    topic_ids: HashMap<usize, TopicId>,
    /// Chunks that have their acks and wait for their topics' ids. They come after those that are ready.
    unnamed: VecDeque<(Key, Chunk)>,
    warned_of_id: bool,
    last_followed: Instant,
    blocked_since: Option<Instant>,
    /// Whether a partition has gone back to a lower offset, which is not committed yet.
    has_gone_back: bool,
    warned_of_key: bool,
}

impl Reader {
    pub(super) fn new(member: Member, options: &SourceOptions, framing: Framing) -> Self {
        Self {
            member,
            expired: 0,
            options: options.clone(),
            framing,
            ready: VecDeque::new(),
            first_ids: Vec::new(),
            topic_ids: HashMap::new(),
            unnamed: VecDeque::new(),
            warned_of_id: false,
            last_followed: Instant::now(),
            blocked_since: None,
            has_gone_back: false,
            warned_of_key: false,
        }
    }

    pub(super) fn next(&mut self) -> Result<Next> {
        if self.ready.is_empty() && !self.find_topic_ids()? {
            return self.pause().map(|()| Next::Idle);
        }
        self.blocked_since = None;
        if self.ready.is_empty() {
            if self.is_done() {
                return Ok(Next::End);
            }
            self.attend(false)?;
            self.gather(PATIENCE)?;
        }
        Ok(self.ready.pop_front().map_or(Next::Idle, Next::Chunk))
    }

    /// Asks for each topic's id before anything is read, and again for the chunks that wait. Says whether
    /// it got them all. Messages that were read between two equal answers are of the topic with that id.
    fn find_topic_ids(&mut self) -> Result<bool> {
        let wanted = if self.options.has_positions { self.member.topics.len() } else { 0 };
        while let Some(index) =
            (self.first_ids.len()..wanted).next().or(self.unnamed.front().map(|((_, topic), _)| *topic))
        {
            let topic = &self.member.topics[index];
            match TopicId::fetch(&self.member.consumer, topic) {
                Ok(id) if index == self.first_ids.len() => self.first_ids.push(id),
                Ok(id) if id == self.first_ids[index] => _ = self.topic_ids.insert(index, id),
                Ok(_) => {
                    return Err(self.member.failure(format_args!(
                        "the topic {topic:?} was deleted and made again while it was being read; start again to read the new one"
                    )));
                }
                Err(cause) => {
                    if !std::mem::replace(&mut self.warned_of_id, true) {
                        let problem = format_args!(
                            "cannot find the id of the topic {topic:?}, so its messages wait: {cause}"
                        );
                        self.member.voice().warn(problem);
                    }
                    std::thread::sleep(PATIENCE);
                    return Ok(false);
                }
            }
            self.name_sources();
        }
        Ok(true)
    }

    /// Makes the chunks ready whose topics' ids are known, as far as that keeps their order.
    fn name_sources(&mut self) {
        while let Some(&id) = self.unnamed.front().and_then(|((_, topic), _)| self.topic_ids.get(topic))
            && let Some(((partition, topic), mut chunk)) = self.unnamed.pop_front()
        {
            let source = id.source(&self.options.group, &self.member.topics[topic], partition);
            chunk.positions.iter_mut().for_each(|position| position.source = source);
            self.ready.push_back(chunk);
        }
    }

    fn is_done(&self) -> bool {
        self.options.stop_at_end && self.member.is_done()
    }

    pub(super) fn pause(&mut self) -> Result<()> {
        if self.blocked_since.get_or_insert_with(Instant::now).elapsed() < PAUSE_AFTER {
            self.member.commit_when_due();
            return Ok(());
        }
        self.attend(true)?;
        // A member that stops polling is put out of its group.
        self.gather(Duration::from_millis(1))
    }

    /// Does all that is due between two polls.
    fn attend(&mut self, is_blocked: bool) -> Result<()> {
        let Self { member, options, ready, topic_ids, .. } = self;
        if member.has_changes() {
            topic_ids.clear();
        }
        let mut follow_the_group = || {
            if member.rebalance()? && options.handover_timeout.is_some() && !member.owned.is_empty() {
                let mut barrier = Chunk::new("kafka");
                barrier.then_sync = true;
                ready.push_back(barrier);
            }
            member.hand_over(options.handover_timeout)?;
            member.steer(is_blocked, options.stop_at_end)
        };
        follow_the_group()
            .map_err(|error| member.failure(format_args!("group {:?}: {error}", options.group)))?;
        member.commit_when_due();
        member.outage.check().map_err(|problem| member.failure(problem))
    }

    /// Polls until nothing more comes, a rebalance does, or there is enough.
    fn gather(&mut self, patience: Duration) -> Result<()> {
        let consumer = self.member.consumer.clone();
        let mut gathered = BTreeMap::new();
        let (mut bytes, mut count, mut first) = (0, 0, None);
        let mut is_drained = false;
        while bytes < Chunk::FULL_BYTES && !self.member.has_changes() {
            match consumer.poll(if first.is_none() { patience } else { Duration::ZERO }) {
                None => {
                    is_drained = !self.member.has_changes();
                    break;
                }
                Some(Ok(message)) => bytes += self.take(&message, &mut gathered).unwrap_or(0),
                Some(Err(error)) => self.judge(&error)?,
            }
            // The clock costs as much as a message.
            if count % 64 == 0 && first.get_or_insert_with(Instant::now).elapsed() > GATHER {
                break;
            }
            count += 1;
        }
        gathered.into_iter().for_each(|(key, gather)| self.seal(key, gather));
        if self.last_followed.elapsed() >= FOLLOW_INTERVAL || self.is_done() {
            self.last_followed = Instant::now();
            self.follow(is_drained);
        }
        // Before any of the messages is handed on: once the partition has grown past the group's
        // offset again, nothing would show that it is too high.
        if std::mem::take(&mut self.has_gone_back) {
            self.member.commit_now("a restart may skip the messages below the group's old offset");
        }
        Ok(())
    }

    /// Returns how many bytes the message's rows take, or none if the message is not wanted.
    fn take(&mut self, message: &BorrowedMessage<'_>, gathered: &mut BTreeMap<Key, Gather>) -> Option<usize> {
        let (topic, offset) = (message.topic(), message.offset());
        let key = self.member.key(topic, message.partition())?;
        let next = self.member.owned.get(&key)?.progress.next;
        if next != Some(offset) {
            // The offsets of one chunk must rise.
            if next > Some(offset)
                && let Some(gather) = gathered.remove(&key)
            {
                self.seal(key, gather);
            }
            self.reach(key, offset);
        }
        let owned = self.member.owned.get_mut(&key)?;
        owned.position = Some(offset + 1);
        owned.is_done |= offset + 1 >= owned.progress.stop;
        (offset < owned.progress.stop).then(|| {
            owned.progress.next = Some(offset + 1);
            let gather = gathered.entry(key).or_insert_with(|| Gather::new(topic, key.0, &self.options));
            gather.push(message, &self.framing)
        })
    }

    /// Moves a partition to `offset`, and accounts for what lies in between.
    fn reach(&mut self, key: Key, offset: i64) {
        let Member { consumer, topics, owned, .. } = &mut self.member;
        let (number, topic, voice) = (key.0, &topics[key.1], &consumer.context().voice);
        let oldest = || watermarks::last_fetched(consumer, topic, number).map(|held| held.start);
        match owned.get_mut(&key).and_then(|owned| owned.progress.reach(offset, oldest)) {
            Some(Jump::Expired(gone)) => {
                let (count, first, last) = (gone.end - gone.start, gone.start, gone.end - 1);
                self.expired += count as u64;
                voice.warn(format_args!(
                    "topic {topic}, partition {number}: {count} messages, the offsets {first} to {last}, \
                     expired before they were read; reading goes on from the oldest that is left"
                ));
            }
            Some(Jump::BackFrom(expected)) => {
                self.has_gone_back = true;
                self.topic_ids.remove(&key.1);
                voice.warn(format_args!(
                    "topic {topic}, partition {number}: the group's offset {expected} is past the end; \
                     reading goes on from the offset {offset}"
                ));
            }
            None => {}
        }
    }

    /// Moves each partition over what no message follows: the markers and the aborted records of
    /// transactions, and offsets that are gone. `is_drained` says that the client has nothing queued.
    fn follow(&mut self, is_drained: bool) {
        let consumer = self.member.consumer.clone();
        // It fails only while the client closes.
        let Ok(positions) = consumer.position() else { return };
        for each in positions.elements() {
            let Some(key) = self.member.key(each.topic(), each.partition()) else { continue };
            let Some(owned) = self.member.owned.get_mut(&key) else { continue };
            let has_nothing_queued = is_drained || owned.is_done;
            if let Offset::Offset(position) = each.offset()
                && owned.position.replace(position) != Some(position)
            {
                self.reach(key, position);
            }
            if has_nothing_queued && let Some(end) = self.end_if_emptied(key) {
                self.reach(key, end);
            }
            if let Some(owned) = self.member.owned.get_mut(&key)
                && owned.progress.is_ahead_of_chunks()
            {
                let mut chunk = Chunk::new("kafka");
                owned.progress.track(&mut chunk);
                self.ready.push_back(chunk);
            }
        }
    }

    /// The end of a partition that holds nothing, if reading stands elsewhere.
    fn end_if_emptied(&self, key: Key) -> Option<i64> {
        let Member { consumer, topics, owned, .. } = &self.member;
        let (number, topic, progress) = (key.0, &topics[key.1], &owned.get(&key)?.progress);
        let (next, held) = (progress.next?, watermarks::last_fetched(consumer, topic, number)?);
        if !held.is_empty() || held.end == next || held.end > next && next >= progress.stop {
            return None;
        }
        // The last fetch may be from an earlier time at which this member had the partition.
        let (oldest, end) = consumer.fetch_watermarks(topic, number, EMPTY_TIMEOUT).ok()?;
        if oldest == end && end < next {
            // After a pause the client would go on from its last message, whose offset may be in use again.
            consumer.seek(topic, number, Offset::Offset(end), EMPTY_TIMEOUT).ok()?;
        }
        (oldest == end).then_some(end)
    }

    fn seal(&mut self, key: Key, mut gather: Gather) {
        let topic = &self.member.topics[key.1];
        let mut chunk = gather.finish(topic, key.0, &self.options.columns);
        if gather.mangled_key && !std::mem::replace(&mut self.warned_of_key, true) {
            self.member.voice().warn(format_args!(
                "the topic {topic:?} has keys that are not UTF-8, which the column `key` cannot hold \
                 exactly; `key_bytes` can"
            ));
        }
        if let Some(owned) = self.member.owned.get_mut(&key) {
            owned.progress.track(&mut chunk);
            if self.options.has_positions {
                self.unnamed.push_back((key, chunk));
                self.name_sources();
            } else {
                self.ready.push_back(chunk);
            }
        }
    }

    /// Fails unless the client is known to get over `error` without skipping a message.
    fn judge(&mut self, error: &KafkaError) -> Result<()> {
        match error {
            KafkaError::PartitionEOF(number) => self.member.reached_end(*number),
            KafkaError::MessageConsumption(
                Code::AllBrokersDown
                | Code::BrokerTransportFailure
                | Code::Resolve
                | Code::SSL
                | Code::Authentication
                | Code::OperationTimedOut
                | Code::RequestTimedOut
                | Code::PollExceeded
                | Code::NetworkException
                | Code::LeaderNotAvailable
                | Code::NotLeaderForPartition
                | Code::WaitingForCoordinator
                | Code::CoordinatorLoadInProgress
                | Code::CoordinatorNotAvailable
                | Code::NotCoordinator
                | Code::RebalanceInProgress
                | Code::UnknownMemberId
                | Code::IllegalGeneration,
            ) => {}
            _ => {
                let fatal = self.member.consumer.client().fatal_error().map(|(_, reason)| reason);
                let cause =
                    fatal.or_else(|| self.member.voice().trouble()).unwrap_or_else(|| error.to_string());
                let (topics, group) = (self.options.topics.join(", "), &self.options.group);
                return Err(self
                    .member
                    .failure(format_args!("cannot read {topics} as the group {group:?}: {cause}")));
            }
        }
        Ok(())
    }
}
