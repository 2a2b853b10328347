//! The time and the headers that a message is sent with.

use millpond_core::{BoundTemplate, Escape, Record, TableBatch, Value};
use rdkafka::Message;
use rdkafka::message::{self, BorrowedMessage, OwnedHeaders};
use rdkafka::types::RDKafkaRespErr;

use crate::json::decode::parse_time;
use crate::kafka::SinkOptions;
use crate::kafka::copied::Copied;
use crate::kafka::headers::{self, Header};
use crate::kafka::options::only_field;

/// The time and the headers of one message.
#[derive(Default)]
pub(super) struct Stamp<'a> {
    /// Milliseconds since 1970. With none, the client takes the time of sending.
    pub time: Option<i64>,
    headers: Vec<Header<'a>>,
}

impl Stamp<'_> {
    /// That of a message in a delivery report, with which it may be sent again.
    pub(super) fn of<'a>(message: &'a BorrowedMessage<'_>) -> Stamp<'a> {
        // librdkafka hides the time of a message that has an error, so the error is lifted for a moment.
        // SAFETY: the message of a delivery report is alive and writable, and only the thread that serves the
        // report uses it.
        let swap_error = |error| unsafe { std::ptr::replace(&raw mut (*message.ptr()).err, error) };
        let error = swap_error(RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR);
        let time = message.timestamp().to_millis();
        swap_error(error);
        Stamp { time, headers: headers::of(message) }
    }

    pub(super) fn to_static(&self) -> Stamp<'static> {
        Stamp { time: self.time, headers: self.headers.iter().map(Header::to_static).collect() }
    }

    /// What its headers take in a message, with the most that Kafka's framing adds to each.
    pub(super) fn header_bytes(&self) -> usize {
        self.headers.iter().map(|header| header.bytes() + 10).sum()
    }

    pub(super) fn client_headers(&self) -> Option<OwnedHeaders> {
        let add = |all: OwnedHeaders, Header { name, value }: &Header<'_>| {
            all.insert(message::Header { key: name, value: value.as_deref() })
        };
        (!self.headers.is_empty())
            .then(|| self.headers.iter().fold(OwnedHeaders::new_with_capacity(self.headers.len()), add))
    }
}

/// Makes the stamps of one table's rows, from the sink's settings and from the rows' own messages.
pub(super) struct Stamps<'a> {
    table: &'a TableBatch,
    copied: Copied<'a>,
    headers: Vec<(&'a str, BoundTemplate<'a>)>,
    /// The path of the field that has the time.
    time_field: Option<String>,
}

impl<'a> Stamps<'a> {
    pub(super) fn new(options: &'a SinkOptions, table: &'a TableBatch) -> Self {
        let headers = options.headers.iter();
        Self {
            table,
            copied: Copied::new(table.kafka_messages()),
            headers: headers
                .map(|(name, it)| (&**name, it.bind(&table.table, table.unprojected())))
                .collect(),
            time_field: options.timestamp.as_ref().and_then(only_field),
        }
    }

    /// The stamp of `row`, or why the row must be rejected.
    pub(super) fn stamp(&mut self, row: usize) -> Result<Stamp<'_>, String> {
        let time = self.own_time(row)?.or_else(|| self.copied.time(row));
        let is_replaced = |header: &Header<'_>| self.headers.iter().any(|(name, _)| *name == header.name);
        let mut headers = Vec::from_iter(self.copied.headers(row).filter(|header| !is_replaced(header)));
        headers.extend(self.headers.iter_mut().filter_map(|(name, template)| {
            let value = template.render(row, Escape::None)?;
            Some(Header { name: (*name).into(), value: Some(value.as_bytes().into()) })
        }));
        Ok(Stamp { time, headers })
    }

    fn own_time(&self, row: usize) -> Result<Option<i64>, String> {
        let Some(field) = &self.time_field else { return Ok(None) };
        let millis = match Record::new(&self.table.table, self.table.unprojected(), row).get(field) {
            Value::Null => return Ok(None),
            Value::Timestamp { nanos, .. } => i64::try_from(nanos.div_euclid(1_000_000)).ok(),
            Value::Integer(millis) => i64::try_from(millis).ok(),
            Value::Text(text) => parse_time(&text).map(|time| time.timestamp_millis()),
            _ => None,
        };
        // To the client, 0 stands for the time of sending.
        millis.filter(|&millis| millis > 0).map(Some).ok_or_else(|| {
            format!(
                "the field {field:?} cannot be the message's timestamp, which takes a time after the start of \
                 1970: a timestamp, ISO 8601 text or whole milliseconds"
            )
        })
    }
}
