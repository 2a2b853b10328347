//! Publishing with the write-ahead log on.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use millpond_connectors::wal::{self, SyncMode, WalOptions};
use millpond_core::{EgressOptions, Error, Flush, Logger, Options, Sink, Ticket};
use xxhash_rust::xxh3::xxh3_64;

use super::publish::events;
use crate::digest::Digest;
use crate::event8::{BATCH_ROWS, Event8, Events};
use crate::host::{Host, QUEUED_BATCHES, reading};
use crate::pair::Pair;

/// This is small enough that a whole run fits in the log, which keeps every row.
const ROUNDS: usize = 256;

/// A temporary folder, which is removed when this value is dropped.
pub struct Scratch(pub PathBuf);

impl Scratch {
    /// Creates the folder.
    pub fn create() -> Self {
        let path = std::env::temp_dir().join(format!("millpond-bench-{:016x}", fastrand::u64(..)));
        fs::create_dir(&path).expect("the temporary folder can be written");
        Self(path)
    }

    /// The total size of the files in the folder.
    fn bytes(&self) -> u64 {
        let files = fs::read_dir(&self.0).expect("the folder is there");
        files.map(|file| file.and_then(|file| file.metadata()).expect("the file is there").len()).sum()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// Opens a host whose log is in `folder`, and runs `publish`. Returns what its sink then has read.
pub fn logged(folder: &Path, sync: SyncMode, publish: impl FnOnce(&mut Host<Event8>)) -> Digest {
    let (digest, mut options) = (Arc::default(), Options::default());
    options.egress.push(reading("out", &digest));
    let log = WalOptions { sync, ..WalOptions::new(folder) };
    options.wal = Some(wal::open(&log, vec!["out".into()], &options.log).expect("the log opens"));
    publish(&mut Host::open(options, &Event8::members()));
    *digest.lock().expect("no panic")
}

/// Writes a row in the log's format: head, kind, layout, fixed-size fields, text ends and text.
#[inline(always)]
fn frame(row: &Event8, sequence: u64, frame: &mut Vec<u8>) {
    // SAFETY: the rows' text belongs to their `Events`.
    let [sym, note] = [row.sym, row.note].map(|text| unsafe { text.checked() }.expect("UTF-8").as_bytes());
    let last = u64::from(row.qty as u32) | u64::from(row.buy) << 32 | u64::from(row.has_fee) << 40;
    let ends = (56 + sym.len() as u64) | ((56 + sym.len() + note.len()) as u64) << 32;
    let words =
        [0, sequence, 1, 3, row.ts as u64, row.id as u64, row.price.to_bits(), row.fee.to_bits(), last, ends];
    frame.clear();
    frame.extend_from_slice(words.map(u64::to_le_bytes).as_flattened());
    frame.extend_from_slice(sym);
    frame.extend_from_slice(note);
    let head = frame.len() as u64 | xxh3_64(&frame[8..]) << 32;
    frame[..8].copy_from_slice(&head.to_le_bytes());
}

/// The peer only writes. Nothing reads its frames back, and its buffer would not survive a kill.
fn buffered(events: &Events, folder: &Path) -> usize {
    let mut file = BufWriter::with_capacity(64 << 10, File::create(folder.join("frames")).expect("a file"));
    let (interval, mut synced, mut bytes, mut rows) =
        (WalOptions::new(folder).sync_interval, Instant::now(), Vec::new(), 0);
    for round in 1..=ROUNDS {
        for row in events.rows() {
            frame(row, rows as u64, &mut bytes);
            file.write_all(&bytes).expect("room on the disk");
            rows += 1;
        }
        // The log also syncs at close.
        if synced.elapsed() >= interval || round == ROUNDS {
            file.flush().and_then(|()| file.get_ref().sync_data()).expect("a sync");
            synced = Instant::now();
        }
    }
    rows
}

/// Reads every row and confirms none. It fails after the last, so the log must keep them all, and sync them.
struct NeverConfirms {
    rows: usize,
    read: Arc<Mutex<Digest>>,
    tickets: Vec<Ticket>,
}

impl Sink for NeverConfirms {
    fn write(&mut self, flush: &Flush, ticket: Ticket) -> millpond::Result<()> {
        let mut read = self.read.lock().expect("no panic");
        flush.tables().iter().for_each(|table| read.add(&table.batch));
        self.tickets.push(ticket);
        if read.rows < self.rows { Ok(()) } else { Err(Error::fatal("the last row has been read")) }
    }
}

/// Returns how many rows the sink has read back out of the log.
fn kept_in_log(events: &Events, folder: &Path) -> usize {
    let (read, mut options) = (Arc::<Mutex<Digest>>::default(), Options::default());
    let sink = NeverConfirms { rows: ROUNDS * events.rows().len(), read: read.clone(), tickets: Vec::new() };
    let mut egress = EgressOptions::new("out", sink);
    (egress.batching.batch_size, egress.batching.max_queued_batches) = (BATCH_ROWS, QUEUED_BATCHES);
    options.egress.push(egress);
    options.log = Logger::new(|_, _| {});
    let log = wal::open(&WalOptions::new(folder), vec!["out".into()], &options.log);
    options.wal = Some(log.expect("the log opens"));
    let mut host = Host::open(options, &Event8::members());
    (0..ROUNDS).for_each(|_| host.publish(events.rows()));
    drop(host);
    read.lock().expect("no panic").rows
}

/// Both sides end with every frame in a synced file.
pub(super) fn periodic() -> Pair {
    let side = |write: fn(&Events, &Path) -> usize| {
        let events = events();
        move || {
            let scratch = Scratch::create();
            (write(&events, &scratch.0), scratch)
        }
    };
    let rows = ROUNDS * events().rows().len();
    Pair::new(rows, side(kept_in_log), side(buffered), move |ours, peer| {
        (ours.0, peer.0) == (rows, rows) && ours.1.bytes() >= peer.1.bytes()
    })
}
