//! Publishing rows: the hot path.

use std::fmt;
use std::time::Duration;

use super::{Publisher, each};
use crate::column::copy::{ShortCopy, with_copier};
use crate::column::row::{CellRoom, lend};
use crate::column::{RawRow, RawRows, Stamp};
use crate::egress::ring::{Staged, Writer};
use crate::gate::Count;
use crate::layout::Declared;
use crate::wal::Entry;
use crate::{Error, Layout, RawLayout, Record, Result, Row};

/// How far [`Publisher::publish_many`] came.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Partial {
    /// This many rows from the start were accepted, and no others.
    pub accepted: usize,
    /// Why the next was not.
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

/// What holds for all the rows of one call.
struct Call {
    /// Whether the simulation is live.
    live: bool,
    waits: bool,
    /// Set at the first wait.
    deadline: Option<Duration>,
}

impl Call {
    #[inline(always)]
    fn new(waits: bool) -> Self {
        Self { live: false, waits, deadline: None }
    }
}

impl Publisher {
    /// Copies a row into the lane of each egress that wants it. On an error none has it.
    ///
    /// While a queue is full this waits, and fails with `Stalled` if the sink makes no progress
    /// for `drain_stall_seconds`.
    #[inline]
    pub fn publish<T: Row>(&mut self, layout: &Layout<T>, row: &T) -> Result<()> {
        self.publish_row(layout.raw(), lend(&row.cells()), &mut Call::new(true))
    }

    /// Like [`Self::publish`], but fails with `Full` instead of waiting.
    #[inline]
    pub fn try_publish<T: Row>(&mut self, layout: &Layout<T>, row: &T) -> Result<()> {
        self.publish_row(layout.raw(), lend(&row.cells()), &mut Call::new(false))
    }

    /// Publishes rows in order, up to the first that fails.
    pub fn publish_many<T: Row>(&mut self, layout: &Layout<T>, rows: &[T]) -> Result<(), Partial> {
        self.publish_each(layout, rows, Call::new(true))
    }

    /// Like [`Self::publish_many`], but fails with `Full` instead of waiting.
    pub fn try_publish_many<T: Row>(&mut self, layout: &Layout<T>, rows: &[T]) -> Result<(), Partial> {
        self.publish_each(layout, rows, Call::new(false))
    }

    fn publish_each<T: Row>(
        &mut self,
        layout: &Layout<T>,
        rows: &[T],
        mut call: Call,
    ) -> Result<(), Partial> {
        let (layout, mut room, mut done) = (layout.raw(), CellRoom::new(), 0);
        while let Some(cells) = room.lend(&rows[done..]) {
            self.publish_rows(&layout.0, cells, &mut call)
                .map_err(|partial| Partial { accepted: done + partial.accepted, ..partial })?;
            done += cells.count();
        }
        rows.iter().enumerate().skip(done).try_for_each(|(accepted, row)| {
            self.publish_row(layout, lend(&row.cells()), &mut call)
                .map_err(|error| Partial { accepted, error })
        })
    }

    #[inline(always)]
    fn publish_row(&mut self, layout: &RawLayout, row: RawRows, call: &mut Call) -> Result<()> {
        if self.publish_raw_quickly(layout, row) {
            return Ok(());
        }
        publish_carefully(self.copier, self, &layout.0, &row, &Stamp::default(), call)
    }

    /// Publishes structs in a host's memory. Unless `waits`, a full queue is an error.
    #[doc(hidden)]
    #[inline]
    pub fn publish_raw(&mut self, layout: &RawLayout, rows: RawRows, waits: bool) -> Result<(), Partial> {
        self.publish_rows(&layout.0, rows, &mut Call::new(waits))
    }

    /// Stages in place what it can, and takes each row that stops that along the general path.
    #[inline]
    fn publish_rows(&mut self, layout: &Declared, mut rows: RawRows, call: &mut Call) -> Result<(), Partial> {
        let (total, stamp) = (rows.count(), Stamp::default());
        while rows.count() > 0 {
            if layout.is_direct(false) {
                rows.skip(publish_run(self.copier, self, layout, &rows, &stamp, false));
            }
            if rows.count() > 0 {
                let outcome = publish_carefully(self.copier, self, layout, &rows, &stamp, call);
                outcome.map_err(|error| Partial { accepted: total - rows.count(), error })?;
                rows.skip(1);
            }
        }
        Ok(())
    }

    /// Publishes the first of `rows` if that needs no decision, and says whether it did. It cannot
    /// fail, wait or panic.
    #[doc(hidden)]
    #[inline(always)]
    pub fn publish_raw_quickly(&mut self, layout: &RawLayout, rows: RawRows) -> bool {
        let (layout, Some(row)) = (&*layout.0, rows.first()) else { return false };
        layout.is_quick && publish_quickly(self.copier, self, layout, row)
            || layout.is_direct(false)
                && publish_directly(self.copier, self, layout, &row.into(), &Stamp::default(), false)
    }

    /// Publishes a simulation's value.
    #[inline(always)]
    pub(crate) fn publish_stamped(
        &mut self,
        layout: &Declared,
        row: RawRows,
        stamp: &Stamp,
        live: bool,
    ) -> Result<()> {
        if layout.is_direct(live)
            && (publish_stamped_quickly(self.copier, self, layout, &row, stamp, live)
                || publish_directly(self.copier, self, layout, &row, stamp, live))
        {
            return Ok(());
        }
        publish_carefully(self.copier, self, layout, &row, stamp, &mut Call { live, ..Call::new(true) })
    }

    /// The usual case: one egress takes every row, and its lane has room. `stage` puts rows where
    /// they will stay. Returns how many were accepted.
    #[inline(always)]
    fn in_place(
        &mut self,
        layout: &Declared,
        live: bool,
        stage: impl FnOnce(&mut Writer) -> Option<Staged>,
    ) -> Option<usize> {
        let (egress, context) = (layout.direct[usize::from(live)], &*self.door.context);
        if layout.owner != self.owner || context.is_forked() {
            return None;
        }
        let staged = stage(self.lanes.get_mut(egress)?.writer())?;
        let pass = context.gate.enter(&self.door.presence, 1 << (egress % 64))?;
        let accepted = staged.rows;
        staged.commit();
        pass.count(Count::Published, accepted);
        Some(accepted)
    }

    /// The general path, for the first of `rows`.
    #[inline(always)]
    fn publish_one(
        &mut self,
        copier: impl ShortCopy,
        layout: &Declared,
        rows: &RawRows,
        stamp: &Stamp,
        Call { live, waits, deadline }: &mut Call,
    ) -> Result<()> {
        let Self { lanes, door, scratch, logged, .. } = self;
        door.context.check_process()?;
        if layout.owner != self.owner {
            let table = &layout.shape.table;
            return Err(Error::invalid(format!(
                "the layout of table {table:?} was declared for another pipeline or simulation"
            )));
        }
        let frame = scratch.stage(copier, &layout.shape, rows, stamp, door.context.limits.max_row_bytes)?;
        let mut wanted = layout.known[usize::from(*live)];
        for (egress, test) in &layout.tests {
            wanted |= u64::from(test.accepts(&Record::staged(&layout.shape, frame))?) << egress;
        }
        let mut patience = door.patience(*waits);
        patience.deadline = *deadline;
        if let Some(logged) = logged.as_mut().filter(|_| wanted != 0) {
            // SAFETY: the row has just been staged there.
            let frame = unsafe { scratch.scrubbed(&layout.shape) };
            let entry = Entry::Row { egresses: wanted, layout: (layout.shape.id, &layout.stored), frame };
            logged.append(door, wanted, &entry, &mut patience)?.count(Count::Published, 1);
            *deadline = patience.deadline;
            return logged.writer.settle();
        }
        let roomy = door.secure(lanes, wanted, &mut patience)?;
        *deadline = patience.deadline;
        each(roomy).for_each(|lane| lanes[lane].reserve(frame.len()));

        let pass = door.enter(wanted)?;
        each(roomy).for_each(|lane| lanes[lane].write(frame));
        each(wanted & !roomy).for_each(|lane| lanes[lane].count_dropped(1));
        pass.count(Count::Published, 1);
        if wanted == 0 {
            pass.count(Count::Unrouted, 1);
        }
        drop(pass);
        each(roomy).for_each(|lane| lanes[lane].cut_if_full());
        Ok(())
    }
}

with_copier! {
    fn publish_quickly(copier, publisher: &mut Publisher, layout: &Declared, row: RawRow) -> bool {
        publisher.in_place(layout, false, #[inline(always)] |writer| writer.stage_quickly(copier, &layout.shape, &row.into(), None)).is_some()
    }
}

with_copier! {
    fn publish_stamped_quickly(copier, publisher: &mut Publisher, layout: &Declared, rows: &RawRows, stamp: &Stamp, live: bool) -> bool {
        publisher.in_place(layout, live, #[inline(always)] |writer| writer.stage_quickly(copier, &layout.shape, rows, Some(stamp))).is_some()
    }
}

with_copier! {
    /// For a row that the quick way declines: one with long text, say, or a C string.
    fn publish_directly(copier, publisher: &mut Publisher, layout: &Declared, rows: &RawRows, stamp: &Stamp, live: bool) -> bool {
        let limit = publisher.door.context.limits.max_row_bytes;
        publisher.in_place(layout, live, #[inline(always)] |writer| writer.stage_one(copier, &layout.shape, rows, stamp, limit)).is_some()
    }
}

with_copier! {
    /// Returns how many of `rows` were accepted.
    fn publish_run(copier, publisher: &mut Publisher, layout: &Declared, rows: &RawRows, stamp: &Stamp, live: bool) -> usize {
        let limit = publisher.door.context.limits.max_row_bytes;
        publisher.in_place(layout, live, #[inline(always)] |writer| Some(writer.stage(copier, &layout.shape, rows, stamp, limit))).unwrap_or(0)
    }
}

with_copier! {
    fn publish_carefully(copier, publisher: &mut Publisher, layout: &Declared, rows: &RawRows, stamp: &Stamp, call: &mut Call) -> Result<()> {
        publisher.publish_one(copier, layout, rows, stamp, call)
    }
}
