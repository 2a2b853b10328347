//! The settings of `columns`, and the rules that they make.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::path;
use super::rules::Rule;
use crate::metadata::RESCUED_COLUMN;
use crate::settings::as_mapping;
use crate::{Error, Result};

/// The most keys in one path.
const MAX_STEPS: usize = 256;

/// Which fields an egress's sink gets, and under which names. Each field is given by its dotted path in the
/// record as it was published.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Projection {
    /// The only fields that the sink gets, beside those that are renamed. By default it gets all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keep: Vec<String>,
    /// Fields that the sink does not get, even inside a field that is kept.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub drop: Vec<String>,
    /// A new name for each of these fields. A field stays in its object.
    #[serde(serialize_with = "as_mapping", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub rename: Vec<(String, String)>,
}

impl Projection {
    /// Whether the projection changes nothing.
    pub fn is_empty(&self) -> bool {
        self.paths().next().is_none()
    }

    /// Refuses a malformed path, and settings that contradict each other.
    pub fn check(&self) -> Result<()> {
        self.rules().map(drop)
    }

    /// Every path in the settings, as it was written.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.keep.iter().chain(&self.drop).chain(self.rename.iter().map(|(path, _)| path)).map(String::as_str)
    }

    /// The keys of each path in the settings, and whether a key is quoted, which shows that it is meant as
    /// written.
    pub(crate) fn fields(&self) -> impl Iterator<Item = (Vec<String>, bool)> {
        self.paths().filter_map(|path| Some((keys(path).ok()?, path.contains(['`', '"']))))
    }

    /// The columns that a sink has written, under the names that they had before they were renamed.
    pub fn with_old_names(&self, written: &Schema) -> Schema {
        let record = Field::new_struct("", written.fields().clone(), true);
        match with_old_names(&record, &self.rules().unwrap_or_default()).data_type() {
            DataType::Struct(fields) => Schema::new(fields.clone()),
            _ => written.clone(),
        }
    }

    pub(super) fn rules(&self) -> Result<Rule> {
        let mut root = Rule::default();
        for path in &self.keep {
            rule_at(&mut root, path, |rule| rule.leads_to_kept = true)?.is_kept = true;
        }
        for (path, name) in &self.rename {
            let name = match &path::parse(name).unwrap_or_default()[..] {
                [step] if step.indices.is_empty() => step.key.clone(),
                _ => {
                    return Err(Error::config(format!(
                        "`{path}` cannot be renamed to `{name}`: a field stays in its object, so give only its \
                         new key, in double quotes if that holds a dot"
                    )));
                }
            };
            let rule =
                rule_at(&mut root, path, |rule| (rule.leads_to_kept, rule.leads_to_renamed) = (true, true))?;
            (rule.is_kept, rule.new_name) = (true, Some(name));
        }
        for path in &self.drop {
            let rule = rule_at(&mut root, path, |_| {})?;
            if rule.leads_to_kept {
                return Err(Error::config(format!(
                    "`{path}` is dropped, so no part of it can be kept or renamed"
                )));
            }
            rule.is_dropped = true;
        }
        Ok(root)
    }
}

/// Rules that drop each field whose name `rules` gives to another field.
pub(super) fn replaced_fields(rules: &Rule) -> Rule {
    let mut replaced = Rule::default();
    for (key, rule) in rules.below.iter().filter(|(_, rule)| rule.leads_to_renamed) {
        replaced.below.entry(key.clone()).or_default().below = replaced_fields(rule).below;
        if let Some(name) = &rule.new_name {
            replaced.below.entry(name.clone()).or_default().is_dropped = true;
        }
    }
    replaced
}

/// The keys of `path`. A quoted key that holds dots gives several, as it does in a record.
fn keys(path: &str) -> Result<Vec<String>> {
    let has_no_index = |step: &path::PathStep<'_>| !step.indices.contains(|c: char| c.is_ascii_digit());
    let steps = path::parse(path).filter(|steps| steps.iter().all(has_no_index)).ok_or_else(|| {
        Error::config(format!("`{path}` is not a path such as user.email, items[].note or \"a key\""))
    })?;
    let keys = Vec::from_iter(steps.iter().flat_map(|step| step.key.split('.')).map(String::from));
    if keys.len() > MAX_STEPS {
        return Err(Error::config(format!("a path may have at most {MAX_STEPS} keys")));
    } else if keys.len() > 1 && keys[0] == RESCUED_COLUMN {
        return Err(Error::config(format!(
            "`{path}` is a rescued value, which goes by its own field's path"
        )));
    }
    Ok(keys)
}

/// Returns the rule of `path`, which is made if there is none. `mark` is called for each rule on the way,
/// including the last.
fn rule_at<'a>(mut rule: &'a mut Rule, path: &str, mark: impl Fn(&mut Rule)) -> Result<&'a mut Rule> {
    for key in keys(path)? {
        rule = rule.below.entry(key).or_default();
        mark(rule);
    }
    Ok(rule)
}

/// Returns `field` with the old name for each field inside it. `rule` is the rule of `field`.
fn with_old_names(field: &Field, rule: &Rule) -> Field {
    let old_member = |member: &Field| {
        let renamed = rule.below.iter().find(|(_, rule)| rule.new_name.as_ref() == Some(member.name()));
        match renamed.or_else(|| rule.below.get_key_value(member.name())) {
            // This column was written before these settings existed, and no field goes to it any more.
            Some((_, own)) if renamed.is_none() && (own.is_dropped || own.new_name.is_some()) => None,
            Some((old_name, own)) => Some(with_old_names(member, own).with_name(old_name)),
            None => Some(member.clone()),
        }
    };
    field.clone().with_data_type(match field.data_type() {
        DataType::Struct(members) => {
            DataType::Struct(members.iter().filter_map(|it| old_member(it)).collect())
        }
        DataType::List(item) => DataType::List(Arc::new(with_old_names(item, rule))),
        other => other.clone(),
    })
}
