//! Gives the records of files their positions.
//!
//! A file is known by its real path and by its content. When the same path has been given other
//! content, that is another *edition*, and another source. A position holds a checksum of all the
//! records up to it. So before any record is handed on, the file is read as far as the tables have
//! come in each edition. In each table it is the edition whose checksum it has there, however it goes on from
//! there, and otherwise it is a new one.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use millpond_core::position::{Ordinal, Position, SourceId, SourceKind};
use millpond_core::{Logger, Result};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::files::Files;
use super::listing::Entry;
use super::{Chunk, Framing, Next, Rest, Source};
use crate::recorded::{Finding, Table};

/// Moves `position` on to the next record, whose bytes are `record`.
fn advance(position: &mut Position, record: &[u8]) {
    position.ordinal.number += 1;
    // A transaction's version is signed, and some readers expect it not to be negative.
    position.checksum = xxh3_64_with_seed(record, position.checksum) >> 1;
}

pub(super) struct Editions {
    files: Files,
    framing: Framing,
    tables: Vec<Table>,
    /// The real path of each regular file, by its origin. Other inputs cannot be read again.
    paths: HashMap<String, PathBuf>,
    /// The origin of the last chunk, and the position of its last record.
    current: Option<(String, Position)>,
    /// A file's first chunk, which waits until the file's edition is known.
    waiting: Option<(Chunk, Comparison)>,
}

/// A file that is being compared with what the tables have of its earlier editions.
struct Comparison {
    file: Files,
    read: Position,
    /// The positions that it has yet to reach, the earliest last, each with the index of its table.
    ahead: Vec<(Position, usize)>,
    /// For each table: the furthest edition that the file has agreed with, or else one that is not in use.
    findings: Vec<Finding>,
}

impl Comparison {
    fn new(chunk: &Chunk, path: PathBuf, framing: Framing, tables: &[Table]) -> Self {
        // With the first record in its name, most files that share a path need no comparison.
        let record = chunk.messages().first().map_or(&[][..], |message| chunk.raw(message));
        let first = SourceId::new(SourceKind::File, &[path.as_os_str().as_encoded_bytes(), record], 0);
        let (mut ahead, mut findings) = (Vec::new(), Vec::new());
        for (index, (table, _)) in tables.iter().enumerate() {
            let last = table.last_edition(first);
            let known =
                Vec::from_iter((0..=last).filter_map(|edition| table.position(first.with_index(edition))));
            findings.push(Finding {
                edition: first.with_index(if known.is_empty() { 0 } else { last + 1 }),
                verified: 0,
            });
            ahead.extend(known.into_iter().map(|position| (position, index)));
        }
        ahead.sort_by_key(|(position, _)| std::cmp::Reverse(position.ordinal));
        let file =
            Files::new(vec![Entry { path: Some(path), origin: chunk.origin.to_string() }], framing, None);
        Self { file, read: Position::default(), ahead, findings }
    }

    /// Reads one more chunk, and says whether the findings are final.
    fn step(&mut self) -> Result<bool> {
        let chunk = match if self.ahead.is_empty() { Next::End } else { self.file.next()? } {
            Next::Chunk(chunk) => chunk,
            other => return Ok(matches!(other, Next::End)),
        };
        for message in chunk.messages() {
            advance(&mut self.read, chunk.raw(message));
            while let Some((known, table)) = self.ahead.pop_if(|(next, _)| next.ordinal <= self.read.ordinal)
            {
                if known.checksum == self.read.checksum {
                    self.findings[table] = Finding { edition: known.source, verified: known.ordinal.number };
                }
            }
        }
        Ok(false)
    }
}

/// A name for one reading of a file, which no other in this process has.
fn new_reading() -> SourceId {
    static READINGS: AtomicU64 = AtomicU64::new(0);
    // Relaxed: the counter guards no other memory.
    SourceId::new(SourceKind::File, &[&READINGS.fetch_add(1, Ordering::Relaxed).to_le_bytes()], 0)
}

impl Editions {
    pub(super) fn new(
        entries: Vec<Entry>,
        framing: Framing,
        from: Option<super::Position>,
        tables: Vec<Table>,
    ) -> Self {
        let real_path = |entry: &Entry| {
            let path = entry.path.as_ref()?.canonicalize().ok().filter(|path| path.is_file())?;
            Some((entry.origin.clone(), path))
        };
        let paths = entries.iter().filter_map(real_path).collect();
        let files = Files::new(entries, framing.clone(), from);
        Self { files, framing, tables, paths, current: None, waiting: None }
    }

    fn hand_on(&mut self, mut chunk: Chunk) -> Next {
        if let Some((_, position)) = self.current.as_mut().filter(|(origin, _)| **origin == *chunk.origin) {
            let each = chunk.messages().iter().map(|message| {
                advance(position, chunk.raw(message));
                *position
            });
            chunk.positions = each.collect();
        }
        Next::Chunk(chunk)
    }
}

impl Source for Editions {
    fn next(&mut self) -> Result<Next> {
        if self.waiting.is_none() {
            let chunk = match self.files.next()? {
                Next::Chunk(chunk) => chunk,
                other => return Ok(other),
            };
            let Some(path) = self.paths.remove(&*chunk.origin) else { return Ok(self.hand_on(chunk)) };
            let comparison = Comparison::new(&chunk, path, self.framing.clone(), &self.tables);
            self.waiting = Some((chunk, comparison));
        }
        let is_final = self.waiting.as_mut().map_or(Ok(false), |(_, comparison)| comparison.step())?;
        let Some((chunk, comparison)) = self.waiting.take_if(|_| is_final) else { return Ok(Next::Idle) };
        let source = new_reading();
        for ((_, findings), finding) in self.tables.iter().zip(comparison.findings) {
            findings.insert(source, finding);
        }
        self.current =
            Some((chunk.origin.to_string(), Position { source, ordinal: Ordinal::default(), checksum: 0 }));
        Ok(self.hand_on(chunk))
    }

    fn rest(&self) -> Option<Rest> {
        match &self.waiting {
            Some((chunk, _)) => Some(Rest { input: chunk.origin.to_string(), line: 1, is_finite: true }),
            None => self.files.rest(),
        }
    }

    fn stop(&mut self, log: &Logger) {
        self.files.stop(log);
    }
}
