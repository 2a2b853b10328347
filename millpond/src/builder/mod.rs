//! Configuration by calls. Each call writes into the tree that YAML is read into, so both are checked alike.

mod sections;
mod setup;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use millpond_core::settings::{HostRef, Scalar};
use millpond_core::{Error, ErrorKind, Logger, Pipeline, Record, Result, Sink, one_line};

use self::sections::KeyValues;
pub use self::sections::{Batching, Durability, Egress, Predicate, SimulationSettings};
pub use self::setup::EgressSetup;
use crate::config::host::{HostObjects, sink_slot};
use crate::config::tree::{ConfigNode, NodeValue};
use crate::config::{Config, Settings, yaml};

/// Collects settings, from calls, from YAML or from both. [`build`](Self::build) checks them, and
/// reports the first mistake.
///
/// ```
/// use std::time::Duration;
/// use millpond::{Batching, Builder, Egress};
///
/// let config = Builder::new()
///     .with_batching(Batching::new().batch_size(8192).flush_interval(Duration::from_millis(500)))
///     .add_egress(Egress::jsonl("trades/day={time:%F}/").set("max_file_bytes", "64MiB"))
///     .add_egress(Egress::stdout().when("price > 1000").batch_size(1))
///     .build()?;
/// # Ok::<(), millpond::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Builder {
    root: ConfigNode,
    /// The name of the YAML file that the tree was read from.
    file: Option<String>,
    host: HostObjects,
    log: Logger,
    /// The first call that failed. `build` reports it.
    first_error: Option<Error>,
}

impl Builder {
    /// A builder with no egress, and every setting at its default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts from YAML text. Later calls add to it, or replace its values.
    pub fn from_yaml(text: &str) -> Result<Self> {
        let root = yaml::parse(text).map_err(|mistake| mistake.into_error(None))?;
        Ok(Self { root, ..Self::default() })
    }

    /// Starts from a YAML file. Later calls add to it, or replace its values.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let file = Some(one_line(&path.as_ref().to_string_lossy()).to_string());
        let root = yaml::read_file(path.as_ref()).map_err(|mistake| mistake.into_error(file.as_deref()))?;
        Ok(Self { root, file, ..Self::default() })
    }

    /// Sets the defaults of every egress, as the `batching` section does.
    pub fn with_batching(&mut self, batching: Batching) -> &mut Self {
        self.merge("batching", batching.0)
    }

    /// Gives the pipeline a simulation, as the `simulation` section does.
    pub fn with_simulation(&mut self, simulation: SimulationSettings) -> &mut Self {
        self.merge("simulation", simulation.0)
    }

    /// Gives the pipeline a write-ahead log, as the `durability` section does.
    pub fn with_durability(&mut self, durability: Durability) -> &mut Self {
        self.merge("durability", durability.0)
    }

    /// Serves `/metrics` and `/healthz` at `address` until the pipeline is closed, as the `metrics`
    /// section does. A bare port is on the loopback address.
    pub fn with_metrics(&mut self, address: impl fmt::Display) -> &mut Self {
        self.set("metrics.listen", address)
    }

    /// Adds an egress after those that are there.
    pub fn add_egress(&mut self, egress: Egress) -> &mut Self {
        self.edit("egress", |node| match &mut node.value {
            NodeValue::Null => node.value = NodeValue::List(Vec::new()),
            NodeValue::List(_) => {}
            _ => node.value = NodeValue::List(vec![node.clone()]),
        });
        self.host.append(egress.host);
        self.merge(&format!("egress.{}", self.egress_count()), egress.keys)
    }

    /// Adds the egresses of a simulation, with their settings in lists. A list of the wrong length
    /// makes [`build`](Self::build) fail.
    pub fn setup_egress(
        &mut self,
        egresses: impl IntoIterator<Item = Egress>,
        setup: EgressSetup,
    ) -> &mut Self {
        let egresses: Vec<_> = egresses.into_iter().collect();
        if let Err(message) = setup.check_lengths(egresses.len()) {
            self.fail(Error::new(ErrorKind::Config, message));
        }
        let lag_monitor_interval = setup.lag_monitor_interval.unwrap_or(0.0);
        self.with_batching(
            Batching::new().batch_size(setup.batch_size).max_queued_batches(setup.max_queued_batches),
        )
        .set_scalar("batching.flush_interval", Scalar::Float(setup.flush_interval))
        .set_scalar("batching.drain_stall_seconds", Scalar::Float(setup.drain_stall_seconds))
        .set_scalar("simulation.lag_monitor_interval", Scalar::Float(lag_monitor_interval));
        for (position, mut egress) in egresses.into_iter().enumerate() {
            if let Some(Some(rows)) = setup.batch_sizes.get(position) {
                egress = egress.batch_size(*rows);
            }
            if let Some(Some(seconds)) = setup.flush_intervals.get(position) {
                egress = egress.with("flush_interval", Scalar::Float(*seconds));
            }
            if let Some(Some(predicate)) = setup.predicates.get(position) {
                egress = egress.when(predicate.clone());
            }
            self.add_egress(egress);
        }
        self
    }

    /// How many egresses there are, which is the position that the next one gets.
    #[doc(hidden)]
    pub fn egress_count(&self) -> usize {
        match self.root.get("egress").map(|node| &node.value) {
            None | Some(NodeValue::Null) => 0,
            Some(NodeValue::List(items)) => items.len(),
            Some(_) => 1,
        }
    }

    /// The key and the name of each `!python NAME` in the YAML of the pipeline's egresses.
    #[doc(hidden)]
    pub fn python_names(&self) -> Vec<(String, String)> {
        let mut found = Vec::new();
        for section in ["egress", "error_output"] {
            self.root.get(section).inspect(|node| node.find_python_names(section, &mut found));
        }
        found
    }

    /// Sets where the records go that a sink rejects.
    pub fn with_error_output(&mut self, egress: Egress) -> &mut Self {
        self.host.append(egress.host);
        self.edit("error_output", |node| *node = ConfigNode::default()).merge("error_output", egress.keys)
    }

    /// Sends Millpond's messages to `log`. By default warnings go to standard error.
    pub fn with_logger(&mut self, log: Logger) -> &mut Self {
        self.log = log;
        self
    }

    /// Sets any key that YAML has, by its dotted path.
    ///
    /// A step into a list is a position from 0, or an item's `name`. The position after the last
    /// adds an item. The value is written as in YAML but with no quotes, and no variable in it is
    /// filled in. `!host NAME` works where it does in YAML.
    ///
    /// ```
    /// let config = millpond::Builder::new()
    ///     .set("limits.max_row_bytes", "256MiB")
    ///     .set("egress.0.type", "jsonl")
    ///     .set("egress.0.name", "audit")
    ///     .set("egress.audit.path", "audit.ndjson")
    ///     .set("egress.audit.batch_size", 500)
    ///     .build()?;
    /// # Ok::<(), millpond::Error>(())
    /// ```
    pub fn set(&mut self, key: &str, value: impl fmt::Display) -> &mut Self {
        self.set_scalar(key, Scalar::Text(value.to_string()))
    }

    /// Makes `when: !host NAME` mean `predicate`. It runs on the publisher's thread.
    pub fn register_predicate(
        &mut self,
        name: &str,
        predicate: impl Fn(&Record<'_>) -> bool + Send + Sync + 'static,
    ) -> &mut Self {
        self.host.predicates.push(HostRef { name: name.into(), target: Some(Arc::new(predicate)) });
        self
    }

    /// Makes `path_router: !host NAME` mean `router`. It runs on the egress's thread.
    pub fn register_router(
        &mut self,
        name: &str,
        router: impl Fn(&Record<'_>) -> Option<String> + Send + Sync + 'static,
    ) -> &mut Self {
        self.host.routers.push(HostRef { name: name.into(), target: Some(Arc::new(router)) });
        self
    }

    /// Makes `type: !host NAME` mean `sink`. It serves one egress of one pipeline.
    pub fn register_sink(&mut self, name: &str, sink: impl Sink) -> &mut Self {
        self.host.sinks.push(HostRef { name: name.into(), target: Some(sink_slot(sink)) });
        self
    }

    /// Checks the settings.
    pub fn build(&self) -> Result<Config> {
        if let Some(error) = &self.first_error {
            return Err(error.clone());
        }
        let settings = Settings::read(&self.root, &self.host)
            .map_err(|mistake| mistake.into_error(self.file.as_deref()))?;
        Ok(Config { settings, log: self.log.clone(), on_flush: None })
    }

    /// Checks the settings, and opens the pipeline.
    pub fn open(&self) -> Result<Pipeline> {
        self.build()?.open()
    }

    /// Lets every `when: !host NAME` pass. A log has each record's routing, so draining one needs none.
    #[cfg(feature = "command")]
    pub(crate) fn without_host_predicates(&mut self) -> &mut Self {
        self.host.accepts_any_predicate = true;
        self
    }

    fn set_scalar(&mut self, key: &str, value: Scalar) -> &mut Self {
        self.edit(key, |node| *node = NodeValue::Scalar(value).into())
    }

    fn edit(&mut self, key: &str, change: impl FnOnce(&mut ConfigNode)) -> &mut Self {
        match self.root.reach(key) {
            Ok(node) => change(node),
            Err(mistake) => self.fail(mistake.into_error(None)),
        }
        self
    }

    /// Sets `keys` inside `section`. The section is made even if there are no keys.
    fn merge(&mut self, section: &str, keys: KeyValues) -> &mut Self {
        self.edit(section, |_| {});
        for (key, value) in keys.0 {
            self.set_scalar(&format!("{section}.{key}"), value);
        }
        self
    }

    fn fail(&mut self, error: Error) {
        self.first_error.get_or_insert(error);
    }
}

impl Config {
    /// Reads YAML text. To register host functions or change a setting, use [`Builder::from_yaml`].
    pub fn from_yaml(text: &str) -> Result<Self> {
        Builder::from_yaml(text)?.build()
    }

    /// Reads a YAML file. Paths in it count from the working directory.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Builder::from_file(path)?.build()
    }
}

/// Shows no values: until they are checked, nothing says which of them are secret.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").finish_non_exhaustive()
    }
}
