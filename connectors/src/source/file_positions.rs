//! Gives positions to the records of files, so that a Delta table can skip the records that it already has.
//!
//! A file is identified by its real path and its content. Each content that a path has had is called an
//! *edition*, and counts as a source of its own. A position includes a checksum of all the records up to that
//! position.
//!
//! Before any record of a file is passed on, the file is read as far as each table has come in each edition.
//! If the file's checksum there matches the table's, the file is that edition, whatever follows. If no
//! checksum matches, the file is a new edition for that table.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use millpond_core::position::{Ordinal, Position, SourceId, SourceKind};
use millpond_core::{Logger, Result};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::files::FileSource;
use super::listing::ListedInput;
use super::{Chunk, Framing, Next, Rest, Source};
use crate::recorded::{Finding, TableProgress};

/// Moves `position` on to the next record, whose bytes are `record`.
fn advance(position: &mut Position, record: &[u8]) {
    position.ordinal.number += 1;
    // A transaction's version is signed, and some readers expect it not to be negative.
    position.checksum = xxh3_64_with_seed(record, position.checksum) >> 1;
}

pub(super) struct PositionedFileSource {
    files: FileSource,
    framing: Framing,
    tables: Vec<TableProgress>,
    /// The real path of each regular file, by its origin. Other inputs cannot be read twice, so they get no
    /// positions.
    paths: HashMap<String, PathBuf>,
    current: Option<PositionedFile>,
    waiting: Option<WaitingChunk>,
}

/// The file whose chunks are being passed on.
struct PositionedFile {
    origin: String,
    /// The position of the last record that was passed on.
    position: Position,
}

/// A file's first chunk, which is held back until the file's edition is known.
struct WaitingChunk {
    chunk: Chunk,
    search: EditionSearch,
}

/// The position that one table has recorded for one edition.
struct RecordedEdition {
    position: Position,
    /// The index of the table.
    table: usize,
}

/// A second reader of a file, which compares the file with the positions that the tables have recorded.
struct EditionSearch {
    file: FileSource,
    /// The position of the last record that was read.
    read: Position,
    /// The recorded positions that have not been reached yet, the earliest last.
    ahead: Vec<RecordedEdition>,
    /// For each table, the edition that matches the longest part of the file, or else an unused edition.
    findings: Vec<Finding>,
}

impl EditionSearch {
    fn new(chunk: &Chunk, path: PathBuf, framing: Framing, tables: &[TableProgress]) -> Self {
        // The source's id includes the first record, so most files that reuse a path need no comparison.
        let record = chunk.messages().first().map_or(&[][..], |message| chunk.raw(message));
        let first = SourceId::new(SourceKind::File, &[path.as_os_str().as_encoded_bytes(), record], 0);
        let (mut ahead, mut findings) = (Vec::new(), Vec::new());
        for (index, TableProgress { recorded: table, .. }) in tables.iter().enumerate() {
            let last = table.last_edition(first);
            let known =
                Vec::from_iter((0..=last).filter_map(|edition| table.position(first.with_index(edition))));
            findings.push(Finding {
                edition: first.with_index(if known.is_empty() { 0 } else { last + 1 }),
                verified: 0,
            });
            ahead.extend(known.into_iter().map(|position| RecordedEdition { position, table: index }));
        }
        ahead.sort_by_key(|recorded| std::cmp::Reverse(recorded.position.ordinal));
        let file = FileSource::new(
            vec![ListedInput { path: Some(path), origin: chunk.origin.to_string() }],
            framing,
            None,
        );
        Self { file, read: Position::default(), ahead, findings }
    }

    /// Reads one more chunk, and returns whether the findings are final.
    fn step(&mut self) -> Result<bool> {
        if self.ahead.is_empty() {
            return Ok(true);
        }
        let chunk = match self.file.next()? {
            Next::Chunk(chunk) => chunk,
            other => return Ok(matches!(other, Next::End)),
        };
        for message in chunk.messages() {
            advance(&mut self.read, chunk.raw(message));
            while let Some(RecordedEdition { position: known, table }) =
                self.ahead.pop_if(|next| next.position.ordinal <= self.read.ordinal)
            {
                if known.checksum == self.read.checksum {
                    self.findings[table] = Finding { edition: known.source, verified: known.ordinal.number };
                }
            }
        }
        Ok(false)
    }
}

/// Returns an id for one reading of a file, which is unique within this process.
fn new_reading() -> SourceId {
    static READINGS: AtomicU64 = AtomicU64::new(0);
    // Relaxed: the counter guards no other memory.
    SourceId::new(SourceKind::File, &[&READINGS.fetch_add(1, Ordering::Relaxed).to_le_bytes()], 0)
}

impl PositionedFileSource {
    pub(super) fn new(
        entries: Vec<ListedInput>,
        framing: Framing,
        from: Option<super::InputPosition>,
        tables: Vec<TableProgress>,
    ) -> Self {
        let real_path = |entry: &ListedInput| {
            let path = entry.path.as_ref()?.canonicalize().ok().filter(|path| path.is_file())?;
            Some((entry.origin.clone(), path))
        };
        let paths = entries.iter().filter_map(real_path).collect();
        let files = FileSource::new(entries, framing.clone(), from);
        Self { files, framing, tables, paths, current: None, waiting: None }
    }

    /// Gives the chunk's messages their positions, if the chunk belongs to the current file.
    fn with_positions(&mut self, mut chunk: Chunk) -> Next {
        if let Some(PositionedFile { origin, position }) = &mut self.current
            && **origin == *chunk.origin
        {
            let each = chunk.messages().iter().map(|message| {
                advance(position, chunk.raw(message));
                *position
            });
            chunk.positions = each.collect();
        }
        Next::Chunk(chunk)
    }
}

impl Source for PositionedFileSource {
    fn next(&mut self) -> Result<Next> {
        if self.waiting.is_none() {
            let chunk = match self.files.next()? {
                Next::Chunk(chunk) => chunk,
                other => return Ok(other),
            };
            let Some(path) = self.paths.remove(&*chunk.origin) else { return Ok(self.with_positions(chunk)) };
            let search = EditionSearch::new(&chunk, path, self.framing.clone(), &self.tables);
            self.waiting = Some(WaitingChunk { chunk, search });
        }
        let is_final = self.waiting.as_mut().map_or(Ok(false), |waiting| waiting.search.step())?;
        let Some(WaitingChunk { chunk, search }) = self.waiting.take_if(|_| is_final) else {
            return Ok(Next::Idle);
        };
        let source = new_reading();
        for (TableProgress { findings, .. }, finding) in self.tables.iter().zip(search.findings) {
            findings.insert(source, finding);
        }
        let position = Position { source, ordinal: Ordinal::default(), checksum: 0 };
        self.current = Some(PositionedFile { origin: chunk.origin.to_string(), position });
        Ok(self.with_positions(chunk))
    }

    fn rest(&self) -> Option<Rest> {
        match &self.waiting {
            Some(WaitingChunk { chunk, .. }) => {
                Some(Rest { input: chunk.origin.to_string(), line: 1, is_finite: true })
            }
            None => self.files.rest(),
        }
    }

    fn stop(&mut self, log: &Logger) {
        self.files.stop(log);
    }
}
