//! Turns a cut into the flushes that the sink gets, each with one batch per table.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{RecordBatch, UInt64Array};
use arrow_schema::SchemaRef;

use super::buffer::RecordRun;
use super::ring::StagedRows;
use crate::column::Transposer;
use crate::context::Context;
use crate::position::TrackRecords;
use crate::{Error, Flush, FlushReason, Merger, Rejected, Result, Run, TableBatch, union_schema};

/// A flush, and the number of the cut's ack shares that belong to it: one for each delivery or slice of one.
pub(super) struct AssembledFlush {
    pub flush: Flush,
    pub shares: usize,
    /// The records that `columns` has removed from `flush`. They share the flush's ticket.
    pub rejected: Vec<Rejected>,
}

impl AssembledFlush {
    /// The number of records that the flush's ticket stands for.
    pub(super) fn rows(&self) -> usize {
        self.flush.rows() + self.rejected.len()
    }
}

/// A delivery, or all of a cut's rows of one layout.
struct CutInput {
    table: Arc<str>,
    batch: RecordBatch,
    is_delivery: bool,
}

/// An input while the cut is being read.
enum PendingInput {
    Delivery(CutInput),
    /// The number of a layout, whose batch is built once all its rows have been read.
    Layout(u32),
}

/// Rows of one input that lie next to each other in the cut.
#[derive(Clone, Copy)]
struct Stretch {
    input: usize,
    start: usize,
    rows: usize,
}

/// A layout's columns, and its index among the inputs of the current cut.
struct LayoutColumns {
    columns: Transposer,
    input: Option<usize>,
    rows: usize,
    last_chunk: u64,
}

pub(super) struct Assembler {
    layouts: Vec<Option<LayoutColumns>>,
    chunks: u64,
    merger: Merger,
}

impl Assembler {
    /// A flush whose missing columns would take more than `batch_bytes` of nulls is split.
    pub(super) fn new(batch_bytes: usize) -> Self {
        Self { layouts: Vec::new(), chunks: 0, merger: Merger::with_max_null_bytes(batch_bytes.max(1 << 20)) }
    }

    /// Returns the flushes of a cut. There is usually one, but records that cannot be merged go into further
    /// flushes.
    pub(super) fn assemble(
        &mut self,
        context: &Context,
        parts: Vec<RecordRun>,
        reason: FlushReason,
        at: f64,
    ) -> Result<Vec<AssembledFlush>> {
        let in_log = |part: &RecordRun| match part {
            RecordRun::Logged(records) => Some(*records),
            _ => None,
        };
        let mut records = Vec::from_iter(parts.iter().rev().filter_map(in_log));
        let (inputs, stretches) = self.read(context, parts);
        let mut flushes = Vec::with_capacity(1);
        let mut rest = &stretches[..];
        while !rest.is_empty() {
            let mut count = mergeable(&inputs, rest);
            // Inputs whose types agree can still overflow together, so halve them until they merge. A single
            // stretch needs no merge.
            let (tables, runs) = loop {
                match self.merge(&inputs, &rest[..count]) {
                    Err(_) if count > 1 => count /= 2,
                    result => break result?,
                }
            };
            let shares = rest[..count].iter().filter(|stretch| inputs[stretch.input].is_delivery).count();
            rest = &rest[count..];
            let reason = if rest.is_empty() { reason } else { FlushReason::Conflict };
            let mut rows: usize = runs.iter().map(|run| run.rows).sum();
            let mut logged = Vec::new();
            while let Some(taken) = TrackRecords::take(&mut records, rows) {
                rows -= taken.rows;
                logged.push(taken);
            }
            logged.reverse();
            flushes.push(AssembledFlush {
                flush: Flush { tables, runs, reason, at, logged },
                shares,
                rejected: Vec::new(),
            });
        }
        Ok(flushes)
    }

    fn read(&mut self, context: &Context, parts: Vec<RecordRun>) -> (Vec<CutInput>, Vec<Stretch>) {
        let mut inputs: Vec<PendingInput> = Vec::new();
        let mut stretches: Vec<Stretch> = Vec::new();
        for part in parts {
            match part {
                RecordRun::Batch(table, batch) => {
                    stretches.push(Stretch { input: inputs.len(), start: 0, rows: batch.num_rows() });
                    inputs.push(PendingInput::Delivery(CutInput { table, batch, is_delivery: true }));
                }
                RecordRun::Logged(_) => {}
                RecordRun::Rows(ring, rows) => ring.read(rows, |staged| {
                    self.chunks += 1;
                    let number = self.chunks;
                    let mut take = |id: u32, rows: usize| {
                        let layout = self.layout(context, id);
                        // One append takes all of a chunk's frames of this layout.
                        if layout.last_chunk != number {
                            layout.last_chunk = number;
                            match staged {
                                StagedRows::Frames(chunk) => layout.columns.append(chunk),
                                StagedRows::Block(block) => layout.columns.append_block(block),
                            }
                        }
                        let input = *layout.input.get_or_insert_with(|| {
                            inputs.push(PendingInput::Layout(id));
                            inputs.len() - 1
                        });
                        match stretches.last_mut() {
                            Some(last) if last.input == input => last.rows += rows,
                            _ => stretches.push(Stretch { input, start: layout.rows, rows }),
                        }
                        layout.rows += rows;
                    };
                    match staged {
                        StagedRows::Block(block) => take(block.layout(), block.rows()),
                        StagedRows::Frames(chunk) => match chunk.layout() {
                            Some(id) => take(id, chunk.frames().len()),
                            None => chunk.frames().iter().for_each(|frame| take(frame.layout(), 1)),
                        },
                    }
                }),
            }
        }
        let finish = |input: PendingInput| {
            let id = match input {
                PendingInput::Delivery(input) => return input,
                PendingInput::Layout(id) => id,
            };
            let layout = self.layout(context, id);
            (layout.input, layout.rows) = (None, 0);
            CutInput {
                table: layout.columns.shape().table.clone(),
                batch: layout.columns.finish(),
                is_delivery: false,
            }
        };
        (inputs.into_iter().map(finish).collect(), stretches)
    }

    #[inline]
    fn layout(&mut self, context: &Context, id: u32) -> &mut LayoutColumns {
        if self.layouts.len() <= id as usize {
            self.layouts.resize_with(id as usize + 1, || None);
        }
        self.layouts[id as usize].get_or_insert_with(|| LayoutColumns {
            columns: Transposer::new(context.shape(id)),
            input: None,
            rows: 0,
            last_chunk: 0,
        })
    }

    fn merge(&mut self, inputs: &[CutInput], stretches: &[Stretch]) -> Result<(Vec<TableBatch>, Vec<Run>)> {
        if let [Stretch { input, start, rows }] = *stretches {
            let CutInput { table, batch, .. } = &inputs[input];
            let batch = if rows == batch.num_rows() { batch.clone() } else { batch.slice(start, rows) };
            return Ok((vec![TableBatch::new(table.clone(), batch)], vec![Run { table: 0, start: 0, rows }]));
        }
        let mut numbers: HashMap<&str, usize> = HashMap::new();
        let mut tables: Vec<TableRows> = Vec::new();
        // For each input seen so far, the index of its table and its index among that table's slices.
        let mut places: Vec<Option<(usize, usize)>> = vec![None; inputs.len()];
        let mut runs: Vec<Run> = Vec::new();
        for stretch in stretches {
            let (number, slice) = *places[stretch.input].get_or_insert_with(|| {
                let number = *numbers.entry(&inputs[stretch.input].table).or_insert_with(|| {
                    tables.push(TableRows::default());
                    tables.len() - 1
                });
                tables[number].slices.push(Stretch { rows: 0, ..*stretch });
                (number, tables[number].slices.len() - 1)
            });
            let table = &mut tables[number];
            match runs.last_mut() {
                Some(run) if run.table == number => run.rows += stretch.rows,
                _ => runs.push(Run { table: number, start: table.rows, rows: stretch.rows }),
            }
            table.add(slice, stretch.rows);
        }
        let tables = tables.iter().map(|table| table.merge(inputs, &mut self.merger));
        Ok((tables.collect::<Result<_>>()?, runs))
    }
}

/// One table's rows in a flush.
#[derive(Default)]
struct TableRows {
    /// The rows that the table takes from each input.
    slices: Vec<Stretch>,
    /// The order of the rows, as runs that each come from one slice.
    interleaving: Vec<SliceRun>,
    rows: usize,
}

/// The next `rows` rows of the slice with index `slice`.
#[derive(Clone, Copy)]
struct SliceRun {
    slice: usize,
    rows: usize,
}

impl TableRows {
    fn add(&mut self, slice: usize, rows: usize) {
        self.slices[slice].rows += rows;
        self.rows += rows;
        match self.interleaving.last_mut() {
            Some(last) if last.slice == slice => last.rows += rows,
            _ => self.interleaving.push(SliceRun { slice, rows }),
        }
    }

    /// Merges the slices end to end, and then reorders the rows if the slices were interleaved.
    fn merge(&self, inputs: &[CutInput], merger: &mut Merger) -> Result<TableBatch> {
        let added = self
            .slices
            .iter()
            .try_for_each(|slice| merger.add(&inputs[slice.input].batch.slice(slice.start, slice.rows)));
        // `finish` also empties the merger after an error.
        let mut batch = added.and(merger.finish())?;
        if self.interleaving.len() > self.slices.len() {
            // The next row of each slice in the merged batch.
            let mut next = Vec::with_capacity(self.slices.len());
            let mut start = 0;
            for slice in &self.slices {
                next.push(start);
                start += slice.rows as u64;
            }
            let mut order = Vec::with_capacity(self.rows);
            for &SliceRun { slice, rows } in &self.interleaving {
                order.extend(next[slice]..next[slice] + rows as u64);
                next[slice] += rows as u64;
            }
            batch = arrow_select::take::take_record_batch(&batch, &UInt64Array::from(order))
                .map_err(|error| Error::limit(error.to_string()))?;
        }
        Ok(TableBatch::new(inputs[self.slices[0].input].table.clone(), batch))
    }
}

/// The number of stretches before the first conflict of types. It is at least one.
fn mergeable(inputs: &[CutInput], stretches: &[Stretch]) -> usize {
    // The layouts of a table were checked against each other when they were declared. If a layout from a log
    // conflicts, the merge finds that.
    if stretches.len() == 1 || !inputs.iter().any(|input| input.is_delivery) {
        return stretches.len();
    }
    // For each table, the union of its schemas so far, and the last schema that was added to the union.
    let mut unions: HashMap<&str, (SchemaRef, &SchemaRef)> = HashMap::new();
    let mut seen = vec![false; inputs.len()];
    let conflicts = |stretch: &Stretch| {
        if std::mem::replace(&mut seen[stretch.input], true) {
            return false;
        }
        let schema = inputs[stretch.input].batch.schema_ref();
        let (union, last) =
            unions.entry(&inputs[stretch.input].table).or_insert_with(|| (schema.clone(), schema));
        if *last == schema {
            return false;
        }
        *last = schema;
        let Ok(wider) = union_schema(union, schema) else { return true };
        *union = Arc::new(wider);
        false
    };
    stretches.iter().position(conflicts).unwrap_or(stretches.len())
}
