//! The state that an egress's lock guards, with a method for each transition.
//!
//! ```text
//!               cut            give                   confirm
//! LaneBuffers ───────► Cuts ─────────► Unconfirmed ───────────► RecordCounts
//!      └─────────────────┴─── abandon ──────┴────────────────────────┘
//! ```
//!
//! An accepted record is in exactly one of these four places, which is why a report adds up. No transition
//! waits, wakes a thread or runs the host's code. A transition notes which threads to wake, and returns the
//! acks that the caller must settle once the lock is free.
//!
//! | file | transitions |
//! |---|---|
//! | `cutting.rs` | From the lanes into the queue |
//! | `writing.rs` | From the queue through the sink |
//! | `syncing.rs` | Asking the sink to confirm |
//! | `ending.rs` | Draining, closing and abandoning |
//! | `report.rs` | None. It counts the records in all four places. |

mod cutting;
mod ending;
mod report;
mod syncing;
mod writing;

use std::sync::Arc;
use std::time::Duration;

pub(super) use ending::Abandoned;
pub(super) use writing::LeftOut;

use super::account::RecordCounts;
use super::activity::Activity;
use super::batching::BatchingOptions;
use super::buffer::LaneBuffers;
use super::cuts::Cuts;
use super::health::Health;
use super::phase::Phase;
use super::unconfirmed::Unconfirmed;
use crate::context::Context;
use crate::{EgressReport, Error};

/// The threads to wake once the lock is free.
#[derive(Default)]
pub(super) struct WakeUps {
    pub worker: bool,
    /// Publishers and closing threads.
    pub waiters: bool,
}

pub(super) struct QueueState {
    batching: BatchingOptions,
    context: Arc<Context>,
    phase: Phase,
    buffers: LaneBuffers,
    cuts: Cuts,
    unconfirmed: Unconfirmed,
    account: RecordCounts,
    activity: Activity,
    health: Health,
    /// Whether the sink holds rows until a time of its own, as a file that ends at a certain age does.
    confirms_on_schedule: bool,
    /// Whether the sink must be asked to confirm all the flushes that it holds.
    sync_wanted: bool,
    /// How many cuts somebody has asked to have confirmed.
    sync_asked: u64,
    /// How many threads are running this egress's ack hooks.
    in_hooks: usize,
    wake: WakeUps,
}

impl QueueState {
    pub(super) fn new(name: &str, batching: &BatchingOptions, context: Arc<Context>) -> Self {
        Self {
            batching: batching.clone(),
            context,
            phase: Phase::Open,
            buffers: LaneBuffers::default(),
            cuts: Cuts::new(batching),
            unconfirmed: Unconfirmed::default(),
            account: RecordCounts::new(name, !batching.required),
            activity: Activity::default(),
            health: Health::default(),
            confirms_on_schedule: false,
            sync_wanted: false,
            sync_asked: 0,
            in_hooks: 0,
            wake: WakeUps::default(),
        }
    }

    pub(super) fn phase(&self) -> Phase {
        self.phase
    }

    pub(super) fn cuts(&self) -> &Cuts {
        &self.cuts
    }

    pub(super) fn unconfirmed(&self) -> &Unconfirmed {
        &self.unconfirmed
    }

    /// The counts of the records that were accepted, and of those whose outcome is known.
    pub(super) fn figures(&self) -> &EgressReport {
        self.account.figures()
    }

    pub(super) fn activity(&self) -> &Activity {
        &self.activity
    }

    /// `Activity` holds no records, so other files may change it directly.
    pub(super) fn activity_mut(&mut self) -> &mut Activity {
        &mut self.activity
    }

    pub(super) fn health(&self) -> &Health {
        &self.health
    }

    /// `Health` holds no records, so other files may change it directly.
    pub(super) fn health_mut(&mut self) -> &mut Health {
        &mut self.health
    }

    /// Since when the sink has been failing, or inside one call, with no progress.
    pub(super) fn stuck_since(&self) -> Option<Duration> {
        let since = self.health.failing_since().or(self.activity.in_call_since())?;
        Some(since.max(self.activity.last_progress()))
    }

    /// Whether the sink has been stuck for as long as the stall limit.
    pub(super) fn is_stalled(&self, now: Duration) -> bool {
        !self.phase.has_ended()
            && self.stuck_since().is_some_and(|since| now >= since.saturating_add(self.batching.drain_stall))
    }

    /// Whether the first cut is past `max_age`.
    pub(super) fn is_first_too_old(&self, now: Duration) -> bool {
        let limit = self.batching.max_age.zip(self.cuts.first_published());
        limit.is_some_and(|(max_age, published)| published.age(now) > max_age)
    }

    /// How long after an open buffer was last empty its oldest row is assumed to have arrived. `max_age` is a
    /// promise, so with it the earliest time is assumed. Without it the next tick is assumed, so that the
    /// stats overstate no age.
    fn lateness(&self) -> Duration {
        if self.batching.max_age.is_some() { Duration::ZERO } else { self.batching.tick_interval() }
    }

    pub(super) fn is_running_hooks(&self) -> bool {
        self.in_hooks > 0
    }

    pub(super) fn why_ended(&self) -> Error {
        self.figures().error.clone().unwrap_or_else(Context::closed)
    }

    /// When a wait that began at `since` reaches the stall limit.
    pub(super) fn stalls_at(&self, since: Duration) -> Duration {
        since.max(self.activity.last_progress()).saturating_add(self.batching.drain_stall)
    }

    /// Whether the first `cuts` cuts are confirmed, and their acks have run.
    pub(super) fn has_confirmed(&self, cuts: u64) -> bool {
        !self.phase.has_abandoned_any_of(cuts)
            && self.cuts.written() >= cuts
            && self.unconfirmed.first_cut().is_none_or(|first| first >= cuts)
    }

    pub(super) fn is_sync_asked_for(&self, cut: u64) -> bool {
        cut < self.sync_asked
    }

    pub(super) fn take_wake(&mut self) -> WakeUps {
        std::mem::take(&mut self.wake)
    }

    /// Makes every waiting thread check again whether its wait is over.
    pub(super) fn wake_waiters(&mut self) {
        self.wake.waiters = true;
    }

    fn wake_worker(&mut self) {
        self.wake.worker |= self.activity.wake();
    }
}
