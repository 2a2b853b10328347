//! The JSON encoder, read back by serde_json.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow_array::builder::{Int32Builder, MapBuilder, StringBuilder};
use arrow_array::types::{Int8Type, Int32Type};
use arrow_array::*;
use arrow_ipc::reader::StreamReader;
use arrow_schema::{DataType, Field, Schema};
use millpond_connectors::json::Encoder;
use millpond_core::metadata::{self, JSON_DIGITS, JSON_KEY, OPAQUE_COLUMN};
use serde_json::{Value, json};

fn lines(batch: &RecordBatch) -> Vec<String> {
    let mut out = Vec::new();
    Encoder::new(batch).unwrap().lines(0..batch.num_rows(), &mut out);
    let lines: Vec<_> = String::from_utf8(out).unwrap().split_terminator('\n').map(String::from).collect();
    assert_eq!(lines.len(), batch.num_rows());
    lines
}

fn column(name: &str, array: impl Array + 'static, mark: impl Fn(Field) -> Field) -> RecordBatch {
    let field = mark(Field::new(name, array.data_type().clone(), true));
    RecordBatch::try_new(Arc::new(Schema::new(vec![field])), vec![Arc::new(array)]).unwrap()
}

/// Encodes `array` under a field that `mark` may change. Returns each row's value, or `-` if it was left out.
fn marked(array: impl Array + 'static, mark: impl Fn(Field) -> Field) -> Vec<String> {
    let value =
        |line: String| line.strip_prefix(r#"{"x":"#).map_or("-", |rest| &rest[..rest.len() - 1]).into();
    lines(&column("x", array, mark)).into_iter().map(value).collect()
}

fn values(array: impl Array + 'static) -> Vec<String> {
    marked(array, |field| field)
}

/// Every batch of Arrow's integration files, with its file's name. The list is empty if the files are absent.
pub fn integration_batches() -> Vec<(String, RecordBatch)> {
    let Ok(files) = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/arrow").read_dir() else {
        crate::skip("../shared/data is absent");
        return Vec::new();
    };
    let batches = files.map(Result::unwrap).flat_map(|file| {
        let reader = StreamReader::try_new(File::open(file.path()).unwrap(), None).unwrap();
        reader.map(move |batch| (file.file_name().into_string().unwrap(), batch.unwrap()))
    });
    batches.collect()
}

#[test]
fn floats_stay_floats_and_what_json_lacks_is_null() {
    let floats = Float64Array::from(vec![2.0, -0.0, 0.1, f64::NAN, f64::NEG_INFINITY]);
    assert_eq!(values(floats), ["2.0", "-0.0", "0.1", "null", "null"]);
    assert_eq!(values(Float32Array::from(vec![0.1, f32::INFINITY])), ["0.1", "null"]);
    let mut random = fastrand::Rng::with_seed(1);
    let any: Vec<_> = (0..2000).map(|_| f64::from_bits(random.u64(..))).filter(|v| v.is_finite()).collect();
    for (text, value) in values(Float64Array::from(any.clone())).iter().zip(any) {
        assert!(text.contains(['.', 'e']) && text.parse() == Ok(value), "{text}");
    }
}

#[test]
fn null_fields_are_left_out_and_null_items_are_kept() {
    let numbers: ArrayRef = Arc::new(Int64Array::from(vec![Some(i64::MIN), None]));
    let inner = StructArray::try_from(vec![("n", numbers.clone())]).unwrap();
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![Some(1), None]), Some(vec![])]);
    let flags = Arc::new(BooleanArray::from(vec![true, false]));
    let columns: [(_, ArrayRef); 4] =
        [("a", numbers), ("s", Arc::new(inner)), ("l", Arc::new(lists)), ("b", flags)];
    let first = r#"{"a":-9223372036854775808,"s":{"n":-9223372036854775808},"l":[1,null],"b":true}"#;
    assert_eq!(lines(&RecordBatch::try_from_iter(columns).unwrap()), [first, r#"{"s":{},"l":[],"b":false}"#]);
    assert_eq!(lines(&column("x", NullArray::new(1), |field| field)), ["{}"]);
}

#[test]
fn any_text_is_escaped_as_serde_json_does_it_wherever_the_special_byte_falls() {
    let mut texts = vec![String::new(), "é\u{2028}😀".repeat(20)];
    for special in (0..0x21).chain([b'"', b'\\', 0x7f]).map(char::from) {
        texts.extend(
            [0, 1, 30, 31, 32, 33, 63, 64, 99].map(|at| format!("{:at$}{special}{:2$}", "", "", 99 - at)),
        );
    }
    let expected: Vec<_> = texts.iter().map(|text| json!(text).to_string()).collect();
    let array = StringArray::from_iter_values(&texts);
    assert_eq!(values(array.clone()), expected);
    assert_eq!(values(StringViewArray::from_iter_values(&texts)), expected);
    for (row, text) in texts.iter().enumerate() {
        let line = lines(&column(text, array.slice(row, 1), |field| field)).remove(0);
        assert_eq!(line, json!({ text: text }).to_string());
    }
}

#[test]
fn timestamps_have_the_digits_of_their_unit_and_their_offset() {
    let nanos = || TimestampNanosecondArray::from(vec![-1, 1_835_449_199_250_999_999]);
    assert_eq!(values(nanos()), [r#""1969-12-31T23:59:59.999999999""#, r#""2028-02-29T14:59:59.250999999""#]);
    let three = |field| metadata::with(field, JSON_DIGITS, "3");
    let east = [r#""1970-01-01T08:59:59.999+09:00""#, r#""2028-02-29T23:59:59.250+09:00""#];
    assert_eq!(marked(nanos().with_timezone("+09:00"), three), east);
    assert_eq!(marked(nanos().with_timezone("-03:30"), three)[0], r#""1969-12-31T20:29:59.999-03:30""#);
    let seconds = TimestampSecondArray::from(vec![0, 253_402_300_800, i64::MAX]).with_timezone("Asia/Tokyo");
    assert_eq!(
        values(seconds),
        [r#""1970-01-01T00:00:00Z""#, r#""+10000-01-01T00:00:00Z""#, "9223372036854775807"]
    );
}

#[test]
fn json_text_passes_as_it_is_on_one_line_under_its_key() {
    let texts = StringArray::from(vec!["{\"a\": 1.50,\r\n \"b\": \"\\n\"}\n", "null"]);
    let mark = |field| metadata::with(metadata::json_field(field), JSON_KEY, "value");
    let expected = [r#"{"value":{"a": 1.50,   "b": "\n"}}"#, r#"{"value":null}"#];
    assert_eq!(lines(&column("value_json", texts, mark)), expected);
}

#[test]
fn opaque_messages_come_out_as_they_came_and_never_take_two_lines() {
    let messages = [r#"{ "value": 1 }"#, "not json", "ended\n", "[1,\n2]", "two\nlines"];
    let batch = column(OPAQUE_COLUMN, BinaryArray::from_iter_values(messages), |field| field);
    assert_eq!(lines(&batch), [messages[0], "not json", "ended", "[1, 2]", r#""two\nlines""#]);
    let mut alone = Vec::new();
    Encoder::new(&batch).unwrap().row(4, &mut alone);
    assert_eq!(alone, b"two\nlines");
}

#[test]
fn the_rarer_types_have_their_documented_forms() {
    assert_eq!(values(BinaryArray::from_iter_values([[0, 0xaf]])), [r#""00af""#]);
    assert_eq!(values(UInt64Array::from(vec![u64::MAX])), ["18446744073709551615"]);
    let decimals = |scale| Decimal128Array::from(vec![-1234, 0]).with_precision_and_scale(9, scale).unwrap();
    assert_eq!(values(decimals(2)), ["-12.34", "0.00"]);
    assert_eq!(values(decimals(-2)), ["-123400", "0"]);
    assert_eq!(values(Date32Array::from(vec![1, i32::MAX])), [r#""1970-01-02""#, "2147483647"]);
    assert_eq!(values(DurationMillisecondArray::from(vec![1500])), [r#""PT1.5S""#]);
    let words = [Some("a"), None, Some("a"), Some("b")];
    let expected = [r#""a""#, "-", r#""a""#, r#""b""#];
    assert_eq!(values(DictionaryArray::<Int8Type>::from_iter(words)), expected);
    assert_eq!(values(RunArray::<Int32Type>::from_iter(words).slice(1, 3)), expected[1..]);
    let nothing = new_null_array(&DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into()), 1);
    assert_eq!(values(nothing), ["-"]);
    let mut maps = MapBuilder::new(None, Int32Builder::new(), StringBuilder::new());
    maps.keys().append_value(7);
    maps.values().append_null();
    maps.append(true).unwrap();
    assert_eq!(values(maps.finish()), [r#"{"7":null}"#]);
}

#[test]
fn every_arrow_type_gives_valid_json_with_its_own_nulls_and_the_same_for_a_slice() {
    for (name, whole) in integration_batches() {
        for index in 0..whole.num_columns() {
            let batch = whole.project(&[index]).unwrap();
            let (all, nulls) = (lines(&batch), batch.column(0).logical_nulls());
            for (row, line) in all.iter().enumerate() {
                let parsed: Value =
                    serde_json::from_str(line).unwrap_or_else(|error| panic!("{name}: {line}: {error}"));
                assert_eq!(
                    parsed == json!({}),
                    nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)),
                    "{name}"
                );
            }
            if all.len() > 4 {
                assert_eq!(lines(&batch.slice(3, all.len() - 4)), all[3..all.len() - 1], "{name}");
            }
        }
    }
}
