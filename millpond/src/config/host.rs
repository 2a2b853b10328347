//! Functions and sinks that the host gives, directly or under a name for `!host NAME`.

use std::fmt;
use std::sync::Arc;

use millpond_core::{Error, ErrorKind, HostPredicate, Result, Router, Sink};
use millpond_platform::lock::Mutex;
use serde_json::{Value as Json, json};

use super::keys::{Context, Form, unknown};
use super::node::{Fault, Node, Value};

/// A host's sink, until the pipeline that opens takes it.
pub(crate) type SinkSlot = Arc<Mutex<Option<Box<dyn Sink>>>>;

#[derive(Clone)]
pub(crate) enum Given {
    Predicate(HostPredicate),
    Router(Router),
    Sink(SinkSlot),
    /// Stands for every predicate, where no record will be published.
    #[cfg(feature = "command")]
    AnyPredicate,
}

impl Given {
    pub fn sink(sink: impl Sink) -> Self {
        Self::Sink(Arc::new(Mutex::new(Some(Box::new(sink)))))
    }
}

/// Predicates, routers and sinks each have names of their own. A later entry hides an earlier one.
#[derive(Clone, Default)]
pub(crate) struct Registry(pub Vec<(String, Given)>);

/// What a key found. Two are equal if they have the same name, or are the same object.
#[derive(Clone)]
pub(crate) struct Hosted<T> {
    name: Option<String>,
    pub value: T,
}

impl<T: ?Sized> PartialEq for Hosted<Arc<T>> {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && (self.name.is_some() || Arc::ptr_eq(&self.value, &other.value))
    }
}

impl<T> fmt::Debug for Hosted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "!host {}", self.name())
    }
}

impl<T> Hosted<T> {
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("host")
    }

    pub fn show(&self) -> Node {
        Value::Registered(self.name().into()).into()
    }
}

impl Hosted<SinkSlot> {
    pub fn take(&self) -> Result<Box<dyn Sink>> {
        let used = || {
            Error::new(
                ErrorKind::Config,
                "a host's sink serves one egress of one pipeline, and this one is taken",
            )
        };
        self.value.lock().take().ok_or_else(used)
    }
}

impl Registry {
    /// Matches every name.
    pub const ANY: &str = "\0";

    /// What `node` refers to, or `None` if it is not a reference. Calls write one as text.
    fn resolve<T>(
        &self,
        node: &Node,
        noun: &str,
        pick: fn(&Given) -> Option<T>,
    ) -> Result<Option<Hosted<T>>, Fault> {
        let name = match &node.value {
            Value::Given(given) => return Ok(pick(given).map(|value| Hosted { name: None, value })),
            Value::Registered(name) => name,
            Value::Text(text) => match text.split_once(' ') {
                Some(("!host" | "!python", name)) => name.trim(),
                _ => return Ok(None),
            },
            _ => return Ok(None),
        };
        let candidates = || self.0.iter().filter_map(|(name, given)| Some((name.as_str(), pick(given)?)));
        match candidates().rfind(|(known, _)| *known == name || *known == Self::ANY) {
            Some((_, value)) => Ok(Some(Hosted { name: Some(name.into()), value })),
            None => {
                let known: Vec<_> = candidates().map(|(name, _)| name).collect();
                let hint = if known.is_empty() {
                    ". Only a program that links Millpond can register one"
                } else {
                    ""
                };
                Err(node.fault(unknown(noun, name, &known) + hint))
            }
        }
    }

    pub fn predicate(&self, node: &Node) -> Result<Option<Hosted<HostPredicate>>, Fault> {
        self.resolve(node, "host predicate", |given| match given {
            Given::Predicate(predicate) => Some(predicate.clone()),
            #[cfg(feature = "command")]
            Given::AnyPredicate => Some(Arc::new(|_: &millpond_core::Record| true) as HostPredicate),
            _ => None,
        })
    }

    pub fn sink(&self, node: &Node) -> Result<Option<Hosted<SinkSlot>>, Fault> {
        self.resolve(node, "host sink", |given| match given {
            Given::Sink(sink) => Some(sink.clone()),
            _ => None,
        })
    }
}

pub(crate) struct HostRouter;

impl Form<Hosted<Router>> for HostRouter {
    fn read(&self, node: &Node, context: &Context) -> Result<Hosted<Router>, Fault> {
        let router = context.registry.resolve(node, "host router", |given| match given {
            Given::Router(router) => Some(router.clone()),
            _ => None,
        })?;
        router.ok_or_else(|| node.expected("`!host NAME`"))
    }

    fn show(&self, value: &Hosted<Router>) -> Option<Node> {
        Some(value.show())
    }

    fn schema(&self) -> Json {
        json!({"type": "string"})
    }
}
