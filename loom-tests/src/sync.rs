//! Loom's side of the engine's `sync.rs`.

#[cfg(test)]
#[path = "models/mod.rs"]
mod models;

use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;

pub(crate) use loom::sync::MutexGuard;
use loom::sync::atomic::fence;
pub(crate) use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering};
pub(crate) use loom::thread::{JoinHandle, yield_now as give_way};
pub(crate) use loom::thread_local as per_thread;

// All of a model's threads run on one real thread, so they share this clock.
std::thread_local! {
    static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// Time moves only when a model moves it, or somebody waits a short while.
pub(crate) fn now() -> Duration {
    NOW.get()
}

pub(crate) use now as wall;

/// A model has no pauses.
pub(crate) fn watch_for_pauses() -> Option<crate::Stopwatch> {
    None
}

#[derive(Default)]
pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }
}

#[derive(Default)]
pub(crate) struct Condvar(loom::sync::Condvar);

impl Condvar {
    /// A wait of up to a second times out. A longer one never does, so that a lost wake-up is a
    /// deadlock and not a delay.
    pub(crate) fn wait<'a, T>(
        &self,
        mutex: &'a Mutex<T>,
        guard: MutexGuard<'a, T>,
        until: Duration,
    ) -> MutexGuard<'a, T> {
        if until.saturating_sub(now()) > Duration::from_secs(1) {
            return self.0.wait(guard).unwrap();
        }
        drop(guard);
        NOW.set(until.max(now()));
        mutex.lock()
    }

    pub(crate) fn notify_all(&self) {
        self.0.notify_all();
    }
}

pub(crate) fn spawn<T: Send + 'static>(
    name: String,
    body: impl FnOnce() -> T + Send + 'static,
) -> std::io::Result<JoinHandle<T>> {
    loom::thread::Builder::new().name(name).stack_size(1 << 14).spawn(body)
}

/// Both sides use a full fence, as the shipped code does where `membarrier` is missing. Loom cannot model
/// `membarrier` itself.
#[derive(Clone, Copy)]
pub(crate) struct FencePair;

impl FencePair {
    pub(crate) fn new() -> Self {
        Self
    }

    pub(crate) fn frequent(self) {
        fence(Ordering::SeqCst);
    }

    pub(crate) fn rare(self) {
        fence(Ordering::SeqCst);
    }
}

/// A cell for every four bytes of a segment, so that loom sees a race on raw memory.
pub(crate) struct Shadow(Vec<loom::cell::UnsafeCell<()>>);

impl Shadow {
    pub(crate) fn new(bytes: usize) -> Self {
        Self((0..bytes.div_ceil(4)).map(|_| loom::cell::UnsafeCell::new(())).collect())
    }

    pub(crate) fn write(&self, bytes: Range<usize>) {
        self.0[bytes.start / 4..bytes.end / 4].iter().for_each(|cell| cell.with_mut(|_| ()));
    }

    pub(crate) fn read(&self, bytes: Range<usize>) {
        self.0[bytes.start / 4..bytes.end / 4].iter().for_each(|cell| cell.with(|_| ()));
    }
}
