//! The functions and sinks that the host has registered for `!host NAME`.

use std::sync::Arc;

use millpond_core::settings::{HostRef, unknown_name};
use millpond_core::{HostPredicate, Router, Sink};
use millpond_platform::lock::Mutex;

/// Holds a host's sink until the pipeline that opens takes it.
pub(crate) type SinkSlot = Arc<Mutex<Option<Box<dyn Sink>>>>;

pub(crate) fn sink_slot(sink: impl Sink) -> SinkSlot {
    Arc::new(Mutex::new(Some(Box::new(sink))))
}

/// Predicates, routers and sinks each have names of their own. A later entry hides an earlier one.
#[derive(Clone, Default)]
pub(crate) struct HostObjects {
    pub predicates: Vec<HostRef<HostPredicate>>,
    pub routers: Vec<HostRef<Router>>,
    pub sinks: Vec<HostRef<SinkSlot>>,
    /// Whether every name stands for a predicate that is always true, since no record will be published.
    pub accepts_any_predicate: bool,
}

impl HostObjects {
    pub fn append(&mut self, mut other: Self) {
        self.predicates.append(&mut other.predicates);
        self.routers.append(&mut other.routers);
        self.sinks.append(&mut other.sinks);
    }
}

/// Gives `reference` the object that is registered under its name. `noun` is what a message calls the object.
pub(super) fn look_up<T: Clone>(
    reference: &mut HostRef<T>,
    registered: &[HostRef<T>],
    noun: &str,
) -> Result<(), String> {
    if let Some(found) = registered.iter().rfind(|known| known.name == reference.name) {
        reference.target = found.target.clone();
        return Ok(());
    }
    let named = registered.iter().filter(|known| known.shown_name() == known.name);
    let names = Vec::from_iter(named.map(HostRef::shown_name));
    let hint = if names.is_empty() { ". Only a program that links Millpond can register one" } else { "" };
    Err(unknown_name(noun, &reference.name, &names) + hint)
}
