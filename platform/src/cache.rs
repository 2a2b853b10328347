//! A hint that brings memory into the processor's cache before it is used. It is safe for any address.

/// Asks for the cache line at `address`, in order to read it.
#[inline(always)]
pub fn prefetch_for_reading(_address: *const u8) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: a prefetch does not access memory.
    unsafe {
        std::arch::x86_64::_mm_prefetch(_address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
}
