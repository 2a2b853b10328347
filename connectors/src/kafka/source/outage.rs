//! Tells an outage from a topic that is merely quiet.
//!
//! A broker that is paused, or cut off, leaves its connections open and gives the client no error.
//! So the brokers are asked for a sign of life all the time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use millpond_core::Stopwatch;
use rdkafka::consumer::Consumer;

use super::errand::Errand;
use super::events::Client;

const MIN_INTERVAL: Duration = Duration::from_millis(250);
const MAX_INTERVAL: Duration = Duration::from_secs(5);
/// How long one question waits for its answer, and how long a silence lasts before the warning.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct OutageWatch {
    consumer: Arc<Client>,
    topic: Arc<str>,
    limit: Option<Duration>,
    /// How long a broker may hold a fetch. A question waits behind that on the same connection.
    fetch_wait: Duration,
    question: Option<Errand>,
    last_asked: Instant,
    /// Runs from the first question that has no answer.
    silence: Option<Stopwatch>,
    has_warned: bool,
}

impl OutageWatch {
    pub(super) fn new(
        consumer: Arc<Client>,
        topic: Arc<str>,
        limit: Option<Duration>,
        fetch_wait: Duration,
    ) -> Self {
        let last_asked = Instant::now();
        Self {
            consumer,
            topic,
            limit,
            fetch_wait,
            question: None,
            last_asked,
            silence: None,
            has_warned: false,
        }
    }

    /// Fails once no broker has answered for longer than the limit. It never waits.
    pub(super) fn check(&mut self) -> Result<(), String> {
        let voice = &self.consumer.context().voice;
        if let Some(outcome) = self.question.as_ref().and_then(Errand::outcome) {
            self.question = None;
            if outcome.is_ok() {
                (self.silence, self.has_warned) = (None, false);
                voice.recovered();
            }
        }
        let trouble = voice.trouble();
        let interval = match self.limit {
            _ if trouble.is_some() || self.silence.is_some() => MIN_INTERVAL,
            Some(limit) => (limit / 4).clamp(MIN_INTERVAL, MAX_INTERVAL),
            None => MAX_INTERVAL,
        };
        if self.question.is_none() && self.last_asked.elapsed() >= interval {
            let (consumer, topic, timeout) =
                (self.consumer.clone(), self.topic.clone(), self.fetch_wait + PATIENCE);
            let ask = move || consumer.fetch_metadata(Some(&topic), timeout).map(drop);
            (self.question, self.last_asked) = (Some(Errand::start("millpond-probe", ask)), Instant::now());
            self.silence.get_or_insert_with(Stopwatch::start);
        }
        let Some(silence) = &self.silence else { return Ok(()) };
        let silence = silence.elapsed().saturating_sub(self.fetch_wait);
        let cause = trouble.as_deref().unwrap_or("the brokers are silent");
        if let Some(limit) = self.limit.filter(|limit| silence > *limit) {
            return Err(format!("no broker has answered for {limit:?} (max_outage): {cause}"));
        }
        if silence > PATIENCE && !std::mem::replace(&mut self.has_warned, true) {
            voice.warn(format_args!("{cause}; the source waits for the brokers"));
        }
        Ok(())
    }
}
