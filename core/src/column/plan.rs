//! The plan of one struct: which of its bytes to copy, and where each column then lies in the frame.
//!
//! A nested struct that is inline and never null is merged into the plan of the struct around it. Any other
//! nested struct, and the item of a list or map, has an *inner plan*.

use std::collections::HashMap;
use std::ops::Range;

use arrow_schema::DataType;

use super::field::{FieldType, Form, Items, Nulls, RawField, join};

/// The bytes of a frame's header, which holds its length and its layout number.
pub(super) const HEADER: usize = 8;
pub(super) const WORD: usize = 8;
/// The bit of a part's end offset that means null.
pub(super) const NULL_END: u32 = 1 << 31;
/// The sentinel that ends the list of words. With a sentinel the compiler cannot count the loop, and so does
/// not unroll it. The list is too short for unrolling to pay.
pub(super) const LAST_WORD: u32 = u32::MAX;
/// The largest item that may be packed, which means copied whole with its padding.
const MAX_PACKED_BYTES: usize = 64 << 10;

/// A byte that says whether a value is null.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FlagByte {
    pub at: usize,
    pub zero_is_null: bool,
}

impl FlagByte {
    pub(super) fn of(nulls: Nulls) -> Option<Self> {
        match nulls {
            Nulls::ValidFlag(at) => Some(Self { at, zero_is_null: true }),
            Nulls::NullFlag(at) => Some(Self { at, zero_is_null: false }),
            Nulls::Never | Nulls::NullPointer => None,
        }
    }
}

/// Where to find the start and the end of one part of a frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PartBounds {
    pub end_at: usize,
    /// The start of the first part. Each other part starts where the previous part ends.
    pub start: Option<usize>,
}

/// Where a column's value lies once it is staged.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ValuePlace {
    Fixed {
        at: usize,
        width: usize,
        flag: Option<FlagByte>,
    },
    Bool {
        at: usize,
        flag: Option<FlagByte>,
    },
    Part(PartBounds),
    /// A fixed array inside a packed item.
    Array {
        at: usize,
        count: usize,
    },
    /// The value is not staged, since the column's type determines it.
    Constant,
}

/// A field that is staged as one value.
#[derive(Debug)]
pub(crate) struct PlanColumn {
    /// The field, with its offsets counted from the start of the plan's struct.
    pub field: RawField,
    pub data_type: DataType,
    /// The column's dotted name within the plan's struct.
    pub(super) path: String,
    pub place: ValuePlace,
    /// The inner plan, if the value is a struct, a list or a map.
    pub inner: Option<StructPlan>,
    /// The greatest magnitude allowed, if the column's integer could hold a greater one.
    pub(super) largest: Option<u128>,
    /// An enum's values and their names, sorted by value.
    names: Vec<(i128, String)>,
}

/// A field of a plan's struct.
#[derive(Debug)]
pub(crate) enum PlanNode {
    /// An index into the plan's columns.
    Column(usize),
    /// A struct that is merged into the plan.
    Group { field: RawField, data_type: DataType, members: Vec<PlanNode> },
}

/// How the encoder finds a part in the host's struct.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum PartSource {
    Bytes(Form),
    /// Text in a `char[N]`.
    Terminated(usize),
    /// A fixed array of packed items that is never null, with its length in bytes.
    Packed(usize),
    /// A value with an inner plan. The column's type says how to find it.
    Inner,
}

/// What the encoder needs to know for each row about one part of a frame.
#[derive(Debug)]
pub(super) struct PartPlan {
    pub offset: usize,
    /// The offset of the length, if the part is a slice.
    pub length_at: usize,
    pub source: PartSource,
    pub nulls: Nulls,
    pub column: usize,
}

/// Evenly spaced 64-bit integers in the host's struct, whose magnitude must not exceed `largest`.
#[derive(Debug)]
pub(super) struct BoundedIntegers {
    /// From the offset of the first integer to at most `stride` past the offset of the last.
    pub offsets: Range<usize>,
    pub stride: usize,
    pub largest: u64,
}

#[derive(Debug, Default)]
pub(crate) struct StructPlan {
    /// The size of the host's struct.
    pub size: usize,
    /// Whether the struct is copied whole, with no header. Only a list item with no parts can be packed.
    pub is_packed: bool,
    /// The offset in the struct of each word to copy, padded to an even count, and then [`LAST_WORD`].
    pub(super) words: Box<[u32]>,
    pub(super) parts: Box<[PartPlan]>,
    pub(super) ends_at: usize,
    /// The length of a staged struct without its parts.
    pub fixed_len: usize,
    pub columns: Vec<PlanColumn>,
    pub nodes: Vec<PlanNode>,
    /// The indices of the columns whose values can be invalid.
    pub(super) checked_columns: Vec<usize>,
    /// Whether a value can be invalid even if all the text is ASCII.
    pub(super) is_always_verified: bool,
    /// The integers to check, if they are the only values that can be invalid while the text is ASCII.
    pub(super) bounded: Option<Vec<BoundedIntegers>>,
    /// The frame that stands for a null struct. Its numbers are zero and its parts are empty.
    pub(super) blank: Vec<u8>,
    /// The offsets of the staged bytes that belong to no column.
    pub(super) padding: Vec<usize>,
    /// The indices of the columns that may have uninitialised bytes, and share no byte with another column.
    pub(super) maybe_uninit: Vec<usize>,
}

impl StructPlan {
    /// The plan that stages a struct as a frame. Its fields must have been checked.
    pub(super) fn framed(fields: &[RawField], size: usize) -> Self {
        let plan = Self::flatten(fields, size).lay_out_frame();
        Self { bounded: plan.find_bounded(), ..plan }
    }

    fn find_bounded(&self) -> Option<Vec<BoundedIntegers>> {
        let mut found = Vec::new();
        // Adds one value of `column` for each struct of `stride` bytes in `items`. Returns `None` if the
        // column is not a bounded 64-bit integer that is never null.
        let mut add = |column: &PlanColumn, items: Range<usize>, stride| match *column {
            PlanColumn {
                place: ValuePlace::Fixed { width: 8, flag: None, .. },
                largest: Some(largest),
                ..
            } => {
                let offsets = items.start + column.field.offset..items.end;
                found.push(BoundedIntegers { offsets, stride, largest: largest as u64 });
                Some(())
            }
            _ => None,
        };
        for column in self.checked_columns.iter().map(|&index| &self.columns[index]) {
            match (&column.inner, source(column)) {
                (None, _) if matches!(column.field.kind, FieldType::Text(_)) => {}
                (None, _) => add(column, 0..self.size, self.size)?,
                (Some(inner), _) if !inner.is_always_verified => {}
                (Some(inner), Some(PartSource::Packed(len))) => {
                    for &index in &inner.checked_columns {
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

    fn add(&mut self, field: RawField, path: String) -> PlanNode {
        let data_type = field.arrow().data_type().clone();
        if let (FieldType::Struct { fields, .. }, Nulls::Never) = (&field.kind, field.nulls) {
            let add =
                |member: &RawField| self.add(member.clone().moved(field.offset), join(&path, &member.name));
            let members = fields.iter().map(add).collect();
            return PlanNode::Group { field, data_type, members };
        }
        let inner = field.kind.members().map(|(fields, size)| Self::framed(fields, size));
        let inner = inner.or_else(|| Self::for_items(&field.kind, self.is_packed));
        let (largest, names) = (largest(&field), sorted_names(&field.kind));
        self.columns.push(PlanColumn {
            field,
            data_type,
            path,
            place: ValuePlace::Constant,
            inner,
            largest,
            names,
        });
        PlanNode::Column(self.columns.len() - 1)
    }

    /// The plan of each item of a list or a map. Inside a packed item, the items are packed too.
    fn for_items(kind: &FieldType, is_in_packed: bool) -> Option<Self> {
        let ((_, size), item) = (kind.items()?, kind.item()?);
        // Packing copies the padding too, so it pays only if a fair share of the item is in use.
        let is_dense = |used: usize| size <= MAX_PACKED_BYTES.min(used.saturating_mul(4).saturating_add(16));
        let is_packed = is_in_packed || packed_bytes(&item).is_some_and(is_dense);
        let mut plan = Self { size, is_packed, ..Self::default() };
        plan.nodes = vec![plan.add(item, String::new())];
        if !is_packed {
            return Some(plan.lay_out_frame());
        }
        for column in &mut plan.columns {
            column.place = match column.field.kind.items() {
                Some((Items::Array(count), _)) => ValuePlace::Array { at: column.field.offset, count },
                _ => fixed_place(&column.field, |offset, _| offset),
            };
        }
        plan.fixed_len = size;
        Some(plan.find_checks(0..size))
    }

    /// Chooses the words and the parts, and gives each column its place.
    fn lay_out_frame(mut self) -> Self {
        let fixed = self.columns.iter().filter(|column| source(column).is_none()).map(|column| &column.field);
        let (words, copied_to) = choose_words(fixed, self.size);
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
            column.place =
                ValuePlace::Part(PartBounds { end_at, start: parts.is_empty().then_some(self.fixed_len) });
            let RawField { offset, nulls, .. } = column.field;
            let length_at = match column.field.kind.form() {
                Some(Form::Counted(at)) => at,
                _ => offset + size_of::<usize>(),
            };
            parts.push(PartPlan { offset, length_at, source, nulls, column: index });
            self.blank.extend_from_slice(column.blank());
            let end = self.blank.len() as u32;
            self.blank[end_at..][..4].copy_from_slice(&end.to_ne_bytes());
        }
        let len = self.blank.len() as u32;
        self.blank[..4].copy_from_slice(&len.to_ne_bytes());
        // The filler word is copied over the ends or the slack, and is overwritten afterwards.
        let filler = (words.len() % 2 == 1).then_some(0);
        self.words = words.iter().map(|&offset| offset as u32).chain(filler).chain([LAST_WORD]).collect();
        self.parts = parts.into();
        let words = HEADER..self.ends_at;
        self.find_checks(words)
    }

    /// Finds the columns to verify, and the `copied` bytes that the host may have left uninitialised.
    fn find_checks(mut self, copied: Range<usize>) -> Self {
        let mut uses = vec![0u32; copied.end];
        for (bytes, flag) in self.columns.iter().filter_map(PlanColumn::fixed_bytes) {
            bytes.chain(flag.map(|flag| flag.at)).for_each(|byte| uses[byte] += 1);
        }
        self.padding = copied.filter(|&byte| uses[byte] == 0).collect();
        for (index, column) in self.columns.iter().enumerate() {
            let inner = column.inner.as_ref();
            let holds_unset =
                inner.is_some_and(|inner| !inner.padding.is_empty() || !inner.maybe_uninit.is_empty());
            let (bytes, flag) = column.fixed_bytes().unwrap_or_default();
            if (flag.is_some() || holds_unset) && uses[bytes].iter().all(|&count| count == 1) {
                self.maybe_uninit.push(index);
            }
            let is_always = matches!(column.field.kind, FieldType::Json(_))
                || column.largest.is_some()
                || inner.is_some_and(|inner| inner.is_always_verified);
            let has_text = matches!(column.field.kind, FieldType::Text(_))
                || inner.is_some_and(|inner| !inner.checked_columns.is_empty());
            self.is_always_verified |= is_always;
            self.checked_columns.extend((is_always || has_text).then_some(index));
        }
        self
    }
}

impl PlanColumn {
    pub(crate) fn is_nullable(&self) -> bool {
        self.field.nulls != Nulls::Never
    }

    /// The name of an enum's value, if it has one.
    #[inline]
    pub(crate) fn name_of(&self, value: i128) -> Option<&str> {
        let index = self.names.binary_search_by_key(&value, |(value, _)| *value).ok()?;
        Some(&self.names[index].1)
    }

    /// The content of the column's part when it is null. The members of a null struct still need values.
    pub(super) fn blank(&self) -> &[u8] {
        match &self.inner {
            Some(inner) if self.field.kind.members().is_some() => &inner.blank,
            _ => &[],
        }
    }

    /// The column's staged bytes and its null flag, if they lie at a fixed place.
    pub(super) fn fixed_bytes(&self) -> Option<(Range<usize>, Option<FlagByte>)> {
        match self.place {
            ValuePlace::Fixed { at, width, flag } => Some((at..at + width, flag)),
            ValuePlace::Bool { at, flag } => Some((at..at + 1, flag)),
            ValuePlace::Array { at, .. } => Some((at..at + self.field.kind.width(), None)),
            ValuePlace::Part(_) | ValuePlace::Constant => None,
        }
    }
}

/// How the encoder finds a column's value, or `None` if the column is not a part of the frame.
fn source(column: &PlanColumn) -> Option<PartSource> {
    match column.field.kind {
        FieldType::Text(Form::Array(len)) | FieldType::Json(Form::Array(len)) => {
            Some(PartSource::Terminated(len))
        }
        FieldType::List { items: Items::Array(count), stride, .. }
            if !column.is_nullable() && column.inner.as_ref().is_some_and(|inner| inner.is_packed) =>
        {
            Some(PartSource::Packed(count * stride))
        }
        _ if column.inner.is_some() => Some(PartSource::Inner),
        ref kind if matches!(kind.form(), Some(Form::Counted(_))) => Some(PartSource::Bytes(Form::Slice)),
        ref kind => kind.form().map(PartSource::Bytes),
    }
}

/// The place of a fixed-width field. `staged` maps an offset and a width in the struct to an offset in the
/// frame.
fn fixed_place(field: &RawField, staged: impl Fn(usize, usize) -> usize) -> ValuePlace {
    let flag = || FlagByte::of(field.nulls).map(|flag| FlagByte { at: staged(flag.at, 1), ..flag });
    match &field.kind {
        FieldType::Constant(_) | FieldType::Null => ValuePlace::Constant,
        FieldType::Bool => ValuePlace::Bool { at: staged(field.offset, 1), flag: flag() },
        kind => {
            ValuePlace::Fixed { at: staged(field.offset, kind.width()), width: kind.width(), flag: flag() }
        }
    }
}

/// Chooses a few words of the struct that contain each of `fields`, and each null flag, whole. Returns the
/// offsets of those words, and a map from each value's offset and width to its offset in the copied words.
fn choose_words<'a>(
    fields: impl Iterator<Item = &'a RawField>,
    size: usize,
) -> (Vec<usize>, HashMap<(usize, usize), usize>) {
    let spans = fields.flat_map(|field| {
        [Some((field.offset, field.kind.width())), FlagByte::of(field.nulls).map(|flag| (flag.at, 1))]
    });
    let mut spans = Vec::from_iter(spans.flatten().filter(|&(_, width)| width > 0));
    spans.sort_unstable();
    let (mut words, mut copied_to) = (Vec::new(), HashMap::new());
    // The latest range of bytes that is copied contiguously. The spans are sorted, so earlier ranges cannot
    // cover a later span.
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

/// The number of a field's bytes that hold values. Returns `None` if copying the field would not be enough.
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
