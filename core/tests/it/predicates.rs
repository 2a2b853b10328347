//! `when`, over rows and over deliveries.

use std::sync::Arc;

use millpond::*;
use millpond_derive::Row;

use crate::probe::*;

#[derive(Row)]
struct Reading {
    id: u64,
    kind: &'static str,
    level: Option<f64>,
    ok: bool,
    timestamp: Timestamp,
    #[row(rename = "odd name")]
    big: i64,
    value: Json<&'static str>,
}

/// The ids that `expression` accepts, which must be the same as rows and as a delivery.
fn accepted(expression: &str) -> Vec<u64> {
    let day = |days: i64| Timestamp(days * 86_400_000_000_000);
    let readings = [
        Reading {
            id: 0,
            kind: "alarm",
            level: Some(31.0),
            ok: true,
            timestamp: day(0),
            big: (1 << 53) + 1,
            value: Json(r#"{"temp": 35, "at": {"row": "é"}, "since": "2026-03-01T01:00:00+02:00"}"#),
        },
        Reading {
            id: 1,
            kind: "alarm",
            level: None,
            ok: false,
            timestamp: day(1),
            big: 1 << 53,
            value: Json(r#"{"temp": "hot", "temp": "cold"}"#),
        },
        Reading {
            id: 2,
            kind: "in\"fo",
            level: Some(-2.5),
            ok: false,
            timestamp: day(2),
            big: -1,
            value: Json("7.5"),
        },
    ];
    accepted_of(&readings, expression)
}

fn accepted_of<T: Row>(readings: &[T], expression: &str) -> Vec<u64> {
    let (all, some) = (Probe::default(), Probe::default());
    let mut rig = Rig::new([all.egress("all", |_| ()), when(some.egress("some", |_| ()), expression)]);
    rig.publisher.publish_many(&rig.pipeline.layout("readings").unwrap(), readings).unwrap();
    rig.publisher.flush().unwrap();
    let as_rows = some.ids();
    rig.publisher
        .push(Delivery::new("readings", all.flushes.all()[0].tables()[0].batch.clone(), Ack::none()))
        .unwrap();
    _ = rig.close();
    assert_eq!(some.ids(), as_rows.repeat(2), "{expression}");
    as_rows
}

#[test]
fn expressions_mean_the_same_for_rows_and_deliveries() {
    let cases: &[(&str, &[u64])] = &[
        ("kind == \"alarm\" and value.temp > 30", &[0]),
        ("kind = 'in\"fo' OR (level >= 31 and ok)", &[0, 2]),
        (r#"kind != "in\"fo""#, &[0, 1]),
        ("id in (0, 2.0)", &[0, 2]),
        ("kind not in ['alarm', 'x',]", &[2]),
        ("level is null", &[1]),
        ("missing is null and level is not null", &[0, 2]),
        ("not ok", &[1, 2]),
        ("-3 < level and level <= -2.5e0", &[2]),
        ("id < level", &[0]),
        ("`odd name` > 9007199254740992.0", &[0]),
        ("value.at.row == \"é\" or value == 7.5", &[0, 2]),
        ("value.temp == \"cold\"", &[1]),
        ("timestamp >= timestamp \"1970-01-02T00:00:00Z\"", &[1, 2]),
        ("timestamp < 1970-01-02T09:00:00+09:00", &[0]),
        ("\"1970-01-02\" == timestamp", &[1]),
        ("value.since == 2026-02-28T23:00:00Z", &[0]),
        ("value.since >= 2026-03-01 and not (value.temp < 2026-03-01)", &[]),
        ("value.since in (2026-03-01T01:00)", &[0]),
        ("table == \"readings\"", &[0, 1, 2]),
        ("table != \"readings\"", &[]),
    ];
    cases.iter().for_each(|(expression, ids)| assert_eq!(accepted(expression), *ids, "{expression}"));
}

#[test]
fn decimals_compare_with_all_their_digits() {
    #[derive(Row)]
    struct Payment {
        id: u64,
        price: Decimal<2>,
        total: Decimal128<4>,
        count: i64,
        rate: f64,
    }
    // The three prices are the same float, and so are the three totals.
    let payments = [0, 1, 2].map(|id| Payment {
        id: id as u64,
        price: Decimal(999_999_999_999_999_900 + id),
        total: Decimal128([-1, 1, 1][id as usize] * (10i128.pow(37) + i128::from(id))),
        count: 9_999_999_999_999_999,
        rate: 0.1,
    });
    let cases: &[(&str, &[u64])] = &[
        ("price == 9999999999999999.01", &[1]),
        ("price > 9999999999999999", &[1, 2]),
        ("price <= 9999999999999999.015", &[0, 1]),
        ("9.99999999999999902e15 == price", &[2]),
        ("price in (9999999999999999.000, 0.5)", &[0]),
        ("price > count", &[1, 2]),
        ("count < 9999999999999999.01", &[0, 1, 2]),
        ("total == 1000000000000000000000000000000000.0002", &[2]),
        ("total > 1000000000000000000000000000000000.0001", &[2]),
        ("total >= -1e33 and total < -0.0", &[0]),
        ("total < 1e300 and total > 1e-300", &[1, 2]),
        ("total > price", &[1, 2]),
        ("total < rate and rate == 0.1", &[0]),
    ];
    for (expression, ids) in cases {
        assert_eq!(accepted_of(&payments, expression), *ids, "{expression}");
    }
}

#[test]
fn a_host_predicate_sees_a_decimal_as_a_number() {
    let prices = arrow_array::Decimal128Array::from(vec![1999]).with_precision_and_scale(10, 2).unwrap();
    let batch = arrow_array::RecordBatch::try_from_iter([("price", Arc::new(prices) as _)]).unwrap();
    assert_eq!(Record::new("t", &batch, 0).get("price"), Value::Number(19.99));
}

#[test]
fn unknown_does_not_accept_even_under_not() {
    let cases: &[(&str, &[u64])] = &[
        ("not level > 0", &[2]),
        ("not missing == 1", &[]),
        ("kind != 1", &[]),
        ("not (value.temp > 30)", &[]),
        ("id not in (1, \"x\")", &[]),
        ("missing == 1 or id == 1", &[1]),
        ("not (missing == 1 and id == 1)", &[0, 2]),
    ];
    cases.iter().for_each(|(expression, ids)| assert_eq!(accepted(expression), *ids, "{expression}"));
}

#[test]
fn a_wrong_expression_is_refused_with_its_column() {
    for (expression, words) in [
        ("", "column 1 "),
        ("a ==", "column 5 "),
        ("é == 1 && b", "column 8 "),
        ("(a == 1", "`)`"),
        ("a == null", "is null"),
        ("a == \"open", "closing quote"),
        ("a in 1", "list"),
        ("a > 1.2.3", "a number or a time"),
        ("a > timestamp \"soon\"", "a time such as"),
        ("5", "a comparison"),
    ] {
        assert_error(Expression::parse(expression), ErrorKind::Config, &[words]);
    }
}

#[test]
fn an_expression_may_be_long_and_deep_up_to_its_limits() {
    let nested = |depth| format!("{}id == 1{}", "(".repeat(depth), ")".repeat(depth));
    assert_eq!(accepted(&nested(64)), [1]);
    assert_eq!(accepted(&format!("{}id == 2", "id == 9 or ".repeat(5900))), [2]);
    assert_error(Expression::parse(&nested(30_000)), ErrorKind::Limit, &["64 levels"]);
    assert_error(Expression::parse(&"not ".repeat(16_000)), ErrorKind::Limit, &["64 levels"]);
    assert_error(Expression::parse(&nested(1 << 20)), ErrorKind::Limit, &["65536"]);
}

#[test]
fn a_record_that_no_egress_takes_is_counted_as_unrouted() {
    let (low, high, hooks) = (Probe::default(), Probe::default(), List::default());
    let mut rig = Rig::new([
        when(low.egress("low", |_| ()), "id < 3"),
        when(high.egress("high", |_| ()), "id in (2, 7)"),
    ]);
    rig.publish(0..5).unwrap();
    rig.publisher.push(delivery(1..9, hooks.ack("a"))).unwrap();
    let report = rig.close();
    assert_eq!((low.ids(), high.ids()), (vec![0, 1, 2, 1, 2], vec![2, 2, 7]));
    assert_eq!((report.published, report.unrouted, hooks.all()), (13, 7, vec!["commit a".to_owned()]));
}

#[test]
fn a_host_predicate_runs_on_the_publishers_thread_and_its_panic_refuses_the_record() {
    let (out, publishing) = (Probe::default(), std::thread::current().id());
    let mut egress = out.egress("out", |_| ());
    egress.when = When::Host(Arc::new(move |record| match record.get("id") {
        Value::Integer(9) => std::panic::resume_unwind(Box::new("nine")),
        id => id != Value::Integer(1) && std::thread::current().id() == publishing,
    }));
    let mut rig = Rig::new([egress]);
    assert_error(rig.publish([0, 1, 2, 9]), ErrorKind::Panic, &["predicate", "nine"]);
    assert_eq!((rig.close().published, out.ids()), (3, vec![0, 2]));
}
