//! `on_conflict: rescue` in the sink: a value that the files' column cannot hold moves to `_rescued`.
//!
//! A stream's decoder has already done this for the types that it knows. The sink handles the rest: the rows
//! of hosts, pinned or learned types that differ from the folder's, and types that other streams have given
//! the folder.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use arrow_array::builder::StringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BooleanArray, ListArray, RecordBatch, RecordBatchOptions, StructArray, new_null_array,
};
use arrow_buffer::BooleanBuffer;
use arrow_cast::cast;
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};
use arrow_select::nullif::nullif;
use millpond_core::Result;
use millpond_core::metadata::{self, RESCUED_COLUMN};
use millpond_platform::lock::Mutex;

use super::columns::DatasetColumns;
use super::dataset::DatasetContext;
use super::errors::failure;
use super::types::{item_path, member_path};
use crate::json::Encoder;

/// The columns that the sinks of this process have given one folder, keyed by the table of each dataset. A
/// file shows its columns only once it ends, and by then another sink may have written another type.
type FolderColumns = Mutex<HashMap<Option<Arc<str>>, DatasetColumns>>;

static FOLDERS: Mutex<Vec<(PathBuf, Weak<FolderColumns>)>> = Mutex::new(Vec::new());

/// Rescues the values of one sink.
pub(super) struct Rescuer {
    /// `None` for files with given names, which are read on their own.
    folder: Option<Arc<FolderColumns>>,
}

/// A value that goes to `_rescued`.
struct RescuedValue {
    row: usize,
    /// The value's path and its JSON, written as a member of an object.
    member: String,
}

/// Maps an index in some array to the value's row and its path in that row. It returns `None` if the value is
/// under a null, or belongs to no row of the batch.
type Locate<'a> = &'a dyn Fn(usize) -> Option<(usize, String)>;

impl Rescuer {
    pub(super) fn new(context: &DatasetContext) -> Self {
        Self { folder: context.options.names_folders().then(|| folder_columns(&context.root)) }
    }

    /// Returns `batch` with a column `_rescued`, and with no value that conflicts with `columns`. Also
    /// returns how many rows got their first rescued value here.
    pub(super) fn rescue(
        &self,
        table: &Arc<str>,
        batch: &RecordBatch,
        columns: &DatasetColumns,
        context: &DatasetContext,
    ) -> Result<(RecordBatch, usize)> {
        let (mut batch, mut rescued_values) = (batch.clone(), Vec::new());
        let mut earlier = None;
        if let Some((index, field)) = batch.schema().column_with_name(RESCUED_COLUMN) {
            let values = batch.remove_column(index);
            if metadata::is_json(field) {
                earlier = Some(cast(&values, &DataType::Utf8).map_err(failure)?);
            } else {
                take_out(field, &values, &|row| Some((row, RESCUED_COLUMN.into())), &mut rescued_values)?;
            }
        }
        batch = fit(&batch, columns, &mut rescued_values)?;
        if let Some(folder) = &self.folder {
            let (mut datasets, own) = (folder.lock(), batch.schema());
            let dataset = context.options.keeps_tables_apart().then(|| table.clone());
            let shared = datasets.entry(dataset).or_insert_with(|| DatasetColumns::new(&context.rules));
            batch = fit(&batch, shared, &mut rescued_values)?;
            if let Some(changed) = shared.propose(&batch)?.changed {
                *shared = changed;
            }
            // Another process may have given the folder a type that the other sinks have not seen.
            if batch.schema() != own {
                batch = fit(&batch, columns, &mut rescued_values)?;
            }
        }

        let rows = batch.num_rows();
        let earlier = earlier.unwrap_or_else(|| new_null_array(&DataType::Utf8, rows));
        let rescued = if rescued_values.is_empty() {
            earlier.clone()
        } else {
            add_rescued_values(&earlier, rescued_values)?
        };
        let newly_rescued = earlier.null_count() - rescued.null_count();
        let fields = batch.schema_ref().fields().iter().cloned().chain([metadata::rescued_field().into()]);
        Ok((with_columns(&batch, fields.collect(), [batch.columns(), &[rescued]].concat())?, newly_rescued))
    }
}

fn folder_columns(root: &str) -> Arc<FolderColumns> {
    let root = Path::new(".").join(root).canonicalize().unwrap_or_else(|_| root.trim_end_matches('/').into());
    let mut folders = FOLDERS.lock();
    folders.retain(|(_, columns)| columns.strong_count() > 0);
    let known = folders.iter().find(|(other, _)| *other == root).and_then(|(_, columns)| columns.upgrade());
    known.unwrap_or_else(|| {
        let columns = Arc::default();
        folders.push((root, Arc::downgrade(&columns)));
        columns
    })
}

fn with_columns(batch: &RecordBatch, fields: Fields, arrays: Vec<ArrayRef>) -> Result<RecordBatch> {
    let schema = Arc::new(Schema::new_with_metadata(fields, batch.schema_ref().metadata().clone()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(schema, arrays, &options).map_err(failure)
}

/// Returns `batch` without the values that cannot join `columns`, and appends those to `rescued_values`.
fn fit(
    batch: &RecordBatch,
    columns: &DatasetColumns,
    rescued_values: &mut Vec<RescuedValue>,
) -> Result<RecordBatch> {
    if columns.propose(batch)?.conflicts.is_empty() {
        return Ok(batch.clone());
    }
    let locate = |row| Some((row, String::new()));
    let fitted =
        Fitting { columns, rescued_values }.members(columns.fields(), &batch.clone().into(), "", &locate)?;
    let (fields, arrays, _) = fitted.into_parts();
    with_columns(batch, fields, arrays)
}

/// Walks down to the fields that conflict. Each `path` is written as in the sink's columns.
struct Fitting<'a> {
    columns: &'a DatasetColumns,
    rescued_values: &'a mut Vec<RescuedValue>,
}

impl Fitting<'_> {
    fn members(
        &mut self,
        known: &Fields,
        parent: &StructArray,
        path: &str,
        locate: Locate<'_>,
    ) -> Result<StructArray> {
        let known: HashMap<_, _> = known.iter().map(|field| (field.name(), field)).collect();
        let (mut fields, mut arrays) = (parent.fields().to_vec(), parent.columns().to_vec());
        for (field, array) in fields.iter_mut().zip(&mut arrays) {
            let Some(known) = known.get(field.name()) else { continue };
            let key = metadata::spell_key(field.name());
            let locate = |index| {
                let (row, above) = locate(index).filter(|_| parent.is_valid(index))?;
                Some((row, member_path(&above, &key)))
            };
            (*field, *array) = self.field(known, field, array, &member_path(path, field.name()), &locate)?;
        }
        StructArray::try_new_with_length(fields.into(), arrays, parent.nulls().cloned(), parent.len())
            .map_err(failure)
    }

    fn items(
        &mut self,
        known: &FieldRef,
        item: &FieldRef,
        list: &ListArray,
        path: &str,
        locate: Locate<'_>,
    ) -> Result<ListArray> {
        let starts = list.value_offsets();
        let locate = |index: usize| {
            let holder = starts.partition_point(|&start| start as usize <= index).checked_sub(1)?;
            let (row, above) = locate(Some(holder).filter(|&it| it < list.len() && list.is_valid(it))?)?;
            Some((row, format!("{above}[{}]", index - starts[holder] as usize)))
        };
        let (item, items) = self.field(known, item, list.values(), &item_path(path), &locate)?;
        ListArray::try_new(item, list.offsets().clone(), items, list.nulls().cloned()).map_err(failure)
    }

    /// Returns the values of one field that fit, in a type that can join `known`.
    fn field(
        &mut self,
        known: &FieldRef,
        field: &FieldRef,
        array: &ArrayRef,
        path: &str,
        locate: Locate<'_>,
    ) -> Result<(FieldRef, ArrayRef)> {
        if self.columns.can_join(known, field, array, path)? {
            return Ok((field.clone(), array.clone()));
        }
        let left: ArrayRef = match (known.data_type(), array.data_type()) {
            (DataType::Struct(known), DataType::Struct(_)) => {
                Arc::new(self.members(known, array.as_struct(), path, locate)?)
            }
            (DataType::List(known), DataType::List(item)) => {
                Arc::new(self.items(known, item, array.as_list(), path, locate)?)
            }
            _ => {
                let left = exact_numbers(array, known.data_type())?;
                let nulls = left.logical_nulls();
                let is_lost = |index: usize| nulls.as_ref().is_some_and(|nulls| nulls.is_null(index));
                let locate_lost = |index| if is_lost(index) { locate(index) } else { None };
                take_out(field, array, &locate_lost, self.rescued_values)?;
                return Ok((Arc::new(Field::clone(known).with_name(field.name())), left));
            }
        };
        Ok((Arc::new(Field::clone(field).with_data_type(left.data_type().clone())), left))
    }
}

/// Adds each value of `array` that is not null, and that `locate` finds, to `rescued_values`.
fn take_out(
    field: &Field,
    array: &ArrayRef,
    locate: Locate<'_>,
    rescued_values: &mut Vec<RescuedValue>,
) -> Result<()> {
    let mut unnamed = Field::new("", array.data_type().clone(), true);
    if metadata::is_json(field) {
        unnamed = metadata::json_field(unnamed);
    } else if metadata::is_uuid(field) {
        unnamed = metadata::uuid_field(unnamed);
    }
    let batch =
        RecordBatch::try_new(Arc::new(Schema::new(vec![unnamed])), vec![array.clone()]).map_err(failure)?;
    let (mut encoder, mut encoded) = (Encoder::new(&batch)?, Vec::new());
    let mut bytes: usize = rescued_values.iter().map(|value| value.member.len()).sum();
    for index in 0..array.len() {
        encoded.clear();
        // The encoder writes `{"":VALUE}`, or `{}` for a null.
        encoder.row(index, &mut encoded);
        if let Some([value @ .., b'}']) = encoded.strip_prefix(br#"{"":"#)
            && let Some((row, path)) = locate(index)
        {
            let member = format!("{}:{}", serde_json::Value::from(path), String::from_utf8_lossy(value));
            bytes += member.len();
            check_size(bytes)?;
            rescued_values.push(RescuedValue { row, member });
        }
    }
    Ok(())
}

/// Fails if a column's text would overflow Arrow's 31-bit offsets.
fn check_size(bytes: usize) -> Result<()> {
    i32::try_from(bytes).map(drop).map_err(|_| failure("the rescued values of one flush pass 2 GiB"))
}

/// The numbers in `array` that the type `to` holds exactly, and a null for every other value.
fn exact_numbers(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let is_number = |data_type: &DataType| data_type.is_integer() || data_type.is_floating();
    if !is_number(array.data_type()) || !is_number(to) {
        return Ok(new_null_array(to, array.len()));
    }
    let converted = cast(array, to).map_err(failure)?;
    let (before, after) = (array.to_data(), cast(&converted, array.data_type()).map_err(failure)?.to_data());
    let has_changed =
        BooleanBuffer::collect_bool(array.len(), |row| before.slice(row, 1) != after.slice(row, 1));
    nullif(&converted, &BooleanArray::new(has_changed, None)).map_err(failure)
}

/// Returns each row's object from `earlier`, with the row's `rescued_values` added in front of its members.
///
/// A value that is rescued later may be the one that an earlier value was taken out of. The latest comes
/// first, so that a record can be rebuilt by putting the values back in order.
fn add_rescued_values(earlier: &ArrayRef, mut rescued_values: Vec<RescuedValue>) -> Result<ArrayRef> {
    rescued_values.sort_by_key(|value| Reverse(value.row));
    let mut column = StringBuilder::new();
    for (row, earlier) in earlier.as_string::<i32>().iter().enumerate() {
        let own = std::iter::from_fn(|| rescued_values.pop_if(|value| value.row == row));
        let mut members = Vec::from_iter(own.map(|value| value.member));
        members.extend(earlier.map(members_of).filter(|members| !members.is_empty()));
        let object = (earlier.is_some() || !members.is_empty()).then(|| format!("{{{}}}", members.join(",")));
        check_size(column.values_slice().len() + object.as_ref().map_or(0, String::len))?;
        column.append_option(object);
    }
    Ok(Arc::new(column.finish()))
}

/// The members of the object that a row already has in `_rescued`. Any other value becomes a member itself.
fn members_of(rescued: &str) -> String {
    match rescued.trim().strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
        Some(members) => members.trim().into(),
        None => format!("\"{RESCUED_COLUMN}\":{rescued}"),
    }
}
