//! New keys, and values that do not fit their column as it stands: it learns, widens or refuses.

use millpond_core::metadata::RESCUED_COLUMN;
use millpond_core::{Error, ErrorKind};

use super::number::Number;
use super::parse::{Parsed, Parser, Stop};
use super::scan::byte;
use super::syntax;
use super::tree::ROW;
use super::types::{INEXACT, Kind, NEGATIVE, Origin, Presence, Shape};

const ADVICE: &str = "to keep such rows, set `on_conflict: rescue`, or pin the column to `json`";

/// Why a message was refused, as things stood before it was taken back.
pub(super) struct Refusal {
    pub(super) error: Error,
    pub(super) id: usize,
    pub(super) path: String,
    pub(super) shape: Shape,
    /// The kind of the value, if the column's type is what refused it.
    pub(super) found: Option<Kind>,
}

/// A column's type under Arrow's name for it.
pub(super) fn type_name(shape: &Shape) -> String {
    shape.given_type().map_or_else(|| name(shape.kind), |given| given.to_string())
}

/// What is said of a column's type in an error, such as "is pinned to Int8".
pub(super) fn describe(shape: &Shape) -> String {
    match shape.origin {
        Origin::Pin(_) => format!("is pinned to {}", type_name(shape)),
        Origin::Earlier => format!("is {} in the rows already written", type_name(shape)),
        Origin::Learned | Origin::AbovePin => format!("is {}", type_name(shape)),
    }
}

/// The kind that a value starting with `first` would give a new column, unless it is a number.
pub(super) fn kind_of(first: u8) -> Option<Kind> {
    match first {
        b'"' => Some(Kind::Utf8),
        b't' | b'f' => Some(Kind::Bool),
        b'{' => Some(Kind::Struct),
        b'[' => Some(Kind::List),
        _ => None,
    }
}

/// A kind under Arrow's name for it.
fn name(kind: Kind) -> String {
    if kind == Kind::Bool { "Boolean".into() } else { format!("{kind:?}") }
}

/// The start of a text that may be very long.
pub(super) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(200) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

impl Parser {
    /// Adds a column for the key in `scratch`.
    #[cold]
    pub(super) fn add_key(&mut self, parent: usize) -> Parsed {
        let name = str::from_utf8(&self.scratch).map_err(|_| Stop::Syntax)?;
        let shape = Shape::unknown(parent, name);
        if parent == ROW && self.reserved.iter().any(|reserved| reserved == name) {
            let cause = format!("the message has a key `{name}`, and the source adds a column of that name");
            let error = Error::new(ErrorKind::Invalid, cause);
            self.refusal = Some(Refusal { error, id: ROW, path: name.into(), shape, found: None });
            return Err(Stop::Refused);
        }
        let is_displaced = parent == ROW && name == RESCUED_COLUMN && self.rescued.is_some();
        self.add_column(if is_displaced { Shape { presence: Presence::Displaced, ..shape } } else { shape })
    }

    fn add_column(&mut self, shape: Shape) -> Parsed {
        let parent = shape.parent;
        let id = self.tree.add(shape);
        self.tree.adopt_pin(id);
        if id > self.max_columns {
            let advice = match parent {
                0 => String::new(),
                _ => format!("; if the keys of `{}` are data, pin it to `json`", self.spell(parent)),
            };
            let cause = format!("is one more than max_columns ({}) allows{advice}", self.max_columns);
            let stop = self.refuse(ErrorKind::Limit, id, None, &cause);
            if let Some(refusal) = &mut self.refusal {
                refusal.error = refusal.error.clone().with_key("limits.max_columns");
            }
            return stop;
        }
        if self.tree.cells > self.max_cells { Err(Stop::Cells) } else { Ok(id) }
    }

    fn spell(&self, id: usize) -> String {
        self.tree.path_within(id, usize::MAX).map(|path| excerpt(&path.to_string())).unwrap_or_default()
    }

    pub(super) fn refuse(&mut self, kind: ErrorKind, id: usize, found: Option<Kind>, cause: &str) -> Parsed {
        let (path, shape) = (self.spell(id), self.tree.columns[id].shape.clone());
        let error = Error::new(kind, format!("column `{path}` {cause}"));
        self.refusal = Some(Refusal { error, id, path, shape, found });
        Err(Stop::Refused)
    }

    /// Refuses a value of the kind `found`. `since` says why neither kind can take in the other.
    pub(super) fn conflict(&mut self, id: usize, found: Kind, since: &str) -> Parsed {
        let shape = &self.tree.columns[id].shape;
        let folder = if shape.origin == Origin::Earlier { " and write to a new folder" } else { "" };
        let cause =
            format!("{}, but this value is {}{since}; {ADVICE}{folder}", describe(shape), name(found));
        self.refuse(ErrorKind::Conflict, id, Some(found), &cause)
    }

    /// Gives a column that has had only nulls the type that it has in earlier rows, if it has one.
    fn follow_earlier_rows(&mut self, id: usize) -> Parsed<bool> {
        let guide = &self.tree.types().guide;
        let Some(expected) = self.tree.path_within(id, guide.longest).and_then(|path| guide.earlier(&path))
        else {
            return Ok(false);
        };
        expected.apply(self.tree.change(id), Origin::Earlier);
        self.tree.columns[id].clear();
        if expected.kind == Kind::List {
            self.add_column(Shape::unknown(id, "item"))?;
        }
        Ok(true)
    }

    #[inline(never)]
    pub(super) fn unexpected_value(
        &mut self,
        bytes: &[u8],
        at: usize,
        id: usize,
        row: usize,
        depth: usize,
    ) -> Parsed {
        let start = self.skip_space(bytes, at);
        if start > at {
            return self.value(bytes, start, id, row, depth);
        } else if self.rescued.is_none() {
            return self.learn_value(bytes, at, id, row, depth);
        }
        if self.tree.columns[id].shape.presence != Presence::Displaced {
            // A conflict further down has been rescued there, so this one is the column's own.
            let is_conflict = |refusal: &mut Refusal| refusal.error.kind() == ErrorKind::Conflict;
            match self.learn_value(bytes, at, id, row, depth) {
                Err(Stop::Refused) if self.refusal.take_if(is_conflict).is_some() => {}
                outcome => return outcome,
            }
        }
        self.rescue(bytes, at, id, row, depth)
    }

    /// Gives the column `id` a null in place of the value at `at`, which goes to the rescued ones.
    fn rescue(&mut self, bytes: &[u8], at: usize, id: usize, row: usize, depth: usize) -> Parsed {
        let end = syntax::skip_value(bytes, at, depth, &mut self.scratch).map_err(|_| Stop::Syntax)?;
        self.tree.columns[id].pad(row + 1);
        let size = self.rescued.as_mut().map_or(0, |rescued| rescued.add(&self.tree, id, &bytes[at..end]));
        if size > self.max_rescued_bytes { Err(Stop::RescuedBytes) } else { Ok(end) }
    }

    #[inline(always)]
    fn learn_value(&mut self, bytes: &[u8], at: usize, id: usize, row: usize, depth: usize) -> Parsed {
        if self.tree.columns[id].shape.kind == Kind::Null && self.follow_earlier_rows(id)? {
            return self.value(bytes, at, id, row, depth);
        }
        let column = &mut self.tree.columns[id];
        if column.shape.kind == Kind::Json {
            let end = syntax::skip_value(bytes, at, depth, &mut self.scratch).map_err(|_| Stop::Syntax)?;
            syntax::append_compact(&bytes[at..end], &mut column.text);
            column.end_text();
            return Ok(end);
        }
        if let Some(pin) = column.shape.pin {
            return self.convert(bytes, at, id, pin);
        }
        let Some(found) = kind_of(byte(bytes, at)) else {
            let number = Number::read(bytes, at).ok_or(Stop::Syntax)?;
            self.number(number, id, row)?;
            return Ok(at + number.text().len());
        };
        match column.shape.kind {
            Kind::Null => self.tree.teach(id, found, 0),
            same if same == found => return Err(Stop::Syntax),
            _ => return self.conflict(id, found, ""),
        }
        if found == Kind::List {
            self.add_column(Shape::unknown(id, "item"))?;
        }
        self.value(bytes, at, id, row, depth)
    }

    fn number(&mut self, number: Number<'_>, id: usize, row: usize) -> Parsed {
        let Shape { kind, mut seen, .. } = self.tree.columns[id].shape;
        let integer = number.text().parse::<i128>().ok();
        let integer = integer.filter(|value| (i64::MIN.into()..=u64::MAX.into()).contains(value));
        let found = match integer {
            Some(value) if value > i64::MAX.into() => Kind::UInt64,
            Some(_) => Kind::Int64,
            None => Kind::Float64,
        };
        let text = || excerpt(number.text());
        let (kind, bits) = match (kind, integer) {
            (Kind::Null | Kind::Int64 | Kind::UInt64, Some(value)) => {
                seen |=
                    (u8::from(value < 0) * NEGATIVE) | (u8::from(value as f64 as i128 != value) * INEXACT);
                let unsigned = kind == Kind::UInt64 || found == Kind::UInt64;
                if unsigned && seen & NEGATIVE != 0 {
                    return self.conflict(
                        id,
                        found,
                        ", and neither holds both negative and such large integers",
                    );
                }
                (if unsigned { Kind::UInt64 } else { Kind::Int64 }, value as u64)
            }
            (Kind::Null | Kind::Int64 | Kind::UInt64, None) if number.is_integer() => {
                let cause =
                    format!("gets {}, which fits no 64-bit integer; pin it to a decimal or `json`", text());
                return self.refuse(ErrorKind::Conflict, id, None, &cause);
            }
            (Kind::Int64 | Kind::UInt64, None) if seen & INEXACT != 0 => {
                return self.conflict(id, found, ", which would round an earlier integer");
            }
            (Kind::Null | Kind::Int64 | Kind::UInt64 | Kind::Float64, _) => match number.to_f64() {
                Some(value) => (Kind::Float64, value.to_bits()),
                None if integer.is_some() => return self.conflict(id, found, ", and would be rounded"),
                None => {
                    let cause = format!("gets {}, which Float64 cannot hold; {ADVICE}", text());
                    return self.refuse(ErrorKind::Conflict, id, None, &cause);
                }
            },
            _ => return self.conflict(id, found, ""),
        };
        self.tree.teach(id, kind, seen);
        let column = &mut self.tree.columns[id];
        column.pad(row);
        column.push(bits);
        Ok(id)
    }
}
