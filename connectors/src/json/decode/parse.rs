//! Parses objects and lists. Each function takes the offset of a value and returns the offset after the
//! value.
//!
//! `bytes` continues past the message, so that whole blocks can be read up to the message's last byte. The
//! parser may therefore read a little beyond a broken message. Such a message is still refused, because a row
//! must end exactly where its message ends.
//!
//! The parser's slow path, `add_key` and `unexpected_value`, is in `learn.rs`.

use std::ops::Range;

use millpond_core::Error;
use millpond_core::pool::Bytes;

use super::column_info::{ColumnInfo, JsonKind, ROW};
use super::fast_path::{self, MemberRun, ValueWindow};
use super::options::DecodeOptions;
use super::rescue::RescuedValues;
use super::scan::{self, byte, is_space};
use super::syntax;
use super::tree::ColumnTree;
use super::types::Types;

/// Why the parser gave up on a message.
#[derive(Clone, Copy, Debug, PartialEq)]
// This is as wide as an offset, so that a `ParseResult` is returned in two registers.
#[repr(usize)]
pub(super) enum ParseFailure {
    /// The message is malformed, nests too deep or has a duplicate key.
    Syntax,
    /// The batch would have too many cells.
    Cells,
    /// The message's rescued values would take too many bytes.
    RescuedBytes,
    /// A column refused a key or a value. [`JsonParser::refusal`] has the details.
    Refused,
}

pub(super) type ParseResult<T = usize> = Result<T, ParseFailure>;

/// Why a column refused a message. It describes the column as it was before the message was rolled back.
pub(super) struct ColumnRefusal {
    pub(super) error: Error,
    pub(super) id: usize,
    pub(super) path: String,
    pub(super) info: ColumnInfo,
    /// The kind of the value, if the value was refused because of the column's type.
    pub(super) found: Option<JsonKind>,
}

/// A member of an object whose key has been read.
struct KeyMatch {
    column: usize,
    value_at: usize,
}

pub(super) struct JsonParser {
    pub(super) tree: ColumnTree,
    /// Why the last value was refused.
    pub(super) refusal: Option<ColumnRefusal>,
    pub(super) scratch: Bytes,
    /// The offset at which the current message ends.
    pub(super) end: usize,
    pub(super) max_depth: usize,
    pub(super) max_columns: usize,
    pub(super) max_cells: usize,
    pub(super) reserved: Vec<String>,
    /// `None` unless conflicting values are rescued.
    pub(super) rescued: Option<RescuedValues>,
    /// The most bytes that one row's rescued values may take, including their paths.
    pub(super) max_rescued_bytes: usize,
}

impl JsonParser {
    pub(super) fn new(types: &Types, options: &DecodeOptions) -> Self {
        Self {
            tree: ColumnTree::new(types),
            refusal: None,
            scratch: Bytes::default(),
            end: 0,
            max_depth: options.max_depth,
            max_columns: options.max_columns,
            // A value takes at least two bytes of a message, so only nulls can exceed this limit.
            max_cells: (options.max_line_bytes / 2).max(1 << 25),
            reserved: options.reserved.clone(),
            rescued: options.rescue.then(RescuedValues::default),
            max_rescued_bytes: options.max_line_bytes + (1 << 20),
        }
    }

    /// Appends the row in `message`. After a failure, the columns are as they were before the call.
    #[inline(always)]
    pub(super) fn row(&mut self, bytes: &[u8], message: Range<usize>) -> ParseResult<()> {
        let checkpoint = self.tree.checkpoint();
        self.end = message.end;
        let at = self.skip_space(bytes, message.start);
        if byte(bytes, at) != b'{' {
            return Err(ParseFailure::Syntax);
        }
        let read = self.add_item(ROW).and_then(|row| self.object(bytes, at, ROW, row, self.max_depth));
        match read {
            Ok(end) if self.skip_space(bytes, end) == message.end => {
                self.tree.commit(checkpoint);
                Ok(())
            }
            _ => {
                self.tree.roll_back(checkpoint);
                if let Some(rescued) = &mut self.rescued {
                    rescued.roll_back(self.tree.rows());
                }
                Err(read.err().unwrap_or(ParseFailure::Syntax))
            }
        }
    }

    #[inline(always)]
    pub(super) fn skip_space(&self, bytes: &[u8], mut at: usize) -> usize {
        while at < self.end && is_space(byte(bytes, at)) {
            at += 1;
        }
        at
    }

    /// Counts one more row, or one more item of the list `level`, and returns its index.
    #[inline(always)]
    fn add_item(&mut self, level: usize) -> ParseResult {
        let column = &mut self.tree.columns[level];
        column.items += 1;
        self.tree.cells += column.width;
        if self.tree.cells > self.max_cells { Err(ParseFailure::Cells) } else { Ok(column.items - 1) }
    }

    /// Parses an object into the struct column `id`. `depth` is how many levels may still open, including
    /// this one.
    fn object(&mut self, bytes: &[u8], mut at: usize, id: usize, row: usize, depth: usize) -> ParseResult {
        let depth = depth.checked_sub(1).ok_or(ParseFailure::Syntax)?;
        let object = &mut self.tree.columns[id];
        object.len = row + 1;
        let (mut previous, mut guess) = (id, object.first[0] as usize);
        loop {
            let MemberRun { last_column: last, end } =
                fast_path::members(&mut self.tree.columns, bytes, at, guess, row);
            if last != ROW {
                (previous, at, guess) = (last, end, self.tree.columns[last].next[0] as usize);
            }
            // The slow path takes one member, unless the fast path has reached the end of the object.
            if last == ROW || byte(bytes, at) == b',' {
                let KeyMatch { column: child, value_at } =
                    match self.tree.columns[guess].key_prefix.skip(bytes, at + 1) {
                        Some(value_at) => KeyMatch { column: guess, value_at },
                        None => match self.skip_space(bytes, at + 1) {
                            end if previous == id && byte(bytes, end) == b'}' => return Ok(end + 1),
                            _ => self.unexpected_key(bytes, at + 1, id, previous)?,
                        },
                    };
                (previous, guess) = (child, self.tree.columns[child].next[0] as usize);
                at = self.value(bytes, value_at, child, row, depth)?;
            }
            if byte(bytes, at) != b',' {
                at = self.skip_space(bytes, at);
                match byte(bytes, at) {
                    b'}' => return Ok(at + 1),
                    b',' => {}
                    _ => return Err(ParseFailure::Syntax),
                }
            }
        }
    }

    /// Finds or adds the column for the key at `at` in the object `id`, after the first guess has failed, and
    /// updates the guesses. `previous` is the column of the key before, or `id` if this key is the first.
    #[inline(never)]
    fn unexpected_key(
        &mut self,
        bytes: &[u8],
        at: usize,
        id: usize,
        previous: usize,
    ) -> ParseResult<KeyMatch> {
        let before = &self.tree.columns[previous];
        let [latest, other] = if previous == id { before.first } else { before.next };
        let (child, value) = match self.tree.columns[other as usize].key_prefix.skip(bytes, at) {
            Some(value) => (other as usize, value),
            None => {
                let value = syntax::read_key(bytes, self.skip_space(bytes, at), &mut self.scratch);
                let value = value.map_err(|_| ParseFailure::Syntax)?;
                let known = self.tree.column_of_key(id, &self.scratch);
                let child = known.map_or_else(|| self.add_key(id), Ok)?;
                self.tree.columns[child].key_prefix.remember(&bytes[at..value]);
                (child, value)
            }
        };
        let before = &mut self.tree.columns[previous];
        let guesses = if previous == id { &mut before.first } else { &mut before.next };
        *guesses = [child as u32, latest];
        Ok(KeyMatch { column: child, value_at: value })
    }

    #[inline(never)]
    fn list(&mut self, bytes: &[u8], at: usize, id: usize, depth: usize) -> ParseResult {
        let depth = depth.checked_sub(1).ok_or(ParseFailure::Syntax)?;
        let item = self.tree.columns[id].children[0];
        let mut at = self.skip_space(bytes, at + 1);
        if byte(bytes, at) != b']' {
            loop {
                let index = self.add_item(id)?;
                at = self.value(bytes, at, item, index, depth)?;
                at = self.skip_space(bytes, at);
                match byte(bytes, at) {
                    b',' => at = self.skip_space(bytes, at + 1),
                    b']' => break,
                    _ => return Err(ParseFailure::Syntax),
                }
            }
        }
        let row = self.tree.rows() - 1;
        let list = &mut self.tree.columns[id];
        list.rows.push(row as u32);
        list.push(list.items as i32);
        Ok(at + 1)
    }

    /// Appends the value at `at` to the column `id`, in the slot with the index `row`.
    pub(super) fn value(
        &mut self,
        bytes: &[u8],
        at: usize,
        id: usize,
        row: usize,
        depth: usize,
    ) -> ParseResult {
        let column = &mut self.tree.columns[id];
        if !column.pad_to_row(row) {
            return Err(ParseFailure::Syntax);
        }
        let end = match (column.info.kind, byte(bytes, at)) {
            (JsonKind::Struct, b'{') => return self.object(bytes, at, id, row, depth),
            (JsonKind::List, b'[') => return self.list(bytes, at, id, depth),
            _ => match scan::array(bytes, at) {
                Some(window) => fast_path::value(column, bytes, at, window),
                None => fast_path::value(column, bytes, at, &last_window(bytes, at)),
            },
        };
        end.map_or_else(|| self.unexpected_value(bytes, at, id, row, depth), Ok)
    }
}

/// Copies the last bytes of the input into a window, padded with NUL.
#[cold]
fn last_window(bytes: &[u8], at: usize) -> ValueWindow {
    std::array::from_fn(|index| byte(bytes, at + index))
}
