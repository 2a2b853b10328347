//! One column of the batch being merged, with a strategy for each family of types.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, GenericListArray, OffsetSizeTrait, StructArray};
use arrow_schema::{DataType, FieldRef, Fields};

use super::bits::{Bits, Validity};
use super::conform::nulls;
use super::dictionary::DictionaryKeys;
use super::flat::{FixedWidthValues, OffsetBuilder, TextValues, assemble};
use super::general::GeneralColumn;
use super::mismatch::{MergeCheck, arrow_error};
use super::prefetch::prefetch;
use super::schema::holds_only_nulls;
use super::size::{items, null_width};
use crate::{Error, Result};

/// The rows of one column so far. A row for which no array was appended is null.
///
/// The types of the arrays must unite. Each array must pass `check` before `append`, and `finish` takes the
/// united type.
#[derive(Default)]
pub(super) struct MergedColumn {
    valid: Validity,
    values: ColumnValues,
    /// The bytes that one null takes.
    width: usize,
}

#[derive(Default)]
enum ColumnValues {
    /// No value has arrived, so the type is still unknown.
    #[default]
    Null,
    Fixed(FixedWidthValues),
    Text(TextValues<i32>),
    LargeText(TextValues<i64>),
    Boolean(Bits),
    Struct(HashMap<String, MergedColumn>),
    List(OffsetBuilder, Box<MergedColumn>),
    /// The keys, and the values.
    Dictionary(Box<DictionaryKeys>, Box<MergedColumn>),
    General(GeneralColumn),
}

impl ColumnValues {
    fn new(data_type: &DataType) -> Self {
        match data_type {
            DataType::Boolean => Self::Boolean(Bits::default()),
            DataType::Struct(_) => Self::Struct(HashMap::new()),
            DataType::List(_) | DataType::LargeList(_) => {
                Self::List(OffsetBuilder::default(), Box::default())
            }
            _ => (FixedWidthValues::new(data_type).map(Self::Fixed))
                .or_else(|| TextValues::new(data_type).map(Self::Text))
                .or_else(|| TextValues::new(data_type).map(Self::LargeText))
                .or_else(|| {
                    DictionaryKeys::new(data_type).map(|keys| Self::Dictionary(keys.into(), Box::default()))
                })
                .unwrap_or_else(|| Self::General(GeneralColumn::new(data_type))),
        }
    }
}

impl MergedColumn {
    /// Refuses an array that would overflow offsets or keys if it were appended at row `at`. Otherwise it
    /// returns the bytes of nulls that appending would add, and prefetches the array's buffers.
    #[inline]
    pub(super) fn check(&self, at: usize, shared: &ArrayRef) -> MergeCheck<usize> {
        let flat = match &self.values {
            ColumnValues::Fixed(fixed) => fixed.check(shared.as_ref()),
            ColumnValues::Text(text) => text.check(shared.as_ref()),
            ColumnValues::LargeText(text) => text.check(shared.as_ref()),
            _ => None,
        };
        flat.map_or_else(|| self.check_other(at, shared), |checked| checked.map(|()| 0))
    }

    fn check_other(&self, at: usize, shared: &ArrayRef) -> MergeCheck<usize> {
        let array = shared.as_ref();
        array.nulls().inspect(|nulls| prefetch(nulls.validity()));
        match &self.values {
            ColumnValues::Null => return Ok(at.saturating_mul(null_width(array.data_type()))),
            _ if holds_only_nulls(array.data_type()) => return Ok(array.len().saturating_mul(self.width)),
            ColumnValues::Fixed(_) | ColumnValues::Text(_) | ColumnValues::LargeText(_) => {}
            ColumnValues::Boolean(_) => prefetch(array.as_boolean().values().values()),
            ColumnValues::Struct(members) => {
                let array = array.as_struct();
                let columns = array.fields().iter().map(|field| members.get(field.name()));
                return check_columns(columns, self.width, at, array.fields(), array.columns(), array.len());
            }
            ColumnValues::List(offsets, item) => {
                return match array.as_list_opt::<i32>() {
                    Some(list) => check_list(offsets, item, list),
                    None => check_list(offsets, item, array.as_list::<i64>()),
                };
            }
            ColumnValues::Dictionary(keys, values) => {
                keys.check(array.as_any_dictionary(), |at, new| values.check(at, new).map(drop))?
            }
            ColumnValues::General(general) => general.check(at, shared)?,
        }
        Ok(0)
    }

    /// Appends an array at row `at`, which must not be before the column's end. Returns the bytes by which
    /// one null has become wider. The column is expected to reach `growth` times the array's size.
    #[inline]
    pub(super) fn append(&mut self, at: usize, shared: &ArrayRef, growth: usize) -> usize {
        match &mut self.values {
            ColumnValues::Fixed(fixed) => fixed.append(at, shared.as_ref(), &mut self.valid, growth),
            ColumnValues::Text(text) => text.append(at, shared.as_ref(), &mut self.valid, growth),
            ColumnValues::LargeText(text) => text.append(at, shared.as_ref(), &mut self.valid, growth),
            _ => return self.append_other(at, shared, growth),
        }
        0
    }

    fn append_other(&mut self, at: usize, shared: &ArrayRef, growth: usize) -> usize {
        let (array, before) = (shared.as_ref(), self.width);
        let (data_type, len) = (array.data_type(), array.len());
        if holds_only_nulls(data_type) {
            return 0;
        }
        match &mut self.values {
            ColumnValues::Null => {
                self.values = ColumnValues::new(data_type);
                // A struct's width grows as its members are appended.
                self.width =
                    if let ColumnValues::Struct(_) = self.values { 0 } else { null_width(data_type) };
                self.append(at, shared, growth);
                return self.width;
            }
            ColumnValues::Fixed(_) | ColumnValues::Text(_) | ColumnValues::LargeText(_) => {
                unreachable!("`append` takes these")
            }
            ColumnValues::Boolean(bits) => bits.copy(at, array.as_boolean().values(), growth),
            ColumnValues::Struct(members) => {
                self.width =
                    self.width.saturating_add(append_members(members, at, array.as_struct(), growth));
            }
            ColumnValues::List(offsets, item) => match array.as_list_opt::<i32>() {
                Some(list) => append_list(offsets, item, at, list, growth),
                None => append_list(offsets, item, at, array.as_list::<i64>(), growth),
            },
            ColumnValues::Dictionary(keys, values) => {
                if let Some((at, new)) = keys.append(at, array.as_any_dictionary(), growth) {
                    values.append(at, &new, 1);
                }
            }
            ColumnValues::General(general) => {
                general.append(at, shared);
                return 0;
            }
        }
        self.valid.append(at, len, array.nulls(), growth);
        self.width - before
    }

    pub(super) fn finish(self, data_type: &DataType, len: usize) -> Result<ArrayRef> {
        let (buffers, child) = match (self.values, data_type) {
            (ColumnValues::Null, _) => return nulls(data_type, len),
            (ColumnValues::General(general), _) => return general.finish(data_type, len),
            (ColumnValues::Struct(mut members), DataType::Struct(fields)) => {
                let member = |field: &FieldRef| {
                    members.remove(field.name()).unwrap_or_default().finish(field.data_type(), len)
                };
                let members = fields.iter().map(member).collect::<Result<_>>()?;
                let array =
                    StructArray::try_new_with_length(fields.clone(), members, self.valid.finish(len), len);
                return Ok(Arc::new(array.map_err(arrow_error)?));
            }
            (ColumnValues::Fixed(fixed), _) => (vec![fixed.finish(len)], None),
            (ColumnValues::Text(text), _) => (text.finish(len), None),
            (ColumnValues::LargeText(text), _) => (text.finish(len), None),
            (ColumnValues::Boolean(bits), _) => (vec![bits.finish(len).into_inner()], None),
            (ColumnValues::List(offsets, item), DataType::List(field) | DataType::LargeList(field)) => {
                let items = item.finish(field.data_type(), offsets.end())?;
                let large = matches!(data_type, DataType::LargeList(_));
                (
                    vec![if large { offsets.finish::<i64>(len) } else { offsets.finish::<i32>(len) }],
                    Some(items),
                )
            }
            (ColumnValues::Dictionary(keys, values), DataType::Dictionary(_, value_type)) => {
                let (keys, count) = keys.finish(len);
                let values = values.finish(value_type, count)?;
                (vec![keys], Some(values))
            }
            _ => return Err(Error::invalid(format!("its values are not {data_type}"))),
        };
        // SAFETY: the arrays were checked, and a record batch's arrays have its schema's types.
        unsafe { assemble(data_type, len, self.valid.finish(len), buffers, child) }
    }
}

fn check_list<O: OffsetSizeTrait>(
    offsets: &OffsetBuilder,
    item: &MergedColumn,
    list: &GenericListArray<O>,
) -> MergeCheck<usize> {
    offsets.check(list.value_offsets(), "list items")?;
    item.check(offsets.end(), &items(list)).map_err(|mismatch| mismatch.within("[]"))
}

fn append_list<O: OffsetSizeTrait>(
    offsets: &mut OffsetBuilder,
    item: &mut MergedColumn,
    at: usize,
    list: &GenericListArray<O>,
    growth: usize,
) {
    item.append(offsets.end(), &items(list), growth);
    offsets.append(at, list.value_offsets(), growth);
}

/// Runs [`MergedColumn::check`] on the arrays of a batch or a struct, which are `len` rows long. `columns`
/// yields
/// the column for each array, if it exists yet. `width` is the size of one null in all existing columns.
#[inline]
pub(super) fn check_columns<'a>(
    columns: impl Iterator<Item = Option<&'a MergedColumn>>,
    width: usize,
    at: usize,
    fields: &Fields,
    arrays: &[ArrayRef],
    len: usize,
) -> MergeCheck<usize> {
    let (mut null_bytes, mut missing) = (0usize, width);
    for (index, (column, array)) in columns.zip(arrays).enumerate() {
        let added = match column {
            Some(column) => {
                missing = missing.saturating_sub(column.width);
                column.check(at, array).map_err(|mismatch| mismatch.within(fields[index].name()))?
            }
            None => at.saturating_mul(null_width(array.data_type())),
        };
        null_bytes = null_bytes.saturating_add(added);
    }
    Ok(null_bytes.saturating_add(len.saturating_mul(missing)))
}

fn append_members(
    members: &mut HashMap<String, MergedColumn>,
    at: usize,
    array: &StructArray,
    growth: usize,
) -> usize {
    let widened = array.fields().iter().zip(array.columns()).map(|(field, member)| {
        match members.get_mut(field.name()) {
            Some(column) => column.append(at, member, growth),
            None => members.entry(field.name().clone()).or_default().append(at, member, growth),
        }
    });
    widened.fold(0, usize::saturating_add)
}
