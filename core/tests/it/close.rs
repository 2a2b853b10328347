//! Close and cancel.

use std::thread::scope;
use std::time::{Duration, Instant};

use millpond::*;

use crate::probe::*;

#[test]
fn close_writes_a_partial_batch_and_cancel_aborts_it() {
    for cancel in [false, true] {
        let (out, hooks) = (Probe::default(), List::default());
        let mut rig = Rig::new([out.egress("out", |_| ())]);
        (0..2).for_each(|id| rig.publisher.push(delivery([id], hooks.ack(id))).unwrap());
        let report = if cancel { rig.pipeline.cancel().unwrap() } else { rig.close() };
        assert_eq!(rig.close(), report);
        assert_error(rig.publish([2]), ErrorKind::Closed, &[]);
        if cancel {
            assert_eq!(
                hooks.all(),
                ["abort 0: the pipeline was cancelled", "abort 1: the pipeline was cancelled"]
            );
            assert!(
                matches!(&rig.warnings.all()[..], [line] if line.contains("\"out\"") && line.contains("2 records"))
            );
            assert_eq!((report.egress[0].lost, out.ids().len()), (2, 0));
        } else {
            assert_eq!((hooks.all(), out.ids()), (vec!["commit 0".into(), "commit 1".into()], vec![0, 1]));
            assert!(report.is_complete() && rig.warnings.all().is_empty());
        }
    }
}

#[test]
fn a_close_that_lost_records_is_an_error_that_carries_the_report() {
    let mut rig = Rig::new([egress("out", sink_fn(|_| Err(Error::fatal("no disk"))), |_| ())]);
    rig.publish(0..3).unwrap();
    let outcome = rig.pipeline.close();
    assert_error(outcome.clone(), ErrorKind::Incomplete, &["3 in doubt", "no disk"]);
    assert_eq!(rig.pipeline.close_within(HOUR), outcome);
    assert_eq!(outcome.unwrap_err().report(), Some(&rig.pipeline.stats()));
}

#[test]
fn every_publish_that_races_close_is_delivered_or_refused() {
    for _ in 0..if cfg!(miri) { 1 } else { 10 } {
        let out = Probe::default();
        let rig = Rig::new([out.egress("out", |b| b.max_queued_batches = 2)]);
        let (pipeline, layout) = (&rig.pipeline, &rig.layout);
        let succeeded: usize = scope(|scope| {
            let publish = |mut publisher: Publisher| {
                (0..).take_while(|&id| publisher.publish(layout, &Id { id }).is_ok()).count()
            };
            let publishers = [(); 8].map(|()| pipeline.publisher().unwrap());
            let threads = publishers.map(|publisher| scope.spawn(move || publish(publisher)));
            wait_until(|| pipeline.stats().published > 20);
            _ = pipeline.close().unwrap();
            threads.map(|thread| thread.join().unwrap()).iter().sum()
        });
        let report = rig.close();
        assert_eq!(
            [report.published, report.egress[0].delivered, out.ids().len() as u64],
            [succeeded as u64; 3]
        );
    }
}

#[test]
fn a_stuck_sink_is_given_up_and_costs_the_others_nothing() {
    let (first, stuck, last, hooks) = (Probe::default(), Probe::held(), Probe::default(), List::default());
    let stall = |b: &mut BatchingOptions| (b.batch_size, b.drain_stall) = (10, millis(1000));
    let patient = |b: &mut BatchingOptions| (b.batch_size, b.drain_stall) = (10, HOUR);
    let mut rig = Rig::new([
        first.egress("first", patient),
        stuck.egress("stuck", stall),
        last.egress("last", patient),
    ]);
    rig.publisher.push(delivery(0..95, hooks.ack("a"))).unwrap();
    wait_until(|| !stuck.ids().is_empty());
    let start = Instant::now();
    let report = rig.close();
    assert!((millis(1000)..millis(2000)).contains(&start.elapsed()), "close took {:?}", start.elapsed());
    assert_eq!((first.ids(), last.ids()), (Vec::from_iter(0..95), Vec::from_iter(0..95)));
    let line = &report.egress[1];
    assert_eq!((line.in_doubt, line.lost, line.error.as_ref().unwrap().kind()), (10, 85, ErrorKind::Stalled));
    assert!(
        matches!(&rig.warnings.all()[..], [line] if line.contains("\"stuck\"") && line.contains("85 records"))
    );

    // The sink returns after all. It is dropped, with its clone of the probe, when its thread ends.
    let pipeline = rig.pipeline.clone();
    drop(rig);
    stuck.release();
    wait_until(|| stuck.is_last());
    assert_eq!((pipeline.stats(), hooks.all().len(), stuck.ids().len()), (report, 1, 10));
}

#[test]
fn close_waits_past_the_stall_limit_while_a_sink_makes_progress() {
    let sink = sink_fn(|_| {
        std::thread::sleep(millis(25));
        Ok(())
    });
    let mut rig = Rig::new([egress("slow", sink, |b| (b.batch_size, b.drain_stall) = (1, millis(1000)))]);
    rig.publish(0..50).unwrap();
    assert_eq!(rig.close().egress[0].delivered, 50);
}

#[test]
fn a_deadline_or_a_cancel_ends_a_close() {
    for cancel in [false, true] {
        let stuck = Probe::held();
        let mut rig = Rig::new([stuck.egress("stuck", |b| b.drain_stall = HOUR)]);
        rig.publish(0..3).unwrap();
        let pipeline = &rig.pipeline;
        let report = scope(|scope| {
            if cancel {
                scope.spawn(|| {
                    wait_until(|| stuck.ids().len() == 3);
                    pipeline.cancel().unwrap();
                });
            }
            pipeline.close_within(if cancel { HOUR } else { millis(20) }).unwrap_err().into_report().unwrap()
        });
        let line = &report.egress[0];
        assert_eq!(
            line.error.as_ref().unwrap().kind(),
            if cancel { ErrorKind::Cancelled } else { ErrorKind::TimedOut }
        );
        assert_eq!(line.in_doubt + line.lost, 3);
        stuck.release();
    }
}

#[test]
fn thousands_of_short_runs_never_wait_for_the_interval() {
    for id in 0..2000 {
        let mut rig = Rig::new([egress("out", Holding::default(), |_| ())]);
        rig.publish([id]).unwrap();
        rig.publisher.flush().unwrap();
        rig.publish([id]).unwrap();
        assert_eq!(rig.close().egress[0].delivered, 2);
    }
}

#[test]
fn dropping_the_pipeline_closes_it_and_its_publishers_outlive_it() {
    let out = Probe::default();
    let mut rig = Rig::new([out.egress("out", |_| ())]);
    rig.publish(0..3).unwrap();
    drop(rig.pipeline);
    assert_eq!(out.ids(), [0, 1, 2]);
    assert_error(rig.publisher.publish(&rig.layout, &Id { id: 3 }), ErrorKind::Closed, &[]);
}

/// A rig whose one egress is stuck in a write, and whose `error_output` has been given one line.
fn stuck_beside(errors: EgressOptions, stuck: &Probe, stall: Duration) -> Rig {
    let egress = stuck.egress("stuck", |b| (b.batch_size, b.drain_stall) = (1, stall));
    let mut rig = Rig::with([egress], |options| options.error_output = Some(errors));
    let line = Rejected { error: "no".into(), source: "test".into(), line: None, raw: Vec::new() };
    rig.publisher.reject(&[line], Ack::none()).unwrap();
    rig.publish([0]).unwrap();
    rig
}

#[test]
fn a_sink_that_uses_up_the_deadline_costs_error_output_nothing() {
    let slow = sink_fn(|_| {
        std::thread::sleep(millis(400));
        Ok(())
    });
    let stuck = Probe::held();
    let rig = stuck_beside(egress("errors", slow, |_| ()), &stuck, HOUR);
    let errors = &rig.pipeline.close_within(millis(1500)).or_else(Error::into_report).unwrap().egress[1];
    assert_eq!((errors.delivered, &errors.error), (1, &None));
    stuck.release();
}

#[test]
fn an_error_output_that_is_only_polling_when_its_turn_comes_has_not_stalled() {
    struct Polling;
    impl Sink for Polling {
        fn write(&mut self, _: &Flush, ticket: Ticket) -> Result<()> {
            ticket.confirm();
            Ok(())
        }

        fn poll(&mut self) -> Result<Option<Duration>> {
            std::thread::sleep(millis(50));
            Ok(Some(millis(1)))
        }
    }
    let errors = egress("errors", Polling, |b| (b.batch_size, b.drain_stall) = (1, millis(1000)));
    let stuck = Probe::held();
    assert_eq!(stuck_beside(errors, &stuck, millis(1300)).close().egress[1].error, None);
    stuck.release();
}
