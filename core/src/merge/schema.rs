//! The rules of a merge, on schemas alone.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, Metadata, Schema};

use super::mismatch::{MergeCheck, Mismatch, MismatchCause};
use crate::Result;

/// The schema that merging a batch of `a` and a batch of `b` gives.
///
/// # Errors
/// `Conflict` if one name has two types, and `Invalid` if either schema has a name twice.
pub fn union_schema(a: &Schema, b: &Schema) -> Result<Schema> {
    check_names(a.fields()).map_err(|mismatch| mismatch.blame("the first schema"))?;
    let fields = check_names(b.fields())
        .and_then(|()| unite_fields(a.fields(), b.fields()))
        .map_err(|mismatch| mismatch.blame("the new schema"))?;
    let mut metadata = a.metadata.clone();
    add_metadata(&mut metadata, &b.metadata);
    Ok(Schema { fields, metadata })
}

/// Refuses a name that occurs twice in `fields`, or in any struct under them.
pub(super) fn check_names(fields: &Fields) -> MergeCheck {
    let mut names = HashSet::with_capacity(fields.len());
    fields.iter().try_for_each(|field| {
        if !names.insert(field.name()) {
            return Err(Mismatch::new(MismatchCause::DoubledName).within(field.name()));
        }
        check_names_under(field.data_type()).map_err(|mismatch| mismatch.within(field.name()))
    })
}

fn check_names_under(data_type: &DataType) -> MergeCheck {
    match data_type {
        DataType::Struct(fields) => check_names(fields),
        DataType::Dictionary(_, values) => check_names_under(values),
        _ => child_types(data_type)
            .into_iter()
            .try_for_each(|child| check_names_under(child).map_err(|mismatch| mismatch.within("[]"))),
    }
}

/// The types of an array's children, in the order that Arrow lays them out.
pub(super) fn child_types(data_type: &DataType) -> Vec<&DataType> {
    use DataType::*;
    match data_type {
        Struct(fields) => fields.iter().map(|field| field.data_type()).collect(),
        Union(fields, _) => fields.iter().map(|(_, field)| field.data_type()).collect(),
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => vec![item.data_type()],
        FixedSizeList(item, _) | Map(item, _) => vec![item.data_type()],
        RunEndEncoded(ends, values) => vec![ends.data_type(), values.data_type()],
        Dictionary(_, values) => vec![values],
        _ => Vec::new(),
    }
}

/// Adds the entries of `later` whose keys are new.
pub(super) fn add_metadata(first: &mut Metadata, later: &Metadata) {
    for (key, value) in later {
        if !first.contains_key(key) {
            first.insert(key, value);
        }
    }
}

pub(super) fn nullable(field: &FieldRef) -> FieldRef {
    if field.is_nullable() { field.clone() } else { Arc::new(Field::clone(field).with_nullable(true)) }
}

/// Clears the "ordered" flag of every dictionary in `field`, or returns `None` if none has it set. A merged
/// dictionary has its values in order of first use, so that order means nothing.
pub(super) fn unordered(field: &FieldRef) -> Option<FieldRef> {
    let data_type = match field.data_type() {
        dictionary if field.dict_is_ordered() == Some(true) => dictionary.clone(),
        DataType::List(item) => DataType::List(unordered(item)?),
        DataType::LargeList(item) => DataType::LargeList(unordered(item)?),
        DataType::Struct(fields) => {
            let members: Vec<_> = fields.iter().map(unordered).collect();
            if members.iter().all(Option::is_none) {
                return None;
            }
            let members =
                members.into_iter().zip(fields).map(|(new, old)| new.unwrap_or_else(|| old.clone()));
            DataType::Struct(members.collect())
        }
        _ => return None,
    };
    Some(Arc::new(Field::clone(field).with_data_type(data_type).with_dict_is_ordered(false)))
}

fn unite_fields(a: &Fields, b: &Fields) -> MergeCheck<Fields> {
    let mut unmatched: HashMap<_, _> = b.iter().map(|field| (field.name(), field)).collect();
    let mut united = Vec::with_capacity(a.len());
    for first in a {
        united.push(match unmatched.remove(first.name()) {
            Some(second) => unite(first, second).map_err(|mismatch| mismatch.within(first.name()))?,
            None => nullable(first),
        });
    }
    united.extend(b.iter().filter(|field| unmatched.contains_key(field.name())).map(nullable));
    Ok(united.into())
}

/// Returns a field that can hold the values of both fields, under the name of `a`.
pub(super) fn unite(a: &FieldRef, b: &FieldRef) -> MergeCheck<FieldRef> {
    if a == b {
        return Ok(a.clone());
    }
    let takes_any = |field: &Field| field.data_type().is_null() && extension(field).is_none();
    if extension(a) != extension(b) && !takes_any(a) && !takes_any(b) {
        return Err(Mismatch::new(MismatchCause::Types { first: describe(a), second: describe(b) }));
    }
    let mut metadata = a.metadata().clone();
    add_metadata(&mut metadata, b.metadata());
    let has_nulls = |field: &Field| field.is_nullable() || holds_only_nulls(field.data_type());
    let united = Field::clone(a)
        .with_data_type(unite_types(a.data_type(), b.data_type())?)
        .with_nullable(has_nulls(a) || has_nulls(b))
        .with_metadata(metadata);
    Ok(Arc::new(united))
}

pub(super) fn holds_only_nulls(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => values.is_null(),
        _ => data_type.is_null(),
    }
}

pub(super) fn unite_types(a: &DataType, b: &DataType) -> MergeCheck<DataType> {
    use DataType::*;
    let item = |a, b| unite(a, b).map_err(|mismatch| mismatch.within("[]"));
    let member = |a: &FieldRef, b| unite(a, b).map_err(|mismatch| mismatch.within(a.name()));
    let conflict = || Mismatch::new(MismatchCause::Types { first: a.to_string(), second: b.to_string() });
    Ok(match (a, b) {
        (Null, other) | (other, Null) => other.clone(),
        (Struct(a), Struct(b)) => Struct(unite_fields(a, b)?),
        (List(a), List(b)) => List(item(a, b)?),
        (LargeList(a), LargeList(b)) => LargeList(item(a, b)?),
        (ListView(a), ListView(b)) => ListView(item(a, b)?),
        (LargeListView(a), LargeListView(b)) => LargeListView(item(a, b)?),
        (FixedSizeList(a, size), FixedSizeList(b, other)) if size == other => {
            FixedSizeList(item(a, b)?, *size)
        }
        (Dictionary(keys, a), Dictionary(other, b)) if keys == other => {
            Dictionary(keys.clone(), Box::new(unite_types(a, b)?))
        }
        (RunEndEncoded(ends, a), RunEndEncoded(other, b)) if ends.data_type() == other.data_type() => {
            RunEndEncoded(ends.clone(), unite(a, b)?)
        }
        // Writers disagree on the names of a map's key and value, so those fields are matched by position.
        (Map(entries, sorted), Map(other, other_sorted)) => match (entries.data_type(), other.data_type()) {
            (Struct(a), Struct(b)) if a.len() == 2 && b.len() == 2 => {
                let key = Arc::new(Field::clone(&*member(&a[0], &b[0])?).with_nullable(a[0].is_nullable()));
                let pair = Struct(vec![key, member(&a[1], &b[1])?].into());
                Map(Arc::new(Field::clone(entries).with_data_type(pair)), *sorted && *other_sorted)
            }
            _ => return Err(conflict()),
        },
        (Union(a, mode), Union(b, other))
            if mode == other
                && a.iter().map(|(id, f)| (id, f.name())).eq(b.iter().map(|(id, f)| (id, f.name()))) =>
        {
            let members = a.iter().zip(b.iter()).map(|((id, a), (_, b))| Ok((id, member(a, b)?)));
            Union(members.collect::<MergeCheck<_>>()?, *mode)
        }
        _ if a == b => a.clone(),
        _ => return Err(conflict()),
    })
}

/// An extension type's name and parameters.
fn extension(field: &Field) -> Option<(&str, &str)> {
    Some((field.extension_type_name()?, field.extension_type_metadata().unwrap_or_default()))
}

fn describe(field: &Field) -> String {
    match extension(field) {
        Some((name, "")) => format!("{name} ({})", field.data_type()),
        Some((name, parameters)) => format!("{name} {parameters} ({})", field.data_type()),
        None => field.data_type().to_string(),
    }
}
