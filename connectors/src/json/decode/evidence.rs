//! What the messages of one part show about the types, for an [`Audit`](super::Audit) to add up.
//!
//! It is kept apart from the [`Types`], so that counting does not spoil the work of decoders that
//! run ahead with the types of a moment ago.

use super::tree::{ROW, Tree};
use super::types::{Kind, Types};

/// A type that this many messages have had is well founded.
pub(super) const WELL_FOUNDED: usize = 10;

#[derive(Debug)]
pub(crate) struct Evidence {
    /// The types at the end of the part, before any split.
    pub(crate) types: Types,
    /// For each column in order, the first [`WELL_FOUNDED`] rows that have a value in it.
    pub(super) values: Vec<(u32, u32)>,
    pub(super) objections: Vec<Objection>,
    /// The row that brought the most new columns, and how many.
    pub(super) widest: (usize, usize),
}

/// A message that was rejected for what other messages had taught.
#[derive(Debug)]
pub(super) struct Objection {
    /// Its index among the part's messages.
    pub(super) message: usize,
    /// How many rows the part had before it.
    pub(super) rows: usize,
    pub(super) ground: Ground,
}

#[derive(Debug)]
pub(super) enum Ground {
    Type {
        /// None if the type is that of earlier rows, and no message has brought the column since.
        id: Option<usize>,
        path: String,
        known: String,
        found: Kind,
        is_earlier: bool,
    },
    /// There were this many columns, and no room for the message's new ones.
    Columns(usize),
}

impl Evidence {
    /// The rows before `end`, of the first few, that have a value in the column `id`.
    pub(super) fn rows_with_value(&self, id: usize, end: usize) -> &[(u32, u32)] {
        let at = |row: usize| self.values.partition_point(|&entry| entry < (id as u32, row as u32));
        &self.values[at(0)..at(end)]
    }
}

impl Tree {
    /// See [`Evidence::values`].
    pub(super) fn first_values(&self) -> Vec<(u32, u32)> {
        let mut values = Vec::new();
        for (id, column) in self.columns.iter().enumerate().skip(1) {
            let (list, end) = (&self.columns[column.level], values.len() + WELL_FOUNDED);
            // The first item that belongs to a later row than the last one found.
            let mut next = 0;
            for run in column.value_runs() {
                next = next.max(run.start);
                while next < run.end && values.len() < end {
                    let row;
                    (row, next) =
                        if column.level == ROW { (next as u32, next + 1) } else { list.row_of(next) };
                    values.push((id as u32, row));
                }
                if values.len() == end {
                    break;
                }
            }
        }
        values
    }
}
