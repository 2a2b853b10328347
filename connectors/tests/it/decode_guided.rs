//! The types that a decoder is given in advance, by pins and by earlier rows, and the audit of a whole run.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema, TimeUnit};
use millpond_connectors::json::decode::{Audit, DecodeOptions, Decoder, widen};
use millpond_core::{ErrorKind, Logger, metadata};
use serde_json::{Value, json};

use crate::decoded::{decode_with, pinned, rows};

fn field(name: &str, data_type: DataType) -> Field {
    Field::new(name, data_type, true)
}

fn time(unit: TimeUnit) -> DataType {
    DataType::Timestamp(unit, Some("UTC".into()))
}

fn with_known_fields(fields: impl IntoIterator<Item = Field>) -> DecodeOptions {
    let mut options = DecodeOptions::default();
    options.known = Some(Arc::new(Schema::new(Vec::from_iter(fields))));
    options
}

fn names(schema: &Schema) -> Vec<&str> {
    schema.fields().iter().map(|field| field.name().as_str()).collect()
}

fn wide(prefix: &str, columns: usize) -> String {
    Value::from_iter((0..columns).map(|n| (format!("{prefix}{n}"), n))).to_string()
}

/// If the audit stops the run, returns how many lines came before the stop, and the error. The decoder gets
/// `group` lines in each call.
fn audited(options: &DecodeOptions, lines: &[String], group: usize) -> Option<(usize, String)> {
    let (mut decoder, mut audit) = (Decoder::new(options), Audit::new(options, &Logger::new(|_, _| ())));
    let (bytes, mut end, mut done) = (lines.concat(), 0, 0);
    let ranges = Vec::from_iter(lines.iter().map(|line| {
        end += line.len();
        end - line.len()..end
    }));
    while done < lines.len() {
        let messages = ranges[done..].iter().take(group).map(|range| Ok(Some(range.clone())));
        let mut part = decoder.decode(bytes.as_bytes(), messages);
        if let Some(error) = audit.review(&mut part, 0, |index| format!("line {}", done + index + 1)) {
            return Some((done + part.taken, error.to_string()));
        }
        done += part.taken;
    }
    None
}

fn repeated(runs: &[(&str, usize)]) -> Vec<String> {
    runs.iter().flat_map(|&(line, count)| vec![line.to_owned(); count]).collect()
}

#[test]
fn a_known_type_rejects_an_odd_first_message_and_not_the_good_ones() {
    let items =
        DataType::List(field("element", DataType::Struct(vec![field("x", DataType::Int64)].into())).into());
    let options =
        with_known_fields([field("v", DataType::Int64), field("l", items), field("absent", DataType::Utf8)]);
    let lines =
        [r#"{"v":"n/a"}"#, r#"{"l":[{"x":true}]}"#, r#"{"l":1}"#, r#"{"v":1,"l":[{"x":2}]}"#, r#"{"v":0.5}"#];
    for group in [1, usize::MAX] {
        let decoded = decode_with(&options, &lines, group);
        assert_eq!(decoded.rejected_lines(), [1, 2, 3]);
        assert!(decoded.rejected[0].1.message().contains("`v` is Int64 in the rows already written"));
        assert_eq!((&decoded.rows[0]["l"], &decoded.rows[1]), (&json!([{"x":2}]), &json!({"v":0.5})));
        assert_eq!(names(&decoded.batches.last().unwrap().schema()), ["v", "l"]);
    }
}

#[test]
fn a_known_type_is_followed_where_json_has_such_values_and_a_pin_takes_precedence() {
    let dictionary = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
    let cases = [
        (field("a", DataType::Float64), "1", DataType::Float64, "true"),
        (field("a", DataType::UInt64), "1", DataType::UInt64, "-1"),
        (field("a", DataType::Int16), "7", DataType::Int16, "70000"),
        (field("a", DataType::Decimal128(9, 2)), "1.5", DataType::Decimal128(9, 2), "0.001"),
        (field("a", dictionary), r#""x""#, DataType::Utf8, "1"),
        (field("a", time(TimeUnit::Millisecond)), r#""2024-03-01""#, time(TimeUnit::Millisecond), "17"),
        (field("a", time(TimeUnit::Microsecond)), r#""2024-03-01""#, time(TimeUnit::Microsecond), "17"),
        (field("a", time(TimeUnit::Nanosecond)), r#""2024-03-01""#, time(TimeUnit::Nanosecond), r#""x""#),
    ];
    for (known, good, expected, odd) in cases {
        let lines = [odd, "null", good].map(|value| format!(r#"{{"a":{value}}}"#));
        let decoded = decode_with(&with_known_fields([known]), &lines, usize::MAX);
        assert_eq!((decoded.rejected_lines(), decoded.type_of("a")), (vec![1], expected));
    }

    let as_json = metadata::json_field(field("j", DataType::Utf8));
    let old_time = DataType::Timestamp(TimeUnit::Nanosecond, Some("+00:00".into()));
    let mut options = with_known_fields([
        as_json,
        field("b", DataType::Binary),
        field("p", DataType::Utf8),
        field("t", old_time),
    ]);
    options.schema.pin("p", "int8").unwrap();
    options.schema.pin("t", "timestamp").unwrap();
    let decoded = decode_with(&options, &[r#"{"j":[1],"b":2,"p":3,"t":4}"#], usize::MAX);
    assert_eq!((&decoded.rows[0]["j"], &decoded.rows[0]["b"]), (&json!("[1]"), &json!(2)));
    assert_eq!((decoded.type_of("p"), decoded.type_of("t")), (DataType::Int8, time(TimeUnit::Nanosecond)));
}

#[test]
fn with_split_a_known_type_is_forgotten_as_a_learned_one_is() {
    let mut options = with_known_fields([field("v", DataType::Int64)]);
    options.split = true;
    assert_eq!(decode_with(&options, &[r#"{"v":"x"}"#], usize::MAX).rows, [json!({"v":"x"})]);
}

#[test]
fn a_timestamp_has_microseconds_until_a_value_that_is_kept_has_finer_digits() {
    let mut options = DecodeOptions::default();
    options.schema.pin("t", "timestamp").unwrap();
    let lines = [
        r#"{"t":"1969-12-31T23:59:59.999999Z","n":1}"#,
        r#"{"t":1.0000001,"n":"rejected"}"#,
        r#"{"t":1709294400.123456000}"#,
        r#"{"t":"2024-03-01T12:00:00.123456789Z"}"#,
        r#"{"t":0}"#,
    ];
    let apart = decode_with(&options, &lines, 1);
    let units = [TimeUnit::Microsecond, TimeUnit::Nanosecond].map(time);
    for (index, batch) in apart.batches.iter().enumerate() {
        assert_eq!(batch["t"].data_type(), &units[usize::from(index >= 3)]);
    }
    let times = [
        "1969-12-31T23:59:59.999999Z",
        "2024-03-01T12:00:00.123456Z",
        "2024-03-01T12:00:00.123456789Z",
        "1970-01-01T00:00:00Z",
    ];
    assert_eq!(Vec::from_iter(apart.rows.iter().map(|row| &row["t"])), times);
    assert_eq!(decode_with(&options, &lines, usize::MAX).rows, apart.rows);
    let widened = widen(&apart.batches[0], &apart.batches[4].schema());
    assert_eq!((widened.schema(), &rows(&widened)[0]), (apart.batches[4].schema(), &apart.rows[0]));
}

#[test]
fn a_pin_finds_a_key_that_holds_dots_and_leaves_no_nested_column() {
    let pins = [("id.orig_p", "uint16"), ("id.resp_p", "uint16"), ("a.b.c[]", "int8"), ("other", "bool")];
    let lines = [
        r#"{"id.orig_p":1,"id.resp_p":2,"id":"taken back","other":0}"#,
        r#"{"id.orig_p":80,"id.resp_p":443,"a":{"b.c":[1]}}"#,
        r#"{"id.orig_p":70000}"#,
        r#"{"id":"a text"}"#,
    ];
    let decoded = pinned(&pins, &lines);
    assert_eq!(decoded.rejected_lines(), [1, 3]);
    assert_eq!(
        decoded.rows,
        [json!({"id.orig_p":"80","id.resp_p":"443","a":{"b.c":["1"]}}), json!({"id":"a text"})]
    );
    assert_eq!(names(&decoded.batches[0].schema()), ["a", "other", "id.orig_p", "id.resp_p", "id"]);

    let mut options = DecodeOptions::default();
    pins.iter().for_each(|(path, name)| options.schema.pin(path, name).unwrap());
    let mut decoder = Decoder::new(&options);
    decoder.decode(lines[1].as_bytes(), [Ok(Some(0..lines[1].len()))].into_iter());
    assert_eq!(decoder.types().pinned_columns(), [vec![1], vec![2], vec![3], vec![0, 0, 0]]);
}

#[test]
fn a_pin_stays_with_its_nested_field_and_a_quoted_one_with_its_key() {
    let decoded =
        pinned(&[("a.b", "int8")], &[r#"{"a":{"b":1},"x":[1,true]}"#, r#"{"a":{"b":1},"a.b":"text"}"#]);
    assert_eq!(decoded.rows, [json!({"a":{"b":"1"},"a.b":"text"})]);
    let decoded = pinned(&[(r#""a.b""#, "int8")], &[r#"{"a":{"b":"text"}}"#]);
    assert_eq!(decoded.rows, [json!({"a":{"b":"text"}})]);
}

#[test]
fn a_reserved_key_rejects_its_message_alone_and_duplicate_keys_are_listed() {
    let mut options = with_known_fields([field("kafka_offset", DataType::Int64)]);
    options.reserved = vec!["kafka_offset".into()];
    let bytes = br#"{"kafka_offset":1}{"a":{"kafka_offset":1}}{"b":1,"b":2}"#;
    let part = Decoder::new(&options)
        .decode(bytes, [0..18, 18..42, 42..55].map(|range| Ok(Some(range))).into_iter());
    assert_eq!((part.rejected[0].0, part.rejected[0].1.kind()), (0, ErrorKind::Invalid));
    assert_eq!((names(&part.batch.schema()), &part.rewritten[..]), (vec!["a", "b"], &[2][..]));
}

#[test]
fn a_type_of_fewer_than_10_messages_stops_the_run_after_1000_refusals_however_lines_are_grouped() {
    let many_in_one = format!(r#"{{"l":[{}]}}"#, [r#"{"v":["n/a"]}"#; 30].join(","));
    let cases = [
        (r#"{"v":null}"#, r#"{"v":"n/a"}"#, r#"{"v":1}"#, "`v`", "`int64`"),
        (r#"{"l":[{"v":[]}]}"#, &many_in_one, r#"{"l":[{"v":[0.5]}]}"#, "`l[].v[]`", "`float64`"),
        ("{}", r#"{"v":{"a":1}}"#, r#"{"v":"x"}"#, "`v`", "`text`"),
    ];
    let options = DecodeOptions::default();
    for (blank, odd, usual, column, pin) in cases {
        for group in [7, 1000, usize::MAX] {
            let lines = repeated(&[(blank, 12), ("{", 1), (odd, 9), (usual, 1000), (odd, 5)]);
            let (taken, error) = audited(&options, &lines, group).unwrap();
            assert_eq!(taken, 1021);
            assert!(
                [column, pin, "from line 14;", "fitted 9 "].iter().all(|word| error.contains(word)),
                "{error}"
            );
            let established = repeated(&[(odd, 9), (usual, 999), (odd, 1), (usual, 2000)]);
            assert_eq!(audited(&options, &established, group), None);
        }
    }
}

#[test]
fn a_known_type_that_refuses_1000_stops_the_run_and_a_pin_or_a_message_s_own_fault_never_does() {
    let lines = repeated(&[(r#"{"v":1}"#, 1500)]);
    let mut options = with_known_fields([field("v", DataType::Utf8)]);
    let (taken, error) = audited(&options, &lines, 400).unwrap();
    assert!(taken == 999 && error.contains("rows already written"), "{error}");
    options.schema.pin("v", "text").unwrap();
    assert_eq!(audited(&options, &lines, 400), None);
    assert_eq!(audited(&options, &repeated(&[(r#"{"l":[1,true]}"#, 1500)]), 400), None);
}

#[test]
fn after_a_very_wide_message_there_is_room_for_columns_again_once_and_the_types_stay() {
    let lines = [
        r#"{"n":1}"#,
        &wide("k", 16_382),
        r#"{"a":1,"b":2}"#,
        r#"{"n":"x"}"#,
        &wide("j", 16_382),
        r#"{"c":3}"#,
    ];
    let decoded = decode_with(&DecodeOptions::default(), &lines, usize::MAX);
    assert_eq!((decoded.rejected_lines(), &decoded.rows[2]), (vec![4, 6], &json!({"a":1,"b":2})));
    assert!(decoded.batches.iter().all(|batch| batch.num_columns() <= 16_384));
}

#[test]
fn rare_columns_that_leave_no_room_for_1000_messages_stop_the_run() {
    let mut options = DecodeOptions::default();
    options.max_columns = 100;
    let (usual, wide_line) = (r#"{"a":1,"b":2}"#, wide("k", 98));
    let (taken, error) =
        audited(&options, &repeated(&[(r#"{"n":1}"#, 1), (&wide_line, 1), (usual, 2000)]), 300).unwrap();
    assert!(taken == 1001 && error.contains("line 2 brought the most, 98"), "{error}");
    assert_eq!(audited(&options, &repeated(&[(&wide("k", 99), 10), (usual, 2000)]), 300), None);
}
