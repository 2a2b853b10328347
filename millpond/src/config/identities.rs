//! How a write-ahead log recognises the egresses of a pipeline from one run to the next.

use millpond_connectors::wal::Identity;
use serde_json::{Value as Json, json};

use super::egress::EgressConfig;

/// The keys that decide where a record goes. Logs store the text that is made of them, so it must not change.
const DESTINATION_KEYS: [&str; 8] =
    ["type", "path", "path_router", "endpoint", "brokers", "topic", "key", "format"];
/// How a destination shows a sink or a router that was not registered under a name.
const UNNAMED: &str = "!host host";

pub(super) fn identities(egresses: &[EgressConfig]) -> Vec<Identity> {
    let identity = |egress: &EgressConfig| {
        let (destination, is_named) = (destination(egress), egress.is_named.0);
        // A host's objects that have no name all look alike, so a log can follow only a lone one.
        let alike =
            egresses.iter().filter(|other| !other.is_named.0 && self::destination(other) == destination);
        let is_recognisable = !destination.contains(UNNAMED) || !is_named && alike.count() == 1;
        Identity { name: egress.name.clone(), is_named, destination: is_recognisable.then_some(destination) }
    };
    egresses.iter().map(identity).collect()
}

/// A text such as `type: jsonl, path: out/`.
fn destination(egress: &EgressConfig) -> String {
    let sink = json!(egress.sink);
    let parts = DESTINATION_KEYS.iter().filter_map(|&key| {
        let text = match sink.get(key)? {
            Json::Array(items) => {
                let mut items = Vec::from_iter(items.iter().filter_map(Json::as_str));
                items.sort_unstable();
                items.join(" ")
            }
            value => value.as_str()?.into(),
        };
        // A login in a URL is a secret, and does not change the destination.
        let text = if key == "endpoint" { text.rsplit('@').next()? } else { &text };
        Some(format!("{key}: {text}"))
    });
    Vec::from_iter(parts).join(", ")
}
