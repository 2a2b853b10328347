//! Columns that appear, widen and conflict: within a file, between files, and between runs.

use ::parquet::basic::LogicalType;
use arrow_array::builder::{Int64Builder, ListBuilder, MapBuilder, NullBuilder, StringBuilder};
use arrow_array::types::Float64Type;
use arrow_array::{
    Float64Array, ListArray, NullArray, RecordBatchOptions, StructArray, TimestampMicrosecondArray,
    TimestampNanosecondArray,
};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Field, Schema, TimeUnit};
use millpond_connectors::sink::{ParquetOptions, Timestamps};
use millpond_core::{OnConflict, metadata};
use serde_json::json;

use super::parquet::{group_rows, object, open};
use super::*;

fn floats(values: &[f64]) -> ArrayRef {
    Arc::new(Float64Array::from(values.to_vec()))
}

fn nulls(rows: usize) -> ArrayRef {
    Arc::new(NullArray::new(rows))
}

/// The path of each leaf in a file.
fn leaves(file: &Path) -> Vec<String> {
    open(file).parquet_schema().columns().iter().map(|leaf| leaf.path().string()).collect()
}

/// Writes row groups of `rows` rows. The limit on a file's rows makes the sink encode each group before the
/// next arrives.
fn in_groups(fixture: &SinkFixture, rows: usize, batches: impl IntoIterator<Item = RecordBatch>) {
    let limits = |o: &mut ParquetOptions| (o.row_group_rows, o.rolling.max_file_rows) = (rows, Some(1000));
    fixture.write(fixture.parquet("lake/", limits), batches);
}

#[test]
fn row_groups_that_are_already_encoded_get_the_columns_and_types_that_their_file_ends_with() {
    let fixture = SinkFixture::new();
    let some = |members: RecordBatch| -> ArrayRef {
        let (fields, columns, _) = StructArray::from(members).into_parts();
        Arc::new(StructArray::new(fields, columns, Some(NullBuffer::from(vec![true, false]))))
    };
    let mut empty_lists = ListBuilder::new(NullBuilder::new());
    [true, false].into_iter().for_each(|is_valid| empty_lists.append(is_valid));
    let lists = ListArray::from_iter_primitive::<Float64Type, _, _>([Some([Some(0.5)]), None]);
    let early = batch([
        ("n", integers([1, 2])),
        ("s", some(batch([("a", integers([3, 4]))]))),
        ("l", Arc::new(empty_lists.finish())),
        ("unknown", nulls(2)),
    ]);
    let late = batch([
        ("late", texts(["x", "y"])),
        ("s", some(batch([("deep", object([("b", texts(["z", ""]))]))]))),
        ("n", floats(&[0.5, 1.5])),
        ("l", Arc::new(lists)),
    ]);
    in_groups(&fixture, 2, [early, late]);
    assert_eq!(
        fixture.rows(),
        [
            json!({"n": 1.0, "s": {"a": 3}, "l": []}),
            json!({"n": 2.0}),
            json!({"n": 0.5, "s": {"deep": {"b": "z"}}, "l": [0.5], "late": "x"}),
            json!({"n": 1.5, "late": "y"}),
        ]
    );
    assert_eq!((fixture.files().len(), fixture.warnings_about("")), (1, 0));
    assert_eq!(leaves(&fixture.files()[0]), ["n", "s.a", "s.deep.b", "l.list.element", "late"]);
    assert_eq!(group_rows(&fixture.files()[0]), [2, 2]);
}

#[test]
fn a_struct_with_a_map_gains_a_member_after_its_row_group_is_encoded() {
    let fixture = SinkFixture::new();
    let mut map = MapBuilder::new(None, StringBuilder::new(), Int64Builder::new());
    map.keys().append_value("k");
    map.values().append_value(1);
    map.append(true).unwrap();
    let early = batch([("s", object([("m", Arc::new(map.finish()))]))]);
    in_groups(&fixture, 1, [early, batch([("s", object([("n", integers([2]))]))])]);
    assert_eq!(fixture.rows(), [json!({"s": {"m": {"k": 1}}}), json!({"s": {"n": 2}})]);
}

#[test]
fn files_that_end_together_agree_whatever_their_partition_or_table() {
    let fixture = SinkFixture::new();
    let mut running = fixture.run(fixture.parquet("{p}/", |_| {}));
    running.push("a", batch([("p", integers([1])), ("one", integers([1]))]));
    running.push("b", batch([("p", integers([2])), ("two", integers([2]))]));
    running.finish();
    assert_eq!(Vec::from_iter(fixture.files().iter().map(|file| leaves(file))), [["p", "one", "two"]; 2]);
}

#[test]
fn a_schema_file_comes_only_with_drift_and_sorts_first_in_the_first_partition() {
    let fixture = SinkFixture::new();
    let run = |p: i64, name| {
        fixture
            .write(fixture.parquet("{p}/", |_| {}), [batch([("p", integers([p])), (name, integers([p]))])]);
        (fixture.rows_per_file(), leaves(&fixture.files()[0]).join(" "))
    };
    assert_eq!(run(1, "a"), (vec![1], "p a".into()));
    assert_eq!(run(2, "a"), (vec![1, 1], "p a".into()));
    assert_eq!(run(2, "b"), (vec![0, 1, 1, 1], "p a b".into()));
    assert_eq!(run(3, "a"), (vec![0, 1, 1, 1, 1], "p a b".into()));
    assert_eq!(run(3, "c"), (vec![0, 0, 1, 1, 1, 1, 1], "p a b c".into()));
    assert_eq!(fixture.warnings_about("union_by_name"), 2);
}

#[test]
fn two_sinks_that_share_a_folder_join_each_others_columns() {
    let fixture = SinkFixture::new();
    let mut sinks = ["a", "b"].map(|name| (name, fixture.run(fixture.parquet("lake/", |_| {}))));
    sinks.iter_mut().for_each(|(name, running)| running.push("t", batch([(name, integers([1]))])));
    wait_until(|| sinks.iter().all(|(_, running)| running.stats().batches == 1));
    sinks.into_iter().for_each(|(_, running)| running.finish());
    let mut first = leaves(&fixture.files()[0]);
    first.sort();
    assert_eq!(first, ["a", "b"]);
}

#[test]
fn tables_with_folders_of_their_own_have_columns_of_their_own() {
    let fixture = SinkFixture::new();
    for _ in 0..2 {
        let mut running = fixture.run(fixture.parquet("{table}/", |_| {}));
        running.push("a", ids(0..1));
        running.push("b", batch([("id", texts(["x"]))]));
        running.finish();
    }
    assert_eq!((fixture.rows_per_file(), fixture.warnings_about("")), (vec![1; 4], 0));
}

#[test]
fn a_type_that_cannot_join_is_rejected_in_the_run_and_in_the_next() {
    let some_text = || batch([("id", Arc::new(arrow_array::StringArray::from(vec![Some("x"), None])))]);
    let fixture = SinkFixture::new();
    let mut running = fixture.run(fixture.parquet("lake/", |_| {}));
    running.push("t", ids(0..2));
    running.push("t", batch([("id", texts(["x"]))]));
    wait_until(|| running.stats().error.is_some());
    let report = running.close();
    assert!(report.error.unwrap().message().contains(r#"column "id" is Int64 in the files, and here Utf8"#));
    assert_eq!((report.delivered, fixture.ids()), (2, vec![0, 1]));

    let mut running = fixture.run_with(fixture.parquet("lake/", |_| {}), |options| {
        options.error_output = Some(EgressOptions::new("bad", fixture.jsonl("rejects", |_| {})));
    });
    running.push("t", some_text());
    let report = running.close();
    assert_eq!((report.delivered, report.dead_lettered), (1, 1));
    assert_eq!(read(&fixture.path("rejects"))[0]["raw"], r#"{"id":"x"}"#);
}

#[test]
fn integers_that_a_float_would_round_never_become_floats_even_two_runs_later() {
    let fixture = SinkFixture::new();
    let runs = [integers([1]), integers([(1 << 53) + 1]), integers([2]), floats(&[0.5])];
    let errors = runs.map(|column| {
        let mut running = fixture.run(fixture.parquet("lake/", |_| {}));
        running.push("t", batch([("id", column)]));
        running
            .close()
            .error
            .map(|error| error.message().contains("no type holds the values of both exactly"))
    });
    assert_eq!(errors, [None, None, None, Some(true)]);
}

#[test]
fn under_split_a_changed_type_starts_new_files_and_warns_once() {
    for path in ["lake/", "out.parquet"] {
        let fixture = SinkFixture::new();
        let sink = fixture.parquet(path, |options| options.on_conflict = OnConflict::Split);
        fixture.write(sink, [ids(0..1), batch([("id", nulls(1))]), batch([("id", texts(["x"]))]), ids(1..2)]);
        assert_eq!(fixture.rows(), [json!({"id": 0}), json!({}), json!({"id": "x"}), json!({"id": 1})]);
        assert_eq!((fixture.rows_per_file(), fixture.warnings_about("new files start")), (vec![2, 1, 1], 1));
    }
}

#[test]
fn an_object_that_never_had_a_member_is_left_out_with_one_warning() {
    let fixture = SinkFixture::new();
    let empty = object([("e", Arc::new(StructArray::new_empty_fields(1, None)) as ArrayRef)]);
    fixture.write(fixture.parquet("lake/", |_| {}), [batch([("id", integers([1])), ("s", empty)])]);
    assert_eq!(leaves(&fixture.files()[0]), ["id"]);
    assert_eq!((fixture.warnings_about(""), fixture.warnings_about(r#"leave out "s.e""#)), (1, 1));
}

#[test]
fn rows_without_columns_are_rows_once_a_column_is_known_and_are_counted_as_dropped_before() {
    let fixture = SinkFixture::new();
    let options = RecordBatchOptions::new().with_row_count(Some(3));
    let bare = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), vec![], &options).unwrap();
    let mut running = fixture.run(fixture.parquet("lake/", |_| {}));
    running.push("t", bare.clone());
    running.publisher.flush().unwrap();
    running.push("t", bare.clone());
    running.push("t", ids(0..1));
    let report = running.close();
    assert_eq!((report.dropped, report.delivered, fixture.warnings_about("dropped")), (3, 4, 1));
    fixture.write(fixture.parquet("lake/", |_| {}), [bare]);
    assert_eq!(fixture.rows_per_file(), [4, 3]);
}

#[test]
fn times_get_the_finer_unit_or_the_one_that_is_asked_for_and_json_its_logical_type() {
    let micros: ArrayRef = Arc::new(TimestampMicrosecondArray::from(vec![1]).with_timezone("+00:00"));
    let nanos: ArrayRef = Arc::new(TimestampNanosecondArray::from(vec![2001]).with_timezone("UTC"));
    let json = Schema::new(vec![metadata::json_field(Field::new("j", DataType::Utf8, true))]);
    let json = RecordBatch::try_new(Arc::new(json), vec![texts(["{}"])]).unwrap();
    for (timestamps, unit, last) in [
        (Timestamps::Keep, TimeUnit::Nanosecond, "1970-01-01T00:00:00.000002001Z"),
        (Timestamps::Microseconds, TimeUnit::Microsecond, "1970-01-01T00:00:00.000002Z"),
    ] {
        let fixture = SinkFixture::new();
        let batches = [batch([("t", micros.clone())]), batch([("t", nanos.clone())]), json.clone()];
        fixture.write(fixture.parquet("lake/", |options| options.timestamps = timestamps), batches);
        let file = open(&fixture.files()[0]);
        assert_eq!(*file.schema().field(0).data_type(), DataType::Timestamp(unit, Some("UTC".into())));
        assert_eq!(file.parquet_schema().column(1).logical_type_ref(), Some(&LogicalType::Json));
        assert_eq!(fixture.rows()[1]["t"], last);
    }
}

#[test]
fn a_folder_key_that_would_hide_a_column_is_a_configuration_error() {
    let fixture = SinkFixture::new();
    let error = ParquetOptions::new(fixture.template("time={time:%F}/")).check().unwrap_err();
    assert!(error.message().contains(r#"the column "time""#), "{error}");
    let mut running = fixture.run(fixture.parquet("id={p}/", |_| {}));
    running.push("t", batch([("id", integers([1])), ("p", integers([2]))]));
    let error = running.close().error.unwrap();
    assert!(error.message().contains("a folder id="), "{error}");
    assert!(fixture.files().is_empty());
}

#[test]
fn a_file_that_cannot_be_read_gets_a_warning_and_the_run_goes_on() {
    let fixture = SinkFixture::new();
    std::fs::write(fixture.path("1.parquet"), "no footer").unwrap();
    fixture.write(fixture.parquet("./", |_| {}), [ids(0..1)]);
    assert_eq!(
        (fixture.files().len(), fixture.warnings_about(r#""1.parquet" is not a Parquet file"#)),
        (2, 1)
    );
}
