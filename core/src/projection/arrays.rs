//! Drops and renames fields of Arrow arrays. A column that stays as it is shares its memory.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, MapArray, StringArray, StructArray, make_array};
use arrow_buffer::{BooleanBuffer, NullBuffer, NullBufferBuilder, OffsetBuffer};
use arrow_data::transform::MutableArrayData;
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Fields};
use arrow_select::dictionary::garbage_collect_any_dictionary;
use arrow_select::zip::zip;

use super::json;
use super::rules::{Kept, Scope};
use crate::metadata::{self, JSON_KEY, VARIANT};
use crate::{Error, Result, Value};

/// One column, or one member of a struct, after the projection.
pub(super) struct ProjectedColumn {
    pub field: FieldRef,
    pub array: ArrayRef,
    /// Whether this field or a field inside it was renamed.
    pub has_rename: bool,
}

pub(super) fn failure(error: ArrowError) -> Error {
    Error::fatal(format!("cannot apply `columns`: {error}"))
}

/// Applies `scope` to a batch's columns, or to a struct's members. `outer_nulls` marks the rows in which a struct
/// around them is null. The members may hold any values there.
pub(super) fn members(
    fields: &Fields,
    arrays: &[ArrayRef],
    outer_nulls: Option<&NullBuffer>,
    scope: Scope<'_>,
) -> Result<Vec<ProjectedColumn>> {
    let mut members: Vec<ProjectedColumn> = Vec::with_capacity(fields.len());
    let mut by_name = HashMap::new();
    for (field, array) in fields.iter().zip(arrays) {
        let Some(kept) = rule_for(field, scope) else { continue };
        let left = match kept.inside {
            Some(scope) => inside(field, array, outer_nulls, scope)?,
            None => Some((field.clone(), array.clone())),
        };
        let Some((field, array)) = left else { continue };
        let field = kept.new_name.as_ref().map_or(field.clone(), |name| renamed(&field, name));
        let member = ProjectedColumn { field, array, has_rename: kept.has_rename() };
        match *by_name.entry(member.field.name().clone()).or_insert(members.len()) {
            earlier if earlier < members.len() => {
                members[earlier] = joined(&members[earlier], &member, outer_nulls)?
            }
            _ => members.push(member),
        }
    }
    Ok(members)
}

/// Combines two columns that now have the same name, as when some records have a field's old name and some
/// its new one. Fails if a row has both, or if their types differ.
fn joined(
    one: &ProjectedColumn,
    other: &ProjectedColumn,
    outer_nulls: Option<&NullBuffer>,
) -> Result<ProjectedColumn> {
    let has_value = |it: &ProjectedColumn| {
        NullBuffer::union(it.array.logical_nulls().as_ref(), outer_nulls)
            .map_or(BooleanBuffer::new_set(it.array.len()), NullBuffer::into_inner)
    };
    let (in_one, in_other) = (has_value(one), has_value(other));
    let (field, array) = if in_one.count_set_bits() == 0 && !other.array.data_type().is_null() {
        (&other.field, other.array.clone())
    } else if in_other.count_set_bits() == 0 {
        (&one.field, one.array.clone())
    } else if (&in_one & &in_other).count_set_bits() > 0 {
        return Err(json::name_taken(one.field.name()));
    } else if one.field == other.field {
        (&one.field, zip(&BooleanArray::new(in_one, None), &one.array, &other.array).map_err(failure)?)
    } else {
        let name = one.field.name();
        return Err(Error::fatal(format!(
            "`columns` gives the name `{name}` to fields of two types; drop or rename the other one too"
        )));
    };
    Ok(ProjectedColumn { field: field.clone(), array, has_rename: true })
}

/// Looks up the rule for a column. A simulation's `value` has a column for each kind, such as `value_json`,
/// and rules may use either name.
fn rule_for<'a>(field: &Field, mut scope: Scope<'a>) -> Option<Kept<'a>> {
    let Some(key) = field.metadata().get(JSON_KEY) else { return scope.member(field.name()) };
    if scope.has_rule_for(field.name()) {
        scope.member(field.name())?;
        scope.keeps_others = true;
    }
    scope.member(key)
}

fn renamed(field: &Field, name: &str) -> FieldRef {
    let kind = field.metadata().get(JSON_KEY).and_then(|key| field.name().strip_prefix(key.as_str()));
    let marks = [JSON_KEY, VARIANT].into_iter().filter(|mark| field.metadata().contains_key(mark));
    let field = field.clone().with_name(format!("{name}{}", kind.unwrap_or_default()));
    Arc::new(marks.fold(field, |field, mark| metadata::with(field, mark, name)))
}

/// Applies `scope` to the fields inside a column. Returns `None` if nothing of the column is left.
fn inside(
    field: &FieldRef,
    array: &ArrayRef,
    outer_nulls: Option<&NullBuffer>,
    scope: Scope<'_>,
) -> Result<Option<(FieldRef, ArrayRef)>> {
    use DataType::*;
    let mut field = Field::clone(field);
    let array = match array.data_type() {
        _ if metadata::is_json(&field) => {
            field.set_nullable(true);
            Some(Arc::new(json_texts(array, scope)?) as ArrayRef)
        }
        Struct(fields) => {
            let left = structs(array.as_struct(), outer_nulls, scope)?;
            // An object that has had no member so far has lost none, so it stays.
            (left.num_columns() > 0 || fields.is_empty() && scope.keeps_others).then(|| Arc::new(left) as _)
        }
        List(item) => items(array, item, scope, List)?,
        LargeList(item) => items(array, item, scope, LargeList)?,
        ListView(item) => items(&without_unused_items(array)?, item, scope, ListView)?,
        LargeListView(item) => items(&without_unused_items(array)?, item, scope, LargeListView)?,
        FixedSizeList(item, size) => items(array, item, scope, |item| FixedSizeList(item, *size))?,
        RunEndEncoded(ends, item) => items(array, item, scope, |item| RunEndEncoded(ends.clone(), item))?,
        Dictionary(keys, values) => {
            let item = Arc::new(Field::new("", (**values).clone(), true));
            // Values that no row uses must not count against the rows.
            let array = garbage_collect_any_dictionary(array.as_any_dictionary()).map_err(failure)?;
            items(&array, &item, scope, |item| Dictionary(keys.clone(), item.data_type().clone().into()))?
        }
        Map(entry, _) => Some(Arc::new(entries(array.as_map(), entry, field.name(), scope)?) as _),
        Union(..) => return Err(cannot_reach(field.name(), "a union")),
        _ => scope.keeps_others.then(|| array.clone()),
    };
    Ok(array.map(|array| (Arc::new(field.with_data_type(array.data_type().clone())), array)))
}

/// The error for a column that the projection cannot look into. Writing the column unchanged could leak a
/// field that is to be dropped.
fn cannot_reach(column: &str, what: &str) -> Error {
    Error::fatal(format!("`columns` names a field inside `{column}`, and cannot reach into {what}"))
}

pub(super) fn structs(
    array: &StructArray,
    outer_nulls: Option<&NullBuffer>,
    scope: Scope<'_>,
) -> Result<StructArray> {
    let nulls = NullBuffer::union(array.nulls(), outer_nulls);
    let left = members(array.fields(), array.columns(), nulls.as_ref(), scope)?;
    let (fields, arrays): (Vec<_>, _) = left.into_iter().map(|member| (member.field, member.array)).unzip();
    StructArray::try_new_with_length(fields.into(), arrays, array.nulls().cloned(), array.len())
        .map_err(failure)
}

/// Copies a list view with only the items of its own rows. A selection of its rows still has all the items, and
/// the others must not count against those rows.
fn without_unused_items(view: &ArrayRef) -> Result<ArrayRef> {
    let data = view.to_data();
    let mut copy = MutableArrayData::new(vec![&data], false, data.len());
    copy.try_extend(0, 0, data.len()).map_err(failure)?;
    Ok(make_array(copy.freeze()))
}

/// Applies `scope` to the items of a container, which are its last child. `container` makes its new type.
fn items(
    array: &ArrayRef,
    item: &FieldRef,
    scope: Scope<'_>,
    container: impl Fn(FieldRef) -> DataType,
) -> Result<Option<ArrayRef>> {
    let data = array.to_data();
    let mut children = data.child_data().to_vec();
    let Some(items) = children.pop() else { return Ok(None) };
    let Some((item, items)) = inside(item, &make_array(items), None, scope)? else { return Ok(None) };
    children.push(items.to_data());
    let data = data.into_builder().data_type(container(item)).child_data(children).build();
    Ok(Some(make_array(data.map_err(failure)?)))
}

/// Applies `scope` to a map, whose keys count as the names of members.
fn entries(map: &MapArray, entry: &FieldRef, name: &str, scope: Scope<'_>) -> Result<MapArray> {
    let (fields, count) = (map.entries().fields(), map.entries().len());
    let has_plain_values = !map.values().data_type().is_nested() && !metadata::is_json(&fields[1]);
    let (mut is_kept, mut new_keys) = (Vec::with_capacity(count), Vec::with_capacity(count));
    for index in 0..count {
        let kept = match Value::of_array(map.keys(), index) {
            Value::Text(key) => scope.member(&key),
            Value::Integer(key) => scope.member(&key.to_string()),
            _ => return Err(cannot_reach(name, "a map whose keys are neither text nor integers")),
        };
        let inside = kept.as_ref().and_then(|kept| kept.inside);
        if inside.is_some() && !has_plain_values {
            return Err(cannot_reach(name, "the values of a map"));
        }
        is_kept.push(kept.is_some() && inside.is_none_or(|inside| inside.keeps_others));
        new_keys.push(kept.and_then(|kept| kept.new_name));
    }
    let mut keys = map.keys().clone();
    let is_renamed = new_keys.iter().any(Option::is_some);
    if is_renamed {
        let old = keys.as_string_opt::<i32>().ok_or_else(|| cannot_reach(name, "the keys of this map"))?;
        let new = new_keys.iter().enumerate().map(|(index, new)| new.as_deref().unwrap_or(old.value(index)));
        let new = StringArray::from_iter_values(new);
        for ends in map.value_offsets().windows(2) {
            let mut old_keys = HashMap::new();
            for index in (ends[0] as usize..ends[1] as usize).filter(|&index| is_kept[index]) {
                if *old_keys.entry(new.value(index)).or_insert(old.value(index)) != old.value(index) {
                    return Err(json::name_taken(new.value(index)));
                }
            }
        }
        keys = Arc::new(new);
    }
    let kept_in = |ends: &[i32]| is_kept[ends[0] as usize..ends[1] as usize].iter().filter(|it| **it).count();
    let offsets = OffsetBuffer::from_lengths(map.value_offsets().windows(2).map(kept_in));
    // A slice of a map keeps the entries of the rows before and after it.
    let own = map.value_offsets()[0] as usize..map.value_offsets()[map.len()] as usize;
    let mask = BooleanArray::from_iter((0..count).map(|index| Some(is_kept[index] && own.contains(&index))));
    let entries = StructArray::try_new(fields.clone(), vec![keys, map.values().clone()], None)
        .and_then(|entries| arrow_select::filter::filter(&entries, &mask))
        .map_err(failure)?;
    MapArray::try_new(entry.clone(), offsets, entries.as_struct().clone(), map.nulls().cloned(), false)
        .map_err(failure)
}

/// Applies `scope` to a column of JSON, which is text or the bytes of text.
pub(super) fn json_texts(array: &dyn Array, scope: Scope<'_>) -> Result<StringArray> {
    let (mut out, mut ends, mut nulls) = (String::new(), vec![0], NullBufferBuilder::new(array.len()));
    for row in 0..array.len() {
        let (start, value) = (out.len(), Value::of_array(array, row));
        let text = match &value {
            Value::Bytes(bytes) => simdutf8::basic::from_utf8(bytes).ok(),
            other => other.as_str(),
        };
        let is_left = text.map_or(Ok(false), |text| json::project(text, scope, &mut out))?
            && !(scope.is_rescued() && &out[start..] == "{}");
        out.truncate(if is_left { out.len() } else { start });
        nulls.append(is_left);
        ends.push(i32::try_from(out.len()).map_err(|_| Error::limit("a flush's JSON text passes 2 GiB"))?);
    }
    StringArray::try_new(OffsetBuffer::new(ends.into()), out.into_bytes().into(), nulls.finish())
        .map_err(failure)
}
