//! Checks a topic that depends only on the table when a layout is declared, before any row is accepted.

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use millpond_core::{Escape, Result, Stopwatch, Template};
use millpond_platform::lock::Mutex;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, Producer};

use super::reports::Reports;
use crate::kafka::options::{check_topic, config};
use crate::kafka::{SinkOptions, client};

/// How long a topic that is missing may take to appear, since it may just have been created.
const APPEAR_TIMEOUT: Duration = Duration::from_secs(1);
/// How long an answer may take after the client has lost a connection.
const TROUBLE_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) struct TableTopics {
    topic: Template,
    connect_timeout: Option<Duration>,
    /// Weak, so that the client ends with the sink.
    producer: Weak<BaseProducer<Reports>>,
    /// The topics that have passed.
    passed: Mutex<HashSet<String>>,
}

impl TableTopics {
    /// None if the topic was checked at open, or is known only from each row.
    pub(super) fn new(options: &SinkOptions, producer: &Arc<BaseProducer<Reports>>) -> Option<Self> {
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
            self.ask(&topic)?;
            self.passed.lock().insert(topic);
        }
        Ok(())
    }

    /// Fails only if a broker says that the topic is missing or forbidden. An outage is the egress's
    /// to sit out, and does not keep a program from going on.
    fn ask(&self, topic: &str) -> Result<()> {
        let Some((timeout, producer)) = self.connect_timeout.zip(self.producer.upgrade()) else {
            return Ok(());
        };
        let voice = &producer.context().voice;
        let waited = Stopwatch::start();
        // Each new table would otherwise wait out the whole timeout while the brokers are down.
        let timeout = if voice.trouble().is_some() { timeout.min(TROUBLE_TIMEOUT) } else { timeout };
        while let Ok(answer) = producer.client().fetch_metadata(Some(topic), timeout) {
            let problem = match answer.topics().first().and_then(|found| found.error()).map(Code::from) {
                Some(Code::UnknownTopicOrPartition) if waited.elapsed() < APPEAR_TIMEOUT => {
                    std::thread::sleep(APPEAR_TIMEOUT / 10);
                    continue;
                }
                Some(Code::UnknownTopicOrPartition) => client::no_topic(topic),
                Some(code @ (Code::TopicAuthorizationFailed | Code::InvalidTopic)) => {
                    format!("the topic {topic:?}: {code}")
                }
                _ => break,
            };
            return Err(config(voice.say(problem)));
        }
        Ok(())
    }
}
