//! The headers of a message.

use std::borrow::Cow;
use std::ffi::CStr;
use std::{ptr, slice};

use rdkafka::bindings::{rd_kafka_header_get_all, rd_kafka_message_headers};
use rdkafka::message::BorrowedMessage;
use serde_json::{Map, Value, json};

/// One header of a message. A name may occur more than once in a message, and a header may have no value.
pub(super) struct MessageHeader<'a> {
    pub name: Cow<'a, str>,
    pub value: Option<Cow<'a, [u8]>>,
}

impl MessageHeader<'_> {
    pub(super) fn bytes(&self) -> usize {
        self.name.len() + self.value.as_ref().map_or(0, |value| value.len())
    }

    pub(super) fn to_static(&self) -> MessageHeader<'static> {
        MessageHeader {
            name: self.name.to_string().into(),
            value: self.value.as_ref().map(|value| value.to_vec().into()),
        }
    }
}

/// Returns the headers of `message` in order. Any producer can send a name that is not UTF-8, at which the
/// `rdkafka` crate's own iterator would panic. This function replaces such bytes with U+FFFD.
pub(super) fn of<'a>(message: &'a BorrowedMessage<'_>) -> Vec<MessageHeader<'a>> {
    let (mut native, mut headers) = (ptr::null_mut(), Vec::new());
    // SAFETY: The borrow keeps the message alive, and the call only writes a pointer to its headers to
    // `native`.
    if unsafe { rd_kafka_message_headers(message.ptr(), &mut native) } as i32 != 0 {
        return headers;
    }
    let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
    // SAFETY: `native` points to the headers of the borrowed message. An index past the last header only
    // makes the call return an error.
    while unsafe { rd_kafka_header_get_all(native, headers.len(), &mut name, &mut value, &mut size) } as i32
        == 0
    {
        // SAFETY: `name` ends in a NUL, and `value` is null or has `size` bytes. Both belong to the message,
        // which is borrowed for as long as the result.
        headers.push(unsafe {
            MessageHeader {
                name: CStr::from_ptr(name).to_string_lossy(),
                value: (!value.is_null()).then(|| slice::from_raw_parts(value.cast::<u8>(), size).into()),
            }
        });
    }
    headers
}

/// Writes the headers as a JSON object. A name that occurs more than once gets an array of its values. A
/// value that is not UTF-8 is written as `{"hex": "00ff"}`.
pub(super) fn to_json(headers: &[MessageHeader<'_>]) -> String {
    let mut object = Map::new();
    for MessageHeader { name, value } in headers {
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
