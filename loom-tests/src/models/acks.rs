//! Acks that several threads settle.

use std::sync::Arc;
use std::time::Duration;

use loom::cell::UnsafeCell;

use super::{Seen, model, thread};
use crate::ack::Share;
use crate::{Ack, Cursor, Error};

#[test]
fn a_fanned_out_ack_commits_once_and_sees_what_each_egress_did() {
    struct EgressCells([UnsafeCell<()>; 2]);
    // SAFETY: the cells hold nothing, and loom checks every access.
    unsafe impl Sync for EgressCells {}

    model(4, || {
        let (work, outcomes) = (Arc::new(EgressCells(Default::default())), Seen::default());
        let (done, seen) = (work.clone(), outcomes.share());
        let fanning = Share::new(Ack::on_settled(move |outcome| {
            done.0.iter().for_each(|cell| cell.with(|_| ()));
            seen.add(outcome.is_ok());
        }));
        let egresses = [0, 1].map(|index| {
            let (share, work) = (fanning.another(), work.clone());
            thread(move || {
                work.0[index].with_mut(|_| ());
                share.commit().unwrap();
            })
        });
        fanning.commit().unwrap();
        egresses.into_iter().for_each(|egress| egress.join().unwrap());
        assert_eq!(outcomes.all(), [true]);
    });
}

#[test]
fn commit_against_abort_gives_one_abort_and_no_commit() {
    model(4, || {
        let hooks = Seen::default();
        let fanning = Share::new(hooks.ack("a"));
        let (good, bad) = (fanning.another(), fanning.another());
        let egresses =
            [thread(move || good.commit().unwrap()), thread(move || bad.abort(&Error::fatal("no")))];
        fanning.commit().unwrap();
        egresses.into_iter().for_each(|egress| egress.join().unwrap());
        assert_eq!(hooks.all(), ["abort a"]);
    });
}

#[test]
fn a_failing_commit_in_a_composite_leaves_no_member_committed() {
    model(4, || {
        let hooks = Seen::default();
        // Half of delivery `a` is in the composite, and another thread commits the other half.
        let (good_rows, rejected_rows) = hooks.ack("a").split();
        let composite = Ack::composite([good_rows, hooks.ack("bad"), hooks.ack("c")]);
        let other = thread(move || rejected_rows.commit().unwrap());
        composite.commit().unwrap_err();
        other.join().unwrap();
        let of = |name: &str| Vec::from_iter(hooks.all().into_iter().filter(|hook| hook.ends_with(name)));
        assert!(of(" a") == ["abort a"] || of(" a") == ["commit a", "undo a"], "{:?}", hooks.all());
        assert_eq!(of(" bad"), ["commit bad", "abort bad"]);
        assert_eq!(of(" c"), ["abort c"]);
    });
}

#[test]
fn the_cursor_moves_only_over_the_committed_prefix() {
    model(4, || {
        let (cursor, committing) = (Cursor::new(), Seen::default());
        let committers = [10, 20].map(|position| {
            let (ack, committing) = (cursor.track(position), committing.share());
            thread(move || {
                committing.add(position);
                ack.commit().unwrap();
            })
        });
        let position = cursor.position().unwrap_or(0);
        assert!([10, 20].iter().all(|each| *each > position || committing.all().contains(each)));
        assert!(cursor.wait_below(1, Duration::MAX).unwrap());
        assert_eq!(cursor.position(), Some(20));
        committers.into_iter().for_each(|committer| committer.join().unwrap());
    });
}
