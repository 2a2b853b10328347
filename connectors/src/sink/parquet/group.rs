//! Encodes one row group.
//!
//! A finished row group is a small Parquet file of its own. It can therefore wait in the spool with all of
//! its metadata, and be decoded again if a column's type changes before its file ends.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::FieldRef;
use bytes::Bytes;
use millpond_core::Result;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves,
};
use parquet::basic::LogicalType;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use super::errors::failure;
use super::layout::FileLayout;
use super::limits::BATCH_BYTES;
use super::options::Encodings;
use super::pages::{EndedLeaf, Pages};
use super::types;
use super::workers::Workers;
use crate::sink::spool::{Spool, SpooledBytes};

/// The most memory that the parquet crate's compressor keeps for a column. The crate's writer does not report
/// it.
const COMPRESSOR_MEMORY: usize = 512 << 10;
/// A Parquet file starts with this many bytes, before its first row group.
pub(super) const MAGIC_BYTES: usize = 4;

/// A finished row group.
pub(super) struct RowGroup {
    pub file: SpooledBytes,
    /// The size of `file`.
    pub bytes: usize,
    /// The part of `file` that holds the column chunks.
    pub chunks: Range<usize>,
    pub layout: Arc<FileLayout>,
    pub rows: usize,
    /// The size of the group's rows in Arrow form.
    pub arrow_bytes: usize,
}

impl RowGroup {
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

enum GroupColumn {
    /// Millpond's own encoder, for the types that it knows.
    Pages(Pages),
    /// The parquet crate's writer of each leaf.
    General(Vec<ArrowColumnWriter>),
}

enum EndedChunk {
    Pages(EndedLeaf),
    General(Box<ArrowColumnChunk>),
}

/// Returns the parquet crate's writers for the column at `index`. They use a dictionary, and switch to plain
/// values once it is large.
fn general_writers(
    layout: &FileLayout,
    index: usize,
    encodings: Encodings,
) -> Result<Vec<ArrowColumnWriter>> {
    let column = layout.project(&[index])?;
    let mut properties = WriterProperties::builder().set_compression(layout.codec);
    for leaf in column.columns.columns() {
        // Compatible text must keep its dictionary. `pages::texts` explains why.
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

fn write_general(
    writers: &mut [ArrowColumnWriter],
    field: &FieldRef,
    array: &ArrayRef,
) -> parquet::errors::Result<()> {
    writers.iter_mut().zip(&compute_leaves(field, array)?).try_for_each(|(writer, leaf)| writer.write(leaf))
}

/// A row group that still takes rows.
pub(super) struct GroupEncoder {
    pub layout: Arc<FileLayout>,
    pub rows: usize,
    arrow_bytes: usize,
    /// The group's estimated size in a file.
    pub bytes: usize,
    /// The memory that the group's rows take.
    pub memory: usize,
    /// The memory that the encoder took with no rows. It is not counted, since the next row group would take
    /// it too.
    empty_memory: usize,
    columns: Vec<GroupColumn>,
}

impl GroupEncoder {
    /// Starts a group of about `expected_rows` rows.
    pub(super) fn new(layout: &Arc<FileLayout>, encodings: Encodings, expected_rows: usize) -> Result<Self> {
        let mut leaves = layout.columns.columns();
        let columns = layout.schema.fields().iter().enumerate().map(|(index, field)| {
            let own = leaves.split_off(..types::leaves(field.data_type())).unwrap_or_default();
            match Pages::new(field, own, encodings, expected_rows) {
                Some(pages) => Ok(GroupColumn::Pages(pages)),
                None => general_writers(layout, index, encodings).map(GroupColumn::General),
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

    /// Adds rows whose columns the layout covers, and which take `arrow_bytes` in memory.
    pub(super) fn add(
        &mut self,
        batch: &RecordBatch,
        arrow_bytes: usize,
        workers: &mut Workers,
    ) -> Result<()> {
        let arrays = types::columns_for_pages(batch, &self.layout.schema)?;
        for ((field, array), column) in self.layout.schema.fields().iter().zip(&arrays).zip(&mut self.columns)
        {
            let added = match column {
                GroupColumn::Pages(pages) => pages.add(field, array, workers),
                GroupColumn::General(writers) => write_general(writers, field, array).map_err(failure),
            };
            added.map_err(|error| error.at(format_args!("column {:?}", field.name())))?;
        }
        (self.rows, self.arrow_bytes) = (self.rows + batch.num_rows(), self.arrow_bytes + arrow_bytes);
        self.measure();
        Ok(())
    }

    fn measure(&mut self) {
        let (mut bytes, mut memory) = (0, 0);
        for column in &self.columns {
            match column {
                GroupColumn::Pages(pages) => {
                    (bytes, memory) = (bytes + pages.bytes(), memory + pages.memory())
                }
                GroupColumn::General(writers) => writers.iter().for_each(|writer| {
                    bytes += writer.get_estimated_total_bytes();
                    memory +=
                        writer.memory_size() + writer.get_estimated_total_bytes().min(COMPRESSOR_MEMORY);
                }),
            }
        }
        (self.bytes, self.memory) = (bytes, memory.saturating_sub(self.empty_memory));
    }

    pub(super) fn finish(self, workers: &mut Workers) -> Result<EncodedGroup> {
        // The last page of every column is sent to the pool before any of them is waited for.
        let mut leaves = Vec::new();
        for column in self.columns {
            match column {
                GroupColumn::Pages(pages) => {
                    leaves.extend(pages.end(workers)?.into_iter().map(EndedChunk::Pages))
                }
                GroupColumn::General(writers) => {
                    for writer in writers {
                        leaves.push(EndedChunk::General(writer.close().map_err(failure)?.into()));
                    }
                }
            }
        }
        let mut file = self.layout.writer(Vec::with_capacity(self.bytes + 512 * leaves.len()))?;
        let mut group = file.next_row_group().map_err(failure)?;
        for leaf in leaves {
            let appended = match leaf {
                EndedChunk::Pages(leaf) => {
                    let (bytes, closed) = leaf.finish(self.layout.codec, workers)?;
                    group.append_column(&bytes, closed)
                }
                EndedChunk::General(chunk) => chunk.append_to_row_group(&mut group),
            };
            appended.map_err(failure)?;
        }
        group.close().map_err(failure)?;
        let (chunks, file) = (MAGIC_BYTES..file.bytes_written(), file.into_inner().map_err(failure)?);
        Ok(EncodedGroup { file, chunks, layout: self.layout, rows: self.rows, arrow_bytes: self.arrow_bytes })
    }
}

/// A finished row group that is not yet in the spool. Its fields are those of a [`RowGroup`].
pub(super) struct EncodedGroup {
    pub file: Vec<u8>,
    chunks: Range<usize>,
    layout: Arc<FileLayout>,
    rows: usize,
    arrow_bytes: usize,
}

impl EncodedGroup {
    pub(super) fn into_spool(self, spool: &Spool) -> RowGroup {
        let Self { file, chunks, layout, rows, arrow_bytes } = self;
        RowGroup { bytes: file.len(), file: spool.keep(file), chunks, layout, rows, arrow_bytes }
    }
}
