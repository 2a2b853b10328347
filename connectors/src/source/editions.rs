//! Gives the records of files their positions.
//!
//! A file is known by its real path and by its content. When the same path has been given other
//! content, that is another *edition*, and another source. A position holds a checksum of all the
//! records up to it. So before any record is handed on, the file is read as far as the tables have
//! come in each edition. It is the edition whose checksum it has there, however it goes on from
//! there, and otherwise it is a new one.

use std::collections::HashMap;
use std::path::PathBuf;

use millpond_core::position::{Ordinal, Position, SourceId, SourceKind};
use millpond_core::{Logger, Result};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::files::Files;
use super::listing::Entry;
use super::{Chunk, Framing, Next, Rest, Source};
use crate::recorded::Recorded;

/// Moves `position` on to the next record, whose bytes are `record`.
fn advance(position: &mut Position, record: &[u8]) {
    position.ordinal.number += 1;
    // A transaction's version is signed, and some readers expect it not to be negative.
    position.checksum = xxh3_64_with_seed(record, position.checksum) >> 1;
}

pub(super) struct Editions {
    files: Files,
    framing: Framing,
    tables: Vec<Recorded>,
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
    /// The positions that it has yet to reach, the earliest last.
    ahead: Vec<Position>,
    /// For each edition so far, whether the file has agreed with every table that has it.
    agrees: HashMap<SourceId, bool>,
    /// The editions that some table has, and then the first that none has.
    editions: Vec<SourceId>,
}

impl Comparison {
    fn new(chunk: &Chunk, path: PathBuf, framing: Framing, tables: &[Recorded]) -> Self {
        // With the first record in its name, most files that share a path need no comparison.
        let first = chunk.messages().first().map_or(&[][..], |message| chunk.raw(message));
        let (mut editions, mut ahead) = (Vec::new(), Vec::new());
        for edition in 0.. {
            let source =
                SourceId::new(SourceKind::File, &[path.as_os_str().as_encoded_bytes(), first], edition);
            let known = ahead.len();
            editions.push(source);
            ahead.extend(tables.iter().filter_map(|table| table.position(source)));
            if ahead.len() == known {
                break;
            }
        }
        ahead.sort_by_key(|position| std::cmp::Reverse(position.ordinal));
        let file =
            Files::new(vec![Entry { path: Some(path), origin: chunk.origin.to_string() }], framing, None);
        Self { file, read: Position::default(), ahead, agrees: HashMap::new(), editions }
    }

    /// Reads one more chunk, and returns the file's edition once that is known.
    fn step(&mut self) -> Option<SourceId> {
        // An error is left for the stream's own reading to meet, after the records that come before it.
        match if self.ahead.is_empty() { Ok(Next::End) } else { self.file.next() } {
            Ok(Next::Idle) => return None,
            Ok(Next::Chunk(chunk)) => {
                for message in chunk.messages() {
                    advance(&mut self.read, chunk.raw(message));
                    while let Some(recorded) = self.ahead.pop_if(|next| next.ordinal <= self.read.ordinal) {
                        *self.agrees.entry(recorded.source).or_insert(true) &=
                            recorded.checksum == self.read.checksum;
                    }
                }
                return None;
            }
            Ok(Next::End) | Err(_) => {
                self.agrees.extend(self.ahead.drain(..).map(|past| (past.source, false)))
            }
        }
        let latest = self.editions.iter().rev().find(|edition| self.agrees.get(edition) == Some(&true));
        latest.or(self.editions.last()).copied()
    }
}

impl Editions {
    pub(super) fn new(
        entries: Vec<Entry>,
        framing: Framing,
        from: Option<super::Position>,
        tables: Vec<Recorded>,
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
        let edition = self.waiting.as_mut().and_then(|(_, comparison)| comparison.step());
        let Some((source, (chunk, _))) = edition.and_then(|source| Some((source, self.waiting.take()?)))
        else {
            return Ok(Next::Idle);
        };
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
