//! Where a publisher's records go: into its lanes, or into a write-ahead log.
//!
//! The choice is made once, when the publisher is created. With a log, the lanes carry only the records for
//! `error_output`, and no row is ever staged in a lane.

use super::log_writer::{Entry, WalWriter};
use super::logged::LogOutlet;
use super::routes::Routed;
use super::shared::PublisherShared;
use crate::ack::Share;
use crate::column::{Frame, Scratch};
use crate::egress::{DeliveryRows, Lane, WaitLimit};
use crate::gate::{Count, each};
use crate::layout::Declared;
use crate::{Delivery, FlushReason, Refused, Result};

#[derive(Default)]
pub(super) enum Outlet {
    #[default]
    Lanes,
    Log(LogOutlet),
}

impl Outlet {
    pub(super) fn new(writer: Option<Box<dyn WalWriter>>, egresses: usize) -> Self {
        writer.map_or(Self::Lanes, |writer| Self::Log(LogOutlet::new(writer, egresses)))
    }

    /// Gives a row to every egress that wants it, or to none. `stage` writes the row's frame, and returns the
    /// frame with the set of egresses that want it.
    #[inline(always)]
    pub(super) fn send_row(
        &mut self,
        shared: &PublisherShared,
        lanes: &mut [Lane],
        layout: &Declared,
        scratch: &mut Scratch,
        stage: impl FnOnce(&mut Scratch) -> Result<(Frame<'_>, u64)>,
        wait_limit: &mut WaitLimit,
    ) -> Result<()> {
        let (frame, wanted) = stage(scratch)?;
        match self {
            Self::Log(log) if wanted != 0 => {
                let frame = scratch.scrubbed(&layout.shape);
                let entry = Entry::Row { egresses: wanted, layout: (layout.shape.id, &layout.stored), frame };
                log.send_row(shared, wanted, &entry, wait_limit)
            }
            _ => row_to_lanes(shared, lanes, frame, wanted, wait_limit),
        }
    }

    /// Gives each egress its part of a delivery. On an error no egress gets any part.
    pub(super) fn send_delivery(
        &mut self,
        shared: &PublisherShared,
        lanes: &mut [Lane],
        delivery: Delivery,
        routed: &Routed,
        waits: bool,
    ) -> Result<(), Box<Refused>> {
        match self {
            Self::Lanes => delivery_to_lanes(shared, lanes, delivery, routed, Count::Published, waits),
            Self::Log(log) => log.send_delivery(shared, delivery, routed, waits),
        }
    }

    /// Waits until every record that was sent is confirmed.
    pub(super) fn flush(&mut self, shared: &PublisherShared, lanes: &mut [Lane]) -> Result<()> {
        let cuts: Vec<u64> = lanes.iter_mut().map(Lane::begin_barrier).collect();
        let mut wait_limit = shared.wait_limit(true);
        if let Self::Log(log) = self {
            log.flush(shared, lanes, &mut wait_limit)?;
        }
        lanes.iter().zip(cuts).try_for_each(|(lane, cuts)| lane.wait_confirmed(cuts, &mut wait_limit))
    }

    /// Whether a simulation's tick for an egress would take nothing.
    pub(super) fn is_empty(&self, shared: &PublisherShared, lanes: &[Lane], egress: usize) -> bool {
        match self {
            Self::Log(log) if egress < shared.context.routed() => log.uncut(egress) == 0,
            _ => lanes[egress].is_empty(),
        }
    }

    /// Runs a simulation's tick for an egress. Returns the number of rows that the tick takes.
    pub(super) fn tick(
        &mut self,
        shared: &PublisherShared,
        lanes: &mut [Lane],
        egress: usize,
    ) -> Result<usize> {
        match self {
            Self::Lanes => Ok(lanes[egress].cut(FlushReason::Timer)),
            Self::Log(log) => log.tick(shared, egress),
        }
    }

    /// Ends the batches in the log when the publisher is dropped. A lane ends its batch in its own `drop`.
    pub(super) fn retire(&mut self, shared: &PublisherShared) {
        if let Self::Log(log) = self {
            log.retire(shared);
        }
    }
}

/// Gives rejected input to `error_output`, which no log feeds.
pub(super) fn send_rejected(
    shared: &PublisherShared,
    lanes: &mut [Lane],
    delivery: Delivery,
) -> Result<(), Box<Refused>> {
    let part = (delivery.batch.num_rows() > 0).then(|| (shared.context.routed(), delivery.batch.clone()));
    let routed = Routed { parts: Vec::from_iter(part), unrouted: 0 };
    delivery_to_lanes(shared, lanes, delivery, &routed, Count::Rejected, true)
}

#[inline(always)]
fn row_to_lanes(
    shared: &PublisherShared,
    lanes: &mut [Lane],
    frame: Frame,
    wanted: u64,
    wait_limit: &mut WaitLimit,
) -> Result<()> {
    let with_room = shared.secure(lanes, wanted, wait_limit)?;
    each(with_room).for_each(|lane| lanes[lane].reserve(frame.len()));

    let pass = shared.enter(wanted)?;
    each(with_room).for_each(|lane| lanes[lane].write(frame));
    each(wanted & !with_room).for_each(|lane| lanes[lane].count_dropped(1));
    pass.count(Count::Published, 1);
    if wanted == 0 {
        pass.count(Count::Unrouted, 1);
    }
    drop(pass);
    each(with_room).for_each(|lane| lanes[lane].cut_if_full());
    Ok(())
}

fn delivery_to_lanes(
    shared: &PublisherShared,
    lanes: &mut [Lane],
    delivery: Delivery,
    routed: &Routed,
    count: Count,
    waits: bool,
) -> Result<(), Box<Refused>> {
    let wanted = routed.egresses();
    let secured = shared.secure(lanes, wanted, &mut shared.wait_limit(waits));
    let (with_room, pass) = match secured.and_then(|with_room| Ok((with_room, shared.enter(wanted)?))) {
        Ok(admitted) => admitted,
        Err(error) => return Err(Box::new(Refused { error, delivery })),
    };
    // This share keeps the ack open while the parts are handed out, so no hook runs while the pass is held.
    let share = Share::new(delivery.ack);
    let mut ended = None;
    for (lane, batch) in &routed.parts {
        if with_room & 1 << lane == 0 {
            lanes[*lane].count_dropped(batch.num_rows());
        } else {
            let rows = DeliveryRows { table: &delivery.table, batch, reason: delivery.reason };
            ended = ended.or(lanes[*lane].push(rows, &share));
        }
    }
    pass.count(count, delivery.batch.num_rows());
    pass.count(Count::Unrouted, routed.unrouted);
    drop(pass);
    if let Some(error) = ended {
        share.abort(&error);
    } else if let Err(error) = share.commit() {
        shared.context.log.warn(format_args!(
            "the ack of a delivery to table {:?} failed to commit: {error}",
            delivery.table
        ));
    }
    Ok(())
}
