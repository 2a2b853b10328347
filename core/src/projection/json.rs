//! Drops and renames the members of JSON text. The values that stay keep their text and their order.

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::rules::Scope;
use crate::{Error, Result};

/// As deep as a stream's `max_depth` can be.
const MAX_DEPTH: usize = 256;

/// Appends what `scope` leaves of the value `text`, and says whether that is anything.
pub(super) fn project(text: &str, scope: Scope<'_>, out: &mut String) -> Result<bool> {
    value(text.trim_ascii(), scope, MAX_DEPTH, out)
}

/// The error for two fields that would have one name.
pub(super) fn name_taken(name: &str) -> Error {
    Error::fatal(format!("`columns` gives two fields the name `{name}`; drop or rename the other one too"))
}

/// It never quotes the text, which may hold a field that is to be dropped.
fn unreadable() -> Error {
    Error::fatal(format!(
        "`columns` cannot look into JSON that is malformed, or nests past {MAX_DEPTH} levels"
    ))
}

fn value(text: &str, scope: Scope<'_>, depth: usize, out: &mut String) -> Result<bool> {
    let depth = || depth.checked_sub(1).ok_or_else(unreadable);
    match text.as_bytes().first() {
        Some(b'{') => object(text, scope, depth()?, out)?,
        Some(b'[') => array(text, scope, depth()?, out)?,
        _ if scope.keeps_others || text == "null" => out.push_str(text),
        // Only members of it are to be kept, and it has none.
        _ => return Ok(false),
    }
    Ok(true)
}

fn array(text: &str, scope: Scope<'_>, depth: usize, out: &mut String) -> Result<()> {
    let items: Vec<&RawValue> = serde_json::from_str(text).map_err(|_| unreadable())?;
    out.push('[');
    for (index, item) in items.into_iter().enumerate() {
        out.push_str(if index == 0 { "" } else { "," });
        if !value(item.get(), scope, depth, out)? {
            out.push_str("null");
        }
    }
    out.push(']');
    Ok(())
}

fn object(text: &str, scope: Scope<'_>, depth: usize, out: &mut String) -> Result<()> {
    let members = serde_json::Deserializer::from_str(text).deserialize_map(RawMembers);
    let (mut old_names, mut new_names) = (Vec::new(), Vec::new());
    out.push('{');
    let first = out.len();
    for (quoted_key, member) in members.map_err(|_| unreadable())? {
        let key = match quoted_key.trim_matches('"') {
            plain if !plain.contains('\\') => plain.into(),
            // A key with half a surrogate pair is no text, and so no rule can name it.
            escaped => {
                serde_json::from_str::<String>(quoted_key).map_or(escaped.into(), std::borrow::Cow::from)
            }
        };
        let Some(kept) = scope.member(&key) else { continue };
        let start = out.len();
        out.push_str(if start == first { "" } else { "," });
        match kept.new_name {
            Some(name) => {
                out.push_str(&serde_json::Value::from(&*name).to_string());
                new_names.push(name);
            }
            None => {
                out.push_str(quoted_key);
                old_names.push(key);
            }
        }
        out.push(':');
        match kept.inside {
            None => out.push_str(member),
            Some(inside) if value(member, inside, depth, out)? => {}
            Some(_) => out.truncate(start),
        }
    }
    out.push('}');
    // A rescued value has one key for each item of its array, and those cannot meet.
    let taken = new_names.iter().filter(|_| !scope.is_rescued()).find(|name| old_names.contains(name));
    taken.map_or(Ok(()), |name| Err(name_taken(name)))
}

/// Gives the text of each key and each value of an object.
struct RawMembers;

impl<'a> Visitor<'a> for RawMembers {
    type Value = Vec<(&'a str, &'a str)>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut members = Vec::new();
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            members.push((key.get(), value.get()));
        }
        Ok(members)
    }
}
