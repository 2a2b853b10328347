//! The keys of the `metrics` section.

use millpond_core::{Logger, Result};
use serde_json::{Value as Json, json};

use super::keys::{Context, Form, Key, Section, key};
use super::node::{Fault, Node, quote};
use crate::metrics::MetricsServer;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct MetricsConfig {
    /// A host and a port.
    listen: String,
}

impl Section for MetricsConfig {
    #[rustfmt::skip]
    fn keys(&mut self) -> Vec<Key<'_>> {
        vec![
            key("listen", Address, &mut self.listen,
                "Where /metrics and /healthz are served: HOST:PORT, or a port on the loopback address.").required(),
        ]
    }
}

impl MetricsConfig {
    /// The section that `--metrics` stands for.
    #[cfg(feature = "command")]
    pub(super) fn of_flag(text: &str) -> Result<Self> {
        let wrong = |problem| {
            millpond_core::Error::new(millpond_core::ErrorKind::Config, format!("--metrics: {problem}"))
        };
        Ok(Self { listen: parse_address(text).map_err(wrong)? })
    }

    pub(super) fn bind(&self, log: &Logger) -> Result<MetricsServer> {
        MetricsServer::bind(&self.listen, log)
    }
}

const ADDRESS: &str = "a port such as 9464, or an address such as 0.0.0.0:9464 or [::1]:9464";

fn parse_address(text: &str) -> Result<String, String> {
    let (host, port) = text.rsplit_once(':').unwrap_or(("127.0.0.1", text));
    // Other programs take `:9464` for every interface. Here that has to be written out.
    let is_host = !host.is_empty() && !host.contains('/') && (!host.contains(':') || host.ends_with(']'));
    match port.parse::<u16>() {
        Ok(port) if is_host => Ok(format!("{host}:{port}")),
        _ => Err(format!("expected {ADDRESS}, found {}", quote(text))),
    }
}

struct Address;

impl Form<String> for Address {
    fn read(&self, node: &Node, _: &Context) -> Result<String, Fault> {
        parse_address(node.scalar(ADDRESS)?.trim()).map_err(|problem| node.fault(problem))
    }

    fn show(&self, address: &String) -> Option<Node> {
        Some(Node::text(address))
    }

    fn schema(&self) -> Json {
        json!({"type": ["string", "integer"], "examples": [9464, "0.0.0.0:9464"]})
    }
}
