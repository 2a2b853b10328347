//! The error for rows that cannot be encoded.

use std::fmt::Display;

use millpond_core::Error;

/// Converts an error of Arrow or of the parquet crate. It ends the egress.
pub(super) fn failure(error: impl Display) -> Error {
    Error::fatal(format!("cannot encode Parquet: {error}"))
}
