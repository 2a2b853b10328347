//! The JSON decoder: learned and pinned types, conflicts, malformed messages and limits.

use std::fs;

use arrow_schema::DataType;
use millpond_connectors::json::PinnedSchema;
use millpond_connectors::json::decode::{DecodeOptions, Decoder, widen, widens};
use millpond_core::{ErrorKind, metadata};
use serde_json::{Value, json};

use crate::decoded::{decode, decode_with, pinned, public_data, rows, same};

fn values_of_a(values: &[&str]) -> Vec<String> {
    values.iter().map(|value| format!(r#"{{"a":{value}}}"#)).collect()
}

#[test]
fn columns_are_learned_in_first_seen_order_and_missing_ones_are_null() {
    let decoded =
        decode(&[r#"{"b":1,"n":null}"#, r#"{"a":[{"x":true},{},null],"b":2}"#, "{}", r#"{"n":"é"}"#]);
    let expected = [json!({"b":1}), json!({"a":[{"x":true},{},null],"b":2}), json!({}), json!({"n":"é"})];
    assert_eq!(decoded.rows, expected);
    let schema = decoded.batches[0].schema();
    assert_eq!(Vec::from_iter(schema.fields().iter().map(|field| field.name())), ["b", "n", "a"]);
}

#[test]
fn keys_may_be_in_any_script_hold_dots_spaces_or_nothing_and_differ_in_case() {
    let long = "k".repeat(40);
    let row = json!({"a.b":1, "a":{"b":2}, "A":3, "":4, " ":5, "名前":6, format!("{long}1"):7, format!("{long}2"):8});
    let swapped = format!(r#"{{"{long}2":1,"{long}1":2,"\u0041":3}}"#);
    let decoded = decode(&[row.to_string(), row.to_string(), swapped, row.to_string()]);
    assert_eq!(decoded.rows[2], json!({format!("{long}2"):1, format!("{long}1"):2, "A":3}));
    assert_eq!([&decoded.rows[1], &decoded.rows[3]], [&row, &row]);
}

#[test]
fn the_last_of_a_duplicate_key_wins_and_the_others_set_no_type() {
    let lines = [r#"{"a":"x","b":{"c":1,"c":[2]},"a":1}"#, r#"{"a":2.5,"a":null}"#, r#"{"a":{"z":1},"a":3}"#];
    let decoded = decode(&lines);
    assert_eq!(decoded.rows, [json!({"a":1,"b":{"c":[2]}}), json!({}), json!({"a":3})]);
    assert_eq!(decoded.type_of("a"), DataType::Int64);
}

#[test]
fn integers_and_fractions_make_one_float_column_for_the_rest_of_the_run() {
    let lines =
        values_of_a(&["-1", "1152921504606846976", "2.5", "3", "NaN", "-Infinity", "100000000000000000000"]);
    let expected =
        [json!(-1.0), json!(2f64.powi(60)), json!(2.5), json!(3.0), json!("NaN"), json!("-inf"), json!(1e20)];
    let decoded = decode_with(&DecodeOptions::default(), &lines, 3);
    assert_eq!(decoded.rows, expected.map(|a| json!({"a":a})));
}

#[test]
fn an_integer_that_a_float_would_round_is_a_conflict_in_either_order_and_across_batches() {
    for values in [["9007199254740993", "0.5"], ["0.5", "9007199254740993"], ["18446744073709551615", "NaN"]]
    {
        let decoded = decode_with(&DecodeOptions::default(), &values_of_a(&values), 1);
        assert_eq!(decoded.rejected_lines(), [2]);
        assert!(["Int64", "Float64", "round"].iter().all(|word| decoded.error().contains(word)));
    }
}

#[test]
fn integers_above_int64_widen_to_uint64_unless_one_is_negative() {
    let decoded = decode(&values_of_a(&["1", "18446744073709551615", "-1", "18446744073709551616"]));
    assert_eq!(decoded.rows, [json!({"a":1}), json!({"a":u64::MAX})]);
    assert_eq!((decoded.type_of("a"), decoded.rejected_lines()), (DataType::UInt64, vec![3, 4]));
    let decoded = decode(&values_of_a(&["0", "-9223372036854775808", "9223372036854775808", "1e999"]));
    assert_eq!((&decoded.rows[1], decoded.rejected_lines()), (&json!({"a":i64::MIN}), vec![3, 4]));
}

#[test]
fn rows_from_before_a_widening_are_converted_exactly() {
    let lines =
        [r#"{"a":-7,"s":{"l":[1,null]},"u":2}"#, r#"{"a":0.5,"s":{"l":[1.5]},"u":9223372036854775808}"#];
    let batches = decode_with(&DecodeOptions::default(), &lines, 1).batches;
    assert!(widens(&batches[0].schema(), &batches[1].schema()));
    let widened = widen(&batches[0], &batches[1].schema());
    assert_eq!(widened.schema(), batches[1].schema());
    assert_eq!(rows(&widened), [json!({"a":-7.0,"s":{"l":[1.0,null]},"u":2})]);
}

#[test]
fn a_conflict_names_the_path_both_types_and_the_way_out() {
    let decoded = decode(&[r#"{"a":{"x.y":[{"z":1}]}}"#, r#"{"a":{"x.y":[{"z":"one"}]}}"#]);
    assert_eq!(decoded.rejected[0].1.kind(), ErrorKind::Conflict);
    let expected = r#"column `a."x.y"[].z` is Int64, but this value is Utf8; to keep such rows, set `on_conflict: rescue`, or pin the column to `json`"#;
    assert_eq!(decoded.error(), expected);
}

#[test]
fn a_rejected_line_leaves_no_value_column_or_widening_behind() {
    let good = [r#"{"a":1,"n":null,"l":[1],"z":1}"#, r#"{"a":9223372036854775808,"n":true,"l":[2],"z":2}"#];
    let bad = r#"{"a":-1,"l":[1.5,3],"new":{"deep":[1]},"n":"text","z":"conflict"}"#;
    let decoded = decode(&[good[0], bad, good[1]]);
    assert_eq!(decoded.rejected_lines(), [2]);
    assert_eq!(decoded.batches, decode(&good).batches);
}

#[test]
fn a_malformed_line_is_rejected_alone_with_its_cause() {
    let cases: [(&[u8], &str); 12] = [
        (br#"{"a":1,"b":"cut"#, "cut off"),
        (br#"{"a":"#, "cut off"),
        (b"{\"b\":\"\xff\"}", "byte 7: the text is not UTF-8"),
        (b"{\"b\":\"\t\"}", "control character"),
        (br#"{"b":"\ud8"}"#, "four hexadecimal digits"),
        (br#"{"a":01}"#, "a value was expected"),
        (br#"{"a":1,}"#, "a key in double quotes"),
        (br#"{'a':1}"#, "a key in double quotes"),
        (br#"{"a":1} x"#, "more follows"),
        (b"[1]", "this is an array"),
        (b"42", "this is a number"),
        (b"", "empty"),
    ];
    for (line, cause) in cases {
        let decoded = decode(&[br#"{"a":1,"b":"x"}"#, line, br#"{"a":2}"#]);
        assert_eq!(decoded.rows, [json!({"a":1,"b":"x"}), json!({"a":2})]);
        assert!(decoded.error().contains(cause), "{}", decoded.error());
        assert_eq!(decoded.rejected[0].1.kind(), ErrorKind::Invalid);
    }
}

#[test]
fn with_split_a_conflict_starts_learning_anew_unless_the_line_conflicts_with_itself() {
    let mut options = DecodeOptions::default();
    options.split = true;
    let decoded = decode_with(&options, &values_of_a(&["1", "[1,true]", "2", r#""x""#, "3"]), usize::MAX);
    assert_eq!(Vec::from_iter(decoded.batches.iter().map(|batch| batch.num_rows())), [2, 1, 1]);
    assert_eq!(decoded.rejected_lines(), [2]);
}

#[test]
fn pinned_types_keep_each_value_exactly_or_reject_it() {
    let noon = "2024-03-01T12:00:00Z";
    type AcceptedValues<'a> = &'a [(&'a str, Value)];
    let cases: [(&str, AcceptedValues, &[&str]); 10] = [
        ("bool", &[("true", json!(true))], &["1", r#""true""#]),
        ("int8", &[("-128", json!("-128")), ("1.0e2", json!("100"))], &["128", "1.5", "NaN"]),
        ("uint64", &[("18446744073709551615", json!(u64::MAX))], &["-1"]),
        ("int64", &[("-5", json!(-5)), ("2.0", json!(2))], &["0.5", "9223372036854775808", r#""1""#]),
        ("float32", &[("0.1", json!("0.1"))], &["16777217", "1e39"]),
        ("float64", &[("1", json!(1.0))], &["9007199254740993"]),
        ("text", &[(r#""x""#, json!("x"))], &["1", "{}"]),
        (
            "decimal(38,2)",
            &[
                ("123456789012345678901234567890.10", json!("123456789012345678901234567890.10")),
                (r#""-15e-1""#, json!("-1.50")),
            ],
            &["0.001", "1e36", r#""1,5""#],
        ),
        (
            "timestamp",
            &[
                (r#""2024-03-01T12:00:00Z""#, json!(noon)),
                (r#""2024-03-01 14:00:00+02:00""#, json!(noon)),
                (r#""2024-03-01 14:00:00+02""#, json!(noon)),
                (r#""2024-03-01T07:00:00.000-0500""#, json!(noon)),
                (r#""2024-03-01 12:00:00 UTC""#, json!(noon)),
                (r#""2024-03-01T12:00:00""#, json!(noon)),
                (r#""2024-03-01T12:00:00.000000000000Z""#, json!(noon)),
                (r#""2024-03-01T12:00""#, json!(noon)),
                (r#""2024-03-01T13:00+01:00""#, json!(noon)),
                (r#""Fri, 01 Mar 2024 12:00:00 GMT""#, json!(noon)),
                (r#""2024-03-01""#, json!("2024-03-01T00:00:00Z")),
                ("1709294400.25", json!("2024-03-01T12:00:00.250Z")),
            ],
            &["1709294400000", r#""01/03/2024""#, r#""9999-01-01""#, r#""2024-03-01T12:00:00.0000000001Z""#],
        ),
        ("timestamp[ms]", &[("1709294400000", json!(noon))], &[r#""2024-03-01T12:00:00.0001Z""#]),
    ];
    for (name, kept, refused) in cases {
        let values =
            Vec::from_iter(kept.iter().map(|(text, _)| *text).chain(refused.iter().copied()).chain(["null"]));
        let decoded = pinned(&[("a", name)], &values_of_a(&values));
        let expected = Vec::from_iter(kept.iter().map(|(_, a)| json!({"a":a})).chain([json!({})]));
        assert_eq!(decoded.rows, expected, "{name}: {:?}", decoded.rejected);
        assert!(decoded.rejected.iter().all(|(_, error)| error.message().contains("`a` is pinned to")));
    }
}

#[test]
fn a_column_pinned_to_json_keeps_any_shape_as_one_line_of_text() {
    let lines = ["{\"s\":{\"l\":[1.10, {\"k\" :\n \"a \\\" b\"}, NaN, null]}}"];
    let decoded = pinned(&[("s.l[]", "json"), ("absent", "json")], &lines);
    assert_eq!(decoded.rows, [json!({"s":{"l":["1.10", r#"{"k":"a \" b"}"#, "null", null]}})]);
    assert!(metadata::is_json(decoded.batches[0].schema().field(1)));
}

#[test]
fn a_pin_with_a_wrong_path_or_type_or_over_another_is_refused() {
    let mut schema = PinnedSchema::default();
    schema.pin("a.b", "int64").unwrap();
    schema.pin(r#""a.b""#, "Decimal(10, 2)").unwrap();
    for (path, name) in [
        ("a..b", "bool"),
        ("x", "int7"),
        ("x", "decimal(39,0)"),
        ("a", "json"),
        ("a[]", "bool"),
        ("a.b.c", "bool"),
    ] {
        assert_eq!(schema.pin(path, name).unwrap_err().kind(), ErrorKind::Config, "{path}: {name}");
    }
}

#[test]
fn each_limit_lets_in_a_line_at_it_and_names_itself_past_it() {
    let deep = |levels: usize| format!(r#"{{"d":{}1{}}}"#, "[".repeat(levels - 1), "]".repeat(levels - 1));
    let wide = |columns| Value::from_iter((0..columns).map(|n| (format!("k{n}"), n))).to_string();
    let long = |bytes: usize| format!(r#"{{"t":"{}"}}"#, "x".repeat(bytes - 8));
    let mut options = DecodeOptions::default();
    options.max_line_bytes = 2 << 20;
    let cases = [
        ("max_depth (64)", [deep(65), deep(500_000), deep(64)]),
        ("max_columns (16384)", [wide(16_385), wide(50_000), wide(16_384)]),
        ("max_line_bytes (2097152)", [long((2 << 20) + 1), long(20 << 20), long(2 << 20)]),
    ];
    for (limit, lines) in cases {
        let decoded = decode_with(&options, &lines, usize::MAX);
        assert_eq!(decoded.rejected_lines(), [1, 2]);
        for (_, error) in decoded.rejected {
            assert!(error.kind() == ErrorKind::Limit && error.message().contains(limit), "{error}");
        }
    }
}

#[test]
fn sparse_rows_come_in_batches_of_bounded_size_and_one_sparse_line_is_refused() {
    let batches = decode(&Vec::from_iter((0..6000).map(|n| format!(r#"{{"k{}":1}}"#, n % 2000)))).batches;
    assert_eq!(batches.iter().map(|batch| batch.num_rows()).sum::<usize>(), 6000);
    assert!(batches.iter().all(|batch| batch.num_rows() * batch.num_columns() < 5 << 20));

    // Either of the first two lines fits a batch, but not both. The third fits none.
    let empty = format!(r#"{{"a":[{}{{}}]}}"#, "{},".repeat(20_000));
    let keys = Value::from_iter((0..2000).map(|n| (format!("k{n}"), Value::Null)));
    let decoded = decode(&[empty.clone(), json!({"a":[keys]}).to_string(), empty]);
    assert_eq!(Vec::from_iter(decoded.batches.iter().map(|batch| batch.num_rows())), [1, 1, 0]);
    assert!(decoded.error().contains("33554432 cells"));
}

#[test]
fn a_message_with_no_value_is_a_row_of_nulls() {
    let messages = [Some(0..7), None, Some(5..6)].map(Ok);
    let part = Decoder::new(&DecodeOptions::default()).decode(br#"{"a":1}"#, messages.into_iter());
    assert_eq!((rows(&part.batch), part.rejected[0].0), (vec![json!({"a":1}), json!({})], 2));
}

#[test]
fn every_text_of_the_json_test_suite_decodes_or_is_a_conflict_that_json_resolves() {
    let Some(folder) = public_data("json") else { return };
    let mut conflicts = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let line = format!(r#"{{"a":{}}}"#, fs::read_to_string(entry.path()).unwrap());
        let expected: Value = serde_json::from_str(&line).unwrap();
        match &decode(&[&line, &line]) {
            decoded if decoded.rejected.is_empty() => {
                assert!(decoded.rows.iter().all(|row| same(row, &expected)), "{line}")
            }
            decoded => conflicts.push((entry.file_name(), decoded.rejected[0].1.kind())),
        }
        let kept = &pinned(&[("a", "json")], &[&line]).rows[0]["a"];
        assert_eq!(serde_json::from_str::<Value>(kept.as_str().unwrap_or("null")).unwrap(), expected["a"]);
    }
    assert_eq!(conflicts, [("y_array_heterogeneous.json".into(), ErrorKind::Conflict)]);
}

#[test]
fn the_webhooks_decode_to_their_values_but_for_five_conflicts() {
    let Some(path) = public_data("github_webhooks.ndjson") else { return };
    let text = fs::read_to_string(path).unwrap();
    let lines = Vec::from_iter(text.lines());
    let decoded = decode(&lines);
    assert_eq!(decoded.rejected_lines(), [72, 102, 103, 104, 128]);
    let kept = lines.iter().enumerate().filter(|(index, _)| !decoded.rejected_lines().contains(&(index + 1)));
    assert!(kept.zip(&decoded.rows).all(|((_, line), row)| same(row, &serde_json::from_str(line).unwrap())));
}
