//! One struct compiled: what to copy from it, and where each of its columns then lies.
//!
//! A struct that is inline and never null is merged into the plan of the struct around it. Any
//! other has a plan of its own.

use std::collections::HashMap;
use std::ops::Range;

use arrow_schema::DataType;

use super::field::Items;
use super::field::{FieldType, Form, Nulls, RawField, join};

/// A frame's length and the number of its layout.
pub(super) const HEADER: usize = 8;
pub(super) const WORD: usize = 8;
/// The top bit of an end.
pub(super) const NULL_END: u32 = 1 << 31;
/// Ends the list of words. The compiler does not unroll a loop that it cannot count, and the list
/// is too short for that to pay.
pub(super) const LAST_WORD: u32 = u32::MAX;
/// A larger item is never copied whole, padding and all.
const MAX_PACKED_BYTES: usize = 64 << 10;

/// A byte that says whether a value is null.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Flag {
    pub at: usize,
    pub zero_is_null: bool,
}

impl Flag {
    pub(super) fn of(nulls: Nulls) -> Option<Self> {
        match nulls {
            Nulls::ValidFlag(at) => Some(Self { at, zero_is_null: true }),
            Nulls::NullFlag(at) => Some(Self { at, zero_is_null: false }),
            Nulls::Never | Nulls::NullPointer => None,
        }
    }
}

/// Where a frame says where one of its parts lies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    pub end_at: usize,
    /// Where the first part starts. The others start where the one before ends.
    pub start: Option<usize>,
}

/// Where a column's value lies once it is staged.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Place {
    Fixed {
        at: usize,
        width: usize,
        flag: Option<Flag>,
    },
    Bool {
        at: usize,
        flag: Option<Flag>,
    },
    Part(Bounds),
    /// A fixed array inside a packed item.
    Array {
        at: usize,
        count: usize,
    },
    /// Nowhere, since its type has the value.
    Constant,
}

/// A field that is staged as one value.
#[derive(Debug)]
pub(crate) struct Column {
    /// With its offsets counted from the start of the plan's struct.
    pub field: RawField,
    pub data_type: DataType,
    /// Its dotted name in the plan's struct.
    pub(super) path: String,
    pub place: Place,
    /// The plan of what it holds, if that has fields.
    pub inner: Option<Plan>,
    /// The greatest magnitude that it may have, if its integer can hold a greater one.
    pub(super) largest: Option<u128>,
    /// An enum's values and their names, in the order of the values.
    names: Vec<(i128, String)>,
}

/// A field of a plan's struct.
#[derive(Debug)]
pub(crate) enum Node {
    /// An index into the plan's columns.
    Column(usize),
    /// A struct that is merged into the plan.
    Group(RawField, DataType, Vec<Node>),
}

/// How the encoder finds a part in the host's struct.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Source {
    Bytes(Form),
    /// Text in a `char[N]`.
    Terminated(usize),
    /// A fixed array of packed items that is never null, with its length in bytes.
    Packed(usize),
    /// What has a plan of its own. The column's type says more.
    Inner,
}

/// A part of a frame, with no more than the encoder needs for each row.
#[derive(Debug)]
pub(super) struct Part {
    pub offset: usize,
    /// Where a slice has its length.
    pub length_at: usize,
    pub source: Source,
    pub nulls: Nulls,
    pub column: usize,
}

/// Some 64-bit integers at fixed places in the host's struct, whose magnitude has a limit.
#[derive(Debug)]
pub(super) struct Limited {
    /// The first one's offset, and an offset that is past the last one's by at most `stride`.
    pub offsets: Range<usize>,
    pub stride: usize,
    pub largest: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    /// The size of the host's struct.
    pub size: usize,
    /// Whether the struct is staged as it lies, with no header. Only an item with no parts can be.
    pub is_packed: bool,
    /// The struct's offset of each word, made even in number, and then [`LAST_WORD`].
    pub(super) words: Box<[u32]>,
    pub(super) parts: Box<[Part]>,
    pub(super) ends_at: usize,
    /// The length of a staged struct without its parts.
    pub fixed_len: usize,
    pub columns: Vec<Column>,
    pub nodes: Vec<Node>,
    /// The columns whose values can be wrong.
    pub(super) suspects: Vec<usize>,
    /// Whether a value can be wrong even if all the text is ASCII.
    pub(super) is_always_verified: bool,
    /// All the values that can be wrong though the text is ASCII, if each is such an integer.
    pub(super) limited: Option<Vec<Limited>>,
    /// The frame that stands for a null struct: all zero and empty.
    pub(super) blank: Vec<u8>,
    /// The staged bytes that belong to no column.
    pub(super) padding: Vec<usize>,
    /// The columns that may have unset bytes, and share none with another.
    pub(super) maybe_unset: Vec<usize>,
}

impl Plan {
    /// The plan that stages a struct as a frame. Its fields must have been checked.
    pub(super) fn framed(fields: &[RawField], size: usize) -> Self {
        let plan = Self::flatten(fields, size).lay_out_frame();
        Self { limited: plan.find_limited(), ..plan }
    }

    fn find_limited(&self) -> Option<Vec<Limited>> {
        let mut found = Vec::new();
        // A column is one value at its offset, or one in each item of the array at `items`.
        let mut add = |column: &Column, items: Range<usize>, stride| match *column {
            Column { place: Place::Fixed { width: 8, flag: None, .. }, largest: Some(largest), .. } => {
                let offsets = items.start + column.field.offset..items.end;
                found.push(Limited { offsets, stride, largest: largest as u64 });
                Some(())
            }
            _ => None,
        };
        for column in self.suspects.iter().map(|&index| &self.columns[index]) {
            match (&column.inner, source(column)) {
                (None, _) if matches!(column.field.kind, FieldType::Text(_)) => {}
                (None, _) => add(column, 0..self.size, self.size)?,
                (Some(inner), _) if !inner.is_always_verified => {}
                (Some(inner), Some(Source::Packed(len))) => {
                    for &index in &inner.suspects {
                        add(
                            &inner.columns[index],
                            column.field.offset..column.field.offset + len,
                            inner.size,
                        )?;
                    }
                }
                (Some(_), _) => return None,
            }
        }
        Some(found)
    }

    fn flatten(fields: &[RawField], size: usize) -> Self {
        let mut plan = Self { size, ..Self::default() };
        plan.nodes = fields.iter().map(|field| plan.add(field.clone(), field.name.clone())).collect();
        plan
    }

    fn add(&mut self, field: RawField, path: String) -> Node {
        let data_type = field.arrow().data_type().clone();
        if let (FieldType::Struct { fields, .. }, Nulls::Never) = (&field.kind, field.nulls) {
            let add =
                |member: &RawField| self.add(member.clone().moved(field.offset), join(&path, &member.name));
            let nodes = fields.iter().map(add).collect();
            return Node::Group(field, data_type, nodes);
        }
        let inner = field.kind.members().map(|(fields, size)| Self::framed(fields, size));
        let inner = inner.or_else(|| Self::for_items(&field.kind, self.is_packed));
        let (largest, names) = (largest(&field), sorted_names(&field.kind));
        self.columns.push(Column { field, data_type, path, place: Place::Constant, inner, largest, names });
        Node::Column(self.columns.len() - 1)
    }

    /// The plan of each item of a list or a map. Inside a packed item, the items are packed too.
    fn for_items(kind: &FieldType, is_in_packed: bool) -> Option<Self> {
        let ((_, size), item) = (kind.items()?, kind.item()?);
        let is_dense = |used: usize| size <= MAX_PACKED_BYTES.min(used.saturating_mul(4).saturating_add(16));
        let is_packed = is_in_packed || packed_bytes(&item).is_some_and(is_dense);
        let mut plan = Self { size, is_packed, ..Self::default() };
        plan.nodes = vec![plan.add(item, String::new())];
        if !is_packed {
            return Some(plan.lay_out_frame());
        }
        for column in &mut plan.columns {
            column.place = match column.field.kind.items() {
                Some((Items::Array(count), _)) => Place::Array { at: column.field.offset, count },
                _ => fixed_place(&column.field, |offset, _| offset),
            };
        }
        plan.fixed_len = size;
        Some(plan.survey(0..size))
    }

    /// Chooses the words and the parts, and gives each column its place.
    fn lay_out_frame(mut self) -> Self {
        let fixed = self.columns.iter().filter(|column| source(column).is_none()).map(|column| &column.field);
        let (words, copied_to) = cover(fixed, self.size);
        let in_frame = |offset, width| HEADER + copied_to[&(offset, width)];
        self.ends_at = HEADER + words.len() * WORD;
        self.fixed_len = self.ends_at + 4 * self.columns.iter().filter_map(source).count();
        self.blank = vec![0; self.fixed_len];
        let mut parts = Vec::new();
        for (index, column) in self.columns.iter_mut().enumerate() {
            let Some(source) = source(column) else {
                column.place = fixed_place(&column.field, in_frame);
                continue;
            };
            let end_at = self.ends_at + 4 * parts.len();
            column.place = Place::Part(Bounds { end_at, start: parts.is_empty().then_some(self.fixed_len) });
            let RawField { offset, nulls, .. } = column.field;
            let length_at = match column.field.kind.form() {
                Some(Form::Counted(at)) => at,
                _ => offset + size_of::<usize>(),
            };
            parts.push(Part { offset, length_at, source, nulls, column: index });
            self.blank.extend_from_slice(column.blank());
            let end = self.blank.len() as u32;
            self.blank[end_at..][..4].copy_from_slice(&end.to_ne_bytes());
        }
        let len = self.blank.len() as u32;
        self.blank[..4].copy_from_slice(&len.to_ne_bytes());
        // A word too many lands where the ends or the slack are, and is written over.
        let filler = (words.len() % 2 == 1).then_some(0);
        self.words = words.iter().map(|&offset| offset as u32).chain(filler).chain([LAST_WORD]).collect();
        self.parts = parts.into();
        let words = HEADER..self.ends_at;
        self.survey(words)
    }

    /// Finds what must be verified, and which of the `copied` bytes the host may have left unset.
    fn survey(mut self, copied: Range<usize>) -> Self {
        let mut users = vec![0u32; copied.end];
        for (bytes, flag) in self.columns.iter().filter_map(Column::fixed_bytes) {
            bytes.chain(flag.map(|flag| flag.at)).for_each(|byte| users[byte] += 1);
        }
        self.padding = copied.filter(|&byte| users[byte] == 0).collect();
        for (index, column) in self.columns.iter().enumerate() {
            let inner = column.inner.as_ref();
            let holds_unset =
                inner.is_some_and(|inner| !inner.padding.is_empty() || !inner.maybe_unset.is_empty());
            let (bytes, flag) = column.fixed_bytes().unwrap_or_default();
            if (flag.is_some() || holds_unset) && users[bytes].iter().all(|&count| count == 1) {
                self.maybe_unset.push(index);
            }
            let is_always = matches!(column.field.kind, FieldType::Json(_))
                || column.largest.is_some()
                || inner.is_some_and(|inner| inner.is_always_verified);
            let has_text = matches!(column.field.kind, FieldType::Text(_))
                || inner.is_some_and(|inner| !inner.suspects.is_empty());
            self.is_always_verified |= is_always;
            self.suspects.extend((is_always || has_text).then_some(index));
        }
        self
    }
}

impl Column {
    pub(crate) fn is_nullable(&self) -> bool {
        self.field.nulls != Nulls::Never
    }

    /// The name of an enum's value, if it has one.
    #[inline]
    pub(crate) fn name_of(&self, value: i128) -> Option<&str> {
        let index = self.names.binary_search_by_key(&value, |(value, _)| *value).ok()?;
        Some(&self.names[index].1)
    }

    /// What its part holds where it is null. A struct's columns need a value even then.
    pub(super) fn blank(&self) -> &[u8] {
        self.inner.as_ref().filter(|_| self.field.kind.members().is_some()).map_or(&[], |inner| &inner.blank)
    }

    /// Its staged bytes and its flag, if they lie at a fixed place.
    pub(super) fn fixed_bytes(&self) -> Option<(Range<usize>, Option<Flag>)> {
        match self.place {
            Place::Fixed { at, width, flag } => Some((at..at + width, flag)),
            Place::Bool { at, flag } => Some((at..at + 1, flag)),
            Place::Array { at, .. } => Some((at..at + self.field.kind.width(), None)),
            Place::Part(_) | Place::Constant => None,
        }
    }
}

/// How a column is found, if it is a part of its frame.
fn source(column: &Column) -> Option<Source> {
    match column.field.kind {
        FieldType::Text(Form::Array(len)) | FieldType::Json(Form::Array(len)) => {
            Some(Source::Terminated(len))
        }
        FieldType::List { items: Items::Array(count), stride, .. }
            if !column.is_nullable() && column.inner.as_ref().is_some_and(|inner| inner.is_packed) =>
        {
            Some(Source::Packed(count * stride))
        }
        _ if column.inner.is_some() => Some(Source::Inner),
        ref kind if matches!(kind.form(), Some(Form::Counted(_))) => Some(Source::Bytes(Form::Slice)),
        ref kind => kind.form().map(Source::Bytes),
    }
}

/// `staged` says where the bytes of an offset and a width go.
fn fixed_place(field: &RawField, staged: impl Fn(usize, usize) -> usize) -> Place {
    let flag = || Flag::of(field.nulls).map(|flag| Flag { at: staged(flag.at, 1), ..flag });
    match &field.kind {
        FieldType::Constant(_) | FieldType::Null => Place::Constant,
        FieldType::Bool => Place::Bool { at: staged(field.offset, 1), flag: flag() },
        kind => Place::Fixed { at: staged(field.offset, kind.width()), width: kind.width(), flag: flag() },
    }
}

/// The struct's offsets of a few words that hold each of `fields` and each flag whole. With them comes
/// where a copy of those words has each value, by its offset and width.
fn cover<'a>(
    fields: impl Iterator<Item = &'a RawField>,
    size: usize,
) -> (Vec<usize>, HashMap<(usize, usize), usize>) {
    let spans = fields.flat_map(|field| {
        [Some((field.offset, field.kind.width())), Flag::of(field.nulls).map(|flag| (flag.at, 1))]
    });
    let mut spans = Vec::from_iter(spans.flatten().filter(|&(_, width)| width > 0));
    spans.sort_unstable();
    let (mut words, mut copied_to) = (Vec::new(), HashMap::new());
    // The last run of bytes that the words copy all in a row. The spans come in order, so no other matters.
    let mut run = 0..0;
    for (offset, width) in spans {
        if offset + width > run.end {
            run.start = offset.min(size.saturating_sub(WORD));
            run.end = run.start + (offset + width - run.start).next_multiple_of(WORD);
            words.extend(run.clone().step_by(WORD));
        }
        copied_to.insert((offset, width), words.len() * WORD - (run.end - offset));
    }
    (words, copied_to)
}

/// The bytes of a field that hold values, if a copy of its own bytes says everything.
fn packed_bytes(field: &RawField) -> Option<usize> {
    let is_never_null = field.nulls == Nulls::Never;
    match &field.kind {
        FieldType::Struct { fields, .. } if is_never_null => fields.iter().map(packed_bytes).sum(),
        FieldType::List { items: Items::Array(count), item, .. } if is_never_null => {
            packed_bytes(item)?.checked_mul(*count)
        }
        kind if kind.form().is_some() || kind.members().is_some() || kind.items().is_some() => None,
        kind => Some(kind.width()),
    }
}

fn sorted_names(kind: &FieldType) -> Vec<(i128, String)> {
    let FieldType::Enum { integer, names } = kind else { return Vec::new() };
    let mut names = Vec::from_iter(names.iter().map(|(value, name)| (integer.fit(*value), name.clone())));
    names.sort_by_key(|(value, _)| *value);
    names.dedup_by_key(|(value, _)| *value);
    names
}

fn largest(field: &RawField) -> Option<u128> {
    match field.kind {
        FieldType::Decimal64 { precision: 19, .. } => None,
        FieldType::Decimal64 { precision, .. } | FieldType::Decimal128 { precision, .. } => {
            Some(10u128.pow(precision.into()) - 1)
        }
        _ => (field.notes.saturates && field.kind.width() == 8).then_some(i64::MAX as u128 - 1),
    }
}
