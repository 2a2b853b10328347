//! A lane carries the records of one publisher into one egress.

use std::sync::Arc;
use std::time::Duration;

use super::buffer::{DeliveryRows, LaneBuffer, LaneSlot, Receipts};
use super::ring::{RingTotals, RingWriter};
use super::state::QueueState;
use super::{Queue, WaitLimit};
use crate::ack::Share;
use crate::column::Frame;
use crate::context::Context;
use crate::sync::{self, NEVER};
use crate::{Error, ErrorKind, FlushReason, Result};

pub(crate) struct Lane {
    writer: RingWriter,
    /// The ring's totals at which the buffer may be full. A tick may have emptied the buffer since, so
    /// reaching them only means that the lane must check under the queue's lock.
    check_at: RingTotals,
    /// How many cuts must be admitted before the lane takes a record, or 0 once they have been.
    blocked_on: u64,
    /// The ring's rows when the buffer was last known to be empty.
    empty_at: Option<u64>,
    /// The time that the lane's cuts report, if it differs from the clock's time.
    pub at: Option<f64>,
    queue: Arc<Queue>,
    slot: LaneSlot,
}

impl Lane {
    /// Adds a lane to `queue`. A lane that a log feeds has `receipts`, which tell the log what is confirmed.
    pub(crate) fn new(queue: Arc<Queue>, wall_ticks: bool, receipts: Option<Receipts>) -> Self {
        let writer = RingWriter::new();
        let mut state = queue.lock();
        let slot = state.add_lane(LaneBuffer::new(writer.ring().clone(), wall_ticks, receipts));
        // A new lane waits behind the existing cuts, so that short-lived publishers cannot pile up more.
        let cuts = state.cuts().made();
        drop(state);
        let check_at =
            RingTotals { rows: queue.batching.batch_size as u64, bytes: queue.batching.batch_bytes as u64 };
        let mut lane = Self { writer, check_at, blocked_on: 0, empty_at: Some(0), at: None, queue, slot };
        lane.block_on(cuts);
        lane
    }

    /// Waits until the lane can take a record, or the egress has ended. Records in a log are safe, so neither
    /// a stall nor close ends the wait. Returns false if a best-effort egress drops the record.
    #[inline]
    pub(crate) fn secure_for_log(&mut self) -> Result<bool> {
        if self.blocked_on != 0 {
            let queue = &*self.queue;
            if !queue.batching.required && !queue.has_admitted(self.blocked_on) {
                return Ok(false);
            }
            let mut state = queue.lock();
            while !queue.has_admitted(self.blocked_on) {
                if state.phase().has_ended() {
                    return Err(state.why_ended());
                }
                state = state.wait_for_progress(NEVER);
            }
            drop(state);
            self.block_on(0);
        }
        Ok(true)
    }

    /// Notes that the records which a log feeds from now on have waited in the log for `age`.
    pub(crate) fn note_logged_age(&mut self, age: Duration) {
        self.queue.lock().note_logged_age(self.slot, age);
    }

    pub(crate) fn queue(&self) -> &Queue {
        &self.queue
    }

    /// The ring's writer, for staging in place. It accepts rows only while the lane is not blocked and the
    /// rows leave the buffer below its limits.
    #[inline(always)]
    pub(crate) fn writer(&mut self) -> &mut RingWriter {
        &mut self.writer
    }

    fn block_on(&mut self, cuts: u64) {
        self.blocked_on = if self.queue.has_admitted(cuts) { 0 } else { cuts };
        let RingTotals { rows, bytes } = self.check_at;
        self.writer.allow(if self.blocked_on == 0 {
            RingTotals { rows: rows - 1, bytes: bytes - 1 }
        } else {
            RingTotals::default()
        });
    }

    /// Waits until the lane can take a record. The room stays available until this publisher uses it. Returns
    /// false if the record is to be dropped.
    #[inline]
    pub(crate) fn secure(&mut self, wait_limit: &mut WaitLimit) -> Result<bool> {
        if self.blocked_on != 0 {
            if !self.queue.has_admitted(self.blocked_on) {
                if self.queue.batching.drops_when_full() {
                    return Ok(false);
                }
                self.wait_for_room(wait_limit)?;
            }
            self.block_on(0);
        }
        Ok(true)
    }

    #[cold]
    fn wait_for_room(&self, wait_limit: &mut WaitLimit) -> Result<()> {
        let queue = &*self.queue;
        let mut state = queue.lock();
        loop {
            if queue.context.gate.is_closed() {
                return Err(Context::closed());
            }
            if state.phase().has_ended() {
                return Err(state.why_ended());
            }
            if queue.has_admitted(self.blocked_on) {
                return Ok(());
            }
            if !wait_limit.waits {
                return Err(Error::new(
                    ErrorKind::Full,
                    format!("the queue of egress {:?} is full", queue.name),
                )
                .with_egress(&queue.name));
            }
            sync::may_wait("publish to a full queue")?;
            let (now, stall) = (sync::now(), state.stalls_at(state.cuts().full_since()));
            if now >= stall {
                return Err(queue.stalled(&state, "has had a full queue and made no progress"));
            }
            let until = wait_limit
                .until(now, format_args!("room in the queue of egress {:?}", queue.name))
                .map_err(|error| error.with_egress(&queue.name))?;
            state = state.wait_for_progress(until.min(stall));
        }
    }

    /// Gets the memory for a frame of `bytes`, so that writing it cannot fail.
    #[inline]
    pub(crate) fn reserve(&mut self, bytes: usize) {
        self.writer.reserve(bytes);
    }

    /// Commits a row. [`Self::cut_if_full`] must follow.
    #[inline]
    pub(crate) fn write(&mut self, frame: Frame) {
        self.writer.copy(frame).commit();
    }

    pub(crate) fn count_dropped(&mut self, rows: usize) {
        self.writer.count_dropped(rows as u64);
    }

    #[inline]
    pub(crate) fn cut_if_full(&mut self) {
        let totals = self.writer.totals();
        if totals.rows >= self.check_at.rows || totals.bytes >= self.check_at.bytes {
            self.locked(QueueState::cut_if_full);
        }
    }

    /// Runs `change` under the queue's lock, with the lane's slot and time. Then it updates the lane's limits
    /// from the state of its buffer.
    fn locked<T>(&mut self, change: impl FnOnce(&mut QueueState, LaneSlot, Option<f64>) -> T) -> T {
        let (batching, totals) = (&self.queue.batching, self.writer.totals());
        let mut state = self.queue.lock();
        let result = change(&mut state, self.slot, self.at);
        let buffer = state.buffer(self.slot);
        self.check_at.rows = totals.rows.saturating_add((batching.batch_size - buffer.rows()) as u64);
        self.check_at.bytes = totals.bytes + (batching.batch_bytes - buffer.bytes()) as u64;
        self.empty_at = (buffer.rows() == 0).then_some(totals.rows);
        let cuts = self.blocked_on.max(buffer.cuts());
        drop(state);
        self.block_on(cuts);
        result
    }

    /// Appends a delivery. If the egress has just ended, this returns its error, and the caller must abort
    /// the ack.
    pub(crate) fn push(&mut self, rows: DeliveryRows, share: &Share) -> Option<Error> {
        self.locked(|state, slot, at| state.append(slot, rows, share, at))
    }

    /// Whether a simulation's lane has no open rows.
    pub(crate) fn is_empty(&self) -> bool {
        self.empty_at == Some(self.writer.totals().rows)
    }

    /// Cuts the open buffer, and returns the number of its rows.
    pub(crate) fn cut(&mut self, reason: FlushReason) -> usize {
        self.locked(|state, slot, at| state.cut(slot, reason, at))
    }

    /// Starts a barrier, and returns how many cuts must be confirmed for it.
    pub(crate) fn begin_barrier(&mut self) -> u64 {
        self.locked(QueueState::begin_barrier)
    }

    /// Waits until the first `cuts` cuts are confirmed and their acks have run.
    pub(crate) fn wait_confirmed(&self, cuts: u64, wait_limit: &mut WaitLimit) -> Result<()> {
        let failed = |state: &QueueState| state.phase().has_abandoned_any_of(cuts);
        self.wait_for(|state| state.has_confirmed(cuts), failed, wait_limit)
    }

    /// Waits until `has_them` says that the log has received the receipts that the caller needs.
    pub(crate) fn wait_for_receipts(
        &self,
        has_them: impl Fn() -> bool,
        wait_limit: &mut WaitLimit,
    ) -> Result<()> {
        self.wait_for(|_| has_them(), |state| state.phase().has_ended(), wait_limit)
    }

    /// Waits until `confirmed` or `failed` holds. For a best-effort egress it returns at once.
    fn wait_for(
        &self,
        confirmed: impl Fn(&QueueState) -> bool,
        failed: impl Fn(&QueueState) -> bool,
        wait_limit: &mut WaitLimit,
    ) -> Result<()> {
        let queue = &*self.queue;
        if !queue.batching.required {
            return Ok(());
        }
        let start = sync::now();
        let mut state = queue.lock();
        loop {
            if confirmed(&state) {
                return Ok(());
            }
            if failed(&state) && !state.is_running_hooks() {
                return Err(state.why_ended());
            }
            let (now, stall) = (sync::now(), state.stalls_at(start));
            if now >= stall {
                return Err(queue.stalled(&state, "has confirmed nothing"));
            }
            let until = wait_limit
                .until(now, format_args!("egress {:?} to confirm", queue.name))
                .map_err(|error| error.with_egress(&queue.name))?;
            state = state.wait_for_progress(until.min(stall));
        }
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.queue.lock().retire_lane(self.slot);
    }
}
