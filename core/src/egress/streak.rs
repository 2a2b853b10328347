//! Detects that the timer, and not `batch_size`, decides the size of an egress's batches.

/// Counts the consecutive ticks that took a small batch.
#[derive(Default)]
pub(crate) struct Streak(u32);

impl Streak {
    pub(super) const WARNING_AT: u32 = 20;

    pub(crate) fn reset(&mut self) {
        self.0 = 0;
    }

    /// Counts a tick that took `rows` rows. Returns whether the streak has just become long enough for a
    /// warning.
    pub(super) fn tick(&mut self, rows: usize, batch_size: usize) -> bool {
        let is_small = rows > 0 && rows.saturating_mul(4) < batch_size;
        self.0 = if is_small { self.0.saturating_add(1) } else { 0 };
        self.0 == Self::WARNING_AT
    }
}
