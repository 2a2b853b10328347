//! Opens the Delta tables of one sink, and finds the one that each batch goes to.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use millpond_core::{Error, Result, TableBatch};

use super::options::DeltaOptions;
use super::storage::StorageRoot;
use super::table::DeltaTable;
use crate::sink::parquet::values::{self, ValueSpreader};

/// How many Delta tables a path with `{table}` may stand for.
const MAX_TABLES: usize = 1024;

/// Where the rows that carry one table name go.
struct TableRoute {
    /// An index into [`OpenTables::list`].
    table: usize,
    values: Option<ValueSpreader>,
}

pub(super) struct OpenTables {
    options: DeltaOptions,
    root: StorageRoot,
    is_probed: bool,
    pub list: Vec<DeltaTable>,
    /// The route for each name that rows have carried. Several names may lead to one Delta table.
    routes: HashMap<Arc<str>, TableRoute>,
}

impl OpenTables {
    pub(super) fn new(options: &DeltaOptions, root: StorageRoot) -> Self {
        Self { options: options.clone(), root, is_probed: false, list: Vec::new(), routes: HashMap::new() }
    }

    /// Checks the store, and opens the table if the path names only one.
    pub(super) fn open_now(&mut self) -> Result<()> {
        if self.options.path.is_literal() { self.table_in("").map(drop) } else { self.probe() }
    }

    fn probe(&mut self) -> Result<()> {
        if !self.is_probed {
            self.root.table("")?.probe()?;
            self.is_probed = true;
        }
        Ok(())
    }

    /// Returns the index of the table in `folder`, and opens that table if it is not yet open.
    fn table_in(&mut self, folder: &str) -> Result<usize> {
        if let Some(index) = self.list.iter().position(|table| table.log.storage.folder == folder) {
            return Ok(index);
        } else if self.list.len() >= MAX_TABLES {
            let path = &self.options.path;
            return Err(Error::fatal(format!(
                "the path {path:?} stands for more than {MAX_TABLES} Delta tables"
            )));
        }
        self.probe()?;
        self.list.push(DeltaTable::open(self.root.table(folder)?, &self.options)?);
        Ok(self.list.len() - 1)
    }

    /// Returns the index of a batch's Delta table, and the batch with a simulation's values spread over
    /// their columns.
    pub(super) fn route(&mut self, rows: &TableBatch) -> Result<(usize, RecordBatch)> {
        if !self.routes.contains_key(&rows.table) {
            let table = self.table_in(&self.options.folder_of(&rows.table))?;
            self.routes.insert(rows.table.clone(), TableRoute { table, values: None });
        }
        let route = self.routes.get_mut(&rows.table).expect("the route has just been added");
        if !values::are_in(rows.batch.schema_ref()) {
            return Ok((route.table, rows.batch.clone()));
        }
        let values = route.values.get_or_insert_with(|| ValueSpreader::new(self.list[route.table].fields()));
        Ok((route.table, values.spread(&rows.batch)?))
    }

    /// Forgets what waited for the last commits.
    pub(super) fn reset(&mut self) {
        self.list.iter_mut().for_each(DeltaTable::reset);
        if self.routes.len() > MAX_TABLES {
            self.routes.clear();
        }
    }
}
