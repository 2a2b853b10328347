//! The sink behind every file format: it says when to roll, and what a failure means.
//!
//! A flush is taken whole or not at all, into memory, which no full disk can interrupt. Work that
//! the store cannot take yet stays to be done. The next call must finish it before it takes anything,
//! and otherwise returns the store's error. So a retry never doubles a row.

use std::time::{Duration, Instant};

use millpond_core::{Error, ErrorKind, Flush, Logger, Result, Sink, Ticket};

use super::commit::Commit;
use super::format::Format;
use super::store::Store;

/// Rejected rows wait in their tickets. This many bytes of them bring the roll forward.
const MAX_REJECTED_BYTES: usize = 16 << 20;

pub(super) struct Files<F: Format> {
    format: F,
    commit: Commit<F::Statistics>,
    rolls_end_files: bool,
    /// Whether a roll is wanted, or under way.
    rolls: bool,
    last_roll: Duration,
    rejected_bytes: usize,
    /// The transient error that left work undone.
    blocked: Option<Error>,
    /// A fatal error. Rows may have gone with it, so nothing may be confirmed after it.
    failed: Option<Error>,
}

impl<F: Format> Files<F> {
    /// A sink of files that appear whole. `log` hears when they do.
    pub(super) fn whole(format: F, store: Box<dyn Store>, log: &Logger) -> Box<dyn Sink> {
        Box::new(Self::new(format, store, Some(log)))
    }

    /// A sink of files that are appended to, for which a roll is only a sync.
    pub(super) fn appended(format: F, store: Box<dyn Store>) -> Box<dyn Sink> {
        Box::new(Self { rolls_end_files: false, ..Self::new(format, store, None) })
    }

    fn new(format: F, store: Box<dyn Store>, log: Option<&Logger>) -> Self {
        Self {
            rolls_end_files: true,
            format,
            commit: Commit::new(store, log),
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

    /// Does all that is due, and confirms the flushes whose rows are all in final files.
    fn work(&mut self) -> Result<()> {
        let result = self.store_and_commit();
        self.blocked = result.clone().err();
        if self.blocked.as_ref().is_some_and(|error| error.kind() != ErrorKind::Transient) {
            return result;
        }
        if self.commit.take_news() {
            self.commit.confirm_before(self.format.oldest_flush());
        }
        if result.is_ok() && self.commit.oldest_wait().is_none() {
            self.format.rest();
        }
        result
    }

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
            self.format.start_anew(flush, &mut self.commit)?;
        }
        let mut receipt = self.commit.receipt(ticket);
        // Rows that the format refuses end the egress, but need not cost the rows before them.
        let has_rows = self.format.gather(flush, &mut receipt).inspect_err(|_| _ = self.roll())?;
        let ends_egress = receipt.ends_egress();
        if !has_rows && !ends_egress {
            receipt.confirm();
        } else {
            self.rejected_bytes += receipt.rejected_bytes();
            self.rolls = ends_egress || self.rejected_bytes > MAX_REJECTED_BYTES;
            self.commit.hold(receipt);
        }
        // The flush is taken, so a transient error must not have it written again. `poll` reports it.
        self.work().or_else(|error| if error.kind() == ErrorKind::Transient { Ok(()) } else { Err(error) })
    }

    fn roll_by_age(&mut self) -> Result<Option<Duration>> {
        let time_left = |files: &Self| {
            let max_age = files.format.max_age(files.last_roll);
            files.commit.oldest_wait().map(|waited| max_age.saturating_sub(waited))
        };
        if time_left(self) == Some(Duration::ZERO) { self.roll() } else { self.catch_up() }?;
        Ok(time_left(self))
    }

    fn unless_failed<T>(&mut self, call: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.failed.clone().map_or(Ok(()), Err)?;
        let result = call(self);
        self.failed = result.as_ref().err().filter(|error| error.kind() != ErrorKind::Transient).cloned();
        result
    }
}

impl<F: Format> Sink for Files<F> {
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
