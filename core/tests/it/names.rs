//! Fields that a predicate or a template names: misspelt ones, and keys that hold dots.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray, StructArray};
use arrow_schema::{DataType, Field};
use millpond::*;
use millpond_derive::Row;

use crate::probe::*;

#[derive(Row)]
struct Place {
    id: u64,
    #[row(rename = "Lat")]
    lat: f64,
    #[row(rename = "net.peer")]
    peer: u16,
    value: Json<&'static str>,
}

fn with_template(template: &str) -> EgressOptions {
    let mut egress = Probe::default().egress("out", |_| ());
    egress.templates.push(Template::parse(template).unwrap());
    egress
}

fn with_when(expression: &str) -> EgressOptions {
    when(Probe::default().egress("out", |_| ()), expression)
}

/// Publishes a row for each JSON text. Gives the rows delivered, the warnings and the egress's error.
fn run(egress: EgressOptions, values: &[&'static str]) -> (u64, Vec<String>, Option<String>) {
    let mut rig = Rig::new([egress]);
    let layout = rig.pipeline.layout("places").unwrap();
    for value in values {
        rig.publisher.publish(&layout, &Place { id: 1, lat: 1.0, peer: 80, value: Json(value) }).unwrap();
    }
    let line = rig.close().egress.remove(0);
    assert_eq!(rig.pipeline.close().is_err(), line.error.is_some());
    (line.delivered, rig.warnings.all(), line.error.map(|error| error.to_string()))
}

#[test]
fn a_name_that_never_came_beside_a_near_one_fails_the_run_with_both() {
    for (egress, name, near) in [
        (with_when("lat > 0"), "`lat`", "`Lat`"),
        (with_when("histroy"), "`histroy`", "`history`"),
        (with_when("value.waitd > 1 or id == 1"), "`value.waitd`", "`value.waited`"),
        (with_template("lake/{lat}/"), "`lat`", "`Lat`"),
        (with_template("lake/{tabel}/"), "`tabel`", "`table`"),
        (with_template("lake/{value.Waited}/"), "`value.Waited`", "`value.waited`"),
    ] {
        let (_, warnings, error) = run(egress, &["7", r#"{"waited": 3}"#]);
        let error = error.expect(name);
        assert!([name, near, "\"out\""].iter().all(|word| error.contains(word)), "{error}");
        assert_eq!(warnings.len(), 1);
    }
}

#[test]
fn a_name_that_is_rare_or_quoted_or_beside_its_neighbour_only_warns() {
    for expression in ["alarm is null and alarm is null", "`lat` is null", "lat is null and Lat > 0"] {
        let (delivered, warnings, error) = run(with_when(expression), &["{}"]);
        assert_eq!((delivered, warnings.len(), error), (1, 1, None), "{expression}");
    }
}

#[test]
fn a_name_that_came_late_or_as_null_or_met_no_record_is_no_fault() {
    let mut values = vec![r#"{"Late": 1}"#; 1500];
    values.push(r#"{"late": null}"#);
    assert_eq!(run(with_when("value.late > 0"), &values).2, None);
    assert_eq!(run(with_template("{value.late}"), &values).2, None);
    assert_eq!(run(with_when("table == 'places' and Lat > 0"), &["{}"]), (1, vec![], None));
    assert_eq!(run(with_when("lat > 0"), &[]), (0, vec![], None));
    assert_eq!(run(when(with_template("{lat}"), "id == 2"), &["{}"]), (0, vec![], None));
}

#[test]
fn the_warning_comes_once_while_the_run_goes_on_and_nothing_is_routed() {
    let mut rig = Rig::new([with_when("idd > 0 or alarm")]);
    rig.publish(0..1000).unwrap();
    wait_until(|| rig.warnings.all().len() == 2);
    assert!(rig.close().is_complete());
    assert!(rig.warnings.all().len() == 2 && rig.warnings.all()[1].contains("`alarm`"));
}

#[test]
fn a_key_that_holds_dots_is_found_by_its_plain_spelling() {
    assert_eq!(run(with_when("net.peer == 80"), &["{}"]), (1, vec![], None));
    let values = [r#"{"a.b": {"c": 1}}"#, r#"{"a": {"b.c": 1}}"#, r#"{"a.b.c": 1, "a": {"b": {"c": 2}}}"#];
    assert_eq!(run(with_when("value.a.b.c == 1"), &values), (2, vec![], None));

    let texts = |texts: [Option<&str>; 2]| Arc::new(StringArray::from(texts.to_vec())) as ArrayRef;
    let nested = StructArray::from(vec![(
        Arc::new(Field::new("h", DataType::Utf8, true)),
        texts([Some("nested"), None]),
    )]);
    let batch =
        RecordBatch::try_from_iter([("id.h", texts([Some("flat"); 2])), ("id", Arc::new(nested))]).unwrap();
    let template = Template::parse("{id.h}/{`id.h`}").unwrap();
    let mut bound = template.bind("t", &batch);
    assert_eq!(
        [0, 1].map(|row| bound.render(row, Escape::Path).unwrap().to_owned()),
        ["nested/flat", "flat/flat"]
    );
}
