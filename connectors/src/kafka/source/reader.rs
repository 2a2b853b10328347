//! Polls the consumer, and turns its messages into chunks.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use millpond_core::Result;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};

use super::chunk_builder::PartitionChunkBuilder;
use super::member::{GroupMember, PartitionKey};
use super::positions::TopicId;
use super::progress::OffsetJump;
use super::watermarks;
use crate::kafka::KafkaSourceOptions;
use crate::source::{Chunk, Framing, Next, POLL_TIMEOUT};

/// How long chunks may grow after their first message.
const CHUNK_TIME: Duration = Duration::from_millis(10);
/// How often each partition is moved past offsets that hold no message.
const GAP_CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// How long a broker may take to confirm that a partition is empty.
const EMPTY_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the stream must be without room before the partitions are paused. Pausing discards the messages
/// that the client has fetched, so it does not pay for a short wait.
const PAUSE_AFTER: Duration = Duration::from_millis(500);

pub(super) struct TopicReader {
    pub member: GroupMember,
    /// How many offsets retention has removed unread since the stream last took this count.
    pub expired: u64,
    options: KafkaSourceOptions,
    framing: Framing,
    /// The chunks that can be returned, in order.
    ready: VecDeque<Chunk>,
    /// The id that each topic had before reading began, by the topic's index.
    first_ids: Vec<TopicId>,
    /// The ids that have been confirmed since. An id is forgotten whenever its topic may have been created
    /// anew.
    topic_ids: HashMap<usize, TopicId>,
    /// The chunks whose positions wait for their topic's id to be confirmed. They come after `ready`.
    awaiting_id: VecDeque<PartitionChunk>,
    warned_of_id: bool,
    last_gap_check: Instant,
    blocked_since: Option<Instant>,
    /// Whether a partition has gone back to a lower offset that has not been committed yet.
    has_gone_back: bool,
    warned_of_key: bool,
}

struct PartitionChunk {
    key: PartitionKey,
    chunk: Chunk,
}

impl TopicReader {
    pub(super) fn new(member: GroupMember, options: &KafkaSourceOptions, framing: Framing) -> Self {
        Self {
            member,
            expired: 0,
            options: options.clone(),
            framing,
            ready: VecDeque::new(),
            first_ids: Vec::new(),
            topic_ids: HashMap::new(),
            awaiting_id: VecDeque::new(),
            warned_of_id: false,
            last_gap_check: Instant::now(),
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
            self.maintain(false)?;
            self.poll_messages(POLL_TIMEOUT)?;
        }
        Ok(self.ready.pop_front().map_or(Next::Idle, Next::Chunk))
    }

    /// Fetches each topic's id before anything is read, and again for the chunks that wait. Returns whether
    /// it got all the ids. Messages that were read between two equal answers belong to the topic with that
    /// id.
    fn find_topic_ids(&mut self) -> Result<bool> {
        while let Some(index) = self.next_topic_to_identify() {
            let topic = &self.member.topics[index];
            match TopicId::fetch(&self.member.consumer, topic) {
                Ok(id) if index == self.first_ids.len() => self.first_ids.push(id),
                Ok(id) if id == self.first_ids[index] => _ = self.topic_ids.insert(index, id),
                Ok(_) => {
                    return Err(self.member.failure(format_args!(
                        "the topic {topic:?} was deleted and made again while it was being read; start again \
                         to read the new one"
                    )));
                }
                Err(cause) => {
                    if !std::mem::replace(&mut self.warned_of_id, true) {
                        let problem = format_args!(
                            "cannot find the id of the topic {topic:?}, so its messages wait: {cause}"
                        );
                        self.member.diagnostics().warn(problem);
                    }
                    std::thread::sleep(POLL_TIMEOUT);
                    return Ok(false);
                }
            }
            self.release_identified();
        }
        Ok(true)
    }

    fn next_topic_to_identify(&self) -> Option<usize> {
        if self.options.has_positions && self.first_ids.len() < self.member.topics.len() {
            return Some(self.first_ids.len());
        }
        self.awaiting_id.front().map(|waiting| waiting.key.topic)
    }

    /// Moves waiting chunks to `ready`, in order, until it meets one whose topic's id is not confirmed.
    fn release_identified(&mut self) {
        while let Some(&id) =
            self.awaiting_id.front().and_then(|waiting| self.topic_ids.get(&waiting.key.topic))
            && let Some(PartitionChunk { key, mut chunk }) = self.awaiting_id.pop_front()
        {
            let source = id.source(&self.options.group, &self.member.topics[key.topic], key.number);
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
        self.maintain(true)?;
        // A member that stops polling is removed from its group.
        self.poll_messages(Duration::from_millis(1))
    }

    /// Does the work that is due between two polls: rebalances, pausing, commits and the check for an outage.
    fn maintain(&mut self, is_blocked: bool) -> Result<()> {
        let Self { member, options, ready, topic_ids, .. } = self;
        if member.has_rebalances() {
            topic_ids.clear();
        }
        let mut apply_rebalances = || {
            if member.rebalance()? && options.handover_timeout.is_some() && !member.owned.is_empty() {
                // This empty chunk makes the stream sync its sinks, so that the revoked partitions get
                // confirmed.
                let mut barrier = Chunk::new("kafka");
                barrier.then_sync = true;
                ready.push_back(barrier);
            }
            member.hand_over(options.handover_timeout)?;
            member.pause_and_resume(is_blocked, options.stop_at_end)
        };
        apply_rebalances()
            .map_err(|error| member.failure(format_args!("group {:?}: {error}", options.group)))?;
        member.commit_when_due();
        member.outage.check().map_err(|problem| member.failure(problem))
    }

    /// Polls until the client has no more messages, a rebalance arrives, or the chunks are large or old
    /// enough. `timeout` limits the wait for the first message.
    fn poll_messages(&mut self, timeout: Duration) -> Result<()> {
        let consumer = self.member.consumer.clone();
        let mut builders = BTreeMap::new();
        let (mut bytes, mut count) = (0, 0);
        let mut first_arrival = None;
        let mut is_drained = false;
        while bytes < Chunk::FULL_BYTES && !self.member.has_rebalances() {
            match consumer.poll(if first_arrival.is_none() { timeout } else { Duration::ZERO }) {
                None => {
                    is_drained = !self.member.has_rebalances();
                    break;
                }
                Some(Ok(message)) => bytes += self.take(&message, &mut builders).unwrap_or(0),
                Some(Err(error)) => self.handle_error(&error)?,
            }
            // Reading the clock costs as much as handling a message, so it is not read each time.
            if count % 64 == 0 && first_arrival.get_or_insert_with(Instant::now).elapsed() > CHUNK_TIME {
                break;
            }
            count += 1;
        }
        builders.into_iter().for_each(|(key, builder)| self.finish_chunk(key, builder));
        if self.last_gap_check.elapsed() >= GAP_CHECK_INTERVAL || self.is_done() {
            self.last_gap_check = Instant::now();
            self.skip_trailing_gaps(is_drained);
        }
        // The lower offset is committed before any message is passed on. Once the partition has grown past
        // the group's old offset again, nothing would show that this offset is too high.
        if std::mem::take(&mut self.has_gone_back) {
            self.member.commit_now("a restart may skip the messages below the group's old offset");
        }
        Ok(())
    }

    /// Adds a message to its partition's chunk. Returns the size of its rows, or `None` if the message is not
    /// wanted.
    fn take(
        &mut self,
        message: &BorrowedMessage<'_>,
        builders: &mut BTreeMap<PartitionKey, PartitionChunkBuilder>,
    ) -> Option<usize> {
        let (topic, offset) = (message.topic(), message.offset());
        let key = self.member.key(topic, message.partition())?;
        let next = self.member.owned.get(&key)?.progress.next;
        if next != Some(offset) {
            // The offsets within one chunk must increase.
            if next > Some(offset)
                && let Some(builder) = builders.remove(&key)
            {
                self.finish_chunk(key, builder);
            }
            self.move_to(key, offset);
        }
        let owned = self.member.owned.get_mut(&key)?;
        owned.position = Some(offset + 1);
        owned.is_done |= offset + 1 >= owned.progress.stop;
        (offset < owned.progress.stop).then(|| {
            owned.progress.next = Some(offset + 1);
            let builder = builders
                .entry(key)
                .or_insert_with(|| PartitionChunkBuilder::new(topic, key.number, &self.options));
            builder.push(message, &self.framing)
        })
    }

    /// Moves a partition to `offset`, and reports any expired offsets or a jump backwards.
    fn move_to(&mut self, key: PartitionKey, offset: i64) {
        let GroupMember { consumer, topics, owned, .. } = &mut self.member;
        let (number, topic) = (key.number, &topics[key.topic]);
        let diagnostics = &consumer.context().diagnostics;
        let oldest = || watermarks::last_fetched(consumer, topic, number).map(|held| held.start);
        match owned.get_mut(&key).and_then(|owned| owned.progress.move_to(offset, oldest)) {
            Some(OffsetJump::Expired(gone)) => {
                let (count, first, last) = (gone.end - gone.start, gone.start, gone.end - 1);
                self.expired += count as u64;
                diagnostics.warn(format_args!(
                    "topic {topic}, partition {number}: {count} messages, the offsets {first} to {last}, \
                     expired before they were read; reading goes on from the oldest that is left"
                ));
            }
            Some(OffsetJump::BackFrom(expected)) => {
                self.has_gone_back = true;
                self.topic_ids.remove(&key.topic);
                diagnostics.warn(format_args!(
                    "topic {topic}, partition {number}: the group's offset {expected} is past the end; \
                     reading goes on from the offset {offset}"
                ));
            }
            None => {}
        }
    }

    /// Moves each partition past trailing offsets that hold no message: the markers and aborted records of
    /// transactions, and offsets that have expired. `is_drained` says that the client has no messages queued.
    fn skip_trailing_gaps(&mut self, is_drained: bool) {
        let consumer = self.member.consumer.clone();
        // `position` fails only while the client is closing.
        let Ok(positions) = consumer.position() else { return };
        for each in positions.elements() {
            let Some(key) = self.member.key(each.topic(), each.partition()) else { continue };
            let Some(owned) = self.member.owned.get_mut(&key) else { continue };
            let has_nothing_queued = is_drained || owned.is_done;
            if let Offset::Offset(position) = each.offset()
                && owned.position.replace(position) != Some(position)
            {
                self.move_to(key, position);
            }
            if has_nothing_queued && let Some(end) = self.end_if_emptied(key) {
                self.move_to(key, end);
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

    /// Returns the end offset of a partition that has become empty, if reading is not at that offset yet.
    fn end_if_emptied(&self, key: PartitionKey) -> Option<i64> {
        let GroupMember { consumer, topics, owned, .. } = &self.member;
        let (number, topic) = (key.number, &topics[key.topic]);
        let progress = &owned.get(&key)?.progress;
        let next = progress.next?;
        let held = watermarks::last_fetched(consumer, topic, number)?;
        if !held.is_empty() || held.end == next || held.end > next && next >= progress.stop {
            return None;
        }
        // The last fetch may date from an earlier assignment of the partition, so the broker is asked again.
        let (oldest, end) = consumer.fetch_watermarks(topic, number, EMPTY_TIMEOUT).ok()?;
        if oldest == end && end < next {
            // After a pause the client would continue from its last message, whose offset may have been
            // reused.
            consumer.seek(topic, number, Offset::Offset(end), EMPTY_TIMEOUT).ok()?;
        }
        (oldest == end).then_some(end)
    }

    /// Finishes a partition's chunk, gives it an ack, and queues it.
    fn finish_chunk(&mut self, key: PartitionKey, mut builder: PartitionChunkBuilder) {
        let topic = &self.member.topics[key.topic];
        let mut chunk = builder.finish(topic, key.number, &self.options.columns);
        if builder.has_non_utf8_key && !std::mem::replace(&mut self.warned_of_key, true) {
            self.member.diagnostics().warn(format_args!(
                "the topic {topic:?} has keys that are not UTF-8, which the column `key` cannot hold \
                 exactly; `key_bytes` can"
            ));
        }
        if let Some(owned) = self.member.owned.get_mut(&key) {
            owned.progress.track(&mut chunk);
            if self.options.has_positions {
                self.awaiting_id.push_back(PartitionChunk { key, chunk });
                self.release_identified();
            } else {
                self.ready.push_back(chunk);
            }
        }
    }

    /// Fails unless the client is known to recover from `error` without skipping a message.
    fn handle_error(&mut self, error: &KafkaError) -> Result<()> {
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
                let cause = fatal
                    .or_else(|| self.member.diagnostics().last_error())
                    .unwrap_or_else(|| error.to_string());
                let (topics, group) = (self.options.topics.join(", "), &self.options.group);
                return Err(self
                    .member
                    .failure(format_args!("cannot read {topics} as the group {group:?}: {cause}")));
            }
        }
        Ok(())
    }
}
