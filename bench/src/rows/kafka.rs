//! Batches to JSON messages on a real broker, with `acks=all`.
//!
//! Each side has a topic of one partition and keeps its producer from run to run. A run ends when
//! the broker has acknowledged its last message.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use millpond::{Ack, Builder, Delivery, Egress};
use millpond_connectors::json::Encoder;
use millpond_connectors::kafka::rdkafka::consumer::{BaseConsumer, Consumer};
use millpond_connectors::kafka::rdkafka::producer::{
    BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext,
};
use millpond_connectors::kafka::rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use crate::event8::{BATCH_ROWS, Events};
use crate::pair::Pair;

/// The variable with the broker's address. `bench/kafka` sets it, and creates both topics.
const BROKER: &str = "MILLPOND_BENCH_BROKER";
const TOPICS: [&str; 2] = ["bench-millpond", "bench-peer"];
const ROWS: usize = 24 * BATCH_ROWS;
const POLL_TIMEOUT: Duration = Duration::from_secs(30);
/// The peer polls for delivery reports after this many messages.
const POLL_EVERY: usize = 1024;

#[derive(Default)]
struct Acknowledged(AtomicUsize);

impl ClientContext for Acknowledged {}

impl ProducerContext for Acknowledged {
    type DeliveryOpaque = ();

    fn delivery(&self, report: &DeliveryResult<'_>, (): ()) {
        assert!(report.is_ok(), "the broker takes every message");
        // One thread makes every call.
        self.0.store(self.0.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    }
}

pub(super) fn event8() -> Pair {
    let broker = std::env::var(BROKER).expect("this row needs a broker: run it with bench/kafka");
    let batches = Events::new(ROWS).batches();
    let mut messages = Vec::new();
    for batch in &batches {
        let mut encoder = Encoder::new(batch).expect("every type has a writer");
        messages.extend((0..batch.num_rows()).map(|row| {
            let mut message = Vec::new();
            encoder.row(row, &mut message);
            message
        }));
    }

    let egress = Egress::kafka(&broker, TOPICS[0]).batch_size(BATCH_ROWS);
    let pipeline = Builder::new().add_egress(egress).open().expect("the broker has the topic");
    let mut publisher = pipeline.publisher().expect("the pipeline is open");
    let ours = move || {
        let _open = &pipeline;
        for batch in &batches {
            publisher.push(Delivery::new("events", batch.clone(), Ack::none())).expect("the sink goes on");
        }
        publisher.flush().expect("the broker takes every message");
    };

    let mut settings = ClientConfig::new();
    settings.set("bootstrap.servers", &broker);
    let producer: BaseProducer<Acknowledged> = (settings.clone().set("enable.idempotence", "true"))
        .create_with_context(Acknowledged::default())
        .expect("the settings are sound");
    let peer = move || send(&producer, &messages);

    let consumer: BaseConsumer =
        settings.set("group.id", "bench").set("enable.auto.commit", "false").create().expect("as above");
    Pair::new(ROWS, ours, peer, move |(), ()| {
        last_run(&consumer, TOPICS[0]) == last_run(&consumer, TOPICS[1])
    })
}

fn send(producer: &BaseProducer<Acknowledged>, messages: &[Vec<u8>]) {
    let acknowledged = || producer.context().0.load(Ordering::Relaxed);
    let (start, seen) = (acknowledged(), Cell::new(0));
    // A poll with a timeout would use all of it, and spin through its last millisecond.
    let wait = || {
        producer.poll(Duration::ZERO);
        if seen.replace(acknowledged()) == acknowledged() {
            std::thread::sleep(Duration::from_micros(250));
        }
    };
    for (count, message) in messages.iter().enumerate() {
        while producer.send(BaseRecord::<(), _>::to(TOPICS[1]).payload(message)).is_err() {
            wait();
        }
        if count % POLL_EVERY == 0 {
            producer.poll(Duration::ZERO);
        }
    }
    while acknowledged() < start + messages.len() {
        wait();
    }
}

/// Reads the messages of the last run back from the broker.
fn last_run(consumer: &BaseConsumer, topic: &str) -> Vec<Option<Vec<u8>>> {
    let mut partition = TopicPartitionList::new();
    partition.add_partition_offset(topic, 0, Offset::OffsetTail(ROWS as i64)).expect("the offset is sound");
    consumer.assign(&partition).expect("the client is open");
    let read =
        |_| consumer.poll(POLL_TIMEOUT).expect("the run's messages are there").expect("they can be read");
    let messages = (0..ROWS).map(read).map(|message| message.payload().map(Vec::from)).collect();
    consumer.unassign().expect("the client is open");
    messages
}
