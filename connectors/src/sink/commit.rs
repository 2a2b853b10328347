//! The last stage: it makes written files final, and confirms the flushes that they complete.
//!
//! Files become final in batches. A sync mostly waits, so a batch costs little more than one file.

use std::collections::VecDeque;
use std::fmt::Display;
use std::time::{Duration, Instant};

use millpond_core::{ErrorKind, Logger, Result, SinkContext, TableBatch, Ticket};

use super::parallel;
use super::placement::Place;
use super::store::{Draft, Store};
use crate::json::Encoder;

/// A batch ends at either limit. Each of its files holds a descriptor, or its bytes in memory.
const BATCH_FILES: usize = 16;
const BATCH_BYTES: u64 = 16 << 20;
/// The names of up to this many files are made to last together, unless their bytes pass a batch's.
const NAMES_PER_SYNC: usize = 1024;

/// Adds to the stats of the egress on whose thread the sink runs.
fn count_written(bytes: u64, files: u64) {
    SinkContext::current().inspect(|context| context.count_written(bytes, files));
}

/// A flush's ticket, and its number among the sink's flushes.
pub(super) struct Receipt {
    pub flush: u64,
    ticket: Ticket,
    taken: Instant,
    rejected_bytes: usize,
}

impl Receipt {
    /// Marks `rows` of `table` as ones that no file can take.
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

    /// Counts rows as ones that the table has already.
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

    /// Whether it has rejected rows that have nowhere to go.
    pub(super) fn ends_egress(&self) -> bool {
        self.rejected_bytes > 0 && !self.ticket.has_error_output()
    }

    pub(super) fn confirm(self) {
        self.ticket.confirm();
    }
}

/// A file's way to the store. The file is made with its first bytes.
pub(super) struct Outlet {
    path: String,
    draft: Option<Box<dyn Draft>>,
    bytes: u64,
}

impl Outlet {
    pub(super) fn new(path: String) -> Self {
        Self { path, draft: None, bytes: 0 }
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
pub(super) struct Written<S> {
    /// Its path and its size.
    pub outlet: Outlet,
    pub place: Place,
    pub rows: u64,
    pub statistics: S,
    /// The earliest flush that waits for it.
    pub first_flush: Option<u64>,
}

pub(super) struct Commit<S> {
    store: Box<dyn Store>,
    batch: Vec<Written<S>>,
    /// The files whose names a loss of power could still take.
    named: Vec<Written<S>>,
    /// In the order of their flushes.
    receipts: VecDeque<Receipt>,
    flushes: u64,
    has_news: bool,
    log: Option<Logger>,
}

impl<S: Display + Send> Commit<S> {
    pub(super) fn new(store: Box<dyn Store>, log: Option<&Logger>) -> Self {
        Self {
            store,
            batch: Vec::new(),
            named: Vec::new(),
            receipts: VecDeque::new(),
            flushes: 0,
            has_news: false,
            log: log.cloned(),
        }
    }

    pub(super) fn receipt(&mut self, ticket: Ticket) -> Receipt {
        self.flushes += 1;
        Receipt { flush: self.flushes, ticket, taken: Instant::now(), rejected_bytes: 0 }
    }

    pub(super) fn hold(&mut self, receipt: Receipt) {
        self.receipts.push_back(receipt);
    }

    /// Counts rows of a held flush as dropped.
    #[cfg(feature = "parquet")]
    pub(super) fn discard(&mut self, flush: u64, rows: usize) {
        if let Ok(index) = self.receipts.binary_search_by_key(&flush, |receipt| receipt.flush) {
            self.receipts[index].discard(rows);
        }
    }

    /// Counts rows of a held flush as ones that the table has already.
    #[cfg(feature = "delta")]
    pub(super) fn skip(&mut self, flush: u64, rows: usize) {
        if let Ok(index) = self.receipts.binary_search_by_key(&flush, |receipt| receipt.flush) {
            self.receipts[index].skip(rows);
        }
    }

    /// Keeps a long roll from being taken for a stall.
    pub(super) fn note_progress(&self) {
        self.receipts.front().inspect(|receipt| receipt.note_progress());
    }

    /// How long the oldest flush that is not confirmed has waited.
    pub(super) fn oldest_wait(&self) -> Option<Duration> {
        self.receipts.front().map(|receipt| receipt.taken.elapsed())
    }

    /// Adds all of `bytes` to a file, or none.
    pub(super) fn write(&mut self, outlet: &mut Outlet, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let draft = match &mut outlet.draft {
            Some(draft) => draft,
            none => {
                let bytes: u64 = self.batch.iter().map(|file| file.outlet.bytes).sum();
                if self.batch.len() >= BATCH_FILES || bytes >= BATCH_BYTES {
                    let named_bytes: u64 = self.named.iter().map(|file| file.outlet.bytes).sum();
                    if self.named.len() < NAMES_PER_SYNC && named_bytes < BATCH_BYTES {
                        self.name_batch()
                    } else {
                        self.finish()
                    }?;
                }
                none.insert(self.create(&outlet.path)?)
            }
        };
        draft.write(bytes)?;
        outlet.bytes += bytes.len() as u64;
        count_written(bytes.len() as u64, 0);
        self.note_progress();
        Ok(())
    }

    fn create(&mut self, path: &str) -> Result<Box<dyn Draft>> {
        match self.store.create(path) {
            // The batch may hold the descriptors that are lacking.
            Err(error) if error.kind() == ErrorKind::Transient && !self.batch.is_empty() => {
                self.name_batch()?;
                self.store.create(path)
            }
            created => created,
        }
    }

    pub(super) fn add(&mut self, file: Written<S>) {
        self.batch.push(file);
    }

    /// Makes every file that was added final.
    pub(super) fn finish(&mut self) -> Result<()> {
        self.name_batch()?;
        if !self.named.is_empty() {
            self.store.sync()?;
            self.report();
            self.named.clear();
            self.has_news = true;
        }
        Ok(())
    }

    /// Counts the files that have become final, and names them in one line. A file that is appended to never does.
    fn report(&self) {
        let (Some(log), Some(Written { outlet, statistics, .. })) = (&self.log, self.named.last()) else {
            return;
        };
        count_written(0, self.named.len() as u64);
        let rows: u64 = self.named.iter().map(|file| file.rows).sum();
        let bytes: u64 = self.named.iter().map(|file| file.outlet.bytes).sum();
        let others = match self.named.len() - 1 {
            0 => String::new(),
            others => format!(" and {others} more files"),
        };
        log.info(format_args!(
            "finished {:?}{statistics}{others}: {rows} rows in {bytes} bytes",
            outlet.path
        ));
    }

    fn name_batch(&mut self) -> Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        // The files of one partition appear in their order.
        self.batch.sort_by_key(|file| file.place);
        let partitions = self.batch.chunk_by_mut(|a, b| a.place == b.place).collect();
        let oldest = self.receipts.front();
        let finish = |file: &mut Written<S>| -> Result<()> {
            if let Some(draft) = &mut file.outlet.draft {
                draft.finish()?;
                file.outlet.draft = None;
                oldest.inspect(|receipt| receipt.note_progress());
            }
            Ok(())
        };
        let errors = parallel::map(partitions, BATCH_FILES, |files: &mut [Written<S>]| {
            Ok(files.iter_mut().try_for_each(finish).err())
        })?;
        let worst = errors.into_iter().flatten().min_by_key(|error| error.kind() == ErrorKind::Transient);
        worst.map_or(Ok(()), Err)?;
        self.named.append(&mut self.batch);
        Ok(())
    }

    /// Whether a file has become final since the last call.
    pub(super) fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// Confirms the flushes that came before `waiting`, the earliest whose rows are in no file yet,
    /// and before any whose files are not final.
    pub(super) fn confirm_before(&mut self, waiting: Option<u64>) {
        let first_open =
            self.batch.iter().chain(&self.named).filter_map(|file| file.first_flush).chain(waiting).min();
        let count =
            self.receipts.partition_point(|receipt| first_open.is_none_or(|open| receipt.flush < open));
        self.receipts.drain(..count).for_each(Receipt::confirm);
    }
}
