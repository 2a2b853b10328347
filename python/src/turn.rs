//! A lock for a publisher that Python's threads share.
//!
//! A call usually holds the GIL from start to end, so the lock is free whenever a thread can ask for it. It
//! is taken only while its holder waits for the engine, or runs a predicate. Unlike a mutex, this one is
//! waited for without the GIL, lets Ctrl-C in, and refuses a thread that already holds it.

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

pub struct Turns<T> {
    value: UnsafeCell<T>,
    /// The number of the caller whose turn it is. Whoever takes it acquires what the last holder released.
    holder: AtomicU64,
    waiters: Mutex<VecDeque<(u64, Thread)>>,
    /// The length of `waiters`. A waiter that is overlooked looks again by itself.
    waiting: AtomicUsize,
}

// SAFETY: only the one `Turn` that `holder` stands for reaches the value.
unsafe impl<T: Send> Sync for Turns<T> {}

pub struct Turn<'a, T> {
    turns: &'a Turns<T>,
    /// Set by a call that has waited for the engine. The first waiter then gets the next turn, since a
    /// thread that keeps filling a queue would otherwise always take it back before that one wakes.
    pub passes_on: bool,
}

impl<T> Turns<T> {
    pub fn new(value: T) -> Self {
        Self { value: value.into(), holder: FREE.into(), waiters: Mutex::default(), waiting: 0.into() }
    }

    /// Waits for the turn, for up to `timeout` if there is one.
    #[inline]
    pub fn take(&self, py: Python, pipeline: &Pipeline, timeout: Option<Duration>) -> PyResult<Turn<'_, T>> {
        let me = caller::number();
        // A turn is only ever taken with the GIL, so none can be taken between this load and the store. An atomic
        // exchange would make each record wait until the last one's bytes have reached the cache.
        if self.holder.load(Ordering::Acquire) != FREE {
            return self.wait(py, pipeline, me, timeout.unwrap_or(Duration::MAX));
        }
        self.holder.store(me, Ordering::Relaxed);
        Ok(Turn { turns: self, passes_on: false })
    }

    #[cold]
    fn wait(&self, py: Python, pipeline: &Pipeline, me: u64, timeout: Duration) -> PyResult<Turn<'_, T>> {
        // The holder does not exist in the child of a fork.
        pipeline.check_process().or_raise(py)?;
        if self.holder.load(Ordering::Relaxed) == me
            || self.waiters.lock().iter().any(|waiter| waiter.0 == me)
        {
            let message = "this thread is already inside a call to the pipeline, in a predicate, a value's own \
                           code or a handler, so another would wait for itself";
            return Err(Error::new(ErrorKind::WouldDeadlock, message)).or_raise(py);
        }
        self.edit_waiters(|waiters| waiters.push_back((me, std::thread::current())));
        let clock = Stopwatch::start();
        loop {
            let pause = SIGNAL_INTERVAL.min(timeout.saturating_sub(clock.elapsed()));
            py.detach(|| std::thread::park_timeout(pause));
            let (signals, is_late) = (py.check_signals(), clock.elapsed() >= timeout);
            // A turn is passed on under this lock too, so none can come to a waiter that has left.
            let is_mine = self.edit_waiters(|waiters| {
                let found = self.holder.compare_exchange(FREE, me, Ordering::Acquire, Ordering::Acquire);
                let is_mine = found.is_ok() || found == Err(me);
                waiters.retain(|waiter| waiter.0 != me || !is_mine && signals.is_ok() && !is_late);
                is_mine
            });
            let turn = is_mine.then(|| Turn { turns: self, passes_on: false });
            signals?;
            if let Some(turn) = turn {
                return Ok(turn);
            }
            if is_late {
                let message =
                    format!("another thread's call was still waiting for the pipeline after {timeout:?}");
                return Err(Error::new(ErrorKind::TimedOut, message)).or_raise(py);
            }
        }
    }

    fn edit_waiters<R>(&self, edit: impl FnOnce(&mut VecDeque<(u64, Thread)>) -> R) -> R {
        let mut waiters = self.waiters.lock();
        let outcome = edit(&mut waiters);
        self.waiting.store(waiters.len(), Ordering::Relaxed);
        outcome
    }

    #[cold]
    fn release_to_waiters(&self, passes_on: bool) {
        let waiters = self.waiters.lock();
        let first = waiters.front();
        self.holder.store(first.filter(|_| passes_on).map_or(FREE, |waiter| waiter.0), Ordering::Release);
        first.inspect(|waiter| waiter.1.unpark());
    }
}

impl<T> Drop for Turn<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if self.turns.waiting.load(Ordering::Relaxed) > 0 {
            return self.turns.release_to_waiters(self.passes_on);
        }
        self.turns.holder.store(FREE, Ordering::Release);
    }
}

impl<T> Deref for Turn<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this is the only turn.
        unsafe { &*self.turns.value.get() }
    }
}

impl<T> DerefMut for Turn<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only turn.
        unsafe { &mut *self.turns.value.get() }
    }
}
