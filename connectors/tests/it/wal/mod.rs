//! The write-ahead log, under a real pipeline.

mod damage;
mod model;
mod replay;
mod room;
#[cfg(target_os = "linux")]
mod stalled;
mod stored;
#[cfg(target_os = "linux")]
mod sync;
mod trees;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use arrow_array::{ArrayRef, RecordBatch, UInt64Array};
use millpond_connectors::wal::{self, WalOptions};
use millpond_core::*;
use millpond_derive::Row;
use millpond_platform::lock::Mutex;

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Row)]
struct NoteRow {
    id: u64,
    text: String,
}

fn text_of(id: u64) -> String {
    "né".repeat(id as usize % 13)
}

#[track_caller]
fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "the condition never came");
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn delivery(ids: impl IntoIterator<Item = u64>, ack: Ack) -> Delivery {
    let ids: ArrayRef = Arc::new(UInt64Array::from_iter_values(ids));
    Delivery::new("notes", RecordBatch::try_from_iter([("id", ids)]).unwrap(), ack)
}

/// A sink that is down once it has taken as many rows as it is allowed.
#[derive(Clone, Default)]
struct LimitedSink {
    flushes: Arc<Mutex<Vec<Flush>>>,
    allowed: Arc<AtomicUsize>,
}

impl LimitedSink {
    fn up() -> Self {
        Self::default().allowing(usize::MAX)
    }

    fn down() -> Self {
        Self::default()
    }

    fn allowing(self, rows: usize) -> Self {
        self.allowed.store(rows, SeqCst);
        self
    }

    fn egress(&self, name: &str) -> EgressOptions {
        let out = self.clone();
        let sink = sink_fn(move |flush| {
            out.allowed
                .fetch_update(SeqCst, SeqCst, |rows| rows.checked_sub(flush.rows()))
                .map_err(|_| Error::transient("down"))?;
            out.flushes.lock().push(flush.clone());
            Ok(())
        });
        let mut egress = EgressOptions::new(name, sink);
        (egress.batching.batch_size, egress.batching.max_queued_batches, egress.batching.flush_interval) =
            (10, 2, None);
        egress
    }

    /// Each row's `id`, in order. A row's `text` is checked on the way.
    fn ids(&self) -> Vec<u64> {
        let mut ids = Vec::new();
        for flush in self.flushes.lock().iter() {
            for (table, row) in flush.runs().iter().flat_map(|run| {
                (run.start..run.start + run.rows).map(|row| (&flush.tables()[run.table], row))
            }) {
                let record = Record::new(&table.table, &table.batch, row);
                let id = record.get("id").as_f64().unwrap() as u64;
                assert!(record.get("text").as_str().is_none_or(|text| text == text_of(id)));
                ids.push(id);
            }
        }
        ids
    }
}

fn when(mut egress: EgressOptions, expression: &str) -> EgressOptions {
    egress.when = When::Expression(Expression::parse(expression).unwrap());
    egress
}

/// One run of a host.
struct LoggedRun {
    pipeline: Pipeline,
    publisher: Publisher,
    warnings: Arc<Mutex<Vec<String>>>,
}

/// Options with segments of at most 4 KiB, and no sync unless a test asks for one.
fn small_log(folder: &Path) -> WalOptions {
    WalOptions { max_bytes: 64 << 10, sync_interval: HOUR, ..WalOptions::new(folder) }
}

impl LoggedRun {
    fn open(log: &WalOptions, egresses: impl IntoIterator<Item = EgressOptions>) -> Result<Self> {
        Self::with(log, egresses, Options::default())
    }

    fn with(
        log: &WalOptions,
        egresses: impl IntoIterator<Item = EgressOptions>,
        mut options: Options,
    ) -> Result<Self> {
        let warnings = Arc::<Mutex<Vec<String>>>::default();
        let kept = warnings.clone();
        options.log = Logger::new(move |level, line| {
            kept.lock().extend((level == Level::Warning).then(|| line.to_owned()))
        });
        options.egress.extend(egresses);
        options.wal = Some(wal::open(
            log,
            options.egress.iter().map(|egress| egress.name.as_str().into()).collect(),
            &options.log,
        )?);
        let pipeline = Pipeline::open(options)?;
        Ok(Self { publisher: pipeline.publisher()?, pipeline, warnings })
    }

    fn publish(&mut self, ids: impl IntoIterator<Item = u64>) -> Result<()> {
        let layout = self.pipeline.layout("notes")?;
        ids.into_iter().try_for_each(|id| self.publisher.publish(&layout, &NoteRow { id, text: text_of(id) }))
    }

    /// Returns once all that has been published is synced.
    fn sync(&mut self) {
        let cursor = Cursor::new();
        self.publisher.push(delivery([], cursor.track(0))).unwrap();
        self.pipeline.request_sync();
        assert!(cursor.wait_below(1, Duration::from_secs(60)).unwrap());
    }

    fn end(&self, report: Result<Report>) -> Report {
        let report = report.or_else(Error::into_report).unwrap();
        for line in &report.egress {
            assert_eq!(
                line.accepted,
                line.delivered + line.dead_lettered + line.dropped + line.retained,
                "{line}"
            );
        }
        assert_eq!(self.pipeline.stats(), report);
        report
    }

    fn close(&self) -> Report {
        self.end(self.pipeline.close())
    }

    fn cancel(&self) -> Report {
        self.end(self.pipeline.cancel())
    }
}

/// Leaves `count` rows for the egress `out`.
fn leave_backlog(log: &WalOptions, count: u64) {
    let mut run = LoggedRun::open(log, [LimitedSink::down().egress("out")]).unwrap();
    run.publish(0..count).unwrap();
    assert_eq!(run.cancel().egress[0].retained, count);
}

/// Opens and closes the log, and returns the ids that the egress `out` gets, and the warnings.
fn replay(log: &WalOptions) -> Result<(Vec<u64>, Vec<String>)> {
    let out = LimitedSink::up();
    let run = LoggedRun::open(log, [out.egress("out")])?;
    assert_eq!(run.close().egress[0].replayed, out.ids().len() as u64);
    let warnings = run.warnings.lock().clone();
    Ok((out.ids(), warnings))
}

/// The paths of the files whose names end with `ending`, in order.
fn files(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    paths.retain(|path| path.to_str().unwrap().ends_with(ending));
    paths.sort();
    paths
}

/// The log's files as they are now, which is what a kill would leave.
fn image(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let read = |path: PathBuf| Some((path.file_name()?.into(), fs::read(&path).ok()?));
    files(folder, "").into_iter().filter_map(read).collect()
}

/// A folder in memory if the system has one, since these tests sync thousands of times.
fn folder() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

fn restore(image: &[(PathBuf, Vec<u8>)]) -> tempfile::TempDir {
    let folder = folder();
    image.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    folder
}
