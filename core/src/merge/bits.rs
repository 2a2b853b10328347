//! Bitmaps that start clear, so that a run of nulls costs nothing.

use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};

/// The most words that a bitmap allocates in advance.
const MAX_ESTIMATE: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Bits(Vec<u64>);

impl Bits {
    /// Returns the words that hold bits `at..=at + len`, and one word more. The bitmap grows if necessary.
    #[inline]
    fn words(&mut self, at: usize, len: usize, growth: usize) -> &mut [u64] {
        let end = (at + len) / 64 + 2;
        if self.0.len() < end {
            let guess = (len.saturating_mul(growth) / 64 + 2).min(MAX_ESTIMATE);
            self.0.resize(end.max(guess).max(2 * self.0.len()), 0);
        }
        &mut self.0[at / 64..end]
    }

    /// Sets `len` bits from bit `at`. No later bit may be set yet.
    #[inline]
    fn set(&mut self, at: usize, len: usize, growth: usize) {
        let (words, end) = (self.words(at, len, growth), at % 64 + len);
        words[0] |= u64::MAX << (at % 64);
        if end >= 64 {
            words[1..=end / 64].fill(u64::MAX);
        }
        words[end / 64] &= !(u64::MAX << (end % 64));
    }

    /// Copies `bits` to bit `at`. No later bit may be set yet.
    #[inline]
    pub(super) fn copy(&mut self, at: usize, bits: &BooleanBuffer, growth: usize) {
        let (words, chunks) = (self.words(at, bits.len(), growth), bits.bit_chunks());
        let (whole, shift) = (chunks.chunk_len(), at % 64);
        let mut carried = words[0];
        let mut put = |word: &mut u64, chunk: u64| {
            *word = carried | chunk << shift;
            // Two shifts, since a single shift by 64 would overflow.
            carried = chunk >> 1 >> (63 - shift);
        };
        if shift == 0 && bits.offset().is_multiple_of(8) {
            let (source, _) = bits.values()[bits.offset() / 8..].as_chunks();
            words[..whole]
                .iter_mut()
                .zip(source)
                .for_each(|(word, chunk)| *word = u64::from_le_bytes(*chunk));
        } else {
            words.iter_mut().zip(chunks.iter()).for_each(|(word, chunk)| put(word, chunk));
        }
        put(&mut words[whole], chunks.remainder_bits());
        put(&mut words[whole + 1], 0);
    }

    pub(super) fn finish(mut self, len: usize) -> BooleanBuffer {
        self.0.resize(len.div_ceil(64), 0);
        self.0.shrink_to(2 * self.0.len() + 2);
        self.0.iter_mut().for_each(|word| *word = word.to_le());
        BooleanBuffer::new(Buffer::from_vec(self.0), 0, len)
    }
}

/// A column's validity bitmap, and the number of its rows that are not null.
#[derive(Default)]
pub(super) struct Validity {
    bits: Bits,
    valid: usize,
}

impl Validity {
    /// Appends the validity of `len` rows at row `at`, which must not be before the last appended row's end.
    #[inline]
    pub(super) fn append(&mut self, at: usize, len: usize, nulls: Option<&NullBuffer>, growth: usize) {
        match nulls {
            Some(nulls) => self.bits.copy(at, nulls.inner(), growth),
            None => self.bits.set(at, len, growth),
        }
        self.valid += len - nulls.map_or(0, NullBuffer::null_count);
    }

    pub(super) fn finish(self, len: usize) -> Option<NullBuffer> {
        // SAFETY: rows are appended once each, so `valid` counts the bits that are set.
        (self.valid < len)
            .then(|| unsafe { NullBuffer::new_unchecked(self.bits.finish(len), len - self.valid) })
    }
}
