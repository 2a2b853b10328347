//! The parts that a [`Builder`](super::Builder) is given. Each method is the YAML key of its name.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use millpond_core::settings::{HostRef, Notation, Scalar, Seconds, SecondsOrOff};
use millpond_core::{HostPredicate, Record, Router, Sink};

use crate::config::host::{HostObjects, sink_slot};

/// Keys and their values, in the order in which they were set.
#[derive(Clone, Default)]
pub(super) struct KeyValues(pub Vec<(String, Scalar)>);

impl KeyValues {
    fn with(mut self, key: &str, value: Scalar) -> Self {
        self.0.push((key.into(), value));
        self
    }
}

/// Shows the keys alone, since a value may be a secret.
impl fmt::Debug for KeyValues {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(key, _)| key)).finish()
    }
}

fn text(value: impl fmt::Display) -> Scalar {
    Scalar::Text(value.to_string())
}

/// The value `!host NAME` that refers to `object`.
fn reference_to<T>(object: &HostRef<T>) -> Scalar {
    text(format_args!("!host {}", object.name))
}

/// The defaults of every egress. What is not set here keeps its value.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Batching(pub(super) KeyValues);

impl Batching {
    /// Sets nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most rows in one flush. The default is 500.
    pub fn batch_size(self, rows: usize) -> Self {
        Self(self.0.with("batch_size", Scalar::Whole(rows as u64)))
    }

    /// The time between ticks that flush whatever is buffered, or `None` for no ticks. It is
    /// simulation time for a simulation. The default is a second.
    pub fn flush_interval(self, interval: impl Into<Option<Duration>>) -> Self {
        Self(self.0.with("flush_interval", SecondsOrOff::write(&interval.into())))
    }

    /// How many batches a queue holds before publishers wait. The default is 2000.
    pub fn max_queued_batches(self, batches: usize) -> Self {
        Self(self.0.with("max_queued_batches", Scalar::Whole(batches as u64)))
    }

    /// How long publish and close wait for a sink that makes no progress. The default is 30 seconds.
    pub fn drain_stall_seconds(self, stall: Duration) -> Self {
        Self(self.0.with("drain_stall_seconds", Seconds::write(&stall)))
    }

    /// Sets any key of the `batching` section, as [`Builder::set`](super::Builder::set) does.
    pub fn set(self, key: &str, value: impl fmt::Display) -> Self {
        Self(self.0.with(key, text(value)))
    }
}

/// A sink, with the records that it takes and the batches that it gets.
#[derive(Clone)]
#[must_use]
pub struct Egress {
    pub(super) keys: KeyValues,
    /// The sink and the functions that were given directly, which `keys` refer to.
    pub(super) host: HostObjects,
}

impl Egress {
    /// An egress with this `type`. [`set`](Self::set) gives the sink its options.
    pub fn new(sink_type: &str) -> Self {
        Self { keys: KeyValues::default(), host: HostObjects::default() }.set("type", sink_type)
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
        let sink = HostRef::unnamed(sink_slot(sink));
        let keys = KeyValues::default().with("type", reference_to(&sink));
        Self { keys, host: HostObjects { sinks: vec![sink], ..HostObjects::default() } }
    }

    /// What reports and messages call the egress. By default that is its type.
    pub fn name(self, name: &str) -> Self {
        self.set("name", name)
    }

    /// Which records it takes. By default it takes all.
    pub fn when(mut self, predicate: impl Into<Predicate>) -> Self {
        let Predicate { when, function } = predicate.into();
        self.host.predicates.extend(function);
        self.with("when", when)
    }

    /// With `false` the egress is best-effort: it drops records while its sink is down, keeps trying,
    /// and holds up or fails nothing else.
    pub fn required(self, required: bool) -> Self {
        self.with("required", Scalar::Flag(required))
    }

    /// Drops the records that have waited longer than `age`.
    pub fn max_age(self, age: Duration) -> Self {
        self.with("max_age", Seconds::write(&age))
    }

    /// Has `router` choose each record's folder under the path, or give `None` to drop the record.
    /// It runs on the egress's thread.
    pub fn path_router(
        mut self,
        router: impl Fn(&Record<'_>) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let router = HostRef::<Router>::unnamed(Arc::new(router));
        self.host.routers.push(router.clone());
        self.with("path_router", reference_to(&router))
    }

    /// As [`Batching::batch_size`], for this egress alone.
    pub fn batch_size(self, rows: usize) -> Self {
        self.with("batch_size", Scalar::Whole(rows as u64))
    }

    /// As [`Batching::flush_interval`], for this egress alone.
    pub fn flush_interval(self, interval: impl Into<Option<Duration>>) -> Self {
        self.with("flush_interval", SecondsOrOff::write(&interval.into()))
    }

    /// Sets any key of the egress or its sink, as [`Builder::set`](super::Builder::set) does.
    pub fn set(self, key: &str, value: impl fmt::Display) -> Self {
        self.with(key, text(value))
    }

    pub(super) fn with(self, key: &str, value: Scalar) -> Self {
        Self { keys: self.keys.with(key, value), ..self }
    }
}

impl fmt::Debug for Egress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Egress").field(&self.keys).finish()
    }
}

/// Which records an egress takes.
///
/// Text converts to one: `"history"`, `"live"`, `"!host NAME"`, or an expression such as
/// `"kind == 'alarm' and value.temp > 30"`.
#[derive(Clone)]
pub struct Predicate {
    when: Scalar,
    /// The function that `when` refers to, if one was given directly.
    function: Option<HostRef<HostPredicate>>,
}

impl Predicate {
    /// Takes the records for which `accepts` returns true. It runs on the publisher's thread.
    pub fn new(accepts: impl Fn(&Record<'_>) -> bool + Send + Sync + 'static) -> Self {
        let function = HostRef::<HostPredicate>::unnamed(Arc::new(accepts));
        Self { when: reference_to(&function), function: Some(function) }
    }
}

impl From<&str> for Predicate {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<String> for Predicate {
    fn from(text: String) -> Self {
        Self { when: Scalar::Text(text), function: None }
    }
}

impl fmt::Debug for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = if self.function.is_some() { "a host function".into() } else { self.when.to_string() };
        f.debug_tuple("Predicate").field(&shown).finish()
    }
}

/// The clock of a simulation. What is not set here keeps its value.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SimulationSettings(pub(super) KeyValues);

impl SimulationSettings {
    /// Sets nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Wall seconds per simulation second. At 0 the run never sleeps. The default is 1.
    pub fn factor(self, factor: f64) -> Self {
        Self(self.0.with("factor", Scalar::Float(factor)))
    }

    /// Whether `advance_to` sleeps, as it does by default. Nothing else depends on it.
    pub fn pace(self, pace: bool) -> Self {
        Self(self.0.with("pace", Scalar::Flag(pace)))
    }

    /// The timestamp of simulation time 0: ISO 8601, `now` (the default), or a distance from now
    /// such as `-7d`.
    pub fn logical_start_time(self, time: &str) -> Self {
        Self(self.0.with("logical_start_time", text(time)))
    }

    /// The timestamp at which the factor becomes 1, and `history` ends.
    pub fn go_live_at(self, time: &str) -> Self {
        Self(self.0.with("go_live_at", text(time)))
    }

    /// The simulation time between lag records, or `None` for none. The default is a second.
    pub fn lag_monitor_interval(self, interval: impl Into<Option<Duration>>) -> Self {
        Self(self.0.with("lag_monitor_interval", SecondsOrOff::write(&interval.into())))
    }
}

/// A write-ahead log, with which an accepted record survives the host's crash and the sink's outage.
#[derive(Clone, Debug)]
#[must_use]
pub struct Durability(pub(super) KeyValues);

impl Durability {
    /// A log in the folder `path`.
    pub fn new(path: impl fmt::Display) -> Self {
        Self(KeyValues::default().with("path", text(path)))
    }

    /// When it is synced: `periodic` (the default), `group_commit` or `per_entry`.
    pub fn sync(self, mode: &str) -> Self {
        Self(self.0.with("sync", text(mode)))
    }

    /// The time between periodic syncs. The default is a second.
    pub fn sync_interval(self, interval: Duration) -> Self {
        Self(self.0.with("sync_interval", Seconds::write(&interval)))
    }

    /// The size of the log at which publish waits. The default is 1 GiB.
    pub fn max_bytes(self, bytes: u64) -> Self {
        Self(self.0.with("max_bytes", Scalar::Whole(bytes)))
    }
}
