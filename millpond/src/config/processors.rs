//! A stream's `pipeline` key, which lists its processors.

use std::collections::BTreeMap;
use std::time::Duration;

use millpond_connectors::json::PinnedSchema;
use millpond_core::settings::{Milliseconds, Notation, Size, as_mapping};
use millpond_core::{BatcherSettings, OnConflict};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::mistake::Mistake;
use crate::stream::{DecodeSettings, StreamSettings};

/// How messages become batches.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ProcessorsConfig {
    /// How many threads decode. The default is one for each core, and at most 8. Rows keep their order.
    #[serde(skip_serializing_if = "Option::is_none")]
    thread_num: Option<usize>,
    /// json_to_arrow, then batch. Each is optional.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    processors: Vec<Processor>,
}

#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
struct Processor {
    #[serde(flatten)]
    kind: ProcessorKind,
    /// When a column comes with a second type: fail that record (the default), rescue the value into the
    /// column _rescued, or split the batch. The setting of one processor holds for both.
    on_conflict: Option<OnConflict>,
}

#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(extend("x-noun" = "processor"))]
enum ProcessorKind {
    /// Decodes each message as JSON.
    JsonToArrow {
        /// The types of some or all fields, by their dotted paths.
        #[serde(default, serialize_with = "as_mapping", skip_serializing_if = "Vec::is_empty")]
        #[schemars(with = "BTreeMap<String, String>", extend("format" = "pins"))]
        schema: Vec<(String, String)>,
        /// The dotted path of the array in each document whose items are the rows, such as Records.
        #[serde(skip_serializing_if = "Option::is_none")]
        records: Option<String>,
    },
    /// Merges small batches into larger ones.
    Batch {
        /// A batch leaves once it has this many rows.
        count: usize,
        /// A batch leaves once its oldest row has waited this long.
        #[serde(with = "Milliseconds")]
        timeout_ms: Duration,
        /// A batch leaves once it has this size.
        #[serde(with = "Size", default = "default_max_bytes")]
        max_bytes: usize,
    },
}

fn default_max_bytes() -> usize {
    BatcherSettings::new(1, Duration::MAX).max_bytes
}

impl ProcessorsConfig {
    /// Fills in the defaults, and gives `stream` its processors. Returns their `on_conflict`.
    pub fn resolve(&mut self, stream: &mut StreamSettings) -> Result<OnConflict, Mistake> {
        let kinds = Vec::from_iter(self.processors.iter().map(|processor| &processor.kind));
        if !matches!(kinds[..], [] | [_] | [ProcessorKind::JsonToArrow { .. }, ProcessorKind::Batch { .. }]) {
            return Err("the processors are json_to_arrow, then batch, each at most once".into());
        }
        // Either processor may be the one that meets a conflict, so they share the setting.
        let mut given = self.processors.iter().filter_map(|processor| processor.on_conflict);
        let on_conflict = given.next().unwrap_or_default();
        if given.any(|other| other != on_conflict) {
            return Err(
                "the processors disagree on `on_conflict`; set it on one, and it holds for both".into()
            );
        }
        stream.thread_num = *self.thread_num.get_or_insert(stream.thread_num);
        for (position, processor) in self.processors.iter_mut().enumerate() {
            processor.on_conflict = Some(on_conflict);
            match &processor.kind {
                ProcessorKind::JsonToArrow { schema, records } => {
                    let schema = pin(schema)
                        .map_err(|mistake| mistake.within("schema").within(position).within("processors"))?;
                    stream.decode = Some(DecodeSettings { schema, on_conflict, records: records.clone() });
                }
                ProcessorKind::Batch { count, timeout_ms, max_bytes } => {
                    let mut batch = BatcherSettings::new(*count, *timeout_ms);
                    batch.max_bytes = *max_bytes;
                    // A decoder that rescues values leaves the Batcher no conflict to meet.
                    if on_conflict != OnConflict::Rescue {
                        batch.on_conflict = on_conflict;
                    }
                    stream.batch = Some(batch);
                }
            }
        }
        Ok(on_conflict)
    }
}

fn pin(types: &[(String, String)]) -> Result<PinnedSchema, Mistake> {
    let mut schema = PinnedSchema::default();
    for (path, type_name) in types {
        schema.pin(path, type_name).map_err(|error| Mistake::at(path, error))?;
    }
    Ok(schema)
}
