//! The system calls that a library needs inside its host: for signals, fork, exit and memory fences.

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering};
use std::sync::{Once, OnceLock};

fn signal_set(signals: &[libc::c_int], all_but_these: bool) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: the set is initialised by the first call, before the others read it.
    unsafe {
        if all_but_these {
            libc::sigfillset(set.as_mut_ptr());
            signals.iter().for_each(|&s| _ = libc::sigdelset(set.as_mut_ptr(), s));
        } else {
            libc::sigemptyset(set.as_mut_ptr());
            signals.iter().for_each(|&s| _ = libc::sigaddset(set.as_mut_ptr(), s));
        }
        set.assume_init()
    }
}

/// Blocks signals on this thread until it is dropped.
struct BlockedSignals(libc::sigset_t);

impl BlockedSignals {
    fn new(set: &libc::sigset_t) -> Self {
        let mut before = signal_set(&[], false);
        // SAFETY: both sets are initialised.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, set, &mut before) };
        Self(before)
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // SAFETY: the set came from `pthread_sigmask`.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
    }
}

/// Builds a thread with as much stack as a main thread has, since code that walks nested columns recurses.
pub fn thread(name: impl Into<String>) -> std::thread::Builder {
    std::thread::Builder::new().name(name.into()).stack_size(8 << 20)
}

/// Runs `start` with signals blocked. The threads that it starts inherit the mask, so they receive none of
/// the host's signals, and get an error for a closed pipe or a file size limit.
pub fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    if cfg!(miri) {
        return start();
    }
    // A fault must reach the thread that caused it, and profilers need their timer signal.
    let kept = [
        libc::SIGSEGV,
        libc::SIGBUS,
        libc::SIGFPE,
        libc::SIGILL,
        libc::SIGABRT,
        libc::SIGTRAP,
        libc::SIGSYS,
        libc::SIGPROF,
    ];
    let _blocked = BlockedSignals::new(&signal_set(&kept, true));
    start()
}

/// Runs `write` on a host's thread, and swallows the SIGPIPE that it may raise.
pub fn without_sigpipe(write: impl FnOnce()) {
    if cfg!(miri) {
        return write();
    }
    let pipe = signal_set(&[libc::SIGPIPE], false);
    let pending = || {
        let mut set = signal_set(&[], false);
        // SAFETY: the set is initialised.
        unsafe { libc::sigpending(&mut set) == 0 && libc::sigismember(&set, libc::SIGPIPE) == 1 }
    };
    let _blocked = BlockedSignals::new(&pipe);
    let was_pending = pending();
    write();
    if !was_pending && pending() {
        // SAFETY: both pointers are valid. The signal is pending, so this does not wait.
        unsafe { libc::sigwait(&pipe, &mut 0) };
    }
}

static FORKS: AtomicU64 = AtomicU64::new(0);

/// Identifies the process in which a handle was made. After `fork`, the child holds copies of handles whose
/// threads it does not have, and whose locks may be held for good.
#[derive(Clone, Copy, Debug)]
pub struct Process(u64);

impl Process {
    /// This process.
    pub fn current() -> Self {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        static WATCH: Once = Once::new();
        if !cfg!(miri) {
            // SAFETY: the handler touches one atomic, which is safe after a fork.
            WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
        }
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether the caller runs in this process. It is false in the child of a later fork.
    #[inline]
    pub fn is_current(self) -> bool {
        FORKS.load(Ordering::Relaxed) == self.0
    }
}

static EXIT_HOOK: OnceLock<fn()> = OnceLock::new();
static EXITING: AtomicBool = AtomicBool::new(false);

extern "C" fn run_exit_hook() {
    if let Some(hook) = EXIT_HOOK.get() {
        hook();
    }
}

/// Registers `hook` to run at a normal exit. Only the first hook is kept.
///
/// On Linux it runs after the host's `atexit` handlers and static destructors, since those may still
/// publish, and may close the pipeline themselves.
pub fn at_exit(hook: fn()) {
    if cfg!(miri) || EXIT_HOOK.set(hook).is_err() {
        return;
    }
    #[cfg(all(target_os = "linux", not(miri)))]
    {
        // SAFETY: the section holds pointers to functions of this type. A low number runs late.
        #[unsafe(link_section = ".fini_array.00100")]
        #[used]
        static FINALIZER: extern "C" fn() = run_exit_hook;
        // A static link takes from the library only the objects that something refers to.
        std::hint::black_box(&FINALIZER);
    }
    #[cfg(not(all(target_os = "linux", not(miri))))]
    // SAFETY: the function takes no argument, and does not unwind.
    unsafe {
        libc::atexit(run_exit_hook)
    };
}

/// Makes [`is_exiting`] true from now on.
pub fn begin_exit() {
    // The locks that close takes order this store before the callbacks that close causes.
    EXITING.store(true, Ordering::Relaxed);
}

/// Whether pipelines are being closed because the process exits. `main` has returned by then and
/// static objects are gone, so a C callback must not be called.
pub fn is_exiting() -> bool {
    EXITING.load(Ordering::Relaxed)
}

/// A static value that is made anew in the child of a fork, since the parent's value may be locked for good.
pub struct PerProcess<T>(AtomicPtr<(Process, T)>);

impl<T: Default + Send + Sync> PerProcess<T> {
    /// The value is made at its first use.
    #[allow(clippy::new_without_default, reason = "it is only ever a static")]
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// This process's value.
    pub fn get(&'static self) -> &'static T {
        loop {
            // Pairs with the exchange below.
            let current = self.0.load(Ordering::Acquire);
            // SAFETY: the pointer is null, or comes from a box that is never freed once it is stored.
            if let Some((_, value)) = unsafe { current.as_ref() }.filter(|(made, _)| made.is_current()) {
                return value;
            }
            let new = Box::into_raw(Box::new((Process::current(), T::default())));
            if self.0.compare_exchange(current, new, Ordering::Release, Ordering::Relaxed).is_err() {
                // SAFETY: the box was not stored, so no other thread has seen it.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }
}

#[cfg(all(target_os = "linux", not(miri)))]
fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Registers the process for [`fence_all_threads`], and returns whether the system supports it.
pub fn enable_fence_all_threads() -> bool {
    #[cfg(all(target_os = "linux", not(miri)))]
    return membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) && fence_all_threads();
    #[cfg(not(all(target_os = "linux", not(miri))))]
    false
}

/// Makes every running thread of the process pass a full fence.
pub fn fence_all_threads() -> bool {
    #[cfg(all(target_os = "linux", not(miri)))]
    return membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    #[cfg(not(all(target_os = "linux", not(miri))))]
    false
}
