//! Millpond's side of every row under criterion, which compares a change with the run before it.

use std::time::Duration;

use criterion::{Criterion, Throughput};
use millpond_bench::pair::Side;
use millpond_bench::rows::ROWS;

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(3))
        .configure_from_args();
    for row in ROWS {
        let mut pair = (row.pair)();
        let mut group = criterion.benchmark_group(row.name);
        group.throughput(Throughput::Elements(pair.rows() as u64));
        group.bench_function("millpond", |bencher| {
            bencher.iter_custom(|runs| (0..runs).map(|_| pair.time(Side::Ours).wall).sum());
        });
        group.finish();
    }
    criterion.final_summary();
}
