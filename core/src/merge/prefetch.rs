//! Asks for memory before it is needed.
//!
//! A small input is many small allocations, each a cache miss behind another: the array, then its
//! buffers. Asking for those of all its columns at once makes the misses overlap.

use millpond_platform::cache::prefetch_for_reading;

const LINE: usize = 64;
/// Past this the processor sees the pattern by itself.
const MOST: usize = 4 * LINE;

/// Starts to load the first bytes of `value`.
#[inline]
pub(super) fn prefetch<T: ?Sized>(value: &T) {
    let (start, len) = (std::ptr::from_ref(value).cast::<u8>(), size_of_val(value).min(MOST));
    (0..len).step_by(LINE).for_each(|offset| prefetch_for_reading(start.wrapping_add(offset)));
    prefetch_for_reading(start.wrapping_add(len.saturating_sub(1)));
}

/// Starts to load the memory from `end` on. A merge writes to more places in turn than the
/// processor follows by itself.
#[inline]
pub(super) fn prefetch_past(end: *const u8) {
    (LINE - 1..MOST).step_by(LINE).for_each(|offset| prefetch_for_reading(end.wrapping_add(offset)));
}
