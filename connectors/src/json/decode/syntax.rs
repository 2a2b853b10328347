//! Checks JSON's grammar, without regard to columns. The parser reports only that a message failed, and this
//! file finds the cause.

use std::collections::HashMap;
use std::ops::Range;

use millpond_core::pool::Bytes;
use millpond_core::{Error, ErrorKind, Result};

use super::number::JsonNumber;
use super::scan::{byte, is_space, skip_space};
use super::syntax_error::JsonSyntaxError;
use super::text;

const TOO_DEEP: &str = "too deep";

/// Checks that `message` is one object and nothing else.
pub(super) fn check(message: &[u8], max_depth: usize) -> Result<()> {
    let invalid = |text: String| Error::new(ErrorKind::Invalid, text);
    let start = skip_space(message, 0);
    if start == message.len() {
        return Err(invalid("the message is empty, where a JSON object was expected".into()));
    }
    let error = match skip_value(message, start, max_depth, &mut Bytes::default()) {
        Err(error) => error,
        Ok(end) if skip_space(message, end) < message.len() => {
            JsonSyntaxError::new(skip_space(message, end), "more follows the end of the value")
        }
        Ok(_) if message[start] == b'{' => return Ok(()),
        Ok(_) => {
            let found = match message[start] {
                b'[' => "an array",
                b'"' => "a string",
                b't' | b'f' => "a boolean",
                b'n' => "null",
                _ => "a number",
            };
            return Err(invalid(format!("a row must be a JSON object, and this is {found}")));
        }
    };
    Err(if error.what == TOO_DEEP {
        Error::new(ErrorKind::Limit, format!("objects and arrays nest deeper than max_depth ({max_depth})"))
            .with_key("limits.max_depth")
    } else if error.at >= message.len() {
        invalid(format!("invalid JSON: it is cut off after {} bytes", message.len()))
    } else {
        let advice = match (message[start], message[error.at]) {
            (_, 0) => "; this is a NUL byte, as in binary data, or in UTF-16 that has no byte-order mark",
            (b'{' | b'[', _) => "",
            _ => "; a record must be a JSON object, not CSV or plain text",
        };
        invalid(format!("invalid JSON at byte {}: {}{advice}", error.at + 1, error.what))
    })
}

/// Rewrites a message that the decoder accepts as standard JSON. `NaN` and `Infinity` become null, a lone
/// surrogate becomes U+FFFD, and only the last member with a duplicate key is kept.
pub fn standardise(message: &[u8], max_depth: usize) -> Result<Vec<u8>> {
    let repaired = text::without_lone_surrogates(message);
    let message = repaired.as_deref().unwrap_or(message);
    check(message, max_depth)?;
    let mut standard = Bytes::default();
    append_compact(without_duplicate_keys(message).as_deref().unwrap_or(message), &mut standard);
    Ok(standard.to_vec())
}

/// Checks the value at `at`, which may nest `depth` levels deep, and returns the offset after the value.
pub(super) fn skip_value(
    bytes: &[u8],
    at: usize,
    depth: usize,
    scratch: &mut Bytes,
) -> Result<usize, JsonSyntaxError> {
    let close = match byte(bytes, at) {
        b'{' | b'[' if depth == 0 => return Err(JsonSyntaxError::new(at, TOO_DEEP)),
        b'{' => b'}',
        b'[' => b']',
        b'"' => {
            scratch.truncate(0);
            return text::read(bytes, at, scratch);
        }
        _ => {
            let rest = bytes.get(at..).unwrap_or_default();
            let word = ["true", "false", "null"].into_iter().find(|word| rest.starts_with(word.as_bytes()));
            let text = word.or_else(|| JsonNumber::read(bytes, at).map(JsonNumber::text));
            return text.map(|text| at + text.len()).ok_or(JsonSyntaxError::new(at, "a value was expected"));
        }
    };
    let mut at = skip_space(bytes, at + 1);
    if byte(bytes, at) == close {
        return Ok(at + 1);
    }
    loop {
        if close == b'}' {
            at = read_key(bytes, at, scratch)?;
        }
        at = skip_space(bytes, skip_value(bytes, at, depth - 1, scratch)?);
        match byte(bytes, at) {
            b',' => at = skip_space(bytes, at + 1),
            other if other == close => return Ok(at + 1),
            _ => return Err(JsonSyntaxError::new(at, "a comma or a closing bracket was expected")),
        }
    }
}

/// Copies the key at `at` into `key`, and returns the offset of the key's value.
pub(super) fn read_key(bytes: &[u8], at: usize, key: &mut Bytes) -> Result<usize, JsonSyntaxError> {
    if byte(bytes, at) != b'"' {
        return Err(JsonSyntaxError::new(at, "a key in double quotes was expected"));
    }
    key.truncate(0);
    let colon = skip_space(bytes, text::read(bytes, at, key)?);
    if byte(bytes, colon) != b':' {
        return Err(JsonSyntaxError::new(colon, "a colon was expected"));
    }
    Ok(skip_space(bytes, colon + 1))
}

/// Removes each member whose key occurs again later in the same object. Returns `None` if there is no such
/// member. `message` must have passed [`check`].
pub(super) fn without_duplicate_keys(message: &[u8]) -> Option<Vec<u8>> {
    let mut overridden = Vec::new();
    find_overridden(message, skip_space(message, 0), &mut overridden, &mut Bytes::default()).ok()?;
    if overridden.is_empty() {
        return None;
    }
    overridden.sort_unstable_by_key(|member| member.start);
    let (mut kept, mut at) = (Vec::with_capacity(message.len()), 0);
    // One removed member may lie inside another.
    for Range { start, end } in overridden {
        kept.extend_from_slice(&message[at..start.max(at)]);
        at = at.max(end);
    }
    kept.extend_from_slice(&message[at..]);
    Some(kept)
}

/// Adds to `overridden` the range of each member that a later member overrides, including the comma after it.
/// Returns the offset after the value at `start`.
fn find_overridden(
    bytes: &[u8],
    start: usize,
    overridden: &mut Vec<Range<usize>>,
    scratch: &mut Bytes,
) -> Result<usize, JsonSyntaxError> {
    let open = byte(bytes, start);
    if !matches!(open, b'{' | b'[') {
        return skip_value(bytes, start, 0, scratch);
    }
    let mut members = HashMap::new();
    let mut at = skip_space(bytes, start + 1);
    while !matches!(byte(bytes, at), b'}' | b']') {
        let (member, mut key) = (at, None);
        if open == b'{' {
            at = read_key(bytes, at, scratch)?;
            key = Some(scratch.to_vec());
        }
        at = skip_space(bytes, find_overridden(bytes, at, overridden, scratch)?);
        at = skip_space(bytes, at + usize::from(byte(bytes, at) == b','));
        if let Some(key) = key
            && let Some(earlier) = members.insert(key, member..at)
        {
            overridden.push(earlier);
        }
    }
    Ok(at + 1)
}

/// Appends a well-formed value as standard JSON on one line, without spaces and with null for `NaN` and
/// `Infinity`.
pub(super) fn append_compact(value: &[u8], out: &mut Bytes) {
    let mut at = 0;
    while let Some(&first) = value.get(at) {
        let mut end = at + 1;
        if first == b'"' {
            while let Some(stop) = memchr::memchr2(b'"', b'\\', &value[end..]) {
                end += stop + 1;
                if value[end - 1] == b'"' {
                    break;
                }
                end += 1;
            }
            out.extend(&value[at..end]);
        } else if let Some(number) = JsonNumber::read(value, at) {
            end = at + number.text().len();
            out.extend(if number.is_non_finite() { b"null" } else { &value[at..end] });
        } else if !is_space(first) {
            out.push(first);
        }
        at = end;
    }
}
