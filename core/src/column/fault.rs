//! Why a row was not staged, and at which of its fields.

use super::field::join;
use super::plan::Plan;
use crate::Error;

pub(super) enum Cause {
    /// The frame would take at least this many bytes.
    NeedsRoom(usize),
    NullPointer,
    /// With the arena's length.
    OutsideArena(usize),
    /// What follows the field's name in the error.
    Other(String),
}

pub(super) struct Fault {
    pub cause: Cause,
    /// The column of the plan at hand, unless the fault is the whole struct's.
    pub column: Option<usize>,
    /// The rest of the path, inside that column.
    pub inside: String,
}

impl Cause {
    #[inline(always)]
    pub(super) fn of(self, column: Option<usize>) -> Fault {
        Fault { cause: self, column, inside: String::new() }
    }
}

impl Fault {
    fn path(&self, plan: &Plan) -> String {
        join(self.column.map_or("", |column| &plan.columns[column].path), &self.inside)
    }

    /// A fault inside `column` of `plan`, as a fault of that column. `item` says in which of its structs.
    pub(super) fn within(self, plan: &Plan, column: usize, item: usize) -> Self {
        let holder = &plan.columns[column];
        let path = holder.inner.as_ref().map(|inner| self.path(inner)).unwrap_or_default();
        let is_one = holder.field.kind.members().is_some();
        let inside = if is_one { path } else { join(&format!("[{item}]"), &path) };
        Self { cause: self.cause, column: Some(column), inside }
    }

    /// The error for a row of `table`, whose plan is `plan`.
    #[cold]
    pub(super) fn into_error(self, plan: &Plan, table: &str, max_row_bytes: usize) -> Error {
        let path = self.path(plan);
        let cause = match self.cause {
            Cause::NeedsRoom(bytes) => {
                let place = if path.is_empty() { path } else { format!(", at field {path:?}") };
                return Error::limit(format!(
                    "a row of table {table:?} takes {bytes} bytes or more, past max_row_bytes ({max_row_bytes}){place}"
                )).with_key("limits.max_row_bytes");
            }
            Cause::NullPointer => "is a null pointer, and the layout does not allow that".into(),
            Cause::OutsideArena(len) => format!("points outside the arena of {len} bytes"),
            Cause::Other(cause) => cause,
        };
        Error::invalid(format!("field {path:?} of table {table:?} {cause}"))
    }
}
