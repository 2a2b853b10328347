//! Paths and topics that depend on the record.

use std::fmt::{self, Write};
use std::sync::Arc;

use arrow_array::RecordBatch;
use chrono::format::{Fixed, Item, Numeric, StrftimeItems};
use chrono::{DateTime, FixedOffset};

use super::escape::{NameSlot, separates};
use super::parse::FieldName;
use super::record::FieldAccess;
use super::{Escape, Record, Value};
use crate::{Error, Result, Time};

const MAX_BYTES: usize = 4 << 10;
const SECOND: i128 = 1_000_000_000;

/// Text with a record's values in it: `lake/{table}/day={timestamp:%F}/`.
///
/// `{table}` is the table's name, `{a.b}` a field, and `{a:FORMAT}` a time in `strftime`'s terms.
/// `{{` and `}}` are the braces themselves.
#[derive(Clone)]
pub struct Template(Arc<ParsedTemplate>);

struct ParsedTemplate {
    source: String,
    pieces: Vec<TemplatePiece>,
}

enum TemplatePiece {
    Literal(String),
    Table(NameSlot),
    Field { name: FieldName, format: Option<TimeFormat>, place: NameSlot },
}

/// A folder of a path that is named as Hive names a partition: `key=...`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FolderKey {
    /// The text before the `=`.
    pub key: String,
    /// The steps of the field's path, if the text after the `=` is exactly one field with no format.
    pub field: Option<Vec<String>>,
}

struct TimeFormat {
    items: Vec<Item<'static>>,
    /// The length in nanoseconds of the periods in which the format's output stays the same.
    grain: i128,
}

impl TimeFormat {
    fn parse(format: &str) -> Option<Self> {
        let items = StrftimeItems::new(format).parse_to_owned().ok().filter(|items| !items.is_empty())?;
        let grain = |item: &Item| match item {
            Item::Numeric(
                Numeric::Year | Numeric::YearMod100 | Numeric::Month | Numeric::Day | Numeric::Ordinal,
                _,
            ) => 86_400 * SECOND,
            Item::Numeric(Numeric::Hour, _) => 3600 * SECOND,
            Item::Numeric(Numeric::Minute, _) => 60 * SECOND,
            Item::Numeric(Numeric::Nanosecond, _) => 1,
            Item::Numeric(..) | Item::Fixed(Fixed::ShortMonthName | Fixed::LongMonthName) => SECOND,
            Item::Fixed(_) => 1,
            _ => 86_400 * SECOND,
        };
        let format = Self { grain: items.iter().map(grain).min()?, items };
        format.write(0, 0, &mut String::new()).map(|()| format)
    }

    fn write(&self, nanos: i128, offset: i32, out: &mut String) -> Option<()> {
        write!(out, "{}", date_time(nanos, offset)?.format_with_items(self.items.iter())).ok()
    }
}

fn date_time(nanos: i128, offset: i32) -> Option<DateTime<FixedOffset>> {
    let utc =
        DateTime::from_timestamp(nanos.div_euclid(SECOND).try_into().ok()?, nanos.rem_euclid(SECOND) as u32)?;
    Some(utc.with_timezone(&FixedOffset::east_opt(offset)?))
}

impl Template {
    /// Reads a template.
    pub fn parse(source: &str) -> Result<Self> {
        if source.len() > MAX_BYTES {
            return Err(Error::limit(format!(
                "the template has {} bytes, past the limit of {MAX_BYTES}",
                source.len()
            )));
        }
        let (mut pieces, mut literal, mut rest) = (Vec::new(), String::new(), source);
        while let Some(at) = rest.find(['{', '}']) {
            literal.push_str(&rest[..at]);
            rest = &rest[at..];
            if rest.starts_with("{{") || rest.starts_with("}}") {
                literal.push_str(&rest[..1]);
                rest = &rest[2..];
                continue;
            }
            let (piece, tail) = TemplatePiece::parse(rest).map_err(|cause| {
                let column = source[..source.len() - rest.len()].chars().count() + 1;
                Error::config(format!("at column {column} of the template {source:?}: {cause}"))
            })?;
            pieces.extend([TemplatePiece::Literal(std::mem::take(&mut literal)), piece]);
            rest = tail;
        }
        pieces.push(TemplatePiece::Literal(literal + rest));
        let mut start = 0;
        while start < pieces.len() {
            let starts_name = |piece: &TemplatePiece| piece.literal().contains('/');
            let end = (start + 1..pieces.len()).find(|&at| starts_name(&pieces[at])).unwrap_or(pieces.len());
            let after = pieces.get(end).and_then(|piece| piece.literal().find('/')).unwrap_or(0);
            place_values(&mut pieces[start..end], after);
            start = end;
        }
        for index in 0..pieces.len() {
            if is_partition_value(&pieces, index)
                && let TemplatePiece::Table(place) | TemplatePiece::Field { place, .. } = &mut pieces[index]
            {
                place.is_partition = true;
            }
        }
        Ok(Self(Arc::new(ParsedTemplate { source: source.into(), pieces })))
    }

    /// Fails if two records could get one path or topic, as `ab`, `c` and `a`, `bc` do from `{x}{y}`.
    pub fn check_names(&self) -> Result<()> {
        for stretch in self.0.pieces.split(|piece| separates(piece.literal())) {
            if stretch.iter().filter(|piece| piece.is_text()).count() > 1 {
                return Err(Error::config(format!(
                    "the template {self:?} has two fields with no sign between them; put `-` or `.` there"
                )));
            }
        }
        Ok(())
    }

    /// The text before the first value.
    pub fn prefix(&self) -> &str {
        self.0.pieces[0].literal()
    }

    /// Whether the template has no values, so that [`Self::prefix`] is its whole text.
    pub fn is_literal(&self) -> bool {
        self.0.pieces.len() == 1
    }

    /// Whether two rows of one table can give different texts.
    pub fn varies_by_row(&self) -> bool {
        self.0.pieces.iter().any(|piece| matches!(piece, TemplatePiece::Field { .. }))
    }

    /// The path's folders that are named `key=...`, in order. The name after the last `/` counts only
    /// if the path `ends_in_folder`.
    #[doc(hidden)]
    pub fn folder_keys(&self, ends_in_folder: bool) -> Vec<FolderKey> {
        let pieces = &self.0.pieces;
        // For each name, its text up to its first value, and the index of that value's piece.
        let mut names = vec![(String::new(), None)];
        for (index, piece) in pieces.iter().enumerate() {
            let mut text = piece.literal().to_owned();
            if let TemplatePiece::Field { format: Some(format), .. } = piece {
                // A format may have folders of its own, as `%Y/month=%m` does.
                format.write(0, 0, &mut text);
            } else if let (TemplatePiece::Table(_) | TemplatePiece::Field { .. }, Some((_, value))) =
                (piece, names.last_mut())
            {
                value.get_or_insert(index);
            }
            let mut parts = text.split('/');
            if let (Some(part), Some((start, None))) = (parts.next(), names.last_mut()) {
                start.push_str(part);
            }
            names.extend(parts.map(|part| (part.to_owned(), None)));
        }
        names.truncate(names.len() - usize::from(!ends_in_folder));
        let folder_key = |(start, value): (String, Option<usize>)| {
            let (key, _) = start.split_once('=').filter(|(key, _)| !key.is_empty())?;
            let field =
                match value.filter(|&index| is_partition_value(pieces, index)).map(|index| &pieces[index]) {
                    Some(TemplatePiece::Field { name, .. }) => Some(name.path.clone()),
                    _ => None,
                };
            Some(FolderKey { key: key.into(), field })
        };
        names.into_iter().filter_map(folder_key).collect()
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = &FieldName> {
        self.0
            .pieces
            .iter()
            .filter_map(|piece| if let TemplatePiece::Field { name, .. } = piece { Some(name) } else { None })
    }

    /// The path of each field. For a field with a time format, also the length in nanoseconds of the periods
    /// in which the format's output stays the same.
    #[doc(hidden)]
    pub fn fields_and_grains(&self) -> impl Iterator<Item = (&[String], Option<i128>)> {
        self.0.pieces.iter().filter_map(|piece| match piece {
            TemplatePiece::Field { name, format, .. } => {
                Some((&name.path[..], format.as_ref().map(|format| format.grain)))
            }
            _ => None,
        })
    }

    /// Compiles the template for the rows of one batch.
    pub fn bind<'a>(&'a self, table: &'a str, batch: &'a RecordBatch) -> BoundTemplate<'a> {
        let renderer = |piece: &TemplatePiece| match piece {
            TemplatePiece::Field { name, .. } => FieldRenderer {
                access: FieldAccess::new(batch.schema_ref(), &name.path),
                ..FieldRenderer::default()
            },
            _ => FieldRenderer::default(),
        };
        BoundTemplate {
            pieces: &self.0.pieces,
            renderers: self.0.pieces.iter().map(renderer).collect(),
            table,
            batch,
            text: String::new(),
            not_a_time: None,
        }
    }
}

/// Whether the piece at `index` is a value that follows `key=` and ends its name. Literals and values
/// alternate, so a literal, which may be empty, stands on each side of a value.
fn is_partition_value(pieces: &[TemplatePiece], index: usize) -> bool {
    if matches!(pieces[index], TemplatePiece::Literal(_)) {
        return false;
    }
    let (before, after) = (pieces[index - 1].literal(), pieces[index + 1].literal());
    let start = before.rsplit_once('/').map(|(_, start)| start).or((index == 1).then_some(before));
    let has_key = start
        .and_then(|start| start.split_once('='))
        .is_some_and(|(key, rest)| !key.is_empty() && rest.is_empty());
    has_key && (after.starts_with('/') || after.is_empty() && index + 2 == pieces.len())
}

/// Divides the room of one name among its values. The name starts in the first of `pieces`, and has `after`
/// more bytes past the last.
fn place_values(pieces: &mut [TemplatePiece], after: usize) {
    let literal_bytes = pieces.iter().filter_map(|piece| piece.literal().rsplit('/').next()).map(str::len);
    let values = pieces.iter().filter(|piece| !matches!(piece, TemplatePiece::Literal(_))).count();
    let shared = pieces.iter().filter(|piece| piece.is_text()).count() > 1;
    let room = NameSlot::new(values, literal_bytes.sum::<usize>() + after, shared);
    for piece in pieces {
        match piece {
            TemplatePiece::Literal(_) => {}
            TemplatePiece::Table(place) => {
                *place = room;
                place.shared = false;
            }
            TemplatePiece::Field { place, .. } => *place = room,
        }
    }
}

impl TemplatePiece {
    fn literal(&self) -> &str {
        if let Self::Literal(text) = self { text } else { "" }
    }

    /// Whether the piece is a field that may hold any text.
    fn is_text(&self) -> bool {
        matches!(self, Self::Field { format: None, .. })
    }

    fn parse(text: &str) -> Result<(Self, &str), &'static str> {
        let inside = text.strip_prefix('{').ok_or("a `}` closes nothing; write `}}` for the brace itself")?;
        if let Some(rest) = inside.strip_prefix("table}") {
            return Ok((Self::Table(NameSlot::default()), rest));
        }
        let (name, rest) = super::parse::path(inside)
            .ok_or("a field's name must follow `{`; write `{{` for the brace itself")?;
        let (format, rest) = rest.split_once('}').ok_or("a `{` is not closed")?;
        let format = match format.strip_prefix(':') {
            Some(format) => Some(
                TimeFormat::parse(format).ok_or("what follows `:` is not a time format such as %F or %H")?,
            ),
            None if format.is_empty() => None,
            None => return Err("a name with spaces or signs goes between backticks"),
        };
        Ok((Self::Field { name, format, place: NameSlot::default() }, rest))
    }
}

impl PartialEq for Template {
    fn eq(&self, other: &Self) -> bool {
        self.0.source == other.0.source
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.source)
    }
}

impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0.source, f)
    }
}

#[derive(Default)]
struct FieldRenderer {
    access: FieldAccess,
    /// The period and the offset of the time in `text`. Neighbouring rows mostly share them.
    time: Option<(i128, i32)>,
    text: String,
}

/// A template compiled for one batch.
pub struct BoundTemplate<'a> {
    pieces: &'a [TemplatePiece],
    renderers: Vec<FieldRenderer>,
    table: &'a str,
    batch: &'a RecordBatch,
    text: String,
    not_a_time: Option<&'a [String]>,
}

impl BoundTemplate<'_> {
    /// A field that has a time format, and that was neither a time nor null in some row so far.
    pub fn not_a_time(&self) -> Option<String> {
        self.not_a_time.map(|path| path.join("."))
    }

    /// The text for one row. It is `None` only if a field is null and `escape` is `Escape::None`.
    pub fn render(&mut self, row: usize, escape: Escape) -> Option<&str> {
        self.text.clear();
        for (piece, renderer) in self.pieces.iter().zip(&mut self.renderers) {
            match piece {
                TemplatePiece::Literal(text) => self.text.push_str(text),
                TemplatePiece::Table(place) => escape.write(self.table, *place, &mut self.text),
                TemplatePiece::Field { name, format, place } => {
                    let record = Record::new(self.table, self.batch, row);
                    let exact = format.is_none().then(|| record.exact_text(&renderer.access)).flatten();
                    let value =
                        exact.map_or_else(|| record.read(&renderer.access), |text| Value::Text(text.into()));
                    if format.as_ref().and_then(|format| renderer.format_time(&value, format)).is_some() {
                        // The format is the user's own, so its slashes make folders.
                        self.text.push_str(&renderer.text);
                    } else if let Some(text) = renderer.format_value(&value) {
                        self.not_a_time = format.as_ref().map(|_| &name.path[..]).or(self.not_a_time);
                        escape.write(text, *place, &mut self.text);
                    } else {
                        self.text.push_str(escape.null()?);
                    }
                }
            }
        }
        Some(&self.text)
    }
}

impl FieldRenderer {
    /// Formats a timestamp, or text that holds a time, into `text`.
    fn format_time(&mut self, value: &Value, format: &TimeFormat) -> Option<()> {
        let (nanos, offset) = match value {
            Value::Timestamp { nanos, utc_offset: offset } => (*nanos, offset.unwrap_or(0)),
            value => {
                Time::parse_iso(value.as_str()?).map(|time| (time.nanos.into(), time.offset.unwrap_or(0)))?
            }
        };
        let time = Some(((nanos + i128::from(offset) * SECOND).div_euclid(format.grain), offset));
        if self.time != time {
            self.time = None;
            self.text.clear();
            format.write(nanos, offset, &mut self.text)?;
            self.time = time;
        }
        Some(())
    }

    fn format_value<'v>(&'v mut self, value: &'v Value) -> Option<&'v str> {
        self.time = None;
        self.text.clear();
        let _ = match value {
            Value::Null | Value::Other => return None,
            Value::Text(text) => return Some(text),
            Value::Bool(value) => write!(self.text, "{value}"),
            Value::Integer(value) => write!(self.text, "{value}"),
            Value::Number(value) => write!(self.text, "{value}"),
            Value::Decimal(value) => write!(self.text, "{}", value.to_f64()),
            Value::Bytes(bytes) => bytes.iter().try_for_each(|byte| write!(self.text, "{byte:02x}")),
            Value::Timestamp { nanos, utc_offset: offset } => match date_time(*nanos, offset.unwrap_or(0)) {
                Some(time) => write!(self.text, "{}", time.format("%FT%T%.f")),
                None => write!(self.text, "{nanos}"),
            },
        };
        Some(&self.text)
    }
}
