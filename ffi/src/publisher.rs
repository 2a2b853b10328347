//! Publishing rows and pushing deliveries.

use crate::layout::RowArguments;
use std::ffi::{c_char, c_void};

use millpond_core::{Ack, Delivery, Interrupter, Publisher, RawRows, Refused};

use crate::ack::{PushArguments, push_delivery};
use crate::arguments::{checked_text, not_null, store, timeout_from_ns};
use crate::arrow::{StreamReader, asks_for_copy};
use crate::boundary::{catch_errors, create_handle, ignore_panic};
use crate::exclusive::Exclusive;
use crate::status::FfiResult;
use crate::{
    ArrowArray, ArrowArrayStream, ArrowSchema, MILLPOND_OK, millpond_ack, millpond_error, millpond_layout,
    millpond_pipeline, millpond_status,
};

/// One thread's handle on a pipeline. Each egress gets its records in the order of the calls.
///
/// A publisher may move between threads. It is an error to make two calls on it at once, whether
/// from two threads or from a callback. A debug build of the library always fails the second call
/// with MILLPOND_INVALID. A release build does not make that check when it publishes rows.
pub struct millpond_publisher(Exclusive<Publisher>);

/// Ends the waits of one publisher or simulation. Any number of threads may use it at once, but a
/// signal handler may not.
pub struct millpond_interrupter(pub(crate) Interrupter);

/// # Safety
/// `publisher` is null or a handle that stays live for `'a`.
#[inline(always)]
unsafe fn checked_publisher<'a>(publisher: *mut millpond_publisher) -> FfiResult<&'a Exclusive<Publisher>> {
    // SAFETY: `publisher` is null or a handle that stays live for `'a`.
    Ok(&not_null(unsafe { publisher.as_ref() }, "publisher")?.0)
}

/// Makes a publisher. Any thread may call this. Fails with MILLPOND_CLOSED.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_publisher_new(
    pipeline: Option<&millpond_pipeline>,
    out: Option<&mut *mut millpond_publisher>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create_handle(out, error, || {
        Ok(millpond_publisher(Exclusive::new(not_null(pipeline, "pipeline")?.0.publisher()?)))
    })
}

/// # Safety
/// `publisher` is null or a live handle that no other call is using, and `rows` meets the
/// conditions of [`millpond_layout::rows`].
#[inline(always)]
unsafe fn publish(
    publisher: *mut millpond_publisher,
    layout: Option<&millpond_layout>,
    rows: RowArguments,
    mut accepted: Option<&mut usize>,
    waits: bool,
) -> FfiResult {
    store(accepted.as_deref_mut(), 0);
    let (layout, count) = (not_null(layout, "layout")?, rows.count);
    // SAFETY: the rows are valid structs of `layout`, and no other call is using the publisher.
    unsafe {
        let rows = layout.rows(rows)?;
        checked_publisher(publisher)?.with_unchecked(
            #[inline(always)]
            |publisher| {
                // A host whose text is in an arena, as Go's is, publishes even single rows through
                // this function, so a single row tries the fast path first.
                let published = count == 1 && publisher.publish_in_place(&layout.0, rows);
                if !published && let Err(partial) = publisher.publish_raw(&layout.0, rows, waits) {
                    store(accepted, partial.accepted);
                    let error = if count > 1 { partial.into() } else { partial.error };
                    return Err(error.into());
                }
                store(accepted, count);
                Ok(())
            },
        )
    }
}

/// Publishes one row. The fast path needs neither a panic guard nor an error, so both are kept in a
/// function that is not inlined.
///
/// # Safety
/// `publisher` is null or a live handle that no other call is using, and `row` is null or a valid
/// struct of `layout`.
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
        // SAFETY: `row` is null or a valid struct of `layout`, and no other call is using the
        // publisher.
        catch_errors(error, || unsafe { publish(publisher, layout, RowArguments::single(row), None, WAITS) })
    }

    // SAFETY: `row` is null or a valid struct of `layout`, and `publisher` is null or a live handle
    // that no other call is using.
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

/// Copies one struct, with its text, for each egress that wants it. After a failure, no egress has
/// the row. The call waits while a queue is full.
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
    // SAFETY: the header requires `row` to be null or a struct of `layout`, and one call at a time
    // on `publisher`.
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
    // SAFETY: the header requires `row` to be null or a struct of `layout`, and one call at a time
    // on `publisher`.
    unsafe { publish_one::<false>(publisher, layout, row, error) }
}

/// Publishes `count` structs that lie `stride` bytes apart. It stops at the first row that fails,
/// for any of the reasons of millpond_publish. `accepted` may be NULL, and otherwise receives the
/// number of rows that were accepted, also after a failure. `arena` holds the bytes of
/// MILLPOND_TYPE_*_ARENA fields, and may be NULL with a length of 0.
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
    let rows = RowArguments { rows, stride, count, arena, arena_length };
    // SAFETY: the header requires the rows and the arena to be null or readable for their stated
    // sizes, and one call at a time on `publisher`.
    catch_errors(error, || unsafe { publish(publisher, layout, rows, accepted, true) })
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
    let rows = RowArguments { rows, stride, count, arena, arena_length };
    // SAFETY: the header requires the rows and the arena to be null or readable for their stated
    // sizes, and one call at a time on `publisher`.
    catch_errors(error, || unsafe { publish(publisher, layout, rows, accepted, false) })
}

/// Hands a record batch, which is a struct array with no null rows, to each egress that wants its
/// rows. The batch is validated first. The call waits and fails as millpond_publish does.
///
/// On success, the call takes ownership of `array`, which it marks as released, and of `ack`, which
/// may be NULL. The array's own `release` runs once, on any thread. After a failure, the caller
/// still owns both, unchanged. `schema` is only read. `flags` is 0 or MILLPOND_COPY.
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
    // SAFETY: the header requires each pointer to be null or valid until the call returns.
    catch_errors(error, || unsafe {
        push(publisher, PushArguments { table, array, schema, ack, flags }, Publisher::push)
    })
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
    // SAFETY: the header requires each pointer to be null or valid until the call returns.
    catch_errors(error, || unsafe {
        push(publisher, PushArguments { table, array, schema, ack, flags }, Publisher::try_push)
    })
}

/// Reads `stream` to its end, and pushes each of its batches as millpond_push does, with no ack. It
/// stops at the first batch that fails, or with MILLPOND_SOURCE if the stream itself fails.
/// `accepted` may be NULL, and otherwise receives the number of rows that were accepted, also after
/// a failure.
///
/// The caller still owns the stream, and may release it as soon as the call returns. Millpond
/// releases every array that it has read. With MILLPOND_COPY it does so before it reads the next
/// array, and otherwise later, on any thread.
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
    // SAFETY: the header requires `publisher`, `table` and `stream` to be null or valid until the
    // call returns, and the reader does not outlive the call.
    let status = catch_errors(error, || unsafe {
        let (table, copies) = (checked_text(table, "table")?, asks_for_copy(flags)?);
        checked_publisher(publisher)?.with(|publisher| {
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
/// `publisher` is null or a live handle, and `arguments` meets the conditions of [`push_delivery`].
unsafe fn push(
    publisher: *mut millpond_publisher,
    arguments: PushArguments,
    take: fn(&mut Publisher, Delivery) -> Result<(), Box<Refused>>,
) -> FfiResult {
    // SAFETY: `publisher` and each pointer in `arguments` are null or valid.
    unsafe {
        checked_publisher(publisher)?
            .with(|publisher| push_delivery(arguments, |delivery| take(publisher, delivery)))
    }
}

/// Waits until every record that this publisher has published is confirmed. It fails as the wait of
/// millpond_publish does, or with the error of an egress that could not confirm.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_publisher_flush(
    publisher: *mut millpond_publisher,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header requires `publisher` to be null or a live handle.
    catch_errors(error, || unsafe { checked_publisher(publisher) }?.with(|publisher| Ok(publisher.flush()?)))
}

/// Sets how long each later call may wait before it fails with MILLPOND_TIMED_OUT. The default is
/// MILLPOND_FOREVER, with which only `drain_stall_seconds` limits a wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_publisher_set_timeout(
    publisher: *mut millpond_publisher,
    timeout_ns: i64,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    catch_errors(error, || {
        // SAFETY: the header requires `publisher` to be null or a live handle.
        unsafe { checked_publisher(publisher) }?.with(|publisher| {
            publisher.set_timeout(timeout_from_ns(timeout_ns));
            Ok(())
        })
    })
}

/// Makes a handle with which other threads can end this publisher's waits. This counts as a call on
/// the publisher, so make the handle before the wait begins.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_publisher_interrupter(
    publisher: *mut millpond_publisher,
    out: Option<&mut *mut millpond_interrupter>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create_handle(out, error, || {
        // SAFETY: the header requires `publisher` to be null or a live handle.
        unsafe { checked_publisher(publisher) }?.with(|inner| Ok(millpond_interrupter(inner.interrupter())))
    })
}

/// Passes the publisher's buffered rows on to the egresses, without waiting, and frees the
/// publisher.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_publisher_free(publisher: Option<Box<millpond_publisher>>) {
    ignore_panic(|| drop(publisher));
}

/// Makes the current wait, or the next wait if there is none, fail with MILLPOND_INTERRUPTED.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_interrupter_interrupt(interrupter: Option<&millpond_interrupter>) {
    ignore_panic(|| interrupter.map(|interrupter| interrupter.0.interrupt()));
}

/// Withdraws an interruption that has not yet ended a wait.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_interrupter_clear(interrupter: Option<&millpond_interrupter>) {
    ignore_panic(|| interrupter.map(|interrupter| interrupter.0.clear()));
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_interrupter_free(interrupter: Option<Box<millpond_interrupter>>) {
    ignore_panic(|| drop(interrupter));
}
