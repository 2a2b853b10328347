//! Records the source positions of the rows that wait for the next commit, and where in the files those rows
//! are.
//!
//! A row is left out on arrival if the table or an earlier row has already reached its position. That is not
//! enough, since another writer may commit some of the same rows first. That writer may be a member of a
//! Kafka group that has lost its partition and does not know it yet, or the member that has taken the
//! partition over. The ledger therefore keeps the position of every waiting row, and can tell which of them
//! have become stale.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use millpond_core::position::{Ordinal, Position, SourceId, SourceKind};
use millpond_core::{Error, Result};

use crate::recorded::{Findings, Recorded};

/// A commit comes early once a sink's ledgers may take this much memory.
pub(super) const MAX_LEDGER_BYTES: usize = 128 << 20;

/// A source's number in one ledger.
pub(super) type SourceIndex = u32;

/// Rows of one flush that are consecutive both in their source and in their partition.
pub(super) struct LedgerEntry {
    /// The index of the first row among the waiting rows of the partition.
    pub at: u64,
    pub flush: u64,
    pub first: Ordinal,
    pub source: SourceIndex,
    pub rows: u32,
}

/// The entries for the waiting rows of one partition, in the order that its files have them.
#[derive(Default)]
pub(super) struct LedgerEntries {
    list: Vec<LedgerEntry>,
}

/// Consecutive waiting rows of a partition that the table has meanwhile received from another writer.
pub(super) struct StaleRows {
    pub rows: Range<u64>,
    pub flush: u64,
}

impl LedgerEntries {
    /// Adds an entry, or extends the last one. Returns how much more memory the list may now take.
    pub(super) fn push(&mut self, entry: LedgerEntry) -> usize {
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
        2 * size_of::<LedgerEntry>()
    }

    /// Returns the waiting rows that a table already has, if it has `reached` these positions.
    pub(super) fn stale(&self, reached: &[Option<Ordinal>]) -> Vec<StaleRows> {
        let stale = |entry: &LedgerEntry| {
            let rows = rows_up_to(reached[entry.source as usize]?, entry.first, entry.rows.into());
            (rows > 0).then_some(StaleRows { rows: entry.at..entry.at + rows, flush: entry.flush })
        };
        self.list.iter().filter_map(stale).collect()
    }
}

struct LedgerSource {
    /// The table's position when the source's first row came.
    recorded: Option<Position>,
    /// The position of the latest waiting row.
    taken: Option<Position>,
    id: SourceId,
    /// For a file, the low bits of the number and of the checksum of each new row.
    checksums: Vec<[u32; 2]>,
}

/// The result of looking up the source that a row names.
#[derive(Clone, Copy)]
struct FoundSource {
    named: SourceId,
    index: SourceIndex,
    /// For a file, how many of its records are known to match those in the table.
    verified: u64,
}

#[derive(Default)]
pub(super) struct PositionLedger {
    sources: Vec<LedgerSource>,
    indices: HashMap<SourceId, SourceIndex>,
    /// The source of the last row, which the next row usually has too.
    last: Option<FoundSource>,
    findings: Findings,
    /// The files whose rows were skipped up to a position that the stream had not compared, because another
    /// run reached it only recently. Each file must reach that position, and have the table's checksum there.
    unverified: HashSet<SourceId>,
}

/// The memory that a row of a file may take in a ledger, apart from its entry.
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

/// Counts how many of `rows` consecutive rows, starting at `first`, are at or before `reached`.
fn rows_up_to(reached: Ordinal, first: Ordinal, rows: u64) -> u64 {
    if first > reached {
        0
    } else if first.epoch < reached.epoch {
        rows
    } else {
        rows.min(reached.number - first.number + u64::from(first.part <= reached.part))
    }
}

impl PositionLedger {
    pub(super) fn new(findings: &Findings) -> Self {
        Self { findings: findings.clone(), ..Self::default() }
    }

    /// Forgets the rows, which have now been committed.
    pub(super) fn reset(&mut self) {
        self.sources.clear();
        self.indices.clear();
        self.last = None;
    }

    /// Looks up the source that a row names, and adds it if it is new.
    fn find(&mut self, named: SourceId, table: &Recorded) -> FoundSource {
        if let Some(last) = self.last.filter(|last| last.named == named) {
            return last;
        }
        let (id, verified) =
            self.findings.get(named).map_or((named, 0), |found| (found.edition, found.verified));
        let index = *self.indices.entry(id).or_insert_with(|| {
            self.sources.push(LedgerSource {
                recorded: table.position(id),
                taken: None,
                id,
                checksums: Vec::new(),
            });
            self.sources.len() as SourceIndex - 1
        });
        *self.last.insert(FoundSource { named, index, verified })
    }

    /// Records `rows` consecutive rows, starting at `first`. Returns their source, and how many of the first
    /// rows are repeats. Rows that are not `kept` do not move the position, so that rejected lines at the end
    /// of a file can still be corrected and loaded.
    pub(super) fn take(
        &mut self,
        first: Position,
        rows: usize,
        kept: bool,
        table: &Recorded,
    ) -> Result<(SourceIndex, usize)> {
        let FoundSource { index, verified, .. } = self.find(first.source, table);
        let source = &mut self.sources[index as usize];
        let reached = source.taken.or(source.recorded);
        if source.id.kind() == SourceKind::File {
            match reached {
                Some(reached) if first.ordinal < reached.ordinal => {
                    if reached.ordinal.number > verified {
                        self.unverified.insert(source.id);
                    }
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

    /// Returns the table's position in each source, by the source's index. Fails if another writer has
    /// recorded a position in a file that does not match the rows read here.
    pub(super) fn reached(&mut self, table: &Recorded) -> Result<Vec<Option<Ordinal>>> {
        let reached = |source: &LedgerSource| {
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

    /// Fails if some file never reached the position up to which its rows were skipped.
    pub(super) fn close(&self) -> Result<()> {
        if self.unverified.is_empty() { Ok(()) } else { Err(changed_file()) }
    }

    /// The positions that the table advances to when the waiting rows are committed.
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
