//! The command's exit statuses.

use millpond_core::{Error, ErrorKind};

/// Some record was not delivered, or part of a file was left unread.
pub(super) const INCOMPLETE: u8 = 1;
/// The arguments or the configuration are wrong, and no record was read.
pub(super) const WRONG_CALL: u8 = 2;

/// An error that ends the command with [`WRONG_CALL`].
pub(super) fn wrong_call(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, message)
}
