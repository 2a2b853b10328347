//! The headers of a message.

use std::borrow::Cow;
use std::ffi::CStr;
use std::{ptr, slice};

use rdkafka::bindings::{rd_kafka_header_get_all, rd_kafka_message_headers};
use rdkafka::message::BorrowedMessage;
use serde_json::{Map, Value, json};

/// One header. A name may stand more than once in a message, and may have no value.
pub(super) struct Header<'a> {
    pub name: Cow<'a, str>,
    pub value: Option<Cow<'a, [u8]>>,
}

impl Header<'_> {
    pub(super) fn bytes(&self) -> usize {
        self.name.len() + self.value.as_ref().map_or(0, |value| value.len())
    }

    pub(super) fn to_static(&self) -> Header<'static> {
        Header { name: self.name.to_string().into(), value: self.value.as_ref().map(|it| it.to_vec().into()) }
    }
}

/// The headers of `message`, in order. The `rdkafka` crate's own iterator would panic at a name that is
/// not UTF-8, which any producer can send. Here such bytes are replaced.
pub(super) fn of<'a>(message: &'a BorrowedMessage<'_>) -> Vec<Header<'a>> {
    let (mut native, mut headers) = (ptr::null_mut(), Vec::new());
    // SAFETY: the message is alive, and the call only writes a pointer to its headers into `native`.
    if unsafe { rd_kafka_message_headers(message.ptr(), &mut native) } as i32 != 0 {
        return headers;
    }
    let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
    // SAFETY: `native` belongs to the message, and an index past the last header gives an error.
    while unsafe { rd_kafka_header_get_all(native, headers.len(), &mut name, &mut value, &mut size) } as i32
        == 0
    {
        // SAFETY: `name` ends in a NUL, and `value` is null or has `size` bytes. Both belong to the message,
        // which is borrowed for as long as the result.
        headers.push(unsafe {
            Header {
                name: CStr::from_ptr(name).to_string_lossy(),
                value: (!value.is_null()).then(|| slice::from_raw_parts(value.cast::<u8>(), size).into()),
            }
        });
    }
    headers
}

/// The headers as a JSON object. A name that stands more than once has an array of its values, and a value
/// that is not UTF-8 is `{"hex": "00ff"}`.
pub(super) fn to_json(headers: &[Header<'_>]) -> String {
    let mut object = Map::new();
    for Header { name, value } in headers {
        let value = value.as_ref().map_or(Value::Null, |bytes| match str::from_utf8(bytes) {
            Ok(text) => text.into(),
            Err(_) => json!({"hex": String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")))}),
        });
        match object.get_mut(&**name) {
            None => _ = object.insert(name.to_string(), value),
            Some(Value::Array(values)) => values.push(value),
            Some(first) => *first = Value::Array(vec![first.take(), value]),
        }
    }
    Value::Object(object).to_string()
}
