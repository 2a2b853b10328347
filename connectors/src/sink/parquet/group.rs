//! Encodes one row group.
//!
//! A finished group is a small Parquet file of its own. So it can wait on the shelf with all that
//! describes it, and be read again if a column's type changes before its file ends.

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

use super::layout::Layout;
use super::pages::{EndedLeaf, Pages};
use super::workers::Workers;
use super::{BATCH_BYTES, Encodings, failure, types};
use crate::sink::shelf::{Blob, Shelf};

/// The most that the parquet crate's compressor for a column keeps, which its writer does not report.
const COMPRESSOR_MEMORY: usize = 512 << 10;
/// A Parquet file starts with this many bytes, before its first row group.
pub(super) const MAGIC_BYTES: usize = 4;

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

fn write_general(
    writers: &mut [ArrowColumnWriter],
    field: &FieldRef,
    array: &ArrayRef,
) -> parquet::errors::Result<()> {
    writers.iter_mut().zip(&compute_leaves(field, array)?).try_for_each(|(writer, leaf)| writer.write(leaf))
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
                Column::Pages(pages) => pages.add(field, array, workers),
                Column::General(writers) => write_general(writers, field, array).map_err(failure),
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

    pub(super) fn finish(self, workers: &mut Workers) -> Result<Encoded> {
        // Every last page goes to the pool before any is waited for.
        let mut leaves = Vec::new();
        for column in self.columns {
            match column {
                Column::Pages(pages) => leaves.extend(pages.end(workers)?.into_iter().map(Ended::Pages)),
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
                    let (bytes, closed) = leaf.finish(self.layout.codec, workers)?;
                    group.append_column(&bytes, closed)
                }
                Ended::General(chunk) => chunk.append_to_row_group(&mut group),
            };
            appended.map_err(failure)?;
        }
        group.close().map_err(failure)?;
        let (chunks, file) = (MAGIC_BYTES..file.bytes_written(), file.into_inner().map_err(failure)?);
        Ok(Encoded { file, chunks, layout: self.layout, rows: self.rows, arrow_bytes: self.arrow_bytes })
    }
}

/// A finished row group that is not on the shelf yet. Its fields are those of a [`Group`].
pub(super) struct Encoded {
    pub file: Vec<u8>,
    chunks: Range<usize>,
    layout: Arc<Layout>,
    rows: usize,
    arrow_bytes: usize,
}

impl Encoded {
    pub(super) fn put_on(self, shelf: &Shelf) -> Group {
        let Self { file, chunks, layout, rows, arrow_bytes } = self;
        Group { bytes: file.len(), file: shelf.keep(file), chunks, layout, rows, arrow_bytes }
    }
}
