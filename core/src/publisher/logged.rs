//! A publisher whose records go to a write-ahead log.

use std::time::Duration;

use super::door::Door;
use super::log_writer::{Appended, Entry, WalWriter};
use super::routes::Routed;
use crate::egress::{Lane, Patience};
use crate::gate::{Count, Pass, each};
use crate::sync::{self, Ordering};
use crate::{Delivery, Error, ErrorKind, FlushReason, Refused, Result};

/// How often a publisher looks whether a full log has room again.
const POLL: Duration = Duration::from_millis(2);

pub(super) struct Logged {
    writer: Box<dyn WalWriter>,
    /// For each egress, how many records the log had at a simulation's last cut.
    cut_at: Vec<u64>,
}

impl Logged {
    pub(super) fn new(writer: Box<dyn WalWriter>, egresses: usize) -> Self {
        Self { writer, cut_at: vec![0; egresses] }
    }

    /// Appends an entry that `egresses` need, waiting while the log is full. The pass is for counting it.
    #[inline]
    fn append<'a>(
        &mut self,
        door: &'a Door,
        egresses: u64,
        entry: &Entry,
        patience: &mut Patience,
    ) -> Result<Pass<'a>> {
        // The egress that is waited for, and since when.
        let mut waiting = None;
        loop {
            let pass = door.enter(egresses)?;
            match self.writer.append(entry)? {
                Appended::Done if door.context.left_behind.load(Ordering::Relaxed) => return Err(too_late()),
                Appended::Done => return Ok(pass),
                Appended::Full(laggard) => {
                    drop(pass);
                    // An egress is asked to confirm only once it is the one that holds the log.
                    waiting.take_if(|(egress, _)| *egress != laggard);
                    let (_, since) = *waiting.get_or_insert_with(|| (laggard, sync::now()));
                    door.wait_for_log(laggard, since, patience)?;
                }
            }
        }
    }

    #[inline]
    pub(super) fn send_row(
        &mut self,
        door: &Door,
        egresses: u64,
        row: &Entry,
        patience: &mut Patience,
    ) -> Result<()> {
        self.append(door, egresses, row, patience)?.count(Count::Published, 1);
        self.writer.settle()
    }

    /// The delivery's ack commits once the log has synced it.
    pub(super) fn send_delivery(
        &mut self,
        door: &Door,
        delivery: Delivery,
        routed: &Routed,
        waits: bool,
    ) -> Result<(), Box<Refused>> {
        let rows = delivery.batch.num_rows();
        let mut send = || {
            let encoded = self.writer.encode(&delivery.table, rows, &routed.parts, delivery.reason)?;
            let pass =
                self.append(door, routed.egresses(), &Entry::Delivery(&encoded), &mut door.patience(waits))?;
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
        door: &Door,
        egresses: u64,
        reason: FlushReason,
        patience: &mut Patience,
    ) -> Result<()> {
        let entry = Entry::Cut { egresses, reason, at: door.context.seconds() };
        // Counted first, since on a shared track other publishers' records may follow the cut.
        let logged: Vec<_> = each(egresses).map(|egress| (egress, self.writer.progress(egress).0)).collect();
        drop(self.append(door, 0, &entry, patience)?);
        logged.into_iter().for_each(|(egress, logged)| self.cut_at[egress] = logged);
        Ok(())
    }

    fn all(&self) -> u64 {
        (1 << self.cut_at.len()) - 1
    }

    /// The records since the last cut that this publisher made. Some may have left by size.
    pub(super) fn uncut(&self, egress: usize) -> u64 {
        self.writer.progress(egress).0 - self.cut_at[egress]
    }

    /// A simulation's tick. Returns the rows that have not left by size.
    pub(super) fn tick(&mut self, door: &Door, egress: usize) -> Result<usize> {
        let rows = self.uncut(egress) % door.queues[egress].batching.batch_size as u64;
        self.cut(door, 1 << egress, FlushReason::Timer, &mut door.patience(true))?;
        Ok(rows as usize)
    }

    /// Ends every batch if the log has room to say so. If not, the rows leave with the next tick, or at close.
    pub(super) fn retire(&mut self, door: &Door) {
        let _ = self.cut(door, self.all(), FlushReason::Close, &mut door.patience(false));
    }

    /// Settles this publisher's acks, and waits until the sinks have confirmed all that it has logged.
    pub(super) fn flush(&mut self, door: &Door, lanes: &[Lane], patience: &mut Patience) -> Result<()> {
        self.cut(door, self.all(), FlushReason::Barrier, patience)?;
        self.writer.settle_acks()?;
        let confirmed = |(egress, (lane, &logged)): (usize, (&Lane, &u64))| {
            lane.wait_for_receipts(|| self.writer.progress(egress).1 >= logged, patience)
        };
        lanes.iter().zip(&self.cut_at).enumerate().try_for_each(confirmed)
    }
}

#[cold]
fn too_late() -> Error {
    let message = "the pipeline closed while the log's disk held this call up; the next run may still deliver its record";
    Error::new(ErrorKind::Closed, message)
}

impl Door {
    /// Sleeps a moment, or says why a publisher that has found the log full since `since` may not.
    #[cold]
    fn wait_for_log(&self, laggard: usize, since: Duration, patience: &mut Patience) -> Result<()> {
        let queue = &self.queues[laggard];
        if !patience.waits {
            return Err(Error::new(
                ErrorKind::Full,
                format!("the log is full, and waits for egress {:?}", queue.name),
            )
            .with_egress(&queue.name));
        }
        sync::may_wait("publish to a full log")?;
        let now = sync::now();
        queue.check_progress(since, now, "has kept the log full and made no progress")?;
        let (lock, woken) = &self.context.pause;
        let guard = lock.lock();
        let until = patience
            .until(now, format_args!("room in the log, which waits for egress {:?}", queue.name))
            .map_err(|error| error.with_egress(&queue.name))?;
        drop(woken.wait(lock, guard, until.min(now + POLL)));
        Ok(())
    }
}
