//! The transitions that move records from the lanes into the queue.
//!
//! An argument `at` is the time that a cut reports, if that differs from the clock's time.

use std::time::Duration;

use super::QueueState;
use crate::ack::{Ack, Share};
use crate::egress::age::PublishTime;
use crate::egress::buffer::{BufferedRecords, DeliveryRows, LaneBuffer, LaneSlot};
use crate::{Error, FlushReason, sync};

/// The most bytes that may queue up without waking a polling worker. That many are still in the cache.
const MAX_BYTES_WHILE_POLLING: usize = 256 << 10;

impl QueueState {
    pub(in crate::egress) fn add_lane(&mut self, buffer: LaneBuffer) -> LaneSlot {
        self.buffers.add(buffer)
    }

    pub(in crate::egress) fn retire_lane(&mut self, slot: LaneSlot) {
        self.cut(slot, FlushReason::Close, None);
        self.buffers.remove(slot);
    }

    /// Returns a lane's buffer, after collecting the rows that its publisher has committed.
    pub(in crate::egress) fn buffer(&mut self, slot: LaneSlot) -> &LaneBuffer {
        self.buffers.collect(slot, &mut self.account)
    }

    /// Notes that the records which a log feeds into a lane from now on have waited for `age`.
    pub(in crate::egress) fn note_logged_age(&mut self, slot: LaneSlot, age: Duration) {
        self.buffers.collect(slot, &mut self.account).set_logged_at(PublishTime::before(sync::now(), age));
    }

    /// Starts the stall limit if the queue was empty. A sink that is being retried gains no time from new
    /// work.
    pub(super) fn note_work(&mut self, now: Duration) {
        if self.cuts.is_empty() && self.health.failure().is_none() {
            self.activity.note_work(now);
        }
    }

    fn enqueue(&mut self, records: BufferedRecords, reason: FlushReason, at: Option<f64>, now: Duration) {
        self.note_work(now);
        let is_awaited = reason != FlushReason::Size || !records.shares.is_empty();
        self.cuts.push(records, reason, at.unwrap_or_else(|| self.context.seconds()), now);
        if !is_awaited {
            self.activity.note_batch(now);
        }
        let has_room = !self.cuts.is_half_full() && self.cuts.depth().bytes < MAX_BYTES_WHILE_POLLING;
        if is_awaited || !has_room || !self.activity.is_polling() {
            self.wake_worker();
        }
    }

    /// Cuts a lane's open buffer, if it has rows, and returns how many.
    pub(in crate::egress) fn cut(&mut self, slot: LaneSlot, reason: FlushReason, at: Option<f64>) -> usize {
        let (now, lateness) = (sync::now(), self.lateness());
        let buffer = self.buffers.collect(slot, &mut self.account);
        let Some(records) = buffer.take(self.cuts.made() + 1, now, lateness) else { return 0 };
        let rows = records.rows;
        if self.phase.has_ended() {
            // Only rows get here, since an ended egress aborts a delivery as it arrives.
            self.account.lose(rows as u64);
        } else {
            self.enqueue(records, reason, at, now);
        }
        rows
    }

    /// Cuts a lane's open buffer if it has reached a limit.
    pub(in crate::egress) fn cut_if_full(&mut self, slot: LaneSlot, at: Option<f64>) {
        let buffer = self.buffers.collect(slot, &mut self.account);
        if buffer.rows() >= self.batching.batch_size {
            self.cut(slot, FlushReason::Size, at);
        } else if buffer.bytes() >= self.batching.batch_bytes {
            self.cut(slot, FlushReason::Bytes, at);
        }
    }

    /// Cuts the open buffers of all lanes but a simulation's, with as many buffers in each cut as fit.
    /// Returns the number of rows.
    pub(in crate::egress) fn cut_together(&mut self, reason: FlushReason) -> usize {
        let (mut records, mut rows) = (BufferedRecords::default(), 0);
        let (now, lateness) = (sync::now(), self.lateness());
        for slot in self.buffers.slots(LaneBuffer::has_wall_ticks) {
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

    /// Appends a delivery that has rows to a lane, sliced at the batch limits. If the egress has ended, this
    /// returns its error, and the caller must abort the ack.
    pub(in crate::egress) fn append(
        &mut self,
        slot: LaneSlot,
        rows: DeliveryRows,
        share: &Share,
        at: Option<f64>,
    ) -> Option<Error> {
        let DeliveryRows { table, batch, reason } = rows;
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

    /// Returns true the first time, and the caller must then log the warning.
    pub(in crate::egress) fn count_timer_warning(&mut self) -> bool {
        self.account.count_timer_warning()
    }
}
