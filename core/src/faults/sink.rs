//! A sink that misbehaves at random, and records the rows that it saw and confirmed.

use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;

use super::World;
use super::observed::{Id, SharedObservations};
use crate::{Error, Flush, Result, Sink, Ticket};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Confirms {
    AtOnce,
    /// From another thread, in any order.
    Later,
    AtSync,
}

/// Chances in a hundred.
#[derive(Clone, Copy, Debug)]
pub(super) struct Faults {
    pub transient: u8,
    /// An error, a panic, or a ticket that fails or is dropped.
    pub fatal: u8,
    pub row_errors: u8,
}

pub(super) struct ScriptedSink {
    /// None for `error_output`.
    pub egress: Option<usize>,
    pub confirms: Confirms,
    pub faults: Faults,
    pub observed: SharedObservations,
    pub held: Vec<PendingFlush>,
    /// The rows of the last write, if that write failed.
    pub refused: Option<Vec<(usize, Id)>>,
}

pub(super) struct PendingFlush {
    ticket: Ticket,
    egress: Option<usize>,
    /// The egress and the number of each row.
    rows: Vec<(usize, Id)>,
    faults: Faults,
    observed: SharedObservations,
}

fn world() -> std::rc::Rc<World> {
    World::current().expect("a simulation is running")
}

impl PendingFlush {
    fn settle(mut self) {
        let world = world();
        if world.percent(self.faults.fatal) {
            return if world.percent(50) {
                self.ticket.fail(Error::fatal("scripted"))
            } else {
                drop(self.ticket)
            };
        }
        let mut observed = self.observed.get();
        for &(egress, id) in &self.rows {
            if self.egress.is_none() {
                observed.dead_letters.insert((egress, id));
            } else if world.percent(self.faults.row_errors) {
                self.ticket.reject("scripted", id.to_string());
            } else if world.percent(self.faults.row_errors) {
                self.ticket.discard(1);
                observed.egress[egress].discarded.insert(id);
            } else {
                observed.egress[egress].confirmed.insert(id);
            }
        }
        drop(observed);
        self.ticket.confirm();
    }
}

impl ScriptedSink {
    fn rows(&self, flush: &Flush) -> Vec<(usize, Id)> {
        let rows = flush.runs().iter().flat_map(|run| {
            (run.start..run.start + run.rows).map(|row| (&flush.tables()[run.table].batch, row))
        });
        let read = |(batch, row): (&arrow_array::RecordBatch, usize)| {
            let number =
                |column: &str| batch[column].as_string::<i32>().value(row).parse::<u64>().expect("a number");
            match self.egress {
                Some(egress) => (egress, batch["id"].as_primitive::<UInt64Type>().value(row)),
                None => (number("source") as usize, number("raw")),
            }
        };
        rows.map(read).collect()
    }

    fn note(&mut self, flush: &Flush, rows: &[(usize, Id)], is_retry: bool) {
        let observed = &mut *self.observed.get();
        let may_be_dropped = self.egress.is_some_and(|egress| observed.egress[egress].may_drop_refused());
        if let Some(refused) = self.refused.take().filter(|_| is_retry || !may_be_dropped) {
            return observed
                .violations
                .extend((refused != rows).then(|| format!("{refused:?} was tried again as {rows:?}")));
        }
        let Some(egress) = self.egress.map(|egress| &mut observed.egress[egress]) else { return };
        rows.iter().for_each(|&(_, id)| egress.seen[observed.publisher_of[id as usize]].push(id));
        let size = egress.batching.batch_size;
        if rows.is_empty() || !egress.batching.pass_through && rows.len() > size {
            observed.violations.push(format!(
                "a {} flush of {} rows with batch_size {size}",
                flush.reason(),
                rows.len()
            ));
        }
    }

    /// Opening a sink can fail in the same ways as any of its calls.
    pub(super) fn open(self) -> Result<Box<dyn Sink>> {
        self.misbehave().map(|()| Box::new(self) as _)
    }

    fn misbehave(&self) -> Result<()> {
        let world = world();
        if world.percent(self.faults.transient) {
            return Err(Error::transient("scripted"));
        }
        if !world.percent(self.faults.fatal) {
            return Ok(());
        }
        // Unlike `panic!`, this prints nothing.
        if world.percent(50) {
            std::panic::resume_unwind(Box::new("scripted"))
        } else {
            Err(Error::fatal("scripted"))
        }
    }
}

impl Sink for ScriptedSink {
    fn write(&mut self, flush: &Flush, ticket: Ticket) -> Result<()> {
        let rows = self.rows(flush);
        self.note(flush, &rows, ticket.is_retry());
        let outcome = self.misbehave();
        if let Some(egress) = self.egress {
            let refused = &mut self.observed.get().egress[egress].refused;
            for &(_, id) in &rows {
                _ = if outcome.is_ok() { refused.remove(&id) } else { refused.insert(id) };
            }
        }
        outcome.inspect_err(|_| self.refused = Some(rows.clone()))?;
        let receipt = PendingFlush {
            ticket,
            egress: self.egress,
            rows,
            faults: self.faults,
            observed: self.observed.clone(),
        };
        match self.confirms {
            Confirms::AtOnce => receipt.settle(),
            Confirms::Later => world().later(world().up_to(Duration::from_secs(2)), || receipt.settle()),
            Confirms::AtSync => self.held.push(receipt),
        }
        Ok(())
    }

    fn poll(&mut self) -> Result<Option<Duration>> {
        self.misbehave().map(|()| world().percent(10).then_some(Duration::from_millis(300)))
    }

    fn sync(&mut self) -> Result<()> {
        self.misbehave().map(|()| self.held.drain(..).for_each(PendingFlush::settle))
    }

    fn close(&mut self) -> Result<()> {
        self.misbehave()
    }
}
