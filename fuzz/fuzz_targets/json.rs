//! Passes any bytes through the file source and the decoder, and compares the rows with
//! serde_json's reading.
#![no_main]

#[path = "../../connectors/tests/it/decoded.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod decoded;
#[path = "../../connectors/tests/it/input_checks.rs"]
mod input_checks;

use decoded::{decode, decode_with, pinned, same};
use input_checks::{check_forms, check_rescue, framing, records_of};
use millpond_connectors::json::decode::DecodeOptions;
use millpond_connectors::source::{self, Content, Next, SourceOptions};
use millpond_core::ErrorKind;
use serde_json::Value;

/// A small compressed input can expand to very many messages.
const MAX_MESSAGES: usize = 2000;

/// The messages that the file source finds, up to its first failure.
fn messages(bytes: &[u8], records: Option<&str>) -> Vec<Vec<u8>> {
    let folder = millpond_fuzz::folder();
    let path = folder.path().join("input");
    std::fs::write(&path, bytes).unwrap();
    let options = SourceOptions::File { paths: vec![path.to_str().unwrap().into()] };
    let mut source = source::open(&options, framing(records), &millpond_fuzz::silent()).unwrap();
    let mut messages = Vec::new();
    while messages.len() < MAX_MESSAGES {
        match source.next() {
            Ok(Next::Chunk(chunk)) => {
                let whole = chunk.messages().iter().filter(|message| message.content == Content::Whole);
                messages.extend(whole.take(MAX_MESSAGES).map(|message| chunk.raw(message).to_vec()));
            }
            Ok(Next::Idle) => {}
            Ok(Next::End) | Err(_) => break,
        }
    }
    messages
}

/// Whether the message has something that serde_json refuses and Millpond accepts on purpose:
/// Python's words for floats, half a surrogate pair, or an out-of-range number that a later key
/// overrides.
fn is_known_difference(message: &[u8], error: &serde_json::Error) -> bool {
    let text = String::from_utf8_lossy(message);
    ["NaN", "Infinity", "\\ud", "\\uD"].iter().any(|word| text.contains(word))
        || error.to_string().contains("out of range")
}

fn compare(messages: &[Vec<u8>]) {
    let decoded = decode(messages);
    let (mut rows, mut rejected) = (decoded.rows.iter(), decoded.rejected.iter().peekable());
    let mut kept = Vec::new();
    for (index, message) in messages.iter().enumerate() {
        let refusal = rejected.next_if(|(line, _)| *line == index + 1).map(|(_, error)| error);
        let row = if refusal.is_none() { rows.next() } else { None };
        kept.extend(row.map(|_| message));
        match (serde_json::from_slice::<Value>(message), refusal.map(|error| error.kind())) {
            (Ok(expected), None) => assert!(same(row.unwrap(), &expected), "{row:?} is not {expected}"),
            (Ok(expected), Some(ErrorKind::Invalid)) => assert!(!expected.is_object(), "{refusal:?}"),
            (Ok(_), Some(_)) | (Err(_), Some(ErrorKind::Invalid | ErrorKind::Limit)) => {}
            (Err(error), _) => assert!(is_known_difference(message, &error), "{error}, but {refusal:?}"),
        }
    }
    assert_eq!(decode(&kept).rows, decoded.rows, "a rejected message left a trace");
    assert_eq!(decode_with(&DecodeOptions::default(), messages, 1).rejected, decoded.rejected);
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let found = messages(bytes, None);
    let lines = Vec::from_iter(bytes.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii));
    let is_clean = |line: &&[u8]| {
        !line.contains(&b'\r') && serde_json::from_slice::<Value>(line).is_ok_and(|value| value.is_object())
    };
    if !bytes.contains(&0x0c) && !bytes.contains(&b'\r') && lines.iter().all(is_clean) {
        assert_eq!(Vec::from_iter(found.iter().map(|message| message.trim_ascii())), lines);
    }
    compare(&found);
    check_rescue(&found);
    check_forms(&found);
    // The same bytes are read again as wrappers in a file, and as one Kafka message with and
    // without a wrapper.
    compare(&messages(bytes, Some("a.r")));
    for records in [None, Some("a.r")] {
        compare(&Vec::from_iter(
            records_of(bytes, records).into_iter().map(|(_, raw)| raw).take(MAX_MESSAGES),
        ));
    }

    // `decode_with` and `pinned` check their batches, and that every message is either a row or
    // rejected.
    let mut splitting = DecodeOptions::default();
    splitting.split = true;
    decode_with(&splitting, &found, usize::MAX);
    let types = ["timestamp", "timestamp[s]", "decimal(12,2)", "json", "uint8", "float32", "text"];
    pinned(&Vec::from_iter(["a", "b", "c", "d", "e.e", "f[]", "g"].into_iter().zip(types)), &found);
});
