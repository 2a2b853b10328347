//! Tells an outage from a topic that merely has no new messages.
//!
//! A broker that is frozen or cut off leaves its connections open, so the client reports no error. The source
//! therefore probes the brokers regularly with a metadata request.

use std::sync::Arc;
use std::time::{Duration, Instant};

use millpond_core::Stopwatch;
use rdkafka::consumer::Consumer;

use super::background_call::BackgroundCall;
use super::callbacks::KafkaConsumer;

const MIN_INTERVAL: Duration = Duration::from_millis(250);
const MAX_INTERVAL: Duration = Duration::from_secs(5);
/// The timeout of one probe. It is also how long the brokers may be silent before the source warns.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct OutageWatch {
    consumer: Arc<KafkaConsumer>,
    topic: Arc<str>,
    limit: Option<Duration>,
    /// How long a broker may hold a fetch open. A probe waits behind that fetch on the same connection.
    fetch_wait: Duration,
    probe: Option<BackgroundCall>,
    last_probed: Instant,
    /// Runs from the start of the first probe that has not been answered.
    silence: Option<Stopwatch>,
    has_warned: bool,
}

impl OutageWatch {
    pub(super) fn new(
        consumer: Arc<KafkaConsumer>,
        topic: Arc<str>,
        limit: Option<Duration>,
        fetch_wait: Duration,
    ) -> Self {
        let last_probed = Instant::now();
        Self {
            consumer,
            topic,
            limit,
            fetch_wait,
            probe: None,
            last_probed,
            silence: None,
            has_warned: false,
        }
    }

    /// Fails once no broker has answered for longer than the limit. It never waits.
    pub(super) fn check(&mut self) -> Result<(), String> {
        let diagnostics = &self.consumer.context().diagnostics;
        if let Some(outcome) = self.probe.as_ref().and_then(BackgroundCall::outcome) {
            self.probe = None;
            if outcome.is_ok() {
                self.silence = None;
                self.has_warned = false;
                diagnostics.clear_error();
            }
        }
        let last_error = diagnostics.last_error();
        let interval = match self.limit {
            _ if last_error.is_some() || self.silence.is_some() => MIN_INTERVAL,
            Some(limit) => (limit / 4).clamp(MIN_INTERVAL, MAX_INTERVAL),
            None => MAX_INTERVAL,
        };
        if self.probe.is_none() && self.last_probed.elapsed() >= interval {
            let (consumer, topic) = (self.consumer.clone(), self.topic.clone());
            let timeout = self.fetch_wait + PROBE_TIMEOUT;
            let ask = move || consumer.fetch_metadata(Some(&topic), timeout).map(drop);
            self.probe = Some(BackgroundCall::start("millpond-probe", ask));
            self.last_probed = Instant::now();
            self.silence.get_or_insert_with(Stopwatch::start);
        }
        let Some(silence) = &self.silence else { return Ok(()) };
        let silence = silence.elapsed().saturating_sub(self.fetch_wait);
        let cause = last_error.as_deref().unwrap_or("the brokers are silent");
        if let Some(limit) = self.limit.filter(|limit| silence > *limit) {
            return Err(format!("no broker has answered for {limit:?} (max_outage): {cause}"));
        }
        if silence > PROBE_TIMEOUT && !std::mem::replace(&mut self.has_warned, true) {
            diagnostics.warn(format_args!("{cause}; the source waits for the brokers"));
        }
        Ok(())
    }
}
