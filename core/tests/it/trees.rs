//! Nested structs, lists, maps, enums and decimals, from a layout to a sink.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use fastrand::Rng;
use millpond::*;
use millpond_derive::Row;

use crate::probe::*;
use crate::tree_model::{self, Plain, Sample};

const SEEDS: u64 = if cfg!(miri) { 8 } else { 600 };

fn batches(probe: &Probe) -> Vec<RecordBatch> {
    probe.flushes.all().iter().map(|flush| flush.tables()[0].batch.clone()).collect()
}

#[test]
fn random_trees_arrive_as_their_plain_values_by_every_route_and_a_bad_value_is_refused_by_its_path() {
    for seed in 0..SEEDS {
        let (mut rng, probes) = (Rng::with_seed(seed), [Probe::default(), Probe::default()]);
        let batch_size = rng.usize(1..200);
        let [first, mut second] =
            [0, 1].map(|at| probes[at].egress(&at.to_string(), |b| b.batch_size = batch_size));
        let route = seed % 4;
        match route {
            2 => second = when(second, "f0 is null or f0 is not null"),
            3 => {
                second.when = When::Host(Arc::new(|record| record.get("f0.f0") != Value::Integer(i128::MAX)))
            }
            _ => {}
        }
        let egresses = if route == 0 { 1 } else { 2 };
        let mut rig =
            Rig::with([first, second].into_iter().take(egresses), |o| o.limits.max_row_bytes = 16 << 20);
        let mut pick = |below| rng.usize(..below);
        let mut sample = Sample::new(&mut pick);
        let layout = rig.pipeline.raw_layout("trees", &sample.fields, sample.size).unwrap();
        let expected = tree_model::publish(&mut rig.publisher, &layout, &mut sample);
        rig.close();
        for probe in &probes[..egresses] {
            let arrived = Vec::from_iter(batches(probe).iter().flat_map(tree_model::read_batch));
            assert!(arrived == expected, "seed {seed}: {:?}", sample.fields);
        }
    }
}

#[test]
fn a_random_tree_is_a_simulation_s_value() {
    for seed in 0..SEEDS / 4 {
        let (mut rng, probe, mut settings) =
            (Rng::with_seed(seed), Probe::default(), SimulationOptions::default());
        (settings.factor, settings.lag_monitor_interval) = (0.0, None);
        let rig = Rig::with([probe.egress("out", |_| ())], |options| options.simulation = Some(settings));
        let (mut simulation, mut pick) = (rig.pipeline.simulation().unwrap(), |below| rng.usize(..below));
        let mut sample = Sample::new(&mut pick);
        let layout = simulation.raw_layout(StreamType::Event, &sample.fields, sample.size).unwrap();
        let expected = tree_model::publish_some(&mut sample, 1, |value, _| {
            simulation.publish_raw(&layout, "key", value).map_err(|error| (0, error.to_string()))
        });
        rig.close();
        let arrived: Vec<Plain> =
            batches(&probe).iter().flat_map(|batch| tree_model::read(&batch["value"])).collect();
        assert!(arrived == expected, "seed {seed}: {:?}", sample.fields);
    }
}

#[derive(Clone, Copy, Row)]
enum Side {
    Buy,
    #[row(rename = "sell")]
    Sell,
}

#[derive(Clone, Row)]
struct Level {
    price: Decimal<2>,
    size: u32,
}

#[derive(Clone, Row)]
struct Venue {
    name: String,
    side: Side,
}

#[derive(Clone, Row)]
struct Book {
    id: u64,
    session: Uuid,
    day: Date,
    age: Duration,
    at: SystemTime,
    side: Side,
    total: Decimal128<4>,
    best: Level,
    venue: Option<Venue>,
    bids: [Level; 2],
    pose: [[f32; 2]; 2],
    trades: Vec<Level>,
    samples: Vec<i16>,
    notes: Vec<Option<String>>,
    tags: BTreeMap<String, f64>,
    legs: HashMap<&'static str, Vec<Side>>,
    blob: Vec<u8>,
}

fn book(id: u64) -> Book {
    let (level, side) = (
        Level { price: Decimal(1999 + id as i64), size: id as u32 },
        [Side::Buy, Side::Sell][id as usize % 2],
    );
    Book {
        id,
        session: Uuid([id as u8 + 0xa0; 16]),
        day: Date(20_000 + id as i32),
        age: Duration::from_millis(500 * id),
        at: SystemTime::UNIX_EPOCH + Duration::from_secs(id),
        side,
        total: Decimal128(123_456_789_012_345_678_901_230 + i128::from(id)),
        best: level.clone(),
        venue: (!id.is_multiple_of(3)).then(|| Venue { name: format!("v{id}"), side }),
        bids: [level.clone(), level.clone()],
        pose: [[1.0, 2.0], [3.0, 4.0]],
        trades: vec![level; id as usize % 3],
        samples: vec![-1, 2],
        notes: vec![None, Some("é".into())],
        tags: [("a".into(), 0.5)].into(),
        legs: [("x", vec![side])].into(),
        blob: vec![255],
    }
}

/// The batch that one egress gets for these rows.
fn batch_of<T: Row>(rows: &[T]) -> RecordBatch {
    let probe = Probe::default();
    let mut rig = Rig::new([probe.egress("out", |_| ())]);
    rig.publisher.publish_many(&rig.pipeline.layout("books").unwrap(), rows).unwrap();
    rig.close();
    batches(&probe).remove(0)
}

#[test]
fn a_derived_row_has_a_column_of_the_right_type_for_each_field() {
    let batch = batch_of(&[book(0), book(1)]);
    let types = |name: &str| batch[name].data_type().clone();
    assert_eq!(
        [types("total"), types("day"), types("side")],
        [DataType::Decimal128(38, 4), DataType::Date32, DataType::Utf8]
    );
    assert!(metadata::is_uuid(batch.schema().field_with_name("session").unwrap()));
    assert_eq!(types("blob"), DataType::Binary);

    let bytes = |bytes: &[u8]| Plain::Bytes(bytes.into());
    let several = |values: &[Plain]| Plain::Several(values.into());
    let level = several(&[bytes(&2000i128.to_ne_bytes()), bytes(&1u32.to_ne_bytes())]);
    let floats = |floats: [f32; 2]| several(&floats.map(|float| bytes(&float.to_ne_bytes())));
    for (name, expected) in [
        ("age", bytes(&500_000_000i64.to_ne_bytes())),
        ("venue", several(&[bytes(b"v1"), bytes(b"sell")])),
        ("bids", several(&[level.clone(), level.clone()])),
        ("trades", several(&[level])),
        ("pose", several(&[floats([1.0, 2.0]), floats([3.0, 4.0])])),
        ("samples", several(&[-1i16, 2].map(|number| bytes(&number.to_ne_bytes())))),
        ("notes", several(&[Plain::Null, bytes("é".as_bytes())])),
        ("tags", several(&[several(&[bytes(b"a"), bytes(&0.5f64.to_ne_bytes())])])),
        ("legs", several(&[several(&[bytes(b"x"), several(&[bytes(b"sell")])])])),
    ] {
        assert_eq!(tree_model::read(&batch[name])[1], expected, "{name}");
    }
    assert_eq!(tree_model::read(&batch["venue"])[0], Plain::Null);
    assert_eq!(batch["side"].as_string::<i32>().value(0), "Buy");
}

#[test]
fn a_predicate_reaches_nested_fields_and_names_and_says_the_same_of_a_row_and_of_a_delivery() {
    let rows = Vec::from_iter((0..6).map(book));
    let batch = batch_of(&rows);
    for (expression, expected) in [
        ("side == 'sell'", &[1, 3, 5][..]),
        ("venue.side == 'Buy' or venue.name in ('v1')", &[1, 2, 4]),
        ("venue is null", &[0, 3]),
        ("best.price == 20.01", &[2]),
        ("best.price >= 20 and not best.size in (2, 4.0, 4.5)", &[1, 3, 5]),
        ("2.5 < id", &[3, 4, 5]),
        ("day > 2024-10-07", &[4, 5]),
        ("age <= 1", &[0, 1, 2]),
        ("at == '1970-01-01T00:00:04Z'", &[4]),
        ("session == 'A1A1A1A1-a1a1-a1a1-a1a1-a1a1a1a1a1a1'", &[1]),
        ("bids is not null and id != -1 and id < 1", &[0]),
    ] {
        let probe = Probe::default();
        let mut rig = Rig::new([when(probe.egress("out", |_| ()), expression)]);
        let layout = rig.pipeline.layout("books").unwrap();
        rows.iter().for_each(|row| rig.publisher.publish(&layout, row).unwrap());
        rig.publisher.push(Delivery::new("books", batch.clone(), Ack::none())).unwrap();
        rig.close();
        assert_eq!(probe.ids(), expected.repeat(2), "{expression}");
    }
}

#[test]
fn a_template_spells_a_decimal_exactly_and_a_date_with_no_time() {
    let batch = batch_of(&[book(1)]);
    let template = Template::parse("{total} {best.price} {day} {day:%Y} {venue.side} {session}").unwrap();
    assert_eq!(
        template.bind("books", &batch).render(0, Escape::None),
        Some("12345678901234567890.1231 20.00 2024-10-05 2024 sell a1a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1")
    );
}

#[test]
fn a_value_that_its_column_cannot_hold_is_refused_with_its_path_and_leaves_nothing() {
    let probe = Probe::default();
    let mut rig = Rig::with([probe.egress("out", |_| ())], |options| options.limits.max_row_bytes = 2000);
    let layout = rig.pipeline.layout("books").unwrap();
    let years = |count: u64| Duration::from_secs(count * 365 * 86_400);
    let mut wrong_bid = book(1);
    wrong_bid.bids[1].price = Decimal(i64::MIN);
    for (id, (row, kind, words)) in (0..).zip([
        (Book { at: SystemTime::UNIX_EPOCH + years(300), ..book(1) }, ErrorKind::Invalid, ["\"at\"", "2262"]),
        (Book { at: SystemTime::UNIX_EPOCH - years(300), ..book(1) }, ErrorKind::Invalid, ["\"at\"", "1677"]),
        (Book { age: years(300), ..book(1) }, ErrorKind::Invalid, ["\"age\"", "292 years"]),
        (wrong_bid, ErrorKind::Invalid, ["\"bids[1].price\"", "precision of 18"]),
        (Book { samples: vec![0; 1001], ..book(1) }, ErrorKind::Limit, ["\"samples\"", "max_row_bytes"]),
    ]) {
        assert_error(rig.publisher.publish(&layout, &row), kind, &words);
        rig.publisher.publish(&layout, &book(id)).unwrap();
    }
    rig.close();
    assert_eq!(probe.ids(), [0, 1, 2, 3, 4]);
}

#[test]
fn a_wrong_tree_is_refused_with_the_path_of_its_fault() {
    let rig = Rig::new([Probe::default().egress("out", |_| ())]);
    let declare = |kind| rig.pipeline.raw_layout("t", &[RawField::new("a", kind, 0)], 16).map(drop);
    let holding = |kind| FieldType::Struct { fields: vec![RawField::new("b", kind, 0)], size: 16 };
    let list =
        |items, stride| FieldType::List { items, stride, item: RawField::new("", FieldType::I32, 0).into() };
    let count = Integer { bytes: 4, signed: true };
    let number = || RawField::new("", FieldType::I32, 0).into();
    for (kind, words) in [
        (holding(list(Items::Slice, 2)), ["\"a.b[]\"", "takes 4 bytes"]),
        (holding(list(Items::Array(5), 4)), ["\"a.b\"", "takes 20 bytes"]),
        (list(Items::Array(0), 4), ["\"a\"", "no items"]),
        (list(Items::Slice, 0), ["\"a\"", "items of 0 bytes"]),
        (list(Items::Counted { count_at: 13, count }, 4), ["\"a\"", "count at offset 13"]),
        (FieldType::Text(Form::Counted(9)), ["\"a\"", "length at offset 9"]),
        (
            FieldType::Map { items: Items::Slice, stride: 4, key: number(), value: number() },
            ["\"a\"", "keys"],
        ),
        (FieldType::Decimal64 { precision: 20, scale: 0 }, ["\"a\"", "precision"]),
        (FieldType::Enum { integer: count, names: vec![(1 << 40, "x".into())] }, ["\"a\"", "32 bits"]),
        (FieldType::Struct { fields: Vec::new(), size: 1 }, ["\"a\"", "no fields"]),
    ] {
        assert_error(declare(kind), ErrorKind::Invalid, &words);
    }
    let nested = |depth| (0..depth).fold(FieldType::I32, |kind, _| holding(kind));
    assert_error(declare(nested(MAX_DEPTH + 1)), ErrorKind::Limit, &["a.b.b", "16 levels"]);
    declare(nested(MAX_DEPTH)).unwrap();
}

#[test]
fn a_compiled_predicate_agrees_with_the_evaluator_on_rows_and_on_a_sliced_batch() {
    #[derive(Row)]
    struct Reading {
        id: u64,
        small: Option<i8>,
        wide: u64,
        ratio: Option<f32>,
        name: Option<&'static str>,
        on: Option<bool>,
        at: Timestamp,
    }
    let mut rng = Rng::with_seed(1);
    let rows = Vec::from_iter((0..if cfg!(miri) { 5 } else { 70 }).map(|id| Reading {
        id,
        small: rng.choice([None, Some(-128), Some(0), Some(1), Some(127)]).flatten(),
        wide: [0, 1, 1 << 63, u64::MAX][rng.usize(..4)],
        ratio: rng.choice([None, Some(f32::NAN), Some(-0.0), Some(0.5), Some(1.0)]).flatten(),
        name: rng.choice([None, Some(""), Some("a"), Some("é")]).flatten(),
        on: rng.choice([None, Some(true), Some(false)]).flatten(),
        at: Timestamp(rng.i64(-1..=1) * 1_000_000_000),
    }));
    let batch = batch_of(&rows);
    let numbers = ["-129", "0", "0.5", "1", "127", "18446744073709551615", "1e30"];
    let fields: [(&str, &[&str]); 6] = [
        ("small", &numbers),
        ("wide", &numbers),
        ("ratio", &numbers),
        ("name", &["''", "'a'", "'z'"]),
        ("on", &["true", "false"]),
        ("at", &["1970-01-01T00:00:01Z", "'1970-01-01'"]),
    ];
    let mut comparison = || {
        let (field, literals) = fields[rng.usize(..6)];
        let [one, other] = [(); 2].map(|()| literals[rng.usize(..literals.len())]);
        match rng.usize(..8) {
            6 => format!("{field} is null"),
            7 => format!("{field} not in ({one}, {other})"),
            sign => format!("{field} {} {one}", ["==", "!=", "<", "<=", ">", ">="][sign]),
        }
    };
    for _ in 0..if cfg!(miri) { 1 } else { 200 } {
        let expression =
            format!("not ({} or {}) or {} and {}", comparison(), comparison(), comparison(), comparison());
        // A comparison of two fields is never compiled, so the second egress has the evaluator's answers.
        let probes = [Probe::default(), Probe::default()];
        let mut rig = Rig::new([
            when(probes[0].egress("compiled", |_| ()), &expression),
            when(probes[1].egress("evaluated", |_| ()), &format!("({expression}) and id == id")),
        ]);
        rig.publisher.publish_many(&rig.pipeline.layout("t").unwrap(), &rows).unwrap();
        rig.publisher.push(Delivery::new("t", batch.slice(3, rows.len() - 3), Ack::none())).unwrap();
        rig.close();
        assert_eq!(probes[0].ids(), probes[1].ids(), "{expression}");
    }
}
