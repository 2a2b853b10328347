//! The state that the threads of a log share. It uses the engine's primitives, so that loom checks it.
//!
//! ```text
//!  writer ── count, commit ──► feeder ──► sink ── confirm ──► a publisher in flush
//!     └────── FeederWaker ──────┘
//! ```

use std::time::Duration;

use crate::gate::each;
use crate::sync::{self, AtomicBool, AtomicU64, Condvar, Mutex, Ordering, Padded};

/// How far one track of the log is written, and how far each egress has confirmed it. A record is identified
/// by its number among the track's records for one egress.
pub struct Handover {
    /// The position after the last whole frame.
    committed: Padded<AtomicU64>,
    logged: Vec<Padded<AtomicU64>>,
    confirmed: Vec<AtomicU64>,
    /// Follows `confirmed` once that count has been saved, so that a kill after a flush repeats no record.
    saved: Vec<AtomicU64>,
}

impl Handover {
    /// The state of an empty track.
    pub fn new(egresses: usize) -> Self {
        fn zeros<T: Default>(count: usize) -> Vec<T> {
            (0..count).map(|_| T::default()).collect()
        }
        Self {
            committed: Padded::default(),
            logged: zeros(egresses),
            confirmed: zeros(egresses),
            saved: zeros(egresses),
        }
    }

    /// Counts records for a set of egresses. The track's one writer calls it before [`Self::commit`],
    /// so that a feeder never has more records than are counted.
    #[inline(always)]
    pub fn count(&self, egresses: u64, records: u64) {
        // One thread at a time writes the counts, so they need no read-modify-write.
        each(egresses)
            .for_each(|egress| self.logged[egress].0.store(self.logged(egress) + records, Ordering::Relaxed));
    }

    /// Sets each egress's count to the count that an earlier run left. No other thread may use the track yet.
    pub fn restore(&self, records: &[u64]) {
        self.logged
            .iter()
            .zip(records)
            .for_each(|(logged, &records)| logged.0.store(records, Ordering::Relaxed));
    }

    /// Hands over the frames before `position`, which the writer has written whole.
    #[inline(always)]
    pub fn commit(&self, position: u64) {
        // Pairs with the load in `committed`.
        self.committed.0.store(position, Ordering::Release);
    }

    /// The position before which frames may be read.
    #[inline]
    pub fn committed(&self) -> u64 {
        // Pairs with the store in `commit`.
        self.committed.0.load(Ordering::Acquire)
    }

    /// How many records the track has for an egress.
    #[inline(always)]
    pub fn logged(&self, egress: usize) -> u64 {
        self.logged[egress].0.load(Ordering::Relaxed)
    }

    /// Notes that an egress has confirmed its first `records` records. `save` must store [`Self::confirmed`].
    pub fn confirm(&self, egress: usize, records: u64, save: impl FnOnce()) {
        self.confirmed[egress].fetch_max(records, Ordering::Relaxed);
        save();
        // Pairs with the load in `saved`.
        self.saved[egress].fetch_max(records, Ordering::Release);
    }

    /// How many records an egress has confirmed.
    pub fn confirmed(&self, egress: usize) -> u64 {
        self.confirmed[egress].load(Ordering::Relaxed)
    }

    /// How many of an egress's confirmed records have been stored as confirmed.
    pub fn saved(&self, egress: usize) -> u64 {
        // Pairs with the last step of `confirm`.
        self.saved[egress].load(Ordering::Acquire)
    }
}

/// The state of the wake-ups, which a feeder reads before it scans the tracks.
#[derive(Clone, Copy, Default)]
pub struct WakeCount {
    count: u64,
    /// No more entries will come, so a scan that finds none is the last.
    pub is_last: bool,
}

/// Wakes a log's feeders. Appending a row does not wake them while they are polling.
#[derive(Default)]
pub struct FeederWaker {
    /// Whether a feeder has stopped polling. This hint guards no memory. If a writer misses it, the feeder's
    /// own timeout ends the sleep.
    feeder_sleeps: AtomicBool,
    wakes: Mutex<WakeCount>,
    woken: Condvar,
}

impl FeederWaker {
    /// Wakes the feeders if one has stopped polling. Otherwise it costs one load.
    #[inline]
    pub fn wake_sleepers(&self) {
        if self.feeder_sleeps.load(Ordering::Relaxed) {
            self.wake();
        }
    }

    /// Makes every feeder scan the tracks.
    #[cold]
    pub fn wake(&self) {
        self.feeder_sleeps.store(false, Ordering::Relaxed);
        self.wakes.lock().count += 1;
        self.woken.notify_all();
    }

    /// Tells the feeders that the last entry has been committed.
    pub fn wake_for_last_scan(&self) {
        self.wakes.lock().is_last = true;
        self.wake();
    }

    /// A feeder reads this before it scans the tracks, so that it misses no entry that is committed
    /// meanwhile.
    pub fn wake_count(&self) -> WakeCount {
        *self.wakes.lock()
    }

    /// Waits up to `time` for a wake-up later than `seen`. If `sleeps` is true, appending a row wakes the
    /// feeder too.
    pub fn wait(&self, seen: WakeCount, time: Duration, sleeps: bool) {
        self.feeder_sleeps.fetch_or(sleeps, Ordering::Relaxed);
        let (until, mut wakes) = (sync::now().saturating_add(time), self.wakes.lock());
        while wakes.count == seen.count && sync::now() < until {
            wakes = self.woken.wait(&self.wakes, wakes, until);
        }
    }
}
