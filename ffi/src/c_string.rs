//! Making text for C.

use std::ffi::CString;

/// Converts text for C. A NUL inside the text is escaped, so that C sees the rest too.
pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}
