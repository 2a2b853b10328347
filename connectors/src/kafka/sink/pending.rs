//! A message that the sink holds itself, because the client has no room for it or has failed to send it.

use super::time_and_headers::TimeAndHeaders;

pub(super) struct PendingMessage {
    /// The number of the flush that the message belongs to.
    pub flush: usize,
    pub topic: String,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub time_and_headers: TimeAndHeaders<'static>,
}

impl PendingMessage {
    pub(super) fn new(
        flush: usize,
        topic: &str,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        time_and_headers: &TimeAndHeaders<'_>,
    ) -> Self {
        Self {
            flush,
            topic: topic.into(),
            key: key.map(Vec::from),
            value: value.map(Vec::from),
            time_and_headers: time_and_headers.to_static(),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.key.iter().chain(&self.value).map(Vec::len).sum::<usize>() + self.time_and_headers.header_bytes()
    }
}
