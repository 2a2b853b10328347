//! Layouts: a host's structs, declared as the rows of a table.

use std::ffi::{c_char, c_void};

use millpond_core::{RawLayout, RawRows};

use crate::arguments::{checked_slice, checked_text, not_null};
use crate::boundary::{create_handle, ignore_panic};
use crate::describe::read_fields;
use crate::status::{FfiResult, invalid, null_argument};
use crate::{millpond_error, millpond_field, millpond_pipeline, millpond_status};

/// The declaration of a struct as a row of one pipeline's table. Any number of threads may use it
/// at once.
pub struct millpond_layout(pub(crate) RawLayout);

/// The arguments with which a host passes its structs.
#[derive(Clone, Copy)]
pub(crate) struct RowArguments {
    pub(crate) rows: *const c_void,
    pub(crate) stride: usize,
    pub(crate) count: usize,
    pub(crate) arena: *const c_void,
    pub(crate) arena_length: usize,
}

impl RowArguments {
    /// One struct, with no arena.
    #[inline(always)]
    pub(crate) fn single(row: *const c_void) -> Self {
        Self { rows: row, stride: 0, count: 1, arena: std::ptr::null(), arena_length: 0 }
    }
}

impl millpond_layout {
    /// # Safety
    /// For `'a`, `rows` is null or points to `count` valid structs of this layout, `stride` bytes
    /// apart, and `arena` is null or readable for `arena_length` bytes.
    #[inline(always)]
    pub(crate) unsafe fn rows<'a>(
        &self,
        RowArguments { rows, stride, count, arena, arena_length }: RowArguments,
    ) -> FfiResult<RawRows<'a>> {
        if rows.is_null() && count > 0 {
            return Err(null_argument(if count == 1 { "row" } else { "rows" }));
        }
        if count > 1 && (stride < self.0.size() || stride.saturating_mul(count) > isize::MAX as usize) {
            let size = self.0.size();
            return Err(invalid(format!("{count} rows of {size} bytes cannot lie at a stride of {stride}")));
        }
        // SAFETY: the rows are `count` valid structs of this layout, and the arena is null or
        // readable.
        Ok(unsafe {
            RawRows::new(rows.cast(), stride, count, checked_slice(arena.cast(), arena_length, "arena")?)
        })
    }
}

/// Declares that structs of `row_size` bytes, with these fields, are rows of `table`. Any thread
/// may call this, at any time.
///
/// Fails with MILLPOND_INVALID if a field does not fit the struct, MILLPOND_CONFLICT if another layout
/// of the table gives a column another type, or MILLPOND_LIMIT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_layout_new(
    pipeline: Option<&millpond_pipeline>,
    table: *const c_char,
    fields: *const millpond_field,
    field_count: usize,
    row_size: usize,
    out: Option<&mut *mut millpond_layout>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create_handle(out, error, || {
        // SAFETY: the header requires `table` to be null or a C string, and `fields` to be null or
        // an array of `field_count` valid fields.
        let (table, fields) = unsafe { (checked_text(table, "table")?, read_fields(fields, field_count)?) };
        Ok(millpond_layout(not_null(pipeline, "pipeline")?.0.raw_layout(table, &fields, row_size)?))
    })
}

/// Frees the handle. Rows that were published with it are not affected.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_layout_free(layout: Option<Box<millpond_layout>>) {
    ignore_panic(|| drop(layout));
}
