//! A log of each format version, as its first release wrote it. Every later release reads them all.
//! Never write these files again: add a folder for a new version.

use std::time::SystemTime;

use arrow_array::BinaryArray;
use millpond_connectors::json::json_lines;

use super::*;

const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/wal-v1");
const VERSION_2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/wal-v2");

#[derive(Row)]
struct Everything<'a> {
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

/// One egress has confirmed the first two records, and the other nothing.
fn write(folder: &Path) {
    let (half, mut options, mut settings) =
        (Out::down().allowing(2), Options::default(), SimulationSettings::default());
    (settings.factor, settings.lag_monitor_interval) = (0.0, None);
    settings.logical_start_time = Time::parse("2026-01-01T09:00:00+09:00", Time::now()).unwrap();
    options.simulation = Some(settings);
    let mut egresses = [half.egress("half"), when(Out::down().egress("none"), "id is null or id != 11")];
    egresses[0].batching.batch_size = 2;
    let mut run = Host::with(&small(folder), egresses, options).unwrap();
    run.publish([1]).unwrap();
    run.publisher.push(delivery(10..13, Ack::none())).unwrap();
    let layout = run.pipeline.layout("everything").unwrap();
    for (small, note) in [(Some(-7), None), (None, Some("a \"note\""))] {
        let at = SystemTime::UNIX_EPOCH + Duration::from_secs(86_400);
        let row = Everything {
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
    simulation.publish_event("order", &Note { id: 2, text: text_of(2) }).unwrap();
    simulation.publish_telemetry("load", 0.75).unwrap();
    drop(simulation);
    _ = run.cancel();
}

fn read(folder: &Path) -> String {
    let outs = [Out::up(), Out::up()];
    let run = Host::open(&small(folder), [outs[0].egress("half"), outs[1].egress("none")]).unwrap();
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
    assert_eq!(read(today.path()), expected);
}
