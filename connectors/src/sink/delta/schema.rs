//! Converts a table's columns between Arrow fields and the JSON in its log.
//!
//! Each Delta type has one Arrow type here. `Null` stands for a type that is not known yet. That is the type
//! of the items of a list that has only been empty, or of a column that has only been null and that the table
//! cannot do without. The table declares such a column as a string and marks it, so that its first value can
//! still decide its type.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, TimeUnit};
use millpond_core::metadata;
use serde_json::{Map, Value, json};

/// The key under which an Arrow field keeps its Delta column's metadata, as JSON.
const COLUMN_METADATA: &str = "delta";
const UNTYPED: &str = "millpond.untyped";

pub(super) fn timestamp(has_zone: bool) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, has_zone.then(|| "UTC".into()))
}

fn primitives() -> [(&'static str, DataType); 12] {
    use DataType::*;
    [
        ("string", Utf8),
        ("long", Int64),
        ("integer", Int32),
        ("short", Int16),
        ("byte", Int8),
        ("double", Float64),
        ("float", Float32),
        ("boolean", Boolean),
        ("binary", Binary),
        ("date", Date32),
        ("timestamp", timestamp(true)),
        ("timestamp_ntz", timestamp(false)),
    ]
}

pub(super) fn list_of(item: DataType, nullable: bool) -> DataType {
    DataType::List(Arc::new(Field::new("element", item, nullable)))
}

pub(super) fn map_of(key: DataType, value: DataType, nullable: bool) -> DataType {
    let pair = vec![Field::new("key", key, false), Field::new("value", value, nullable)];
    DataType::Map(Arc::new(Field::new_struct("key_value", pair, false)), false)
}

/// The key and the value of a map.
pub(super) fn pair(data_type: &DataType) -> Option<(&FieldRef, &FieldRef)> {
    let DataType::Map(entries, _) = data_type else { return None };
    let DataType::Struct(pair) = entries.data_type() else { return None };
    pair.first().zip(pair.get(1))
}

/// Returns the type that a file has for `data_type`. It is nullable at every depth.
pub(super) fn in_file(data_type: &DataType) -> DataType {
    match (data_type, pair(data_type)) {
        (DataType::Null, _) => DataType::Utf8,
        (DataType::Struct(members), _) => {
            DataType::Struct(members.iter().map(|member| field_in_file(member)).collect())
        }
        (DataType::List(item), _) => list_of(in_file(item.data_type()), true),
        (_, Some((key, value))) => map_of(in_file(key.data_type()), in_file(value.data_type()), true),
        _ => data_type.clone(),
    }
}

pub(super) fn field_in_file(field: &Field) -> Field {
    Field::new(field.name(), in_file(field.data_type()), true)
}

/// Returns the field that a JSON decoder should expect. Narrow integers become Int64, because the decoder
/// would reject larger values, whereas the table can widen its column.
pub(super) fn for_decoder(field: &Field) -> Field {
    field.clone().with_data_type(match field.data_type() {
        DataType::Struct(members) => {
            DataType::Struct(members.iter().map(|member| for_decoder(member)).collect())
        }
        DataType::List(item) => DataType::List(for_decoder(item).into()),
        integer if integer.is_integer() => DataType::Int64,
        other => other.clone(),
    })
}

/// Whether readers of a table with the columns `table` can read a file that has the columns `file`.
pub(super) fn covers(table: &Fields, file: &Fields) -> bool {
    fn covers_type(table: &DataType, file: &DataType) -> bool {
        match (table, file) {
            (DataType::Struct(table), DataType::Struct(file)) => covers(table, file),
            (DataType::List(table), DataType::List(file))
            | (DataType::Map(table, _), DataType::Map(file, _)) => {
                covers_type(table.data_type(), file.data_type())
            }
            _ => in_file(table) == in_file(file),
        }
    }
    // A schema grows at its end, so a column usually has the same index in both.
    file.iter().enumerate().all(|(index, field)| {
        let same = table.get(index).filter(|same| same.name() == field.name());
        let same = same.or_else(|| Some(table.find(field.name())?.1));
        same.is_some_and(|same| covers_type(same.data_type(), field.data_type()))
    })
}

/// Returns the name of a type for messages. For a type that is not nested, this is also its name in the log.
pub(super) fn name(data_type: &DataType) -> String {
    match data_type {
        DataType::Struct(_) => "a struct".into(),
        DataType::Map(..) => "a map".into(),
        list if list.is_nested() => "a list".into(),
        DataType::Null => "without a type".into(),
        DataType::Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
        flat => {
            let known = primitives().into_iter().find(|(_, known)| known == flat);
            known.map_or_else(|| flat.to_string(), |(name, _)| name.into())
        }
    }
}

pub(super) fn to_json(fields: &Fields) -> Value {
    let column = |field: &FieldRef| {
        let kept = field.metadata().get(COLUMN_METADATA).and_then(|text| serde_json::from_str(text).ok());
        let (mut metadata, mut is_untyped): (Map<_, _>, _) = (kept.unwrap_or_default(), false);
        let kind = type_to_json(field.data_type(), &mut is_untyped);
        metadata.extend(is_untyped.then(|| (UNTYPED.into(), true.into())));
        json!({"name": field.name(), "type": kind, "nullable": field.is_nullable(), "metadata": metadata})
    };
    json!({"type": "struct", "fields": Vec::from_iter(fields.iter().map(column))})
}

fn type_to_json(data_type: &DataType, is_untyped: &mut bool) -> Value {
    match (data_type, pair(data_type)) {
        (DataType::Struct(members), _) => to_json(members),
        (DataType::List(item), _) => {
            let element = type_to_json(item.data_type(), is_untyped);
            json!({"type": "array", "elementType": element, "containsNull": item.is_nullable()})
        }
        (_, Some((key, value))) => json!({
            "type": "map",
            "keyType": type_to_json(key.data_type(), &mut false),
            "valueType": type_to_json(value.data_type(), is_untyped),
            "valueContainsNull": value.is_nullable(),
        }),
        (flat, _) => {
            *is_untyped |= flat.is_null();
            name(&in_file(flat)).into()
        }
    }
}

/// Reads a table's columns. The error names what the sink cannot honour.
pub(super) fn from_json(schema: &Value) -> Result<Fields, String> {
    let column = |column: &Value| {
        let name = column["name"].as_str().ok_or("a column with no name")?;
        let mut kept = column["metadata"].as_object().cloned().unwrap_or_default();
        let rules = [
            ("delta.invariants", "invariants"),
            ("delta.generationExpression", "generatedColumns"),
            ("delta.identity.", "identityColumns"),
            ("CURRENT_DEFAULT", "allowColumnDefaults"),
        ];
        if let Some((_, feature)) =
            rules.iter().find(|(start, _)| kept.keys().any(|key| key.starts_with(start)))
        {
            return Err(format!("the feature {feature}, in the column {name:?}"));
        }
        let data_type = type_from_json(&column["type"], kept.remove(UNTYPED).is_some())?;
        let field = Field::new(name, data_type, column["nullable"] != false);
        Ok(if kept.is_empty() {
            field
        } else {
            metadata::with(field, COLUMN_METADATA, &Value::Object(kept).to_string())
        })
    };
    schema["fields"].as_array().ok_or("a schema with no fields")?.iter().map(column).collect()
}

fn type_from_json(kind: &Value, is_untyped: bool) -> Result<DataType, String> {
    let inner = |key: &str| type_from_json(&kind[key], is_untyped);
    let decimal = |name: &str| {
        let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
        Some(DataType::Decimal128(precision.trim().parse().ok()?, scale.trim().parse().ok()?))
    };
    match kind.as_str().or(kind["type"].as_str()).unwrap_or_default() {
        "struct" => from_json(kind).map(DataType::Struct),
        "array" => Ok(list_of(inner("elementType")?, kind["containsNull"] != false)),
        "map" => Ok(map_of(
            type_from_json(&kind["keyType"], false)?,
            inner("valueType")?,
            kind["valueContainsNull"] != false,
        )),
        "string" if is_untyped => Ok(DataType::Null),
        name => {
            let known =
                primitives().into_iter().find(|(known, _)| *known == name).map(|(_, data_type)| data_type);
            known.or_else(|| decimal(name)).ok_or_else(|| format!("a column of the type {name}"))
        }
    }
}
