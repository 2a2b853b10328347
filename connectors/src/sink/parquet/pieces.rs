//! The pieces in which a partition's rows wait: ranges of sorted batches, or parts of the spill file.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::StreamWriter;
use millpond_core::{Merger, Result, batch_bytes};

use super::{BATCH_BYTES, failure};
use crate::compact::compact;
use crate::sink::shelf::{Charge, Extent, Shelf};

/// Pieces of fewer rows are merged on their way to an encoder.
pub(super) const WORTH_A_CALL: usize = 256;
/// About what a column takes in memory with no row.
pub(super) const COLUMN_BYTES: usize = 512;

/// A batch in which each partition has one range of positions.
pub(super) struct Sorted {
    batch: RecordBatch,
    row_bytes: usize,
    _charge: Charge,
}

impl Sorted {
    /// Charges the shelf for a batch that `pieces` pieces will share.
    pub(super) fn new(batch: RecordBatch, pieces: usize, shelf: &Shelf) -> Arc<Self> {
        let bytes = batch_bytes(&batch);
        // Buffers that columns share are counted for each of them.
        let memory =
            batch.get_array_memory_size().clamp(bytes, 2 * bytes) + COLUMN_BYTES * batch.num_columns();
        let _charge = shelf.charge(memory + 2 * pieces * size_of::<Piece>());
        Arc::new(Self { row_bytes: bytes / batch.num_rows().max(1) + 1, batch, _charge })
    }
}

#[derive(Clone)]
enum Home {
    Memory(Arc<Sorted>),
    /// As Arrow IPC.
    Spill(Arc<Extent>),
}

/// Some of one partition's rows.
#[derive(Clone)]
pub(super) struct Piece {
    home: Home,
    /// Positions in its home.
    pub rows: Range<usize>,
    pub row_bytes: usize,
    /// No row is of an earlier flush.
    pub first_flush: u64,
}

impl Piece {
    pub(super) fn new(sorted: &Arc<Sorted>, rows: Range<usize>, first_flush: u64) -> Self {
        Self { home: Home::Memory(sorted.clone()), rows, row_bytes: sorted.row_bytes, first_flush }
    }

    pub(super) fn whole(batch: RecordBatch, first_flush: u64, shelf: &Shelf) -> Self {
        let rows = 0..batch.num_rows();
        Self::new(&Sorted::new(batch, 1, shelf), rows, first_flush)
    }

    pub(super) fn bytes(&self) -> usize {
        self.rows.len() * self.row_bytes
    }

    pub(super) fn is_spilled(&self) -> bool {
        matches!(self.home, Home::Spill(_))
    }

    /// Takes off the first `count` rows. A spilled piece is read back first, so that it is read only once.
    pub(super) fn split_off_front(&mut self, count: usize, shelf: &Shelf) -> Result<Self> {
        if let Home::Spill(extent) = &self.home {
            self.home = Home::Memory(Sorted::new(read_back(extent)?, 1, shelf));
        }
        self.rows.start += count;
        Ok(Self { rows: self.rows.start - count..self.rows.start, ..self.clone() })
    }

    fn to_batch(&self) -> Result<RecordBatch> {
        match &self.home {
            Home::Spill(extent) => read_back(extent),
            Home::Memory(sorted) if self.rows.len() == sorted.batch.num_rows() => Ok(sorted.batch.clone()),
            Home::Memory(sorted) => Ok(sorted.batch.slice(self.rows.start, self.rows.len())),
        }
    }
}

fn read_back(extent: &Extent) -> Result<RecordBatch> {
    let batch = StreamDecoder::new().decode(&mut extent.read()?.into()).map_err(failure)?;
    batch.ok_or_else(|| failure("the spill file has lost a batch"))
}

/// Neighbouring pieces as one batch, ready for the spill file.
pub(super) struct Packed {
    ipc: Vec<u8>,
    rows: usize,
    row_bytes: usize,
    first_flush: u64,
    /// How many pieces it stands for.
    pub pieces: usize,
}

impl Packed {
    /// Packs the first of `pieces`, and as many more as merge with it.
    pub(super) fn new(pieces: &[Piece]) -> Result<Self> {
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

    pub(super) fn spill(&self, shelf: &mut Shelf) -> Result<Piece> {
        let home = Home::Spill(Arc::new(shelf.spill(&self.ipc)?));
        Ok(Piece { home, rows: 0..self.rows, row_bytes: self.row_bytes, first_flush: self.first_flush })
    }
}

/// Pieces on their way to an encoder. Any thread can read them.
#[derive(Default)]
pub(super) struct Taken {
    pieces: Vec<Piece>,
    pub rows: usize,
    pub bytes: usize,
}

impl Taken {
    pub(super) fn push(&mut self, piece: Piece) {
        (self.rows, self.bytes) = (self.rows + piece.rows.len(), self.bytes + piece.bytes());
        self.pieces.push(piece);
    }

    /// No row is of an earlier flush. None if there is no row.
    pub(super) fn first_flush(&self) -> Option<u64> {
        self.pieces.first().map(|piece| piece.first_flush)
    }

    /// Gives `add` all the rows in order, with small neighbours merged, and what each batch takes in memory.
    pub(super) fn for_each(self, mut add: impl FnMut(&RecordBatch, usize) -> Result<()>) -> Result<()> {
        let is_small = |piece: &Piece| piece.rows.len() < WORTH_A_CALL;
        for neighbours in self.pieces.chunk_by(|a, b| is_small(a) && is_small(b)) {
            if let [only] = neighbours {
                add(&only.to_batch()?, only.bytes())?;
                continue;
            }
            let mut merged = Merger::with_max_null_bytes(BATCH_BYTES);
            for piece in neighbours {
                let batch = piece.to_batch()?;
                // Rows that do not merge, as when a number has widened, start a batch of their own.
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
