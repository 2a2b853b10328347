//! Reading files and pipes: their forms, compression, encodings, broken messages and globs.

use std::fs;
use std::io::Write;
use std::os::fd::AsRawFd;

use flate2::write::GzEncoder;
use millpond_connectors::json::decode::{DecodeOptions, Decoder};
use millpond_connectors::source::{self, Framing, Next, SourceOptions};
use millpond_core::{Error, ErrorKind};
use serde_json::{Value, json};

use crate::decoded::rows;

const JSON: Framing = Framing { json: true, max_line_bytes: 1 << 20, max_depth: 64, records: None };

#[derive(Debug, Default)]
struct ReadOutcome {
    rows: Vec<Value>,
    rejected: Vec<(u64, Error)>,
    failure: Option<Error>,
}

fn read_paths(paths: Vec<String>, framing: Framing) -> ReadOutcome {
    let mut source =
        source::open(&SourceOptions::File { paths }, framing.clone(), &Default::default()).unwrap();
    let (mut decoder, mut outcome) = (Decoder::new(&DecodeOptions::default()), ReadOutcome::default());
    loop {
        let chunk = match source.next() {
            Ok(Next::Chunk(chunk)) => chunk,
            Ok(Next::Idle) => continue,
            end => return ReadOutcome { failure: end.err(), ..outcome },
        };
        let mut first = 0;
        while first < chunk.messages().len() {
            let part = chunk.part(first, framing.json.then_some(&mut decoder)).unwrap();
            outcome.rows.extend(rows(&part.batch));
            outcome.rejected.extend(
                part.rejected.into_iter().map(|(n, error)| (chunk.messages()[first + n].line, error)),
            );
            first += part.taken;
        }
    }
}

fn read_as(bytes: impl AsRef<[u8]>, framing: Framing) -> ReadOutcome {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    read_paths(vec![file.path().display().to_string()], framing)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn records() -> Vec<Value> {
    vec![json!({"a":1,"t":"é𝄞 }\" ]"}), json!({}), json!({"a":3,"l":[{"x":1},{"x":2}],"s":{"y":[]}})]
}

fn forms() -> Vec<(&'static str, Vec<u8>)> {
    let compact = Vec::from_iter(records().iter().map(Value::to_string));
    let pretty = Vec::from_iter(records().iter().map(|record| format!("{record:#}")));
    let (lines, windows) = (compact.join("\n") + "\n", format!("\u{feff}{}\r\n", compact.join("\r\n")));
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| Vec::from_iter(text.encode_utf16().flat_map(unit));
    let (front, back) = lines.as_bytes().split_at(20);
    let zstd = |bytes| zstd::encode_all(bytes, 1).unwrap();
    vec![
        ("clean", lines.clone().into()),
        ("no final newline", compact.join("\n").into()),
        ("byte-order mark and CRLF", windows.clone().into()),
        ("joined files with marks", compact.join("\n\u{feff}").into()),
        ("carriage returns alone", compact.join("\r").into()),
        ("blank lines and spaces", format!("\n {}", compact.join(" \t\n\n  \n ")).into()),
        ("UTF-16", utf16(&windows, u16::to_le_bytes)),
        ("UTF-16 big-endian", utf16(&windows, u16::to_be_bytes)),
        ("pretty", pretty.join("\n").replace('\n', "\r\n").into()),
        ("pretty with no indent", pretty.join("\n").replace("  ", "").into()),
        ("pretty end to end", pretty.concat().into()),
        ("objects end to end", compact.concat().into()),
        ("array on one line", json!(records()).to_string().into()),
        ("pretty array", format!("{:#}\n", json!(records())).into()),
        ("array with an item a line", format!("[\n{}\n]", compact.join(",\n")).into()),
        ("joined arrays", format!("[{}]\n[]\n[{},{}]", compact[0], compact[1], compact[2]).into()),
        ("gzip members", [gzip(front), gzip(back)].concat()),
        ("zstd frames", [zstd(front), zstd(back)].concat()),
        ("gzip of UTF-16", gzip(&utf16(&windows, u16::to_le_bytes))),
    ]
}

#[test]
fn every_form_of_a_file_gives_the_rows_of_clean_lines() {
    for (form, bytes) in forms() {
        let outcome = read_as(bytes, JSON);
        assert_eq!(
            (&outcome.rows, outcome.rejected.len(), &outcome.failure),
            (&records(), 0, &None),
            "{form}"
        );
    }
}

#[test]
fn every_form_reads_the_same_from_a_pipe_that_runs_dry_every_few_bytes() {
    for (form, bytes) in forms() {
        let (reader, mut writer) = std::io::pipe().unwrap();
        let paths = vec![format!("/dev/fd/{}", reader.as_raw_fd())];
        let mut source = source::open(&SourceOptions::File { paths }, JSON, &Default::default()).unwrap();
        let (mut decoder, mut found) = (Decoder::new(&DecodeOptions::default()), Vec::new());
        let mut take = || match source.next().unwrap() {
            Next::Chunk(chunk) => found.extend(rows(&chunk.part(0, Some(&mut decoder)).unwrap().batch)),
            Next::Idle | Next::End => {}
        };
        for piece in bytes.chunks(3) {
            writer.write_all(piece).unwrap();
            take();
        }
        drop(writer);
        take();
        assert_eq!(found, records(), "{form}");
    }
}

#[test]
fn a_broken_message_is_rejected_at_its_own_line_and_takes_no_neighbour() {
    let cases: [(&str, &[u64]); 12] = [
        ("{\"n\":1}\n\n{\"n\":\"cu\n{\"n\":2}\n", &[3]),
        ("{\"n\":\n{\"n\":1}\n{\"n\":2}\n", &[1]),
        ("{\"n\":1}\r\n{\"l\":[\r\n{\"n\":2}", &[2]),
        ("{\n{\"n\":1}\n{\"n\":1,\nwords\n{\"n\":2}\n{\"n", &[1, 3, 4, 6]),
        ("[1,2]\n{\"n\":1}\n[{\"n\":9}]\n{\"n\":9},\n{\"n\":2}", &[1, 3, 4]),
        ("1,\"b\":2}\n{\"n\":1}\n{\"n\":2}", &[1]),
        (
            "{\n  \"n\": 1\n}\n{\n  \"n\": \"cu\n  \"l\": [\n    {\n      \"n\": 9\n    }\n  ]\n}\n{\n  \"n\": 2\n}\n",
            &[4],
        ),
        ("{\n  \"l\": [\n{\n  \"n\": 1\n}\n{\n  \"n\": 2\n}\n", &[1]),
        ("[\n  {\"n\":1},\n  {\"n\":\"cu\n  {\"n\":9,\n  7,\n  {\"n\":2}\n]", &[3, 4, 5]),
        ("[{\"n\":1},\"a,]\",[{}],{\"n\":2}]", &[1, 1]),
        ("[{\"n\":1},\n{\"n\":2},\n{\"n\"", &[3]),
        ("[{\"n\":1},\n{\"n\":2},\n", &[3]),
    ];
    for (text, lines) in cases {
        let outcome = read_as(text, JSON);
        assert_eq!(outcome.rows, [json!({"n":1}), json!({"n":2})], "{text}");
        assert_eq!(Vec::from_iter(outcome.rejected.iter().map(|(line, _)| *line)), lines, "{text}");
    }
}

#[test]
fn half_a_character_in_utf16_is_replaced() {
    let units = "\u{feff}{\"t\":\"?\"}\n{\"t\":\"x\"}\n"
        .encode_utf16()
        .map(|unit| if unit == u16::from(b'?') { 0xd800 } else { unit });
    let outcome = read_as(Vec::from_iter(units.flat_map(u16::to_le_bytes)), JSON);
    assert_eq!(outcome.rows, [json!({"t":"\u{fffd}"}), json!({"t":"x"})]);
}

#[test]
fn a_message_past_the_byte_limit_is_skipped_in_every_form() {
    let framing = Framing { max_line_bytes: 100, ..JSON };
    let (fits, long) = (json!({"t":"x".repeat(92)}), json!({"l":vec!["y".repeat(100); 3000]}));
    let cases = [
        (format!("{fits}\n{long}\n{}\n{{}}", json!({"t":"x".repeat(93)})), vec![2, 3]),
        (format!("{fits}\n{long:#}\n{{}}\nbad"), vec![2, 3007]),
        (format!("[{fits},{long},{{}}]"), vec![1]),
    ];
    for (text, lines) in cases {
        let outcome = read_as(text, framing.clone());
        assert_eq!(outcome.rows, [fits.clone(), json!({})]);
        assert_eq!(Vec::from_iter(outcome.rejected.iter().map(|(line, _)| *line)), lines);
        assert!(outcome.rejected[0].1.message().contains("max_line_bytes (100)"));
    }
}

#[test]
fn another_format_is_named_once_and_a_cut_archive_fails_after_its_whole_lines() {
    let cases: [(&[u8], &str); 2] =
        [(b"PAR1\x15\x04\n\n", "a Parquet file"), (b"PK\x03\x04\n", "a zip archive")];
    for (bytes, name) in cases {
        let outcome = read_as(bytes, JSON);
        assert!(outcome.rejected.is_empty() && outcome.failure.unwrap().message().contains(name));
    }
    for whole in [gzip(b"{}\n"), zstd::encode_all(&b"{}\n"[..], 1).unwrap()] {
        let outcome = read_as([&whole[..], &whole[..7]].concat(), JSON);
        assert_eq!(outcome.rows.len(), 1);
        assert!(outcome.failure.unwrap().message().contains("cut off"));
    }
}

#[test]
fn csv_and_utf16_with_no_mark_are_rejected_with_their_cause() {
    let cases: [(&[u8], &str); 4] = [
        (b"id,name\n1,a\n", "not CSV"),
        (b"\"id\";\"name\"\r\n1;a", "not CSV"),
        (b"{\0}\0\n\0", "UTF-16 that has no byte-order mark"),
        (b"\0{\0}\0\n", "UTF-16 that has no byte-order mark"),
    ];
    for (bytes, cause) in cases {
        let outcome = read_as(bytes, JSON);
        assert!(outcome.rows.is_empty() && outcome.rejected[0].1.message().contains(cause), "{outcome:?}");
    }
}

#[test]
fn without_a_decoder_each_line_is_kept_as_it_came() {
    let outcome = read_as(b"\xef\xbb\xbf a,b\r\n\n\r\n\r{\n\xff", Framing { json: false, ..JSON });
    assert_eq!(outcome.rows, ["efbbbf20612c62", "0d7b", "ff"].map(|hex| json!({"__value__":hex})));
}

#[test]
fn opaque_bytes_that_start_like_another_encoding_stay_as_they_came() {
    for start in [&b"a\0b\0"[..], b"\0a\0b", b"\xff\xfea\0", b"\xfe\xff\0a", b"\xff\xfe\0\0", b"\0\0\xfe\xff"]
    {
        let bytes = [start, b"\nxy\n"].concat();
        let hex = String::from_iter(start.iter().map(|byte| format!("{byte:02x}")));
        for stored in [gzip(&bytes), bytes] {
            let outcome = read_as(stored, Framing { json: false, ..JSON });
            assert_eq!(outcome.rows, [&*hex, "7879"].map(|hex| json!({"__value__":hex})));
        }
    }
}

#[test]
fn globs_and_folders_give_each_file_once_in_order_of_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    fs::create_dir(path("c")).unwrap();
    for (n, name) in ["a[1].json", "b.json", "c/d.json", "c/_SUCCESS", ".hidden"].iter().enumerate().rev() {
        fs::write(path(name), json!({"n":n}).to_string()).unwrap();
    }
    for (pattern, count) in [("a[1].json", 1), ("*.json", 2), ("", 3), ("**/*", 3)] {
        assert_eq!(
            read_paths(vec![path(pattern)], JSON).rows,
            Vec::from_iter((0..count).map(|n| json!({"n":n})))
        );
    }
    for missing in ["absent.json", "*.csv"] {
        let error = source::Selection::default()
            .check(&SourceOptions::File { paths: vec![path(missing)] })
            .unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.message().contains(missing));
    }
}
