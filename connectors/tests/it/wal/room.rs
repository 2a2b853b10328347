//! A full log, and a full disk.

use super::*;
use crate::sink::faults::on_a_small_disk;

fn size(folder: &Path) -> usize {
    image(folder).iter().map(|(_, bytes)| bytes.len()).sum()
}

/// Publishes until that fails, and returns how many rows were accepted.
fn fill(run: &mut LoggedRun) -> (u64, Error) {
    (0..).find_map(|id| run.publish([id]).err().map(|error| (id, error))).unwrap()
}

#[test]
fn an_egress_that_is_down_falls_behind_on_disk_until_max_bytes_and_then_catches_up() {
    let (folder, up, down) = (folder(), LimitedSink::up(), LimitedSink::down());
    let mut behind = down.egress("behind");
    behind.batching.drain_stall = Duration::from_secs(2);
    let mut run = LoggedRun::open(&small_log(folder.path()), [up.egress("up"), behind]).unwrap();
    let (accepted, error) = fill(&mut run);
    assert!(
        error.kind() == ErrorKind::Stalled
            && error.message().contains("\"behind\"")
            && error.message().contains("down"),
        "{error}"
    );
    // The queue and the buffer of the egress hold only 30 rows, so the others are on the disk.
    assert!(accepted > 500 && size(folder.path()) <= 65 << 10);
    // The other egress has all but its open batch.
    wait_until(|| up.ids().len() as u64 + 10 > accepted);
    let layout = run.pipeline.layout("notes").unwrap();
    assert_eq!(
        run.publisher.try_publish(&layout, &NoteRow { id: 0, text: "x".repeat(99) }).unwrap_err().kind(),
        ErrorKind::Full
    );

    let down = down.allowing(usize::MAX);
    run.publish(accepted..5000).unwrap();
    assert!(run.close().is_complete());
    assert_eq!((up.ids(), down.ids()), (Vec::from_iter(0..5000), Vec::from_iter(0..5000)));
}

/// A sink that confirms only when it is asked to sync.
struct ConfirmsOnSync(Vec<Ticket>);

impl Sink for ConfirmsOnSync {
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
fn a_full_log_makes_a_sink_confirm_and_lets_in_a_record_larger_than_itself() {
    let folder = folder();
    let mut run =
        LoggedRun::open(&small_log(folder.path()), [EgressOptions::new("out", ConfirmsOnSync(Vec::new()))])
            .unwrap();
    run.publish(0..5000).unwrap();
    (0..2).for_each(|_| run.publisher.push(delivery(0..50_000, Ack::none())).unwrap());
    assert_eq!(run.close().egress[0].delivered, 105_000);
}

#[test]
fn a_disk_that_something_else_fills_is_an_error_and_publishing_resumes_with_little_room() {
    on_a_small_disk(|| {
        let (folder, out) = (tempfile::tempdir().unwrap(), LimitedSink::down());
        let mut run = LoggedRun::open(&WalOptions::new(folder.path()), [out.egress("out")]).unwrap();
        let ballast = tempfile::NamedTempFile::new().unwrap();
        fs::write(&ballast, vec![1; 2 << 20]).unwrap_err();
        let (accepted, error) = fill(&mut run);
        assert!(error.kind() == ErrorKind::Wal && error.message().contains("No space left"), "{error}");
        ballast.as_file().set_len(900 << 10).unwrap();
        let (out, run) = (out.allowing(usize::MAX), Mutex::new(run));
        (accepted..40_000).for_each(|id| wait_until(|| run.lock().publish([id]).is_ok()));
        assert!(run.lock().close().is_complete());
        assert_eq!(out.ids(), Vec::from_iter(0..40_000));
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_backlog_of_many_segments_streams_under_backpressure_with_few_open_files() {
    let (folder, out) = (folder(), LimitedSink::down().allowing(100));
    for round in 0..5 {
        let mut run = LoggedRun::open(
            &WalOptions { max_bytes: 1 << 20, ..small_log(folder.path()) },
            [LimitedSink::down().egress("out")],
        )
        .unwrap();
        run.publish(2000 * round..2000 * (round + 1)).unwrap();
        _ = run.cancel();
    }
    assert!(files(folder.path(), ".wal").len() >= 10);
    let run = LoggedRun::open(&small_log(folder.path()), [out.egress("out")]).unwrap();
    wait_until(|| out.ids().len() == 100 && run.pipeline.stats().egress[0].queued_batches == 2);
    let open = files("/proc/self/fd".as_ref(), "")
        .into_iter()
        .filter(|fd| fd.read_link().is_ok_and(|path| path.starts_with(folder.path())));
    assert!(open.count() <= 3);
    let out = out.allowing(usize::MAX);
    _ = run.close();
    assert_eq!(out.ids(), Vec::from_iter(0..10_000));
}

#[test]
fn a_full_log_ends_the_batch_of_a_simulation_that_has_no_tick() {
    let (folder, out, mut options) = (folder(), LimitedSink::up(), Options::default());
    options.simulation = Some(SimulationOptions::default());
    let mut egress = out.egress("out");
    egress.batching.batch_size = 100_000;
    let run = LoggedRun::with(&small_log(folder.path()), [egress], options).unwrap();
    let mut simulation = run.pipeline.simulation().unwrap();
    (0..5000).for_each(|n| simulation.publish_event("count", n).unwrap());
    assert!(run.close().is_complete());
}

#[test]
fn idle_publishers_leave_the_room_to_a_busy_one() {
    let (folder, out) = (folder(), LimitedSink::up());
    let mut run = LoggedRun::open(&small_log(folder.path()), [out.egress("out")]).unwrap();
    let mut idle = Vec::from_iter((0..20).map(|_| run.pipeline.publisher().unwrap()));
    for publisher in &mut idle {
        publisher.push(delivery([0], Ack::none())).unwrap();
        publisher.flush().unwrap();
    }
    out.allowing(0);
    run.publish(0..500).unwrap();
    _ = run.cancel();
}

#[test]
fn a_log_that_was_full_and_has_emptied_leaves_the_batches_alone() {
    let (folder, out) = (folder(), LimitedSink::down());
    let mut run = LoggedRun::open(&small_log(folder.path()), [out.egress("out")]).unwrap();
    let mut quiet = run.pipeline.publisher().unwrap();
    let layout = run.pipeline.layout("notes").unwrap();
    let note = NoteRow { id: 0, text: String::new() };
    quiet.publish(&layout, &note).unwrap();
    while run.publisher.try_publish(&layout, &note).is_ok() {}
    let out = out.allowing(usize::MAX);
    // Each publisher is left with one segment at most, and the busy one with a spare.
    wait_until(|| files(folder.path(), ".wal").len() <= 3);
    quiet.flush().unwrap();

    let before = out.flushes.lock().len();
    for _ in 0..10 {
        quiet.publish(&layout, &note).unwrap();
        std::thread::sleep(Duration::from_millis(10));
    }
    assert!(run.close().is_complete());
    assert!(out.flushes.lock().len() - before <= 3);
}
