//! Rows wait here, by partition, until they are encoded.
//!
//! A flush may have one row for each of hundreds of partitions, and keeping each apart would cost
//! far more than the row. So flushes are first merged as they come, and some megabytes of them are
//! then sorted by partition at once. A partition's rows are ranges of those sorted batches, or
//! pieces of the spill file.

use std::collections::{HashMap, VecDeque};
use std::io::Cursor;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions, UInt32Array};
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_select::take::take_arrays;
use millpond_core::{Merger, Result, batch_bytes};

use super::group::Rows;
use super::pages::Picked;
use super::{BATCH_BYTES, failure};
use crate::compact::compact;
use crate::sink::placement::Place;
use crate::sink::shelf::{Charge, Extent, Shelf};

/// Pieces of fewer rows are merged on their way to an encoder.
const WORTH_A_CALL: usize = 256;
/// About what a column takes in memory with no row.
const COLUMN_BYTES: usize = 512;

/// Flushes that are merged, and not yet sorted.
struct Inflow {
    rows: Merger,
    places: Vec<Place>,
    first_flush: u64,
}

struct Sorted {
    batch: RecordBatch,
    /// If the rows have not been moved: which of them stands at each position.
    order: Option<Vec<u32>>,
    _charge: Charge,
}

impl Sorted {
    fn rows(&self, positions: Range<usize>) -> Result<RecordBatch> {
        match &self.order {
            Some(order) => in_order(&self.batch, order[positions].to_vec()),
            None if positions.len() == self.batch.num_rows() => Ok(self.batch.clone()),
            None => Ok(self.batch.slice(positions.start, positions.len())),
        }
    }
}

fn in_order(batch: &RecordBatch, order: Vec<u32>) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(order.len()));
    let columns = take_arrays(batch.columns(), &UInt32Array::from(order), None).map_err(failure)?;
    RecordBatch::try_new_with_options(batch.schema(), columns, &options).map_err(failure)
}

enum Home {
    Memory(Arc<Sorted>),
    /// As Arrow IPC.
    Spill(Extent),
}

/// Some of one partition's rows.
struct Piece {
    home: Home,
    rows: Range<usize>,
    row_bytes: usize,
    /// No row is of an earlier flush.
    first_flush: u64,
}

impl Piece {
    fn bytes(&self) -> usize {
        self.rows.len() * self.row_bytes
    }
}

#[derive(Default)]
pub(super) struct Waiting {
    pieces: VecDeque<Piece>,
    /// These two count the pieces.
    pub rows: usize,
    pub bytes: usize,
    /// Rows that are not sorted yet.
    pub inflowing: usize,
    /// While they are being sorted, where the next one goes.
    next_position: usize,
}

#[derive(Default)]
pub(super) struct Gather {
    /// One for each table that has files of its own.
    inflows: HashMap<Option<Arc<str>>, Inflow>,
    inflow_bytes: usize,
    last_sorted_rows: usize,
    /// By place.
    waiting: Vec<Waiting>,
    /// The partitions that have got a piece since their caller last looked.
    pub news: Vec<Place>,
}

impl Gather {
    pub(super) fn grow_to(&mut self, partitions: usize) {
        self.waiting.resize_with(partitions, Waiting::default);
    }

    pub(super) fn waiting(&self, place: Place) -> &Waiting {
        &self.waiting[place as usize]
    }

    /// About how much memory the rows that are not sorted yet take.
    pub(super) fn inflow_bytes(&self) -> usize {
        self.inflow_bytes
    }

    pub(super) fn oldest_flush(&self) -> Option<u64> {
        let pieces =
            self.waiting.iter().filter_map(|waiting| waiting.pieces.front()).map(|piece| piece.first_flush);
        pieces.chain(self.inflows.values().map(|inflow| inflow.first_flush)).min()
    }

    /// Adds the rows of `batch`, each to its place.
    pub(super) fn add(
        &mut self,
        table: Option<&Arc<str>>,
        batch: &RecordBatch,
        places: &[Place],
        flush: u64,
        shelf: &Shelf,
    ) -> Result<()> {
        let table = table.cloned();
        let mut inflow = self.inflows.remove(&table);
        let null_bytes = inflow.as_ref().map_or(0, |inflow| inflow.rows.null_bytes());
        // Rows that do not merge, as when a number has widened, start a batch of their own.
        if let Some(unmergeable) = inflow.take_if(|inflow| inflow.rows.add(batch).is_err()) {
            self.sort_inflow(unmergeable, shelf)?;
        }
        let mut inflow = match inflow {
            Some(inflow) => inflow,
            None => {
                let mut rows = Merger::with_max_null_bytes(BATCH_BYTES);
                // Of one table, the next batch is likely to be as long as the last.
                if self.inflows.is_empty() {
                    rows.expect_rows(self.last_sorted_rows);
                }
                rows.add(batch)?;
                self.inflow_bytes += COLUMN_BYTES * batch.num_columns();
                Inflow { rows, places: Vec::new(), first_flush: flush }
            }
        };
        inflow.places.extend(places);
        self.inflow_bytes +=
            batch_bytes(batch) + size_of_val(places) + inflow.rows.null_bytes().saturating_sub(null_bytes);
        // A row that goes nowhere has a place past the last.
        for &place in places {
            if let Some(waiting) = self.waiting.get_mut(place as usize) {
                waiting.inflowing += 1;
            }
        }
        self.inflows.insert(table, inflow);
        Ok(())
    }

    /// Gives every row that has come to its partition.
    pub(super) fn sort(&mut self, shelf: &Shelf) -> Result<()> {
        self.inflow_bytes = 0;
        std::mem::take(&mut self.inflows).into_values().try_for_each(|inflow| self.sort_inflow(inflow, shelf))
    }

    fn sort_inflow(&mut self, Inflow { mut rows, places, first_flush }: Inflow, shelf: &Shelf) -> Result<()> {
        let mut batch = rows.finish()?;
        self.last_sorted_rows = batch.num_rows();
        // Each partition gets a range, in the order of first rows. `inflowing` is its length, and is cleared.
        let (mut ranges, mut kept) = (Vec::new(), 0);
        for &place in &places {
            if let Some(waiting) =
                self.waiting.get_mut(place as usize).filter(|waiting| waiting.inflowing > 0)
            {
                let count = std::mem::take(&mut waiting.inflowing);
                (waiting.next_position, kept) = (kept, kept + count);
                ranges.push((place, kept - count..kept));
            }
        }
        let mut order = (ranges.len() > 1 || kept < places.len()).then(|| vec![0; kept]);
        if let Some(order) = &mut order {
            for (&place, row) in places.iter().zip(0..) {
                if let Some(waiting) = self.waiting.get_mut(place as usize) {
                    order[waiting.next_position] = row;
                    waiting.next_position += 1;
                }
            }
        }
        // An encoder can pick many rows of flat columns from where they are. Others are moved together.
        let is_flat = !batch.columns().iter().any(|column| column.data_type().is_nested());
        if let Some(order) = order.take_if(|_| !is_flat || kept < 2 * WORTH_A_CALL * ranges.len()) {
            batch = in_order(&batch, order)?;
        }
        let (sorted, row_bytes) = keep(batch, order, ranges.len(), shelf);
        for (place, rows) in ranges {
            let piece = Piece { home: Home::Memory(sorted.clone()), rows, row_bytes, first_flush };
            self.waiting[place as usize].count(&piece).pieces.push_back(piece);
            self.news.push(place);
        }
        Ok(())
    }

    /// Adds rows that are all of one partition, which has none that are not sorted yet. They are not copied.
    pub(super) fn add_whole(&mut self, place: Place, batch: RecordBatch, flush: u64, shelf: &Shelf) {
        let piece = Piece::of(batch, flush, shelf);
        self.waiting[place as usize].count(&piece).pieces.push_back(piece);
        self.news.push(place);
    }

    /// Puts rows in front of those that wait.
    pub(super) fn put_back(&mut self, place: Place, batch: RecordBatch, first_flush: u64, shelf: &Shelf) {
        let piece = Piece::of(batch, first_flush, shelf);
        self.waiting[place as usize].count(&piece).pieces.push_front(piece);
    }

    /// Takes a partition's first rows: at least one if it has any, and no more than `rows` or about
    /// `bytes`. The number is that of the earliest flush that they may be of.
    pub(super) fn take(
        &mut self,
        place: Place,
        rows: usize,
        bytes: usize,
        shelf: &Shelf,
    ) -> Result<Option<(Rows, u64)>> {
        let waiting = &mut self.waiting[place as usize];
        let Some(first_flush) = waiting.pieces.front().map(|piece| piece.first_flush) else {
            return Ok(None);
        };
        let (mut taken, mut bytes_left) = (Merger::with_max_null_bytes(BATCH_BYTES), bytes.min(BATCH_BYTES));
        while let (is_last, Some(piece)) = (waiting.pieces.len() == 1, waiting.pieces.front_mut()) {
            let fitting = (bytes_left / piece.row_bytes).max(usize::from(taken.rows() == 0));
            let count = piece.rows.len().min(rows - taken.rows()).min(fitting);
            if count == 0 {
                break;
            }
            let (sorted, positions) = (piece.load(shelf)?, piece.rows.start..piece.rows.start + count);
            let bytes = count * piece.row_bytes;
            if taken.rows() == 0 && (is_last || count >= WORTH_A_CALL) {
                waiting.advance(count);
                let rows = match &sorted.order {
                    Some(order) => Rows {
                        batch: sorted.batch.clone(),
                        picked: Picked::List(order[positions].to_vec()),
                        bytes,
                    },
                    None => Rows { batch: sorted.rows(positions)?, picked: Picked::Range(0..count), bytes },
                };
                return Ok(Some((rows, first_flush)));
            } else if taken.add(&sorted.rows(positions)?).is_err() {
                break;
            }
            bytes_left = bytes_left.saturating_sub(bytes);
            waiting.advance(count);
        }
        Ok(Some((taken.finish()?.into(), first_flush)))
    }

    /// Moves every piece that is in memory to the spill file. Neighbours are merged on the way.
    pub(super) fn spill(&mut self, shelf: &mut Shelf) -> Result<()> {
        self.waiting.iter_mut().try_for_each(|waiting| waiting.spill(shelf))
    }
}

/// Charges the shelf for a batch that `pieces` pieces share, and gives the size of its rows.
fn keep(batch: RecordBatch, order: Option<Vec<u32>>, pieces: usize, shelf: &Shelf) -> (Arc<Sorted>, usize) {
    let bytes = batch_bytes(&batch);
    // Buffers that columns share are counted for each of them.
    let memory = batch.get_array_memory_size().clamp(bytes, 2 * bytes) + COLUMN_BYTES * batch.num_columns();
    let order_bytes = order.as_deref().map_or(0, size_of_val);
    let row_bytes = bytes / batch.num_rows().max(1) + 1;
    (
        Arc::new(Sorted {
            batch,
            order,
            _charge: shelf.charge(memory + order_bytes + 2 * pieces * size_of::<Piece>()),
        }),
        row_bytes,
    )
}

impl Piece {
    fn of(batch: RecordBatch, first_flush: u64, shelf: &Shelf) -> Self {
        let rows = 0..batch.num_rows();
        let (sorted, row_bytes) = keep(batch, None, 1, shelf);
        Self { home: Home::Memory(sorted), rows, row_bytes, first_flush }
    }

    /// The batch that holds its rows. A spilled piece is read back, and stays in memory.
    fn load(&mut self, shelf: &Shelf) -> Result<Arc<Sorted>> {
        match &self.home {
            Home::Memory(sorted) => Ok(sorted.clone()),
            Home::Spill(extent) => {
                let batch = StreamReader::try_new(Cursor::new(extent.read()?), None).map_err(failure)?.next();
                let batch =
                    batch.ok_or_else(|| failure("the spill file has lost a batch"))?.map_err(failure)?;
                self.home = Home::Memory(keep(batch, None, 1, shelf).0);
                self.load(shelf)
            }
        }
    }
}

impl Waiting {
    fn count(&mut self, piece: &Piece) -> &mut Self {
        (self.rows, self.bytes) = (self.rows + piece.rows.len(), self.bytes + piece.bytes());
        self
    }

    /// Removes `count` rows from the start of the first piece.
    fn advance(&mut self, count: usize) {
        let piece = &mut self.pieces[0];
        piece.rows.start += count;
        (self.rows, self.bytes) = (self.rows - count, self.bytes - count * piece.row_bytes);
        if piece.rows.is_empty() {
            self.pieces.pop_front();
        }
    }

    fn spill(&mut self, shelf: &mut Shelf) -> Result<()> {
        let mut start = 0;
        while start < self.pieces.len() {
            let (mut merged, mut bytes, mut end) = (Merger::with_max_null_bytes(BATCH_BYTES), 0, start);
            while let Some(piece @ Piece { home: Home::Memory(sorted), rows, .. }) = self.pieces.get(end)
                && bytes < BATCH_BYTES
                && merged.add(&sorted.rows(rows.clone())?).is_ok()
            {
                (bytes, end) = (bytes + piece.bytes(), end + 1);
            }
            if end > start {
                let batch = compact(&merged.finish()?).map_err(failure)?;
                let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref()).map_err(failure)?;
                let ipc = writer.write(&batch).and_then(|()| writer.into_inner()).map_err(failure)?;
                let (home, rows) = (Home::Spill(shelf.spill(&ipc)?), 0..batch.num_rows());
                let row_bytes = batch_bytes(&batch) / rows.len() + 1;
                let piece = Piece { home, rows, row_bytes, first_flush: self.pieces[start].first_flush };
                self.bytes = self.bytes - bytes + piece.bytes();
                self.pieces.drain(start + 1..end);
                self.pieces[start] = piece;
            }
            start += 1;
        }
        self.pieces.shrink_to_fit();
        Ok(())
    }
}
