//! Feeds the records of a write-ahead log into one egress.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;

use super::stored::{LoadedLayout, load};
use crate::ack::Share;
use crate::column::copy::{Copier, with_copier};
use crate::column::{MIXED, RawRows, Scratch};
use crate::egress::{DeliveryRows, Lane, MAX_BATCH_BYTES, Queue, Receipts};
use crate::{Ack, Error, ErrorKind, FlushReason, RawLayout, Result};

/// A log's handle on one egress. Feeding waits while the egress's queue is full, and fails once the egress
/// has ended. For a best-effort egress it does neither, and drops the record.
pub struct Feeder(pub(crate) Arc<Queue>);

/// A stored layout, ready for [`Feed::row`].
#[derive(Clone)]
pub struct FedLayout {
    layout: RawLayout,
    /// The offset of the row's own time, if it has one.
    clock_at: Option<usize>,
}

impl Feeder {
    /// Opens a lane for one track of the log. Dropping the result cuts the records that the lane holds.
    pub fn feed(&self, simulation: bool, receipts: Receipts) -> Feed {
        Feed {
            lane: Lane::new(self.0.clone(), !simulation, self.0.batching.required.then_some(receipts)),
            copier: Copier::detect(),
            scratch: Scratch::default(),
        }
    }

    /// Declares a layout from its stored description. It is allowed to conflict with the layouts of this run.
    pub fn layout(&self, description: &[u8]) -> Result<FedLayout> {
        let LoadedLayout { table, size, fields } = load(description)?;
        let layout = self.0.context.layouts.declare_stored(&table, &fields, size)?;
        Ok(FedLayout { clock_at: layout.0.shape.clock().map(|clock| clock.field.offset), layout })
    }

    /// Whether the egress has failed or been given up. A best-effort egress is fed until the pipeline closes
    /// even then, since its records would otherwise keep the log from being freed.
    pub fn has_ended(&self) -> bool {
        self.0.has_ended() && (!self.is_best_effort() || self.0.context.gate.is_closed())
    }

    /// The lanes of a best-effort egress give no receipts. The log counts a record as confirmed once it is
    /// fed.
    pub fn is_best_effort(&self) -> bool {
        !self.0.batching.required
    }

    /// Asks the sink to confirm the records that it has been fed.
    pub fn request_sync(&self) {
        self.0.request_sync();
    }

    /// Ends the feeding. The egress drains, or is given up if `outcome` is an error.
    pub fn finish(self, outcome: Result<()>) {
        match outcome {
            Ok(()) => self.0.begin_drain(),
            Err(error) => {
                self.0.give_up(&error.at(format_args!("egress {:?} cannot read the log", self.0.name)))
            }
        }
    }
}

/// One track's lane into one egress.
pub struct Feed {
    lane: Lane,
    copier: Copier,
    scratch: Scratch,
}

with_copier! {
    fn restage(copier, feed: &mut Feed, layout: &FedLayout, frame: &[u8]) -> Result<()> {
        if frame.len() < layout.layout.0.shape.plan.size {
            return Err(Error::new(ErrorKind::Wal, "a stored row does not fit its layout"));
        }
        // SAFETY: the frame is as long as the layout's struct, and a stored layout has no pointers.
        let row = unsafe { RawRows::new(frame.as_ptr(), 0, 1, frame) };
        let (Feed { lane, scratch, .. }, shape) = (feed, &layout.layout.0.shape);
        if !lane.secure_for_log()? {
            lane.count_dropped(1);
            return Ok(());
        }
        lane.at = layout.clock_at.and_then(|at| Some(f64::from_ne_bytes(*frame.get(at..)?.first_chunk()?)));
        if let Some(staged) = lane.writer().stage_row::<_, MIXED>(copier, shape, &row, MAX_BATCH_BYTES) {
            staged.commit();
        } else {
            lane.write(scratch.stage(copier, shape, &row, MAX_BATCH_BYTES)?);
            lane.cut_if_full();
        }
        Ok(())
    }
}

impl Feed {
    /// Feeds a stored row.
    #[inline]
    pub fn row(&mut self, layout: &FedLayout, frame: &[u8]) -> Result<()> {
        assert!(self.lane.queue().context.layouts.has(&layout.layout), "the layout is another pipeline's");
        restage(self.copier, self, layout, frame)
    }

    /// Feeds a delivery of some rows.
    pub fn delivery(&mut self, table: &str, batch: &RecordBatch, reason: Option<FlushReason>) -> Result<()> {
        if !self.lane.secure_for_log()? {
            self.lane.count_dropped(batch.num_rows());
            return Ok(());
        }
        let rows = DeliveryRows { table: &table.into(), batch, reason };
        match self.lane.push(rows, &Share::new(Ack::none())) {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    /// The records that are fed from here on have waited in the log for `age`.
    pub fn note_age(&mut self, age: Duration) {
        self.lane.note_logged_age(age);
    }

    /// Ends the batch early, to free the log's room.
    pub fn end_batch(&mut self) {
        self.lane.cut(FlushReason::Barrier);
    }

    /// Ends the batch with the reason and the time of a stored cut.
    pub fn cut(&mut self, reason: FlushReason, at: f64) {
        self.lane.at = Some(at);
        self.lane.cut(reason);
        self.lane.at = None;
    }

    /// Asks the sink to confirm the records that this lane has been fed, unless it has been asked already.
    pub fn request_sync(&mut self) {
        self.lane.begin_barrier();
    }
}
