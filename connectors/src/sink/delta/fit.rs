//! Converts rows to the types of a table's columns, and finds the rows whose values would change by that.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{TimestampMicrosecondType, TimestampNanosecondType};
use arrow_array::{
    Array, ArrayRef, ListArray, MapArray, RecordBatch, RecordBatchOptions, StringArray, StructArray,
    make_array, new_null_array,
};
use arrow_buffer::{BooleanBuffer, OffsetBuffer};
use arrow_cast::cast;
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Fields, Schema, TimeUnit};
use delta_kernel::arrow::compute::kernels::cmp::eq;
use millpond_core::{Error, Result, metadata};

use super::schema::{self, in_file, pair};
use crate::sink::parquet::types::{item, item_path, member_path, with_item};

/// Returns the table's type for the values of a field that is not nested, if Delta has one that holds them
/// all.
pub(super) fn flat_type(field: &Field) -> Option<DataType> {
    use DataType::*;
    Some(match field.data_type() {
        same @ (Null | Boolean | Int8 | Int16 | Int32 | Int64 | Float32 | Float64 | Date32) => same.clone(),
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        _ if metadata::is_uuid(field) => Utf8,
        Utf8 | LargeUtf8 | Utf8View => Utf8,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Date64 => Date32,
        Timestamp(_, zone) => schema::timestamp(zone.is_some()),
        &(Decimal32(digits @ ..=38, scale @ 0..)
        | Decimal64(digits @ ..=38, scale @ 0..)
        | Decimal128(digits @ ..=38, scale @ 0..)
        | Decimal256(digits @ ..=38, scale @ 0..)) => Decimal128(digits, scale),
        _ => return None,
    })
}

/// Returns `array` with no dictionary or run-end encoding, and as a plain list if it is any kind of list.
pub(super) fn plain(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    match array.data_type() {
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            plain(&arrow_select::take::take(dictionary.values(), dictionary.keys(), None)?)
        }
        DataType::RunEndEncoded(_, values) => plain(&cast(array, values.data_type())?),
        DataType::List(_) | DataType::Map(..) => Ok(array.clone()),
        other => match item(other) {
            Some(item) => cast(array, &with_item(&DataType::Null, Field::clone(item))),
            None => Ok(array.clone()),
        },
    }
}

fn valid(array: &dyn Array) -> BooleanBuffer {
    array.logical_nulls().map_or_else(|| BooleanBuffer::new_set(array.len()), |nulls| nulls.into_inner())
}

/// Rows that cannot join the table, and the reason.
pub(super) struct MisfitRows {
    pub rows: BooleanBuffer,
    /// The column, or the member or item inside one.
    pub path: String,
    pub reason: String,
}

/// Converts one batch, and collects what was found on the way.
#[derive(Default)]
pub(super) struct Fit {
    pub misfits: Vec<MisfitRows>,
    /// The path of a column in which a timestamp has lost its nanoseconds.
    pub lost_digits: Option<String>,
    /// Whether the conversion depended on the values. If it did not, every batch with the same schema fits as
    /// it is.
    pub has_looked_at_values: bool,
}

impl Fit {
    /// Converts `batch` to the types that the files of a table with these `columns` have. Only the columns
    /// that both have are kept. The converted values of misfit rows are meaningless.
    pub(super) fn batch(&mut self, batch: &RecordBatch, columns: &Fields) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        let members = self.members(batch.schema_ref().fields(), batch.columns(), rows, columns, "");
        let fitted = members.and_then(|(fields, arrays)| {
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)
        });
        fitted
            .map_err(|error| Error::fatal(format!("cannot give rows the types of the Delta table: {error}")))
    }

    fn refuse(&mut self, rows: BooleanBuffer, path: &str, reason: impl FnOnce() -> String) {
        self.has_looked_at_values = true;
        if rows.count_set_bits() > 0 {
            self.misfits.push(MisfitRows {
                rows,
                path: path.into(),
                reason: format!("column {path:?} {}", reason()),
            });
        }
    }

    fn members(
        &mut self,
        from: &Fields,
        arrays: &[ArrayRef],
        rows: usize,
        to: &Fields,
        parent: &str,
    ) -> Result<(Fields, Vec<ArrayRef>), ArrowError> {
        let known: std::collections::HashMap<_, _> = to.iter().map(|field| (field.name(), field)).collect();
        let mut fitted = Vec::with_capacity(from.len());
        for (field, array) in from.iter().zip(arrays) {
            let path = member_path(parent, field.name());
            if let Some(column) = known.get(field.name()) {
                let array = self.array(field, array, column, &path)?;
                fitted.push((Field::new(field.name(), array.data_type().clone(), true), array));
                continue;
            }
            // A field that has no type yet is not in the table. It has no values, so nothing is lost.
            self.has_looked_at_values = true;
            if let Some(twin) =
                to.iter().find(|known| known.name().to_lowercase() == field.name().to_lowercase())
            {
                let reason = || {
                    format!("differs only in case from {:?}, and Delta takes the two for one", twin.name())
                };
                self.refuse(valid(array), &path, reason);
            }
        }
        for missing in to.iter().filter(|column| !column.is_nullable() && from.find(column.name()).is_none())
        {
            self.refuse(BooleanBuffer::new_set(rows), &member_path(parent, missing.name()), not_null);
        }
        let (fields, arrays): (Vec<_>, _) = fitted.into_iter().unzip();
        Ok((fields.into(), arrays))
    }

    fn array(
        &mut self,
        from: &Field,
        array: &ArrayRef,
        to: &Field,
        path: &str,
    ) -> Result<ArrayRef, ArrowError> {
        if !to.is_nullable() {
            self.refuse(!&valid(array), path, not_null);
        }
        if array.data_type() == to.data_type() && !to.data_type().is_nested() && !to.data_type().is_null() {
            return Ok(array.clone());
        }
        self.has_looked_at_values = true;
        let (array, earlier) = (plain(array)?, self.misfits.len());
        let fitted: Option<ArrayRef> = match (array.data_type(), to.data_type()) {
            (DataType::Struct(members), DataType::Struct(columns)) => {
                let (fields, arrays) =
                    self.members(members, array.as_struct().columns(), array.len(), columns, path)?;
                let is_valid = valid(&array);
                self.lift(earlier, |rows| rows & &is_valid);
                Some(Arc::new(StructArray::try_new_with_length(
                    fields,
                    arrays,
                    array.nulls().cloned(),
                    array.len(),
                )?))
            }
            (DataType::List(item), DataType::List(column)) => {
                let list = array.as_list::<i32>();
                let (offsets, items) = (from_zero(list.offsets()), used_items(list.offsets(), list.values()));
                let items = self.array(item, &items, column, &item_path(path))?;
                self.lift(earlier, |items| rows_with(items, &offsets, &array));
                let field = Arc::new(Field::new("element", items.data_type().clone(), true));
                Some(Arc::new(ListArray::try_new(field, offsets, items, array.nulls().cloned())?))
            }
            (DataType::Map(..), DataType::Map(..)) => self.map(&array, to, path)?,
            // An object that has never had a value inside gives no type.
            (from, DataType::Null) if !has_type(from) => {
                return Ok(new_null_array(&DataType::Utf8, array.len()));
            }
            _ => self.flat(
                &from.clone().with_data_type(array.data_type().clone()),
                &array,
                to.data_type(),
                path,
            ),
        };
        Ok(fitted.unwrap_or_else(|| {
            self.refuse(valid(&array), path, || {
                let (in_table, here) = (schema::name(to.data_type()), schema::name(array.data_type()));
                format!("is {in_table} in the table, and here {here}")
            });
            new_null_array(&in_file(to.data_type()), array.len())
        }))
    }

    fn map(&mut self, array: &ArrayRef, to: &Field, path: &str) -> Result<Option<ArrayRef>, ArrowError> {
        let Some((from_key, from_value)) = pair(array.data_type()) else { return Ok(None) };
        let Some((to_key, to_value)) = pair(to.data_type()) else { return Ok(None) };
        let (map, earlier) = (array.as_map(), self.misfits.len());
        let mut part = |from: &FieldRef, all: &ArrayRef, to: &FieldRef| {
            self.array(from, &used_items(map.offsets(), all), to, &member_path(&item_path(path), to.name()))
        };
        let (keys, values) = (part(from_key, map.keys(), to_key)?, part(from_value, map.values(), to_value)?);
        let offsets = from_zero(map.offsets());
        self.lift(earlier, |entries| rows_with(entries, &offsets, array));
        let fitted = schema::map_of(keys.data_type().clone(), values.data_type().clone(), true);
        // No map can hold a key that has become null.
        let (Some(entry), Some((key, value)), 0) = (item(&fitted), pair(&fitted), keys.null_count()) else {
            return Ok(None);
        };
        let entries =
            StructArray::try_new(vec![key.clone(), value.clone()].into(), vec![keys, values], None)?;
        Ok(Some(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, array.nulls().cloned(), false)?)))
    }

    /// Maps the misfits from the index `first` on from the positions of a child array to the rows of its
    /// parent.
    fn lift(&mut self, first: usize, rows_of: impl Fn(&BooleanBuffer) -> BooleanBuffer) {
        let lifted = self
            .misfits
            .split_off(first)
            .into_iter()
            .map(|misfit| MisfitRows { rows: rows_of(&misfit.rows), ..misfit });
        self.misfits.extend(lifted.filter(|misfit| misfit.rows.count_set_bits() > 0));
    }

    /// Converts an array that is not nested. Returns `None` if no value of its type can have the type `to`.
    fn flat(&mut self, from: &Field, array: &ArrayRef, to: &DataType, path: &str) -> Option<ArrayRef> {
        let is_own_type = flat_type(from).as_ref() == Some(to) && !to.is_null();
        let (fitted, exact) = match (from.data_type(), to) {
            (DataType::FixedSizeBinary(_), DataType::Utf8) if is_own_type => {
                let spell = |uuid| String::from_iter(metadata::spell_uuid(uuid).map(char::from));
                return Some(Arc::new(StringArray::from_iter(
                    array.as_fixed_size_binary().iter().map(|uuid| uuid.map(spell)),
                )));
            }
            (DataType::Timestamp(TimeUnit::Nanosecond, _), _) if is_own_type => {
                let nanos = array.as_primitive::<TimestampNanosecondType>();
                if self.lost_digits.is_none() && nanos.iter().flatten().any(|time| time % 1000 != 0) {
                    self.lost_digits = Some(path.into());
                }
                let micros = nanos.unary::<_, TimestampMicrosecondType>(|time| time.div_euclid(1000));
                return Some(Arc::new(micros.with_data_type(to.clone())));
            }
            // The zone only says how a time is shown, so a zone that Arrow does not know is replaced with
            // UTC.
            (DataType::Timestamp(unit, Some(_)), _) if is_own_type => {
                let in_utc =
                    array.to_data().into_builder().data_type(DataType::Timestamp(*unit, Some("UTC".into())));
                let fitted = cast(&make_array(in_utc.build().ok()?), to).ok()?;
                (fitted.clone(), valid(&fitted))
            }
            _ if is_own_type => cast(array, to).ok().map(|fitted| (fitted.clone(), valid(&fitted)))?,
            (DataType::Utf8, DataType::Date32) => exactly(array, to)?,
            (from, _) if from.is_numeric() && to.is_numeric() => exactly(array, to)?,
            _ => return None,
        };
        let reason = || format!("is {} in the table, which cannot hold this value exactly", schema::name(to));
        let inexact = !&exact;
        self.refuse(&valid(array) & &inexact, path, reason);
        Some(fitted)
    }
}

fn not_null() -> String {
    "may not be null in the table".into()
}

/// Whether the type contains anything other than nulls, so that a table can have a column for it.
pub(super) fn has_type(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(members) => members.iter().any(|member| has_type(member.data_type())),
        other => !other.is_null(),
    }
}

/// Casts `array` to the type `to`, and also returns the rows whose values are unchanged when cast back.
fn exactly(array: &ArrayRef, to: &DataType) -> Option<(ArrayRef, BooleanBuffer)> {
    let fitted = cast(array, to).ok()?;
    let comes_back = |fitted: &ArrayRef| {
        let same = eq(&cast(fitted, array.data_type()).ok()?, array).ok()?;
        Some(same.values() & &valid(&same))
    };
    let mut exact = comes_back(&fitted)?;
    if *to == DataType::Float32 && *array.data_type() == DataType::Float64 {
        // JSON's 0.1 is exact neither as a double nor as a float, so it is enough that the float prints the
        // same.
        exact = &exact | &comes_back(&cast(&fitted, &DataType::Utf8).ok()?)?;
    }
    Some((fitted, exact))
}

/// Returns the part of `items` that a list or a map with these `offsets` uses.
pub(super) fn used_items(offsets: &OffsetBuffer<i32>, items: &ArrayRef) -> ArrayRef {
    let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    items.slice(first, last - first)
}

/// Returns `offsets` as offsets into [`used_items`].
fn from_zero(offsets: &OffsetBuffer<i32>) -> OffsetBuffer<i32> {
    if offsets[0] == 0 { offsets.clone() } else { OffsetBuffer::from_lengths(offsets.lengths()) }
}

/// Returns the rows of a list or a map that have any of the marked `items`.
fn rows_with(items: &BooleanBuffer, offsets: &OffsetBuffer<i32>, parent: &ArrayRef) -> BooleanBuffer {
    let has_any = |row: usize| (offsets[row]..offsets[row + 1]).any(|item| items.value(item as usize));
    BooleanBuffer::collect_bool(parent.len(), |row| parent.is_valid(row) && has_any(row))
}

#[cfg(test)]
mod tests {
    use arrow_array::builder::{MapBuilder, StringBuilder, UInt8Builder};
    use arrow_array::types::{Float64Type, Int8Type, Int16Type, Int64Type};
    use arrow_array::{DictionaryArray, FixedSizeBinaryArray, LargeListArray, TimestampSecondArray};

    use super::super::evolve;
    use super::*;

    #[test]
    fn each_of_arrows_forms_becomes_the_one_type_that_a_table_has_for_it() {
        let mut map = MapBuilder::new(None, StringBuilder::new(), UInt8Builder::new());
        map.keys().append_value("k");
        map.values().append_value(255);
        map.append(true).unwrap();
        let arrays: [ArrayRef; 5] = [
            Arc::new(DictionaryArray::<Int8Type>::from_iter(["a"])),
            Arc::new(LargeListArray::from_iter_primitive::<Int64Type, _, _>([Some([Some(1)])])),
            Arc::new(map.finish()),
            Arc::new(TimestampSecondArray::from(vec![2]).with_timezone("Mars/Olympus")),
            Arc::new(FixedSizeBinaryArray::try_from_iter([[0xab; 16]].into_iter()).unwrap()),
        ];
        let field = |(array, name): (&ArrayRef, &str)| {
            let field = Field::new(name, array.data_type().clone(), true);
            if name == "uuid" { metadata::uuid_field(field) } else { field }
        };
        let fields = Vec::from_iter(arrays.iter().zip(["text", "list", "map", "time", "uuid"]).map(field));
        let batch = RecordBatch::try_new(Schema::new(fields).into(), arrays.into()).unwrap();

        let columns = evolve::for_rows(&Fields::empty(), &batch, &Default::default()).unwrap();
        assert_eq!(schema::from_json(&schema::to_json(&columns)), Ok(columns.clone()));
        let mut fit = Fit::default();
        let fitted = fit.batch(&batch, &columns).unwrap();
        assert!(fit.misfits.is_empty());
        assert_eq!(fitted.schema().fields(), &columns);
        assert_eq!(fitted["text"].as_string::<i32>().value(0), "a");
        assert_eq!(fitted["list"].as_list::<i32>().value(0).as_primitive::<Int64Type>().values(), &[1]);
        assert_eq!(fitted["map"].as_map().values().as_primitive::<Int16Type>().values(), &[255]);
        assert_eq!(fitted["time"].as_primitive::<TimestampMicrosecondType>().values(), &[2_000_000]);
        assert_eq!(fitted["uuid"].as_string::<i32>().value(0), "abababab-abab-abab-abab-abababababab");
    }

    #[test]
    fn an_item_that_does_not_fit_marks_its_own_row_also_in_a_slice() {
        let lists = [vec![0.5], vec![1.0, 2.0], vec![3.0, 3.5], vec![], vec![4.5]];
        let lists = lists.map(|items| Some(items.into_iter().map(Some)));
        let lists: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(lists));
        let batch = RecordBatch::try_from_iter([("l", lists.slice(1, 3))]).unwrap();
        let mut fit = Fit::default();
        fit.batch(&batch, &vec![Field::new("l", schema::list_of(DataType::Int64, true), true)].into())
            .unwrap();
        let [misfit] = &fit.misfits[..] else { panic!("there is not just one misfit") };
        assert_eq!((&*misfit.path, Vec::from_iter(misfit.rows.set_indices())), ("l[]", vec![1]));
    }
}
