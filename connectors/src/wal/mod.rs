//! The write-ahead log.
//!
//! Each publisher appends to a *track* of its own, a run of *segments* that are files mapped into
//! memory. Each egress has a *feeder* thread that reads the tracks, and a *cursor* in each that
//! says how much its sink has confirmed. The *keeper* thread syncs, and removes what all have confirmed.

mod ages;
mod delivery;
mod feeder;
mod folder;
mod format;
mod ipc;
mod keeper;
mod mapped;
mod pressure;
mod recover;
mod room;
mod roster;
mod salvage;
mod scan;
mod shared;
mod track;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

pub(crate) use folder::RESERVE;
use millpond_core::wal::{Feeder, Wal, WalWriter};
use millpond_core::{Error, ErrorKind, LogReport, Logger, Result, Stopwatch};
use millpond_platform::lock::Mutex;
use millpond_platform::{catch_panic, os};
pub use recover::inspect;
pub use roster::Identity;
pub use salvage::salvage;
pub use writer::LARGEST_SEGMENT;

use self::folder::{Folder, Lock, track_name, wal_error};
use self::room::Room;
use self::roster::Roster;
use self::shared::{Shared, Signals, Stage};
use self::track::Track;
use self::writer::{TrackWriter, Writer};

/// How long close waits for threads that have nothing left to do.
const THREAD_GRACE: Duration = Duration::from_millis(250);
/// How often close asks whether to give up its wait for the keeper.
const CLOSE_POLL: Duration = Duration::from_millis(20);

/// When the log is synced, which decides what survives a power cut. What publish has accepted
/// survives the death of the process in every mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SyncMode {
    /// Publish returns after a sync of its own.
    PerEntry,
    /// Publish returns after a sync, which it may share with other publishers.
    GroupCommit,
    /// In the background, every `sync_interval`.
    #[default]
    Periodic,
}

/// Where the log is, and its limits.
#[derive(Clone, Debug, PartialEq)]
pub struct WalOptions {
    /// Its folder.
    pub path: PathBuf,
    /// When it is synced.
    pub sync: SyncMode,
    /// The time between syncs in the background.
    pub sync_interval: Duration,
    /// The size at which publish waits. Each publisher but the first may add two segments to that.
    /// On a disk with little room the limit is lower.
    pub max_bytes: u64,
}

impl WalOptions {
    const MIN_BYTES: u64 = 64 << 10;

    /// The defaults, in `path`.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            sync: SyncMode::Periodic,
            sync_interval: Duration::from_secs(1),
            max_bytes: 1 << 30,
        }
    }

    /// Fails, naming the setting, if one is out of range. It touches no file.
    pub fn check(&self) -> Result<()> {
        let fault = if self.path.as_os_str().is_empty() {
            "the log needs a path".into()
        } else if self.sync_interval.is_zero() {
            "sync_interval must be above zero".into()
        } else if self.max_bytes < Self::MIN_BYTES {
            format!("max_bytes must be at least {}", Self::MIN_BYTES)
        } else if cfg!(target_endian = "big") {
            "the log needs a little-endian processor".into()
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Config, fault))
    }
}

/// Locks the folder, and checks what earlier runs left in it for `egresses`.
pub fn open(options: &WalOptions, egresses: Vec<Identity>, log: &Logger) -> Result<Box<dyn Wal>> {
    options.check()?;
    let (folder, lock) = Folder::take(&options.path)?;
    let (roster, room) = (Roster::of(egresses), Room::new(folder.clone(), options.max_bytes));
    // Before anything is written, here or by a sink that opens.
    room.release_reserve_if_needed();
    let (replayed, next_track) = recover::recover(&folder, &roster, log)?;
    let backlog = |egress: usize| {
        let in_track = |track: &Arc<Track>| track.places[egress].map(|own| track.backlog(own));
        replayed.iter().filter_map(in_track).fold(0, u64::saturating_add)
    };
    let backlogs = (0..roster.egresses.len()).map(backlog).collect();
    let shared = Arc::new(Shared::new(options.clone(), folder, roster, room, replayed, log.clone()));
    Ok(Box::new(OpenWal {
        shared,
        backlogs,
        next_track,
        lock: Mutex::new(Some(lock)),
        common: Mutex::default(),
        threads: Mutex::default(),
    }))
}

struct OpenWal {
    shared: Arc<Shared>,
    /// What each egress had to replay at open.
    backlogs: Vec<u64>,
    next_track: u64,
    /// The keeper takes it.
    lock: Mutex<Option<Lock>>,
    common: Mutex<Option<Arc<Mutex<TrackWriter>>>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl OpenWal {
    /// A new track, which has no file until its first entry.
    fn track(&self, simulation: bool) -> TrackWriter {
        let (shared, mut tracks) = (&self.shared, self.shared.tracks.lock());
        let name = track_name(self.next_track + tracks.len() as u64);
        let track = Arc::new(Track::new(shared.folder.clone(), name, shared.roster.clone(), simulation));
        tracks.push(track.clone());
        TrackWriter::new(track)
    }

    fn spawn(&self, name: &str, body: impl FnOnce(&Arc<Shared>) + Send + 'static) -> Result<()> {
        let shared = self.shared.clone();
        let thread = os::without_signals(|| os::thread(name).spawn(move || body(&shared)));
        let thread = thread.map_err(|error| wal_error(format!("the log cannot start a thread: {error}")))?;
        self.threads.lock().push(thread);
        Ok(())
    }
}

impl Wal for OpenWal {
    fn start(&self, feeders: Vec<Feeder>) -> Result<()> {
        let lock = self.lock.lock().take().ok_or_else(|| wal_error("the log has been started"))?;
        self.spawn("millpond-log", |shared| keeper::keep(shared, lock))
            .inspect_err(|_| self.shared.advance(Stage::Closed))?;
        feeders.into_iter().enumerate().try_for_each(|(egress, feeder)| {
            self.spawn("millpond-feed", move |shared| {
                let outcome = catch_panic("the log's reader", || feeder::feed(shared, &feeder, egress));
                feeder.finish(outcome);
            })
        })
    }

    fn writer(&self, simulation: bool) -> Result<Box<dyn WalWriter>> {
        let shared = self.shared.clone();
        if self.shared.options.sync != SyncMode::Periodic && !simulation {
            let common =
                self.common.lock().get_or_insert_with(|| Arc::new(Mutex::new(self.track(false)))).clone();
            return Ok(Box::new(Writer::common(shared, common)));
        }
        let idle = if simulation { None } else { self.shared.idle.lock().pop() };
        Ok(Box::new(Writer::own(shared, idle.unwrap_or_else(|| self.track(simulation)))))
    }

    fn totals(&self, egress: usize) -> (u64, u64) {
        (self.backlogs[egress], self.shared.tracks.lock().iter().map(|track| track.logged(egress)).sum())
    }

    fn report(&self) -> LogReport {
        let (shared, mut report) = (&self.shared, LogReport::default());
        report.path = shared.options.path.display().to_string();
        report.bytes =
            shared.all_tracks().iter().map(|track| track.size()).sum::<u64>() + shared.room.reserve();
        report.max_bytes = shared.room.limit();
        report
    }

    fn request_sync(&self) {
        self.shared.signals.lock().sync_asked = true;
        self.shared.wake_keeper();
    }

    fn drain(&self) {
        self.shared.advance(Stage::Draining);
    }

    fn close(&self, gives_up: &dyn Fn() -> bool) {
        self.shared.advance(Stage::Closing);
        let is_open = |signals: &Signals| signals.stage < Stage::Closed;
        while is_open(&self.shared.closer.wait_while(self.shared.signals.lock(), CLOSE_POLL, is_open)) {
            if gives_up() {
                self.shared.log.warn("close has stopped waiting for the log's last sync");
                break;
            }
        }
        // So that none of the library's code runs after close. One that the disk holds up is left behind.
        let start = Stopwatch::start();
        let threads = std::mem::take(&mut *self.threads.lock());
        for thread in threads {
            while !thread.is_finished() && start.elapsed() < THREAD_GRACE {
                std::thread::sleep(Duration::from_micros(100));
            }
            if thread.is_finished() {
                let _ = thread.join();
            }
        }
    }
}
