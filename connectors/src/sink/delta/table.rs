//! One Delta table, with the columns and the files that wait for its next commit.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef};
use millpond_core::{Error, Result};
use parquet::basic::Compression;

use super::actions::{DataFile, PartitionValues};
use super::definition::{Definition, uuid};
use super::evolve::Frozen;
use super::ledger::{Entries, Ledger};
use super::log::Log;
use super::options::DeltaOptions;
use super::partitions::Partitioning;
use super::storage::Storage;
use super::{schema, statistics};
use crate::sink::parquet::Layout;
use crate::sink::placement::Place;

/// A file that no commit lists yet.
pub(super) struct NewFile {
    pub file: DataFile,
    pub rows: u64,
    pub schema: SchemaRef,
    /// What a commit lists in its place, with how many of its rows that lacks, and its schema.
    pub mended: Option<(DataFile, u64, SchemaRef)>,
}

/// The rows of one partition that wait for a commit.
pub(super) struct Partition {
    pub values: PartitionValues,
    pub folder: String,
    pub rows: u64,
    pub entries: Entries,
    /// In the order of their rows.
    pub files: Vec<NewFile>,
}

pub(super) struct Table {
    pub log: Log,
    pub partitioning: Partitioning,
    /// The table's columns, with those that the waiting rows bring.
    fields: Fields,
    layout: Option<Arc<Layout>>,
    /// Schemas whose batches can join the files as they are.
    pub fitting_schemas: Vec<SchemaRef>,
    pub frozen: Frozen,
    pub ledger: Ledger,
    pub partitions: Vec<Partition>,
    /// The place that the lake knows each partition by.
    pub places: HashMap<PartitionValues, Place>,
    /// The id of the commit that the waiting rows go into. It stays the same through all tries.
    pub commit_id: String,
    /// The rows that the last try at that commit has left out: each flush, and how many.
    pub repeats: Vec<(u64, u64)>,
    pub codec: Compression,
    pub max_rewrite_bytes: u64,
}

impl Table {
    pub(super) fn open(storage: Arc<Storage>, options: &DeltaOptions) -> Result<Self> {
        let log = Log::open(storage, options.app_id())?;
        let partitioning = match log.definition() {
            Some(table) if options.partition_by.is_empty() => Partitioning::parse(&table.partition_by())?,
            _ => Partitioning::parse(&options.partition_by)?,
        };
        let mut table = Self {
            log,
            partitioning,
            fields: Fields::empty(),
            layout: None,
            fitting_schemas: Vec::new(),
            frozen: Frozen::default(),
            ledger: Ledger::new(&options.findings),
            partitions: Vec::new(),
            places: HashMap::new(),
            commit_id: uuid(),
            repeats: Vec::new(),
            codec: options.compression.codec()?,
            max_rewrite_bytes: options.max_rewrite_bytes,
        };
        table.rest();
        table.definition().map(|_| table)
    }

    /// The table as its log has it, or as its first commit will start it.
    pub(super) fn definition(&self) -> Result<Definition> {
        let names = self.partitioning.names();
        match self.log.definition() {
            Some(table) if table.partition_columns == names => Ok(table.clone()),
            Some(table) => Err(Error::fatal(format!(
                "the Delta table {} is partitioned by {:?}, and partition_by has {names:?}",
                self.log.storage.shown, table.partition_columns
            ))),
            None => Ok(Definition::new(names, &self.partitioning.entries)),
        }
    }

    pub(super) fn fields(&self) -> &Fields {
        &self.fields
    }

    pub(super) fn set_fields(&mut self, fields: Fields) {
        if fields != self.fields {
            (self.fields, self.layout) = (fields, None);
            self.fitting_schemas.clear();
        }
    }

    /// `fields` and then the partition columns that those lack, which a table must have from its start.
    pub(super) fn with_partition_columns(&self, fields: &Fields) -> Fields {
        let missing = self.partitioning.columns.iter().filter(|(name, _)| fields.find(name).is_none());
        let missing = missing.map(|(name, made_of)| {
            Arc::new(Field::new(name, if made_of.is_some() { DataType::Utf8 } else { DataType::Null }, true))
        });
        fields.iter().cloned().chain(missing).collect()
    }

    /// The columns that the files of a table with these `fields` have.
    pub(super) fn file_fields(&self, fields: &Fields) -> Fields {
        let in_files = fields.iter().filter(|field| !self.partitioning.has(field.name()));
        in_files.map(|field| schema::field_in_file(field)).collect()
    }

    /// Whether the table has a column that a file can have.
    pub(super) fn has_file_columns(&self, fields: &Fields) -> bool {
        fields.iter().any(|field| !self.partitioning.has(field.name()))
    }

    pub(super) fn layout(&mut self) -> Result<Arc<Layout>> {
        match &self.layout {
            Some(layout) => Ok(layout.clone()),
            None => {
                let layout = Layout::new(Schema::new(self.file_fields(&self.fields)), self.codec)?;
                Ok(self.layout.insert(layout).clone())
            }
        }
    }

    pub(super) fn indexed_columns(&self) -> usize {
        let set = self.log.definition().and_then(|table| table.number("delta.dataSkippingNumIndexedCols"));
        set.map_or(statistics::INDEXED_COLUMNS, |set| set.try_into().unwrap_or(usize::MAX))
    }

    /// Forgets what waited, which is in the log by now, and takes on the log's columns.
    pub(super) fn rest(&mut self) {
        self.set_fields(self.log.definition().map(|table| table.fields.clone()).unwrap_or_default());
        self.ledger.rest();
        self.commit_id = uuid();
        self.partitions.clear();
        self.places.clear();
    }
}
