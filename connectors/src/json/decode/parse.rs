//! Objects and lists. Each function takes the place of a value and returns the place after it.
//!
//! `bytes` goes on past the message, so that whole blocks can be read up to its last byte. A broken
//! message may therefore be read a little too far, but never passes: it must end where it should.

use std::ops::Range;

use millpond_core::pool::Bytes;

use super::learn::Refusal;
use super::quick::{self, Window};
use super::rescue::Rescued;
use super::scan::{self, byte, is_space};
use super::tree::{ROW, Tree};
use super::types::{Kind, Types};
use super::{DecodeOptions, syntax};

/// Why a message was given up.
#[derive(Clone, Copy, Debug, PartialEq)]
// As wide as a place, so that a result comes back in two registers.
#[repr(usize)]
pub(super) enum Stop {
    /// It is malformed, is too deep or has a key twice.
    Syntax,
    /// The batch would have too many cells.
    Cells,
    /// Its rescued values would take too many bytes.
    RescuedBytes,
    /// See [`Parser::refusal`].
    Refused,
}

pub(super) type Parsed<T = usize> = Result<T, Stop>;

pub(super) struct Parser {
    pub(super) tree: Tree,
    /// Why the last value was refused.
    pub(super) refusal: Option<Refusal>,
    pub(super) scratch: Bytes,
    /// Where the message ends.
    pub(super) end: usize,
    pub(super) max_depth: usize,
    pub(super) max_columns: usize,
    pub(super) max_cells: usize,
    pub(super) reserved: Vec<String>,
    /// None unless values that are in conflict are kept.
    pub(super) rescued: Option<Rescued>,
    /// The most that one row's rescued values may take with their paths.
    pub(super) max_rescued_bytes: usize,
}

impl Parser {
    pub(super) fn new(types: &Types, options: &DecodeOptions) -> Self {
        Self {
            tree: Tree::new(types),
            refusal: None,
            scratch: Bytes::default(),
            end: 0,
            max_depth: options.max_depth,
            max_columns: options.max_columns,
            // A value takes two bytes or more, so only nulls can bring a line past this.
            max_cells: (options.max_line_bytes / 2).max(1 << 25),
            reserved: options.reserved.clone(),
            rescued: options.rescue.then(Rescued::default),
            max_rescued_bytes: options.max_line_bytes + (1 << 20),
        }
    }

    /// Appends the row in `message`, or leaves all as it was.
    #[inline(always)]
    pub(super) fn row(&mut self, bytes: &[u8], message: Range<usize>) -> Parsed<()> {
        let mark = self.tree.mark();
        self.end = message.end;
        let at = self.skip_space(bytes, message.start);
        if byte(bytes, at) != b'{' {
            return Err(Stop::Syntax);
        }
        let read = self.add_item(ROW).and_then(|row| self.object(bytes, at, ROW, row, self.max_depth));
        match read {
            Ok(end) if self.skip_space(bytes, end) == message.end => {
                self.tree.keep(mark);
                Ok(())
            }
            _ => {
                self.tree.roll_back(mark);
                if let Some(rescued) = &mut self.rescued {
                    rescued.roll_back(self.tree.rows());
                }
                Err(read.err().unwrap_or(Stop::Syntax))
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

    /// Counts one more row, or item of a list, and returns its index.
    #[inline(always)]
    fn add_item(&mut self, level: usize) -> Parsed {
        let column = &mut self.tree.columns[level];
        column.items += 1;
        self.tree.cells += column.width;
        if self.tree.cells > self.max_cells { Err(Stop::Cells) } else { Ok(column.items - 1) }
    }

    /// `depth` is how many levels may still open, this one included.
    fn object(&mut self, bytes: &[u8], mut at: usize, id: usize, row: usize, depth: usize) -> Parsed {
        let depth = depth.checked_sub(1).ok_or(Stop::Syntax)?;
        let object = &mut self.tree.columns[id];
        object.len = row + 1;
        let (mut previous, mut guess) = (id, object.first[0] as usize);
        loop {
            let (last, end) = quick::members(&mut self.tree.columns, bytes, at, guess, row);
            if last != ROW {
                (previous, at, guess) = (last, end, self.tree.columns[last].next[0] as usize);
            }
            // One more member, of any kind, unless the quick ones were the last.
            if last == ROW || byte(bytes, at) == b',' {
                let (child, value) = match self.tree.columns[guess].lead.skip(bytes, at + 1) {
                    Some(value) => (guess, value),
                    None => match self.skip_space(bytes, at + 1) {
                        end if previous == id && byte(bytes, end) == b'}' => return Ok(end + 1),
                        _ => self.unexpected_key(bytes, at + 1, id, previous)?,
                    },
                };
                (previous, guess) = (child, self.tree.columns[child].next[0] as usize);
                at = self.value(bytes, value, child, row, depth)?;
            }
            if byte(bytes, at) != b',' {
                at = self.skip_space(bytes, at);
                match byte(bytes, at) {
                    b'}' => return Ok(at + 1),
                    b',' => {}
                    _ => return Err(Stop::Syntax),
                }
            }
        }
    }

    /// The column of the key at `at` in the object `id`, and the place of its value.
    #[inline(never)]
    fn unexpected_key(
        &mut self,
        bytes: &[u8],
        at: usize,
        id: usize,
        previous: usize,
    ) -> Parsed<(usize, usize)> {
        let before = &self.tree.columns[previous];
        let [latest, other] = if previous == id { before.first } else { before.next };
        let (child, value) = match self.tree.columns[other as usize].lead.skip(bytes, at) {
            Some(value) => (other as usize, value),
            None => {
                let value = syntax::read_key(bytes, self.skip_space(bytes, at), &mut self.scratch);
                let value = value.map_err(|_| Stop::Syntax)?;
                let known = self.tree.column_of_key(id, &self.scratch);
                let child = known.map_or_else(|| self.add_key(id), Ok)?;
                self.tree.columns[child].lead.remember(&bytes[at..value]);
                (child, value)
            }
        };
        let before = &mut self.tree.columns[previous];
        *if previous == id { &mut before.first } else { &mut before.next } = [child as u32, latest];
        Ok((child, value))
    }

    #[inline(never)]
    fn list(&mut self, bytes: &[u8], at: usize, id: usize, depth: usize) -> Parsed {
        let depth = depth.checked_sub(1).ok_or(Stop::Syntax)?;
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
                    _ => return Err(Stop::Syntax),
                }
            }
        }
        let row = self.tree.rows() - 1;
        let list = &mut self.tree.columns[id];
        list.rows.push(row as u32);
        list.push(list.items as i32);
        Ok(at + 1)
    }

    /// Appends the value at `at` to the column `id`, as its value number `row`.
    pub(super) fn value(&mut self, bytes: &[u8], at: usize, id: usize, row: usize, depth: usize) -> Parsed {
        let column = &mut self.tree.columns[id];
        if !column.catch_up(row) {
            return Err(Stop::Syntax);
        }
        let quick = match (column.shape.kind, byte(bytes, at)) {
            (Kind::Struct, b'{') => return self.object(bytes, at, id, row, depth),
            (Kind::List, b'[') => return self.list(bytes, at, id, depth),
            _ => match scan::array(bytes, at) {
                Some(window) => quick::value(column, bytes, at, window),
                None => quick::value(column, bytes, at, &last_window(bytes, at)),
            },
        };
        quick.map_or_else(|| self.unexpected_value(bytes, at, id, row, depth), Ok)
    }
}

#[cold]
fn last_window(bytes: &[u8], at: usize) -> Window {
    std::array::from_fn(|index| byte(bytes, at + index))
}
