//! Where batches are cut, and what is in them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use millpond::FlushReason::*;
use millpond::*;
use millpond_derive::Row;

use crate::probe::*;

#[test]
fn the_defaults_are_the_documented_ones() {
    let b = BatchingOptions::default();
    assert_eq!((b.batch_size, b.flush_interval, b.max_queued_batches), (500, Some(millis(1000)), 2000));
    assert_eq!((b.drain_stall, b.max_unconfirmed), (millis(30_000), millis(60_000)));
    assert_eq!((b.batch_bytes, b.max_queued_bytes, b.on_full), (64 << 20, 256 << 20, OnFull::Wait));
}

#[test]
fn a_size_flush_is_exact_and_the_count_starts_again_after_any_flush() {
    let out = Probe::default();
    let mut rig = Rig::new([out.egress("out", |b| b.batch_size = 4)]);
    rig.publish(0..6).unwrap();
    rig.publisher.flush().unwrap();
    rig.publish(6..8).unwrap();
    rig.publisher.push(delivery(8..17, Ack::none())).unwrap();
    _ = rig.close();
    assert_eq!(out.cuts(), [(4, Size), (2, Barrier), (4, Size), (4, Size), (3, Close)]);
    assert_eq!(out.ids(), Vec::from_iter(0..17));
}

#[test]
fn batch_bytes_also_cuts() {
    let out = Probe::default();
    // A staged row of this layout takes 16 bytes, and a row of a delivery 8.
    let mut rig = Rig::new([out.egress("out", |b| b.batch_bytes = 48)]);
    rig.publish(0..6).unwrap();
    rig.publisher.push(delivery(6..13, Ack::none())).unwrap();
    _ = rig.close();
    assert_eq!(out.cuts(), [(3, Bytes), (3, Bytes), (6, Bytes), (1, Close)]);
}

#[test]
fn each_publisher_counts_its_own_rows_and_dropping_one_flushes_it() {
    let out = Probe::default();
    let mut rig = Rig::new([out.egress("out", |b| b.batch_size = 4)]);
    let mut other = rig.pipeline.publisher().unwrap();
    rig.publish(0..3).unwrap();
    (10..13).for_each(|id| other.publish(&rig.layout, &Id { id }).unwrap());
    assert_eq!((rig.line(0).pending, rig.line(0).batches), (6, 0));
    drop(other);
    wait_until(|| out.ids() == [10, 11, 12]);
    assert_eq!(rig.close().published, 6);
}

#[test]
fn a_tick_takes_the_rows_of_idle_publishers_with_no_further_call() {
    let out = Probe::default();
    let mut rig =
        Rig::new([out.egress("out", |b| (b.batch_size, b.flush_interval) = (1000, Some(millis(20))))]);
    rig.publish(0..3).unwrap();
    wait_until(|| out.ids() == [0, 1, 2]);
    assert!(out.cuts().iter().all(|&(_, reason)| reason == Timer));
}

#[test]
fn ticks_missed_during_a_write_count_as_one_that_takes_all_lanes_together() {
    let out = Probe::held();
    let mut rig = Rig::new([out.egress("out", |b| (b.batch_size, b.flush_interval) = (5, Some(millis(2))))]);
    rig.publish([0]).unwrap();
    wait_until(|| out.ids() == [0]);
    let mut others = [(); 3].map(|()| rig.pipeline.publisher().unwrap());
    (1..7).for_each(|id| others[(id as usize - 1) / 2].publish(&rig.layout, &Id { id }).unwrap());
    out.release();
    wait_until(|| out.ids().len() == 7);
    assert_eq!(out.cuts(), [(1, Timer), (4, Timer), (2, Timer)]);
}

#[test]
fn a_steady_flow_gives_one_batch_an_interval() {
    let (out, start) = (Probe::default(), Instant::now());
    let mut rig =
        Rig::new([out.egress("out", |b| (b.batch_size, b.flush_interval) = (usize::MAX, Some(millis(20))))]);
    while out.cuts().len() < 10 {
        rig.publish([0]).unwrap();
        std::thread::sleep(Duration::from_micros(200));
    }
    let batches = rig.close().egress[0].batches;
    assert!(u128::from(batches) <= start.elapsed().as_millis() / 20 + 1);
}

#[test]
fn small_batches_on_a_hosts_timer_get_no_warning() {
    // Publishing the next row from inside the write leaves few ticks empty.
    let (publisher, count) =
        (Arc::new(std::sync::Mutex::new(None::<(Publisher, Layout<Id>)>)), List::default());
    let (own, seen) = (publisher.clone(), count.clone());
    let publish = move || {
        _ = own.lock().unwrap().as_mut().map(|(publisher, layout)| publisher.publish(layout, &Id { id: 0 }))
    };
    let in_sink = publish.clone();
    let sink = sink_fn(move |_| {
        seen.add(());
        in_sink();
        Ok(())
    });
    let rig = Rig::new([egress("out", sink, |b| b.flush_interval = Some(millis(1)))]);
    *publisher.lock().unwrap() = Some((rig.pipeline.publisher().unwrap(), rig.layout.clone()));
    publish();
    wait_until(|| count.all().len() > 200);
    assert_eq!((rig.close().egress[0].timer_warnings, rig.warnings.all()), (0, vec![]));
}

#[test]
fn one_order_holds_over_layouts_tables_and_deliveries() {
    #[derive(Row)]
    struct Named<'a> {
        name: &'a str,
        id: u64,
    }
    let out = Probe::default();
    let mut rig = Rig::new([out.egress("out", |b| b.batch_size = 400)]);
    let (same_table, other_table) = (rig.pipeline.layout("t").unwrap(), rig.pipeline.layout("u").unwrap());
    let mut rng = fastrand::Rng::with_seed(1);
    let count = if cfg!(miri) { 60 } else { 2000 };
    for id in 0..count {
        match rng.u8(..10) {
            0 => rig.publisher.push(delivery([id], Ack::none())).unwrap(),
            1..4 => rig.publish([id]).unwrap(),
            kind => rig
                .publisher
                .publish(
                    if kind < 7 { &same_table } else { &other_table },
                    &Named { name: &id.to_string(), id },
                )
                .unwrap(),
        }
    }
    _ = rig.close();
    assert_eq!(out.ids(), Vec::from_iter(0..count));
    for flush in out.flushes.all() {
        assert_eq!(flush.tables().len(), 2);
        for record in rows(&flush).map(|(table, row)| Record::new(&table.table, &table.batch, row)) {
            let (name, id) = (record.get("name"), record.get("id").as_f64().unwrap());
            assert!(name == Value::Null && record.table() == "t" || name.as_str() == Some(&id.to_string()));
        }
    }
}

#[test]
fn an_egress_splits_a_batch_at_a_conflict() {
    let (out, hooks) = (Probe::default(), List::default());
    let mut rig = Rig::new([out.egress("out", |_| ())]);
    let with = |id: u64, column: ArrayRef| {
        let batch =
            RecordBatch::try_from_iter([("id", id_batch([id]).column(0).clone()), ("x", column)]).unwrap();
        Delivery::new("t", batch, hooks.ack(id))
    };
    rig.publish([0]).unwrap();
    rig.publisher.push(with(1, Arc::new(UInt64Array::from(vec![1])))).unwrap();
    rig.publisher.push(with(2, Arc::new(StringArray::from(vec!["x"])))).unwrap();
    rig.publish([3]).unwrap();
    assert!(rig.close().is_complete());
    assert_eq!((out.cuts(), out.ids()), (vec![(2, Conflict), (2, Close)], vec![0, 1, 2, 3]));
    assert_eq!(hooks.all(), ["commit 1", "commit 2"]);
}

#[test]
fn a_delivery_larger_than_the_whole_queue_goes_through() {
    let (sliced, whole) = (Probe::default(), Probe::default());
    let small =
        |b: &mut BatchingOptions| (b.batch_size, b.max_queued_batches, b.max_queued_bytes) = (10, 1, 1);
    let mut rig = Rig::new([
        sliced.egress("sliced", small),
        whole.egress("whole", |b| {
            small(b);
            b.pass_through = true;
        }),
    ]);
    (0..2).for_each(|_| rig.publisher.push(delivery(0..1000, Ack::none())).unwrap());
    assert!(rig.close().is_complete());
    assert_eq!((sliced.cuts(), whole.cuts()), (vec![(10, Size); 200], vec![(1000, Size); 2]));
}

#[test]
fn a_sink_that_holds_its_tickets_is_made_to_confirm() {
    let hooks = List::default();
    let mut rig = Rig::new([egress("out", Holding::default(), |b| b.batch_size = 1)]);
    rig.publisher.push(delivery([0], hooks.ack("barrier"))).unwrap();
    wait_until(|| rig.line(0).in_doubt == 1 && rig.line(0).queued_bytes == 0);
    assert!(hooks.all().is_empty());
    rig.publisher.flush().unwrap();
    assert_eq!(hooks.all(), ["commit barrier"]);

    rig.publisher.push(delivery([1], hooks.ack("window"))).unwrap();
    rig.pipeline.request_sync();
    wait_until(|| hooks.all().len() == 2);
    rig.publish([2]).unwrap();
    assert_eq!(rig.close().egress[0].delivered, 3);

    let mut rig = Rig::new([egress("out", Holding::default(), |b| {
        (b.batch_size, b.max_unconfirmed) = (1, millis(10))
    })]);
    rig.publish([0]).unwrap();
    wait_until(|| rig.line(0).delivered == 1);
}
