//! Each table's schema, joined from its frames, its records and the files of earlier runs.
//!
//! A sink that finds a second type in a column ends, and loses the rows that are on their way. So the call
//! that would bring a second type is refused, by the Parquet sink's own rule.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use millpond::{Config, Error, ErrorKind, Result};
use millpond_connectors::sink::join_columns;
use millpond_connectors::widening::FactsByPath;
use pyo3::Python;

/// A table's columns, and the facts of their values that limit how they may widen.
#[derive(Clone)]
pub struct TableSchema {
    pub columns: SchemaRef,
    facts: FactsByPath,
}

impl TableSchema {
    /// Returns the schema that `table` will have if it accepts rows of `new`, whose values have these
    /// `facts`.
    pub fn join(mut self, table: &str, new: &Schema, facts: FactsByPath) -> Result<Self> {
        facts.into_iter().for_each(|(path, facts)| *self.facts.entry(path).or_default() |= facts);
        let columns = join_columns(&self.columns, new, &self.facts).map_err(|cause| {
            Error::new(ErrorKind::Conflict, format!("table {table:?} has had other rows: {cause}"))
        })?;
        Ok(Self { columns: columns.into(), ..self })
    }
}

pub struct TableSchemas {
    config: Arc<Config>,
    by_table: HashMap<String, TableSchema>,
}

impl TableSchemas {
    pub fn new(config: Arc<Config>) -> Self {
        Self { config, by_table: HashMap::new() }
    }

    /// Returns the schema of `table` so far. For a new table, that is the schema of its existing files.
    pub fn get(&self, py: Python, table: &str) -> TableSchema {
        let from_folders = || match self.config.folder_columns(table) {
            Some(columns) => TableSchema { columns, facts: self.config.folder_facts(table) },
            None => TableSchema { columns: Schema::empty().into(), facts: FactsByPath::new() },
        };
        self.by_table.get(table).cloned().unwrap_or_else(|| py.detach(from_folders))
    }

    /// Stores the result of [`TableSchema::join`], once its rows have been accepted.
    pub fn keep(&mut self, table: &str, joined: TableSchema) {
        self.by_table.insert(table.into(), joined);
    }
}
