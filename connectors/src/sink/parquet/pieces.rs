//! The pieces in which a partition's rows wait: ranges of sorted batches, or parts of the spill file.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::StreamWriter;
use millpond_core::{Merger, Result, batch_bytes};

use super::errors::failure;
use super::limits::BATCH_BYTES;
use crate::compact::compact;
use crate::sink::spool::{MemoryCharge, SpillExtent, Spool};

/// Pieces with fewer rows than this are merged before they go to an encoder.
pub(super) const MIN_UNMERGED_ROWS: usize = 256;
/// The approximate memory of a column with no rows.
pub(super) const COLUMN_BYTES: usize = 512;

/// A batch in which the rows of each partition form one range.
pub(super) struct SortedBatch {
    batch: RecordBatch,
    row_bytes: usize,
    _charge: MemoryCharge,
}

impl SortedBatch {
    /// Wraps a batch that `pieces` pieces will share, and charges its memory to the spool.
    pub(super) fn new(batch: RecordBatch, pieces: usize, spool: &Spool) -> Arc<Self> {
        let bytes = batch_bytes(&batch);
        // Arrow counts a buffer that columns share once for each of them, so its figure is capped.
        let memory =
            batch.get_array_memory_size().clamp(bytes, 2 * bytes) + COLUMN_BYTES * batch.num_columns();
        let _charge = spool.charge(memory + 2 * pieces * size_of::<RowPiece>());
        Arc::new(Self { row_bytes: bytes / batch.num_rows().max(1) + 1, batch, _charge })
    }
}

#[derive(Clone)]
enum PieceLocation {
    Memory(Arc<SortedBatch>),
    /// A part of the spill file, which holds the rows as Arrow IPC.
    Spill(Arc<SpillExtent>),
}

/// Some of one partition's rows.
#[derive(Clone)]
pub(super) struct RowPiece {
    location: PieceLocation,
    /// The piece's rows within `location`.
    pub rows: Range<usize>,
    pub row_bytes: usize,
    /// No row of the piece comes from a flush before this one.
    pub first_flush: u64,
}

impl RowPiece {
    pub(super) fn new(sorted: &Arc<SortedBatch>, rows: Range<usize>, first_flush: u64) -> Self {
        Self {
            location: PieceLocation::Memory(sorted.clone()),
            rows,
            row_bytes: sorted.row_bytes,
            first_flush,
        }
    }

    pub(super) fn whole(batch: RecordBatch, first_flush: u64, spool: &Spool) -> Self {
        let rows = 0..batch.num_rows();
        Self::new(&SortedBatch::new(batch, 1, spool), rows, first_flush)
    }

    pub(super) fn bytes(&self) -> usize {
        self.rows.len() * self.row_bytes
    }

    pub(super) fn is_spilled(&self) -> bool {
        matches!(self.location, PieceLocation::Spill(_))
    }

    /// Splits off the first `count` rows. A spilled piece is first moved back to memory, so that it is read
    /// only once.
    pub(super) fn split_off_front(&mut self, count: usize, spool: &Spool) -> Result<Self> {
        if let PieceLocation::Spill(extent) = &self.location {
            self.location = PieceLocation::Memory(SortedBatch::new(read_back(extent)?, 1, spool));
        }
        self.rows.start += count;
        Ok(Self { rows: self.rows.start - count..self.rows.start, ..self.clone() })
    }

    fn to_batch(&self) -> Result<RecordBatch> {
        match &self.location {
            PieceLocation::Spill(extent) => read_back(extent),
            PieceLocation::Memory(sorted) if self.rows.len() == sorted.batch.num_rows() => {
                Ok(sorted.batch.clone())
            }
            PieceLocation::Memory(sorted) => Ok(sorted.batch.slice(self.rows.start, self.rows.len())),
        }
    }
}

fn read_back(extent: &SpillExtent) -> Result<RecordBatch> {
    let batch = StreamDecoder::new().decode(&mut extent.read()?.into()).map_err(failure)?;
    batch.ok_or_else(|| failure("the spill file has lost a batch"))
}

/// Neighbouring pieces as one batch, ready for the spill file.
pub(super) struct PackedPieces {
    ipc: Vec<u8>,
    rows: usize,
    row_bytes: usize,
    first_flush: u64,
    /// How many pieces were merged into this batch.
    pub pieces: usize,
}

impl PackedPieces {
    /// Packs the first of `pieces`, and as many of the following ones as can be merged with it.
    pub(super) fn new(pieces: &[RowPiece]) -> Result<Self> {
        let mut merged = Merger::with_max_null_bytes(BATCH_BYTES);
        merged.expect_rows(pieces.iter().map(|piece| piece.rows.len()).sum());
        merged.add(&pieces[0].to_batch()?)?;
        let mut count = 1;
        while count < pieces.len() && merged.add(&pieces[count].to_batch()?).is_ok() {
            count += 1;
        }
        let batch = compact(&merged.finish()?).map_err(failure)?;
        let (rows, bytes) = (batch.num_rows(), batch_bytes(&batch));
        let ipc = Vec::with_capacity(bytes + (rows / 8 + COLUMN_BYTES) * batch.num_columns());
        let mut writer = StreamWriter::try_new(ipc, batch.schema_ref()).map_err(failure)?;
        let ipc = writer.write(&batch).and_then(|()| writer.into_inner()).map_err(failure)?;
        Ok(Self { ipc, rows, row_bytes: bytes / rows + 1, first_flush: pieces[0].first_flush, pieces: count })
    }

    pub(super) fn spill(&self, spool: &mut Spool) -> Result<RowPiece> {
        let location = PieceLocation::Spill(Arc::new(spool.spill(&self.ipc)?));
        Ok(RowPiece {
            location,
            rows: 0..self.rows,
            row_bytes: self.row_bytes,
            first_flush: self.first_flush,
        })
    }
}

/// Pieces on their way to an encoder. Any thread can read them.
#[derive(Default)]
pub(super) struct TakenPieces {
    pieces: Vec<RowPiece>,
    pub rows: usize,
    pub bytes: usize,
}

impl TakenPieces {
    pub(super) fn push(&mut self, piece: RowPiece) {
        (self.rows, self.bytes) = (self.rows + piece.rows.len(), self.bytes + piece.bytes());
        self.pieces.push(piece);
    }

    /// The earliest flush that a row may come from, or `None` if there are no rows.
    pub(super) fn first_flush(&self) -> Option<u64> {
        self.pieces.first().map(|piece| piece.first_flush)
    }

    /// Calls `add` with each batch of rows in order, and with its size in memory. Small neighbours are
    /// merged.
    pub(super) fn for_each(self, mut add: impl FnMut(&RecordBatch, usize) -> Result<()>) -> Result<()> {
        let is_small = |piece: &RowPiece| piece.rows.len() < MIN_UNMERGED_ROWS;
        for neighbours in self.pieces.chunk_by(|a, b| is_small(a) && is_small(b)) {
            if let [only] = neighbours {
                add(&only.to_batch()?, only.bytes())?;
                continue;
            }
            let mut merged = Merger::with_max_null_bytes(BATCH_BYTES);
            for piece in neighbours {
                let batch = piece.to_batch()?;
                // Rows that cannot be merged, as when a number has widened, start a batch of their own.
                if merged.add(&batch).is_err() {
                    merged.finish().and_then(|batch| add(&batch, batch_bytes(&batch)))?;
                    merged.add(&batch)?;
                }
            }
            merged.finish().and_then(|batch| add(&batch, batch_bytes(&batch)))?;
        }
        Ok(())
    }
}
