//! The state that a pipeline's publishers and egresses all share.

use std::sync::Arc;
use std::time::Duration;

use crate::column::LayoutShape;
use crate::gate::Gate;
use crate::layout::{Layouts, Origin};
use crate::os::Process;
use crate::route::RecordTest;
use crate::sync::{self, AtomicBool, AtomicU64, Condvar, Mutex, Ordering, Padded};
use crate::{Error, ErrorKind, Flush, Limits, Logger, RawField, RawLayout, Result};

/// Sees each flush once, with its egress's name, before the sink does.
pub type Observer = Arc<dyn Fn(&str, &Flush) + Send + Sync>;

/// Says whether a sink can take the rows of a table, given its name. See
/// [`Sink::table_check`](crate::Sink::table_check).
pub type TableCheck = Box<dyn Fn(&str) -> Result<()> + Send + Sync>;

pub(crate) struct Context {
    pub gate: Gate,
    pub layouts: Layouts,
    pub limits: Limits,
    pub log: Logger,
    pub process: Process,
    /// A publisher waits on this condition variable to keep a simulation's pace, or while a log is full.
    pub pause: Pause,
    /// Simulation time in nanoseconds, if there is a simulation.
    pub simulated: Option<Padded<AtomicU64>>,
    /// Set once close has stopped waiting for a publisher that is inside the gate.
    pub left_behind: std::sync::atomic::AtomicBool,
    cancelled: AtomicBool,
    opened: Duration,
    on_flush: Option<Observer>,
    table_checks: Vec<EgressCheck>,
}

/// A condition variable with a lock that guards no data, for a sleep that another thread can end.
#[derive(Default)]
pub(crate) struct Pause {
    pub lock: Mutex<()>,
    pub woken: Condvar,
}

/// A sink's check of table names, with the position and the name of its egress.
pub(crate) struct EgressCheck {
    pub egress: usize,
    pub name: String,
    pub check: TableCheck,
}

impl Context {
    pub(crate) fn new(
        layouts: Layouts,
        limits: Limits,
        log: Logger,
        on_flush: Option<Observer>,
        simulated: bool,
        table_checks: Vec<EgressCheck>,
    ) -> Self {
        Self {
            gate: Gate::new(),
            layouts,
            limits,
            log,
            process: Process::current(),
            pause: Pause::default(),
            simulated: simulated.then(Padded::default),
            left_behind: false.into(),
            cancelled: AtomicBool::new(false),
            opened: sync::wall(),
            on_flush,
            table_checks,
        }
    }

    pub(crate) fn closed() -> Error {
        Error::new(ErrorKind::Closed, "the pipeline is closed")
    }

    pub(crate) fn cancelled() -> Error {
        Error::new(ErrorKind::Cancelled, "the pipeline was cancelled")
    }

    /// Waiting threads see the flag through a queue's lock.
    pub(crate) fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub(crate) fn is_forked(&self) -> bool {
        !self.process.is_current()
    }

    /// Fails in the child of a fork. Call it before taking any lock, since the child may have inherited a
    /// held lock.
    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        if self.is_forked() {
            let message = "the pipeline belongs to the parent of this process; open another one after fork";
            return Err(Error::new(ErrorKind::Forked, message));
        }
        Ok(())
    }

    /// Fails after a fork or close.
    pub(crate) fn check_open(&self) -> Result<()> {
        self.check_process()?;
        if self.gate.is_closed() { Err(Self::closed()) } else { Ok(()) }
    }

    /// How many egresses there are, without `error_output`.
    pub(crate) fn routed(&self) -> usize {
        self.layouts.filters.len()
    }

    /// Declares a layout of the host's.
    pub(crate) fn declare(&self, table: &str, fields: &[RawField], size: usize) -> Result<RawLayout> {
        self.declare_from(Origin::Declared, table, fields, size)
    }

    /// Declares a layout, once each sink that may get its rows has accepted the table's name.
    pub(crate) fn declare_from(
        &self,
        origin: Origin,
        table: &str,
        fields: &[RawField],
        size: usize,
    ) -> Result<RawLayout> {
        // An invalid layout skips the sinks' checks, and gets its own error below.
        if !self.table_checks.is_empty() && !table.is_empty() && fields.len() <= self.limits.max_columns {
            let shape = LayoutShape::compile(0, table, fields, size, self.limits.max_columns)?;
            for EgressCheck { egress, name, check } in &self.table_checks {
                let test = self.layouts.filters[*egress].for_shape(&shape, &self.layouts.names);
                if !matches!(test, RecordTest::Known([false, false])) {
                    sync::callback("the sink's check of a table", || check(table))
                        .map_err(|error| error.at_egress(name))?;
                }
            }
        }
        self.layouts.declare(table, fields, size, &self.limits, origin)
    }

    pub(crate) fn shape(&self, id: u32) -> Arc<LayoutShape> {
        self.layouts.shape(id)
    }

    /// The time that a flush reports.
    pub(crate) fn seconds(&self) -> f64 {
        match &self.simulated {
            Some(nanos) => nanos.0.load(Ordering::Relaxed) as f64 / 1e9,
            None => sync::wall().saturating_sub(self.opened).as_secs_f64(),
        }
    }

    /// Warns about configured fields that the early records lack. Returns whether to check again later.
    pub(crate) fn review_names(&self) -> bool {
        let [published, ..] = self.gate.counts();
        self.layouts.names.review(published, &self.log)
    }

    /// Shows a flush to the watch for missing fields, and to the host's observer.
    pub(crate) fn observe(&self, index: usize, egress: &str, flush: &Flush) {
        self.layouts.names.see_flush(index, flush);
        if let Some(observer) = &self.on_flush {
            observer(egress, flush);
        }
    }

    pub(crate) fn wake_pause(&self) {
        let Pause { lock, woken } = &self.pause;
        let _guard = lock.lock();
        woken.notify_all();
    }
}
