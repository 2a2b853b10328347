//! A log's hand-over from its writer to a feeder, and from a sink back to a flush. Cells stand for its files.

use std::sync::Arc;

use loom::cell::UnsafeCell;

use super::{model, thread};
use crate::sync::NEVER;
use crate::wal::{FeederWaker, Handover};

struct Track {
    handover: Handover,
    waker: FeederWaker,
    frames: [UnsafeCell<u64>; 2],
    cursor_file: UnsafeCell<u64>,
}

// SAFETY: loom fails the model at any access to a cell that the hand-over does not order.
unsafe impl Sync for Track {}

fn track() -> Arc<Track> {
    let (frames, cursor_file) = Default::default();
    Arc::new(Track { handover: Handover::new(1), waker: FeederWaker::default(), frames, cursor_file })
}

fn write(cell: &UnsafeCell<u64>, value: u64) {
    // SAFETY: Loom fails the model if this write is not ordered with every other access to the cell.
    cell.with_mut(|cell| unsafe { *cell = value });
}

fn read(cell: &UnsafeCell<u64>) -> u64 {
    // SAFETY: Loom fails the model if this read is not ordered with every write to the cell.
    cell.with(|cell| unsafe { *cell })
}

#[test]
fn a_feeder_gets_every_frame_whole_and_counted_before_it_ends() {
    model(3, || {
        let track = track();
        let written = track.clone();
        let writer = thread(move || {
            for (frame, position) in written.frames.iter().zip(1..) {
                write(frame, 10 * position);
                written.handover.count(1, 1);
                written.handover.commit(position);
                written.waker.wake_sleepers();
            }
            written.waker.wake_for_last_scan();
        });
        let mut fed = Vec::new();
        loop {
            let seen = track.waker.wake_count();
            let new = &track.frames[fed.len()..track.handover.committed() as usize];
            fed.extend(new.iter().map(read));
            assert!(track.handover.logged(0) >= fed.len() as u64);
            match (new.is_empty(), seen.is_last) {
                (true, true) => break,
                (true, false) => track.waker.wait(seen, NEVER, true),
                (false, _) => {}
            }
        }
        assert_eq!(fed, [10, 20]);
        writer.join().unwrap();
    });
}

#[test]
fn a_flush_that_sees_its_records_saved_finds_them_in_the_cursor_file() {
    model(3, || {
        let track = track();
        let confirmed = track.clone();
        let sink = thread(move || {
            let Track { handover, cursor_file, .. } = &*confirmed;
            handover.confirm(0, 2, || write(cursor_file, handover.confirmed(0)));
        });
        if track.handover.saved(0) == 2 {
            assert_eq!(read(&track.cursor_file), 2);
        }
        sink.join().unwrap();
        assert_eq!(track.handover.saved(0), 2);
    });
}
