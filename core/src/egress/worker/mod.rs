//! An egress's thread. It repeats three steps, each in a file of its own: `decide` under the lock, `call` the
//! sink without the lock, and `conclude` under the lock again. The fault simulation runs the same steps with
//! time passing in between.

mod call;
mod conclude;
mod decide;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::assemble::{AssembledFlush, Assembler};
use super::cuts::CutRecords;
use super::{Queue, Sink, SinkContext, SinkOpener};
use crate::catch_panic;
use crate::projection::Projector;
use crate::sync::{self, NEVER};

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);
/// How often a worker checks whether a configured field that no record has had is due for its warning.
const NAMES_REVIEW: Duration = Duration::from_secs(1);

/// Work that is done without the lock.
pub(crate) enum WorkerCall {
    Assemble(CutRecords),
    /// Writes the first assembled flush.
    Write {
        ticket: u64,
        is_retry: bool,
    },
    /// Throws away the first assembled flush, or else the records of the first cut. They are counted as
    /// dropped.
    Discard {
        ticket: u64,
        work: CutRecords,
    },
    /// Opens the sink of a best-effort egress.
    Open,
    Poll,
    Sync,
    Close,
    ReviewNames,
}

pub(crate) enum WorkerStep {
    Call(WorkerCall),
    /// Sleep until this time, or until woken.
    Sleep(Duration),
    Exit,
}

pub(crate) struct Worker {
    queue: Arc<Queue>,
    sink: Box<dyn Sink>,
    /// Reopens the sink. Without an opener, a best-effort egress goes on with the host's own sink that
    /// failed.
    opener: Option<SinkOpener>,
    /// Whether the opener has yet to be called for the first time.
    is_unopened: bool,
    /// Whether the opener's last call failed. A pipeline that is closing then waits for no further try.
    has_failed_to_open: bool,
    /// The number of a cut that a best-effort egress could not assemble, and so drops.
    unusable_cut: Option<u64>,
    assembler: Assembler,
    /// None unless the egress has `columns`.
    projector: Option<Projector>,
    /// The flushes of the queue's first cut that are yet to be written.
    ready: VecDeque<AssembledFlush>,
    /// The first flush's next ticket, while it waits to be tried again.
    retried: Option<u64>,
    next_tick: Duration,
    poll_at: Duration,
    review_at: Duration,
    /// When the oldest flush since the last sync will have been held for too long.
    sync_at: Duration,
    /// If this is true, `sync_at` never comes.
    confirms_on_schedule: bool,
    /// Whether a flush has been given since the last sync.
    unsynced: bool,
    /// A sync that somebody waits for comes once this many cuts are written.
    sync_after: Option<u64>,
    retry_at: Duration,
    backoff: Duration,
    jitter: fastrand::Rng,
}

impl Worker {
    pub(crate) fn new(
        queue: Arc<Queue>,
        sink: Box<dyn Sink>,
        opener: Option<SinkOpener>,
        projector: Option<Projector>,
    ) -> Self {
        let confirms_on_schedule = sink.confirms_on_schedule();
        queue.lock().set_confirms_on_schedule(confirms_on_schedule);
        Self {
            next_tick: sync::now().saturating_add(queue.batching.tick_interval()),
            jitter: fastrand::Rng::with_seed(sync::now().as_nanos() as u64 ^ queue.index as u64),
            review_at: if queue.context.layouts.names.any_awaited() {
                sync::now() + NAMES_REVIEW
            } else {
                NEVER
            },
            assembler: Assembler::new(queue.batching.batch_bytes),
            projector,
            confirms_on_schedule,
            unsynced: false,
            sync_after: None,
            queue,
            sink,
            is_unopened: opener.is_some(),
            has_failed_to_open: false,
            unusable_cut: None,
            opener,
            ready: VecDeque::new(),
            retried: None,
            poll_at: NEVER,
            sync_at: NEVER,
            retry_at: Duration::ZERO,
            backoff: Duration::ZERO,
        }
    }

    pub(crate) fn run(mut self) {
        let queue = self.queue.clone();
        let _current = SinkContext::enter(queue.clone());
        let steps = || {
            let mut state = queue.lock();
            loop {
                state = match self.decide(&mut state) {
                    WorkerStep::Sleep(until) => state.wait_for_work(until),
                    WorkerStep::Exit => return Ok(()),
                    WorkerStep::Call(mut call) => {
                        drop(state);
                        let outcome = self.call(&mut call);
                        self.conclude(&queue, &call, outcome)
                    }
                };
            }
        };
        if let Err(error) = catch_panic("its thread", steps) {
            queue.end(queue.lock(), &error);
        }
        self.exit();
    }

    /// Drops the sink, and then lets close go on.
    pub(crate) fn exit(self) {
        let queue = self.queue.clone();
        let _ = sync::callback("the sink's drop", move || {
            drop(self);
            Ok(())
        });
        let mut state = queue.lock();
        state.activity_mut().leave();
        state.wake_waiters();
    }
}

/// Runs the steps one at a time, for the fault simulation.
#[cfg(all(test, not(loom)))]
impl Worker {
    pub(crate) fn step(&mut self, finished: Option<(WorkerCall, crate::Result<()>)>) -> WorkerStep {
        let queue = self.queue.clone();
        let mut state =
            finished.map_or_else(|| queue.lock(), |(call, outcome)| self.conclude(&queue, &call, outcome));
        self.decide(&mut state)
    }

    pub(crate) fn times_woken(&self) -> u64 {
        self.queue.times_worker_was_woken()
    }
}
