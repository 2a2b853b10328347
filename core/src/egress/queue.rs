//! An egress's shared state: open buffers, cuts, and the backpressure between them.
//!
//! Cuts are numbered, and written in that order. The first few, as many as the limits allow, are
//! *admitted*: they are the queue. The rest wait their turn, and a lane whose last cut waits takes
//! no new record. So nobody reserves room ahead, and waiters go on in the order of their cuts.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;

use super::Batching;
use super::buffer::{Buffer, Parts};
use super::ring::{Ring, Writer};
use super::ticket::Given;
use crate::ack::Share;
use crate::context::Context;
use crate::sync::{self, AtomicU64, Condvar, Mutex, MutexGuard, Ordering};
use crate::{EgressReport, Error, ErrorKind, FlushReason};

/// Records that leave together.
pub(super) struct Cut {
    /// The worker takes the parts at once, and the rows and shares as it gives them to the sink.
    pub records: Parts,
    pub reason: FlushReason,
    pub at: f64,
    /// Somebody waits for it and all before it to be confirmed.
    pub sync_after: bool,
}

/// ```text
/// Open ──► Draining ──► Ended        Failing or giving up goes to Ended from either.
/// ```
/// Nothing is counted after `Ended` but what a publisher had already been allowed to write.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Phase {
    #[default]
    Open,
    Draining,
    Ended,
}

#[derive(Default)]
pub(super) struct State {
    pub phase: Phase,
    /// The lanes' open buffers, by slot.
    pub buffers: BTreeMap<u64, Buffer>,
    pub slots: u64,
    pub cuts: VecDeque<Cut>,
    /// How many cuts have left `cuts`.
    pub written: u64,
    /// How many of `cuts` are admitted, and their bytes.
    pub admitted: (usize, usize),
    /// What the sink has been given and has not settled, by ticket.
    pub given: BTreeMap<u64, Given>,
    /// The sink is to confirm all that it holds.
    pub sync_wanted: bool,
    /// How many cuts somebody has asked to have confirmed.
    pub sync_asked: u64,
    /// The first cut that will never be confirmed.
    pub failed_from: Option<u64>,
    /// A ticket that the sink dropped without settling it.
    pub dropped_ticket: Option<u64>,
    /// The time of the cuts that a log's lane is making, which runs behind the simulation's clock.
    pub at: Option<f64>,
    pub in_call: bool,
    pub call_began: Duration,
    /// When it failed or was given up.
    pub ended_at: Option<Duration>,
    /// Threads that are running this egress's ack hooks.
    pub settling: usize,
    pub worker_gone: bool,
    /// When a write last returned or a confirmation came, or work came to an idle sink.
    pub last_progress: Duration,
    pub full_since: Duration,
    /// Why the worker is waiting to try again.
    pub setback: Option<Error>,
    /// The figures that only grow. The others are summed when they are asked for.
    pub counts: EgressReport,
}

pub(crate) struct Queue {
    pub(crate) name: String,
    pub(crate) batching: Batching,
    /// This egress's bit in a set of egresses.
    pub(super) bit: u64,
    pub(crate) context: Arc<Context>,
    /// The `error_output`, and this egress's slot in it.
    pub(super) errors: Option<(Arc<Queue>, u64)>,
    pub(super) state: Mutex<State>,
    /// The worker sleeps here.
    pub(super) work: Condvar,
    /// Publishers and closers sleep here.
    pub(super) progress: Condvar,
    /// How many cuts have ever been admitted, for a look without the lock.
    admitted: AtomicU64,
}

/// Counts the ticks in a row that took a small batch.
#[derive(Default)]
pub(crate) struct Streak(u32);

impl Streak {
    const WARNING_AT: u32 = 20;

    pub(crate) fn reset(&mut self) {
        self.0 = 0;
    }

    /// Whether the streak is long enough to warn of, after a tick of `rows`.
    pub(super) fn tick(&mut self, rows: usize, batch_size: usize) -> bool {
        self.0 = if rows > 0 && rows.saturating_mul(4) < batch_size { self.0.saturating_add(1) } else { 0 };
        self.0 == Self::WARNING_AT
    }
}

impl State {
    pub(super) fn cut_count(&self) -> u64 {
        self.written + self.cuts.len() as u64
    }

    /// A lane's buffer, with all that its publisher has committed.
    pub(super) fn buffer(&mut self, slot: u64) -> &mut Buffer {
        let buffer = self.buffers.get_mut(&slot).expect("a lane keeps its slot until it retires");
        let (rows, dropped) = buffer.collect();
        self.counts.accepted += rows + dropped;
        self.counts.dropped += dropped;
        buffer
    }

    pub(super) fn slots(&self, wanted: impl Fn(&Buffer) -> bool) -> Vec<u64> {
        self.buffers.iter().filter(|(_, buffer)| wanted(buffer)).map(|(&slot, _)| slot).collect()
    }

    /// Starts the stall clock anew if the sink had nothing to do until now, or until the call it is in.
    pub(super) fn stir(&mut self, now: Duration) {
        if self.cuts.is_empty() && self.setback.is_none() {
            self.last_progress = if self.in_call { self.call_began.max(self.last_progress) } else { now };
        }
    }
}

impl Queue {
    pub(crate) fn new(
        name: String,
        batching: Batching,
        index: usize,
        context: Arc<Context>,
        errors: Option<&Arc<Queue>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(State {
                counts: EgressReport { name: name.clone(), ..EgressReport::default() },
                ..State::default()
            }),
            name,
            batching,
            bit: 1 << index,
            context,
            errors: errors
                .map(|errors| (errors.clone(), errors.add_lane(Writer::new().ring().clone(), true).0)),
            work: Condvar::default(),
            progress: Condvar::default(),
            admitted: AtomicU64::new(0),
        })
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Returns the new lane's slot, and the number of cuts so far.
    pub(super) fn add_lane(&self, ring: Arc<Ring>, wall_ticks: bool) -> (u64, u64) {
        let mut state = self.lock();
        state.slots += 1;
        let slot = state.slots;
        state.buffers.insert(slot, Buffer::new(ring, wall_ticks));
        (slot, state.cut_count())
    }

    /// Whether the first `cuts` cuts have been admitted.
    #[inline]
    pub(super) fn has_admitted(&self, cuts: u64) -> bool {
        // Only ever grows, and guards no memory.
        self.admitted.load(Ordering::Relaxed) >= cuts
    }

    /// Admits the waiting cuts that there is room for.
    pub(super) fn admit(&self, state: &mut State) {
        while let Some(cut) = state.cuts.get(state.admitted.0) {
            let after = (state.admitted.0 + 1, state.admitted.1 + cut.records.bytes);
            if after.0 > 1
                && (after.0 > self.batching.max_queued_batches || after.1 > self.batching.max_queued_bytes)
            {
                break;
            }
            state.admitted = after;
        }
        self.admitted.store(state.written + state.admitted.0 as u64, Ordering::Relaxed);
    }

    fn enqueue(&self, state: &mut State, records: Parts, reason: FlushReason) {
        let now = sync::now();
        state.stir(now);
        if state.admitted.0 == state.cuts.len() {
            state.full_since = now;
        }
        state.cuts.push_back(Cut {
            records,
            reason,
            at: state.at.unwrap_or_else(|| self.context.seconds()),
            sync_after: false,
        });
        self.admit(state);
        self.work.notify_all();
    }

    /// Cuts a lane's open buffer, if it has rows, and returns how many.
    pub(super) fn cut(&self, state: &mut State, slot: u64, reason: FlushReason) -> usize {
        let (ended, cuts) = (state.phase == Phase::Ended, state.cut_count() + 1);
        let buffer = state.buffer(slot);
        let rows = buffer.open.rows;
        if rows == 0 {
            return 0;
        }
        buffer.cuts = cuts;
        let records = buffer.take();
        if ended {
            // Only rows get here: an ended egress aborts a delivery as it comes.
            state.counts.lost += rows as u64;
        } else {
            self.enqueue(state, records, reason);
        }
        rows
    }

    /// Cuts a lane's open buffer if it has reached a limit.
    pub(super) fn cut_if_full(&self, state: &mut State, slot: u64) {
        let open = &state.buffer(slot).open;
        if open.rows >= self.batching.batch_size {
            self.cut(state, slot, FlushReason::Size);
        } else if open.bytes >= self.batching.batch_bytes {
            self.cut(state, slot, FlushReason::Bytes);
        }
    }

    /// Cuts the open buffers of all lanes but a simulation's, as many to a cut as fit. Returns the rows.
    pub(super) fn cut_together(&self, state: &mut State, reason: FlushReason) -> usize {
        let (mut records, mut rows) = (Parts::default(), 0);
        for slot in state.slots(|buffer| buffer.wall_ticks) {
            let open = state.buffer(slot).take();
            if open.rows == 0 {
                continue;
            }
            let over = records.rows + open.rows > self.batching.batch_size
                || records.bytes + open.bytes > self.batching.batch_bytes;
            if over && records.rows > 0 {
                self.enqueue(state, std::mem::take(&mut records), reason);
            }
            rows += open.rows;
            records.append(open);
            let cuts = state.cut_count() + 1;
            state.buffers.entry(slot).and_modify(|buffer| buffer.cuts = cuts);
        }
        if records.rows > 0 {
            self.enqueue(state, records, reason);
        }
        rows
    }

    /// Appends a delivery of some rows to a lane, sliced at the limits. If the egress has ended,
    /// its error comes back, and the caller owes the abort.
    pub(super) fn append(
        &self,
        state: &mut State,
        slot: u64,
        delivery: (&Arc<str>, &RecordBatch, Option<FlushReason>),
        share: &Share,
    ) -> Option<Error> {
        let (table, batch, reason) = delivery;
        let (rows, bytes) = (batch.num_rows(), crate::batch_bytes(batch));
        state.counts.accepted += rows as u64;
        if state.phase == Phase::Ended {
            state.counts.lost += rows as u64;
            state.buffer(slot).cuts = state.cut_count() + 1;
            return Some(self.why_ended(state));
        }
        if self.batching.pass_through {
            state.buffer(slot).open.push_batch(table, batch.clone(), bytes, share.another());
            self.cut(state, slot, reason.unwrap_or(FlushReason::Size));
            return None;
        }
        let row_bytes = bytes.div_ceil(rows).max(1);
        let mut start = 0;
        while start < rows {
            let open = &mut state.buffer(slot).open;
            let room = (self.batching.batch_size - open.rows)
                .min((self.batching.batch_bytes - open.bytes).div_ceil(row_bytes));
            let count = room.min(rows - start);
            open.push_batch(table, batch.slice(start, count), count * row_bytes, share.another());
            self.cut_if_full(state, slot);
            start += count;
        }
        None
    }

    /// Has the sink confirm every cut so far, once it has written them.
    pub(super) fn ask_sync(&self, state: &mut State) {
        state.sync_asked = state.cut_count();
        match state.cuts.back_mut() {
            Some(cut) => cut.sync_after = true,
            None => state.sync_wanted = true,
        }
        self.work.notify_all();
    }

    /// Widens the sync that is due to all that has been published, so that the barriers of other
    /// threads need no sync of their own. Returns how many cuts are to be written before it.
    pub(super) fn share_sync(&self, state: &mut State) -> u64 {
        // A sink that holds nothing has no use for a sync, and one that fails gets no more rows first.
        if state.given.values().all(|given| given.confirmed) || state.setback.is_some() {
            return state.written;
        }
        self.cut_together(state, FlushReason::Barrier);
        self.ask_sync(state);
        state.cut_count()
    }

    /// Cuts what is open, and has the sink confirm it and all before it. Does not wait.
    pub(crate) fn request_sync(&self) {
        let mut state = self.lock();
        if state.phase == Phase::Open {
            self.cut_together(&mut state, FlushReason::Barrier);
            self.ask_sync(&mut state);
        }
    }

    /// Counts the timer warning, and says whether it is the first.
    pub(super) fn owes_timer_warning(state: &mut State) -> bool {
        std::mem::replace(&mut state.counts.timer_warnings, 1) == 0
    }

    /// Takes note of a simulation's tick of `rows`.
    pub(crate) fn count_tick(&self, streak: &mut Streak, rows: usize) {
        if streak.tick(rows, self.batching.batch_size) && Self::owes_timer_warning(&mut self.lock()) {
            self.warn_of_timer();
        }
    }

    pub(super) fn warn_of_timer(&self) {
        self.context.log.warn(format_args!(
            "egress {:?} flushed on its timer {} times in a row with under a quarter of batch_size ({}), so \
             flush_interval decides the size of its batches; raise flush_interval for larger ones",
            self.name,
            Streak::WARNING_AT,
            self.batching.batch_size
        ));
    }

    pub(super) fn why_ended(&self, state: &State) -> Error {
        state.counts.error.clone().unwrap_or_else(Context::closed)
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.lock().phase == Phase::Ended
    }

    /// Fails if the egress has ended, or has made no progress for too long in a wait that began at `since`.
    pub(crate) fn check_progress(&self, since: Duration, now: Duration, what: &str) -> crate::Result<()> {
        let state = self.lock();
        if state.phase == Phase::Ended {
            return Err(self.why_ended(&state));
        }
        let stalled = now >= since.max(state.last_progress).saturating_add(self.batching.drain_stall);
        if stalled { Err(self.stalled(&state, what)) } else { Ok(()) }
    }

    /// The error of an egress that has ended.
    pub(crate) fn error(&self) -> Error {
        self.why_ended(&self.lock())
    }

    pub(super) fn stalled(&self, state: &State, what: &str) -> Error {
        let seconds = self.batching.drain_stall.as_secs_f64();
        self.held_up(state, ErrorKind::Stalled, &format!("{what} for {seconds} s (drain_stall_seconds)"))
    }

    /// An error about a sink that makes no progress, with the reason that the sink last gave.
    pub(super) fn held_up(&self, state: &State, kind: ErrorKind, what: &str) -> Error {
        let message = format!("egress {:?} {what}", self.name);
        let error = match &state.setback {
            Some(setback) => setback.reworded(kind, format!("{message}; its last error: {setback}")),
            None => Error::new(kind, message),
        };
        error.with_egress(&self.name)
    }

    /// Starts the stall limit anew.
    pub(super) fn note_progress(&self) {
        if !self.context.is_forked() {
            self.lock().last_progress = sync::now();
        }
    }

    /// Wakes whoever waits here, to look again at what else could end the wait.
    pub(crate) fn wake(&self) {
        let _state = self.lock();
        self.progress.notify_all();
    }

    /// `logged` gives a log's totals for this egress: what it had at the start, and what came since.
    pub(crate) fn report(&self, logged: impl FnOnce() -> Option<(u64, u64)>) -> EgressReport {
        let mut state = self.lock();
        let open: usize = state.slots(|_| true).into_iter().map(|slot| state.buffer(slot).open.rows).sum();
        let mut report = state.counts.clone();
        let waiting = (open + state.cuts.iter().map(|cut| cut.records.rows).sum::<usize>()) as u64;
        *if state.phase == Phase::Ended { &mut report.lost } else { &mut report.pending } += waiting;
        report.in_doubt += state.given.values().map(|given| given.rows).sum::<u64>();
        (report.queued_batches, report.queued_bytes) = (state.admitted.0 as u64, state.admitted.1 as u64);
        // A log counts a record before it can be fed, so its figure is never behind the queue's.
        if let Some((replayed, added)) = logged() {
            let unfed = replayed + added - std::mem::replace(&mut report.accepted, replayed + added);
            report.replayed = replayed;
            if state.phase == Phase::Ended {
                report.retained =
                    unfed + std::mem::take(&mut report.lost) + std::mem::take(&mut report.in_doubt);
            } else {
                report.pending += unfed;
            }
        }
        report
    }
}
