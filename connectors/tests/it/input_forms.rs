//! Rescued values, wrappers and Kafka messages, with input that is damaged at random from a fixed seed.

use std::io::Write;
use std::os::fd::AsRawFd;

use millpond_connectors::source::{self, Content, Next, SourceOptions};
use serde_json::json;

use crate::decoded::{decode, pinned};
use crate::input_checks::{check_forms, check_rescue, framing, records_of};

const VALUES: [&str; 12] = [
    "null",
    "true",
    "1",
    "-1",
    "0.5",
    "9007199254740993",
    "1e-400",
    r#""a""#,
    r#""\ud83d""#,
    "[]",
    "{}",
    "300",
];

fn value(random: &mut fastrand::Rng, depth: usize) -> String {
    match random.usize(..if depth == 0 { 1 } else { 3 }) {
        0 => VALUES[random.usize(..VALUES.len())].into(),
        1 => format!("[{},{}]", value(random, depth - 1), value(random, depth - 1)),
        _ => object(random, depth - 1),
    }
}

/// A random object, which may have a key twice.
fn object(random: &mut fastrand::Rng, depth: usize) -> String {
    let keys = ["a", "b", "r", "_rescued", "a.b", "", "[0]"];
    let members =
        [(); 3].map(|()| format!("\"{}\":{}", keys[random.usize(..keys.len())], value(random, depth)));
    format!("{{{}}}", members.join(","))
}

/// Cuts `text` short, or changes one of its bytes.
fn damaged(random: &mut fastrand::Rng, mut text: Vec<u8>) -> Vec<u8> {
    let at = random.usize(..text.len());
    match b"{}[]\",:\n\\ ".get(random.usize(..12)) {
        Some(&byte) => text[at] = byte,
        None => text.truncate(at),
    }
    text
}

#[test]
fn with_rescue_every_row_gives_its_message_back_also_between_broken_ones() {
    let (mut random, mut rescued) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..200 {
        let messages = Vec::from_iter((0..20).map(|_| {
            let message = object(&mut random, 3).into_bytes();
            if random.usize(..4) == 0 { damaged(&mut random, message) } else { message }
        }));
        rescued += check_rescue(&messages);
        check_forms(&messages);
    }
    assert!(rescued > 500, "{rescued}");
}

/// The lines and the contents of the messages, from a pipe that gets `piece` bytes at a time.
fn through_a_pipe(bytes: &[u8], piece: usize) -> Vec<(u64, Content, Vec<u8>)> {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let paths = vec![format!("/dev/fd/{}", reader.as_raw_fd())];
    let options = SourceOptions::File { paths };
    let mut source = source::open(&options, framing(Some("r")), &Default::default()).unwrap();
    let mut found = Vec::new();
    let mut take = || {
        if let Next::Chunk(chunk) = source.next().unwrap() {
            found.extend(
                chunk
                    .messages()
                    .iter()
                    .map(|message| (message.line, message.content, chunk.raw(message).to_vec())),
            );
        }
    };
    for piece in bytes.chunks(piece) {
        writer.write_all(piece).unwrap();
        take();
    }
    drop(writer);
    take();
    found
}

#[test]
fn damaged_wrappers_give_the_same_messages_however_the_reads_divide_them() {
    let mut random = fastrand::Rng::with_seed(2);
    let document = json!({"a": {"r": ["x\""]}, "r": [{"n": 1}, {"n": [2]}], "z": 1});
    let text = format!("{document}\n{document:#}\n{document}\n").into_bytes();
    for _ in 0..60 {
        let text = damaged(&mut random, text.clone());
        let whole = through_a_pipe(&text, text.len() + 1);
        assert_eq!(through_a_pipe(&text, random.usize(5..30)), whole, "{}", String::from_utf8_lossy(&text));
        assert!(whole.is_sorted_by_key(|(line, ..)| *line));
    }
    for _ in 0..5000 {
        let text = (0..random.usize(1..4))
            .fold(text.clone(), |text, _| damaged(&mut random, [&text[..], b" "].concat()));
        let found = records_of(&text, Some("r"));
        let is_cut = text.trim_ascii_end().last() != Some(&b'}');
        let is_bad = |(content, raw): &(Content, Vec<u8>)| {
            *content != Content::Whole || decode(&[raw]).rows.is_empty()
        };
        assert!(!is_cut || found.iter().any(is_bad), "{}", String::from_utf8_lossy(&text));
    }
}

#[test]
fn half_a_surrogate_pair_becomes_the_replacement_character_and_whole_pairs_stay() {
    let lines = [r#"{"t":"soon \ud83d"}"#, r#"{"t":"\ude00\ud83d\ud83d\ude00\\ud83d","\ud800":1}"#];
    let expected = [json!({"t": "soon \u{fffd}"}), json!({"t": "\u{fffd}\u{fffd}😀\\ud83d", "\u{fffd}": 1})];
    assert_eq!(decode(&lines).rows, expected);
}

#[test]
fn a_fraction_that_would_become_zero_is_a_conflict() {
    let decoded = decode(&[r#"{"x":0.5}"#, r#"{"x":1e-400}"#, r#"{"x":0e-400}"#, r#"{"x":5e-324}"#]);
    assert_eq!(decoded.rows, [0.5, 0.0, 5e-324].map(|x| json!({"x": x})));
    assert!(decoded.error().contains("gets 1e-400, which Float64 cannot hold"));
    assert!(pinned(&[("x", "float32")], &[r#"{"x":1e-50}"#]).error().contains("cannot hold 1e-50"));
}

#[test]
fn a_timestamp_pin_takes_a_count_in_a_string_but_not_a_date_in_digits() {
    let lines = [r#"{"us":"1772360100123456","s":"1772360100.5"}"#, r#"{"s":"20260301"}"#];
    let decoded = pinned(&[("us", "timestamp[us]"), ("s", "timestamp")], &lines);
    assert_eq!(decoded.rows, [json!({"us": "2026-03-01T10:15:00.123456Z", "s": "2026-03-01T10:15:00.500Z"})]);
    assert!(decoded.error().contains("cannot hold \"20260301\""));
}
