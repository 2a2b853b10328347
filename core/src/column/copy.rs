//! Routines that copy text and report whether it was all ASCII.
//!
//! `memcpy` and a validator would be two calls, each with a branch on the length, which real data makes
//! unpredictable. These routines are inlined, and never read outside the source.

use millpond_platform::cache::prefetch_for_reading;

/// The longest text that [`ShortCopy::copy`] takes.
pub(super) const SHORT: usize = 32;

/// How many bytes ahead of the current frame memory is prefetched.
const PREFETCH_DISTANCE: usize = 2048;

/// A way to copy text. A value of such a type exists only if the processor has the instructions that it uses.
pub(crate) trait ShortCopy: Copy {
    /// Copies `len` bytes. The result is zero if all of them are ASCII. Callers combine the results of several
    /// copies with one `|`, which is cheaper than testing each.
    ///
    /// # Safety
    /// `len` is at most [`SHORT`]. `from` is readable for `len` bytes, and `to` is writable for
    /// `SHORT`. The processor has the instructions of the implementation.
    unsafe fn copy(from: *const u8, to: *mut u8, len: usize) -> u32;

    /// Runs `work` in a function of its own that has this copier's instructions. A loop inside a large function
    /// would otherwise keep its variables on the stack.
    ///
    /// # Safety
    /// The processor has the instructions of the implementation.
    #[inline(never)]
    unsafe fn in_own_function<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    /// Like [`Self::copy`], for more than [`SHORT`] bytes. It moves `SHORT` bytes at a time, and the last
    /// move overlaps the one before.
    ///
    /// # Safety
    /// `len` is more than `SHORT`. `from` is readable and `to` is writable for `len` bytes.
    #[inline(always)]
    unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) -> u32 {
        let mut seen = [0u64; SHORT / 8];
        let mut copy = |at: usize| {
            // SAFETY: each move starts at or before `len - SHORT`.
            unsafe {
                let words = from.add(at).cast::<[u64; SHORT / 8]>().read_unaligned();
                to.add(at).cast::<[u64; SHORT / 8]>().write_unaligned(words);
                seen = std::array::from_fn(|index| seen[index] | words[index]);
            }
        };
        (0..len - SHORT).step_by(SHORT).for_each(&mut copy);
        copy(len - SHORT);
        u32::from(seen.iter().fold(0, |all, word| all | word) & 0x8080_8080_8080_8080 != 0)
    }
}

/// [`ShortCopy::copy_long`] with AVX2.
///
/// # Safety
/// `len` is more than [`SHORT`]. `from` is readable and `to` is writable for `len` bytes, and the processor
/// has AVX2.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn copy_vectors(from: *const u8, to: *mut u8, len: usize) -> u32 {
    use std::arch::x86_64::*;
    // SAFETY: each move starts at or before `len - SHORT`.
    unsafe {
        let (mut seen, mut at) = (_mm256_loadu_si256(from.add(len - SHORT).cast()), 0);
        _mm256_storeu_si256(to.add(len - SHORT).cast(), seen);
        while at < len - SHORT {
            let text = _mm256_loadu_si256(from.add(at).cast());
            _mm256_storeu_si256(to.add(at).cast(), text);
            (seen, at) = (_mm256_or_si256(seen, text), at + SHORT);
        }
        _mm256_movemask_epi8(seen) as u32
    }
}

/// Copies with overlapping moves, on any processor.
#[derive(Clone, Copy)]
pub(crate) struct Portable;

impl ShortCopy for Portable {
    #[inline(always)]
    unsafe fn copy(from: *const u8, to: *mut u8, len: usize) -> u32 {
        macro_rules! moves {
            ($word:ty, $($at:expr),+) => {{
                let mut seen: $word = 0;
                $(
                    let word = from.add($at).cast::<$word>().read_unaligned();
                    to.add($at).cast::<$word>().write_unaligned(word);
                    seen |= word;
                )+
                u32::from(seen & <$word>::from_ne_bytes([0x80; _]) != 0)
            }};
        }
        // SAFETY: in each arm every move starts at or after 0 and ends at or before `len`.
        unsafe {
            match len {
                17.. => moves!(u64, 0, 8, len - 16, len - 8),
                4.. => moves!(u32, 0, 4.min(len - 4), 8.min(len - 4), len - 4),
                1.. => moves!(u8, 0, len / 2, len - 1),
                0 => 0,
            }
        }
    }
}

/// Copies with one masked move of AVX-512, and no branch.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
pub(crate) struct Avx512Copy(());

#[cfg(target_arch = "x86_64")]
impl ShortCopy for Avx512Copy {
    #[inline(never)]
    #[target_feature(enable = "avx512bw,avx512vl,bmi2")]
    unsafe fn in_own_function<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    #[inline(always)]
    unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) -> u32 {
        // SAFETY: `len` is more than `SHORT`, both ranges are valid, and a processor with AVX-512 has AVX2.
        unsafe { copy_vectors(from, to, len) }
    }

    #[inline(always)]
    unsafe fn copy(from: *const u8, to: *mut u8, len: usize) -> u32 {
        use std::arch::x86_64::*;
        // SAFETY: the load touches only the `len` bytes of its mask, and the store `SHORT` bytes.
        unsafe {
            let text = _mm256_maskz_loadu_epi8(_bzhi_u32(u32::MAX, len as u32), from.cast());
            _mm256_storeu_si256(to.cast(), text);
            _mm256_movemask_epi8(text) as u32
        }
    }
}

/// Copies the whole 4-byte words with one masked move of AVX2, and the last four bytes with another move.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
pub(crate) struct Avx2Copy(());

#[cfg(target_arch = "x86_64")]
impl ShortCopy for Avx2Copy {
    #[inline(never)]
    #[target_feature(enable = "avx2")]
    unsafe fn in_own_function<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    #[inline(always)]
    unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) -> u32 {
        // SAFETY: `len` is more than `SHORT`, both ranges are valid, and the processor has AVX2.
        unsafe { copy_vectors(from, to, len) }
    }

    #[inline(always)]
    unsafe fn copy(from: *const u8, to: *mut u8, len: usize) -> u32 {
        use std::arch::x86_64::*;
        /// The 32 bytes from `SHORT - len` on are the mask, since a word is loaded if its last byte is set.
        #[repr(align(64))]
        struct Masks([[u8; SHORT]; 2]);
        static MASKS: Masks = Masks([[0xff; SHORT], [0; SHORT]]);
        // SAFETY: both loads touch only the `len` bytes, and the stores `SHORT` bytes.
        unsafe {
            if len < 4 {
                return Portable::copy(from, to, len);
            }
            let mask = _mm256_loadu_si256(MASKS.0.as_ptr().cast::<u8>().add(SHORT - len).cast());
            let words = _mm256_maskload_epi32(from.cast(), mask);
            let last = from.add(len - 4).cast::<u32>().read_unaligned();
            _mm256_storeu_si256(to.cast(), words);
            to.add(len - 4).cast::<u32>().write_unaligned(last);
            _mm256_movemask_epi8(words) as u32 | (last & 0x8080_8080)
        }
    }
}

/// Prefetches two cache lines some way ahead of `frame`, since they are in the other core's cache. A
/// publisher also prefetches them only for reading, because a prefetch for writing measures slower.
#[inline(always)]
pub(crate) fn prefetch(frame: *const u8) {
    prefetch_for_reading(frame.wrapping_add(PREFETCH_DISTANCE));
    prefetch_for_reading(frame.wrapping_add(PREFETCH_DISTANCE + 64));
}

/// Follows [`prefetch`] for a long frame, and prefetches as many further lines as the frame has.
#[inline(always)]
pub(crate) fn prefetch_rest(frame: *const u8, len: usize) {
    let mut done = 128;
    while done < len {
        prefetch(frame.wrapping_add(done));
        done += 128;
        if done == PREFETCH_DISTANCE {
            break;
        }
    }
}

/// The fastest way to copy text that this processor supports.
#[derive(Clone, Copy)]
pub(crate) enum Copier {
    Portable(Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2Copy),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512Copy),
}

impl Copier {
    pub(crate) fn detect() -> Self {
        Self::available().last().unwrap_or(Self::Portable(Portable))
    }

    /// The copiers with vector instructions that this processor supports, with the fastest last.
    fn available() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let all = [
            is_x86_feature_detected!("avx2").then_some(Self::Avx2(Avx2Copy(()))),
            (is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512vl")
                && is_x86_feature_detected!("bmi2"))
            .then_some(Self::Avx512(Avx512Copy(()))),
        ];
        #[cfg(not(target_arch = "x86_64"))]
        let all: [Option<Self>; 0] = [];
        all.into_iter().flatten()
    }
}

/// Defines a function whose first argument is a [`Copier`]. Its body is compiled once for each kind of
/// copier.
macro_rules! with_copier {
    ($(#[$doc:meta])* fn $name:ident$(<const $constant:ident: $kind:ty>)?($copier:ident, $($argument:ident: $type:ty),* $(,)?) -> $result:ty $body:block) => {
        $(#[$doc])*
        #[inline(always)]
        fn $name$(<const $constant: $kind>)?(copier: $crate::column::copy::Copier, $($argument: $type),*) -> $result {
            use $crate::column::copy::*;

            #[inline(never)]
            fn portable$(<const $constant: $kind>)?($copier: Portable, $($argument: $type),*) -> $result $body

            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx512bw,avx512vl,bmi2")]
            fn avx512$(<const $constant: $kind>)?($copier: Avx512Copy, $($argument: $type),*) -> $result $body

            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx2")]
            fn avx2$(<const $constant: $kind>)?($copier: Avx2Copy, $($argument: $type),*) -> $result $body

            match copier {
                Copier::Portable(copier) => portable$(::<$constant>)?(copier, $($argument),*),
                #[cfg(target_arch = "x86_64")]
                // SAFETY: An `Avx2Copy` is made only if the processor has AVX2.
                Copier::Avx2(copier) => unsafe { avx2$(::<$constant>)?(copier, $($argument),*) },
                #[cfg(target_arch = "x86_64")]
                // SAFETY: An `Avx512Copy` is made only if the processor has AVX-512 BW, AVX-512 VL and BMI2.
                Copier::Avx512(copier) => unsafe { avx512$(::<$constant>)?(copier, $($argument),*) },
            }
        }
    };
}
pub(crate) use with_copier;

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    with_copier! {
        fn copy(copier, text: &[u8]) -> (Vec<u8>, bool) {
            fn by<C: ShortCopy>(_: C, text: &[u8], to: &mut [u8]) -> bool {
                let copy = if text.len() <= SHORT { C::copy } else { C::copy_long };
                // SAFETY: `to` has room for the text, and for a short copy.
                unsafe { copy(text.as_ptr(), to.as_mut_ptr(), text.len()) == 0 }
            }
            let mut to = vec![0; SHORT.max(text.len())];
            let ascii = by(copier, text, &mut to);
            (to[..text.len()].to_vec(), ascii)
        }
    }

    #[test]
    fn every_copier_copies_every_length_and_finds_a_high_byte_anywhere() {
        for copier in Copier::available().chain([Copier::Portable(Portable)]) {
            for (len, high) in (0..=if cfg!(miri) { SHORT + 1 } else { 3 * SHORT + 1 })
                .flat_map(|len| (0..=len).map(move |high| (len, high)))
            {
                let text = Vec::from_iter((0..len).map(|at| at as u8 + if at == high { 0x80 } else { 1 }));
                assert_eq!(copy(copier, &text), (text, high == len));
            }
        }
    }
}
