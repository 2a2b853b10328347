//! Encodes one row group.
//!
//! A finished group is a small Parquet file of its own. So it can wait on the shelf with all that
//! describes it, and be read again if a column's type changes before its file ends.

use std::io::{self, Write};
use std::sync::{Arc, OnceLock};

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use bytes::Bytes;
use millpond_core::{Result, batch_bytes, metadata};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::arrow::{ArrowSchemaConverter, ProjectionMask, add_encoded_arrow_schema_to_metadata};
use parquet::basic::{Compression, LogicalType, Type as PhysicalType};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::encoding::{self, Chosen};
use super::gather::BATCH_BYTES;
use super::{Encodings, failure, types};
use crate::sink::parallel;
use crate::sink::shelf::Blob;

/// A row group ends once its rows take this much in its encoders.
pub(super) const MAX_GROUP_MEMORY: usize = 64 << 20;
/// The most that a column's compressor keeps, which its writer does not report.
const COMPRESSOR_MEMORY: usize = 512 << 10;
/// Less work than this is done sooner than a thread starts.
const BYTES_PER_THREAD: usize = 256 << 10;
const MAX_THREADS: usize = 8;

/// A schema, with what Parquet makes of it.
pub(super) struct Layout {
    pub schema: SchemaRef,
    pub columns: SchemaDescriptor,
    codec: Compression,
    properties: Arc<WriterProperties>,
}

impl Layout {
    pub(super) fn new(schema: Schema, codec: Compression) -> Result<Arc<Self>> {
        let plain = ArrowSchemaConverter::new().convert(&schema).map_err(failure)?;
        let mut is_json = Vec::new();
        schema.fields().iter().for_each(|field| find_json(field, &mut is_json));
        let root = mark_json(&plain.root_schema_ptr(), &mut is_json.into_iter()).map_err(failure)?;
        let mut properties = WriterProperties::builder().set_compression(codec).build();
        add_encoded_arrow_schema_to_metadata(&schema, &mut properties);
        let (columns, properties) = (SchemaDescriptor::new(root), Arc::new(properties));
        Ok(Arc::new(Self { schema: Arc::new(schema), columns, codec, properties }))
    }

    /// The same, with only the columns at `indices`.
    pub(super) fn project(&self, indices: &[usize]) -> Result<Arc<Self>> {
        Self::new(self.schema.project(indices).map_err(failure)?, self.codec)
    }

    pub(super) fn writer<W: Write + Send>(&self, out: W) -> Result<SerializedFileWriter<W>> {
        SerializedFileWriter::new(out, self.columns.root_schema_ptr(), self.properties.clone())
            .map_err(failure)
    }
}

/// Says for each leaf of `field` whether it holds JSON.
fn find_json(field: &Field, is_json: &mut Vec<bool>) {
    match (field.data_type(), types::item(field.data_type())) {
        (DataType::Struct(members), _) => members.iter().for_each(|member| find_json(member, is_json)),
        (_, Some(item)) => find_json(item, is_json),
        _ => is_json.push(metadata::is_json(field)),
    }
}

fn mark_json(node: &TypePtr, is_json: &mut impl Iterator<Item = bool>) -> parquet::errors::Result<TypePtr> {
    Ok(Arc::new(match &**node {
        Type::GroupType { basic_info, fields } => {
            let fields = fields.iter().map(|field| mark_json(field, is_json)).collect::<Result<_, _>>()?;
            Type::GroupType { basic_info: basic_info.clone(), fields }
        }
        _ if is_json.next() == Some(true) && node.get_physical_type() == PhysicalType::BYTE_ARRAY => {
            let leaf = Type::primitive_type_builder(node.name(), PhysicalType::BYTE_ARRAY);
            leaf.with_repetition(node.get_basic_info().repetition())
                .with_logical_type(Some(LogicalType::Json))
                .build()?
        }
        _ => return Ok(node.clone()),
    }))
}

/// How many threads `bytes` of data are worth.
fn threads(bytes: usize) -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    let cores = *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from));
    cores.min(MAX_THREADS).min(bytes / BYTES_PER_THREAD)
}

/// A finished row group.
pub(super) struct Group {
    pub file: Blob,
    pub layout: Arc<Layout>,
    pub rows: usize,
    /// What its rows took as Arrow.
    pub arrow_bytes: usize,
}

impl Group {
    /// Reads the columns in `mask` from the group's `file`.
    pub(super) fn decode(
        &self,
        file: Bytes,
        mask: ProjectionMask,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
        let batch_rows = BATCH_BYTES / (self.arrow_bytes / self.rows + 1) + 1;
        let reader = ParquetRecordBatchReaderBuilder::try_new(file).map_err(failure)?;
        let batches = reader.with_projection(mask).with_batch_size(batch_rows).build().map_err(failure)?;
        Ok(batches.map(|batch| batch.map_err(failure)))
    }
}

/// A row group that still takes rows.
pub(super) struct Encoder {
    pub layout: Arc<Layout>,
    pub rows: usize,
    pub arrow_bytes: usize,
    /// About how large it will be in a file.
    pub bytes: usize,
    /// The writers of each column's leaves, and the encodings that they were given.
    columns: Vec<(Vec<ArrowColumnWriter>, Vec<Chosen>)>,
    memory: usize,
    /// What the writers took with no row. A dictionary starts at 72 KiB, and the next row group's would too.
    empty_memory: usize,
}

impl Encoder {
    /// Starts a group of about `expected_rows` rows, with encodings that suit `first`, and adds that. With
    /// no `encodings`, it picks among those that [take](Self::takes) any rows.
    pub(super) fn new(
        layout: &Arc<Layout>,
        first: &RecordBatch,
        expected_rows: usize,
        encodings: Option<Encodings>,
    ) -> Result<Self> {
        let choose = |column| Ok(encoding::choose(column, expected_rows, encodings));
        let choices = parallel::map(first.columns().iter().collect(), threads(batch_bytes(first)), choose)?;
        let mut properties =
            WriterProperties::builder().set_compression(layout.codec).set_write_batch_size(4096);
        for (leaf, chosen) in layout.columns.columns().iter().zip(choices.iter().flatten()) {
            properties = chosen.apply(leaf.path(), properties);
        }
        // Column writers take their properties from a file's writer, and each row group has its own.
        let stand_in = SerializedFileWriter::new(
            io::sink(),
            layout.columns.root_schema_ptr(),
            Arc::new(properties.build()),
        );
        let factory = ArrowRowGroupWriterFactory::try_new(&stand_in.map_err(failure)?, layout.schema.clone());
        let writers = factory.and_then(|factory| factory.create_column_writers(0)).map_err(failure)?;
        let empty_memory = writers.iter().map(ArrowColumnWriter::memory_size).sum();
        let mut writers = writers.into_iter();
        let columns = choices
            .into_iter()
            .map(|leaves| (writers.by_ref().take(leaves.len()).collect(), leaves))
            .collect();
        let mut encoder = Self {
            layout: layout.clone(),
            rows: 0,
            arrow_bytes: 0,
            bytes: 0,
            columns,
            memory: 0,
            empty_memory,
        };
        encoder.add(first).map(|()| encoder)
    }

    /// Whether its encodings are right for `batch` too. If so, `batch` must be added next, and if
    /// not, nothing more may be.
    pub(super) fn takes(&mut self, batch: &RecordBatch) -> bool {
        self.columns
            .iter_mut()
            .zip(batch.columns())
            .all(|((_, chosen), column)| encoding::still_suit(chosen, column))
    }

    pub(super) fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let bytes = batch_bytes(batch);
        let mut jobs: Vec<_> =
            self.layout.schema.fields().iter().zip(batch.columns()).zip(&mut self.columns).collect();
        // The largest go first, so that no thread is left alone with one at the end.
        jobs.sort_by_cached_key(|((_, array), _)| std::cmp::Reverse(array.get_buffer_memory_size()));
        parallel::map(jobs, threads(bytes), |((field, array), (writers, _))| {
            let failure = |error| failure(format_args!("column {:?}: {error}", field.name()));
            let leaves = compute_leaves(field, array).map_err(failure)?;
            writers.iter_mut().zip(&leaves).try_for_each(|(writer, leaf)| writer.write(leaf)).map_err(failure)
        })?;
        (self.rows, self.arrow_bytes) = (self.rows + batch.num_rows(), self.arrow_bytes + bytes);
        (self.bytes, self.memory) = (0, 0);
        for writer in self.columns.iter().flat_map(|(writers, _)| writers) {
            let bytes = writer.get_estimated_total_bytes();
            self.bytes += bytes;
            self.memory += writer.memory_size() + bytes.min(COMPRESSOR_MEMORY);
        }
        Ok(())
    }

    pub(super) fn is_full(&self) -> bool {
        self.memory >= self.empty_memory + MAX_GROUP_MEMORY
    }

    /// The group, as a file of its own.
    pub(super) fn finish(self) -> Result<Vec<u8>> {
        let writers = self.columns.into_iter().flat_map(|(writers, _)| writers).collect();
        let chunks = parallel::map(writers, threads(self.bytes), |writer: ArrowColumnWriter| {
            writer.close().map_err(failure)
        })?;
        let bytes: usize = chunks.iter().map(|chunk| chunk.close().bytes_written as usize + 512).sum();
        let mut file = self.layout.writer(Vec::with_capacity(bytes + bytes / 64 + 4096))?;
        let mut group = file.next_row_group().map_err(failure)?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group)).map_err(failure)?;
        group.close().map_err(failure)?;
        file.into_inner().map_err(failure)
    }
}
