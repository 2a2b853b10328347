//! Properties that must hold for any input bytes with `rescue`, with `records` and in a Kafka message. Both
//! the seeded tests and the fuzz target check them.

use millpond_connectors::json::decode::DecodeOptions;
use millpond_connectors::source::{Chunk, Content, Framing, push_records};
use millpond_core::ErrorKind;
use serde_json::Value;

use crate::decoded::{decode_with, same};

pub fn framing(records: Option<&str>) -> Framing {
    Framing { json: true, max_line_bytes: 1 << 16, max_depth: 64, records: records.map(Into::into) }
}

/// The place in `row` that a key of `_rescued` names.
fn value_at<'a>(mut row: &'a mut Value, mut path: &str) -> &'a mut Value {
    while !path.is_empty() {
        path = path.strip_prefix('.').unwrap_or(path);
        (row, path) =
            if let Some((index, rest)) = path.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
                (&mut row[index.parse::<usize>().unwrap()], rest)
            } else if path.starts_with('"') {
                let mut keys = serde_json::Deserializer::from_str(path).into_iter::<String>();
                (&mut row[keys.next().unwrap().unwrap()], &path[keys.byte_offset()..])
            } else {
                let (key, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
                (&mut row[key], rest)
            };
    }
    row
}

/// Checks that no message is in conflict under `rescue`, and that each message can be rebuilt from its row.
/// Returns how many rows had a rescued value.
pub fn check_rescue(messages: &[Vec<u8>]) -> usize {
    let mut options = DecodeOptions::default();
    options.rescue = true;
    options.schema.pin("b[]", "uint8").unwrap();
    let decoded = decode_with(&options, messages, usize::MAX);
    assert_eq!(decode_with(&options, messages, 1).rejected, decoded.rejected);
    assert!(decoded.rejected.iter().all(|(_, error)| error.kind() != ErrorKind::Conflict));

    options.schema = Default::default();
    let decoded = decode_with(&options, messages, usize::MAX);
    let (rejected, mut rescued_rows) = (decoded.rejected_lines(), 0);
    let kept = messages.iter().zip(1..).filter(|(_, line)| !rejected.contains(line));
    for ((message, _), mut row) in kept.zip(decoded.rows) {
        let Ok(expected) = serde_json::from_slice::<Value>(message) else { continue };
        if let Some(Value::String(text)) = row.as_object_mut().unwrap().remove("_rescued") {
            let rescued: serde_json::Map<_, _> = serde_json::from_str(&text).unwrap();
            rescued.into_iter().for_each(|(path, value)| *value_at(&mut row, &path) = value);
            rescued_rows += 1;
        }
        assert!(same(&row, &expected), "{row} is not {expected}");
    }
    rescued_rows
}

/// The records of one Kafka message.
pub fn records_of(value: &[u8], records: Option<&str>) -> Vec<(Content, Vec<u8>)> {
    let mut chunk = Chunk::new("test");
    assert_eq!(push_records(&mut chunk, Some(value), 7, &framing(records), 0), chunk.messages().len());
    Vec::from_iter(chunk.messages().iter().map(|message| (message.content, chunk.raw(message).to_vec())))
}

/// Checks that the objects among `messages` are found again in each form in which a Kafka message may hold
/// them.
pub fn check_forms(messages: &[Vec<u8>]) {
    let objects = messages.iter().filter_map(|message| serde_json::from_slice::<Value>(message).ok());
    let objects = objects.filter(Value::is_object).map(|object| object.to_string());
    let objects = Vec::from_iter(objects.filter(|object| object.len() < 1 << 15));
    let Some(first) = objects.first() else { return };
    let items = objects.join(",");
    for (value, records) in [
        (objects.join("\n"), None),
        (format!("[{items}]"), None),
        (format!("\0\0\0\0\x07[{items}]"), None),
        (format!(r#"{{"x":{first},"a":{{"r":[{items}]}},"r":[{first}]}}"#), Some("a.r")),
    ] {
        let expected = objects.iter().map(|object| (Content::Whole, object.clone().into_bytes()));
        assert_eq!(records_of(value.as_bytes(), records), Vec::from_iter(expected), "{value}");
    }
}
