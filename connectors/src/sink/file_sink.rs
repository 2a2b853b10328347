//! The sink that drives every file format. It decides when to roll, and what a failure means. A *roll* ends
//! all of the sink's files and confirms every flush in them.
//!
//! A flush is taken into memory whole or not at all, and a full disk cannot interrupt that. If the store then
//! cannot take the data, the work stays pending. The next call must finish that work before it takes another
//! flush, and otherwise returns the store's error. A retry therefore never doubles a row.

use std::time::{Duration, Instant};

use millpond_core::{Error, ErrorKind, Flush, Logger, Result, Sink, Ticket};

use super::commit::Committer;
use super::format::FileFormat;
use super::store::Store;

/// Rejected rows wait in their tickets until the roll. Past this many bytes of them, the roll comes early.
const MAX_REJECTED_BYTES: usize = 16 << 20;

pub(super) struct FileSink<F: FileFormat> {
    format: F,
    commit: Committer<F::Statistics>,
    rolls_end_files: bool,
    /// Whether a roll is wanted, or under way.
    rolls: bool,
    /// How long the last roll took.
    last_roll: Duration,
    rejected_bytes: usize,
    /// The transient error that left work pending.
    blocked: Option<Error>,
    /// A fatal error. Rows may have been lost with it, so nothing may be confirmed afterwards.
    failed: Option<Error>,
}

impl<F: FileFormat> FileSink<F> {
    /// Returns a sink whose files appear only when they are whole. It logs each finished file.
    pub(super) fn whole(format: F, store: Box<dyn Store>, log: &Logger) -> Box<dyn Sink> {
        Box::new(Self::new(format, store, Some(log)))
    }

    /// Returns a sink whose files are appended to. A roll only syncs them.
    pub(super) fn appended(format: F, store: Box<dyn Store>) -> Box<dyn Sink> {
        Box::new(Self { rolls_end_files: false, ..Self::new(format, store, None) })
    }

    fn new(format: F, store: Box<dyn Store>, log: Option<&Logger>) -> Self {
        Self {
            rolls_end_files: true,
            format,
            commit: Committer::new(store, log),
            rolls: false,
            last_roll: Duration::ZERO,
            rejected_bytes: 0,
            blocked: None,
            failed: None,
        }
    }

    fn store_and_commit(&mut self) -> Result<()> {
        // Files that an earlier try left unfinished become final before any that follow them.
        self.commit.finish()?;
        self.rolls = self.rolls || !self.format.advance(&mut self.commit)?;
        if !self.rolls {
            return self.commit.finish();
        }
        let start = Instant::now();
        self.format.roll(&mut self.commit)?;
        self.commit.finish()?;
        self.commit.confirm_before(None);
        (self.rolls, self.rejected_bytes, self.last_roll) = (false, 0, start.elapsed());
        Ok(())
    }

    /// Does the work that is due, and confirms the flushes whose rows are all in final files.
    fn work(&mut self) -> Result<()> {
        let result = self.store_and_commit();
        self.blocked = result.clone().err();
        if self.blocked.as_ref().is_some_and(|error| error.kind() != ErrorKind::Transient) {
            return result;
        }
        if self.commit.take_newly_final() {
            self.commit.confirm_before(self.format.oldest_flush());
        }
        if result.is_ok() && self.commit.oldest_wait().is_none() {
            self.format.reset();
        }
        result
    }

    /// Finishes the work that a transient error left pending.
    fn catch_up(&mut self) -> Result<()> {
        if self.blocked.is_some() { self.work() } else { Ok(()) }
    }

    fn roll(&mut self) -> Result<()> {
        self.rolls = true;
        self.work()
    }

    fn take(&mut self, flush: &Flush, ticket: Ticket) -> Result<()> {
        self.catch_up()?;
        if self.format.splits_at(flush)? {
            self.roll()?;
            self.format.start_split(flush, &mut self.commit)?;
        }
        let mut receipt = self.commit.receipt(ticket);
        // An error of the format ends the egress. The earlier flushes can still be saved by a roll.
        let has_rows = match self.format.gather(flush, &mut receipt) {
            Ok(has_rows) => has_rows,
            Err(error) => {
                _ = self.roll();
                return Err(error);
            }
        };
        let ends_egress = receipt.ends_egress();
        if !has_rows && !ends_egress {
            receipt.confirm();
        } else {
            self.rejected_bytes += receipt.rejected_bytes();
            self.rolls = ends_egress || self.rejected_bytes > MAX_REJECTED_BYTES;
            self.commit.hold(receipt);
        }
        // The flush has been taken, so a transient error must not cause it to be written again. The next
        // `poll` reports that error.
        self.work().or_else(|error| if error.kind() == ErrorKind::Transient { Ok(()) } else { Err(error) })
    }

    /// Rolls if the oldest flush has waited long enough, and returns the time until the next roll is due.
    fn roll_by_age(&mut self) -> Result<Option<Duration>> {
        let time_left = |files: &Self| {
            let max_age = files.format.max_age(files.last_roll);
            files.commit.oldest_wait().map(|waited| max_age.saturating_sub(waited))
        };
        if time_left(self) == Some(Duration::ZERO) {
            self.roll()?;
        } else {
            self.catch_up()?;
        }
        Ok(time_left(self))
    }

    fn unless_failed<T>(&mut self, call: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if let Some(error) = &self.failed {
            return Err(error.clone());
        }
        let result = call(self);
        self.failed = result.as_ref().err().filter(|error| error.kind() != ErrorKind::Transient).cloned();
        result
    }
}

impl<F: FileFormat> Sink for FileSink<F> {
    fn write(&mut self, flush: &Flush, ticket: Ticket) -> Result<()> {
        self.unless_failed(|files| files.take(flush, ticket))
    }

    fn poll(&mut self) -> Result<Option<Duration>> {
        self.unless_failed(Self::roll_by_age)
    }

    fn sync(&mut self) -> Result<()> {
        self.unless_failed(Self::roll)
    }

    fn close(&mut self) -> Result<()> {
        self.format.close()
    }

    fn confirms_on_schedule(&self) -> bool {
        self.rolls_end_files
    }
}
