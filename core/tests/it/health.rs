//! What the live stats say of a sink.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::time::Instant;

use millpond::*;

use crate::probe::*;

#[test]
fn the_state_follows_the_sink_and_the_last_transient_error_stays() {
    let mode = Arc::new(AtomicU8::new(1));
    let read = mode.clone();
    let sink = sink_fn(move |_| match read.load(SeqCst) {
        0 => SinkContext::current()
            .map(|context| context.count_written(10, 1))
            .ok_or(Error::fatal("no context")),
        1 => Err(Error::transient("silent")),
        _ => Err(Error::fatal("gone")),
    });
    let mut rig = Rig::new([egress("out", sink, |b| b.batch_size = 1)]);
    let health = |line: EgressReport| (line.state, line.last_error.map(|error| error.to_string()));
    assert_eq!(health(rig.line(0)), (EgressState::Healthy, None));

    rig.publish([0]).unwrap();
    wait_until(|| rig.line(0).retries >= 2);
    assert_eq!(health(rig.line(0)), (EgressState::Retrying, Some("silent".into())));
    assert!(rig.line(0).to_string().ends_with("(retrying: silent)"));

    mode.store(0, SeqCst);
    wait_until(|| rig.line(0).state == EgressState::Healthy);
    let line = rig.line(0);
    assert_eq!((line.bytes, line.files, line.oldest_unconfirmed.as_nanos()), (10, 1, 0));
    assert_eq!(health(line), (EgressState::Healthy, Some("silent".into())));

    mode.store(2, SeqCst);
    rig.publish([1]).unwrap();
    wait_until(|| rig.line(0).state == EgressState::Failed);
}

#[test]
fn the_oldest_unconfirmed_row_ages_in_a_buffer_and_in_a_sink_until_it_is_confirmed() {
    for batch_size in [1, 500] {
        let mut rig = Rig::new([egress("out", Holding::default(), |b| b.batch_size = batch_size)]);
        let start = Instant::now();
        rig.publish([0]).unwrap();
        wait_until(|| rig.line(0).oldest_unconfirmed > millis(50));
        rig.publish([1]).unwrap();
        let age = rig.line(0).oldest_unconfirmed;
        assert!(age > millis(50) && age <= start.elapsed(), "{age:?}");
        rig.publisher.flush().unwrap();
        assert!(rig.line(0).oldest_unconfirmed.is_zero());
    }
}
