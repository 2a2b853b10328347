//! The errors of a merge.

use std::fmt;

use arrow_schema::ArrowError;

use crate::{Error, ErrorKind, Result};

/// Why an input cannot be merged. The caller supplies the input's name for the error.
#[derive(Debug)]
pub(crate) struct Mismatch {
    /// The column's path, such as `user.tags[].id`. It is built from the inside out.
    pub(crate) column: String,
    cause: MismatchCause,
}

#[derive(Debug)]
pub(super) enum MismatchCause {
    Types {
        first: String,
        second: String,
    },
    DoubledName,
    /// The limit that would be exceeded, as the words that follow "more than".
    Overflow(String),
}

pub(super) type MergeCheck<T = ()> = Result<T, Box<Mismatch>>;

impl Mismatch {
    #[cold]
    pub(super) fn new(cause: MismatchCause) -> Box<Self> {
        Box::new(Self { column: String::new(), cause })
    }

    #[cold]
    pub(super) fn overflow(limit: usize, what: &str) -> Box<Self> {
        Self::new(MismatchCause::Overflow(format!("{limit} {what}")))
    }

    /// Prefixes the column's path with the field `name`.
    #[cold]
    pub(super) fn within(mut self: Box<Self>, name: &str) -> Box<Self> {
        let joint = if self.column.is_empty() || self.column.starts_with("[]") { "" } else { "." };
        self.column = format!("{name}{joint}{}", self.column);
        self
    }

    pub(crate) fn kind(&self) -> ErrorKind {
        match self.cause {
            MismatchCause::Types { .. } => ErrorKind::Conflict,
            MismatchCause::DoubledName => ErrorKind::Invalid,
            MismatchCause::Overflow(_) => ErrorKind::Limit,
        }
    }

    #[cold]
    pub(crate) fn blame(&self, input: impl fmt::Display) -> Error {
        let column = &self.column;
        let message = match &self.cause {
            MismatchCause::Types { first, second } => {
                let [first, second] = [first, second].map(|name| shortened(name));
                format!("column `{column}` is {first}, but {input} has it as {second}")
            }
            MismatchCause::DoubledName => format!("{input} has column `{column}` twice"),
            MismatchCause::Overflow(limit) if column.is_empty() => {
                format!("with {input}, the batch would have more than {limit}")
            }
            MismatchCause::Overflow(limit) => {
                format!("with {input}, column `{column}` would have more than {limit}")
            }
        };
        Error::new(self.kind(), message)
    }
}

/// Truncates the name of a type, since a struct's name lists all its fields, which may be thousands.
fn shortened(name: &str) -> String {
    name.char_indices().nth(200).map_or(name.into(), |(end, _)| format!("{}…", &name[..end]))
}

pub(super) fn arrow_error(error: ArrowError) -> Error {
    match error {
        ArrowError::DictionaryKeyOverflowError
        | ArrowError::RunEndIndexOverflowError
        | ArrowError::OffsetOverflowError(_)
        | ArrowError::MemoryError(_) => Error::limit(error.to_string()),
        _ => Error::invalid(error.to_string()),
    }
}
