//! Measures the time of a publish call, the latency to a sink, peak memory, and idle processor time.

use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use millpond_bench::event8::Event8;
use millpond_bench::host::{Host, reading};
use millpond_bench::pair::cpu_time;
use millpond_bench::rows::publish::events;
use millpond_bench::rows::wal::{Scratch, logged};
use millpond_connectors::sink::{ParquetOptions, parquet};
use millpond_connectors::wal::SyncMode;
use millpond_core::{EgressOptions, Options, Template, sink_fn};

fn print(name: &str, mut times: Vec<Duration>) {
    times.sort_unstable();
    let ranks = [("p50", 5000), ("p99", 9900), ("p99.9", 9990), ("p99.99", 9999), ("max", 10_000)];
    let figure = |(rank, of_10_000): (&str, usize)| {
        format!("{rank} {:>8} ns", times[(times.len() - 1) * of_10_000 / 10_000].as_nanos())
    };
    println!("{name:<44} {}", ranks.map(figure).join("   "));
}

/// Each time includes one reading of the clock.
fn time_each(rows: &[Event8], count: usize, mut call: impl FnMut(&[Event8])) -> Vec<Duration> {
    let timed = |row| {
        let start = Instant::now();
        call(row);
        start.elapsed()
    };
    rows.chunks(1).cycle().take(count).map(timed).collect()
}

fn open(egress: EgressOptions) -> Host<Event8> {
    let mut options = Options::default();
    options.egress.push(egress);
    Host::open(options, &Event8::members())
}

/// Default settings with a Parquet sink, and a call at most every `pause`.
fn behind_parquet(name: &str, rows: &[Event8], count: usize, pause: Duration) {
    let (scratch, log) = (Scratch::create(), Options::default().log);
    let path = Template::parse(&format!("{}/", scratch.0.display())).expect("it is a path");
    let mut host =
        open(EgressOptions::new("out", parquet(&ParquetOptions::new(path), &log).expect("the sink opens")));
    let timed = |row| {
        let start = Instant::now();
        host.publish(row);
        let took = start.elapsed();
        while took < pause && start.elapsed() < pause {}
        took
    };
    print(name, rows.chunks(1).cycle().take(count).map(timed).collect());
}

fn idle(name: &str) {
    std::thread::sleep(Duration::from_millis(500));
    let (before, span) = (cpu_time(), Duration::from_secs(3));
    std::thread::sleep(span);
    println!(
        "{name:<44} {:.4}% of one core",
        100.0 * (cpu_time() - before).as_secs_f64() / span.as_secs_f64()
    );
}

/// The peak resident memory of the process, if the system reports it.
fn peak_memory() -> Option<String> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().into())
}

fn main() {
    let events = events();
    let rows = events.rows();
    for millions in [10, 100] {
        let mut host = open(reading("out", &Arc::default()));
        (0..millions * 1_000_000 / rows.len()).for_each(|_| host.publish(rows));
        let name = format!("peak memory after {millions} million rows");
        println!("{name:<44} {}", peak_memory().unwrap_or("unknown".into()));
    }
    print("reading the clock alone", time_each(rows, 10_000_000, |_| ()));
    behind_parquet("to Parquet, a million rows a second", rows, 5_000_000, Duration::from_micros(1));
    behind_parquet("to Parquet, flat out", rows, 10_000_000, Duration::ZERO);
    let mut host = open(reading("out", &Arc::default()));
    print("publish", time_each(rows, 2_000_000, |row| host.publish(row)));
    drop(host);
    for (name, mode, count) in [
        ("periodic", SyncMode::Periodic, 2_000_000),
        ("group_commit", SyncMode::GroupCommit, 2000),
        ("per_entry", SyncMode::PerEntry, 2000),
    ] {
        logged(&Scratch::create().0, mode, |host| {
            print(&format!("publish with a log, {name}"), time_each(rows, count, |row| host.publish(row)));
            if mode == SyncMode::Periodic {
                idle("idle with a log");
            }
        });
    }

    let (arrived, arrivals) = channel();
    let mut egress = EgressOptions::new(
        "out",
        sink_fn(move |_| arrived.send(Instant::now()).map_err(|_| millpond::Error::fatal("gone"))),
    );
    egress.batching.batch_size = 1;
    let mut host = open(egress);
    let latency = |row| {
        // The egress's thread has gone to sleep by then, as it has between real rows.
        std::thread::sleep(Duration::from_micros(200));
        let start = Instant::now();
        host.publish(row);
        arrivals.recv().expect("the sink lives") - start
    };
    print("publish to sink, at batch_size 1", rows.chunks(1).take(5000).map(latency).collect());
    idle("idle");
}
