//! A lock for a publisher that Python's threads share.
//!
//! A call usually holds the GIL from start to end, so the lock is usually free when a thread asks for it.
//! It is contended only while its holder waits for the engine, or runs a predicate. Unlike a mutex, this
//! lock releases the GIL while it waits, lets Ctrl-C end the wait, and refuses a thread that already holds
//! it.

use std::cell::UnsafeCell;
use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::thread::Thread;
use std::time::Duration;

use millpond::{Error, ErrorKind, Pipeline};
use millpond_core::Stopwatch;
use millpond_platform::lock::Mutex;
use pyo3::prelude::*;

use crate::caller;
use crate::errors::OrRaise;
use crate::wait::SIGNAL_INTERVAL;

const FREE: u64 = 0;

struct LockWaiter {
    id: u64,
    thread: Thread,
}

pub struct PublisherLock<T> {
    value: UnsafeCell<T>,
    /// The [`caller::thread_id`] of the holder. The Acquire load that takes the lock pairs with the Release
    /// store of the last holder.
    holder: AtomicU64,
    waiters: Mutex<VecDeque<LockWaiter>>,
    /// The length of `waiters`. A waiter that an unlock misses wakes by itself after `SIGNAL_INTERVAL`.
    waiting: AtomicUsize,
}

// SAFETY: the value is reached only through a guard, and `holder` allows one guard at a time.
unsafe impl<T: Send> Sync for PublisherLock<T> {}

pub struct PublisherGuard<'a, T> {
    lock: &'a PublisherLock<T>,
    /// Set by a call that has waited for the engine. The lock then passes straight to the first waiter.
    /// Otherwise a thread that keeps filling a queue would always take the lock again before the waiter
    /// wakes.
    pub passes_on: bool,
}

impl<T> PublisherLock<T> {
    pub fn new(value: T) -> Self {
        Self { value: value.into(), holder: FREE.into(), waiters: Mutex::default(), waiting: 0.into() }
    }

    /// Takes the lock, and waits for up to `timeout` if there is one.
    #[inline]
    pub fn lock(
        &self,
        py: Python,
        pipeline: &Pipeline,
        timeout: Option<Duration>,
    ) -> PyResult<PublisherGuard<'_, T>> {
        let me = caller::thread_id();
        // The lock is only taken with the GIL held, so no thread can take it between this load and the
        // store. An atomic exchange would make each record wait until the last record's bytes have reached
        // the cache.
        if self.holder.load(Ordering::Acquire) != FREE {
            return self.wait(py, pipeline, me, timeout.unwrap_or(Duration::MAX));
        }
        self.holder.store(me, Ordering::Relaxed);
        Ok(PublisherGuard { lock: self, passes_on: false })
    }

    #[cold]
    fn wait(
        &self,
        py: Python,
        pipeline: &Pipeline,
        me: u64,
        timeout: Duration,
    ) -> PyResult<PublisherGuard<'_, T>> {
        // In the child of a fork the holder does not exist, so the wait would never end.
        pipeline.check_process().or_raise(py)?;
        if self.holder.load(Ordering::Relaxed) == me
            || self.waiters.lock().iter().any(|waiter| waiter.id == me)
        {
            let message = "this thread is already inside a call to the pipeline, in a predicate, a value's own \
                           code or a handler, so another would wait for itself";
            return Err(Error::new(ErrorKind::WouldDeadlock, message)).or_raise(py);
        }
        self.edit_waiters(|waiters| waiters.push_back(LockWaiter { id: me, thread: std::thread::current() }));
        let clock = Stopwatch::start();
        loop {
            let pause = SIGNAL_INTERVAL.min(timeout.saturating_sub(clock.elapsed()));
            py.detach(|| std::thread::park_timeout(pause));
            let (signals, is_late) = (py.check_signals(), clock.elapsed() >= timeout);
            // The lock is passed on under the `waiters` mutex too, so it cannot pass to a waiter that has
            // left.
            let is_mine = self.edit_waiters(|waiters| {
                let found = self.holder.compare_exchange(FREE, me, Ordering::Acquire, Ordering::Acquire);
                let is_mine = found.is_ok() || found == Err(me);
                let stops_waiting = is_mine || signals.is_err() || is_late;
                if stops_waiting {
                    waiters.retain(|waiter| waiter.id != me);
                }
                is_mine
            });
            let guard = is_mine.then(|| PublisherGuard { lock: self, passes_on: false });
            signals?;
            if let Some(guard) = guard {
                return Ok(guard);
            }
            if is_late {
                let message =
                    format!("another thread's call was still waiting for the pipeline after {timeout:?}");
                return Err(Error::new(ErrorKind::TimedOut, message)).or_raise(py);
            }
        }
    }

    fn edit_waiters<R>(&self, edit: impl FnOnce(&mut VecDeque<LockWaiter>) -> R) -> R {
        let mut waiters = self.waiters.lock();
        let outcome = edit(&mut waiters);
        self.waiting.store(waiters.len(), Ordering::Relaxed);
        outcome
    }

    #[cold]
    fn release_to_waiters(&self, passes_on: bool) {
        let waiters = self.waiters.lock();
        let first = waiters.front();
        let next_holder = match first {
            Some(waiter) if passes_on => waiter.id,
            _ => FREE,
        };
        self.holder.store(next_holder, Ordering::Release);
        if let Some(waiter) = first {
            waiter.thread.unpark();
        }
    }
}

impl<T> Drop for PublisherGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if self.lock.waiting.load(Ordering::Relaxed) > 0 {
            return self.lock.release_to_waiters(self.passes_on);
        }
        self.lock.holder.store(FREE, Ordering::Release);
    }
}

impl<T> Deref for PublisherGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this is the only guard, so nothing is changing the value.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for PublisherGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard, and it is borrowed mutably, so no other reference to the value
        // exists.
        unsafe { &mut *self.lock.value.get() }
    }
}
