//! The Batcher, for a host that uses it without a pipeline.

use std::ffi::{CString, c_char};
use std::ptr;
use std::time::Duration;

use millpond_core::{Batcher, BatcherSettings, Logger, OnConflict, Pushed};

use crate::ack::{PushArguments, push_delivery};
use crate::arguments::{not_null, store, timeout_from_ns};
use crate::arrow::ExportTarget;
use crate::boundary::{catch_errors, create_handle, ignore_panic};
use crate::c_string::c_string;
use crate::exclusive::Exclusive;
use crate::flush::reason_number;
use crate::growing::{impl_growing, read_growing};
use crate::logger::read_logger;
use crate::status::{FfiResult, invalid};
use crate::{
    ArrowArray, ArrowSchema, MILLPOND_FOREVER, millpond_ack, millpond_error, millpond_logger,
    millpond_reason, millpond_status,
};

/// One of MILLPOND_PUSHED_*: what became of a delivery that a Batcher took.
pub type millpond_pushed = u32;

/// The delivery is buffered, and its ack is settled with that of its batch.
pub const MILLPOND_PUSHED_DEFERRED: millpond_pushed = 1;
/// The delivery completed a batch, and is part of that batch.
pub const MILLPOND_PUSHED_EMITTED: millpond_pushed = 2;
/// The delivery had no rows and nothing was buffered, so its ack has been committed.
pub const MILLPOND_PUSHED_COMMITTED: millpond_pushed = 3;

/// One of MILLPOND_ON_CONFLICT_*.
pub type millpond_on_conflict = u32;

/// The push fails, and the rows that came before are kept.
pub const MILLPOND_ON_CONFLICT_FAIL: millpond_on_conflict = 0;
/// The batch ends early, and the delivery starts the next.
pub const MILLPOND_ON_CONFLICT_SPLIT: millpond_on_conflict = 1;

/// The settings that say when a Batcher ends a batch.
#[repr(C)]
pub struct millpond_batcher_settings {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// A batch is emitted once it has this many rows or more.
    pub count: usize,
    /// The longest that a row waits, or MILLPOND_FOREVER.
    pub timeout_ns: i64,
    /// A batch is emitted once it has this many bytes or more. 0 means 64 MiB.
    pub max_bytes: usize,
    /// What happens when a delivery gives a column a second type.
    pub on_conflict: millpond_on_conflict,
    /// Must be 0.
    pub reserved: u32,
}

impl_growing!(millpond_batcher_settings.reserved: u32);

/// Collects deliveries, and merges them into larger batches. The ack of a merged batch settles the
/// acks of all its deliveries. A Batcher has no thread and no clock: you pass `now_ns`, counted
/// from any fixed origin. After every push, tick and drain, call millpond_batcher_pop until it
/// gives nothing. One call may use a Batcher at a time, and a concurrent call fails with
/// MILLPOND_INVALID.
pub struct millpond_batcher(Exclusive<BatcherState>);

struct BatcherState {
    batcher: Batcher,
    /// The table of the last batch that was popped. The host holds a pointer to this text.
    table: CString,
}

/// # Safety
/// `batcher` is null or a handle that has not been freed.
unsafe fn with_state(
    batcher: *mut millpond_batcher,
    error: Option<&mut *mut millpond_error>,
    body: impl FnOnce(&mut BatcherState) -> FfiResult,
) -> millpond_status {
    // SAFETY: `batcher` is null or a handle that has not been freed.
    catch_errors(error, || not_null(unsafe { batcher.as_ref() }, "batcher")?.0.with(body))
}

fn time_from_ns(now_ns: i64) -> FfiResult<Duration> {
    now_ns
        .try_into()
        .map(Duration::from_nanos)
        .map_err(|_| invalid(format!("`now_ns` is {now_ns}, and may not be negative")))
}

/// Makes an empty Batcher. `log` may be NULL. Fails with MILLPOND_CONFIG if `count` is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_batcher_new(
    settings: *const millpond_batcher_settings,
    log: *const millpond_logger,
    out: Option<&mut *mut millpond_batcher>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: `log` is not null, so the header requires it to be readable for its `struct_size`.
    let log = if log.is_null() { Ok(Logger::default()) } else { unsafe { read_logger(log) } };
    create_handle(out, error, || {
        // SAFETY: the header requires `settings` to be null or readable for its `struct_size`.
        let given = unsafe { read_growing(settings, "settings") }?;
        let mut settings =
            BatcherSettings::new(given.count, timeout_from_ns(given.timeout_ns).unwrap_or(Duration::MAX));
        if given.max_bytes > 0 {
            settings.max_bytes = given.max_bytes;
        }
        settings.on_conflict = match (given.on_conflict, given.reserved) {
            (MILLPOND_ON_CONFLICT_FAIL, 0) => OnConflict::Fail,
            (MILLPOND_ON_CONFLICT_SPLIT, 0) => OnConflict::Split,
            _ => return Err(invalid("`on_conflict` must be a MILLPOND_ON_CONFLICT_*, and `reserved` 0")),
        };
        let state = BatcherState { batcher: Batcher::new(settings, log?)?, table: CString::default() };
        Ok(millpond_batcher(Exclusive::new(state)))
    })
}

/// Adds a delivery, which is never split. `array`, `schema`, `ack` and `flags` are as in
/// millpond_push, and `pushed` may be NULL. After a failure with MILLPOND_CONFLICT, the earlier
/// rows are still buffered. A delivery with no rows may be committed at once. If that commit fails,
/// the call fails too, and freeing `ack` then runs no hook.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_batcher_push(
    batcher: *mut millpond_batcher,
    table: *const c_char,
    array: *mut ArrowArray,
    schema: *const ArrowSchema,
    ack: *mut millpond_ack,
    flags: u32,
    now_ns: i64,
    pushed: Option<&mut millpond_pushed>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header requires each pointer to be null or valid until the call returns.
    unsafe {
        with_state(batcher, error, |state| {
            let now = time_from_ns(now_ns)?;
            let outcome =
                match push_delivery(PushArguments { table, array, schema, ack, flags }, |delivery| {
                    state.batcher.push(delivery, now)
                })? {
                    Pushed::Emitted => MILLPOND_PUSHED_EMITTED,
                    Pushed::Committed => MILLPOND_PUSHED_COMMITTED,
                    _ => MILLPOND_PUSHED_DEFERRED,
                };
            store(pushed, outcome);
            Ok(())
        })
    }
}

/// Takes the oldest finished batch, or sets `*ack` to NULL if there is none. The caller releases
/// `array` and `schema`, and settles or pushes `ack`, which covers every delivery in the batch.
/// `*table` is valid until the next pop. `schema`, `table` and `reason` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_batcher_pop(
    batcher: *mut millpond_batcher,
    array: Option<&mut ArrowArray>,
    schema: Option<&mut ArrowSchema>,
    ack: Option<&mut *mut millpond_ack>,
    table: Option<&mut *const c_char>,
    reason: Option<&mut millpond_reason>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    let ack = ack.map(|ack| {
        *ack = ptr::null_mut();
        ack
    });
    let pop = |state: &mut BatcherState| {
        let (ack, destination) = (not_null(ack, "ack")?, ExportTarget::new(array, schema)?);
        let Some(emission) = state.batcher.pop() else { return Ok(()) };
        destination.export(&emission.batch)?;
        state.table = c_string(&emission.table);
        store(table, state.table.as_ptr());
        store(reason, emission.reason.map_or(0, reason_number));
        *ack = Box::into_raw(Box::new(millpond_ack(emission.ack)));
        Ok(())
    };
    // SAFETY: the header requires `batcher` to be null or a live handle.
    unsafe { with_state(batcher, error, pop) }
}

/// Gives the time at which to call millpond_batcher_tick, or MILLPOND_FOREVER if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_batcher_deadline(
    batcher: *mut millpond_batcher,
    deadline_ns: Option<&mut i64>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    let read = |state: &mut BatcherState| {
        let deadline = state.batcher.deadline().and_then(|deadline| deadline.as_nanos().try_into().ok());
        *not_null(deadline_ns, "deadline_ns")? = deadline.unwrap_or(MILLPOND_FOREVER);
        Ok(())
    };
    // SAFETY: the header requires `batcher` to be null or a live handle.
    unsafe { with_state(batcher, error, read) }
}

/// Ends the batch if its deadline has come.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_batcher_tick(
    batcher: *mut millpond_batcher,
    now_ns: i64,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header requires `batcher` to be null or a live handle.
    unsafe { with_state(batcher, error, |state| time_from_ns(now_ns).map(|now| state.batcher.tick(now))) }
}

/// Ends the batch now, if it has rows, with MILLPOND_REASON_CLOSE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_batcher_drain(
    batcher: *mut millpond_batcher,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    let drain = |state: &mut BatcherState| {
        state.batcher.drain();
        Ok(())
    };
    // SAFETY: the header requires `batcher` to be null or a live handle.
    unsafe { with_state(batcher, error, drain) }
}

/// Aborts every delivery that has not been popped, on this thread. It logs one warning if there
/// were any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_batcher_cancel(
    batcher: *mut millpond_batcher,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    let cancel = |state: &mut BatcherState| {
        state.batcher.cancel();
        Ok(())
    };
    // SAFETY: the header requires `batcher` to be null or a live handle.
    unsafe { with_state(batcher, error, cancel) }
}

/// Calls millpond_batcher_cancel, and frees the handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_batcher_free(batcher: *mut millpond_batcher) {
    if !batcher.is_null() {
        // SAFETY: `batcher` is a live handle, which the caller gives up and no other call is using.
        ignore_panic(|| unsafe {
            millpond_batcher_cancel(batcher, None);
            drop(Box::from_raw(batcher));
        });
    }
}
