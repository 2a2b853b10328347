//! Records the errors and log lines of a librdkafka client, and words Millpond's messages about its brokers.

use std::collections::HashMap;
use std::fmt::Display;
use std::time::{Duration, Instant};

use millpond_core::{Error, Logger};
use millpond_platform::lock::Mutex;
use rdkafka::config::RDKafkaLogLevel as Level;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::kafka::options::{Cluster, HIDDEN, config, is_secret};

/// Warnings of one facility of librdkafka are passed on at most once in this time.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Returns the values of the secret properties.
pub(super) fn secrets(cluster: &Cluster) -> Vec<String> {
    let secret = cluster.properties.0.iter().filter(|(name, value)| is_secret(name) && !value.is_empty());
    secret.map(|(_, value)| value.clone()).collect()
}

/// Replaces each secret in `text` with a placeholder.
pub(super) fn hide(secrets: &[String], text: &str) -> String {
    secrets.iter().fold(text.into(), |text, secret| text.replace(secret, HIDDEN))
}

pub(crate) fn no_topic(name: &str) -> String {
    format!("there is no topic {name:?}; create it, or set the property allow.auto.create.topics")
}

/// An error that librdkafka has reported.
#[derive(Clone)]
pub(super) struct ClientError {
    pub code: Code,
    pub reason: String,
}

/// The last error of one client, and the logger for messages about that client.
pub(crate) struct ClientDiagnostics {
    brokers: String,
    /// The SASL user name, if there is one.
    pub user: Option<String>,
    secrets: Vec<String>,
    log: Logger,
    last_error: Mutex<Option<ClientError>>,
    /// When each facility's last warning was passed on.
    last_warnings: Mutex<HashMap<String, Instant>>,
}

impl ClientDiagnostics {
    pub(crate) fn new(cluster: &Cluster, log: &Logger) -> Self {
        Self {
            brokers: cluster.brokers.join(","),
            user: cluster.properties.0.get("sasl.username").cloned(),
            secrets: secrets(cluster),
            log: log.clone(),
            last_error: Mutex::default(),
            last_warnings: Mutex::default(),
        }
    }

    /// Puts the brokers' addresses before `message`, and hides any secret in it.
    pub(crate) fn describe(&self, message: impl Display) -> String {
        format!("Kafka at {}: {}", self.brokers, hide(&self.secrets, &message.to_string()))
    }

    pub(crate) fn warn(&self, message: impl Display) {
        self.log.warn(self.describe(message));
    }

    pub(crate) fn info(&self, message: impl Display) {
        self.log.info(self.describe(message));
    }

    /// The error for a client that could not be created or could not subscribe.
    pub(crate) fn startup_error(&self, error: &KafkaError) -> Error {
        config(self.describe(error))
    }

    /// The text of the client's latest error since [`Self::clear_error`].
    pub(crate) fn last_error(&self) -> Option<String> {
        self.last_error_with_code().map(|error| error.reason)
    }

    pub(super) fn last_error_with_code(&self) -> Option<ClientError> {
        self.last_error.lock().clone()
    }

    /// Forgets the last error, because a broker has answered.
    pub(crate) fn clear_error(&self) {
        *self.last_error.lock() = None;
    }

    /// Handles the client's error callback.
    pub(crate) fn on_error(&self, error: &KafkaError, reason: &str) {
        self.record(error.rdkafka_error_code().unwrap_or(Code::Unknown), reason);
    }

    /// Handles the client's log callback.
    pub(crate) fn on_log(&self, level: Level, facility: &str, line: &str) {
        let line = without_thread_name(line);
        let should_warn = match facility {
            _ if matches!(level, Level::Debug) => true,
            // Only the log tells of a connection that the broker has closed.
            "FAIL" | "GETPID" => {
                self.record(Code::BrokerTransportFailure, line);
                false
            }
            // Errors also reach the error callback, and the source itself warns of an offset that was reset.
            "ERROR" | "FATAL" | "OFFSET" => false,
            _ if matches!(level, Level::Info | Level::Notice) => false,
            "CONFWARN" => true,
            _ => self.is_warning_due(facility),
        };
        if should_warn {
            self.warn(line);
        }
    }

    fn record(&self, code: Code, reason: &str) {
        let mut last_error = self.last_error.lock();
        // "All brokers are down" follows the error that gives the cause, and must not replace that error.
        let would_hide_cause = code == Code::AllBrokersDown && last_error.is_some();
        if code != Code::PartitionEOF && !would_hide_cause {
            *last_error = Some(ClientError { code, reason: reason.into() });
        }
    }

    /// Returns whether a warning of `facility` may be passed on now, and if so starts a new interval.
    fn is_warning_due(&self, facility: &str) -> bool {
        let mut last_warnings = self.last_warnings.lock();
        let is_due = last_warnings.get(facility).is_none_or(|last| last.elapsed() > WARNING_INTERVAL);
        if is_due {
            last_warnings.insert(facility.into(), Instant::now());
        }
        is_due
    }
}

/// Removes the `[thrd:NAME]: ` with which librdkafka starts a log line.
fn without_thread_name(line: &str) -> &str {
    match line.strip_prefix("[thrd:").and_then(|rest| rest.split_once("]: ")) {
        Some((_thread, text)) => text,
        None => line,
    }
}
