//! The last stage of a file sink. It makes written files final, and confirms the flushes whose rows they
//! hold.
//!
//! Files become final in batches. A sync spends most of its time waiting, so a batch costs little more than
//! one file.

use std::collections::VecDeque;
use std::fmt::Display;
use std::time::{Duration, Instant};

use millpond_core::{ErrorKind, Logger, Result, SinkContext, TableBatch, Ticket};

use super::parallel;
use super::partition_id::PartitionId;
use super::store::{Store, StoreFile};
use crate::json::Encoder;

/// A batch of files ends at either limit. Each of its files holds a descriptor, or its bytes in memory.
const BATCH_FILES: usize = 16;
const BATCH_BYTES: u64 = 16 << 20;
/// The folders are synced after at most this many new files, or once those files hold `BATCH_BYTES`.
const NAMES_PER_SYNC: usize = 1024;

/// Adds to the stats of the egress on whose thread the sink runs.
fn count_written(bytes: u64, files: u64) {
    SinkContext::current().inspect(|context| context.count_written(bytes, files));
}

/// A flush's ticket, with the flush's number in this sink.
pub(super) struct FlushReceipt {
    pub flush: u64,
    ticket: Ticket,
    taken: Instant,
    rejected_bytes: usize,
}

impl FlushReceipt {
    /// Rejects `rows` of `table`, which no file can take.
    pub(super) fn reject(
        &mut self,
        reason: &str,
        table: &TableBatch,
        rows: impl IntoIterator<Item = usize>,
    ) -> Result<()> {
        let mut encoder = Encoder::for_table(table)?;
        for row in rows {
            let mut raw = Vec::new();
            encoder.row(row, &mut raw);
            self.rejected_bytes += reason.len() + raw.len();
            self.ticket.reject(reason, raw);
        }
        Ok(())
    }

    pub(super) fn discard(&mut self, rows: usize) {
        self.ticket.discard(rows);
    }

    /// Counts rows as skipped because the Delta table already has them.
    #[cfg(feature = "delta")]
    pub(super) fn skip(&mut self, rows: usize) {
        self.ticket.skip(rows);
    }

    pub(super) fn note_progress(&self) {
        self.ticket.note_progress();
    }

    pub(super) fn rejected_bytes(&self) -> usize {
        self.rejected_bytes
    }

    /// Whether rows were rejected and there is no `error_output` to take them, which ends the egress.
    pub(super) fn ends_egress(&self) -> bool {
        self.rejected_bytes > 0 && !self.ticket.has_error_output()
    }

    pub(super) fn confirm(self) {
        self.ticket.confirm();
    }
}

/// A file that is being sent to the store. The store creates the file when it gets the first bytes.
pub(super) struct OutputFile {
    path: String,
    store_file: Option<Box<dyn StoreFile>>,
    bytes: u64,
}

impl OutputFile {
    pub(super) fn new(path: String) -> Self {
        Self { path, store_file: None, bytes: 0 }
    }

    #[cfg(feature = "parquet")]
    pub(super) fn path(&self) -> &str {
        &self.path
    }

    /// How many bytes the store has taken.
    #[cfg(feature = "parquet")]
    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }
}

/// A file whose bytes are all in the store.
pub(super) struct WrittenFile<S> {
    /// The file's path and size.
    pub output: OutputFile,
    pub partition_id: PartitionId,
    pub rows: u64,
    pub statistics: S,
    /// The earliest flush that cannot be confirmed until this file is final.
    pub first_flush: Option<u64>,
}

/// Writes files to the store, makes them final, and holds each flush's ticket until then. `S` is the format's
/// statistics of a file.
pub(super) struct Committer<S> {
    store: Box<dyn Store>,
    /// The files that are fully written, and have no final name yet.
    batch: Vec<WrittenFile<S>>,
    /// The files that have their final names, which a power cut could still undo.
    named: Vec<WrittenFile<S>>,
    /// The unconfirmed flushes, in order.
    receipts: VecDeque<FlushReceipt>,
    flushes: u64,
    /// Whether a file has become final since the last call of `take_newly_final`.
    has_newly_final: bool,
    log: Option<Logger>,
}

impl<S: Display + Send> Committer<S> {
    pub(super) fn new(store: Box<dyn Store>, log: Option<&Logger>) -> Self {
        Self {
            store,
            batch: Vec::new(),
            named: Vec::new(),
            receipts: VecDeque::new(),
            flushes: 0,
            has_newly_final: false,
            log: log.cloned(),
        }
    }

    pub(super) fn receipt(&mut self, ticket: Ticket) -> FlushReceipt {
        self.flushes += 1;
        FlushReceipt { flush: self.flushes, ticket, taken: Instant::now(), rejected_bytes: 0 }
    }

    pub(super) fn hold(&mut self, receipt: FlushReceipt) {
        self.receipts.push_back(receipt);
    }

    /// Counts rows of a held flush as dropped.
    #[cfg(feature = "parquet")]
    pub(super) fn discard(&mut self, flush: u64, rows: usize) {
        if let Ok(index) = self.receipts.binary_search_by_key(&flush, |receipt| receipt.flush) {
            self.receipts[index].discard(rows);
        }
    }

    /// Counts rows of a held flush as skipped because the Delta table already has them.
    #[cfg(feature = "delta")]
    pub(super) fn skip(&mut self, flush: u64, rows: usize) {
        if let Ok(index) = self.receipts.binary_search_by_key(&flush, |receipt| receipt.flush) {
            self.receipts[index].skip(rows);
        }
    }

    /// Reports progress, so that a long roll is not mistaken for a stall.
    pub(super) fn note_progress(&self) {
        self.receipts.front().inspect(|receipt| receipt.note_progress());
    }

    /// How long the oldest flush that is not confirmed has waited.
    pub(super) fn oldest_wait(&self) -> Option<Duration> {
        self.receipts.front().map(|receipt| receipt.taken.elapsed())
    }

    /// Adds all of `bytes` to a file, or none of them.
    pub(super) fn write(&mut self, output: &mut OutputFile, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let store_file = match &mut output.store_file {
            Some(store_file) => store_file,
            none => {
                self.end_batch_if_full()?;
                none.insert(self.create(&output.path)?)
            }
        };
        store_file.write(bytes)?;
        output.bytes += bytes.len() as u64;
        count_written(bytes.len() as u64, 0);
        self.note_progress();
        Ok(())
    }

    fn end_batch_if_full(&mut self) -> Result<()> {
        let total_bytes = |files: &[WrittenFile<S>]| files.iter().map(|file| file.output.bytes).sum::<u64>();
        if self.batch.len() < BATCH_FILES && total_bytes(&self.batch) < BATCH_BYTES {
            Ok(())
        } else if self.named.len() < NAMES_PER_SYNC && total_bytes(&self.named) < BATCH_BYTES {
            self.name_batch()
        } else {
            self.finish()
        }
    }

    fn create(&mut self, path: &str) -> Result<Box<dyn StoreFile>> {
        match self.store.create(path) {
            // The process may have run out of descriptors, and finishing the batch releases some.
            Err(error) if error.kind() == ErrorKind::Transient && !self.batch.is_empty() => {
                self.name_batch()?;
                self.store.create(path)
            }
            created => created,
        }
    }

    pub(super) fn add(&mut self, file: WrittenFile<S>) {
        self.batch.push(file);
    }

    /// Makes every file that was added final.
    pub(super) fn finish(&mut self) -> Result<()> {
        self.name_batch()?;
        if !self.named.is_empty() {
            self.store.sync()?;
            self.report();
            self.named.clear();
            self.has_newly_final = true;
        }
        Ok(())
    }

    /// Counts the files that have become final, and logs one line about them. A sink that appends has no
    /// logger here, since its files never become final.
    fn report(&self) {
        let (Some(log), Some(WrittenFile { output, statistics, .. })) = (&self.log, self.named.last()) else {
            return;
        };
        count_written(0, self.named.len() as u64);
        let rows: u64 = self.named.iter().map(|file| file.rows).sum();
        let bytes: u64 = self.named.iter().map(|file| file.output.bytes).sum();
        let others = match self.named.len() - 1 {
            0 => String::new(),
            others => format!(" and {others} more files"),
        };
        log.info(format_args!(
            "finished {:?}{statistics}{others}: {rows} rows in {bytes} bytes",
            output.path
        ));
    }

    /// Syncs each file of the batch and gives it its final name, several partitions at a time.
    fn name_batch(&mut self) -> Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        // The files of one partition must appear in their order, so one thread finishes them all.
        self.batch.sort_by_key(|file| file.partition_id);
        let partitions = self.batch.chunk_by_mut(|a, b| a.partition_id == b.partition_id).collect();
        let oldest = self.receipts.front();
        let finish = |file: &mut WrittenFile<S>| -> Result<()> {
            if let Some(store_file) = &mut file.output.store_file {
                store_file.finish()?;
                file.output.store_file = None;
                oldest.inspect(|receipt| receipt.note_progress());
            }
            Ok(())
        };
        let errors = parallel::map(partitions, BATCH_FILES, |files: &mut [WrittenFile<S>]| {
            Ok(files.iter_mut().try_for_each(finish).err())
        })?;
        // A fatal error is reported ahead of a transient one.
        let worst = errors.into_iter().flatten().min_by_key(|error| error.kind() == ErrorKind::Transient);
        if let Some(error) = worst {
            return Err(error);
        }
        self.named.append(&mut self.batch);
        Ok(())
    }

    /// Whether a file has become final since the last call.
    pub(super) fn take_newly_final(&mut self) -> bool {
        std::mem::take(&mut self.has_newly_final)
    }

    /// Confirms the flushes whose rows are all in final files. `waiting` is the earliest flush that has rows
    /// in no file yet.
    pub(super) fn confirm_before(&mut self, waiting: Option<u64>) {
        let first_open =
            self.batch.iter().chain(&self.named).filter_map(|file| file.first_flush).chain(waiting).min();
        let count =
            self.receipts.partition_point(|receipt| first_open.is_none_or(|open| receipt.flush < open));
        self.receipts.drain(..count).for_each(FlushReceipt::confirm);
    }
}
