//! The `metrics` section.

use millpond_core::settings::quote;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An HTTP endpoint for Prometheus and for health checks.
#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
pub(crate) struct MetricsConfig {
    /// Where /metrics and /healthz are served: HOST:PORT, or a port on the loopback address.
    pub listen: String,
}

impl MetricsConfig {
    /// Checks `address`, and adds the loopback address to a bare port.
    pub fn listening_at(address: &str) -> Result<Self, String> {
        let (host, port) = address.trim().rsplit_once(':').unwrap_or(("127.0.0.1", address.trim()));
        // Other programs take `:9464` for every interface. Here that has to be written out.
        let is_host = !host.is_empty() && !host.contains('/') && (!host.contains(':') || host.ends_with(']'));
        match port.parse::<u16>() {
            Ok(port) if is_host => Ok(Self { listen: format!("{host}:{port}") }),
            _ => Err(format!(
                "expected a port such as 9464, or an address such as 0.0.0.0:9464 or [::1]:9464, found {}",
                quote(address)
            )),
        }
    }
}
