//! The input's first line is an expression, and the next two are a text and a JSON value for the
//! records. The expression must accept the same records as rows and as deliveries, and none that
//! its negation accepts.
#![no_main]

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use millpond::{Ack, Delivery, Json, Pipeline, Row, Timestamp};
use millpond_core::{Expression, When};
use millpond_fuzz::{CollectedBatches, options};

#[derive(Row)]
struct PredicateRow<'a> {
    id: u64,
    kind: &'a str,
    level: Option<f64>,
    small: i8,
    ok: bool,
    timestamp: Timestamp,
    value: Json<&'a str>,
}

fn ids(collected: &CollectedBatches) -> Vec<u64> {
    collected
        .take()
        .iter()
        .flat_map(|batch| batch["id"].as_primitive::<UInt64Type>().values().to_vec())
        .collect()
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut lines = text.split('\n');
    let source = lines.next().unwrap_or_default();
    let (Ok(expression), Ok(negation)) =
        (Expression::parse(source), Expression::parse(&format!("not ({source})")))
    else {
        return;
    };
    let kind = lines.next().unwrap_or("alarm");
    let value = lines.next().filter(|json| serde_json::from_str::<serde_json::Value>(json).is_ok());
    let values = [value.unwrap_or("null"), r#"{"temp": 35, "at": {"row": "é"}}"#, "7.5", "\"hot\""];
    let readings = [0, 1, 2, 3].map(|row| PredicateRow {
        id: [0, 1, 2, u64::MAX][row],
        kind: [kind, "alarm", "", "1970-01-02"][row],
        level: [Some(31.0), None, Some(f64::NAN), Some(-2.5)][row],
        small: [0, 1, i8::MIN, i8::MAX][row],
        ok: row % 2 == 0,
        timestamp: Timestamp([0, 86_400_000_000_000, i64::MIN, i64::MAX][row]),
        value: Json(values[row]),
    });

    let [all, yes, no] = [(); 3].map(|()| CollectedBatches::default());
    let mut egresses = [all.egress("all"), yes.egress("yes"), no.egress("no")];
    (egresses[1].when, egresses[2].when) = (When::Expression(expression), When::Expression(negation));
    let pipeline = Pipeline::open(options(egresses)).unwrap();
    let mut publisher = pipeline.publisher().unwrap();
    publisher.publish_many(&pipeline.layout("readings").unwrap(), &readings).unwrap();
    publisher.flush().unwrap();
    let as_rows = [ids(&yes), ids(&no)];
    publisher.push(Delivery::new("readings", all.take().remove(0), Ack::none())).unwrap();
    // An expression may name a field that looks misspelt, or compare one with another kind of value. That
    // fails the close, and loses no row.
    let expected = ["which no record had", "which is never true"];
    for egress in pipeline.close().or_else(millpond::Error::into_report).unwrap().egress {
        assert_eq!(egress.delivered, egress.accepted);
        assert!(egress.error.is_none_or(|error| expected.iter().any(|text| error.message().contains(text))));
    }
    assert_eq!([ids(&yes), ids(&no)], as_rows);
    assert!(!as_rows[0].iter().any(|id| as_rows[1].contains(id)));
});
