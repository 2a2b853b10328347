//! A table's protocol and metadata, and which of its features the sink can honour.

use std::hash::{BuildHasher, RandomState};

use arrow_schema::{DataType, Fields};
use serde_json::{Value, json};

use super::schema;
use crate::sink::parquet::types::contains;

/// The table property that stores `partition_by`, if that defines new columns.
const PARTITION_BY: &str = "millpond.partitionBy";
const TIMESTAMP_NTZ: &str = "timestampNtz";
/// The features that ask nothing of a writer that only adds files, at least until a column or a property uses
/// them.
const SUPPORTED_FEATURES: [&str; 15] = [
    "allowColumnDefaults",
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "columnMapping",
    "deletionVectors",
    "domainMetadata",
    "generatedColumns",
    "identityColumns",
    "invariants",
    TIMESTAMP_NTZ,
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
];
/// The features that writer versions before 7 imply, each with the first version that has it.
const LEGACY_FEATURES: [(&str, u64); 7] = [
    ("appendOnly", 2),
    ("invariants", 2),
    ("checkConstraints", 3),
    ("changeDataFeed", 4),
    ("generatedColumns", 4),
    ("columnMapping", 5),
    ("identityColumns", 6),
];

/// A random UUID.
pub(super) fn uuid() -> String {
    let [high, low] = [0, 1].map(|half| RandomState::new().hash_one((std::process::id(), half)));
    let with_version_4 = (high & !0xf000) | 0x4000;
    let with_variant = (low >> 2) | (1 << 63);
    let bits = (u128::from(with_version_4) << 64) | u128::from(with_variant);
    millpond_core::metadata::spell_uuid(&bits.to_be_bytes()).map(char::from).collect()
}

#[derive(Clone)]
pub(super) struct Definition {
    /// The `protocol` action and the `metaData` action, as the log has them.
    pub protocol: Value,
    pub metadata: Value,
    pub fields: Fields,
    pub partition_columns: Vec<String>,
}

fn texts(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(String::from).collect()
}

impl Definition {
    /// Returns the definition of a new table, which has no column yet.
    pub(super) fn new(partition_columns: Vec<String>, partition_by: &[String]) -> Self {
        let configuration = if partition_by == partition_columns {
            json!({})
        } else {
            json!({PARTITION_BY: json!(partition_by).to_string()})
        };
        let metadata = json!({
            "id": uuid(),
            "format": {"provider": "parquet", "options": {}},
            "partitionColumns": partition_columns,
            "configuration": configuration,
            "createdTime": chrono::Utc::now().timestamp_millis(),
        });
        let protocol = json!({"minReaderVersion": 1, "minWriterVersion": 1});
        Self { protocol, metadata, fields: Fields::empty(), partition_columns }
    }

    /// Reads a table's two actions. The error names the feature that the sink cannot honour.
    pub(super) fn read(protocol: Value, metadata: Value) -> Result<Self, String> {
        let version = |key: &str| protocol[key].as_u64().unwrap_or(u64::MAX);
        if version("minReaderVersion") > 3 || version("minWriterVersion") > 7 {
            return Err(format!("the protocol {protocol}"));
        }
        let mut refused = [texts(&protocol["readerFeatures"]), texts(&protocol["writerFeatures"])].concat();
        refused.retain(|feature| !SUPPORTED_FEATURES.contains(&&**feature));
        for (key, value) in metadata["configuration"].as_object().into_iter().flatten() {
            if key.starts_with("delta.constraints.") {
                refused.push("checkConstraints".into());
            } else if key == "delta.columnMapping.mode" && value != "none" {
                refused.push("columnMapping".into());
            }
        }
        refused.sort();
        refused.dedup();
        if !refused.is_empty() {
            return Err(format!("the feature {}", refused.join(" and the feature ")));
        }
        let schema = serde_json::from_str(metadata["schemaString"].as_str().unwrap_or_default());
        let fields =
            schema::from_json(&schema.map_err(|error| format!("a schema that is not JSON ({error})"))?)?;
        Ok(Self { partition_columns: texts(&metadata["partitionColumns"]), protocol, metadata, fields })
    }

    /// Returns the same table with other columns, and with the lowest protocol that allows those columns.
    pub(super) fn with_fields(&self, fields: &Fields) -> Self {
        let mut changed = Self { fields: fields.clone(), ..self.clone() };
        changed.metadata["schemaString"] = schema::to_json(fields).to_string().into();
        let is_local_time = |data_type: &DataType| matches!(data_type, DataType::Timestamp(_, None));
        let (mut readers, mut writers) =
            (texts(&self.protocol["readerFeatures"]), texts(&self.protocol["writerFeatures"]));
        if contains(&DataType::Struct(fields.clone()), &is_local_time)
            && !readers.iter().any(|name| name == TIMESTAMP_NTZ)
        {
            let writer_version =
                self.protocol["minWriterVersion"].as_u64().filter(|&version| version < 7).unwrap_or(0);
            writers.extend(
                LEGACY_FEATURES
                    .iter()
                    .filter(|(_, first)| *first <= writer_version)
                    .map(|(name, _)| name.to_string()),
            );
            readers.extend((self.protocol["minReaderVersion"] == 2).then(|| "columnMapping".into()));
            readers.push(TIMESTAMP_NTZ.into());
            writers.push(TIMESTAMP_NTZ.into());
            changed.protocol = json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": readers, "writerFeatures": writers});
        }
        changed
    }

    /// The `partition_by` that the table was created with.
    pub(super) fn partition_by(&self) -> Vec<String> {
        let kept = self.metadata["configuration"][PARTITION_BY]
            .as_str()
            .and_then(|list| serde_json::from_str(list).ok());
        kept.unwrap_or_else(|| self.partition_columns.clone())
    }

    /// Returns the value of a numeric table property.
    pub(super) fn number(&self, key: &str) -> Option<i64> {
        self.metadata["configuration"][key].as_str()?.parse().ok()
    }
}
