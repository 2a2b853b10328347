//! Asks the brokers for the largest batch that the sink's topics accept.
//!
//! A broker refuses a batch that exceeds its topic's `max.message.bytes`, and later batches then overtake the
//! refused one. The `rdkafka` crate can ask only through a second client with its own thread, so this file
//! calls librdkafka directly with the producer's client.

use std::ffi::{CStr, CString};
use std::ptr::null;
use std::time::Duration;

use rdkafka::bindings as sys;
use rdkafka::producer::{BaseProducer, Producer};

use super::reports::ProducerCallbacks;
use crate::kafka::KafkaSinkOptions;

const LIMIT: &CStr = c"max.message.bytes";
const ASK_TIMEOUT: Duration = Duration::from_secs(2);
/// The most topics that are asked about, out of those that match a template.
const MAX_TOPICS: usize = 1000;

/// Returns the lowest limit among the existing topics that the sink may write to. Returns `None` if the
/// brokers do not tell, for example because the user may not describe a topic's configuration.
pub(super) fn lowest(producer: &BaseProducer<ProducerCallbacks>, options: &KafkaSinkOptions) -> Option<u64> {
    let timeout = options.cluster.connect_timeout?.min(ASK_TIMEOUT);
    let prefix = options.topic.prefix();
    let topics = if options.topic.is_literal() {
        vec![CString::new(prefix).ok()?]
    } else {
        let metadata = producer.client().fetch_metadata(None, timeout).ok()?;
        let names =
            metadata.topics().iter().map(|topic| topic.name()).filter(|name| name.starts_with(prefix));
        names.take(MAX_TOPICS).flat_map(CString::new).collect()
    };
    if topics.is_empty() { None } else { ask(producer, &topics, timeout) }
}

fn ask(producer: &BaseProducer<ProducerCallbacks>, topics: &[CString], timeout: Duration) -> Option<u64> {
    let client = producer.client().native_ptr();
    // SAFETY: `producer` keeps the client alive. Each name ends in a NUL and is not empty, and the
    // request copies the resources. Each object that is made here is destroyed once, after its last
    // use. An answer that comes after its queue is destroyed is freed by the client.
    unsafe {
        let queue = sys::rd_kafka_queue_new(client);
        let resource = |topic: &CString| {
            let resource = sys::rd_kafka_ConfigResource_new(
                sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC,
                topic.as_ptr(),
            );
            // In a DescribeConfigs request, a setting's name selects what is returned, and its value is
            // ignored.
            sys::rd_kafka_ConfigResource_set_config(resource, LIMIT.as_ptr(), c"".as_ptr());
            resource
        };
        let mut resources = Vec::from_iter(topics.iter().map(resource));
        sys::rd_kafka_DescribeConfigs(client, resources.as_mut_ptr(), resources.len(), null(), queue);
        sys::rd_kafka_ConfigResource_destroy_array(resources.as_mut_ptr(), resources.len());
        let event = sys::rd_kafka_queue_poll(queue, timeout.as_millis() as i32);
        let mut limit = None;
        if !event.is_null() {
            limit = lowest_in(event);
            sys::rd_kafka_event_destroy(event);
        }
        sys::rd_kafka_queue_destroy(queue);
        limit
    }
}

/// # Safety
/// `event` must point to an event that has not been destroyed.
unsafe fn lowest_in(event: *mut sys::rd_kafka_event_t) -> Option<u64> {
    let mut limits = Vec::new();
    // SAFETY: Every pointer that is read belongs to the live event. Each array is indexed below the length
    // that librdkafka returned with it, and each string that is not null ends in a NUL.
    unsafe {
        let (result, mut count) = (sys::rd_kafka_event_DescribeConfigs_result(event), 0);
        if result.is_null() {
            return None;
        }
        let resources = sys::rd_kafka_DescribeConfigs_result_resources(result, &mut count);
        for resource in (0..count).map(|index| *resources.add(index)) {
            let mut count = 0;
            let entries = sys::rd_kafka_ConfigResource_configs(resource, &mut count);
            for entry in (0..count).map(|index| *entries.add(index)) {
                let value = sys::rd_kafka_ConfigEntry_value(entry);
                if CStr::from_ptr(sys::rd_kafka_ConfigEntry_name(entry)) == LIMIT && !value.is_null() {
                    limits.extend(CStr::from_ptr(value).to_string_lossy().parse::<u64>());
                }
            }
        }
    }
    limits.into_iter().min()
}
