//! All that an egress's lock guards, with a method for each transition.
//!
//! ```text
//!           cut            give                   confirm
//! Buffers ───────► Cuts ─────────► Unconfirmed ───────────► Account
//!    └───────────────┴─── abandon ──────┴─────────────────────┘
//! ```
//!
//! An accepted record is in exactly one of these four places, which is why a report adds up. No
//! transition waits, wakes a thread or runs the host's code. It notes who is to be woken, and
//! returns the acks that the caller must settle once the lock is free.

use std::sync::Arc;
use std::time::Duration;

use super::BatchingOptions;
use super::account::Account;
use super::activity::Activity;
use super::age::{PublishTime, earliest};
use super::buffer::{Buffer, Buffers, Parts, Rows, Slot};
use super::cuts::{Cuts, Work};
use super::health::Health;
use super::phase::Phase;
use super::unconfirmed::{Confirmation, Unconfirmed};
use crate::ack::{Ack, Share};
use crate::context::Context;
use crate::sync;
use crate::{EgressReport, EgressState, Error, ErrorKind, FlushReason};

/// So much may gather while the worker naps. It is still in the cache then.
const NAP_BYTES: usize = 256 << 10;

/// Who is to be woken once the lock is free.
#[derive(Default)]
pub(super) struct Wake {
    pub worker: bool,
    /// Publishers and closers.
    pub waiters: bool,
}

/// What an abandoned egress held. The caller drops the records, aborts the acks, and then calls
/// [`State::end_hooks`].
pub(super) struct Remains {
    pub records: Vec<Parts>,
    pub acks: Vec<Share>,
}

/// The rows of a flush that its sink left out on purpose.
#[derive(Clone, Copy, Default)]
pub(super) struct LeftOut {
    pub discarded: u64,
    /// Its table already had these.
    pub skipped: u64,
}

pub(super) struct State {
    batching: BatchingOptions,
    context: Arc<Context>,
    phase: Phase,
    buffers: Buffers,
    cuts: Cuts,
    unconfirmed: Unconfirmed,
    account: Account,
    activity: Activity,
    health: Health,
    /// Whether the sink holds rows until a time of its own, as a file that ends at a certain age does.
    confirms_on_schedule: bool,
    /// The sink is to confirm all that it holds.
    sync_wanted: bool,
    /// How many cuts somebody has asked to have confirmed.
    sync_asked: u64,
    /// How many threads are running this egress's ack hooks.
    in_hooks: usize,
    wake: Wake,
}

/// What anybody may read.
impl State {
    pub(super) fn new(name: &str, batching: &BatchingOptions, context: Arc<Context>) -> Self {
        Self {
            batching: batching.clone(),
            context,
            phase: Phase::Open,
            buffers: Buffers::default(),
            cuts: Cuts::new(batching),
            unconfirmed: Unconfirmed::default(),
            account: Account::new(name, !batching.required),
            activity: Activity::default(),
            health: Health::default(),
            confirms_on_schedule: false,
            sync_wanted: false,
            sync_asked: 0,
            in_hooks: 0,
            wake: Wake::default(),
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

    /// The figures that are final.
    pub(super) fn figures(&self) -> &EgressReport {
        self.account.figures()
    }

    pub(super) fn activity(&self) -> &Activity {
        &self.activity
    }

    /// It holds no records, so its transitions are its own.
    pub(super) fn activity_mut(&mut self) -> &mut Activity {
        &mut self.activity
    }

    pub(super) fn health(&self) -> &Health {
        &self.health
    }

    /// It holds no records, so its transitions are its own.
    pub(super) fn health_mut(&mut self) -> &mut Health {
        &mut self.health
    }

    /// Since when the sink has been failing, or inside one call, with no progress.
    pub(super) fn stuck_since(&self) -> Option<Duration> {
        let since = self.health.setback_since().or(self.activity.in_call_since())?;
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

    /// How long after an open buffer was empty its oldest row is taken to have come. `max_age` is a
    /// promise, so it takes the earliest time. The stats alone take the next tick, and so overstate no age.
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

    fn egress_state(&self, now: Duration) -> EgressState {
        if self.figures().error.is_some() || self.health.down_at().is_some() {
            EgressState::Failed
        } else if self.health.setback().is_some() && !self.phase.has_ended() || self.is_stalled(now) {
            EgressState::Retrying
        } else {
            EgressState::Healthy
        }
    }

    pub(super) fn report(&mut self, now: Duration) -> EgressReport {
        let lateness = self.lateness();
        let buffers = self.buffers.collect_all(&mut self.account);
        let oldest_open = buffers.filter_map(|buffer| buffer.report_published(now, lateness)).min();
        let (mut report, depth) = (self.figures().clone(), self.cuts.depth());
        (report.state, report.last_error) = (self.egress_state(now), self.health.last_error().cloned());
        (report.queued_batches, report.queued_bytes) = (depth.batches as u64, depth.bytes as u64);
        let unwritten = self.buffers.rows() + self.cuts.rows();
        if self.phase.has_ended() {
            *if report.best_effort { &mut report.dropped } else { &mut report.lost } += unwritten;
            return report;
        }
        report.pending += unwritten;
        // Rows that wait for the planned end of their file are on their way, and nobody can have read them.
        let waits_as_planned = self.confirms_on_schedule && report.state == EgressState::Healthy;
        *if waits_as_planned { &mut report.pending } else { &mut report.in_doubt } +=
            self.unconfirmed.rows_in_doubt();
        let oldest = earliest(oldest_open, earliest(self.cuts.oldest(), self.unconfirmed.oldest()));
        report.oldest_unconfirmed = oldest.map_or(Duration::ZERO, |published| published.age(now));
        report
    }

    /// Asserts the report's sum, unless the queue is so deep that counting would slow a test down.
    pub(super) fn assert_sum(&self) {
        if self.cuts.made() - self.cuts.written() + self.unconfirmed.len() as u64 <= 32 {
            let held = self.buffers.rows() + self.cuts.rows() + self.unconfirmed.rows_in_doubt();
            let figures = self.figures();
            assert_eq!(figures.accepted, figures.sum_of_fates() + held, "{figures}, and {held} held");
        }
    }

    pub(super) fn take_wake(&mut self) -> Wake {
        std::mem::take(&mut self.wake)
    }

    /// Has every waiter look again at what else could end its wait.
    pub(super) fn wake_waiters(&mut self) {
        self.wake.waiters = true;
    }

    fn wake_worker(&mut self) {
        self.wake.worker |= self.activity.rouse();
    }
}

/// From the lanes into the queue. `at` is the time that a cut reports, if that is not the clock's.
impl State {
    pub(super) fn add_lane(&mut self, buffer: Buffer) -> Slot {
        self.buffers.add(buffer)
    }

    pub(super) fn retire_lane(&mut self, slot: Slot) {
        self.cut(slot, FlushReason::Close, None);
        self.buffers.remove(slot);
    }

    /// A lane's buffer, with all that its publisher has committed.
    pub(super) fn buffer(&mut self, slot: Slot) -> &Buffer {
        self.buffers.collect(slot, &mut self.account)
    }

    /// The records that a log feeds into a lane from here on have waited for `age`.
    pub(super) fn note_logged_age(&mut self, slot: Slot, age: Duration) {
        self.buffers.collect(slot, &mut self.account).set_logged_at(PublishTime::before(sync::now(), age));
    }

    /// Starts the stall limit if the queue was empty. A sink that is being tried again gains no time by it.
    fn note_work(&mut self, now: Duration) {
        if self.cuts.is_empty() && self.health.setback().is_none() {
            self.activity.note_work(now);
        }
    }

    fn enqueue(&mut self, records: Parts, reason: FlushReason, at: Option<f64>, now: Duration) {
        self.note_work(now);
        let is_awaited = reason != FlushReason::Size || !records.shares.is_empty();
        self.cuts.push(records, reason, at.unwrap_or_else(|| self.context.seconds()), now);
        if !is_awaited {
            self.activity.note_batch(now);
        }
        let has_room = !self.cuts.is_half_full() && self.cuts.depth().bytes < NAP_BYTES;
        if is_awaited || !has_room || !self.activity.is_napping() {
            self.wake_worker();
        }
    }

    /// Cuts a lane's open buffer, if it has rows, and returns how many.
    pub(super) fn cut(&mut self, slot: Slot, reason: FlushReason, at: Option<f64>) -> usize {
        let (now, lateness) = (sync::now(), self.lateness());
        let buffer = self.buffers.collect(slot, &mut self.account);
        let Some(records) = buffer.take(self.cuts.made() + 1, now, lateness) else { return 0 };
        let rows = records.rows;
        if self.phase.has_ended() {
            // Only rows get here: an ended egress aborts a delivery as it comes.
            self.account.lose(rows as u64);
        } else {
            self.enqueue(records, reason, at, now);
        }
        rows
    }

    /// Cuts a lane's open buffer if it has reached a limit.
    pub(super) fn cut_if_full(&mut self, slot: Slot, at: Option<f64>) {
        let buffer = self.buffers.collect(slot, &mut self.account);
        if buffer.rows() >= self.batching.batch_size {
            self.cut(slot, FlushReason::Size, at);
        } else if buffer.bytes() >= self.batching.batch_bytes {
            self.cut(slot, FlushReason::Bytes, at);
        }
    }

    /// Cuts the open buffers of all lanes but a simulation's, as many to a cut as fit. Returns the rows.
    pub(super) fn cut_together(&mut self, reason: FlushReason) -> usize {
        let (mut records, mut rows) = (Parts::default(), 0);
        let (now, lateness) = (sync::now(), self.lateness());
        for slot in self.buffers.slots(Buffer::has_wall_ticks) {
            let buffer = self.buffers.collect(slot, &mut self.account);
            let overflows = records.rows > 0
                && (records.rows + buffer.rows() > self.batching.batch_size
                    || records.bytes + buffer.bytes() > self.batching.batch_bytes);
            let Some(open) = buffer.take(self.cuts.made() + 1 + u64::from(overflows), now, lateness) else {
                continue;
            };
            if overflows {
                self.enqueue(std::mem::take(&mut records), reason, None, now);
            }
            rows += open.rows;
            records.append(open);
        }
        if records.rows > 0 {
            self.enqueue(records, reason, None, now);
        }
        rows
    }

    /// Appends a delivery of some rows to a lane, sliced at the limits. If the egress has ended,
    /// its error comes back, and the caller owes the abort.
    pub(super) fn append(&mut self, slot: Slot, rows: Rows, share: &Share, at: Option<f64>) -> Option<Error> {
        let Rows { table, batch, reason } = rows;
        let (rows, bytes) = (batch.num_rows(), crate::batch_bytes(batch));
        self.account.accept(rows as u64);
        if self.phase.has_ended() {
            self.account.lose(rows as u64);
            self.buffers.collect(slot, &mut self.account).join_cut(self.cuts.made() + 1);
            return self.batching.required.then(|| self.why_ended());
        }
        let no_share = Share::new(Ack::none());
        let share = if self.batching.required { share } else { &no_share };
        if self.batching.pass_through {
            let buffer = self.buffers.collect(slot, &mut self.account);
            buffer.push_batch(table, batch.clone(), bytes, share.another());
            self.cut(slot, reason.unwrap_or(FlushReason::Size), at);
            return None;
        }
        let row_bytes = bytes.div_ceil(rows).max(1);
        let mut start = 0;
        while start < rows {
            let buffer = self.buffers.collect(slot, &mut self.account);
            let room = (self.batching.batch_size - buffer.rows())
                .min((self.batching.batch_bytes - buffer.bytes()).div_ceil(row_bytes));
            let count = room.min(rows - start);
            buffer.push_batch(table, batch.slice(start, count), count * row_bytes, share.another());
            self.cut_if_full(slot, at);
            start += count;
        }
        None
    }

    /// Says whether this is the first, which the caller then owes the log.
    pub(super) fn count_timer_warning(&mut self) -> bool {
        self.account.count_timer_warning()
    }
}

/// Asking the sink to confirm.
impl State {
    /// Has the sink confirm every cut so far, once it has written them.
    fn ask_sync(&mut self) {
        self.sync_asked = self.cuts.made();
        self.sync_wanted |= !self.cuts.sync_after_last();
        self.wake_worker();
    }

    /// Starts a lane's barrier, and returns how many cuts must be confirmed for it.
    pub(super) fn begin_barrier(&mut self, slot: Slot, at: Option<f64>) -> u64 {
        self.cut(slot, FlushReason::Barrier, at);
        let cuts = self.buffer(slot).cuts();
        if cuts > self.sync_asked {
            self.ask_sync();
        }
        cuts
    }

    /// Cuts what is open, and has the sink confirm it and all before it.
    pub(super) fn sync_all(&mut self) {
        self.cut_together(FlushReason::Barrier);
        self.ask_sync();
    }

    pub(super) fn wants_sync(&self) -> bool {
        self.sync_wanted
    }

    /// Widens the sync that is due to all that has been published, so that the barriers of other
    /// threads need no sync of their own. Returns how many cuts are to be written before it.
    pub(super) fn share_sync(&mut self) -> u64 {
        // A sink that holds nothing has no use for a sync, and one that fails gets no more rows first.
        if !self.unconfirmed.waits_for_sink() || self.health.setback().is_some() {
            return self.cuts.written();
        }
        self.sync_all();
        self.cuts.made()
    }

    /// Says whether the sink holds anything, in which case the caller owes it the sync.
    pub(super) fn begin_sync(&mut self) -> bool {
        self.sync_wanted = false;
        if !self.unconfirmed.is_empty() {
            self.sync_asked = self.sync_asked.max(self.cuts.written());
        }
        !self.unconfirmed.is_empty()
    }

    pub(super) fn retry_sync(&mut self) {
        self.sync_wanted = true;
    }
}

/// Through the sink.
impl State {
    pub(super) fn take_work(&mut self) -> Work {
        self.cuts.take_work()
    }

    /// Moves a flush's rows and acks from the first cut to the unconfirmed, and returns its ticket.
    pub(super) fn give(&mut self, rows: usize, deliveries: usize) -> u64 {
        self.account.count_flush();
        self.take_from_first_cut(rows, deliveries)
    }

    /// Like [`Self::give`], for rows that the sink is not to get. The caller owes [`Self::discard`].
    pub(super) fn take_from_first_cut(&mut self, rows: usize, deliveries: usize) -> u64 {
        let (cut, published) = (self.cuts.written(), self.cuts.first_published());
        self.unconfirmed.add(cut, rows as u64, self.cuts.give(rows, deliveries), published)
    }

    /// Counts a flush as dropped, which is no progress of the sink. The caller owes [`Self::take_acks`].
    pub(super) fn discard(&mut self, ticket: u64) {
        self.account.drop_rows(self.unconfirmed.take_rows(ticket));
    }

    /// A sink has been opened.
    pub(super) fn set_confirms_on_schedule(&mut self, confirms_on_schedule: bool) {
        self.confirms_on_schedule = confirms_on_schedule;
    }

    /// The sink of a best-effort egress has failed for good. What it held stays in doubt, and has no acks.
    pub(super) fn lose_sink(&mut self, error: Error, now: Duration) {
        self.account.leave_in_doubt(self.unconfirmed.abandon().0);
        self.health.go_down(error, now);
        self.wake_worker();
    }

    pub(super) fn count_retry(&mut self) {
        self.account.count_retry();
    }

    /// A final report stands, so what a sink writes after the end is not counted.
    pub(super) fn count_written(&mut self, bytes: u64, files: u64) {
        if !self.phase.has_ended() {
            self.account.count_written(bytes, files);
        }
    }

    /// See [`Unconfirmed::reissue`].
    pub(super) fn reissue(&mut self, ticket: u64) -> Option<u64> {
        self.unconfirmed.reissue(ticket)
    }

    /// The last flush of the first cut has been written.
    pub(super) fn finish_cut(&mut self) {
        self.sync_wanted |= self.cuts.finish_first();
        self.wake_waiters();
    }

    pub(super) fn drop_ticket(&mut self, ticket: u64) {
        if self.unconfirmed.drop_ticket(ticket) {
            self.wake_worker();
        }
    }

    /// If it is taken, the caller owes `error_output` the rejected rows, or else [`Self::take_acks`].
    pub(super) fn confirm(&mut self, ticket: u64, left_out: LeftOut, rejected: u64) -> Confirmation {
        let LeftOut { discarded, skipped } = left_out;
        let confirmation = self.unconfirmed.confirm(ticket, discarded.saturating_add(skipped), rejected);
        if let Confirmation::Taken { delivered, .. } = confirmation {
            self.account.deliver(delivered);
            self.account.drop_rows(discarded);
            self.account.skip(skipped);
            self.health.note_confirmation();
            self.activity.note_progress(sync::now());
            self.wake_worker();
        }
        confirmation
    }

    /// `error_output` has confirmed a flush's rejected rows. The caller owes [`Self::take_acks`].
    pub(super) fn dead_letter(&mut self, ticket: u64) {
        self.account.dead_letter(self.unconfirmed.take_rows(ticket));
        self.activity.note_progress(sync::now());
    }

    /// The caller owes the commit of these acks, and then [`Self::finish_flush`].
    pub(super) fn take_acks(&mut self, ticket: u64) -> Vec<Share> {
        self.in_hooks += 1;
        self.unconfirmed.take_acks(ticket)
    }

    pub(super) fn finish_flush(&mut self, ticket: u64) {
        self.unconfirmed.remove(ticket);
        self.end_hooks();
        self.wake_worker();
    }

    pub(super) fn end_hooks(&mut self) {
        self.in_hooks -= 1;
        self.wake_waiters();
    }
}

/// To the end.
impl State {
    /// Cuts every open buffer, and lets the worker finish. No publisher may be writing.
    pub(super) fn begin_drain(&mut self) {
        if self.phase == Phase::Open {
            self.note_work(sync::now());
            self.cut_together(FlushReason::Close);
            for slot in self.buffers.slots(|buffer| !buffer.has_wall_ticks()) {
                self.cut(slot, FlushReason::Close, None);
            }
            self.ask_sync();
            self.phase.drain();
        }
        self.wake_waiters();
    }

    /// The sink has been closed.
    pub(super) fn close(&mut self) {
        self.phase.close();
    }

    /// Counts all that the egress holds as in doubt or lost. A cancel that costs no record leaves
    /// no error in the report, and nor does a best-effort egress.
    pub(super) fn abandon(&mut self, error: &Error) -> Remains {
        let (now, lateness) = (sync::now(), self.lateness());
        let first_cut = self.unconfirmed.first_cut_in_doubt().unwrap_or(self.cuts.written());
        self.phase.abandon(now, first_cut);
        let (in_doubt, mut acks) = self.unconfirmed.abandon();
        self.account.leave_in_doubt(in_doubt);

        let cuts = self.cuts.made() + 1;
        let mut records = self.cuts.abandon();
        records.extend(
            self.buffers.collect_all(&mut self.account).filter_map(|buffer| buffer.take(cuts, now, lateness)),
        );
        for records in &mut records {
            self.account.lose(records.rows as u64);
            acks.extend(records.shares.drain(..).chain(records.receipts.drain(..)));
        }
        let is_cancel = error.kind() == ErrorKind::Cancelled;
        if !self.batching.required {
            if !is_cancel {
                self.health.go_down(error.clone(), now);
            }
        } else if !is_cancel || self.figures().in_doubt + self.figures().lost > 0 {
            self.account.fail(error);
        }
        self.in_hooks += 1;
        self.wake_worker();
        Remains { records, acks }
    }
}
