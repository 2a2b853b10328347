//! The settings that choose a stream's source.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::kafka::KafkaSourceOptions;

/// Which source a stream reads.
#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(extend("x-noun" = "source"))]
pub enum SourceOptions {
    /// Messages that are given in the configuration.
    Memory {
        /// The messages, as text.
        #[serde(default)]
        messages: Vec<String>,
    },
    /// Standard input.
    Stdin,
    /// Files, one after another.
    File {
        /// A file, a folder, a glob or `-` for standard input, or a list of them.
        #[serde(rename = "path")]
        paths: Vec<String>,
    },
    /// Topics, as one member of a consumer group.
    Kafka(KafkaSourceOptions),
}
