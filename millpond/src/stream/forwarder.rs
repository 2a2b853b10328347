//! Takes decoded rows through the window and the Batcher to the pipeline.

use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use crossbeam_channel::{Receiver, RecvTimeoutError};
use millpond_connectors::json::decode::{widen, widens};
use millpond_connectors::source::POLL_TIMEOUT;
use millpond_core::{
    Batcher, BatcherSettings, Delivery, Error, ErrorKind, FlushReason, Pipeline, Publisher, Rejected, Result,
};

use super::shares::Shares;
use super::window::Window;
use super::{Control, StreamSettings};

pub(super) struct PipelineFeed<'a> {
    pipeline: &'a Pipeline,
    control: &'a Control,
    publisher: Publisher,
    table: std::sync::Arc<str>,
    window: Window,
    batch: Option<BatchProcessor>,
    start: Instant,
    /// Whether the pipeline has got any rows since it was last asked to confirm its rows.
    has_unsynced_rows: bool,
    /// Whether the pipeline has refused or aborted a delivery, after which no further rows may follow.
    is_broken: bool,
}

/// The `batch` processor.
struct BatchProcessor {
    batcher: Batcher,
    settings: BatcherSettings,
    /// How many rows the Batcher holds.
    rows: usize,
    /// The schema of the latest rows. The earlier rows fit into it.
    schema: Option<SchemaRef>,
}

impl BatchProcessor {
    /// Converts the rows in the Batcher if `schema` has widened a column, so that each column has one type.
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

impl<'a> PipelineFeed<'a> {
    pub(super) fn new(
        settings: &StreamSettings,
        pipeline: &'a Pipeline,
        control: &'a Control,
    ) -> Result<Self> {
        let mut batch = None;
        if let Some(batch_settings) = &settings.batch {
            if batch_settings.count > settings.window {
                pipeline.log().warn(format_args!(
                    "the batch processor's count ({}) is above the source's window ({}), so batches will not \
                     fill and each waits for timeout_ms; lower count or raise window",
                    batch_settings.count, settings.window
                ));
            }
            let batcher = Batcher::new(batch_settings.clone(), pipeline.log().clone())?;
            batch = Some(BatchProcessor { batcher, settings: batch_settings.clone(), rows: 0, schema: None });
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
            has_unsynced_rows: false,
            is_broken: false,
        })
    }

    /// The next item of `channel`, or `None` at its end. Meanwhile the Batcher's timeout fires, and
    /// failures are noticed.
    pub(super) fn wait_for<T>(&mut self, channel: &Receiver<T>) -> Result<Option<T>> {
        loop {
            match channel.recv_timeout(self.poll()?) {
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
            self.has_unsynced_rows = true;
            self.publisher.reject(now, ack).inspect_err(|_| self.is_broken = true)?;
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

    /// Delivers the Batcher's rows, or aborts them if the pipeline has failed or the stream is cancelled.
    pub(super) fn finish(&mut self, mut outcome: Result<()>) -> Result<()> {
        if self.is_whole() {
            outcome = outcome.and(self.drain(FlushReason::Close));
        }
        if let Some(batch) = &mut self.batch {
            batch.batcher.cancel();
        }
        self.check_cancelled().and(outcome)
    }

    /// After `finish`, whether every row that the forwarder took has reached the pipeline.
    pub(super) fn is_whole(&self) -> bool {
        !self.is_broken && !self.control.is_cancelled()
    }

    fn check_cancelled(&self) -> Result<()> {
        if self.control.is_cancelled() {
            return Err(Error::new(ErrorKind::Cancelled, "the stream was cancelled"));
        }
        Ok(())
    }

    /// Checks for a cancel or a failure, and fires the Batcher's timeout. Returns how long the caller may wait
    /// before it calls this again.
    fn poll(&mut self) -> Result<Duration> {
        self.check_cancelled()?;
        self.window.check().inspect_err(|_| self.is_broken = true)?;
        let now = self.start.elapsed();
        let deadline = self.batch.as_mut().and_then(|batch| {
            batch.batcher.tick(now);
            batch.batcher.deadline()
        });
        self.forward()?;
        Ok(deadline.map_or(POLL_TIMEOUT, |deadline| POLL_TIMEOUT.min(deadline.saturating_sub(now))))
    }

    fn wait_for_room(&mut self) -> Result<usize> {
        loop {
            let longest_wait = self.poll()?;
            let batched = self.batch.as_ref().map_or(0, |batch| batch.rows);
            if let room @ 1.. = self.window.room(batched) {
                return Ok(room);
            }
            // A sink may be holding its confirmations back until it is asked.
            if self.window.waits_for_sinks() && std::mem::take(&mut self.has_unsynced_rows) {
                self.pipeline.request_sync();
            }
            self.window.wait(batched, longest_wait).inspect_err(|_| self.is_broken = true)?;
        }
    }

    /// Publishes the batches that the Batcher has emitted.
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
        self.has_unsynced_rows = true;
        self.publisher.push(delivery).map_err(Error::from).inspect_err(|_| self.is_broken = true)
    }
}
