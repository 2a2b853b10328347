//! Runs jobs on several short-lived threads.

use std::thread;

use millpond_core::Result;
use millpond_platform::lock::Mutex;
use millpond_platform::{catch_panic, os};

/// Runs `work` on each job, on up to `threads` threads. Results are in the jobs' order.
pub(super) fn map<J: Send, T: Send>(
    jobs: Vec<J>,
    threads: usize,
    work: impl Fn(J) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let threads = threads.min(jobs.len());
    let work = |job| catch_panic("the file sink", || work(job));
    if threads < 2 {
        return jobs.into_iter().map(work).collect();
    }
    let mut results: Vec<_> = jobs.iter().map(|_| None).collect();
    let queue = Mutex::new(jobs.into_iter().zip(&mut results));
    let next = || queue.lock().next();
    let run = || {
        while let Some((job, result)) = next() {
            *result = Some(work(job));
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            // If no thread can be started, this one does all the jobs.
            _ = os::without_signals(|| os::thread("millpond-files").spawn_scoped(scope, run));
        }
        run();
    });
    drop(queue);
    results.into_iter().flatten().collect()
}
