//! Finds the records in a message that arrives whole, such as a Kafka message.

use super::frame::Framer;
use super::message::MAX_REPEATED_BYTES;
use super::{Chunk, Content, Framing};

/// The serializers of the Schema Registry put a zero byte and a four-byte schema id before each value.
const REGISTRY_PREFIX: usize = 5;

/// Adds the records of `value` to `chunk`, all with the same `line`, and returns how many there are.
///
/// `repeated` is the number of bytes that the source will add to each record, such as the size of the
/// message's key.
pub fn push_records(
    chunk: &mut Chunk,
    value: Option<&[u8]>,
    line: u64,
    framing: &Framing,
    repeated: usize,
) -> usize {
    let Some(mut text) = value.filter(|_| framing.json) else {
        chunk.push(value, line, framing.max_line_bytes);
        return 1;
    };
    if let Some(([0, schema @ ..], rest)) = text.split_first_chunk::<REGISTRY_PREFIX>() {
        if !looks_like_json(rest) {
            let content = Content::RegistryBinary(u32::from_be_bytes(*schema));
            chunk.push_as(&text[..text.len().min(framing.max_line_bytes)], line, content);
            return 1;
        }
        text = rest;
    }
    let may_hold_several = match text.trim_ascii() {
        object @ [b'{', ..] => framing.records.is_some() || memchr::memchr(b'\n', object).is_some(),
        // 0xEF starts a byte-order mark.
        [b'[' | 0xef, ..] => true,
        _ => false,
    };
    if !may_hold_several {
        chunk.push(Some(text), line, framing.max_line_bytes);
        return 1;
    }
    let Some(records) = Framer::whole(framing.clone(), text) else { return 0 };
    if records.messages().len().saturating_sub(1).saturating_mul(repeated) > MAX_REPEATED_BYTES {
        chunk.push_as(&text[..text.len().min(framing.max_line_bytes)], line, Content::TooManyRecords);
        return 1;
    }
    for record in records.messages() {
        chunk.push_as(records.raw(record), line, record.content);
    }
    records.messages().len()
}

/// Avro and Protobuf may start with any byte, but they hardly ever both start and end with a bracket. A value
/// that starts with `{"` counts as JSON too, so that JSON that is cut off gets the decoder's error.
fn looks_like_json(value: &[u8]) -> bool {
    matches!(value.trim_ascii(), [b'{', .., b'}'] | [b'[', .., b']'] | [b'{', b'"', ..])
}
