//! The rules of `columns`, as a tree of the keys that the settings name.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use super::path::{self, PathStep};
use crate::metadata::{self, RESCUED_COLUMN};

/// The rule for one key, and the rules for the keys below it.
#[derive(Default)]
pub(super) struct Rule {
    pub below: BTreeMap<String, Rule>,
    pub is_kept: bool,
    pub is_dropped: bool,
    pub new_name: Option<String>,
    /// Whether this key or a key below it is kept, and whether such a key is renamed.
    pub leads_to_kept: bool,
    pub leads_to_renamed: bool,
    /// Whether a record has had the key. It guards no other memory, so its accesses are relaxed.
    pub has_matched: AtomicBool,
}

/// The rules for the members of one object. The items of a list have the scope of the list.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    rule: &'a Rule,
    /// Whether a member that no rule names is kept.
    pub keeps_others: bool,
    pub applies_renames: bool,
    kind: ScopeKind,
}

#[derive(Clone, Copy, PartialEq)]
enum ScopeKind {
    Record,
    Nested,
    /// The object in `_rescued`, whose keys are paths in the record.
    Rescued,
}

/// A member that is not dropped.
pub(super) struct Kept<'a> {
    pub new_name: Option<Cow<'a, str>>,
    /// The rules for the member's value, or `None` if the value stays as it is.
    pub inside: Option<Scope<'a>>,
}

impl Kept<'_> {
    const WHOLE: Self = Self { new_name: None, inside: None };

    /// Whether the member or a field inside it gets another name.
    pub(super) fn has_rename(&self) -> bool {
        self.new_name.is_some() || self.inside.is_some_and(|scope| scope.rule.leads_to_renamed)
    }
}

impl<'a> Scope<'a> {
    pub(super) fn of_record(rule: &'a Rule, keeps_others: bool) -> Self {
        Self { rule, keeps_others, applies_renames: true, kind: ScopeKind::Record }
    }

    pub(super) fn is_rescued(&self) -> bool {
        self.kind == ScopeKind::Rescued
    }

    pub(super) fn has_rule_for(&self, key: &str) -> bool {
        self.rule.below.contains_key(key)
    }

    /// Looks up the member `key`. Returns `None` if it is dropped.
    pub(super) fn member(self, key: &str) -> Option<Kept<'a>> {
        match self.kind {
            ScopeKind::Nested => self.follow(key),
            // `_rescued` may hold the values of fields that are kept, so only `drop` removes the whole
            // column.
            ScopeKind::Record if key == RESCUED_COLUMN => Some(Kept {
                inside: Some(Self { kind: ScopeKind::Rescued, ..self }),
                ..Self { keeps_others: true, ..self }.follow(key)?
            }),
            ScopeKind::Record => self.follow(key),
            ScopeKind::Rescued => {
                let record = Self { kind: ScopeKind::Record, ..self };
                path::parse(key).map_or_else(|| record.follow(key), |steps| record.follow_path(&steps))
            }
        }
    }

    /// Looks up a key. A key that holds dots counts as the nested keys that it spells. A new name for the
    /// whole key replaces it, and a new name for its first steps changes only those steps.
    fn follow(self, key: &str) -> Option<Kept<'a>> {
        let (mut rule, mut is_kept, mut new_name) = (self.rule, self.keeps_others, None::<Cow<'a, str>>);
        // The number of bytes of `key` after the current step.
        let mut left = key.len() + 1;
        for step in key.split('.') {
            let Some(next) = rule.below.get(step) else {
                return is_kept.then_some(Kept { new_name, inside: None });
            };
            next.has_matched.store(true, Ordering::Relaxed);
            if next.is_dropped {
                return None;
            }
            rule = next;
            is_kept |= next.is_kept;
            left -= step.len() + 1;
            new_name = match rule.new_name.as_deref().filter(|_| self.applies_renames) {
                None => new_name,
                Some(name) if left == 0 => Some(name.into()),
                Some(name) => {
                    let spelt = new_name.as_deref().unwrap_or(key);
                    let (before, after) =
                        (&spelt[..spelt.len() - left - step.len()], &key[key.len() - left..]);
                    Some(format!("{before}{name}{after}").into())
                }
            };
        }
        let inside = Self { rule, keeps_others: is_kept, kind: ScopeKind::Nested, ..self };
        (is_kept || rule.leads_to_kept)
            .then(|| Kept { new_name, inside: (!rule.below.is_empty()).then_some(inside) })
    }

    /// Looks up a rescued value by its path. Its new name is the whole path, with the new name of each step.
    fn follow_path(self, steps: &[PathStep<'_>]) -> Option<Kept<'a>> {
        let (mut inside, mut spelt, mut is_renamed) = (Some(self), Vec::new(), false);
        for PathStep { key, written, indices } in steps {
            let kept = inside.map_or(Some(Kept::WHOLE), |scope| scope.member(key))?;
            is_renamed |= kept.new_name.is_some();
            spelt
                .push(kept.new_name.map_or(written.to_string(), |name| metadata::spell_key(&name)) + indices);
            inside = kept.inside;
        }
        Some(Kept { new_name: is_renamed.then(|| spelt.join(".").into()), inside })
    }
}
