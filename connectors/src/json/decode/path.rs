//! How users name a column: `user.name`, `items[].price`, `"key.with.dots"`.

use std::fmt;

use millpond_core::metadata::spell_key;

use super::tree::ROW;
use super::types::{Kind, Shape};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Step {
    Key(String),
    /// The items of a list.
    Item,
}

/// The steps from a row to one of its columns. What `Display` writes, `parse` reads.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Path(pub(super) Vec<Step>);

impl Path {
    /// The path of the column `id`, unless it has more [`bytes`](Self::bytes) than `most`.
    pub(super) fn within<'a>(
        mut id: usize,
        mut most: usize,
        shape: impl Fn(usize) -> &'a Shape,
    ) -> Option<Self> {
        let mut steps = Vec::new();
        while id != ROW {
            let Shape { parent, name, .. } = shape(id);
            let is_item = shape(*parent).kind == Kind::List;
            most = most.checked_sub(1 + if is_item { 0 } else { name.len() })?;
            steps.push(if is_item { Step::Item } else { Step::Key(name.to_string()) });
            id = *parent;
        }
        steps.reverse();
        Some(Self(steps))
    }

    /// The bytes of its keys, and one for each step.
    pub(super) fn bytes(&self) -> usize {
        self.0.iter().map(|step| 1 + if let Step::Key(key) = step { key.len() } else { 0 }).sum()
    }

    /// The path with no quotes, so that a key that holds dots reads as nested keys do.
    pub(super) fn plain(&self) -> String {
        let mut text = String::new();
        for (index, step) in self.0.iter().enumerate() {
            match step {
                Step::Key(key) => text.extend([if index == 0 { "" } else { "." }, key]),
                Step::Item => text.push_str("[]"),
            }
        }
        text
    }

    /// Whether this is the path `column`, where one key of that may be several of these with dots between.
    pub(super) fn spells(&self, column: &Self) -> bool {
        let mut ours = self.0.iter();
        let matches = |theirs: &Step| {
            let Step::Key(key) = theirs else { return ours.next() == Some(theirs) };
            let mut rest = Some(key.as_str());
            while let Some(left) = rest
                && let Some(Step::Key(step)) = ours.next()
            {
                match left.strip_prefix(step.as_str()) {
                    Some("") => return true,
                    after => rest = after.and_then(|after| after.strip_prefix('.')),
                }
            }
            false
        };
        column.0.iter().all(matches) && ours.next().is_none()
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut steps = Vec::new();
        let mut rest = text;
        loop {
            if rest.starts_with('"') {
                let mut strings = serde_json::Deserializer::from_str(rest).into_iter();
                steps.push(Step::Key(strings.next()?.ok()?));
                rest = &rest[strings.byte_offset()..];
            } else {
                let end = rest.find(['.', '[']).unwrap_or(rest.len());
                if end == 0 {
                    return None;
                }
                steps.push(Step::Key(rest[..end].into()));
                rest = &rest[end..];
            }
            while let Some(after) = rest.strip_prefix("[]") {
                steps.push(Step::Item);
                rest = after;
            }
            if rest.is_empty() {
                return Some(Self(steps));
            }
            rest = rest.strip_prefix('.')?;
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, step) in self.0.iter().enumerate() {
            let dot = if index == 0 { "" } else { "." };
            match step {
                Step::Item => f.write_str("[]")?,
                Step::Key(key) => write!(f, "{dot}{}", spell_key(key))?,
            }
        }
        Ok(())
    }
}
