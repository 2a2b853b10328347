//! The buffers of one column while the decoder fills it.

use std::collections::HashMap;
use std::ops::Range;

use millpond_core::pool::Bytes;

use super::column_info::{ColumnInfo, JsonKind};
use super::scan::{self, BLOCK, ScanBlock};

/// The bytes that stood between the comma or brace and this column's value the last time, such as ` "name":
/// `. Comparing them with the input recognises the key without parsing it.
pub(super) struct KeyPrefix {
    /// The first [`BLOCK`] bytes of the prefix.
    head: ScanBlock,
    /// One bit for each byte of `head` that is in use. `u64::MAX` matches no input, because a comparison sets
    /// only the low [`BLOCK`] bits.
    head_mask: u64,
    len: usize,
    /// The bytes that do not fit in `head`.
    tail: Vec<u8>,
}

impl KeyPrefix {
    #[inline(always)]
    fn head_matches(&self, block: &ScanBlock) -> bool {
        self.head_mask & !u64::from(scan::equal(block, &self.head)) == 0
    }

    /// Returns the prefix's length if `block` starts with the whole prefix.
    #[inline(always)]
    pub(super) fn short_len(&self, block: &ScanBlock) -> Option<usize> {
        (self.head_matches(block) && self.len <= BLOCK).then_some(self.len)
    }

    /// Returns the offset of the value if the prefix stands at `at`.
    #[inline]
    pub(super) fn skip(&self, bytes: &[u8], at: usize) -> Option<usize> {
        let head_matches = self.head_matches(scan::array(bytes, at)?);
        let matches = head_matches && (self.len <= BLOCK || bytes[at + BLOCK..].starts_with(&self.tail));
        matches.then_some(at + self.len)
    }

    pub(super) fn forget(&mut self) {
        self.head_mask = u64::MAX;
    }

    pub(super) fn remember(&mut self, key_prefix: &[u8]) {
        let (head, tail) = key_prefix.split_at(key_prefix.len().min(BLOCK));
        self.head[..head.len()].copy_from_slice(head);
        self.head_mask = (1 << head.len()) - 1;
        self.len = key_prefix.len();
        tail.clone_into(&mut self.tail);
    }
}

/// The last two columns that were found at some position of an object, the latest first. 0 means no column.
pub(super) type KeyGuesses = [u32; 2];

/// Nulls take no space in `values`. They are recorded as ranges, and only when the column's next value
/// arrives or the batch ends. A row therefore costs nothing in the columns that it lacks.
// The fields that the hot loop uses come first, so that they share cache lines.
#[repr(C, align(64))]
pub(super) struct JsonColumn {
    pub(super) key_prefix: KeyPrefix,
    /// The number of values and nulls.
    pub(super) len: usize,
    /// The keys that are likely to follow this column's key.
    pub(super) next: KeyGuesses,
    /// The values that are not null. A boolean takes one byte. For texts and lists these are the offsets.
    pub(super) values: Bytes,
    pub(super) info: ColumnInfo,
    pub(super) text: Bytes,
    nulls: Vec<Range<usize>>,
    pub(super) null_count: usize,
    /// For a struct, the keys that are likely to come first.
    pub(super) first: KeyGuesses,
    pub(super) children: Vec<usize>,
    pub(super) by_name: HashMap<Box<[u8]>, usize>,
    /// The superseded column that had this column's name in the parent's `by_name`.
    pub(super) replaced: Option<usize>,
    /// For a list, the row of the batch that each of its values belongs to.
    pub(super) rows: Vec<u32>,
    /// The nearest enclosing list, or the root column. This column has one slot for each item of that column.
    pub(super) level: usize,
    /// For a list or the root column, the number of items or rows so far.
    pub(super) items: usize,
    /// For a list or the root column, the number of columns that have a slot for each item.
    pub(super) width: usize,
    pub(super) integers: Option<UnconvertedIntegers>,
}

/// The leading values of a column that has widened to Float64, which are still stored as integers. They are
/// converted when the batch ends, so that undoing the widening costs nothing.
pub(super) struct UnconvertedIntegers {
    pub(super) count: usize,
    /// Int64 or UInt64.
    pub(super) kind: JsonKind,
}

impl JsonColumn {
    pub(super) fn new(info: ColumnInfo, level: usize) -> Self {
        let mut column = Self {
            key_prefix: KeyPrefix { head: [0; BLOCK], head_mask: u64::MAX, len: 0, tail: Vec::new() },
            len: 0,
            next: [0; 2],
            values: Bytes::default(),
            info,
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

    /// Empties the column, and prepares it for values of its current kind.
    pub(super) fn clear(&mut self) {
        self.len = 0;
        self.null_count = 0;
        self.items = 0;
        self.integers = None;
        self.nulls.clear();
        self.rows.clear();
        self.text.truncate(0);
        self.values.truncate(0);
        if self.has_offsets() {
            self.values.push(0i32);
        }
    }

    pub(super) fn has_offsets(&self) -> bool {
        matches!(self.info.kind, JsonKind::Utf8 | JsonKind::Json | JsonKind::List)
    }

    pub(super) fn value_bytes(&self) -> usize {
        match self.info.kind {
            JsonKind::Null | JsonKind::Struct => 0,
            JsonKind::Bool => 1,
            JsonKind::Utf8 | JsonKind::Json | JsonKind::List => 4,
            JsonKind::Int64 | JsonKind::UInt64 | JsonKind::Float64 => 8,
            JsonKind::Converted => {
                self.info.pin.and_then(|pin| pin.data_type().primitive_width()).unwrap_or(0)
            }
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

    /// Appends nulls until the column's length is `len`.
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

    /// Appends nulls so that the next value gets the index `row`. Returns false if the column already has a
    /// value there, which means that the object has the key twice.
    #[inline(always)]
    pub(super) fn pad_to_row(&mut self, row: usize) -> bool {
        if self.len != row {
            if self.len > row {
                return false;
            }
            self.pad(row);
        }
        true
    }

    /// The ranges of indices that hold values and not nulls.
    pub(super) fn value_runs(&self) -> impl Iterator<Item = Range<usize>> {
        let mut start = 0;
        let nulls = self.nulls.iter().cloned().chain(std::iter::once(self.len..self.len));
        let values_before = move |null_run: Range<usize>| {
            let values = start..null_run.start;
            start = null_run.end;
            values
        };
        nulls.map(values_before).filter(|run| !run.is_empty())
    }

    /// Keeps the first `len` slots. Also drops the bytes of a value that was only partly appended.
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
        if self.has_offsets()
            && let Some(end) = self.values.last_chunk()
        {
            let end = i32::from_ne_bytes(*end) as usize;
            self.text.truncate(end);
            self.items = self.items.min(end);
        }
    }

    /// For a list, returns the row of the batch that `item` belongs to.
    pub(super) fn row_of_item(&self, item: usize) -> u32 {
        self.rows[self.list_ends().partition_point(|end| i32::from_ne_bytes(*end) as usize <= item)]
    }

    /// For a list that has a value in `row`, returns the index of the first item after that row.
    pub(super) fn first_item_after(&self, row: u32) -> usize {
        let last_list = self.rows.partition_point(|&other| other <= row) - 1;
        i32::from_ne_bytes(self.list_ends()[last_list]) as usize
    }

    fn list_ends(&self) -> &[[u8; 4]] {
        &self.values.as_chunks().0[1..]
    }

    /// Converts all values to the type that the column has at the end of the batch. A `timestamp` is stored
    /// as nanoseconds until then.
    pub(super) fn convert_values(&mut self) {
        if self.info.has_microseconds() {
            for value in self.values.as_chunks_mut().0 {
                *value = (i64::from_ne_bytes(*value) / 1000).to_ne_bytes();
            }
        }
        let Some(UnconvertedIntegers { count, kind }) = self.integers.take() else { return };
        for value in &mut self.values.as_chunks_mut().0[..count] {
            let integer = i64::from_ne_bytes(*value);
            *value =
                if kind == JsonKind::Int64 { integer as f64 } else { integer as u64 as f64 }.to_ne_bytes();
        }
    }
}
