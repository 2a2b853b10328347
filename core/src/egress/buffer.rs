//! The open buffers of an egress's lanes, as the queue sees them.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;

use super::account::RecordCounts;
use super::age::{PublishTime, earliest};
use super::ring::{Ring, RingTotals};
use crate::ack::{Ack, Share};
use crate::position::TrackRecords;
use crate::{FlushReason, sync};

/// A delivery's rows for one egress.
#[derive(Clone, Copy)]
pub(crate) struct DeliveryRows<'a> {
    pub table: &'a Arc<str>,
    pub batch: &'a RecordBatch,
    /// Why the Batcher ended the delivery, if it comes from a Batcher.
    pub reason: Option<FlushReason>,
}

/// Consecutive records of one lane.
pub(super) enum RecordRun {
    /// The given number of unread rows of a ring.
    Rows(Arc<Ring>, usize),
    /// A delivery, or a slice of one.
    Batch(Arc<str>, RecordBatch),
    /// Identifies the log records that the parts since the previous `Logged` part came from.
    Logged(TrackRecords),
}

/// Records in order, with the acks that wait for them.
#[derive(Default)]
pub(super) struct BufferedRecords {
    pub parts: Vec<RecordRun>,
    /// One share for each `RecordRun::Batch`.
    pub shares: VecDeque<Share>,
    /// The acks through which a log learns that all of the rows are confirmed.
    pub receipts: Vec<Share>,
    pub rows: usize,
    pub bytes: usize,
    /// When the oldest record was published. In an open buffer it may not be known yet.
    pub published: Option<PublishTime>,
}

impl BufferedRecords {
    pub(super) fn append(&mut self, mut other: BufferedRecords) {
        self.parts.append(&mut other.parts);
        self.shares.append(&mut other.shares);
        self.receipts.append(&mut other.receipts);
        self.rows += other.rows;
        self.bytes += other.bytes;
        self.published = earliest(self.published, other.published);
    }
}

/// Given the row count of a cut of a lane that a log feeds, returns the cut's ack and the log records that
/// the rows came from. It runs under the queue's lock.
pub type Receipts = Box<dyn FnMut(usize) -> (Ack, TrackRecords) + Send>;

/// A lane's number among those of its egress.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LaneSlot(u64);

/// A lane's open buffer: its records since its last cut.
pub(super) struct LaneBuffer {
    ring: Arc<Ring>,
    /// How much of the ring has been collected into `open` or into a cut.
    collected: RingTotals,
    collected_dropped: u64,
    open: BufferedRecords,
    /// The number of the egress's cuts up to and including this lane's last cut.
    cuts: u64,
    /// Whether the worker's ticks cut this buffer. It is false for a simulation, which makes its own ticks.
    wall_ticks: bool,
    receipts: Option<Receipts>,
    /// When the buffer was last known to be empty.
    emptied_at: Duration,
    /// When a report first saw the open records.
    reported_at: Option<Duration>,
    /// When the records that a log is feeding were written to it.
    logged_at: Option<PublishTime>,
}

impl LaneBuffer {
    pub(super) fn new(ring: Arc<Ring>, wall_ticks: bool, receipts: Option<Receipts>) -> Self {
        Self {
            ring,
            collected: RingTotals::default(),
            collected_dropped: 0,
            open: BufferedRecords::default(),
            cuts: 0,
            wall_ticks,
            receipts,
            emptied_at: sync::now(),
            reported_at: None,
            logged_at: None,
        }
    }

    pub(super) fn rows(&self) -> usize {
        self.open.rows
    }

    pub(super) fn bytes(&self) -> usize {
        self.open.bytes
    }

    /// The number of the egress's cuts up to and including this lane's last cut.
    pub(super) fn cuts(&self) -> u64 {
        self.cuts
    }

    pub(super) fn has_wall_ticks(&self) -> bool {
        self.wall_ticks
    }

    /// Collects and counts the rows that the publisher has committed or dropped since the last call.
    fn collect(&mut self, account: &mut RecordCounts) {
        let dropped = self.ring.dropped() - self.collected_dropped;
        self.collected_dropped += dropped;
        let committed = self.ring.committed();
        let rows = committed.rows - self.collected.rows;
        if rows > 0 {
            match self.open.parts.last_mut() {
                Some(RecordRun::Rows(_, count)) => *count += rows as usize,
                _ => self.open.parts.push(RecordRun::Rows(self.ring.clone(), rows as usize)),
            }
            self.open.rows += rows as usize;
            self.open.bytes += (committed.bytes - self.collected.bytes) as usize;
            self.open.published = self.open.published.or(self.logged_at);
            self.collected = committed;
        }
        account.accept(rows + dropped);
        account.drop_rows(dropped);
    }

    pub(super) fn push_batch(&mut self, table: &Arc<str>, batch: RecordBatch, bytes: usize, share: Share) {
        if self.open.rows == 0 {
            self.open.published = self.logged_at.or_else(|| Some(PublishTime::at(sync::now())));
        }
        self.open.rows += batch.num_rows();
        self.open.bytes += bytes;
        self.open.parts.push(RecordRun::Batch(table.clone(), batch));
        self.open.shares.push_back(share);
    }

    /// Notes that the lane has records in the cut that brings the number of cuts to `cuts`.
    pub(super) fn join_cut(&mut self, cuts: u64) {
        self.cuts = cuts;
    }

    /// Notes that the records which arrive from now on were written to a log at `time`.
    pub(super) fn set_logged_at(&mut self, time: PublishTime) {
        self.logged_at = Some(time);
    }

    /// When the oldest open record was published. A publisher reads no clock for a row. So unless a delivery
    /// or a log supplied the time, it is estimated as `lateness` after the buffer was last empty, and no
    /// later than `seen`.
    fn published(&self, seen: Duration, lateness: Duration) -> PublishTime {
        let estimate =
            if self.wall_ticks { seen.min(self.emptied_at.saturating_add(lateness)) } else { seen };
        self.open.published.unwrap_or(PublishTime::at(estimate))
    }

    /// Like [`Self::published`], for a report. Returns `None` if there is no open record.
    pub(super) fn report_published(&mut self, now: Duration, lateness: Duration) -> Option<PublishTime> {
        let seen = (self.open.rows > 0).then(|| *self.reported_at.get_or_insert(now))?;
        Some(self.published(seen, lateness))
    }

    /// Takes the open records, if there are any, for the cut that brings the number of cuts to `cuts`.
    pub(super) fn take(&mut self, cuts: u64, now: Duration, lateness: Duration) -> Option<BufferedRecords> {
        let published = self.published(now, lateness);
        (self.emptied_at, self.reported_at) = (now, None);
        if self.open.rows == 0 {
            return None;
        }
        self.open.published = Some(published);
        self.join_cut(cuts);
        if let Some(receipts) = &mut self.receipts {
            let (ack, records) = receipts(self.open.rows);
            self.open.receipts.push(Share::new(ack));
            self.open.parts.push(RecordRun::Logged(records));
        }
        Some(take(&mut self.open))
    }
}

/// The open buffers of an egress's lanes.
#[derive(Default)]
pub(super) struct LaneBuffers {
    open: BTreeMap<LaneSlot, LaneBuffer>,
    last_slot: LaneSlot,
}

impl LaneBuffers {
    pub(super) fn add(&mut self, buffer: LaneBuffer) -> LaneSlot {
        self.last_slot.0 += 1;
        self.open.insert(self.last_slot, buffer);
        self.last_slot
    }

    pub(super) fn remove(&mut self, slot: LaneSlot) {
        self.open.remove(&slot);
    }

    /// Returns a lane's buffer, after collecting the rows that its publisher has committed.
    pub(super) fn collect(&mut self, slot: LaneSlot, account: &mut RecordCounts) -> &mut LaneBuffer {
        let buffer = self.open.get_mut(&slot).expect("a lane keeps its slot until it retires");
        buffer.collect(account);
        buffer
    }

    /// Returns every buffer, after collecting the rows that its publisher has committed.
    pub(super) fn collect_all(
        &mut self,
        account: &mut RecordCounts,
    ) -> impl Iterator<Item = &mut LaneBuffer> {
        self.open.values_mut().for_each(|buffer| buffer.collect(account));
        self.open.values_mut()
    }

    pub(super) fn slots(&self, wanted: impl Fn(&LaneBuffer) -> bool) -> Vec<LaneSlot> {
        self.open.iter().filter(|(_, buffer)| wanted(buffer)).map(|(&slot, _)| slot).collect()
    }

    /// The number of open records that have been collected.
    pub(super) fn rows(&self) -> u64 {
        self.open.values().map(|buffer| buffer.open.rows as u64).sum()
    }
}
