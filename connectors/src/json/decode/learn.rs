//! The parser's slow path, for new keys and for values that do not fit their column's current type. It learns
//! a type, widens the type or refuses the value.

use millpond_core::metadata::RESCUED_COLUMN;
use millpond_core::{Error, ErrorKind};

use super::column_info::{ColumnInfo, INEXACT, JsonKind, KeyState, NEGATIVE, ROW, TypeOrigin};
use super::number::JsonNumber;
use super::parse::{ColumnRefusal, JsonParser, ParseFailure, ParseResult};
use super::scan::byte;
use super::syntax;

const ADVICE: &str = "to keep such rows, set `on_conflict: rescue`, or pin the column to `json`";

/// Returns Arrow's name for a column's type.
pub(super) fn type_name(info: &ColumnInfo) -> String {
    info.given_type().map_or_else(|| name(info.kind), |given| given.to_string())
}

/// Describes a column's type for an error message, as in "is pinned to Int8".
pub(super) fn describe(info: &ColumnInfo) -> String {
    match info.origin {
        TypeOrigin::Pin(_) => format!("is pinned to {}", type_name(info)),
        TypeOrigin::Earlier => format!("is {} in the rows already written", type_name(info)),
        TypeOrigin::Learned | TypeOrigin::AbovePin => format!("is {}", type_name(info)),
    }
}

/// Returns the kind of a value that starts with the byte `first`, or `None` for a number.
pub(super) fn kind_of(first: u8) -> Option<JsonKind> {
    match first {
        b'"' => Some(JsonKind::Utf8),
        b't' | b'f' => Some(JsonKind::Bool),
        b'{' => Some(JsonKind::Struct),
        b'[' => Some(JsonKind::List),
        _ => None,
    }
}

/// Returns Arrow's name for a kind.
fn name(kind: JsonKind) -> String {
    if kind == JsonKind::Bool { "Boolean".into() } else { format!("{kind:?}") }
}

/// Shortens a text to 200 characters, for an error message.
pub(super) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(200) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

impl JsonParser {
    /// Adds a column for the key in `scratch`.
    #[cold]
    pub(super) fn add_key(&mut self, parent: usize) -> ParseResult {
        let name = str::from_utf8(&self.scratch).map_err(|_| ParseFailure::Syntax)?;
        let info = ColumnInfo::unknown(parent, name);
        if parent == ROW && self.reserved.iter().any(|reserved| reserved == name) {
            let cause = format!(
                "the message has a key `{name}`, and the source adds a column of that name; take that column \
                 out of the source's `columns`"
            );
            let error = Error::new(ErrorKind::Invalid, cause);
            self.refusal = Some(ColumnRefusal { error, id: ROW, path: name.into(), info, found: None });
            return Err(ParseFailure::Refused);
        }
        if parent == ROW && name == RESCUED_COLUMN && self.rescued.is_some() {
            return self.add_column(ColumnInfo { key_state: KeyState::AlwaysRescued, ..info });
        }
        self.add_column(info)
    }

    fn add_column(&mut self, info: ColumnInfo) -> ParseResult {
        let parent = info.parent;
        let id = self.tree.add(info);
        self.tree.adopt_pin(id);
        if id > self.max_columns {
            let advice = match parent {
                ROW => String::new(),
                _ => format!("; if the keys of `{}` are data, pin it to `json`", self.path_for_error(parent)),
            };
            let cause = format!("is one more than max_columns ({}) allows{advice}", self.max_columns);
            let failure = self.refuse(ErrorKind::Limit, id, None, &cause);
            if let Some(refusal) = &mut self.refusal {
                refusal.error = refusal.error.clone().with_key("limits.max_columns");
            }
            return failure;
        }
        if self.tree.cells > self.max_cells { Err(ParseFailure::Cells) } else { Ok(id) }
    }

    fn path_for_error(&self, id: usize) -> String {
        self.tree.path_within(id, usize::MAX).map(|path| excerpt(&path.to_string())).unwrap_or_default()
    }

    pub(super) fn refuse(
        &mut self,
        kind: ErrorKind,
        id: usize,
        found: Option<JsonKind>,
        cause: &str,
    ) -> ParseResult {
        let (path, info) = (self.path_for_error(id), self.tree.columns[id].info.clone());
        let error = Error::new(kind, format!("column `{path}` {cause}"));
        self.refusal = Some(ColumnRefusal { error, id, path, info, found });
        Err(ParseFailure::Refused)
    }

    /// Refuses a value of the kind `found`. `reason` is empty, or says why the column cannot widen to hold
    /// the value.
    pub(super) fn conflict(&mut self, id: usize, found: JsonKind, reason: &str) -> ParseResult {
        let info = &self.tree.columns[id].info;
        let folder = if info.origin == TypeOrigin::Earlier { " and write to a new folder" } else { "" };
        let cause =
            format!("{}, but this value is {}{reason}; {ADVICE}{folder}", describe(info), name(found));
        self.refuse(ErrorKind::Conflict, id, Some(found), &cause)
    }

    /// Gives a column that has had only nulls the type that it has in earlier rows. Returns whether there is
    /// such a type.
    fn follow_earlier_rows(&mut self, id: usize) -> ParseResult<bool> {
        let hints = &self.tree.types().hints;
        let Some(hint) = self.tree.path_within(id, hints.longest).and_then(|path| hints.earlier(&path))
        else {
            return Ok(false);
        };
        hint.apply(self.tree.change(id), TypeOrigin::Earlier);
        self.tree.columns[id].clear();
        if hint.kind == JsonKind::List {
            self.add_column(ColumnInfo::unknown(id, "item"))?;
        }
        Ok(true)
    }

    /// Appends a value that the fast path has declined, and returns the offset after the value.
    #[inline(never)]
    pub(super) fn unexpected_value(
        &mut self,
        bytes: &[u8],
        at: usize,
        id: usize,
        row: usize,
        depth: usize,
    ) -> ParseResult {
        let start = self.skip_space(bytes, at);
        if start > at {
            return self.value(bytes, start, id, row, depth);
        } else if self.rescued.is_none() {
            return self.learn_value(bytes, at, id, row, depth);
        }
        if self.tree.columns[id].info.key_state != KeyState::AlwaysRescued {
            // A conflict inside a nested value has already been rescued, so a conflict here is this column's
            // own.
            let is_conflict = |refusal: &mut ColumnRefusal| refusal.error.kind() == ErrorKind::Conflict;
            match self.learn_value(bytes, at, id, row, depth) {
                Err(ParseFailure::Refused) if self.refusal.take_if(is_conflict).is_some() => {}
                outcome => return outcome,
            }
        }
        self.rescue(bytes, at, id, row, depth)
    }

    /// Rescues the value at `at`, and gives the column `id` a null in its place.
    fn rescue(&mut self, bytes: &[u8], at: usize, id: usize, row: usize, depth: usize) -> ParseResult {
        let end =
            syntax::skip_value(bytes, at, depth, &mut self.scratch).map_err(|_| ParseFailure::Syntax)?;
        self.tree.columns[id].pad(row + 1);
        let size = self.rescued.as_mut().map_or(0, |rescued| rescued.add(&self.tree, id, &bytes[at..end]));
        if size > self.max_rescued_bytes { Err(ParseFailure::RescuedBytes) } else { Ok(end) }
    }

    #[inline(always)]
    fn learn_value(&mut self, bytes: &[u8], at: usize, id: usize, row: usize, depth: usize) -> ParseResult {
        if self.tree.columns[id].info.kind == JsonKind::Null && self.follow_earlier_rows(id)? {
            return self.value(bytes, at, id, row, depth);
        }
        let column = &mut self.tree.columns[id];
        if column.info.kind == JsonKind::Json {
            let end =
                syntax::skip_value(bytes, at, depth, &mut self.scratch).map_err(|_| ParseFailure::Syntax)?;
            syntax::append_compact(&bytes[at..end], &mut column.text);
            column.end_text();
            return Ok(end);
        }
        if let Some(pin) = column.info.pin {
            return self.convert(bytes, at, id, pin);
        }
        let Some(found) = kind_of(byte(bytes, at)) else {
            let number = JsonNumber::read(bytes, at).ok_or(ParseFailure::Syntax)?;
            self.number(number, id, row)?;
            return Ok(at + number.text().len());
        };
        match column.info.kind {
            JsonKind::Null => self.tree.set_kind(id, found, 0),
            // The fast path declines a value of the right kind only if the value is malformed.
            same if same == found => return Err(ParseFailure::Syntax),
            _ => return self.conflict(id, found, ""),
        }
        if found == JsonKind::List {
            self.add_column(ColumnInfo::unknown(id, "item"))?;
        }
        self.value(bytes, at, id, row, depth)
    }

    /// Appends a number, and widens the column first if the number requires it.
    fn number(&mut self, number: JsonNumber<'_>, id: usize, row: usize) -> ParseResult {
        let ColumnInfo { kind, mut seen, .. } = self.tree.columns[id].info;
        let integer = number.text().parse::<i128>().ok();
        let integer = integer.filter(|value| (i64::MIN.into()..=u64::MAX.into()).contains(value));
        let found = match integer {
            Some(value) if value > i64::MAX.into() => JsonKind::UInt64,
            Some(_) => JsonKind::Int64,
            None => JsonKind::Float64,
        };
        let text = || excerpt(number.text());
        let (kind, bits) = match (kind, integer) {
            (JsonKind::Null | JsonKind::Int64 | JsonKind::UInt64, Some(value)) => {
                if value < 0 {
                    seen |= NEGATIVE;
                }
                if value as f64 as i128 != value {
                    seen |= INEXACT;
                }
                let unsigned = kind == JsonKind::UInt64 || found == JsonKind::UInt64;
                if unsigned && seen & NEGATIVE != 0 {
                    return self.conflict(
                        id,
                        found,
                        ", and neither holds both negative and such large integers",
                    );
                }
                (if unsigned { JsonKind::UInt64 } else { JsonKind::Int64 }, value as u64)
            }
            (JsonKind::Null | JsonKind::Int64 | JsonKind::UInt64, None) if number.is_integer() => {
                let cause =
                    format!("gets {}, which fits no 64-bit integer; pin it to a decimal or `json`", text());
                return self.refuse(ErrorKind::Conflict, id, None, &cause);
            }
            (JsonKind::Int64 | JsonKind::UInt64, None) if seen & INEXACT != 0 => {
                return self.conflict(id, found, ", which would round an earlier integer");
            }
            (JsonKind::Null | JsonKind::Int64 | JsonKind::UInt64 | JsonKind::Float64, _) => {
                match number.to_f64() {
                    Some(value) => (JsonKind::Float64, value.to_bits()),
                    None if integer.is_some() => return self.conflict(id, found, ", and would be rounded"),
                    None => {
                        let cause = format!("gets {}, which Float64 cannot hold; {ADVICE}", text());
                        return self.refuse(ErrorKind::Conflict, id, None, &cause);
                    }
                }
            }
            _ => return self.conflict(id, found, ""),
        };
        self.tree.set_kind(id, kind, seen);
        let column = &mut self.tree.columns[id];
        column.pad(row);
        column.push(bits);
        Ok(id)
    }
}
