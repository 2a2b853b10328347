//! A host's sink.

use std::time::Duration;

use millpond_core::{Flush, Result, Sink, Ticket};

use crate::arguments::{not_null, timeout_from_ns};
use crate::growing::{impl_growing, read_growing};
use crate::status::FfiResult;
use crate::user_data::UserData;
use crate::{MILLPOND_FOREVER, millpond_error, millpond_flush};

/// A sink of your own, which receives an egress's flushes. Only `write` is required. All callbacks
/// but `destroy` run on the egress's own thread, with no lock held.
///
/// After an error with MILLPOND_TRANSIENT, the same call is made again after a pause. Any other
/// error ends the egress: its unconfirmed records are aborted, and publishes that need the egress
/// fail with that error.
#[repr(C)]
pub struct millpond_sink {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// Passed to each callback.
    pub user_data: usize,
    /// Writes a flush, which is valid until the callback returns. Success confirms its rows, unless
    /// the sink has called millpond_flush_take_ticket.
    pub write:
        Option<extern "C" fn(user_data: usize, flush: &mut millpond_flush) -> Option<Box<millpond_error>>>,
    /// Does timed work. It is called after each write and sync. If it sets `*again_ns`, it is
    /// called again after that time.
    pub poll: Option<extern "C" fn(user_data: usize, again_ns: &mut i64) -> Option<Box<millpond_error>>>,
    /// Settles every ticket that the sink holds, now or soon. A sink that keeps tickets needs it.
    pub sync: Option<extern "C" fn(user_data: usize) -> Option<Box<millpond_error>>>,
    /// Called once every ticket is settled, unless the egress failed or was cancelled.
    pub close: Option<extern "C" fn(user_data: usize) -> Option<Box<millpond_error>>>,
    /// Frees `user_data`. If close gave up on the sink, this runs when the sink's stuck call
    /// finally returns.
    pub destroy: Option<extern "C" fn(user_data: usize)>,
}

impl_growing!(millpond_sink.destroy: usize);

pub(crate) struct HostSink {
    callbacks: millpond_sink,
    user: UserData,
}

impl HostSink {
    /// # Safety
    /// `sink` is null or readable for its `struct_size`.
    pub(crate) unsafe fn read(sink: *const millpond_sink) -> FfiResult<Self> {
        // SAFETY: `sink` is null or readable for its `struct_size`.
        let callbacks = unsafe { read_growing(sink, "sink") }?;
        let user = UserData::new(callbacks.user_data, callbacks.destroy);
        not_null(callbacks.write, "sink.write")?;
        Ok(Self { callbacks, user })
    }
}

impl Sink for HostSink {
    fn write(&mut self, flush: &Flush, ticket: Ticket) -> Result<()> {
        let (user, mut flush) = (self.user.get_or_fail()?, millpond_flush::new(flush, ticket));
        millpond_error::from_callback(self.callbacks.write.and_then(|write| write(user, &mut flush)))?;
        if let Some(ticket) = flush.ticket {
            ticket.confirm();
        }
        Ok(())
    }

    fn poll(&mut self) -> Result<Option<Duration>> {
        let mut again = MILLPOND_FOREVER;
        let poll = self.callbacks.poll.zip(self.user.get());
        millpond_error::from_callback(poll.and_then(|(poll, user)| poll(user, &mut again)))?;
        Ok(timeout_from_ns(again))
    }

    fn sync(&mut self) -> Result<()> {
        let user = self.user.get_or_fail()?;
        millpond_error::from_callback(self.callbacks.sync.and_then(|sync| sync(user)))
    }

    fn close(&mut self) -> Result<()> {
        millpond_error::from_callback(self.user.call_unless_exiting(self.callbacks.close))
    }
}
