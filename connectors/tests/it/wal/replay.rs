//! The records that a run leaves in the log, and what the next run does with them.

use std::os::unix::fs::PermissionsExt;

use millpond_connectors::wal::SyncMode;

use super::*;

#[test]
fn a_run_that_delivers_all_leaves_nothing() {
    for sync in [SyncMode::Periodic, SyncMode::GroupCommit, SyncMode::PerEntry] {
        let (folder, out) = (folder(), LimitedSink::up());
        let log = WalOptions { sync, ..small_log(folder.path()) };
        let mut run = LoggedRun::open(&log, [out.egress("out")]).unwrap();
        run.publish(0..3005).unwrap();
        run.publisher.flush().unwrap();
        assert_eq!(out.ids(), Vec::from_iter(0..3005));
        assert_eq!(replay(&small_log(restore(&image(folder.path())).path())).unwrap().0, [0u64; 0]);
        assert!(run.close().is_complete());
        assert_eq!(files(folder.path(), ""), [folder.path().join("lock")]);
    }
}

#[test]
fn each_egress_is_given_what_it_has_not_confirmed_before_its_new_records() {
    let (folder, done, behind) = (folder(), LimitedSink::up(), LimitedSink::down().allowing(20));
    let log = small_log(folder.path());
    let mut run =
        LoggedRun::open(&log, [done.egress("done"), when(behind.egress("behind"), "id != 30")]).unwrap();
    run.publish(0..15).unwrap();
    // The second egress stops in the middle of this delivery.
    run.publisher.push(delivery(15..35, Ack::none())).unwrap();
    run.publish(35..40).unwrap();
    wait_until(|| run.pipeline.stats().egress.iter().map(|line| line.delivered).eq([40, 20]));
    let report = run.cancel();
    assert_eq!((report.egress[0].retained, report.egress[1].retained, report.is_complete()), (0, 19, false));

    // The log has the routing, so the egresses' new order and new `when` do not apply to old records.
    let (done, behind) = (LimitedSink::up(), LimitedSink::up());
    let mut run =
        LoggedRun::open(&log, [when(behind.egress("behind"), "id >= 40"), done.egress("done")]).unwrap();
    run.publish(40..45).unwrap();
    let report = run.close();
    assert_eq!(
        (done.ids(), behind.ids()),
        (Vec::from_iter(40..45), Vec::from_iter((20..45).filter(|&id| id != 30)))
    );
    assert_eq!(
        (report.published, report.egress[0].replayed, report.egress[0].accepted, report.egress[1].replayed),
        (5, 19, 24, 0)
    );
}

#[test]
fn what_a_failed_sink_held_is_replayed_to_a_healthy_one() {
    let folder = folder();
    let mut run = LoggedRun::open(
        &small_log(folder.path()),
        [EgressOptions::new("out", sink_fn(|_| Err(Error::fatal("broken"))))],
    )
    .unwrap();
    run.publish(0..50).unwrap();
    assert_eq!(run.close().egress[0].retained, 50);
    assert!(run.warnings.lock()[0].contains("stays in the log"));
    assert_eq!(replay(&small_log(folder.path())).unwrap().0, Vec::from_iter(0..50));
}

#[test]
fn an_egress_that_is_gone_is_an_error_that_says_what_to_do() {
    let folder = folder();
    leave_backlog(&small_log(folder.path()), 7);
    let error =
        LoggedRun::open(&small_log(folder.path()), [LimitedSink::up().egress("other")]).err().unwrap();
    assert!(
        ["7 records", "\"out\"", "wal drain", "type: drop"]
            .iter()
            .all(|words| error.message().contains(words)),
        "{error}"
    );
    assert_eq!(replay(&small_log(folder.path())).unwrap().0.len(), 7);
    assert!(LoggedRun::open(&small_log(folder.path()), [LimitedSink::up().egress("other")]).is_ok());
}

#[test]
fn the_folder_is_private_and_takes_one_pipeline_at_a_time() {
    let parent = folder();
    let log = small_log(&parent.path().join("new/wal"));
    let mut run = LoggedRun::open(&log, [LimitedSink::down().egress("out")]).unwrap();
    run.publish([0]).unwrap();
    assert!(replay(&log).unwrap_err().message().contains("in use"));
    wait_until(|| log.path.join("reserve").exists());
    let paths = files(&log.path, "");
    assert_eq!(paths.len(), 4);
    assert!(
        paths
            .iter()
            .chain([&log.path])
            .all(|path| path.metadata().unwrap().permissions().mode() & 0o077 == 0)
    );
    _ = run.cancel();
    assert_eq!(replay(&log).unwrap().0, [0]);
}

#[test]
fn a_delivery_is_committed_once_the_log_is_synced_whatever_its_sink_does() {
    for sync in [SyncMode::Periodic, SyncMode::GroupCommit] {
        let (folder, cursor) = (folder(), Cursor::new());
        let mut run = LoggedRun::open(
            &WalOptions { sync, ..small_log(folder.path()) },
            [LimitedSink::down().egress("out")],
        )
        .unwrap();
        run.publisher.push(delivery(0..3, cursor.track(3))).unwrap();
        assert_eq!(cursor.position(), (sync == SyncMode::GroupCommit).then_some(3));
        run.pipeline.request_sync();
        wait_until(|| cursor.position() == Some(3));
        assert_eq!(run.cancel().egress[0].retained, 3);
    }
}

#[test]
fn a_host_may_change_a_columns_type_between_runs() {
    #[derive(Row)]
    struct Changed {
        id: u64,
        text: bool,
    }
    let (folder, out) = (folder(), LimitedSink::up());
    leave_backlog(&small_log(folder.path()), 3);
    let mut run = LoggedRun::open(&small_log(folder.path()), [out.egress("out")]).unwrap();
    run.publisher.publish(&run.pipeline.layout("notes").unwrap(), &Changed { id: 3, text: true }).unwrap();
    _ = run.close();
    assert_eq!(out.ids(), [0, 1, 2, 3]);
}

#[test]
fn many_threads_keep_their_order_and_short_lived_publishers_share_tracks() {
    for sync in [SyncMode::Periodic, SyncMode::GroupCommit] {
        let (folder, out) = (folder(), LimitedSink::up());
        let run =
            LoggedRun::open(&WalOptions { sync, ..small_log(folder.path()) }, [out.egress("out")]).unwrap();
        let (pipeline, layout) = (&run.pipeline, &run.pipeline.layout("notes").unwrap());
        let host = |thread: u64| {
            for round in 0..20 {
                let mut publisher = pipeline.publisher().unwrap();
                let notes = (0..33)
                    .map(|n| 4 * (33 * round + n) + thread)
                    .map(|id| NoteRow { id, text: text_of(id) });
                publisher.publish_many(layout, &Vec::from_iter(notes)).unwrap();
                publisher.flush().unwrap();
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|thread| drop(scope.spawn(move || host(thread)))));
        assert!(files(folder.path(), ".cursors").len() <= 4);
        _ = run.close();
        (0..4).for_each(|thread| {
            assert!(out.ids().into_iter().filter(|id| id % 4 == thread).eq((0..660).map(|n| 4 * n + thread)))
        });
    }
}

#[test]
fn a_simulation_gives_the_same_batches_with_a_log_as_without() {
    let batches = |log: Option<&Path>| {
        let (out, mut options, mut settings) =
            (LimitedSink::up(), Options::default(), SimulationOptions::default());
        (settings.pace, settings.lag_monitor_interval, settings.logical_start_time) =
            (false, None, Time { nanos: 0, offset: Some(3600) });
        let mut egress = out.egress("out");
        egress.batching.flush_interval = Some(Duration::from_secs(1));
        (options.simulation, options.egress, options.log) =
            (Some(settings), vec![egress], Logger::new(|_, _| ()));
        options.wal = log.map(|path| wal::open(&small_log(path), vec!["out".into()], &options.log).unwrap());
        let pipeline = Pipeline::open(options).unwrap();
        let mut simulation = pipeline.simulation().unwrap();
        for id in 0..200u64 {
            simulation.advance_to(if id < 100 { id as f64 / 32.0 } else { id as f64 - 90.5 }).unwrap();
            match id % 3 {
                0 => simulation.publish_event("é", &NoteRow { id, text: text_of(id) }),
                1 => simulation.publish_event("", Json("[1]")),
                _ => simulation.publish_telemetry("load", 0.5),
            }
            .unwrap();
        }
        assert_eq!(pipeline.close().unwrap().egress[0].timer_warnings, 1);
        let flushes = out.flushes.lock();
        Vec::from_iter(flushes.iter().map(|flush| {
            (
                flush.at(),
                flush.reason(),
                Vec::from_iter(flush.tables().iter().map(|table| table.batch.clone())),
            )
        }))
    };
    assert_eq!(batches(Some(folder().path())), batches(None));
}

#[test]
fn a_delivery_as_deep_as_json_may_be_is_replayed_and_a_far_deeper_one_is_refused() {
    let nested = |depth: usize| {
        let wrap = |batch, _| {
            let member: ArrayRef = Arc::new(arrow_array::StructArray::from(batch));
            RecordBatch::try_from_iter([("a", member)]).unwrap()
        };
        (1..depth).fold(delivery([7], Ack::none()).batch, wrap)
    };
    let push = move || {
        let (folder, out) = (folder(), LimitedSink::up());
        let mut run = LoggedRun::open(&small_log(folder.path()), [out.egress("out")]).unwrap();
        run.publisher.push(Delivery::new("deep", nested(256), Ack::none())).unwrap();
        let refused = run.publisher.push(Delivery::new("deep", nested(310), Ack::none())).unwrap_err();
        assert!(refused.error.message().contains("nest past the limit"), "{refused}");
        assert!(run.close().is_complete());
        assert_eq!(out.flushes.lock()[0].tables()[0].batch, nested(256));
    };
    std::thread::Builder::new().stack_size(16 << 20).spawn(push).unwrap().join().unwrap();
}

#[test]
fn a_delivery_is_committed_by_the_timed_sync_and_by_a_flush() {
    for interval in [Duration::from_millis(5), HOUR] {
        let (folder, cursor) = (folder(), Cursor::new());
        let log = WalOptions { sync_interval: interval, ..small_log(folder.path()) };
        let mut run = LoggedRun::open(&log, [LimitedSink::up().egress("out")]).unwrap();
        run.publisher.push(delivery(0..3, cursor.track(3))).unwrap();
        if interval == HOUR {
            run.publisher.flush().unwrap();
        } else {
            wait_until(|| cursor.position().is_some());
        }
        assert_eq!(cursor.position(), Some(3));
    }
}

#[test]
fn a_cursor_file_that_cannot_be_written_for_a_while_stops_nothing() {
    let (folder, out) = (folder(), LimitedSink::up());
    let mut run = LoggedRun::open(&small_log(folder.path()), [out.egress("out")]).unwrap();
    run.publish([0]).unwrap();
    let cursors = files(folder.path(), ".cursors").remove(0);
    fs::remove_file(&cursors).and_then(|()| fs::create_dir(&cursors)).unwrap();
    run.publish(1..200).unwrap();
    run.publisher.flush().unwrap();
    run.sync();
    assert!(run.warnings.lock()[0].contains("will try again"));
    fs::remove_dir(&cursors).unwrap();
    run.publish(200..3000).unwrap();
    assert!(run.close().is_complete());
    assert_eq!((out.ids(), files(folder.path(), "").len()), (Vec::from_iter(0..3000), 1));
}

#[test]
fn the_logs_thread_has_ended_when_close_returns() {
    struct SignalOnDrop(std::sync::mpsc::Sender<()>);
    impl Drop for SignalOnDrop {
        fn drop(&mut self) {
            std::thread::sleep(Duration::from_millis(50));
            self.0.send(()).unwrap();
        }
    }
    thread_local!(static SIGNAL: std::cell::OnceCell<SignalOnDrop> = const { std::cell::OnceCell::new() });
    let (folder, (sender, ended)) = (folder(), std::sync::mpsc::channel());
    let signal = SignalOnDrop(sender);
    let mut run = LoggedRun::open(&small_log(folder.path()), [LimitedSink::up().egress("out")]).unwrap();
    // The log's thread settles this ack, and so gets a thread-local value that is dropped when it ends.
    let ack = Ack::on_settled(move |_| SIGNAL.with(|own| drop(own.set(signal))));
    run.publisher.push(delivery([0], ack)).unwrap();
    _ = run.close();
    assert_eq!(ended.try_recv(), Ok(()));
}
