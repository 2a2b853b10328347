//! The Kafka sink and source against librdkafka's mock cluster, which listens on loopback.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::{ArrayRef, BinaryArray, Int64Array, RecordBatch};
use millpond_connectors::kafka::rdkafka::consumer::{BaseConsumer, Consumer};
use millpond_connectors::kafka::rdkafka::mocking::MockCluster;
use millpond_connectors::kafka::rdkafka::producer::DefaultProducerContext;
use millpond_connectors::kafka::rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use millpond_connectors::kafka::rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use millpond_connectors::kafka::{self, KafkaSinkOptions, KafkaSourceOptions};
use millpond_connectors::source::{Chunk, Framing, Next, Source};
use millpond_core::{
    Cursor, Delivery, EgressOptions, Error, ErrorKind, Logger, Options, Pipeline, Publisher, Template, merge,
};

const TOPIC: &str = "numbers";
const GROUP: &str = "readers";
const TIMEOUT: Duration = Duration::from_secs(60);

fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT);
        std::thread::sleep(Duration::from_millis(2));
    }
}

struct MockBroker(MockCluster<'static, DefaultProducerContext>);

/// A pipeline that writes to the topic. Its cursor is one past the last number that was acknowledged.
struct TopicWriter {
    publisher: Publisher,
    pipeline: Pipeline,
    cursor: Cursor,
}

impl TopicWriter {
    fn push(&mut self, numbers: Range<i64>) {
        let column: ArrayRef = Arc::new(Int64Array::from_iter_values(numbers.clone()));
        let batch = RecordBatch::try_from_iter([("n", column)]).unwrap();
        self.publisher.push(Delivery::new("t", batch, self.cursor.track(numbers.end as u64))).unwrap();
    }
}

impl MockBroker {
    fn new() -> Self {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic(TOPIC, 1, 1).unwrap();
        Self(cluster)
    }

    fn writer(&self, drain_stall: Duration) -> TopicWriter {
        let mut sink = KafkaSinkOptions::new(Template::parse(TOPIC).unwrap());
        sink.cluster.brokers = vec![self.0.bootstrap_servers()];
        sink.cluster.properties.set("queue.buffering.max.messages", "25");
        let mut options = Options::default();
        options.log = Logger::new(|_, _| {});
        let mut egress = EgressOptions::new("hot", kafka::sink(&sink, &options.log).unwrap());
        (egress.batching.pass_through, egress.batching.drain_stall) = (true, drain_stall);
        options.egress.push(egress);
        let pipeline = Pipeline::open(options).unwrap();
        TopicWriter { publisher: pipeline.publisher().unwrap(), pipeline, cursor: Cursor::new() }
    }

    fn write(&self, numbers: Range<i64>) {
        let mut writer = self.writer(TIMEOUT);
        writer.push(numbers);
        assert!(writer.pipeline.close().unwrap().is_complete());
    }

    fn source(&self) -> Box<dyn Source> {
        let mut options = KafkaSourceOptions::default();
        options.cluster.brokers = vec![self.0.bootstrap_servers()];
        (options.topics, options.group, options.handover_timeout) = (vec![TOPIC.into()], GROUP.into(), None);
        // The mock takes three seconds over a new group, and a session must outlast that.
        for (name, value) in [("session.timeout.ms", "4000"), ("heartbeat.interval.ms", "50")] {
            options.cluster.properties.set(name, value);
        }
        let framing = Framing { json: true, max_line_bytes: 100, max_depth: 10, records: None };
        kafka::source(&options, framing, &Logger::new(|_, _| {})).unwrap()
    }

    /// A client that reads the topic and the group's offsets without joining the group.
    fn observer(&self) -> (BaseConsumer, TopicPartitionList) {
        let mut settings = ClientConfig::new();
        settings.set("bootstrap.servers", self.0.bootstrap_servers()).set("group.id", GROUP);
        let mut partition = TopicPartitionList::new();
        partition.add_partition_offset(TOPIC, 0, Offset::Beginning).unwrap();
        (settings.set("enable.auto.commit", "false").create().unwrap(), partition)
    }

    fn committed(&self) -> i64 {
        let (client, partition) = self.observer();
        client.committed_offsets(partition, TIMEOUT).unwrap().elements()[0].offset().to_raw().unwrap().max(0)
    }

    fn assert_holds(&self, numbers: Range<i64>) {
        let (client, partition) = self.observer();
        assert_eq!(client.fetch_watermarks(TOPIC, 0, TIMEOUT).unwrap(), (numbers.start, numbers.end));
        client.assign(&partition).unwrap();
        for n in numbers {
            let message = client.poll(TIMEOUT).unwrap().unwrap();
            assert_eq!(message.payload_view(), Some(Ok(&*format!(r#"{{"n":{n}}}"#))));
        }
    }
}

/// Reads the chunks that hold exactly these offsets, from whichever source owns the partition.
fn read(sources: &mut [Box<dyn Source>], offsets: Range<u64>) -> Vec<Chunk> {
    let mut chunks = Vec::new();
    let seen =
        |chunks: &[Chunk]| Vec::from_iter(chunks.iter().flat_map(Chunk::messages).map(|each| each.line));
    wait_until(|| {
        for source in &mut *sources {
            if let Next::Chunk(chunk) = source.next().unwrap() {
                chunks.push(chunk);
            }
        }
        seen(&chunks).last() == Some(&(offsets.end - 1))
    });
    assert_eq!(seen(&chunks), Vec::from_iter(offsets));
    chunks
}

fn commit(chunks: Vec<Chunk>) {
    chunks.into_iter().for_each(|chunk| chunk.ack.commit().unwrap());
}

#[test]
fn rows_that_the_client_has_queued_are_not_delivered_while_the_broker_is_down() {
    let broker = MockBroker::new();
    let mut writer = broker.writer(Duration::from_millis(700));
    broker.0.broker_down(1).unwrap();
    writer.push(0..10);
    let report = writer.pipeline.close().or_else(Error::into_report).unwrap();
    assert_eq!((report.egress[0].delivered, report.egress[0].in_doubt), (0, 10));
    let error = writer.cursor.error().unwrap();
    assert_eq!((error.kind(), writer.cursor.position()), (ErrorKind::Stalled, None));
    assert!(error.message().contains("\"hot\"") && error.message().contains(&broker.0.bootstrap_servers()));
}

#[test]
fn an_outage_that_overfills_the_client_doubles_no_row_and_keeps_the_order() {
    let broker = MockBroker::new();
    let mut writer = broker.writer(TIMEOUT);
    broker.0.broker_down(1).unwrap();
    (0..3).for_each(|n| writer.push(n * 40..n * 40 + 40));
    writer.publisher.set_timeout(Some(Duration::from_millis(400)));
    assert_eq!(writer.publisher.flush().unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(writer.cursor.position(), None);
    broker.0.broker_up(1).unwrap();
    assert!(writer.pipeline.close().unwrap().is_complete());
    assert_eq!(writer.cursor.position(), Some(120));
    broker.assert_holds(0..120);
}

#[test]
fn close_waits_while_a_slow_broker_takes_one_flush_in_many_round_trips() {
    let broker = MockBroker::new();
    let mut writer = broker.writer(Duration::from_secs(2));
    // The client holds 25 messages, so the flush is confirmed well past the stall limit.
    broker.0.broker_round_trip_time(1, Duration::from_millis(100)).unwrap();
    writer.push(0..1000);
    assert!(writer.pipeline.close().unwrap().is_complete());
    broker.0.broker_round_trip_time(1, Duration::ZERO).unwrap();
    broker.assert_holds(0..1000);
}

#[test]
fn a_write_that_the_broker_forbids_ends_the_egress_and_aborts_its_acks() {
    let broker = MockBroker::new();
    let mut writer = broker.writer(TIMEOUT);
    let forbidden = RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
    broker.0.request_errors(RDKafkaApiKey::Produce, &[forbidden; 10]);
    writer.push(0..10);
    assert_eq!(writer.pipeline.close().or_else(Error::into_report).unwrap().egress[0].delivered, 0);
    let error = writer.cursor.error().unwrap();
    assert!(error.message().contains(TOPIC) && error.message().contains("authorization"), "{error}");
}

#[test]
fn the_offset_stops_at_an_aborted_chunk_and_is_committed_after_the_source_is_gone() {
    let broker = MockBroker::new();
    let mut sources = [broker.source()];
    let [first, second, third] = [0, 10, 20].map(|start| {
        broker.write(start..start + 10);
        read(&mut sources, start as u64..start as u64 + 10)
    });
    drop(sources);
    commit(third);
    second.into_iter().for_each(|chunk| chunk.ack.abort(&Error::fatal("refused")));
    assert_eq!(broker.committed(), 0);
    commit(first);
    assert_eq!(broker.committed(), 10);
}

#[test]
fn acks_that_come_after_a_revocation_commit_nothing_and_no_message_is_skipped() {
    let broker = MockBroker::new();
    broker.write(0..10);
    let mut sources = vec![broker.source()];
    let late = read(&mut sources, 0..10);
    sources.push(broker.source());
    let again = read(&mut sources, 0..10);
    commit(late);
    drop((sources, again));
    assert_eq!(broker.committed(), 0);
}

#[test]
fn a_row_that_was_merged_with_opaque_messages_is_no_tombstone() {
    let broker = MockBroker::new();
    let opaque: ArrayRef = Arc::new(BinaryArray::from(vec![Some(&b"raw"[..]), None]));
    let inputs = [("__value__", opaque), ("n", Arc::new(Int64Array::from(vec![7])))];
    let batch = merge(&inputs.map(|column| RecordBatch::try_from_iter([column]).unwrap())).unwrap();
    let mut writer = broker.writer(TIMEOUT);
    writer.publisher.push(Delivery::new("t", batch, writer.cursor.track(1))).unwrap();
    assert!(writer.pipeline.close().unwrap().is_complete());
    let (client, partition) = broker.observer();
    client.assign(&partition).unwrap();
    for expected in [Some("raw"), None, Some(r#"{"n":7}"#)] {
        assert_eq!(client.poll(TIMEOUT).unwrap().unwrap().payload(), expected.map(str::as_bytes));
    }
}

#[test]
fn stop_at_end_is_refused_where_partitions_come_in_rounds() {
    for (name, value) in
        [("group.protocol", "consumer"), ("partition.assignment.strategy", "cooperative-sticky")]
    {
        let mut options = KafkaSourceOptions::default();
        options.cluster.brokers = vec!["unused.invalid:1".into()];
        (options.topics, options.group) = (vec![TOPIC.into()], GROUP.into());
        options.cluster.properties.set(name, value);
        options.check().unwrap();
        options.stop_at_end = true;
        assert!(options.check().unwrap_err().message().contains(value));
    }
}
