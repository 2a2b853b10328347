//! Reading the structs that start with `struct_size`, to which a later release may add members.

use std::slice;

use crate::arguments::not_null;
use crate::status::{FfiResult, invalid};

/// No struct will grow past this size, so a larger `struct_size` must be uninitialised.
const MAX_STRUCT_SIZE: usize = 4096;

/// A struct that starts with its `struct_size`.
///
/// # Safety
/// Zero is a valid value of each member.
pub(crate) unsafe trait Growing: Sized {
    /// The struct's size in the first release that had it.
    const FIRST_SIZE: usize;
}

/// Implements [`Growing`] for a struct, given the last member that it had in its first release.
macro_rules! impl_growing {
    ($name:ident.$last:ident: $type:ty) => {
        // SAFETY: the struct's members are numbers, pointers and optional functions, for which zero is valid.
        unsafe impl $crate::growing::Growing for $name {
            const FIRST_SIZE: usize = std::mem::offset_of!(Self, $last) + size_of::<$type>();
        }
    };
}
pub(crate) use impl_growing;

/// Copies a host's struct. Members that a program built with an earlier header lacks are zero. A
/// program built with a later header may pass a larger struct, if the members that this library
/// does not know are zero.
///
/// # Safety
/// `from` is null, or readable for as many bytes as its `struct_size` says, and those bytes are the
/// start of a valid `T`.
pub(crate) unsafe fn read_growing<T: Growing>(from: *const T, name: &str) -> FfiResult<T> {
    // SAFETY: `from` is null or starts with its size, which is checked before more is read. Zero is
    // valid for the members that are not copied.
    unsafe {
        let (size, known) = (*not_null(from.cast::<usize>().as_ref(), name)?, size_of::<T>());
        if !(T::FIRST_SIZE..=MAX_STRUCT_SIZE).contains(&size) {
            return Err(invalid(format!(
                "`{name}` has a struct_size of {size}; set it to its sizeof, {known}"
            )));
        }
        let (from, shared) = (from.cast::<u8>(), size.min(known));
        if slice::from_raw_parts(from.add(shared), size - shared).iter().any(|&byte| byte != 0) {
            return Err(invalid(format!("`{name}` sets a member that needs a later version of Millpond")));
        }
        let mut copy = std::mem::MaybeUninit::<T>::zeroed();
        copy.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(from, shared);
        Ok(copy.assume_init())
    }
}
