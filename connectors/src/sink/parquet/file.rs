//! One Parquet file, encoded in memory a row group at a time.

use std::io;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use millpond_core::{Merger, Result, conform};
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use super::{encoding, failure, parallel};
use crate::sink::format::Encoding;

/// A row group ends once its rows take this much in its encoders.
const MAX_GROUP_MEMORY: usize = 64 << 20;
/// Small pieces are gathered up to either limit. That gives the choice of encodings a fair sample,
/// and spreads the encoders' cost per call.
const GATHER_ROWS: usize = 4096;
const GATHER_BYTES: usize = 4 << 20;
/// The most that a column's compressor keeps, which its writer does not report.
const COMPRESSOR_MEMORY: usize = 512 << 10;
/// About what the writer keeps for a leaf column, for the file and again for each row group.
const LEAF_MEMORY: usize = 1 << 10;

pub(super) fn is_small(rows: usize, bytes: usize) -> bool {
    rows < GATHER_ROWS && bytes < GATHER_BYTES
}

pub(super) struct ParquetFile {
    schema: SchemaRef,
    writer: SerializedFileWriter<Vec<u8>>,
    codec: Compression,
    max_group_rows: usize,
    /// Rows in the current row group, gathered ones included.
    group_rows: usize,
    gathered: Merger,
    gathered_bytes: usize,
    /// The writers of each column's leaves. Empty until the row group's first rows are encoded.
    columns: Vec<Vec<ArrowColumnWriter>>,
    encoded_bytes: usize,
    encoder_memory: usize,
    /// What the writers took with no row. A dictionary starts at 72 KiB, and the next row group's would too.
    empty_memory: usize,
}

impl ParquetFile {
    pub(super) fn new(schema: SchemaRef, codec: Compression, max_group_rows: usize) -> Result<Self> {
        let layout = ArrowSchemaConverter::new().convert(&schema).map_err(failure)?;
        let mut properties = WriterProperties::builder().set_compression(codec).build();
        add_encoded_arrow_schema_to_metadata(&schema, &mut properties);
        let writer = SerializedFileWriter::new(Vec::new(), layout.root_schema_ptr(), Arc::new(properties));
        Ok(Self {
            schema,
            writer: writer.map_err(failure)?,
            codec,
            max_group_rows,
            group_rows: 0,
            gathered: Merger::default(),
            gathered_bytes: 0,
            columns: Vec::new(),
            encoded_bytes: 0,
            encoder_memory: 0,
            empty_memory: 0,
        })
    }

    pub(super) fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Changes to a schema that covers the file's own, if no row has been encoded yet.
    pub(super) fn widen(&mut self, schema: &SchemaRef) -> Result<bool> {
        if !self.columns.is_empty() || !self.writer.flushed_row_groups().is_empty() {
            return Ok(false);
        }
        let (rows, bytes) = (self.gathered.finish()?, self.gathered_bytes);
        let Ok(wider) = conform(&rows, schema) else {
            return self.gathered.add(&rows).map(|()| false);
        };
        *self = Self::new(schema.clone(), self.codec, self.max_group_rows)?;
        self.add(&wider, bytes).map(|()| true)
    }

    pub(super) fn rows_left_in_group(&self) -> usize {
        self.max_group_rows - self.group_rows
    }

    /// Adds rows that fit the row group, and are about `bytes` large.
    pub(super) fn add(&mut self, batch: &RecordBatch, bytes: usize) -> Result<()> {
        self.group_rows += batch.num_rows();
        // Rows that cannot be merged, as when dictionary keys run out, are encoded on their own.
        if is_small(batch.num_rows(), bytes) && self.gathered.add(batch).is_ok() {
            self.gathered_bytes += bytes;
            if !is_small(self.gathered.rows(), self.gathered_bytes) {
                self.encode_gathered(self.max_group_rows)?;
            }
        } else {
            self.start_group(batch, bytes, self.max_group_rows)?;
            self.encode_gathered(self.max_group_rows)?;
            self.encode(batch, bytes)?;
        }
        if self.rows_left_in_group() == 0 || self.encoder_memory >= self.empty_memory + MAX_GROUP_MEMORY {
            self.release()?;
        }
        Ok(())
    }

    fn encode_gathered(&mut self, expected_rows: usize) -> Result<()> {
        if self.gathered.rows() == 0 {
            return Ok(());
        }
        let (batch, bytes) = (self.gathered.finish()?, std::mem::take(&mut self.gathered_bytes));
        self.start_group(&batch, bytes, expected_rows)?;
        self.encode(&batch, bytes)
    }

    /// Makes the row group's writers if it has none, with encodings that suit `sample`.
    fn start_group(&mut self, sample: &RecordBatch, bytes: usize, expected_rows: usize) -> Result<()> {
        if !self.columns.is_empty() {
            return Ok(());
        }
        let choose = |column| Ok(encoding::choose(column, expected_rows));
        let choices = parallel::map(sample.columns().iter().collect(), bytes, choose)?;
        let layout = self.writer.schema_descr();
        let mut properties =
            WriterProperties::builder().set_compression(self.codec).set_write_batch_size(GATHER_ROWS);
        for (leaf, choice) in layout.columns().iter().zip(choices.iter().flatten()) {
            properties = choice.apply(leaf.path(), properties);
        }
        // Column writers take their properties from a file's writer, and each row group has its own.
        let stand_in =
            SerializedFileWriter::new(io::sink(), layout.root_schema_ptr(), Arc::new(properties.build()));
        let factory = ArrowRowGroupWriterFactory::try_new(&stand_in.map_err(failure)?, self.schema.clone());
        let writers = factory.and_then(|factory| factory.create_column_writers(0));
        let mut writers = writers.map_err(failure)?.into_iter();
        self.columns = choices.iter().map(|leaves| writers.by_ref().take(leaves.len()).collect()).collect();
        self.empty_memory = self.columns.iter().flatten().map(ArrowColumnWriter::memory_size).sum();
        Ok(())
    }

    fn encode(&mut self, batch: &RecordBatch, bytes: usize) -> Result<()> {
        let mut jobs: Vec<_> =
            self.schema.fields().iter().zip(batch.columns()).zip(&mut self.columns).collect();
        // The largest go first, so that no thread is left alone with one at the end.
        jobs.sort_by_cached_key(|((_, array), _)| std::cmp::Reverse(array.get_buffer_memory_size()));
        parallel::map(jobs, bytes, |((field, array), writers)| {
            let failure = |error| failure(format_args!("column {:?}: {error}", field.name()));
            let leaves = compute_leaves(field, array).map_err(failure)?;
            writers.iter_mut().zip(&leaves).try_for_each(|(writer, leaf)| writer.write(leaf)).map_err(failure)
        })?;
        (self.encoded_bytes, self.encoder_memory) = (0, 0);
        for writer in self.columns.iter().flatten() {
            let bytes = writer.get_estimated_total_bytes();
            self.encoded_bytes += bytes;
            self.encoder_memory += writer.memory_size() + bytes.min(COMPRESSOR_MEMORY);
        }
        Ok(())
    }
}

impl Encoding for ParquetFile {
    fn output(&mut self) -> &mut Vec<u8> {
        // The writer counts its own offsets, so bytes may be taken from under it.
        self.writer.inner_mut()
    }

    fn held_bytes(&self) -> usize {
        self.gathered_bytes + self.encoded_bytes
    }

    fn memory(&self) -> usize {
        self.gathered_bytes + self.encoder_memory
    }

    fn footer_memory(&self) -> usize {
        LEAF_MEMORY * self.writer.schema_descr().num_columns() * (1 + self.writer.flushed_row_groups().len())
    }

    fn release(&mut self) -> Result<()> {
        self.encode_gathered(self.group_rows)?;
        if self.columns.is_empty() {
            return Ok(());
        }
        let writers = self.columns.drain(..).flatten().collect();
        let chunks = parallel::map(writers, self.encoder_memory, |writer| writer.close().map_err(failure))?;
        let bytes: u64 = chunks.iter().map(|chunk| chunk.close().bytes_written).sum();
        self.output().reserve(bytes as usize + 8);
        let mut group = self.writer.next_row_group().map_err(failure)?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group)).map_err(failure)?;
        group.close().map_err(failure)?;
        (self.group_rows, self.encoded_bytes, self.encoder_memory) = (0, 0, 0);
        self.writer.flush().map_err(failure)
    }

    fn end(mut self) -> Result<Vec<u8>> {
        self.release()?;
        self.writer.into_inner().map_err(failure)
    }
}
