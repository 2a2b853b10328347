//! The consumer's callbacks for rebalances, errors and log lines. The client calls them inside `poll`.

use millpond_platform::lock::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};

use crate::kafka::client::diagnostics::ClientDiagnostics;

pub(super) type KafkaConsumer = BaseConsumer<ConsumerCallbacks>;

pub(super) enum Rebalance {
    Assign(TopicPartitionList),
    Revoke(TopicPartitionList),
}

pub(super) struct ConsumerCallbacks {
    pub diagnostics: ClientDiagnostics,
    /// The rebalances that have arrived. The callback only records them, and the group member applies them
    /// later.
    pub rebalances: Mutex<Vec<Rebalance>>,
}

impl ClientContext for ConsumerCallbacks {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        self.diagnostics.on_log(level, facility, line);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.diagnostics.on_error(&error, reason);
    }
}

impl ConsumerContext for ConsumerCallbacks {
    fn rebalance(&self, _: &KafkaConsumer, kind: RDKafkaRespErr, partitions: &mut TopicPartitionList) {
        self.rebalances.lock().push(match kind {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => Rebalance::Assign(partitions.clone()),
            _ => Rebalance::Revoke(partitions.clone()),
        });
    }
}
