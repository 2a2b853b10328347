//! Works out the columns that a table needs in order to hold new rows.
//!
//! New columns and members are added at the end. A number's type is widened only if some value does not fit
//! the current type exactly. Any other difference leaves the column as it is, and `fit` then refuses those
//! rows.

use std::collections::{HashMap, HashSet};

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, new_empty_array};
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};
use millpond_core::{Error, Result};

use super::fit::{Fit, flat_type, has_type, plain, used_items};
use super::schema::{list_of, map_of, pair};
use crate::sink::parquet::types::{item_path, member_path};

/// The columns whose types can no longer change, and why.
#[derive(Default)]
pub(super) struct Frozen {
    /// The reason, if no column can change.
    pub all: Option<String>,
    pub by_path: HashMap<String, String>,
}

impl Frozen {
    pub(super) fn reason(&self, path: &str) -> Option<&String> {
        self.by_path.get(path).or(self.all.as_ref())
    }
}

/// Returns the columns `known`, extended to hold the rows of `batch`.
pub(super) fn for_rows(known: &Fields, batch: &RecordBatch, frozen: &Frozen) -> Result<Fields> {
    Evolve { frozen, has_values: true }.members(known, batch.schema_ref().fields(), batch.columns(), "")
}

/// Returns the columns `known`, extended to hold any rows that have the `other` columns.
pub(super) fn for_columns(known: &Fields, other: &Fields) -> Result<Fields> {
    let arrays = Vec::from_iter(other.iter().map(|field| new_empty_array(field.data_type())));
    Evolve { frozen: &Frozen::default(), has_values: false }.members(known, other, &arrays, "")
}

/// Returns the columns `known`, with the columns of `batch` that have had no value. A file needs at least one
/// column, so these are used for rows that have no other.
pub(super) fn with_untyped(known: &Fields, batch: &RecordBatch) -> Result<Fields> {
    let untyped =
        batch.schema_ref().fields().iter().map(|field| Field::new(field.name(), DataType::Null, true));
    for_columns(known, &untyped.collect())
}

struct Evolve<'a> {
    frozen: &'a Frozen,
    /// Whether the arrays hold the values that must fit. If not, they only show the types.
    has_values: bool,
}

impl Evolve<'_> {
    fn members(&self, known: &Fields, new: &Fields, arrays: &[ArrayRef], parent: &str) -> Result<Fields> {
        let indices: HashMap<_, _> = known.iter().map(|field| field.name()).zip(0..).collect();
        let (mut fields, mut lower_case) = (known.to_vec(), None::<HashSet<String>>);
        for (field, array) in new.iter().zip(arrays) {
            let path = member_path(parent, field.name());
            if let Some(&index) = indices.get(field.name()) {
                let column: &mut FieldRef = &mut fields[index];
                let data_type = self.data_type(column.data_type(), field, array, &path)?;
                if data_type != *column.data_type() {
                    *column = Field::clone(column).with_data_type(data_type).into();
                }
            } else if has_type(field.data_type()) || !self.has_values {
                let taken = lower_case
                    .get_or_insert_with(|| known.iter().map(|field| field.name().to_lowercase()).collect());
                if taken.insert(field.name().to_lowercase()) {
                    // No file has this column yet, so nothing in it is frozen.
                    let unfrozen = Evolve { frozen: &Frozen::default(), ..*self };
                    let data_type = unfrozen.data_type(&DataType::Null, field, array, &path)?;
                    fields.push(Field::new(field.name(), data_type, true).into());
                }
            }
        }
        Ok(fields.into())
    }

    fn data_type(&self, known: &DataType, field: &Field, array: &ArrayRef, path: &str) -> Result<DataType> {
        if known == field.data_type() && !known.is_nested() || !has_type(field.data_type()) {
            return Ok(known.clone());
        }
        let array =
            plain(array).map_err(|error| Error::fatal(format!("cannot read column {path:?}: {error}")))?;
        let field = field.clone().with_data_type(array.data_type().clone());
        let is_frozen = self.frozen.reason(path).is_some();
        if known.is_null() && is_frozen && flat_type(&field) != Some(DataType::Utf8) {
            return Ok(DataType::Null);
        }
        let part = |known: Option<&FieldRef>, field: &Field, array: &ArrayRef, path: &str| {
            let data_type =
                self.data_type(known.map_or(&DataType::Null, |known| known.data_type()), field, array, path)?;
            Ok::<_, Error>((data_type, known.is_none_or(|known| known.is_nullable())))
        };
        Ok(match (known, field.data_type()) {
            (DataType::Null | DataType::Struct(_), DataType::Struct(new)) => {
                let known = if let DataType::Struct(known) = known { known } else { &Fields::empty() };
                DataType::Struct(self.members(known, new, array.as_struct().columns(), path)?)
            }
            (DataType::Null | DataType::List(_), DataType::List(new)) => {
                let known = if let DataType::List(item) = known { Some(item) } else { None };
                let list = array.as_list::<i32>();
                let items = used_items(list.offsets(), list.values());
                let (item, nullable) = part(known, new, &items, &item_path(path))?;
                list_of(item, nullable)
            }
            (DataType::Null | DataType::Map(..), new @ DataType::Map(..)) => {
                let (Some((key, value)), map) = (pair(new), array.as_map()) else { return Ok(known.clone()) };
                let (known_key, known_value) = pair(known).unzip();
                let path = |name| member_path(&item_path(path), name);
                let (keys, values) =
                    (used_items(map.offsets(), map.keys()), used_items(map.offsets(), map.values()));
                let (key, _) = part(known_key, key, &keys, &path("key"))?;
                let (value, nullable) = part(known_value, value, &values, &path("value"))?;
                map_of(key, value, nullable)
            }
            (DataType::Null, new) => flat_type(&field).ok_or_else(|| {
                Error::fatal(format!(
                    "column {path:?} has type {new}, which a Delta table cannot hold; convert it, or drop it \
                     with `columns`"
                ))
            })?,
            _ => {
                let wider = flat_type(&field).and_then(|new| wider(known, &new));
                let Some(wider) = wider.filter(|wider| wider != known && !is_frozen) else {
                    return Ok(known.clone());
                };
                // A wider type that holds no more of the values is not worth a rewrite.
                let holds_more =
                    !self.has_values || misfits(&field, &array, &wider)? < misfits(&field, &array, known)?;
                if holds_more { wider } else { known.clone() }
            }
        })
    }
}

/// Counts the values of `array` that the type `to` cannot hold exactly.
fn misfits(field: &Field, array: &ArrayRef, to: &DataType) -> Result<usize> {
    let batch = RecordBatch::try_new(
        Schema::new(vec![field.clone().with_nullable(true)]).into(),
        vec![array.clone()],
    );
    let mut fit = Fit::default();
    fit.batch(
        &batch.map_err(|error| Error::fatal(error.to_string()))?,
        &vec![Field::new(field.name(), to.clone(), true)].into(),
    )?;
    Ok(fit.misfits.iter().map(|misfit| misfit.rows.count_set_bits()).sum())
}

/// Returns a type for the values of two numeric types.
fn wider(known: &DataType, new: &DataType) -> Option<DataType> {
    // How many digits a type has before the point, and after it.
    let digits = |data_type: &DataType| match *data_type {
        DataType::Decimal128(precision, scale) => Some((precision.saturating_sub(scale as u8), scale as u8)),
        DataType::Int8 => Some((3, 0)),
        DataType::Int16 => Some((5, 0)),
        DataType::Int32 => Some((10, 0)),
        DataType::Int64 => Some((19, 0)),
        _ => None,
    };
    let has_fraction = |data_type| digits(data_type).is_some_and(|(_, after)| after > 0);
    if !known.is_numeric() || !new.is_numeric() {
        None
    } else if known.is_integer() && new.is_integer() || known.is_floating() && new.is_floating() {
        Some(if new.primitive_width() > known.primitive_width() { new } else { known }.clone())
    } else if known.is_floating() || new.is_floating() {
        // A decimal was chosen because it is exact, so it never becomes a float.
        (!has_fraction(known)).then_some(DataType::Float64)
    } else {
        let (known, new) = digits(known).zip(digits(new))?;
        let (before, after) = (known.0.max(new.0), known.1.max(new.1));
        (before + after <= 38).then_some(DataType::Decimal128(before + after, after as i8))
    }
}
