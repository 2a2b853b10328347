//! Prefetches the inputs and outputs of a merge.
//!
//! A small input consists of many small allocations, whose cache misses depend on each other: first the
//! array, then its buffers. Prefetching those of all the columns at once makes the misses overlap.

use millpond_platform::cache::prefetch_for_reading;

const LINE: usize = 64;
/// The most bytes to prefetch. Beyond them the processor detects the pattern by itself.
const MOST: usize = 4 * LINE;

/// Starts to load the first bytes of `value`.
#[inline]
pub(super) fn prefetch<T: ?Sized>(value: &T) {
    let (start, len) = (std::ptr::from_ref(value).cast::<u8>(), size_of_val(value).min(MOST));
    (0..len).step_by(LINE).for_each(|offset| prefetch_for_reading(start.wrapping_add(offset)));
    prefetch_for_reading(start.wrapping_add(len.saturating_sub(1)));
}

/// Starts to load the memory from `end` on. A merge writes to more buffers in turn than the processor's own
/// prefetcher can follow.
#[inline]
pub(super) fn prefetch_past(end: *const u8) {
    (LINE - 1..MOST).step_by(LINE).for_each(|offset| prefetch_for_reading(end.wrapping_add(offset)));
}
