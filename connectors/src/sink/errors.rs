//! The error for options that cannot work.

use millpond_core::{Error, ErrorKind};

pub(super) fn config(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, message)
}
