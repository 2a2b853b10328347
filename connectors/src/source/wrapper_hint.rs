//! Notices that a run's messages look like wrappers around the real records, so that the command can suggest
//! `--records`. The result never changes how the input is read.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::value::RawValue;

use super::{Chunk, Content};

/// How many levels of objects are searched for the records.
const MAX_DEPTH: usize = 3;

/// Looks for a wrapper in the chunks of a stream that has no `records`. It must be given the chunks in order.
#[derive(Default)]
pub struct WrapperCheck {
    /// The origin of the last message.
    origin: Option<Arc<str>>,
    /// The array of objects in the stream's first message, if there is one.
    candidate: Option<RecordsCandidate>,
    /// Whether some input has had more than one message.
    has_lines: bool,
}

struct RecordsCandidate {
    path: String,
    /// Whether the objects around the array have no other members.
    is_alone: bool,
}

impl WrapperCheck {
    /// Examines the next chunk.
    pub fn see(&mut self, chunk: &Chunk) {
        let [first, others @ ..] = chunk.messages() else { return };
        let before = self.origin.replace(chunk.origin.clone());
        self.has_lines |= !others.is_empty() || before.as_ref() == Some(&chunk.origin);
        if before.is_none() {
            self.candidate = match first.content {
                Content::Whole => find_in_object(chunk.raw(first), MAX_DEPTH),
                Content::TooLong(_) => find_in_first_member(chunk.raw(first)),
                _ => None,
            };
        }
    }

    /// The value of `records` that the input seems to call for.
    pub fn path(&self) -> Option<&str> {
        // An ordinary record may hold an array of objects too. It then has other keys, and is one of many
        // lines.
        self.candidate
            .as_ref()
            .filter(|found| found.is_alone || !self.has_lines)
            .map(|found| found.path.as_str())
    }
}

fn is_array_of_objects(value: &[u8]) -> bool {
    value
        .trim_ascii_start()
        .strip_prefix(b"[")
        .is_some_and(|items| items.trim_ascii_start().starts_with(b"{"))
}

/// Finds an array of objects that takes up most of `object`.
fn find_in_object(object: &[u8], depth: usize) -> Option<RecordsCandidate> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_slice(object).ok()?;
    let (key, value) = members.iter().max_by_key(|(_, value)| value.get().len())?;
    let (value, is_alone) = (value.get().as_bytes(), members.len() == 1);
    if !is_alone && value.len() < object.len() / 2 {
        return None;
    } else if is_array_of_objects(value) {
        return Some(RecordsCandidate { path: key.clone(), is_alone });
    }
    let inner = find_in_object(value, depth.checked_sub(1)?)?;
    Some(RecordsCandidate { path: format!("{key}.{}", inner.path), is_alone: is_alone && inner.is_alone })
}

/// Finds an array of objects in the first member of a message that was too long, of which only `start` is
/// left.
fn find_in_first_member(start: &[u8]) -> Option<RecordsCandidate> {
    let members = start.strip_prefix(b"{")?;
    let mut keys = serde_json::Deserializer::from_slice(members).into_iter::<String>();
    let path = keys.next()?.ok()?;
    let value = members[keys.byte_offset()..].trim_ascii_start().strip_prefix(b":")?;
    is_array_of_objects(value).then_some(RecordsCandidate { path, is_alone: true })
}
