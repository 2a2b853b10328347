//! Examines 32 bytes at once, with SSE2 on x86-64 and with 64-bit words elsewhere. `equal` and `string_stops`
//! return a mask in which bit `n` stands for byte `n`.

#[cfg(not(target_arch = "x86_64"))]
pub(super) use portable::{equal, string_stops};
#[cfg(target_arch = "x86_64")]
pub(super) use sse2::{equal, string_stops};

pub(super) const BLOCK: usize = 32;
pub(super) type ScanBlock = [u8; BLOCK];

/// Returns the `N` bytes at `at`, or `None` if the input is too short.
#[inline(always)]
pub(super) fn array<const N: usize>(bytes: &[u8], at: usize) -> Option<&[u8; N]> {
    bytes.get(at..)?.first_chunk()
}

/// Returns the byte at `at`. Past the end of the input it returns NUL, which valid JSON never contains.
#[inline(always)]
pub(super) fn byte(bytes: &[u8], at: usize) -> u8 {
    bytes.get(at).copied().unwrap_or(0)
}

pub(super) fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

pub(super) fn skip_space(bytes: &[u8], mut at: usize) -> usize {
    while is_space(byte(bytes, at)) {
        at += 1;
    }
    at
}

#[cfg(target_arch = "x86_64")]
mod sse2 {
    use std::arch::x86_64::*;

    use super::ScanBlock;

    #[inline(always)]
    fn halves(block: &ScanBlock) -> [__m128i; 2] {
        // SAFETY: Both types have 32 bytes, and any bit pattern is a valid vector.
        unsafe { std::mem::transmute(*block) }
    }

    #[inline(always)]
    fn mask(low: __m128i, high: __m128i) -> u32 {
        // SAFETY: SSE2 is part of x86-64.
        unsafe { _mm_movemask_epi8(low) as u32 | (_mm_movemask_epi8(high) as u32) << 16 }
    }

    /// Marks the bytes that are equal in both blocks.
    #[inline(always)]
    pub(in super::super) fn equal(a: &ScanBlock, b: &ScanBlock) -> u32 {
        let (a, b) = (halves(a), halves(b));
        // SAFETY: SSE2 is part of x86-64.
        unsafe { mask(_mm_cmpeq_epi8(a[0], b[0]), _mm_cmpeq_epi8(a[1], b[1])) }
    }

    /// Marks quotes, backslashes and control characters. If `ASCII` is set, it also marks every non-ASCII
    /// byte.
    #[inline(always)]
    pub(in super::super) fn string_stops<const ASCII: bool>(block: &ScanBlock) -> u32 {
        // SAFETY: SSE2 is part of x86-64.
        let stops = |half| unsafe {
            let quote = _mm_cmpeq_epi8(half, _mm_set1_epi8(b'"' as i8));
            let backslash = _mm_cmpeq_epi8(half, _mm_set1_epi8(b'\\' as i8));
            let other = if ASCII {
                // The comparison is signed, so non-ASCII bytes also count as less than a space.
                _mm_cmplt_epi8(half, _mm_set1_epi8(0x20))
            } else {
                _mm_cmpeq_epi8(_mm_min_epu8(half, _mm_set1_epi8(0x1f)), half)
            };
            _mm_or_si128(_mm_or_si128(quote, backslash), other)
        };
        let [low, high] = halves(block);
        mask(stops(low), stops(high))
    }
}

#[cfg(any(test, not(target_arch = "x86_64")))]
mod portable {
    use super::ScanBlock;

    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    const TOPS: u64 = ONES * 0x80;

    /// Sets the top bit of each byte that is zero, and no other bit.
    #[inline(always)]
    fn zeros(word: u64) -> u64 {
        !(((word & !TOPS) + !TOPS) | word) & TOPS
    }

    #[inline(always)]
    fn word(block: &ScanBlock, index: usize) -> u64 {
        u64::from_le_bytes(block.as_chunks().0[index])
    }

    /// Gathers the top bits of four words' bytes.
    #[inline(always)]
    fn mask(tops: impl Fn(usize) -> u64) -> u32 {
        let gather = |index| ((tops(index) >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u32;
        gather(0) | gather(1) << 8 | gather(2) << 16 | gather(3) << 24
    }

    #[inline(always)]
    pub(in super::super) fn equal(a: &ScanBlock, b: &ScanBlock) -> u32 {
        mask(|index| zeros(word(a, index) ^ word(b, index)))
    }

    #[inline(always)]
    pub(in super::super) fn string_stops<const ASCII: bool>(block: &ScanBlock) -> u32 {
        mask(|index| {
            let word = word(block, index);
            let is = |byte: u8| zeros(word ^ (ONES * u64::from(byte)));
            is(b'"') | is(b'\\') | zeros(word & (ONES * 0xe0)) | if ASCII { word & TOPS } else { 0 }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_vector_and_the_portable_scans_agree_with_a_loop_over_bytes() {
        let mut random = fastrand::Rng::with_seed(1);
        for (place, value) in (0..BLOCK).flat_map(|place| (0..=255).map(move |value| (place, value))) {
            let other: ScanBlock = std::array::from_fn(|_| random.u8(..));
            let mut block = other;
            block[place] = value;
            let by_loop = |test: &dyn Fn(usize) -> bool| (0..BLOCK).map(|n| u32::from(test(n)) << n).sum();
            let stops: u32 = by_loop(&|n| matches!(block[n], b'"' | b'\\' | ..0x20));
            let ascii_stops = stops | by_loop(&|n| !block[n].is_ascii());
            let same = by_loop(&|n| block[n] == other[n]);
            assert_eq!([string_stops::<false>(&block), portable::string_stops::<false>(&block)], [stops; 2]);
            assert_eq!(
                [string_stops::<true>(&block), portable::string_stops::<true>(&block)],
                [ascii_stops; 2]
            );
            assert_eq!([equal(&block, &other), portable::equal(&block, &other)], [same; 2]);
        }
    }
}
