//! A host's sink, and its tickets.

use std::ffi::{c_char, c_void};
use std::time::Duration;

use millpond_core::{Error, Flush, Result, Sink, Ticket};

use crate::boundary::{Outcome, UserData, bytes, guard, limit, need, quietly, reason, sized};
use crate::{MILLPOND_FOREVER, millpond_error, millpond_flush, millpond_status};

/// Where an egress's flushes go. Only `write` is needed. All but `destroy` are called on the egress's
/// own thread, with no lock held.
///
/// An error with MILLPOND_TRANSIENT has the same call made again after a pause. Any other ends the
/// egress: what it holds is aborted, and publishes that need it fail with that error.
#[repr(C)]
pub struct millpond_sink {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// Passed to each callback.
    pub user_data: usize,
    /// Takes a flush, which lasts for the call. Success confirms its rows, unless the sink has
    /// called millpond_flush_take_ticket.
    pub write:
        Option<extern "C" fn(user_data: usize, flush: &mut millpond_flush) -> Option<Box<millpond_error>>>,
    /// Does timed work. It is called after each write and sync, and again after `*again_ns` if it sets that.
    pub poll: Option<extern "C" fn(user_data: usize, again_ns: &mut i64) -> Option<Box<millpond_error>>>,
    /// Settles every ticket that the sink holds, now or soon. A sink that keeps tickets needs it.
    pub sync: Option<extern "C" fn(user_data: usize) -> Option<Box<millpond_error>>>,
    /// Called once every ticket is settled, unless the egress failed or was cancelled.
    pub close: Option<extern "C" fn(user_data: usize) -> Option<Box<millpond_error>>>,
    /// For a sink that close gave up on, this runs when its call returns at last.
    pub destroy: Option<extern "C" fn(user_data: usize)>,
}

/// The receipt for one flush. One thread uses it at a time, and it may outlive its pipeline.
pub struct millpond_ticket(pub(crate) Ticket);

pub(crate) struct HostSink {
    callbacks: millpond_sink,
    user: UserData,
}

impl HostSink {
    /// # Safety
    /// The header's contract.
    pub(crate) unsafe fn read(sink: *const millpond_sink) -> Outcome<Self> {
        // SAFETY: as the caller vouches.
        let callbacks = unsafe { sized(sink, "sink") }?;
        let user = UserData::new(callbacks.user_data, callbacks.destroy);
        need(callbacks.write, "sink.write")?;
        Ok(Self { callbacks, user })
    }
}

impl Sink for HostSink {
    fn write(&mut self, flush: &Flush, ticket: Ticket) -> Result<()> {
        let (user, mut flush) = (self.user.need()?, millpond_flush::new(flush, ticket));
        millpond_error::returned(self.callbacks.write.and_then(|write| write(user, &mut flush)))?;
        if let Some(ticket) = flush.ticket {
            ticket.confirm();
        }
        Ok(())
    }

    fn poll(&mut self) -> Result<Option<Duration>> {
        let mut again = MILLPOND_FOREVER;
        let poll = self.callbacks.poll.zip(self.user.get());
        millpond_error::returned(poll.and_then(|(poll, user)| poll(user, &mut again)))?;
        Ok(limit(again))
    }

    fn sync(&mut self) -> Result<()> {
        let user = self.user.need()?;
        millpond_error::returned(self.callbacks.sync.and_then(|sync| sync(user)))
    }

    fn close(&mut self) -> Result<()> {
        millpond_error::returned(
            self.callbacks.close.zip(self.user.get()).and_then(|(close, user)| close(user)),
        )
    }
}

/// Marks one row, whose bytes are `raw`, as one that the sink will never take. When the ticket is
/// confirmed the row goes to `error_output` with `message`; without one, the egress ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_ticket_reject(
    ticket: Option<&mut millpond_ticket>,
    message: *const c_char,
    raw: *const c_void,
    raw_length: usize,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    guard(error, || {
        // SAFETY: the header's contract.
        let (message, raw) = unsafe { (reason(message), bytes(raw, raw_length, "raw")?) };
        need(ticket, "ticket")?.0.reject(message, raw);
        Ok(())
    })
}

/// Marks this many rows as left out on purpose. They count as dropped.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_ticket_discard(ticket: Option<&mut millpond_ticket>, rows: usize) {
    quietly(|| ticket.map(|ticket| ticket.0.discard(rows)));
}

/// Says that every row that was not rejected or discarded is safe, and frees the ticket. Ack hooks
/// may run inside this call.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_ticket_confirm(ticket: Option<Box<millpond_ticket>>) {
    quietly(|| ticket.map(|ticket| ticket.0.confirm()));
}

/// Says that the rows will never be confirmed, which ends the egress, and frees the ticket.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_ticket_fail(ticket: Option<Box<millpond_ticket>>, message: *const c_char) {
    // SAFETY: the header's contract.
    quietly(|| ticket.map(|ticket| ticket.0.fail(Error::fatal(unsafe { reason(message) }))));
}

/// Frees a ticket unsettled. That ends the egress, unless the write that the ticket came with returns
/// a MILLPOND_TRANSIENT error.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_ticket_free(ticket: Option<Box<millpond_ticket>>) {
    quietly(|| drop(ticket));
}
