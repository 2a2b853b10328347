//! Finds the fields that a pipeline's predicates, templates and `columns` name.

use super::When;
use super::names::{FieldUse, NamedIn, Names, compared_kinds};
use super::parse::FieldName;
use crate::EgressOptions;

/// Starts to watch for the fields that these egresses name.
pub(crate) fn watch_names<'a>(egresses: impl Iterator<Item = &'a EgressOptions>) -> Names {
    let mut uses = Vec::new();
    for (egress, EgressOptions { name, when, templates, columns, .. }) in egresses.enumerate() {
        let named = |field: &FieldName, named_in, setting: String| FieldUse {
            path: field.path.clone(),
            deliberate: field.deliberate,
            egress,
            named_in,
            setting: format!("{setting} of egress {name:?}"),
            keywords: &[],
            compared_with: Vec::new(),
        };
        if let When::Expression(expression) = when {
            // A field that stands alone may have been meant as one of these words.
            let keywords: &[&str] = if expression.is_one_field() { &["history", "live"] } else { &[] };
            for field in expression.fields().iter().filter(|field| field.path != ["table"]) {
                let is_field = |index: usize| expression.fields()[index].path == field.path;
                let compared_with = compared_kinds(expression.root(), &is_field);
                uses.push(FieldUse {
                    keywords,
                    compared_with,
                    ..named(field, NamedIn::When, "the `when`".into())
                });
            }
        }
        for template in templates {
            for field in template.fields() {
                let setting = format!("the template {template:?}");
                uses.push(FieldUse { keywords: &["table"], ..named(field, NamedIn::Template, setting) });
            }
        }
        for (path, deliberate) in columns.fields() {
            uses.push(named(&FieldName { path, deliberate }, NamedIn::Columns, "the `columns`".into()));
        }
    }
    Names::new(uses)
}
