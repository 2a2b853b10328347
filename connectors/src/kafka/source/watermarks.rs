//! The range of offsets that a partition holds, according to the client's last fetch. The `rdkafka` crate
//! only has a call that asks a broker.

use std::ffi::CString;
use std::ops::Range;

use rdkafka::bindings::rd_kafka_get_watermark_offsets;
use rdkafka::consumer::Consumer;

use super::callbacks::KafkaConsumer;

/// Returns `None` before the first fetch, and after a fetch that failed.
pub(super) fn last_fetched(consumer: &KafkaConsumer, topic: &str, partition: i32) -> Option<Range<i64>> {
    let topic = CString::new(topic).ok()?;
    let (mut low, mut high) = (-1, -1);
    let client = consumer.client().native_ptr();
    // SAFETY: `consumer` keeps the client alive, and any thread may call it. The name ends in a NUL,
    // and no pointer is kept past the call.
    unsafe { rd_kafka_get_watermark_offsets(client, topic.as_ptr(), partition, &mut low, &mut high) };
    (low >= 0 && high >= 0).then_some(low..high)
}
