//! What a publisher shares with its pipeline: the gate, the egresses, and the limits of its waits.

use std::sync::Arc;
use std::time::Duration;

use crate::context::Context;
use crate::egress::{Lane, Queue, WaitLimit};
use crate::gate::{Pass, PublisherStatus, each};
use crate::sync::Ordering;
use crate::{Error, Result};

/// The part of a publisher that passes the gate and waits. It is separate from the lanes, so that both can be
/// borrowed at once.
pub(crate) struct PublisherShared {
    pub context: Arc<Context>,
    pub(super) status: Arc<PublisherStatus>,
    /// The queues of the egresses that records are routed to, and then the queue of `error_output`.
    pub(super) queues: Arc<[Arc<Queue>]>,
    pub(super) timeout: Option<Duration>,
}

impl PublisherShared {
    pub(super) fn new(context: Arc<Context>, queues: Arc<[Arc<Queue>]>) -> Self {
        Self { status: context.gate.join(), context, queues, timeout: None }
    }

    pub(super) fn interrupter(&self) -> Interrupter {
        Interrupter {
            context: self.context.clone(),
            status: self.status.clone(),
            queues: self.queues.clone(),
        }
    }

    #[inline(always)]
    pub(crate) fn wait_limit(&self, waits: bool) -> WaitLimit<'_> {
        WaitLimit { waits, timeout: self.timeout, interrupted: &self.status.interrupted, deadline: None }
    }

    /// The error for a record that the gate refuses, because of close or because an egress of `wanted` has
    /// ended.
    #[cold]
    fn refusal(&self, wanted: u64) -> Error {
        match each(self.context.gate.shut_among(wanted)).next() {
            Some(ended) if !self.context.gate.is_closed() => self.queues[ended].error(),
            _ => Context::closed(),
        }
    }

    /// Waits for room in the lanes of `wanted`, and returns the set that has room. The other lanes drop the
    /// record.
    #[inline(always)]
    pub(super) fn secure(&self, lanes: &mut [Lane], wanted: u64, wait_limit: &mut WaitLimit) -> Result<u64> {
        if self.context.gate.shut_among(wanted) != 0 {
            return Err(self.refusal(wanted));
        }
        let mut with_room = 0;
        for lane in each(wanted) {
            with_room |= u64::from(lanes[lane].secure(wait_limit)?) << lane;
        }
        Ok(with_room)
    }

    #[inline(always)]
    pub(super) fn enter(&self, wanted: u64) -> Result<Pass<'_>> {
        self.context.gate.enter(&self.status, wanted).ok_or_else(|| self.refusal(wanted))
    }

    /// Fails after a fork or close.
    pub(crate) fn check_open(&self) -> Result<()> {
        self.context.check_open()
    }
}

/// Ends the waits of one publisher or simulation, from any thread.
#[derive(Clone)]
pub struct Interrupter {
    context: Arc<Context>,
    status: Arc<PublisherStatus>,
    queues: Arc<[Arc<Queue>]>,
}

impl Interrupter {
    /// Makes the current wait, or else the next one, fail with `Interrupted`.
    pub fn interrupt(&self) {
        // The locks that `wake` takes order this store before a waiter's next check.
        self.status.interrupted.store(true, Ordering::Relaxed);
        if !self.context.is_forked() {
            self.queues.iter().for_each(|queue| queue.wake());
            self.context.wake_pause();
        }
    }

    /// Withdraws an interruption that has not yet ended a wait.
    pub fn clear(&self) {
        self.status.interrupted.store(false, Ordering::Relaxed);
    }
}

impl std::fmt::Debug for Interrupter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Interrupter").finish_non_exhaustive()
    }
}
