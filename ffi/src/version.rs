//! The library's version.

use std::ffi::c_char;

/// The number in the library's soname. A later library with the same number only adds to the
/// interface.
pub const MILLPOND_ABI_VERSION: u32 = 1;

/// The MILLPOND_ABI_VERSION of the library that is loaded. Any thread may call this.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_abi_version() -> u32 {
    MILLPOND_ABI_VERSION
}

/// The release, as "major.minor.patch". The text is static. Any thread may call this.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
