use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use millpond::stream::{DecodeSettings, StreamSettings};
use millpond_connectors::kafka;
use millpond_connectors::source::SourceOptions;
use millpond_core::FlushReason::{Close, Conflict, Size, Timer};
use millpond_core::{Ack, Cursor, Error, ErrorKind, OnConflict, metadata};

use crate::stream_rig::{NEVER, Pipe, Rig, chunk, memory, numbered, settings, wait_until};

const SOON: Duration = Duration::from_millis(20);

fn split(settings: StreamSettings) -> StreamSettings {
    StreamSettings {
        decode: Some(DecodeSettings { on_conflict: OnConflict::Split, ..Default::default() }),
        ..settings
    }
}

/// For a stream whose source the test brings.
fn batching(count: usize, timeout: Duration) -> StreamSettings {
    settings(SourceOptions::Stdin, count, timeout)
}

fn numbers(rig: &Rig, column: &str) -> Vec<i64> {
    rig.output
        .batches()
        .iter()
        .flat_map(|batch| batch[column].as_primitive::<Int64Type>().values().to_vec())
        .collect()
}

#[test]
fn batches_have_exactly_count_rows_in_order_and_the_end_drains_the_rest() {
    let rig = Rig::new(false);
    let (outcome, report) = rig.run(settings(memory(numbered(25)), 10, NEVER));
    assert_eq!(rig.output.sizes(), [(10, Size), (10, Size), (5, Close)]);
    assert_eq!(numbers(&rig, "n"), Vec::from_iter(0..25));
    assert!(outcome.is_ok() && report.is_complete() && rig.warnings.lock().is_empty());
    assert_eq!(rig.output.syncs(), 1, "by default a sink is left to fill its file");
}

#[test]
fn without_the_decoder_messages_are_opaque() {
    let rig = Rig::new(false);
    rig.run(StreamSettings::new(memory(["not JSON", "{ }"]))).0.unwrap();
    let values = rig.output.batches()[0][metadata::OPAQUE_COLUMN].clone();
    assert_eq!(Vec::from_iter(values.as_binary::<i32>().iter().flatten()), [&b"not JSON"[..], b"{ }"]);
}

#[test]
fn three_rows_then_silence_are_written_at_the_timeout_and_stop_ends_the_wait_for_more() {
    let (rig, mut pipe) = (Rig::new(false), Pipe::new());
    let stream = rig.start(settings(pipe.input(), 1000, SOON));
    pipe.write("{}\n{}\n{}\n{\"half");
    wait_until("the timeout's batch", || rig.output.sizes() == [(3, Timer)]);
    rig.control.stop();
    assert_eq!((rig.finish(stream).0, rig.control.bytes_read()), (Ok(()), 15));
    assert!(rig.warnings.lock()[0].contains("inside line 4; its first 6 bytes"));
}

#[test]
fn a_steady_flow_under_the_count_makes_a_batch_per_timeout_and_not_per_row() {
    let (rig, mut pipe, start) = (Rig::new(false), Pipe::new(), Instant::now());
    let stream = rig.start(settings(pipe.input(), 1_000_000, SOON));
    let mut sent = 0;
    while rig.output.sizes().len() < 10 {
        pipe.write("{}\n");
        sent += 1;
        std::thread::sleep(SOON / 10);
    }
    drop(pipe);
    rig.finish(stream).0.unwrap();
    assert_eq!(rig.output.rows(), sent);
    assert!(SOON * (rig.output.sizes().len() as u32 - 1) <= start.elapsed());
}

#[test]
fn a_count_above_the_window_keeps_moving_on_the_timer_with_one_warning() {
    let rig = Rig::new(false);
    let (outcome, report) =
        rig.run(StreamSettings { window: 10, ..settings(memory(numbered(35)), 100, SOON) });
    // The end of the source and the timer race for the last batch.
    let sizes = rig.output.sizes();
    assert!(matches!(sizes[..], [(10, Timer), (10, Timer), (10, Timer), (5, Close | Timer)]), "{sizes:?}");
    assert!(outcome.is_ok() && report.is_complete() && rig.output.syncs() == 4);
    let warnings = rig.warnings.lock();
    assert!(
        warnings.len() == 1 && warnings[0].contains("count (100)") && warnings[0].contains("window (10)")
    );
}

#[test]
fn rejected_lines_move_through_a_full_window_too() {
    let rig = Rig::new(true);
    let lines = (0..30).map(|n| if n % 3 == 0 { "{}" } else { "bad" });
    let (_, report) = rig.run(StreamSettings { window: 4, ..settings(memory(lines), 2, SOON) });
    assert_eq!((report.egress[0].delivered, report.rejected, rig.errors.rows()), (10, 20, 20));
}

#[test]
fn stop_writes_a_partial_batch_and_cancel_aborts_it_with_one_warning() {
    for cancel in [false, true] {
        let (rig, (settled, outcomes)) = (Rig::new(true), crossbeam_channel::unbounded());
        let (chunks, _, stream) = rig.start_chunks(batching(100, NEVER));
        chunks
            .send(chunk(
                1,
                &["{}", "{}", "bad"],
                Ack::on_settled(move |outcome| settled.send(outcome).unwrap()),
            ))
            .unwrap();
        wait_until("the line after the held rows", || rig.errors.rows() == 1);
        if cancel {
            rig.control.cancel()
        } else {
            rig.control.stop()
        }
        let expected = cancel.then_some(ErrorKind::Cancelled);
        assert_eq!(rig.finish(stream).0.err().map(|error| error.kind()), expected);
        assert_eq!(
            Vec::from_iter(outcomes.iter().map(|outcome| outcome.err().map(|error| error.kind()))),
            [expected]
        );
        assert_eq!((rig.output.rows(), rig.warnings.lock().len()), if cancel { (0, 1) } else { (2, 0) });
    }
}

#[test]
fn a_stuck_sink_pauses_the_source_and_cancel_ends_the_wait() {
    let (release, stuck) = crossbeam_channel::unbounded::<()>();
    let rig = Rig::checking(false, move |_| stuck.recv().or(Ok(())));
    let (chunks, pauses, stream) = rig.start_chunks(batching(1, NEVER));
    (0..100).for_each(|line| chunks.send(chunk(line, &["{}"], Ack::none())).unwrap());
    wait_until("pauses", || *pauses.lock() >= 2);
    assert!(chunks.len() > 85, "it read {} chunks ahead", 100 - chunks.len());
    rig.control.cancel();
    wait_until("the stream's end", || stream.is_finished());
    drop(release);
    assert_eq!(rig.finish(stream).0.unwrap_err().kind(), ErrorKind::Cancelled);
}

#[test]
fn a_failed_write_stops_an_idle_stream_with_the_cursor_before_it() {
    let rig =
        Rig::checking(false, |write| if write == 2 { Err(Error::fatal("the disk broke")) } else { Ok(()) });
    let (chunks, _, stream) = rig.start_chunks(StreamSettings { window: 2, ..batching(2, NEVER) });
    let cursor = Cursor::new();
    (1..=2).for_each(|n| chunks.send(chunk(n, &["{}", "{}"], cursor.track(n))).unwrap());
    assert!(rig.finish(stream).0.unwrap_err().message().contains("the disk broke"));
    assert_eq!(cursor.position(), Some(1));
}

#[test]
fn a_chunk_commits_once_all_its_rows_and_its_rejected_lines_are_confirmed() {
    let (rig, cursor) = (Rig::new(true), Cursor::new());
    let (chunks, _, stream) = rig.start_chunks(batching(1, NEVER));
    chunks.send(chunk(1, &[numbered(5000), vec!["bad".into()]].concat(), cursor.track(7))).unwrap();
    wait_until("every write", || rig.errors.rows() == 1 && rig.output.rows() == 5000);
    assert_eq!(cursor.position(), None);
    drop(chunks);
    rig.finish(stream).0.unwrap();
    assert_eq!(cursor.position(), Some(7));
}

#[test]
fn a_source_s_own_columns_stay_beside_their_messages() {
    let rig = Rig::new(true);
    let (chunks, _, stream) = rig.start_chunks(batching(10, NEVER));
    let mut messages = chunk(1, &[r#"{"n":1}"#, "bad"], Ack::none());
    messages.push(None, 3, usize::MAX);
    let offsets: ArrayRef = Arc::new(Int64Array::from(vec![10, 11, 12]));
    messages.columns = Some(RecordBatch::try_from_iter([("offset", offsets)]).unwrap());
    chunks.send(messages).unwrap();
    drop(chunks);
    rig.finish(stream).0.unwrap();
    assert_eq!((numbers(&rig, "offset"), rig.output.batches()[0]["n"].null_count()), (vec![10, 12], 1));
}

#[test]
fn a_message_with_the_name_of_a_source_s_column_is_rejected_alone_and_the_others_keep_their_text() {
    let mut kafka = kafka::KafkaSourceOptions::default();
    kafka.columns = vec![kafka::MetadataColumn::Offset];
    let rig = Rig::new(true);
    let stream = StreamSettings { keeps_text: true, ..settings(SourceOptions::Kafka(kafka), 10, NEVER) };
    let (chunks, _, stream) = rig.start_chunks(stream);
    let lines =
        [r#"{"n":null}"#, r#"{"m":1,"kafka_\u006fffset":7}"#, r#"{"m":{"kafka_offset":0.10}}"#, "{ }"];
    let mut messages = chunk(1, &lines, Ack::none());
    messages.push(None, 5, usize::MAX);
    let offsets: ArrayRef = Arc::new(Int64Array::from(vec![Some(1), Some(2), None, Some(4), Some(5)]));
    messages.columns = Some(RecordBatch::try_from_iter([("kafka_offset", offsets)]).unwrap());
    chunks.send(messages).unwrap();
    drop(chunks);
    rig.finish(stream).0.unwrap();
    let expected =
        [r#"{"n":null,"kafka_offset":1}"#, lines[2], r#"{ "kafka_offset":4}"#, r#"{"kafka_offset":5}"#];
    assert_eq!(Vec::from_iter(rig.output.json().lines()), expected);
    assert_eq!((rig.rejected_lines(), rig.output.batches()[0].num_columns()), (vec![2], 3));
}

#[test]
fn rows_in_the_batcher_widen_with_their_column_but_never_round() {
    let rig = Rig::new(true);
    let (chunks, _, stream) = rig.start_chunks(batching(100, NEVER));
    let lines = [
        r#"{"a":1,"b":9007199254740993,"c":null}"#,
        r#"{"a":2}"#,
        r#"{"a":2.5,"c":"x"}"#,
        r#"{"b":0.5}"#,
        r#"{"a":3}"#,
    ];
    (1..).zip(lines).for_each(|(n, line)| chunks.send(chunk(n, &[line], Ack::none())).unwrap());
    drop(chunks);
    rig.finish(stream).0.unwrap();
    assert_eq!((rig.output.sizes(), rig.rejected_lines()), (vec![(4, Close)], vec![4]));
    assert_eq!(rig.output.batches()[0]["a"].as_primitive::<Float64Type>().values(), &[1.0, 2.0, 2.5, 3.0]);
    assert_eq!(numbers(&rig, "b")[0], 9007199254740993);
}

#[test]
fn without_error_output_a_bad_line_stops_the_stream_after_the_rows_before_it() {
    for (bad, kind) in [(r#"{"n":"x"}"#, ErrorKind::Conflict), ("{", ErrorKind::Invalid)] {
        let rig = Rig::new(false);
        let (outcome, report) =
            rig.run(settings(memory([r#"{"n":1}"#, bad, r#"{"n":2.5,"m":1}"#]), 100, NEVER));
        let error = outcome.unwrap_err();
        assert!(error.kind() == kind && error.message().starts_with("memory, line 2: "), "{error}");
        assert_eq!((numbers(&rig, "n"), report.egress[0].delivered), (vec![1], 1));
    }
}

#[test]
fn a_bad_line_lets_its_chunk_commit_up_to_there_once_the_rows_before_it_are_confirmed() {
    let (rig, cursor, stopped_at) = (Rig::new(false), Cursor::new(), Arc::default());
    let (chunks, _, stream) = rig.start_chunks(batching(100, NEVER));
    for (first, lines) in [(10, ["{}", "{}", "{}"]), (13, ["{}", "bad", "{}"]), (16, ["{}", "{}", "{}"])] {
        let mut chunk = chunk(first, &lines, cursor.track(first + 3));
        chunk.stopped_at = Some(Arc::clone(&stopped_at));
        // The stream may have ended before the last.
        let _ = chunks.send(chunk);
    }
    wait_until("the stream's end", || stream.is_finished());
    assert_eq!(cursor.position(), None);
    assert_eq!(rig.finish(stream).1.egress[0].delivered, 4);
    assert_eq!((cursor.position(), stopped_at.get()), (Some(16), Some(&14)));
}

#[test]
fn split_starts_a_batch_at_each_conflict_and_warns_once_per_column() {
    let rig = Rig::new(false);
    let lines = [r#"{"a":1}"#, r#"{"a":2}"#, r#"{"a":"x"}"#, r#"{"a":3}"#];
    rig.run(split(settings(memory(lines), 100, NEVER))).0.unwrap();
    assert_eq!(
        (rig.output.sizes(), rig.warnings.lock().len()),
        (vec![(2, Conflict), (1, Conflict), (1, Close)], 1)
    );
}

#[test]
fn batches_and_rejected_lines_depend_on_neither_threads_nor_grouping() {
    const VALUES: [&str; 8] =
        ["-1", "0.5", "9007199254740993", "18446744073709551615", "\"x\"", "[1]", "null", "}"];
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let lines = Vec::from_iter((0..400).map(|n| {
            let value = VALUES.get(random.usize(..120)).unwrap_or(&"7");
            format!(r#"{{"n":{n},"k{}":{value}}}"#, random.usize(..=n / 80))
        }));
        let mut run = |thread_num, largest_group| {
            let (rig, settings) = (Rig::new(true), StreamSettings { thread_num, ..batching(1000, NEVER) });
            let (chunks, _, stream) =
                rig.start_chunks(if seed % 2 == 0 { settings } else { split(settings) });
            let mut done = 0;
            while done < lines.len() {
                let end = lines.len().min(done + random.usize(1..=largest_group));
                chunks.send(chunk(done as u64 + 1, &lines[done..end], Ack::none())).unwrap();
                done = end;
            }
            drop(chunks);
            rig.finish(stream).0.unwrap();
            (rig.output.batches(), rig.rejected())
        };
        let expected = run(1, 1_000_000);
        assert!(expected.0.len() + expected.1.len() > 1, "seed {seed} has no conflict");
        for (thread_num, largest_group) in [(1, 5), (2, 1), (3, 40), (8, 7)] {
            assert_eq!(run(thread_num, largest_group), expected, "seed {seed}, {thread_num} threads");
        }
    }
}

#[test]
fn the_webhooks_lose_five_lines_to_rejects_or_stop_at_the_first_or_split() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/github_webhooks.ndjson");
    if !path.exists() {
        assert!(std::env::var_os("CI").is_none(), "CI needs {}", path.display());
        return eprintln!("skipped: {} is absent", path.display());
    }
    let webhooks = settings(SourceOptions::File { paths: vec![path.display().to_string()] }, 65_536, NEVER);

    let rig = Rig::new(true);
    assert_eq!(rig.run(webhooks.clone()).1.egress[0].delivered, 129);
    assert_eq!(rig.rejected_lines(), [72, 102, 103, 104, 128]);
    let (_, error, raw) = &rig.rejected()[1];
    assert!(error.contains("`repository.created_at` is Utf8, but this value is Int64"), "{error}");
    assert_eq!(Some(raw.as_str()), std::fs::read_to_string(&path).unwrap().lines().nth(101));

    let (outcome, report) = Rig::new(false).run(webhooks.clone());
    assert!(outcome.unwrap_err().message().contains("line 72: ") && report.egress[0].delivered == 71);
    assert_eq!(Rig::new(false).run(split(webhooks)).1.egress[0].delivered, 134);
}
