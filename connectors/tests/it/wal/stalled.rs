//! A disk that does not answer.

use std::os::fd::AsRawFd;

use super::*;

/// A lease on a file, which blocks every call that opens the file for writing until it is dropped.
struct OpenBlocker(fs::File);

impl OpenBlocker {
    fn at(path: &Path) -> Self {
        drop(fs::OpenOptions::new().append(true).create(true).open(path).unwrap());
        let stall = Self(fs::File::open(path).unwrap());
        // A child that another test is starting may still have the descriptor that made the file.
        wait_until(|| stall.control(libc::F_SETLEASE, libc::F_RDLCK) == 0);
        // With no owner, the lease sends no signal.
        assert_eq!(stall.control(libc::F_SETOWN, 0), 0);
        stall
    }

    fn control(&self, command: libc::c_int, argument: libc::c_int) -> libc::c_int {
        // SAFETY: the descriptor is open, and these commands take no pointer.
        unsafe { libc::fcntl(self.0.as_raw_fd(), command, argument) }
    }

    fn is_holding_a_call(&self) -> bool {
        self.control(libc::F_GETLEASE, 0) == libc::F_UNLCK
    }
}

type EndPipeline = fn(&Pipeline) -> Result<Report>;

const ENDINGS: [EndPipeline; 3] = [
    |pipeline| pipeline.close_within(Duration::from_millis(600)),
    Pipeline::cancel,
    |pipeline| {
        std::thread::scope(|scope| {
            let closer = scope.spawn(|| pipeline.close());
            wait_until(|| pipeline.publisher().is_err());
            pipeline.cancel().and(closer.join().unwrap())
        })
    },
];

/// Ends the pipeline, and checks that this took far less than the stall limit.
fn end_soon(pipeline: &Pipeline, ending: EndPipeline) -> Report {
    let start = Instant::now();
    let report = ending(pipeline).or_else(Error::into_report).unwrap();
    assert!(start.elapsed() < Duration::from_secs(15), "it took {:?}", start.elapsed());
    report
}

#[test]
fn a_deadline_and_cancel_return_while_the_disk_holds_up_a_publish() {
    for ending in ENDINGS {
        let folder = folder();
        let log = small_log(folder.path());
        let mut run = LoggedRun::open(&log, [LimitedSink::down().egress("out")]).unwrap();
        run.publish([0]).unwrap();
        let stall = OpenBlocker::at(&files(folder.path(), ".cursors")[0].with_extension("0000000002.wal"));
        let LoggedRun { pipeline, publisher, .. } = &mut run;
        let layout = pipeline.layout("notes").unwrap();
        let (report, (accepted, error)) = std::thread::scope(|scope| {
            let mut publish =
                |id| Some((id, publisher.publish(&layout, &NoteRow { id, text: text_of(id) }).err()?));
            let host = scope.spawn(move || (1..).find_map(&mut publish).unwrap());
            wait_until(|| stall.is_holding_a_call());
            let report = end_soon(pipeline, ending);
            assert!(replay(&log).unwrap_err().message().contains("in use"));
            drop(stall);
            (report, host.join().unwrap())
        });
        assert_eq!((error.kind(), report.egress[0].retained), (ErrorKind::Closed, accepted));
        // The log lets go of its folder once the disk has answered.
        wait_until(|| replay(&log).is_ok_and(|(ids, _)| ids == Vec::from_iter(0..accepted)));
    }
}

#[test]
fn a_deadline_and_cancel_return_while_the_disk_holds_up_the_last_sync() {
    for ending in ENDINGS {
        let folder = folder();
        let mut run =
            LoggedRun::open(&small_log(folder.path()), [LimitedSink::down().egress("out")]).unwrap();
        run.publish(0..5).unwrap();
        let stall = OpenBlocker::at(&files(folder.path(), ".cursors")[0]);
        assert_eq!(end_soon(&run.pipeline, ending).egress[0].retained, 5);
        wait_until(|| stall.is_holding_a_call());
    }
}
