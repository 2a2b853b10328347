//! A flush, as a host's sink sees it.

use std::ffi::{CString, c_char};

use millpond_core::{Flush, FlushReason, Ticket};

use crate::arguments::not_null;
use crate::arrow::ExportTarget;
use crate::boundary::{catch_errors, ignore_panic};
use crate::c_string::c_string;
use crate::status::invalid;
use crate::{ArrowArray, ArrowSchema, millpond_error, millpond_slice, millpond_status, millpond_ticket};

/// One of MILLPOND_REASON_*: why a batch ended.
pub type millpond_reason = u32;

/// The batch reached its limit of rows.
pub const MILLPOND_REASON_SIZE: millpond_reason = 1;
/// The batch reached its limit of bytes.
pub const MILLPOND_REASON_BYTES: millpond_reason = 2;
/// A tick or a timeout ended the batch.
pub const MILLPOND_REASON_TIMER: millpond_reason = 3;
/// The next rows could not be merged into the batch.
pub const MILLPOND_REASON_CONFLICT: millpond_reason = 4;
/// A caller waited for the batch's rows to be confirmed.
pub const MILLPOND_REASON_BARRIER: millpond_reason = 5;
/// The batch's publisher, its source or the pipeline closed.
pub const MILLPOND_REASON_CLOSE: millpond_reason = 6;

pub(crate) fn reason_number(reason: FlushReason) -> millpond_reason {
    match reason {
        FlushReason::Size => MILLPOND_REASON_SIZE,
        FlushReason::Bytes => MILLPOND_REASON_BYTES,
        FlushReason::Timer => MILLPOND_REASON_TIMER,
        FlushReason::Conflict => MILLPOND_REASON_CONFLICT,
        FlushReason::Barrier => MILLPOND_REASON_BARRIER,
        _ => MILLPOND_REASON_CLOSE,
    }
}

/// Rows of one table that were published one after another.
#[repr(C)]
pub struct millpond_run {
    /// The table's index in the flush.
    pub table: usize,
    /// The first row, in that table's batch.
    pub start: usize,
    /// How many rows.
    pub rows: usize,
}

/// What a sink gets in one write: an Arrow batch for each table, and the order of the rows across
/// the tables. A flush is never empty. The flush, and the memory that its functions return, are
/// valid until the write returns. One thread uses a flush at a time.
pub struct millpond_flush<'a> {
    flush: &'a Flush,
    pub(crate) ticket: Option<Ticket>,
    names: Vec<CString>,
    /// The rows as JSON lines. It is empty until the host asks for them.
    json: Vec<u8>,
}

impl<'a> millpond_flush<'a> {
    pub(crate) fn new(flush: &'a Flush, ticket: Ticket) -> Self {
        let names = flush.tables().iter().map(|table| c_string(&table.table)).collect();
        Self { flush, ticket: Some(ticket), names, json: Vec::new() }
    }
}

/// The number of rows in all tables together.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_flush_rows(flush: Option<&millpond_flush>) -> usize {
    flush.map_or(0, |flush| flush.flush.rows())
}

/// Why the batch ended.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_flush_reason(flush: Option<&millpond_flush>) -> millpond_reason {
    flush.map_or(0, |flush| reason_number(flush.flush.reason()))
}

/// When the batch ended: in simulation seconds if there is a simulation, and otherwise in seconds
/// since the pipeline opened.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_flush_at(flush: Option<&millpond_flush>) -> f64 {
    flush.map_or(0.0, |flush| flush.flush.at())
}

/// How many tables have rows in the flush.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_flush_table_count(flush: Option<&millpond_flush>) -> usize {
    flush.map_or(0, |flush| flush.names.len())
}

/// The name of the table at this index, or "" if there is no such table.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_flush_table_name(flush: Option<&millpond_flush>, table: usize) -> *const c_char {
    flush.and_then(|flush| flush.names.get(table)).map_or(c"", |name| name).as_ptr()
}

/// Exports a table's rows as a struct array, without copying them. The caller releases `array` and
/// `schema`, and may keep them after the write has returned. `schema` may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_flush_batch(
    flush: Option<&millpond_flush>,
    table: usize,
    array: Option<&mut ArrowArray>,
    schema: Option<&mut ArrowSchema>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    catch_errors(error, || {
        let destination = ExportTarget::new(array, schema)?;
        let tables = not_null(flush, "flush")?.flush.tables();
        let missing = || invalid(format!("there is no table {table} in a flush of {}", tables.len()));
        destination.export(&tables.get(table).ok_or_else(missing)?.batch)
    })
}

/// Copies up to `capacity` runs to `runs`, and returns how many runs the flush has. Together, the
/// runs cover every row once, in publish order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_flush_runs(
    flush: Option<&millpond_flush>,
    runs: *mut millpond_run,
    capacity: usize,
) -> usize {
    let all = flush.map_or(&[][..], |flush| flush.flush.runs());
    let capacity = if runs.is_null() { 0 } else { capacity };
    for (index, run) in all.iter().take(capacity).enumerate() {
        // SAFETY: `runs` is not null, so it has room for `capacity` runs, and the index is below
        // that.
        unsafe { runs.add(index).write(millpond_run { table: run.table, start: run.start, rows: run.rows }) };
    }
    all.len()
}

/// Gives every row as a line of JSON, in publish order, as the `jsonl` sink writes them.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_flush_json_lines(
    flush: Option<&mut millpond_flush>,
    lines: Option<&mut millpond_slice>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    catch_errors(error, || {
        let (flush, lines) = (not_null(flush, "flush")?, not_null(lines, "lines")?);
        if flush.json.is_empty() {
            flush.json = millpond::json_lines(flush.flush)?;
        }
        *lines = millpond_slice::of(&flush.json);
        Ok(())
    })
}

/// Takes the flush's ticket, so that the sink can reject rows, or confirm after the write has
/// returned. The sink must then settle the ticket itself. A second call returns NULL.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_flush_take_ticket(
    flush: Option<&mut millpond_flush>,
) -> Option<Box<millpond_ticket>> {
    ignore_panic(|| Some(Box::new(millpond_ticket(flush?.ticket.take()?))))
}
