//! The text that JSON sinks write for a row that was decoded from JSON.
//!
//! Columns cannot tell a null from a missing key, and they round a fraction to the nearest float. So each row
//! carries its message's own text, which is changed only where necessary:
//!
//! ```text
//! message ─► made standard, if it has ─► pinned values replaced ─► the source's columns added
//!            line breaks or NaN, or      by those of their columns
//!            was rewritten
//! ```

use std::borrow::Cow;
use std::collections::BTreeMap;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryArray, RecordBatch};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::{DataType, Field};
use memchr::memmem::Finder;
use millpond_core::{Error, ErrorKind, Result, metadata};
use serde::de::IgnoredAny;

use super::value::{ColumnEncoder, ObjectEncoder};
use crate::json::decode::standardise;

/// A message that became a row.
pub(crate) struct OriginalMessage<'a> {
    pub(crate) text: &'a [u8],
    /// Whether the decoder had to change the message, because of a duplicate key or a lone surrogate.
    pub(crate) was_rewritten: bool,
}

/// Returns one line of JSON for each row of `rows`, the batch that was decoded from `messages`.
///
/// `bytes` holds all the messages. `pinned` has the field indices that lead to each pinned column. The last
/// `added` columns were added by the source.
pub(crate) fn json_text<'a>(
    bytes: &[u8],
    messages: impl Iterator<Item = OriginalMessage<'a>>,
    rows: &RecordBatch,
    pinned: &[Vec<usize>],
    added: usize,
) -> Result<BinaryArray> {
    let fields = rows.schema_ref().fields();
    let first_added = rows.num_columns() - added;
    // The hidden column of a Kafka source comes last, and is not written.
    let end = metadata::kafka_message_index(rows.schema_ref()).unwrap_or(fields.len());
    let mut added = ObjectEncoder::new(&fields[first_added..end].into(), &rows.columns()[first_added..end])?;
    let mut pinned =
        PinnedValues::members(fields, rows.columns(), pinned.iter().map(Vec::as_slice).collect())?;
    // Most input has neither word anywhere, which saves searching each message.
    let mut words = Vec::from(["NaN", "Infinity"].map(Finder::new));
    words.retain(|word| word.find(bytes).is_some());

    let (mut out, mut offsets) = (Vec::with_capacity(bytes.len()), Vec::with_capacity(rows.num_rows() + 1));
    let mut present = NullBufferBuilder::new(rows.num_rows());
    offsets.push(0);
    for (row, message) in messages.enumerate() {
        let (start, mut text) = (out.len(), Cow::Borrowed(message.text.trim_ascii()));
        if message.was_rewritten
            || memchr::memchr2(b'\n', b'\r', &text).is_some()
            || words.iter().any(|word| word.find(&text).is_some())
        {
            text = standardise(&text, usize::MAX)?.into();
        }
        let mut copy = PinnedValueReplacer { text: &text, at: 0, copied: 0, out: &mut out };
        if let Some(pinned) = &mut pinned {
            copy.value(pinned, row)
                .ok_or_else(|| Error::new(ErrorKind::Invalid, "a message does not match its own row"))?;
        }
        copy.copy_up_to(text.len());
        if first_added < end {
            add_members(&mut added, row, start, &mut out);
        }
        // Arrow's offsets have 31 bits. A row past that limit gets a null, and the sink encodes the row's
        // columns.
        let fits = i32::try_from(out.len()).is_ok();
        out.truncate(if fits { out.len() } else { start });
        present.append(fits);
        offsets.push(out.len() as i32);
    }
    Ok(BinaryArray::new(OffsetBuffer::new(offsets.into()), out.into(), present.finish()))
}

/// Adds the members of `added` to the JSON object that starts at `out[start]` and ends `out`.
fn add_members(added: &mut ObjectEncoder<'_>, row: usize, start: usize, out: &mut Vec<u8>) {
    // The closing brace goes, and the opening brace of the added object becomes a comma if one is needed.
    out.pop();
    let joint = out.len();
    let was_empty = out[start..].trim_ascii_end() == b"{";
    added.write(row, out);
    if was_empty || out[joint..] == *b"{}" {
        out.remove(joint);
    } else {
        out[joint] = b',';
    }
}

/// A tree that leads from a row to the values that pins convert.
enum PinnedValues<'a> {
    Value(ColumnEncoder<'a>),
    Members(BTreeMap<&'a [u8], Self>),
    /// The offsets of the lists, and their items.
    Items(&'a [i32], Box<Self>),
}

impl<'a> PinnedValues<'a> {
    fn members(
        fields: &'a [arrow_schema::FieldRef],
        columns: &'a [ArrayRef],
        paths: Vec<&[usize]>,
    ) -> Result<Option<Self>> {
        let mut by_field = BTreeMap::<usize, Vec<&[usize]>>::new();
        for (index, rest) in paths.into_iter().filter_map(<[usize]>::split_first) {
            by_field.entry(*index).or_default().push(rest);
        }
        let mut members = BTreeMap::new();
        for (index, paths) in by_field {
            let name = fields[index].name().as_bytes();
            members.extend(Self::of(&fields[index], &columns[index], paths)?.map(|pinned| (name, pinned)));
        }
        Ok((!members.is_empty()).then_some(Self::Members(members)))
    }

    /// Returns `None` if no value under `field` is converted.
    fn of(field: &'a Field, column: &'a ArrayRef, paths: Vec<&[usize]>) -> Result<Option<Self>> {
        Ok(match column.data_type() {
            // The pins `text`, `json` and `bool` keep a value as it is.
            DataType::Utf8 | DataType::Boolean => None,
            DataType::Struct(fields) => Self::members(fields, column.as_struct().columns(), paths)?,
            DataType::List(item) => {
                let (lists, paths) = (column.as_list::<i32>(), paths.iter().filter_map(|path| path.get(1..)));
                let items = Self::of(item, lists.values(), paths.collect())?;
                items.map(|items| Self::Items(lists.value_offsets(), Box::new(items)))
            }
            _ => Some(Self::Value(ColumnEncoder::new(field, column)?)),
        })
    }
}

/// Walks through valid JSON, and copies it with its pinned values replaced.
struct PinnedValueReplacer<'a> {
    text: &'a [u8],
    at: usize,
    /// The text before this offset has been copied to `out` or replaced.
    copied: usize,
    out: &'a mut Vec<u8>,
}

impl<'a> PinnedValueReplacer<'a> {
    fn copy_up_to(&mut self, end: usize) {
        self.out.extend_from_slice(&self.text[self.copied..end]);
    }

    /// Moves to the next value, key or closing bracket, and returns its first byte.
    fn next(&mut self) -> Option<u8> {
        let is_between = |byte: &u8| byte.is_ascii_whitespace() || matches!(byte, b',' | b':');
        self.at += self.text[self.at..].iter().position(|byte| !is_between(byte))?;
        Some(self.text[self.at])
    }

    /// Moves past the value or the key at the current offset, and returns its text.
    fn skip_token(&mut self) -> Option<&'a [u8]> {
        let rest = &self.text[self.at..];
        let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        self.at += values.byte_offset();
        Some(&rest[..values.byte_offset()])
    }

    /// Moves past the next value, which has the index `row` in its column, and replaces the pinned values in
    /// it.
    fn value(&mut self, pinned: &mut PinnedValues<'_>, row: usize) -> Option<()> {
        match (self.next()?, pinned) {
            (b'{', PinnedValues::Members(members)) => {
                self.at += 1;
                while self.next()? != b'}' {
                    match members.get_mut(&*unquoted(self.skip_token()?)?) {
                        Some(pinned) => self.value(pinned, row)?,
                        None => _ = self.skip_value()?,
                    }
                }
                self.at += 1;
            }
            (b'[', PinnedValues::Items(offsets, items)) => {
                self.at += 1;
                (offsets[row]..offsets[row + 1]).try_for_each(|item| self.value(items, item as usize))?;
                self.next()?;
                self.at += 1;
            }
            // Where the column is null, the message has a null too, or a value that was rescued.
            (_, PinnedValues::Value(column)) if column.is_valid(row) => {
                self.copy_up_to(self.at);
                column.write(row, self.out);
                self.skip_token()?;
                self.copied = self.at;
            }
            _ => _ = self.skip_token()?,
        }
        Some(())
    }

    fn skip_value(&mut self) -> Option<&'a [u8]> {
        self.next()?;
        self.skip_token()
    }
}

fn unquoted(key: &[u8]) -> Option<Cow<'_, [u8]>> {
    if key.contains(&b'\\') {
        return serde_json::from_slice::<String>(key).ok().map(|key| key.into_bytes().into());
    }
    key.get(1..key.len() - 1).map(Cow::Borrowed)
}
