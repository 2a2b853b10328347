//! The bound on the messages that a stream has handed on and not yet seen confirmed.
//!
//! A sink that rolls files confirms when a file ends. To wait for that, or to ask for it, would
//! make a file of each window. So with such a sink the window counts only the rows in the Batcher,
//! and the egresses' queues bound the rest.

use std::time::Duration;

use millpond_connectors::source::SourceOptions;
use millpond_core::{Ack, Cursor, Result};

use super::StreamSettings;
use super::shares::Shares;

/// Each unconfirmed delivery holds a share of its source's ack, so their number is bounded too.
const MAX_DELIVERIES: usize = 1 << 18;

pub(super) struct Window {
    size: u64,
    /// Tracks the confirmations. Its positions count messages.
    cursor: Cursor,
    sent: u64,
    /// Whether messages count until they are confirmed, and not only until they leave the Batcher.
    counts_published: bool,
    /// Whether the source's own acks go with the deliveries.
    carries_acks: bool,
}

impl Window {
    pub(super) fn new(settings: &StreamSettings) -> Self {
        let counts_published = !settings.rolls_files;
        let carries_acks = counts_published || matches!(settings.input, SourceOptions::Kafka(_));
        Self { size: settings.window as u64, cursor: Cursor::new(), sent: 0, counts_published, carries_acks }
    }

    fn has_too_many_acks(&self) -> bool {
        self.carries_acks && self.cursor.open_count() >= MAX_DELIVERIES
    }

    /// How many more messages may be handed on while the Batcher holds `batched` rows.
    pub(super) fn room(&self, batched: usize) -> usize {
        if self.has_too_many_acks() {
            return 0;
        }
        let unconfirmed = self.sent - self.cursor.position().unwrap_or(0);
        let used = if self.counts_published { unconfirmed } else { batched as u64 };
        (self.size - used) as usize
    }

    /// Whether only the sinks' confirmations can make room in a full window.
    pub(super) fn waits_for_sinks(&self) -> bool {
        self.counts_published || self.has_too_many_acks()
    }

    /// Makes the ack of the next `messages`. The caller has checked that there is room for them.
    pub(super) fn track(&mut self, messages: usize, shares: &mut Shares) -> Ack {
        self.sent += messages as u64;
        Ack::composite([
            self.cursor.track(self.sent),
            if self.carries_acks { shares.take() } else { Ack::none() },
        ])
    }

    /// Waits for room, up to `timeout`.
    pub(super) fn wait(&self, batched: usize, timeout: Duration) -> Result<()> {
        let open = self.cursor.open_count();
        if self.room(batched) == 0 {
            self.cursor.wait_below(open, timeout)?;
        }
        Ok(())
    }

    /// Fails once any delivery has been aborted.
    pub(super) fn check(&self) -> Result<()> {
        self.cursor.error().map_or(Ok(()), Err)
    }
}
