//! Decides whether a configured field that no record has had is rare or misspelt.

use std::fmt;
use std::time::Duration;

use crate::{Error, sync};

/// A field that is still missing after this many records gets its warning.
pub(super) const EARLY_RECORDS: u64 = 1000;
/// If records arrive slowly, a missing field gets its warning this long after the first record.
const EARLY_TIME: Duration = Duration::from_secs(10);
/// A longer name is not compared with others.
const LONGEST_NAME: usize = 256;

/// A configured field that no record has had so far, and the evidence that it is misspelt.
#[derive(Debug)]
pub struct Missing {
    /// The field's name, with dots between its steps.
    name: String,
    /// The setting that names the field, such as ``the `when` of egress "hot"``.
    setting: String,
    /// Whether the name was quoted without need, which shows that it is meant as written.
    deliberate: bool,
    folded: Vec<char>,
    /// A similar name that the records do have.
    near: Option<String>,
    /// The message to give if the records have the field, but only as a kind that its `when` cannot compare.
    other_kind: Option<String>,
    /// Whether a record has had the field with a null value.
    has_been_null: bool,
    /// When records were first seen to lack the field.
    since: Option<Duration>,
    warned: bool,
}

impl Missing {
    /// Watches the field `name` of `setting`. If the name is `deliberate`, no other name counts as similar.
    pub fn new(name: String, setting: String, deliberate: bool) -> Self {
        Self {
            folded: fold(&name),
            name,
            setting,
            deliberate,
            near: None,
            other_kind: None,
            has_been_null: false,
            since: None,
            warned: false,
        }
    }

    /// The field's name, with dots between its steps.
    pub(super) fn name(&self) -> &str {
        &self.name
    }

    /// Whether the records have a similar name.
    pub(super) fn has_near(&self) -> bool {
        self.near.is_some()
    }

    pub(super) fn has_warned(&self) -> bool {
        self.warned
    }

    /// From now on, no other name counts as similar.
    pub(super) fn trust(&mut self) {
        self.deliberate = true;
    }

    /// Notes that the records have the field as the kind `found`, while it is compared with the kind
    /// `wanted`.
    pub(super) fn note_other_kind(&mut self, wanted: &str, found: &str) {
        self.other_kind = Some(format!(
            "{} compares the field `{}` with {wanted}, which is never true, since the records have it as {found}",
            self.setting, self.name
        ));
    }

    /// Notes that a record had the field, with no value to show its kind.
    pub(super) fn note_null(&mut self) {
        self.has_been_null = true;
    }

    /// Notes the name of a field that the records have, in case it is similar.
    pub fn consider(&mut self, other: &str) {
        if self.deliberate || self.has_near() || other.len() > LONGEST_NAME {
            return;
        }
        let lacks_parent = other.split_once('.').is_some_and(|(_, rest)| rest == self.name);
        if lacks_parent
            || cuts_a_word_short(&self.name, other)
            || cuts_a_word_short(other, &self.name)
            || one_typo_apart(&self.folded, &fold(other))
        {
            self.near = Some(other.into());
        }
    }

    /// Returns the warning once enough `records` have lacked the field, or enough time has passed.
    pub fn warning_if_overdue(&mut self, records: u64) -> Option<String> {
        if records == 0 || self.warned {
            return None;
        }
        let now = sync::now();
        let waited = now.saturating_sub(*self.since.get_or_insert(now));
        if records >= EARLY_RECORDS || waited >= EARLY_TIME { self.take_warning() } else { None }
    }

    /// Returns the warning that the field is missing, the first time only.
    pub fn take_warning(&mut self) -> Option<String> {
        if self.warned || self.has_been_null && self.other_kind.is_none() {
            return None;
        }
        self.warned = true;
        let hint = self.near.as_ref().map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
        let warning = || {
            format!("{} names the field `{}`, which no record has had so far{hint}", self.setting, self.name)
        };
        Some(self.other_kind.clone().unwrap_or_else(warning))
    }

    /// The error that ends a run in which no record had the field, if the name looks misspelt. `quotes` says
    /// how to write the name so that it counts as deliberate.
    pub fn failure(&self, quotes: impl fmt::Display) -> Option<Error> {
        if let Some(other_kind) = &self.other_kind {
            let message = format!("{other_kind}. If that is meant, write the name {quotes}");
            return (!self.deliberate).then(|| Error::config(message));
        }
        let near = self.near.as_ref().filter(|_| !self.has_been_null)?;
        Some(Error::config(format!(
            "{} names the field `{}`, which no record had; did you mean `{near}`? If the name is right, \
             write it {quotes}",
            self.setting, self.name
        )))
    }
}

/// Removes the case and the punctuation in which `userId`, `user_id` and `user.id` differ.
fn fold(name: &str) -> Vec<char> {
    name.chars()
        .filter(|c| !matches!(c, '_' | '-' | ' ' | '.' | '@' | '"'))
        .flat_map(char::to_lowercase)
        .collect()
}

/// Whether `short` is `long` cut off inside a word, as with `time` and `timestamp`. It is false for `user`
/// with `user_id` or `userId`, where a new word follows.
fn cuts_a_word_short(short: &str, long: &str) -> bool {
    let last_step = short.rsplit('.').next().unwrap_or(short);
    let rest = long.strip_prefix(short).filter(|rest| !rest.is_empty());
    last_step.chars().count() >= 3 && rest.is_some_and(|rest| rest.chars().all(char::is_lowercase))
}

/// Whether two names are equal, or differ by two swapped letters, or by one letter added, left out or
/// replaced.
fn one_typo_apart(a: &[char], b: &[char]) -> bool {
    let start = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let end = a[start..].iter().rev().zip(b[start..].iter().rev()).take_while(|(a, b)| a == b).count();
    // `lat` and `lot` are two words, and `disk1` and `disk2` are two things.
    let is_long = a.len().max(b.len()) >= 4;
    match (&a[start..a.len() - end], &b[start..b.len() - end]) {
        ([], []) => !a.is_empty(),
        ([letter], []) | ([], [letter]) => is_long && !letter.is_numeric(),
        ([ours], [theirs]) => is_long && !ours.is_numeric() && !theirs.is_numeric(),
        ([first, second], theirs) => a.len() >= 3 && !first.is_numeric() && theirs == [*second, *first],
        _ => false,
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::Missing;

    fn is_near(name: &str, other: &str) -> bool {
        let mut missing = Missing::new(name.into(), String::new(), false);
        missing.consider(other);
        missing.has_near()
    }

    #[test]
    fn a_slip_is_near_and_another_word_is_not() {
        for (name, other) in [
            ("lat", "Lat"),
            ("histroy", "history"),
            ("regon", "region"),
            ("regiom", "region"),
            ("userId", "user_id"),
            ("timestamp", "@timestamp"),
            ("time", "timestamp"),
            ("temperature", "temp"),
            ("waited", "value.waited"),
            ("größe", "Größe"),
        ] {
            assert!(is_near(name, other), "{name} and {other}");
        }
        for (name, other) in [
            ("lat", "lon"),
            ("x", "y"),
            ("id", "idle"),
            ("disk1", "disk2"),
            ("disk12", "disk21"),
            ("user", "user_id"),
            ("error", "errorCount"),
            ("min_price", "max_price"),
            ("value.temp", "value"),
        ] {
            assert!(!is_near(name, other), "{name} and {other}");
        }
    }
}
