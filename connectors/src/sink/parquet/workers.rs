//! A pool of threads that encode and compress. The threads last as long as their sink.
//!
//! The queue is short. When it is full, or while the sink waits for a result, the sink's own thread runs a
//! job too. The work thus spreads over the cores by itself, and few jobs wait.

use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender, bounded};
use millpond_core::Result;
use millpond_platform::{catch_panic, os};

use super::codec::PageCompressor;
use super::errors::failure;
use super::options::Compression;

/// Work on fewer bytes than this is finished sooner than another thread can wake up.
pub(super) const MIN_JOB_BYTES: usize = 4 << 10;
/// The queue holds enough jobs for one from each of the row groups that are open at once.
const QUEUED_JOBS: usize = 64;

type PoolJob = Box<dyn FnOnce(&mut Workers) + Send>;

/// The result of a job that may still be running.
pub(super) enum PendingJob<T> {
    Ready(T),
    Coming(Receiver<Result<T>>),
}

impl<T> PendingJob<T> {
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
    pub codec: PageCompressor,
    /// How many threads are yet to be started. They start with the first job.
    unstarted: usize,
    threads: Vec<JoinHandle<()>>,
    /// `None` if there is no other thread. It is also `None` inside a job, which therefore does all of its
    /// own work.
    queue: Option<Sender<PoolJob>>,
    queued: Receiver<PoolJob>,
}

impl Workers {
    pub(super) fn new(compression: Compression, threads: usize) -> Self {
        let (queue, queued) = bounded(QUEUED_JOBS);
        let codec = PageCompressor::new(compression);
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
            let (codec, queued) = (PageCompressor::new(self.codec.compression), self.queued.clone());
            let work = move || {
                let mut own = Self { codec, unstarted: 0, threads: Vec::new(), queue: None, queued };
                while let Ok(job) = own.queued.recv() {
                    job(&mut own);
                }
            };
            self.threads.extend(os::without_signals(|| os::thread("millpond-pages").spawn(work)));
            if self.threads.is_empty() {
                // No thread can be started, so the sink's own thread does the work.
                self.queue = None;
                return;
            }
        }
    }

    /// Runs `job` on another thread, or on this one if the queue is full.
    pub(super) fn start<T: Send + 'static>(
        &mut self,
        job: impl FnOnce(&mut Self) -> Result<T> + Send + 'static,
    ) -> Result<PendingJob<T>> {
        self.start_threads();
        let Some(queue) = &self.queue else { return self.run_here(job).map(PendingJob::Ready) };
        let (reply, coming) = bounded(1);
        // Nobody waits for the reply if the sink has failed.
        let job = move |workers: &mut Self| _ = reply.send(catch_panic("a Parquet job", || job(workers)));
        if let Err(refused) = queue.try_send(Box::new(job)) {
            self.run_here(refused.into_inner());
        }
        Ok(PendingJob::Coming(coming))
    }

    fn run_here<T>(&mut self, job: impl FnOnce(&mut Self) -> T) -> T {
        let queue = self.queue.take();
        let result = job(self);
        self.queue = queue;
        result
    }

    /// Compresses `page` on some thread.
    pub(super) fn compress(&mut self, page: Vec<u8>) -> Result<PendingJob<Vec<u8>>> {
        if page.len() < MIN_JOB_BYTES || self.codec.compression == Compression::None {
            return self.codec.compress(page).map(PendingJob::Ready);
        }
        self.start(|workers| workers.codec.compress(page))
    }

    /// Waits for a result. The sink's thread runs queued jobs meanwhile. A waiting job runs none: the job
    /// that it waits for was ahead of it in the queue, so some thread has already taken it.
    pub(super) fn wait<T>(&mut self, pending: PendingJob<T>) -> Result<T> {
        let reply = match pending {
            PendingJob::Ready(result) => return Ok(result),
            PendingJob::Coming(reply) => reply,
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
