//! A pool of threads that encode and compress, and last as long as their sink.
//!
//! The queue is short. When it is full, or while the sink waits for a result, the sink's own thread
//! does a job too. So the work spreads over the cores by itself, and few jobs wait.

use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender, bounded};
use millpond_core::Result;
use millpond_platform::{catch_panic, os};

use super::codec::Codec;
use super::{Compression, failure};

/// Work on fewer bytes is done sooner than another thread wakes.
pub(super) const WORTH_A_THREAD: usize = 4 << 10;
/// Enough for a job from each of the row groups that are open at once.
const QUEUED_JOBS: usize = 64;

type Job = Box<dyn FnOnce(&mut Workers) + Send>;

/// The result of a job that may still be running.
pub(super) enum Pending<T> {
    Ready(T),
    Coming(Receiver<Result<T>>),
}

impl<T> Pending<T> {
    /// The result, if the job has ended.
    pub(super) fn poll(&mut self) -> Result<Option<&T>> {
        if let Self::Coming(reply) = self
            && let Ok(result) = reply.try_recv()
        {
            *self = Self::Ready(result?);
        }
        Ok(if let Self::Ready(result) = self { Some(result) } else { None })
    }
}

/// One thread's handle on the pool. A job may wait only for jobs that were started before it.
pub(super) struct Workers {
    pub codec: Codec,
    /// How many threads are yet to be started. That happens with the first job.
    unstarted: usize,
    threads: Vec<JoinHandle<()>>,
    /// None if there is no other thread, and inside a job, which therefore does all of its work itself.
    queue: Option<Sender<Job>>,
    queued: Receiver<Job>,
}

impl Workers {
    pub(super) fn new(compression: Compression, threads: usize) -> Self {
        let (queue, queued) = bounded(QUEUED_JOBS);
        let codec = Codec::new(compression);
        Self {
            codec,
            unstarted: threads,
            threads: Vec::new(),
            queue: Some(queue).filter(|_| threads > 0),
            queued,
        }
    }

    fn start_threads(&mut self) {
        for _ in 0..std::mem::take(&mut self.unstarted) {
            let (codec, queued) = (Codec::new(self.codec.compression), self.queued.clone());
            let work = move || {
                let mut own = Self { codec, unstarted: 0, threads: Vec::new(), queue: None, queued };
                while let Ok(job) = own.queued.recv() {
                    job(&mut own);
                }
            };
            self.threads.extend(os::without_signals(|| os::thread("millpond-pages").spawn(work)));
            if self.threads.is_empty() {
                // No thread can be started, so the sink's own does the work.
                self.queue = None;
                return;
            }
        }
    }

    /// Runs `job` on another thread, or on this one if the queue is full.
    pub(super) fn start<T: Send + 'static>(
        &mut self,
        job: impl FnOnce(&mut Self) -> Result<T> + Send + 'static,
    ) -> Result<Pending<T>> {
        self.start_threads();
        let Some(queue) = &self.queue else { return self.run_here(job).map(Pending::Ready) };
        let (reply, coming) = bounded(1);
        // Nobody waits for the reply if the sink has failed.
        let job = move |workers: &mut Self| _ = reply.send(catch_panic("a Parquet job", || job(workers)));
        if let Err(refused) = queue.try_send(Box::new(job)) {
            self.run_here(refused.into_inner());
        }
        Ok(Pending::Coming(coming))
    }

    fn run_here<T>(&mut self, job: impl FnOnce(&mut Self) -> T) -> T {
        let queue = self.queue.take();
        let result = job(self);
        self.queue = queue;
        result
    }

    /// Compresses `page` on some thread.
    pub(super) fn compress(&mut self, page: Vec<u8>) -> Result<Pending<Vec<u8>>> {
        if page.len() < WORTH_A_THREAD || self.codec.compression == Compression::None {
            return self.codec.compress(page).map(Pending::Ready);
        }
        self.start(|workers| workers.codec.compress(page))
    }

    /// Waits for a result. The sink's thread does queued jobs meanwhile. A job does none: what it waits for
    /// was ahead of it in the queue, so some thread has already taken that.
    pub(super) fn wait<T>(&mut self, pending: Pending<T>) -> Result<T> {
        let reply = match pending {
            Pending::Ready(result) => return Ok(result),
            Pending::Coming(reply) => reply,
        };
        while reply.is_empty()
            && self.queue.is_some()
            && let Ok(job) = self.queued.try_recv()
        {
            self.run_here(job);
        }
        reply.recv().map_err(failure)?
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.queue = None;
        self.queued.try_iter().for_each(drop);
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}
