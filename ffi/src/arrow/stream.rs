//! The Arrow C Stream Interface: a host's source of batches, each of which is validated as it is read.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use arrow_schema::SchemaRef;
use millpond_core::{Error, ErrorKind, Result};

use super::{ArrowArray, ArrowSchema, array, schema};
use crate::boundary::reason;

/// The struct of the C Stream Interface.
#[repr(C)]
#[allow(missing_docs, reason = "Arrow specifies the members")]
pub struct ArrowArrayStream {
    pub get_schema: Option<unsafe extern "C" fn(*mut ArrowArrayStream, *mut ArrowSchema) -> c_int>,
    pub get_next: Option<unsafe extern "C" fn(*mut ArrowArrayStream, *mut ArrowArray) -> c_int>,
    pub get_last_error: Option<unsafe extern "C" fn(*mut ArrowArrayStream) -> *const c_char>,
    pub release: Option<unsafe extern "C" fn(*mut ArrowArrayStream)>,
    pub private_data: *mut c_void,
}

/// Reads a host's stream, and leaves it to the host to release. The Python package uses it too.
#[doc(hidden)]
pub struct StreamReader {
    stream: *mut ArrowArrayStream,
    schema: SchemaRef,
    copies: bool,
}

// SAFETY: the interface lets a stream move between threads, and `&mut self` keeps its calls apart.
unsafe impl Send for StreamReader {}

fn wrong(fault: &str) -> Error {
    Error::new(ErrorKind::Invalid, format!("the Arrow stream {fault}"))
}

/// The outcome of one of the stream's callbacks, which returned `code`.
///
/// # Safety
/// `stream` is a live stream.
unsafe fn outcome(stream: *mut ArrowArrayStream, code: c_int) -> Result<()> {
    if code == 0 {
        return Ok(());
    }
    // SAFETY: the interface allows this call after a failure, and its text lasts until the next call.
    let text = unsafe { (*stream).get_last_error.map(|get| get(stream)).filter(|text| !text.is_null()) };
    // SAFETY: the text ends in NUL.
    let cause = text
        .map_or_else(|| std::io::Error::from_raw_os_error(code).to_string(), |text| unsafe { reason(text) });
    Err(Error::new(ErrorKind::Source, format!("the Arrow stream failed: {cause}")))
}

impl StreamReader {
    /// Reads the stream's schema. If it `copies`, no batch keeps any of the host's memory.
    ///
    /// # Safety
    /// `stream` is null, or keeps the rules of the interface for as long as the reader is used.
    pub unsafe fn new(stream: *mut ArrowArrayStream, copies: bool) -> Result<Self> {
        // SAFETY: the pointer is null or valid, and the two schema structs have one layout.
        unsafe {
            let given = stream.as_ref().ok_or_else(|| wrong("is NULL"))?;
            given.release.ok_or_else(|| wrong("has been released"))?;
            let get_schema = given.get_schema.ok_or_else(|| wrong("has no `get_schema`"))?;
            let mut owner = FFI_ArrowSchema::empty();
            let out = ptr::from_mut(&mut owner).cast::<ArrowSchema>();
            outcome(stream, get_schema(stream, out))?;
            Ok(Self { stream, schema: schema::import(&*out)?, copies })
        }
    }

    /// The next batch, or `None` at the stream's end.
    pub fn read(&mut self) -> Result<Option<RecordBatch>> {
        // SAFETY: `new` has the stream's validity as its condition, and the two array structs have one layout.
        unsafe {
            let get_next = (*self.stream).get_next.ok_or_else(|| wrong("has no `get_next`"))?;
            let mut owner = FFI_ArrowArray::empty();
            let out = ptr::from_mut(&mut owner).cast::<ArrowArray>();
            outcome(self.stream, get_next(self.stream, out))?;
            let (given, owner) = (*out, Arc::new(owner));
            if given.release.is_none() {
                return Ok(None);
            }
            array::import(&given, self.schema.clone(), (!self.copies).then_some(&owner)).map(Some)
        }
    }
}
