//! A pipeline's egresses taken together: their report, and the order in which they close.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use crate::context::Context;
use crate::egress::{GRACE, Queue};
use crate::sync::{self, JoinHandle, Mutex, NEVER, Ordering};
use crate::wal::Wal;
use crate::{EgressState, Report, Result, Stopwatch};

/// The least time that close gives a log for its last sync.
const LOG_GRACE: Duration = Duration::from_secs(10);
/// How far that wait may go past the deadline of a close, or past a cancel.
const LATE_LOG_GRACE: Duration = Duration::from_secs(1);
/// How often a thread checks whether a publisher has returned from a stalled disk.
const STALLED_DISK_POLL: Duration = Duration::from_millis(20);

pub(crate) struct Egresses {
    pub context: Arc<Context>,
    /// The queues of the egresses that records are routed to, and then the queue of `error_output`.
    pub queues: Arc<[Arc<Queue>]>,
    pub wal: Option<Box<dyn Wal>>,
    pub threads: Mutex<Vec<Option<JoinHandle<()>>>>,
    /// Kept until close, so that the engine's timers leave out pauses of the process.
    pub pause_watch: crate::lock::Mutex<Option<Stopwatch>>,
    /// Values that are dropped at the end of close, such as the metrics server.
    pub kept: crate::lock::Mutex<Vec<Box<dyn Send>>>,
    /// The rows that a stream's decoder has rescued or repaired. These counts guard no other memory, so their
    /// accesses are relaxed.
    pub rescued: AtomicU64,
    pub repaired: AtomicU64,
}

impl Egresses {
    /// How many egresses there are, without `error_output`.
    pub(crate) fn routed(&self) -> usize {
        self.context.routed()
    }

    /// How many egresses a log feeds. They are the first ones.
    pub(crate) fn logged(&self) -> usize {
        if self.wal.is_some() { self.routed() } else { 0 }
    }

    /// Makes every waiting call check whether its wait is over.
    fn wake(&self) {
        self.queues.iter().for_each(|queue| queue.wake());
        self.context.wake_pause();
    }

    /// Whether a close or a cancel has run to its end.
    pub(crate) fn has_closed(&self) -> bool {
        self.pause_watch.lock().is_none()
    }

    pub(crate) fn report(&self) -> Report {
        let totals = |egress| match &self.wal {
            Some(wal) if egress < self.routed() => Some(wal.totals(egress)),
            _ => None,
        };
        let line = |(egress, queue): (usize, &Arc<Queue>)| {
            let mut line = queue.report(|| totals(egress));
            line.error = line.error.or_else(|| self.context.layouts.names.failure(egress));
            if line.error.is_some() {
                line.state = EgressState::Failed;
            }
            line
        };
        let egress = self.queues.iter().enumerate().map(line).collect();
        let [published, unrouted, rejected] = self.context.gate.counts();
        let logs = Vec::from_iter(self.wal.as_ref().map(|wal| wal.report()));
        let by_sinks = self.queues.iter().map(|queue| &queue.rescued);
        let rescued = by_sinks.chain([&self.rescued]).map(|rows| rows.load(Ordering::Relaxed)).sum();
        let repaired = self.repaired.load(Ordering::Relaxed);
        Report { published, unrouted, rejected, rescued, repaired, egress, logs, ..Report::default() }
    }

    /// How long close waits for the log's disk.
    fn log_stall(&self) -> Duration {
        self.queues.iter().map(|queue| queue.batching.drain_stall).fold(LOG_GRACE, Duration::max)
    }

    /// Closes the gate, and returns whether every publisher has left it.
    fn close_gate(&self, start: Duration, timeout: Duration, cancel: bool) -> bool {
        let limit = match &self.wal {
            // Half of the time is left to the sinks, which may not need that disk.
            Some(_) => self.log_stall().min(timeout / 2),
            // A signal handler that called `exit` never returns to the publish that it interrupted.
            None if crate::os::is_exiting() => LATE_LOG_GRACE,
            None => return self.context.gate.close(|| false),
        };
        let has_emptied = self.context.gate.close(|| {
            let waited = sync::now() - start;
            waited >= GRACE && (waited >= limit || cancel || self.context.is_cancelled())
        });
        self.context.left_behind.fetch_or(!has_emptied, Ordering::Relaxed);
        has_emptied
    }

    /// Waits for the log's last sync, once the egresses have ended.
    fn close_log(self: &Arc<Self>, gate_has_emptied: bool, deadline: Duration) {
        let Some(wal) = &self.wal else { return };
        if gate_has_emptied || self.context.gate.close(|| true) {
            let start = sync::now();
            let limit = self.log_stall().min(deadline.saturating_sub(start).saturating_add(LATE_LOG_GRACE));
            return wal.close(&|| {
                sync::now() - start >= if self.context.is_cancelled() { LATE_LOG_GRACE } else { limit }
            });
        }
        self.context.log.warn("close has stopped waiting for a publish that the log's disk holds up");
        // The log must not truncate its files, or release them to another process, while a writer is active.
        let egresses = self.clone();
        let _ = sync::spawn("millpond-close".into(), move || {
            while !egresses.context.gate.close(|| true) {
                std::thread::sleep(STALLED_DISK_POLL);
            }
            egresses.wal.iter().for_each(|wal| wal.close(&|| false));
        });
    }

    pub(crate) fn close(self: &Arc<Self>, timeout: Duration, cancel: bool) -> Result<Report> {
        self.context.check_process()?;
        sync::may_wait(if cancel { "cancel" } else { "close" })?;
        let start = sync::now();
        let gate_has_emptied = self.close_gate(start, timeout, cancel);
        if cancel {
            self.context.cancel();
            self.queues.iter().for_each(|queue| queue.give_up(&Context::cancelled()));
        }
        self.wake();
        self.wal.iter().for_each(|wal| wal.drain());
        // `error_output` closes last, since the other egresses may have rows for it until they end. One of
        // them may use up the deadline, so `error_output` starts on its rows now, and gets a moment more to
        // end.
        let mut deadline = start.saturating_add(timeout);
        if deadline != NEVER {
            self.queues[self.routed()..].iter().for_each(|queue| queue.request_sync());
        }
        for group in [0..self.routed(), self.routed()..self.queues.len()] {
            // An egress that a log feeds begins to drain by itself, once it has been fed every record.
            self.queues[group.start.max(self.logged())..group.end]
                .iter()
                .for_each(|queue| queue.begin_drain());
            // A best-effort egress can use the time that the others take, so it comes after them.
            let mut group = Vec::from_iter(group);
            group.sort_by_key(|&index| !self.queues[index].batching.required);
            for index in group {
                if index == self.routed() {
                    deadline = deadline.max(sync::now() + GRACE);
                }
                let gone = self.queues[index].finish(start, deadline);
                // The thread of a sink that has not returned is detached, and keeps what it uses alive.
                let thread = self.threads.lock()[index].take();
                if let Some(thread) = thread.filter(|_| gone) {
                    let _ = thread.join();
                }
            }
        }
        self.close_log(gate_has_emptied, deadline);
        let [published, ..] = self.context.gate.counts();
        self.context.layouts.names.conclude(published, &self.context.log);
        drop(self.pause_watch.lock().take());
        let kept = std::mem::take(&mut *self.kept.lock());
        drop(kept);
        Ok(self.report())
    }
}
