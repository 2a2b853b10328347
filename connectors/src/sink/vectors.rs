//! Runs plain loops with the widest vector instructions that the processor has.

#[cfg(test)]
thread_local! {
    /// Lets a test run the portable code on any processor.
    pub(super) static PORTABLE: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Runs `work`, which is compiled once for each instruction set. Only code that is inlined into it benefits.
#[inline(always)]
pub(super) fn run<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(test)]
    if PORTABLE.get() {
        return work();
    }
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the processor has AVX2, as was just checked, and the function needs nothing else.
        return unsafe { with_avx2(work) };
    }
    work()
}

/// Returns the least and the greatest of `values`, or `(i64::MAX, i64::MIN)` if there are none.
pub(super) fn bounds(values: &[i64]) -> (i64, i64) {
    run(
        #[inline(always)]
        || bounds_of(values.iter().copied()),
    )
}

#[inline(always)]
pub(super) fn bounds_of(values: impl Iterator<Item = i64>) -> (i64, i64) {
    let (mut least, mut most) = (i64::MAX, i64::MIN);
    for value in values {
        (least, most) = (least.min(value), most.max(value));
    }
    (least, most)
}
