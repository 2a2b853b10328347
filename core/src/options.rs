//! The options with which a pipeline is opened.

use std::collections::HashSet;

use crate::egress::unopened;
use crate::gate::MAX_EGRESSES;
use crate::projection::JsonLines;
use crate::wal::Wal;
use crate::{
    BatchingOptions, Error, Limits, Logger, Observer, Projection, Result, SimulationOptions, Sink,
    SinkOpener, Template, When,
};

/// One sink with its predicate and its limits.
#[non_exhaustive]
pub struct EgressOptions {
    /// The egress's name in reports and errors.
    pub name: String,
    /// The sink that gets the egress's flushes.
    pub sink: Box<dyn Sink>,
    /// For a best-effort egress, the function that opens the real sink. `sink` is then a placeholder.
    pub opener: Option<SinkOpener>,
    /// The records that the egress takes.
    pub when: When,
    /// The fields that the sink gets.
    pub columns: Projection,
    /// The templates that the sink fills in, so that a misspelt field in one is noticed.
    pub templates: Vec<Template>,
    /// The limits of the egress's batches and queue.
    pub batching: BatchingOptions,
}

impl EgressOptions {
    /// An egress that takes every record, with the default limits.
    pub fn new(name: impl Into<String>, sink: impl Sink) -> Self {
        Self {
            name: name.into(),
            sink: Box::new(sink),
            opener: None,
            when: When::Always,
            columns: Projection::default(),
            templates: Vec::new(),
            batching: BatchingOptions::default(),
        }
    }

    /// A best-effort egress whose sink is opened on its own thread, and again after each failure.
    pub fn best_effort(name: impl Into<String>, opener: SinkOpener) -> Self {
        let batching = BatchingOptions { required: false, ..BatchingOptions::default() };
        Self { opener: Some(opener), batching, ..Self::new(name, unopened()) }
    }
}

/// All of a pipeline's settings, with its sinks made.
#[derive(Default)]
#[non_exhaustive]
pub struct Options {
    /// The egresses. There must be at least one.
    pub egress: Vec<EgressOptions>,
    /// Takes the records that a decoder or a sink rejects. Its `when` is not used.
    pub error_output: Option<EgressOptions>,
    /// Needed for a `Simulation`, and for `history` and `live`.
    pub simulation: Option<SimulationOptions>,
    /// Where warnings go.
    pub log: Logger,
    /// Sees each flush.
    pub on_flush: Option<Observer>,
    /// How large a record may be.
    pub limits: Limits,
    /// A write-ahead log, opened for the egresses in their order.
    pub wal: Option<Box<dyn Wal>>,
    /// Encodes a record that `columns` rejects, for `error_output`. Without it, the record's `raw` is empty.
    pub json_lines: Option<JsonLines>,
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
        for EgressOptions { name, batching, .. } in self.egress.iter().chain(&self.error_output) {
            if !names.insert(name) {
                return Err(Error::config(format!("two egresses are named {name:?}")));
            }
            batching.check().map_err(|error| error.at_egress(name))?;
        }
        self.simulation.as_ref().map_or(Ok(()), SimulationOptions::check)?;
        self.limits.check()
    }
}
