//! How the cost of a row grows with publishers, egresses, columns and batch size.
//!
//! Each figure is the wall time for a row, from open to the last byte that a sink reads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use millpond::Row;
use millpond_bench::event8::BATCH_ROWS;
use millpond_bench::host::reading;
use millpond_bench::rows::publish::run;
use millpond_bench::shapes::Mixed;
use millpond_core::{Options, Pipeline};

const RUNS: usize = 9;

#[derive(Row)]
struct Reading {
    id: u64,
    value: f64,
    sensor: &'static str,
}

/// `run` returns the number of rows that it published.
fn print(what: &str, count: usize, mut run: impl FnMut() -> usize) {
    let mut times = Vec::from_iter((0..RUNS).map(|_| {
        let start = Instant::now();
        let rows = run();
        start.elapsed().div_duration_f64(Duration::from_nanos(rows as u64))
    }));
    times.sort_by(f64::total_cmp);
    println!("{what:<12} {count:>6} {:>10.1} ns a row", times[RUNS / 2]);
}

fn publish(publishers: usize, egresses: usize, batch_size: usize) -> usize {
    let (mut options, each) = (Options::default(), (20_000 * batch_size).min(2 << 20) / publishers);
    options.egress.extend((0..egresses).map(|egress| reading(&egress.to_string(), &Arc::default())));
    for batching in options.egress.iter_mut().map(|egress| &mut egress.batching) {
        // The queue holds as many rows whatever the size of a batch.
        batching.max_queued_batches = (batching.max_queued_batches * BATCH_ROWS / batch_size).max(2);
        batching.batch_size = batch_size;
    }
    let pipeline = Pipeline::open(options).expect("the options are right");
    let layout = pipeline.layout("readings").expect("the layout is right");
    let host = || {
        let mut publisher = pipeline.publisher().expect("the pipeline is open");
        for id in 0..each as u64 {
            publisher
                .publish(&layout, &Reading { id, value: 0.5, sensor: "boiler-7" })
                .expect("the sinks keep up");
        }
    };
    std::thread::scope(|scope| (0..publishers).for_each(|_| drop(scope.spawn(host))));
    let report = pipeline.close().expect("every row arrives");
    report.published as usize
}

fn columns<const COUNT: usize>() {
    let (rows, members) = (Mixed::<COUNT, 0, 0>::rows(|_| String::new()), Mixed::<COUNT, 0, 0>::members());
    print("columns", COUNT, || run(&members, (2048 / COUNT).min(256), |host| host.publish(&rows)).rows);
}

fn main() {
    for count in [1, 2, 4, 8, 32] {
        print("publishers", count, || publish(count, 1, BATCH_ROWS));
    }
    for count in [1, 2, 4, 8] {
        print("egresses", count, || publish(1, count, BATCH_ROWS));
    }
    [columns::<1>, columns::<4>, columns::<16>, columns::<64>, columns::<256>]
        .iter()
        .for_each(|print| print());
    for size in [1, 16, 500, 8192, 65_536] {
        print("batch_size", size, || publish(1, 1, size));
    }
}
