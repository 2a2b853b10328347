//! What an error says to a program, apart from its message.

use std::error::Error as _;
use std::io;

use millpond::*;

use crate::probe::*;

fn with_code(error: Error) -> Error {
    error.with_source(io::Error::from_raw_os_error(42))
}

/// The kind, the egress, and the code in the host's own error.
fn parts(error: &Error) -> (ErrorKind, Option<&str>, Option<i32>) {
    let code = error.source().and_then(|source| source.downcast_ref::<io::Error>()?.raw_os_error());
    (error.kind(), error.egress(), code)
}

#[test]
fn a_sinks_own_error_and_its_egress_come_back_from_every_error_that_follows() {
    let failing = sink_fn(|_| Err(with_code(Error::fatal("no"))));
    let mut rig = Rig::new([egress("good", sink_fn(|_| Ok(())), |_| ()), egress("bad", failing, |_| ())]);
    let (sender, aborted) = std::sync::mpsc::channel();
    let ack = Ack::on_settled(move |outcome| sender.send(outcome).unwrap());
    rig.publisher.push(delivery([1], ack)).unwrap();

    let flushed = rig.publisher.flush().unwrap_err();
    let many = Error::from(rig.publisher.publish_many(&rig.layout, &[Id { id: 2 }]).unwrap_err());
    assert_eq!((many.row(), flushed.row()), (Some(0), None));
    let (published, reported) = (rig.publish([3]).unwrap_err(), rig.line(1).error.unwrap());
    for error in [flushed, many, published, reported, aborted.recv().unwrap().unwrap_err()] {
        assert_eq!(parts(&error), (ErrorKind::Sink, Some("bad"), Some(42)), "{error}");
    }
    let closed = rig.pipeline.close().unwrap_err();
    assert_eq!(parts(&closed), (ErrorKind::Incomplete, Some("bad"), Some(42)));
    assert_eq!(closed.report().unwrap().egress[0].delivered, 1);
}

#[test]
fn a_stall_carries_the_sinks_last_transient_error() {
    let down = sink_fn(|_| Err(with_code(Error::transient("down"))));
    let mut rig = Rig::new([egress("down", down, |b| (b.batch_size, b.drain_stall) = (1, millis(200)))]);
    rig.publish([1]).unwrap();
    wait_until(|| rig.line(0).batches == 1);
    assert_eq!(parts(&rig.publisher.flush().unwrap_err()), (ErrorKind::Stalled, Some("down"), Some(42)));
}

#[test]
fn a_full_queue_and_a_wait_that_times_out_name_their_egress() {
    let probe = Probe::held();
    let mut rig = Rig::new([probe.egress("slow", |b| (b.batch_size, b.max_queued_batches) = (1, 1))]);
    rig.publish(0..2).unwrap();
    let full = rig.publisher.try_publish(&rig.layout, &Id { id: 2 }).unwrap_err();
    assert_eq!(parts(&full), (ErrorKind::Full, Some("slow"), None));
    rig.publisher.set_timeout(Some(millis(1)));
    assert_eq!(parts(&rig.publish([2]).unwrap_err()), (ErrorKind::TimedOut, Some("slow"), None));
    probe.release();
}

#[test]
fn a_limit_that_is_passed_is_named_by_its_key() {
    let rig = Rig::with([Probe::default().egress("out", |_| ())], |options| options.limits.max_layouts = 1);
    assert_eq!(rig.pipeline.layout::<Id>("other").unwrap_err().key(), Some("limits.max_layouts"));
}
