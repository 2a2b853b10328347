//! Syncs that fail. Each fault is temporary, so a test notices if a failed sync is tried again and trusted.

use millpond_connectors::wal::SyncMode;

use super::*;

/// Runs `work` on a thread of its own, on which the system call `number` gives an I/O error.
fn where_it_fails<T: Send>(number: libc::c_long, work: impl FnOnce() -> T + Send) -> T {
    use libc::*;
    let step = |code: u32, skip_unless, k| sock_filter { code: code as u16, jt: 0, jf: skip_unless, k };
    let filtered = || {
        let mut steps = [
            step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
            step(BPF_JMP | BPF_JEQ | BPF_K, 1, number as u32),
            step(BPF_RET | BPF_K, 0, SECCOMP_RET_ERRNO | EIO as u32),
            step(BPF_RET | BPF_K, 0, SECCOMP_RET_ALLOW),
        ];
        let filter = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        // SAFETY: `filter` and `steps` outlive the call, which copies them. The filter applies only to this
        // thread.
        unsafe {
            assert_eq!(prctl(PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize), 0);
            assert_eq!(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER as usize, &raw const filter), 0);
        }
        work()
    };
    std::thread::scope(|scope| scope.spawn(filtered).join().unwrap())
}

/// The synced position in the cursor file.
fn synced(folder: &Path) -> Vec<u8> {
    fs::read(&files(folder, ".cursors")[0]).unwrap()[16..24].into()
}

#[test]
fn publish_returns_after_its_sync_and_one_that_fails_is_never_trusted() {
    // A segment is synced through its mapping, and its name through the folder.
    for (sync, call) in [SyncMode::GroupCommit, SyncMode::PerEntry]
        .into_iter()
        .flat_map(|sync| [(sync, libc::SYS_msync), (sync, libc::SYS_fsync)])
    {
        let folder = folder();
        let mut run = LoggedRun::open(
            &WalOptions { sync, ..small_log(folder.path()) },
            [LimitedSink::down().egress("out")],
        )
        .unwrap();
        let error = where_it_fails(call, || run.publish([0])).unwrap_err();
        assert!(error.kind() == ErrorKind::Wal && error.message().contains("cannot sync"), "{error}");
        assert_eq!(run.publish([1]), Err(error));
        _ = run.cancel();
        assert_eq!(
            run.warnings.lock().iter().filter(|line| line.contains("takes no more records")).count(),
            1
        );
        assert_eq!(synced(folder.path()), [0; 8]);
    }
}

#[test]
fn an_ack_that_waits_for_a_sync_that_fails_is_aborted_and_the_records_stay() {
    let (folder, cursor) = (folder(), Cursor::new());
    let mut run = LoggedRun::open(&small_log(folder.path()), [LimitedSink::down().egress("out")]).unwrap();
    run.publish(0..200).unwrap();
    run.publisher.push(delivery([200], cursor.track(1))).unwrap();
    assert!(
        where_it_fails(libc::SYS_fsync, || run.publisher.flush())
            .unwrap_err()
            .message()
            .contains("cannot sync")
    );
    assert!(cursor.error().is_some() && cursor.position().is_none());
    _ = run.cancel();
    assert_eq!(synced(folder.path()), [0; 8]);
    assert_eq!(replay(&small_log(folder.path())).unwrap().0, Vec::from_iter(0..=200));
}

/// How many bytes this thread has passed to write calls.
fn bytes_written() -> usize {
    let figures = fs::read_to_string("/proc/thread-self/io").unwrap();
    figures.lines().find_map(|line| line.strip_prefix("wchar: ")).unwrap().parse().unwrap()
}

#[test]
fn what_a_failed_sync_may_have_left_in_the_cache_alone_is_written_again_at_the_next_open() {
    let folder = folder();
    let log = WalOptions { max_bytes: 1 << 20, ..small_log(folder.path()) };
    let mut run = LoggedRun::open(&log, [LimitedSink::down().egress("out")]).unwrap();
    run.publish(0..2000).unwrap();
    run.publisher.push(delivery([2000], Ack::none())).unwrap();
    where_it_fails(libc::SYS_fsync, || run.publisher.flush()).unwrap_err();
    _ = run.cancel();
    let written_at_open = || {
        let before = bytes_written();
        let run = LoggedRun::open(&log, [LimitedSink::down().egress("out")]).unwrap();
        let written = bytes_written() - before;
        _ = run.cancel();
        written
    };
    let (first, second) = (written_at_open(), written_at_open());
    let segments: usize = files(folder.path(), ".wal").iter().map(|path| fs::read(path).unwrap().len()).sum();
    assert!(segments > 100_000 && first >= segments && second < 200, "{segments}, {first}, {second}");
    assert_eq!(replay(&log).unwrap().0, Vec::from_iter(0..=2000));
}
