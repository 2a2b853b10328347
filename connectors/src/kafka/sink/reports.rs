//! Collects the producer's delivery reports, errors and log lines.

use std::sync::Arc;

use millpond_platform::lock::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientContext, Message as _};

use super::pending::PendingMessage;
use super::time_and_headers::TimeAndHeaders;
use crate::kafka::client::diagnostics::ClientDiagnostics;

/// Consecutive messages of one flush that a broker has acknowledged.
pub(super) struct AcknowledgedRun {
    /// The number of the flush.
    pub flush: usize,
    pub messages: usize,
}

pub(super) struct FailedMessage {
    pub code: Code,
    pub message: PendingMessage,
}

/// What one call of `poll` has delivered. A delivery report covers the messages that went to a broker
/// together.
#[derive(Default)]
pub(super) struct ProducerEvent {
    pub acknowledged: Vec<AcknowledgedRun>,
    /// The size of the acknowledged keys and values.
    pub acknowledged_bytes: usize,
    pub failed: Vec<FailedMessage>,
    pub is_error: bool,
}

/// The producer's callbacks. The client calls them inside `poll`, on the sink's own thread.
pub(super) struct ProducerCallbacks {
    pub diagnostics: Arc<ClientDiagnostics>,
    /// Every callback makes this `Some`, even if it has nothing to record. `None` after a `poll` therefore
    /// means that the client has no more events.
    pub event: Mutex<Option<ProducerEvent>>,
}

impl ClientContext for ProducerCallbacks {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        self.event.lock().get_or_insert_default();
        self.diagnostics.on_log(level, facility, line);
    }

    fn stats_raw(&self, _: &[u8]) {
        self.event.lock().get_or_insert_default();
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.event.lock().get_or_insert_default().is_error = true;
        self.diagnostics.on_error(&error, reason);
    }
}

impl ProducerContext for ProducerCallbacks {
    /// The number of the message's flush.
    type DeliveryOpaque = usize;

    fn delivery(&self, report: &DeliveryResult<'_>, flush: usize) {
        let mut event = self.event.lock();
        let event = event.get_or_insert_default();
        event.acknowledged_bytes +=
            report.as_ref().map_or(0, |message| message.key_len() + message.payload_len());
        match (report, event.acknowledged.last_mut()) {
            (Ok(_), Some(last)) if last.flush == flush => last.messages += 1,
            (Ok(_), _) => event.acknowledged.push(AcknowledgedRun { flush, messages: 1 }),
            (Err((error, message)), _) => {
                let code = error.rdkafka_error_code().unwrap_or(Code::Unknown);
                let time_and_headers = TimeAndHeaders::of(message);
                let message = PendingMessage::new(
                    flush,
                    message.topic(),
                    message.key(),
                    message.payload(),
                    &time_and_headers,
                );
                event.failed.push(FailedMessage { code, message });
            }
        }
    }
}
