//! A leaf's finished pages, and the column chunk that they become, with its statistics and page indexes.

use bytes::Bytes;
use millpond_core::Result;
use parquet::basic::{BoundaryOrder, Compression, Encoding, PageType, Type};
use parquet::column::page::{self, CompressedPage, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{
    ColumnChunkMetaData, ColumnIndexBuilder, OffsetIndexBuilder, PageEncodingStats,
};
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use crate::sink::parquet::errors::failure;
use crate::sink::parquet::workers::{PendingJob, Workers};

/// Packed integers seldom compress. One in this many such pages is compressed as a trial, which decides for
/// the pages that follow it.
const PAGES_PER_TRIAL: usize = 8;
/// The approximate size of a page apart from its body, in a file and in memory.
const PAGE_OVERHEAD: usize = 128;

/// The least or the greatest of some values, in Parquet's plain encoding. Bounds compare as their values do.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ValueBound {
    /// The sort key of a number. It is zero for text, which is ordered by `bytes`.
    pub order: i64,
    pub bytes: Vec<u8>,
    pub is_exact: bool,
}

/// The encoding and the statistics of a page's values.
pub(super) struct PageValues {
    pub encoding: Encoding,
    /// The least and the greatest value, or `None` if the page has no value.
    pub bounds: Option<[ValueBound; 2]>,
    pub nans: usize,
}

#[derive(Clone, Copy, Default)]
pub(super) struct PageCounts {
    pub rows: usize,
    pub slots: usize,
    pub values: usize,
}

struct Page {
    body: PendingJob<Vec<u8>>,
    plain_bytes: usize,
    counts: PageCounts,
    values: PageValues,
}

impl Page {
    fn has_only_nans(&self) -> bool {
        self.values.nans > 0 && self.values.nans == self.counts.values
    }
}

#[derive(Default)]
pub(super) struct ColumnChunk {
    pages: Vec<Page>,
    /// How many of the first pages are known to be compressed.
    compressed: usize,
    /// The size of all the pages. A page that is not known to be compressed counts with its plain size.
    bytes: usize,
    trial_did_not_pay: bool,
}

fn check_size(page: &[u8]) -> Result<usize> {
    i32::try_from(page.len()).map(|_| page.len()).map_err(|_| failure("a page would have more than 2 GiB"))
}

impl ColumnChunk {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn add(
        &mut self,
        body: Vec<u8>,
        counts: PageCounts,
        values: PageValues,
        workers: &mut Workers,
    ) -> Result<()> {
        let plain_bytes = check_size(&body)?;
        let body = if !matches!(values.encoding, Encoding::RLE_DICTIONARY | Encoding::DELTA_BINARY_PACKED) {
            workers.compress(body)?
        } else if self.pages.len().is_multiple_of(PAGES_PER_TRIAL) {
            let trial = workers.codec.compress(body)?;
            self.trial_did_not_pay = plain_bytes >= 1024 && trial.len() > plain_bytes - plain_bytes / 50;
            PendingJob::Ready(trial)
        } else if self.trial_did_not_pay
            && let Some(stored) = workers.codec.store(&body)
        {
            PendingJob::Ready(stored)
        } else {
            workers.compress(body)?
        };
        self.pages.push(Page { body, plain_bytes, counts, values });
        self.bytes += plain_bytes + PAGE_OVERHEAD;
        self.count_compressed()
    }

    /// Updates `bytes` for the pages that the pool has finished compressing.
    pub(super) fn count_compressed(&mut self) -> Result<()> {
        while let Some(page) = self.pages.get_mut(self.compressed)
            && let Some(bytes) = page.body.poll()?.map(Vec::len)
        {
            (self.bytes, self.compressed) = (self.bytes + bytes - page.plain_bytes, self.compressed + 1);
        }
        Ok(())
    }

    /// Returns the chunk's bytes, and its metadata for the file's footer.
    pub(super) fn finish(
        self,
        leaf: ColumnDescPtr,
        dictionary: Option<DictionaryPage>,
        codec: Compression,
        workers: &mut Workers,
    ) -> Result<(Bytes, ColumnCloseResult)> {
        let sum = |count: fn(&Page) -> usize| self.pages.iter().map(count).sum::<usize>();
        let (rows, slots) = (sum(|page| page.counts.rows), sum(|page| page.counts.slots));
        let statistics =
            self.statistics(&leaf, slots - sum(|page| page.counts.values), sum(|page| page.values.nans));
        let (column_index, mut offsets) =
            (self.column_index(&leaf).build().map_err(failure)?, OffsetIndexBuilder::new());

        let mut out = TrackedWrite::new(Vec::with_capacity(self.bytes));
        let (mut writer, mut kinds, mut plain_bytes) =
            (SerializedPageWriter::new(&mut out), Vec::<PageEncodingStats>::new(), 0);
        let mut write = |page: page::Page, bytes| {
            let (page_type, encoding) = (page.page_type(), page.encoding());
            match kinds.iter_mut().find(|kind| (kind.page_type, kind.encoding) == (page_type, encoding)) {
                Some(kind) => kind.count += 1,
                None => kinds.push(PageEncodingStats { page_type, encoding, count: 1 }),
            }
            let written = writer.write_page(CompressedPage::new(page, bytes)).map_err(failure)?;
            plain_bytes += written.uncompressed_size as i64;
            Result::<_>::Ok(written)
        };
        let mut data_start = 0;
        if let Some(DictionaryPage { body, plain_bytes, size }) = dictionary {
            let (buf, num_values) = (workers.wait(body)?.into(), size as u32);
            let page =
                page::Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false };
            data_start = write(page, plain_bytes)?.bytes_written;
        }
        for Page { body, plain_bytes, counts, values } in self.pages {
            let page = page::Page::DataPage {
                buf: workers.wait(body)?.into(),
                num_values: counts.slots as u32,
                encoding: values.encoding,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            };
            let written = write(page, plain_bytes)?;
            offsets.append_row_count(counts.rows as i64);
            offsets.append_offset_and_size(written.offset as i64, written.bytes_written as i32);
        }
        let bytes = Bytes::from(out.into_inner().map_err(failure)?);
        let metadata = ColumnChunkMetaData::builder(leaf)
            .set_compression(codec)
            .set_encodings(kinds.iter().map(|kind| kind.encoding).chain([Encoding::RLE]).collect())
            .set_dictionary_page_offset((kinds[0].page_type == PageType::DICTIONARY_PAGE).then_some(0))
            .set_page_encoding_stats(kinds)
            .set_data_page_offset(data_start as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(plain_bytes)
            .set_num_values(slots as i64)
            .set_statistics(statistics);
        let closed = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: rows as u64,
            metadata: metadata.build().map_err(failure)?,
            bloom_filter: None,
            column_index: Some(column_index),
            offset_index: Some(offsets.build()),
        };
        Ok((bytes, closed))
    }

    fn column_index(&self, leaf: &ColumnDescPtr) -> ColumnIndexBuilder {
        let mut index = ColumnIndexBuilder::new(leaf.physical_type());
        for Page { counts, values, .. } in &self.pages {
            let [least, most] =
                values.bounds.clone().map_or_else(Default::default, |bounds| bounds.map(|bound| bound.bytes));
            let nans = is_float(leaf).then_some(values.nans as i64);
            index.append(counts.values == 0, least, most, (counts.slots - counts.values) as i64, nans);
        }
        let bounds: Vec<_> = self.pages.iter().filter_map(|page| page.values.bounds.as_ref()).collect();
        let rise = |a: &[ValueBound; 2], b: &[ValueBound; 2]| a[0] <= b[0] && a[1] <= b[1];
        if !self.pages.iter().any(Page::has_only_nans) {
            if bounds.is_sorted_by(|a, b| rise(a, b)) {
                index.set_boundary_order(BoundaryOrder::ASCENDING);
            } else if bounds.is_sorted_by(|a, b| rise(b, a)) {
                index.set_boundary_order(BoundaryOrder::DESCENDING);
            }
        }
        index
    }

    fn statistics(&self, leaf: &ColumnDescPtr, nulls: usize, nans: usize) -> Statistics {
        let has_numbers = self.pages.iter().any(|page| page.counts.values > page.values.nans);
        let counted = self.pages.iter().filter(|page| !(has_numbers && page.has_only_nans()));
        let bounds = counted.filter_map(|page| page.values.bounds.as_ref());
        let (least, most) =
            (bounds.clone().map(|bounds| &bounds[0]).min(), bounds.map(|bounds| &bounds[1]).max());
        macro_rules! statistics {
            ($value:expr) => {
                ValueStatistics::new(least.map($value), most.map($value), None, Some(nulls as u64), false)
                    .with_min_is_exact(least.is_some_and(|bound| bound.is_exact))
                    .with_max_is_exact(most.is_some_and(|bound| bound.is_exact))
                    .with_nan_count(is_float(leaf).then_some(nans as u64))
                    .with_backwards_compatible_min_max(leaf.sort_order().is_signed())
            };
        }
        fn bytes<const N: usize>(bound: &ValueBound) -> [u8; N] {
            std::array::from_fn(|index| bound.bytes[index])
        }
        match leaf.physical_type() {
            Type::BOOLEAN => Statistics::Boolean(statistics!(|bound| bound.bytes[0] != 0)),
            Type::INT32 => Statistics::Int32(statistics!(|bound| i32::from_le_bytes(bytes(bound)))),
            Type::INT64 => Statistics::Int64(statistics!(|bound| i64::from_le_bytes(bytes(bound)))),
            Type::FLOAT => Statistics::Float(statistics!(|bound| f32::from_le_bytes(bytes(bound)))),
            Type::DOUBLE => Statistics::Double(statistics!(|bound| f64::from_le_bytes(bytes(bound)))),
            _ => Statistics::ByteArray(statistics!(|bound| bound.bytes.clone().into())),
        }
    }
}

fn is_float(leaf: &ColumnDescPtr) -> bool {
    matches!(leaf.physical_type(), Type::FLOAT | Type::DOUBLE)
}

/// The values of a dictionary in Parquet's plain encoding.
pub(super) struct PlainDictionary {
    pub page: Vec<u8>,
    /// The number of values.
    pub size: usize,
}

/// A chunk's dictionary page, which may still be being compressed.
pub(super) struct DictionaryPage {
    body: PendingJob<Vec<u8>>,
    plain_bytes: usize,
    size: usize,
}

impl DictionaryPage {
    pub(super) fn new(
        PlainDictionary { page, size }: PlainDictionary,
        workers: &mut Workers,
    ) -> Result<Self> {
        Ok(Self { plain_bytes: check_size(&page)?, body: workers.compress(page)?, size })
    }
}
