//! Which egress takes a record, and under which name a sink stores it.

mod columnar;
mod compiled;
mod decimal;
mod escape;
mod expression;
mod json;
mod names;
mod parse;
mod record;
mod spelling;
mod steps;
mod template;
mod uses;
mod value;
mod when;

pub use escape::Escape;
pub use expression::Expression;
pub(crate) use names::Names;
pub use record::Record;
pub use spelling::Missing;
pub use template::{BoundTemplate, FolderKey, Template};
pub(crate) use uses::watch_names;
pub use value::Value;
pub(crate) use when::{Filter, LABELS_TABLE, RecordTest};
pub use when::{HostPredicate, Router, When};
