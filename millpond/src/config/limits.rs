//! The `limits` section.

use millpond_connectors::source::SourceOptions;
use millpond_core::settings::{Notation, Size};
use millpond_core::{Limits, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::stream::StreamSettings;

/// The largest input that is accepted.
#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LimitsConfig {
    /// The longest message of a source.
    #[serde(with = "Size")]
    pub max_line_bytes: usize,
    /// How deep JSON objects and arrays may nest.
    pub max_depth: usize,
    #[serde(flatten)]
    pub engine: Limits,
}

impl Default for LimitsConfig {
    fn default() -> Self {
        let StreamSettings { max_line_bytes, max_depth, .. } = StreamSettings::new(SourceOptions::Stdin);
        Self { max_line_bytes, max_depth, engine: Limits::default() }
    }
}

impl LimitsConfig {
    /// The settings of a stream from `input` that has these limits, and the defaults otherwise.
    pub(super) fn stream_from(&self, input: SourceOptions) -> StreamSettings {
        StreamSettings {
            max_line_bytes: self.max_line_bytes,
            max_depth: self.max_depth,
            max_columns: self.engine.max_columns,
            ..StreamSettings::new(input)
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        self.engine.check()?;
        self.stream_from(SourceOptions::Stdin).check()
    }
}
