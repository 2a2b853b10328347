//! The messages that no broker has acknowledged yet, and the tickets that wait for them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use millpond_core::{Error, Logger, Result, SinkContext, Ticket};
use millpond_platform::os;
use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::BUSY_POLL;
use super::keyless::Keyless;
use super::reports::Reports;
use super::stamp::Stamp;
use crate::kafka::client::{self, Voice};
use crate::kafka::{Format, SinkOptions};

/// How long the brokers may be silent before that is an error: with a known cause, and without.
const SILENCE_IN_TROUBLE: Duration = Duration::from_millis(100);
const SILENCE: Duration = Duration::from_secs(2);
/// How long a question for a sign of life waits for its answer.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// What a broker says of every message in a batch, though only one may be at fault, or none.
const MAY_BLAME_OTHERS: [Code; 5] = [
    Code::InvalidTimestamp,
    Code::MessageSizeTooLarge,
    Code::MessageBatchTooLarge,
    Code::InvalidRecord,
    Code::InvalidDifferentRecord,
];

/// A message that waits outside the client.
pub(super) struct Message {
    flush: usize,
    topic: String,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    stamp: Stamp<'static>,
}

impl Message {
    pub(super) fn new(
        flush: usize,
        topic: &str,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        stamp: &Stamp<'_>,
    ) -> Self {
        Self {
            flush,
            topic: topic.into(),
            key: key.map(Vec::from),
            value: value.map(Vec::from),
            stamp: stamp.to_static(),
        }
    }

    fn bytes(&self) -> usize {
        self.key.iter().chain(&self.value).map(Vec::len).sum::<usize>() + self.stamp.header_bytes()
    }
}

/// The age at which the client is to drop a message. Only a JSON message is one row, and so can be counted.
pub(super) fn message_max_age(options: &SinkOptions) -> Option<Duration> {
    options.max_age.filter(|_| options.format == Format::Json)
}

/// A flush that is not confirmed yet.
struct Open {
    ticket: Ticket,
    /// Its unsettled messages, and one more while messages are being added.
    waiting: usize,
}

pub(super) struct Outbox {
    pub producer: Arc<BaseProducer<Reports>>,
    voice: Arc<Voice>,
    format: Format,
    topic_varies_by_row: bool,
    linger: Duration,
    pub max_message_bytes: usize,
    open: BTreeMap<usize, Open>,
    /// The number of the latest flush.
    flush: usize,
    /// How many messages the client holds.
    in_client: usize,
    /// What the client had no room for, in order.
    backlog: VecDeque<Message>,
    /// Halves of batches that a broker refused. Each is sent alone, before the backlog.
    halves: VecDeque<Vec<Message>>,
    /// Whether what the client holds is one of those halves.
    holds_half: bool,
    pub keyless: Keyless,
    /// When a report last came, or an empty client got a message.
    last_progress: Instant,
    drops_expired: bool,
    /// The topic of a message that has expired. An empty client would look healthy, so the brokers
    /// count as silent until they answer a question about it.
    expired_in: Option<String>,
    warned_of_outage: bool,
    warned_of_halving: bool,
}

impl Outbox {
    pub(super) fn open(options: &SinkOptions, settings: &ClientConfig, log: &Logger) -> Result<Self> {
        let voice = Arc::new(Voice::new(&options.cluster, log));
        let reports = Reports { voice: voice.clone(), event: Default::default() };
        let producer: BaseProducer<Reports> = os::without_signals(|| settings.create_with_context(reports))
            .map_err(|error| voice.unusable(&error))?;
        if let Some(timeout) = options.cluster.connect_timeout {
            let topic = options.topic.is_literal().then(|| options.topic.prefix());
            voice.reach(producer.client(), topic, timeout, || {
                producer.poll(Duration::ZERO);
                while producer.context().event.lock().take().is_some() {
                    producer.poll(Duration::ZERO);
                }
            })?;
        }
        Ok(Self {
            producer: Arc::new(producer),
            voice,
            format: options.format,
            topic_varies_by_row: options.topic.varies_by_row(),
            linger: client::duration(settings, "linger.ms"),
            max_message_bytes: client::number(settings, "message.max.bytes") as usize,
            open: BTreeMap::new(),
            flush: 0,
            in_client: 0,
            backlog: VecDeque::new(),
            halves: VecDeque::new(),
            holds_half: false,
            keyless: Keyless::new(options.key.is_some()),
            last_progress: Instant::now(),
            drops_expired: message_max_age(options).is_some(),
            expired_in: None,
            warned_of_outage: false,
            warned_of_halving: false,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    fn has_backlog(&self) -> bool {
        !self.backlog.is_empty() || self.is_halving() || self.keyless.is_on_trial()
    }

    fn is_halving(&self) -> bool {
        self.holds_half || !self.halves.is_empty()
    }

    /// Takes a flush, whose messages `add` sends or rejects. An error is never transient.
    pub(super) fn take(&mut self, ticket: Ticket, add: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.flush += 1;
        self.open.insert(self.flush, Open { ticket, waiting: 1 });
        add(self)?;
        self.settle(self.flush, 1);
        Ok(())
    }

    /// Adds a message to the flush that is being taken.
    pub(super) fn send(
        &mut self,
        topic: &str,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        stamp: &Stamp<'_>,
    ) -> Result<()> {
        self.entry(self.flush).waiting += 1;
        while !self.has_backlog() && !self.keyless.needs_trial(topic, key) {
            if self.offer(self.flush, topic, key, value, stamp)? {
                return Ok(());
            } else if !self.wait_for_reports()? {
                break;
            }
        }
        self.backlog.push_back(Message::new(self.flush, topic, key, value, stamp));
        Ok(())
    }

    /// Rejects a row of the flush that is being taken.
    pub(super) fn reject(&mut self, reason: String, raw: &[u8]) {
        self.entry(self.flush).ticket.reject(reason, raw);
    }

    fn entry(&mut self, flush: usize) -> &mut Open {
        self.open.get_mut(&flush).expect("a flush is open while it has a message")
    }

    fn settle(&mut self, flush: usize, messages: usize) {
        let open = self.entry(flush);
        open.waiting -= messages;
        if open.waiting == 0
            && let Some(open) = self.open.remove(&flush)
        {
            open.ticket.confirm();
        }
    }

    /// Gives a message to the client. False if that has no room.
    fn offer(
        &mut self,
        flush: usize,
        topic: &str,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        stamp: &Stamp<'_>,
    ) -> Result<bool> {
        let (timestamp, headers) = (stamp.time, stamp.client_headers());
        let record = BaseRecord {
            key,
            payload: value,
            timestamp,
            headers,
            ..BaseRecord::with_opaque_to(topic, flush)
        };
        match self.producer.send(record).map_err(|(error, _)| error.rdkafka_error_code()) {
            Ok(()) => {
                if self.in_client == 0 {
                    self.last_progress = Instant::now();
                }
                self.in_client += 1;
            }
            Err(Some(Code::QueueFull)) if self.in_client > 0 => return Ok(false),
            Err(code) => {
                self.give_up(code.unwrap_or(Code::Unknown), Message::new(flush, topic, key, value, stamp))?
            }
        }
        Ok(true)
    }

    /// Rejects a message's row if the fault is the row's own, and otherwise fails.
    fn give_up(&mut self, code: Code, message: Message) -> Result<()> {
        self.check_client()?;
        if code == Code::MessageTimedOut && self.drops_expired {
            // What waits outside the client came while the brokers were already silent, and is as old.
            let waiting = self.halves.drain(..).flatten().chain(self.backlog.drain(..));
            for flush in Vec::from_iter(waiting.map(|message| message.flush).chain([message.flush])) {
                self.entry(flush).ticket.discard(1);
                self.settle(flush, 1);
            }
            self.expired_in = Some(message.topic);
            return Ok(());
        }
        let (topic, bytes) = (&message.topic, message.bytes());
        let (problem, is_the_rows) = match code {
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::QueueFull => {
                let (limit, queue) = (self.max_message_bytes, "queue.buffering.max.kbytes");
                let limits = match code {
                    Code::QueueFull => format!("the property {queue}"),
                    _ => {
                        format!("the property message.max.bytes ({limit}) and the topic's max.message.bytes")
                    }
                };
                (
                    format!("a message of {bytes} bytes is too large for the topic {topic:?}; see {limits}"),
                    true,
                )
            }
            Code::InvalidRecord | Code::InvalidTimestamp => {
                (format!("the topic {topic:?} refused a message: {code}"), true)
            }
            Code::UnknownTopic | Code::UnknownTopicOrPartition => {
                (client::no_topic(topic), self.topic_varies_by_row)
            }
            Code::TopicAuthorizationFailed | Code::InvalidTopic => {
                (format!("cannot write to the topic {topic:?}: {code}"), self.topic_varies_by_row)
            }
            _ => {
                let cause = self.voice.trouble().map_or(String::new(), |cause| format!(", after {cause}"));
                (format!("cannot write to the topic {topic:?}: {code}{cause}"), false)
            }
        };
        let problem = self.voice.say(problem);
        if !is_the_rows || self.format != Format::Json {
            return Err(Error::fatal(problem));
        }
        self.entry(message.flush).ticket.reject(problem, message.value.unwrap_or_default());
        self.settle(message.flush, 1);
        Ok(())
    }

    fn check_client(&self) -> Result<()> {
        let fatal = self.producer.client().fatal_error();
        fatal.map_or(Ok(()), |(_, reason)| Err(Error::fatal(self.voice.say(reason))))
    }

    /// Takes in the client's events, and says whether a report was among them.
    fn serve(&mut self) -> Result<bool> {
        let before = self.in_client;
        loop {
            // With a timeout, this call would use all of it.
            self.producer.poll(Duration::ZERO);
            let Some(event) = self.producer.context().event.lock().take() else { break };
            if event.is_error {
                self.check_client()?;
            }
            if !event.acknowledged.is_empty() || !event.failed.is_empty() {
                self.keyless.hear(event.failed.is_empty());
            }
            if event.acknowledged_bytes > 0 {
                SinkContext::current()
                    .inspect(|context| context.count_written(event.acknowledged_bytes as u64, 0));
            }
            for (flush, messages) in event.acknowledged {
                self.voice.recovered();
                self.in_client -= messages;
                self.settle(flush, messages);
            }
            self.in_client -= event.failed.len();
            self.sort_out(event.failed)?;
        }
        if self.in_client < before {
            (self.last_progress, self.warned_of_outage) = (Instant::now(), false);
            // A slow broker may take longer over one flush than the stall limit.
            self.open.values().next().inspect(|open| open.ticket.note_progress());
        }
        Ok(self.in_client < before)
    }

    /// A broker refuses a whole batch for one bad message, or for its size, and need not say which
    /// message. So the batch is halved until a message is refused alone, and only that is rejected.
    fn sort_out(&mut self, batch: Vec<(Code, Message)>) -> Result<()> {
        let (code, topic) = match &batch[..] {
            [(code, first), _, ..] if MAY_BLAME_OTHERS.contains(code) => (code, &first.topic),
            _ => return batch.into_iter().try_for_each(|(code, message)| self.give_up(code, message)),
        };
        if !std::mem::replace(&mut self.warned_of_halving, true) {
            self.voice.warn(format_args!(
                "the topic {topic:?} refused a batch: {code}; such a batch is sent again in parts, which is \
                 slow and may put it after later ones. Set `key` if the topic is compacted, and \
                 the property batch.size to the topic's max.message.bytes if that is lower"
            ));
        }
        let mut first: Vec<_> = batch.into_iter().map(|(_, message)| message).collect();
        let second = first.split_off(first.len() / 2);
        let place = if self.holds_half { 0 } else { self.halves.len() };
        self.halves.insert(place, second);
        self.halves.insert(place, first);
        Ok(())
    }

    /// Waits until a report comes. False if the brokers have been silent for too long.
    fn wait_for_reports(&mut self) -> Result<bool> {
        while !self.serve()? {
            if self.is_silent() {
                return Ok(false);
            }
            std::thread::sleep(BUSY_POLL);
        }
        Ok(true)
    }

    /// Takes in reports, and moves as much of the backlog into the client as it has room for.
    pub(super) fn attend(&mut self) -> Result<()> {
        self.serve()?;
        while self.in_client == 0 && self.is_halving() {
            let half = self.halves.pop_front();
            self.holds_half = half.is_some();
            for message in half.into_iter().flatten() {
                // There is room: the client has held all of these before.
                if !self.offer_again(&message)? {
                    self.halves.push_front(vec![message]);
                }
            }
        }
        while !self.is_halving()
            && !self.keyless.is_on_trial()
            && let Some(message) = self.backlog.pop_front()
        {
            let is_trial = self.keyless.needs_trial(&message.topic, message.key.as_deref());
            if is_trial && self.in_client > 0 || !self.offer_again(&message)? {
                self.backlog.push_front(message);
                break;
            }
            // The client may have refused it at once.
            if is_trial && self.in_client > 0 {
                self.keyless.begin_trial(message.topic);
            }
        }
        Ok(())
    }

    fn offer_again(&mut self, message: &Message) -> Result<bool> {
        self.offer(
            message.flush,
            &message.topic,
            message.key.as_deref(),
            message.value.as_deref(),
            &message.stamp,
        )
    }

    /// Clears the backlog, for as long as the brokers answer.
    pub(super) fn catch_up(&mut self) -> Result<()> {
        self.attend()?;
        while self.has_backlog() {
            self.check_progress()?;
            std::thread::sleep(BUSY_POLL);
            self.attend()?;
        }
        Ok(())
    }

    fn is_silent(&self) -> bool {
        let silence = self.last_progress.elapsed().saturating_sub(self.linger);
        self.in_client > 0
            && (silence > SILENCE || silence > SILENCE_IN_TROUBLE && self.voice.trouble().is_some())
    }

    /// A transient error while the brokers are silent, from which the engine learns the cause.
    pub(super) fn check_progress(&mut self) -> Result<()> {
        self.expired_in
            .take_if(|topic| self.producer.client().fetch_metadata(Some(topic), PROBE_TIMEOUT).is_ok());
        if !self.is_silent() && self.expired_in.is_none() {
            return Ok(());
        }
        let cause = self.voice.trouble().unwrap_or_else(|| "no broker has acknowledged a message".into());
        if self.last_progress.elapsed() > self.linger + SILENCE
            && self.in_client > 0
            && !self.warned_of_outage
        {
            self.warned_of_outage = true;
            self.voice.warn(format_args!("{cause}; {} messages wait, and are tried again", self.in_client));
        }
        Err(Error::transient(self.voice.say(cause)))
    }
}
