//! Rewrites a Parquet file of the table, with other types or without some of its rows.
//!
//! This is rare, so it uses the parquet crate's own reader and writer. The old file is held in memory.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::BooleanArray;
use arrow_schema::{ArrowError, SchemaRef};
use arrow_select::filter::filter_record_batch;
use millpond_core::{Error, Result};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{Compression, Type};
use parquet::file::properties::WriterProperties;

use super::actions::{DataFile, PartitionValues};
use super::fit::{Fit, MisfitRows};
use super::log::note_progress;
use super::storage::TableStorage;
use super::{schema, statistics};
use crate::sink::commit::{Committer, OutputFile, WrittenFile};
use crate::sink::name;
use crate::sink::parquet::{FileFooter, types};
use crate::sink::partition_id::NO_PARTITION;

/// A row group ends when it takes this much memory.
const GROUP_BYTES: usize = 64 << 20;

pub(super) enum Rewritten {
    File(DataFile),
    /// The old file is not in the store.
    Missing,
    /// The new type cannot hold some value exactly.
    Inexact(MisfitRows),
}

/// The schema and the settings of the new files.
pub(super) struct Rewriter<'a> {
    pub storage: &'a TableStorage,
    pub schema: SchemaRef,
    pub codec: Compression,
    pub indexed_columns: usize,
}

impl Rewriter<'_> {
    /// Rewrites the file at `path` into `folder`, without the rows in `left_out`, whose ranges must be in
    /// order. The new file is final after the next [`Committer::finish`].
    pub(super) fn rewrite(
        &self,
        path: &str,
        left_out: &[Range<u64>],
        folder: &str,
        partition: &PartitionValues,
        commit: &mut Committer<FileFooter>,
    ) -> Result<Rewritten> {
        let failed = |error: &dyn std::fmt::Display| {
            Error::fatal(format!(
                "cannot write {path:?} of the Delta table {} again: {error}",
                self.storage.shown
            ))
        };
        let Some((bytes, _)) = self.storage.read(path)? else { return Ok(Rewritten::Missing) };
        let open = |options| {
            ParquetRecordBatchReaderBuilder::try_new_with_options(bytes.clone(), options)
                .map_err(|error| failed(&error))
        };
        let mut reader = open(ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
        if let Some(hint) = int96_as_timestamps(&reader) {
            reader = open(ArrowReaderOptions::new().with_schema(hint))?;
        }
        let properties = WriterProperties::builder().set_compression(self.codec).build();
        let mut writer = ArrowWriter::try_new(Vec::new(), self.schema.clone(), Some(properties))
            .map_err(|error| failed(&error))?;
        let new_path = format!("{folder}{}", name::rolled(None, "parquet"));
        let mut output = OutputFile::new(format!("{}{new_path}", self.storage.folder));
        let mut rows = 0;
        for batch in reader.with_batch_size(8192).build().map_err(|error| failed(&error))? {
            let without_left_out = |batch: arrow_array::RecordBatch| -> Result<_, ArrowError> {
                let is_kept = |row| {
                    left_out
                        .get(left_out.partition_point(|range| range.end <= row))
                        .is_none_or(|next| next.start > row)
                };
                let kept =
                    BooleanArray::from(Vec::from_iter((rows..rows + batch.num_rows() as u64).map(is_kept)));
                rows += batch.num_rows() as u64;
                filter_record_batch(&batch, &kept)
            };
            let mut fit = Fit::default();
            let fitted = fit.batch(
                &batch.and_then(without_left_out).map_err(|error| failed(&error))?,
                self.schema.fields(),
            )?;
            if let Some(misfit) = fit.misfits.pop() {
                return Ok(Rewritten::Inexact(misfit));
            }
            writer.write(&types::convert(&fitted, &self.schema)?).map_err(|error| failed(&error))?;
            if writer.memory_size() >= GROUP_BYTES {
                writer.flush().map_err(|error| failed(&error))?;
            }
            commit.write(&mut output, &std::mem::take(writer.inner_mut()))?;
            note_progress();
        }
        let footer = writer.finish().map_err(|error| failed(&error))?;
        commit.write(&mut output, writer.inner_mut())?;
        let statistics = statistics::of(&footer, self.schema.fields(), self.indexed_columns);
        let file =
            DataFile { path: new_path, bytes: output.bytes(), partition: partition.clone(), statistics };
        let rows = footer.file_metadata().num_rows() as u64;
        commit.add(WrittenFile {
            output,
            partition_id: NO_PARTITION,
            rows,
            statistics: FileFooter(footer),
            first_flush: None,
        });
        Ok(Rewritten::File(file))
    }
}

/// Returns the file's schema with the true type of its INT96 columns, if it has any. Spark writes times in
/// UTC as INT96, which the reader would take for nanoseconds with no zone.
fn int96_as_timestamps(reader: &ParquetRecordBatchReaderBuilder<bytes::Bytes>) -> Option<SchemaRef> {
    use arrow_schema::{DataType, Field, Schema};

    fn retype(field: &Field, is_int96: &mut impl Iterator<Item = bool>) -> Field {
        let data_type = match (field.data_type(), types::item(field.data_type())) {
            (DataType::Struct(members), _) => {
                DataType::Struct(members.iter().map(|member| retype(member, is_int96)).collect())
            }
            (container, Some(item)) => types::with_item(container, retype(item, is_int96)),
            _ if is_int96.next() == Some(true) => schema::timestamp(true),
            (flat, _) => flat.clone(),
        };
        field.clone().with_data_type(data_type)
    }
    let mut is_int96 =
        reader.parquet_schema().columns().iter().map(|leaf| leaf.physical_type() == Type::INT96);
    if !is_int96.clone().any(|is| is) {
        return None;
    }
    let fields = reader.schema().fields().iter().map(|field| retype(field, &mut is_int96));
    Some(Arc::new(Schema::new(Vec::from_iter(fields))))
}
