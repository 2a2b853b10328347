//! The key `columns` of an egress.

use millpond_core::Projection;
use millpond_core::metadata::OPAQUE_COLUMN;
use serde_json::{Value as Json, json};

use super::forms::{Named, Text};
use super::keys::{Context, Form, Key, List, Nested, Section, key};
use super::node::{Entry, Fault, Node, Value, quote};

impl Section for Projection {
    #[rustfmt::skip]
    fn keys(&mut self) -> Vec<Key<'_>> {
        vec![
            key("keep", List(Text), &mut self.keep, "The only fields that the sink gets, by their dotted paths."),
            key("drop", List(Text), &mut self.drop, "Fields that the sink does not get, by their dotted paths."),
            key("rename", Named("a mapping of paths to new names"), &mut self.rename,
                "A new name for each of these fields."),
        ]
    }

    fn finish(&mut self) -> Result<(), String> {
        self.check().map_err(|error| error.to_string())
    }
}

/// Refuses to name a field of a message that is not decoded, since the message would be written whole.
pub(super) fn check_for_opaque_messages(egress: &str, columns: &Projection) -> Result<(), String> {
    match columns.paths().find(|path| *path != OPAQUE_COLUMN && !path.starts_with("kafka_")) {
        Some(path) => Err(format!(
            "the `columns` of egress {egress:?} names the field {}, so its stream needs json_to_arrow",
            quote(path)
        )),
        None => Ok(()),
    }
}

/// A mapping with `keep`, `drop` and `rename`, or just the list of the fields to keep.
pub(super) struct KeptFields;

impl Form<Projection> for KeptFields {
    fn read(&self, node: &Node, context: &Context) -> Result<Projection, Fault> {
        let section = match &node.value {
            Value::Map(_) => node.clone(),
            _ => Node { value: Value::Map(vec![Entry::new("keep", node.clone())]), ..node.clone() },
        };
        let projection: Projection = Nested.read(&section, context)?;
        // To read this as no setting would write every field.
        if projection.keep.is_empty() && section.get("keep").is_some_and(|keep| !keep.is_null()) {
            return Err(node.fault("the list of the fields to keep is empty"));
        }
        Ok(projection)
    }

    fn show(&self, projection: &Projection) -> Option<Node> {
        Nested.show(projection).filter(|_| !projection.is_empty())
    }

    fn schema(&self) -> Json {
        json!({"anyOf": [Form::<Projection>::schema(&Nested), Form::<Vec<String>>::schema(&List(Text))]})
    }
}
