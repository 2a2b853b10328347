//! The time and the headers that a message is sent with.

use millpond_core::{BoundTemplate, Escape, Record, TableBatch, Value};
use rdkafka::Message;
use rdkafka::message::{self, BorrowedMessage, OwnedHeaders};
use rdkafka::types::RDKafkaRespErr;

use crate::json::decode::parse_time;
use crate::kafka::KafkaSinkOptions;
use crate::kafka::copied::CopiedMetadata;
use crate::kafka::headers::{self, MessageHeader};
use crate::kafka::options::only_field;

/// The time and the headers of one message.
#[derive(Default)]
pub(super) struct TimeAndHeaders<'a> {
    /// Milliseconds since 1970. With `None`, the client uses the time of sending.
    pub time: Option<i64>,
    headers: Vec<MessageHeader<'a>>,
}

impl TimeAndHeaders<'_> {
    /// Reads the time and the headers of a message in a delivery report, so that the message can be sent
    /// again.
    pub(super) fn of<'a>(message: &'a BorrowedMessage<'_>) -> TimeAndHeaders<'a> {
        // librdkafka hides the time of a message that has an error, so the error is cleared while the time is
        // read.
        // SAFETY: The borrow keeps the message alive. librdkafka allocates it as writable memory, and only the
        // thread that handles the delivery report uses it.
        let swap_error = |error| unsafe { std::ptr::replace(&raw mut (*message.ptr()).err, error) };
        let error = swap_error(RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR);
        let time = message.timestamp().to_millis();
        swap_error(error);
        TimeAndHeaders { time, headers: headers::of(message) }
    }

    pub(super) fn to_static(&self) -> TimeAndHeaders<'static> {
        TimeAndHeaders {
            time: self.time,
            headers: self.headers.iter().map(MessageHeader::to_static).collect(),
        }
    }

    /// Returns the size of the headers in a message, including the 10 bytes that Kafka's protocol may add to
    /// each.
    pub(super) fn header_bytes(&self) -> usize {
        self.headers.iter().map(|header| header.bytes() + 10).sum()
    }

    pub(super) fn client_headers(&self) -> Option<OwnedHeaders> {
        let add = |all: OwnedHeaders, MessageHeader { name, value }: &MessageHeader<'_>| {
            all.insert(message::Header { key: name, value: value.as_deref() })
        };
        (!self.headers.is_empty())
            .then(|| self.headers.iter().fold(OwnedHeaders::new_with_capacity(self.headers.len()), add))
    }
}

/// Provides the time and the headers for each row of one table. They come from the sink's settings or from
/// the Kafka message that the row was read from.
pub(super) struct TimeAndHeadersSource<'a> {
    table: &'a TableBatch,
    copied: CopiedMetadata<'a>,
    headers: Vec<BoundHeader<'a>>,
    /// The path of the field that has the time.
    time_field: Option<String>,
}

/// A header of the sink's settings.
struct BoundHeader<'a> {
    name: &'a str,
    value: BoundTemplate<'a>,
}

impl<'a> TimeAndHeadersSource<'a> {
    pub(super) fn new(options: &'a KafkaSinkOptions, table: &'a TableBatch) -> Self {
        let headers = options.headers.iter().map(|(name, template)| BoundHeader {
            name,
            value: template.bind(&table.table, table.unprojected()),
        });
        Self {
            table,
            copied: CopiedMetadata::new(table.kafka_messages()),
            headers: headers.collect(),
            time_field: options.timestamp.as_ref().and_then(only_field),
        }
    }

    /// Returns the time and the headers of `row`, or the reason why the row must be rejected.
    pub(super) fn for_row(&mut self, row: usize) -> Result<TimeAndHeaders<'_>, String> {
        let time = self.time_from_field(row)?.or_else(|| self.copied.time(row));
        let is_replaced = |header: &MessageHeader<'_>| self.headers.iter().any(|own| own.name == header.name);
        let mut headers = Vec::from_iter(self.copied.headers(row).filter(|header| !is_replaced(header)));
        headers.extend(self.headers.iter_mut().filter_map(|header| {
            let value = header.value.render(row, Escape::None)?;
            Some(MessageHeader { name: header.name.into(), value: Some(value.as_bytes().into()) })
        }));
        Ok(TimeAndHeaders { time, headers })
    }

    fn time_from_field(&self, row: usize) -> Result<Option<i64>, String> {
        let Some(field) = &self.time_field else { return Ok(None) };
        let millis = match Record::new(&self.table.table, self.table.unprojected(), row).get(field) {
            Value::Null => return Ok(None),
            Value::Timestamp { nanos, .. } => i64::try_from(nanos.div_euclid(1_000_000)).ok(),
            Value::Integer(millis) => i64::try_from(millis).ok(),
            Value::Text(text) => parse_time(&text).map(|time| time.timestamp_millis()),
            _ => None,
        };
        // The client would take 0 to mean the time of sending.
        millis.filter(|&millis| millis > 0).map(Some).ok_or_else(|| {
            format!(
                "the field {field:?} cannot be the message's timestamp, which takes a time after the start of \
                 1970: a timestamp, ISO 8601 text or whole milliseconds"
            )
        })
    }
}
