//! Publishing through the C ABI, to a sink on the other core that reads every byte.

use std::hint::black_box;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use millpond::Row;
use millpond_core::{
    EgressOptions, Expression, Flush, Options, Pipeline, SimulationOptions, Time, When, sink_fn,
};
use millpond_ffi::{MILLPOND_TYPE_TEXT_CSTRING, MILLPOND_TYPE_TEXT_SLICE};

use super::publish_peers::{self as peers, EventBuilders, MixedBuilders};
use crate::digest::Digest;
use crate::event8::{BATCH_ROWS, Event8, Events, Text};
use crate::host::{Host, reading};
use crate::member::Member;
use crate::pair::Pair;
use crate::shapes::Mixed;

/// A run goes this many times over the rows of two batches.
const ROUNDS: usize = 64;
/// The number of rows in one run.
pub const RUN_ROWS: usize = ROUNDS * 2 * BATCH_ROWS;

/// The rows that a run repeats.
pub fn events() -> Rc<Events> {
    Rc::new(Events::new(2 * BATCH_ROWS))
}

/// One run, from opening the pipeline to the sink's last byte.
pub fn run<T>(members: &[Member], rounds: usize, mut publish: impl FnMut(&mut Host<T>)) -> Digest {
    let (digest, mut options) = (Arc::default(), Options::default());
    options.egress.push(reading("out", &digest));
    let mut host = Host::open(options, members);
    (0..rounds).for_each(|_| publish(&mut host));
    drop(host);
    *digest.lock().expect("no panic")
}

type Publish = fn(&mut Host<Event8>, &[Event8]);

fn ours(events: &Rc<Events>, publish: Publish) -> impl FnMut() -> Digest + use<> {
    let (events, members) = (events.clone(), Event8::members());
    move || run(&members, ROUNDS, |host| publish(host, events.rows()))
}

fn builders(events: &Events, rounds: usize) -> Digest {
    peers::builders::<EventBuilders>(events.rows(), Events::schema(), rounds)
}

fn builders_by_slice(events: &Events, rounds: usize) -> Digest {
    peers::builders_by_slice::<EventBuilders>(events.rows(), Events::schema(), rounds)
}

fn against(publish: Publish, peer: fn(&Events, usize) -> Digest) -> Pair {
    let events = events();
    Pair::new(
        RUN_ROWS,
        ours(&events, publish),
        move || peer(&events, ROUNDS),
        |ours, peer| ours == peer && ours.rows == RUN_ROWS,
    )
}

pub(super) fn single() -> Pair {
    against(Host::publish, builders)
}

pub(super) fn many() -> Pair {
    against(Host::publish_many, builders_by_slice)
}

/// The same rows and their layout, with each text as a C string that is never freed.
fn with_c_strings(events: &Events) -> (Vec<Event8>, Vec<Member>) {
    let ended = String::from_iter(
        events.rows().iter().flat_map(|row| [events.text(row.sym), "\0", events.text(row.note), "\0"]),
    );
    let mut texts = ended.leak().split('\0').map(|text| Text { ptr: text.as_ptr(), len: 0 });
    let mut next = || texts.next().expect("each row has two");
    let rows = events.rows().iter().map(|row| Event8 { sym: next(), note: next(), ..*row }).collect();
    let mut members = Event8::members();
    for member in members.iter_mut().filter(|member| member.kind == MILLPOND_TYPE_TEXT_SLICE) {
        member.kind = MILLPOND_TYPE_TEXT_CSTRING;
    }
    (rows, members)
}

pub(super) fn c_strings() -> Pair {
    let events = events();
    let (rows, members) = with_c_strings(&events);
    Pair::new(
        RUN_ROWS,
        move || run(&members, ROUNDS, |host| host.publish(&rows)),
        ours(&events, Host::publish),
        |ours, peer| ours == peer && ours.rows == RUN_ROWS,
    )
}

/// Rows with C strings and default settings, to a sink that only counts. Ours has a second such egress,
/// whose `when` takes about a tenth of them.
pub(super) fn routed() -> Pair {
    let events = events();
    let side = |whens: Vec<When>| {
        let (rows, members) = with_c_strings(&events);
        move || {
            let (counts, mut options) = (Arc::<[AtomicUsize; 2]>::default(), Options::default());
            for (index, when) in whens.iter().enumerate() {
                let counts = counts.clone();
                let count = move |flush: &Flush| Ok(_ = counts[index].fetch_add(flush.rows(), Relaxed));
                let mut egress = EgressOptions::new(index.to_string(), sink_fn(count));
                egress.when = when.clone();
                options.egress.push(egress);
            }
            let mut host = Host::open(options, &members);
            (0..ROUNDS).for_each(|_| host.publish(&rows));
            drop(host);
            counts.each_ref().map(|count| count.load(Relaxed))
        }
    };
    let when = When::Expression(Expression::parse("price > 900").expect("it is an expression"));
    let dear = ROUNDS * events.rows().iter().filter(|row| row.price > 900.0).count();
    Pair::new(RUN_ROWS, side(vec![When::Always, when]), side(vec![When::Always]), move |ours, peer| {
        (*ours, *peer) == ([RUN_ROWS, dear], [RUN_ROWS, 0])
    })
}

/// The peer copies the structs and their text, in cache and on one thread, and does nothing else.
pub(super) fn memcpy() -> Pair {
    let events = events();
    let (ours, mut rows, mut text) = (ours(&events, Host::publish), Vec::new(), String::new());
    let peer = move || {
        let copy = |_| {
            events.rows().clone_into(&mut rows);
            events.all_text().clone_into(&mut text);
            black_box((&rows, &text)).0.len()
        };
        (0..ROUNDS).map(copy).sum::<usize>()
    };
    Pair::new(RUN_ROWS, ours, peer, |ours, peer| ours.rows == *peer)
}

pub(super) fn mixed<const I: usize, const F: usize, const T: usize>(
    rows: Vec<Mixed<I, F, T>>,
    rounds: usize,
) -> Pair {
    let (members, schema, count) =
        (Mixed::<I, F, T>::members(), Mixed::batch(&rows).schema(), rounds * rows.len());
    let same_rows = rows.clone();
    Pair::new(
        count,
        move || run(&members, rounds, |host| host.publish(&rows)),
        move || peers::builders::<MixedBuilders<I, F, T>>(&same_rows, schema.clone(), rounds),
        move |ours, peer| ours == peer && ours.rows == count,
    )
}

/// The fields of [`Event8`], as a Rust program has them.
#[derive(Row)]
struct Order<'a> {
    ts: millpond::Timestamp,
    id: i64,
    price: f64,
    fee: Option<f64>,
    sym: &'a str,
    note: &'a str,
    qty: i32,
    buy: bool,
}

fn orders(events: &Rc<Events>) -> Vec<Order<'static>> {
    let kept: &'static Events = Box::leak(Box::new(events.clone()));
    let order = |row: &Event8| Order {
        ts: millpond::Timestamp(row.ts),
        id: row.id,
        price: row.price,
        fee: (row.has_fee == 1).then_some(row.fee),
        sym: kept.text(row.sym),
        note: kept.text(row.note),
        qty: row.qty,
        buy: row.buy,
    };
    kept.rows().iter().map(order).collect()
}

pub(super) fn many_from_rust() -> Pair {
    let events = events();
    let orders = orders(&events);
    let ours = move || {
        let (digest, mut options) = (Arc::default(), Options::default());
        options.egress.push(reading("out", &digest));
        let pipeline = Pipeline::open(options).expect("the options are right");
        let layout = pipeline.layout("events").expect("the row is right");
        let mut publisher = pipeline.publisher().expect("it is open");
        for rows in (0..ROUNDS).flat_map(|_| orders.chunks(256)) {
            publisher.publish_many(&layout, rows).expect("the sink keeps up");
        }
        drop((publisher, pipeline));
        *digest.lock().expect("no panic")
    };
    let peer = move || builders_by_slice(&events, ROUNDS);
    Pair::new(RUN_ROWS, ours, peer, |ours, peer| ours == peer && ours.rows == RUN_ROWS)
}

/// The first half of the events go to `history` and the rest to `live`, and the clock moves for each.
fn simulate(orders: &[Order]) -> [usize; 2] {
    let (digests, mut options, mut settings) =
        ([Arc::default(), Arc::default()], Options::default(), SimulationOptions::default());
    (settings.factor, settings.pace, settings.lag_monitor_interval) = (0.0, false, None);
    settings.logical_start_time = Time { nanos: 0, offset: None };
    settings.go_live_at = Some(Time { nanos: RUN_ROWS as i64 / 2 * 1_000_000, offset: None });
    options.simulation = Some(settings);
    for (when, digest) in [When::History, When::Live].into_iter().zip(&digests) {
        let mut egress = reading(&when.to_string(), digest);
        egress.when = when;
        options.egress.push(egress);
    }
    let pipeline = Pipeline::open(options).expect("the options are right");
    let mut simulation = pipeline.simulation().expect("there is a simulation");
    let mut millis = 0i32;
    for _ in 0..ROUNDS {
        for order in orders {
            simulation.advance_to(f64::from(millis) * 1e-3).expect("time goes on");
            simulation.publish_event(order.sym, order).expect("the sinks keep up");
            millis += 1;
        }
    }
    drop(pipeline);
    digests.map(|digest| digest.lock().expect("no panic").rows)
}

pub(super) fn simulation() -> Pair {
    let events = events();
    let (peer, orders) = (ours(&events, Host::publish), orders(&events));
    // The envelope makes the bytes differ, so the rows are counted.
    Pair::new(
        RUN_ROWS,
        move || simulate(&orders),
        peer,
        |ours, peer| *ours == [RUN_ROWS / 2; 2] && peer.rows == RUN_ROWS,
    )
}
