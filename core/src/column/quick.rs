//! Staging the usual row: fixed-width fields, and short ASCII text that is never null.
//!
//! This makes no call and needs few registers, which halves its cost. It declines anything else,
//! errors included, and `stage` then does the row with care.

use std::mem::MaybeUninit;

use super::copy::{SHORT, ShortCopy, prefetch, prefetch_rest};
use super::shape::{Check, HEADER, Var, WORD};
use super::stage::{slice_at, span_at};
use super::{Form, Nulls, RawRows, Shape, Stamp};

/// Ends a list of offsets. The compiler does not unroll a loop that it cannot count, and lists
/// are too short for that to pay.
const END: u32 = u32::MAX;

/// What the quick way needs of a layout.
#[derive(Clone, Debug)]
pub(crate) struct Quick {
    /// The offsets of the words, made even in number, and `END`; then those of the texts, and `END`.
    offsets: Box<[u32]>,
    arena: bool,
    /// The longest frame that it writes.
    pub(crate) longest: usize,
}

impl Quick {
    pub(super) fn new(words: &[u32], vars: &[Var], size: usize, fixed_len: usize, envelope: bool) -> Self {
        let arena = vars.first().is_some_and(|var| var.form == Form::Arena);
        let form = if arena { Form::Arena } else { Form::Slice };
        let fits = size >= WORD
            && vars
                .iter()
                .all(|var| var.form == form && var.nulls == Nulls::Never && var.check != Check::Json);
        // A word too many lands where the ends or the slack are, and is written over.
        let filler = (words.len() % 2 == 1).then_some(0);
        let offsets = words
            .iter()
            .copied()
            .chain(filler)
            .chain([END])
            .chain(vars.iter().map(|var| var.offset as u32))
            .chain([END]);
        let longest =
            if fits { fixed_len + SHORT * (vars.len() + usize::from(envelope)) } else { usize::MAX };
        Self { offsets: offsets.collect(), arena, longest }
    }
}

impl Shape {
    /// Writes the frame of the first of `rows`, and returns its length.
    ///
    /// # Safety
    /// `frame` is writable for `quick.longest + SLACK` bytes, there is a row, `stamp` is given if
    /// the shape has an envelope and not otherwise, and a `C` exists.
    #[inline(always)]
    pub(crate) unsafe fn stage_quickly<C: ShortCopy>(
        &self,
        rows: &RawRows,
        stamp: Option<&Stamp>,
        frame: *mut u8,
    ) -> Option<usize> {
        let (row, mut len, mut offset) = (rows.first, self.fixed_len, self.quick.offsets.as_ptr());
        // SAFETY: `longest` has room for each text at its longest here, the offsets were checked
        // against the struct's size and end in `END`, and words move as `MaybeUninit` for padding.
        unsafe {
            prefetch(frame);
            let mut word = frame.add(HEADER).cast::<MaybeUninit<u64>>();
            let mut end = frame.add(self.ends_at).cast::<u32>();
            if let Some(stamp) = stamp {
                word.cast::<f64>().write_unaligned(stamp.sim_ts);
                word.add(1).cast::<i64>().write_unaligned(stamp.timestamp);
                word = word.add(2);
            }
            while *offset != END {
                for index in 0..2 {
                    word.add(index).write_unaligned(
                        row.add(*offset.add(index) as usize).cast::<MaybeUninit<u64>>().read_unaligned(),
                    );
                }
                (word, offset) = (word.add(2), offset.add(2));
            }
            macro_rules! append {
                ($text:expr) => {{
                    let (from, count): (*const u8, usize) = $text;
                    if count > SHORT || !C::copy(from, frame.add(len), count) {
                        return None;
                    }
                    len += count;
                    end.write_unaligned(len as u32);
                    end = end.add(1);
                }};
            }
            if let Some(stamp) = stamp {
                append!((stamp.key.as_ptr(), stamp.key.len()));
            }
            offset = offset.add(1);
            while *offset != END {
                let field = row.add(*offset as usize);
                if self.quick.arena {
                    append!(span_at(field, rows.arena)?);
                } else {
                    append!(slice_at(field)?);
                }
                offset = offset.add(1);
            }
            frame.cast::<[u32; 2]>().write_unaligned([len as u32, self.id]);
        }
        prefetch_rest(frame, len);
        Some(len)
    }
}
