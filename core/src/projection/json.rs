//! Drops and renames the members of JSON text. The values that stay keep their text and their order.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::rules::{Kept, Scope};
use crate::{Error, ErrorKind, Result};

/// The greatest value that a stream's `max_depth` can have.
const MAX_DEPTH: usize = 256;

/// Applies `scope` to the JSON value `text`, and appends the result. Returns whether anything was left.
pub(super) fn project(text: &str, scope: Scope<'_>, out: &mut String) -> Result<bool> {
    value(text.trim_ascii(), scope, MAX_DEPTH, out)
}

/// The error for a record in which two fields would have one name. Only this error has the kind `Conflict`.
pub(super) fn name_taken(name: &str) -> Error {
    let message = format!("`columns` gives two fields the name `{name}`; drop or rename the other one too");
    Error::new(ErrorKind::Conflict, message)
}

/// The error for JSON that cannot be read. It never quotes the text, which may hold a field that is to be
/// dropped.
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
        // Only some members of the value are to be kept, and it has no members.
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

/// A member of an object that is not dropped.
struct KeptMember<'a> {
    quoted_key: &'a str,
    key: Cow<'a, str>,
    text: &'a str,
    rule: Kept<'a>,
}

impl KeptMember<'_> {
    fn name(&self) -> &str {
        self.rule.new_name.as_deref().unwrap_or(&self.key)
    }
}

fn unquote(quoted_key: &str) -> Cow<'_, str> {
    match quoted_key.trim_matches('"') {
        plain if !plain.contains('\\') => plain.into(),
        // A key with half a surrogate pair is not valid text, so no rule can name it.
        escaped => serde_json::from_str::<String>(quoted_key).map_or(escaped.into(), Cow::from),
    }
}

/// Fails if a renamed member has the name of another member. A null counts as absent, as it does in a column,
/// so a null member gives way to the other.
fn remove_name_clashes<'a>(members: &mut Vec<KeptMember<'a>>) -> Result<()> {
    // For each new name, the key of the member that gets it.
    let renamed = members.iter().filter(|member| member.rule.new_name.is_some());
    let mut owners: BTreeMap<String, Option<Cow<str>>> =
        renamed.map(|member| (member.name().into(), None)).collect();
    let mut takes_name = |member: &KeptMember<'a>| {
        owners
            .get_mut(member.name())
            .is_none_or(|owner| *owner.get_or_insert_with(|| member.key.clone()) == member.key)
    };
    if let Some(clash) = members.iter().find(|member| member.text != "null" && !takes_name(member)) {
        return Err(name_taken(clash.name()));
    }
    members.retain(takes_name);
    Ok(())
}

fn object(text: &str, scope: Scope<'_>, depth: usize, out: &mut String) -> Result<()> {
    let raw =
        serde_json::Deserializer::from_str(text).deserialize_map(RawMembers).map_err(|_| unreadable())?;
    let mut members = Vec::with_capacity(raw.len());
    for (quoted_key, text) in raw {
        let key = unquote(quoted_key);
        if let Some(rule) = scope.member(&key) {
            members.push(KeptMember { quoted_key, key, text, rule });
        }
    }
    // A rescued value has one key for each item of its array, and those keys cannot clash.
    if !scope.is_rescued() {
        remove_name_clashes(&mut members)?;
    }
    out.push('{');
    let first = out.len();
    for KeptMember { quoted_key, text, rule, .. } in members {
        let start = out.len();
        out.push_str(if start == first { "" } else { "," });
        match rule.new_name {
            Some(name) => out.push_str(&serde_json::Value::from(&*name).to_string()),
            None => out.push_str(quoted_key),
        }
        out.push(':');
        match rule.inside {
            None => out.push_str(text),
            Some(inside) if value(text, inside, depth, out)? => {}
            Some(_) => out.truncate(start),
        }
    }
    out.push('}');
    Ok(())
}

/// Collects the text of each key and each value of an object.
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
