//! What a sink gets in one write.

use std::fmt;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, BinaryArray, FixedSizeBinaryArray, RecordBatch, RecordBatchOptions, StructArray, UInt64Array,
};
use arrow_schema::ArrowError;

use crate::position::{self, Ordinal, Position, TrackRecords};
use crate::{Error, Result, metadata};

/// Why a batch ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FlushReason {
    /// It reached its number of rows.
    Size,
    /// It reached its number of bytes.
    Bytes,
    /// A tick or a timeout took it.
    Timer,
    /// The next rows could not be merged into it.
    Conflict,
    /// Somebody waited for it to be confirmed.
    Barrier,
    /// Its publisher, its source or the pipeline closed.
    Close,
}

impl fmt::Display for FlushReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Size => "size",
            Self::Bytes => "bytes",
            Self::Timer => "timer",
            Self::Conflict => "conflict",
            Self::Barrier => "barrier",
            Self::Close => "close",
        })
    }
}

/// One table's rows in a flush.
#[derive(Clone)]
#[non_exhaustive]
pub struct TableBatch {
    /// The table's name.
    pub table: Arc<str>,
    /// Its rows, in publish order.
    pub batch: RecordBatch,
    pub(crate) json_text: Option<BinaryArray>,
    pub(crate) kafka_messages: Option<StructArray>,
    positions: Option<FixedSizeBinaryArray>,
    /// The rows for templates and routers. It is set once the egress's `columns` has changed `batch`.
    pub(crate) unprojected: Option<RecordBatch>,
}

/// Shows only what a sink may write, and so no field that the egress's `columns` has dropped.
impl fmt::Debug for TableBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableBatch")
            .field("table", &self.table)
            .field("batch", &self.batch)
            .finish_non_exhaustive()
    }
}

impl TableBatch {
    /// Takes the hidden columns, which are not part of the rows, out of `batch`.
    pub(crate) fn new(table: Arc<str>, mut batch: RecordBatch) -> Self {
        let index = metadata::json_text_index(batch.schema_ref());
        let json_text = index.map(|index| batch.remove_column(index).as_binary().clone());
        let index = metadata::kafka_message_index(batch.schema_ref());
        let kafka_messages = index.map(|index| batch.remove_column(index).as_struct().clone());
        let positions = position::take_column(&mut batch);
        Self { table, batch, json_text, kafka_messages, positions, unprojected: None }
    }

    /// A copy of some rows, with their hidden columns. It must be made before `columns` is applied.
    pub(crate) fn take_rows(&self, rows: impl Iterator<Item = usize>) -> Result<Self> {
        let failed = |error: ArrowError| Error::fatal(format!("cannot select the rows of a flush: {error}"));
        let rows = UInt64Array::from_iter_values(rows.map(|row| row as u64));
        let take = |array: &dyn Array| arrow_select::take::take(array, &rows, None).map_err(failed);
        let columns = self.batch.columns().iter().map(|column| take(column)).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let batch =
            RecordBatch::try_new_with_options(self.batch.schema(), columns, &options).map_err(failed)?;
        let mut taken = Self { batch, ..self.clone() };
        if let Some(text) = &mut taken.json_text {
            *text = take(text)?.as_binary().clone();
        }
        if let Some(messages) = &mut taken.kafka_messages {
            *messages = take(messages)?.as_struct().clone();
        }
        if let Some(positions) = &mut taken.positions {
            *positions = take(positions)?.as_fixed_size_binary().clone();
        }
        Ok(taken)
    }

    /// The rows as templates and routers see them: with the fields that the egress's `columns` drops, and
    /// with a renamed field under both its names. A sink must never write these.
    #[doc(hidden)]
    pub fn unprojected(&self) -> &RecordBatch {
        self.unprojected.as_ref().unwrap_or(&self.batch)
    }

    /// The key, the headers and the time of each row's message, if a stream read the rows from Kafka.
    #[doc(hidden)]
    pub fn kafka_messages(&self) -> Option<&StructArray> {
        self.kafka_messages.as_ref()
    }

    /// Each row as one line of JSON, if a stream decoded the rows from JSON. A row that came in
    /// another way has a null.
    #[doc(hidden)]
    pub fn json_text(&self) -> Option<&BinaryArray> {
        self.json_text.as_ref()
    }
}

/// Rows of one table that were published one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Run {
    /// An index into [`Flush::tables`].
    pub table: usize,
    /// The first row, in that table's batch.
    pub start: usize,
    /// The number of rows.
    pub rows: usize,
}

/// What a sink gets in one write: an Arrow batch per table, and the rows' order across them.
/// It is never empty, and cloning it copies no rows.
#[derive(Clone, Debug)]
pub struct Flush {
    pub(crate) tables: Vec<TableBatch>,
    pub(crate) runs: Vec<Run>,
    pub(crate) reason: FlushReason,
    pub(crate) at: f64,
    /// The log records that the rows came from, if a log has fed them. The earliest records come last.
    pub(crate) logged: Vec<TrackRecords>,
}

impl Flush {
    /// A batch for each table, in the order of their first rows.
    pub fn tables(&self) -> &[TableBatch] {
        &self.tables
    }

    /// Every row once, in publish order.
    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// Calls `visit` for each run of rows that have a position, in publish order. It passes the position of
    /// the run's first row, and the number rises by one with each further row. If a row has a position from a
    /// stream and one from a log, the stream's is used.
    #[doc(hidden)]
    pub fn for_each_position(&self, mut visit: impl FnMut(Run, Position)) {
        let mut logged = self.logged.clone();
        for &Run { table, mut start, rows } in &self.runs {
            let (column, end) = (&self.tables[table].positions, start + rows);
            while start < end {
                let most = if column.is_some() { 1 } else { end - start };
                let records = TrackRecords::take(&mut logged, most);
                let in_log = records.map(|TrackRecords { source, first, .. }| Position {
                    source,
                    ordinal: Ordinal::default().plus(first),
                    checksum: 0,
                });
                let rows = records.map_or(most, |records| records.rows);
                if let Some(first) =
                    column.as_ref().and_then(|column| Position::read(column, start)).or(in_log)
                {
                    visit(Run { table, start, rows }, first);
                }
                start += rows;
            }
        }
    }

    /// Keeps only the rows for which `keeps` returns true, given the index of a table and a row of it. The
    /// flush may be left empty, and then no sink may get it.
    pub(crate) fn retain(&mut self, keeps: impl Fn(usize, usize) -> bool) -> Result<()> {
        // For each table that stays, its old index and its rows.
        let mut kept: Vec<(usize, Vec<usize>)> = Vec::new();
        let (mut runs, mut logged) = (Vec::<Run>::new(), Vec::new());
        for run in &self.runs {
            for row in run.start..run.start + run.rows {
                let record = TrackRecords::take(&mut self.logged, 1);
                if !keeps(run.table, row) {
                    continue;
                }
                let table = kept.iter().position(|(old, _)| *old == run.table).unwrap_or(kept.len());
                if table == kept.len() {
                    kept.push((run.table, Vec::new()));
                }
                let (_, rows) = &mut kept[table];
                match runs.last_mut() {
                    Some(last) if last.table == table => last.rows += 1,
                    _ => runs.push(Run { table, start: rows.len(), rows: 1 }),
                }
                rows.push(row);
                logged.extend(record);
            }
        }
        logged.reverse();
        let tables = kept.into_iter().map(|(old, rows)| self.tables[old].take_rows(rows.into_iter()));
        self.tables = tables.collect::<Result<_>>()?;
        self.runs = runs;
        self.logged = logged;
        Ok(())
    }

    /// The rows of all tables together.
    pub fn rows(&self) -> usize {
        self.tables.iter().map(|table| table.batch.num_rows()).sum()
    }

    /// Why the batch ended.
    pub fn reason(&self) -> FlushReason {
        self.reason
    }

    /// When the batch ended: in simulation seconds if there is a simulation, and otherwise in seconds since
    /// the pipeline opened.
    pub fn at(&self) -> f64 {
        self.at
    }
}
