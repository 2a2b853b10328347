//! Fields inside a column of JSON text.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::Value;

/// If `key` matches the start of `path`, returns the remaining steps. A key with dots matches several steps.
pub(super) fn after_key<'p>(path: &'p [String], mut key: &str) -> Option<&'p [String]> {
    for (index, step) in path.iter().enumerate() {
        match key.strip_prefix(step.as_str())? {
            "" => return Some(&path[index + 1..]),
            rest => key = rest.strip_prefix('.')?,
        }
    }
    None
}

/// The value at `path` inside `text`. A key that holds dots is used if no nested field has a value.
pub(super) fn value<'a>(text: &'a str, path: &[String]) -> Value<'a> {
    if path.is_empty() {
        return scalar(text.trim_ascii());
    }
    // If a key occurs twice, the last one counts. Keys with dots are ordered by how many steps they leave.
    let (mut nested, mut dotted) = (None, BTreeMap::new());
    members(text, |key, member| match after_key(path, key) {
        Some(rest) if rest.len() + 1 == path.len() => nested = Some((member, rest)),
        Some(rest) => _ = dotted.insert(rest.len(), (member, rest)),
        None => {}
    });
    let mut values =
        nested.into_iter().chain(dotted.into_values().rev()).map(|(text, rest)| value(text, rest));
    values.find(|value| *value != Value::Null).unwrap_or(Value::Null)
}

/// Calls `each` with the dotted name of every key down to `depth` levels. `name` is the dotted name of
/// `text`.
pub(super) fn names(text: &str, depth: usize, name: &mut String, each: &mut dyn FnMut(&str)) {
    let prefix = name.len();
    members(text, |key, member| {
        name.truncate(prefix);
        name.extend([".", key]);
        each(name);
        if depth > 1 {
            names(member, depth - 1, name, each);
        }
    });
}

fn scalar(text: &str) -> Value<'_> {
    match text {
        "null" => Value::Null,
        "true" => Value::Bool(true),
        "false" => Value::Bool(false),
        _ if text.starts_with('"') => {
            serde_json::from_str(text).map_or(Value::Other, |Unquoted(text)| Value::Text(text))
        }
        _ => text
            .parse()
            .map(Value::Integer)
            .or_else(|_| text.parse().map(Value::Number))
            .unwrap_or(Value::Other),
    }
}

/// Calls `each` with the key and the text of every member, if `text` is an object.
fn members<'a>(text: &'a str, each: impl FnMut(&str, &'a str)) {
    let _ = serde_json::Deserializer::from_str(text).deserialize_map(MemberVisitor(each));
}

/// A JSON string, borrowed unless it has escapes.
#[derive(serde::Deserialize)]
struct Unquoted<'a>(#[serde(borrow)] Cow<'a, str>);

struct MemberVisitor<F>(F);

impl<'a, F: FnMut(&str, &'a str)> Visitor<'a> for MemberVisitor<F> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut members: M) -> Result<(), M::Error> {
        while let Some((Unquoted(key), value)) = members.next_entry::<_, &RawValue>()? {
            (self.0)(&key, value.get());
        }
        Ok(())
    }
}
