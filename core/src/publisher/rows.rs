//! Publishing rows: the hot path.
//!
//! A row is normally staged in place, in the lane that its layout's [`Route`] names. If the row is invalid,
//! or a lane must wait, cut or grow, the row goes through scratch memory instead.

use std::fmt;
use std::time::Duration;

use super::Publisher;
use crate::column::cells::lend;
use crate::column::copy::{Copier, Portable, ShortCopy, with_copier};
use crate::column::row::CellBuffer;
use crate::column::{C_STRINGS, MIXED, NO_TEXTS, RawRow, RawRows, SLICES, TextForms};
use crate::egress::ring::{RingWriter, StagedFrames};
use crate::gate::{Count, each};
use crate::layout::{Declared, Route};
use crate::{Error, Layout, RawLayout, Result, Row};

/// Where and why [`Publisher::publish_many`] stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Partial {
    /// This many rows from the start were accepted, and no others.
    pub accepted: usize,
    /// Why the next row was not accepted.
    pub error: Error,
}

impl fmt::Display for Partial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "row {}: {}", self.accepted, self.error)
    }
}

impl std::error::Error for Partial {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error.source()
    }
}

impl From<Partial> for Error {
    fn from(partial: Partial) -> Self {
        partial.error.at(format_args!("row {}", partial.accepted)).with_row(partial.accepted)
    }
}

/// The settings that all the rows of one call share.
struct PublishCall {
    /// Whether the simulation is live.
    live: bool,
    waits: bool,
    /// When the call times out. It is set at the first wait.
    deadline: Option<Duration>,
}

impl PublishCall {
    #[inline(always)]
    fn new(waits: bool) -> Self {
        Self { live: false, waits, deadline: None }
    }
}

impl Publisher {
    /// Copies a row into the lane of each egress that wants it. On an error, no egress gets the row.
    ///
    /// While a queue is full this waits, and fails with `Stalled` if the sink makes no progress
    /// for `drain_stall_seconds`.
    #[inline]
    pub fn publish<T: Row>(&mut self, layout: &Layout<T>, row: &T) -> Result<()> {
        self.publish_row(&layout.raw().0, lend(&row.cells()), &mut PublishCall::new(true))
    }

    /// Like [`Self::publish`], but fails with `Full` instead of waiting.
    #[inline]
    pub fn try_publish<T: Row>(&mut self, layout: &Layout<T>, row: &T) -> Result<()> {
        self.publish_row(&layout.raw().0, lend(&row.cells()), &mut PublishCall::new(false))
    }

    /// Publishes rows in order, up to the first that fails.
    pub fn publish_many<T: Row>(&mut self, layout: &Layout<T>, rows: &[T]) -> Result<(), Partial> {
        self.publish_each(layout, rows, PublishCall::new(true))
    }

    /// Like [`Self::publish_many`], but fails with `Full` instead of waiting.
    pub fn try_publish_many<T: Row>(&mut self, layout: &Layout<T>, rows: &[T]) -> Result<(), Partial> {
        self.publish_each(layout, rows, PublishCall::new(false))
    }

    fn publish_each<T: Row>(
        &mut self,
        layout: &Layout<T>,
        rows: &[T],
        mut call: PublishCall,
    ) -> Result<(), Partial> {
        let (layout, mut room, mut done) = (layout.raw(), CellBuffer::new(), 0);
        while let Some(cells) = room.lend(&rows[done..]) {
            self.publish_rows(&layout.0, cells, &mut call)
                .map_err(|partial| Partial { accepted: done + partial.accepted, ..partial })?;
            done += cells.count();
        }
        rows.iter().enumerate().skip(done).try_for_each(|(accepted, row)| {
            self.publish_row(&layout.0, lend(&row.cells()), &mut call)
                .map_err(|error| Partial { accepted, error })
        })
    }

    #[inline(always)]
    fn publish_row(&mut self, layout: &Declared, row: RawRows, call: &mut PublishCall) -> Result<()> {
        if self.place(layout, row, call.live) {
            return Ok(());
        }
        publish_through_scratch(self.copier, self, layout, &{ row }, call)
    }

    /// Publishes structs in a host's memory. Unless `waits`, a full queue is an error.
    #[doc(hidden)]
    #[inline]
    pub fn publish_raw(&mut self, layout: &RawLayout, rows: RawRows, waits: bool) -> Result<(), Partial> {
        self.publish_rows(&layout.0, rows, &mut PublishCall::new(waits))
    }

    /// Stages as many rows in place as possible. Each row that cannot be staged in place goes through scratch
    /// memory.
    #[inline]
    fn publish_rows(
        &mut self,
        layout: &Declared,
        mut rows: RawRows,
        call: &mut PublishCall,
    ) -> Result<(), Partial> {
        let total = rows.count();
        while rows.count() > 0 {
            if let Route::One(egress, _) = layout.routes[0] {
                rows.skip(place_rows(self.copier, self, layout, egress, &rows));
            }
            if rows.count() > 0 {
                let outcome = self.publish_row(layout, rows, call);
                outcome.map_err(|error| Partial { accepted: total - rows.count(), error })?;
                rows.skip(1);
            }
        }
        Ok(())
    }

    /// Publishes the first of `rows` if it can be staged in place, and returns whether it was. This call
    /// cannot fail or wait, and runs no predicate of the host's.
    #[doc(hidden)]
    #[inline(always)]
    pub fn publish_in_place(&mut self, layout: &RawLayout, rows: RawRows) -> bool {
        self.place(&layout.0, rows, false)
    }

    /// Publishes a simulation's row, before it goes `live` or after.
    #[inline(always)]
    pub(crate) fn publish_simulated(&mut self, layout: &Declared, row: RawRows, live: bool) -> Result<()> {
        self.publish_row(layout, row, &mut PublishCall { live, ..PublishCall::new(true) })
    }

    /// Stages the first of `rows` directly into a ring, and returns whether the row was accepted.
    #[inline(always)]
    fn place(&mut self, layout: &Declared, rows: RawRows, live: bool) -> bool {
        let Some(row) = rows.first() else { return false };
        // `&{ rows }` makes a copy, so that only the arms which need the rows in memory spill them there.
        match layout.routes[usize::from(live)] {
            Route::One(egress, TextForms::Slices) => {
                place_alike::<SLICES>(self.copier, self, layout, egress, row)
            }
            Route::One(egress, TextForms::CStrings) => {
                place_alike::<C_STRINGS>(self.copier, self, layout, egress, row)
            }
            Route::One(egress, TextForms::None) => {
                place_alike::<NO_TEXTS>(Copier::Portable(Portable), self, layout, egress, row)
            }
            Route::One(egress, TextForms::Mixed) => place_mixed(self.copier, self, layout, egress, &{ rows }),
            Route::Several(home) => place_and_copy(self.copier, self, layout, home, &{ rows }, live),
            Route::Scratch => false,
        }
    }

    #[inline(always)]
    fn may_place(&self, layout: &Declared) -> bool {
        layout.owner == self.owner && !self.shared.context.is_forked()
    }

    /// Commits the rows that `stage` writes to one lane, and returns their number. `stage` is given
    /// `max_row_bytes`.
    #[inline(always)]
    fn place_in_one(
        &mut self,
        layout: &Declared,
        egress: usize,
        stage: impl FnOnce(&mut RingWriter, usize) -> Option<StagedFrames>,
    ) -> Option<usize> {
        if !self.may_place(layout) {
            return None;
        }
        let context = &*self.shared.context;
        let staged = stage(self.lanes.get_mut(egress)?.writer(), context.limits.max_row_bytes)?;
        // The remainder changes nothing, and tells the compiler that the shift cannot overflow.
        let pass = context.gate.enter(&self.shared.status, 1 << (egress % 64))?;
        let accepted = staged.rows;
        staged.commit();
        pass.count(Count::Published, accepted);
        Some(accepted)
    }

    /// Stages a row in the lane `home`, runs the predicates on it there, and gives it to the lanes that want
    /// it.
    #[inline(always)]
    fn place_in_several<C: ShortCopy>(
        &mut self,
        copier: C,
        layout: &Declared,
        home: usize,
        rows: &RawRows,
        live: bool,
    ) -> Option<()> {
        if !self.may_place(layout) {
            return None;
        }
        let (context, shape) = (&*self.shared.context, &*layout.shape);
        let (before, rest) = self.lanes.split_at_mut_checked(home)?;
        let (lane, after) = rest.split_first_mut()?;
        let (writer, limit) = (lane.writer(), context.limits.max_row_bytes);
        let staged = match shape.texts {
            TextForms::Slices => writer.stage_row::<C, SLICES>(copier, shape, rows, limit),
            TextForms::CStrings => writer.stage_row::<C, C_STRINGS>(copier, shape, rows, limit),
            _ => writer.stage_row::<C, MIXED>(copier, shape, rows, limit),
        }?;
        let (frame, mut wanted) = (staged.frame(), layout.known[usize::from(live)]);
        for (egress, test) in &layout.tests {
            wanted |= u64::from(test.accepts_staged(shape, frame).ok()?) << egress;
        }
        let others = wanted & !(1 << home);
        for egress in each(others) {
            let lane = if egress < home { &mut before[egress] } else { &mut after[egress - home - 1] };
            if !lane.writer().allows(staged.bytes) {
                return None;
            }
        }
        let pass = context.gate.enter(&self.shared.status, wanted)?;
        for egress in each(others) {
            let lane = if egress < home { &mut before[egress] } else { &mut after[egress - home - 1] };
            lane.writer().copy(frame).commit();
        }
        let home_wants_it = wanted != others;
        if home_wants_it {
            staged.commit();
        } else if wanted == 0 {
            pass.count(Count::Unrouted, 1);
        }
        pass.count(Count::Published, 1);
        Some(())
    }

    /// Publishes the first of `rows` through scratch memory. This path can wait, cut and report errors.
    #[inline(always)]
    fn stage_in_scratch(
        &mut self,
        copier: impl ShortCopy,
        layout: &Declared,
        rows: &RawRows,
        PublishCall { live, waits, deadline }: &mut PublishCall,
    ) -> Result<()> {
        let Self { lanes, shared, scratch, outlet, .. } = self;
        shared.context.check_process()?;
        if layout.owner != self.owner {
            let table = &layout.shape.table;
            return Err(Error::invalid(format!(
                "the layout of table {table:?} was declared for another pipeline or simulation"
            )));
        }
        let mut wait_limit = shared.wait_limit(*waits);
        wait_limit.deadline = *deadline;
        let sent = outlet.send_row(
            shared,
            lanes,
            layout,
            scratch,
            #[inline(always)]
            |scratch| {
                let frame =
                    scratch.stage(copier, &layout.shape, rows, shared.context.limits.max_row_bytes)?;
                let mut wanted = layout.known[usize::from(*live)];
                for (egress, test) in &layout.tests {
                    wanted |= u64::from(test.accepts_staged(&layout.shape, frame)?) << egress;
                }
                Ok((frame, wanted))
            },
            &mut wait_limit,
        );
        *deadline = wait_limit.deadline;
        sent
    }
}

with_copier! {
    /// Places a row of a layout whose texts all have the form `TEXTS`, and so need no arena.
    fn place_alike<const TEXTS: u8>(copier, publisher: &mut Publisher, layout: &Declared, egress: usize, row: RawRow) -> bool {
        publisher.place_in_one(layout, egress, #[inline(always)] |writer, limit| {
            writer.stage_row::<_, TEXTS>(copier, &layout.shape, &row.into(), limit)
        }).is_some()
    }
}

with_copier! {
    fn place_mixed(copier, publisher: &mut Publisher, layout: &Declared, egress: usize, rows: &RawRows) -> bool {
        publisher.place_in_one(layout, egress, #[inline(always)] |writer, limit| {
            writer.stage_row::<_, MIXED>(copier, &layout.shape, rows, limit)
        }).is_some()
    }
}

with_copier! {
    /// Returns how many of `rows` were accepted.
    fn place_rows(copier, publisher: &mut Publisher, layout: &Declared, egress: usize, rows: &RawRows) -> usize {
        publisher.place_in_one(layout, egress, #[inline(always)] |writer, limit| {
            Some(writer.stage_rows(copier, &layout.shape, rows, limit))
        }).unwrap_or(0)
    }
}

with_copier! {
    fn place_and_copy(copier, publisher: &mut Publisher, layout: &Declared, home: usize, rows: &RawRows, live: bool) -> bool {
        publisher.place_in_several(copier, layout, home, rows, live).is_some()
    }
}

with_copier! {
    fn publish_through_scratch(copier, publisher: &mut Publisher, layout: &Declared, rows: &RawRows, call: &mut PublishCall) -> Result<()> {
        publisher.stage_in_scratch(copier, layout, rows, call)
    }
}
