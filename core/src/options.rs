//! What a pipeline is opened with.

use std::collections::HashSet;
use std::sync::Arc;

use crate::egress::MAX_BATCH_BYTES;
use crate::gate::MAX_EGRESSES;
use crate::wal::Wal;
use crate::{Batching, Error, Flush, Logger, Result, SimulationSettings, Sink, Template, When};

/// Sees each flush once, with its egress's name, before the sink does.
pub type Observer = Arc<dyn Fn(&str, &Flush) + Send + Sync>;

/// One sink with its predicate and its limits.
#[non_exhaustive]
pub struct Egress {
    /// What reports and errors call it.
    pub name: String,
    /// Where its flushes go.
    pub sink: Box<dyn Sink>,
    /// Which records it takes.
    pub when: When,
    /// The templates that its sink fills in, so that a misspelt field in one is noticed.
    pub templates: Vec<Template>,
    /// Its limits.
    pub batching: Batching,
}

impl Egress {
    /// An egress that takes every record, with the default limits.
    pub fn new(name: impl Into<String>, sink: impl Sink) -> Self {
        Self {
            name: name.into(),
            sink: Box::new(sink),
            when: When::Always,
            templates: Vec::new(),
            batching: Batching::default(),
        }
    }
}

/// How large what a host publishes may be.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The bytes of one row, with its text.
    pub max_row_bytes: usize,
    /// The layouts of one pipeline.
    pub max_layouts: usize,
    /// The columns of one table or delivery.
    pub max_columns: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_row_bytes: 64 << 20, max_layouts: 4096, max_columns: 16_384 }
    }
}

impl Limits {
    /// Fails, naming the limit, if one is out of range.
    pub fn check(&self) -> Result<()> {
        let limits = [
            ("max_row_bytes", self.max_row_bytes),
            ("max_layouts", self.max_layouts),
            ("max_columns", self.max_columns),
        ];
        match limits.iter().find(|(_, value)| !(1..MAX_BATCH_BYTES).contains(value)) {
            Some((name, _)) => {
                Err(Error::config(format!("{name} must be above zero and below {MAX_BATCH_BYTES}")))
            }
            None => Ok(()),
        }
    }
}

/// All of a pipeline's settings, with its sinks made.
#[derive(Default)]
#[non_exhaustive]
pub struct Options {
    /// At least one.
    pub egress: Vec<Egress>,
    /// Takes the records that a decoder or a sink rejects. Its `when` is not used.
    pub error_output: Option<Egress>,
    /// Needed for a `Simulation`, and for `history` and `live`.
    pub simulation: Option<SimulationSettings>,
    /// Where warnings go.
    pub log: Logger,
    /// Sees each flush.
    pub on_flush: Option<Observer>,
    /// How large a record may be.
    pub limits: Limits,
    /// A write-ahead log, opened for the egresses in their order.
    pub wal: Option<Box<dyn Wal>>,
}

impl Options {
    pub(crate) fn check(&self) -> Result<()> {
        if !(1..MAX_EGRESSES).contains(&self.egress.len()) {
            return Err(Error::config(format!(
                "a pipeline has from 1 to {} egresses, not {}",
                MAX_EGRESSES - 1,
                self.egress.len()
            )));
        }
        let mut names = HashSet::new();
        for Egress { name, batching, .. } in self.egress.iter().chain(&self.error_output) {
            if !names.insert(name) {
                return Err(Error::config(format!("two egresses are named {name:?}")));
            }
            batching.check().map_err(|error| error.at_egress(name))?;
        }
        self.simulation.as_ref().map_or(Ok(()), SimulationSettings::check)?;
        self.limits.check()
    }
}
