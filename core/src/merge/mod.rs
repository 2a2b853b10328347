//! Merges Arrow batches whose schemas differ, by column name.
//!
//! ```text
//!  a b        b c        a b c
//!  1 x   +    y 2   =    1 x ·
//!                        · y 2
//! ```
//!
//! `schema` holds the rules, and `plan` remembers what they said of each input schema. Rows are
//! copied on arrival, while they are in cache, into a tree of `column`s. A column that an input
//! lacks is not touched: it catches up with one run of nulls when it is next written.

mod bits;
mod column;
mod conform;
mod dictionary;
mod flat;
mod general;
mod merger;
mod plan;
mod prefetch;
mod schema;
mod size;
#[cfg(all(test, not(loom)))]
mod tests;

use std::fmt;

use arrow_schema::ArrowError;

pub use conform::conform;
pub use merger::{Merger, merge};
pub use schema::union_schema;
pub use size::batch_bytes;

use crate::{Error, ErrorKind, Result};

/// Why an input does not merge. Only the caller knows what to call that input.
#[derive(Debug)]
pub(crate) struct Mismatch {
    /// The column's path, such as `user.tags[].id`. It is built from the inside out.
    pub(crate) column: String,
    cause: Cause,
}

#[derive(Debug)]
enum Cause {
    Types {
        first: String,
        second: String,
    },
    DoubledName,
    /// What would be passed, as in "more than …".
    Overflow(String),
}

type Checked<T = ()> = Result<T, Box<Mismatch>>;

impl Mismatch {
    #[cold]
    fn new(cause: Cause) -> Box<Self> {
        Box::new(Self { column: String::new(), cause })
    }

    #[cold]
    fn overflow(limit: usize, what: &str) -> Box<Self> {
        Self::new(Cause::Overflow(format!("{limit} {what}")))
    }

    /// The same, seen from the parent of the field `name`.
    #[cold]
    fn within(mut self: Box<Self>, name: &str) -> Box<Self> {
        let joint = if self.column.is_empty() || self.column.starts_with("[]") { "" } else { "." };
        self.column = format!("{name}{joint}{}", self.column);
        self
    }

    pub(crate) fn kind(&self) -> ErrorKind {
        match self.cause {
            Cause::Types { .. } => ErrorKind::Conflict,
            Cause::DoubledName => ErrorKind::Invalid,
            Cause::Overflow(_) => ErrorKind::Limit,
        }
    }

    #[cold]
    pub(crate) fn blame(&self, input: impl fmt::Display) -> Error {
        let column = &self.column;
        let message = match &self.cause {
            Cause::Types { first, second } => {
                let [first, second] = [first, second].map(|name| shortened(name));
                format!("column `{column}` is {first}, but {input} has it as {second}")
            }
            Cause::DoubledName => format!("{input} has column `{column}` twice"),
            Cause::Overflow(limit) if column.is_empty() => {
                format!("with {input}, the batch would have more than {limit}")
            }
            Cause::Overflow(limit) => format!("with {input}, column `{column}` would have more than {limit}"),
        };
        Error::new(self.kind(), message)
    }
}

/// The name of a struct's type lists all its fields, of which there may be thousands.
fn shortened(name: &str) -> String {
    name.char_indices().nth(200).map_or(name.into(), |(end, _)| format!("{}…", &name[..end]))
}

fn arrow_error(error: ArrowError) -> Error {
    match error {
        ArrowError::DictionaryKeyOverflowError
        | ArrowError::RunEndIndexOverflowError
        | ArrowError::OffsetOverflowError(_)
        | ArrowError::MemoryError(_) => Error::limit(error.to_string()),
        _ => Error::invalid(error.to_string()),
    }
}
