//! The Arrow C Stream Interface: a host's source of batches, each of which is validated as it is read.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use arrow_schema::SchemaRef;
use millpond_core::{Error, ErrorKind, Result};

use super::structs::{ArrowArray, ArrowSchema};
use super::{array, schema};
use crate::arguments::lossy_text;

/// `ArrowArrayStream`, as the C Stream Interface defines it.
#[repr(C)]
#[allow(missing_docs, reason = "Arrow specifies the members")]
pub struct ArrowArrayStream {
    pub get_schema: Option<unsafe extern "C" fn(*mut ArrowArrayStream, *mut ArrowSchema) -> c_int>,
    pub get_next: Option<unsafe extern "C" fn(*mut ArrowArrayStream, *mut ArrowArray) -> c_int>,
    pub get_last_error: Option<unsafe extern "C" fn(*mut ArrowArrayStream) -> *const c_char>,
    pub release: Option<unsafe extern "C" fn(*mut ArrowArrayStream)>,
    pub private_data: *mut c_void,
}

/// Reads a host's stream, which the host still has to release. The Python package uses this too.
#[doc(hidden)]
pub struct StreamReader {
    stream: *mut ArrowArrayStream,
    schema: SchemaRef,
    copies: bool,
}

// SAFETY: the interface lets a stream move between threads, and `&mut self` prevents concurrent
// calls.
unsafe impl Send for StreamReader {}

fn invalid_stream(fault: &str) -> Error {
    Error::new(ErrorKind::Invalid, format!("the Arrow stream {fault}"))
}

/// Turns the `code` that one of the stream's callbacks returned into a result.
///
/// # Safety
/// `stream` points to a stream that has not been released.
unsafe fn check_code(stream: *mut ArrowArrayStream, code: c_int) -> Result<()> {
    if code == 0 {
        return Ok(());
    }
    // SAFETY: the interface allows `get_last_error` after a failure, and its text is valid until
    // the next call.
    let text = unsafe { (*stream).get_last_error.map(|get| get(stream)).filter(|text| !text.is_null()) };
    // SAFETY: the text ends in NUL.
    let cause = text.map_or_else(
        || std::io::Error::from_raw_os_error(code).to_string(),
        |text| unsafe { lossy_text(text) },
    );
    Err(Error::new(ErrorKind::Source, format!("the Arrow stream failed: {cause}")))
}

impl StreamReader {
    /// Reads the stream's schema. If `copies` is true, no batch keeps any of the host's memory.
    ///
    /// # Safety
    /// `stream` is null, or keeps the rules of the interface for as long as the reader is used.
    pub unsafe fn new(stream: *mut ArrowArrayStream, copies: bool) -> Result<Self> {
        // SAFETY: `stream` is null or valid, and `ArrowSchema` has the layout of `FFI_ArrowSchema`.
        unsafe {
            let given = stream.as_ref().ok_or_else(|| invalid_stream("is NULL"))?;
            given.release.ok_or_else(|| invalid_stream("has been released"))?;
            let get_schema = given.get_schema.ok_or_else(|| invalid_stream("has no `get_schema`"))?;
            let mut owner = FFI_ArrowSchema::empty();
            let out = ptr::from_mut(&mut owner).cast::<ArrowSchema>();
            check_code(stream, get_schema(stream, out))?;
            Ok(Self { stream, schema: schema::import(&*out)?, copies })
        }
    }

    /// The next batch, or `None` at the stream's end.
    pub fn read(&mut self) -> Result<Option<RecordBatch>> {
        // SAFETY: `new` requires the stream to stay valid, and `ArrowArray` has the layout of
        // `FFI_ArrowArray`.
        unsafe {
            let get_next = (*self.stream).get_next.ok_or_else(|| invalid_stream("has no `get_next`"))?;
            let mut owner = FFI_ArrowArray::empty();
            let out = ptr::from_mut(&mut owner).cast::<ArrowArray>();
            check_code(self.stream, get_next(self.stream, out))?;
            let (given, owner) = (*out, Arc::new(owner));
            if given.release.is_none() {
                return Ok(None);
            }
            array::import(&given, self.schema.clone(), (!self.copies).then_some(&owner)).map(Some)
        }
    }
}
