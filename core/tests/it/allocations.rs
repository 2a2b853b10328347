//! In the steady state, memory is allocated once per batch and never once per row.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use millpond::{Decimal, Flush, sink_fn};
use millpond_derive::Row;

use crate::probe::*;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it is the system's allocator, with a count.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: `GlobalAlloc::alloc` requires a layout of nonzero size, and so does the system's allocator.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `alloc` above got this block from the system's allocator, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_row_costs_no_allocation_on_either_thread() {
    #[derive(Row)]
    struct Trade {
        id: u64,
        symbol: &'static str,
        price: Option<f64>,
        fills: &'static [Fill],
    }
    #[derive(Row)]
    struct Fill {
        venue: &'static str,
        price: Decimal<2>,
    }
    const FILLS: &[Fill] = &[Fill { venue: "Zürich", price: Decimal(150) }];
    const BATCH: u64 = 20_000;
    for routed in [false, true] {
        let at_each_write = List::default();
        let seen = at_each_write.clone();
        let sink = sink_fn(move |_: &Flush| {
            seen.add(ALLOCATIONS.get());
            Ok(())
        });
        let out = egress("out", sink, |b| b.batch_size = BATCH as usize);
        let mut rig = Rig::new([if routed { when(out, "symbol == \"ACME\" and price > 1") } else { out }]);
        let layout = rig.pipeline.layout("trades").unwrap();
        let mut on_the_publisher = 0;
        for _ in 0..4 {
            let before = ALLOCATIONS.get();
            (1..BATCH).for_each(|id| {
                rig.publisher
                    .publish(&layout, &Trade { id, symbol: "ACME", price: Some(1.5), fills: FILLS })
                    .unwrap()
            });
            on_the_publisher = ALLOCATIONS.get() - before;
            rig.publisher.flush().unwrap();
        }
        assert_eq!(on_the_publisher, 0);
        let counts = at_each_write.all();
        assert!(
            counts[3] - counts[2] < 80,
            "a batch of {BATCH} rows took {} allocations",
            counts[3] - counts[2]
        );
    }
}
