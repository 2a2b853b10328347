//! Publishing rows and pushing deliveries.

use std::ffi::{c_char, c_void};
use std::ptr;

use millpond_core::{Ack, Delivery, Interrupter, Publisher, RawRows, Refused};

use crate::ack::offer;
use crate::arrow::{StreamReader, asks_for_copy};
use crate::boundary::{Exclusive, Outcome, create, guard, limit, need, quietly, store, text};
use crate::{
    ArrowArray, ArrowArrayStream, ArrowSchema, MILLPOND_OK, millpond_ack, millpond_error, millpond_layout,
    millpond_pipeline, millpond_status,
};

/// One thread's handle on a pipeline. Each egress gets its records in the order of the calls.
///
/// It may move between threads. Two calls on it at once, from two threads or from a callback, are an
/// error. A debug build of the library always answers that with MILLPOND_INVALID; a release build
/// does not check when it publishes rows.
pub struct millpond_publisher(Exclusive<Publisher>);

/// Ends the waits of one publisher or simulation. Any number of threads may use it at once, but not
/// a signal handler.
pub struct millpond_interrupter(pub(crate) Interrupter);

/// # Safety
/// The header's contract.
#[inline(always)]
unsafe fn inside<'a>(publisher: *mut millpond_publisher) -> Outcome<&'a Exclusive<Publisher>> {
    // SAFETY: as the caller vouches.
    Ok(&need(unsafe { publisher.as_ref() }, "publisher")?.0)
}

/// Makes a publisher. Any thread. Fails with MILLPOND_CLOSED.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_publisher_new(
    pipeline: Option<&millpond_pipeline>,
    out: Option<&mut *mut millpond_publisher>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create(out, error, || Ok(millpond_publisher(Exclusive::new(need(pipeline, "pipeline")?.0.publisher()?))))
}

/// # Safety
/// The header's contract, and the publisher's.
#[inline(always)]
unsafe fn publish(
    publisher: *mut millpond_publisher,
    layout: Option<&millpond_layout>,
    rows: (*const c_void, usize, usize),
    arena: (*const c_void, usize),
    mut accepted: Option<&mut usize>,
    waits: bool,
) -> Outcome {
    store(accepted.as_deref_mut(), 0);
    let (layout, count) = (need(layout, "layout")?, rows.2);
    // SAFETY: as the caller vouches.
    unsafe {
        let rows = layout.rows(rows, arena)?;
        inside(publisher)?.with_unchecked(
            #[inline(always)]
            |publisher| {
                // A host whose text is in an arena, as Go's is, brings even a single row this way.
                if !(count == 1 && publisher.publish_in_place(&layout.0, rows))
                    && let Err(partial) = publisher.publish_raw(&layout.0, rows, waits)
                {
                    store(accepted, partial.accepted);
                    return Err(if count > 1 { partial.into() } else { partial.error }.into());
                }
                store(accepted, count);
                Ok(())
            },
        )
    }
}

/// The usual row needs no guard and no error, so those stay out of line.
///
/// # Safety
/// The header's contract, and the publisher's.
#[inline(always)]
unsafe fn publish_one<const WAITS: bool>(
    publisher: *mut millpond_publisher,
    layout: Option<&millpond_layout>,
    row: *const c_void,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    #[inline(never)]
    unsafe fn guarded<const WAITS: bool>(
        publisher: *mut millpond_publisher,
        layout: Option<&millpond_layout>,
        row: *const c_void,
        error: Option<&mut *mut millpond_error>,
    ) -> millpond_status {
        // SAFETY: as the caller vouches.
        guard(error, || unsafe { publish(publisher, layout, (row, 0, 1), (ptr::null(), 0), None, WAITS) })
    }

    // SAFETY: as the caller vouches.
    unsafe {
        if let (Some(handle), Some(layout), false) = (publisher.as_ref(), layout, row.is_null())
            && let Ok(true) = handle.0.with_unchecked(
                #[inline(always)]
                |publisher| Ok(publisher.publish_in_place(&layout.0, RawRows::new(row.cast(), 0, 1, &[]))),
            )
        {
            return MILLPOND_OK;
        }
        guarded::<WAITS>(publisher, layout, row, error)
    }
}

/// Copies one struct, with its text, for each egress that wants it. After a failure none has it.
/// It waits while a queue is full.
///
/// Fails with MILLPOND_INVALID for text that is not UTF-8 or JSON, MILLPOND_LIMIT past `max_row_bytes`,
/// MILLPOND_STALLED, MILLPOND_TIMED_OUT, MILLPOND_INTERRUPTED or MILLPOND_WOULD_DEADLOCK from the wait,
/// MILLPOND_CLOSED, or the error that ended an egress that wants the row.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_publish(
    publisher: *mut millpond_publisher,
    layout: Option<&millpond_layout>,
    row: *const c_void,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header's contract.
    unsafe { publish_one::<true>(publisher, layout, row, error) }
}

/// Like millpond_publish, but fails with MILLPOND_FULL instead of waiting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_try_publish(
    publisher: *mut millpond_publisher,
    layout: Option<&millpond_layout>,
    row: *const c_void,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header's contract.
    unsafe { publish_one::<false>(publisher, layout, row, error) }
}

/// Publishes `count` structs that lie `stride` bytes apart, up to the first that fails as in
/// millpond_publish. Unless `accepted` is NULL, it gets the number that were taken, after a failure too.
/// `arena` holds the bytes of MILLPOND_TYPE_*_ARENA fields, and may be NULL with a length of 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_publish_many(
    publisher: *mut millpond_publisher,
    layout: Option<&millpond_layout>,
    rows: *const c_void,
    stride: usize,
    count: usize,
    arena: *const c_void,
    arena_length: usize,
    accepted: Option<&mut usize>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    let (rows, arena) = ((rows, stride, count), (arena, arena_length));
    // SAFETY: the header's contract.
    guard(error, || unsafe { publish(publisher, layout, rows, arena, accepted, true) })
}

/// Like millpond_publish_many, but fails with MILLPOND_FULL instead of waiting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_try_publish_many(
    publisher: *mut millpond_publisher,
    layout: Option<&millpond_layout>,
    rows: *const c_void,
    stride: usize,
    count: usize,
    arena: *const c_void,
    arena_length: usize,
    accepted: Option<&mut usize>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    let (rows, arena) = ((rows, stride, count), (arena, arena_length));
    // SAFETY: the header's contract.
    guard(error, || unsafe { publish(publisher, layout, rows, arena, accepted, false) })
}

/// Hands a record batch, which is a struct array with no null rows, to each egress that wants its rows.
/// It is validated first. It waits and fails as millpond_publish does.
///
/// Success takes over `array`, which is marked as released, and `ack`, which may be NULL. The array's
/// own `release` runs once, on any thread. A failure leaves both with the caller, as they were.
/// `schema` is only read. `flags` is 0 or MILLPOND_COPY.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_push(
    publisher: *mut millpond_publisher,
    table: *const c_char,
    array: *mut ArrowArray,
    schema: *const ArrowSchema,
    ack: *mut millpond_ack,
    flags: u32,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header's contract.
    guard(error, || unsafe { push(publisher, (table, array, schema, ack, flags), Publisher::push) })
}

/// Like millpond_push, but fails with MILLPOND_FULL instead of waiting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_try_push(
    publisher: *mut millpond_publisher,
    table: *const c_char,
    array: *mut ArrowArray,
    schema: *const ArrowSchema,
    ack: *mut millpond_ack,
    flags: u32,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header's contract.
    guard(error, || unsafe { push(publisher, (table, array, schema, ack, flags), Publisher::try_push) })
}

/// Reads `stream` to its end, and pushes each of its batches as millpond_push does, with no ack.
/// It stops at the first that fails, or with MILLPOND_SOURCE if the stream does. `accepted`, which may
/// be NULL, gets the number of rows that were accepted, in either case.
///
/// The stream stays the caller's to release, which it may do at once. Millpond releases every array that
/// it has read: before it reads the next with MILLPOND_COPY, and otherwise later, on any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_push_stream(
    publisher: *mut millpond_publisher,
    table: *const c_char,
    stream: *mut ArrowArrayStream,
    flags: u32,
    accepted: Option<&mut u64>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    let mut done = 0;
    // SAFETY: the header's contract.
    let status = guard(error, || unsafe {
        let (table, copies) = (text(table, "table")?, asks_for_copy(flags)?);
        inside(publisher)?.with(|publisher| {
            let mut reader = StreamReader::new(stream, copies)?;
            while let Some(batch) = reader.read()? {
                let rows = batch.num_rows() as u64;
                publisher.push(Delivery::new(table, batch, Ack::none())).map_err(|refused| refused.error)?;
                done += rows;
            }
            Ok(())
        })
    });
    store(accepted, done);
    status
}

/// # Safety
/// The header's contract.
unsafe fn push(
    publisher: *mut millpond_publisher,
    offered: crate::ack::Offered,
    take: fn(&mut Publisher, Delivery) -> Result<(), Box<Refused>>,
) -> Outcome {
    // SAFETY: as the caller vouches.
    unsafe { inside(publisher)?.with(|publisher| offer(offered, |delivery| take(publisher, delivery))) }
}

/// Returns when all that this publisher has published is confirmed. It fails as the wait of
/// millpond_publish does, or with the error of an egress that could not confirm.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_publisher_flush(
    publisher: *mut millpond_publisher,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header's contract.
    guard(error, || unsafe { inside(publisher) }?.with(|publisher| Ok(publisher.flush()?)))
}

/// Sets how long each later call may wait before it fails with MILLPOND_TIMED_OUT. At first it is
/// MILLPOND_FOREVER, which leaves only `drain_stall_seconds`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_publisher_set_timeout(
    publisher: *mut millpond_publisher,
    timeout_ns: i64,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    guard(error, || {
        // SAFETY: the header's contract.
        unsafe { inside(publisher) }?.with(|publisher| {
            publisher.set_timeout(limit(timeout_ns));
            Ok(())
        })
    })
}

/// Makes a handle with which other threads can end this publisher's waits. This is a call on the
/// publisher, so make it before the wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_publisher_interrupter(
    publisher: *mut millpond_publisher,
    out: Option<&mut *mut millpond_interrupter>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create(out, error, || {
        // SAFETY: the header's contract.
        unsafe { inside(publisher) }?.with(|inner| Ok(millpond_interrupter(inner.interrupter())))
    })
}

/// Hands over what the publisher has buffered, without waiting, and frees it.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_publisher_free(publisher: Option<Box<millpond_publisher>>) {
    quietly(|| drop(publisher));
}

/// Makes the wait that is going on, or else the next one, fail with MILLPOND_INTERRUPTED.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_interrupter_interrupt(interrupter: Option<&millpond_interrupter>) {
    quietly(|| interrupter.map(|interrupter| interrupter.0.interrupt()));
}

/// Takes back an interruption that no wait has met.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_interrupter_clear(interrupter: Option<&millpond_interrupter>) {
    quietly(|| interrupter.map(|interrupter| interrupter.0.clear()));
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_interrupter_free(interrupter: Option<Box<millpond_interrupter>>) {
    quietly(|| drop(interrupter));
}
