//! Configuration by calls. Each call writes into the same tree that YAML is read into, so one
//! reader checks both.

mod sections;
mod setup;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use millpond_core::{Error, Logger, Pipeline, Record, Result, Sink};

pub use self::sections::{Batching, Durability, Egress, Predicate, SimulationSettings};
pub use self::setup::EgressSetup;
use crate::Config;
use crate::config::host::{Given, Registry};
use crate::config::node::{Node, Value};
use crate::config::{Settings, yaml};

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
    root: Node,
    registry: Registry,
    log: Logger,
    mistake: Option<Error>,
}

impl Builder {
    /// A builder with no egress, and every setting at its default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts from YAML text. Later calls add to it, or replace its values.
    pub fn from_yaml(text: &str) -> Result<Self> {
        Ok(Self { root: yaml::parse(text, None)?, ..Self::default() })
    }

    /// Starts from a YAML file. Later calls add to it, or replace its values.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { root: yaml::read_file(path.as_ref())?, ..Self::default() })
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
            Value::Null => node.value = Value::List(Vec::new()),
            Value::List(_) => {}
            _ => node.value = Value::List(vec![node.clone()]),
        });
        self.merge(&format!("egress.{}", self.egress_count()), egress.0)
    }

    /// How many egresses there are, which is the position that the next one gets.
    #[doc(hidden)]
    pub fn egress_count(&self) -> usize {
        match self.root.get("egress").map(|node| &node.value) {
            None | Some(Value::Null) => 0,
            Some(Value::List(items)) => items.len(),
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
        self.edit("error_output", |node| *node = Node::default()).merge("error_output", egress.0)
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
        self.edit(key, |node| *node = Node::text(value))
    }

    /// Makes `when: !host NAME` mean `predicate`. It runs on the publisher's thread.
    pub fn register_predicate(
        &mut self,
        name: &str,
        predicate: impl Fn(&Record<'_>) -> bool + Send + Sync + 'static,
    ) -> &mut Self {
        self.register(name, Given::Predicate(Arc::new(predicate)))
    }

    /// Makes `path_router: !host NAME` mean `router`. It runs on the egress's thread.
    pub fn register_router(
        &mut self,
        name: &str,
        router: impl Fn(&Record<'_>) -> Option<String> + Send + Sync + 'static,
    ) -> &mut Self {
        self.register(name, Given::Router(Arc::new(router)))
    }

    /// Makes `type: !host NAME` mean `sink`. It serves one egress of one pipeline.
    pub fn register_sink(&mut self, name: &str, sink: impl Sink) -> &mut Self {
        self.register(name, Given::sink(sink))
    }

    /// Checks the settings.
    pub fn build(&self) -> Result<Config> {
        if let Some(mistake) = &self.mistake {
            return Err(mistake.clone());
        }
        Ok(Config {
            settings: Settings::read(&self.root, &self.registry)?,
            log: self.log.clone(),
            on_flush: None,
        })
    }

    /// Checks the settings, and opens the pipeline.
    pub fn open(&self) -> Result<Pipeline> {
        self.build()?.open()
    }

    /// Lets every `when: !host NAME` pass. A log has each record's routing, so draining one needs none.
    #[cfg(feature = "command")]
    pub(crate) fn without_host_predicates(&mut self) -> &mut Self {
        self.register(Registry::ANY, Given::AnyPredicate)
    }

    fn register(&mut self, name: &str, given: Given) -> &mut Self {
        self.registry.0.push((name.into(), given));
        self
    }

    fn edit(&mut self, key: &str, change: impl FnOnce(&mut Node)) -> &mut Self {
        match self.root.reach(key) {
            Ok(node) => change(node),
            Err(fault) => self.fail(fault.into()),
        }
        self
    }

    fn merge(&mut self, section: &str, calls: sections::Calls) -> &mut Self {
        self.edit(section, |_| {});
        for (key, value) in calls.0 {
            self.edit(&format!("{section}.{key}"), |node| *node = value);
        }
        self
    }

    fn fail(&mut self, mistake: Error) {
        self.mistake.get_or_insert(mistake);
    }
}

/// Shows no values: until they are checked, nothing says which of them are secret.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").finish_non_exhaustive()
    }
}
