//! The Arrow C Data Interface. Arrow's own import trusts its input, so `schema` and `array` check a
//! host's structs before anything follows a pointer in them. This file has who owns what.

mod array;
mod schema;
mod stream;
mod text;

use std::ffi::{c_char, c_void};
use std::sync::Arc;
use std::{mem, ptr};

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use arrow_array::{Array, RecordBatch, StructArray};

pub use self::stream::{ArrowArrayStream, StreamReader};
use crate::boundary::{Outcome, invalid, items, need};

/// A flag for a push or a merge: copy the rows before returning, and leave the array with the caller
/// even on success. It is for memory that Millpond may not keep, such as Go's.
pub const MILLPOND_COPY: u32 = 1;

/// How deep types may nest.
const MAX_DEPTH: usize = 64;

/// The struct of the C Data Interface.
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "Arrow specifies the members")]
pub struct ArrowSchema {
    pub format: *const c_char,
    pub name: *const c_char,
    pub metadata: *const c_char,
    pub flags: i64,
    pub n_children: i64,
    pub children: *mut *mut ArrowSchema,
    pub dictionary: *mut ArrowSchema,
    pub release: Option<unsafe extern "C" fn(*mut ArrowSchema)>,
    pub private_data: *mut c_void,
}

/// The struct of the C Data Interface.
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "Arrow specifies the members")]
pub struct ArrowArray {
    pub length: i64,
    pub null_count: i64,
    pub offset: i64,
    pub n_buffers: i64,
    pub n_children: i64,
    pub buffers: *mut *const c_void,
    pub children: *mut *mut ArrowArray,
    pub dictionary: *mut ArrowArray,
    pub release: Option<unsafe extern "C" fn(*mut ArrowArray)>,
    pub private_data: *mut c_void,
}

/// Whether `flags` is `MILLPOND_COPY`.
pub(crate) fn asks_for_copy(flags: u32) -> Outcome<bool> {
    if flags & !MILLPOND_COPY != 0 {
        return Err(invalid(format!("`flags` is {flags}, and may be 0 or MILLPOND_COPY")));
    }
    Ok(flags == MILLPOND_COPY)
}

/// Validates a host's batch, and copies it. The Python package uses it.
///
/// # Safety
/// Each pointer under the two structs is null, or valid for what the C Data Interface says of it.
#[doc(hidden)]
pub unsafe fn copy_batch(array: &ArrowArray, schema: &ArrowSchema) -> millpond_core::Result<RecordBatch> {
    // SAFETY: the conditions are the same.
    unsafe { array::import(array, schema::import(schema)?, None) }
}

/// Lends `count` of a host's batches to `borrower`. If that succeeds each array is released when its
/// last buffer is dropped; otherwise, or with `MILLPOND_COPY`, the arrays stay the host's.
///
/// # Safety
/// The header's contract, for arrays of `count`.
pub(crate) unsafe fn lend<T>(
    arrays: *mut ArrowArray,
    schemas: *const ArrowSchema,
    count: usize,
    flags: u32,
    borrower: impl FnOnce(Vec<RecordBatch>) -> Outcome<T>,
) -> Outcome<T> {
    let copies = asks_for_copy(flags)?;
    // SAFETY: as the caller vouches.
    let (given, schemas) =
        unsafe { (items(arrays, count, "array")?.to_vec(), items(schemas, count, "schema")?) };
    let mut loans = Vec::new();
    let mut batches = Vec::new();
    for (index, (array, schema)) in given.iter().zip(schemas).enumerate() {
        // SAFETY: as the caller vouches.
        let batch = unsafe {
            loans.extend((!copies).then(|| Loan::new(arrays.add(index))));
            let owner = loans.last().and_then(|loan| loan.owner.as_ref());
            schema::import(schema).and_then(|schema| array::import(array, schema, owner))
        };
        batches.push(batch.map_err(|error| {
            if count > 1 { error.at(format_args!("input {}", index + 1)) } else { error }
        })?);
    }
    let result = borrower(batches)?;
    loans.iter_mut().for_each(|loan| loan.owner = None);
    Ok(result)
}

/// An array that was moved out of the host's struct. Dropping it with its owner moves it back.
struct Loan {
    home: *mut ArrowArray,
    owner: Option<Arc<FFI_ArrowArray>>,
}

impl Loan {
    /// # Safety
    /// `home` is valid while the loan has its owner.
    unsafe fn new(home: *mut ArrowArray) -> Self {
        // SAFETY: the two structs have one layout.
        Self { home, owner: Some(Arc::new(unsafe { FFI_ArrowArray::from_raw(home.cast()) })) }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // Should a buffer have outlived the refusal, it releases the array, and the host's stays marked.
        if let Some(array) = self.owner.take().and_then(Arc::into_inner) {
            // SAFETY: as `new` requires.
            unsafe { self.home.cast::<FFI_ArrowArray>().write(array) };
        }
    }
}

/// Where a batch is exported to. Until then, both structs are marked as released.
pub(crate) struct Destination<'a>(&'a mut ArrowArray, Option<&'a mut ArrowSchema>);

impl<'a> Destination<'a> {
    pub(crate) fn new(
        array: Option<&'a mut ArrowArray>,
        mut schema: Option<&'a mut ArrowSchema>,
    ) -> Outcome<Self> {
        if let Some(schema) = &mut schema {
            schema.release = None;
        }
        let array = need(array, "array")?;
        array.release = None;
        Ok(Self(array, schema))
    }

    pub(crate) fn export(self, batch: &RecordBatch) -> Outcome {
        let array = FFI_ArrowArray::new(&StructArray::from(batch.clone()).into_data());
        if let Some(out) = self.1 {
            let schema = FFI_ArrowSchema::try_from(&**batch.schema_ref())
                .map_err(|error| invalid(format!("cannot export the batch's schema: {error}")))?;
            // SAFETY: the two structs have one layout.
            *out = unsafe { mem::transmute::<FFI_ArrowSchema, ArrowSchema>(schema) };
        }
        // SAFETY: the two structs have one layout.
        unsafe { ptr::from_mut(self.0).cast::<FFI_ArrowArray>().write(array) };
        Ok(())
    }
}

/// A child or a buffer's address.
///
/// # Safety
/// `list` is null or has more than `index` items.
unsafe fn entry<T: Copy>(list: *mut T, index: usize) -> Option<T> {
    // SAFETY: as the caller vouches.
    (!list.is_null()).then(|| unsafe { list.add(index).read_unaligned() })
}
