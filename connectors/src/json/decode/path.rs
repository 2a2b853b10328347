//! How users name a column: `user.name`, `items[].price`, `"key.with.dots"`.

use std::fmt;

use millpond_core::metadata::spell_key;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum ColumnPathStep {
    Key(String),
    /// The items of a list.
    Item,
}

/// The steps from a row to one of its columns. `parse` reads the form that `Display` writes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ColumnPath(pub(super) Vec<ColumnPathStep>);

impl ColumnPath {
    /// The number of bytes in the path's keys, plus one for each step.
    pub(super) fn size(&self) -> usize {
        let step_size = |step: &ColumnPathStep| match step {
            ColumnPathStep::Key(key) => 1 + key.len(),
            ColumnPathStep::Item => 1,
        };
        self.0.iter().map(step_size).sum()
    }

    /// The path without quotes, so that the key `"a.b"` is written like the nested keys `a.b`.
    pub(super) fn unquoted(&self) -> String {
        self.to_text(str::to_owned)
    }

    /// The path with double quotes around every key.
    pub(super) fn fully_quoted(&self) -> String {
        self.to_text(|key| serde_json::Value::from(key).to_string())
    }

    fn to_text(&self, write_key: impl Fn(&str) -> String) -> String {
        let mut text = String::new();
        for (index, step) in self.0.iter().enumerate() {
            match step {
                ColumnPathStep::Key(key) => text.extend([if index == 0 { "" } else { "." }, &write_key(key)]),
                ColumnPathStep::Item => text.push_str("[]"),
            }
        }
        text
    }

    /// Whether this path, which a pin gives, names `column`. One key of `column` may match several steps of
    /// this path joined by dots, so the pin `a.b` names the key `"a.b"` too.
    pub(super) fn names_column(&self, column: &Self) -> bool {
        let mut ours = self.0.iter();
        let matches = |theirs: &ColumnPathStep| {
            let ColumnPathStep::Key(key) = theirs else { return ours.next() == Some(theirs) };
            let mut rest = Some(key.as_str());
            while let Some(left) = rest
                && let Some(ColumnPathStep::Key(step)) = ours.next()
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
                steps.push(ColumnPathStep::Key(strings.next()?.ok()?));
                rest = &rest[strings.byte_offset()..];
            } else {
                let end = rest.find(['.', '[']).unwrap_or(rest.len());
                if end == 0 {
                    return None;
                }
                steps.push(ColumnPathStep::Key(rest[..end].into()));
                rest = &rest[end..];
            }
            while let Some(after) = rest.strip_prefix("[]") {
                steps.push(ColumnPathStep::Item);
                rest = after;
            }
            if rest.is_empty() {
                return Some(Self(steps));
            }
            rest = rest.strip_prefix('.')?;
        }
    }
}

impl fmt::Display for ColumnPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_text(|key| spell_key(key).to_string()))
    }
}
