//! Encodes one row group.
//!
//! A finished group is a small Parquet file of its own. So it can wait on the shelf with all that
//! describes it, and be read again if a column's type changes before its file ends.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use bytes::Bytes;
use millpond_core::{Result, batch_bytes, metadata};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves,
};
use parquet::arrow::{ArrowSchemaConverter, ProjectionMask, add_encoded_arrow_schema_to_metadata};
use parquet::basic::{Compression, LogicalType, Type as PhysicalType};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::compressors::Compressors;
use super::gather::BATCH_BYTES;
use super::pages::{EndedLeaf, Pages};
use super::{Encodings, failure, types};
use crate::sink::shelf::{Blob, Shelf};

/// The most that the parquet crate's compressor for a column keeps, which its writer does not report.
const COMPRESSOR_MEMORY: usize = 512 << 10;
/// A Parquet file starts with this many bytes, before its first row group.
pub(super) const MAGIC_BYTES: usize = 4;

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

/// A finished row group.
pub(super) struct Group {
    pub file: Blob,
    /// The size of `file`, and where its column chunks are in it.
    pub bytes: usize,
    pub chunks: Range<usize>,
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

enum Column {
    Pages(Pages),
    /// The parquet crate's writer of each leaf.
    General(Vec<ArrowColumnWriter>),
}

enum Ended {
    Pages(EndedLeaf),
    General(Box<ArrowColumnChunk>),
}

/// The crate's writers for the column at `index`. They use a dictionary, and plain values once that is large.
fn general_writers(layout: &Layout, index: usize, encodings: Encodings) -> Result<Vec<ArrowColumnWriter>> {
    let column = layout.project(&[index])?;
    let mut properties = WriterProperties::builder().set_compression(layout.codec);
    for leaf in column.columns.columns() {
        // `pages::texts` says why.
        if encodings == Encodings::Compatible && leaf.logical_type_ref() == Some(&LogicalType::String) {
            properties =
                properties.set_column_dictionary_page_size_limit(leaf.path().clone(), i32::MAX as usize);
        }
    }
    // Column writers take their properties from a file's writer.
    let stand_in =
        SerializedFileWriter::new(io::sink(), column.columns.root_schema_ptr(), Arc::new(properties.build()));
    let factory = ArrowRowGroupWriterFactory::try_new(&stand_in.map_err(failure)?, column.schema.clone());
    factory.and_then(|factory| factory.create_column_writers(0)).map_err(failure)
}

/// A row group that still takes rows.
pub(super) struct Encoder {
    pub layout: Arc<Layout>,
    pub rows: usize,
    arrow_bytes: usize,
    /// About how large it will be in a file.
    pub bytes: usize,
    /// What its rows take in memory.
    pub memory: usize,
    /// What it took with no row, as the next row group would too.
    empty_memory: usize,
    columns: Vec<Column>,
}

impl Encoder {
    /// Starts a group of about `expected_rows` rows.
    pub(super) fn new(layout: &Arc<Layout>, encodings: Encodings, expected_rows: usize) -> Result<Self> {
        let mut leaves = layout.columns.columns();
        let columns = layout.schema.fields().iter().enumerate().map(|(index, field)| {
            let own = leaves.split_off(..types::leaves(field.data_type())).unwrap_or_default();
            match Pages::new(field, own, encodings, expected_rows) {
                Some(pages) => Ok(Column::Pages(pages)),
                None => general_writers(layout, index, encodings).map(Column::General),
            }
        });
        let columns = columns.collect::<Result<_>>()?;
        let mut encoder = Self {
            layout: layout.clone(),
            rows: 0,
            arrow_bytes: 0,
            bytes: 0,
            memory: 0,
            empty_memory: 0,
            columns,
        };
        encoder.measure();
        encoder.empty_memory = std::mem::take(&mut encoder.memory);
        Ok(encoder)
    }

    /// Adds rows that have the layout's schema.
    pub(super) fn add(&mut self, batch: &RecordBatch, compressors: &mut Compressors) -> Result<()> {
        for ((field, array), column) in
            self.layout.schema.fields().iter().zip(batch.columns()).zip(&mut self.columns)
        {
            let added = match column {
                Column::Pages(pages) => pages.add(field, array, compressors),
                Column::General(writers) => compute_leaves(field, array)
                    .and_then(|leaves| {
                        writers.iter_mut().zip(&leaves).try_for_each(|(writer, leaf)| writer.write(leaf))
                    })
                    .map_err(failure),
            };
            added.map_err(|error| error.at(format_args!("column {:?}", field.name())))?;
        }
        (self.rows, self.arrow_bytes) = (self.rows + batch.num_rows(), self.arrow_bytes + batch_bytes(batch));
        self.measure();
        Ok(())
    }

    fn measure(&mut self) {
        let (mut bytes, mut memory) = (0, 0);
        for column in &self.columns {
            match column {
                Column::Pages(pages) => (bytes, memory) = (bytes + pages.bytes(), memory + pages.memory()),
                Column::General(writers) => writers.iter().for_each(|writer| {
                    bytes += writer.get_estimated_total_bytes();
                    memory +=
                        writer.memory_size() + writer.get_estimated_total_bytes().min(COMPRESSOR_MEMORY);
                }),
            }
        }
        (self.bytes, self.memory) = (bytes, memory.saturating_sub(self.empty_memory));
    }

    pub(super) fn finish(self, shelf: &Shelf, compressors: &mut Compressors) -> Result<Group> {
        // Every last page goes to the compressors before any is waited for.
        let mut leaves = Vec::new();
        for column in self.columns {
            match column {
                Column::Pages(pages) => leaves.extend(pages.end(compressors)?.into_iter().map(Ended::Pages)),
                Column::General(writers) => {
                    writers
                        .into_iter()
                        .try_for_each(|writer| {
                            writer.close().map(|chunk| leaves.push(Ended::General(chunk.into())))
                        })
                        .map_err(failure)?;
                }
            }
        }
        let mut file = self.layout.writer(Vec::with_capacity(self.bytes + 512 * leaves.len()))?;
        let mut group = file.next_row_group().map_err(failure)?;
        for leaf in leaves {
            let appended = match leaf {
                Ended::Pages(leaf) => {
                    let (bytes, closed) = leaf.finish(self.layout.codec, compressors)?;
                    group.append_column(&bytes, closed)
                }
                Ended::General(chunk) => chunk.append_to_row_group(&mut group),
            };
            appended.map_err(failure)?;
        }
        group.close().map_err(failure)?;
        let (chunks, file) = (MAGIC_BYTES..file.bytes_written(), file.into_inner().map_err(failure)?);
        let (bytes, rows, arrow_bytes) = (file.len(), self.rows, self.arrow_bytes);
        Ok(Group { file: shelf.keep(file), bytes, chunks, layout: self.layout, rows, arrow_bytes })
    }
}
