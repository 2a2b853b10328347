//! Checks a tree against the JSON Schema of the settings, and turns it into the JSON that serde reads.
//!
//! Serde cannot say on which line a mistake is, nor notice an unknown key beside flattened structs. So this
//! pass finds those mistakes first. It also undoes the spellings that hold for every key: a word in any case,
//! a list of one without brackets, options under `config`, and null for the default.
//!
//! Beside the standard keywords and `format`, the schema has these marks:
//!
//! | mark | on | meaning |
//! |---|---|---|
//! | `x-noun` | an enum whose variant `type` chooses | What messages call the enum |
//! | `x-alias` | a variant of such an enum | A second name for the variant |
//! | `x-reads-null` | a key | Null is a value of its own, and does not stand for the default |

use std::collections::HashSet;

use millpond_core::Template;
use millpond_core::settings::{
    HostRef, Milliseconds, Notation, Scalar, Seconds, SecondsOrOff, SecondsOrZero, Size, quote, unknown_name,
};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json, json};

use super::mistake::Mistake;
use super::tree::{ConfigNode, MappingEntry, NodeValue};

/// Each pinned type is checked against all the others, so their number has a limit.
const MAX_PINS: usize = 16_384;
/// Each pin under a key repeats that key in its path, so a small file could otherwise take gigabytes.
const MAX_PIN_PATH_BYTES: usize = 4096;

/// Checks the top level of a file. Its keys that start with `x-` only hold anchors.
pub(super) fn file(root: &ConfigNode, schema: &Json) -> Result<Json, Mistake> {
    let entries = Vec::from_iter(entries(root)?.iter().filter(|entry| !entry.key.starts_with("x-")));
    fields(root, &entries, &[schema]).map(Json::Object)
}

fn value(node: &ConfigNode, schema: &Json) -> Result<Json, Mistake> {
    // The schema of an `Option` may list the value and null as alternatives.
    let schema = if schema["anyOf"][1]["type"] == "null" { &schema["anyOf"][0] } else { schema };
    let kind = schema["type"].get(0).unwrap_or(&schema["type"]).as_str().unwrap_or_default();
    match (schema["format"].as_str().unwrap_or_default(), kind) {
        ("size", _) => in_notation::<Size, u64>(node),
        ("seconds", _) => in_notation::<Seconds, _>(node),
        ("milliseconds", _) => in_notation::<Milliseconds, _>(node),
        ("seconds-or-off", _) => in_notation::<SecondsOrOff, _>(node),
        ("seconds-or-zero", _) if node.is_null() => Ok("off".into()),
        ("seconds-or-zero", _) => in_notation::<SecondsOrZero, _>(node),
        ("template", _) => parsed_as::<Template>(node),
        #[cfg(feature = "parquet")]
        ("codec", _) => parsed_as::<millpond_connectors::sink::Compression>(node),
        ("host", _) => host_reference(node).ok_or_else(|| node.expected("`!host NAME`")),
        ("predicate", _) => host_reference(node).map_or_else(|| text(node).map(Json::from), Ok),
        ("columns", _) => columns(node, schema),
        ("pins", _) => pins(node, "", Vec::new()).map(Json::Array),
        ("properties", _) => kafka_properties(node),
        _ if schema.get("x-noun").is_some() => typed_section(node, schema),
        _ if schema.get("oneOf").is_some() => word(node, schema),
        (_, "integer") => {
            scalar(node, "a whole number above zero", |scalar| scalar.as_whole().filter(|&n| n > 0))
        }
        (_, "number") => scalar(node, "a number, zero or more", Scalar::as_number),
        (_, "boolean") => scalar(node, "true or false", flag),
        (_, "array") => list(node, &schema["items"]),
        (_, "object") if schema.get("properties").is_none() => pairs(node, &schema["additionalProperties"]),
        (_, "object") => fields(node, &Vec::from_iter(entries(node)?), &[schema]).map(Json::Object),
        _ => text(node).map(Json::from),
    }
}

fn single_value<'a>(node: &'a ConfigNode, expected: &str) -> Result<&'a Scalar, Mistake> {
    match &node.value {
        NodeValue::Scalar(scalar) => Ok(scalar),
        _ => Err(node.expected(expected)),
    }
}

fn scalar<T: Into<Json>>(
    node: &ConfigNode,
    expected: &str,
    read: fn(&Scalar) -> Option<T>,
) -> Result<Json, Mistake> {
    let scalar = single_value(node, expected)?;
    read(scalar).map(T::into).ok_or_else(|| node.mistake(scalar.mismatch(expected)))
}

fn flag(scalar: &Scalar) -> Option<bool> {
    match scalar {
        Scalar::Flag(flag) => Some(*flag),
        _ => match &*scalar.to_string().trim().to_ascii_lowercase() {
            "true" | "yes" | "on" | "1" => Some(true),
            "false" | "no" | "off" | "0" => Some(false),
            _ => None,
        },
    }
}

fn text(node: &ConfigNode) -> Result<String, Mistake> {
    let text = single_value(node, "text")?.to_string();
    if text.is_empty() { Err(node.mistake("the text is empty")) } else { Ok(text) }
}

fn in_notation<N: Notation<T>, T>(node: &ConfigNode) -> Result<Json, Mistake> {
    let scalar = single_value(node, "a single value")?;
    N::read(scalar).map_err(|message| node.mistake(message))?;
    Ok(json!(scalar))
}

fn parsed_as<T: DeserializeOwned>(node: &ConfigNode) -> Result<Json, Mistake> {
    let text = Json::from(text(node)?);
    T::deserialize(&text).map_err(|error| node.mistake(error.to_string()))?;
    Ok(text)
}

/// The text `!host NAME`, if the node refers to an object of the host. Calls cannot write a tag, so they
/// give the reference as text.
fn host_reference(node: &ConfigNode) -> Option<Json> {
    match &node.value {
        NodeValue::HostTag { name, .. } => Some(format!("!host {name}").into()),
        NodeValue::Scalar(Scalar::Text(text)) => HostRef::<()>::parse(text).map(|_| text.as_str().into()),
        _ => None,
    }
}

/// The strings in a schema's array, such as `required`.
fn strings(array: &Json) -> impl Iterator<Item = &str> {
    array.as_array().into_iter().flatten().filter_map(Json::as_str)
}

fn variants(schema: &Json) -> impl Iterator<Item = &Json> {
    schema.get("oneOf").unwrap_or(&schema["anyOf"]).as_array().into_iter().flatten()
}

/// Every name that `type` may have, with the schema of the variant that the name chooses.
pub(super) fn type_names(schema: &Json) -> impl Iterator<Item = (&str, &Json)> {
    variants(schema).flat_map(|variant| {
        let names = [&variant["properties"]["type"]["const"], &variant["x-alias"]];
        names.into_iter().filter_map(move |name| Some((name.as_str()?, variant)))
    })
}

/// One of the words of an enum, in any case.
fn word(node: &ConfigNode, schema: &Json) -> Result<Json, Mistake> {
    let given = single_value(node, "a word")?.to_string();
    let words = Vec::from_iter(variants(schema).filter_map(|variant| variant["const"].as_str()));
    let word = words.iter().find(|word| word.eq_ignore_ascii_case(given.trim()));
    word.map(|&word| word.into()).ok_or_else(|| node.mistake(unknown_name("value", &given, &words)))
}

fn list(node: &ConfigNode, item_schema: &Json) -> Result<Json, Mistake> {
    let NodeValue::List(items) = &node.value else { return Ok(Json::Array(vec![value(node, item_schema)?])) };
    let read = |(position, item)| value(item, item_schema).map_err(|mistake| mistake.within(position));
    items.iter().enumerate().map(read).collect()
}

fn entries(node: &ConfigNode) -> Result<&[MappingEntry], Mistake> {
    match &node.value {
        NodeValue::Mapping(entries) => Ok(entries),
        NodeValue::Null => Ok(&[]),
        _ => Err(node.expected("a mapping")),
    }
}

/// A mapping whose keys the user chooses. It becomes a list of pairs, since a JSON object would sort them.
fn pairs(node: &ConfigNode, value_schema: &Json) -> Result<Json, Mistake> {
    let read = |MappingEntry { key, node, .. }: &MappingEntry| {
        Ok(json!([key, value(node, value_schema).map_err(|mistake| mistake.within(key))?]))
    };
    entries(node)?.iter().map(read).collect()
}

/// The `entries` of a mapping whose keys are fixed. The `schemas` describe those keys between them.
fn fields(
    node: &ConfigNode,
    entries: &[&MappingEntry],
    schemas: &[&Json],
) -> Result<Map<String, Json>, Mistake> {
    let schema_of = |key: &str| schemas.iter().find_map(|schema| schema["properties"].get(key));
    // Unknown keys come first, because a misspelt key explains a missing one.
    if let Some(entry) = entries.iter().find(|entry| schema_of(&entry.key).is_none()) {
        let keys = schemas.iter().filter_map(|schema| schema["properties"].as_object()).flat_map(Map::keys);
        let known = Vec::from_iter(keys.map(String::as_str).filter(|&key| key != "type"));
        return Err(Mistake::new(entry.line, unknown_name("key", &entry.key, &known)));
    }
    let mut object = Map::new();
    for MappingEntry { key, node, .. } in entries {
        let Some(schema) = schema_of(key) else { continue };
        if !node.is_null() || schema.get("x-reads-null").is_some() {
            object.insert(key.clone(), value(node, schema).map_err(|mistake| mistake.within(key))?);
        }
    }
    let mut required = schemas.iter().flat_map(|schema| strings(&schema["required"]));
    if let Some(key) = required.find(|&key| key != "type" && !object.contains_key(key)) {
        let help = schema_of(key).and_then(|schema| schema["description"].as_str()).unwrap_or_default();
        return Err(node.mistake(format!("`{key}` is missing. {}", help.replace('\n', " "))));
    }
    Ok(object)
}

/// A mapping whose `type` decides which other keys it has.
fn typed_section(node: &ConfigNode, schema: &Json) -> Result<Json, Mistake> {
    let names = || Vec::from_iter(type_names(schema).map(|(name, _)| name));
    let mut given =
        Vec::from_iter(entries(node)?.iter().filter(|entry| !["type", "config"].contains(&&*entry.key)));
    let Some(type_node) = node.get("type").filter(|type_node| !type_node.is_null()) else {
        return Err(match given.iter().find(|entry| strsim::osa_distance(&entry.key, "type") == 1) {
            Some(misspelt) => Mistake::new(misspelt.line, unknown_name("key", &misspelt.key, &["type"])),
            None => node.mistake(format!("`type` is missing; it is one of {}", names().join(", "))),
        });
    };
    let noun = schema["x-noun"].as_str().unwrap_or_default();
    let (type_name, variant) = match host_reference(type_node) {
        Some(reference) if noun == "sink" => (reference, &Json::Null),
        _ => {
            let name = text(type_node).map_err(|mistake| mistake.within("type"))?;
            let found = type_names(schema).find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
            let unknown = || type_node.mistake(unknown_name(&format!("{noun} type"), &name, &names()));
            let (_, variant) = found.ok_or_else(unknown)?;
            (variant["properties"]["type"]["const"].clone(), variant)
        }
    };
    if let Some(config) = node.get("config") {
        let beside_type: HashSet<&str> = entries(node)?.iter().map(|entry| &*entry.key).collect();
        for entry in entries(config).map_err(|mistake| mistake.within("config"))? {
            if beside_type.contains(&*entry.key) {
                let message =
                    format!("{} is given twice, beside `type` and under `config`", quote(&entry.key));
                return Err(Mistake::new(entry.line, message));
            }
            given.push(entry);
        }
    }
    let mut object = fields(node, &given, &[variant, schema])?;
    object.insert("type".into(), type_name);
    Ok(object.into())
}

/// An egress's `columns`: a mapping, or just the value of its key `keep`.
fn columns(node: &ConfigNode, schema: &Json) -> Result<Json, Mistake> {
    let object = match &node.value {
        NodeValue::Mapping(entries) => fields(node, &Vec::from_iter(entries), &[schema])?.into(),
        _ => json!({"keep": value(node, &schema["properties"]["keep"])?}),
    };
    // To take an empty list for no setting would write every field.
    if object["keep"] == json!([]) {
        return Err(node.mistake("the list of the fields to keep is empty"));
    }
    Ok(object)
}

/// Adds a pair of a path and a type's name to `found` for each pin. `a.b: T` and `a: {b: T}` mean the same.
fn pins(node: &ConfigNode, prefix: &str, mut found: Vec<Json>) -> Result<Vec<Json>, Mistake> {
    for MappingEntry { key, node, .. } in entries(node)? {
        if prefix.len() + key.len() > MAX_PIN_PATH_BYTES {
            return Err(node.mistake(format!("the limit for a pin's path is {MAX_PIN_PATH_BYTES} bytes")));
        } else if matches!(node.value, NodeValue::Mapping(_)) {
            found = pins(node, &format!("{prefix}{key}."), found)?;
        } else if found.len() < MAX_PINS {
            found.push(json!([format!("{prefix}{key}"), single_value(node, "a type's name")?.to_string()]));
        } else {
            return Err(node.mistake(format!("the limit is {MAX_PINS} pinned types")));
        }
    }
    Ok(found)
}

/// The properties of librdkafka, whose values may be empty.
fn kafka_properties(node: &ConfigNode) -> Result<Json, Mistake> {
    let read = |MappingEntry { key, node, .. }: &MappingEntry| {
        let value = single_value(node, "a single value").map_err(|mistake| mistake.within(key))?;
        Ok((key.clone(), value.to_string()))
    };
    entries(node)?.iter().filter(|entry| !entry.node.is_null()).map(read).collect()
}
