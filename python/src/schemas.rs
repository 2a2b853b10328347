//! What each table has had from frames, from records and in earlier runs, taken together.
//!
//! A sink that meets a column with a second type ends, and loses what is on its way. So the call that would bring
//! one is refused, by the Parquet sink's own rule.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use millpond::{Config, Error, ErrorKind, Result};
use millpond_connectors::sink::join_columns;
use pyo3::Python;

pub struct Schemas {
    config: Arc<Config>,
    by_table: HashMap<String, SchemaRef>,
}

impl Schemas {
    pub fn new(config: Arc<Config>) -> Self {
        Self { config, by_table: HashMap::new() }
    }

    /// The columns that `table` will have if rows of `new` are accepted.
    pub fn join(&self, py: Python, table: &str, new: &Schema) -> Result<SchemaRef> {
        let from_folders = || py.detach(|| self.config.folder_columns(table));
        let known = self.by_table.get(table).cloned().or_else(from_folders);
        let joined = join_columns(&known.unwrap_or_else(|| Schema::empty().into()), new);
        joined.map(Arc::new).map_err(|cause| {
            Error::new(ErrorKind::Conflict, format!("table {table:?} has had other rows: {cause}"))
        })
    }

    /// Rows have been accepted, for which [`Self::join`] gave `joined`.
    pub fn keep(&mut self, table: &str, joined: SchemaRef) {
        self.by_table.insert(table.into(), joined);
    }
}
