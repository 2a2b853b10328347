//! The write-ahead log.
//!
//! Each publisher appends to a *track* of its own, which is a series of memory-mapped files called
//! *segments*. Each egress has a *feeder* thread that reads the tracks. It also has a *cursor* in each track,
//! which counts the records that its sink has confirmed. The *maintenance* thread syncs the log, and removes
//! the segments that every egress has confirmed.

mod ages;
mod budget;
mod delivery;
mod egresses;
mod feeder;
mod folder;
mod format;
mod inspect;
mod ipc;
mod maintenance;
mod mapped;
mod options;
mod pressure;
mod recover;
mod salvage;
mod scan;
mod shared;
mod track;
mod track_reader;
mod writer;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

pub use egresses::Identity;
pub(crate) use folder::RESERVE;
pub use inspect::inspect;
use millpond_core::wal::{Feeder, Wal, WalWriter};
use millpond_core::{LogReport, Logger, Result, Stopwatch};
use millpond_platform::lock::Mutex;
use millpond_platform::{catch_panic, os};
pub use options::{LARGEST_SEGMENT, SyncMode, WalOptions};
pub use salvage::salvage;

use self::budget::DiskBudget;
use self::egresses::EgressList;
use self::folder::{FolderLock, LogFolder, track_name, wal_error};
use self::recover::Recovered;
use self::shared::{LogPhase, LogShared, LogSignals};
use self::track::Track;
use self::writer::{IdleWriters, PublisherLogWriter, TrackWriter};

/// How long close waits for threads that have nothing left to do.
const THREAD_GRACE: Duration = Duration::from_millis(250);
/// How often close checks whether it should stop waiting for the last sync.
const CLOSE_POLL: Duration = Duration::from_millis(20);

/// Locks the log's folder, and recovers the records that earlier runs left in it for `egresses`.
pub fn open(options: &WalOptions, egresses: Vec<Identity>, log: &Logger) -> Result<Box<dyn Wal>> {
    options.check()?;
    let (folder, lock) = LogFolder::take(&options.path)?;
    let (egress_list, budget) =
        (EgressList::of(egresses), DiskBudget::new(folder.clone(), options.max_bytes));
    // On a full disk, the reserve must be released before recovery or a sink writes anything.
    budget.release_reserve_if_needed();
    let Recovered { tracks: replayed, next_track, lost_bytes } =
        recover::recover(&folder, &egress_list, log)?;
    let backlog = |egress: usize| {
        let in_track = |track: &Arc<Track>| track.logged_as[egress].map(|logged_as| track.backlog(logged_as));
        replayed.iter().filter_map(in_track).fold(0, u64::saturating_add)
    };
    let backlogs = (0..egress_list.names.len()).map(backlog).collect();
    let shared =
        Arc::new(LogShared::new(options.clone(), folder, egress_list, budget, replayed, log.clone()));
    Ok(Box::new(OpenWal {
        shared,
        backlogs,
        lost_bytes,
        next_track,
        lock: Mutex::new(Some(lock)),
        common: Mutex::default(),
        idle: IdleWriters::default(),
        threads: Mutex::default(),
    }))
}

struct OpenWal {
    shared: Arc<LogShared>,
    /// For each egress, the number of records that it had to replay at open.
    backlogs: Vec<u64>,
    /// See [`LogReport::lost_bytes`].
    lost_bytes: u64,
    /// The number of this run's first track.
    next_track: u64,
    /// The folder's lock, until the maintenance thread takes it over.
    lock: Mutex<Option<FolderLock>>,
    /// The track that all publishers share when each publish waits for a sync.
    common: Mutex<Option<Arc<Mutex<TrackWriter>>>>,
    idle: IdleWriters,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl OpenWal {
    /// Adds a track and returns its writer. The track has no file until its first entry.
    fn track(&self, simulation: bool) -> TrackWriter {
        let (shared, mut tracks) = (&self.shared, self.shared.tracks.lock());
        let name = track_name(self.next_track + tracks.len() as u64);
        let track = Arc::new(Track::new(shared.folder.clone(), name, shared.egress_list.clone(), simulation));
        tracks.push(track.clone());
        TrackWriter::new(track)
    }

    fn spawn(&self, name: &str, body: impl FnOnce(&Arc<LogShared>) + Send + 'static) -> Result<()> {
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
        self.spawn("millpond-log", |shared| maintenance::run(shared, lock))
            .inspect_err(|_| self.shared.advance(LogPhase::Closed))?;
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
            return Ok(Box::new(PublisherLogWriter::common(shared, common)));
        }
        let idle = if simulation { None } else { self.idle.lock().pop() };
        let writer = idle.unwrap_or_else(|| self.track(simulation));
        Ok(Box::new(PublisherLogWriter::exclusive(shared, writer, self.idle.clone())))
    }

    fn totals(&self, egress: usize) -> (u64, u64) {
        (self.backlogs[egress], self.shared.tracks.lock().iter().map(|track| track.logged(egress)).sum())
    }

    fn report(&self) -> LogReport {
        let (shared, mut report) = (&self.shared, LogReport::default());
        report.path = shared.options.path.display().to_string();
        report.bytes =
            shared.all_tracks().iter().map(|track| track.size()).sum::<u64>() + shared.budget.reserve();
        report.max_bytes = shared.budget.limit();
        report.lost_bytes = self.lost_bytes;
        report
    }

    fn request_sync(&self) {
        self.shared.signals.lock().sync_requested = true;
        self.shared.wake_maintenance();
    }

    fn drain(&self) {
        self.shared.advance(LogPhase::Draining);
    }

    fn close(&self, gives_up: &dyn Fn() -> bool) {
        self.shared.advance(LogPhase::Closing);
        let is_open = |signals: &LogSignals| signals.phase < LogPhase::Closed;
        while is_open(&self.shared.phase_changed.wait_while(self.shared.signals.lock(), CLOSE_POLL, is_open))
        {
            if gives_up() {
                self.shared.log.warn("close has stopped waiting for the log's last sync");
                break;
            }
        }
        // The threads are joined so that none of the library's code runs after close. A thread that is stuck
        // on the disk is left behind.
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
