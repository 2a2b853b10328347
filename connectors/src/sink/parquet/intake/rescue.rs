//! `on_conflict: rescue` in the sink: a value that the files' column cannot hold moves to `_rescued`.
//!
//! A stream's decoder has already done so for the types that it knows. What is left for the sink are the
//! rows of hosts, pins and types that differ from the folder's, and what other streams have taught it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use arrow_array::builder::StringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, StructArray, new_null_array,
};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_cast::cast;
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};
use arrow_select::nullif::nullif;
use millpond_core::Result;
use millpond_core::metadata::{self, RESCUED_COLUMN};
use millpond_platform::lock::Mutex;

use crate::json::Encoder;
use crate::sink::parquet::columns::Columns;
use crate::sink::parquet::dataset::Context;
use crate::sink::parquet::failure;
use crate::sink::parquet::types::member_path;

/// The columns that the sinks of this process have given one folder, by the table of each dataset. Their
/// files show them only once they end, and by then another sink may have written another type.
type FolderColumns = Mutex<HashMap<Option<Arc<str>>, Columns>>;

static FOLDERS: Mutex<Vec<(PathBuf, Weak<FolderColumns>)>> = Mutex::new(Vec::new());

/// Rescues the values of one sink.
pub(super) struct Rescuer {
    /// None for files with given names, which are read on their own.
    folder: Option<Arc<FolderColumns>>,
}

/// The values of one field that go to `_rescued`. The other rows are null in `values`.
struct Misfits {
    path: String,
    field: FieldRef,
    values: ArrayRef,
}

impl Rescuer {
    pub(super) fn new(context: &Context) -> Self {
        Self { folder: context.options.names_folders().then(|| folder_columns(&context.root)) }
    }

    /// `batch` with a column `_rescued`, and with no value that conflicts with `columns`. Also returns how
    /// many rows have a rescued value that had none.
    pub(super) fn rescue(
        &self,
        table: &Arc<str>,
        batch: &RecordBatch,
        columns: &Columns,
        context: &Context,
    ) -> Result<(RecordBatch, usize)> {
        let (mut batch, mut misfits) = (batch.clone(), Vec::new());
        let mut earlier = None;
        if let Some((index, field)) = batch.schema().column_with_name(RESCUED_COLUMN) {
            let values = batch.remove_column(index);
            if metadata::is_json(field) {
                earlier = Some(cast(&values, &DataType::Utf8).map_err(failure)?);
            } else {
                misfits.push(Misfits { path: RESCUED_COLUMN.into(), field: field.clone().into(), values });
            }
        }
        batch = fit(&batch, columns, &mut misfits)?;
        if let Some(folder) = &self.folder {
            let (mut datasets, found) = (folder.lock(), misfits.len());
            let dataset = context.options.keeps_tables_apart().then(|| table.clone());
            let shared = datasets.entry(dataset).or_insert_with(|| Columns::new(&context.rules));
            batch = fit(&batch, shared, &mut misfits)?;
            if let Some(changed) = shared.propose(&batch)?.changed {
                *shared = changed;
            }
            // Another process may have given the folder a type that the other sinks have not seen.
            if misfits.len() > found {
                batch = fit(&batch, columns, &mut misfits)?;
            }
        }

        let rows = batch.num_rows();
        let earlier = earlier.unwrap_or_else(|| new_null_array(&DataType::Utf8, rows));
        let rescued = if misfits.is_empty() { earlier.clone() } else { add_misfits(&earlier, &misfits)? };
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

/// `batch`, with each value that cannot join `columns` moved to `misfits`.
fn fit(batch: &RecordBatch, columns: &Columns, misfits: &mut Vec<Misfits>) -> Result<RecordBatch> {
    if columns.propose(batch)?.conflicts.is_empty() {
        return Ok(batch.clone());
    }
    let row = Parent { path: "", spelt: "", nulls: None };
    let (fields, arrays, _) =
        fit_members(&batch.clone().into(), columns.fields(), &row, columns, misfits)?.into_parts();
    with_columns(batch, fields, arrays)
}

/// The struct that some fields are in, or the row.
struct Parent<'a> {
    /// Its path as the sink's columns have it, and as `_rescued` spells it.
    path: &'a str,
    spelt: &'a str,
    /// The rows in which it, or a struct above it, is null.
    nulls: Option<NullBuffer>,
}

/// A conflict inside a list or a map rescues all of that list or map.
fn fit_members(
    members: &StructArray,
    known: &Fields,
    parent: &Parent<'_>,
    columns: &Columns,
    misfits: &mut Vec<Misfits>,
) -> Result<StructArray> {
    let known: HashMap<_, _> = known.iter().map(|field| (field.name(), field)).collect();
    let (mut fields, mut arrays) = (members.fields().to_vec(), members.columns().to_vec());
    for (field, array) in fields.iter_mut().zip(&mut arrays) {
        let (Some(known), path) = (known.get(field.name()), member_path(parent.path, field.name())) else {
            continue;
        };
        if columns.can_join(known, field, array, &path)? {
            continue;
        }
        let spelt = member_path(parent.spelt, &metadata::spell_key(field.name()));
        if let (DataType::Struct(known), Some(inner)) = (known.data_type(), array.as_struct_opt()) {
            let nulls = NullBuffer::union(parent.nulls.as_ref(), inner.nulls());
            let parent = Parent { path: &path, spelt: &spelt, nulls };
            *array = Arc::new(fit_members(inner, known, &parent, columns, misfits)?);
            *field = Arc::new(Field::clone(field).with_data_type(array.data_type().clone()));
            continue;
        }
        let fitting = exact_numbers(array, known.data_type())?;
        let mut stays =
            fitting.logical_nulls().map_or(BooleanBuffer::new_set(array.len()), NullBuffer::into_inner);
        if let Some(nulls) = &parent.nulls {
            stays = &stays | &!nulls.inner();
        }
        let values = nullif(array, &BooleanArray::new(stays, None)).map_err(failure)?;
        misfits.push(Misfits { path: spelt, field: field.clone(), values });
        (*field, *array) = (FieldRef::clone(known), fitting);
    }
    StructArray::try_new_with_length(fields.into(), arrays, members.nulls().cloned(), members.len())
        .map_err(failure)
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

/// Each row's object in `earlier`, with a further member for each of the row's `misfits`.
fn add_misfits(earlier: &ArrayRef, misfits: &[Misfits]) -> Result<ArrayRef> {
    // The encoder writes a row as `{"":VALUE}`, or as `{}` if the value is null.
    const BEFORE_VALUE: &[u8] = br#"{"":"#;
    let batches = misfits.iter().map(|Misfits { field, values, .. }| {
        let unnamed = Field::new("", values.data_type().clone(), true);
        let unnamed = if metadata::is_json(field) { metadata::json_field(unnamed) } else { unnamed };
        let unnamed = if metadata::is_uuid(field) { metadata::uuid_field(unnamed) } else { unnamed };
        RecordBatch::try_new(Arc::new(Schema::new(vec![unnamed])), vec![values.clone()]).map_err(failure)
    });
    let batches = batches.collect::<Result<Vec<_>>>()?;
    let mut encoders = batches.iter().map(Encoder::new).collect::<Result<Vec<_>>>()?;
    let keys = Vec::from_iter(misfits.iter().map(|it| serde_json::Value::from(&*it.path).to_string()));

    let (mut column, mut encoded) = (StringBuilder::new(), Vec::new());
    for (row, earlier) in earlier.as_string::<i32>().iter().enumerate() {
        let mut members = Vec::from_iter(earlier.map(members_of).filter(|members| !members.is_empty()));
        for (key, encoder) in keys.iter().zip(&mut encoders) {
            encoded.clear();
            encoder.row(row, &mut encoded);
            if let Some([value @ .., b'}']) = encoded.strip_prefix(BEFORE_VALUE) {
                members.push(format!("{key}:{}", String::from_utf8_lossy(value)));
            }
        }
        let object = (earlier.is_some() || !members.is_empty()).then(|| format!("{{{}}}", members.join(",")));
        if column.values_slice().len() + object.as_ref().map_or(0, String::len) > i32::MAX as usize {
            return Err(failure("the rescued values of one flush pass 2 GiB"));
        }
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
