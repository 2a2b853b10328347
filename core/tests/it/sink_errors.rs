//! Transient, row and fatal errors of a sink.

use millpond::*;

use crate::probe::*;

/// Rejects the odd rows.
struct RejectingSink;

impl Sink for RejectingSink {
    fn write(&mut self, flush: &Flush, mut ticket: Ticket) -> Result<()> {
        ids(flush)
            .into_iter()
            .filter(|id| id % 2 == 1)
            .for_each(|id| ticket.reject("too odd", [b'0' + id as u8, 0xff]));
        ticket.confirm();
        Ok(())
    }
}

#[test]
fn a_transient_error_is_tried_again_in_order() {
    let tries = List::default();
    let seen = tries.clone();
    let sink = sink_fn(move |flush| {
        seen.add(ids(flush)[0]);
        if seen.all().len() % 3 == 0 { Ok(()) } else { Err(Error::transient("busy")) }
    });
    let mut rig = Rig::new([egress("out", sink, |b| b.batch_size = 1)]);
    rig.publish(0..2).unwrap();
    let report = rig.close();
    assert_eq!(
        (tries.all(), report.egress[0].batches, report.is_complete()),
        (vec![0, 0, 0, 1, 1, 1], 2, true)
    );
}

#[test]
fn a_sink_that_never_recovers_is_named_with_its_cause() {
    let sink = sink_fn(|_| Err(Error::transient("connection refused")));
    let mut rig = Rig::new([egress("out", sink, |b| {
        (b.batch_size, b.max_queued_batches, b.drain_stall) = (1, 1, millis(500))
    })]);
    assert_error(rig.publish(0..3), ErrorKind::Stalled, &["\"out\"", "connection refused"]);
    assert_error(
        rig.close().egress[0].error.clone().map_or(Ok(()), Err),
        ErrorKind::Stalled,
        &["connection refused"],
    );
}

#[test]
fn rejected_rows_go_to_error_output_before_their_delivery_commits() {
    let (errors, hooks) = (Probe::held(), List::default());
    let mut rig = Rig::with([egress("out", RejectingSink, |_| ())], |options| {
        options.error_output = Some(errors.egress("errors", |_| ()))
    });
    rig.publisher.push(delivery(0..4, hooks.ack("a"))).unwrap();
    rig.pipeline.request_sync();
    wait_until(|| errors.cuts().len() == 1);
    assert_eq!((rig.line(0).delivered, rig.line(0).in_doubt, hooks.all().len()), (2, 2, 0));
    errors.release();
    rig.publisher.flush().unwrap();
    assert_eq!(hooks.all(), ["commit a"]);
    let report = rig.close();
    assert_eq!(
        (report.egress[0].dead_lettered, report.egress[1].delivered, report.is_complete()),
        (2, 2, true)
    );
    let flush = errors.flushes.all().remove(0);
    let record = Record::new("rejected", &flush.tables()[0].batch, 1);
    let text =
        ["error", "source", "raw", "raw_hex"].map(|name| record.get(name).as_str().unwrap().to_owned());
    assert_eq!(text, ["too odd", "out", "3\u{fffd}", "33ff"]);
}

#[test]
fn a_row_error_without_error_output_is_fatal() {
    let mut rig = Rig::new([egress("out", RejectingSink, |_| ())]);
    rig.publish(0..4).unwrap();
    assert_error(rig.publisher.flush(), ErrorKind::Sink, &["too odd", "error_output"]);
    assert_eq!((rig.close().egress[0].delivered, rig.line(0).in_doubt), (2, 2));
}

#[test]
fn a_panic_ends_that_egress_and_fails_only_the_publishes_that_need_it() {
    let good = Probe::default();
    let bad = egress("bad", sink_fn(|_| std::panic::resume_unwind(Box::new("out of cheese"))), |_| ());
    let mut rig = Rig::new([good.egress("good", |_| ()), when(bad, "id >= 10")]);
    rig.publish([10]).unwrap();
    assert_error(rig.publisher.flush(), ErrorKind::Panic, &["\"bad\"", "out of cheese"]);
    assert_error(rig.publish([11]), ErrorKind::Panic, &["\"bad\"", "out of cheese"]);
    rig.publish([1]).unwrap();
    assert!(!rig.close().is_complete());
    assert_eq!(good.ids(), [10, 1]);
}

#[test]
fn a_ticket_that_is_dropped_confirms_nothing() {
    struct Careless;
    impl Sink for Careless {
        fn write(&mut self, _: &Flush, _: Ticket) -> Result<()> {
            Ok(())
        }
    }
    let mut rig = Rig::new([egress("out", Careless, |_| ())]);
    rig.publish(0..3).unwrap();
    assert_error(rig.publisher.flush(), ErrorKind::Sink, &["dropped a ticket"]);
    assert_eq!(rig.close().egress[0].in_doubt, 3);
}
