//! The Arrow C Data Interface. The import of arrow-rs trusts its input, so `schema` and `array`
//! check a host's structs before anything follows a pointer in them. This file decides who owns an
//! array.

mod array;
mod null_text;
mod schema;
mod stream;
mod structs;

use std::sync::Arc;
use std::{mem, ptr};

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use arrow_array::{Array, RecordBatch, StructArray};

pub use self::stream::{ArrowArrayStream, StreamReader};
pub use self::structs::{ArrowArray, ArrowSchema};
use crate::arguments::{checked_slice, not_null};
use crate::status::{FfiResult, invalid};

/// A flag for a push or a merge. The call copies the rows before it returns, and the caller keeps
/// the array even on success. Use it for memory that Millpond may not keep, such as Go's.
pub const MILLPOND_COPY: u32 = 1;

/// Returns whether `flags` is `MILLPOND_COPY`, and fails for an unknown flag.
pub(crate) fn asks_for_copy(flags: u32) -> FfiResult<bool> {
    if flags & !MILLPOND_COPY != 0 {
        return Err(invalid(format!("`flags` is {flags}, and may be 0 or MILLPOND_COPY")));
    }
    Ok(flags == MILLPOND_COPY)
}

/// Validates a host's batch, and copies it. The Python package uses it.
///
/// # Safety
/// Each pointer reachable from the two structs is null, or valid as the C Data Interface specifies.
#[doc(hidden)]
pub unsafe fn copy_batch(array: &ArrowArray, schema: &ArrowSchema) -> millpond_core::Result<RecordBatch> {
    // SAFETY: each pointer reachable from the two structs is null or valid, as both imports
    // require.
    unsafe { array::import(array, schema::import(schema)?, None) }
}

/// Imports `count` of a host's batches, and passes them to `consume`. If `consume` succeeds, each
/// array is released when its last buffer is dropped. If it fails, or with `MILLPOND_COPY`, the
/// host keeps the arrays.
///
/// # Safety
/// `arrays` and `schemas` are each null or point to `count` structs, whose own pointers are null or
/// valid as the C Data Interface specifies. `arrays` is writable.
pub(crate) unsafe fn with_batches<T>(
    arrays: *mut ArrowArray,
    schemas: *const ArrowSchema,
    count: usize,
    flags: u32,
    consume: impl FnOnce(Vec<RecordBatch>) -> FfiResult<T>,
) -> FfiResult<T> {
    let copies = asks_for_copy(flags)?;
    // SAFETY: each of the two pointers is null or points to `count` structs.
    let (given, schemas) = unsafe {
        (checked_slice(arrays, count, "array")?.to_vec(), checked_slice(schemas, count, "schema")?)
    };
    let mut loans = Vec::new();
    let mut batches = Vec::new();
    for (index, (array, schema)) in given.iter().zip(schemas).enumerate() {
        // SAFETY: `index` is below `count`, `arrays` outlives the loans, and the pointers in the
        // structs are null or valid.
        let batch = unsafe {
            if !copies {
                loans.push(Loan::new(arrays.add(index)));
            }
            let owner = loans.last().and_then(|loan| loan.owner.as_ref());
            schema::import(schema).and_then(|schema| array::import(array, schema, owner))
        };
        batches.push(batch.map_err(|error| {
            if count > 1 { error.at(format_args!("input {}", index + 1)) } else { error }
        })?);
    }
    let result = consume(batches)?;
    loans.iter_mut().for_each(|loan| loan.owner = None);
    Ok(result)
}

/// An array that has been moved out of the host's struct. If `owner` is still set when the loan is
/// dropped, the array moves back.
struct Loan {
    host_array: *mut ArrowArray,
    owner: Option<Arc<FFI_ArrowArray>>,
}

impl Loan {
    /// # Safety
    /// `host_array` stays valid and writable for as long as the loan's `owner` is set.
    unsafe fn new(host_array: *mut ArrowArray) -> Self {
        // SAFETY: the pointer is valid, and `ArrowArray` has the layout of `FFI_ArrowArray`.
        Self { host_array, owner: Some(Arc::new(unsafe { FFI_ArrowArray::from_raw(host_array.cast()) })) }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // If a buffer has outlived the refused call, that buffer releases the array later, and the
        // host's struct stays marked as released.
        if let Some(array) = self.owner.take().and_then(Arc::into_inner) {
            // SAFETY: `owner` was still set, so `host_array` is valid and writable.
            unsafe { self.host_array.cast::<FFI_ArrowArray>().write(array) };
        }
    }
}

/// The host's structs into which a batch is exported. Both are marked as released until the export.
pub(crate) struct ExportTarget<'a> {
    array: &'a mut ArrowArray,
    schema: Option<&'a mut ArrowSchema>,
}

impl<'a> ExportTarget<'a> {
    pub(crate) fn new(
        array: Option<&'a mut ArrowArray>,
        mut schema: Option<&'a mut ArrowSchema>,
    ) -> FfiResult<Self> {
        if let Some(schema) = &mut schema {
            schema.release = None;
        }
        let array = not_null(array, "array")?;
        array.release = None;
        Ok(Self { array, schema })
    }

    pub(crate) fn export(self, batch: &RecordBatch) -> FfiResult {
        let array = FFI_ArrowArray::new(&StructArray::from(batch.clone()).into_data());
        if let Some(out) = self.schema {
            let schema = FFI_ArrowSchema::try_from(&**batch.schema_ref())
                .map_err(|error| invalid(format!("cannot export the batch's schema: {error}")))?;
            // SAFETY: `ArrowSchema` has the layout of `FFI_ArrowSchema`.
            *out = unsafe { mem::transmute::<FFI_ArrowSchema, ArrowSchema>(schema) };
        }
        // SAFETY: `ArrowArray` has the layout of `FFI_ArrowArray`, and the reference is exclusive.
        unsafe { ptr::from_mut(self.array).cast::<FFI_ArrowArray>().write(array) };
        Ok(())
    }
}
