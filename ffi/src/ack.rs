//! Acknowledgements, and passing a host's batch and ack on as one delivery.

use std::ffi::c_char;
use std::mem::take;

use millpond_core::{Ack, AckHooks, Delivery, Error, ErrorKind, Refused, Result};

use crate::arguments::{checked_slice, checked_text, lossy_text, not_null};
use crate::arrow::with_batches;
use crate::boundary::{catch_errors, create_handle, ignore_panic};
use crate::growing::{impl_growing, read_growing};
use crate::status::{FfiError, FfiResult, invalid};
use crate::user_data::UserData;
use crate::{ArrowArray, ArrowSchema, millpond_error, millpond_status};

/// The callbacks that run when a delivery is settled. Any of them may be NULL. There are four
/// possible sequences: `commit`; `abort`; a `commit` that fails, then `abort`; and `commit`, then
/// `undo`. `destroy` follows each sequence.
///
/// The hooks run on the thread that settles the ack, which is usually an egress's thread, and they
/// may run before the push has returned. No lock is held, but a call that would wait for the
/// pipeline fails inside a hook.
#[repr(C)]
pub struct millpond_ack_hooks {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// Passed to each callback.
    pub user_data: usize,
    /// Called when every row of the delivery is confirmed.
    pub commit: Option<extern "C" fn(user_data: usize) -> Option<Box<millpond_error>>>,
    /// Called when some row may not have arrived. `reason` is valid until the hook returns.
    pub abort: Option<extern "C" fn(user_data: usize, reason: &millpond_error)>,
    /// Reverses a commit, because the commit of a delivery that was merged with this one failed.
    pub undo: Option<extern "C" fn(user_data: usize)>,
    /// Called last, when the outcome is final.
    pub destroy: Option<extern "C" fn(user_data: usize)>,
}

impl_growing!(millpond_ack_hooks.destroy: usize);

/// The acknowledgement of one delivery, not yet settled. One thread uses it at a time.
pub struct millpond_ack(pub(crate) Ack);

struct HostHooks {
    callbacks: millpond_ack_hooks,
    user: UserData,
}

impl AckHooks for HostHooks {
    fn commit(&mut self) -> Result<()> {
        millpond_error::from_callback(self.user.call_unless_exiting(self.callbacks.commit))
    }

    fn abort(&mut self, reason: &Error) {
        if let Some((abort, user)) = self.callbacks.abort.zip(self.user.get()) {
            abort(user, &FfiError::from(reason.clone()));
        }
    }

    fn undo(&mut self) {
        if let Some((undo, user)) = self.callbacks.undo.zip(self.user.get()) {
            undo(user);
        }
    }
}

/// The arguments that every push of an Arrow batch has.
pub(crate) struct PushArguments {
    pub(crate) table: *const c_char,
    pub(crate) array: *mut ArrowArray,
    pub(crate) schema: *const ArrowSchema,
    pub(crate) ack: *mut millpond_ack,
    pub(crate) flags: u32,
}

/// Builds a delivery from a host's batch and ack, and passes it to `push`. If `push` refuses the
/// delivery, the host gets its array and its ack back.
///
/// # Safety
/// Each pointer in `arguments` is null or valid, and no other call is using the array or the ack.
pub(crate) unsafe fn push_delivery<T>(
    arguments: PushArguments,
    push: impl FnOnce(Delivery) -> Result<T, Box<Refused>>,
) -> FfiResult<T> {
    let PushArguments { table, array, schema, ack, flags } = arguments;
    // SAFETY: each pointer is null or valid. The ack's handle is freed only after `push` has
    // accepted the delivery, at which point the host has given the handle up.
    unsafe {
        let table = checked_text(table, "table")?;
        with_batches(array, schema, 1, flags, |mut batches| {
            let held = ack.as_mut().map(|ack| take(&mut ack.0)).unwrap_or_default();
            match push(Delivery::new(table, batches.remove(0), held)) {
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

/// Makes an ack that runs these hooks. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_ack_new(
    hooks: *const millpond_ack_hooks,
    out: Option<&mut *mut millpond_ack>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header requires `hooks` to be null or readable for its `struct_size`.
    let hooks = unsafe { read_growing(hooks, "hooks") }.map(|hooks| {
        let user = UserData::new(hooks.user_data, hooks.destroy);
        HostHooks { callbacks: hooks, user }
    });
    create_handle(out, error, || Ok(millpond_ack(Ack::new(hooks?))))
}

/// Combines `count` acks into one, and takes ownership of them on success. The new ack commits its
/// members in order. If a commit fails, the earlier members are undone in reverse order, and the
/// member that failed and all later ones are aborted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_ack_composite(
    members: *const *mut millpond_ack,
    count: usize,
    out: Option<&mut *mut millpond_ack>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create_handle(out, error, || {
        // SAFETY: the header requires `members` to be null or an array of `count` pointers.
        let members = unsafe { checked_slice(members, count, "members") }?;
        let mut sorted = members.to_vec();
        sorted.sort();
        let has_duplicate = sorted.windows(2).any(|pair| pair[0] == pair[1]);
        if has_duplicate || members.iter().any(|member| member.is_null()) {
            return Err(invalid("`members` has a NULL, or one ack twice"));
        }
        // SAFETY: the members are distinct handles, none is null, and the caller gives them up.
        Ok(millpond_ack(Ack::composite(members.iter().map(|&member| unsafe { Box::from_raw(member) }.0))))
    })
}

/// Splits an ack in two. `ack` becomes one half, and `out` receives the other. The hooks commit
/// when both halves have committed, and abort when either half aborts.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_ack_split(
    ack: Option<&mut millpond_ack>,
    out: Option<&mut *mut millpond_ack>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create_handle(out, error, || {
        let ack = not_null(ack, "ack")?;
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
    catch_errors(error, || Ok(not_null(ack, "ack")?.0.commit()?))
}

/// Aborts the ack on this thread, with MILLPOND_ABORTED and this message, and frees it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_ack_abort(ack: Option<Box<millpond_ack>>, message: *const c_char) {
    let Some(ack) = ack else { return };
    ignore_panic(|| {
        // SAFETY: the header requires `message` to be null or a C string.
        let message = unsafe { lossy_text(message) };
        ack.0.abort(&Error::new(ErrorKind::Aborted, message));
    });
}

/// Frees an ack without committing it, which aborts it.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_ack_free(ack: Option<Box<millpond_ack>>) {
    ignore_panic(|| drop(ack));
}
