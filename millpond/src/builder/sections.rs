//! The parts that a [`Builder`](super::Builder) is given. Each method is the YAML key of its name.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use millpond_core::{Record, Sink};

use crate::config::forms::Span;
use crate::config::host::Given;
use crate::config::node::{Node, Value};

/// Keys and their values, in the order in which they were set.
#[derive(Clone, Default)]
pub(super) struct Calls(pub Vec<(String, Node)>);

impl Calls {
    fn with(mut self, key: &str, node: Node) -> Self {
        self.0.push((key.into(), node));
        self
    }
}

/// Shows the keys alone, since a value may be a secret.
impl fmt::Debug for Calls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(key, _)| key)).finish()
    }
}

fn seconds(interval: Option<Duration>) -> String {
    interval.map_or("off".into(), |interval| Span::Seconds.text(interval))
}

/// The defaults of every egress. What is not set here keeps its value.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Batching(pub(super) Calls);

impl Batching {
    /// Sets nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most rows in one flush. The default is 500.
    pub fn batch_size(self, rows: usize) -> Self {
        self.set("batch_size", rows)
    }

    /// The time between ticks that flush whatever is buffered, or `None` for no ticks. It is
    /// simulation time for a simulation. The default is a second.
    pub fn flush_interval(self, interval: impl Into<Option<Duration>>) -> Self {
        self.set("flush_interval", seconds(interval.into()))
    }

    /// How many batches a queue holds before publishers wait. The default is 2000.
    pub fn max_queued_batches(self, batches: usize) -> Self {
        self.set("max_queued_batches", batches)
    }

    /// How long publish and close wait for a sink that makes no progress. The default is 30 seconds.
    pub fn drain_stall_seconds(self, stall: Duration) -> Self {
        self.set("drain_stall_seconds", seconds(Some(stall)))
    }

    /// Sets any key of the `batching` section, as [`Builder::set`](super::Builder::set) does.
    pub fn set(self, key: &str, value: impl fmt::Display) -> Self {
        Self(self.0.with(key, Node::text(value)))
    }
}

/// A sink, with the records that it takes and the batches that it gets.
#[derive(Clone, Debug)]
#[must_use]
pub struct Egress(pub(super) Calls);

impl Egress {
    /// An egress with this `type`. [`set`](Self::set) gives the sink its options.
    pub fn new(sink_type: &str) -> Self {
        Self(Calls::default()).set("type", sink_type)
    }

    /// JSON lines on standard output.
    pub fn stdout() -> Self {
        Self::new("stdout")
    }

    /// JSON lines, in one file, or in a folder of rolled files if the template `path` ends in `/`.
    pub fn jsonl(path: impl fmt::Display) -> Self {
        Self::new("jsonl").set("path", path)
    }

    /// The Delta Lake table at `path`.
    #[cfg(feature = "delta")]
    pub fn delta(path: impl fmt::Display) -> Self {
        Self::new("delta").set("path", path)
    }

    /// Parquet files, in the folders that the template `path` names.
    #[cfg(feature = "parquet")]
    pub fn parquet(path: impl fmt::Display) -> Self {
        Self::new("parquet").set("path", path)
    }

    /// A message for each row, in the topic that the template `topic` names. `brokers` is a
    /// `host:port`, or several with commas between them.
    #[cfg(feature = "kafka")]
    pub fn kafka(brokers: &str, topic: impl fmt::Display) -> Self {
        Self::new("kafka").set("brokers", brokers).set("topic", topic)
    }

    /// A sink of the host's own. It serves one pipeline.
    pub fn sink(sink: impl Sink) -> Self {
        Self(Calls::default().with("type", Value::Given(Given::sink(sink)).into()))
    }

    /// What reports and messages call the egress. By default that is its type.
    pub fn name(self, name: &str) -> Self {
        self.set("name", name)
    }

    /// Which records it takes. By default it takes all.
    pub fn when(self, predicate: impl Into<Predicate>) -> Self {
        Self(self.0.with("when", predicate.into().0))
    }

    /// With `false` the egress is best-effort: it drops records while its sink is down, keeps trying,
    /// and holds up or fails nothing else.
    pub fn required(self, required: bool) -> Self {
        self.set("required", required)
    }

    /// Drops the records that have waited longer than `age`.
    pub fn max_age(self, age: Duration) -> Self {
        self.set("max_age", seconds(Some(age)))
    }

    /// Has `router` choose each record's folder under the path, or give `None` to drop the record.
    /// It runs on the egress's thread.
    pub fn path_router(self, router: impl Fn(&Record<'_>) -> Option<String> + Send + Sync + 'static) -> Self {
        Self(self.0.with("path_router", Value::Given(Given::Router(Arc::new(router))).into()))
    }

    /// As [`Batching::batch_size`], for this egress alone.
    pub fn batch_size(self, rows: usize) -> Self {
        self.set("batch_size", rows)
    }

    /// As [`Batching::flush_interval`], for this egress alone.
    pub fn flush_interval(self, interval: impl Into<Option<Duration>>) -> Self {
        self.set("flush_interval", seconds(interval.into()))
    }

    /// Sets any key of the egress or its sink, as [`Builder::set`](super::Builder::set) does.
    pub fn set(self, key: &str, value: impl fmt::Display) -> Self {
        Self(self.0.with(key, Node::text(value)))
    }
}

/// Which records an egress takes.
///
/// Text converts to one: `"history"`, `"live"`, `"!host NAME"`, or an expression such as
/// `"kind == 'alarm' and value.temp > 30"`.
#[derive(Clone)]
pub struct Predicate(Node);

impl Predicate {
    /// Takes the records for which `accepts` returns true. It runs on the publisher's thread.
    pub fn new(accepts: impl Fn(&Record<'_>) -> bool + Send + Sync + 'static) -> Self {
        Self(Value::Given(Given::Predicate(Arc::new(accepts))).into())
    }
}

impl From<&str> for Predicate {
    fn from(text: &str) -> Self {
        Self(Node::text(text))
    }
}

impl From<String> for Predicate {
    fn from(text: String) -> Self {
        Self(Node::text(text))
    }
}

impl fmt::Debug for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Predicate").field(&self.0.scalar("").unwrap_or("a host function")).finish()
    }
}

/// The clock of a simulation. What is not set here keeps its value.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SimulationSettings(pub(super) Calls);

impl SimulationSettings {
    /// Sets nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Wall seconds per simulation second. At 0 the run never sleeps. The default is 1.
    pub fn factor(self, factor: f64) -> Self {
        self.set("factor", factor)
    }

    /// Whether `advance_to` sleeps, as it does by default. Nothing else depends on it.
    pub fn pace(self, pace: bool) -> Self {
        self.set("pace", pace)
    }

    /// The timestamp of simulation time 0: ISO 8601, `now` (the default), or a distance from now
    /// such as `-7d`.
    pub fn logical_start_time(self, time: &str) -> Self {
        self.set("logical_start_time", time)
    }

    /// The timestamp at which the factor becomes 1, and `history` ends.
    pub fn go_live_at(self, time: &str) -> Self {
        self.set("go_live_at", time)
    }

    /// The simulation time between lag records, or `None` for none. The default is a second.
    pub fn lag_monitor_interval(self, interval: impl Into<Option<Duration>>) -> Self {
        self.set("lag_monitor_interval", seconds(interval.into()))
    }

    fn set(self, key: &str, value: impl fmt::Display) -> Self {
        Self(self.0.with(key, Node::text(value)))
    }
}

/// A write-ahead log, with which an accepted record survives the host's crash and the sink's outage.
#[derive(Clone, Debug)]
#[must_use]
pub struct Durability(pub(super) Calls);

impl Durability {
    /// A log in the folder `path`.
    pub fn new(path: impl fmt::Display) -> Self {
        Self(Calls::default()).set("path", path)
    }

    /// When it is synced: `periodic` (the default), `group_commit` or `per_entry`.
    pub fn sync(self, mode: &str) -> Self {
        self.set("sync", mode)
    }

    /// The time between periodic syncs. The default is a second.
    pub fn sync_interval(self, interval: Duration) -> Self {
        self.set("sync_interval", seconds(Some(interval)))
    }

    /// The size of the log at which publish waits. The default is 1 GiB.
    pub fn max_bytes(self, bytes: u64) -> Self {
        self.set("max_bytes", bytes)
    }

    fn set(self, key: &str, value: impl fmt::Display) -> Self {
        Self(self.0.with(key, Node::text(value)))
    }
}
