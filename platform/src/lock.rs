//! The locks that every crate of the library uses.
//!
//! They wrap the standard locks, which keep their waiters in the kernel. The waiters of `parking_lot` are
//! listed in a table of the process, which after a fork points into the stacks of threads that are gone.

use std::sync::PoisonError;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// Holds a [`Mutex`] until it is dropped.
pub type MutexGuard<'a, T> = std::sync::MutexGuard<'a, T>;

/// A mutex that a panic does not poison.
#[derive(Debug, Default)]
pub struct Mutex<T>(std::sync::Mutex<T>);

impl<T> Mutex<T> {
    /// Guards `value`.
    pub const fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    /// Consumes the mutex, and returns its value.
    pub fn into_inner(self) -> T {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for the lock.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A condition variable that makes no system call when nobody waits.
#[derive(Debug, Default)]
pub struct Condvar {
    real: std::sync::Condvar,
    /// The number of waiting threads. A waiter counts itself while it holds the mutex, so a notifier that has
    /// changed the state under that mutex sees the count.
    waiters: AtomicUsize,
}

impl Condvar {
    /// Sleeps until notified or for `timeout`, and may return sooner.
    pub fn wait_for<'a, T>(&self, guard: MutexGuard<'a, T>, timeout: Duration) -> MutexGuard<'a, T> {
        self.waiters.fetch_add(1, Ordering::Relaxed);
        let (guard, _) = self.real.wait_timeout(guard, timeout).unwrap_or_else(PoisonError::into_inner);
        self.waiters.fetch_sub(1, Ordering::Relaxed);
        guard
    }

    /// Sleeps while `waits` returns true, for no longer than `timeout`.
    pub fn wait_while<'a, T>(
        &self,
        mut guard: MutexGuard<'a, T>,
        timeout: Duration,
        waits: impl Fn(&T) -> bool,
    ) -> MutexGuard<'a, T> {
        let start = Instant::now();
        while let Some(left) = timeout.checked_sub(start.elapsed())
            && waits(&guard)
        {
            guard = self.wait_for(guard, left);
        }
        guard
    }

    /// Wakes every waiter.
    pub fn notify_all(&self) {
        if self.waiters.load(Ordering::Relaxed) > 0 {
            self.real.notify_all();
        }
    }
}
