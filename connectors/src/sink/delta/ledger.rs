//! Which rows of which sources wait for the next commit, and where in the files they are.
//!
//! A row is left out as it comes if the table or an earlier row has reached its position. That is not
//! enough, since another writer may commit some of the same rows first: a member of a Kafka group that has
//! lost its partition and does not know it yet, or the member that has taken the partition over. So the
//! ledger also keeps the position of every row that waits, and can say which of them are stale by now.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use millpond_core::position::{Ordinal, Position, SourceId, SourceKind};
use millpond_core::{Error, Result};

use crate::recorded::{Findings, Recorded};

/// When a sink's ledgers may take this much memory, a commit comes early.
pub(super) const MAX_LEDGER_BYTES: usize = 128 << 20;

/// A source's number in one ledger.
pub(super) type SourceIndex = u32;

/// Rows of one flush that follow each other in their source and in their partition.
pub(super) struct Entry {
    /// The first row's number among those that wait in the partition.
    pub at: u64,
    pub flush: u64,
    pub first: Ordinal,
    pub source: SourceIndex,
    pub rows: u32,
}

/// The rows that wait in one partition, in the order that its files have them.
#[derive(Default)]
pub(super) struct Entries {
    list: Vec<Entry>,
}

impl Entries {
    /// Returns how many more bytes the list may take.
    pub(super) fn push(&mut self, entry: Entry) -> usize {
        if let Some(last) = self.list.last_mut()
            && (last.flush, last.source, last.at + u64::from(last.rows))
                == (entry.flush, entry.source, entry.at)
            && last.first.plus(last.rows.into()) == entry.first
            && let Some(rows) = last.rows.checked_add(entry.rows)
        {
            last.rows = rows;
            return 0;
        }
        self.list.push(entry);
        2 * size_of::<Entry>()
    }

    /// The rows that a table has which has `reached` these positions, each stretch with its flush.
    pub(super) fn stale(&self, reached: &[Option<Ordinal>]) -> Vec<(Range<u64>, u64)> {
        let stale = |entry: &Entry| {
            let rows = rows_up_to(reached[entry.source as usize]?, entry.first, entry.rows.into());
            (rows > 0).then_some((entry.at..entry.at + rows, entry.flush))
        };
        self.list.iter().filter_map(stale).collect()
    }
}

struct Source {
    /// The table's position when the source's first row came.
    recorded: Option<Position>,
    /// The latest row that waits.
    taken: Option<Position>,
    id: SourceId,
    /// For a file: the low bits of the number and of the checksum of each row that is new.
    checksums: Vec<[u32; 2]>,
}

#[derive(Default)]
pub(super) struct Ledger {
    sources: Vec<Source>,
    indices: HashMap<SourceId, SourceIndex>,
    /// The source that the last row named, its index, and how far it is verified if it is a file.
    last: Option<(SourceId, SourceIndex, u64)>,
    findings: Findings,
    /// The files of which rows were skipped up to a position that the stream had not compared, since another
    /// run has only just reached it. Each must come to that position, and have its checksum there.
    unverified: HashSet<SourceId>,
}

/// What a row of a file may take in a ledger, beside its entry.
pub(super) const CHECKSUM_BYTES: usize = 16;

fn low_bits(position: Position) -> [u32; 2] {
    [position.ordinal.number as u32, position.checksum as u32]
}

fn changed_file() -> Error {
    Error::fatal(
        "an input file has changed while it was being loaded, so rows may have been taken for ones that the table \
         has; run again to add what is missing",
    )
}

/// How many of `rows` rows, of which the first is at `first`, are at or before `reached`.
fn rows_up_to(reached: Ordinal, first: Ordinal, rows: u64) -> u64 {
    if first > reached {
        0
    } else if first.epoch < reached.epoch {
        rows
    } else {
        rows.min(reached.number - first.number + u64::from(first.part <= reached.part))
    }
}

impl Ledger {
    pub(super) fn new(findings: &Findings) -> Self {
        Self { findings: findings.clone(), ..Self::default() }
    }

    /// Forgets the rows, which are in the table by now.
    pub(super) fn rest(&mut self) {
        self.sources.clear();
        self.indices.clear();
        self.last = None;
    }

    /// The index of the source that a row names, and how far that is verified.
    fn find(&mut self, named: SourceId, table: &Recorded) -> (SourceIndex, u64) {
        if let Some((_, index, verified)) = self.last.filter(|(last, ..)| *last == named) {
            return (index, verified);
        }
        let (id, verified) =
            self.findings.get(named).map_or((named, 0), |found| (found.edition, found.verified));
        let index = *self.indices.entry(id).or_insert_with(|| {
            self.sources.push(Source {
                recorded: table.position(id),
                taken: None,
                id,
                checksums: Vec::new(),
            });
            self.sources.len() as SourceIndex - 1
        });
        self.last = Some((named, index, verified));
        (index, verified)
    }

    /// Takes `rows` rows from `first` on. Returns their source, and how many of the first are repeats.
    /// Rows that are not `kept` do not move the position, so that the last ones of a file can still be mended.
    pub(super) fn take(
        &mut self,
        first: Position,
        rows: usize,
        kept: bool,
        table: &Recorded,
    ) -> Result<(SourceIndex, usize)> {
        let (index, verified) = self.find(first.source, table);
        let source = &mut self.sources[index as usize];
        let reached = source.taken.or(source.recorded);
        if source.id.kind() == SourceKind::File {
            match reached {
                Some(reached) if first.ordinal < reached.ordinal => {
                    self.unverified.extend((reached.ordinal.number > verified).then_some(source.id))
                }
                Some(reached) if first.ordinal == reached.ordinal && first.checksum == reached.checksum => {
                    self.unverified.remove(&source.id);
                }
                Some(reached) if first.ordinal == reached.ordinal || self.unverified.contains(&source.id) => {
                    return Err(changed_file());
                }
                _ => source.checksums.push(low_bits(first)),
            }
        }
        let repeats =
            reached.map_or(0, |reached| rows_up_to(reached.ordinal, first.ordinal, rows as u64) as usize);
        if repeats < rows && kept {
            source.taken =
                Some(Position { source: source.id, ordinal: first.ordinal.plus(rows as u64 - 1), ..first });
        }
        Ok((index, repeats))
    }

    /// The table's position in each source, by the source's index.
    pub(super) fn reached(&mut self, table: &Recorded) -> Result<Vec<Option<Ordinal>>> {
        let reached = |source: &Source| {
            let now = table.position(source.id);
            let moved = now.filter(|_| now != source.recorded && source.id.kind() == SourceKind::File);
            match moved.zip(source.taken) {
                Some((now, taken)) if now.ordinal > taken.ordinal => _ = self.unverified.insert(source.id),
                Some((now, _)) if !source.checksums.contains(&low_bits(now)) => return Err(changed_file()),
                _ => {}
            }
            Ok(now.map(|now| now.ordinal))
        };
        self.sources.iter().map(reached).collect()
    }

    /// Fails if some file has not come to the position up to which its rows were skipped.
    pub(super) fn close(&self) -> Result<()> {
        if self.unverified.is_empty() { Ok(()) } else { Err(changed_file()) }
    }

    /// The positions that a commit of the waiting rows moves the table to.
    pub(super) fn advances<'a>(&'a self, table: &'a Recorded) -> impl Iterator<Item = Position> + 'a {
        let is_ahead =
            |taken: &Position| table.position(taken.source).is_none_or(|known| known.ordinal < taken.ordinal);
        self.sources.iter().filter_map(|source| source.taken).filter(is_ahead)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rows_up_to_a_position_are_those_that_compare_so_one_by_one() {
        let all = || (0..12).map(|n| Ordinal { epoch: n / 6, number: u64::from(n / 2 % 3), part: n % 2 });
        for (reached, first) in all().flat_map(|reached| all().map(move |first| (reached, first))) {
            let one_by_one = (0..4).filter(|&row| first.plus(row) <= reached).count() as u64;
            assert_eq!(rows_up_to(reached, first, 4), one_by_one, "{first:?} up to {reached:?}");
        }
    }
}
