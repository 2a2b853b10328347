//! Opens any bytes as a log's segment, and again with corrected checksums, so that the code behind
//! the checksums is reached. A refused log must be left unchanged, and an opened log's report must
//! add up.
#![no_main]

use std::fs;
use std::path::Path;

use millpond_connectors::wal::{self, WalOptions};
use millpond_core::{ErrorKind, Pipeline};
use millpond_fuzz::{CollectedBatches, folder, options, silent};
use xxhash_rust::xxh3::xxh3_64;

/// The first track of the sample log in the tests. A frame's checksum depends on its track's name.
const TRACK: &str = "0000000001-c3ca428cac340dd6";
const EGRESSES: [&str; 2] = ["half", "none"];
const FIRST_FRAME: usize = 12;

fn with_correct_checksums(segment: &[u8]) -> Vec<u8> {
    let (mut bytes, mut at) = (segment.to_vec(), FIRST_FRAME);
    while let Some(len) = bytes.get(at..).and_then(<[u8]>::first_chunk).map(|len| u32::from_le_bytes(*len))
        && let Some(frame) = bytes.get_mut(at..at + len as usize).filter(|frame| frame.len() > 8)
    {
        let checksum = (xxh3_64(&frame[8..]) ^ xxh3_64(TRACK.as_bytes())) as u32;
        frame[4..8].copy_from_slice(&checksum.to_le_bytes());
        at += frame.len();
    }
    bytes
}

/// Opens the log and replays it. Returns whether it could be opened.
fn replay(log: &Path) -> bool {
    let wal = match wal::open(&WalOptions::new(log), EGRESSES.map(wal::Identity::from).into(), &silent()) {
        Ok(wal) => wal,
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::Wal, "{error}");
            return false;
        }
    };
    let sinks = EGRESSES.map(|_| CollectedBatches::default());
    let mut options = options(sinks.iter().zip(EGRESSES).map(|(sink, name)| sink.egress(name)));
    options.wal = Some(wal);
    let report = Pipeline::open(options).unwrap().close().or_else(millpond_core::Error::into_report).unwrap();
    for (line, sink) in report.egress.iter().zip(sinks) {
        let rows: usize = sink.take().iter().map(|batch| batch.num_rows()).sum();
        assert!(line.delivered <= rows as u64, "{line}");
        assert_eq!(line.accepted, line.delivered + line.retained, "{line}");
        assert!(line.retained == 0 || line.error.is_some(), "{line}");
    }
    true
}

fn recover(segment: &[u8]) {
    let folder = folder();
    let (log, path) = (folder.path(), folder.path().join(format!("{TRACK}.0000000001.wal")));
    fs::write(&path, segment).unwrap();
    let is_sound = wal::inspect(log).is_ok_and(|(_, is_sound)| is_sound);
    if replay(log) {
        assert!(is_sound, "open passed over damage");
        return;
    }
    assert_eq!(fs::read(&path).unwrap(), segment, "a refused log was changed");
    if wal::salvage(&WalOptions::new(log), &silent()).is_ok() {
        assert!(wal::inspect(log).unwrap().1, "a salvaged log is still damaged");
        replay(log);
    }
}

libfuzzer_sys::fuzz_target!(|segment: &[u8]| {
    recover(segment);
    recover(&with_correct_checksums(segment));
});
