//! Appended and rolled files of JSON lines.

use std::fs;
use std::process::Command;

use super::*;

#[test]
fn rows_of_several_tables_keep_their_publish_order() {
    let fixture = SinkFixture::new();
    let mut running = fixture.run_with(fixture.jsonl("out.ndjson", |_| {}), |_| {});
    for id in 0..300 {
        running.push(["a", "b", "c"][id as usize % 3], ids(2 * id..2 * id + 2));
    }
    running.finish();
    assert_eq!(fixture.ids(), Vec::from_iter(0..600));
}

#[test]
fn appending_keeps_a_last_line_that_had_no_newline() {
    let fixture = SinkFixture::new();
    fs::write(fixture.path("out"), r#"{"id":0}"#).unwrap();
    fixture.write(fixture.jsonl("out", |_| {}), [ids(1..2)]);
    fixture.write(fixture.jsonl("out", |_| {}), [ids(2..3)]);
    assert_eq!(fs::read_to_string(fixture.path("out")).unwrap(), "{\"id\":0}\n{\"id\":1}\n{\"id\":2}\n");
}

#[test]
fn appended_rows_are_confirmed_unasked_and_follow_a_rotation() {
    let fixture = SinkFixture::new();
    let mut running = fixture.run(fixture.jsonl("b", |_| {}));
    running.push("t", ids(0..2));
    wait_until(|| running.stats().delivered == 2);
    fs::rename(fixture.path("b"), fixture.path("a")).unwrap();
    running.push("t", ids(2..5));
    running.finish();
    assert_eq!(fixture.rows_per_file(), [2, 3]);
}

#[test]
fn a_fifo_stays_open_across_barriers() {
    let fixture = SinkFixture::new();
    let fifo = fixture.path("fifo");
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    let mut running = fixture.run(fixture.jsonl("fifo", |_| {}));
    let reader = std::thread::spawn(move || read(&fifo).len());
    running.push("t", noise(0..3000));
    running.publisher.flush().unwrap();
    running.push("t", ids(0..1));
    running.finish();
    assert_eq!(reader.join().unwrap(), 3001);
}

#[test]
fn a_rolled_file_is_invisible_and_unconfirmed_until_it_is_whole() {
    let fixture = SinkFixture::new();
    let mut running = fixture.run(fixture.jsonl("lake/", |_| {}));
    running.push("t", ids(0..3));
    wait_until(|| fixture.open_files() == 1);
    assert_eq!((fixture.files().len(), running.stats().delivered), (0, 0));
    running.publisher.flush().unwrap();
    assert_eq!((fixture.ids(), fixture.open_files(), running.stats().delivered), (vec![0, 1, 2], 0, 3));
}

#[test]
fn a_flush_that_spans_files_is_confirmed_only_with_the_last_of_them() {
    let fixture = SinkFixture::new();
    let mut running = fixture.run(fixture.jsonl("lake/", |options| options.rolling.max_file_rows = Some(4)));
    running.push("t", ids(0..3));
    running.push("t", ids(3..9));
    // The files get their names before their folder is synced, and only then is a flush confirmed.
    wait_until(|| fixture.files().len() == 2 && fixture.open_files() == 1 && running.stats().delivered > 0);
    assert_eq!(running.stats().delivered, 3);
    running.finish();
    assert_eq!((fixture.rows_per_file(), fixture.ids()), (vec![4, 4, 1], Vec::from_iter(0..9)));
}

#[test]
fn files_roll_by_size_within_a_line_of_the_limit() {
    let fixture = SinkFixture::new();
    fixture
        .write(fixture.jsonl("lake/", |options| options.rolling.max_file_bytes = 200_000), [noise(0..9000)]);
    let sizes: Vec<_> = fixture.files().iter().map(|file| file.metadata().unwrap().len()).collect();
    assert!(sizes.len() == 4 && sizes[..3].iter().all(|size| (200_000..200_080).contains(size)), "{sizes:?}");
    assert_eq!(fixture.ids(), Vec::from_iter(0..9000));
}

#[test]
fn a_file_rolls_by_age_with_no_further_call() {
    let fixture = SinkFixture::new();
    let sink = fixture.jsonl("lake/", |options| options.rolling.max_file_age = Duration::from_millis(20));
    let mut running = fixture.run(sink);
    running.push("t", ids(0..3));
    wait_until(|| running.stats().delivered == 3);
    assert_eq!(fixture.rows_per_file(), [3]);
}

#[test]
fn cancelling_leaves_no_unfinished_file() {
    let fixture = SinkFixture::new();
    let mut running = fixture.run(fixture.jsonl("lake/", |_| {}));
    running.push("t", ids(0..3));
    wait_until(|| fixture.open_files() == 1);
    assert_eq!(running.pipeline.cancel().unwrap().egress[0].delivered, 0);
    wait_until(|| fixture.open_files() == 0);
    assert!(fixture.files().is_empty());
}
