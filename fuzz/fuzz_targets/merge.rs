//! Merges nested, sliced inputs, and compares the result with that of plain arrow-rs.
#![no_main]

#[path = "../../core/src/merge/tests/random.rs"]
mod random;
#[path = "../../core/src/merge/tests/reference.rs"]
mod reference;

use millpond_core::{Merger, conform};

libfuzzer_sys::fuzz_target!(|input: ([u64; 2], &[u8])| {
    // One merger does both merges, so the second reuses the plans and sizes of the first.
    let mut merger = Merger::default();
    let (seeds, choices) = input;
    for seed in seeds {
        _ = random::compare(&mut merger, seed, choices);
    }
});
