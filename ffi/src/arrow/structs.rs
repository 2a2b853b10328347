//! The structs of the Arrow C Data Interface, with members that this crate can read.

use std::ffi::{c_char, c_void};

/// `ArrowSchema`, as the C Data Interface defines it.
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

/// `ArrowArray`, as the C Data Interface defines it.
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

/// Reads an entry of a `children` or `buffers` list, or returns `None` if the list is null.
///
/// # Safety
/// `list` is null or has more than `index` items.
pub(super) unsafe fn entry<T: Copy>(list: *mut T, index: usize) -> Option<T> {
    // SAFETY: `list` is not null, so it has more than `index` items.
    (!list.is_null()).then(|| unsafe { list.add(index).read_unaligned() })
}
