//! Joins two types into one that holds the values of both, with no value changed.

use std::collections::HashMap;

use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};

use super::options::Timestamps;
use super::types::{is_text, item, item_path, member_path, stored, with_item};
use crate::widening::{Facts, FactsByPath, wider_type};

const IN_THE_FILES: &str = "in the files";

/// Returns the columns that a folder would have after rows of both schemas, whose values have these `facts`.
/// A column that Parquet cannot hold is left out. The error names a column that has two types.
#[doc(hidden)]
pub fn join_columns(known: &Schema, new: &Schema, facts: &FactsByPath) -> Result<Schema, String> {
    let in_file = |field: &FieldRef| stored(field, field.name(), Timestamps::Keep).ok();
    let [known, new] =
        [known, new].map(|schema| Fields::from_iter(schema.fields().iter().filter_map(in_file)));
    let joined = members(&known, &new, "", &|path| facts.get(path).copied().unwrap_or(0));
    // The caller's rows may not have reached a file yet.
    joined.map(Schema::new).map_err(|reason| reason.replacen(IN_THE_FILES, "so far", 1))
}

/// Joins two fields in the types that [`stored`] gives them. `facts` describes the values of both fields. The
/// error names the column and its two types.
pub(super) fn fields(
    known: &Field,
    new: &Field,
    path: &str,
    facts: &impl Fn(&str) -> Facts,
) -> Result<Field, String> {
    use DataType::*;
    let conflict =
        |why: &str| format!("column {path:?} is {} {IN_THE_FILES}, and here {}{why}", name(known), name(new));
    let data_type = match (known.data_type(), new.data_type()) {
        (_, Null) => return Ok(known.clone()),
        (Null, _) => return Ok(new.clone()),
        _ if known.extension_type_name() != new.extension_type_name() => return Err(conflict("")),
        (Struct(a), Struct(b)) => Struct(members(a, b, path, facts)?),
        (a, b) => match (item(a), item(b)) {
            (Some(ours), Some(theirs)) if matches!(a, Map(..)) == matches!(b, Map(..)) => {
                let joined = fields(ours, theirs, &item_path(path), facts)?;
                match (a, b) {
                    (Map(_, sorted), Map(_, also)) => Map(joined.into(), *sorted && *also),
                    (FixedSizeList(_, size), FixedSizeList(_, same)) if size == same => with_item(a, joined),
                    (FixedSizeList(..), _) => List(joined.into()),
                    _ => with_item(a, joined),
                }
            }
            _ => flat(a, b, facts(path)).ok_or_else(|| {
                conflict(if flat(a, b, 0).is_some() {
                    ", and no type holds the values of both exactly"
                } else {
                    ""
                })
            })?,
        },
    };
    let mut metadata = known.metadata().clone();
    for (key, value) in new.metadata().iter().filter(|(key, _)| !known.metadata().contains_key(key)) {
        metadata.insert(key, value);
    }
    Ok(known.clone().with_data_type(data_type).with_metadata(metadata))
}

fn members(
    known: &Fields,
    new: &Fields,
    path: &str,
    facts: &impl Fn(&str) -> Facts,
) -> Result<Fields, String> {
    let mut unmatched: HashMap<_, _> = new.iter().map(|field| (field.name(), field)).collect();
    let join = |field: &FieldRef| match unmatched.remove(field.name()) {
        Some(other) if other != field => {
            fields(field, other, &member_path(path, field.name()), facts).map(Into::into)
        }
        _ => Ok(field.clone()),
    };
    let mut joined = known.iter().map(join).collect::<Result<Vec<_>, _>>()?;
    joined.extend(new.iter().filter(|field| unmatched.contains_key(field.name())).cloned());
    Ok(joined.into())
}

fn is_bytes(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(data_type, Binary | LargeBinary | BinaryView)
        || matches!(data_type, Dictionary(_, values) if **values == Binary)
}

fn flat(a: &DataType, b: &DataType, facts: Facts) -> Option<DataType> {
    if is_text(a) && is_text(b) || is_bytes(a) && is_bytes(b) {
        return Some(a.clone());
    }
    wider_type(a, b, facts)
}

fn name(field: &Field) -> String {
    match (field.extension_type_name(), field.data_type()) {
        (Some(extension), _) => extension.into(),
        (_, DataType::Struct(_)) => "a struct".into(),
        (_, DataType::Map(..)) => "a map".into(),
        (_, list) if item(list).is_some() => "a list".into(),
        (_, text) if is_text(text) => "Utf8".into(),
        (_, flat) => flat.to_string(),
    }
}
