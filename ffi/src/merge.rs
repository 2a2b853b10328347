//! Merging batches, for a host that does so without a pipeline.

use crate::arrow::{ExportTarget, with_batches};
use crate::boundary::catch_errors;
use crate::{ArrowArray, ArrowSchema, millpond_error, millpond_status};

/// Merges `count` record batches into one, whose columns are the union of their columns by name.
/// The caller releases `out_array` and `out_schema`, which must not be among the inputs. Any thread
/// may call this.
///
/// The arrays, the schemas and `flags` are treated as in millpond_push: the call takes ownership of
/// every array on success, and of none on failure. Fails with MILLPOND_CONFLICT if a column name
/// has two types, or with MILLPOND_LIMIT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_merge(
    arrays: *mut ArrowArray,
    schemas: *const ArrowSchema,
    count: usize,
    flags: u32,
    out_array: Option<&mut ArrowArray>,
    out_schema: Option<&mut ArrowSchema>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    catch_errors(error, || {
        let destination = ExportTarget::new(out_array, out_schema)?;
        // SAFETY: the header requires `arrays` and `schemas` to be null or to point to `count`
        // valid structs.
        unsafe {
            with_batches(arrays, schemas, count, flags, |inputs| {
                destination.export(&millpond::merge(&inputs)?)
            })
        }
    })
}
