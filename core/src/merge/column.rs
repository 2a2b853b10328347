//! One column of the batch being merged, with a strategy for each family of types.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, GenericListArray, OffsetSizeTrait, StructArray};
use arrow_schema::{DataType, FieldRef, Fields};

use super::bits::{Bits, Validity};
use super::conform::nulls;
use super::dictionary::Dictionary;
use super::flat::{Fixed, Offsets, Text, assemble};
use super::general::General;
use super::prefetch::prefetch;
use super::schema::holds_only_nulls;
use super::size::{items, null_width};
use super::{Checked, arrow_error};
use crate::{Error, Result};

/// The rows so far. Those that no array was appended for are null.
///
/// The types of the arrays must unite, each must pass `check` before `append`, and `finish` takes
/// their united type.
#[derive(Default)]
pub(super) struct Column {
    valid: Validity,
    values: Values,
    /// The bytes of one null.
    width: usize,
}

#[derive(Default)]
enum Values {
    /// No value has come, so the type is still open.
    #[default]
    Null,
    Fixed(Fixed),
    Text(Text<i32>),
    LargeText(Text<i64>),
    Boolean(Bits),
    Struct(HashMap<String, Column>),
    List(Offsets, Box<Column>),
    /// The keys, and the values.
    Dictionary(Box<Dictionary>, Box<Column>),
    General(General),
}

impl Values {
    fn new(data_type: &DataType) -> Self {
        match data_type {
            DataType::Boolean => Self::Boolean(Bits::default()),
            DataType::Struct(_) => Self::Struct(HashMap::new()),
            DataType::List(_) | DataType::LargeList(_) => Self::List(Offsets::default(), Box::default()),
            _ => (Fixed::new(data_type).map(Self::Fixed))
                .or_else(|| Text::new(data_type).map(Self::Text))
                .or_else(|| Text::new(data_type).map(Self::LargeText))
                .or_else(|| {
                    Dictionary::new(data_type).map(|keys| Self::Dictionary(keys.into(), Box::default()))
                })
                .unwrap_or_else(|| Self::General(General::new(data_type))),
        }
    }
}

impl Column {
    /// Refuses an array that would overflow offsets or keys if it were appended at row `at`.
    /// Otherwise gives the bytes of nulls that it would add, and starts to load its buffers.
    #[inline]
    pub(super) fn check(&self, at: usize, shared: &ArrayRef) -> Checked<usize> {
        let flat = match &self.values {
            Values::Fixed(fixed) => fixed.check(shared.as_ref()),
            Values::Text(text) => text.check(shared.as_ref()),
            Values::LargeText(text) => text.check(shared.as_ref()),
            _ => None,
        };
        flat.map_or_else(|| self.check_other(at, shared), |checked| checked.map(|()| 0))
    }

    fn check_other(&self, at: usize, shared: &ArrayRef) -> Checked<usize> {
        let array = shared.as_ref();
        array.nulls().inspect(|nulls| prefetch(nulls.validity()));
        match &self.values {
            Values::Null => return Ok(at.saturating_mul(null_width(array.data_type()))),
            _ if holds_only_nulls(array.data_type()) => return Ok(array.len().saturating_mul(self.width)),
            Values::Fixed(_) | Values::Text(_) | Values::LargeText(_) => {}
            Values::Boolean(_) => prefetch(array.as_boolean().values().values()),
            Values::Struct(members) => {
                let array = array.as_struct();
                let columns = array.fields().iter().map(|field| members.get(field.name()));
                return check_side_by_side(
                    columns,
                    self.width,
                    at,
                    array.fields(),
                    array.columns(),
                    array.len(),
                );
            }
            Values::List(offsets, item) => {
                return match array.as_list_opt::<i32>() {
                    Some(list) => check_list(offsets, item, list),
                    None => check_list(offsets, item, array.as_list::<i64>()),
                };
            }
            Values::Dictionary(keys, values) => {
                keys.check(array.as_any_dictionary(), |at, new| values.check(at, new).map(drop))?
            }
            Values::General(general) => general.check(at, shared)?,
        }
        Ok(0)
    }

    /// Puts `array` at row `at`, which is not before the end, and gives the bytes by which that
    /// widened a null. The column is expected to reach `growth` times the array's size.
    #[inline]
    pub(super) fn append(&mut self, at: usize, shared: &ArrayRef, growth: usize) -> usize {
        match &mut self.values {
            Values::Fixed(fixed) => fixed.append(at, shared.as_ref(), &mut self.valid, growth),
            Values::Text(text) => text.append(at, shared.as_ref(), &mut self.valid, growth),
            Values::LargeText(text) => text.append(at, shared.as_ref(), &mut self.valid, growth),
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
            Values::Null => {
                self.values = Values::new(data_type);
                // A struct is as wide as the members that it gets.
                self.width = if let Values::Struct(_) = self.values { 0 } else { null_width(data_type) };
                self.append(at, shared, growth);
                return self.width;
            }
            Values::Fixed(_) | Values::Text(_) | Values::LargeText(_) => unreachable!("`append` takes these"),
            Values::Boolean(bits) => bits.copy(at, array.as_boolean().values(), growth),
            Values::Struct(members) => {
                self.width =
                    self.width.saturating_add(append_members(members, at, array.as_struct(), growth));
            }
            Values::List(offsets, item) => match array.as_list_opt::<i32>() {
                Some(list) => append_list(offsets, item, at, list, growth),
                None => append_list(offsets, item, at, array.as_list::<i64>(), growth),
            },
            Values::Dictionary(keys, values) => {
                if let Some((at, new)) = keys.append(at, array.as_any_dictionary(), growth) {
                    values.append(at, &new, 1);
                }
            }
            Values::General(general) => {
                general.append(at, shared);
                return 0;
            }
        }
        self.valid.append(at, len, array.nulls(), growth);
        self.width - before
    }

    pub(super) fn finish(self, data_type: &DataType, len: usize) -> Result<ArrayRef> {
        let (buffers, child) = match (self.values, data_type) {
            (Values::Null, _) => return nulls(data_type, len),
            (Values::General(general), _) => return general.finish(data_type, len),
            (Values::Struct(mut members), DataType::Struct(fields)) => {
                let member = |field: &FieldRef| {
                    members.remove(field.name()).unwrap_or_default().finish(field.data_type(), len)
                };
                let members = fields.iter().map(member).collect::<Result<_>>()?;
                let array =
                    StructArray::try_new_with_length(fields.clone(), members, self.valid.finish(len), len);
                return Ok(Arc::new(array.map_err(arrow_error)?));
            }
            (Values::Fixed(fixed), _) => (vec![fixed.finish(len)], None),
            (Values::Text(text), _) => (text.finish(len), None),
            (Values::LargeText(text), _) => (text.finish(len), None),
            (Values::Boolean(bits), _) => (vec![bits.finish(len).into_inner()], None),
            (Values::List(offsets, item), DataType::List(field) | DataType::LargeList(field)) => {
                let items = item.finish(field.data_type(), offsets.end())?;
                let large = matches!(data_type, DataType::LargeList(_));
                (
                    vec![if large { offsets.finish::<i64>(len) } else { offsets.finish::<i32>(len) }],
                    Some(items),
                )
            }
            (Values::Dictionary(keys, values), DataType::Dictionary(_, value_type)) => {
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
    offsets: &Offsets,
    item: &Column,
    list: &GenericListArray<O>,
) -> Checked<usize> {
    offsets.check(list.value_offsets(), "list items")?;
    item.check(offsets.end(), &items(list)).map_err(|mismatch| mismatch.within("[]"))
}

fn append_list<O: OffsetSizeTrait>(
    offsets: &mut Offsets,
    item: &mut Column,
    at: usize,
    list: &GenericListArray<O>,
    growth: usize,
) {
    item.append(offsets.end(), &items(list), growth);
    offsets.append(at, list.value_offsets(), growth);
}

/// [`Column::check`] for the arrays of a batch or a struct, `len` rows long. `columns` has the
/// column of each, if there is one yet, and a null in all the columns there are is `width` wide.
#[inline]
pub(super) fn check_side_by_side<'a>(
    columns: impl Iterator<Item = Option<&'a Column>>,
    width: usize,
    at: usize,
    fields: &Fields,
    arrays: &[ArrayRef],
    len: usize,
) -> Checked<usize> {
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
    members: &mut HashMap<String, Column>,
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
