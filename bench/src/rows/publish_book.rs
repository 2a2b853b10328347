//! An order book of ten levels a side, as nested columns.

use std::hint::black_box;
use std::sync::Arc;

use arrow_array::builder::*;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
use fastrand::Rng;
use millpond::{Decimal, Layout, Publisher, Row, Timestamp, Uuid};
use millpond_core::{Options, Pipeline};

use super::publish_peers::{self as peers, Builders};
use crate::event8::BATCH_ROWS;
use crate::host::reading;
use crate::pair::Pair;

const LEVELS: usize = 10;
const ROUNDS: usize = 16;
const SCALE: u8 = 4;

#[derive(Clone, Copy, Row)]
struct Level {
    price: Decimal<SCALE>,
    size: i32,
    orders: i32,
}

#[derive(Clone, Copy, Row)]
enum Phase {
    Auction,
    Open,
}

#[derive(Clone, Row)]
struct Book {
    time: Timestamp,
    session: Uuid,
    symbol: &'static str,
    phase: Phase,
    bids: [Level; LEVELS],
    asks: [Level; LEVELS],
}

fn books() -> Vec<Book> {
    let mut rng = Rng::with_seed(10);
    let book = |index: usize| {
        let (middle, session) = (rng.i64(100_000..10_000_000), Uuid(rng.u128(..).to_ne_bytes()));
        let (symbol, is_open) = (["ELM", "BIRCH", "CHESTNUT"][rng.usize(..3)], rng.u8(..10) > 0);
        let [bids, asks] = [-100, 100].map(|step| {
            std::array::from_fn(|depth| Level {
                price: Decimal(middle + step * (depth as i64 + 1)),
                size: rng.i32(1..10_000),
                orders: rng.i32(1..50),
            })
        });
        let phase = if is_open { Phase::Open } else { Phase::Auction };
        Book { time: Timestamp(index as i64), session, symbol, phase, bids, asks }
    };
    (0..BATCH_ROWS).map(book).collect()
}

fn level_fields() -> Vec<Field> {
    vec![
        Field::new("price", DataType::Decimal128(18, SCALE as i8), false),
        Field::new("size", DataType::Int32, false),
        Field::new("orders", DataType::Int32, false),
    ]
}

fn schema() -> SchemaRef {
    let side = |name| Field::new_list(name, Field::new_struct("item", level_fields(), false), false);
    Arc::new(Schema::new(vec![
        Field::new("time", DataType::Timestamp(TimeUnit::Nanosecond, None), false),
        Field::new("session", DataType::FixedSizeBinary(16), false),
        Field::new("symbol", DataType::Utf8, false),
        Field::new("phase", DataType::Utf8, false),
        side("bids"),
        side("asks"),
    ]))
}

struct BookBuilders {
    time: TimestampNanosecondBuilder,
    session: FixedSizeBinaryBuilder,
    symbol: StringBuilder,
    phase: StringBuilder,
    sides: [ListBuilder<StructBuilder>; 2],
}

impl Builders for BookBuilders {
    type Row = Book;

    fn new() -> Self {
        let side = |()| {
            let levels = StructBuilder::from_fields(level_fields(), LEVELS * BATCH_ROWS);
            ListBuilder::with_capacity(levels, BATCH_ROWS).with_field(Field::new_struct(
                "item",
                level_fields(),
                false,
            ))
        };
        Self {
            time: TimestampNanosecondBuilder::with_capacity(BATCH_ROWS),
            session: FixedSizeBinaryBuilder::with_capacity(BATCH_ROWS, 16),
            symbol: StringBuilder::with_capacity(BATCH_ROWS, 8 * BATCH_ROWS),
            phase: StringBuilder::with_capacity(BATCH_ROWS, 7 * BATCH_ROWS),
            sides: [(); 2].map(side),
        }
    }

    /// Each column's builder is looked up once for a side, and not once for a level.
    #[inline(always)]
    unsafe fn append(&mut self, row: &Book) -> Option<bool> {
        self.time.append_value(row.time.0);
        self.session.append_value(row.session.0).ok()?;
        self.symbol.append_value(row.symbol);
        self.phase.append_value(["Auction", "Open"][row.phase as usize]);
        for (side, levels) in self.sides.iter_mut().zip([&row.bids, &row.asks]) {
            let columns = side.values();
            columns
                .field_builder::<Decimal128Builder>(0)?
                .append_slice(&levels.map(|level| level.price.0.into()));
            columns.field_builder::<Int32Builder>(1)?.append_slice(&levels.map(|level| level.size));
            columns.field_builder::<Int32Builder>(2)?.append_slice(&levels.map(|level| level.orders));
            levels.iter().for_each(|_| columns.append(true));
            side.append(true);
        }
        Some(self.time.len() == BATCH_ROWS)
    }

    fn finish(self, schema: &SchemaRef) -> RecordBatch {
        let Self { mut time, mut session, mut symbol, mut phase, sides: [mut bids, mut asks] } = self;
        let builders: [&mut dyn ArrayBuilder; 6] =
            [&mut time, &mut session, &mut symbol, &mut phase, &mut bids, &mut asks];
        let columns: [ArrayRef; 6] = builders.map(|builder| builder.finish());
        RecordBatch::try_new(schema.clone(), columns.into()).expect("the columns are the schema's")
    }
}

pub(super) fn pair() -> Pair {
    fn publish(publisher: &mut Publisher, layout: &Layout<Book>, book: &Book) -> bool {
        publisher.publish(layout, book).is_ok()
    }
    let (books, same_books) = (books(), books());
    let ours = move || {
        let (digest, mut options) = (Arc::default(), Options::default());
        options.egress.push(reading("out", &digest));
        let pipeline = Pipeline::open(options).expect("the options are right");
        let layout = pipeline.layout("books").expect("the row is right");
        let mut publisher = pipeline.publisher().expect("it is open");
        // Like the peer, each row is published by a call that cannot be inlined.
        let call: fn(&mut Publisher, &Layout<Book>, &Book) -> bool = black_box(publish);
        (0..ROUNDS).flat_map(|_| &books).for_each(|book| assert!(call(&mut publisher, &layout, book)));
        drop((publisher, pipeline));
        *digest.lock().expect("no panic")
    };
    let peer = move || peers::builders::<BookBuilders>(&same_books, schema(), ROUNDS);
    Pair::new(ROUNDS * BATCH_ROWS, ours, peer, |ours, peer| ours == peer && ours.rows == ROUNDS * BATCH_ROWS)
}
