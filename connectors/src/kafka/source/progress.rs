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

/// What lay between the offset that was expected and the one that came.
#[derive(Debug, PartialEq)]
pub(super) enum Jump {
    /// Retention removed these offsets before they were read.
    Expired(Range<i64>),
    /// The partition does not reach to this offset.
    BackFrom(i64),
}

pub(super) struct Progress {
    cursor: Cursor,
    /// The offset after each of the latest chunks. The last `cursor.open_count()` are not confirmed.
    ends: VecDeque<i64>,
    confirmed: Option<i64>,
    /// The offset that is expected next. None until the first is known.
    pub next: Option<i64>,
    /// The offset at which the source stops.
    pub stop: i64,
    /// The offset of a message at which the stream failed. Its chunk is confirmed only up to there.
    stopped_at: Arc<OnceLock<u64>>,
}

impl Progress {
    pub(super) fn new(start: Option<i64>, stop: i64) -> Self {
        let (cursor, ends, stopped_at) = Default::default();
        Self { cursor, ends, confirmed: start, next: start, stop, stopped_at }
    }

    /// Notes that there is nothing more to read below `offset`. `oldest` gives the first offset that
    /// the partition holds.
    pub(super) fn reach(&mut self, offset: i64, oldest: impl FnOnce() -> Option<i64>) -> Option<Jump> {
        let Some(expected) = self.next else {
            (self.next, self.confirmed) = (Some(offset), Some(offset));
            return None;
        };
        if offset < expected {
            // What is confirmed from here on says nothing of the messages that take those offsets anew.
            self.ends.iter_mut().chain(&mut self.confirmed).for_each(|end| *end = offset.min(*end));
            self.next = Some(offset);
            return Some(Jump::BackFrom(expected));
        }
        let offset = offset.min(self.stop);
        if offset <= expected {
            return None;
        }
        self.next = Some(offset);
        let expired = expected..oldest()?.min(offset);
        (!expired.is_empty()).then_some(Jump::Expired(expired))
    }

    /// Whether `next` has passed offsets that no chunk stands for.
    pub(super) fn is_ahead_of_chunks(&self) -> bool {
        self.next > self.ends.back().copied().or(self.confirmed)
    }

    /// Makes `chunk` stand for all that lies before `next`.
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
        // The stream sets this before it lets the chunk commit, so it is read after the cursor.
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

    fn read(progress: &mut Progress, end: i64) -> Chunk {
        let mut chunk = Chunk::new("test");
        progress.next = Some(end);
        progress.track(&mut chunk);
        chunk
    }

    #[test]
    fn a_partition_that_shrinks_in_mid_run_skips_neither_old_messages_nor_new_ones() {
        let mut progress = Progress::new(Some(50), i64::MAX);
        let old = read(&mut progress, 100);
        assert_eq!(progress.reach(90, || None), Some(Jump::BackFrom(100)));
        let new = read(&mut progress, 95);
        assert_eq!(progress.offset(), Some(50));
        old.ack.commit().unwrap();
        assert_eq!(progress.offset(), Some(90));
        new.ack.commit().unwrap();
        assert_eq!(progress.offset(), Some(95));
    }

    #[test]
    fn only_the_part_of_a_gap_below_the_oldest_offset_has_expired() {
        let mut progress = Progress::new(Some(10), 100);
        assert_eq!(progress.reach(20, || Some(0)), None);
        assert_eq!(progress.reach(40, || Some(30)), Some(Jump::Expired(20..30)));
        assert_eq!(progress.reach(200, || Some(200)), Some(Jump::Expired(40..100)));
        assert_eq!((progress.offset(), progress.is_ahead_of_chunks()), (Some(10), true));
    }
}
