//! Tests that drive the sinks with a real pipeline, and check the files that they leave.

#[cfg(feature = "parquet")]
mod drift;
pub(crate) mod faults;
mod jsonl;
#[cfg(feature = "parquet")]
mod parquet;
mod paths;
#[cfg(feature = "parquet")]
mod values;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use millpond_connectors::sink::{self, JsonlOptions};
use millpond_core::{
    Ack, Delivery, EgressOptions, EgressReport, Error, Level, Logger, Options, Pipeline, Publisher, Sink,
    Template,
};
use millpond_platform::lock::Mutex;
use serde_json::Value;
use tempfile::TempDir;

/// A temporary folder to write in, and the warnings of the sinks that write there.
struct SinkFixture {
    folder: TempDir,
    log: Logger,
    warnings: Arc<Mutex<Vec<String>>>,
}

impl SinkFixture {
    fn new() -> Self {
        let warnings = Arc::new(Mutex::new(Vec::new()));
        let kept = warnings.clone();
        let log = Logger::new(move |level, message| {
            kept.lock().extend((level == Level::Warning).then(|| message.to_owned()))
        });
        Self { folder: tempfile::tempdir().unwrap(), log, warnings }
    }

    fn path(&self, rest: &str) -> PathBuf {
        self.folder.path().join(rest)
    }

    fn template(&self, rest: &str) -> Template {
        Template::parse(self.path(rest).to_str().unwrap()).unwrap()
    }

    fn jsonl(&self, path: &str, adjust: impl FnOnce(&mut JsonlOptions)) -> Box<dyn Sink> {
        let mut options = JsonlOptions::new(self.template(path));
        adjust(&mut options);
        sink::jsonl(&options, &self.log).unwrap()
    }

    #[cfg(feature = "parquet")]
    fn parquet(&self, path: &str, adjust: impl FnOnce(&mut sink::ParquetOptions)) -> Box<dyn Sink> {
        let mut options = sink::ParquetOptions::new(self.template(path));
        adjust(&mut options);
        sink::parquet(&options, &self.log).unwrap()
    }

    /// Opens a pipeline in which each delivery is one flush.
    fn run(&self, sink: Box<dyn Sink>) -> RunningPipeline {
        self.run_with(sink, |options| options.egress[0].batching.pass_through = true)
    }

    fn run_with(&self, sink: Box<dyn Sink>, adjust: impl FnOnce(&mut Options)) -> RunningPipeline {
        let mut options = Options::default();
        options.egress.push(EgressOptions::new("out", sink));
        options.log = self.log.clone();
        adjust(&mut options);
        let pipeline = Pipeline::open(options).unwrap();
        RunningPipeline { publisher: pipeline.publisher().unwrap(), pipeline }
    }

    /// Writes each batch as one flush, and checks that all were delivered.
    fn write(&self, sink: Box<dyn Sink>, batches: impl IntoIterator<Item = RecordBatch>) {
        let mut running = self.run(sink);
        batches.into_iter().for_each(|batch| running.push("t", batch));
        running.finish();
    }

    /// Every file that a reader could find, sorted.
    fn files(&self) -> Vec<PathBuf> {
        all_files(self.folder.path())
    }

    /// How many files this process has open in the folder.
    fn open_files(&self) -> usize {
        let targets = Path::new("/proc/self/fd")
            .read_dir()
            .unwrap()
            .filter_map(|file| file.ok()?.path().read_link().ok());
        targets.filter(|target| target.starts_with(self.folder.path())).count()
    }

    fn rows(&self) -> Vec<Value> {
        self.files().iter().flat_map(|file| read(file)).collect()
    }

    fn ids(&self) -> Vec<i64> {
        self.rows().iter().map(|row| row["id"].as_i64().unwrap()).collect()
    }

    fn rows_per_file(&self) -> Vec<usize> {
        self.files().iter().map(|file| read(file).len()).collect()
    }

    fn warnings_about(&self, words: &str) -> usize {
        self.warnings.lock().iter().filter(|warning| warning.contains(words)).count()
    }
}

struct RunningPipeline {
    publisher: Publisher,
    pipeline: Pipeline,
}

impl RunningPipeline {
    fn push(&mut self, table: &str, batch: RecordBatch) {
        self.publisher.push(Delivery::new(table, batch, Ack::none())).unwrap();
    }

    fn stats(&self) -> EgressReport {
        self.pipeline.stats().egress.remove(0)
    }

    fn close(self) -> EgressReport {
        self.pipeline.close().or_else(Error::into_report).unwrap().egress.remove(0)
    }

    fn finish(self) {
        let report = self.close();
        assert_eq!((report.error, report.delivered), (None, report.accepted));
    }
}

fn all_files(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { all_files(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

/// Reads the rows of a file of either format, and checks that the file is whole.
fn read(file: &Path) -> Vec<Value> {
    let text = match file.extension() {
        #[cfg(feature = "parquet")]
        Some(extension) if extension == "parquet" => parquet::as_lines(file),
        _ => std::fs::read_to_string(file).unwrap(),
    };
    assert!(text.is_empty() || text.ends_with('\n'), "{file:?} ends inside a line");
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

fn integers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

fn texts(values: impl IntoIterator<Item: AsRef<str>>) -> ArrayRef {
    Arc::new(values.into_iter().map(Some).collect::<arrow_array::StringArray>())
}

fn ids(range: Range<i64>) -> RecordBatch {
    batch([("id", integers(range))])
}

/// Rows of about 60 bytes that do not compress.
fn noise(range: Range<i64>) -> RecordBatch {
    let mut random = fastrand::Rng::with_seed(range.start as u64);
    let noise = texts(range.clone().map(|_| format!("{:032x}{:016x}", random.u128(..), random.u64(..))));
    batch([("id", integers(range)), ("noise", noise)])
}

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(30), "the condition never came true");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn the_discarding_sink_confirms_every_row() {
    let mut running = SinkFixture::new().run(sink::discard());
    running.push("t", ids(0..5));
    assert_eq!(running.close().delivered, 5);
}
