//! Checks a topic whose name depends only on `{table}`. The check runs when a layout is declared, before any
//! of its rows is accepted.

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use millpond_core::{Escape, Result, Stopwatch, Template};
use millpond_platform::lock::Mutex;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, Producer};

use super::reports::ProducerCallbacks;
use crate::kafka::KafkaSinkOptions;
use crate::kafka::client::diagnostics;
use crate::kafka::options::{check_topic, config};

/// How long to wait for a missing topic to appear, since it may just have been created.
const APPEAR_TIMEOUT: Duration = Duration::from_secs(1);
/// The timeout of a request after the client has reported an error.
const TIMEOUT_AFTER_ERROR: Duration = Duration::from_millis(500);

pub(super) struct TableTopics {
    topic: Template,
    connect_timeout: Option<Duration>,
    /// The reference is weak so that the client is destroyed with the sink.
    producer: Weak<BaseProducer<ProducerCallbacks>>,
    /// The topics that have passed the check.
    passed: Mutex<HashSet<String>>,
}

impl TableTopics {
    /// Returns `None` if the topic is fixed and was checked at open, or if it depends on each row.
    pub(super) fn new(
        options: &KafkaSinkOptions,
        producer: &Arc<BaseProducer<ProducerCallbacks>>,
    ) -> Option<Self> {
        (!options.topic.is_literal() && !options.topic.varies_by_row()).then(|| Self {
            topic: options.topic.clone(),
            connect_timeout: options.cluster.connect_timeout,
            producer: Arc::downgrade(producer),
            passed: Mutex::default(),
        })
    }

    pub(super) fn check(&self, table: &str) -> Result<()> {
        let no_rows = RecordBatch::new_empty(Arc::new(Schema::empty()));
        let topic = self.topic.bind(table, &no_rows).render(0, Escape::Topic).unwrap_or_default().to_owned();
        if !self.passed.lock().contains(&topic) {
            check_topic(&topic).map_err(|problem| config(format!("the topic {topic:?} {problem}")))?;
            self.check_on_brokers(&topic)?;
            self.passed.lock().insert(topic);
        }
        Ok(())
    }

    /// Fails only if a broker answers that the topic is missing or forbidden. An outage is no error here,
    /// because the egress waits for it to end and the program can go on.
    fn check_on_brokers(&self, topic: &str) -> Result<()> {
        let Some((timeout, producer)) = self.connect_timeout.zip(self.producer.upgrade()) else {
            return Ok(());
        };
        let diagnostics = &producer.context().diagnostics;
        let waited = Stopwatch::start();
        // Each new table would otherwise wait out the whole timeout while the brokers are down.
        let timeout =
            if diagnostics.last_error().is_some() { timeout.min(TIMEOUT_AFTER_ERROR) } else { timeout };
        while let Ok(answer) = producer.client().fetch_metadata(Some(topic), timeout) {
            let problem = match answer.topics().first().and_then(|found| found.error()).map(Code::from) {
                Some(Code::UnknownTopicOrPartition) if waited.elapsed() < APPEAR_TIMEOUT => {
                    std::thread::sleep(APPEAR_TIMEOUT / 10);
                    continue;
                }
                Some(Code::UnknownTopicOrPartition) => diagnostics::no_topic(topic),
                Some(code @ (Code::TopicAuthorizationFailed | Code::InvalidTopic)) => {
                    format!("the topic {topic:?}: {code}")
                }
                _ => break,
            };
            return Err(config(diagnostics.describe(problem)));
        }
        Ok(())
    }
}
