//! The format of JSON lines. Each row is encoded when it arrives, and waits as text.

use std::collections::VecDeque;
use std::mem::take;
use std::ops::Range;
use std::time::Duration;

use millpond_core::{Flush, Logger, Result};

use super::Rolling;
use super::commit::{Committer, FlushReceipt, OutputFile, WrittenFile};
use super::format::FileFormat;
use super::partition_id::{NO_PARTITION, PartitionId};
use super::placement::Placement;
use super::spool::{Spool, SpooledBytes};
use crate::json::Encoder;

/// Text goes to the spool or the store in pieces of about this size, each made of whole lines.
const PIECE_BYTES: usize = 512 << 10;

struct LinesFile {
    partition_id: PartitionId,
    output: OutputFile,
    /// The text that has not been sent to the store is in `pieces`, followed by `tail`.
    pieces: VecDeque<SpooledBytes>,
    tail: Vec<u8>,
    rows: u64,
    bytes: u64,
    first_flush: u64,
}

impl LinesFile {
    fn send(&mut self, commit: &mut Committer<&'static str>) -> Result<()> {
        while let Some(piece) = self.pieces.front() {
            commit.write(&mut self.output, &piece.read()?)?;
            self.pieces.pop_front();
        }
        commit.write(&mut self.output, &self.tail).map(|()| self.tail.clear())
    }

    /// Moves `tail` to `pieces`, and subtracts its memory from `tail_bytes`.
    fn seal(&mut self, spool: &Spool, tail_bytes: &mut usize) {
        *tail_bytes -= self.tail.capacity();
        let tail = take(&mut self.tail);
        if !tail.is_empty() {
            self.pieces.push_back(spool.keep(tail));
        }
    }
}

pub(super) struct JsonLinesFormat {
    placement: Placement,
    rolling: Rolling,
    spool: Spool,
    /// The file that takes each partition's rows. The first `max_open_files` are written as rows come.
    open: Vec<Option<LinesFile>>,
    /// Files that take no more rows, oldest first.
    ended: VecDeque<LinesFile>,
    /// The memory of the open files' tails.
    tail_bytes: usize,
    log: Logger,
}

impl JsonLinesFormat {
    /// The most memory that an open file keeps between flushes, if it is written as its rows come.
    pub(super) const OPEN_FILE_BYTES: u64 = 2 * PIECE_BYTES as u64;

    pub(super) fn new(placement: Placement, rolling: Rolling, spool: Spool, log: &Logger) -> Self {
        Self {
            placement,
            rolling,
            spool,
            open: Vec::new(),
            ended: VecDeque::new(),
            tail_bytes: 0,
            log: log.clone(),
        }
    }

    fn add(
        &mut self,
        partition_id: PartitionId,
        encoder: &mut Encoder<'_>,
        mut rows: Range<usize>,
        flush: u64,
    ) {
        while !rows.is_empty() {
            let slot = &mut self.open[partition_id as usize];
            let file = slot.get_or_insert_with(|| LinesFile {
                partition_id,
                output: OutputFile::new(self.placement.new_path(partition_id, "jsonl")),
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
                file.seal(&self.spool, &mut self.tail_bytes);
            }
            self.ended.extend(slot.take_if(|_| is_full));
        }
    }

    fn store_ended(&mut self, commit: &mut Committer<&'static str>) -> Result<()> {
        while let Some(file) = self.ended.front_mut() {
            file.send(commit)?;
            if let Some(LinesFile { output, partition_id, rows, first_flush, .. }) = self.ended.pop_front() {
                commit.add(WrittenFile {
                    output,
                    partition_id,
                    rows,
                    statistics: "",
                    first_flush: Some(first_flush),
                });
            }
        }
        Ok(())
    }
}

impl FileFormat for JsonLinesFormat {
    /// A text file has no statistics, so this is always empty.
    type Statistics = &'static str;

    fn gather(&mut self, flush: &Flush, receipt: &mut FlushReceipt) -> Result<bool> {
        let mut encoders = Encoder::for_tables(flush)?;
        let partition_ids = self.placement.divide(flush, false, receipt, &self.log)?;
        self.open.resize_with(self.placement.partitions().len(), || None);
        let mut has_rows = false;
        for run in flush.runs() {
            let mut start = run.start;
            for same in partition_ids[run.table][run.start..run.start + run.rows].chunk_by(|a, b| a == b) {
                if same[0] != NO_PARTITION {
                    self.add(same[0], &mut encoders[run.table], start..start + same.len(), receipt.flush);
                    has_rows = true;
                }
                start += same.len();
            }
        }
        Ok(has_rows)
    }

    fn advance(&mut self, commit: &mut Committer<&'static str>) -> Result<bool> {
        self.store_ended(commit)?;
        self.open
            .iter_mut()
            .take(self.rolling.max_open_files)
            .flatten()
            .try_for_each(|file| file.send(commit))?;
        if !self.spool.is_full(self.tail_bytes) {
            return Ok(true);
        } else if !self.spool.can_spill() {
            return Ok(false);
        }
        for file in self.open.iter_mut().flatten() {
            file.seal(&self.spool, &mut self.tail_bytes);
            file.pieces.iter_mut().try_for_each(|piece| self.spool.spill_blob(piece))?;
        }
        Ok(true)
    }

    fn roll(&mut self, commit: &mut Committer<&'static str>) -> Result<()> {
        self.ended.extend(self.open.drain(..).flatten());
        self.tail_bytes = 0;
        self.store_ended(commit)
    }

    fn oldest_flush(&self) -> Option<u64> {
        self.open.iter().flatten().chain(&self.ended).map(|file| file.first_flush).min()
    }

    fn reset(&mut self) {
        self.open.clear();
        self.placement.clear();
    }

    fn max_age(&self, _: Duration) -> Duration {
        self.rolling.max_file_age
    }
}
