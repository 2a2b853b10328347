//! An egress with `required: false`, beside one that must get every row.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use millpond::*;

use crate::probe::*;

fn optional(batching: &mut BatchingOptions) {
    (batching.required, batching.batch_size, batching.max_queued_batches) = (false, 1, 4);
}

/// Publishes one row after another until `condition` holds, and returns how many that took.
fn publish_until(rig: &mut Rig, condition: impl Fn(&EgressReport) -> bool) -> u64 {
    let rig = std::cell::RefCell::new(rig);
    let before = rig.borrow().pipeline.stats().published;
    wait_until(|| {
        let mut rig = rig.borrow_mut();
        let id = rig.pipeline.stats().published;
        rig.publish([id]).unwrap();
        condition(&rig.line(1))
    });
    rig.borrow().pipeline.stats().published - before
}

/// A sink that fails with `error` for as long as the flag is set, and lists the rows that it takes.
fn switched(is_broken: &Arc<AtomicBool>, taken: &List<u64>, error: fn() -> Error) -> impl Sink + use<> {
    let (is_broken, taken) = (is_broken.clone(), taken.clone());
    sink_fn(move |flush| {
        if is_broken.load(SeqCst) {
            return Err(error());
        }
        ids(flush).into_iter().for_each(|id| taken.add(id));
        Ok(())
    })
}

#[test]
fn a_sink_that_hangs_holds_up_no_publish_flush_ack_or_close() {
    let (archive, hung, hooks) = (Probe::default(), Probe::held(), List::default());
    let hasty = |batching: &mut BatchingOptions| {
        optional(batching);
        batching.drain_stall = millis(50);
    };
    let mut rig = Rig::new([hung.egress("live", hasty), archive.egress("archive", |_| ())]);
    rig.publisher.push(delivery([0], hooks.ack("first"))).unwrap();
    wait_until(|| hung.ids() == [0]);
    rig.publish(1..1000).unwrap();
    rig.publisher.flush().unwrap();
    assert_eq!(hooks.all(), ["commit first"]);

    wait_until(|| rig.line(0).state == EgressState::Retrying);
    assert!(rig.line(0).last_error.unwrap().message().contains("no progress"));
    let report = rig.pipeline.close().unwrap();
    assert_eq!(archive.ids(), Vec::from_iter(0..1000));
    let line = &report.egress[0];
    assert_eq!((line.dropped, line.in_doubt, line.lost, line.state), (999, 1, 0, EgressState::Failed));
    hung.release();
}

#[test]
fn a_sink_that_cannot_open_or_fails_for_good_is_opened_again_and_rejoins() {
    let (archive, is_broken, taken) = (Probe::default(), Arc::new(AtomicBool::new(true)), List::default());
    let (flag, list) = (is_broken.clone(), taken.clone());
    let open = move || match flag.load(SeqCst) {
        true => Err(Error::fatal("no such topic")),
        false => Ok(Box::new(switched(&flag, &list, || Error::fatal("fenced"))) as Box<dyn Sink>),
    };
    let mut live = EgressOptions::best_effort("live", Box::new(open));
    optional(&mut live.batching);
    let mut rig = Rig::new([archive.egress("archive", |_| ()), live]);
    let mut published = 0;
    for _ in 0..2 {
        is_broken.store(true, SeqCst);
        let before = rig.line(1);
        published += publish_until(&mut rig, |line| {
            let cause = line.last_error.as_ref().map(Error::message);
            (line.state, cause) == (EgressState::Failed, Some("no such topic"))
                && line.dropped > before.dropped
        });
        is_broken.store(false, SeqCst);
        let delivered = rig.line(1).delivered;
        published += publish_until(&mut rig, |line| line.delivered > delivered);
        assert_eq!(rig.line(1).state, EgressState::Healthy);
    }
    let report = rig.pipeline.close().unwrap();
    assert_eq!(archive.ids(), Vec::from_iter(0..published));
    let line = &report.egress[1];
    assert!(
        taken.all().is_sorted() && line.delivered == taken.all().len() as u64 && line.retries > 0,
        "{line}"
    );
    assert!(
        matches!(&rig.warnings.all()[..], [warning] if warning.contains("\"live\" is down: no such topic"))
    );
}

#[test]
fn a_hosts_own_sink_is_called_again_after_an_error_of_any_kind_or_a_panic() {
    let errors: [fn() -> Error; 3] =
        [|| Error::fatal("no"), || Error::transient("no"), || std::panic::resume_unwind(Box::new("no"))];
    for error in errors {
        let (is_broken, taken) = (Arc::new(AtomicBool::new(true)), List::default());
        let live = egress("live", switched(&is_broken, &taken, error), |batching| {
            optional(batching);
            (batching.drain_stall, batching.max_queued_batches) = (millis(200), 1 << 20);
        });
        let mut rig = Rig::new([Probe::default().egress("archive", |_| ()), live]);
        // The queue never fills, so these are dropped because the sink is down.
        publish_until(&mut rig, |line| line.dropped > 0 && line.state != EgressState::Healthy);
        is_broken.store(false, SeqCst);
        publish_until(&mut rig, |line| line.delivered > 0 && line.state == EgressState::Healthy);
        assert!(rig.close().is_complete());
    }
}

#[test]
fn close_reports_why_a_sink_could_not_be_opened_and_succeeds() {
    let mut rig =
        Rig::new([EgressOptions::best_effort("live", Box::new(|| Err(Error::transient("no broker"))))]);
    rig.publish(0..3).unwrap();
    let line = &rig.pipeline.close().unwrap().egress[0];
    assert_eq!(line.to_string(), "live: 0 delivered, 3 dropped (failed: no broker)");
    assert_eq!(rig.warnings.all().len(), 1);
}

#[test]
fn a_healthy_one_gets_every_row_by_the_end_of_close() {
    let live = Probe::default();
    let mut rig = Rig::new([live.egress("live", |batching| batching.required = false)]);
    rig.publish(0..1234).unwrap();
    assert_eq!((rig.close().egress[0].delivered, live.ids()), (1234, Vec::from_iter(0..1234)));
}

#[test]
fn a_rejected_row_with_no_error_output_costs_only_itself() {
    struct RejectingSink;

    impl Sink for RejectingSink {
        fn write(&mut self, _: &Flush, mut ticket: Ticket) -> Result<()> {
            ticket.reject("too large", "");
            ticket.confirm();
            Ok(())
        }

        fn table_check(&self) -> Option<TableCheck> {
            Some(Box::new(|_| Err(Error::fatal("a layout must not be refused for this"))))
        }
    }

    let mut rig = Rig::new([egress("live", RejectingSink, |b| (b.required, b.batch_size) = (false, 5))]);
    rig.publish(0..10).unwrap();
    let line = &rig.close().egress[0];
    assert_eq!((line.delivered, line.dropped, line.state), (8, 2, EgressState::Healthy));
    assert!(matches!(&rig.warnings.all()[..], [warning] if warning.contains("too large")));
}

#[test]
fn max_age_drops_what_waited_behind_a_slow_write_and_commits_its_ack() {
    let (live, hooks, max_age) = (Probe::held(), List::default(), millis(500));
    let mut rig = Rig::new([live.egress("live", |b| (b.batch_size, b.max_age) = (2, Some(max_age)))]);
    rig.publish([0, 1]).unwrap();
    wait_until(|| !live.ids().is_empty());
    rig.publisher.push(delivery([2, 3], hooks.ack("old"))).unwrap();
    // This one stays in its open buffer, where no tick reaches it.
    rig.publish([4]).unwrap();
    let published = std::time::Instant::now();
    wait_until(|| {
        published.elapsed() > max_age + millis(300) && rig.line(0).oldest_unconfirmed > 2 * max_age
    });
    live.release();
    rig.publisher.flush().unwrap();
    rig.publisher.push(delivery([5, 6], Ack::none())).unwrap();
    let report = rig.pipeline.close().unwrap();
    assert_eq!((live.ids(), report.egress[0].dropped), (vec![0, 1, 5, 6], 3));
    assert_eq!(hooks.all(), ["commit old"]);
}

#[test]
fn max_age_drops_a_flush_that_is_being_tried_again() {
    let (is_broken, taken) = (Arc::new(AtomicBool::new(true)), List::default());
    let sink = switched(&is_broken, &taken, || Error::transient("no"));
    let mut rig = Rig::new([egress("live", sink, |b| (b.batch_size, b.max_age) = (1, Some(millis(100))))]);
    rig.publish(0..3).unwrap();
    wait_until(|| rig.line(0).dropped == 3);
    is_broken.store(false, SeqCst);
    assert!(rig.close().is_complete() && taken.all().is_empty());
}
