//! Acknowledgements, and handing one over with its batch.

use std::ffi::c_char;
use std::mem::take;

use millpond_core::{Ack, AckHooks, Delivery, Error, ErrorKind, Refused, Result};

use crate::arrow::lend;
use crate::boundary::{
    Failure, Outcome, UserData, create, guard, invalid, items, need, quietly, reason, sized, text,
};
use crate::{ArrowArray, ArrowSchema, millpond_error, millpond_status};

/// What runs when a delivery is settled. Any hook may be NULL. The calls come in one of these orders,
/// and `destroy` follows: commit; abort; commit that fails, then abort; commit, then undo.
///
/// They run on the thread that settles the ack: usually an egress's, and maybe before the push has
/// returned. No lock is held, but a call that would wait for the pipeline fails there.
#[repr(C)]
pub struct millpond_ack_hooks {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// Passed to each callback.
    pub user_data: usize,
    /// Every row of the delivery is confirmed.
    pub commit: Option<extern "C" fn(user_data: usize) -> Option<Box<millpond_error>>>,
    /// Some row may not have arrived. `reason` lasts for the call.
    pub abort: Option<extern "C" fn(user_data: usize, reason: &millpond_error)>,
    /// Takes back a commit, since that of a delivery merged with this one failed.
    pub undo: Option<extern "C" fn(user_data: usize)>,
    /// The outcome is final.
    pub destroy: Option<extern "C" fn(user_data: usize)>,
}

/// The acknowledgement of one delivery, not yet settled. One thread uses it at a time.
pub struct millpond_ack(pub(crate) Ack);

struct HostHooks(millpond_ack_hooks, UserData);

impl AckHooks for HostHooks {
    fn commit(&mut self) -> Result<()> {
        millpond_error::returned(self.0.commit.zip(self.1.get()).and_then(|(commit, user)| commit(user)))
    }

    fn abort(&mut self, reason: &Error) {
        if let Some((abort, user)) = self.0.abort.zip(self.1.get()) {
            abort(user, &Failure::from(reason.clone()));
        }
    }

    fn undo(&mut self) {
        if let Some((undo, user)) = self.0.undo.zip(self.1.get()) {
            undo(user);
        }
    }
}

/// The `table`, `array`, `schema`, `ack` and `flags` of a push.
pub(crate) type Offered = (*const c_char, *mut ArrowArray, *const ArrowSchema, *mut millpond_ack, u32);

/// Offers a host's batch and ack to `taker`. What it refuses is the host's again.
///
/// # Safety
/// The header's contract.
pub(crate) unsafe fn offer<T>(
    (table, array, schema, ack, flags): Offered,
    taker: impl FnOnce(Delivery) -> Result<T, Box<Refused>>,
) -> Outcome<T> {
    // SAFETY: as the caller vouches. The handle is freed only once its ack is taken for good.
    unsafe {
        let table = text(table, "table")?;
        lend(array, schema, 1, flags, |mut batches| {
            let held = ack.as_mut().map(|ack| take(&mut ack.0)).unwrap_or_default();
            match taker(Delivery::new(table, batches.remove(0), held)) {
                Ok(taken) => {
                    if !ack.is_null() {
                        drop(Box::from_raw(ack));
                    }
                    Ok(taken)
                }
                Err(refused) => {
                    if let Some(ack) = ack.as_mut() {
                        ack.0 = refused.delivery.ack;
                    }
                    Err(refused.error.into())
                }
            }
        })
    }
}

/// Makes an ack that runs these hooks. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_ack_new(
    hooks: *const millpond_ack_hooks,
    out: Option<&mut *mut millpond_ack>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header's contract.
    let hooks = unsafe { sized(hooks, "hooks") }.map(|hooks| {
        let user = UserData::new(hooks.user_data, hooks.destroy);
        HostHooks(hooks, user)
    });
    create(out, error, || Ok(millpond_ack(Ack::new(hooks?))))
}

/// Makes one ack over `count` others, which success takes over. It commits them in order. If one
/// fails, those before it are undone, last first, and it and the rest are aborted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_ack_composite(
    members: *const *mut millpond_ack,
    count: usize,
    out: Option<&mut *mut millpond_ack>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create(out, error, || {
        // SAFETY: the header's contract.
        let members = unsafe { items(members, count, "members") }?;
        let mut sorted = members.to_vec();
        sorted.sort();
        if sorted.first().is_some_and(|first| first.is_null())
            || sorted.windows(2).any(|pair| pair[0] == pair[1])
        {
            return Err(invalid("`members` has a NULL, or one ack twice"));
        }
        // SAFETY: they are distinct handles, which the caller gives up.
        Ok(millpond_ack(Ack::composite(members.iter().map(|&member| unsafe { Box::from_raw(member) }.0))))
    })
}

/// Makes `ack` one of two halves, and `out` the other. The hooks commit when both halves have, and
/// abort when either does.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_ack_split(
    ack: Option<&mut millpond_ack>,
    out: Option<&mut *mut millpond_ack>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create(out, error, || {
        let ack = need(ack, "ack")?;
        let (kept, other) = take(&mut ack.0).split();
        ack.0 = kept;
        Ok(millpond_ack(other))
    })
}

/// Commits the ack on this thread, and frees it. If a hook fails, the ack is aborted and freed, and
/// the call fails with the hook's error.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_ack_commit(
    ack: Option<Box<millpond_ack>>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    guard(error, || Ok(need(ack, "ack")?.0.commit()?))
}

/// Aborts the ack on this thread, with MILLPOND_ABORTED and this message, and frees it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_ack_abort(ack: Option<Box<millpond_ack>>, message: *const c_char) {
    // SAFETY: the header's contract.
    quietly(|| ack.map(|ack| ack.0.abort(&Error::new(ErrorKind::Aborted, unsafe { reason(message) }))));
}

/// Frees an ack, which aborts it: nothing is acknowledged by default.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_ack_free(ack: Option<Box<millpond_ack>>) {
    quietly(|| drop(ack));
}
