//! Parquet's compact encodings of integers: the hybrid of runs and bit-packed groups, and differences.

use crate::sink::vectors;

pub(super) fn bits(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}

fn varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn zigzag(value: i64, out: &mut Vec<u8>) {
    varint(((value << 1) ^ (value >> 63)) as u64, out);
}

/// Packs 32 values that each fit `WIDTH` bits. The code is unrolled, so that every shift is a constant.
fn pack_fixed<const WIDTH: usize>(values: &[u32; 32], out: &mut Vec<u8>) {
    let mut words = [[0; 4]; WIDTH];
    let mut pending = 0_u64;
    macro_rules! each_value {
        ($($index:literal)*) => {$(
            pending |= u64::from(values[$index]) << ($index * WIDTH % 32);
            if $index * WIDTH % 32 + WIDTH >= 32 {
                words[$index * WIDTH / 32] = (pending as u32).to_le_bytes();
                pending >>= 32;
            }
        )*};
    }
    each_value!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
    debug_assert_eq!(pending, 0);
    out.extend_from_slice(words.as_flattened());
}

type Pack = fn(&[u32; 32], &mut Vec<u8>);

macro_rules! each_width {
    ($($width:literal)*) => { [$(pack_fixed::<$width> as Pack),*] };
}

/// The packing function for each width, starting at 1.
const PACK: [Pack; 32] =
    each_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);

/// Packs values of more than 32 bits.
fn pack_wide(values: &[u64], width: u32, out: &mut Vec<u8>) {
    let (mut pending, mut count) = (0_u128, 0);
    for &value in values {
        pending |= u128::from(value) << count;
        count += width;
        if count >= 64 {
            out.extend_from_slice(&(pending as u64).to_le_bytes());
            (pending, count) = (pending >> 64, count - 64);
        }
    }
}

/// Writes the ids of values in a dictionary of `size` values: first their width, then runs and packed groups.
pub(super) fn dictionary_ids(ids: &[u32], size: usize, out: &mut Vec<u8>) {
    let width = bits(size.saturating_sub(1) as u64).max(1) as usize;
    out.reserve(ids.len() * width / 8 + 160);
    out.push(width as u8);
    let run_of = |block: &[u32; 32]| {
        Some(block[0]).filter(|first| block[31] == *first && block.iter().all(|id| id == first))
    };
    let (blocks, rest) = ids.as_chunks::<32>();
    for stretch in blocks.chunk_by(|a, b| run_of(a) == run_of(b)) {
        if let Some(id) = run_of(&stretch[0]) {
            varint((32 * stretch.len() as u64) << 1, out);
            out.extend_from_slice(&id.to_le_bytes()[..width.div_ceil(8)]);
        } else {
            varint((4 * stretch.len() as u64) << 1 | 1, out);
            stretch.iter().for_each(|block| PACK[width - 1](block, out));
        }
    }
    if !rest.is_empty() {
        let (groups, mut block) = (rest.len().div_ceil(8), [0; 32]);
        block[..rest.len()].copy_from_slice(rest);
        varint((groups as u64) << 1 | 1, out);
        PACK[width - 1](&block, out);
        out.truncate(out.len() - (4 - groups) * width);
    }
}

const BLOCK: usize = 256;
const MINIBLOCK: usize = 64;

/// Writes `values`, which must not be empty, as `DELTA_BINARY_PACKED`. If `is_32_bit`, only their lower
/// halves count. Returns false and leaves `out` unchanged if some differences need more than `max_width`
/// bits.
pub(super) fn differences(values: &[i64], is_32_bit: bool, max_width: u32, out: &mut Vec<u8>) -> bool {
    let (start, cut) = (out.len(), |value: i64| if is_32_bit { i64::from(value as i32) } else { value });
    [BLOCK, BLOCK / MINIBLOCK, values.len()].into_iter().for_each(|count| varint(count as u64, out));
    zigzag(cut(values[0]), out);
    let fits = vectors::run(
        #[inline(always)]
        || {
            let mut steps = [0_i64; BLOCK];
            for (earlier, later) in values.chunks(BLOCK).zip(values[1..].chunks(BLOCK)) {
                for ((step, earlier), later) in steps.iter_mut().zip(earlier).zip(later) {
                    *step = later.wrapping_sub(*earlier);
                }
                let (least, _) = vectors::bounds_of(steps[..later.len()].iter().copied());
                steps[later.len()..].fill(least);
                zigzag(cut(least), out);
                let widths = out.len();
                out.extend_from_slice(&[0; BLOCK / MINIBLOCK]);
                for (index, miniblock) in steps.as_chunks::<MINIBLOCK>().0.iter().enumerate() {
                    let (mut narrow, mut all) = ([0_u32; MINIBLOCK], 0);
                    for (narrow, step) in narrow.iter_mut().zip(miniblock) {
                        let above_least = step.wrapping_sub(least) as u64;
                        (*narrow, all) = (above_least as u32, all | above_least);
                    }
                    // A miniblock past the last value has the width 0, and so takes no room.
                    let width = bits(all);
                    out[widths + index] = width as u8;
                    if width > max_width {
                        return false;
                    } else if width > 32 {
                        pack_wide(&miniblock.map(|step| step.wrapping_sub(least) as u64), width, out);
                    } else if width > 0 {
                        narrow.as_chunks().0.iter().for_each(|half| PACK[width as usize - 1](half, out));
                    }
                }
            }
            true
        },
    );
    if !fits {
        out.truncate(start);
    }
    fits
}

/// A page's definition or repetition levels, encoded as they come.
pub(super) struct Levels {
    width: usize,
    bytes: Vec<u8>,
    /// The level and the length of the run that is not yet written.
    run_level: u8,
    run_length: usize,
    /// The offset of the count of packed groups, if `bytes` ends in such groups.
    groups_at: Option<usize>,
}

impl Levels {
    pub(super) fn new(max_level: u8) -> Self {
        Self {
            width: bits(max_level.into()) as usize,
            bytes: Vec::new(),
            run_level: 0,
            run_length: 0,
            groups_at: None,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn repeat(&mut self, level: u8, count: usize) {
        if level != self.run_level {
            self.end_run();
        }
        self.run_level = level;
        self.run_length += count;
    }

    /// Adds `levels`, of which any above `most` count as `most`.
    pub(super) fn extend(&mut self, levels: &[u8], most: u8) {
        let (groups, rest) = levels.as_chunks::<8>();
        for group in groups {
            if *group == [group[0]; 8] {
                self.repeat(group[0].min(most), 8);
            } else {
                self.end_run();
                self.pack(group.map(|level| level.min(most)));
            }
        }
        rest.iter().for_each(|level| self.repeat(most.min(*level), 1));
    }

    fn pack(&mut self, group: [u8; 8]) {
        match self.groups_at {
            // The header is twice the number of groups plus one, and must stay within one byte.
            Some(at) if self.bytes[at] < 0x7F => self.bytes[at] += 2,
            _ => {
                self.groups_at = Some(self.bytes.len());
                self.bytes.push(1 << 1 | 1);
            }
        }
        let packed = group.iter().rev().fold(0, |packed, &level| packed << self.width | u64::from(level));
        self.bytes.extend_from_slice(&packed.to_le_bytes()[..self.width]);
    }

    fn end_run(&mut self) {
        let (level, count) = (std::mem::take(&mut self.run_level), std::mem::take(&mut self.run_length));
        // Between packed groups a run costs three bytes, so a short run is smaller when it is packed.
        if self.groups_at.is_some() && count % 8 == 0 && count / 8 * self.width <= 3 {
            (0..count / 8).for_each(|_| self.pack([level; 8]));
        } else if count > 0 {
            varint((count as u64) << 1, &mut self.bytes);
            self.bytes.push(level);
            self.groups_at = None;
        }
    }

    /// Moves the levels to `page`, after their length. Levels that can only be zero are left out.
    pub(super) fn write(&mut self, page: &mut Vec<u8>) {
        self.end_run();
        if self.width > 0 {
            page.extend_from_slice(&(self.bytes.len() as u32).to_le_bytes());
            page.extend_from_slice(&self.bytes);
        }
        self.bytes.clear();
        self.groups_at = None;
    }
}
