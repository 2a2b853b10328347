//! What the client tells of itself and its group, inside `poll`.

use millpond_platform::lock::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};

use crate::kafka::client::Voice;

pub(super) type Client = BaseConsumer<Events>;

pub(super) enum Change {
    Assign(TopicPartitionList),
    Revoke(TopicPartitionList),
}

/// A rebalance is only noted, and waits until it is applied.
pub(super) struct Events {
    pub voice: Voice,
    pub changes: Mutex<Vec<Change>>,
}

impl ClientContext for Events {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        self.voice.hear_log(level, facility, line);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.voice.hear_error(&error, reason);
    }
}

impl ConsumerContext for Events {
    fn rebalance(&self, _: &Client, kind: RDKafkaRespErr, partitions: &mut TopicPartitionList) {
        self.changes.lock().push(match kind {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => Change::Assign(partitions.clone()),
            _ => Change::Revoke(partitions.clone()),
        });
    }
}
