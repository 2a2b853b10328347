//! The JSON Schema of the settings: the derived one, and a looser one for editors.

use schemars::generate::SchemaSettings;
use schemars::transform::transform_subschemas;
use schemars::{JsonSchema, Schema, json_schema};
use serde_json::{Map, Value as Json, json};

use super::validate::type_names;

/// The schema of `T` as it is derived, with no references in it.
pub(super) fn derived<T: JsonSchema>() -> Schema {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>()
}

/// The schema for editors, from the derived schemas of the whole `file` and of one `egress`. It accepts the
/// further spellings that `validate.rs` does, and refuses unknown keys.
pub(super) fn for_editors(mut file: Schema, mut egress: Schema) -> Schema {
    adapt(&mut file);
    adapt(&mut egress);
    egress.remove("$schema");
    file.insert("title".into(), "Millpond configuration".into());
    file.insert(
        "patternProperties".into(),
        json!({"^x-": {"description": "A place for anchors. It is not read."}}),
    );
    file.insert("definitions".into(), json!({"egress": egress}));
    file
}

/// Adapts a part of a schema. An egress is large and occurs five times, so it becomes a reference.
fn adapt_part(schema: &mut Schema) {
    if schema.get("x-noun").is_some_and(|noun| noun == "sink") {
        *schema = json_schema!({"$ref": "#/definitions/egress"});
    } else {
        adapt(schema);
    }
}

fn adapt(schema: &mut Schema) {
    transform_subschemas(&mut adapt_part, schema);
    let mut json = schema.as_value().clone();
    let kind = json["type"].get(0).unwrap_or(&json["type"]).clone();
    if json.get("x-noun").is_some() {
        adapt_variants(&mut json);
    } else if json.get("properties").is_some() {
        json["additionalProperties"] = false.into();
        // The default of a required key is only a placeholder.
        for key in json["required"].as_array().cloned().unwrap_or_default() {
            remove(&mut json["properties"][key.as_str().unwrap_or_default()], "default");
        }
    } else if kind == "array" && json["items"]["type"] != "object" {
        // A list of one may be written as the item alone.
        let (kind, item) = (remove(&mut json, "type"), remove(&mut json, "items"));
        json["anyOf"] = json!([{"type": kind, "items": item}, item]);
    } else if kind == "string" && json.get("const").is_none() {
        json["type"] = json!(["string", "number", "boolean", "null"]);
    } else if kind == "integer" || kind == "number" || kind == "boolean" {
        // Any value may be text, such as `10_000` or a variable.
        json["type"] = json!([kind, "string", "null"]);
        if kind == "integer" {
            json["minimum"] = 1.into();
        }
    }
    match remove(&mut json, "format").as_str() {
        Some("columns") => {
            json = json!({"description": json["description"], "anyOf": [json, json["properties"]["keep"]]});
        }
        Some("pins") => json["additionalProperties"] = json!({"type": ["string", "object"]}),
        _ => {}
    }
    if let Json::Object(mut object) = json {
        object.retain(|keyword, _| !["x-noun", "x-reads-null"].contains(&keyword.as_str()));
        *schema = object.into();
    }
}

/// Lets each variant have its `type` in any case, its options under `config`, and the keys that all share.
fn adapt_variants(json: &mut Json) {
    let shared_keys = json["properties"].as_object().into_iter().flat_map(Map::keys);
    let shared: Map<String, Json> = shared_keys.map(|key| (key.clone(), true.into())).collect();
    let mut alternatives = Vec::new();
    for (name, variant) in type_names(json) {
        let mut options = variant.clone();
        remove(&mut options["properties"], "type");
        remove(&mut options, "x-alias");
        let required = remove(&mut options, "required");
        let required = Vec::from_iter(required.as_array().into_iter().flatten().filter(|&key| key != "type"));
        let any_case = String::from_iter(name.chars().map(|c| format!("[{c}{}]", c.to_ascii_uppercase())));
        let mut alternative = options.clone();
        alternative["properties"]["type"] = json!({"pattern": format!("^{any_case}$"), "examples": [name]});
        alternative["properties"]["config"] = options;
        alternative["anyOf"] = json!([{"required": required}, {"required": ["config"]}]);
        alternatives.push(alternative);
    }
    if json["x-noun"] == "sink" {
        // An editor sees `type: !host NAME` as the bare name.
        let names = Vec::from_iter(type_names(json).map(|(name, _)| name));
        alternatives
            .push(json!({"properties": {"type": {"not": {"enum": names}}}, "additionalProperties": false}));
    }
    for properties in
        alternatives.iter_mut().filter_map(|alternative| alternative["properties"].as_object_mut())
    {
        properties.extend(shared.clone());
    }
    remove(json, "oneOf");
    json["required"] = json!(["type"]);
    json["anyOf"] = alternatives.into();
}

/// Takes a keyword out of a schema. Returns null if the schema does not have it.
fn remove(schema: &mut Json, keyword: &str) -> Json {
    schema.as_object_mut().and_then(|object| object.remove(keyword)).unwrap_or_default()
}
