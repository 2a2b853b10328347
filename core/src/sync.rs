//! Chooses between the real synchronisation primitives and loom's, so that loom checks the shipped code. The
//! clock is here too, since the fault simulation replaces the clock and waiting together.

use std::cell::Cell;
use std::time::Duration;

pub(crate) use chosen::*;

#[cfg(not(loom))]
mod chosen {
    use std::sync::LazyLock;
    pub(crate) use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering};
    use std::sync::atomic::{compiler_fence, fence};
    use std::time::Duration;
    pub(crate) use std::{thread::JoinHandle, thread_local as per_thread};

    pub(crate) use crate::lock::{Mutex, MutexGuard};
    use crate::stopwatch::{self, Stopwatch};

    /// The hook through which the fault simulation replaces the clock, and waiting, on its thread.
    #[cfg(test)]
    pub(crate) mod virtual_time {
        use std::cell::RefCell;
        use std::rc::Rc;
        use std::time::Duration;

        pub(crate) trait VirtualTime {
            fn now(&self) -> Duration;
            /// Returns once `condvar` has been notified, or at `until`.
            fn wait(&self, condvar: &super::Condvar, until: Duration);
        }

        thread_local! {
            pub(crate) static CURRENT: RefCell<Option<Rc<dyn VirtualTime>>> = const { RefCell::new(None) };
        }

        pub(super) fn current() -> Option<Rc<dyn VirtualTime>> {
            CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
        }
    }

    /// The time in which the process could run, from an arbitrary origin. Every timer of the engine uses it,
    /// so that a pause of the process never causes a timeout.
    pub(crate) fn now() -> Duration {
        #[cfg(test)]
        if let Some(world) = virtual_time::current() {
            return world.now();
        }
        stopwatch::running()
    }

    /// Like [`now`], but including pauses. It is for a simulation's pace and the time of a flush.
    pub(crate) fn wall() -> Duration {
        #[cfg(test)]
        if let Some(world) = virtual_time::current() {
            return world.now();
        }
        stopwatch::wall()
    }

    /// [`now`] leaves pauses out for as long as the result is kept.
    pub(crate) fn watch_for_pauses() -> Option<Stopwatch> {
        #[cfg(test)]
        if virtual_time::current().is_some() {
            return None;
        }
        Some(Stopwatch::start())
    }

    #[derive(Default)]
    pub(crate) struct Condvar {
        real: crate::lock::Condvar,
        #[cfg(test)]
        pub(crate) notified: AtomicU64,
    }

    impl Condvar {
        /// Sleeps until notified or until `until`, and may return sooner.
        pub(crate) fn wait<'a, T>(
            &self,
            _mutex: &'a Mutex<T>,
            guard: MutexGuard<'a, T>,
            until: Duration,
        ) -> MutexGuard<'a, T> {
            #[cfg(test)]
            if let Some(world) = virtual_time::current() {
                drop(guard);
                world.wait(self, until);
                return _mutex.lock();
            }
            self.real.wait_for(guard, until.saturating_sub(now()))
        }

        pub(crate) fn notify_all(&self) {
            #[cfg(test)]
            self.notified.fetch_add(1, Ordering::Relaxed);
            self.real.notify_all();
        }
    }

    pub(crate) fn spawn(
        name: String,
        body: impl FnOnce() + Send + 'static,
    ) -> std::io::Result<JoinHandle<()>> {
        crate::os::without_signals(|| crate::os::thread(name).spawn(body))
    }

    /// Sleeps briefly, for another thread that needs only a few more instructions.
    pub(crate) fn give_way() {
        std::thread::sleep(Duration::from_micros(20));
    }

    /// Two fences that together act as `SeqCst` on both sides, and cost the frequent side nothing
    /// where the system can fence all threads at once.
    #[derive(Clone, Copy)]
    pub(crate) struct FencePair {
        all_threads: bool,
    }

    impl FencePair {
        pub(crate) fn new() -> Self {
            static ALL_THREADS: LazyLock<bool> = LazyLock::new(crate::os::enable_fence_all_threads);
            Self { all_threads: *ALL_THREADS }
        }

        #[inline(always)]
        pub(crate) fn frequent(self) {
            if self.all_threads {
                compiler_fence(Ordering::SeqCst);
            } else {
                fence(Ordering::SeqCst);
            }
        }

        pub(crate) fn rare(self) {
            fence(Ordering::SeqCst);
            if self.all_threads && !crate::os::fence_all_threads() {
                // The host has forbidden the call since it was registered. Store buffers drain in far less
                // time than this.
                std::thread::sleep(Duration::from_millis(20));
            }
        }
    }

    /// Under loom, this type tracks accesses to raw memory, which loom cannot see. In a real build it is
    /// empty.
    pub(crate) struct Shadow;

    impl Shadow {
        pub(crate) fn new(_bytes: usize) -> Self {
            Self
        }
        #[inline(always)]
        pub(crate) fn read(&self, _: std::ops::Range<usize>) {}
    }
}

#[cfg(loom)]
#[path = "../../loom-tests/src/sync.rs"]
pub(crate) mod chosen;

/// Keeps a value on cache lines of its own. Two lines, since processors fetch them in pairs.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Padded<T>(pub T);

/// A time that never comes.
pub(crate) const NEVER: Duration = Duration::MAX;

per_thread! {
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no const form")]
    static IN_CALLBACK: Cell<bool> = Cell::new(false);
}

/// Runs a sink or an ack hook, and marks the thread so that calls which would wait fail. The engine waits for
/// callbacks, so they must not wait for the engine.
pub(crate) fn callback<T>(who: &str, call: impl FnOnce() -> crate::Result<T>) -> crate::Result<T> {
    let outer = IN_CALLBACK.try_with(|flag| flag.replace(true)).unwrap_or(false);
    let result = crate::error::catch_panic(who, call);
    let _ = IN_CALLBACK.try_with(|flag| flag.set(outer));
    result
}

/// Fails inside a sink or an ack hook.
pub(crate) fn may_wait(call: &str) -> crate::Result<()> {
    if IN_CALLBACK.try_with(Cell::get).unwrap_or(false) {
        let message = format!("{call} would wait inside a sink or an ack hook; call it from another thread");
        return Err(crate::Error::new(crate::ErrorKind::WouldDeadlock, message));
    }
    Ok(())
}
