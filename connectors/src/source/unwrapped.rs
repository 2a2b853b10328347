//! Notices a run whose messages look like wrappers around the real records, so that it can get a hint.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::value::RawValue;

use super::{Chunk, Content};

/// How many objects deep the records are looked for.
const MAX_DEPTH: usize = 3;

/// Sees the chunks of a stream that has no `records`, in their order.
#[derive(Default)]
pub struct WrapperCheck {
    /// The origin of the last message.
    origin: Option<Arc<str>>,
    /// Where the stream's first message has what looks like records.
    candidate: Option<Candidate>,
    /// Whether some input has had more than one message.
    has_lines: bool,
}

struct Candidate {
    path: String,
    /// Whether nothing else stands beside the records.
    is_alone: bool,
}

impl WrapperCheck {
    /// Takes note of the next chunk.
    pub fn see(&mut self, chunk: &Chunk) {
        let [first, others @ ..] = chunk.messages() else { return };
        let before = self.origin.replace(chunk.origin.clone());
        self.has_lines |= !others.is_empty() || before.as_ref() == Some(&chunk.origin);
        if before.is_none() {
            self.candidate = match first.content {
                Content::Whole => in_whole(chunk.raw(first), MAX_DEPTH),
                Content::TooLong(_) => at_start(chunk.raw(first)),
                _ => None,
            };
        }
    }

    /// The value of `records` that the input seems to call for.
    pub fn path(&self) -> Option<&str> {
        // A record may well hold a list of objects. It then has other keys, and is one of many lines.
        self.candidate.as_ref().filter(|it| it.is_alone || !self.has_lines).map(|it| it.path.as_str())
    }
}

fn is_array_of_objects(value: &[u8]) -> bool {
    value
        .trim_ascii_start()
        .strip_prefix(b"[")
        .is_some_and(|items| items.trim_ascii_start().starts_with(b"{"))
}

/// The array of objects that is most of `object`.
fn in_whole(object: &[u8], depth: usize) -> Option<Candidate> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_slice(object).ok()?;
    let (key, value) = members.iter().max_by_key(|(_, value)| value.get().len())?;
    let (value, is_alone) = (value.get().as_bytes(), members.len() == 1);
    if !is_alone && value.len() < object.len() / 2 {
        return None;
    } else if is_array_of_objects(value) {
        return Some(Candidate { path: key.clone(), is_alone });
    }
    let inner = in_whole(value, depth.checked_sub(1)?)?;
    Some(Candidate { path: format!("{key}.{}", inner.path), is_alone: is_alone && inner.is_alone })
}

/// The array of objects with which a message starts whose rest was not kept.
fn at_start(start: &[u8]) -> Option<Candidate> {
    let members = start.strip_prefix(b"{")?;
    let mut keys = serde_json::Deserializer::from_slice(members).into_iter::<String>();
    let path = keys.next()?.ok()?;
    let value = members[keys.byte_offset()..].trim_ascii_start().strip_prefix(b":")?;
    is_array_of_objects(value).then_some(Candidate { path, is_alone: true })
}
