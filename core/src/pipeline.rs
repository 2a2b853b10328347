//! A set of egresses with their threads, opened once and closed once.

use std::sync::Arc;
use std::time::Duration;

use crate::column::row::describe;
use crate::context::{Context, EgressCheck};
use crate::egress::{Queue, Worker};
use crate::egresses::Egresses;
use crate::layout::Layouts;
use crate::projection::Projector;
use crate::route::{Filter, watch_names};
use crate::sync::{self, AtomicBool, JoinHandle, Mutex, NEVER, Ordering};
use crate::wal::Feeder;
use crate::{
    EgressOptions, Error, Layout, Logger, Options, Publisher, RawField, RawLayout, Report, Result, Row,
    Simulation, SimulationOptions,
};

/// A set of egresses with their threads. Any thread may use it.
///
/// Dropping the pipeline closes it, and so does a normal exit of the process. Nobody reads the report then,
/// so a loss is only logged.
pub struct Pipeline {
    egresses: Arc<Egresses>,
    simulation: Option<SimulationOptions>,
    simulation_taken: AtomicBool,
}

impl Pipeline {
    #[doc(hidden)]
    pub fn open(options: Options) -> Result<Self> {
        let pipeline = Self::open_with(options, |name, worker| {
            sync::spawn(format!("millpond-{}", crate::one_line(name)), || worker.run()).map(Some)
        })?;
        crate::exit::close_at_exit(&pipeline.egresses);
        Ok(pipeline)
    }

    /// Opens a pipeline, and passes each egress's worker to `start`, which runs it.
    pub(crate) fn open_with(
        options: Options,
        mut start: impl FnMut(&str, Worker) -> std::io::Result<Option<JoinHandle<()>>>,
    ) -> Result<Self> {
        options.check()?;
        let Options { egress, error_output, simulation, log, on_flush, limits, wal, json_lines } = options;
        let go_live_at = simulation.as_ref().and_then(|simulation| simulation.go_live_at);
        let filter = |EgressOptions { name, when, .. }: &EgressOptions| {
            Filter::new(when.clone(), go_live_at).map_err(|error| error.at_egress(name))
        };
        let projector = |EgressOptions { name, columns, .. }: &EgressOptions| {
            Projector::new(columns, json_lines).map_err(|error| error.at_egress(name))
        };
        let projectors = egress.iter().chain(&error_output).map(projector).collect::<Result<Vec<_>>>()?;
        let names = watch_names(egress.iter().chain(&error_output));
        let layouts = Layouts::new(egress.iter().map(filter).collect::<Result<_>>()?, names, wal.is_some());
        let check = |(egress, EgressOptions { name, sink, batching, .. }): (usize, &EgressOptions)| {
            // A best-effort egress may neither hold up nor fail the declaration of a layout.
            if !batching.required {
                return None;
            }
            Some(EgressCheck { egress, name: name.clone(), check: sink.table_check()? })
        };
        let checks = egress.iter().enumerate().filter_map(check).collect();
        let context = Arc::new(Context::new(layouts, limits, log, on_flush, simulation.is_some(), checks));
        let pause_watch = crate::lock::Mutex::new(sync::watch_for_pauses());

        let queue = |index, egress: &EgressOptions, errors| {
            Queue::new(egress.name.clone(), egress.batching.clone(), index, context.clone(), errors)
        };
        let errors = error_output.as_ref().map(|errors| queue(egress.len(), errors, None));
        let mut queues: Vec<_> =
            egress.iter().enumerate().map(|(index, egress)| queue(index, egress, errors.as_ref())).collect();
        queues.extend(errors.clone());

        let mut threads = Vec::new();
        let all = egress.into_iter().chain(error_output).zip(projectors);
        for ((EgressOptions { name, sink, opener, .. }, projector), queue) in all.zip(&queues) {
            match start(&name, Worker::new(queue.clone(), sink, opener, projector)) {
                Ok(thread) => threads.push(thread),
                Err(error) => {
                    queues.iter().for_each(|queue| queue.give_up(&Context::cancelled()));
                    let message = format!("cannot start the thread of egress {name:?}: {error}");
                    return Err(Error::limit(message).with_egress(&name).with_source(error));
                }
            }
        }
        let egresses = Arc::new(Egresses {
            context,
            queues: queues.into(),
            wal,
            threads: Mutex::new(threads),
            pause_watch,
            kept: crate::lock::Mutex::default(),
            rescued: 0.into(),
            repaired: 0.into(),
        });
        if let Some(wal) = &egresses.wal {
            let feeders = egresses.queues[..egresses.routed()].iter().cloned().map(Feeder).collect();
            wal.start(feeders).inspect_err(|_| drop(egresses.close(NEVER, true)))?;
        }
        Ok(Self { egresses, simulation, simulation_taken: AtomicBool::new(false) })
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
        let context = &self.egresses.context;
        context.check_process()?;
        context.declare(table, fields, size)
    }

    /// A handle for one thread to publish with.
    pub fn publisher(&self) -> Result<Publisher> {
        self.new_publisher(false)
    }

    fn new_publisher(&self, simulation: bool) -> Result<Publisher> {
        let Egresses { context, queues, wal, .. } = &*self.egresses;
        context.check_open()?;
        let writer = wal.as_ref().map(|wal| wal.writer(simulation)).transpose()?;
        Publisher::new(context.clone(), queues.clone(), writer, simulation)
    }

    /// The pipeline's one simulation, whose clock starts now, at 0.
    pub fn simulation(&self) -> Result<Simulation> {
        let settings = self
            .simulation
            .as_ref()
            .ok_or_else(|| Error::config("the configuration has no `simulation` section"))?;
        if self.simulation_taken.swap(true, Ordering::Relaxed) {
            return Err(Error::invalid("a pipeline has one simulation, and it has been started"));
        }
        Simulation::new(self.new_publisher(true)?, settings)
    }

    /// The report so far, with the depth of each queue. It is empty in the child of a fork.
    pub fn stats(&self) -> Report {
        if self.egresses.context.is_forked() { Report::default() } else { self.egresses.report() }
    }

    /// [`Self::stats`] as a function that does not keep the pipeline open.
    #[doc(hidden)]
    pub fn stats_reader(&self) -> impl Fn() -> Report + Send + Sync + use<> {
        let egresses = Arc::downgrade(&self.egresses);
        move || egresses.upgrade().map(|egresses| egresses.report()).unwrap_or_default()
    }

    /// Adds to the report the rows in which a stream's decoder has rescued a value, or repaired text.
    #[doc(hidden)]
    pub fn count_decoded(&self, rescued: usize, repaired: usize) {
        self.egresses.rescued.fetch_add(rescued as u64, Ordering::Relaxed);
        self.egresses.repaired.fetch_add(repaired as u64, Ordering::Relaxed);
    }

    /// Drops `value` at the end of close.
    #[doc(hidden)]
    pub fn keep_until_closed(&self, value: impl Send + 'static) {
        self.egresses.kept.lock().push(Box::new(value));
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
        self.egresses.close(timeout, false).and_then(Error::unless_complete)
    }

    /// Stops at once, aborts the acks of all unconfirmed records, and returns the final report. A loss does
    /// not make this call fail. It also ends a close that another thread is waiting in.
    pub fn cancel(&self) -> Result<Report> {
        self.egresses.close(NEVER, true)
    }

    /// Asks every sink to confirm the records that have been published so far. It does not wait.
    #[doc(hidden)]
    pub fn request_sync(&self) {
        if !self.egresses.context.is_forked() {
            // With a log, a source waits only for the log's sync, and for `error_output` to confirm its
            // rejected lines.
            self.egresses.wal.iter().for_each(|wal| wal.request_sync());
            self.egresses.queues[self.egresses.logged()..].iter().for_each(|queue| queue.request_sync());
        }
    }

    #[doc(hidden)]
    pub fn has_error_output(&self) -> bool {
        self.egresses.queues.len() > self.egresses.routed()
    }

    #[doc(hidden)]
    pub fn log(&self) -> &Logger {
        &self.egresses.context.log
    }

    /// Fails in the child of a fork.
    #[doc(hidden)]
    pub fn check_process(&self) -> Result<()> {
        self.egresses.context.check_process()
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        if self.egresses.context.is_forked() {
            // The child must touch neither the parent's threads nor its sinks.
            std::mem::forget(self.egresses.clone());
        } else if !self.egresses.context.gate.is_closed() && self.egresses.close(NEVER, false).is_err() {
            // The pipeline was dropped inside a sink or a hook, for which close would wait, so another thread
            // closes it.
            let egresses = self.egresses.clone();
            let _ = sync::spawn("millpond-close".into(), move || drop(egresses.close(NEVER, false)));
        }
    }
}

impl std::fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Pipeline")
            .field(&self.egresses.queues.iter().map(|queue| &queue.name).collect::<Vec<_>>())
            .finish()
    }
}
