//! The ticket with which a host's sink confirms a flush.

use std::ffi::{c_char, c_void};

use millpond_core::{Error, Ticket};

use crate::arguments::{checked_bytes, lossy_text, not_null};
use crate::boundary::{catch_errors, ignore_panic};
use crate::{millpond_error, millpond_status};

/// The receipt for one flush. One thread uses it at a time, and it may outlive its pipeline.
pub struct millpond_ticket(pub(crate) Ticket);

/// Marks one row, whose bytes are `raw`, as a row that the sink will never take. When the ticket is
/// confirmed, the row goes to `error_output` with `message`. If there is no `error_output`, the
/// egress ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_ticket_reject(
    ticket: Option<&mut millpond_ticket>,
    message: *const c_char,
    raw: *const c_void,
    raw_length: usize,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    catch_errors(error, || {
        // SAFETY: the header requires `message` to be null or a C string, and `raw` to be null or
        // readable for `raw_length`.
        let (message, raw) = unsafe { (lossy_text(message), checked_bytes(raw, raw_length, "raw")?) };
        not_null(ticket, "ticket")?.0.reject(message, raw);
        Ok(())
    })
}

/// Marks this many rows as left out on purpose. They count as dropped.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_ticket_discard(ticket: Option<&mut millpond_ticket>, rows: usize) {
    ignore_panic(|| ticket.map(|ticket| ticket.0.discard(rows)));
}

/// Says that every row that was not rejected or discarded is safe, and frees the ticket. Ack hooks
/// may run inside this call.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_ticket_confirm(ticket: Option<Box<millpond_ticket>>) {
    ignore_panic(|| ticket.map(|ticket| ticket.0.confirm()));
}

/// Says that the rows will never be confirmed, which ends the egress, and frees the ticket.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_ticket_fail(ticket: Option<Box<millpond_ticket>>, message: *const c_char) {
    // SAFETY: the header requires `message` to be null or a C string.
    ignore_panic(|| ticket.map(|ticket| ticket.0.fail(Error::fatal(unsafe { lossy_text(message) }))));
}

/// Frees a ticket without settling it. That ends the egress, unless the write that the ticket came
/// with returns a MILLPOND_TRANSIENT error.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_ticket_free(ticket: Option<Box<millpond_ticket>>) {
    ignore_panic(|| drop(ticket));
}
