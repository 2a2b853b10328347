//! The way from decoded rows to the pipeline: through the window and the Batcher.

use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use crossbeam_channel::{Receiver, RecvTimeoutError};
use millpond_connectors::json::decode::{widen, widens};
use millpond_connectors::source::PATIENCE;
use millpond_core::{
    Batcher, BatcherSettings, Delivery, Error, ErrorKind, FlushReason, Pipeline, Publisher, Rejected, Result,
};

use super::shares::Shares;
use super::window::Window;
use super::{Control, StreamSettings};

pub(super) struct Feed<'a> {
    pipeline: &'a Pipeline,
    control: &'a Control,
    publisher: Publisher,
    table: std::sync::Arc<str>,
    window: Window,
    batch: Option<Batch>,
    start: Instant,
    /// Whether the pipeline got anything since it was last asked to confirm what it has.
    unsynced: bool,
    /// Whether the pipeline has refused or aborted something, so that no more should follow.
    broken: bool,
}

/// The batch processor, and what it holds.
struct Batch {
    batcher: Batcher,
    settings: BatcherSettings,
    rows: usize,
    /// That of the latest rows, which covers the others.
    schema: Option<SchemaRef>,
}

impl Batch {
    /// Converts the rows that it holds if a column has widened since, so that the batch has one type.
    fn widen_to(&mut self, schema: &SchemaRef) -> Result<()> {
        let earlier = self.schema.replace(schema.clone());
        if let (Some(earlier), Some(deadline)) = (earlier, self.batcher.deadline())
            && !SchemaRef::ptr_eq(&earlier, schema)
            && widens(&earlier, schema)
        {
            self.batcher.drain_for(FlushReason::Conflict);
            if let Some(held) = self.batcher.pop() {
                let widened = Delivery::new(held.table, widen(&held.batch, schema), held.ack);
                self.batcher.push(widened, deadline.saturating_sub(self.settings.timeout))?;
            }
        }
        Ok(())
    }
}

impl<'a> Feed<'a> {
    pub(super) fn new(
        settings: &StreamSettings,
        pipeline: &'a Pipeline,
        control: &'a Control,
    ) -> Result<Self> {
        let mut batch = None;
        if let Some(own) = &settings.batch {
            if own.count > settings.window {
                pipeline.log().warn(format_args!(
                    "the batch processor's count ({}) is above the source's window ({}), so batches will not \
                     fill and each waits for timeout_ms; lower count or raise window",
                    own.count, settings.window
                ));
            }
            let batcher = Batcher::new(own.clone(), pipeline.log().clone())?;
            batch = Some(Batch { batcher, settings: own.clone(), rows: 0, schema: None });
        }
        let publisher = pipeline.publisher()?;
        control.watch(publisher.interrupter());
        Ok(Self {
            pipeline,
            control,
            publisher,
            table: settings.table.as_str().into(),
            window: Window::new(settings),
            batch,
            start: Instant::now(),
            unsynced: false,
            broken: false,
        })
    }

    /// The next item of `channel`, or none at its end. Timeouts fire and failures are seen meanwhile.
    pub(super) fn wait_for<T>(&mut self, channel: &Receiver<T>) -> Result<Option<T>> {
        loop {
            match channel.recv_timeout(self.attend()?) {
                Err(RecvTimeoutError::Timeout) => {}
                received => return Ok(received.ok()),
            }
        }
    }

    /// Hands on rows, in deliveries that fill the window and the Batcher exactly.
    pub(super) fn push(&mut self, rows: RecordBatch, shares: &mut Shares) -> Result<()> {
        let mut done = 0;
        while done < rows.num_rows() {
            let mut count = self.wait_for_room()?.min(rows.num_rows() - done);
            if let Some(batch) = &mut self.batch {
                batch.widen_to(rows.schema_ref())?;
                count = count.min(batch.settings.count - batch.rows);
            }
            let slice = if count == rows.num_rows() { rows.clone() } else { rows.slice(done, count) };
            let delivery = Delivery::new(self.table.clone(), slice, self.window.track(count, shares));
            done += count;
            match &mut self.batch {
                Some(batch) => {
                    batch.rows += count;
                    batch.batcher.push(delivery, self.start.elapsed())?;
                    self.forward()?;
                }
                None => self.publish(delivery)?,
            }
        }
        Ok(())
    }

    pub(super) fn reject(&mut self, mut lines: &[Rejected], shares: &mut Shares) -> Result<()> {
        while !lines.is_empty() {
            let (now, later) = lines.split_at(self.wait_for_room()?.min(lines.len()));
            let ack = self.window.track(now.len(), shares);
            self.unsynced = true;
            self.publisher.reject(now, ack).inspect_err(|_| self.broken = true)?;
            lines = later;
        }
        Ok(())
    }

    /// Ends the Batcher's batch now.
    pub(super) fn drain(&mut self, reason: FlushReason) -> Result<()> {
        if let Some(batch) = &mut self.batch {
            batch.batcher.drain_for(reason);
        }
        self.forward()
    }

    /// Delivers what the Batcher holds, or aborts it if it can or should no longer be delivered.
    pub(super) fn finish(&mut self, mut outcome: Result<()>) -> Result<()> {
        if self.is_whole() {
            outcome = outcome.and(self.drain(FlushReason::Close));
        }
        if let Some(batch) = &mut self.batch {
            batch.batcher.cancel();
        }
        self.check_cancelled().and(outcome)
    }

    /// Whether every row that it took has reached the pipeline, once it has finished.
    pub(super) fn is_whole(&self) -> bool {
        !self.broken && !self.control.is_cancelled()
    }

    fn check_cancelled(&self) -> Result<()> {
        if self.control.is_cancelled() {
            return Err(Error::new(ErrorKind::Cancelled, "the stream was cancelled"));
        }
        Ok(())
    }

    /// Does what is due, and says how long the caller may wait before the next call.
    fn attend(&mut self) -> Result<Duration> {
        self.check_cancelled()?;
        self.window.check().inspect_err(|_| self.broken = true)?;
        let now = self.start.elapsed();
        let deadline = self.batch.as_mut().and_then(|batch| {
            batch.batcher.tick(now);
            batch.batcher.deadline()
        });
        self.forward()?;
        Ok(deadline.map_or(PATIENCE, |deadline| PATIENCE.min(deadline.saturating_sub(now))))
    }

    fn wait_for_room(&mut self) -> Result<usize> {
        loop {
            let patience = self.attend()?;
            let batched = self.batch.as_ref().map_or(0, |batch| batch.rows);
            if let room @ 1.. = self.window.room(batched) {
                return Ok(room);
            }
            // A sink may be holding its confirmations back until it is asked.
            if self.window.waits_for_sinks() && std::mem::take(&mut self.unsynced) {
                self.pipeline.request_sync();
            }
            self.window.wait(batched, patience).inspect_err(|_| self.broken = true)?;
        }
    }

    /// Publishes what the Batcher has emitted.
    fn forward(&mut self) -> Result<()> {
        while let Some(batch) = &mut self.batch
            && let Some(emission) = batch.batcher.pop()
        {
            batch.rows -= emission.batch.num_rows();
            self.publish(emission)?;
        }
        Ok(())
    }

    fn publish(&mut self, delivery: Delivery) -> Result<()> {
        self.unsynced = true;
        self.publisher.push(delivery).map_err(Error::from).inspect_err(|_| self.broken = true)
    }
}
