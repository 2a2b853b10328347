//! Full queues, and the waits that they cause.

use std::sync::mpsc::channel;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::scope;
use std::time::{Duration, Instant};

use millpond::*;

use crate::probe::*;

/// Two rows fill the queue, and a third the open buffer.
fn tiny(b: &mut BatchingOptions) {
    (b.batch_size, b.max_queued_batches) = (1, 2);
}

#[test]
fn a_full_queue_refuses_a_record_for_all_egresses() {
    let (free, stuck) = (Probe::default(), Probe::held());
    let mut rig = Rig::new([free.egress("free", |_| ()), stuck.egress("stuck", tiny)]);
    rig.publish(0..3).unwrap();
    assert_error(rig.publisher.try_publish(&rig.layout, &Id { id: 3 }), ErrorKind::Full, &["stuck"]);
    assert_eq!(rig.publisher.try_push(delivery([3], Ack::none())).unwrap_err().error.kind(), ErrorKind::Full);
    assert_eq!(rig.line(1).queued_batches, 2);
    stuck.release();
    rig.publish([4]).unwrap();
    _ = rig.close();
    assert_eq!((free.ids(), stuck.ids()), (vec![0, 1, 2, 4], vec![0, 1, 2, 4]));
}

#[test]
fn a_queue_that_stays_full_gives_stalled_with_the_sinks_name() {
    let (stuck, start) = (Probe::held(), Instant::now());
    let mut rig = Rig::new([stuck.egress("lake", |b| {
        tiny(b);
        b.drain_stall = millis(50);
    })]);
    assert_error(rig.publish(0..4), ErrorKind::Stalled, &["\"lake\"", "drain_stall_seconds"]);
    assert!(start.elapsed() >= millis(50));
    assert_eq!(rig.line(0).accepted, 3);
    stuck.release();
    wait_until(|| rig.line(0).delivered == 3);
    rig.publish([4]).unwrap();
}

#[test]
fn waiters_go_on_in_turn() {
    let stuck = Probe::held();
    let mut rig = Rig::new([stuck.egress("out", tiny)]);
    let mut others = [(); 3].map(|()| rig.pipeline.publisher().unwrap());
    rig.publish(0..3).unwrap();
    let layout = &rig.layout;
    others.iter_mut().zip(3..).for_each(|(other, id)| other.publish(layout, &Id { id }).unwrap());
    scope(|scope| {
        others
            .iter_mut()
            .for_each(|other| drop(scope.spawn(|| other.publish(layout, &Id { id: 9 }).unwrap())));
        stuck.release();
    });
    _ = rig.close();
    assert_eq!(stuck.ids(), [0, 1, 2, 3, 4, 5, 9, 9, 9]);
}

#[test]
fn short_lived_publishers_cannot_pile_up_batches() {
    let stuck = Probe::held();
    let rig = Rig::new([stuck.egress("out", tiny)]);
    let accepted =
        (0..100).filter(|&id| rig.pipeline.publisher().unwrap().try_publish(&rig.layout, &Id { id }).is_ok());
    assert_eq!(accepted.count(), 3);
    stuck.release();
}

#[test]
fn on_full_drop_leaves_a_record_out_for_that_egress_alone() {
    let (all, lossy, hooks) = (Probe::default(), Probe::held(), List::default());
    let mut rig = Rig::new([
        all.egress("all", |_| ()),
        lossy.egress("lossy", |b| {
            tiny(b);
            b.on_full = OnFull::Drop;
        }),
    ]);
    rig.publish(0..10).unwrap();
    rig.publisher.push(delivery(10..12, hooks.ack("a"))).unwrap();
    lossy.release();
    let report = rig.close();
    assert!(report.is_complete());
    assert_eq!((all.ids().len(), lossy.ids(), report.egress[1].dropped), (12, vec![0, 1, 2], 9));
    assert_eq!(hooks.all(), ["commit a"]);
}

#[test]
fn a_wait_ends_at_its_timeout_or_when_it_is_interrupted() {
    let stuck = Probe::held();
    let mut rig = Rig::new([stuck.egress("out", tiny)]);
    rig.publisher.set_timeout(Some(millis(10)));
    assert_error(rig.publish(0..4), ErrorKind::TimedOut, &["out"]);
    rig.publisher.set_timeout(None);
    let interrupter = rig.publisher.interrupter();
    for barrier in [false, true] {
        scope(|scope| {
            scope.spawn(|| interrupter.interrupt());
            assert_error(
                if barrier { rig.publisher.flush() } else { rig.publish([3]) },
                ErrorKind::Interrupted,
                &["out"],
            );
        });
    }
    interrupter.interrupt();
    interrupter.clear();
    stuck.release();
    rig.publisher.flush().unwrap();
    assert_eq!(rig.line(0).delivered, 3);
}

/// The processor time of a thread, from its `stat` file, in clock ticks.
#[cfg(target_os = "linux")]
fn ticks(stat: &std::path::Path) -> u64 {
    let stat = std::fs::read_to_string(stat).unwrap();
    stat.rsplit(") ")
        .next()
        .unwrap()
        .split(' ')
        .skip(11)
        .take(2)
        .map(|field| field.parse::<u64>().unwrap())
        .sum()
}

#[test]
#[cfg(target_os = "linux")]
fn many_threads_flush_with_a_deadline_against_a_slow_sink_without_spinning() {
    let stuck = Probe::held();
    let rig = Rig::new([stuck.egress("out", |_| ())]);
    let (pipeline, layout) = (&rig.pipeline, &rig.layout);
    let flush = |id| {
        let mut publisher = pipeline.publisher().unwrap();
        publisher.publish(layout, &Id { id }).unwrap();
        publisher.set_timeout(Some(millis(600)));
        assert_error(publisher.flush(), ErrorKind::TimedOut, &["confirm"]);
        ticks("/proc/thread-self/stat".as_ref())
    };
    let used: u64 = scope(|scope| {
        Vec::from_iter((0..8).map(|id| scope.spawn(move || flush(id))))
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .sum()
    });
    assert!(used < 15, "waiting took {used} ticks of processor time");
    stuck.release();
    assert_eq!(rig.close().egress[0].delivered, 8);
}

#[test]
#[cfg(target_os = "linux")]
fn threads_on_one_core_finish_and_then_sleep() {
    // SAFETY: the set is plain data. Threads that this one starts inherit it.
    unsafe {
        let mut cores: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut cores);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&cores), &cores), 0);
    }
    let worker = List::default();
    let seen = worker.clone();
    let sink = sink_fn(move |_| {
        seen.add(std::fs::canonicalize("/proc/thread-self/stat").unwrap());
        Ok(())
    });
    let rig = Rig::new([egress("out", sink, |b| {
        (b.batch_size, b.max_queued_batches, b.flush_interval) = (100, 2, Some(millis(100)))
    })]);
    let (pipeline, layout) = (&rig.pipeline, &rig.layout);
    let publish = || {
        pipeline
            .publisher()
            .unwrap()
            .publish_many(layout, &Vec::from_iter((0..10_000).map(|id| Id { id })))
            .unwrap()
    };
    scope(|scope| (0..4).for_each(|_| drop(scope.spawn(publish))));
    wait_until(|| rig.line(0).delivered == 40_000);
    let before = ticks(&worker.all()[0]);
    std::thread::sleep(Duration::from_millis(500));
    assert!(ticks(&worker.all()[0]) - before <= 2, "the idle worker used the processor");
}

#[test]
fn a_publisher_paused_inside_publish_holds_up_nobody() {
    let ((paused, is_paused), (resume, resumed)) = (channel(), channel::<()>());
    let (out, resumed) = (Probe::default(), std::sync::Mutex::new(resumed));
    let mut egress = out.egress("out", |_| ());
    egress.when = When::Host(Arc::new(move |record| {
        if record.get("id") == Value::Integer(99) {
            paused.send(()).unwrap();
            let _ = resumed.lock().unwrap().recv();
        }
        true
    }));
    let mut rig = Rig::new([egress]);
    let (mut slow, layout) = (rig.pipeline.publisher().unwrap(), rig.layout.clone());
    let thread = std::thread::spawn(move || slow.publish(&layout, &Id { id: 99 }));
    is_paused.recv().unwrap();
    rig.publish(0..3).unwrap();
    rig.publisher.flush().unwrap();
    assert_eq!(rig.close().published, 3);
    drop(resume);
    assert_error(thread.join().unwrap(), ErrorKind::Closed, &[]);
    assert_eq!(out.ids(), [0, 1, 2]);
}

#[test]
fn max_queued_bytes_fills_a_queue_too_and_an_empty_one_takes_any_batch() {
    // A batch of ten rows takes 160 bytes.
    for (limit, batches) in [(1, 1), (479, 2), (480, 3)] {
        let stuck = Probe::held();
        let mut rig = Rig::new([stuck.egress("out", |b| (b.batch_size, b.max_queued_bytes) = (10, limit))]);
        let accepted = (0..1000).take_while(|&id| rig.publisher.try_publish(&rig.layout, &Id { id }).is_ok());
        assert_eq!(accepted.count() as u64, 10 * (batches + 1));
        assert_eq!((rig.line(0).queued_batches, rig.line(0).queued_bytes), (batches, 160 * batches));
        stuck.release();
    }
}

#[test]
fn a_sink_that_holds_its_tickets_frees_the_queue_and_cannot_hold_more_than_65536() {
    let mut rig = Rig::new([egress("out", Holding::default(), |b| {
        (b.batch_size, b.max_queued_batches, b.max_unconfirmed) = (1, 1000, HOUR)
    })]);
    (0..65_546).for_each(|_| rig.publish([0]).unwrap());
    wait_until(|| rig.line(0).pending == 0);
    assert_eq!((rig.line(0).delivered, rig.line(0).in_doubt), (65_536, 10));
}

#[test]
fn no_lock_is_held_while_the_hosts_code_runs() {
    let (own, places) = (Arc::new(OnceLock::<Weak<Pipeline>>::new()), List::default());
    let (shared, seen) = (own.clone(), places.clone());
    // Between them these calls take every lock of the pipeline.
    let call_in = move |place: &'static str| {
        let pipeline = shared.get().unwrap().upgrade().unwrap();
        drop((pipeline.stats(), pipeline.layout::<Id>("other"), pipeline.publisher()));
        seen.add(place);
    };
    let hook = || {
        let call_in = call_in.clone();
        Ack::on_settled(move |outcome| call_in(if outcome.is_ok() { "commit" } else { "abort" }))
    };
    let [in_sink, in_when, in_log] = [(); 3].map(|()| call_in.clone());
    let sink = sink_fn(move |flush| {
        in_sink("sink");
        if ids(flush) == [0] { Ok(()) } else { Err(Error::fatal("no")) }
    });
    let mut egress = egress("out", sink, |b| b.batch_size = 1);
    egress.when = When::Host(Arc::new(move |_| {
        in_when("when");
        true
    }));
    let mut rig = Rig::with([egress], |options| options.log = Logger::new(move |_, _| in_log("log")));
    own.set(Arc::downgrade(&rig.pipeline)).unwrap();
    for id in 0..2 {
        rig.publisher.push(delivery([id], hook())).unwrap();
        assert_eq!(rig.publisher.flush().is_ok(), id == 0);
    }
    assert_eq!(places.all(), ["when", "sink", "commit", "when", "sink", "abort", "log"]);
}
