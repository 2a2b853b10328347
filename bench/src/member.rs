//! The fields of the structs that the benchmarks publish.

use std::ffi::CString;

use millpond_ffi::millpond_type;

/// One field of a layout.
#[allow(missing_docs, reason = "they are those of a `millpond_field`")]
pub struct Member {
    pub name: CString,
    pub kind: millpond_type,
    pub offset: usize,
    /// The offset of its flag, if it may be null.
    pub valid: Option<usize>,
}
