//! The fault simulation: the real Batcher, acks, lanes, queues and workers on one thread, with a
//! virtual clock and sinks that misbehave by a seeded script.
//!
//! `MILLPOND_SEEDS=1000000` runs more seeds, from `MILLPOND_FIRST_SEED` on, and `MILLPOND_SEED=n`
//! replays one with its log.

mod host;
mod observed;
mod sink;
mod world;

use std::panic::catch_unwind;

pub(crate) use world::World;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("a whole number"))
}

#[test]
#[cfg_attr(miri, ignore = "too slow")]
fn every_record_and_ack_is_accounted_for_under_any_faults() {
    if let Some(seed) = setting("MILLPOND_SEED") {
        return drop(host::run(seed, true));
    }
    let (seeds, threads) = (setting("MILLPOND_SEEDS").unwrap_or(3000), 2);
    let start = setting("MILLPOND_FIRST_SEED").unwrap_or(0);
    let run = |first: u64| {
        let mut seen = [0u64; 6];
        for seed in (start + first..start + seeds).step_by(threads) {
            let report = catch_unwind(|| host::run(seed, false))
                .unwrap_or_else(|_| panic!("replay with MILLPOND_SEED={seed}"));
            for egress in report.egress {
                let counts = [
                    egress.delivered,
                    egress.dead_lettered,
                    egress.dropped,
                    egress.in_doubt,
                    egress.lost,
                    report.unrouted,
                ];
                seen.iter_mut().zip(counts).for_each(|(seen, count)| *seen += count);
            }
        }
        assert!(seen.iter().all(|&count| count > 0), "some fate of a record was never reached: {seen:?}");
    };
    std::thread::scope(|scope| (0..threads as u64).for_each(|first| drop(scope.spawn(move || run(first)))));
}
