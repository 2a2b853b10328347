//! Nested layouts, written to the log and read back.

#[path = "../../../../core/tests/it/tree_model.rs"]
mod tree_model;

use std::collections::BTreeMap;

use fastrand::Rng;
use millpond_connectors::json::json_lines;
use tree_model::Sample;

use super::*;

/// A sample log with every nested type, as format version 2 was first written. Never write it again.
const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/wal-v2-trees");

#[test]
fn random_trees_are_replayed_by_the_next_run_with_their_types_and_plain_values() {
    let (folder, out, live) = (folder(), LimitedSink::up(), LimitedSink::up());
    let log = WalOptions { sync_interval: HOUR, ..WalOptions::new(folder.path()) };
    let mut run = LoggedRun::open(&log, [LimitedSink::down().egress("out")]).unwrap();
    let mut unlogged = Options::default();
    unlogged.egress.push(live.egress("out"));
    let unlogged = Pipeline::open(unlogged).unwrap();
    let mut publisher = unlogged.publisher().unwrap();
    let mut expected = BTreeMap::new();
    for seed in 0..200 {
        for (pipeline, publisher) in [(&run.pipeline, &mut run.publisher), (&unlogged, &mut publisher)] {
            let mut rng = Rng::with_seed(seed);
            let mut pick = |below| rng.usize(..below);
            let mut sample = Sample::new(&mut pick);
            let layout = pipeline.raw_layout(&seed.to_string(), &sample.fields, sample.size).unwrap();
            expected.insert(seed.to_string(), tree_model::publish(publisher, &layout, &mut sample));
        }
    }
    run.cancel();
    drop(run);
    assert!(LoggedRun::open(&log, [out.egress("out")]).unwrap().close().is_complete());
    assert!(unlogged.close().unwrap().is_complete());
    let [replayed, direct] = [out, live].map(|out| {
        let mut tables = BTreeMap::new();
        for table in out.flushes.lock().iter().flat_map(Flush::tables) {
            let (_, rows) =
                tables.entry(table.table.to_string()).or_insert((table.batch.schema(), Vec::new()));
            rows.extend(tree_model::read_batch(&table.batch));
        }
        tables
    });
    for (table, rows) in expected {
        assert!(replayed[&table].1 == rows && replayed[&table] == direct[&table], "seed {table}");
    }
}

#[derive(Row)]
enum BookSide {
    Buy,
    Sell,
}

#[derive(Row)]
struct BookLevel {
    price: Decimal<2>,
    flags: [bool; 2],
}

#[derive(Row)]
struct NestedBook {
    id: Uuid,
    day: Date,
    age: Duration,
    side: BookSide,
    total: Option<Decimal128<3>>,
    best: BookLevel,
    last: Option<NoteRow>,
    bids: Vec<BookLevel>,
    tags: BTreeMap<&'static str, Vec<&'static str>>,
}

fn write(folder: &Path) {
    let (mut options, mut settings) = (Options::default(), SimulationOptions::default());
    (settings.factor, settings.lag_monitor_interval) = (0.0, None);
    settings.logical_start_time = Time::parse("2026-01-01T09:00:00+09:00", Time::now()).unwrap();
    options.simulation = Some(settings);
    let mut run = LoggedRun::with(&small_log(folder), [LimitedSink::down().egress("out")], options).unwrap();
    let level = |price| BookLevel { price: Decimal(price), flags: [true, false] };
    let book = |side, is_full: bool| NestedBook {
        id: Uuid(std::array::from_fn(|at| at as u8)),
        day: Date(20_000),
        age: Duration::from_millis(1500),
        side,
        total: is_full.then_some(Decimal128(-12_345_678_901_234_567_890_123)),
        best: level(1999),
        last: is_full.then(|| NoteRow { id: 1, text: text_of(1) }),
        bids: if is_full { vec![level(1), level(2)] } else { Vec::new() },
        tags: [("a", vec!["x", "y"])].into(),
    };
    run.publisher.publish(&run.pipeline.layout("books").unwrap(), &book(BookSide::Buy, true)).unwrap();
    let mut simulation = run.pipeline.simulation().unwrap();
    simulation.advance_to(1.5).unwrap();
    simulation.publish_event("book", &book(BookSide::Sell, false)).unwrap();
    drop(simulation);
    _ = run.cancel();
}

#[test]
fn a_stored_log_of_trees_is_read_whole_as_json_and_so_is_one_of_today() {
    let today = folder();
    write(today.path());
    for folder in [today, restore(&image(STORED.as_ref()))] {
        let out = LimitedSink::up();
        assert!(
            LoggedRun::open(&small_log(folder.path()), [out.egress("out")]).unwrap().close().is_complete()
        );
        let lines = out.flushes.lock().iter().flat_map(|flush| json_lines(flush).unwrap()).collect();
        let lines = String::from_utf8(lines).unwrap();
        let mut lines = Vec::from_iter(lines.lines());
        lines.sort_unstable();
        assert_eq!(lines, Vec::from_iter(include_str!("../../wal-v2-trees.expected").lines()));
    }
}
