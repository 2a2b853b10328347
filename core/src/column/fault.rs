//! Why a row could not be staged, and which of its fields is at fault.

use super::field::join;
use super::plan::StructPlan;
use crate::Error;

pub(super) enum FaultCause {
    /// The frame would take at least this many bytes.
    NeedsRoom(usize),
    NullPointer,
    /// A field points outside the arena, which has this many bytes.
    OutsideArena(usize),
    /// Any other cause, as the words that follow the field's name in the error.
    Other(String),
}

pub(super) struct RowFault {
    pub cause: FaultCause,
    /// The index of the column in the current plan, or `None` if the whole struct is at fault.
    pub column: Option<usize>,
    /// The rest of the path, inside that column.
    pub inside: String,
}

impl FaultCause {
    #[inline(always)]
    pub(super) fn of(self, column: Option<usize>) -> RowFault {
        RowFault { cause: self, column, inside: String::new() }
    }
}

impl RowFault {
    fn path(&self, plan: &StructPlan) -> String {
        join(self.column.map_or("", |column| &plan.columns[column].path), &self.inside)
    }

    /// Turns a fault in the inner plan of `column` into a fault of `plan`. `item` is the index of the list
    /// item.
    pub(super) fn within(self, plan: &StructPlan, column: usize, item: usize) -> Self {
        let holder = &plan.columns[column];
        let path = holder.inner.as_ref().map(|inner| self.path(inner)).unwrap_or_default();
        let is_one = holder.field.kind.members().is_some();
        let inside = if is_one { path } else { join(&format!("[{item}]"), &path) };
        Self { cause: self.cause, column: Some(column), inside }
    }

    /// The error for a row of `table`, whose plan is `plan`.
    #[cold]
    pub(super) fn into_error(self, plan: &StructPlan, table: &str, max_row_bytes: usize) -> Error {
        let path = self.path(plan);
        let cause = match self.cause {
            FaultCause::NeedsRoom(bytes) => {
                let place = if path.is_empty() { path } else { format!(", at field {path:?}") };
                return Error::limit(format!(
                    "a row of table {table:?} takes {bytes} bytes or more, past max_row_bytes ({max_row_bytes}){place}"
                )).with_key("limits.max_row_bytes");
            }
            FaultCause::NullPointer => "is a null pointer, and the layout does not allow that".into(),
            FaultCause::OutsideArena(len) => format!("points outside the arena of {len} bytes"),
            FaultCause::Other(cause) => cause,
        };
        Error::invalid(format!("field {path:?} of table {table:?} {cause}"))
    }
}
