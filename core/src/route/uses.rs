//! Finds the fields that a pipeline's predicates and templates name.

use super::When;
use super::names::{Names, Use};
use crate::Egress;

/// Starts to watch for the fields that these egresses name.
pub(crate) fn watch_names<'a>(egresses: impl Iterator<Item = &'a Egress>) -> Names {
    let mut uses = Vec::new();
    for (egress, Egress { name, when, templates, .. }) in egresses.enumerate() {
        if let When::Expression(expression) = when {
            // A field that stands alone may have been meant as one of these words.
            let keywords: &[&str] = if expression.is_one_field() { &["history", "live"] } else { &[] };
            for field in expression.fields().iter().filter(|field| field.path != ["table"]) {
                let setting = format!("the `when` of egress {name:?}");
                uses.push(Use { field, egress, in_template: false, setting, keywords });
            }
        }
        for template in templates {
            for field in template.fields() {
                let setting = format!("the template {template:?} of egress {name:?}");
                uses.push(Use { field, egress, in_template: true, setting, keywords: &["table"] });
            }
        }
    }
    Names::new(uses)
}
