//! A publisher whose records go to a write-ahead log.

use std::time::Duration;

use super::log_writer::{Appended, Entry, WalWriter};
use super::routes::Routed;
use super::shared::PublisherShared;
use crate::context::Pause;
use crate::egress::{Lane, WaitLimit};
use crate::gate::{Count, Pass, each};
use crate::sync::{self, Ordering};
use crate::{Delivery, Error, ErrorKind, FlushReason, Refused, Result};

/// How often a publisher checks whether a full log has room again.
const POLL: Duration = Duration::from_millis(2);

pub(super) struct LogOutlet {
    writer: Box<dyn WalWriter>,
    /// For each egress, how many records the log had at this publisher's last cut.
    cut_at: Vec<u64>,
}

impl LogOutlet {
    pub(super) fn new(writer: Box<dyn WalWriter>, egresses: usize) -> Self {
        Self { writer, cut_at: vec![0; egresses] }
    }

    /// Appends an entry for `egresses`, and waits while the log is full. Returns the gate's pass, with which
    /// the caller counts the records.
    #[inline]
    fn append<'a>(
        &mut self,
        shared: &'a PublisherShared,
        egresses: u64,
        entry: &Entry,
        wait_limit: &mut WaitLimit,
    ) -> Result<Pass<'a>> {
        // The egress that is waited for, and since when.
        let mut waiting = None;
        loop {
            let pass = shared.enter(egresses)?;
            match self.writer.append(entry)? {
                Appended::Done if shared.context.left_behind.load(Ordering::Relaxed) => {
                    return Err(too_late());
                }
                Appended::Done => return Ok(pass),
                Appended::Full(laggard) => {
                    drop(pass);
                    // The stall limit restarts whenever another egress becomes the one that keeps the log
                    // full.
                    waiting.take_if(|(egress, _)| *egress != laggard);
                    let (_, since) = *waiting.get_or_insert_with(|| (laggard, sync::now()));
                    shared.wait_for_log(laggard, since, wait_limit)?;
                }
            }
        }
    }

    #[inline]
    pub(super) fn send_row(
        &mut self,
        shared: &PublisherShared,
        egresses: u64,
        row: &Entry,
        wait_limit: &mut WaitLimit,
    ) -> Result<()> {
        self.append(shared, egresses, row, wait_limit)?.count(Count::Published, 1);
        self.writer.settle()
    }

    /// The delivery's ack commits once the log has synced it.
    pub(super) fn send_delivery(
        &mut self,
        shared: &PublisherShared,
        delivery: Delivery,
        routed: &Routed,
        waits: bool,
    ) -> Result<(), Box<Refused>> {
        let rows = delivery.batch.num_rows();
        let mut send = || {
            let encoded = self.writer.encode(&delivery.table, rows, &routed.parts, delivery.reason)?;
            let pass = self.append(
                shared,
                routed.egresses(),
                &Entry::Delivery(&encoded),
                &mut shared.wait_limit(waits),
            )?;
            pass.count(Count::Published, rows);
            pass.count(Count::Unrouted, routed.unrouted);
            drop(pass);
            self.writer.settle()
        };
        if let Err(error) = send() {
            return Err(Box::new(Refused { error, delivery }));
        }
        self.writer.acknowledge(delivery.ack);
        Ok(())
    }

    /// Ends the batches of `egresses`.
    fn cut(
        &mut self,
        shared: &PublisherShared,
        egresses: u64,
        reason: FlushReason,
        wait_limit: &mut WaitLimit,
    ) -> Result<()> {
        let entry = Entry::Cut { egresses, reason, at: shared.context.seconds() };
        // Count before appending, since on a shared track other publishers' records may follow the cut.
        let logged: Vec<_> = each(egresses).map(|egress| (egress, self.logged(egress))).collect();
        drop(self.append(shared, 0, &entry, wait_limit)?);
        logged.into_iter().for_each(|(egress, logged)| self.cut_at[egress] = logged);
        Ok(())
    }

    fn logged(&self, egress: usize) -> u64 {
        let (logged, _) = self.writer.progress(egress);
        logged
    }

    fn confirmed(&self, egress: usize) -> u64 {
        let (_, confirmed) = self.writer.progress(egress);
        confirmed
    }

    fn all_egresses(&self) -> u64 {
        (1 << self.cut_at.len()) - 1
    }

    /// The number of records since this publisher's last cut. Some of them may already have left in full
    /// batches.
    pub(super) fn uncut(&self, egress: usize) -> u64 {
        self.logged(egress) - self.cut_at[egress]
    }

    /// Runs a simulation's tick. Returns the number of rows that have not already left in full batches.
    pub(super) fn tick(&mut self, shared: &PublisherShared, egress: usize) -> Result<usize> {
        let rows = self.uncut(egress) % shared.queues[egress].batching.batch_size as u64;
        self.cut(shared, 1 << egress, FlushReason::Timer, &mut shared.wait_limit(true))?;
        Ok(rows as usize)
    }

    /// Ends every batch, if the log has room for the entry. Otherwise the rows leave at the next tick or at
    /// close.
    pub(super) fn retire(&mut self, shared: &PublisherShared) {
        let _ = self.cut(shared, self.all_egresses(), FlushReason::Close, &mut shared.wait_limit(false));
    }

    /// Settles this publisher's acks, and waits until the sinks have confirmed all that it has logged.
    pub(super) fn flush(
        &mut self,
        shared: &PublisherShared,
        lanes: &[Lane],
        wait_limit: &mut WaitLimit,
    ) -> Result<()> {
        self.cut(shared, self.all_egresses(), FlushReason::Barrier, wait_limit)?;
        self.writer.settle_acks()?;
        for (egress, (lane, &logged)) in lanes.iter().zip(&self.cut_at).enumerate() {
            lane.wait_for_receipts(|| self.confirmed(egress) >= logged, wait_limit)?;
        }
        Ok(())
    }
}

#[cold]
fn too_late() -> Error {
    let message = "the pipeline closed while the log's disk held this call up; the next run may still deliver its record";
    Error::new(ErrorKind::Closed, message)
}

impl PublisherShared {
    /// Sleeps briefly while the log is full. Fails if the publisher may not wait, or if egress `laggard` has
    /// stalled. The log has been full since `since`.
    #[cold]
    fn wait_for_log(&self, laggard: usize, since: Duration, wait_limit: &mut WaitLimit) -> Result<()> {
        let queue = &self.queues[laggard];
        if !wait_limit.waits {
            return Err(Error::new(
                ErrorKind::Full,
                format!("the log is full, and waits for egress {:?}", queue.name),
            )
            .with_egress(&queue.name));
        }
        sync::may_wait("publish to a full log")?;
        let now = sync::now();
        queue.check_progress(since, now, "has kept the log full and made no progress")?;
        let Pause { lock, woken } = &self.context.pause;
        let guard = lock.lock();
        let until = wait_limit
            .until(now, format_args!("room in the log, which waits for egress {:?}", queue.name))
            .map_err(|error| error.with_egress(&queue.name))?;
        drop(woken.wait(lock, guard, until.min(now + POLL)));
        Ok(())
    }
}
