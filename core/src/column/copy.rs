//! Copies of text that also say whether it was all ASCII.
//!
//! `memcpy` and a validator are two calls, each with a branch on the length that real data makes
//! unpredictable. These are inline, and never read outside the source.

use millpond_platform::cache::prefetch_for_reading;

/// The longest text that [`ShortCopy::copy`] takes.
pub(super) const SHORT: usize = 32;

/// How far ahead frames are prefetched.
const AHEAD: usize = 2048;

/// A value of such a type shows that the processor has its instructions.
pub(crate) trait ShortCopy: Copy {
    /// Copies `len` bytes, and says whether all are ASCII.
    ///
    /// # Safety
    /// `len` is at most [`SHORT`]. `from` is readable for `len` bytes, and `to` is writable for
    /// `SHORT`. The processor has the instructions of the implementation.
    unsafe fn copy(from: *const u8, to: *mut u8, len: usize) -> bool;

    /// The same for more than [`SHORT`] bytes, in whole moves of that many. The last one overlaps.
    ///
    /// # Safety
    /// `len` is more than `SHORT`. `from` is readable and `to` is writable for `len` bytes.
    #[inline(always)]
    unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) -> bool {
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
        seen.iter().fold(0, |all, word| all | word) & 0x8080_8080_8080_8080 == 0
    }
}

/// [`ShortCopy::copy_long`] with AVX2.
///
/// # Safety
/// The same, and the processor has AVX2.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn copy_vectors(from: *const u8, to: *mut u8, len: usize) -> bool {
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
        _mm256_movemask_epi8(seen) == 0
    }
}

/// Overlapping moves, on any processor.
#[derive(Clone, Copy)]
pub(crate) struct Portable;

impl ShortCopy for Portable {
    #[inline(always)]
    unsafe fn copy(from: *const u8, to: *mut u8, len: usize) -> bool {
        macro_rules! moves {
            ($word:ty, $($at:expr),+) => {{
                let mut seen: $word = 0;
                $(
                    let word = from.add($at).cast::<$word>().read_unaligned();
                    to.add($at).cast::<$word>().write_unaligned(word);
                    seen |= word;
                )+
                seen & <$word>::from_ne_bytes([0x80; _]) == 0
            }};
        }
        // SAFETY: in each arm every move starts at or after 0 and ends at or before `len`.
        unsafe {
            match len {
                17.. => moves!(u64, 0, 8, len - 16, len - 8),
                4.. => moves!(u32, 0, 4.min(len - 4), 8.min(len - 4), len - 4),
                1.. => moves!(u8, 0, len / 2, len - 1),
                0 => true,
            }
        }
    }
}

/// One masked move of AVX-512, with no branch at all.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
pub(crate) struct Masked(());

#[cfg(target_arch = "x86_64")]
impl ShortCopy for Masked {
    #[inline(always)]
    unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) -> bool {
        // SAFETY: the conditions are the same, and this kind of processor has AVX2.
        unsafe { copy_vectors(from, to, len) }
    }

    #[inline(always)]
    unsafe fn copy(from: *const u8, to: *mut u8, len: usize) -> bool {
        use std::arch::x86_64::*;
        // SAFETY: the load touches only the `len` bytes of its mask, and the store `SHORT` bytes.
        unsafe {
            let text = _mm256_maskz_loadu_epi8(_bzhi_u32(u32::MAX, len as u32), from.cast());
            _mm256_storeu_si256(to.cast(), text);
            _mm256_movemask_epi8(text) == 0
        }
    }
}

/// The whole words by one masked move of AVX2, and the last four bytes by another move.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
pub(crate) struct Words(());

#[cfg(target_arch = "x86_64")]
impl ShortCopy for Words {
    #[inline(always)]
    unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) -> bool {
        // SAFETY: the conditions are the same, and this kind of processor has AVX2.
        unsafe { copy_vectors(from, to, len) }
    }

    #[inline(always)]
    unsafe fn copy(from: *const u8, to: *mut u8, len: usize) -> bool {
        use std::arch::x86_64::*;
        /// A word is loaded if its last byte is set, so these, from `SHORT - len` on, are the mask.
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
            _mm256_movemask_epi8(words) as u32 | last & 0x8080_8080 == 0
        }
    }
}

/// Asks for two cache lines some way ahead of `frame`, which are in the other core's cache. A publisher too
/// asks only to read them, since asking to own them measures slower.
#[inline(always)]
pub(crate) fn prefetch(frame: *const u8) {
    prefetch_for_reading(frame.wrapping_add(AHEAD));
    prefetch_for_reading(frame.wrapping_add(AHEAD + 64));
}

/// After [`prefetch`], asks for as many more lines as a long frame has.
#[inline(always)]
pub(crate) fn prefetch_rest(frame: *const u8, len: usize) {
    let mut done = 128;
    while done < len && done < AHEAD {
        prefetch(frame.wrapping_add(done));
        done += 128;
    }
}

/// The best copy that this processor has.
#[derive(Clone, Copy)]
pub(crate) enum Copier {
    Portable(Portable),
    #[cfg(target_arch = "x86_64")]
    Words(Words),
    #[cfg(target_arch = "x86_64")]
    Masked(Masked),
}

impl Copier {
    pub(crate) fn detect() -> Self {
        Self::available().last().unwrap_or(Self::Portable(Portable))
    }

    /// Those with vector instructions that this processor has, the best last.
    fn available() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let all = [
            is_x86_feature_detected!("avx2").then_some(Self::Words(Words(()))),
            (is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512vl")
                && is_x86_feature_detected!("bmi2"))
            .then_some(Self::Masked(Masked(()))),
        ];
        #[cfg(not(target_arch = "x86_64"))]
        let all: [Option<Self>; 0] = [];
        all.into_iter().flatten()
    }
}

/// Defines a function that takes a [`Copier`] first, with its body compiled once for each kind.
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
            fn masked$(<const $constant: $kind>)?($copier: Masked, $($argument: $type),*) -> $result $body

            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx2")]
            fn words$(<const $constant: $kind>)?($copier: Words, $($argument: $type),*) -> $result $body

            match copier {
                Copier::Portable(copier) => portable$(::<$constant>)?(copier, $($argument),*),
                #[cfg(target_arch = "x86_64")]
                // SAFETY: a `Words` is made only where the processor has AVX2.
                Copier::Words(copier) => unsafe { words$(::<$constant>)?(copier, $($argument),*) },
                #[cfg(target_arch = "x86_64")]
                // SAFETY: a `Masked` is made only where the processor has those instructions.
                Copier::Masked(copier) => unsafe { masked$(::<$constant>)?(copier, $($argument),*) },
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
                unsafe { copy(text.as_ptr(), to.as_mut_ptr(), text.len()) }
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
