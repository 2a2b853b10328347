//! Layouts: a host's structs, declared as the rows of a table.

use std::ffi::{c_char, c_void};

use millpond_core::{RawLayout, RawRows};

use crate::boundary::{Outcome, create, invalid, items, need, null, quietly, text};
use crate::describe::read_fields;
use crate::{millpond_error, millpond_field, millpond_pipeline, millpond_status};

/// A struct as a row of one pipeline's table. Any number of threads may use it at once.
pub struct millpond_layout(pub(crate) RawLayout);

impl millpond_layout {
    /// # Safety
    /// The header's contract, with each row a struct of this layout, for `'a`.
    #[inline(always)]
    pub(crate) unsafe fn rows<'a>(
        &self,
        (rows, stride, count): (*const c_void, usize, usize),
        (arena, arena_length): (*const c_void, usize),
    ) -> Outcome<RawRows<'a>> {
        if rows.is_null() && count > 0 {
            return Err(null(if count == 1 { "row" } else { "rows" }));
        }
        if count > 1 && (stride < self.0.size() || stride.saturating_mul(count) > isize::MAX as usize) {
            let size = self.0.size();
            return Err(invalid(format!("{count} rows of {size} bytes cannot lie at a stride of {stride}")));
        }
        // SAFETY: as the caller vouches.
        Ok(unsafe { RawRows::new(rows.cast(), stride, count, items(arena.cast(), arena_length, "arena")?) })
    }
}

/// Declares that structs of `row_size` bytes, with these fields, are rows of `table`. Any thread, at
/// any time.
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
    create(out, error, || {
        // SAFETY: the header's contract.
        let (table, fields) = unsafe { (text(table, "table")?, read_fields(fields, field_count)?) };
        Ok(millpond_layout(need(pipeline, "pipeline")?.0.raw_layout(table, &fields, row_size)?))
    })
}

/// Frees the handle. Rows that were published with it are not affected.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_layout_free(layout: Option<Box<millpond_layout>>) {
    quietly(|| drop(layout));
}
