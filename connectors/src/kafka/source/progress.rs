//! How far one partition has been read, and how far that is confirmed.
//!
//! ```text
//!          confirmed                  next             stop
//! ─────────────┼────────┼───────┼──────┼────────────────┼──► offsets
//!              └ chunks, each with its end
//! ```
//!
//! Offsets do not rise one by one. Transactions, compaction and retention leave gaps, and a
//! partition that has become shorter is read from a lower offset again.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use millpond_core::Cursor;

use crate::source::Chunk;

/// Why the next offset was not the expected one.
#[derive(Debug, PartialEq)]
pub(super) enum OffsetJump {
    /// Retention removed these offsets before they were read.
    Expired(Range<i64>),
    /// The partition has become shorter than this offset, which was expected next.
    BackFrom(i64),
}

pub(super) struct PartitionProgress {
    cursor: Cursor,
    /// The offset after each of the latest chunks. The last `cursor.open_count()` of those chunks are not
    /// confirmed.
    ends: VecDeque<i64>,
    confirmed: Option<i64>,
    /// The offset that is expected next. `None` until the first offset is known.
    pub next: Option<i64>,
    /// The offset at which the source stops.
    pub stop: i64,
    /// The offset of the message at which the stream failed, if any. Its chunk is confirmed only up to that
    /// offset.
    stopped_at: Arc<OnceLock<u64>>,
}

impl PartitionProgress {
    pub(super) fn new(start: Option<i64>, stop: i64) -> Self {
        Self {
            cursor: Cursor::default(),
            ends: VecDeque::new(),
            confirmed: start,
            next: start,
            stop,
            stopped_at: Arc::default(),
        }
    }

    /// Notes that there is nothing more to read below `offset`. `oldest` returns the first offset that the
    /// partition still holds.
    pub(super) fn move_to(
        &mut self,
        offset: i64,
        oldest: impl FnOnce() -> Option<i64>,
    ) -> Option<OffsetJump> {
        let Some(expected) = self.next else {
            (self.next, self.confirmed) = (Some(offset), Some(offset));
            return None;
        };
        if offset < expected {
            // New messages will reuse the offsets from `offset` on, so no earlier chunk may confirm those
            // offsets.
            self.ends.iter_mut().chain(&mut self.confirmed).for_each(|end| *end = offset.min(*end));
            self.next = Some(offset);
            return Some(OffsetJump::BackFrom(expected));
        }
        let offset = offset.min(self.stop);
        if offset <= expected {
            return None;
        }
        self.next = Some(offset);
        let expired = expected..oldest()?.min(offset);
        (!expired.is_empty()).then_some(OffsetJump::Expired(expired))
    }

    /// Whether `next` has moved past offsets that no chunk covers.
    pub(super) fn is_ahead_of_chunks(&self) -> bool {
        self.next > self.ends.back().copied().or(self.confirmed)
    }

    /// Gives `chunk` an ack that confirms all the offsets before `next`.
    pub(super) fn track(&mut self, chunk: &mut Chunk) {
        self.note_confirmed();
        let end = self.next.unwrap_or_default();
        self.ends.push_back(end);
        chunk.ack = self.cursor.track(end as u64);
        chunk.stopped_at = Some(self.stopped_at.clone());
    }

    pub(super) fn is_open(&self) -> bool {
        self.cursor.open_count() > 0
    }

    /// The offset of the first message that is not confirmed.
    pub(super) fn offset(&mut self) -> Option<i64> {
        self.note_confirmed();
        // The stream sets `stopped_at` before it commits the chunk's ack, so it must be read after the
        // cursor.
        let failed = self.stopped_at.get().map_or(i64::MAX, |offset| *offset as i64);
        self.confirmed.map(|confirmed| confirmed.min(failed))
    }

    fn note_confirmed(&mut self) {
        let passed = self.ends.len() - self.cursor.open_count();
        self.confirmed = self.ends.drain(..passed).next_back().or(self.confirmed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(progress: &mut PartitionProgress, end: i64) -> Chunk {
        let mut chunk = Chunk::new("test");
        progress.next = Some(end);
        progress.track(&mut chunk);
        chunk
    }

    #[test]
    fn a_partition_that_shrinks_in_mid_run_skips_neither_old_messages_nor_new_ones() {
        let mut progress = PartitionProgress::new(Some(50), i64::MAX);
        let old = read(&mut progress, 100);
        assert_eq!(progress.move_to(90, || None), Some(OffsetJump::BackFrom(100)));
        let new = read(&mut progress, 95);
        assert_eq!(progress.offset(), Some(50));
        old.ack.commit().unwrap();
        assert_eq!(progress.offset(), Some(90));
        new.ack.commit().unwrap();
        assert_eq!(progress.offset(), Some(95));
    }

    #[test]
    fn only_the_part_of_a_gap_below_the_oldest_offset_has_expired() {
        let mut progress = PartitionProgress::new(Some(10), 100);
        assert_eq!(progress.move_to(20, || Some(0)), None);
        assert_eq!(progress.move_to(40, || Some(30)), Some(OffsetJump::Expired(20..30)));
        assert_eq!(progress.move_to(200, || Some(200)), Some(OffsetJump::Expired(40..100)));
        assert_eq!((progress.offset(), progress.is_ahead_of_chunks()), (Some(10), true));
    }
}
