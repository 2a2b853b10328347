//! What the engine asks of a sink.

use std::time::Duration;

use super::Ticket;
use crate::{Error, Flush, Result, TableCheck};

/// The destination of an egress's flushes. Once the pipeline is open, every call comes on the egress's own
/// thread.
///
/// After an [`Error::transient`](crate::Error::transient), the same call is made again after a pause. Any
/// other error, or a panic, ends the egress: the acks of its records are aborted, and publishes that need it
/// fail with that error. [`SinkContext`](crate::SinkContext) lets a sink log, and report progress in a long
/// call.
///
/// A best-effort egress does not end. After such an error its sink's tickets are void, and the sink is called
/// again after a pause. With a best-effort egress or with `max_age`, a flush whose write failed may be
/// dropped, so the next write may bring another flush.
pub trait Sink: Send + 'static {
    /// Takes a flush. The sink settles `ticket` now, or keeps it until the rows are safe.
    fn write(&mut self, flush: &Flush, ticket: Ticket) -> Result<()>;

    /// Does timed work. It is called after each write and sync, and again after the time that it returns.
    fn poll(&mut self) -> Result<Option<Duration>> {
        Ok(None)
    }

    /// Settles every ticket that the sink holds, now or soon. A sink that keeps tickets needs this.
    fn sync(&mut self) -> Result<()> {
        Ok(())
    }

    /// Finishes the sink, once every ticket is settled. The sink of an egress that failed or was cancelled is
    /// only dropped.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }

    /// Returns a check of each table's name, so that a wrong name fails when its layout is declared and not
    /// after its rows were accepted. This method is called once, at open.
    ///
    /// The check runs on the thread that declares a layout whose rows this egress may take, with no
    /// lock held. Its error fails the declaration.
    fn table_check(&self) -> Option<TableCheck> {
        None
    }

    /// Whether the sink confirms its tickets on a schedule of its own, as a file that ends at a
    /// certain age does. `max_unconfirmed_seconds` then does not apply. It is asked once, at open.
    ///
    /// [`sync`](Self::sync) is still called when somebody waits: for a flush, for close, for room in
    /// a write-ahead log, or because the sink holds 65,536 tickets.
    fn confirms_on_schedule(&self) -> bool {
        false
    }
}

impl Sink for Box<dyn Sink> {
    fn write(&mut self, flush: &Flush, ticket: Ticket) -> Result<()> {
        (**self).write(flush, ticket)
    }

    fn poll(&mut self) -> Result<Option<Duration>> {
        (**self).poll()
    }

    fn sync(&mut self) -> Result<()> {
        (**self).sync()
    }

    fn close(&mut self) -> Result<()> {
        (**self).close()
    }

    fn table_check(&self) -> Option<TableCheck> {
        (**self).table_check()
    }

    fn confirms_on_schedule(&self) -> bool {
        (**self).confirms_on_schedule()
    }
}

/// Opens the sink of a best-effort egress on the egress's own thread: at the start, and after each failure.
pub type SinkOpener = Box<dyn FnMut() -> Result<Box<dyn Sink>> + Send>;

/// A placeholder for a sink that is not open. It is never given a flush.
pub(crate) fn unopened() -> impl Sink {
    sink_fn(|_| Err(Error::fatal("the sink is not open")))
}

/// A sink whose flushes count as delivered when `write` returns `Ok`.
pub fn sink_fn(write: impl FnMut(&Flush) -> Result<()> + Send + 'static) -> impl Sink {
    struct FunctionSink<F>(F);

    impl<F: FnMut(&Flush) -> Result<()> + Send + 'static> Sink for FunctionSink<F> {
        fn write(&mut self, flush: &Flush, ticket: Ticket) -> Result<()> {
            (self.0)(flush).map(|()| ticket.confirm())
        }
    }

    FunctionSink(write)
}
