//! A clock that counts only the time in which the process could run.
//!
//! A process that is stopped by a signal, a debugger or a frozen container finds the monotonic clock far
//! ahead when it resumes, and would take every sink for stalled. No system clock leaves such a pause out. So
//! a heartbeat thread reads the clock ten times a second, and a long gap between two readings counts as a
//! pause. The thread runs only while a [`Stopwatch`] exists.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::lock::Mutex;
use crate::os::{self, PerProcess, Process};

const BEAT: Duration = Duration::from_millis(100);
/// A longer gap between two readings is a pause, and counts as one beat.
const LONGEST_GAP: Duration = Duration::from_millis(300);

#[derive(Default)]
struct PauseTracker {
    /// The sum of the pauses so far.
    paused: Duration,
    last_reading: Duration,
    /// How many heartbeat threads run. With none, a gap says nothing about a pause.
    heartbeats: usize,
}

impl PauseTracker {
    /// Turns a reading of [`wall`] into running time.
    fn take_reading(&mut self, wall: Duration) -> Duration {
        let gap = wall.saturating_sub(std::mem::replace(&mut self.last_reading, wall));
        if self.heartbeats > 0 && gap > LONGEST_GAP {
            self.paused += gap - BEAT;
        }
        wall.saturating_sub(self.paused)
    }
}

static CLOCK: PerProcess<Mutex<PauseTracker>> = PerProcess::new();
/// Copies of the clock's fields, in nanoseconds.
static PAUSED: AtomicU64 = AtomicU64::new(0);
static LAST_READING: AtomicU64 = AtomicU64::new(0);
static HEARTBEAT: PerProcess<Mutex<Weak<Heartbeat>>> = PerProcess::new();

/// Monotonic time including pauses, from an arbitrary origin.
pub(crate) fn wall() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

/// Monotonic time without the pauses that came while a [`Stopwatch`] existed.
pub(crate) fn running() -> Duration {
    // Pairs with the store in `take_reading`, so `PAUSED` is from that reading or from a later one.
    let last_reading = Duration::from_nanos(LAST_READING.load(Ordering::Acquire));
    let paused = Duration::from_nanos(PAUSED.load(Ordering::Acquire));
    let wall = wall();
    // The first beat after a reading always counts, even if a pause follows, so it needs no lock.
    if wall.saturating_sub(last_reading) < BEAT {
        wall.saturating_sub(paused)
    } else {
        take_reading(&mut CLOCK.get().lock())
    }
}

/// Updates `clock` from the current time, and publishes the result to the threads that take no lock.
fn take_reading(clock: &mut PauseTracker) -> Duration {
    // The child of a fork has a new clock, which goes on from its parent's pauses.
    clock.paused = Duration::from_nanos(PAUSED.load(Ordering::Relaxed));
    let running = clock.take_reading(wall());
    PAUSED.store(clock.paused.as_nanos() as u64, Ordering::Release);
    LAST_READING.store(clock.last_reading.as_nanos() as u64, Ordering::Release);
    running
}

/// The thread that reads the clock. Dropping this value ends the thread.
struct Heartbeat {
    /// `None` if the thread could not be started. Pauses then count like any other time.
    thread: Option<JoinHandle<()>>,
    stop: Arc<AtomicBool>,
    process: Process,
}

impl Heartbeat {
    fn start() -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let beat = move || {
            // `unpark` orders the store of the flag before this load.
            while !stopped.load(Ordering::Relaxed) {
                take_reading(&mut CLOCK.get().lock());
                std::thread::park_timeout(BEAT);
            }
        };
        let thread = os::without_signals(|| os::thread("millpond-clock").stack_size(256 << 10).spawn(beat));
        let mut clock = CLOCK.get().lock();
        take_reading(&mut clock);
        clock.heartbeats += usize::from(thread.is_ok());
        Self { thread: thread.ok(), stop, process: Process::current() }
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        if !self.process.is_current() {
            // The child of a fork does not have the thread.
            return std::mem::forget(thread);
        }
        CLOCK.get().lock().heartbeats -= 1;
        self.stop.store(true, Ordering::Relaxed);
        thread.thread().unpark();
        let _ = thread.join();
    }
}

/// Measures only the time in which the process could run. Use it for every limit after which
/// something is given up.
///
/// A pause of the process that is longer than 0.3 s counts as 0.1 s. The system's own timeouts
/// count all of it, so after one of them ask [`elapsed`](Self::elapsed) before giving up.
#[derive(Clone)]
pub struct Stopwatch {
    started: Duration,
    _heartbeat: Arc<Heartbeat>,
}

impl Stopwatch {
    /// Starts at zero.
    pub fn start() -> Self {
        let mut shared = HEARTBEAT.get().lock();
        let heartbeat = shared.upgrade().unwrap_or_else(|| Arc::new(Heartbeat::start()));
        *shared = Arc::downgrade(&heartbeat);
        Self { started: running(), _heartbeat: heartbeat }
    }

    /// The running time since the start.
    pub fn elapsed(&self) -> Duration {
        running().saturating_sub(self.started)
    }

    /// Goes back to zero.
    pub fn restart(&mut self) {
        self.started = running();
    }
}

impl std::fmt::Debug for Stopwatch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Stopwatch").field(&self.elapsed()).finish()
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_long_gap_counts_as_one_beat_only_while_a_heartbeat_runs() {
        for (heartbeats, expected) in [(1, [100, 350, 450, 500]), (0, [100, 350, 60_350, 60_400])] {
            let mut clock = PauseTracker { heartbeats, ..PauseTracker::default() };
            let readings =
                [100, 350, 60_350, 60_400].map(|wall| clock.take_reading(Duration::from_millis(wall)));
            assert_eq!(readings, expected.map(Duration::from_millis));
        }
    }

    #[test]
    fn time_counts_while_the_owner_does_not_look() {
        let stopwatch = Stopwatch::start();
        std::thread::sleep(10 * BEAT);
        assert!(stopwatch.elapsed() > LONGEST_GAP, "{stopwatch:?}");
    }
}
