//! From a cut to what the sink gets: one batch per table.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{RecordBatch, UInt64Array};
use arrow_schema::SchemaRef;

use super::buffer::Part;
use super::ring::StagedRows;
use crate::column::Transposer;
use crate::context::Context;
use crate::position::TrackRecords;
use crate::{Error, Flush, FlushReason, Merger, Result, Run, TableBatch, union_schema};

/// A flush, and how many of the cut's deliveries or slices of them are in it.
pub(super) struct Assembled {
    pub flush: Flush,
    pub shares: usize,
}

/// A delivery, or all of a cut's rows of one layout.
struct Input {
    table: Arc<str>,
    batch: RecordBatch,
    is_delivery: bool,
}

/// Rows of one input that lie next to each other in the cut.
#[derive(Clone, Copy)]
struct Stretch {
    input: usize,
    start: usize,
    rows: usize,
}

/// A layout's columns, and its place among the inputs of the cut at hand.
struct Transposed {
    columns: Transposer,
    input: Option<usize>,
    rows: usize,
    last_chunk: u64,
}

pub(super) struct Assembler {
    layouts: Vec<Option<Transposed>>,
    chunks: u64,
    merger: Merger,
}

impl Assembler {
    /// A flush whose missing columns would take more than `batch_bytes` of nulls is split.
    pub(super) fn new(batch_bytes: usize) -> Self {
        Self { layouts: Vec::new(), chunks: 0, merger: Merger::with_max_null_bytes(batch_bytes.max(1 << 20)) }
    }

    /// Usually one flush. Records that cannot be merged go into further ones.
    pub(super) fn assemble(
        &mut self,
        context: &Context,
        parts: Vec<Part>,
        reason: FlushReason,
        at: f64,
    ) -> Result<Vec<Assembled>> {
        let in_log = |part: &Part| if let Part::Logged(records) = part { Some(*records) } else { None };
        let mut records = Vec::from_iter(parts.iter().rev().filter_map(in_log));
        let (inputs, stretches) = self.read(context, parts);
        let mut flushes = Vec::with_capacity(1);
        let mut rest = &stretches[..];
        while !rest.is_empty() {
            let mut count = mergeable(&inputs, rest);
            // Types that agree can still overflow together. One stretch alone needs no merge.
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
            let next = || TrackRecords::take(&mut records, rows).inspect(|taken| rows -= taken.rows);
            let mut logged = Vec::from_iter(std::iter::from_fn(next));
            logged.reverse();
            flushes.push(Assembled { flush: Flush { tables, runs, reason, at, logged }, shares });
        }
        Ok(flushes)
    }

    fn read(&mut self, context: &Context, parts: Vec<Part>) -> (Vec<Input>, Vec<Stretch>) {
        // A layout's number until all its rows have been read.
        let mut inputs: Vec<Result<Input, u32>> = Vec::new();
        let mut stretches: Vec<Stretch> = Vec::new();
        for part in parts {
            match part {
                Part::Batch(table, batch) => {
                    stretches.push(Stretch { input: inputs.len(), start: 0, rows: batch.num_rows() });
                    inputs.push(Ok(Input { table, batch, is_delivery: true }));
                }
                Part::Logged(_) => {}
                Part::Rows(ring, rows) => ring.read(rows, |staged| {
                    self.chunks += 1;
                    let number = self.chunks;
                    let mut take = |id: u32, rows: usize| {
                        let layout = self.layout(context, id);
                        if std::mem::replace(&mut layout.last_chunk, number) != number {
                            match staged {
                                StagedRows::Frames(chunk) => layout.columns.append(chunk),
                                StagedRows::Block(block) => layout.columns.append_block(block),
                            }
                        }
                        let input =
                            *layout.input.get_or_insert_with(|| (inputs.len(), inputs.push(Err(id))).0);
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
        let finish = |id: u32| {
            let layout = self.layout(context, id);
            (layout.input, layout.rows) = (None, 0);
            Input {
                table: layout.columns.shape().table.clone(),
                batch: layout.columns.finish(),
                is_delivery: false,
            }
        };
        let mut finish = finish;
        (inputs.into_iter().map(|input| input.unwrap_or_else(&mut finish)).collect(), stretches)
    }

    #[inline]
    fn layout(&mut self, context: &Context, id: u32) -> &mut Transposed {
        if self.layouts.len() <= id as usize {
            self.layouts.resize_with(id as usize + 1, || None);
        }
        self.layouts[id as usize].get_or_insert_with(|| Transposed {
            columns: Transposer::new(context.shape(id)),
            input: None,
            rows: 0,
            last_chunk: 0,
        })
    }

    fn merge(&mut self, inputs: &[Input], stretches: &[Stretch]) -> Result<(Vec<TableBatch>, Vec<Run>)> {
        if let [Stretch { input, start, rows }] = *stretches {
            let Input { table, batch, .. } = &inputs[input];
            let batch = if rows == batch.num_rows() { batch.clone() } else { batch.slice(start, rows) };
            return Ok((vec![TableBatch::new(table.clone(), batch)], vec![Run { table: 0, start: 0, rows }]));
        }
        let mut numbers: HashMap<&str, usize> = HashMap::new();
        let mut tables: Vec<Table> = Vec::new();
        // For each input met so far: its table, and its place among that table's slices.
        let mut places: Vec<Option<(usize, usize)>> = vec![None; inputs.len()];
        let mut runs: Vec<Run> = Vec::new();
        for stretch in stretches {
            let (number, slice) = *places[stretch.input].get_or_insert_with(|| {
                let number = *numbers
                    .entry(&inputs[stretch.input].table)
                    .or_insert_with(|| (tables.len(), tables.push(Table::default())).0);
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
struct Table {
    /// What it takes of each input.
    slices: Vec<Stretch>,
    /// The order: so many rows of this slice, then so many of that.
    turns: Vec<(usize, usize)>,
    rows: usize,
}

impl Table {
    fn add(&mut self, slice: usize, rows: usize) {
        self.slices[slice].rows += rows;
        self.rows += rows;
        match self.turns.last_mut() {
            Some(turn) if turn.0 == slice => turn.1 += rows,
            _ => self.turns.push((slice, rows)),
        }
    }

    /// Merges the slices end to end, then gathers the rows into order if they took turns.
    fn merge(&self, inputs: &[Input], merger: &mut Merger) -> Result<TableBatch> {
        let added = self
            .slices
            .iter()
            .try_for_each(|slice| merger.add(&inputs[slice.input].batch.slice(slice.start, slice.rows)));
        let mut batch = added.and(merger.finish())?;
        if self.turns.len() > self.slices.len() {
            let mut next: Vec<u64> = self
                .slices
                .iter()
                .scan(0, |start, slice| Some(std::mem::replace(start, *start + slice.rows as u64)))
                .collect();
            let mut order = Vec::with_capacity(self.rows);
            for &(slice, rows) in &self.turns {
                order.extend(next[slice]..next[slice] + rows as u64);
                next[slice] += rows as u64;
            }
            batch = arrow_select::take::take_record_batch(&batch, &UInt64Array::from(order))
                .map_err(|error| Error::limit(error.to_string()))?;
        }
        Ok(TableBatch::new(inputs[self.slices[0].input].table.clone(), batch))
    }
}

/// How many of `stretches`, at least one, come before the first conflict of types.
fn mergeable(inputs: &[Input], stretches: &[Stretch]) -> usize {
    // The layouts of a table were checked against each other when they were declared. If one from
    // a log conflicts, the merge finds it.
    if stretches.len() == 1 || !inputs.iter().any(|input| input.is_delivery) {
        return stretches.len();
    }
    // Each table's union so far, and the last schema that went into it.
    let mut unions: HashMap<&str, (SchemaRef, &SchemaRef)> = HashMap::new();
    let mut seen = vec![false; inputs.len()];
    let conflicts = |stretch: &Stretch| {
        if std::mem::replace(&mut seen[stretch.input], true) {
            return false;
        }
        let schema = inputs[stretch.input].batch.schema_ref();
        let (union, last) =
            unions.entry(&inputs[stretch.input].table).or_insert_with(|| (schema.clone(), schema));
        std::mem::replace(last, schema) != schema
            && union_schema(union, schema).map(|wider| *union = Arc::new(wider)).is_err()
    };
    stretches.iter().position(conflicts).unwrap_or(stretches.len())
}
