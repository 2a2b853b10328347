//! The gate orders close against publish, and costs a publisher two plain stores and a load.
//!
//! ```text
//! publisher                      close
//!   busy = true                    closed = true
//!   fence (frequent)               fence (rare)
//!   if closed: refuse              wait until no publisher is busy
//!   commit; busy = false           count what was committed
//! ```
//!
//! With the fences, at least one side sees the other's store. So a record is either refused or counted. A
//! publisher is never busy while it waits for room or runs the host's code. But it is busy while it writes to
//! a log, whose disk may stall, so close is able to give up its wait.

use std::sync::Arc;

use crate::sync::{self, AtomicBool, AtomicU64, FencePair, Mutex, Ordering, Padded};

/// Each egress has one bit in the gate's `shut` word, and close has the last bit.
pub(crate) const MAX_EGRESSES: usize = 63;
const CLOSED: u64 = 1 << MAX_EGRESSES;

/// Iterates over the indices in a set of egresses, which has one bit for each.
#[inline(always)]
pub fn each(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let next = (set != 0).then(|| set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        next
    })
}

/// What publishers count, in the order of the report.
#[derive(Clone, Copy)]
pub(crate) enum Count {
    Published,
    Unrouted,
    Rejected,
}

/// The part of a publisher that other threads see.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct PublisherStatus {
    busy: AtomicBool,
    counts: [AtomicU64; 3],
    pub interrupted: AtomicBool,
}

#[derive(Default)]
struct Publishers {
    active: Vec<Arc<PublisherStatus>>,
    retired: [u64; 3],
}

/// The data that every publish reads.
struct GateFlags {
    /// The set of the egresses that have ended, and [`CLOSED`].
    shut: AtomicU64,
    fences: FencePair,
}

pub(crate) struct Gate {
    flags: Padded<GateFlags>,
    publishers: Mutex<Publishers>,
}

/// A publisher's permission to commit. Close waits until every pass is dropped.
#[must_use]
pub(crate) struct Pass<'a>(&'a PublisherStatus);

impl Pass<'_> {
    #[inline(always)]
    pub(crate) fn count(&self, what: Count, records: usize) {
        // One thread at a time writes this, so it needs no read-modify-write.
        let count = &self.0.counts[what as usize];
        count.store(count.load(Ordering::Relaxed) + records as u64, Ordering::Relaxed);
    }
}

impl Drop for Pass<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // Pairs with the load in `Gate::close`.
        self.0.busy.store(false, Ordering::Release);
    }
}

impl Gate {
    pub(crate) fn new() -> Self {
        let flags = GateFlags { shut: AtomicU64::new(0), fences: FencePair::new() };
        Self { flags: Padded(flags), publishers: Mutex::default() }
    }

    /// Returns `None` if the pipeline is closed, or one of `egresses` has ended.
    #[inline(always)]
    pub(crate) fn enter<'a>(&self, status: &'a PublisherStatus, egresses: u64) -> Option<Pass<'a>> {
        status.busy.store(true, Ordering::Relaxed);
        let pass = Pass(status);
        self.flags.0.fences.frequent();
        (self.shut_among(egresses | CLOSED) == 0).then_some(pass)
    }

    #[inline(always)]
    pub(crate) fn shut_among(&self, egresses: u64) -> u64 {
        self.flags.0.shut.load(Ordering::Relaxed) & egresses
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.shut_among(CLOSED) != 0
    }

    /// Refuses new records for some egresses. A record that has already passed the gate is counted as lost.
    pub(crate) fn shut(&self, egresses: u64) {
        self.flags.0.shut.fetch_or(egresses, Ordering::Relaxed);
    }

    /// Lets no more publishers in, and waits for the busy ones until `gives_up` returns true. Once this has
    /// returned true, no more records are accepted, and every accepted record is visible.
    pub(crate) fn close(&self, gives_up: impl Fn() -> bool) -> bool {
        self.shut(CLOSED);
        self.flags.0.fences.rare();
        // A publisher that joins after this copy takes the lock later, and so sees the gate closed.
        let active = self.publishers.lock().active.clone();
        for status in active {
            // Pairs with the store that drops a `Pass`.
            while status.busy.load(Ordering::Acquire) {
                if gives_up() {
                    return false;
                }
                sync::give_way();
            }
        }
        true
    }

    pub(crate) fn join(&self) -> Arc<PublisherStatus> {
        let status = Arc::<PublisherStatus>::default();
        self.publishers.lock().active.push(status.clone());
        status
    }

    pub(crate) fn retire(&self, status: &Arc<PublisherStatus>) {
        let mut publishers = self.publishers.lock();
        publishers.active.retain(|other| !Arc::ptr_eq(other, status));
        add(&mut publishers.retired, status);
    }

    pub(crate) fn counts(&self) -> [u64; 3] {
        let publishers = self.publishers.lock();
        let mut counts = publishers.retired;
        publishers.active.iter().for_each(|status| add(&mut counts, status));
        counts
    }
}

fn add(totals: &mut [u64; 3], status: &PublisherStatus) {
    totals.iter_mut().zip(&status.counts).for_each(|(total, count)| *total += count.load(Ordering::Relaxed));
}
