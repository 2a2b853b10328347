//! A record that has both the old and the new name of a `rename` in `columns`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, UInt64Array};
use millpond::position::{Ordinal, Position, with_positions};
use millpond::*;
use millpond_derive::Row;

use crate::probe::*;

#[derive(Row)]
struct Renamed {
    old: Option<u64>,
    new: Option<u64>,
}

#[derive(Row)]
struct Order {
    id: u64,
    old: Option<u64>,
    new: Option<u64>,
    items: Vec<Renamed>,
    labels: BTreeMap<&'static str, u64>,
    extra: Json<&'static str>,
}

/// An order that has only the old names.
fn order(id: u64) -> Order {
    let (items, labels) = (vec![Renamed { old: Some(1), new: None }], [("old", 1)].into());
    Order { id, old: Some(1), new: None, items, labels, extra: Json(r#"{"old":1,"new":null}"#) }
}

fn renaming(probe: &Probe) -> EgressOptions {
    let mut egress = probe.egress("out", |_| ());
    let paths = ["old", "items.old", "labels.old", "extra.old"];
    egress.columns.rename = paths.map(|path| (path.into(), "new".into())).into();
    egress
}

#[test]
fn a_record_with_both_names_at_any_depth_goes_to_error_output_alone() {
    let (out, errors) = (Probe::default(), Probe::default());
    let mut rig = Rig::with([renaming(&out)], |options| {
        options.error_output = Some(errors.egress("errors", |_| ()));
        options.json_lines = Some(|flush| Ok(format!("{:?}\n", ids(flush)).into_bytes()));
    });
    let layout = rig.pipeline.layout("orders").unwrap();
    let orders = [
        Order { new: Some(2), ..order(0) },
        order(1),
        Order { items: vec![Renamed { old: Some(1), new: Some(2) }], ..order(2) },
        Order { labels: [("old", 1), ("new", 2)].into(), ..order(3) },
        Order { old: None, new: Some(2), ..order(4) },
        Order { extra: Json(r#"{"old":1,"new":2}"#), ..order(5) },
    ];
    for order in &orders {
        rig.publisher.publish(&layout, order).unwrap();
        rig.publish([100 + order.id]).unwrap();
    }
    let report = rig.close();
    assert!(report.is_complete(), "{report}");
    assert_eq!(out.ids(), [100, 1, 101, 102, 103, 4, 104, 105]);
    assert_eq!(report.egress[0].dead_lettered, 4);
    let written = out.flushes.all()[0].tables()[1].batch.clone();
    assert_eq!(*written["new"], UInt64Array::from(vec![1, 2]));
    assert_eq!(written["extra"].as_string::<i32>().value(0), r#"{"new":1}"#);
    let rejected = errors.flushes.all()[0].tables()[0].batch.clone();
    let texts = |name| Vec::from_iter(rejected[name].as_string::<i32>().iter().flatten());
    assert_eq!(texts("raw"), ["[0]", "[2]", "[3]", "[5]"]);
    assert!(texts("error").iter().all(|error| error.contains("two fields the name `new`")));
}

#[test]
fn without_error_output_the_record_is_dropped_and_close_says_why() {
    let out = Probe::default();
    let mut rig = Rig::new([renaming(&out)]);
    let layout = rig.pipeline.layout("orders").unwrap();
    rig.publisher.publish(&layout, &Order { new: Some(2), ..order(0) }).unwrap();
    rig.publisher.flush().unwrap();
    assert_eq!((out.cuts(), rig.line(0).state), (vec![], EgressState::Healthy));
    assert!(rig.warnings.all()[0].contains("two fields the name `new`"));
    rig.publisher.publish(&layout, &order(1)).unwrap();
    assert_error(rig.pipeline.close(), ErrorKind::Incomplete, &["two fields the name `new`"]);
    assert_eq!((out.ids(), rig.line(0).delivered, rig.line(0).dropped), (vec![1], 1, 1));
}

#[test]
fn the_other_rows_of_a_delivery_keep_their_positions_and_its_ack_commits() {
    let (out, hooks) = (Probe::default(), List::default());
    let mut rig = Rig::new([renaming(&out)]);
    let column = |values: [Option<u64>; 3]| Arc::new(UInt64Array::from_iter(values)) as ArrayRef;
    let columns =
        [("id", [Some(0), Some(1), Some(2)]), ("old", [Some(1); 3]), ("new", [None, Some(2), None])];
    let batch = RecordBatch::try_from_iter(columns.map(|(name, values)| (name, column(values)))).unwrap();
    let positions =
        [7, 8, 9].map(|n| Position { ordinal: Ordinal::default().plus(n), ..Position::default() });
    let batch = with_positions(&batch, positions.iter()).unwrap();
    rig.publisher.push(Delivery::new("orders", batch, hooks.ack("a"))).unwrap();
    rig.close();
    let mut numbers = Vec::new();
    out.flushes.all()[0].for_each_position(|_, position| numbers.push(position.ordinal.number));
    assert_eq!((out.ids(), numbers, hooks.all()), (vec![0, 2], vec![7, 9], vec!["commit a".to_owned()]));
}
