//! One Delta table, with the columns and the files that wait for its next commit.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef};
use millpond_core::{Error, Result};
use parquet::basic::Compression;

use super::actions::{DataFile, PartitionValues};
use super::definition::{Definition, uuid};
use super::evolve::Frozen;
use super::ledger::{LedgerEntries, PositionLedger};
use super::log::DeltaLog;
use super::options::DeltaOptions;
use super::partitions::{PartitionColumn, Partitioning};
use super::storage::TableStorage;
use super::{schema, statistics};
use crate::sink::parquet::FileLayout;
use crate::sink::partition_id::PartitionId;

/// A file that no commit lists yet.
pub(super) struct NewFile {
    pub file: DataFile,
    pub rows: u64,
    pub schema: SchemaRef,
    /// The file that an earlier try at the commit wrote in place of this one.
    pub replacement: Option<Replacement>,
}

/// A waiting file, rewritten without its stale rows or with other types.
pub(super) struct Replacement {
    pub file: DataFile,
    /// How many rows were left out.
    pub stale_rows: u64,
    pub schema: SchemaRef,
}

/// A number of rows of one flush that a commit leaves out, because the table already has them.
pub(super) struct Repeats {
    pub flush: u64,
    pub rows: u64,
}

/// The rows of one partition that wait for a commit.
pub(super) struct WaitingPartition {
    pub values: PartitionValues,
    pub folder: String,
    pub rows: u64,
    pub entries: LedgerEntries,
    /// The partition's files, in the order of their rows.
    pub files: Vec<NewFile>,
}

pub(super) struct DeltaTable {
    pub log: DeltaLog,
    pub partitioning: Partitioning,
    /// The table's columns, including those that the waiting rows add.
    fields: Fields,
    layout: Option<Arc<FileLayout>>,
    /// The schemas whose batches can join the files without conversion.
    pub fitting_schemas: Vec<SchemaRef>,
    pub frozen: Frozen,
    pub ledger: PositionLedger,
    pub partitions: Vec<WaitingPartition>,
    /// The id by which the lake knows each partition.
    pub partition_ids: HashMap<PartitionValues, PartitionId>,
    /// The id of the commit that the waiting rows go into. It stays the same through all tries.
    pub commit_id: String,
    /// The rows that the last try at that commit left out.
    pub repeats: Vec<Repeats>,
    pub codec: Compression,
    pub max_rewrite_bytes: u64,
}

impl DeltaTable {
    pub(super) fn open(storage: Arc<TableStorage>, options: &DeltaOptions) -> Result<Self> {
        let log = DeltaLog::open(storage, options.app_id(), &options.log_cache)?;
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
            ledger: PositionLedger::new(&options.findings),
            partitions: Vec::new(),
            partition_ids: HashMap::new(),
            commit_id: uuid(),
            repeats: Vec::new(),
            codec: options.compression.codec()?,
            max_rewrite_bytes: options.max_rewrite_bytes,
        };
        table.reset();
        table.definition().map(|_| table)
    }

    /// The table's definition as its log has it, or as its first commit will create it.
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

    /// Returns `fields`, followed by the partition columns that they lack. A table must have those from its
    /// start.
    pub(super) fn with_partition_columns(&self, fields: &Fields) -> Fields {
        let missing = self.partitioning.columns.iter().filter(|column| fields.find(&column.name).is_none());
        let missing = missing.map(|PartitionColumn { name, made_of }| {
            Arc::new(Field::new(name, if made_of.is_some() { DataType::Utf8 } else { DataType::Null }, true))
        });
        fields.iter().cloned().chain(missing).collect()
    }

    /// The columns that the files of a table with these `fields` have.
    pub(super) fn file_fields(&self, fields: &Fields) -> Fields {
        let in_files = fields.iter().filter(|field| !self.partitioning.has(field.name()));
        in_files.map(|field| schema::field_in_file(field)).collect()
    }

    /// Whether `fields` has a column other than the partition columns, which files leave out.
    pub(super) fn has_file_columns(&self, fields: &Fields) -> bool {
        fields.iter().any(|field| !self.partitioning.has(field.name()))
    }

    pub(super) fn layout(&mut self) -> Result<Arc<FileLayout>> {
        match &self.layout {
            Some(layout) => Ok(layout.clone()),
            None => {
                let layout = FileLayout::new(Schema::new(self.file_fields(&self.fields)), self.codec)?;
                Ok(self.layout.insert(layout).clone())
            }
        }
    }

    pub(super) fn indexed_columns(&self) -> usize {
        let set = self.log.definition().and_then(|table| table.number("delta.dataSkippingNumIndexedCols"));
        set.map_or(statistics::INDEXED_COLUMNS, |set| set.try_into().unwrap_or(usize::MAX))
    }

    /// Forgets the waiting rows, which have now been committed, and takes the columns from the log.
    pub(super) fn reset(&mut self) {
        self.set_fields(self.log.definition().map(|table| table.fields.clone()).unwrap_or_default());
        self.ledger.reset();
        self.commit_id = uuid();
        self.partitions.clear();
        self.partition_ids.clear();
    }
}
