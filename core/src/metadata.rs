//! Column names and field metadata that the engine and the connectors agree on.

use std::collections::HashMap;

use arrow_schema::{DataType, Field, Schema};

/// The only column of a message that was not decoded. It is `Binary`.
pub const OPAQUE_COLUMN: &str = "__value__";
/// A `Binary` column in which a stream sends each row's JSON text along to the JSON sinks.
/// An egress takes it out before a sink sees the batch.
pub const JSON_TEXT_COLUMN: &str = "\0millpond:json_text";
/// A struct column in which a Kafka source sends each row's key, headers and time along to the Kafka sinks.
/// An egress takes it out before a sink sees the batch.
pub const KAFKA_MESSAGE_COLUMN: &str = "\0millpond:kafka_message";
/// The JSON column in which `on_conflict: rescue` keeps the values that their own columns cannot hold.
pub const RESCUED_COLUMN: &str = "_rescued";
/// The key under which JSON sinks write a column, where that is not its name.
pub const JSON_KEY: &str = "millpond:json_key";
/// How many digits of a second JSON sinks write for a timestamp column.
pub const JSON_DIGITS: &str = "millpond:json_digits";
/// Marks a timestamp column whose zone `UTC` JSON sinks write as `+00:00`, and not as `Z`.
pub const JSON_UTC: &str = "millpond:json_utc";
/// Marks each of the columns that together hold one value of varying type. A row fills one of these columns.
/// The entry's value is the name of that value.
pub const VARIANT: &str = "millpond:variant";

const EXTENSION_NAME: &str = "ARROW:extension:name";
const JSON_EXTENSION: &str = "arrow.json";
const UUID_EXTENSION: &str = "arrow.uuid";

/// Marks a text field as holding JSON, with Arrow's canonical extension type.
pub fn json_field(field: Field) -> Field {
    with(with(field, EXTENSION_NAME, JSON_EXTENSION), "ARROW:extension:metadata", "")
}

/// Whether a text field holds JSON.
pub fn is_json(field: &Field) -> bool {
    field.extension_type_name() == Some(JSON_EXTENSION)
}

/// Marks a field of 16 bytes as holding UUIDs, with Arrow's canonical extension type.
pub fn uuid_field(field: Field) -> Field {
    with(with(field, EXTENSION_NAME, UUID_EXTENSION), "ARROW:extension:metadata", "")
}

/// Whether a field holds UUIDs.
pub fn is_uuid(field: &Field) -> bool {
    field.extension_type_name() == Some(UUID_EXTENSION) && *field.data_type() == DataType::FixedSizeBinary(16)
}

/// The usual text form of a UUID, in lower case.
pub fn spell_uuid(uuid: &[u8]) -> impl Iterator<Item = u8> {
    uuid.iter().enumerate().flat_map(|(at, &byte)| {
        let digits = [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]);
        matches!(at, 4 | 6 | 8 | 10).then_some(b'-').into_iter().chain(digits)
    })
}

/// The index of the [`JSON_TEXT_COLUMN`], if the schema has it.
pub fn json_text_index(schema: &Schema) -> Option<usize> {
    let is_text = |field: &Field| field.name() == JSON_TEXT_COLUMN && *field.data_type() == DataType::Binary;
    schema.fields().iter().rposition(|field| is_text(field))
}

/// The index of the [`KAFKA_MESSAGE_COLUMN`], if the schema has it.
pub fn kafka_message_index(schema: &Schema) -> Option<usize> {
    let is_struct = |field: &Field| matches!(field.data_type(), DataType::Struct(_));
    schema.fields().iter().rposition(|field| field.name() == KAFKA_MESSAGE_COLUMN && is_struct(field))
}

/// The field of the [`RESCUED_COLUMN`].
pub fn rescued_field() -> Field {
    json_field(Field::new(RESCUED_COLUMN, DataType::Utf8, true))
}

/// One key of a path, as `_rescued` and error messages spell it: in double quotes if it needs them.
pub fn spell_key(key: &str) -> String {
    let needs_quotes = key.is_empty()
        || key.starts_with('`')
        || key.contains(|c: char| c.is_control() || matches!(c, '.' | '[' | '"'));
    if needs_quotes { serde_json::Value::from(key).to_string() } else { key.into() }
}

/// Adds one entry to a field's metadata.
pub fn with(field: Field, key: &str, value: &str) -> Field {
    let mut entries: HashMap<String, String> =
        field.metadata().iter().map(|(k, v)| (k.clone(), v.clone())).collect();
    entries.insert(key.into(), value.into());
    field.with_metadata(entries)
}
