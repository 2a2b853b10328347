//! The messages that no broker has acknowledged yet, and the tickets that wait for them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use millpond_core::{Error, Logger, Result, SinkContext, Ticket};
use millpond_platform::os;
use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::keyless::KeylessTrials;
use super::pending::PendingMessage;
use super::reports::{AcknowledgedRun, FailedMessage, ProducerCallbacks};
use super::time_and_headers::TimeAndHeaders;
use crate::kafka::client::diagnostics::{self, ClientDiagnostics};
use crate::kafka::client::{self, connect};
use crate::kafka::{KafkaSinkOptions, MessageFormat};

/// How often delivery reports are polled while messages are in flight.
pub(super) const BUSY_POLL: Duration = Duration::from_millis(1);
/// How long the brokers may be silent before the sink reports a transient error.
const MAX_SILENCE: Duration = Duration::from_secs(2);
/// The same limit once the client has reported an error that explains the silence.
const MAX_SILENCE_AFTER_ERROR: Duration = Duration::from_millis(100);
/// The timeout of the metadata request that tests whether the brokers are back.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// The errors that a broker reports for every message of a batch, even if only one message or none is at
/// fault.
const WHOLE_BATCH_ERRORS: [Code; 5] = [
    Code::InvalidTimestamp,
    Code::MessageSizeTooLarge,
    Code::MessageBatchTooLarge,
    Code::InvalidRecord,
    Code::InvalidDifferentRecord,
];

/// Returns the age at which the client should drop a message. This applies only to JSON, where a dropped
/// message is exactly one dropped row.
pub(super) fn message_max_age(options: &KafkaSinkOptions) -> Option<Duration> {
    options.max_age.filter(|_| options.format == MessageFormat::Json)
}

/// A flush that is not confirmed yet.
struct OpenFlush {
    ticket: Ticket,
    /// The number of unsettled messages, plus one while messages are still being added.
    waiting: usize,
}

pub(super) struct Outbox {
    pub producer: Arc<BaseProducer<ProducerCallbacks>>,
    diagnostics: Arc<ClientDiagnostics>,
    format: MessageFormat,
    topic_varies_by_row: bool,
    linger: Duration,
    pub max_message_bytes: usize,
    /// The unconfirmed flushes, by their numbers.
    open: BTreeMap<usize, OpenFlush>,
    /// The number of the latest flush.
    flush: usize,
    /// How many messages the client holds.
    in_client: usize,
    /// The messages for which the client had no room, in order.
    backlog: VecDeque<PendingMessage>,
    /// The halves of batches that a broker has refused. Each half is sent by itself, ahead of the backlog.
    halves: VecDeque<Vec<PendingMessage>>,
    /// Whether the client currently holds one of those halves.
    holds_half: bool,
    pub keyless: KeylessTrials,
    /// When the last delivery report arrived, or when a message was last given to an empty client.
    last_progress: Instant,
    drops_expired: bool,
    /// The topic of a message that has expired. Once its messages have expired the client is empty and looks
    /// healthy, so the brokers count as silent until they answer a metadata request for this topic.
    expired_in: Option<String>,
    warned_of_outage: bool,
    warned_of_halving: bool,
}

impl Outbox {
    pub(super) fn open(options: &KafkaSinkOptions, settings: &ClientConfig, log: &Logger) -> Result<Self> {
        let diagnostics = Arc::new(ClientDiagnostics::new(&options.cluster, log));
        let reports = ProducerCallbacks { diagnostics: diagnostics.clone(), event: Default::default() };
        let producer: BaseProducer<ProducerCallbacks> =
            os::without_signals(|| settings.create_with_context(reports))
                .map_err(|error| diagnostics.startup_error(&error))?;
        if let Some(timeout) = options.cluster.connect_timeout {
            let topic = options.topic.is_literal().then(|| options.topic.prefix());
            connect::wait_for_brokers(&diagnostics, producer.client(), topic, timeout, || {
                producer.poll(Duration::ZERO);
                while producer.context().event.lock().take().is_some() {
                    producer.poll(Duration::ZERO);
                }
            })?;
        }
        Ok(Self {
            producer: Arc::new(producer),
            diagnostics,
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
            keyless: KeylessTrials::new(options.key.is_some()),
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

    /// Starts a flush, and calls `add` to send or reject its rows. An error from here is never transient.
    pub(super) fn take(&mut self, ticket: Ticket, add: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.flush += 1;
        self.open.insert(self.flush, OpenFlush { ticket, waiting: 1 });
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
        time_and_headers: &TimeAndHeaders<'_>,
    ) -> Result<()> {
        self.open_flush(self.flush).waiting += 1;
        while !self.has_backlog() && !self.keyless.needs_trial(topic, key) {
            if self.offer(self.flush, topic, key, value, time_and_headers)? {
                return Ok(());
            } else if !self.wait_for_reports()? {
                break;
            }
        }
        self.backlog.push_back(PendingMessage::new(self.flush, topic, key, value, time_and_headers));
        Ok(())
    }

    /// Rejects a row of the flush that is being taken.
    pub(super) fn reject(&mut self, reason: String, raw: &[u8]) {
        self.open_flush(self.flush).ticket.reject(reason, raw);
    }

    fn open_flush(&mut self, flush: usize) -> &mut OpenFlush {
        self.open.get_mut(&flush).expect("a flush is open while it has a message")
    }

    fn settle(&mut self, flush: usize, messages: usize) {
        let open = self.open_flush(flush);
        open.waiting -= messages;
        if open.waiting == 0
            && let Some(open) = self.open.remove(&flush)
        {
            open.ticket.confirm();
        }
    }

    /// Gives a message to the client. Returns false if the client's queue is full.
    fn offer(
        &mut self,
        flush: usize,
        topic: &str,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        time_and_headers: &TimeAndHeaders<'_>,
    ) -> Result<bool> {
        let (timestamp, headers) = (time_and_headers.time, time_and_headers.client_headers());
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
            Err(code) => self.give_up(
                code.unwrap_or(Code::Unknown),
                PendingMessage::new(flush, topic, key, value, time_and_headers),
            )?,
        }
        Ok(true)
    }

    /// Handles a message that cannot be delivered. An expired message is dropped. If the message itself is at
    /// fault, its row is rejected. Any other cause is a fatal error.
    fn give_up(&mut self, code: Code, message: PendingMessage) -> Result<()> {
        self.check_client()?;
        if code == Code::MessageTimedOut && self.drops_expired {
            // The messages that wait outside the client also date from the outage, so they are dropped too.
            let waiting = self.halves.drain(..).flatten().chain(self.backlog.drain(..));
            for flush in Vec::from_iter(waiting.map(|message| message.flush).chain([message.flush])) {
                self.open_flush(flush).ticket.discard(1);
                self.settle(flush, 1);
            }
            self.expired_in = Some(message.topic);
            return Ok(());
        }
        let (topic, bytes) = (&message.topic, message.bytes());
        let (problem, is_row_at_fault) = match code {
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::QueueFull => {
                let limits = match code {
                    Code::QueueFull => "the property queue.buffering.max.kbytes".to_owned(),
                    _ => format!(
                        "the property message.max.bytes ({}) and the topic's max.message.bytes",
                        self.max_message_bytes
                    ),
                };
                let problem =
                    format!("a message of {bytes} bytes is too large for the topic {topic:?}; see {limits}");
                (problem, true)
            }
            Code::InvalidRecord | Code::InvalidTimestamp => {
                (format!("the topic {topic:?} refused a message: {code}"), true)
            }
            Code::UnknownTopic | Code::UnknownTopicOrPartition => {
                (diagnostics::no_topic(topic), self.topic_varies_by_row)
            }
            Code::TopicAuthorizationFailed | Code::InvalidTopic => {
                (format!("cannot write to the topic {topic:?}: {code}"), self.topic_varies_by_row)
            }
            _ => {
                let cause =
                    self.diagnostics.last_error().map_or(String::new(), |cause| format!(", after {cause}"));
                (format!("cannot write to the topic {topic:?}: {code}{cause}"), false)
            }
        };
        let problem = self.diagnostics.describe(problem);
        if !is_row_at_fault || self.format != MessageFormat::Json {
            return Err(Error::fatal(problem));
        }
        self.open_flush(message.flush).ticket.reject(problem, message.value.unwrap_or_default());
        self.settle(message.flush, 1);
        Ok(())
    }

    fn check_client(&self) -> Result<()> {
        let fatal = self.producer.client().fatal_error();
        fatal.map_or(Ok(()), |(_, reason)| Err(Error::fatal(self.diagnostics.describe(reason))))
    }

    /// Handles the client's events, and returns whether a delivery report was among them.
    fn handle_events(&mut self) -> Result<bool> {
        let before = self.in_client;
        loop {
            // With a timeout, `poll` would wait for the whole timeout even if events arrive.
            self.producer.poll(Duration::ZERO);
            let Some(event) = self.producer.context().event.lock().take() else { break };
            if event.is_error {
                self.check_client()?;
            }
            if !event.acknowledged.is_empty() || !event.failed.is_empty() {
                self.keyless.note_report(event.failed.is_empty());
            }
            if event.acknowledged_bytes > 0
                && let Some(context) = SinkContext::current()
            {
                context.count_written(event.acknowledged_bytes as u64, 0);
            }
            for AcknowledgedRun { flush, messages } in event.acknowledged {
                self.diagnostics.clear_error();
                self.in_client -= messages;
                self.settle(flush, messages);
            }
            self.in_client -= event.failed.len();
            self.handle_failed_batch(event.failed)?;
        }
        if self.in_client < before {
            self.last_progress = Instant::now();
            self.warned_of_outage = false;
            // A slow broker may need longer than the stall limit for one flush.
            if let Some(oldest) = self.open.values().next() {
                oldest.ticket.note_progress();
            }
        }
        Ok(self.in_client < before)
    }

    /// Handles the messages of a failed batch. A broker refuses a whole batch for one bad message, or for the
    /// batch's size, and need not say which message is at fault. So the batch is sent again in halves until a
    /// message is refused by itself, and only that message is rejected.
    fn handle_failed_batch(&mut self, batch: Vec<FailedMessage>) -> Result<()> {
        let (code, topic) = match &batch[..] {
            [first, _, ..] if WHOLE_BATCH_ERRORS.contains(&first.code) => (first.code, &first.message.topic),
            _ => return batch.into_iter().try_for_each(|failed| self.give_up(failed.code, failed.message)),
        };
        if !std::mem::replace(&mut self.warned_of_halving, true) {
            self.diagnostics.warn(format_args!(
                "the topic {topic:?} refused a batch: {code}; such a batch is sent again in parts, which is \
                 slow and may put it after later ones. Set `key` if the topic is compacted, and \
                 the property batch.size to the topic's max.message.bytes if that is lower"
            ));
        }
        let mut first: Vec<_> = batch.into_iter().map(|failed| failed.message).collect();
        let second = first.split_off(first.len() / 2);
        // The halves of a half come before the other halves, which keeps the messages in order.
        let place = if self.holds_half { 0 } else { self.halves.len() };
        self.halves.insert(place, second);
        self.halves.insert(place, first);
        Ok(())
    }

    /// Waits for a delivery report. Returns false if the brokers have been silent for too long.
    fn wait_for_reports(&mut self) -> Result<bool> {
        while !self.handle_events()? {
            if self.is_silent() {
                return Ok(false);
            }
            std::thread::sleep(BUSY_POLL);
        }
        Ok(true)
    }

    /// Handles delivery reports, and gives the client as many waiting messages as it has room for.
    pub(super) fn send_waiting(&mut self) -> Result<()> {
        self.handle_events()?;
        while self.in_client == 0 && self.is_halving() {
            let half = self.halves.pop_front();
            self.holds_half = half.is_some();
            for message in half.into_iter().flatten() {
                // The client has held all these messages before, so it should have room for them.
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
            // The client is still empty if it has refused the message at once.
            if is_trial && self.in_client > 0 {
                self.keyless.begin_trial(message.topic);
            }
        }
        Ok(())
    }

    fn offer_again(&mut self, message: &PendingMessage) -> Result<bool> {
        self.offer(
            message.flush,
            &message.topic,
            message.key.as_deref(),
            message.value.as_deref(),
            &message.time_and_headers,
        )
    }

    /// Waits until the backlog is empty. Fails with a transient error if the brokers fall silent.
    pub(super) fn drain_backlog(&mut self) -> Result<()> {
        self.send_waiting()?;
        while self.has_backlog() {
            self.check_progress()?;
            std::thread::sleep(BUSY_POLL);
            self.send_waiting()?;
        }
        Ok(())
    }

    fn is_silent(&self) -> bool {
        let silence = self.last_progress.elapsed().saturating_sub(self.linger);
        self.in_client > 0
            && (silence > MAX_SILENCE
                || silence > MAX_SILENCE_AFTER_ERROR && self.diagnostics.last_error().is_some())
    }

    /// Returns a transient error while the brokers are silent, so that the engine can report the cause.
    pub(super) fn check_progress(&mut self) -> Result<()> {
        if let Some(topic) = &self.expired_in
            && self.producer.client().fetch_metadata(Some(topic), PROBE_TIMEOUT).is_ok()
        {
            self.expired_in = None;
        }
        if !self.is_silent() && self.expired_in.is_none() {
            return Ok(());
        }
        let cause =
            self.diagnostics.last_error().unwrap_or_else(|| "no broker has acknowledged a message".into());
        if self.last_progress.elapsed() > self.linger + MAX_SILENCE
            && self.in_client > 0
            && !self.warned_of_outage
        {
            self.warned_of_outage = true;
            self.diagnostics
                .warn(format_args!("{cause}; {} messages wait, and are tried again", self.in_client));
        }
        Err(Error::transient(self.diagnostics.describe(cause)))
    }
}
