//! Sample logs of each format version, as they were first written. Every later release must read them all.
//! Never write these files again. For a new version, add a folder: each test here copies the log that it writes to
//! the folder that `MILLPOND_KEEP_WAL_SAMPLE` names.

use std::time::SystemTime;

use arrow_array::BinaryArray;
use millpond_connectors::json::json_lines;
use millpond_core::position::{Ordinal, Position, SourceId, SourceKind, with_positions};

use super::*;

const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/wal-v1");
const VERSION_2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/wal-v2");
const VERSION_2_POSITIONS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/wal-v2-positions");

#[derive(Row)]
struct EveryFlatType<'a> {
    flag: bool,
    small: Option<i8>,
    count: u32,
    ratio: f32,
    at: SystemTime,
    text: &'a str,
    note: Option<&'a str>,
    blob: &'a [u8],
    json: Json<&'a str>,
}

/// Writes a log in which one egress has confirmed the first two records, and the other has confirmed none.
fn write(folder: &Path) {
    let (half, mut options, mut settings) =
        (LimitedSink::down().allowing(2), Options::default(), SimulationOptions::default());
    (settings.factor, settings.lag_monitor_interval) = (0.0, None);
    settings.logical_start_time = Time::parse("2026-01-01T09:00:00+09:00", Time::now()).unwrap();
    options.simulation = Some(settings);
    let mut egresses =
        [half.egress("half"), when(LimitedSink::down().egress("none"), "id is null or id != 11")];
    egresses[0].batching.batch_size = 2;
    let mut run = LoggedRun::with(&small_log(folder), egresses, options).unwrap();
    run.publish([1]).unwrap();
    run.publisher.push(delivery(10..13, Ack::none())).unwrap();
    let layout = run.pipeline.layout("everything").unwrap();
    for (small, note) in [(Some(-7), None), (None, Some("a \"note\""))] {
        let at = SystemTime::UNIX_EPOCH + Duration::from_secs(86_400);
        let row = EveryFlatType {
            flag: true,
            small,
            count: 4_000_000_000,
            ratio: 0.25,
            at,
            text: "café",
            note,
            blob: &[0, 255],
            json: Json("[1, {}]"),
        };
        run.publisher.publish(&layout, &row).unwrap();
    }
    let opaque: ArrayRef = Arc::new(BinaryArray::from_vec(vec![b"as it came"]));
    run.publisher
        .push(Delivery::new(
            "messages",
            RecordBatch::try_from_iter([("__value__", opaque)]).unwrap(),
            Ack::none(),
        ))
        .unwrap();
    wait_until(|| run.pipeline.stats().egress[0].delivered == 2);
    let mut simulation = run.pipeline.simulation().unwrap();
    simulation.advance_to(1.5).unwrap();
    simulation.publish_event("order", &NoteRow { id: 2, text: text_of(2) }).unwrap();
    simulation.publish_telemetry("load", 0.75).unwrap();
    drop(simulation);
    _ = run.cancel();
}

/// Drains a log, and returns the JSON lines that each egress gets.
fn read(folder: &Path) -> String {
    let outs = [LimitedSink::up(), LimitedSink::up()];
    let run = LoggedRun::open(&small_log(folder), [outs[0].egress("half"), outs[1].egress("none")]).unwrap();
    assert!(run.close().is_complete() && run.warnings.lock().is_empty());
    let mut lines = Vec::new();
    for out in outs {
        for flush in out.flushes.lock().iter() {
            lines.extend(json_lines(flush).unwrap());
        }
        lines.push(b'\n');
    }
    String::from_utf8(lines).unwrap()
}

#[test]
fn a_log_of_version_1_is_read_whole_and_so_is_one_of_today() {
    let expected = include_str!("../../wal-v1.expected");
    for stored in [VERSION_1, VERSION_2] {
        assert_eq!(read(restore(&image(stored.as_ref())).path()), expected);
    }
    let today = folder();
    write(today.path());
    keep_sample(today.path());
    assert_eq!(read(today.path()), expected);
}

fn keep_sample(folder: &Path) {
    if let Some(target) = std::env::var_os("MILLPOND_KEEP_WAL_SAMPLE") {
        for (name, bytes) in image(folder).iter().filter(|(_, bytes)| bytes.starts_with(b"MILLP")) {
            fs::write(Path::new(&target).join(name), bytes).unwrap();
        }
    }
}

/// Writes a log with deliveries that have positions in a Kafka partition and in a file, with rows that have
/// only their positions in the log, and with the barrier of a flush.
fn write_positions(folder: &Path) {
    let mut run = LoggedRun::open(&small_log(folder), [LimitedSink::down().egress("out")]).unwrap();
    let kafka = Position {
        source: SourceId::new(SourceKind::Kafka, &[b"group", b"topic"], 7),
        ordinal: Ordinal { epoch: 3, number: 1 << 40, part: 2 },
        checksum: 0,
    };
    let file = Position {
        source: SourceId::new(SourceKind::File, &[b"input.jsonl"], 1),
        ordinal: Ordinal::default().plus(5),
        checksum: u64::MAX - 1,
    };
    let mut positioned = delivery([1, 2], Ack::none());
    positioned.batch = with_positions(&positioned.batch, [kafka, file].iter()).unwrap();
    run.publisher.push(positioned).unwrap();
    run.publish([3]).unwrap();
    run.publisher.push(delivery([4], Ack::none())).unwrap();
    // The sink is down, so the flush only leaves its barrier in the log.
    run.publisher.set_timeout(Some(Duration::ZERO));
    run.publisher.flush().unwrap_err();
    _ = run.cancel();
}

/// Drains a log, and returns the reason of each flush, and the position of each row after it.
fn read_positions(folder: &Path) -> Vec<String> {
    let out = LimitedSink::up();
    assert!(LoggedRun::open(&small_log(folder), [out.egress("out")]).unwrap().close().is_complete());
    assert_eq!(out.ids(), [1, 2, 3, 4]);
    let mut lines = Vec::new();
    for flush in out.flushes.lock().iter() {
        lines.push(format!("{:?}", flush.reason()));
        flush.for_each_position(|run, Position { source, ordinal, checksum }| {
            for row in 0..run.rows as u64 {
                let Ordinal { epoch, number, part } = ordinal.plus(row);
                lines.push(format!("{source} epoch {epoch} number {number} part {part} checksum {checksum}"));
            }
        });
    }
    lines
}

#[test]
fn a_stored_log_gives_its_rows_the_positions_that_they_had_and_so_does_one_of_today() {
    let today = folder();
    write_positions(today.path());
    keep_sample(today.path());
    let of_today = read_positions(today.path());

    // A Delta table has recorded these texts, so a change to one would store its rows twice.
    let expected = fs::read_to_string(format!("{VERSION_2_POSITIONS}.expected")).unwrap();
    let stored = read_positions(restore(&image(VERSION_2_POSITIONS.as_ref())).path());
    assert_eq!(stored, Vec::from_iter(expected.lines()));

    // Each track has a random name, from which the id of its source is made.
    let without_track_id = |line: &String| match line.strip_prefix("log:") {
        Some(rest) => rest.split_once(':').unwrap().1.to_owned(),
        None => line.clone(),
    };
    assert_eq!(
        Vec::from_iter(of_today.iter().map(without_track_id)),
        Vec::from_iter(stored.iter().map(without_track_id))
    );
}
