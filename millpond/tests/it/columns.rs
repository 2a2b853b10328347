//! An egress's `columns`, and a Parquet sink's `rescue`, for the rows and the batches of a host.

use std::collections::BTreeMap;
use std::sync::Arc;

use millpond::arrow_array::{Array, ArrayRef, Int64Array, ListViewArray, RecordBatch, StructArray};
use millpond::arrow_schema::{DataType, Field};
use millpond::{Ack, Builder, Delivery, Egress, Flush, Json, Row, json_lines};
use serde_json::{Value, json};

use crate::recorder::Recorder;

#[derive(Clone, Row)]
struct Person {
    name: String,
    email: String,
}

#[derive(Row)]
struct Order {
    id: u64,
    buyer: Option<Person>,
    guests: Vec<Person>,
    labels: BTreeMap<String, String>,
    extra: Json<String>,
}

fn order(id: u64) -> Order {
    let person = |name: &str| Person { name: name.into(), email: "secret".into() };
    Order {
        id,
        buyer: (id == 1).then(|| person("a")),
        guests: vec![person("b"); id as usize - 1],
        labels: [("email", "secret"), ("team", "x")].map(|(key, value)| (key.into(), value.into())).into(),
        extra: Json(r#"{"email": "secret", "n": [{"email": "secret", "m": 1}]}"#.into()),
    }
}

/// What a sink of the host's gets of two orders, under these settings of `columns`.
fn written(columns: &[(&str, &str)], has_log: bool) -> Vec<Value> {
    let (recorder, folder) = (Recorder::default(), tempfile::tempdir().unwrap());
    let egress = Egress::sink(recorder.sink()).when("buyer.email == 'secret' or id == 2");
    let mut builder = Builder::new();
    builder.add_egress(
        columns.iter().fold(egress, |egress, (key, value)| egress.set(&format!("columns.{key}"), value)),
    );
    if has_log {
        builder.set("durability.path", folder.path().display());
    }
    let pipeline = builder.open().unwrap();
    let (layout, mut publisher) = (pipeline.layout("orders").unwrap(), pipeline.publisher().unwrap());
    (1..=2).for_each(|id| publisher.publish(&layout, &order(id)).unwrap());
    pipeline.close().unwrap();
    let flushes = recorder.flushes();
    assert!(!format!("{flushes:?}").contains("secret"));
    let columns = flushes.iter().flat_map(|flush| flush.tables()).flat_map(|table| table.batch.columns());
    columns.for_each(|column| column.to_data().validate_full().unwrap());
    json_rows(&flushes)
}

fn json_rows(flushes: &[Flush]) -> Vec<Value> {
    let lines = Vec::from_iter(flushes.iter().flat_map(|flush| json_lines(flush).unwrap()));
    serde_json::Deserializer::from_slice(&lines).into_iter().map(Result::unwrap).collect()
}

#[test]
fn a_field_is_dropped_from_structs_lists_maps_and_json_and_a_when_still_sees_it() {
    let drops = [
        ("drop.0", "buyer.email"),
        ("drop.1", "guests[].email"),
        ("drop.2", "labels.email"),
        ("drop.3", "extra.email"),
        ("drop.4", "extra.n.email"),
    ];
    let (labels, extra) = (json!({"team": "x"}), json!({"n": [{"m": 1}]}));
    for has_log in [false, true] {
        assert_eq!(
            written(&drops, has_log),
            [
                json!({"id": 1, "buyer": {"name": "a"}, "guests": [], "labels": labels, "extra": extra}),
                json!({"id": 2, "guests": [{"name": "b"}], "labels": labels, "extra": extra}),
            ]
        );
    }
}

#[test]
fn only_the_fields_that_are_kept_or_renamed_are_left() {
    let columns = [("keep", "guests.name"), ("rename.id", "order_id"), ("rename.labels.team", "squad")];
    assert_eq!(
        written(&columns, false),
        [
            json!({"order_id": 1, "guests": [], "labels": {"squad": "x"}}),
            json!({"order_id": 2, "guests": [{"name": "b"}], "labels": {"squad": "x"}}),
        ]
    );
}

#[cfg(feature = "parquet")]
#[test]
fn a_parquet_sink_rescues_the_batches_of_a_host() {
    use std::sync::Arc;

    use millpond::arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
    use millpond::{Ack, Delivery};

    let folder = tempfile::tempdir().unwrap();
    let lake = Egress::parquet(format!("{}/", folder.path().display())).set("on_conflict", "rescue");
    let pipeline = Builder::new().add_egress(lake).open().unwrap();
    let mut publisher = pipeline.publisher().unwrap();
    let columns: [ArrayRef; 2] =
        [Arc::new(Int64Array::from(vec![1])), Arc::new(StringArray::from(vec![Some("a"), None, Some("b")]))];
    for column in columns {
        let batch = RecordBatch::try_from_iter([("v", column)]).unwrap();
        publisher.push(Delivery::new("events", batch, Ack::none())).unwrap();
    }
    let report = pipeline.close().unwrap();
    assert_eq!((report.egress[0].delivered, report.rescued), (4, 2));
}

/// Structs with the members `old` and `new`, which are null where `is_valid` is false.
fn old_and_new(old: [Option<i64>; 3], new: [Option<i64>; 3], is_valid: [bool; 3]) -> ArrayRef {
    let fields = ["old", "new"].map(|name| Field::new(name, DataType::Int64, true));
    let members = [old, new].map(|values| Arc::new(Int64Array::from_iter(values)) as ArrayRef);
    Arc::new(StructArray::new(fields.to_vec().into(), members.into(), Some(is_valid.to_vec().into())))
}

/// Pushes the column `c`, and renames `c.old` to `new`. Returns the rows written, and whether close succeeded.
fn renamed(column: ArrayRef) -> (Vec<Value>, bool) {
    let recorder = Recorder::default();
    let egress = Egress::sink(recorder.sink()).set("columns.rename.c.old", "new");
    let pipeline = Builder::new().add_egress(egress).open().unwrap();
    let batch = RecordBatch::try_from_iter([("c", column)]).unwrap();
    pipeline.publisher().unwrap().push(Delivery::new("t", batch, Ack::none())).unwrap();
    let is_complete = pipeline.close().is_ok();
    (json_rows(&recorder.flushes()), is_complete)
}

#[test]
fn values_under_a_null_struct_do_not_clash_in_a_rename() {
    let users = old_and_new([Some(1), Some(0), None], [None, Some(0), Some(2)], [true, false, true]);
    let expected = vec![json!({"c": {"new": 1}}), json!({}), json!({"c": {"new": 2}})];
    assert_eq!(renamed(users), (expected, true));
}

#[test]
fn a_clash_in_a_list_view_costs_only_its_own_row() {
    let items = old_and_new([Some(1), Some(2), None], [None, Some(3), Some(4)], [true; 3]);
    let item = Arc::new(Field::new("item", items.data_type().clone(), true));
    let lists = ListViewArray::new(item, vec![0, 1, 2].into(), vec![1; 3].into(), items, None);
    let expected = vec![json!({"c": [{"new": 1}]}), json!({"c": [{"new": 4}]})];
    assert_eq!(renamed(Arc::new(lists)), (expected, false));
}
