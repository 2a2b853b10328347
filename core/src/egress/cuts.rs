//! The cuts that wait to be written, and the backpressure that they make.
//!
//! ```text
//!  written │ admitted: the queue │ waiting for room
//!  0 1 2 3 │ 4 5 6               │ 7 8
//! ```
//!
//! Cuts are numbered, and are written in that order. The first few, as many as the limits allow, are
//! *admitted*. The rest wait their turn, and a lane whose last cut is waiting takes no new record. So nobody
//! reserves room in advance, and waiting publishers go on in the order of their cuts.

use std::collections::VecDeque;
use std::time::Duration;

use super::BatchingOptions;
use super::age::PublishTime;
use super::buffer::{BufferedRecords, RecordRun};
use crate::FlushReason;
use crate::ack::Share;

/// Records that leave together.
struct Cut {
    /// The worker takes all the parts at once. It takes the rows and shares as it gives each flush to the
    /// sink.
    records: BufferedRecords,
    reason: FlushReason,
    at: f64,
    /// Whether somebody waits for this cut and all earlier cuts to be confirmed.
    sync_after: bool,
}

/// A cut without its acks, for the worker to assemble.
pub(crate) struct CutRecords {
    pub(super) parts: Vec<RecordRun>,
    pub(super) reason: FlushReason,
    pub(super) at: f64,
}

impl CutRecords {
    /// Throws the records away. A ring is read in order, so its rows must still be read past.
    pub(super) fn discard(&mut self) {
        for part in self.parts.drain(..) {
            if let RecordRun::Rows(ring, rows) = part {
                ring.read(rows, |_| {});
            }
        }
    }
}

/// A number of cuts, and their bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct QueueDepth {
    pub batches: usize,
    pub bytes: usize,
}

pub(super) struct Cuts {
    unwritten: VecDeque<Cut>,
    written: u64,
    /// The admitted cuts, which are at the front of `unwritten`.
    admitted: QueueDepth,
    limit: QueueDepth,
    /// The last time that a cut arrived while no other cut was waiting for room.
    full_since: Duration,
}

impl Cuts {
    pub(super) fn new(batching: &BatchingOptions) -> Self {
        Self {
            unwritten: VecDeque::new(),
            written: 0,
            admitted: QueueDepth::default(),
            limit: QueueDepth { batches: batching.max_queued_batches, bytes: batching.max_queued_bytes },
            full_since: Duration::ZERO,
        }
    }

    /// How many cuts have been made.
    pub(super) fn made(&self) -> u64 {
        self.written + self.unwritten.len() as u64
    }

    /// How many cuts have been admitted, the written ones included.
    pub(super) fn admitted(&self) -> u64 {
        self.written + self.admitted.batches as u64
    }

    pub(super) fn written(&self) -> u64 {
        self.written
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unwritten.is_empty()
    }

    pub(super) fn depth(&self) -> QueueDepth {
        self.admitted
    }

    /// Whether the queue has used half of its room.
    pub(super) fn is_half_full(&self) -> bool {
        self.unwritten.len() >= self.limit.batches / 2 || self.admitted.bytes >= self.limit.bytes / 2
    }

    pub(super) fn full_since(&self) -> Duration {
        self.full_since
    }

    /// The number of records that the sink has not been given.
    pub(super) fn rows(&self) -> u64 {
        self.unwritten.iter().map(|cut| cut.records.rows as u64).sum()
    }

    /// When the oldest record of the first cut was published.
    pub(super) fn first_published(&self) -> Option<PublishTime> {
        self.unwritten.front()?.records.published
    }

    /// When the oldest record of any cut was published.
    pub(super) fn oldest(&self) -> Option<PublishTime> {
        self.unwritten.iter().filter_map(|cut| cut.records.published).min()
    }

    /// The number of rows and of deliveries in the first cut that the sink has not been given.
    pub(super) fn rest_of_first(&self) -> (usize, usize) {
        self.unwritten.front().map_or((0, 0), |cut| (cut.records.rows, cut.records.shares.len()))
    }

    pub(super) fn push(&mut self, records: BufferedRecords, reason: FlushReason, at: f64, now: Duration) {
        if self.admitted.batches == self.unwritten.len() {
            self.full_since = now;
        }
        self.unwritten.push_back(Cut { records, reason, at, sync_after: false });
        self.admit();
    }

    /// Admits as many waiting cuts as there is room for. An empty queue admits a cut of any size.
    fn admit(&mut self) {
        while let Some(cut) = self.unwritten.get(self.admitted.batches) {
            let (batches, bytes) = (self.admitted.batches + 1, self.admitted.bytes + cut.records.bytes);
            if batches > 1 && (batches > self.limit.batches || bytes > self.limit.bytes) {
                break;
            }
            self.admitted = QueueDepth { batches, bytes };
        }
    }

    /// Asks for a sync after the last cut. Returns false if every cut has been written.
    pub(super) fn sync_after_last(&mut self) -> bool {
        let Some(last) = self.unwritten.back_mut() else { return false };
        last.sync_after = true;
        true
    }

    fn first(&mut self) -> &mut Cut {
        self.unwritten.front_mut().expect("the worker has seen that there is a cut")
    }

    /// Takes the first cut's records. Their count and their acks stay in the cut until [`Self::give`].
    pub(super) fn take_work(&mut self) -> CutRecords {
        let cut = self.first();
        CutRecords { parts: std::mem::take(&mut cut.records.parts), reason: cut.reason, at: cut.at }
    }

    /// Takes the rows and deliveries of one flush out of the first cut, and returns that flush's acks.
    pub(super) fn give(&mut self, rows: usize, deliveries: usize) -> Vec<Share> {
        let records = &mut self.first().records;
        records.rows -= rows;
        let mut shares: Vec<_> = records.shares.drain(..deliveries).collect();
        // A receipt waits for every flush of its cut.
        if records.rows == 0 {
            shares.append(&mut records.receipts);
        }
        shares.extend(records.receipts.iter().map(Share::another));
        shares
    }

    /// Removes the first cut, which has been written completely. Returns whether a sync must follow it.
    pub(super) fn finish_first(&mut self) -> bool {
        let cut = self.unwritten.pop_front().expect("the cut being written is the first");
        debug_assert_eq!(cut.records.rows, 0, "a cut leaves only once the sink has had all its rows");
        self.written += 1;
        self.admitted.batches -= 1;
        self.admitted.bytes -= cut.records.bytes;
        self.admit();
        cut.sync_after
    }

    /// Takes out every cut, since none will be written.
    pub(super) fn abandon(&mut self) -> Vec<BufferedRecords> {
        self.admitted = QueueDepth::default();
        self.unwritten.drain(..).map(|cut| cut.records).collect()
    }
}
