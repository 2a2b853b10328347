//! Assembles a file from its row groups, under the schema that is current when the file ends.
//!
//! A column chunk whose type has not changed is copied as it is. The other chunks are decoded and encoded
//! again. The same row groups always give the same bytes, so a retry skips the bytes that the store already
//! has.

use std::collections::HashMap;
use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;

use arrow_schema::DataType;
use bytes::Bytes;
use millpond_core::{Error, Result, batch_bytes};
use parquet::arrow::ProjectionMask;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};

use super::errors::failure;
use super::group::{GroupEncoder, MAGIC_BYTES, RowGroup};
use super::layout::FileLayout;
use super::options::Encodings;
use super::types;
use super::workers::Workers;
use crate::sink::commit::{Committer, OutputFile};

/// The store gets a file in pieces of this size, and one shorter at the end.
const PIECE_BYTES: usize = 1 << 20;

/// A finished file's footer, which has the statistics of each column in each row group.
pub(in crate::sink) struct FileFooter(pub ParquetMetaData);

impl fmt::Display for FileFooter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = self.0.file_metadata().schema_descr().num_columns();
        write!(f, " (columns: {columns}, row groups: {})", self.0.num_row_groups())
    }
}

/// The settings and threads with which a column is encoded again.
pub(super) struct EncodeTools<'a> {
    pub encodings: Encodings,
    pub workers: &'a mut Workers,
}

/// Writes the start of a file with these row groups, skipping the bytes that `output` already has. The bytes
/// are valid only if the file ends with the layout that all the groups have, since their chunks are then
/// copied unchanged.
pub(super) fn write_ahead(
    groups: &[RowGroup],
    output: &mut OutputFile,
    commit: &mut Committer<FileFooter>,
) -> Result<()> {
    let mut end = MAGIC_BYTES;
    for group in groups {
        end += group.chunks.len();
        let lacking = end.saturating_sub(output.bytes() as usize);
        if lacking > 0 {
            let file = group.file.read()?;
            let rest = &file[group.chunks.end - lacking..group.chunks.end];
            rest.chunks(PIECE_BYTES).try_for_each(|piece| commit.write(output, piece))?;
        }
    }
    Ok(())
}

/// Writes the file that has these row groups, skipping the bytes that `output` already has.
pub(super) fn write(
    groups: &[RowGroup],
    layout: &Arc<FileLayout>,
    output: &mut OutputFile,
    commit: &mut Committer<FileFooter>,
    tools: &mut EncodeTools<'_>,
) -> Result<FileFooter> {
    write_with(layout, output, commit, |file| {
        groups.iter().try_for_each(|group| {
            let mut target = file.next_row_group().map_err(failure)?;
            copy_group(group, layout, &mut target, tools)?;
            target.close().map(drop).map_err(failure)
        })
    })
}

/// Writes a file with no rows, skipping the bytes that `output` already has.
pub(super) fn write_empty(
    layout: &FileLayout,
    output: &mut OutputFile,
    commit: &mut Committer<FileFooter>,
) -> Result<FileFooter> {
    write_with(layout, output, commit, |_| Ok(()))
}

fn write_with(
    layout: &FileLayout,
    output: &mut OutputFile,
    commit: &mut Committer<FileFooter>,
    add_groups: impl FnOnce(&mut SerializedFileWriter<&mut StoreWriter<'_>>) -> Result<()>,
) -> Result<FileFooter> {
    let mut out = StoreWriter { skipped: output.bytes(), piece: Vec::new(), output, commit, error: None };
    let footer = layout.writer(&mut out).and_then(|mut file| {
        add_groups(&mut file)?;
        file.close().map_err(failure)
    });
    // The Parquet writer would hide whether the store's error is transient, so the original is returned.
    if let Some(error) = out.error {
        return Err(error);
    }
    let footer = footer?;
    out.commit.write(out.output, &out.piece).map(|()| FileFooter(footer))
}

/// Passes the Parquet writer's output to the store, in pieces.
struct StoreWriter<'a> {
    /// How many more bytes to skip, because the store has them from an earlier try.
    skipped: u64,
    piece: Vec<u8>,
    output: &'a mut OutputFile,
    commit: &'a mut Committer<FileFooter>,
    error: Option<Error>,
}

impl Write for StoreWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.skipped > 0 {
            let count = self.skipped.min(bytes.len() as u64);
            self.skipped -= count;
            return Ok(count as usize);
        }
        if self.piece.len() == PIECE_BYTES && self.error.is_none() {
            self.error = self.commit.write(self.output, &self.piece).err();
            self.piece.clear();
        }
        if self.error.is_some() {
            return Err(io::ErrorKind::Other.into());
        }
        let count = bytes.len().min(PIECE_BYTES - self.piece.len());
        self.piece.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A file of one row group, to copy column chunks from.
struct GroupFile {
    bytes: Bytes,
    footer: ParquetMetaData,
}

impl GroupFile {
    fn open(bytes: Bytes) -> Result<Self> {
        let reader = ParquetMetaDataReader::new().with_page_index_policy(PageIndexPolicy::Optional);
        Ok(Self { footer: reader.parse_and_finish(&bytes).map_err(failure)?, bytes })
    }

    fn copy<W: Write + Send>(&self, leaf: usize, target: &mut SerializedRowGroupWriter<'_, W>) -> Result<()> {
        let (group, pages) = (self.footer.row_group(0), self.footer.page_index());
        let chunk = ColumnCloseResult {
            bytes_written: group.column(leaf).compressed_size() as u64,
            rows_written: group.num_rows() as u64,
            metadata: group.column(leaf).clone(),
            bloom_filter: None,
            column_index: pages.and_then(|pages| pages.column_index(0, leaf)).cloned(),
            offset_index: pages.and_then(|pages| pages.offset_index(0, leaf)).cloned(),
        };
        target.append_column(&self.bytes, chunk).map_err(failure)
    }
}

/// Maps each leaf's path to its index, and each prefix of a path to the index of some leaf under it.
fn leaves_by_path(layout: &FileLayout) -> HashMap<&[String], usize> {
    let paths = layout.columns.columns().iter().map(|leaf| leaf.path().parts()).zip(0..);
    paths.flat_map(|(path, index)| (1..=path.len()).map(move |length| (&path[..length], index))).collect()
}

/// Copies a row group into a file with `layout`, and encodes the leaves that are new or changed.
fn copy_group<W: Write + Send>(
    group: &RowGroup,
    layout: &Arc<FileLayout>,
    target: &mut SerializedRowGroupWriter<'_, W>,
    tools: &mut EncodeTools<'_>,
) -> Result<()> {
    let (source, leaves) = (GroupFile::open(group.file.read()?)?, layout.columns.columns());
    if Arc::ptr_eq(&group.layout, layout) {
        return (0..leaves.len()).try_for_each(|leaf| source.copy(leaf, target));
    }
    let known = leaves_by_path(&group.layout);
    let same = |leaf: usize| {
        known
            .get(leaves[leaf].path().parts())
            .copied()
            .filter(|&old| group.layout.columns.column(old) == leaves[leaf])
    };
    let changed: Vec<_> = (0..leaves.len()).filter(|&leaf| same(leaf).is_none()).collect();
    let Some(patch) = encode_again(group, &source, &known, layout, &changed, tools)? else {
        return (0..leaves.len()).filter_map(same).try_for_each(|old| source.copy(old, target));
    };
    let patched = leaves_by_path(&patch.layout);
    (0..leaves.len()).try_for_each(|leaf| match same(leaf) {
        Some(old) => source.copy(old, target),
        None => patch.file.copy(patched[leaves[leaf].path().parts()], target),
    })
}

/// A file in which the changed leaves of a row group are encoded again. Its other leaves must not be used.
struct Patch {
    layout: Arc<FileLayout>,
    file: GroupFile,
}

/// Encodes the group's rows for the `changed` leaves of `layout`. Returns `None` if no leaf has changed.
fn encode_again(
    group: &RowGroup,
    source: &GroupFile,
    known: &HashMap<&[String], usize>,
    layout: &FileLayout,
    changed: &[usize],
    tools: &mut EncodeTools<'_>,
) -> Result<Option<Patch>> {
    if changed.is_empty() {
        return Ok(None);
    }
    let mut columns: Vec<_> = changed.iter().map(|&leaf| layout.columns.get_column_root_idx(leaf)).collect();
    columns.dedup();
    let patch = layout.project(&columns)?;
    // A new leaf is null in every row, but must record at which depth. The old leaf that shares the longest
    // path with it has that information, so it is read too.
    let nearest = changed.iter().filter_map(|&leaf| {
        let path = layout.columns.columns()[leaf].path().parts();
        (1..=path.len()).rev().find_map(|length| known.get(&path[..length]).copied())
    });
    // A map can only be read with both its keys and its values.
    let old = &group.layout;
    let has_map: Vec<_> = old
        .schema
        .fields()
        .iter()
        .map(|field| types::contains(field.data_type(), &|inner| matches!(inner, DataType::Map(..))))
        .collect();
    let in_maps =
        (0..old.columns.num_columns()).filter(|&leaf| has_map[old.columns.get_column_root_idx(leaf)]);
    let mut encoder = GroupEncoder::new(&patch, tools.encodings, group.rows)?;
    for batch in
        group.decode(source.bytes.clone(), ProjectionMask::leaves(&old.columns, nearest.chain(in_maps)))?
    {
        let batch = batch?;
        encoder.add(&batch, batch_bytes(&batch), tools.workers)?;
    }
    let file = encoder.finish(tools.workers)?.file.into();
    Ok(Some(Patch { layout: patch, file: GroupFile::open(file)? }))
}
