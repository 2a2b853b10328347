//! The paths of `columns` and of `_rescued`: `user.email`, `items[2].note`, `"a key".b`.

/// One key of a path.
pub(super) struct PathStep<'a> {
    pub key: String,
    /// The key as it was written, with any quotes.
    pub written: &'a str,
    /// The brackets that follow it, such as `[]` or `[0][2]`.
    pub indices: &'a str,
}

/// Reads a path. A key may stand in double quotes, as in a pin, or between backticks, as in a `when`.
pub(super) fn parse(mut text: &str) -> Option<Vec<PathStep<'_>>> {
    let mut steps = Vec::new();
    loop {
        let (key, length) = if text.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(text).into_iter();
            (strings.next()?.ok()?, strings.byte_offset())
        } else if let Some(quoted) = text.strip_prefix('`') {
            quoted.split_once('`').map(|(key, _)| (key.to_owned(), key.len() + 2))?
        } else {
            let key = text.split(['.', '[']).next().filter(|key| !key.is_empty())?;
            (key.to_owned(), key.len())
        };
        let (written, after_key) = text.split_at(length);
        let mut rest = after_key;
        while let Some(index) = rest.strip_prefix('[') {
            rest = index.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix(']')?;
        }
        steps.push(PathStep { key, written, indices: &after_key[..after_key.len() - rest.len()] });
        if rest.is_empty() {
            return Some(steps);
        }
        text = rest.strip_prefix('.')?;
    }
}
