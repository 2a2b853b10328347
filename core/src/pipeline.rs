//! A set of egresses with their threads, opened once and closed once.

use std::sync::Arc;
use std::time::Duration;

use crate::column::row::describe;
use crate::context::{Context, EgressCheck};
use crate::egress::{GRACE, Queue, Worker};
use crate::layout::Layouts;
use crate::route::{Filter, watch_names};
use crate::sync::{self, AtomicBool, JoinHandle, Mutex, NEVER, Ordering};
use crate::wal::{Feeder, Wal};
use crate::{
    Egress, Error, Layout, Logger, Options, Publisher, RawField, RawLayout, Report, Result, Row, Simulation,
    SimulationSettings, Stopwatch,
};

/// The least time that close gives a log for its last sync.
const LOG_GRACE: Duration = Duration::from_secs(10);
/// How far that may go past the deadline of a close, or past a cancel.
const LATE_LOG_GRACE: Duration = Duration::from_secs(1);
/// How often a thread looks whether a stalled disk has let a publisher go.
const STALLED_DISK_POLL: Duration = Duration::from_millis(20);

/// A set of egresses with their threads. Any thread may use it.
///
/// Dropping it closes it, with nobody to read the report; a loss is then only logged. So does a
/// normal exit of the process.
pub struct Pipeline(Arc<Egresses>);

pub(crate) struct Egresses {
    pub context: Arc<Context>,
    /// Those that records are routed to, then `error_output`.
    pub queues: Vec<Arc<Queue>>,
    pub wal: Option<Box<dyn Wal>>,
    threads: Mutex<Vec<Option<JoinHandle<()>>>>,
    simulation: Option<SimulationSettings>,
    simulation_taken: AtomicBool,
    /// Kept until close, so that the engine's timers leave out pauses of the process.
    pause_watch: crate::lock::Mutex<Option<Stopwatch>>,
}

impl Pipeline {
    #[doc(hidden)]
    pub fn open(options: Options) -> Result<Self> {
        let pipeline = Self::open_with(options, |name, worker| {
            sync::spawn(format!("millpond-{}", crate::one_line(name)), || worker.run()).map(Some)
        })?;
        crate::exit::close_at_exit(&pipeline.0);
        Ok(pipeline)
    }

    /// `start` gets each egress's worker to run.
    pub(crate) fn open_with(
        options: Options,
        mut start: impl FnMut(&str, Worker) -> std::io::Result<Option<JoinHandle<()>>>,
    ) -> Result<Self> {
        options.check()?;
        let Options { egress, error_output, simulation, log, on_flush, limits, wal } = options;
        let go_live_at = simulation.as_ref().and_then(|simulation| simulation.go_live_at);
        let filter = |Egress { name, when, .. }: &Egress| {
            Filter::new(when.clone(), go_live_at).map_err(|error| error.at_egress(name))
        };
        let names = watch_names(egress.iter().chain(&error_output));
        let layouts = Layouts::new(egress.iter().map(filter).collect::<Result<_>>()?, names, wal.is_some());
        let check = |(egress, Egress { name, sink, .. }): (usize, &Egress)| {
            Some(EgressCheck { egress, name: name.clone(), check: sink.table_check()? })
        };
        let checks = egress.iter().enumerate().filter_map(check).collect();
        let context = Arc::new(Context::new(layouts, limits, log, on_flush, simulation.is_some(), checks));
        let pause_watch = crate::lock::Mutex::new(sync::watch_for_pauses());

        let queue = |index, egress: &Egress, errors| {
            Queue::new(egress.name.clone(), egress.batching.clone(), index, context.clone(), errors)
        };
        let errors = error_output.as_ref().map(|errors| queue(egress.len(), errors, None));
        let mut queues: Vec<_> =
            egress.iter().enumerate().map(|(index, egress)| queue(index, egress, errors.as_ref())).collect();
        queues.extend(errors.clone());

        let mut threads = Vec::new();
        for (Egress { name, sink, .. }, queue) in egress.into_iter().chain(error_output).zip(&queues) {
            match start(&name, Worker::new(queue.clone(), sink)) {
                Ok(thread) => threads.push(thread),
                Err(error) => {
                    queues.iter().for_each(|queue| queue.give_up(&Context::cancelled()));
                    let message = format!("cannot start the thread of egress {name:?}: {error}");
                    return Err(Error::limit(message).with_egress(&name).with_source(error));
                }
            }
        }
        let (threads, simulation_taken) = (Mutex::new(threads), AtomicBool::new(false));
        let egresses =
            Arc::new(Egresses { context, queues, wal, threads, simulation, simulation_taken, pause_watch });
        if let Some(wal) = &egresses.wal {
            let feeders = egresses.queues[..egresses.routed()].iter().cloned().map(Feeder).collect();
            wal.start(feeders).inspect_err(|_| drop(egresses.close(NEVER, true)))?;
        }
        Ok(Self(egresses))
    }

    /// Declares that rows of type `T` go to `table`. Fails if another layout of that table has a
    /// column of the same name and another type, or if a sink refuses the table's name.
    pub fn layout<T: Row>(&self, table: &str) -> Result<Layout<T>> {
        let (fields, size) = describe::<T>()?;
        self.raw_layout(table, &fields, size).map(Layout::new)
    }

    /// Declares a struct of `size` bytes by its fields' offsets.
    #[doc(hidden)]
    pub fn raw_layout(&self, table: &str, fields: &[RawField], size: usize) -> Result<RawLayout> {
        let context = &self.0.context;
        context.check_process()?;
        context.declare(table, fields, size)
    }

    /// A handle for one thread to publish with.
    pub fn publisher(&self) -> Result<Publisher> {
        Publisher::new(self.0.clone(), false)
    }

    /// The pipeline's one simulation, whose clock starts now, at 0.
    pub fn simulation(&self) -> Result<Simulation> {
        let settings = self
            .0
            .simulation
            .as_ref()
            .ok_or_else(|| Error::config("the configuration has no `simulation` section"))?;
        if self.0.simulation_taken.swap(true, Ordering::Relaxed) {
            return Err(Error::invalid("a pipeline has one simulation, and it has been started"));
        }
        Simulation::new(Publisher::new(self.0.clone(), true)?, settings)
    }

    /// The report so far, with the depth of each queue. It is empty in the child of a fork.
    pub fn stats(&self) -> Report {
        if self.0.context.is_forked() { Report::default() } else { self.0.report() }
    }

    /// Stops accepting records, writes all that were accepted, and returns the final report.
    ///
    /// It waits for each sink while that makes progress, and gives it up after
    /// `drain_stall_seconds` without any. Unless the report [is complete](Report::is_complete), it
    /// fails with `Incomplete`, and [`Error::report`] has the report. Calling it again gives the
    /// same result. It also fails inside a sink or an ack hook, and after a fork.
    pub fn close(&self) -> Result<Report> {
        self.close_within(NEVER)
    }

    /// Like [`Self::close`], but gives up whatever is not confirmed after `timeout`.
    pub fn close_within(&self, timeout: Duration) -> Result<Report> {
        self.0.close(timeout, false).and_then(Error::unless_complete)
    }

    /// Stops at once: aborts the acks of all that is not confirmed, and returns the final report.
    /// A loss is no failure here. It also ends a close that another thread is waiting in.
    pub fn cancel(&self) -> Result<Report> {
        self.0.close(NEVER, true)
    }

    /// Has every sink confirm what has been published so far. Does not wait.
    #[doc(hidden)]
    pub fn request_sync(&self) {
        if !self.0.context.is_forked() {
            // With a log, what a source waits for is the log's sync, and its rejected lines.
            self.0.wal.iter().for_each(|wal| wal.request_sync());
            self.0.queues[self.0.logged()..].iter().for_each(|queue| queue.request_sync());
        }
    }

    #[doc(hidden)]
    pub fn has_error_output(&self) -> bool {
        self.0.queues.len() > self.0.routed()
    }

    #[doc(hidden)]
    pub fn log(&self) -> &Logger {
        &self.0.context.log
    }

    /// Fails in the child of a fork.
    #[doc(hidden)]
    pub fn check_process(&self) -> Result<()> {
        self.0.context.check_process()
    }
}

impl Egresses {
    /// How many egresses there are, without `error_output`.
    pub(crate) fn routed(&self) -> usize {
        self.context.layouts.filters.len()
    }

    /// How many egresses, from the first, a log feeds.
    fn logged(&self) -> usize {
        if self.wal.is_some() { self.routed() } else { 0 }
    }

    /// Has every waiting call look again at why it waits.
    pub(crate) fn wake(&self) {
        self.queues.iter().for_each(|queue| queue.wake());
        self.context.wake_pause();
    }

    /// Whether a close or a cancel has run to its end.
    pub(crate) fn has_closed(&self) -> bool {
        self.pause_watch.lock().is_none()
    }

    pub(crate) fn report(&self) -> Report {
        let totals = |egress| Some(self.wal.as_ref().filter(|_| egress < self.routed())?.totals(egress));
        let line = |(egress, queue): (usize, &Arc<Queue>)| {
            let mut line = queue.report(|| totals(egress));
            line.error = line.error.or_else(|| self.context.layouts.names.failure(egress));
            line
        };
        let egress = self.queues.iter().enumerate().map(line).collect();
        let [published, unrouted, rejected] = self.context.gate.counts();
        Report { published, unrouted, rejected, egress, ..Report::default() }
    }

    /// How long close waits for the log's disk.
    fn log_stall(&self) -> Duration {
        self.queues.iter().map(|queue| queue.batching.drain_stall).fold(LOG_GRACE, Duration::max)
    }

    /// Closes the gate, and says whether every publisher has left it.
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
        // The log cannot cut its files short, or let another process have them, under a writer.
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
        // `error_output` goes last, since the others may have rows for it until they end.
        // One of them may use up the deadline, so it starts on what it has, and gets a moment to end.
        let mut deadline = start.saturating_add(timeout);
        if deadline != NEVER {
            self.queues[self.routed()..].iter().for_each(|queue| queue.request_sync());
        }
        for group in [0..self.routed(), self.routed()..self.queues.len()] {
            // An egress that a log feeds begins to drain when it has been fed all.
            self.queues[group.start.max(self.logged())..group.end]
                .iter()
                .for_each(|queue| queue.begin_drain());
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
        Ok(self.report())
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        if self.0.context.is_forked() {
            // The child must touch neither the parent's threads nor its sinks.
            std::mem::forget(self.0.clone());
        } else if !self.0.context.gate.is_closed() && self.0.close(NEVER, false).is_err() {
            // Dropped inside a sink or a hook, for which close would wait.
            let egresses = self.0.clone();
            let _ = sync::spawn("millpond-close".into(), move || drop(egresses.close(NEVER, false)));
        }
    }
}

impl std::fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Pipeline")
            .field(&self.0.queues.iter().map(|queue| &queue.name).collect::<Vec<_>>())
            .finish()
    }
}
