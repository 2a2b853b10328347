//! One thread's handle on a pipeline.
//!
//! Every record takes the same steps: evaluate the predicates, validate the record, secure room in each lane
//! that wants it, pass the gate, and write. The write cannot fail. So either all the egresses that want a
//! record get it or none does, and nothing is ever rolled back.

mod deliveries;
mod log_writer;
mod logged;
mod outlet;
mod routes;
mod rows;
mod shared;

use std::sync::Arc;
use std::time::Duration;

pub use log_writer::{Appended, Entry, WalWriter};
pub use rows::Partial;
pub use shared::Interrupter;
pub(crate) use shared::PublisherShared;

use self::outlet::Outlet;
use self::routes::Routes;
use crate::column::Scratch;
use crate::column::copy::Copier;
use crate::context::Context;
use crate::egress::{Lane, Queue, Streak};
use crate::layout::{Origin, Owner};
use crate::{RawField, RawLayout, Result, sync};

/// Publishes to a pipeline. It may move between threads; make one for each thread that publishes.
///
/// Each egress gets one publisher's records in the order in which they were published. Dropping
/// the publisher hands over what it has buffered, without waiting.
pub struct Publisher {
    /// One lane for each egress. The lane of `error_output` comes last.
    pub(crate) lanes: Vec<Lane>,
    pub(crate) shared: PublisherShared,
    outlet: Outlet,
    owner: Owner,
    copier: Copier,
    scratch: Scratch,
    routes: Routes,
}

impl Publisher {
    /// A pipeline that has a log gives each publisher a `writer`.
    pub(crate) fn new(
        context: Arc<Context>,
        queues: Arc<[Arc<Queue>]>,
        writer: Option<Box<dyn WalWriter>>,
        simulation: bool,
    ) -> Result<Self> {
        let publisher = Self {
            outlet: Outlet::new(writer, context.routed()),
            lanes: queues.iter().map(|queue| Lane::new(queue.clone(), !simulation, None)).collect(),
            owner: context.layouts.owner(simulation),
            shared: PublisherShared::new(context, queues),
            copier: Copier::detect(),
            scratch: Scratch::default(),
            routes: Routes::default(),
        };
        publisher.shared.check_open().map(|()| publisher)
    }

    /// Returns when all that this publisher has published is confirmed, or with the error of an
    /// egress that could not. It fails with `Stalled` after `drain_stall_seconds` without progress.
    pub fn flush(&mut self) -> Result<()> {
        self.shared.check_open()?;
        sync::may_wait("flush")?;
        self.outlet.flush(&self.shared, &mut self.lanes)
    }

    /// The first half of [`Self::flush`], which does not wait. Any publisher of the pipeline can then pass
    /// the result to [`Self::finish_flush`], and this publisher is free meanwhile. With a log it does nothing
    /// and returns `None`, since only this publisher knows which of its logged records are confirmed.
    #[doc(hidden)]
    pub fn begin_flush(&mut self) -> Result<Option<Vec<u64>>> {
        self.shared.check_open()?;
        let has_log = matches!(self.outlet, Outlet::Log(_));
        Ok((!has_log).then(|| self.lanes.iter_mut().map(Lane::begin_barrier).collect()))
    }

    /// Waits until each egress has confirmed as many cuts as [`Self::begin_flush`] gave for it.
    #[doc(hidden)]
    pub fn finish_flush(&mut self, cuts: &[u64]) -> Result<()> {
        sync::may_wait("flush")?;
        let mut wait_limit = self.shared.wait_limit(true);
        self.lanes.iter().zip(cuts).try_for_each(|(lane, &cuts)| lane.wait_confirmed(cuts, &mut wait_limit))
    }

    /// Declares a struct of `size` bytes whose fields a binding has learned from records. The binding must
    /// make sure that they agree with the earlier layouts of `table`.
    #[doc(hidden)]
    pub fn learned_layout(&self, table: &str, fields: &[RawField], size: usize) -> Result<RawLayout> {
        self.shared.check_open()?;
        self.shared.context.declare_from(Origin::Learned(self.owner), table, fields, size)
    }

    /// Whether a simulation's tick for an egress would take nothing.
    pub(crate) fn is_empty(&self, egress: usize) -> bool {
        self.outlet.is_empty(&self.shared, &self.lanes, egress)
    }

    /// Runs a simulation's tick for an egress.
    pub(crate) fn tick(&mut self, egress: usize, streak: &mut Streak) -> Result<()> {
        let rows = self.outlet.tick(&self.shared, &mut self.lanes, egress)?;
        self.lanes[egress].queue().count_tick(streak, rows);
        Ok(())
    }

    /// Sets how long each later call may wait before it fails with `TimedOut`. At first there is
    /// no limit but `drain_stall_seconds`.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.shared.timeout = timeout;
    }

    /// A handle with which another thread can end this publisher's waits.
    pub fn interrupter(&self) -> Interrupter {
        self.shared.interrupter()
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        if self.shared.context.is_forked() {
            // In the child of a fork their locks may be held for good, so they are leaked.
            std::mem::forget(std::mem::take(&mut self.lanes));
            std::mem::forget(std::mem::take(&mut self.outlet));
            return;
        }
        self.outlet.retire(&self.shared);
        self.shared.context.gate.retire(&self.shared.status);
    }
}

impl std::fmt::Debug for Publisher {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Publisher").finish_non_exhaustive()
    }
}
