//! Files of JSON lines. A row is encoded as it comes, and waits as text.

use std::collections::VecDeque;
use std::mem::take;
use std::ops::Range;
use std::time::Duration;

use millpond_core::{Flush, Logger, Result};

use super::Rolling;
use super::commit::{Commit, Outlet, Receipt, Written};
use super::format::Format;
use super::placement::{NOWHERE, Place, Placement};
use super::shelf::{Blob, Shelf};
use crate::json::Encoder;

/// Text goes to the shelf or the store in pieces of about this size, each of whole lines.
const PIECE_BYTES: usize = 512 << 10;

struct File {
    place: Place,
    outlet: Outlet,
    /// The text that the store has yet to get: these pieces, and then `tail`.
    pieces: VecDeque<Blob>,
    tail: Vec<u8>,
    rows: u64,
    bytes: u64,
    first_flush: u64,
}

impl File {
    fn send(&mut self, commit: &mut Commit<&'static str>) -> Result<()> {
        while let Some(piece) = self.pieces.front() {
            commit.write(&mut self.outlet, &piece.read()?)?;
            self.pieces.pop_front();
        }
        commit.write(&mut self.outlet, &self.tail).map(|()| self.tail.clear())
    }

    /// Moves the tail to the pieces, and takes its memory off `tail_bytes`.
    fn seal(&mut self, shelf: &Shelf, tail_bytes: &mut usize) {
        *tail_bytes -= self.tail.capacity();
        self.pieces
            .extend(Some(take(&mut self.tail)).filter(|tail| !tail.is_empty()).map(|tail| shelf.keep(tail)));
    }
}

pub(super) struct Lines {
    placement: Placement,
    rolling: Rolling,
    shelf: Shelf,
    /// The file that takes each partition's rows. The first `max_open_files` are written as rows come.
    open: Vec<Option<File>>,
    /// Files that take no more rows, oldest first.
    ended: VecDeque<File>,
    /// The memory of the open files' tails.
    tail_bytes: usize,
    log: Logger,
}

impl Lines {
    /// The most that a file which is written as its rows come keeps between flushes.
    pub(super) const OPEN_FILE_BYTES: u64 = 2 * PIECE_BYTES as u64;

    pub(super) fn new(placement: Placement, rolling: Rolling, shelf: Shelf, log: &Logger) -> Self {
        Self {
            placement,
            rolling,
            shelf,
            open: Vec::new(),
            ended: VecDeque::new(),
            tail_bytes: 0,
            log: log.clone(),
        }
    }

    fn add(&mut self, place: Place, encoder: &mut Encoder<'_>, mut rows: Range<usize>, flush: u64) {
        while !rows.is_empty() {
            let slot = &mut self.open[place as usize];
            let file = slot.get_or_insert_with(|| File {
                place,
                outlet: Outlet::new(self.placement.new_path(place, "jsonl")),
                pieces: VecDeque::new(),
                tail: Vec::new(),
                rows: 0,
                bytes: 0,
                first_flush: flush,
            });
            let room = self.rolling.room(file.rows, file.bytes);
            let (length, capacity) = (file.tail.len(), file.tail.capacity());
            let fitting = rows.start..rows.start + rows.len().min(room.rows);
            let until = PIECE_BYTES.min(length.saturating_add(room.bytes));
            let count = encoder.lines_until(fitting, until, &mut file.tail);
            rows.start += count;
            file.rows += count as u64;
            file.bytes += (file.tail.len() - length) as u64;
            self.tail_bytes += file.tail.capacity() - capacity;
            let is_full = self.rolling.room(file.rows, file.bytes).is_used_up();
            if is_full || file.tail.len() >= PIECE_BYTES {
                file.seal(&self.shelf, &mut self.tail_bytes);
            }
            self.ended.extend(slot.take_if(|_| is_full));
        }
    }

    fn store_ended(&mut self, commit: &mut Commit<&'static str>) -> Result<()> {
        while let Some(file) = self.ended.front_mut() {
            file.send(commit)?;
            if let Some(File { outlet, place, rows, first_flush, .. }) = self.ended.pop_front() {
                commit.add(Written { outlet, place, rows, statistics: "", first_flush: Some(first_flush) });
            }
        }
        Ok(())
    }
}

impl Format for Lines {
    /// Text has none.
    type Statistics = &'static str;

    fn gather(&mut self, flush: &Flush, receipt: &mut Receipt) -> Result<bool> {
        let mut encoders = Encoder::for_tables(flush)?;
        let places = self.placement.divide(flush, false, receipt, &self.log)?;
        self.open.resize_with(self.placement.partitions().len(), || None);
        let mut has_rows = false;
        for run in flush.runs() {
            let mut start = run.start;
            for same in places[run.table][run.start..run.start + run.rows].chunk_by(|a, b| a == b) {
                if same[0] != NOWHERE {
                    self.add(same[0], &mut encoders[run.table], start..start + same.len(), receipt.flush);
                    has_rows = true;
                }
                start += same.len();
            }
        }
        Ok(has_rows)
    }

    fn advance(&mut self, commit: &mut Commit<&'static str>) -> Result<bool> {
        self.store_ended(commit)?;
        self.open
            .iter_mut()
            .take(self.rolling.max_open_files)
            .flatten()
            .try_for_each(|file| file.send(commit))?;
        if !self.shelf.is_full(self.tail_bytes) {
            return Ok(true);
        } else if !self.shelf.can_spill() {
            return Ok(false);
        }
        for file in self.open.iter_mut().flatten() {
            file.seal(&self.shelf, &mut self.tail_bytes);
            file.pieces.iter_mut().try_for_each(|piece| self.shelf.put_away(piece))?;
        }
        Ok(true)
    }

    fn roll(&mut self, commit: &mut Commit<&'static str>) -> Result<()> {
        self.ended.extend(self.open.drain(..).flatten());
        self.tail_bytes = 0;
        self.store_ended(commit)
    }

    fn oldest_flush(&self) -> Option<u64> {
        self.open.iter().flatten().chain(&self.ended).map(|file| file.first_flush).min()
    }

    fn rest(&mut self) {
        self.open.clear();
        self.placement.clear();
    }

    fn max_age(&self, _: Duration) -> Duration {
        self.rolling.max_file_age
    }
}
