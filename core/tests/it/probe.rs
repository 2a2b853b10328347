//! A sink, a logger and acks that a test can inspect and control.

use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, RecordBatch, UInt64Array};
use millpond::*;
use millpond_derive::Row;

pub const HOUR: Duration = Duration::from_secs(3600);

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[track_caller]
pub fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "the condition never came");
        std::thread::sleep(millis(1));
    }
}

#[derive(Row)]
pub struct Id {
    pub id: u64,
}

pub fn id_batch(ids: impl IntoIterator<Item = u64>) -> RecordBatch {
    RecordBatch::try_from_iter([("id", Arc::new(UInt64Array::from_iter_values(ids)) as ArrayRef)]).unwrap()
}

pub fn delivery(ids: impl IntoIterator<Item = u64>, ack: Ack) -> Delivery {
    Delivery::new("t", id_batch(ids), ack)
}

/// Each row of a flush in publish order, as its table and its place there.
pub fn rows(flush: &Flush) -> impl Iterator<Item = (&TableBatch, usize)> {
    flush
        .runs()
        .iter()
        .flat_map(|run| (run.start..run.start + run.rows).map(|row| (&flush.tables()[run.table], row)))
}

pub fn ids(flush: &Flush) -> Vec<u64> {
    rows(flush).map(|(table, row)| table.batch["id"].as_primitive::<UInt64Type>().value(row)).collect()
}

/// A list that several threads add to.
pub struct List<T>(Arc<Mutex<Vec<T>>>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for List<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Clone> List<T> {
    pub fn add(&self, item: T) {
        self.0.lock().unwrap().push(item);
    }

    pub fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}

impl List<String> {
    /// An ack that records the calls of its hooks. Its commit fails if its name is `bad`.
    pub fn ack(&self, name: impl ToString) -> Ack {
        Ack::new(Hooks(self.clone(), name.to_string()))
    }
}

struct Hooks(List<String>, String);

impl AckHooks for Hooks {
    fn commit(&mut self) -> Result<()> {
        self.0.add(format!("commit {}", self.1));
        if self.1 == "bad" { Err(Error::fatal("no")) } else { Ok(()) }
    }

    fn abort(&mut self, reason: &Error) {
        self.0.add(format!("abort {}: {reason}", self.1));
    }

    fn undo(&mut self) {
        self.0.add(format!("undo {}", self.1));
    }
}

/// A sink that keeps its flushes, and does not return from a write while it is held.
#[derive(Clone, Default)]
pub struct Probe {
    pub flushes: List<Flush>,
    held: Arc<(Mutex<bool>, Condvar)>,
}

impl Probe {
    pub fn held() -> Self {
        let probe = Self::default();
        *probe.held.0.lock().unwrap() = true;
        probe
    }

    pub fn release(&self) {
        *self.held.0.lock().unwrap() = false;
        self.held.1.notify_all();
    }

    pub fn is_last(&self) -> bool {
        Arc::strong_count(&self.held) == 1
    }

    pub fn egress(&self, name: &str, change: impl FnOnce(&mut BatchingOptions)) -> EgressOptions {
        let probe = self.clone();
        let write = move |flush: &Flush| {
            probe.flushes.add(flush.clone());
            drop(probe.held.1.wait_while(probe.held.0.lock().unwrap(), |held| *held));
            Ok(())
        };
        egress(name, sink_fn(write), change)
    }

    pub fn ids(&self) -> Vec<u64> {
        self.flushes.all().iter().flat_map(ids).collect()
    }

    pub fn cuts(&self) -> Vec<(usize, FlushReason)> {
        self.flushes.all().iter().map(|flush| (flush.rows(), flush.reason())).collect()
    }
}

/// A sink that confirms only when it is told to.
#[derive(Default)]
pub struct Holding(pub Vec<Ticket>);

impl Sink for Holding {
    fn write(&mut self, _: &Flush, ticket: Ticket) -> Result<()> {
        self.0.push(ticket);
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        self.0.drain(..).for_each(Ticket::confirm);
        Ok(())
    }
}

/// An egress that never ticks, unless `change` says so.
pub fn egress(name: &str, sink: impl Sink, change: impl FnOnce(&mut BatchingOptions)) -> EgressOptions {
    let mut egress = EgressOptions::new(name, sink);
    egress.batching.flush_interval = Some(HOUR);
    change(&mut egress.batching);
    egress
}

pub fn when(mut egress: EgressOptions, expression: &str) -> EgressOptions {
    egress.when = When::Expression(Expression::parse(expression).unwrap());
    egress
}

/// A pipeline with one publisher, the table `t`, and its warnings.
pub struct Rig {
    pub pipeline: Arc<Pipeline>,
    pub publisher: Publisher,
    pub layout: Layout<Id>,
    pub warnings: List<String>,
}

impl Rig {
    pub fn new(egresses: impl IntoIterator<Item = EgressOptions>) -> Self {
        Self::with(egresses, |_| ())
    }

    pub fn with(
        egresses: impl IntoIterator<Item = EgressOptions>,
        change: impl FnOnce(&mut Options),
    ) -> Self {
        let (mut options, warnings) = (Options::default(), List::default());
        let log = warnings.clone();
        options.log =
            Logger::new(move |level, line| _ = (level == Level::Warning).then(|| log.add(line.to_owned())));
        options.egress.extend(egresses);
        change(&mut options);
        let pipeline = Arc::new(Pipeline::open(options).unwrap());
        Self {
            publisher: pipeline.publisher().unwrap(),
            layout: pipeline.layout("t").unwrap(),
            pipeline,
            warnings,
        }
    }

    pub fn publish(&mut self, ids: impl IntoIterator<Item = u64>) -> Result<()> {
        ids.into_iter().try_for_each(|id| self.publisher.publish(&self.layout, &Id { id }))
    }

    pub fn line(&self, egress: usize) -> EgressReport {
        self.pipeline.stats().egress.swap_remove(egress)
    }

    /// Closes, and checks that every line of the report adds up.
    pub fn close(&self) -> Report {
        let report = self.pipeline.close().or_else(Error::into_report).unwrap();
        for line in &report.egress {
            assert_eq!(
                line.accepted,
                line.delivered + line.dead_lettered + line.dropped + line.in_doubt + line.lost,
                "{line}"
            );
        }
        report
    }
}

#[track_caller]
pub fn assert_error<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, words: &[&str]) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && words.iter().all(|word| error.message().contains(word)), "{error:?}");
}
