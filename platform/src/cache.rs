//! Hints that bring memory into the processor's cache before it is used. Any address will do for them.

/// Asks for the cache line at `address`, in order to read it.
#[inline(always)]
pub fn prefetch_for_reading(_address: *const u8) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: a prefetch does not access memory.
    unsafe {
        std::arch::x86_64::_mm_prefetch(_address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
}

/// Asks to own the cache line at `address`. A store to a line that is only shared would still wait for
/// the core that last read it.
#[inline(always)]
pub fn prefetch_for_writing(_address: *const u8) {
    // The intrinsic gives a plain prefetch, unless the whole build is for a processor that has this one.
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: a prefetch does not access memory, and a processor that lacks this one skips it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _address, options(readonly, nostack, preserves_flags));
    }
}
