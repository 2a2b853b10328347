//! What a careful programmer would write with arrow-rs and crossbeam, in place of Millpond.

use std::hint::black_box;
use std::sync::Arc;
use std::thread;

use arrow_array::builder::*;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::SchemaRef;
use crossbeam_channel::{Sender, bounded};

use crate::digest::Digest;
use crate::event8::{BATCH_ROWS, Event8};
use crate::host::QUEUED_BATCHES;
use crate::shapes::Mixed;

/// Builders with room for a whole batch of one struct.
pub(super) trait Builders {
    type Row;

    fn new() -> Self;

    /// Returns whether the batch is full, or `None` if a text is not UTF-8.
    ///
    /// # Safety
    /// The row's text is readable.
    unsafe fn append(&mut self, row: &Self::Row) -> Option<bool>;

    fn finish(self, schema: &SchemaRef) -> RecordBatch;
}

pub(super) struct EventBuilders {
    ts: TimestampNanosecondBuilder,
    id: Int64Builder,
    price: Float64Builder,
    fee: Float64Builder,
    sym: StringBuilder,
    note: StringBuilder,
    qty: Int32Builder,
    buy: BooleanBuilder,
}

impl Builders for EventBuilders {
    type Row = Event8;

    fn new() -> Self {
        Self {
            ts: TimestampNanosecondBuilder::with_capacity(BATCH_ROWS),
            id: Int64Builder::with_capacity(BATCH_ROWS),
            price: Float64Builder::with_capacity(BATCH_ROWS),
            fee: Float64Builder::with_capacity(BATCH_ROWS),
            sym: StringBuilder::with_capacity(BATCH_ROWS, 11 * BATCH_ROWS),
            note: StringBuilder::with_capacity(BATCH_ROWS, 20 * BATCH_ROWS),
            qty: Int32Builder::with_capacity(BATCH_ROWS),
            buy: BooleanBuilder::with_capacity(BATCH_ROWS),
        }
    }

    #[inline(always)]
    unsafe fn append(&mut self, row: &Event8) -> Option<bool> {
        // SAFETY: the row's texts are readable until this call returns.
        let (sym, note) = unsafe { (row.sym.checked()?, row.note.checked()?) };
        self.ts.append_value(row.ts);
        self.id.append_value(row.id);
        self.price.append_value(row.price);
        self.fee.append_option((row.has_fee != 0).then_some(row.fee));
        self.sym.append_value(sym);
        self.note.append_value(note);
        self.qty.append_value(row.qty);
        self.buy.append_value(row.buy);
        Some(self.ts.len() == BATCH_ROWS)
    }

    fn finish(self, schema: &SchemaRef) -> RecordBatch {
        let Self { mut ts, mut id, mut price, mut fee, mut sym, mut note, mut qty, mut buy } = self;
        let columns: Vec<ArrayRef> = vec![
            Arc::new(ts.finish()),
            Arc::new(id.finish()),
            Arc::new(price.finish()),
            Arc::new(fee.finish()),
            Arc::new(sym.finish()),
            Arc::new(note.finish()),
            Arc::new(qty.finish()),
            Arc::new(buy.finish()),
        ];
        RecordBatch::try_new(schema.clone(), columns).expect("the columns are the schema's")
    }
}

pub(super) struct MixedBuilders<const I: usize, const F: usize, const T: usize> {
    integers: [Int64Builder; I],
    floats: [Float64Builder; F],
    texts: [StringBuilder; T],
}

impl<const I: usize, const F: usize, const T: usize> Builders for MixedBuilders<I, F, T> {
    type Row = Mixed<I, F, T>;

    fn new() -> Self {
        // A shape with only one text is the shape with long text.
        let text_bytes = BATCH_ROWS * if T == 1 { 320 } else { 20 };
        Self {
            integers: [(); I].map(|()| Int64Builder::with_capacity(BATCH_ROWS)),
            floats: [(); F].map(|()| Float64Builder::with_capacity(BATCH_ROWS)),
            texts: [(); T].map(|()| StringBuilder::with_capacity(BATCH_ROWS, text_bytes)),
        }
    }

    #[inline(always)]
    unsafe fn append(&mut self, row: &Self::Row) -> Option<bool> {
        let mut texts = [""; T];
        for (checked, text) in texts.iter_mut().zip(row.texts) {
            // SAFETY: the row's texts are readable until this call returns.
            *checked = unsafe { text.checked() }?;
        }
        self.integers.iter_mut().zip(&row.integers).for_each(|(column, value)| column.append_value(*value));
        self.floats.iter_mut().zip(&row.floats).for_each(|(column, value)| column.append_value(*value));
        self.texts.iter_mut().zip(texts).for_each(|(column, value)| column.append_value(value));
        Some(self.integers[0].len() == BATCH_ROWS)
    }

    fn finish(mut self, schema: &SchemaRef) -> RecordBatch {
        let columns = (self.integers.iter_mut().map(ArrayBuilder::finish))
            .chain(self.floats.iter_mut().map(ArrayBuilder::finish))
            .chain(self.texts.iter_mut().map(ArrayBuilder::finish));
        RecordBatch::try_new(schema.clone(), columns.collect()).expect("the columns are the schema's")
    }
}

#[cold]
fn take<B: Builders>(builders: &mut B, schema: &SchemaRef) -> RecordBatch {
    std::mem::replace(builders, B::new()).finish(schema)
}

struct Caller<B> {
    builders: B,
    schema: SchemaRef,
    batches: Sender<RecordBatch>,
}

impl<B: Builders> Caller<B> {
    /// Returns whether the row was accepted.
    ///
    /// # Safety
    /// The row's text is readable.
    #[inline(always)]
    unsafe fn append(&mut self, row: &B::Row) -> bool {
        // SAFETY: this function requires that the row's text is readable.
        match unsafe { self.builders.append(row) } {
            Some(false) => true,
            Some(true) => self.batches.send(take(&mut self.builders, &self.schema)).is_ok(),
            None => false,
        }
    }
}

/// Builders on the caller's thread, and whole batches over a channel. The rounds must make whole batches.
fn run<B: Builders>(schema: SchemaRef, rounds: usize, round: impl Fn(&mut Caller<B>)) -> Digest {
    let (batches, received) = bounded(QUEUED_BATCHES);
    let sink = thread::spawn(move || {
        received.iter().fold(Digest::default(), |mut digest, batch| (digest.add(&batch), digest).1)
    });
    let mut caller = Caller { builders: B::new(), schema, batches };
    (0..rounds).for_each(|_| round(&mut caller));
    drop(caller);
    sink.join().expect("the sink ends")
}

/// Appends one row in each call, through the C calling convention.
pub(super) fn builders<B: Builders>(rows: &[B::Row], schema: SchemaRef, rounds: usize) -> Digest {
    extern "C" fn append<B: Builders>(caller: &mut Caller<B>, row: &B::Row) -> bool {
        // SAFETY: the text of a benchmark's rows lives as long as they do.
        unsafe { caller.append(row) }
    }
    let append: extern "C" fn(&mut Caller<B>, &B::Row) -> bool = black_box(append::<B>);
    run(schema, rounds, |caller| rows.iter().for_each(|row| assert!(append(caller, row))))
}

/// Appends 256 rows in each call, with the builders inlined in its loop.
pub(super) fn builders_by_slice<B: Builders>(rows: &[B::Row], schema: SchemaRef, rounds: usize) -> Digest {
    fn append<B: Builders>(caller: &mut Caller<B>, rows: &[B::Row]) -> bool {
        // SAFETY: the text of a benchmark's rows lives as long as they do.
        rows.iter().all(|row| unsafe { caller.append(row) })
    }
    let append: fn(&mut Caller<B>, &[B::Row]) -> bool = black_box(append::<B>);
    run(schema, rounds, |caller| rows.chunks(256).for_each(|rows| assert!(append(caller, rows))))
}
