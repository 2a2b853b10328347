//! Torn tails, damage, and kills in the middle of a step.

use super::*;

fn backlog_image(rows: u64) -> Vec<(PathBuf, Vec<u8>)> {
    let folder = folder();
    leave_backlog(&small_log(folder.path()), rows);
    image(folder.path())
}

fn segments(image: &[(PathBuf, Vec<u8>)]) -> Vec<usize> {
    (0..image.len())
        .filter(|&index| image[index].0.extension().is_some_and(|ending| ending == "wal"))
        .collect()
}

#[test]
fn a_tail_that_is_cut_or_zeroed_at_any_offset_leaves_the_sound_prefix() {
    let whole = backlog_image(75);
    let [_, last] = segments(&whole)[..] else { panic!("two segments were expected") };
    let mut most = 0;
    for offset in 0..whole[last].1.len() {
        let [cut, zeroed] = [offset, whole[last].1.len()].map(|len| {
            let mut image = whole.clone();
            image[last].1.truncate(offset);
            image[last].1.resize(len, 0);
            let (ids, warnings) = replay(&small_log(restore(&image).path())).unwrap();
            assert!(ids.iter().copied().eq(0..ids.len() as u64));
            assert!(
                ids.len() == 75
                    || warnings[0].contains("torn")
                        && warnings[0].contains(".wal at offset")
                        && warnings[0].contains("had been synced"),
                "{offset}: {warnings:?}"
            );
            ids.len()
        });
        assert!(most <= cut && cut <= zeroed && zeroed <= cut + 1, "at {offset}");
        most = cut;
    }
    assert_eq!(most, 74);
}

#[test]
fn a_tail_that_had_been_synced_and_is_gone_is_counted_and_makes_the_run_incomplete() {
    let mut cut = backlog_image(10);
    let segment = segments(&cut)[0];
    let synced_len = cut[segment].1.len();
    cut[segment].1.truncate(synced_len - 1);
    let (folder, out) = (restore(&cut), LimitedSink::up());
    assert!(!wal::inspect(folder.path()).unwrap().1);

    let run = LoggedRun::open(&small_log(folder.path()), [out.egress("out")]).unwrap();
    let error = run.pipeline.close().unwrap_err();
    // The last frame has a head of 28 bytes, a layout's number, an id, the end of a text, and that text.
    let last_frame = 28 + 4 + 8 + 4 + text_of(9).len();
    assert_eq!(error.report().unwrap().logs[0].lost_bytes, last_frame as u64);
    assert!(error.message().contains(&format!("at least {last_frame} synced bytes lost")), "{error}");
    assert_eq!(out.ids(), Vec::from_iter(0..9));

    // The loss is reported by the run that cuts the tail, and by no later one.
    assert!(LoggedRun::open(&small_log(folder.path()), [out.egress("out")]).unwrap().close().is_complete());
}

#[test]
fn a_torn_tail_that_was_never_synced_is_no_loss() {
    let folder = folder();
    let mut run = LoggedRun::open(&small_log(folder.path()), [LimitedSink::down().egress("out")]).unwrap();
    run.publish(0..10).unwrap();
    let mut torn = image(folder.path());
    _ = run.cancel();
    let segment = segments(&torn)[0];
    let last_byte = torn[segment].1.iter().rposition(|&byte| byte != 0).unwrap();
    torn[segment].1[last_byte] = 0;

    let (folder, out) = (restore(&torn), LimitedSink::up());
    let run = LoggedRun::open(&small_log(folder.path()), [out.egress("out")]).unwrap();
    assert!(run.close().is_complete() && run.warnings.lock()[0].contains("torn"));
    assert_eq!(out.ids(), Vec::from_iter(0..9));
}

#[test]
fn a_confirmed_segment_that_a_power_cut_brings_back_is_no_loss() {
    let (folder, out) = (folder(), LimitedSink::down());
    let mut run = LoggedRun::open(&small_log(folder.path()), [out.egress("out")]).unwrap();
    run.publish(0..150).unwrap();
    run.sync();
    let first_segment = files(folder.path(), ".wal").remove(0);
    let cursors = files(folder.path(), ".cursors").remove(0);
    // These links keep the two files, as they were last written, when close removes them.
    let survivor = super::folder();
    for path in [first_segment, cursors] {
        fs::hard_link(&path, survivor.path().join(path.file_name().unwrap())).unwrap();
    }
    let out = out.allowing(usize::MAX);
    assert!(run.close().is_complete());

    let run = LoggedRun::open(&small_log(survivor.path()), [out.egress("out")]).unwrap();
    assert!(run.close().is_complete());
    assert_eq!(*run.warnings.lock(), [""; 0]);
}

#[test]
fn damage_before_the_tail_is_an_error_with_its_place_and_nothing_is_deleted() {
    let whole = backlog_image(150);
    let numbers = segments(&whole);
    for (segment, offset) in
        numbers[..2].iter().flat_map(|&segment| (0..3900).step_by(37).map(move |offset| (segment, offset)))
    {
        let mut damaged = whole.clone();
        let Some(byte) = damaged[segment].1.get_mut(offset).filter(|_| !(8..12).contains(&offset)) else {
            continue;
        };
        *byte ^= 0x10;
        let folder = restore(&damaged);
        match replay(&small_log(folder.path())) {
            Err(error) => {
                assert!(
                    error.message().contains("damaged in") && error.message().contains(".wal at offset"),
                    "{error}"
                );
                assert_eq!((image(folder.path()), wal::inspect(folder.path()).unwrap().1), (damaged, false));
            }
            // The byte lay in the unused end of the segment.
            Ok((ids, _)) => assert_eq!(ids, Vec::from_iter(0..150)),
        }
    }
    for missing in &numbers[..2] {
        let mut image = whole.clone();
        image.remove(*missing);
        assert!(replay(&small_log(restore(&image).path())).unwrap_err().message().contains("damaged"));
    }
}

#[test]
fn salvage_keeps_every_sound_record_that_is_not_confirmed() {
    let folder = folder();
    let (log, out) = (small_log(folder.path()), LimitedSink::down().allowing(10));
    let mut run = LoggedRun::open(&log, [out.egress("out")]).unwrap();
    run.publish(0..150).unwrap();
    run.publisher.push(delivery(150..160, Ack::none())).unwrap();
    wait_until(|| run.pipeline.stats().egress[0].delivered == 10);
    _ = run.cancel();
    let path = files(folder.path(), ".wal").remove(1);
    let mut bytes = fs::read(&path).unwrap();
    bytes[2000] ^= 1;
    fs::write(&path, &bytes).unwrap();

    assert_eq!(wal::salvage(&log, &Logger::new(|_, _| ())).unwrap(), 1);
    let (ids, _) = replay(&log).unwrap();
    assert!(ids.len() == 149 && ids.is_sorted() && (ids[0], ids[148]) == (10, 159), "{ids:?}");
    assert_eq!(fs::read(path.with_extension("wal.damaged")).unwrap(), bytes);
}

#[test]
fn a_newer_version_is_an_error_and_nothing_is_deleted() {
    let whole = backlog_image(3);
    for file in (0..whole.len()).filter(|&file| whole[file].1.starts_with(b"MILLP")) {
        let mut newer = whole.clone();
        newer[file].1[8] = 3;
        let folder = restore(&newer);
        let error = replay(&small_log(folder.path())).unwrap_err();
        assert!(
            error.message().contains("version 3")
                && error.message().contains(newer[file].0.to_str().unwrap()),
            "{error}"
        );
        assert_eq!(image(folder.path()), newer);
    }
}

#[test]
fn a_kill_at_each_step_of_removing_segments_loses_nothing() {
    let (folder, out) = (folder(), LimitedSink::down());
    let mut run = LoggedRun::open(&small_log(folder.path()), [out.egress("out")]).unwrap();
    run.publish(0..300).unwrap();
    let before = image(folder.path());
    out.allowing(200);
    wait_until(|| run.pipeline.stats().egress[0].delivered == 200);
    _ = run.cancel();
    let after = image(folder.path());
    let is_cursors = |file: &(PathBuf, Vec<u8>)| file.0.extension().is_some_and(|ending| ending == "cursors");
    let removed = Vec::from_iter(
        before
            .iter()
            .filter(|file| file.1.starts_with(b"MILLPWAL") && after.iter().all(|kept| kept.0 != file.0)),
    );
    assert!(removed.len() >= 3);

    // The cursors are written first, and then each segment is removed. A power cut may undo any of the
    // removals.
    for kept in 0..1 << removed.len() {
        let mut image = after.clone();
        image.extend(
            removed
                .iter()
                .enumerate()
                .filter(|(index, _)| kept >> index & 1 == 1)
                .map(|(_, file)| (*file).clone()),
        );
        assert_eq!(
            replay(&small_log(restore(&image).path())).unwrap(),
            (Vec::from_iter(200..300), Vec::new())
        );
    }
    assert_eq!(replay(&small_log(restore(&before).path())).unwrap().0, Vec::from_iter(0..300));
    // If the cursor file is torn in the middle of its write, records are repeated and none is lost.
    let mut torn = after;
    torn.iter_mut().filter(|file| is_cursors(file)).for_each(|file| file.1[20] ^= 1);
    let (ids, _) = replay(&small_log(restore(&torn).path())).unwrap();
    assert!(ids[0] <= 200 && ids.iter().copied().eq(ids[0]..300));
}

#[test]
fn damage_to_what_publishers_had_synced_themselves_is_not_taken_for_a_torn_tail() {
    let folder = folder();
    let (sync, sync_interval) = (wal::SyncMode::GroupCommit, Duration::from_millis(5));
    let log = WalOptions { sync, sync_interval, ..small_log(folder.path()) };
    let mut run = LoggedRun::open(&log, [LimitedSink::down().egress("out")]).unwrap();
    (0..3).for_each(|_| run.publisher.push(delivery([0; 200], Ack::none())).unwrap());
    wait_until(|| {
        let mut killed = image(folder.path());
        let first = segments(&killed)[0];
        killed[first].1[1000] ^= 1;
        replay(&small_log(restore(&killed).path())).is_err_and(|error| error.message().contains("damaged"))
    });
    _ = run.cancel();
}
