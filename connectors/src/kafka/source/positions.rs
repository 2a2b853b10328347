//! Gives positions to the rows of a partition, so that a Delta table can skip the rows that it already has.
//!
//! Offsets alone are not enough, because Kafka reuses them in two cases. A topic that is deleted and created
//! again starts over, so the id of a source includes the topic's id. A partition that loses messages in a
//! change of leader reuses their offsets, so rows are ordered first by the epoch of the leader that wrote
//! them, and then by offset.

use std::ffi::{CStr, CString};
use std::time::Duration;

use millpond_core::position::{Ordinal, Position, SourceId, SourceKind};
use rdkafka::Message;
use rdkafka::bindings as c;
use rdkafka::consumer::Consumer;
use rdkafka::message::BorrowedMessage;

use super::callbacks::KafkaConsumer;

/// How long the brokers may take to tell a topic's id.
const ID_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns the positions of the `rows` rows of `message`. The caller sets their source later.
pub(super) fn of_rows(message: &BorrowedMessage<'_>, rows: usize) -> impl Iterator<Item = Position> + use<> {
    // SAFETY: The borrow keeps the message alive. The call returns -1 for a message without an epoch.
    let epoch = unsafe { c::rd_kafka_message_leader_epoch(message.ptr()) }.max(0) as u32;
    let number = message.offset() as u64;
    (0..rows as u32)
        .map(move |part| Position { ordinal: Ordinal { epoch, number, part }, ..Position::default() })
}

/// A topic's id. It is zero if the brokers are older than Kafka 2.8.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct TopicId([i64; 2]);

impl TopicId {
    pub(super) fn source(self, group: &str, topic: &str, partition: i32) -> SourceId {
        let id = self.0.map(i64::to_be_bytes);
        SourceId::new(
            SourceKind::Kafka,
            &[group.as_bytes(), topic.as_bytes(), id.as_flattened()],
            partition as u32,
        )
    }

    /// Fetches the id from the brokers. The `rdkafka` crate has no call for this.
    pub(super) fn fetch(consumer: &KafkaConsumer, topic: &str) -> Result<Self, String> {
        let name = CString::new(topic).map_err(|error| error.to_string())?;
        let client = consumer.client().native_ptr();
        // SAFETY: `consumer` keeps the client alive, and any thread may call it. The collection copies the
        // name, and the request copies the collection. Each object is destroyed once, after its last use.
        unsafe {
            let topics = c::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
            let queue = c::rd_kafka_queue_new(client);
            c::rd_kafka_DescribeTopics(client, topics, std::ptr::null(), queue);
            c::rd_kafka_TopicCollection_destroy(topics);
            let event = c::rd_kafka_queue_poll(queue, ID_TIMEOUT.as_millis() as i32);
            let id = if event.is_null() { Err("no broker answered".into()) } else { Self::read(event) };
            c::rd_kafka_event_destroy(event);
            c::rd_kafka_queue_destroy(queue);
            id
        }
    }

    /// # Safety
    /// `event` must point to the reply to a DescribeTopics request for one topic, and must not have been
    /// destroyed.
    unsafe fn read(event: *mut c::rd_kafka_event_t) -> Result<Self, String> {
        // SAFETY: Every pointer that is read belongs to the live event, and is checked first if librdkafka
        // may return null for it. Each string ends in a NUL.
        unsafe {
            let text = |text| CStr::from_ptr(text).to_string_lossy().into_owned();
            let (result, mut count) = (c::rd_kafka_event_DescribeTopics_result(event), 0);
            if result.is_null()
                || c::rd_kafka_event_error(event) != c::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
            {
                return Err(text(c::rd_kafka_event_error_string(event)));
            }
            let topics = c::rd_kafka_DescribeTopics_result_topics(result, &mut count);
            if count == 0 {
                return Err("the reply does not have the topic".into());
            }
            let error = c::rd_kafka_TopicDescription_error(*topics);
            if !error.is_null() {
                return Err(text(c::rd_kafka_error_string(error)));
            }
            let id = c::rd_kafka_TopicDescription_topic_id(*topics);
            Ok(Self([
                c::rd_kafka_Uuid_most_significant_bits(id),
                c::rd_kafka_Uuid_least_significant_bits(id),
            ]))
        }
    }
}
