//! One column while it is filled.

use std::collections::HashMap;
use std::ops::Range;

use millpond_core::pool::Bytes;

use super::scan::{self, BLOCK, Block};
use super::types::{Kind, Shape};

/// The bytes that last led from a comma or a brace to this column's value, such as ` "name": `.
pub(super) struct Lead {
    head: Block,
    /// A bit for each byte of `head` that counts. With a bit above those, nothing matches.
    wanted: u64,
    len: usize,
    tail: Vec<u8>,
}

impl Lead {
    #[inline(always)]
    fn starts(&self, block: &Block) -> bool {
        self.wanted & !u64::from(scan::equal(block, &self.head)) == 0
    }

    /// Its length, if it lies whole at the start of `block`.
    #[inline(always)]
    pub(super) fn short_len(&self, block: &Block) -> Option<usize> {
        (self.starts(block) && self.len <= BLOCK).then_some(self.len)
    }

    /// Where the value starts, if the same bytes stand at `at`.
    #[inline]
    pub(super) fn skip(&self, bytes: &[u8], at: usize) -> Option<usize> {
        let head = self.starts(scan::array(bytes, at)?);
        (head && (self.len <= BLOCK || bytes[at + BLOCK..].starts_with(&self.tail))).then_some(at + self.len)
    }

    pub(super) fn forget(&mut self) {
        self.wanted = u64::MAX;
    }

    pub(super) fn remember(&mut self, lead: &[u8]) {
        let (head, tail) = lead.split_at(lead.len().min(BLOCK));
        self.head[..head.len()].copy_from_slice(head);
        (self.wanted, self.len) = ((1 << head.len()) - 1, lead.len());
        tail.clone_into(&mut self.tail);
    }
}

/// The columns that came at some place the last two times, the latest first. 0 is none.
pub(super) type Guesses = [u32; 2];

/// A null takes no room until the batch ends, and is noted only when the column's next value comes.
/// So a row costs nothing in the columns that it lacks.
// What the hot loop touches comes first.
#[repr(C, align(64))]
pub(super) struct Column {
    pub(super) lead: Lead,
    /// How many values and nulls it holds.
    pub(super) len: usize,
    /// The key that follows this one.
    pub(super) next: Guesses,
    /// The values; a byte for each boolean; the offsets of texts and lists.
    pub(super) values: Bytes,
    pub(super) shape: Shape,
    pub(super) text: Bytes,
    nulls: Vec<Range<usize>>,
    pub(super) null_count: usize,
    /// A struct's first key.
    pub(super) first: Guesses,
    pub(super) children: Vec<usize>,
    pub(super) by_name: HashMap<Box<[u8]>, usize>,
    /// The withdrawn column whose name it has taken.
    pub(super) replaced: Option<usize>,
    /// Of a list: the row that each of its values is in.
    pub(super) rows: Vec<u32>,
    /// The nearest list above it, or the row: the one whose items it has a value for.
    pub(super) level: usize,
    /// Of a list or the row: how many items it has, and how many columns have a value for each.
    pub(super) items: usize,
    pub(super) width: usize,
    /// In a column that became Float64: how many values still are integers, and of which kind.
    /// They are converted last, so that taking the widening back costs nothing.
    pub(super) integers: Option<(usize, Kind)>,
}

impl Column {
    pub(super) fn new(shape: Shape, level: usize) -> Self {
        let mut column = Self {
            lead: Lead { head: [0; BLOCK], wanted: u64::MAX, len: 0, tail: Vec::new() },
            len: 0,
            next: [0; 2],
            values: Bytes::default(),
            shape,
            text: Bytes::default(),
            first: [0; 2],
            children: Vec::new(),
            by_name: HashMap::new(),
            replaced: None,
            rows: Vec::new(),
            level,
            items: 0,
            width: 0,
            integers: None,
            nulls: Vec::new(),
            null_count: 0,
        };
        column.clear();
        column
    }

    /// Empties it, for the kind that it has now.
    pub(super) fn clear(&mut self) {
        (self.len, self.null_count, self.items, self.integers) = (0, 0, 0, None);
        self.nulls.clear();
        self.rows.clear();
        self.text.truncate(0);
        self.values.truncate(0);
        if self.has_offsets() {
            self.values.push(0i32);
        }
    }

    pub(super) fn has_offsets(&self) -> bool {
        matches!(self.shape.kind, Kind::Utf8 | Kind::Json | Kind::List)
    }

    pub(super) fn value_bytes(&self) -> usize {
        match self.shape.kind {
            Kind::Null | Kind::Struct => 0,
            Kind::Bool => 1,
            Kind::Utf8 | Kind::Json | Kind::List => 4,
            Kind::Int64 | Kind::UInt64 | Kind::Float64 => 8,
            Kind::Converted => self.shape.pin.and_then(|pin| pin.data_type().primitive_width()).unwrap_or(0),
        }
    }

    #[inline(always)]
    pub(super) fn push<T: arrow_buffer::ArrowNativeType>(&mut self, value: T) {
        self.values.push(value);
        self.len += 1;
    }

    /// Ends the value whose bytes were appended to `text`.
    #[inline(always)]
    pub(super) fn end_text(&mut self) {
        self.push(self.text.len() as i32);
    }

    /// Adds nulls until it holds `len` values.
    #[inline(never)]
    pub(super) fn pad(&mut self, len: usize) {
        if len == self.len {
            return;
        }
        match self.nulls.last_mut() {
            Some(run) if run.end == self.len => run.end = len,
            _ => self.nulls.push(self.len..len),
        }
        self.null_count += len - self.len;
        self.len = len;
    }

    /// Makes `row` the index of its next value. Fails if it has one there: the key came twice.
    #[inline(always)]
    pub(super) fn catch_up(&mut self, row: usize) -> bool {
        if self.len != row {
            if self.len > row {
                return false;
            }
            self.pad(row);
        }
        true
    }

    /// The ranges between the nulls.
    pub(super) fn value_runs(&self) -> impl Iterator<Item = Range<usize>> {
        let mut start = 0;
        let nulls = self.nulls.iter().cloned().chain(std::iter::once(self.len..self.len));
        nulls.map(move |run| std::mem::replace(&mut start, run.end)..run.start).filter(|run| !run.is_empty())
    }

    /// Keeps the first `len` values, and nothing of a value that was begun.
    pub(super) fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
        while let Some(run) = self.nulls.pop_if(|run| run.end > self.len) {
            self.null_count -= run.end - run.start.max(self.len);
            if run.start < self.len {
                self.nulls.push(run.start..self.len);
            }
        }
        let values = self.len - self.null_count + usize::from(self.has_offsets());
        self.rows.truncate(self.len - self.null_count);
        self.values.truncate(values * self.value_bytes());
        if let (true, Some(end)) = (self.has_offsets(), self.values.last_chunk()) {
            let end = i32::from_ne_bytes(*end) as usize;
            self.text.truncate(end);
            self.items = self.items.min(end);
        }
    }

    /// Of a list: the row that `item` is in, and the first item of a later row.
    pub(super) fn row_of(&self, item: usize) -> (u32, usize) {
        let ends = &self.values.as_chunks().0[1..];
        let end = |bytes: &[u8; 4]| i32::from_ne_bytes(*bytes) as usize;
        let row = self.rows[ends.partition_point(|bytes| end(bytes) <= item)];
        (row, end(&ends[self.rows.partition_point(|&other| other <= row) - 1]))
    }

    /// Brings all its values to the type that it has at the end of the batch. A `timestamp` is
    /// gathered as nanoseconds.
    pub(super) fn convert_values(&mut self) {
        if self.shape.has_microseconds() {
            for value in self.values.as_chunks_mut().0 {
                *value = (i64::from_ne_bytes(*value) / 1000).to_ne_bytes();
            }
        }
        let Some((count, kind)) = self.integers.take() else { return };
        for value in &mut self.values.as_chunks_mut().0[..count] {
            let integer = i64::from_ne_bytes(*value);
            *value = if kind == Kind::Int64 { integer as f64 } else { integer as u64 as f64 }.to_ne_bytes();
        }
    }
}
