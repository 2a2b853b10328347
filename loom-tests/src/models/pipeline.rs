//! A whole pipeline, with its real worker, against its publishers and its close.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, RecordBatch, UInt64Array};

use super::super::NOW;
use super::{Seen, model, thread};
use crate::column::cells::{describe_cells, lend};
use crate::*;

fn open(sink: impl Sink, change: impl FnOnce(&mut BatchingOptions)) -> (Arc<Pipeline>, RawLayout) {
    open_logging(sink, Seen::default(), change)
}

fn open_logging(
    sink: impl Sink,
    lines: Seen<String>,
    change: impl FnOnce(&mut BatchingOptions),
) -> (Arc<Pipeline>, RawLayout) {
    let log = Logger::new(move |_, line| lines.add(line.into()));
    let mut egress = EgressOptions::new("out", sink);
    egress.batching.flush_interval = None;
    change(&mut egress.batching);
    let pipeline = Pipeline::open(Options { egress: vec![egress], log, ..Options::default() }).unwrap();
    let (fields, size) = describe_cells::<u64>(&["id"]).unwrap();
    let layout = pipeline.raw_layout("t", &fields, size).unwrap();
    (Arc::new(pipeline), layout)
}

fn collecting(ids: &Seen<u64>) -> impl Sink {
    let ids = ids.share();
    sink_fn(move |flush| {
        flush.tables()[0].batch["id"]
            .as_primitive::<UInt64Type>()
            .values()
            .iter()
            .for_each(|&id| ids.add(id));
        Ok(())
    })
}

fn publish(publisher: &mut Publisher, layout: &RawLayout, id: u64) -> bool {
    publisher.publish_in_place(layout, lend(&id)) || publisher.publish_raw(layout, lend(&id), true).is_ok()
}

fn delivery(ack: Ack) -> Delivery {
    Delivery::new(
        "t",
        RecordBatch::try_from_iter([("id", Arc::new(UInt64Array::from(vec![7])) as ArrayRef)]).unwrap(),
        ack,
    )
}

fn close_with(pipeline: &Pipeline, ids: &Seen<u64>, count: u64) {
    let report = pipeline.close().unwrap();
    assert_eq!(ids.all(), Vec::from_iter(0..count));
    assert_eq!(
        (report.published, report.egress[0].accepted, report.egress[0].delivered),
        (count, count, count),
        "{report}"
    );
}

/// Opens a pipeline whose first tick is due at once, while the worker starts.
fn open_ticking(ids: &Seen<u64>) -> (Arc<Pipeline>, RawLayout) {
    let opened = open(collecting(ids), |batching| batching.flush_interval = Some(Duration::from_secs(5)));
    NOW.set(Duration::from_secs(5));
    opened
}

#[test]
fn a_tick_takes_the_prefix_of_an_open_segment() {
    model(2, || {
        let ids = Seen::default();
        let (pipeline, layout) = open_ticking(&ids);
        let mut publisher = pipeline.publisher().unwrap();
        assert!((0..2).all(|id| publish(&mut publisher, &layout, id)));
        close_with(&pipeline, &ids, 2);
    });
}

#[test]
fn a_publisher_dropped_during_a_cut_loses_nothing() {
    model(2, || {
        let ids = Seen::default();
        let (pipeline, layout) = open_ticking(&ids);
        let mut publisher = pipeline.publisher().unwrap();
        assert!((0..2).all(|id| publish(&mut publisher, &layout, id)));
        drop(publisher);
        close_with(&pipeline, &ids, 2);
    });
}

#[test]
fn a_publish_that_races_close_is_either_delivered_or_refused() {
    model(2, || {
        let ids = Seen::default();
        let (pipeline, layout) = open(collecting(&ids), |_| ());
        let mut publisher = pipeline.publisher().unwrap();
        // The first row opens a segment on the general path, and the second is staged in place.
        let host =
            thread(move || ((0..2).filter(|&id| publish(&mut publisher, &layout, id)).count(), publisher));
        let report = pipeline.close().unwrap();
        let accepted = host.join().unwrap().0 as u64;
        assert_eq!(report.egress[0].delivered, accepted);
        close_with(&pipeline, &ids, accepted);
    });
}

#[test]
fn a_full_batch_wakes_a_sleeping_egress() {
    model(2, || {
        let (pipeline, _) = open(sink_fn(|_| Ok(())), |batching| batching.batch_size = 1);
        let (cursor, mut publisher) = (Cursor::new(), pipeline.publisher().unwrap());
        publisher.push(delivery(cursor.track(1))).unwrap();
        assert!(cursor.wait_below(1, Duration::MAX).unwrap());
        assert!(pipeline.close().unwrap().is_complete());
    });
}

#[test]
fn room_in_the_queue_wakes_a_waiting_publisher() {
    model(2, || {
        // This sink confirms only at close, so that no confirmation does the waking.
        let (pipeline, layout) =
            open(Holding(Vec::new()), |batching| (batching.batch_size, batching.max_queued_batches) = (1, 1));
        let mut publisher = pipeline.publisher().unwrap();
        assert!((0..3).all(|id| publish(&mut publisher, &layout, id)));
        assert_eq!(pipeline.close().unwrap().egress[0].delivered, 3);
    });
}

struct Holding(Vec<Ticket>);

impl Sink for Holding {
    fn write(&mut self, _: &Flush, ticket: Ticket) -> Result<()> {
        self.0.push(ticket);
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        self.0.drain(..).for_each(Ticket::confirm);
        Ok(())
    }
}

#[test]
fn a_confirmation_wakes_a_barrier() {
    model(2, || {
        let (pipeline, layout) = open(Holding(Vec::new()), |batching| batching.batch_size = 1);
        let mut publisher = pipeline.publisher().unwrap();
        assert!(publish(&mut publisher, &layout, 0));
        publisher.flush().unwrap();
        assert_eq!(pipeline.stats().egress[0].delivered, 1);
        assert!(pipeline.close().unwrap().is_complete());
    });
}

#[test]
fn a_barrier_whose_rows_another_barrier_took_is_confirmed_too() {
    model(2, || {
        let (pipeline, layout) = open(Holding(Vec::new()), |_| ());
        let [mut first, mut second] = [(); 2].map(|()| pipeline.publisher().unwrap());
        assert!(publish(&mut first, &layout, 0) && publish(&mut second, &layout, 1));
        let host = thread(move || {
            second.flush().unwrap();
            second
        });
        first.flush().unwrap();
        let _second = host.join().unwrap();
        assert_eq!(pipeline.close().unwrap().egress[0].delivered, 2);
    });
}

/// Checks that the one delivery was either committed and delivered, or aborted and not delivered, and that an
/// error was logged once.
fn assert_settled_as_reported(hooks: &Seen<String>, lines: &Seen<String>, report: &Report) {
    let line = &report.egress[0];
    assert_eq!((line.accepted, line.delivered + line.in_doubt + line.lost), (1, 1), "{report}");
    assert_eq!(hooks.all(), [if line.delivered == 1 { "commit a" } else { "abort a" }]);
    assert_eq!(lines.all().len(), usize::from(line.error.is_some()), "{:?}", lines.all());
}

/// Opens a pipeline, with a cursor that fails once the worker has dropped its sink and so is done with
/// tickets.
fn open_watched(lines: &Seen<String>) -> (Arc<Pipeline>, Cursor) {
    let gone = Cursor::new();
    let held = gone.track(0);
    let (pipeline, _) = open_logging(
        sink_fn(move |_| {
            let _dropped_with_the_sink = &held;
            Ok(())
        }),
        lines.share(),
        |batching| batching.batch_size = 1,
    );
    (pipeline, gone)
}

#[test]
fn a_sink_that_is_given_up_and_then_confirms_changes_nothing() {
    model(2, || {
        let (hooks, lines) = (Seen::default(), Seen::default());
        let (pipeline, gone) = open_watched(&lines);
        pipeline.publisher().unwrap().push(delivery(hooks.ack("a"))).unwrap();
        let report = pipeline.close_within(Duration::ZERO).or_else(Error::into_report).unwrap();
        gone.wait_below(1, Duration::MAX).unwrap_err();
        assert_eq!(pipeline.stats(), report);
        assert_settled_as_reported(&hooks, &lines, &report);
    });
}

#[test]
fn cancel_and_close_return_the_same_report() {
    model(2, || {
        let (hooks, lines) = (Seen::default(), Seen::default());
        let (pipeline, gone) = open_watched(&lines);
        pipeline.publisher().unwrap().push(delivery(hooks.ack("a"))).unwrap();
        let other = pipeline.clone();
        let closer = thread(move || other.close().or_else(Error::into_report).unwrap());
        let report = pipeline.cancel().unwrap();
        assert_eq!(closer.join().unwrap(), report);
        gone.wait_below(1, Duration::MAX).unwrap_err();
        assert_settled_as_reported(&hooks, &lines, &report);
    });
}

/// Gives a failing sink one record, and then another through `second`, which returns whether it was accepted.
fn race_a_failure(second: impl FnOnce(&mut Publisher, &RawLayout) -> bool) {
    let (pipeline, layout) = open(sink_fn(|_| Err(Error::fatal("no"))), |batching| batching.batch_size = 1);
    let mut publisher = pipeline.publisher().unwrap();
    assert!(publish(&mut publisher, &layout, 0));
    let accepted = 1 + u64::from(second(&mut publisher, &layout));
    assert_eq!(publisher.flush().unwrap_err().kind(), ErrorKind::Sink);
    let line = &pipeline.close().unwrap_err().into_report().unwrap().egress[0];
    assert_eq!((line.accepted, line.in_doubt, line.lost), (accepted, 1, accepted - 1));
}

#[test]
fn a_row_that_races_a_sinks_failure_is_refused_or_counted_as_lost() {
    model(2, || race_a_failure(|publisher, layout| publish(publisher, layout, 1)));
}

#[test]
fn a_delivery_that_races_a_sinks_failure_is_aborted_once_and_counted_if_accepted() {
    model(2, || {
        let hooks = Seen::default();
        race_a_failure(|publisher, _| publisher.push(delivery(hooks.ack("a"))).is_ok());
        assert_eq!(hooks.all(), ["abort a"]);
    });
}

#[test]
fn a_delivery_that_races_a_best_effort_sinks_failure_commits_and_is_counted() {
    model(2, || {
        let (hooks, ids, mut has_failed) = (Seen::default(), Seen::default(), false);
        let seen = ids.share();
        let sink = sink_fn(move |_| match std::mem::replace(&mut has_failed, true) {
            false => Err(Error::fatal("no")),
            true => {
                seen.add(7);
                Ok(())
            }
        });
        let (pipeline, layout) = open(sink, |batching| (batching.batch_size, batching.required) = (1, false));
        let mut publisher = pipeline.publisher().unwrap();
        assert!(publish(&mut publisher, &layout, 0));
        publisher.push(delivery(hooks.ack("a"))).unwrap();
        assert_eq!(hooks.all(), ["commit a"]);
        let line = &pipeline.close().unwrap().egress[0];
        assert_eq!((line.accepted, line.in_doubt, line.delivered, ids.all()), (2, 1, 1, vec![7]));
    });
}
