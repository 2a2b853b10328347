//! A segment of a log, opened as it is and again with its checksums put right, so that the readers
//! behind them are reached. A refused log is left as it was, and an opened one is accounted for.
#![no_main]

use std::fs;
use std::path::Path;

use millpond_connectors::wal::{self, WalOptions};
use millpond_core::{ErrorKind, Pipeline};
use millpond_fuzz::{Kept, folder, options, silent};
use xxhash_rust::xxh3::xxh3_64;

/// The first track of the log in the tests, whose checksums depend on its name.
const TRACK: &str = "0000000001-c3ca428cac340dd6";
const EGRESSES: [&str; 2] = ["half", "none"];
const FIRST_FRAME: usize = 12;

fn resealed(segment: &[u8]) -> Vec<u8> {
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

/// Says whether the log could be opened.
fn replay(log: &Path) -> bool {
    let wal = match wal::open(&WalOptions::new(log), EGRESSES.map(wal::Identity::from).into(), &silent()) {
        Ok(wal) => wal,
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::Wal, "{error}");
            return false;
        }
    };
    let sinks = EGRESSES.map(|_| Kept::default());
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
    recover(&resealed(segment));
});
