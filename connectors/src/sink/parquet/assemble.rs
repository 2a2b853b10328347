//! Puts a file together from its row groups, under the schema that holds when it ends.
//!
//! A column chunk whose type has not changed is copied as it is. The others are read and encoded
//! again. The same groups always give the same bytes, so a try that follows a failure skips those
//! that the store already has.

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

use super::group::{Encoder, Group, MAGIC_BYTES};
use super::layout::Layout;
use super::workers::Workers;
use super::{Encodings, failure, types};
use crate::sink::commit::{Commit, Outlet};

/// The store gets a file in pieces of this size, and one shorter at the end.
const PIECE_BYTES: usize = 1 << 20;

/// A finished file's footer, which has the statistics of each column in each row group.
pub(in crate::sink) struct Footer(pub ParquetMetaData);

impl fmt::Display for Footer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = self.0.file_metadata().schema_descr().num_columns();
        write!(f, " (columns: {columns}, row groups: {})", self.0.num_row_groups())
    }
}

/// What it takes to encode a column again.
pub(super) struct Tools<'a> {
    pub encodings: Encodings,
    pub workers: &'a mut Workers,
}

/// Writes to `outlet` what it lacks of the start of a file with these groups. That holds if the file ends
/// with the layout that they all have, since their chunks then stand in it as they are.
pub(super) fn write_ahead(groups: &[Group], outlet: &mut Outlet, commit: &mut Commit<Footer>) -> Result<()> {
    let mut end = MAGIC_BYTES;
    for group in groups {
        end += group.chunks.len();
        if let lacking @ 1.. = end.saturating_sub(outlet.bytes() as usize) {
            let file = group.file.read()?;
            let rest = &file[group.chunks.end - lacking..group.chunks.end];
            rest.chunks(PIECE_BYTES).try_for_each(|piece| commit.write(outlet, piece))?;
        }
    }
    Ok(())
}

/// Writes to `outlet` what it lacks of the file that has these groups.
pub(super) fn write(
    groups: &[Group],
    layout: &Arc<Layout>,
    outlet: &mut Outlet,
    commit: &mut Commit<Footer>,
    tools: &mut Tools<'_>,
) -> Result<Footer> {
    write_with(layout, outlet, commit, |file| {
        groups.iter().try_for_each(|group| {
            let mut target = file.next_row_group().map_err(failure)?;
            copy_group(group, layout, &mut target, tools)?;
            target.close().map(drop).map_err(failure)
        })
    })
}

/// Writes to `outlet` what it lacks of a file with no rows.
pub(super) fn write_empty(
    layout: &Layout,
    outlet: &mut Outlet,
    commit: &mut Commit<Footer>,
) -> Result<Footer> {
    write_with(layout, outlet, commit, |_| Ok(()))
}

fn write_with(
    layout: &Layout,
    outlet: &mut Outlet,
    commit: &mut Commit<Footer>,
    add_groups: impl FnOnce(&mut SerializedFileWriter<&mut ToStore<'_>>) -> Result<()>,
) -> Result<Footer> {
    let mut out = ToStore { skipped: outlet.bytes(), piece: Vec::new(), outlet, commit, error: None };
    let footer = layout.writer(&mut out).and_then(|mut file| {
        add_groups(&mut file)?;
        file.close().map_err(failure)
    });
    // The Parquet writer would hide what kind the store's error is.
    out.error.map_or(Ok(()), Err)?;
    let footer = footer?;
    out.commit.write(out.outlet, &out.piece).map(|()| Footer(footer))
}

struct ToStore<'a> {
    /// How many more bytes the store has from an earlier try.
    skipped: u64,
    piece: Vec<u8>,
    outlet: &'a mut Outlet,
    commit: &'a mut Commit<Footer>,
    error: Option<Error>,
}

impl Write for ToStore<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.skipped > 0 {
            let count = self.skipped.min(bytes.len() as u64);
            self.skipped -= count;
            return Ok(count as usize);
        }
        if self.piece.len() == PIECE_BYTES && self.error.is_none() {
            self.error = self.commit.write(self.outlet, &self.piece).err();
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
struct Source {
    bytes: Bytes,
    footer: ParquetMetaData,
}

impl Source {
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

/// The index of each leaf by its path, and of some leaf under each start of a path.
fn leaves_by_path(layout: &Layout) -> HashMap<&[String], usize> {
    let paths = layout.columns.columns().iter().map(|leaf| leaf.path().parts()).zip(0..);
    paths.flat_map(|(path, index)| (1..=path.len()).map(move |length| (&path[..length], index))).collect()
}

fn copy_group<W: Write + Send>(
    group: &Group,
    layout: &Arc<Layout>,
    target: &mut SerializedRowGroupWriter<'_, W>,
    tools: &mut Tools<'_>,
) -> Result<()> {
    let (source, leaves) = (Source::open(group.file.read()?)?, layout.columns.columns());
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
    let patched = leaves_by_path(&patch.0);
    (0..leaves.len()).try_for_each(|leaf| match same(leaf) {
        Some(old) => source.copy(old, target),
        None => patch.1.copy(patched[leaves[leaf].path().parts()], target),
    })
}

/// A file in which the `changed` leaves of `layout` have the group's rows. Its other leaves mean nothing.
fn encode_again(
    group: &Group,
    source: &Source,
    known: &HashMap<&[String], usize>,
    layout: &Layout,
    changed: &[usize],
    tools: &mut Tools<'_>,
) -> Result<Option<(Arc<Layout>, Source)>> {
    if changed.is_empty() {
        return Ok(None);
    }
    let mut columns: Vec<_> = changed.iter().map(|&leaf| layout.columns.get_column_root_idx(leaf)).collect();
    columns.dedup();
    let patch = layout.project(&columns)?;
    // A new leaf is null, and must say at which depth. Its nearest relative knows that.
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
    let mut encoder = Encoder::new(&patch, tools.encodings, group.rows)?;
    for batch in
        group.decode(source.bytes.clone(), ProjectionMask::leaves(&old.columns, nearest.chain(in_maps)))?
    {
        let batch = batch?;
        encoder.add(&batch, batch_bytes(&batch), tools.workers)?;
    }
    let file = encoder.finish(tools.workers)?.file.into();
    Ok(Some((patch, Source::open(file)?)))
}
