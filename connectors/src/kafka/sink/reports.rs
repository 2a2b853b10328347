//! What the producer reports of its messages.

use std::sync::Arc;

use millpond_platform::lock::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientContext, Message as _};

use super::outbox::Message;
use super::stamp::Stamp;
use crate::kafka::client::Voice;

/// One of the client's events. A report covers the messages that went to a broker together.
#[derive(Default)]
pub(super) struct Event {
    /// The numbers of flushes, each with how many of its messages were acknowledged.
    pub acknowledged: Vec<(usize, usize)>,
    /// The size of their keys and values.
    pub acknowledged_bytes: usize,
    pub failed: Vec<(Code, Message)>,
    pub is_error: bool,
}

/// The client calls this inside `poll`, on the sink's own thread.
pub(super) struct Reports {
    pub voice: Arc<Voice>,
    pub event: Mutex<Option<Event>>,
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        self.event.lock().get_or_insert_default();
        self.voice.hear_log(level, facility, line);
    }

    fn stats_raw(&self, _: &[u8]) {
        self.event.lock().get_or_insert_default();
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.event.lock().get_or_insert_default().is_error = true;
        self.voice.hear_error(&error, reason);
    }
}

impl ProducerContext for Reports {
    /// The number of the message's flush.
    type DeliveryOpaque = usize;

    fn delivery(&self, report: &DeliveryResult<'_>, flush: usize) {
        let mut event = self.event.lock();
        let event = event.get_or_insert_default();
        event.acknowledged_bytes +=
            report.as_ref().map_or(0, |message| message.key_len() + message.payload_len());
        match (report, event.acknowledged.last_mut()) {
            (Ok(_), Some((last, count))) if *last == flush => *count += 1,
            (Ok(_), _) => event.acknowledged.push((flush, 1)),
            (Err((error, message)), _) => event.failed.push((
                error.rdkafka_error_code().unwrap_or(Code::Unknown),
                Message::new(flush, message.topic(), message.key(), message.payload(), &Stamp::of(message)),
            )),
        }
    }
}
