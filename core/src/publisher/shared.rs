//! What a publisher shares with its pipeline: the gate, the egresses, and the limits of its waits.

use std::sync::Arc;
use std::time::Duration;

use crate::context::Context;
use crate::egress::{Lane, Queue, WaitLimit};
use crate::gate::{Pass, Presence, each};
use crate::sync::Ordering;
use crate::{Error, Result};

/// What a publisher needs to be let in, apart from its lanes so that both can be borrowed.
pub(crate) struct PublisherShared {
    pub context: Arc<Context>,
    pub(super) presence: Arc<Presence>,
    /// Those that records are routed to, then `error_output`.
    pub(super) queues: Arc<[Arc<Queue>]>,
    pub(super) timeout: Option<Duration>,
}

impl PublisherShared {
    pub(super) fn new(context: Arc<Context>, queues: Arc<[Arc<Queue>]>) -> Self {
        Self { presence: context.gate.join(), context, queues, timeout: None }
    }

    pub(super) fn interrupter(&self) -> Interrupter {
        Interrupter {
            context: self.context.clone(),
            presence: self.presence.clone(),
            queues: self.queues.clone(),
        }
    }

    #[inline(always)]
    pub(crate) fn wait_limit(&self, waits: bool) -> WaitLimit<'_> {
        WaitLimit { waits, timeout: self.timeout, interrupted: &self.presence.interrupted, deadline: None }
    }

    /// Why the gate is shut for some of `wanted`.
    #[cold]
    fn refusal(&self, wanted: u64) -> Error {
        match each(self.context.gate.shut_among(wanted)).next() {
            Some(ended) if !self.context.gate.is_closed() => self.queues[ended].error(),
            _ => Context::closed(),
        }
    }

    /// Waits for room in the lanes of `wanted`. Returns those that have it; the others drop.
    #[inline(always)]
    pub(super) fn secure(&self, lanes: &mut [Lane], wanted: u64, wait_limit: &mut WaitLimit) -> Result<u64> {
        if self.context.gate.shut_among(wanted) != 0 {
            return Err(self.refusal(wanted));
        }
        each(wanted).try_fold(0, |roomy, lane| Ok(roomy | u64::from(lanes[lane].secure(wait_limit)?) << lane))
    }

    #[inline(always)]
    pub(super) fn enter(&self, wanted: u64) -> Result<Pass<'_>> {
        self.context.gate.enter(&self.presence, wanted).ok_or_else(|| self.refusal(wanted))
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
    presence: Arc<Presence>,
    queues: Arc<[Arc<Queue>]>,
}

impl Interrupter {
    /// Makes the wait that is going on, or else the next one, fail with `Interrupted`.
    pub fn interrupt(&self) {
        // The locks that `wake` takes order this before a waiter's next look.
        self.presence.interrupted.store(true, Ordering::Relaxed);
        if !self.context.is_forked() {
            self.queues.iter().for_each(|queue| queue.wake());
            self.context.wake_pause();
        }
    }

    /// Takes back an interruption that no wait has met.
    pub fn clear(&self) {
        self.presence.interrupted.store(false, Ordering::Relaxed);
    }
}

impl std::fmt::Debug for Interrupter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Interrupter").finish_non_exhaustive()
    }
}
